//! What a run tells a program of itself: that it has opened, and how far it has come.

use super::dispatch::{AskedAgain, Dispatcher};
use crate::error::Result;
use crate::frontier::schedule::Bottleneck;
use crate::stats::{Counter, Counters, Via, ratio};

pub(super) type OnOpen = Box<dyn FnOnce(Opened) -> Result<()> + Send>;
pub(super) type OnProgress = Box<dyn FnMut(&Progress) + Send>;

/// A run that has locked its folder and stored its first seeds, and has sent no request yet.
pub(crate) struct Opened {
    /// The first seed that has brought another site into a crawl that had seeds already.
    pub seed_of_other_site: Option<String>,
    pub asked_again: AskedAgain,
}

/// How far a run has come.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Progress {
    /// The pages that this run has finished.
    pub pages_this_run: u64,
    /// The pages that the crawl has finished, in all runs and with the failed ones.
    pub pages: u64,
    /// The URLs that wait or are in flight.
    pub pending: u64,
    /// The requests in flight.
    pub in_flight: u32,
    /// The share of the links checked so far that were duplicates.
    pub hit_rate: f64,
    /// `None` once no more requests are started.
    pub(crate) bottleneck: Option<Bottleneck>,
    /// In a job, what this run has added to the counters.
    pub(crate) own_counts: Option<Counters>,
}

impl Progress {
    pub(super) fn new(dispatcher: &Dispatcher, bottleneck: Option<Bottleneck>) -> Self {
        let counters = dispatcher.counters();
        let duplicates = counters.get(Counter::Duplicate(Via::Link));
        Self {
            pages_this_run: dispatcher.pages_finished(),
            pages: counters.get(Counter::Fetched) + counters.get(Counter::Failed),
            pending: counters.get(Counter::Pending),
            in_flight: dispatcher.in_flight(),
            hit_rate: ratio(duplicates, duplicates + counters.get(Counter::New(Via::Link))),
            bottleneck,
            own_counts: dispatcher.own_counts().cloned(),
        }
    }
}
