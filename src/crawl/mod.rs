//! The loop: lease, fetch, extract, complete.
//!
//! One thread, the coordinator, owns the frontier and does all waiting for the disk. Each request
//! is a task on the caller's tokio runtime, and sends its outcome back to that thread.

mod content;
mod coordinator;
mod inbox;
mod lanes;
mod links;
mod reading;
mod robots;
mod task;
mod visit;

use std::path::Path;

use crate::error::{IoContext, Result};
use crate::frontier::{Brake, Leftovers, local};
use crate::stats::Counters;
use crate::{Page, Seed, Settings, Stats};
use inbox::Inbox;

type OnPage = Box<dyn FnMut(&Page, &[u8]) + Send>;
type OnOpen = Box<dyn FnOnce(Opened) -> Result<()> + Send>;
type OnProgress = Box<dyn FnMut(Progress) + Send>;

/// One run of a crawl. It begins the crawl in [`Settings::state`], or resumes the one that is there.
///
/// With [`Settings::redis`], it is one worker of a crawl that any number share.
#[must_use]
pub struct Crawl {
    settings: Settings,
    seeds: Vec<Seed>,
    on_page: Option<OnPage>,
    on_open: Option<OnOpen>,
    on_progress: OnProgress,
}

/// How a run ended, and what the crawl has done in all of its runs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Summary {
    /// Why the run ended.
    pub end: End,
    /// The crawl's figures.
    pub stats: Stats,
    pub(crate) pages_this_run: u64,
    pub(crate) leftovers: Leftovers,
}

/// Why a run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum End {
    /// Nothing more can be fetched. URLs may still be pending on hosts that are down or have used up their budget.
    Drained,
    /// It reached [`Settings::max_pages`].
    MaxPages,
    /// It reached [`Settings::max_time`].
    MaxTime,
    /// It was told to stop.
    Stopped,
}

/// A run that has locked its folder and stored its seeds, and has sent no request yet.
pub(crate) struct Opened {
    /// The first seed that has brought another site into a crawl that had seeds already.
    pub seed_of_other_site: Option<String>,
}

/// The state of a run, a few times a second.
pub(crate) struct Progress<'a> {
    pub counters: &'a Counters,
    pub pages_this_run: u64,
    pub in_flight: u32,
    /// `None` once no more requests are started.
    pub brake: Option<Brake>,
}

impl Crawl {
    /// A run with no seeds of its own.
    pub fn new(settings: Settings) -> Self {
        Self { settings, seeds: Vec::new(), on_page: None, on_open: None, on_progress: Box::new(|_| ()) }
    }

    /// Adds seeds. Those that the crawl already has change nothing.
    pub fn seeds(mut self, seeds: impl IntoIterator<Item = Seed>) -> Self {
        self.seeds.extend(seeds);
        self
    }

    /// Calls `receive` with each finished page and its decompressed body, which is empty if it was not downloaded.
    ///
    /// The call comes before the page is recorded, so after a crash a page may come twice, but none is
    /// missed. It is made on the crawl's own thread: it may block, and the crawl waits meanwhile.
    pub fn on_page(mut self, receive: impl FnMut(&Page, &[u8]) + Send + 'static) -> Self {
        self.on_page = Some(Box::new(receive));
        self
    }

    pub(crate) fn on_open(mut self, call: impl FnOnce(Opened) -> Result<()> + Send + 'static) -> Self {
        self.on_open = Some(Box::new(call));
        self
    }

    pub(crate) fn on_progress(mut self, show: impl FnMut(Progress) + Send + 'static) -> Self {
        self.on_progress = Box::new(show);
        self
    }

    /// Crawls until nothing is left, a limit is reached, or `stop` completes. Requests in flight are
    /// then finished and recorded, or left pending if that takes nearly [`Settings::timeout`].
    ///
    /// It must be polled in a tokio runtime with I/O and time enabled.
    pub async fn run(self, stop: impl Future<Output = ()>) -> Result<Summary> {
        let (runtime, state) = (tokio::runtime::Handle::current(), self.settings.state.clone());
        let (inbox, stopper) = Inbox::new(&runtime);
        let (finished, result) = tokio::sync::oneshot::channel();
        let thread = std::thread::Builder::new().name("coordinator".into());
        let thread = thread
            .spawn(move || _ = finished.send(coordinator::run(self, runtime, inbox)))
            .or_cannot("start a thread for", &state)?;
        let stopping = async {
            stop.await;
            drop(stopper);
            std::future::pending().await
        };
        let result = tokio::select! { biased; never = stopping => never, result = result => result };
        // The thread ends without a result only if it panics, as `on_page` may.
        result.unwrap_or_else(|_| std::panic::resume_unwind(thread.join().expect_err("the coordinator sent no result")))
    }
}

impl Stats {
    /// Reads the figures of the crawl in the folder `state`, which may be running.
    pub fn read(state: impl AsRef<Path>) -> Result<Self> {
        Ok(local::View::open(state.as_ref())?.ledger.stats())
    }
}
