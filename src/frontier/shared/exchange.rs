//! A worker's turns with the partitions: its lease, its acknowledgements, and its share of the hosts.

use std::time::Duration;

use super::Shared;
use super::wire::{Answer, Census, EXCHANGE, Joining, Release, Request, millis, named};
use crate::Error;
use crate::error::Result;
use crate::frontier::fence::Moment;
use crate::frontier::local::Membership;
use crate::frontier::{Fence, Time};
use crate::stats::Counts;

/// The most hosts that a worker holds. With more waiting, each is given up after [`URLS_PER_HOLD`].
const MAX_HELD: usize = 32_768;
const URLS_PER_HOLD: u32 = 256;
const CLAIMS_PER_TURN: usize = 256;
/// The entries that are read ahead of each host, at least.
const MIN_READ_AHEAD: usize = 4;
const POLL: Duration = Duration::from_millis(50);
const POLL_PER_PARTITION: Duration = Duration::from_millis(2);

#[derive(Clone, Default)]
pub(super) struct Partition {
    turn: u64,
    pub census: Census,
    /// What Redis has not been told yet.
    pub counts: Counts,
    /// It may have a host that its census does not show.
    pub is_stale: bool,
}

/// Who takes part in a round of turns, and why.
#[derive(Clone, Copy)]
pub(super) enum Round<'a> {
    /// The partitions that there is news for.
    News,
    /// All of them, which renews the lease.
    Poll,
    /// A poll in the middle of a step, with nothing said or taken.
    Renew,
    Join(&'a Joining),
    Leave,
}

impl Shared {
    /// Becomes a worker that nobody knows, in place of the folder's last.
    pub(super) fn join(&mut self, unparks: bool) -> Result<()> {
        let joining = Joining { succeeds: self.worker, rules: self.rules.clone(), unparks };
        // Lua holds integers exactly, and writes them whole, up to 14 digits.
        let worker = 1 + uuid::Uuid::new_v4().as_u64_pair().1 % 90_000_000_000_000;
        self.records.set_membership(&Membership {
            name: self.job.name.given.clone(),
            id: self.job.about.id.clone(),
            worker,
        })?;
        self.worker = Some(worker);
        self.partitions.fill(Partition::default());
        self.fence = Fence::until(self.deadline(Moment::now()));
        self.exchange(Round::Join(&joining))
    }

    /// The server counts the lease from when a turn reaches it, which is later. A tenth is for requests on their way.
    fn deadline(&self, sent: Moment) -> Moment {
        sent.plus(self.settings.lease.mul_f64(0.9))
    }

    /// After a lost lease, forgets all that it covered and starts over.
    pub(super) fn keep_lease(&mut self) -> Result<()> {
        while !self.fence.is_open() {
            tracing::warn!(
                "the lease has run out, and the requests in flight are left to whoever takes their hosts; if this worker is only slow, raise --lease"
            );
            let usual = Time::now() + self.settings.delay;
            for host in self.hosts.held.clone() {
                self.hosts.let_go(host, false);
                self.hosts.needed.extend((self.hosts.lines[host].standing.pace.allowed_at > usual).then_some(host));
            }
            self.finished.clear();
            self.confirming.clear();
            self.admissions.clear();
            self.repeats.forget();
            self.join(false)?;
        }
        Ok(())
    }

    pub(super) fn workers(&self) -> usize {
        self.partitions.iter().map(|partition| partition.census.workers).fold(1, usize::max)
    }

    /// How many hosts each worker should hold.
    fn share(&self) -> usize {
        match self.workers() {
            _ if !self.takes_hosts => 0,
            1 => MAX_HELD,
            workers => self.partitions.iter().map(|it| it.census.active).sum::<usize>().div_ceil(workers).min(MAX_HELD),
        }
    }

    fn has_due_hosts(&self) -> bool {
        self.partitions.iter().any(|partition| partition.census.due > 0)
    }

    pub(super) fn has_news(&self) -> bool {
        self.has_acknowledgements
            || self.partitions.iter().any(|partition| partition.is_stale)
            || (self.hosts.held.len() < self.share() && self.has_due_hosts())
    }

    /// The slack keeps hosts from going back and forth, each time with a request for robots.txt.
    fn shed_hosts(&mut self) {
        let share = self.share();
        if self.hosts.held.len() > share + share / 8 {
            let staying = self
                .hosts
                .held
                .iter()
                .filter(|&&host| self.hosts.lines[host].hold.as_ref().is_some_and(|hold| !hold.is_leaving));
            let surplus: Vec<_> = staying.skip(share).map(|&host| self.hosts.name(host).to_owned()).collect();
            surplus.iter().for_each(|name| self.send_away(name));
        }
    }

    fn send_away(&mut self, name: &str) {
        self.hosts.touch(name).into_iter().for_each(|hold| hold.is_leaving = true);
    }

    /// Moves the changes of the hosts into their partitions' requests, and lets go of those that are given up.
    fn fill_changes(&mut self, requests: &mut [Request], now: Time) {
        let (per_host, concurrency) = (self.settings.per_host as usize, self.settings.concurrency as usize);
        let ahead = (2 * per_host + 2).min(8 * concurrency / self.hosts.held.len().max(1)).max(MIN_READ_AHEAD);
        let is_crowded = self.hosts.held.len() >= MAX_HELD - MAX_HELD / 8 && self.has_due_hosts();
        for (host, mut change) in std::mem::take(&mut self.hosts.changes) {
            change.name = self.hosts.name(host).to_owned();
            let standing = self.hosts.lines[host].standing;
            let Some(hold) = self.hosts.hold(host) else { continue };
            hold.is_leaving |= is_crowded && hold.taken >= URLS_PER_HOLD;
            change.release = match standing {
                _ if standing.is_in_flight || standing.is_needed => None,
                _ if standing.is_given_up => Some(Release::Parked),
                _ => (hold.is_leaving || hold.is_spent()).then_some(Release::Ready),
            };
            (change.from, change.all_loose) = (hold.next, hold.has_more_loose);
            change.most = if hold.queued.len() <= ahead / 2 { ahead - hold.queued.len() } else { 0 };
            (change.wait, change.crawl_delay) =
                (millis(standing.pace.allowed_at.since(now)), millis(standing.pace.crawl_delay));
            (change.failures, change.failed_probes) = (standing.pace.failures, standing.pace.failed_probes);
            change.release.into_iter().for_each(|how| self.hosts.let_go(host, how == Release::Parked));
            requests[self.job.partition_of(&change.name)].changes.push(change);
        }
    }

    /// One round trip. The lease may be lost afterwards.
    pub(super) fn exchange(&mut self, round: Round) -> Result<()> {
        let (now, sent, is_full) = (Time::now(), Moment::now(), !matches!(round, Round::News));
        if matches!(round, Round::Poll) {
            self.shed_hosts();
        }
        let mut requests: Vec<_> = self.partitions.iter().map(|_| Request::default()).collect();
        let tells = !matches!(round, Round::Renew);
        if tells {
            self.fill_changes(&mut requests, now);
        }
        if matches!(round, Round::Poll | Round::Join(_)) {
            let needed = self.hosts.needed.iter().map(|&host| self.hosts.name(host));
            needed.for_each(|name| requests[self.job.partition_of(name)].needs.push(name));
        }
        let (mut room, is_alone) = (self.share().saturating_sub(self.hosts.held.len()), self.workers() == 1);
        let (mut calls, mut asked) = (Vec::new(), Vec::new());
        let mut order: Vec<_> = requests.into_iter().enumerate().collect();
        order.rotate_left(fastrand::usize(..self.partitions.len()));
        for (index, request) in order {
            let partition = &mut self.partitions[index];
            let due = room.min(partition.census.due).min(CLAIMS_PER_TURN);
            let counts = if tells { named(&std::mem::take(&mut partition.counts)) } else { Vec::new() };
            if !std::mem::take(&mut partition.is_stale) && !is_full && due == 0 && request.changes.is_empty() {
                continue;
            }
            partition.turn += 1;
            let request = Request {
                job: &self.job.about.id,
                worker: self.worker.unwrap_or_default(),
                turn: partition.turn,
                lease: millis(self.settings.lease),
                delay: millis(self.settings.delay),
                joining: if let Round::Join(joining) = round { Some(joining) } else { None },
                is_leaving: matches!(round, Round::Leave),
                leaves_early: matches!(round, Round::Leave) && !self.is_drained,
                counts,
                claims: match round {
                    Round::Renew | Round::Join(_) | Round::Leave => 0,
                    _ if is_alone => room.min(CLAIMS_PER_TURN),
                    _ => due,
                },
                most: MIN_READ_AHEAD,
                ..request
            };
            room -= due;
            calls.push(self.job.call(&EXCHANGE, index, &request));
            asked.push(index);
        }
        // A server that comes back may have lost the links of the pages that are now acknowledged.
        let admit_again =
            |connection: &mut _| self.admissions.iter().try_for_each(|admission| admission.send(connection).map(drop));
        let answers: Vec<Vec<u8>> = self.job.connection.ask_carefully(&calls, admit_again)?;
        if tells {
            (self.admissions, self.has_acknowledgements) = (Vec::new(), false);
        }
        for (index, answer) in asked.into_iter().zip(answers) {
            self.take_answer(index, self.job.connection.parse(&answer)?)?;
        }
        if is_full {
            self.fence.extend(self.deadline(sent));
            let pause = POLL.max(POLL_PER_PARTITION * self.partitions.len() as u32).min(self.settings.lease / 4);
            self.next_poll = Time::now() + pause;
            self.note_quiet();
        }
        Ok(())
    }

    fn take_answer(&mut self, partition: usize, answer: Answer) -> Result<()> {
        if let Some(rules) = answer.other_rules {
            let differences = vec![format!(
                "the running workers have {rules}, which can change once all have stopped or their --lease has run out"
            )];
            return Err(Error::JobDiffers { job: self.job.name.given.clone(), differences });
        } else if answer.is_lost {
            self.fence.shut();
            return Ok(());
        }
        let now = Time::now();
        let here =
            |then: u64| then.checked_sub(answer.now).map_or(Time::ZERO, |wait| now + Duration::from_millis(wait));
        let refilled = answer.read.iter().try_for_each(|part| self.hosts.refill(part, here));
        refilled
            .and_then(|()| answer.claimed.iter().try_for_each(|part| self.hosts.adopt(part, here)))
            .ok_or_else(|| self.job.damaged())?;
        answer.asked.iter().for_each(|name| self.send_away(name));
        (self.partitions[partition].census, self.server_time) = (answer.census, answer.now);
        self.is_drained &= answer.census.active == 0;
        if answer.seeds > self.seeds {
            let (hosts, seeds) = self.job.seeds()?;
            (self.new_seeds, self.seeds) = (Some(hosts), seeds);
        }
        if answer.seeds > self.seeds { Err(Error::RedisKeyMissing(self.job.key("seeds"))) } else { Ok(()) }
    }

    /// Partitions answer one after another, and work can move behind the question. So the job is drained only when
    /// two polls in a row find no active host, and none has become ready between them.
    fn note_quiet(&mut self) {
        let censuses = || self.partitions.iter().map(|partition| partition.census);
        let is_quiet = self.fence.is_open() && censuses().all(|census| census.active == 0);
        let quiet_at = is_quiet.then(|| censuses().map(|census| census.wakings).sum());
        self.is_drained = is_quiet && self.quiet_at == quiet_at;
        if is_quiet && !self.is_drained {
            self.next_poll = Time::ZERO;
        }
        self.quiet_at = quiet_at;
    }
}
