//! What has gone wrong in a crawl: dead pages, by their cause and by their host.

use std::cmp::Reverse;

use serde_json::Value;

use crate::error::Result;
use crate::frontier::view::{DeadUrl, Evidence, View, VisitResult};
use crate::normalize::Parts;
use crate::stats::Counter;
use crate::{ErrorKind, Stats};

/// A longer chain of redirects counts as a loop. Browsers give up after as many.
pub(super) const MAX_HOPS: usize = 20;

const CAUSES_SHOWN: usize = 8;
const EXAMPLES_SHOWN: usize = 5;
const PAGES_OF_HOST_SHOWN: usize = 50;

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

    /// What is wrong with it.
    pub fn problem(&self) -> String {
        self.error.clone().or(self.status.map(status_in_words)).unwrap_or_default()
    }
}

/// `404 Not Found`.
pub(crate) fn status_in_words(status: u16) -> String {
    match reqwest::StatusCode::from_u16(status).ok().and_then(|status| status.canonical_reason()) {
        Some(reason) => format!("{status} {reason}"),
        None => status.to_string(),
    }
}

/// Why a host is down. The first request to it is for robots.txt, which is beside the point if no answer comes.
pub(crate) fn outage_in_words(problem: &str) -> String {
    let Some((_, failure)) = problem.split_once("/robots.txt: ") else { return problem.to_owned() };
    match failure.split_once(": ") {
        Some(("dns", cause)) => {
            format!("its name was not found: {}", cause.trim_start_matches("failed to lookup address information: "))
        }
        Some(("connect", cause)) => format!("no connection could be made: {cause}"),
        Some(("tls", cause)) => format!("no secure connection could be made: {cause}"),
        _ => format!("its robots.txt could not be had: {failure}"),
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

/// The first dead pages of each of `hosts`.
pub(super) fn dead_pages_of(view: &mut dyn View, hosts: &[&str]) -> VisitResult<Vec<Vec<DeadPage>>> {
    let mut pages: Vec<_> = hosts.iter().map(|_| Vec::new()).collect();
    view.visit_dead(&mut |dead| {
        let place = hosts.iter().position(|host| *host == Parts::of(dead.url).host);
        if let Some(of_host) = place.map(|place| &mut pages[place]).filter(|it| it.len() < PAGES_OF_HOST_SHOWN) {
            of_host.push(DeadPage::new(dead));
        }
        Ok(())
    })?;
    Ok(pages)
}
