//! Reading a crawl from outside, whichever store has it. A view holds no lock and changes nothing.

use std::io;

use foldhash::HashMap;

use super::catalog::CatalogReader;
use super::disk::FolderView;
use super::entry::{Known, Refusal};
use super::facts::QueueFacts;
pub(crate) use super::highlights::{Highlights, SHOWN};
pub(crate) use super::journal::records::{JournalView, Records, StoredRecord};
use super::location::Location;
use super::run_rules::RunRules;
use super::time::Time;
use crate::Error;
use crate::error::Result;
use crate::normalize::{Fingerprint, KeyRules};
use crate::policy::{Band, Role, SeedHosts};
use crate::stats::{Counters, Counts, RefreshStats, Stats, Timeline};

/// Why a visit has ended early.
#[derive(Debug, thiserror::Error)]
pub(crate) enum VisitError {
    #[error(transparent)]
    Read(#[from] Error),
    /// The visitor could not write its output.
    #[error(transparent)]
    Write(#[from] io::Error),
}

impl VisitError {
    /// For a visitor that writes nothing.
    pub fn into_read_error(self) -> Result<()> {
        if let Self::Read(error) = self { Err(error) } else { Ok(()) }
    }
}

pub(crate) type VisitResult<T = ()> = std::result::Result<T, VisitError>;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Urls {
    Seen,
    Pending,
}

pub(crate) struct ListedUrl<'a> {
    pub url: &'a str,
    pub depth: u32,
    /// Empty for a seed.
    pub referrer: &'a str,
}

/// A URL that has failed, or is not there.
pub(crate) struct DeadUrl<'a> {
    pub url: &'a str,
    /// They tell how it ended.
    pub counts: &'a Counts,
    pub evidence: Evidence<'a>,
}

/// What a store has kept of a dead URL.
pub(crate) enum Evidence<'a> {
    Record(&'a [u8]),
    Summary { problem: &'a str, referrer: &'a str },
}

/// One admission of a key. There are several only if redirects came back to it, or some were provisional.
pub(crate) struct Admission {
    pub url: String,
    pub depth: u32,
    pub is_provisional: bool,
    pub state: UrlState,
    /// The page that led to it, the one that led there, and so on, as far as that is known.
    pub referrers: Vec<String>,
    pub metadata: Vec<u8>,
    /// What is kept of a page that a refresh has adopted.
    pub known: Option<Known>,
    /// The records that a later one has replaced, the first one first.
    pub earlier_records: Vec<Vec<u8>>,
}

impl Admission {
    /// The page has got a `record`, which may not be its first.
    pub(super) fn complete(&mut self, record: &[u8]) {
        if let UrlState::Completed { record: earlier } =
            std::mem::replace(&mut self.state, UrlState::Completed { record: record.to_vec() })
        {
            self.earlier_records.push(earlier);
        }
    }
}

pub(crate) enum UrlState {
    Pending {
        band: Band,
        due: Time,
        tries: u32,
    },
    Completed {
        record: Vec<u8>,
    },
    /// Another worker has its record. `problem` is empty unless it has failed or is not there.
    CompletedElsewhere {
        problem: String,
    },
    Refused {
        why: Refusal,
        rule: String,
    },
}

/// How a lease has left a URL.
pub(crate) enum Turn<'a> {
    Pending,
    Recorded(&'a [u8]),
    /// Another worker has its record, and Redis has these.
    Listed {
        counts: &'a Counts,
        problem: &'a str,
    },
    Refused {
        rule: &'a str,
    },
}

/// The last time that an origin could not be reached.
pub(crate) struct Outage {
    pub time: Time,
    pub problem: String,
}

/// The filter's false-positive rate at some time, and the bound that was set for it.
pub(crate) struct FilterRate {
    pub rate: f64,
    pub bound: f64,
}

pub(crate) trait View {
    /// Whether it knows every URL that was admitted. Of the pages that were fetched, Redis has only marks in the filter.
    fn knows_every_url(&self) -> bool;
    /// Whether a run has the crawl open. A killed worker counts until its lease has run out.
    fn is_running(&mut self) -> Result<bool>;
    fn keys(&self) -> &KeyRules;
    fn counters(&self) -> &Counters;
    fn stats(&mut self) -> Result<Stats>;
    fn last_run(&mut self) -> Result<RunRules>;
    /// What the last run has found by refreshing. The workers that ran together count as one run.
    fn found_by_last_run(&mut self) -> Result<RefreshStats>;
    fn seeds(&mut self) -> Result<SeedHosts>;
    /// Every queue that has had a URL.
    fn queues(&mut self) -> Result<Vec<(Box<str>, QueueFacts)>>;

    /// With the time of its last change.
    fn timeline(&mut self) -> Result<(Timeline, Time)>;
    /// The rate at the time `at` of the timeline, when the filter held `urls`.
    fn filter_rate(&self, at: std::time::Duration, urls: u64) -> Option<FilterRate>;
    /// The records to show. In a job, each run of each worker has its own.
    fn highlights(&mut self) -> Result<Vec<Highlights<Vec<u8>>>>;

    fn filter_claims(&mut self, url: &str, key: Fingerprint) -> Result<bool>;
    /// The admissions of `key`, which is that of `url`, the first one first.
    fn admissions(&mut self, url: &str, key: Fingerprint) -> Result<Vec<Admission>>;
    /// `origin` is the URL of its root.
    fn last_outage(&mut self, origin: &str) -> Result<Option<Outage>>;
    /// The origins that have not answered since they were last found down, each with what went wrong.
    fn unreachable_origins(&mut self) -> Result<HashMap<String, String>>;

    fn visit_urls(&mut self, urls: Urls, visit: &mut dyn FnMut(ListedUrl) -> VisitResult) -> VisitResult;
    /// Visits each seed once. Of those that have given a page, Redis has only the ones that make up the job's scope.
    fn visit_seeds(&mut self, visit: &mut dyn FnMut(&str) -> VisitResult) -> VisitResult;
    /// Visits what has become of URLs. A later call for one takes the place of an earlier one.
    fn visit_turns(&mut self, visit: &mut dyn FnMut(&str, Role, Turn)) -> Result<()>;
    fn visit_dead(&mut self, visit: &mut dyn FnMut(DeadUrl) -> VisitResult) -> VisitResult;
    /// As [`Self::visit_dead`], but quickly, and so only for some URLs.
    fn visit_some_dead(&mut self, visit: &mut dyn FnMut(DeadUrl)) -> Result<()>;
    /// The URLs and queues of a frontier that is a catalog. The methods above know none of them.
    fn catalog(&mut self) -> Result<Option<CatalogReader<'_>>>;
    /// The journal with the records: the crawl's, or that of one worker, if its folder was named.
    fn journal(&mut self) -> Result<Option<&JournalView>>;
}

impl Location {
    pub fn view(&self) -> Result<Box<dyn View>> {
        match self {
            Self::Folder(state) => Ok(Box::new(FolderView::open(state)?)),
            #[cfg(feature = "redis")]
            Self::Job { address, worker_folder } => Ok(Box::new(super::redis::JobView::open(address, worker_folder)?)),
        }
    }
}
