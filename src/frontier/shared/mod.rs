//! A crawl's state in Redis, for any number of workers.
//!
//! Hosts hash to partitions, and every step on a partition is one script. A URL stays in Redis until it is
//! acknowledged, which comes after its links are admitted and its record is on the worker's disk. So a worker may die
//! between any two steps, and only repeats follow. A host has one owner, under a lease on the server's clock, and its
//! pace passes from owner to owner. `docs/distributed.md` has the argument in full.

mod admit;
mod board;
mod entry;
mod exchange;
mod hosts;
mod job;
mod requeue;
mod steps;
mod view;
mod wire;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

pub(crate) use job::Address;
pub(crate) use view::JobView;

use self::exchange::{Partition, Round};
use self::steps::{Confirming, Finished};
use super::fence::Moment;
use super::local::{Membership, Records};
use super::repeats::Repeats;
use super::store::{OnPage, Pace, Standing, Store};
use super::{Entry, Fence, Found, HostFacts, HostId, Next, Outcome, Refusal, Ticket, Time};
use crate::error::Result;
use crate::normalize::{Fingerprint, KeyRules};
use crate::policy::{SeedHosts, Selection};
use crate::stats::{Counter, Counters, Stats};
use crate::{Error, Seed, Settings};

/// How often the job's counters are read.
const LOOK_EVERY: Duration = Duration::from_millis(250);

pub(super) struct Shared {
    job: job::Job,
    settings: Settings,
    /// The settings that the workers at one time must share, as flags.
    rules: String,
    records: Records,
    hosts: hosts::Hosts,
    partitions: Vec<Partition>,
    /// Its number, which changes with each lease.
    worker: Option<u64>,
    fence: Fence,
    takes_hosts: bool,
    finished: Vec<Finished>,
    confirming: Vec<Confirming>,
    /// Those sent since the last turn.
    admissions: Vec<admit::Admission>,
    has_acknowledgements: bool,
    /// Also the keys that Redis is known to have, since it came back for the time that `returns` tells.
    repeats: Repeats,
    returns: u64,
    /// How many of the job's seeds are known.
    seeds: usize,
    new_seeds: Option<SeedHosts>,
    /// The sum of all wakings at the last poll, if that found no active host.
    quiet_at: Option<u64>,
    is_drained: bool,
    next_poll: Time,
    server_time: u64,
    /// The whole job's.
    counters: Counters,
    next_look: Time,
    board: board::Board,
}

/// A worker that has joined its job.
pub(super) struct Joined {
    pub store: Shared,
    /// Of the seeds of all workers.
    pub seed_hosts: SeedHosts,
    pub own_seed_hosts: SeedHosts,
}

fn rules_of(settings: &Settings) -> String {
    let lists = [("include", &settings.include), ("exclude", &settings.exclude)];
    let patterns =
        lists.iter().flat_map(|(flag, list)| list.iter().map(move |pattern| format!("--{flag} '{pattern}'")));
    let mut flags: Vec<_> = patterns.chain(settings.max_depth.map(|depth| format!("--max-depth {depth}"))).collect();
    flags.sort();
    if flags.is_empty() { "no --include, --exclude or --max-depth".into() } else { flags.join(" ") }
}

impl Shared {
    /// Joins the job, and adds `seeds` to it. An outage is waited out until `stop` is raised.
    pub fn open(
        address: &Address,
        settings: &Settings,
        selection: &Selection,
        seeds: &[Seed],
        stop: Arc<AtomicBool>,
    ) -> Result<Joined> {
        let member = Membership::read(&settings.state)?;
        let job = job::Job::join(address, settings, member.as_ref(), !seeds.is_empty(), stop)?;
        let settings = &Settings { keys: job.about.rules.keys.clone(), ..settings.clone() };
        let (records, own_seed_hosts) = Records::open(settings, selection, seeds)?;
        let mut shared = Self {
            partitions: vec![Partition::default(); job.about.shards],
            job,
            settings: settings.clone(),
            rules: rules_of(settings),
            worker: Membership::read(&settings.state)?.map(|member| member.worker),
            records,
            hosts: Default::default(),
            fence: Fence::until(Moment::now()),
            takes_hosts: false,
            finished: Vec::new(),
            confirming: Vec::new(),
            admissions: Vec::new(),
            has_acknowledgements: false,
            repeats: Repeats::default(),
            returns: 0,
            seeds: 0,
            new_seeds: None,
            quiet_at: None,
            is_drained: false,
            next_poll: Time::ZERO,
            server_time: 0,
            counters: Counters::default(),
            next_look: Time::ZERO,
            board: Default::default(),
        };
        match shared.begin(seeds) {
            Ok(seed_hosts) => Ok(Joined { store: shared, seed_hosts, own_seed_hosts }),
            Err(error @ (Error::JobDiffers { .. } | Error::NoSeeds)) => shared.exchange(Round::Leave).and(Err(error)),
            Err(error) => Err(error),
        }
    }

    /// The seeds widen the scope before they are queued, so that whoever takes one can learn of it.
    fn begin(&mut self, seeds: &[Seed]) -> Result<SeedHosts> {
        self.join(true)?;
        self.job.upgrade()?;
        let mut seed_hosts = self.new_seeds.take().unwrap_or_else(|| SeedHosts::new(self.settings.scope));
        if self.job.widen(&mut seed_hosts, seeds)? || self.seeds == 0 {
            (seed_hosts, self.seeds) = self.job.seeds()?;
        }
        if self.seeds == 0 {
            return Err(Error::NoSeeds);
        }
        self.look()?;
        let is_alone = self.workers() == 1;
        self.board.begin(&mut self.job, self.server_time, is_alone)?;
        self.requeue()?;
        self.admit_seeds(seeds)?;
        (self.takes_hosts, self.is_drained, self.quiet_at, self.next_poll) = (true, false, None, Time::ZERO);
        Ok(seed_hosts)
    }

    fn look(&mut self) -> Result<()> {
        self.counters = job::counters(&self.job.partitions()?);
        self.next_look = Time::now() + LOOK_EVERY * self.partitions.len().div_ceil(64) as u32;
        Ok(())
    }

    fn publish(&mut self, is_last: bool) -> Result<()> {
        self.look()?;
        self.board.publish(&mut self.job, &mut self.repeats, &self.counters, self.server_time, is_last)
    }
}

impl Store for Shared {
    fn hosts(&self) -> usize {
        self.hosts.lines.len()
    }

    fn host_id(&mut self, name: &str) -> HostId {
        self.hosts.id(name)
    }

    fn find_host(&self, name: &str) -> Option<HostId> {
        self.hosts.lines.get_index_of(name)
    }

    fn name(&self, host: HostId) -> &str {
        self.hosts.name(host)
    }

    fn facts(&self, host: HostId) -> &HostFacts {
        &self.hosts.lines[host].facts
    }

    fn keys(&self) -> &KeyRules {
        &self.settings.keys
    }

    fn counters(&self) -> &Counters {
        &self.counters
    }

    fn take_woken(&mut self) -> Vec<HostId> {
        std::mem::take(&mut self.hosts.woken)
    }

    fn has_waiting(&self, host: HostId) -> bool {
        self.hosts.lines[host].hold.as_ref().is_some_and(|hold| hold.has_waiting())
    }

    fn take(&mut self, host: HostId, now: Time) -> Result<Next> {
        Ok(self.hosts.hold(host).map_or(Next::Nothing, |hold| hold.take(now)))
    }

    fn give_back(&mut self, host: HostId, ticket: &Ticket) {
        if let Some(hold) = self.hosts.hold(host) {
            hold.out.remove(&ticket.id).into_iter().for_each(|queued| hold.loosen(queued));
        }
    }

    fn referrer(&mut self, host: HostId, ticket: &Ticket) -> Result<Option<String>> {
        let queued = self.hosts.hold(host).and_then(|hold| hold.out.get(&ticket.id));
        Ok(queued.map(|queued| queued.referrer.clone()).filter(|url| !url.is_empty()))
    }

    fn is_known_seen(&self, key: Fingerprint) -> Result<bool> {
        Ok(self.repeats.contains(key))
    }

    fn admit_portion(&mut self, page: &Entry, links: &Found, _: Time) -> Result<usize> {
        self.admit_early(page, links)
    }

    fn confirm(&mut self, entry: Entry, key: Fingerprint, _: Time) -> Result<()> {
        if let Some((host, queued)) = self.end_lease(&entry) {
            self.confirming.push(Confirming { host, queued, key });
        }
        Ok(())
    }

    fn archive(&mut self, url: &str, records: &[u8], now: Time) -> Result<()> {
        self.records.archive(url, records, now)
    }

    fn note_outage(&mut self, host: HostId, _: &str, _: &str, _: Time) -> Result<()> {
        self.count(host, &[(Counter::Outages, 1)].into());
        Ok(())
    }

    fn admit_sitemaps(&mut self, robots_url: &str, found: &Found, _: Time) -> Result<()> {
        self.admit_found(robots_url, found)
    }

    fn finish(&mut self, entry: Entry, outcome: Outcome, _: Time, _: OnPage) -> Result<()> {
        if let Some((host, queued)) = self.end_lease(&entry) {
            self.hosts.lines[host].facts.finished += 1;
            self.finished.push(Finished { host, queued, outcome });
        }
        Ok(())
    }

    fn retry(&mut self, entry: Entry, not_before: Time, now: Time) -> Result<()> {
        let Some((host, mut queued)) = self.end_lease(&entry) else { return Ok(()) };
        (queued.entry.ticket.tries, queued.entry.ticket.not_before) = (entry.ticket.tries + 1, not_before);
        let retry =
            wire::Retry { id: entry.ticket.id, wait: wire::millis(not_before.since(now)), entry: queued.encode() };
        self.hosts.changes.entry(host).or_default().retries.push(retry);
        self.count(host, &[(Counter::Retries, 1)].into());
        if let Some(hold) = self.hosts.hold(host) {
            hold.loosen(queued);
        }
        Ok(())
    }

    fn refuse(&mut self, entry: Entry, why: Refusal, _: &str, _: Time) -> Result<()> {
        if let Some((host, queued)) = self.end_lease(&entry) {
            self.acknowledge(host, queued, &why.counts(entry.ticket.class), 0);
        }
        Ok(())
    }

    /// The pause is in the host's pace, which goes with the next turn. A host that was lost is asked back for that.
    fn pause(&mut self, host: HostId, _: Time, _: Time) -> Result<()> {
        if self.hosts.held.contains(&host) {
            self.hosts.changes.entry(host).or_default();
            self.has_acknowledgements = true;
        } else {
            self.hosts.needed.insert(host);
            self.next_poll = Time::ZERO;
        }
        Ok(())
    }

    fn commit(&mut self, on_page: OnPage) -> Result<()> {
        self.keep_lease()?;
        self.settle_confirming()?;
        self.settle(on_page)?;
        self.keep_lease()?;
        if Time::now() >= self.next_poll {
            self.exchange(Round::Poll)?;
        } else if self.has_news() {
            self.exchange(Round::News)?;
        }
        self.keep_lease()?;
        if self.is_drained { self.look() } else { Ok(()) }
    }

    fn maintain(&mut self, now: Time) -> Result<Time> {
        if now >= self.next_look {
            self.publish(false)?;
        }
        Ok(if self.has_news() { now } else { self.next_poll })
    }

    fn close(mut self: Box<Self>) -> Result<Stats> {
        self.hosts.held.iter().for_each(|&host| _ = self.hosts.changes.entry(host).or_default());
        self.records.sync()?;
        self.exchange(Round::Leave)?;
        self.publish(true)?;
        JobView::of(self.job)?.stats()
    }

    fn holds(&self, host: HostId) -> bool {
        self.hosts.lines[host].hold.is_some()
    }

    fn is_out(&self, host: HostId, ticket: &Ticket) -> bool {
        self.fence.is_open()
            && self.hosts.lines[host].hold.as_ref().is_some_and(|hold| hold.out.contains_key(&ticket.id))
    }

    fn fence(&self) -> Option<Fence> {
        Some(self.fence.clone())
    }

    fn observe(&mut self, host: HostId, standing: Standing) {
        let line = &mut self.hosts.lines[host];
        let old = std::mem::replace(&mut line.standing, standing);
        match &line.hold {
            None if standing.is_needed && self.hosts.needed.insert(host) => self.next_poll = Time::ZERO,
            Some(hold)
                if !standing.is_in_flight && (old.is_in_flight || standing.is_given_up || !hold.has_waiting()) =>
            {
                _ = self.hosts.changes.entry(host).or_default()
            }
            _ => {}
        }
    }

    fn take_adopted(&mut self) -> Vec<(HostId, Pace)> {
        std::mem::take(&mut self.hosts.adopted)
    }

    fn take_new_seeds(&mut self) -> Option<SeedHosts> {
        self.new_seeds.take()
    }

    fn has_work_elsewhere(&self) -> bool {
        !self.is_drained
    }
}
