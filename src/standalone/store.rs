//! What a frontier and a catalog have in common: a store that stays open between calls, until it fails.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use crate::error::Result;
use crate::frontier::{Core, Opening, QueueId, Time};
use crate::output::Outputs;
use crate::{Error, Settings, Stats};

/// The longest that a caller is advised to wait before its next call.
const MAX_WAIT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum StoreKind {
    Frontier,
    Catalog,
}

pub(super) struct OpenStore {
    pub core: Core,
    /// A folder may be a crawl's too, whose files must stay in step with the journal.
    outputs: Outputs,
    /// When the store next has work of its own.
    next_maintenance: Time,
    /// After the store has failed, its memory may be ahead of what it has stored.
    has_failed: bool,
}

impl OpenStore {
    /// Once `stop` is raised, no call waits for Redis any more.
    pub fn open(settings: &Settings, kind: StoreKind, stop: Arc<AtomicBool>) -> Result<Self> {
        settings.check_ranges()?;
        let mut outputs = Outputs::new(settings);
        let is_catalog = kind == StoreKind::Catalog;
        let opening = Opening { concurrency: settings.concurrency, may_begin: true, is_catalog, stop };
        let core = Core::open(settings, opening, &mut outputs)?;
        Ok(Self { core, outputs, next_maintenance: Time::ZERO, has_failed: false })
    }

    pub fn has_failed(&self) -> bool {
        self.has_failed
    }

    /// Runs `work`. If the store fails in it, every later call is refused.
    pub fn unless_failed<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.has_failed {
            return Err(Error::FrontierEnded);
        }
        let result = work(self);
        self.has_failed =
            result.as_ref().is_err_and(|error| !matches!(error, Error::LeaseLost(_) | Error::MetadataTooLong(_)));
        result
    }

    /// After this, a kill loses nothing that has happened. Returns the queues that have gained URLs.
    pub fn commit(&mut self) -> Result<Vec<QueueId>> {
        let woken_queues = self.core.commit(&mut self.outputs)?;
        self.next_maintenance = self.core.maintain(&mut self.outputs, Time::now())?;
        Ok(woken_queues)
    }

    /// How long the caller may wait before the store needs its next commit.
    pub fn longest_wait(&self) -> Duration {
        self.next_maintenance.since(Time::now()).min(MAX_WAIT)
    }

    pub fn close(mut self) -> Result<Stats> {
        if self.has_failed { Err(Error::FrontierEnded) } else { self.core.close(&mut self.outputs) }
    }
}
