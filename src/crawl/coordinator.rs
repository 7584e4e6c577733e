//! The thread that owns the frontier.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use tokio::runtime::Handle;
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::oneshot;

use super::inbox::{Event, Inbox};
use super::task::Task;
use super::visit::Visitor;
use super::{Crawl, End, OnPage, OnProgress, Progress, Summary};
use crate::Error;
use crate::error::Result;
use crate::fetch::{Logins, SocketBudget};
use crate::frontier::{Frontier, LeaseId, Time};
use crate::policy::Selection;

const PROGRESS_EVERY: Duration = Duration::from_millis(250);
/// The most requests started in one round, so that outcomes never wait long.
const MAX_LEASES: usize = 1024;
/// The longest that outcomes are handled, or requests started, in one round, so that neither waits long.
const MAX_STEP: Duration = Duration::from_millis(10);
/// While other pages keep coming, a portion of links is followed by a pause of this many times what it took.
const PORTION_PAUSE: u32 = 7;
/// Pages count as coming for this long after the last.
const BUSY_FOR: Duration = Duration::from_secs(2);
/// The share of `--timeout` that requests get once the run is to end. The rest is for saving.
const GRACE: f64 = 0.8;

struct Coordinator {
    frontier: Frontier,
    visitor: Arc<Visitor>,
    runtime: Handle,
    events: UnboundedSender<Event>,
    /// Dropping a task's sender withdraws it.
    tasks: HashMap<LeaseId, oneshot::Sender<()>>,
    on_page: OnPage,
    on_progress: OnProgress,
    deadline: Time,
    stopped_at: Time,
    grace: Duration,
    last_page: Time,
}

pub(super) fn run(crawl: Crawl, runtime: Handle, mut inbox: Inbox) -> Result<Summary> {
    let Crawl { settings, mut seeds, on_page, on_open, on_progress } = crawl;
    settings.check_ranges()?;
    let selection = Selection::new(&settings)?;
    let sockets = SocketBudget::new(settings.concurrency);
    let visitor = Visitor::new(&settings, &sockets, Logins::take_from(&mut seeds), on_page.is_some())?;
    let frontier = Frontier::open(&settings, selection, sockets.in_flight, seeds, inbox.is_stopped.clone())?;
    if let Some(on_open) = on_open {
        on_open(super::Opened { seed_of_other_site: None })?;
    }
    if sockets.in_flight < settings.concurrency {
        tracing::warn!(
            "the limit of {} open files allows {} requests at once, not {}; raise it with `ulimit -n`",
            sockets.open_file_limit,
            sockets.in_flight,
            settings.concurrency
        );
    }
    let mut coordinator = Coordinator {
        frontier,
        visitor: Arc::new(visitor),
        runtime,
        events: inbox.events.clone(),
        tasks: HashMap::default(),
        on_page: on_page.unwrap_or_else(|| Box::new(|_, _| ())),
        on_progress,
        deadline: settings.max_time.map_or(Time::NEVER, |time| Time::now() + time),
        stopped_at: Time::NEVER,
        grace: settings.timeout.mul_f64(GRACE),
        last_page: Time::ZERO,
    };
    let end = coordinator.run(&mut inbox)?;
    let frontier = coordinator.frontier;
    let seed_problem = frontier.seed_problem().map(String::from);
    let (pages_this_run, leftovers) = (frontier.pages_finished(), frontier.leftovers());
    let stats = frontier.close()?;
    match seed_problem {
        Some(problem) if end == End::Drained => Err(Error::NoSeedReached(problem)),
        _ => Ok(Summary { end, stats, pages_this_run, leftovers }),
    }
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
            let now = Time::now();
            wake_at = if self.limit(now).is_none() { self.start_tasks(now)? } else { self.wind_down(now) };
            match self.limit(now) {
                Some(End::Stopped) if self.frontier.in_flight() == 0 => return Ok(End::Stopped),
                _ if self.frontier.is_drained() => return Ok(End::Drained),
                Some(end) if self.frontier.in_flight() == 0 => return Ok(end),
                _ => {}
            }
            if now >= next_progress {
                next_progress = now + PROGRESS_EVERY;
                self.show_progress(now);
            }
            wake_at = wake_at.min(next_progress).min(self.frontier.maintain(now)?);
        }
    }

    fn limit(&self, now: Time) -> Option<End> {
        if self.stopped_at != Time::NEVER {
            Some(End::Stopped)
        } else if self.frontier.has_reached_max_pages() {
            Some(End::MaxPages)
        } else if now >= self.deadline {
            Some(End::MaxTime)
        } else {
            None
        }
    }

    fn show_progress(&mut self, now: Time) {
        let brake = self.limit(now).is_none().then(|| self.frontier.brake());
        (self.on_progress)(Progress {
            counters: self.frontier.counters(),
            pages_this_run: self.frontier.pages_finished(),
            in_flight: self.frontier.in_flight(),
            brake,
        });
    }

    fn handle_some(&mut self, inbox: &mut Inbox) -> Result<()> {
        let mut now = Time::now();
        let until = now + MAX_STEP;
        while now < until
            && let Some(event) = inbox.next()
        {
            self.handle(event, now)?;
            now = Time::now();
        }
        Ok(())
    }

    fn handle(&mut self, event: Event, now: Time) -> Result<()> {
        match event {
            Event::Arrived(host, at) => self.frontier.arrived(host, at),
            Event::Queued(lease) => self.frontier.note_queued(lease),
            Event::Portion { host, page, links, done } => {
                self.frontier.admit_portion(host, &page, *links, now)?;
                self.frontier.commit(&mut self.on_page)?;
                // What is admitted just before the end has to be synced, which would delay it.
                let is_busy = now < self.last_page + BUSY_FOR || self.stopped_at.min(self.deadline) <= now;
                _ = done.send(if is_busy { Time::now().since(now) * PORTION_PAUSE } else { Duration::ZERO });
            }
            Event::Page(lease, entry, visited) => {
                self.tasks.remove(&lease);
                self.last_page = now;
                self.frontier.complete(lease, entry, visited.outcome, now, &mut self.on_page)?;
            }
            Event::Robots(lease, errand, answer, warc) => {
                self.tasks.remove(&lease);
                if let Some(records) = warc {
                    self.frontier.archive(&errand.url, &records, now)?;
                }
                self.frontier.answer(lease, errand, answer, now, &mut self.on_page)?;
            }
            Event::Checked(lease, entry, forbidding_rule) => {
                self.tasks.remove(&lease);
                self.frontier.checked(lease, entry, forbidding_rule, now)?;
            }
            Event::Withdrawn(lease, job) => {
                self.tasks.remove(&lease);
                self.frontier.withdraw(lease, job, now);
            }
            Event::Lost(lease) => {
                self.tasks.remove(&lease);
                self.frontier.abandon(lease, now);
            }
            Event::Failed(error) => return self.frontier.commit(&mut self.on_page).and(Err(error)),
            Event::Stop => self.stopped_at = self.stopped_at.min(now),
        }
        Ok(())
    }

    /// Starts what may start, and tells when more may.
    fn start_tasks(&mut self, now: Time) -> Result<Time> {
        for lease in self.frontier.withdraw_slow(now) {
            self.tasks.remove(&lease);
        }
        let next_probe = self.frontier.watch_outages(now);
        let mut tasks = Vec::new();
        while tasks.len() < MAX_LEASES
            && Time::now() < now + MAX_STEP
            && let Some(lease) = self.frontier.lease(now)?
        {
            let (wants, is_wanted) = oneshot::channel();
            self.tasks.insert(lease.id, wants);
            let policy = self.frontier.policy().clone();
            tasks.push(Task { visitor: self.visitor.clone(), policy, events: self.events.clone(), lease, is_wanted });
        }
        if !tasks.is_empty() {
            // One wake-up for the whole batch.
            self.runtime.spawn(async move {
                for task in tasks {
                    tokio::spawn(task.run());
                }
            });
        }
        self.frontier.commit(&mut self.on_page)?;
        Ok(self.frontier.next_due().unwrap_or(Time::NEVER).min(next_probe).min(self.deadline))
    }

    /// Withdraws all tasks once their grace is over, and tells when that is.
    fn wind_down(&mut self, now: Time) -> Time {
        let end = self.stopped_at.min(self.deadline) + self.grace;
        if now < end {
            return end;
        }
        self.tasks.clear();
        Time::NEVER
    }
}
