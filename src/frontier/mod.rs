//! What is pending, and who goes next.
//!
//! A URL is *put*: if the filter has not seen its key, it joins a *band* of its *queue*, at once or when it is *due*. When
//! the schedule gives that queue a turn, its first URL is *leased*. The lease is *completed* with a record and more URLs.
//! A URL that has ended can wait on a *list*, from which a later run *wakes* it: so it is with pages that have failed,
//! and with *known* pages, which have a record and are to be fetched again.
//! [`Core`] makes every decision about that, and a store applies them: `disk` in a folder, or `redis` for several workers.
//! A frontier can instead be a [`catalog`], whose URLs are addressed by name.
//!
//! The core sends no request and reads no page. Records and metadata are opaque bytes to it.

// The core's decisions.
pub(crate) mod catalog;
mod complete;
mod known_pages;
mod lease;
mod open;
mod pacing;
mod put;
mod rekey;
mod reorder;
mod wake;

// The stores, the journal that both keep, and reading them from outside.
mod disk;
pub(crate) mod journal;
#[cfg(feature = "redis")]
mod redis;
pub(crate) mod view;

// What the core and the stores have in common.
mod adoption;
mod batch;
mod entry;
mod facts;
mod fence;
mod front;
mod highlights;
mod location;
mod queues;
mod repeats;
mod run_rules;
pub(crate) mod schedule;
pub(crate) mod sink;
mod step;
mod store;
mod stored;
mod time;
mod waiting;

use std::sync::Arc;

pub(crate) use batch::{Batch, Link, LinkOptions};
pub(crate) use complete::Finished;
pub(crate) use entry::{Entry, Group, Known, MAX_METADATA_BYTES, QueueId, Refusal, Ticket, Wait, queue_name};
pub(crate) use facts::QueueFacts;
pub(crate) use fence::Fence;
pub(crate) use journal::lastmod::LastmodTrust;
pub(crate) use known_pages::{Adoption, FirstRecord};
pub(crate) use lease::{Demand, NextUrl};
pub(crate) use location::Location;
pub(crate) use open::{Opening, open_catalog};
pub(crate) use step::HostRules;
pub(crate) use time::Time;
pub(crate) use waiting::{Ending, List, Stretch, Waiting};

use self::schedule::Schedule;
use self::sink::Sink;
use self::step::{Action, Step};
use self::store::Store;
use crate::error::Result;
use crate::memory::Memory;
use crate::normalize::KeyRules;
use crate::policy::{Order, SeedHosts};
use crate::settings::HostTables;
use crate::stats::{Counters, Counts, Stats};

pub(crate) struct Core {
    store: Box<dyn Store>,
    schedule: Schedule,
    order: Order,
    tables: HostTables,
    /// The hosts of all seeds.
    pub seeds: Arc<SeedHosts>,
    /// In a job, the seeds that this worker's runs were given. `seeds` has those of all workers.
    pub own_seeds: Option<Arc<SeedHosts>>,
    /// In a job, what the leases of this run have added to the counters. None of them ever falls.
    pub own_counts: Option<Counters>,
    /// Whether this run has changed the key rules.
    pub has_rekeyed: bool,
    /// The positions of the records that `--retry-failed` has taken back, once adoption has needed them.
    undone_records: Option<foldhash::HashSet<u64>>,
}

impl Core {
    pub fn keys(&self) -> &KeyRules {
        &self.store.keys().current
    }

    /// The pages that were recorded lately. In a job, they are this worker's.
    pub fn memory(&mut self) -> &mut dyn Memory {
        self.store.journal()
    }

    /// The learned rules that others have stored since the last call: earlier runs, or the last owners of queues.
    pub fn take_stored_rules(&mut self) -> Result<Vec<HostRules>> {
        self.store.take_stored_rules()
    }

    pub fn store_rules(&mut self, hosts: Vec<HostRules>) -> Result<()> {
        self.store.apply(Step::new(Action::Learn(hosts), Counts::default(), Time::now()))
    }

    pub fn counters(&self) -> &Counters {
        self.store.counters()
    }

    pub fn queue_count(&self) -> usize {
        self.store.queues().count()
    }

    /// The queue of this name, which is made if there is none.
    pub fn queue_id(&mut self, name: &str) -> QueueId {
        let queue = self.store.queue_id(name);
        self.schedule_new_queues();
        queue
    }

    pub fn find_queue(&self, name: &str) -> Option<QueueId> {
        self.store.queues().find(name)
    }

    pub fn queue_name(&self, queue: QueueId) -> &str {
        self.store.queues().name(queue)
    }

    pub fn facts(&self, queue: QueueId) -> &QueueFacts {
        self.store.queues().facts(queue)
    }

    /// Tells the schedule of the queues that the store has made, each with the settings of its host.
    fn schedule_new_queues(&mut self) {
        for queue in self.schedule.queue_count()..self.store.queues().count() {
            self.schedule.add_queue(&self.tables.get(self.store.queues().name(queue)));
        }
    }

    /// Whether other workers may share the store.
    pub fn is_shared(&self) -> bool {
        self.store.ownership().is_some()
    }

    /// Whether other workers have work that may yet come to this one.
    pub fn has_work_elsewhere(&self) -> bool {
        self.store.ownership().is_some_and(|job| job.has_work_elsewhere())
    }

    /// After this, a kill loses nothing that has happened. Returns the queues that must be lined up, since they have gained URLs.
    pub fn commit(&mut self, sink: &mut dyn Sink) -> Result<Vec<QueueId>> {
        self.store.commit(sink)?;
        self.schedule_new_queues();
        if let Some(seeds) = self.store.ownership_mut().and_then(|job| job.take_new_seeds()) {
            self.seeds.replace_with(seeds);
        }
        for (queue, pace) in std::mem::take(&mut self.store.queues_mut().taken_over) {
            self.schedule.adopt(queue, pace);
        }
        Ok(self.store.queues_mut().take_changed())
    }

    /// Does what has fallen due, and tells when to commit and be called again.
    pub fn maintain(&mut self, sink: &mut dyn Sink, now: Time) -> Result<Time> {
        let next = self.store.maintain(sink, now)?;
        Ok(next.min(self.next_in_calendar().unwrap_or(Time::NEVER)))
    }

    /// When the first of the URLs is due that wait for a later time.
    pub fn next_in_calendar(&self) -> Option<Time> {
        self.store.next_in_calendar()
    }

    pub fn stats(&mut self) -> Result<Stats> {
        self.store.stats()
    }

    /// Takes a last snapshot, or leaves the job.
    pub fn close(mut self, sink: &mut dyn Sink) -> Result<Stats> {
        self.store.close(sink)?;
        self.store.stats()
    }
}
