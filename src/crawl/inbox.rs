//! How the coordinator hears from the requests' tasks.
//!
//! Waking a thread costs as much as reading a small page, so events are handed over in batches:
//! when half of the requests in flight have ended, or after a millisecond.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::sync::oneshot;

use super::dispatch::{
    Assignment, ResourceAnswer, RobotsAnswer, RobotsRequest, TaskKind, TrapAnswer, TrapProbe, WantedResource,
};
use super::outcome::{Candidate, Visited};
use crate::Error;
use crate::frontier::schedule::FlightId;
use crate::frontier::{Batch, Entry, QueueId, Time};
use crate::output::Attachments;
use crate::stats::RenderReason;

const MAX_WAIT: Duration = Duration::from_millis(1);

pub(super) enum Event {
    Arrived(QueueId, Time),
    /// The lease's response has to wait for the slow lane.
    Queued(FlightId),
    /// Links of a page that has more. `done` gets the time to wait before the next portion.
    Portion {
        host: QueueId,
        page: Entry,
        links: Box<Batch>,
        done: oneshot::Sender<Duration>,
    },
    /// The lease's page may need a browser. The sender gets the reason to render it, if there is one.
    MayRender(FlightId, Entry, Candidate, oneshot::Sender<Option<RenderReason>>),
    WantsResource(Box<WantedResource>),
    /// With its URL.
    ResourceFetched(FlightId, String, ResourceAnswer),
    Page(FlightId, Entry, Box<Visited>),
    Probed(FlightId, Entry, Box<Visited>),
    Robots(FlightId, RobotsRequest, RobotsAnswer, Attachments),
    TrapProbed(FlightId, TrapProbe, TrapAnswer),
    Resolved(FlightId, Option<IpAddr>),
    /// With the rule of robots.txt that forbids the URL, if one does.
    Checked(FlightId, Entry, Option<String>),
    /// The task was told to end, or its host has passed to another worker.
    Withdrawn(FlightId, TaskKind),
    /// The task ended without an outcome.
    Lost(FlightId),
    /// The task met an error that stops the crawl.
    Failed(Error),
    /// The run ends when its requests have.
    Stop,
    /// The run ends at once.
    Abort,
}

/// What a task can tell the coordinator while its page is not finished.
#[derive(Clone, Copy)]
pub(super) struct Messenger<'a> {
    pub events: &'a UnboundedSender<Event>,
    pub assignment: &'a Assignment,
    pub page: &'a Entry,
}

impl Messenger<'_> {
    pub fn tell_queued(&self) {
        _ = self.events.send(Event::Queued(self.assignment.id));
    }

    pub async fn reason_to_render(&self, page: Candidate) -> Option<RenderReason> {
        let (reply, reason) = oneshot::channel();
        _ = self.events.send(Event::MayRender(self.assignment.id, self.page.clone(), page, reply));
        reason.await.unwrap_or_default()
    }

    /// Hands over a portion of links, and tells how long to wait before the next.
    pub async fn admit(&self, links: Batch) -> Duration {
        let (done, pause) = oneshot::channel();
        _ = self.events.send(Event::Portion {
            host: self.assignment.host,
            page: self.page.clone(),
            links: Box::new(links),
            done,
        });
        pause.await.unwrap_or_default()
    }
}

pub(super) struct Inbox {
    pub events: UnboundedSender<Event>,
    batches: mpsc::Receiver<Vec<Event>>,
    batch_size: Arc<AtomicUsize>,
    waiting: VecDeque<Event>,
    /// Tells of [`Event::Stop`] while the coordinator waits for something else.
    pub is_stopped: Arc<AtomicBool>,
}

/// Ends a run, even if its runtime is gone.
pub(super) struct Stopper {
    batches: mpsc::Sender<Vec<Event>>,
    is_stopped: Arc<AtomicBool>,
}

impl Stopper {
    /// `event` is [`Event::Stop`] or [`Event::Abort`].
    pub fn send(&self, event: Event) {
        self.is_stopped.store(true, Ordering::Relaxed);
        _ = self.batches.send(vec![event]);
    }
}

impl Inbox {
    pub fn new(runtime: &Handle) -> (Self, Stopper) {
        let (events, mut singles) = unbounded_channel();
        let (relay, batches) = mpsc::channel();
        let is_stopped = Arc::<AtomicBool>::default();
        let stopper = Stopper { batches: relay.clone(), is_stopped: is_stopped.clone() };
        let batch_size = Arc::new(AtomicUsize::new(1));
        let wanted = batch_size.clone();
        runtime.spawn(async move {
            let mut batch = Vec::new();
            while singles.recv_many(&mut batch, usize::MAX).await > 0 {
                let fill = async {
                    while batch.len() < wanted.load(Ordering::Relaxed)
                        && singles.recv_many(&mut batch, usize::MAX).await > 0
                    {}
                };
                _ = tokio::time::timeout(MAX_WAIT, fill).await;
                _ = relay.send(std::mem::take(&mut batch));
            }
        });
        (Self { events, batches, batch_size, waiting: VecDeque::new(), is_stopped }, stopper)
    }

    /// Waits until there are events, or until `until`. False if the runtime has shut down.
    pub fn wait(&mut self, until: Time, in_flight: u32) -> bool {
        self.batch_size.store(in_flight as usize / 2, Ordering::Relaxed);
        let patience = if self.waiting.is_empty() { until.since(Time::now()) } else { Duration::ZERO };
        match self.batches.recv_timeout(patience) {
            Err(mpsc::RecvTimeoutError::Disconnected) => return !self.waiting.is_empty(),
            first => self.waiting.extend(first.into_iter().chain(self.batches.try_iter()).flatten()),
        }
        true
    }

    pub fn next(&mut self) -> Option<Event> {
        self.waiting.pop_front()
    }
}
