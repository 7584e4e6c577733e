//! Learning which URLs repeat a page. Nothing here names an application, sends a request or touches a file.
//!
//! Each page that is fetched leaves *labels*: hashes of its content, of its key, and of its key without each parameter.
//! They lead to its *original*, the first page with that content. So a later URL that differs from it in one parameter
//! finds it as its *twin*. If that URL is fetched too, the two are a *pair*, which is evidence for or against the
//! *rules* that call the difference idle. If it is not yet fetched and such a rule holds, it gets a *verdict*.
//!
//! No URL gets a verdict without a twin, so a wrong rule can cost only variants of pages that were fetched.
//!
//! A smaller part, `changes`, serves refreshing: it learns how often a page changes.

mod changes;
mod comparison;
mod declared;
mod evidence;
mod guess;
mod host;
mod link_kind;
mod rule;
mod split_key;
#[cfg(test)]
mod tests;
mod verdict;

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

pub(crate) use self::changes::{ChangeHistory, Period};
pub(crate) use self::evidence::Evidence;
use self::host::HostRules;
pub(crate) use self::rule::Rule;
use self::split_key::SplitKey;
pub(crate) use self::verdict::Verdict;
use crate::error::Result;
pub(crate) use crate::memory::{Findings, Label, Memory, PageId, Trial};
use crate::normalize::{KeyRules, Parts};

/// The most rules that evidence is kept for, and the most of those that have been used, on all hosts together.
const MAX_RULES: usize = if cfg!(test) { 5_000 } else { 60_000 };
const MAX_USED_RULES: usize = MAX_RULES / 10;

/// What tells a page's content from that of others.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Content {
    /// The hash of its bytes. The memory has it as a label of every page.
    pub body: Label,
    /// The hash of what a reader sees, if that was read.
    pub visible: Option<Label>,
    /// It is blank, or has a script and little text, or was not read, so a browser may show more than the crawler sees.
    pub may_be_shell: bool,
}

/// A URL whose turn has come.
#[derive(Clone, Copy)]
pub(crate) struct Visit<'a> {
    pub url: &'a str,
    pub referrer: Option<&'a str>,
}

/// A page that has been fetched whole.
pub(crate) struct Sighting<'a> {
    pub visit: Visit<'a>,
    pub content: Content,
    pub canonical: Option<&'a str>,
    /// What its `No-Vary-Search` header says.
    pub declared: Option<&'a Rule>,
}

impl Content {
    /// What it tells of a page, without the page's URL.
    pub fn findings(self, memory: &dyn Memory) -> Findings {
        let original = memory.find(self.body).or_else(|| memory.find(self.visible?));
        Findings { labels: Vec::from_iter(self.visible), original, trials: Vec::new() }
    }
}

/// A rule that has given a verdict. It is stored as JSON, so no field can be renamed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct UsedRule {
    pub rule: Rule,
    pub evidence: Evidence,
}

/// All used rules of a host. Without any, the host is forgotten.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct RulesOfHost {
    pub host: String,
    pub rules: Vec<UsedRule>,
}

impl RulesOfHost {
    /// From the list as it is stored. One that cannot be read is empty, which only means learning again.
    pub fn from_json(host: &str, rules: &str) -> Self {
        Self { host: host.to_owned(), rules: serde_json::from_str(rules).unwrap_or_default() }
    }
}

pub(crate) struct Learner {
    keys: KeyRules,
    hosts: HashMap<Box<str>, HostRules>,
    /// The sums over all hosts.
    rules: usize,
    used_rules: usize,
    /// It counts the changes, and so tells which host has been left alone for longest.
    clock: u64,
    /// The hosts whose used rules have changed, and those where one was withdrawn, since that was last asked.
    changed: HashSet<Box<str>>,
    withdrawn: HashSet<Box<str>>,
}

impl Learner {
    pub fn new(keys: KeyRules) -> Self {
        Self {
            keys,
            hosts: HashMap::default(),
            rules: 0,
            used_rules: 0,
            clock: 0,
            changed: HashSet::default(),
            withdrawn: HashSet::default(),
        }
    }

    /// Takes the evidence that `page` gives.
    pub fn observe(&mut self, page: &Sighting, memory: &mut dyn Memory) -> Result<Findings> {
        let mut findings = page.content.findings(memory);
        if let Some(key) = SplitKey::of(page.visit.url, &self.keys) {
            self.change(page.visit.url, |host, keys| host.observe(page, &key, keys, memory, &mut findings))?;
        }
        Ok(findings)
    }

    /// Whether a rule holds on the host of `url`. If none does, [`Self::judge`] gives no verdict.
    pub fn may_judge(&self, url: &str) -> bool {
        self.hosts.get(Parts::of(url).host).is_some_and(HostRules::has_rule_that_holds)
    }

    /// The verdict on a URL that is likely to repeat a page, unless it is to be fetched as a sample.
    /// Its request counts as saved until the verdict is lifted.
    pub fn judge(&mut self, visit: Visit, memory: &mut dyn Memory) -> Result<Option<Verdict>> {
        let Some(key) = SplitKey::of(visit.url, &self.keys) else { return Ok(None) };
        self.change(visit.url, |host, keys| host.judge(visit, &key, keys, memory))
    }

    /// Whether the rules behind the `verdict` on `url` still hold.
    pub fn upholds(&self, url: &str, verdict: &Verdict) -> bool {
        let Some(host) = self.hosts.get(Parts::of(url).host) else { return false };
        verdict.rules.iter().all(|rule| host.holds_at(rule, Parts::of(url).path()))
    }

    /// The `verdict` on `url` no longer saves a request.
    pub fn lift(&mut self, url: &str, verdict: &Verdict) {
        self.change(url, |host, _| host.lift(verdict));
    }

    /// Takes a rule that the site of `url` has stated itself. It holds as soon as one pair agrees.
    pub fn declare(&mut self, url: &str, rule: Rule) {
        self.change(url, |host, _| host.add_guess(rule));
    }

    /// Takes the rules that an earlier run or another worker has stored.
    pub fn restore(&mut self, stored: RulesOfHost) {
        if !self.changed.contains(stored.host.as_str()) {
            self.change_host(&stored.host, |host, _| host.restore(stored.rules));
        }
    }

    /// What is to be stored.
    pub fn take_changed(&mut self) -> Vec<RulesOfHost> {
        let with_rules = |name: Box<str>| RulesOfHost {
            rules: self.hosts.get(&name).map(HostRules::used_rules).unwrap_or_default(),
            host: name.into(),
        };
        self.changed.drain().map(with_rules).collect()
    }

    /// The hosts on which a rule has been withdrawn since the last call.
    pub fn take_withdrawn(&mut self) -> Vec<Box<str>> {
        self.withdrawn.drain().collect()
    }

    fn change<T>(&mut self, url: &str, work: impl FnOnce(&mut HostRules, &KeyRules) -> T) -> T {
        self.change_host(Parts::of(url).host, work)
    }

    /// Runs `work` on a host's rules, and keeps the sums and the bounds. A host without evidence takes no memory.
    fn change_host<T>(&mut self, name: &str, work: impl FnOnce(&mut HostRules, &KeyRules) -> T) -> T {
        let mut new_host = HostRules::default();
        let host = self.hosts.get_mut(name).unwrap_or(&mut new_host);
        self.rules -= host.rule_count();
        self.used_rules -= host.used_count();
        let result = work(host, &self.keys);
        self.rules += host.rule_count();
        self.used_rules += host.used_count();
        self.clock += 1;
        host.touched_at = self.clock;
        if std::mem::take(&mut host.has_changed) && !self.changed.contains(name) {
            self.changed.insert(name.into());
        }
        if std::mem::take(&mut host.has_withdrawn) {
            self.withdrawn.insert(name.into());
        }
        if new_host.rule_count() > 0 {
            self.hosts.insert(name.into(), new_host);
        }
        if self.rules > MAX_RULES || self.used_rules > MAX_USED_RULES {
            self.make_room();
        }
        result
    }

    /// Frees a quarter of each bound that is nearly reached, beginning with the hosts that were left alone for longest.
    fn make_room(&mut self) {
        let mut by_age: Vec<_> = self.hosts.iter_mut().collect();
        by_age.sort_unstable_by_key(|(_, host)| host.touched_at);
        for (name, host) in by_age {
            self.rules -= host.rule_count();
            if host.used_count() > 0 && self.used_rules > MAX_USED_RULES / 4 * 3 {
                self.used_rules -= host.used_count();
                self.changed.insert(name.clone());
                *host = HostRules::default();
            } else if self.rules + host.rule_count() > MAX_RULES / 4 * 3 {
                host.forget_unused();
            }
            self.rules += host.rule_count();
        }
        self.hosts.retain(|_, host| host.rule_count() > 0);
    }
}
