//! What is pending, and who goes next.
//!
//! The loop sees a few calls: [`Frontier::lease`] a request, [`Frontier::complete`] it with its
//! outcome, [`Frontier::commit`]. The scheduler and the robots.txt rules live for one run; all that
//! must outlive it is in the store.

mod answers;
pub(crate) mod blocklist;
#[cfg(test)]
mod contract;
mod fence;
pub(crate) mod local;
mod origins;
mod repeats;
mod scheduler;
pub(crate) mod shared;
mod store;
mod time;
mod work;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

pub(crate) use fence::Fence;
pub(crate) use scheduler::Brake;
pub(crate) use store::OnPage;
pub(crate) use time::Time;
use work::Next;
pub(crate) use work::{
    Entry, Errand, Found, HostFacts, HostId, Job, Lease, Link, Outcome, Refusal, RobotsAnswer, Ticket,
};

use crate::Settings;
use crate::error::Result;
use crate::normalize::{Parts, Seed};
use crate::policy::{Policy, Role, SeedHosts, Selection, Skip};
use crate::stats::{Counter, Counters, Stats};
use blocklist::Blocklist;
use local::Local;
use origins::{Origins, Verdict};
use scheduler::{MAX_PAUSE, Scheduler};
use shared::{Address, Shared};
use store::{Standing, Store};

/// After this many refusals in a row, [`Frontier::lease`] lets the loop do its other work.
const MAX_REFUSALS: usize = 4096;
/// The most hosts whose trouble is kept for the summary.
const MAX_EXPLAINED: usize = 1000;

pub(crate) struct Frontier {
    store: Box<dyn Store>,
    scheduler: Scheduler,
    origins: Origins,
    blocklist: Option<Blocklist>,
    policy: Arc<Policy>,
    settings: Settings,
    /// Why hosts were given up on in this run.
    troubles: BTreeMap<HostId, String>,
    /// The first reason in this run that a seed gave no page.
    seed_problem: Option<String>,
    seeds_lead_away: bool,
}

/// The hosts that a run leaves with URLs pending, for reasons of their own.
#[derive(Clone, Debug, Default)]
pub(crate) struct Leftovers {
    pub parked: Vec<LeftHost>,
    pub over_budget: Vec<LeftHost>,
    pub endless: Vec<LeftHost>,
}

#[derive(Clone, Debug)]
pub(crate) struct LeftHost {
    pub name: String,
    pub facts: HostFacts,
    pub problem: Option<String>,
}

impl Frontier {
    /// Opens or begins the crawl, and adds `seeds` to it. Once `stop` is raised, nothing waits for Redis any more.
    pub fn open(
        settings: &Settings,
        selection: Selection,
        concurrency: u32,
        seeds: Vec<Seed>,
        stop: Arc<AtomicBool>,
    ) -> Result<Self> {
        let blocklist = settings.blocklist.as_deref().map(|path| Blocklist::open(path, &settings.keys)).transpose()?;
        let mut scheduler = Scheduler::new(concurrency, settings.per_host, settings.delay);
        let (store, seed_hosts): (Box<dyn Store>, _) = if let Some(address) = Address::of(settings)? {
            let (store, seed_hosts) = Shared::open(&address, settings, &selection, &seeds, stop)?;
            (Box::new(store), seed_hosts)
        } else {
            let mut seed_hosts = SeedHosts::new(settings.scope);
            let (mut store, now) =
                (Local::open(settings, &selection, &mut seed_hosts, !seeds.is_empty())?, Time::now());
            for host in 0..store.hosts() {
                scheduler.resume(host, now);
                scheduler.pause(host, store.facts(host).paused_until.min(now + MAX_PAUSE));
            }
            store.admit_seeds(&seeds, &mut seed_hosts)?;
            (Box::new(store), seed_hosts)
        };
        drop(seeds);
        let policy =
            Policy { keys: settings.keys.clone(), seeds: seed_hosts, selection, allow_private: settings.allow_private };
        let mut frontier = Self {
            store,
            scheduler,
            origins: Origins::default(),
            blocklist,
            policy: Arc::new(policy),
            settings: settings.clone(),
            troubles: BTreeMap::new(),
            seed_problem: None,
            seeds_lead_away: false,
        };
        frontier.store.take_woken();
        (0..frontier.store.hosts()).for_each(|host| frontier.wake(host));
        Ok(frontier)
    }

    /// It is replaced when another worker's seeds widen the scope.
    pub fn policy(&self) -> &Arc<Policy> {
        &self.policy
    }

    fn is_parked(&self, host: HostId) -> bool {
        self.scheduler.is_parked(host) || self.origins.is_shut(host, self.store.facts(host).schemes)
    }

    fn is_over_budget(&self, host: HostId) -> bool {
        let spent = self.store.facts(host).finished + u64::from(self.scheduler.in_flight_to(host));
        self.settings.max_pages_per_host.is_some_and(|budget| spent >= budget)
    }

    fn has_pages(&self, host: HostId) -> bool {
        self.store.has_waiting(host) && !self.is_parked(host) && !self.is_over_budget(host)
    }

    /// Something changed for `host`: it is in line if and only if it has work.
    fn wake(&mut self, host: HostId) {
        let has_errand = self.origins.has_errand(host);
        if self.settings.redis.is_some() {
            let (pace, is_in_flight) = (self.scheduler.pace(host), self.scheduler.in_flight_to(host) > 0);
            let is_given_up = self.is_parked(host) || self.is_over_budget(host);
            self.store.observe(host, Standing { pace, is_in_flight, has_errand, is_given_up });
        }
        if self.has_pages(host) || (has_errand && self.store.holds(host)) {
            self.scheduler.line_up(host, Time::ZERO);
        } else {
            self.scheduler.leave_line(host);
        }
    }

    /// A request that may start now. Call it only after [`Self::commit`].
    pub fn lease(&mut self, now: Time) -> Result<Option<Lease>> {
        for _ in 0..MAX_REFUSALS {
            let Some(host) = self.scheduler.next(now) else { break };
            if let Some(job) = self.job(host, now)? {
                let grace = self.scheduler.start(host, now);
                self.wake(host);
                return Ok(Some(Lease { host, grace, job, fence: self.store.fence() }));
            }
        }
        Ok(None)
    }

    fn job(&mut self, host: HostId, now: Time) -> Result<Option<Job>> {
        if !self.store.holds(host) {
            return Ok(None);
        } else if let Some(errand) = self.origins.take_errand(host) {
            return Ok(Some(Job::Robots(errand)));
        }
        let entry = match if self.has_pages(host) { self.store.take(host, now)? } else { Next::Nothing } {
            Next::Entry(entry) => entry,
            Next::At(due) => {
                self.scheduler.line_up(host, due);
                return Ok(None);
            }
            Next::Nothing => return Ok(None),
        };
        let url = Parts::of(&entry.url);
        let Ticket { depth, role, .. } = entry.ticket;
        let is_listed =
            self.blocklist.as_mut().map(|list| list.blocks(&entry.url, role, &self.policy.keys)).transpose()?;
        let left_out = if is_listed == Some(true) {
            Some(Skip::Blocklist)
        } else {
            self.policy.selection.check(&entry.url, depth, role).err()
        };
        // Sitemaps are named in robots.txt, so it is read for them even where its rules are not.
        let reads_robots = !self.settings.ignore_robots || self.settings.sitemaps;
        let verdict = if reads_robots { self.origins.verdict(host, url, now) } else { Verdict::Allowed };
        let (refusal, rule) = match (left_out, verdict) {
            (Some(why), _) => (Refusal::SetAside, why.rule().to_owned()),
            (_, Verdict::Allowed) => {
                return Ok(Some(Job::Page { referrer: self.store.referrer(host, &entry.ticket)?, entry }));
            }
            (_, Verdict::Forbidden(rule)) => (Refusal::Robots, format!("robots.txt forbids it, on {rule}")),
            (_, Verdict::Unreachable) => (Refusal::SetAside, "its robots.txt could not be fetched".to_owned()),
            (_, verdict @ (Verdict::Unknown | Verdict::Asked)) => {
                let errand = (verdict == Verdict::Unknown).then(|| self.origins.ask(host, url));
                self.store.give_back(host, &entry.ticket);
                return Ok(errand.map(Job::Robots));
            }
        };
        if role == Role::Seed {
            let fix = if refusal == Refusal::Robots { " (on a site of your own, use --ignore-robots)" } else { "" };
            self.seed_problem.get_or_insert_with(|| format!("{}: {rule}{fix}", entry.url));
        }
        self.store.refuse(entry, refusal, &rule, now)?;
        self.wake(host);
        Ok(None)
    }

    /// The request that `host` last started has reached it.
    pub fn arrived(&mut self, host: HostId, at: Time) {
        self.scheduler.arrived(host, at);
        self.wake(host);
    }

    /// Ends a lease that has no outcome. Its URL stays pending for the next run.
    pub fn abandon(&mut self, host: HostId) {
        self.scheduler.release(host);
        self.wake(host);
    }

    /// Stores what has happened. `on_page` sees the finished pages that it has not seen in [`Self::complete`].
    pub fn commit(&mut self, on_page: OnPage) -> Result<()> {
        self.store.commit(on_page)?;
        if let Some(seeds) = self.store.take_new_seeds() {
            let Policy { keys, selection, allow_private, .. } = &*self.policy;
            self.policy = Arc::new(Policy {
                keys: keys.clone(),
                seeds,
                selection: selection.clone(),
                allow_private: *allow_private,
            });
        }
        for (host, pace) in self.store.take_adopted() {
            self.scheduler.adopt(host, pace);
        }
        for host in self.store.take_woken() {
            self.wake(host);
        }
        Ok(())
    }

    /// Does what has fallen due, and tells when to commit and be called again.
    pub fn maintain(&mut self, now: Time) -> Result<Time> {
        self.store.maintain(now)
    }

    /// When [`Self::lease`] next has something, unless a request has to end first.
    pub fn next_due(&mut self) -> Option<Time> {
        self.scheduler.next_due()
    }

    pub fn in_flight(&self) -> u32 {
        self.scheduler.in_flight()
    }

    pub fn is_drained(&self) -> bool {
        self.scheduler.is_drained() && !self.store.has_work_elsewhere()
    }

    pub fn brake(&mut self) -> Brake {
        if self.scheduler.is_drained() && self.store.has_work_elsewhere() {
            return Brake::Others;
        }
        self.scheduler.brake(self.counters().get(Counter::Pending) > u64::from(self.in_flight()))
    }

    pub fn counters(&self) -> &Counters {
        self.store.counters()
    }

    /// Why no seed has given a page, if none has and one has failed to.
    pub fn seed_problem(&self) -> Option<&str> {
        self.seed_problem.as_deref().filter(|_| self.counters().get(Counter::SeedsReached) == 0)
    }

    pub fn leftovers(&self) -> Leftovers {
        let mut left = Leftovers::default();
        for host in (0..self.store.hosts()).filter(|&host| self.store.facts(host).pending > 0) {
            let facts = *self.store.facts(host);
            let note = || LeftHost {
                name: self.store.name(host).to_owned(),
                facts,
                problem: self.troubles.get(&host).cloned(),
            };
            if self.is_parked(host) {
                left.parked.push(note());
            } else if self.is_over_budget(host) {
                left.over_budget.push(note());
            }
            left.endless.extend(facts.looks_endless().then(note));
        }
        left
    }

    /// Takes a last snapshot, or leaves the job.
    pub fn close(self) -> Result<Stats> {
        self.store.close()
    }
}
