//! What a crawl adds to the frontier: robots.txt, retries, walls, traps, rendering, learned duplicates and refreshing.
//!
//! The coordinator asks the [`Dispatcher`] for the next [`Assignment`], and tells it how each has ended. All that the
//! dispatcher knows itself lives for one run. What must outlive it is in the frontier.

mod answer;
mod answers;
mod catching_up;
#[cfg(test)]
mod contract;
mod depth_note;
mod depths;
mod good_pages;
mod held;
mod kinds;
mod learning;
mod leasing;
mod notices;
mod origins;
mod own_requests;
mod parked;
mod patience;
mod probes;
mod recorder;
mod refreshing;
mod resources;
mod reviews;
mod revisits;
#[cfg(test)]
mod simulation;
mod spellings;
mod strangers;
mod traps;
mod visits;
mod walls;
mod watches;
mod work;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use foldhash::HashSet;

pub(crate) use self::catching_up::AskedAgain;
use self::catching_up::CatchingUp;
use self::depths::Depths;
use self::kinds::Kinds;
use self::learning::Learning;
use self::notices::Notices;
use self::origins::Origins;
pub(super) use self::origins::{Purpose, RobotsRequest, Rules};
use self::own_requests::OwnRequests;
use self::parked::ParkedHosts;
use self::recorder::{Recorder, UrlId};
use self::refreshing::Refreshing;
use self::resources::Resources;
use self::reviews::Reviews;
use self::traps::Traps;
use self::visits::Visits;
use self::watches::Watches;
pub(super) use self::work::{
    Assignment, Missing, ResourceAnswer, ResourceProgress, RobotsAnswer, TaskKind, TrapAnswer, TrapProbe,
    WantedResource,
};
use super::blocklist::Blocklist;
use super::hooks::{LinkFilter, Receiver};
use crate::error::Result;
use crate::frontier::schedule::Bottleneck;
use crate::frontier::sink::Sink;
use crate::frontier::{Batch, Core, Entry, Opening, QueueFacts, QueueId, Time, Wait, queue_name};
use crate::normalize::Parts;
use crate::output::{Attachments, Outputs};
use crate::policy::{Policy, Role, Selection};
use crate::refresh::Timetable;
use crate::settings::Intake;
use crate::stats::{Counter, Counters, RefreshStats, Stats, Via};
use crate::storage::spool::Spool;
use crate::{Seed, Settings};

/// The most seeds in one step of the frontier.
pub(super) const SEEDS_PER_STEP: usize = 4096;

/// Tells whether a request for a URL carries a login of the user's.
pub(super) type HasLogin = Box<dyn Fn(&str, &Policy) -> bool>;

pub(super) struct Dispatcher {
    core: Core,
    recorder: Recorder,
    settings: Settings,
    policy: Arc<Policy>,
    blocklist: Option<Blocklist>,
    link_filter: Option<LinkFilter>,
    has_login: HasLogin,
    origins: Origins,
    own_requests: OwnRequests,
    /// The URLs that a [`TaskKind::Check`] has just allowed.
    allowed: HashSet<UrlId>,
    /// The provisional URLs that robots.txt has allowed, and that the next commit confirms, each with where it then waits.
    confirming: Vec<(Entry, Wait)>,
    learning: Learning,
    refreshing: Refreshing,
    catching_up: CatchingUp,
    depths: Depths,
    /// It is raised when the run is told to stop.
    stop: Arc<AtomicBool>,
    reviews: Reviews,
    watches: Watches,
    parked: ParkedHosts,
    visits: Visits,
    /// The hosts that have had no page for their turn, since the pages of others take the rest of `--max-pages`, or fill the browser.
    waiting_for_room: Vec<QueueId>,
    /// Set while only parked hosts are left.
    wait: Option<patience::Wait>,
    traps: Traps,
    kinds: Kinds,
    resources: Resources,
    notices: Notices,
    given_up_strangers: foldhash::HashSet<QueueId>,
}

/// The hosts that a run leaves unfinished, for reasons of their own.
#[derive(Clone, Debug, Default)]
pub(crate) struct Leftovers {
    pub parked: Vec<LeftHost>,
    /// Most visits to their known pages have failed.
    pub not_refreshed: Vec<LeftHost>,
    pub over_budget: Vec<LeftHost>,
    pub endless: Vec<LeftHost>,
}

impl Leftovers {
    /// The hosts that have given pages before, and did not give them now.
    pub fn turning_away(&self) -> impl Iterator<Item = &LeftHost> {
        self.parked.iter().filter(|host| host.facts.has_given_pages()).chain(&self.not_refreshed)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct LeftHost {
    pub name: String,
    pub facts: QueueFacts,
    pub problem: Option<String>,
}

impl Dispatcher {
    /// Opens or begins the crawl. `last_intake` is that of the last run, where that is known.
    pub fn open(
        settings: &Settings,
        opening: Opening,
        receiver: Receiver,
        link_filter: Option<LinkFilter>,
        has_login: HasLogin,
        last_intake: Option<Intake>,
    ) -> Result<Self> {
        let selection = Selection::new(&settings.include, &settings.exclude, settings.max_depth)?;
        let blocklist = settings.blocklist.as_deref().map(Blocklist::open).transpose()?;
        let mut outputs = Outputs::new(settings);
        let has_new_seeds = opening.may_begin;
        let stop = opening.stop.clone();
        let mut core = Core::open(settings, opening, &mut outputs)?;
        if !has_new_seeds
            && core.own_seeds.as_ref().is_some_and(|seeds| seeds.is_empty())
            && !settings.headers.is_empty()
        {
            tracing::warn!("--header goes only to the hosts of this worker's own seeds, and it was given none");
        }
        let policy = Policy {
            keys: core.keys().clone(),
            seeds: core.seeds.clone(),
            own_seeds: core.own_seeds.clone(),
            selection,
            allow_private: settings.allow_private,
            check: settings.check.clone(),
        };
        let has_only_dead_seeds = core.counters().get(Counter::SeedsReached) == 0 && core.counters().admitted() > 0;
        let began = if settings.intervals().is_some() { core.began(settings.continuous)? } else { Time::now() };
        let timetable = Timetable::new(settings, settings.retry_failed || has_only_dead_seeds, began);
        let mut dispatcher = Self {
            refreshing: Refreshing::new(timetable),
            catching_up: CatchingUp::resume(
                &mut core,
                Intake::of(settings),
                last_intake,
                settings.intervals().is_some(),
            )?,
            depths: Depths::default(),
            stop,
            learning: Learning::new(core.keys().clone()),
            reviews: Reviews::default(),
            core,
            recorder: Recorder::new(outputs, receiver, settings),
            settings: settings.clone(),
            blocklist: blocklist.map(|list| list.for_crawl(&policy.keys)),
            policy: Arc::new(policy),
            link_filter,
            has_login,
            origins: Origins::new(Spool::new(&settings.state)),
            own_requests: OwnRequests::default(),
            allowed: HashSet::default(),
            confirming: Vec::new(),
            watches: Watches::default(),
            parked: ParkedHosts::default(),
            visits: Visits::default(),
            waiting_for_room: Vec::new(),
            wait: None,
            traps: Traps::default(),
            kinds: Kinds::default(),
            resources: Resources::default(),
            notices: Notices::default(),
            given_up_strangers: Default::default(),
        };
        dispatcher.resume_learning()?;
        Ok(dispatcher)
    }

    pub fn policy(&self) -> &Arc<Policy> {
        &self.policy
    }

    /// Adds `seeds` to the crawl, and commits.
    pub fn put_seeds(&mut self, seeds: &[Seed]) -> Result<()> {
        for seeds in seeds.chunks(SEEDS_PER_STEP) {
            let mut batch = Batch::new(Via::Seed);
            for seed in seeds {
                batch.push(seed.as_str(), &self.policy.keys, 0, Role::Seed);
                self.depths.add_seed(seed.as_str(), &self.policy.keys);
            }
            self.vet_spellings(&mut batch, &[], Time::now())?;
            self.core.put_seeds(&batch, Time::now())?;
            self.commit_frontier()?;
        }
        Ok(())
    }

    /// Stores what has happened, and lines up the hosts that it has given work.
    pub fn commit(&mut self) -> Result<()> {
        self.complete_gathered()?;
        self.commit_frontier()?;
        self.catch_up_if_due(Time::now())?;
        self.keep_up_depths(Time::now())?;
        self.keep_up_learning(Time::now())?;
        self.keep_up_refreshing(Time::now())
    }

    fn commit_frontier(&mut self) -> Result<()> {
        for host in self.core.commit(&mut self.recorder.outputs)? {
            self.line_up(host);
        }
        Ok(())
    }

    /// In a job, confirming and completing take a round trip each, so there they wait for the next commit.
    fn complete_unless_gathering(&mut self) -> Result<()> {
        if self.core.is_shared() && self.recorder.may_gather() { Ok(()) } else { self.complete_gathered() }
    }

    /// Ends the leases that wait for it.
    fn complete_gathered(&mut self) -> Result<()> {
        if !self.confirming.is_empty() {
            let entries = std::mem::take(&mut self.confirming);
            let hosts: Vec<_> = entries.iter().map(|(entry, _)| self.core.queue_id(queue_name(&entry.url))).collect();
            self.core.confirm(entries, Time::now())?;
            hosts.into_iter().for_each(|host| self.line_up(host));
        }
        for page in self.recorder.record_waiting(&mut self.core, &mut self.learning.learner, Time::now())? {
            let host = self.core.queue_id(queue_name(&page.entry.url));
            if self.core.facts(host).pending == 0 {
                self.origins.drop_idle_rules(host);
                self.watches.forget(host);
            }
        }
        Ok(())
    }

    /// Keeps the attachments of the response for a robots.txt or a resource.
    pub fn attach(&mut self, url: &str, attachments: Attachments, now: Time) -> Result<()> {
        if attachments.bytes() == 0 {
            return Ok(());
        }
        let record = self.recorder.outputs.attach(attachments)?;
        self.core.attach(url, record, now)
    }

    /// Does what has fallen due, and tells when to commit and be called again.
    pub fn maintain(&mut self, now: Time) -> Result<Time> {
        let next_pass = if self.may_owe_pass() && !catching_up::is_raised(&self.stop) {
            self.catching_up.next_pass
        } else {
            Time::NEVER
        };
        Ok(self.core.maintain(&mut self.recorder.outputs, now)?.min(self.refreshing.next_look()).min(next_pass))
    }

    /// When [`Self::assign`] next has something, unless a request has to end first.
    pub fn next_due(&mut self) -> Option<Time> {
        if !self.waiting_for_room.is_empty() && self.has_room_for_new_page() {
            return Some(Time::ZERO);
        }
        self.core.next_turn_at().filter(|_| self.has_use_for_turns())
    }

    /// Says how many hosts can keep their connections.
    pub fn limit_working_set(&mut self, hosts: usize) {
        self.core.limit_working_set(hosts);
    }

    /// The name of `host`, if no further request to it is expected soon.
    pub fn name_if_resting(&self, host: QueueId) -> Option<&str> {
        if self.core.schedule().is_working(host) { None } else { Some(self.core.queue_name(host)) }
    }

    pub fn in_flight(&self) -> u32 {
        let flights = self.core.schedule().flights();
        flights.len() + flights.rendering()
    }

    pub fn pages_finished(&self) -> u64 {
        self.recorder.pages_finished
    }

    pub fn rendered_later(&self) -> u64 {
        self.catching_up.rendered_later
    }

    /// What this run has found by refreshing.
    pub fn findings(&self) -> RefreshStats {
        RefreshStats::new(&self.recorder.findings)
    }

    pub fn has_reached_max_pages(&self) -> bool {
        self.settings.max_pages.is_some_and(|most| self.pages_finished() >= most)
    }

    fn is_waiting_for_hosts(&self) -> bool {
        self.wait.as_ref().is_some_and(|wait| !wait.is_over)
    }

    pub fn is_drained(&self) -> bool {
        let has_given_up = self.wait.as_ref().is_some_and(|wait| wait.is_over);
        let has_parked_hosts = !self.parked.is_empty() && !has_given_up;
        let has_work_to_come = self.core.has_work_elsewhere()
            || self.learning.owes_urls()
            || self.refreshing.has_work()
            || self.may_owe_pass()
            || self.owes_depth_pass();
        self.core.schedule().is_drained()
            && !has_work_to_come
            && !has_parked_hosts
            && self.watches.all_held() == 0
            && self.waiting_for_room.is_empty()
    }

    pub fn bottleneck(&mut self) -> Bottleneck {
        let waits_for_ever = self.stays_alive() && !self.parked.is_empty() && self.core.schedule().has_only_probes();
        if self.is_waiting_for_hosts() || waits_for_ever {
            return Bottleneck::Outage;
        }
        self.core.bottleneck()
    }

    pub fn counters(&self) -> &Counters {
        self.core.counters()
    }

    /// In a job, what this run has added to the counters.
    pub fn own_counts(&self) -> Option<&Counters> {
        self.core.own_counts.as_ref()
    }

    /// Why no seed has given a page, if none has and one has failed to.
    pub fn seed_problem(&self) -> Option<&str> {
        self.notices.seed_problem().filter(|_| self.counters().get(Counter::SeedsReached) == 0)
    }

    /// Records what needs no further answer, and stores which hosts the run leaves down. No request may follow.
    pub fn end(&mut self, now: Time) -> Result<Leftovers> {
        self.accept_lone_pages(now)?;
        self.commit()?;
        self.store_hosts_down(now)?;
        Ok(self.leftovers())
    }

    /// A page that was recorded after a host was parked has been taken for its return, so parked hosts are stored again.
    fn store_hosts_down(&mut self, now: Time) -> Result<()> {
        for host in Vec::from_iter(self.visits.hosts()) {
            match self.visits.problem(host) {
                Some((url, problem)) => self.core.note_outage(&Parts::of(url).sibling("/"), &problem, now)?,
                None => self.note_return(host, now)?,
            }
        }
        for (host, parked) in self.parked.iter().filter(|(_, parked)| parked.had_answered) {
            self.core.repeat_outage(&self.origin(host, parked.secure), &parked.problem, now)?;
        }
        Ok(())
    }

    fn leftovers(&self) -> Leftovers {
        let mut left = Leftovers::default();
        for host in 0..self.core.queue_count() {
            let facts = *self.core.facts(host);
            let describe = |problem| LeftHost { name: self.core.queue_name(host).to_owned(), facts, problem };
            if let Some(parked) = self.parked.get(host).filter(|_| facts.pending > 0) {
                left.parked.push(describe(Some(parked.problem.clone())));
            } else if let Some((_, problem)) = self.visits.problem(host) {
                left.not_refreshed.push(describe(Some(problem)));
            } else if facts.pending > 0 && self.is_over_budget(host) {
                left.over_budget.push(describe(None));
            }
            if facts.looks_endless() {
                left.endless.push(describe(None));
            }
        }
        left
    }

    /// For a run that has failed, if that was because its stream was dropped. The pages before the last one then count.
    pub fn keep_received_pages(mut self) -> Result<()> {
        if self.recorder.is_abandoned() {
            self.core.commit(&mut self.recorder.outputs)?;
            self.recorder.outputs.write_records(true)?;
        }
        Ok(())
    }

    /// Takes a last snapshot, or leaves the job.
    pub fn close(mut self) -> Result<Stats> {
        self.complete_gathered()?;
        self.store_rules(Time::now())?;
        self.end_refreshing()?;
        self.core.close(&mut self.recorder.outputs)
    }
}
