//! What has gone wrong in a crawl: dead pages by their cause, hosts that are down, and seeds that gave nothing.

use std::cmp::Reverse;

use serde_json::Value;

use crate::error::Result;
use crate::frontier::view::{DeadUrl, Evidence, UrlState, Urls, View, VisitError};
use crate::normalize::Parts;
use crate::stats::Counter;
use crate::{ErrorKind, Stats};

const CAUSES_SHOWN: usize = 8;
const EXAMPLES_SHOWN: usize = 5;
const SEEDS_SHOWN: usize = 5;

/// A page that has failed, or has a status from 400.
#[derive(Default)]
pub(crate) struct DeadPage {
    pub url: String,
    pub status: Option<u16>,
    pub error: Option<String>,
    /// The first page that linked to it.
    pub referrer: Option<String>,
}

/// The dead pages that have one kind of error, or one status.
pub(crate) struct Cause {
    counter: Counter,
    pub pages: u64,
    pub examples: Vec<DeadPage>,
}

pub(crate) struct FailedSeed {
    pub url: String,
    pub problem: String,
}

pub(super) fn unless_empty(text: &str) -> Option<String> {
    if text.is_empty() { None } else { Some(text.to_owned()) }
}

impl DeadPage {
    pub fn new(DeadUrl { url, counts, evidence }: DeadUrl) -> Self {
        match evidence {
            Evidence::Record(record) => Self::of_record(url, record),
            Evidence::Summary { problem, referrer } => {
                let mut page = Self { url: url.to_owned(), referrer: unless_empty(referrer), ..Self::default() };
                for (counter, _) in counts.iter() {
                    match counter {
                        Counter::Status(status) => page.status = Some(status),
                        Counter::Error(_) => page.error = unless_empty(problem),
                        _ => {}
                    }
                }
                page
            }
        }
    }

    fn of_record(url: &str, record: &[u8]) -> Self {
        let record: Value = serde_json::from_slice(record).unwrap_or_default();
        Self {
            url: url.to_owned(),
            status: record["status"].as_u64().map(|status| status as u16),
            error: record["error"].as_str().map(String::from),
            referrer: record["referrer"].as_str().map(String::from),
        }
    }

    /// What is wrong with it, if it is dead after all.
    fn problem(self) -> Option<String> {
        let bad_status = self.status.filter(|&status| status >= 400);
        self.error.or(bad_status.map(|status| format!("the server answered {}", status_in_words(status))))
    }
}

/// `404 Not Found`.
pub(crate) fn status_in_words(status: u16) -> String {
    match reqwest::StatusCode::from_u16(status).ok().and_then(|status| status.canonical_reason()) {
        Some(reason) => format!("{status} {reason}"),
        None => status.to_string(),
    }
}

impl Cause {
    /// Every cause, the commonest first, without examples.
    pub fn all(stats: &Stats) -> Vec<Self> {
        // A proxy's 407 is counted as an error too.
        let is_an_error = |status| status == 407 && stats.errors.contains_key(&ErrorKind::Proxy);
        let statuses = stats.statuses.range(400..).filter(|&(&status, _)| !is_an_error(status));
        let statuses = statuses.map(|(&status, &pages)| (Counter::Status(status), pages));
        let errors = stats.errors.iter().map(|(&kind, &pages)| (Counter::Error(kind), pages));
        let mut causes: Vec<_> =
            statuses.chain(errors).map(|(counter, pages)| Self { counter, pages, examples: Vec::new() }).collect();
        causes.sort_by_key(|cause| Reverse(cause.pages));
        causes
    }

    /// Every cause, and for the commonest a few of their pages.
    pub fn with_examples(view: &mut dyn View, stats: &Stats) -> Result<Vec<Self>> {
        let mut causes = Self::all(stats);
        if causes.is_empty() {
            return Ok(causes);
        }
        view.visit_some_dead(&mut |dead| {
            let counter = dead.counts.cause_of_death();
            if let Some(cause) = causes.iter_mut().take(CAUSES_SHOWN).find(|cause| Some(cause.counter) == counter)
                && cause.examples.len() < EXAMPLES_SHOWN
            {
                cause.examples.push(DeadPage::new(dead));
            }
        })?;
        Ok(causes)
    }

    /// `404 Not Found`, or `timeout error`.
    pub fn name(&self) -> String {
        match self.counter {
            Counter::Status(status) => status_in_words(status),
            Counter::Error(kind) => format!("{} error", kind.name().replace('_', " ")),
            _ => unreachable!("a cause is a status or an error"),
        }
    }
}

/// While no seed has given a page, the first few that have been tried, each with what became of it.
pub(super) fn failed_seeds(view: &mut dyn View) -> Result<Vec<FailedSeed>> {
    let counters = view.counters();
    let has_setbacks = [Counter::Fetched, Counter::Failed, Counter::Blocked, Counter::Outages]
        .into_iter()
        .any(|counter| counters.get(counter) > 0);
    if counters.get(Counter::SeedsReached) > 0 || counters.is_of_catalog() || !has_setbacks {
        return Ok(Vec::new());
    }
    let mut urls = Vec::new();
    let visited = view.visit_urls(Urls::Seen, &mut |listed| {
        urls.push(listed.url.to_owned());
        if urls.len() < SEEDS_SHOWN { Ok(()) } else { Err(VisitError::Enough) }
    });
    if let Err(VisitError::Read(error)) = visited {
        return Err(error);
    }
    let mut seeds = Vec::new();
    for url in urls {
        if let Some(problem) = problem_of(view, &url)? {
            seeds.push(FailedSeed { url, problem });
        }
    }
    Ok(seeds)
}

fn problem_of(view: &mut dyn View, url: &str) -> Result<Option<String>> {
    let key = view.keys().fingerprint(url);
    let Some(admission) = view.admissions(url, key)?.pop() else { return Ok(None) };
    Ok(match admission.state {
        UrlState::Pending { .. } => view.last_outage(&Parts::of(url).sibling("/"))?.map(|outage| outage.problem),
        UrlState::Completed { record } => DeadPage::of_record(url, &record).problem(),
        UrlState::CompletedElsewhere { problem } => unless_empty(&problem),
        UrlState::Refused { rule, .. } => Some(format!("it is forbidden: {rule}")),
    })
}
