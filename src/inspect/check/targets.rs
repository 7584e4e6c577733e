//! What each URL of a check has answered, and where redirects lead.

use std::collections::BTreeMap;
use std::path::Path;

use foldhash::HashMap;

use super::answer::Answer;
use super::problems::Problem;
use crate::error::{IoContext, Result};
use crate::frontier::view::{Records, StoredRecord, Turn, Urls, View, VisitError};
use crate::inspect::troubles::MAX_HOPS;
use crate::normalize::{Fingerprint, KeyRules, Parts};
use crate::output::{CheckNotes, Series};
use crate::policy::SeedHosts;
use crate::settings::Check;
use crate::stats::Counter;
use crate::{Error, Page};

const CUT_SHORT: &str = "the check was stopped, or has reached a limit";

pub(super) enum Target {
    Found(Answer),
    Redirect {
        to: Box<str>,
        is_permanent: bool,
        fragment: Option<Box<str>>,
    },
    Problem(Problem),
    /// Its site's finding says so, once for all such URLs.
    Unchecked,
}

/// Where a link leads, through any redirects.
pub(super) struct Way<'a> {
    /// The link's own URL, and the last one on the way.
    pub start: &'a str,
    pub url: &'a str,
    /// The place of its target. It is `None` if that was not asked for.
    end: Option<usize>,
    pub is_loop: bool,
    /// Where the permanent redirects at its start lead.
    pub moved_to: Option<&'a str>,
    /// The fragment that a redirect has named.
    pub fragment: Option<&'a str>,
}

pub(super) struct Targets<'a> {
    pub check: &'a Check,
    keys: KeyRules,
    pub scope: SeedHosts,
    all: Vec<Target>,
    /// The places in `all`, by the hashes of their URLs, and of their keys for the other spellings.
    by_url: HashMap<u64, usize>,
    by_key: HashMap<u64, usize>,
    pub made_up_urls: Vec<String>,
    pub seeds: Vec<String>,
    /// By the URL of their origin's root, the number of URLs that the check did not get to, and why.
    pub left_pending: BTreeMap<String, (u64, String)>,
    pub asked: u64,
}

fn hash(url: &str) -> u64 {
    Fingerprint::of(url.as_bytes()).short()
}

pub(super) fn notes_of(record: &StoredRecord, state: &Path) -> Result<CheckNotes> {
    let Some(attachment) = Series::Links.find_in(record.attachments) else { return Ok(CheckNotes::default()) };
    CheckNotes::from_bytes(&Series::Links.read(state, attachment)?).or_cannot("read", state)
}

impl<'a> Targets<'a> {
    pub fn read(view: &mut dyn View, records: &Records, check: &'a Check) -> Result<Self> {
        let mut targets = Self {
            check,
            keys: view.keys().clone(),
            scope: view.seeds()?,
            all: Vec::new(),
            by_url: HashMap::default(),
            by_key: HashMap::default(),
            made_up_urls: Vec::new(),
            seeds: Vec::new(),
            left_pending: BTreeMap::new(),
            asked: 0,
        };
        let visited = view.visit_seeds(&mut |seed| {
            targets.seeds.push(seed.to_owned());
            Ok(())
        });
        visited.or_else(VisitError::into_read_error)?;
        targets.add_unasked(view)?;
        records.visit(|record| {
            if check.is_made_up(record.url) {
                targets.made_up_urls.push(record.url.to_owned());
            } else {
                targets.asked += 1;
            }
            let target = targets.target_of(&record, &records.journal.state)?;
            targets.add(record.url, target);
            Ok::<_, Error>(())
        })?;
        Ok(targets)
    }

    fn add(&mut self, url: &str, target: Target) {
        self.by_url.insert(hash(url), self.all.len());
        self.by_key.insert(self.keys.fingerprint(url).short(), self.all.len());
        self.all.push(target);
    }

    /// Adds the URLs that were refused, or are still pending.
    fn add_unasked(&mut self, view: &mut dyn View) -> Result<()> {
        let outages = view.unreachable_origins()?;
        let origin_of = |url: &str| Parts::of(url).sibling("/");
        view.visit_turns(&mut |url, _, turn| {
            if let Turn::Refused { rule } = turn {
                let refusal = || Problem::notice(format!("it was not asked for: {rule}"));
                let problem = outages.get(&origin_of(url)).map_or_else(refusal, |outage| Problem::of_outage(outage));
                self.add(url, Target::Problem(problem));
            }
        })?;
        if view.stats()?.pages.pending == 0 {
            return Ok(());
        }
        let facts: HashMap<_, _> = view.queues()?.into_iter().collect();
        let visited = view.visit_urls(Urls::Pending, &mut |pending| {
            let (url, origin) = (Parts::of(pending.url), origin_of(pending.url));
            let has_stopped = self.scope.has_site_of(url) && facts.get(url.host).is_some_and(|it| it.has_given_pages());
            let target = match outages.get(&origin) {
                Some(outage) if !has_stopped => Target::Problem(Problem::of_outage(outage)),
                _ if self.check.is_made_up(pending.url) => Target::Unchecked,
                _ if !self.scope.has_site_of(url) => {
                    Target::Problem(Problem::notice(format!("it was not asked for: {CUT_SHORT}")))
                }
                outage => {
                    let cause = outage.map_or(CUT_SHORT, String::as_str);
                    self.left_pending.entry(origin).or_insert_with(|| (0, cause.to_owned())).0 += 1;
                    Target::Unchecked
                }
            };
            self.add(pending.url, target);
            Ok(())
        });
        visited.or_else(VisitError::into_read_error)
    }

    fn target_of(&self, record: &StoredRecord, state: &Path) -> Result<Target> {
        let page: Page =
            serde_json::from_slice(record.bytes).map_err(std::io::Error::other).or_cannot("read", state)?;
        let is_own = self.scope.has_site_of(Parts::of(record.url));
        let traits = notes_of(record, state)?.traits;
        Ok(match (Problem::of_page(&page, is_own), &page.redirect_to) {
            (Some(problem), _) => Target::Problem(problem),
            // A rendered page that has links of its own is kept, wherever its scripts have gone.
            (None, Some(to)) if !traits.has_page_links => Target::Redirect {
                to: to.as_str().into(),
                is_permanent: matches!(page.status, Some(301 | 308)),
                fragment: traits.fragment,
            },
            (None, _) => Target::Found(Answer::new(&page, traits, record.counts.get(Counter::EmptyShells) > 0)),
        })
    }

    fn answer_at(&self, place: usize) -> Option<&Answer> {
        if let Target::Found(answer) = &self.all[place] { Some(answer) } else { None }
    }

    fn place_of(&self, url: &str) -> Option<usize> {
        self.by_url.get(&hash(url)).or_else(|| self.by_key.get(&self.keys.fingerprint(url).short())).copied()
    }

    pub fn follow<'b>(&'b self, url: &'b str) -> Way<'b> {
        let mut way = Way { start: url, url, end: self.place_of(url), is_loop: false, moved_to: None, fragment: None };
        let mut is_all_permanent = true;
        for _ in 0..MAX_HOPS {
            let Some(Target::Redirect { to, is_permanent, fragment }) = way.end.map(|place| &self.all[place]) else {
                return way;
            };
            is_all_permanent &= is_permanent;
            if is_all_permanent && **to != *url {
                way.moved_to = Some(to);
            }
            way.fragment = fragment.as_deref().or(way.fragment);
            way.url = to;
            way.end = self.place_of(to);
        }
        Way { is_loop: true, ..way }
    }

    pub fn target_at_end(&self, way: &Way) -> Option<&Target> {
        way.end.map(|place| &self.all[place])
    }

    /// The answer that `url` leads to.
    pub fn answer_of(&self, url: &str) -> Option<&Answer> {
        self.answer_at(self.follow(url).end?)
    }
}
