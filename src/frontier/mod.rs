//! What is pending, and who goes next.
//!
//! The loop sees a few calls: [`Frontier::lease`] a request, [`Frontier::complete`] it with its
//! outcome, [`Frontier::commit`]. The scheduler, the hosts' health and the robots.txt rules live for one run; all that
//! must outlive it is in the store.

mod answers;
pub(crate) mod blocklist;
#[cfg(test)]
mod contract;
mod fence;
mod flights;
mod health;
mod leasing;
pub(crate) mod local;
mod notices;
mod origins;
mod outages;
mod repeats;
mod scheduler;
pub(crate) mod shared;
mod spellings;
mod store;
mod time;
mod traps;
mod work;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use foldhash::{HashMap, HashSet};

pub(crate) use fence::Fence;
pub(crate) use origins::{Errand, Purpose, Rules};
pub(crate) use scheduler::Brake;
pub(crate) use store::OnPage;
pub(crate) use time::Time;
use work::Next;
pub(crate) use work::{
    Class, Entry, Found, HostFacts, HostId, Job, Lease, LeaseId, Link, Outcome, Refusal, RobotsAnswer, Ticket,
};

use crate::Settings;
use crate::error::Result;
use crate::normalize::Seed;
use crate::policy::{Policy, SeedHosts, Selection};
use crate::spool::Spool;
use crate::stats::{Counter, Counters, Stats};
use blocklist::Blocklist;
use health::Health;
use local::Local;
use origins::Origins;
use scheduler::{MAX_PAUSE, Scheduler};
use shared::{Address, Joined, Shared};
use store::Store;

/// A pending URL, by its host and its ticket's id.
type UrlId = (HostId, u64);

pub(crate) struct Frontier {
    store: Box<dyn Store>,
    scheduler: Scheduler,
    origins: Origins,
    health: Health,
    /// Set while only parked hosts are left.
    wait: Option<outages::Wait>,
    blocklist: Option<Blocklist>,
    policy: Arc<Policy>,
    settings: Settings,
    /// The URLs that a [`Job::Check`] has just allowed.
    allowed: HashSet<UrlId>,
    portions: HashMap<UrlId, answers::Portions>,
    /// In this run.
    pages_finished: u64,
    /// The first reason in this run that a seed gave no page.
    seed_problem: Option<String>,
    notices: notices::Notices,
    traps: traps::Traps,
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
        let blocklist = settings.blocklist.as_deref().map(Blocklist::open).transpose()?;
        let mut scheduler = Scheduler::new(concurrency, settings.per_host, settings.delay);
        let mut own_seeds = None;
        let (store, seed_hosts): (Box<dyn Store>, _) = if let Some(address) = Address::of(settings)? {
            let Joined { store, seed_hosts, own_seed_hosts } =
                Shared::open(&address, settings, &selection, &seeds, stop)?;
            if own_seed_hosts.is_empty() && !settings.headers.is_empty() {
                tracing::warn!("--header goes only to the hosts of this worker's own seeds, and it was given none");
            }
            own_seeds = Some(Arc::new(own_seed_hosts));
            (Box::new(store), seed_hosts)
        } else {
            let mut seed_hosts = SeedHosts::new(settings.scope);
            let (mut store, now) =
                (Local::open(settings, &selection, &mut seed_hosts, !seeds.is_empty())?, Time::now());
            for host in 0..store.hosts() {
                scheduler.resume(host, now);
                scheduler.pause(host, store.facts(host).paused_until.min(now + MAX_PAUSE));
            }
            store.admit_seeds(&seeds, settings, &mut seed_hosts)?;
            (Box::new(store), seed_hosts)
        };
        drop(seeds);
        let policy = Policy {
            keys: store.keys().clone(),
            seeds: seed_hosts,
            own_seeds,
            selection,
            allow_private: settings.allow_private,
        };
        let mut frontier = Self {
            store,
            scheduler,
            origins: Origins::new(Spool::new(&settings.state)),
            health: Health::default(),
            wait: None,
            blocklist: blocklist.map(|list| list.for_crawl(&policy.keys)),
            policy: Arc::new(policy),
            settings: settings.clone(),
            allowed: HashSet::default(),
            portions: HashMap::default(),
            pages_finished: 0,
            seed_problem: None,
            notices: Default::default(),
            traps: Default::default(),
        };
        frontier.store.take_woken();
        (0..frontier.store.hosts()).for_each(|host| frontier.wake(host));
        Ok(frontier)
    }

    /// It is replaced when another worker's seeds widen the scope.
    pub fn policy(&self) -> &Arc<Policy> {
        &self.policy
    }

    /// Stores what has happened. `on_page` sees the finished pages that it has not seen in [`Self::complete`].
    pub fn commit(&mut self, on_page: OnPage) -> Result<()> {
        self.store.commit(on_page)?;
        if let Some(seeds) = self.store.take_new_seeds() {
            let Policy { keys, own_seeds, selection, allow_private, .. } = &*self.policy;
            self.policy = Arc::new(Policy {
                keys: keys.clone(),
                seeds,
                own_seeds: own_seeds.clone(),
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

    /// Keeps the WARC records of a response for a robots.txt.
    pub fn archive(&mut self, url: &str, records: &[u8], now: Time) -> Result<()> {
        self.store.archive(url, records, now)
    }

    /// Does what has fallen due, and tells when to commit and be called again.
    pub fn maintain(&mut self, now: Time) -> Result<Time> {
        self.store.maintain(now)
    }

    /// When [`Self::lease`] next has something, unless a request has to end first.
    pub fn next_due(&mut self) -> Option<Time> {
        self.scheduler.next_due().filter(|_| self.has_room_for_page())
    }

    pub fn in_flight(&self) -> u32 {
        self.scheduler.flights().len()
    }

    pub fn pages_finished(&self) -> u64 {
        self.pages_finished
    }

    pub fn has_reached_max_pages(&self) -> bool {
        self.settings.max_pages.is_some_and(|most| self.pages_finished >= most)
    }

    pub fn is_drained(&self) -> bool {
        let waits = self.health.outages().len() > 0 && !self.wait.as_ref().is_some_and(|wait| wait.is_over);
        let has_doubts = self.health.attempts_in_doubt() > 0;
        self.scheduler.is_drained() && !self.store.has_work_elsewhere() && !waits && !has_doubts
    }

    pub fn brake(&mut self) -> Brake {
        if self.wait.as_ref().is_some_and(|wait| !wait.is_over) {
            return Brake::Outage;
        } else if self.scheduler.is_drained() && self.store.has_work_elsewhere() {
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
                problem: self.health.outage(host).map(|outage| outage.problem.clone()),
            };
            if self.health.outage(host).is_some() {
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
