//! The loop: lease, fetch, extract, complete.
//!
//! One thread, the coordinator, owns the frontier and does all waiting for the disk. Each request
//! is a task on the caller's tokio runtime, and sends its outcome back to that thread.

mod acting_links;
pub(crate) mod blocklist;
mod bot_check;
mod checking;
mod content;
mod coordinator;
mod dispatch;
mod hooks;
mod inbox;
mod lanes;
mod likeness;
mod links;
mod outcome;
#[cfg(feature = "render")]
mod page_network;
mod pages;
mod paging;
mod progress;
mod reading;
#[cfg(feature = "render")]
mod render_kit;
#[cfg(feature = "render")]
mod rendering;
mod resource;
mod robots;
mod seed_feed;
mod task;
mod trap_probe;
mod visit;

use std::path::Path;
use std::sync::mpsc;
use std::time::Duration;

pub(crate) use self::dispatch::{AskedAgain, LeftHost, Leftovers};
pub use self::hooks::FoundLink;
use self::hooks::{LinkFilter, Receiver};
use self::inbox::{Event, Inbox, Stopper};
pub use self::pages::{FetchedPage, Pages};
pub(crate) use self::progress::Opened;
pub use self::progress::Progress;
use self::progress::{OnOpen, OnProgress};
use self::seed_feed::SeedFeed;
use crate::error::{IoContext, Result};
use crate::frontier::Location;
use crate::settings::Intake;
use crate::{Page, RefreshStats, Seed, Settings, Stats};

/// How long dropping a run waits for its thread. That thread may be in a callback which waits for the dropping one.
const DROP_PATIENCE: Duration = Duration::from_secs(10);

/// One run of a crawl. It begins the crawl in [`Settings::state`], or resumes the one that is there.
///
/// With [`Settings::redis`], it is one worker of a crawl that any number share.
#[must_use]
pub struct Crawl {
    settings: Settings,
    seeds: Vec<Seed>,
    later_seeds: SeedFeed,
    receiver: Receiver,
    link_filter: Option<LinkFilter>,
    on_open: Option<OnOpen>,
    on_progress: OnProgress,
    last_intake: Option<Intake>,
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
    /// Those of them that it has asked for again, since their kinds have turned out to need a browser.
    pub(crate) rendered_later: u64,
    /// What this run has found by refreshing.
    pub(crate) findings: RefreshStats,
    pub(crate) leftovers: Leftovers,
    /// The settings whose selectors have matched nothing in this run, as they would be typed.
    pub(crate) unmatched_selectors: Vec<String>,
}

impl Summary {
    /// Whether the run has left a host down or walled that has given pages before, or has failed most visits to a
    /// host's known pages. The crawl then lacks pages that a later run can get.
    pub fn was_turned_away(&self) -> bool {
        self.leftovers.turning_away().next().is_some()
    }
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

/// Ends a run whose future is dropped, and waits until its folder is free.
struct RunGuard {
    stopper: Stopper,
    /// It is disconnected when the run's thread ends.
    thread_ended: mpsc::Receiver<()>,
}

impl Drop for RunGuard {
    fn drop(&mut self) {
        self.stopper.send(Event::Abort);
        _ = self.thread_ended.recv_timeout(DROP_PATIENCE);
    }
}

impl Crawl {
    /// A run with no seeds of its own.
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            seeds: Vec::new(),
            later_seeds: SeedFeed::default(),
            receiver: Receiver::Nobody,
            link_filter: None,
            on_open: None,
            on_progress: Box::new(|_| ()),
            last_intake: None,
        }
    }

    /// Adds seeds. Those that the crawl already has change nothing.
    pub fn seeds(mut self, seeds: impl IntoIterator<Item = Seed>) -> Self {
        self.seeds.extend(seeds);
        self
    }

    /// Calls `receive` with each finished page and its decompressed body, which is empty if it was not downloaded.
    ///
    /// A refresh calls it only for the pages that get a record: those that are new, changed or gone. A page
    /// also gets one when its last record lacks something that the settings now ask for.
    ///
    /// The call comes before the page is recorded, so after a crash a page may come twice, but none is
    /// missed. It is made on the crawl's own thread: it may block, and the crawl waits meanwhile.
    pub fn on_page(mut self, receive: impl FnMut(&Page, &[u8]) + Send + 'static) -> Self {
        self.receiver = Receiver::Callback(Box::new(receive));
        self
    }

    /// The pages of a crawl that an earlier release has made are taken to have had these settings, and not this run's.
    pub(crate) fn after(mut self, last_intake: Option<Intake>) -> Self {
        self.last_intake = last_intake;
        self
    }

    pub(crate) fn on_open(mut self, call: impl FnOnce(Opened) -> Result<()> + Send + 'static) -> Self {
        self.on_open = Some(Box::new(call));
        self
    }

    /// The run takes seeds from `seeds` as they come, and is not drained before their sender is dropped.
    pub(crate) fn later_seeds(
        mut self,
        seeds: mpsc::Receiver<Seed>,
        on_seeds: impl FnMut(&[Seed]) -> Result<()> + Send + 'static,
    ) -> Self {
        self.later_seeds = SeedFeed::new(seeds, Box::new(on_seeds));
        self
    }

    /// Follows only the links, redirects and entries of sitemaps for which `keep` returns true.
    ///
    /// The others are counted as skipped, and not marked as seen. It is called on the crawl's own thread, often.
    pub fn link_filter(mut self, keep: impl FnMut(&FoundLink) -> bool + Send + 'static) -> Self {
        self.link_filter = Some(Box::new(keep));
        self
    }

    /// Calls `show` four times a second, and at the end of the run, on the crawl's own thread.
    pub fn on_progress(mut self, show: impl FnMut(&Progress) + Send + 'static) -> Self {
        self.on_progress = Box::new(show);
        self
    }

    /// Runs the crawl as a stream of its pages, which takes the place of [`Self::on_page`].
    ///
    /// The crawl waits while its caller deals with a page. It must be polled in a runtime, as for [`Self::run`].
    pub fn pages(self) -> Pages {
        Pages::new(|sender| Box::pin(Self { receiver: Receiver::Stream(sender), ..self }.run(std::future::pending())))
    }

    /// Crawls until nothing is left, a limit is reached, or `stop` completes. Requests in flight are
    /// then finished and recorded, or left pending if that takes nearly [`Settings::timeout`].
    ///
    /// It must be polled in a tokio runtime with I/O and time enabled. Dropping the future ends the run at once, and
    /// leaves the requests in flight pending. It blocks until the crawl is saved and its folder is free, for 10 s at most.
    pub async fn run(self, stop: impl Future<Output = ()>) -> Result<Summary> {
        let runtime = tokio::runtime::Handle::current();
        let state = self.settings.state.clone();
        let (inbox, stopper) = Inbox::new(&runtime);
        let (finished, result) = tokio::sync::oneshot::channel();
        let (is_running, thread_ended) = mpsc::channel();
        let coordinate = move || {
            let result = coordinator::run(self, runtime, inbox);
            drop(is_running);
            _ = finished.send(result);
        };
        let thread = std::thread::Builder::new().name("coordinator".into()).spawn(coordinate);
        let thread = thread.or_cannot("start a thread for", &state)?;
        let guard = RunGuard { stopper, thread_ended };
        let stopper = &guard.stopper;
        let stopping = async {
            stop.await;
            stopper.send(Event::Stop);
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
        Location::Folder(state.as_ref().to_owned()).view()?.stats()
    }
}
