//! A worker's turns with the partitions: its lease, its acknowledgements, and its share of the hosts.

use std::time::Duration;

use super::RedisStore;
use super::partitions::Partition;
use super::wire::{
    Answer, BANDS, Clock, EXCHANGE, Exchange, HostPart, Joining, PaceChange, Release, Wanted, millis, named,
};
use super::worker_journal::Membership;
use crate::Error;
use crate::error::Result;
use crate::frontier::fence::{Fence, Moment};
use crate::frontier::time::Time;
use crate::policy::Band;
use crate::remote::Call;

/// The most hosts that a worker owns. With more waiting, each is given up after [`LEASES_WHEN_CROWDED`].
const MAX_OWNED: usize = 32_768;
const LEASES_WHEN_CROWDED: u32 = 256;
const CLAIMS_PER_TURN: usize = 256;
/// The entries that are read ahead in each band, at least.
const MIN_READ_AHEAD: usize = 4;
const POLL: Duration = Duration::from_millis(50);
const POLL_PER_PARTITION: Duration = Duration::from_millis(2);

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

impl RedisStore {
    /// Becomes a worker that nobody knows, in place of the folder's last.
    pub(super) fn become_new_worker(&mut self, unparks: bool) -> Result<()> {
        let joining = Joining { succeeds: self.worker.number, rules: self.worker.shared_rules.clone(), unparks };
        // Lua holds integers exactly, and writes them whole, up to 14 digits.
        let worker = 1 + uuid::Uuid::new_v4().as_u64_pair().1 % 90_000_000_000_000;
        let membership = Membership { name: self.job.name.given.clone(), id: self.job.about.id.clone(), worker };
        self.journal.set_membership(&membership)?;
        self.worker.number = Some(worker);
        self.partitions.each.fill(Partition::default());
        self.worker.fence = Fence::until(self.worker.deadline(Moment::now()));
        self.exchange(Round::Join(&joining))
    }

    /// After a lost lease, forgets all that it covered and starts over.
    pub(super) fn rejoin_if_lease_lost(&mut self) -> Result<()> {
        while !self.worker.fence.is_open() {
            tracing::warn!(
                "the lease has run out, and the requests in flight are left to whoever takes their hosts; if this worker is only slow, raise --lease"
            );
            for queue in self.queues.owned.clone() {
                self.queues.let_go(queue, false);
                let pace = self.queues.known[queue].status.pace;
                let has_pause_to_tell = pace.allowed_at > Time::now() + pace.delay;
                if has_pause_to_tell {
                    self.queues.needed.insert(queue);
                }
            }
            self.unconfirmed_admissions.clear();
            self.repeats.forget();
            self.become_new_worker(false)?;
        }
        Ok(())
    }

    /// For long work before the first commit.
    pub(super) fn renew_if_due(&mut self) -> Result<()> {
        if Time::now() >= self.partitions.next_poll {
            self.exchange(Round::Renew)?;
        }
        self.rejoin_if_lease_lost()
    }

    /// How many hosts each worker should own.
    fn share(&self) -> usize {
        match self.partitions.workers() {
            _ if !self.worker.takes_hosts => 0,
            1 => MAX_OWNED,
            workers => self.partitions.active_hosts().div_ceil(workers).min(MAX_OWNED),
        }
    }

    pub(super) fn has_news(&self) -> bool {
        self.partitions.has_news
            || self.partitions.each.iter().any(|partition| partition.is_stale)
            || (self.queues.owned.len() < self.share() && self.partitions.has_due_hosts())
    }

    /// The slack keeps hosts from going back and forth, each time with a request for robots.txt.
    fn shed_hosts(&mut self) {
        let share = self.share();
        if self.queues.owned.len() <= share + share / 8 {
            return;
        }
        let is_staying = |queue: &usize| self.queues.owned(*queue).is_some_and(|owned| !owned.is_leaving);
        let surplus = self.queues.owned.iter().copied().filter(is_staying).skip(share);
        let names: Vec<_> = surplus.map(|queue| self.queues.all.name(queue).to_owned()).collect();
        self.send_away(&names);
    }

    fn send_away(&mut self, names: &[String]) {
        for name in names {
            if let Some(owned) = self.queues.touch(name) {
                owned.is_leaving = true;
            }
        }
    }

    /// Moves the changes of the hosts into their partitions' turns, and lets go of those that are given up.
    fn fill_changes(&mut self, turns: &mut [Exchange]) {
        let now = Time::now();
        let owned_count = self.queues.owned.len();
        let ahead = (2 * self.worker.per_host + 2).min(8 * self.worker.concurrency / owned_count.max(1));
        let is_crowded = owned_count >= MAX_OWNED - MAX_OWNED / 8 && self.partitions.has_due_hosts();
        for (queue, mut change) in std::mem::take(&mut self.queues.changes) {
            let status = self.queues.known[queue].status;
            let is_spent = self.queues.is_spent(queue);
            let Some(owned) = self.queues.owned_mut(queue) else { continue };
            owned.is_leaving |= is_crowded && owned.leases >= LEASES_WHEN_CROWDED;
            change.release = if status.is_in_flight || status.is_needed {
                None
            } else if status.is_given_up {
                Some(Release::Parked)
            } else if owned.is_leaving || is_spent {
                Some(Release::Ready)
            } else {
                None
            };
            change.wanted = owned.wanted(ahead.max(MIN_READ_AHEAD));
            change.pace = PaceChange::of(status.pace, now);
            change.name = self.queues.all.name(queue).to_owned();
            if let Some(release) = change.release {
                self.queues.let_go(queue, release == Release::Parked);
            }
            turns[self.job.partition_of(&change.name)].changes.push(change);
        }
    }

    /// The calls of a round, and the partition of each.
    fn calls_of(&mut self, round: Round) -> (Vec<Call>, Vec<usize>) {
        let mut turns: Vec<_> = self.partitions.each.iter().map(|_| Exchange::default()).collect();
        if !matches!(round, Round::Renew) {
            self.fill_changes(&mut turns);
            for (turn, partition) in turns.iter_mut().zip(&mut self.partitions.each) {
                turn.counts = named(&std::mem::take(&mut partition.counts));
            }
        }
        if matches!(round, Round::Poll | Round::Join(_)) {
            for name in self.queues.needed.iter().map(|&queue| self.queues.all.name(queue)) {
                turns[self.job.partition_of(name)].needs.push(name);
            }
        }
        let mut room = self.share().saturating_sub(self.queues.owned.len());
        let is_alone = self.partitions.workers() == 1;
        let mut turns: Vec<_> = turns.into_iter().enumerate().collect();
        // Otherwise the first partitions would always get the room.
        turns.rotate_left(fastrand::usize(..self.partitions.each.len()));

        let (mut calls, mut asked) = (Vec::new(), Vec::new());
        for (index, turn) in turns {
            let partition = &mut self.partitions.each[index];
            let due = room.min(partition.census.due).min(CLAIMS_PER_TURN);
            let has_news = partition.is_stale || due > 0 || !turn.changes.is_empty() || !turn.counts.is_empty();
            if matches!(round, Round::News) && !has_news {
                continue;
            }
            partition.is_stale &= matches!(round, Round::Renew);
            partition.turn += 1;
            let turn = Exchange {
                job: &self.job.about.id,
                worker: self.worker.number.unwrap_or_default(),
                turn: partition.turn,
                lease: millis(self.worker.lease),
                delay: millis(self.worker.delay),
                joining: if let Round::Join(joining) = round { Some(joining) } else { None },
                is_leaving: matches!(round, Round::Leave),
                leaves_early: matches!(round, Round::Leave) && !self.partitions.is_drained,
                claims: match round {
                    Round::Renew | Round::Join(_) | Round::Leave => 0,
                    Round::News | Round::Poll if is_alone => room.min(CLAIMS_PER_TURN),
                    Round::News | Round::Poll => due,
                },
                wanted: Wanted { from: [0; BANDS.len()], most: [MIN_READ_AHEAD; BANDS.len()], all_front: true },
                ..turn
            };
            room -= due;
            calls.push(self.job.call(&EXCHANGE, index, &turn));
            asked.push(index);
        }
        (calls, asked)
    }

    /// One round trip. The lease may be lost afterwards.
    pub(super) fn exchange(&mut self, round: Round) -> Result<()> {
        let sent = Moment::now();
        if matches!(round, Round::Poll) {
            self.shed_hosts();
        }
        let (calls, asked) = self.calls_of(round);
        // A server that comes back may have lost the links of the pages that are now acknowledged.
        let admit_again = |connection: &mut _| {
            for admission in &self.unconfirmed_admissions {
                admission.send(connection)?;
            }
            Ok(())
        };
        let answers: Vec<Vec<u8>> = self.job.connection.ask_carefully(&calls, admit_again)?;
        if !matches!(round, Round::Renew) {
            self.unconfirmed_admissions.clear();
            self.partitions.has_news = false;
        }
        for (index, answer) in asked.into_iter().zip(answers) {
            self.take_answer(index, self.job.connection.parse(&answer)?)?;
        }
        if !matches!(round, Round::News) {
            self.worker.fence.extend(self.worker.deadline(sent));
            let pause = POLL.max(POLL_PER_PARTITION * self.partitions.each.len() as u32).min(self.worker.lease / 4);
            self.partitions.next_poll = Time::now() + pause;
            self.partitions.note_poll(self.worker.fence.is_open());
        }
        Ok(())
    }

    /// A host that was taken over may have rules from its last owner. Most jobs have none, and spare the round trip.
    fn plan_to_read_rules(&mut self, host: &HostPart) {
        let has_verdicts = host.record.ends(Band::Last).pushed > 0;
        if let Some(hosts) = self.unread_rules.as_mut().filter(|_| has_verdicts) {
            hosts.push(host.name.clone());
        }
    }

    fn take_answer(&mut self, index: usize, answer: Answer) -> Result<()> {
        if let Some(rules) = answer.other_rules {
            let differences = vec![format!(
                "the running workers have {rules}, which can change once all have stopped or their --lease has run out"
            )];
            return Err(Error::JobDiffers { job: self.job.name.given.clone(), differences });
        } else if answer.is_lost {
            self.worker.fence.shut();
            return Ok(());
        }
        let clock = Clock { server_now: answer.now, our_now: Time::now() };
        for part in &answer.read {
            self.queues.refill(part, clock).ok_or_else(|| self.job.damaged())?;
        }
        for part in &answer.claimed {
            self.queues.take_over(part, clock).ok_or_else(|| self.job.damaged())?;
            self.plan_to_read_rules(part);
        }
        self.send_away(&answer.asked);
        for name in &answer.woken {
            self.partitions.has_news |= self.queues.touch(name).is_some();
        }
        let partition = &mut self.partitions.each[index];
        partition.census = answer.census;
        partition.next_in_calendar = answer.census.next_in_calendar.map(|due| clock.our_time(due));
        self.partitions.server_time = answer.now;
        self.partitions.is_drained &= answer.census.active == 0;
        if answer.seeds > self.seeds.count {
            self.read_seeds()?;
        }
        if answer.seeds > self.seeds.count { Err(Error::RedisKeyMissing(self.job.key("seeds"))) } else { Ok(()) }
    }
}
