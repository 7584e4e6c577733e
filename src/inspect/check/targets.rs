//! What each URL of a check has answered, and what that means for a link to it.

use std::collections::BTreeMap;
use std::path::Path;

use foldhash::HashMap;

use super::answer::{Answer, Resemblance};
use super::problems::Problem;
use crate::error::{IoContext, Result};
use crate::frontier::view::{Records, StoredRecord, Turn, Urls, View, VisitError};
use crate::normalize::{Fingerprint, KeyRules, Parts};
use crate::output::{CheckNotes, Series};
use crate::policy::{Role, SeedHosts, Skip, is_private_host};
use crate::settings::Check;
use crate::stats::Counter;
use crate::{Error, Page};

/// Browsers give up after as many.
const MAX_HOPS: usize = 20;
/// A site has one "not found" page, or one for each of a few parts.
const MAX_MADE_UP_OF_HOST: usize = 8;

enum Target {
    Found(Answer),
    Redirect {
        to: Box<str>,
        is_permanent: bool,
        replaces_fragment: bool,
    },
    Problem(Problem),
    /// Its site's finding says so, once for all such URLs.
    Unchecked,
}

/// Where a link leads, through any redirects.
struct Way<'a> {
    /// The last URL on it.
    url: &'a str,
    /// The place of its target. It is `None` if that was not asked for.
    end: Option<usize>,
    is_loop: bool,
    /// Where the permanent redirects at its start lead.
    moved_to: Option<&'a str>,
    keeps_fragment: bool,
}

/// What a host gives for a path that it does not have.
struct MadeUp {
    place: usize,
    /// It is a page of the site: a seed, or a login form.
    is_real_page: bool,
}

pub(super) struct Targets<'a> {
    check: &'a Check,
    keys: KeyRules,
    scope: SeedHosts,
    all: Vec<Target>,
    /// The places in `all`, by the hashes of their URLs, and of their keys for the other spellings.
    by_url: HashMap<u64, usize>,
    by_key: HashMap<u64, usize>,
    made_up: HashMap<String, Vec<MadeUp>>,
    pub seeds: Vec<String>,
    /// By the URL of their origin's root, the number of URLs that the check did not get to, and why.
    pub left_pending: BTreeMap<String, (u64, String)>,
    pub asked: u64,
}

fn hash(url: &str) -> u64 {
    Fingerprint::of(url.as_bytes()).bits() as u64
}

pub(super) fn notes_of(record: &StoredRecord, state: &Path) -> Result<CheckNotes> {
    let Some(attachment) = Series::Links.find_in(record.attachments) else { return Ok(CheckNotes::default()) };
    CheckNotes::from_bytes(&Series::Links.read(state, attachment)?).or_cannot("read", state)
}

/// Whether `url` is one of the usual names of a folder's first page.
fn is_index(url: &str) -> bool {
    let name = Parts::of(url).path().rsplit('/').next().unwrap_or_default();
    name.starts_with("index.") || Parts::of(url).path() == "/"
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
            made_up: HashMap::default(),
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
        let mut made_up_urls = Vec::new();
        records.visit(|record| {
            if check.is_made_up(record.url) {
                made_up_urls.push(record.url.to_owned());
            } else {
                targets.asked += 1;
            }
            let target = targets.target_of(&record, &records.journal.state)?;
            targets.add(record.url, target);
            Ok::<_, Error>(())
        })?;
        targets.add_made_up(&made_up_urls);
        Ok(targets)
    }

    fn add(&mut self, url: &str, target: Target) {
        self.by_url.insert(hash(url), self.all.len());
        self.by_key.insert(self.keys.fingerprint(url).bits() as u64, self.all.len());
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
                outage => {
                    let cause = outage.map_or("the check was stopped, or has reached a limit", String::as_str);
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
                replaces_fragment: traits.replaces_fragment,
            },
            (None, _) => Target::Found(Answer::new(&page, traits, record.counts.get(Counter::EmptyShells) > 0)),
        })
    }

    fn add_made_up(&mut self, urls: &[String]) {
        let mut made_up = HashMap::<String, Vec<MadeUp>>::default();
        let seed_pages: Vec<_> = self.seeds.iter().filter_map(|seed| self.answer_at(self.follow(seed).end?)).collect();
        for url in urls {
            let way = self.follow(url);
            let Some((place, answer)) = way.end.and_then(|place| Some((place, self.answer_at(place)?))) else {
                continue;
            };
            let is_like = |other: &Answer| answer.resemblance(other) == Resemblance::Same;
            let of_host = made_up.entry(Parts::of(way.url).host.to_owned()).or_default();
            let is_known = of_host.iter().filter_map(|known| self.answer_at(known.place)).any(is_like);
            if !is_known && of_host.len() < MAX_MADE_UP_OF_HOST {
                // Of several seeds, one that shows it may be a page that is gone.
                let is_start = seed_pages.len() == 1 && is_like(seed_pages[0]);
                let root = self.follow(&Parts::of(way.url).sibling("/")).end.and_then(|root| self.answer_at(root));
                let is_real_page =
                    answer.traits.asks_for_password && way.url != url || is_start || root.is_some_and(is_like);
                of_host.push(MadeUp { place, is_real_page });
            }
        }
        self.made_up = made_up;
    }

    fn answer_at(&self, place: usize) -> Option<&Answer> {
        if let Target::Found(answer) = &self.all[place] { Some(answer) } else { None }
    }

    fn place_of(&self, url: &str) -> Option<usize> {
        self.by_url.get(&hash(url)).or_else(|| self.by_key.get(&(self.keys.fingerprint(url).bits() as u64))).copied()
    }

    fn follow<'b>(&'b self, url: &'b str) -> Way<'b> {
        let mut way = Way { url, end: self.place_of(url), is_loop: false, moved_to: None, keeps_fragment: true };
        let mut is_all_permanent = true;
        for _ in 0..MAX_HOPS {
            let Some(Target::Redirect { to, is_permanent, replaces_fragment }) = way.end.map(|place| &self.all[place])
            else {
                return way;
            };
            is_all_permanent &= is_permanent;
            if is_all_permanent && **to != *url {
                way.moved_to = Some(to);
            }
            way.keeps_fragment &= !replaces_fragment;
            way.url = to;
            way.end = self.place_of(to);
        }
        Way { is_loop: true, ..way }
    }

    /// What is wrong with `answer`, which is that of `url`, if a made-up path gets the like.
    fn as_not_found(&self, url: &str, answer: &Answer) -> Option<Problem> {
        if self.made_up.is_empty() {
            return None;
        }
        self.made_up.get(Parts::of(url).host)?.iter().find_map(|made_up| {
            match answer.resemblance(self.answer_at(made_up.place)?) {
                Resemblance::Same if !made_up.is_real_page => {
                    Some(Problem::error("it is the site's \"not found\" page, with status 200"))
                }
                Resemblance::None => None,
                _ if is_index(url) || self.seeds.iter().any(|seed| self.follow(seed).url == url) => None,
                _ => Some(Problem::notice("it looks like what the site shows for a made-up path")),
            }
        })
    }

    /// The answer for `url`, if that is a page of the site whose links are to be checked.
    pub fn page_to_check(&self, url: &str) -> Option<&Answer> {
        let answer = self.answer_at(self.place_of(url)?)?;
        let is_missing = self.as_not_found(url, answer).is_some_and(|problem| problem.level == super::Level::Error);
        (!is_missing && !self.check.is_made_up(url)).then_some(answer)
    }

    /// `fragment` is empty, or starts with its `#`.
    pub fn problem_of_link(&self, url: &str, fragment: &str) -> Option<Problem> {
        let way = self.follow(url);
        let moved = || way.moved_to.map(|target| Problem::notice(format!("it has moved for good to {target}")));
        match self.problem_at_end(&way, fragment) {
            Some(Problem { level, words }) if way.url != url && !way.is_loop => {
                Some(Problem { level, words: format!("it redirects to {}: {words}", way.url) })
            }
            problem => problem.or_else(moved),
        }
    }

    fn problem_at_end(&self, way: &Way, fragment: &str) -> Option<Problem> {
        let url = Parts::of(way.url);
        let answer = match way.end.map(|place| &self.all[place]) {
            Some(Target::Found(answer)) => answer,
            Some(Target::Redirect { .. }) => return Some(Problem::error("it redirects in a loop")),
            Some(Target::Problem(problem)) => return Some(problem.clone()),
            None if !self.check.is_offline && !self.scope.has_site_of(url) && is_private_host(url) => {
                return Some(Problem::notice(format!("it was not asked for: {}", Skip::PrivateAddress.rule())));
            }
            None | Some(Target::Unchecked) => return None,
        };
        let anchor = fragment.strip_prefix('#').filter(|_| way.keeps_fragment);
        let is_lacking = anchor.zip(answer.traits.anchors.as_ref()).is_some_and(|(name, anchors)| anchors.lacks(name));
        match self.as_not_found(way.url, answer) {
            None if is_lacking && answer.is_shell => {
                Some(Problem::notice(format!("the page has no anchor {fragment} before its scripts run")))
            }
            None if is_lacking => Some(Problem::error(format!("the page has no anchor {fragment}"))),
            problem => problem,
        }
    }

    /// Why no links could be read at `seed`, if none could.
    pub fn why_unchecked(&self, seed: &str) -> Option<String> {
        let way = self.follow(seed);
        let at = if way.url == seed || way.is_loop { String::new() } else { format!("it redirects to {}: ", way.url) };
        let why = match way.end.map(|place| &self.all[place]) {
            Some(Target::Unchecked) => return None,
            _ if !self.scope.in_scope(Parts::of(way.url), Role::Page) => {
                "that is outside --scope; check it instead".into()
            }
            None => "it is left out by the settings".into(),
            Some(Target::Found(answer))
                if answer.traits.asks_for_password
                    && Parts::of(way.url).path() != Parts::of(seed).path()
                    && !is_index(way.url) =>
            {
                "that asks for a login; give one with --cookies or --header, or check that page".into()
            }
            Some(Target::Found(answer)) if answer.is_shell && !answer.traits.has_page_links => {
                "it is an empty shell, which only scripts fill; use --render auto".into()
            }
            Some(_) => {
                let Problem { level, words } = self.problem_at_end(&way, "")?;
                match way.end.and_then(|place| self.answer_at(place)) {
                    Some(_) if level != super::Level::Error => return None,
                    _ if words.contains("robots.txt forbids") => {
                        words + " (on a site of your own, use --ignore-robots)"
                    }
                    _ => words,
                }
            }
        };
        Some(at + &why)
    }
}
