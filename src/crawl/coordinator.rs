//! The thread that owns the frontier.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::mpsc::UnboundedSender;

use super::inbox::{Event, Inbox};
use super::visit::Visitor;
use super::{Crawl, End, OnPage, OnProgress, Progress, Summary};
use crate::Error;
use crate::error::Result;
use crate::fetch::{Arrival, SocketBudget};
use crate::frontier::{Fence, Frontier, Job, Lease, RobotsAnswer, Time};
use crate::policy::{Policy, Selection};

const PROGRESS_EVERY: Duration = Duration::from_millis(250);
/// The most requests started in one round, so that outcomes never wait long.
const MAX_LEASES: usize = 1024;
/// The longest that outcomes are handled in one round, so that free slots never wait long.
const MAX_HANDLING: Duration = Duration::from_millis(10);

/// Sends exactly one event for a lease, whatever becomes of its task.
struct Reply {
    events: UnboundedSender<Event>,
    event: Option<Event>,
}

impl Drop for Reply {
    fn drop(&mut self) {
        _ = self.event.take().map(|event| self.events.send(event));
    }
}

struct Coordinator {
    frontier: Frontier,
    visitor: Arc<Visitor>,
    /// The visitor's, and how to make one for another.
    policy: Arc<Policy>,
    new_visitor: Box<dyn Fn(Arc<Policy>) -> Result<Visitor>>,
    runtime: Handle,
    events: UnboundedSender<Event>,
    on_page: OnPage,
    on_progress: OnProgress,
    max_pages: u64,
    deadline: Time,
    stopped: bool,
    pages: u64,
    pages_in_flight: u64,
}

pub(super) fn run(crawl: Crawl, runtime: Handle, mut inbox: Inbox) -> Result<Summary> {
    let Crawl { settings, seeds, on_page, on_progress } = crawl;
    settings.check_ranges()?;
    let (selection, sockets) = (Selection::new(&settings)?, SocketBudget::new(settings.concurrency));
    let hands_over = on_page.is_some();
    let visitor = Visitor::prepare(&settings, &sockets, hands_over)?;
    let frontier = Frontier::open(&settings, selection, sockets.in_flight, seeds, inbox.is_stopped.clone())?;
    if sockets.in_flight < settings.concurrency {
        tracing::warn!(
            "the limit of {} open files allows {} requests at once, not {}; raise it with `ulimit -n`",
            sockets.open_file_limit,
            sockets.in_flight,
            settings.concurrency
        );
    }
    let mut coordinator = Coordinator {
        visitor: Arc::new(visitor(frontier.policy().clone())),
        policy: frontier.policy().clone(),
        frontier,
        runtime,
        events: inbox.events.clone(),
        on_page: on_page.unwrap_or_else(|| Box::new(|_, _| ())),
        on_progress,
        max_pages: settings.max_pages.unwrap_or(u64::MAX),
        deadline: settings.max_time.map_or(Time::NEVER, |time| Time::now() + time),
        stopped: false,
        pages: 0,
        pages_in_flight: 0,
        new_visitor: Box::new(move |policy| Ok(Visitor::prepare(&settings, &sockets, hands_over)?(policy))),
    };
    let end = coordinator.run(&mut inbox)?;
    let Coordinator { frontier, pages, .. } = coordinator;
    let seed_problem = frontier.seed_problem().filter(|_| end == End::Drained).map(String::from);
    let leftovers = frontier.leftovers();
    let stats = frontier.close()?;
    seed_problem.map_or(Ok(Summary { end, stats, pages_this_run: pages, leftovers }), |problem| {
        Err(Error::NoSeedReached(problem))
    })
}

impl Coordinator {
    fn run(&mut self, inbox: &mut Inbox) -> Result<End> {
        let (mut wake_at, mut next_progress) = (Time::ZERO, Time::ZERO);
        loop {
            if !inbox.wait(wake_at, self.frontier.in_flight()) {
                return Ok(End::Stopped);
            }
            self.handle_some(inbox)?;
            self.frontier.commit(&mut self.on_page)?;
            let (now, mut next_lease) = (Time::now(), None);
            if self.limit(now).is_none() {
                self.lease(now)?;
                self.frontier.commit(&mut self.on_page)?;
                next_lease = self.frontier.next_due().filter(|_| self.has_room()).map(|due| due.min(self.deadline));
            }
            match self.limit(now) {
                limit if self.frontier.is_drained() => {
                    return Ok(limit.filter(|&end| end == End::Stopped).unwrap_or(End::Drained));
                }
                Some(end) if self.frontier.in_flight() == 0 => return Ok(end),
                limit if now >= next_progress => {
                    next_progress = now + PROGRESS_EVERY;
                    let (brake, in_flight) =
                        (limit.is_none().then(|| self.frontier.brake()), self.frontier.in_flight());
                    (self.on_progress)(Progress {
                        counters: self.frontier.counters(),
                        pages_this_run: self.pages,
                        in_flight,
                        brake,
                    });
                }
                _ => {}
            }
            wake_at = self.frontier.maintain(now)?.min(next_progress).min(next_lease.unwrap_or(Time::NEVER));
        }
    }

    fn limit(&self, now: Time) -> Option<End> {
        let limits = [
            (self.stopped, End::Stopped),
            (self.pages >= self.max_pages, End::MaxPages),
            (now >= self.deadline, End::MaxTime),
        ];
        limits.into_iter().find_map(|(reached, end)| reached.then_some(end))
    }

    fn handle_some(&mut self, inbox: &mut Inbox) -> Result<()> {
        let mut now = Time::now();
        let until = now + MAX_HANDLING;
        while let Some(event) = (now < until).then(|| inbox.next()).flatten() {
            self.handle(event, now)?;
            now = Time::now();
        }
        Ok(())
    }

    fn handle(&mut self, event: Event, now: Time) -> Result<()> {
        match event {
            Event::Arrived(host, at) => self.frontier.arrived(host, at),
            Event::Page(host, entry, visited) => {
                self.pages_in_flight -= 1;
                self.pages +=
                    u64::from(self.frontier.complete(host, entry, visited.outcome, now, &mut self.on_page)?);
            }
            Event::Robots(host, errand, answer) => self.frontier.answer(host, errand, answer, now)?,
            Event::Lost { host, is_page } => {
                self.pages_in_flight -= u64::from(is_page);
                self.frontier.abandon(host);
            }
            Event::Stop => self.stopped = true,
        }
        Ok(())
    }

    /// Starts what may start.
    fn lease(&mut self, now: Time) -> Result<()> {
        if !Arc::ptr_eq(&self.policy, self.frontier.policy()) {
            self.policy = self.frontier.policy().clone();
            self.visitor = Arc::new((self.new_visitor)(self.policy.clone())?);
        }
        let mut leases = Vec::new();
        while leases.len() < MAX_LEASES && self.has_room() {
            let Some(lease) = self.frontier.lease(now)? else { break };
            self.pages_in_flight += u64::from(matches!(lease.job, Job::Page { .. }));
            leases.push(lease);
        }
        if !leases.is_empty() {
            // One wake-up for the whole batch.
            let (visitor, events) = (self.visitor.clone(), self.events.clone());
            self.runtime.spawn(async move {
                leases.into_iter().for_each(|lease| _ = tokio::spawn(request(visitor.clone(), events.clone(), lease)));
            });
        }
        Ok(())
    }

    fn has_room(&self) -> bool {
        self.pages + self.pages_in_flight < self.max_pages
    }
}

async fn request(visitor: Arc<Visitor>, events: UnboundedSender<Event>, Lease { host, grace, job, fence }: Lease) {
    let mut reply = Reply { events, event: Some(Event::Lost { host, is_page: matches!(job, Job::Page { .. }) }) };
    let arrival =
        grace.map(|grace| Arrival { grace, notify: || _ = reply.events.send(Event::Arrived(host, Time::now())) });
    reply.event = Some(match job {
        Job::Page { entry, referrer } => {
            let visited = Fence::guard(fence, pin!(visitor.visit(&entry, referrer, arrival))).await;
            visited.map_or(Event::Lost { host, is_page: true }, |visited| Event::Page(host, entry, Box::new(visited)))
        }
        Job::Robots(errand) => {
            let answer = Fence::guard(fence, Box::pin(visitor.ask_robots(&errand.url, arrival))).await;
            Event::Robots(host, errand, answer.unwrap_or(RobotsAnswer::Withdrawn))
        }
    });
}
