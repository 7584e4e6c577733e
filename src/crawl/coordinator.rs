//! The thread that owns the frontier.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use tokio::runtime::Handle;
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::oneshot;

use super::dispatch::{Dispatcher, HasLogin};
use super::inbox::{Event, Inbox};
use super::progress::{OnProgress, Opened, Progress};
use super::seed_feed::SeedFeed;
use super::task::Task;
use super::visit::Visitor;
use super::{Crawl, End, Summary};
use crate::error::Result;
use crate::fetch::{Logins, SocketBudget};
use crate::frontier::schedule::{Bottleneck, FlightId};
use crate::frontier::{Opening, QueueId, Time};
use crate::normalize::Parts;
use crate::{Error, Seed};

const PROGRESS_EVERY: Duration = Duration::from_millis(250);
/// The most requests started in one round, so that outcomes never wait long.
const MAX_TASKS: usize = 1024;
/// The longest that outcomes are handled, or requests started, in one round, so that neither waits long.
const MAX_STEP: Duration = Duration::from_millis(10);
/// If another page has come since the last portion of links, a portion is followed by a pause of this many times what it took.
const PORTION_PAUSE: u32 = 7;
/// The share of `--timeout` that requests get once the run is to end. The rest is for saving.
const GRACE: f64 = 0.8;

struct Coordinator {
    dispatcher: Dispatcher,
    visitor: Arc<Visitor>,
    runtime: Handle,
    events: UnboundedSender<Event>,
    tasks: HashMap<FlightId, RunningTask>,
    /// The hosts whose tasks have ended in this round.
    answered_hosts: Vec<QueueId>,
    later_seeds: SeedFeed,
    on_progress: OnProgress,
    deadline: Time,
    stopped_at: Time,
    is_aborted: bool,
    grace: Duration,
    has_had_page_since_portion: bool,
}

struct RunningTask {
    host: QueueId,
    /// Dropping it withdraws the task.
    _wants: oneshot::Sender<()>,
}

pub(super) fn run(crawl: Crawl, runtime: Handle, mut inbox: Inbox) -> Result<Summary> {
    let Crawl { settings, mut seeds, later_seeds, receiver, link_filter, on_open, on_progress, last_intake } = crawl;
    settings.check_ranges()?;
    let sockets = SocketBudget::new(settings.concurrency);
    let visitor = Arc::new(Visitor::new(&settings, &sockets, Logins::take_from(&mut seeds), &receiver)?);
    let has_login: HasLogin = {
        let visitor = visitor.clone();
        Box::new(move |url, policy| visitor.fetcher.has_login(Parts::of(url), policy))
    };
    let opening =
        Opening { concurrency: sockets.in_flight, may_begin: !seeds.is_empty(), stop: inbox.is_stopped.clone() };
    let mut dispatcher = Dispatcher::open(&settings, opening, receiver, link_filter, has_login, last_intake)?;
    #[cfg(feature = "render")]
    let _browser = super::rendering::BrowserGuard::new(&visitor, &settings.state);
    dispatcher.limit_working_set(sockets.kept_hosts(settings.per_host));
    let earlier_seeds = Some(&dispatcher.policy().seeds).filter(|earlier| !earlier.is_empty());
    let seed_of_other_site =
        earlier_seeds.and_then(|earlier| earlier.first_of_other_site(seeds.iter().map(Seed::as_str))).map(String::from);
    dispatcher.put_seeds(&seeds)?;
    drop(seeds);
    let asked_again = dispatcher.catch_up()?;
    if let Some(on_open) = on_open {
        on_open(Opened { seed_of_other_site, asked_again })?;
    }
    let policy = dispatcher.policy();
    if let Some(file) = &settings.cookies
        && !visitor.fetcher.has_cookie_for(policy.own_seeds.as_ref().unwrap_or(&policy.seeds))
    {
        tracing::warn!(
            "{} has no cookie for a seed's host, or only expired ones; log in to the site, and export its cookies again",
            file.display()
        );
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
        dispatcher,
        visitor,
        runtime,
        events: inbox.events.clone(),
        tasks: HashMap::default(),
        answered_hosts: Vec::new(),
        later_seeds,
        on_progress,
        deadline: settings.max_time.map_or(Time::NEVER, |time| Time::now() + time),
        stopped_at: Time::NEVER,
        is_aborted: false,
        // A check is never resumed, so an answer that comes late is of little use.
        grace: if settings.check.is_some() { Duration::ZERO } else { settings.timeout.mul_f64(GRACE) },
        has_had_page_since_portion: false,
    };
    match coordinator.run(&mut inbox) {
        Ok(end) => coordinator.close(end),
        Err(error) => {
            coordinator.dispatcher.keep_received_pages()?;
            Err(error)
        }
    }
}

impl Coordinator {
    fn run(&mut self, inbox: &mut Inbox) -> Result<End> {
        let mut wake_at = Time::ZERO;
        let mut next_progress = Time::ZERO;
        loop {
            if !inbox.wait(wake_at, self.dispatcher.in_flight()) {
                return Ok(End::Stopped);
            }
            self.handle_some(inbox)?;
            self.take_seeds()?;
            self.dispatcher.commit()?;
            self.rest_hosts();
            let now = Time::now();
            wake_at = if self.limit(now).is_none() { self.start_tasks(now)? } else { self.wind_down(now) };
            if let Some(end) = self.end(now) {
                return Ok(end);
            }
            if now >= next_progress {
                next_progress = now + PROGRESS_EVERY;
                let bottleneck = self.bottleneck(now);
                self.show_progress(bottleneck);
            }
            wake_at =
                wake_at.min(next_progress).min(self.later_seeds.next_look(now)).min(self.dispatcher.maintain(now)?);
        }
    }

    fn close(mut self, end: End) -> Result<Summary> {
        self.tasks.clear();
        if self.later_seeds.is_open() {
            tracing::warn!("the run has ended before its input; the seeds that it has not read are not in the crawl");
        }
        let leftovers = self.dispatcher.end(Time::now())?;
        self.show_progress(None);
        if end == End::Stopped {
            self.dispatcher.note_stop();
        }
        let seed_problem = self.dispatcher.seed_problem().map(String::from);
        let pages_this_run = self.dispatcher.pages_finished();
        let rendered_later = self.dispatcher.rendered_later();
        let findings = self.dispatcher.findings();
        let unmatched_selectors = self.visitor.unmatched_selectors();
        let stats = self.dispatcher.close()?;
        match seed_problem {
            Some(problem) if end == End::Drained => Err(Error::NoSeedReached(problem)),
            _ => Ok(Summary { end, stats, pages_this_run, rendered_later, findings, leftovers, unmatched_selectors }),
        }
    }

    fn take_seeds(&mut self) -> Result<()> {
        let mut seeds = self.later_seeds.take()?;
        if seeds.is_empty() {
            return Ok(());
        }
        self.visitor.fetcher.add_logins(Logins::take_from(&mut seeds));
        self.dispatcher.put_seeds(&seeds)?;
        self.dispatcher.note_shorter_ways(&[])
    }

    /// Why the run ends now, if it does.
    fn end(&self, now: Time) -> Option<End> {
        let is_idle = self.dispatcher.in_flight() == 0;
        let takes_seeds = self.later_seeds.is_flowing(now) && now < self.deadline + self.grace;
        match self.limit(now) {
            Some(End::Stopped) if is_idle || self.is_aborted => Some(End::Stopped),
            _ if self.dispatcher.is_drained() && !self.later_seeds.is_open() && !self.dispatcher.stays_alive() => {
                Some(End::Drained)
            }
            Some(end) if is_idle && !takes_seeds => Some(end),
            _ => None,
        }
    }

    /// What keeps the run from starting more requests for good, if anything does.
    fn limit(&self, now: Time) -> Option<End> {
        if self.stopped_at != Time::NEVER {
            Some(End::Stopped)
        } else if self.dispatcher.has_reached_max_pages() {
            Some(End::MaxPages)
        } else if now >= self.deadline {
            Some(End::MaxTime)
        } else {
            None
        }
    }

    fn bottleneck(&mut self, now: Time) -> Option<Bottleneck> {
        if self.limit(now).is_some() {
            None
        } else if self.dispatcher.is_drained() {
            Some(if self.dispatcher.stays_alive() { Bottleneck::NothingDue } else { Bottleneck::Seeds })
        } else {
            Some(self.dispatcher.bottleneck())
        }
    }

    fn show_progress(&mut self, bottleneck: Option<Bottleneck>) {
        (self.on_progress)(&Progress::new(&self.dispatcher, bottleneck));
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
            Event::Arrived(host, at) => self.dispatcher.arrived(host, at),
            Event::Queued(lease) => self.dispatcher.note_queued(lease),
            Event::Portion { host, page, links, done } => {
                self.dispatcher.admit_portion(host, &page, *links, now)?;
                self.dispatcher.commit()?;
                // What is admitted just before the end has to be synced, which would delay it.
                let is_busy =
                    std::mem::take(&mut self.has_had_page_since_portion) || self.stopped_at.min(self.deadline) <= now;
                _ = done.send(if is_busy { Time::now().since(now) * PORTION_PAUSE } else { Duration::ZERO });
            }
            Event::MayRender(lease, entry, page, reply) => {
                _ = reply.send(self.dispatcher.choose_rendering(lease, &entry, page, now));
            }
            Event::WantsResource(wanted) => self.dispatcher.want_resource(*wanted)?,
            Event::ResourceFetched(lease, url, answer) => {
                self.end_task(lease);
                self.dispatcher.resource_fetched(lease, &url, answer, now)?;
            }
            Event::Page(lease, entry, visited) => {
                self.end_task(lease);
                self.has_had_page_since_portion |= !visited.outcome.has_portions;
                self.dispatcher.complete(lease, entry, visited.outcome, now)?;
            }
            Event::Probed(lease, entry, visited) => {
                self.end_task(lease);
                self.dispatcher.probed(lease, entry, visited.outcome, now)?;
            }
            Event::Robots(lease, request, answer, attachments) => {
                self.end_task(lease);
                self.dispatcher.attach(&request.url, attachments, now)?;
                self.dispatcher.answer(lease, request, answer, now)?;
            }
            Event::TrapProbed(lease, probe, answer) => {
                self.end_task(lease);
                self.dispatcher.trap_probed(lease, probe, answer, now);
            }
            Event::Resolved(lease, address) => {
                self.end_task(lease);
                self.dispatcher.resolved(lease, address, now);
            }
            Event::Checked(lease, entry, forbidding_rule) => {
                self.end_task(lease);
                self.dispatcher.checked(lease, entry, forbidding_rule, now)?;
            }
            Event::Withdrawn(lease, kind) => {
                self.end_task(lease);
                self.dispatcher.withdraw(lease, kind, now);
            }
            Event::Lost(lease) => {
                self.end_task(lease);
                self.dispatcher.abandon(lease, now);
            }
            Event::Failed(error) => {
                self.dispatcher.commit()?;
                return Err(error);
            }
            Event::Stop => self.stopped_at = self.stopped_at.min(now),
            Event::Abort => {
                self.stopped_at = self.stopped_at.min(now);
                self.is_aborted = true;
            }
        }
        Ok(())
    }

    fn end_task(&mut self, lease: FlightId) {
        if let Some(task) = self.tasks.remove(&lease) {
            self.answered_hosts.push(task.host);
        }
    }

    /// Tells the fetcher which hosts need their connections no longer. Only a commit shows whether a host has more URLs.
    fn rest_hosts(&mut self) {
        for host in self.answered_hosts.drain(..) {
            if let Some(name) = self.dispatcher.name_if_resting(host) {
                self.visitor.fetcher.rest(name);
            }
        }
    }

    /// Starts what may start, and tells when more may.
    fn start_tasks(&mut self, now: Time) -> Result<Time> {
        for lease in self.dispatcher.withdraw_slow(now) {
            self.end_task(lease);
        }
        let next_probe = self.dispatcher.watch_parked_hosts(now);
        self.start_assigned(now)?;
        if self.dispatcher.claim_addresses()? {
            self.start_assigned(Time::now())?;
        }
        self.dispatcher.commit()?;
        Ok(self.dispatcher.next_due().unwrap_or(Time::NEVER).min(next_probe).min(self.deadline))
    }

    fn start_assigned(&mut self, now: Time) -> Result<()> {
        let mut tasks = Vec::new();
        while tasks.len() < MAX_TASKS
            && Time::now() < now + MAX_STEP
            && let Some(assignment) = self.dispatcher.assign(now)?
        {
            let (wants, is_wanted) = oneshot::channel();
            self.tasks.insert(assignment.id, RunningTask { host: assignment.host, _wants: wants });
            let policy = self.dispatcher.policy().clone();
            tasks.push(Task {
                visitor: self.visitor.clone(),
                policy,
                events: self.events.clone(),
                assignment,
                is_wanted,
            });
        }
        if !tasks.is_empty() {
            // One wake-up for the whole batch.
            self.runtime.spawn(async move {
                for task in tasks {
                    tokio::spawn(task.run());
                }
            });
        }
        Ok(())
    }

    /// Withdraws all tasks once their grace is over, and tells when that is.
    fn wind_down(&mut self, now: Time) -> Time {
        // A page that is with the browser would need further requests.
        self.tasks.retain(|&lease, _| !self.dispatcher.is_rendering(lease));
        let end = self.stopped_at.min(self.deadline) + self.grace;
        if now < end {
            return end;
        }
        self.tasks.clear();
        Time::NEVER
    }
}
