//! The job, behind the calls of [`Ownership`].

use std::net::IpAddr;
use std::time::Duration;

use redis::cmd;

use super::RedisStore;
use super::wire::{CLAIM, millis};
use crate::error::Result;
use crate::frontier::entry::{Entry, QueueId};
use crate::frontier::fence::Fence;
use crate::frontier::store::{Ownership, QueueStatus};
use crate::frontier::time::Time;
use crate::normalize::Fingerprint;
use crate::policy::SeedHosts;
use crate::remote::Call;
use crate::stats::Counts;

/// The ending of the key that has the time at which the running workers' refresh began.
const BEGAN: &str = "began";

impl Ownership for RedisStore {
    fn is_alone(&self) -> bool {
        self.partitions.workers() == 1
    }

    fn began(&mut self, is_continuous: bool) -> Result<Time> {
        let now = Time::now();
        if is_continuous {
            self.job.connection.ask::<()>(cmd("DEL").arg(self.job.key(BEGAN)))?;
        } else if !self.is_alone()
            && let Some(began) = self.job.read_json(BEGAN)?
        {
            return Ok(began);
        } else {
            self.job.write_json(BEGAN, &now)?;
        }
        Ok(now)
    }

    fn counts_of_record(&mut self, entry: &Entry, counts: &Counts, digest: Option<u64>) -> Result<Option<Counts>> {
        self.journal.counts_of_record(entry, counts, digest)
    }

    fn owns(&self, queue: QueueId) -> bool {
        self.queues.owned(queue).is_some()
    }

    fn may_lease(&self, queue: QueueId) -> bool {
        self.queues.owned(queue).is_some_and(|owned| !owned.is_leaving)
    }

    fn fence(&self) -> &Fence {
        &self.worker.fence
    }

    fn observe(&mut self, queue: QueueId, status: QueueStatus) {
        let old = std::mem::replace(&mut self.queues.known[queue].status, status);
        if !self.owns(queue) {
            if status.is_needed && self.queues.needed.insert(queue) {
                self.partitions.next_poll = Time::ZERO;
            }
            return;
        }
        let may_be_released =
            old.is_in_flight || status.is_given_up || !self.may_lease(queue) || self.queues.is_spent(queue);
        if !status.is_in_flight && may_be_released {
            self.queues.change(queue);
        }
        // Should this worker die, the next owner waits for as long as Redis has been told.
        if status.pace.delay != old.pace.delay && status.pace.delay != self.worker.delay {
            self.queues.change(queue);
            self.partitions.has_news = true;
        }
    }

    fn has_work_elsewhere(&self) -> bool {
        !self.partitions.is_drained
    }

    fn filter_claims(&mut self, url: &str, mark: Fingerprint) -> Result<bool> {
        self.job.filter_claims(url, mark)
    }

    fn widen_scope(&mut self, of_job: &[&str], of_worker: &[&str]) -> Result<()> {
        self.journal.add_seeds(of_worker);
        if of_job.is_empty() {
            return Ok(());
        }
        let key = self.job.key("seeds");
        let added: usize = self.job.connection.ask(cmd("SADD").arg(&key).arg(of_job))?;
        let total: usize = self.job.connection.ask(cmd("SCARD").arg(&key))?;
        if total == self.seeds.count + added && self.seeds.new.is_none() {
            self.seeds.count = total;
            return Ok(());
        }
        // Another worker has added seeds too.
        self.read_seeds()
    }

    fn take_new_seeds(&mut self) -> Option<SeedHosts> {
        self.seeds.new.take()
    }

    fn claim_addresses(&mut self, claims: &[(IpAddr, Duration)]) -> Result<Vec<Duration>> {
        let mut call = CLAIM.key(self.job.name.head());
        for (address, time) in claims {
            call.arg(address.to_string()).arg(millis(*time));
        }
        let waits: Vec<u64> = self.job.connection.ask(Call::Script(call))?;
        Ok(waits.into_iter().map(Duration::from_millis).collect())
    }
}
