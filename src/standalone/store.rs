//! The store of a frontier, which stays open between calls, until it fails.

use std::sync::Arc;
use std::time::Duration;

use crate::error::Result;
use crate::frontier::{Core, Opening, QueueId, Time};
use crate::output::Outputs;
use crate::{Error, Settings, Stats};

/// The longest that a caller is advised to wait before its next call.
pub(super) const MAX_WAIT: Duration = Duration::from_secs(1);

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
    pub fn open(settings: &Settings) -> Result<Self> {
        settings.check_ranges()?;
        let mut outputs = Outputs::new(settings);
        let opening = Opening { concurrency: settings.concurrency, may_begin: true, stop: Arc::default() };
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
