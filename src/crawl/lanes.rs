//! Where a response is read, so that no site takes the processors or the memory from the others.
//!
//! Every response starts in the *quick lane*, which has tight limits. One that passes a limit is read again in the
//! *slow lane*: a thread of its own, which takes one or two responses at a time. What has been read counts against a
//! budget until the frontier has recorded it.

use std::num::NonZero;
use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::Error;
use crate::error::{IoContext, Result};
use crate::frontier::Batch;
use crate::storage::spool::{Spool, SpoolQueue};

/// The most of a body that the quick lane takes, as received and as decoded.
pub(super) const QUICK_BODY_BYTES: usize = 1 << 20;
/// What all outcomes that wait for the frontier may hold.
const OUTCOME_BUDGET: usize = 48 << 20;

/// Why a lane gave no outcome.
pub(super) enum Unread {
    /// The response is past a limit of the quick lane.
    TooLarge,
    Spool(Error),
}

impl From<Error> for Unread {
    fn from(error: Error) -> Self {
        Self::Spool(error)
    }
}

/// The lane that one response is being read in.
pub(super) enum Lane {
    Quick,
    Slow {
        spool: Spool,
        /// The portions of links before the last.
        portions: Option<Portions>,
    },
}

impl Lane {
    pub fn is_quick(&self) -> bool {
        matches!(self, Self::Quick)
    }

    pub fn keep_portion(&mut self, portion: &Batch) -> Result<(), Unread> {
        let Self::Slow { spool, portions } = self else { return Err(Unread::TooLarge) };
        if portion.links.is_empty() {
            return Ok(());
        }
        let portions = match portions {
            Some(portions) => portions,
            None => portions.insert(Portions(SpoolQueue::new(spool)?)),
        };
        Ok(portions.0.push(&postcard::to_stdvec(portion).expect("writing to memory cannot fail"))?)
    }
}

pub(super) struct Portions(SpoolQueue);

impl Portions {
    pub fn next(&mut self) -> Result<Option<Batch>> {
        let Some(bytes) = self.0.pop()? else { return Ok(None) };
        postcard::from_bytes(&bytes).map(Some).map_err(std::io::Error::other).or_cannot("read", self.0.path())
    }
}

/// An outcome's part of the budget, returned when it is dropped.
pub(super) struct Share(OwnedSemaphorePermit);

impl Share {
    pub fn shrink_to(&mut self, bytes: usize) {
        drop(self.0.split(self.0.num_permits().saturating_sub(bytes)));
    }
}

pub(super) struct Lanes {
    /// For CSS selectors, which even in the quick lane take too long for a thread that serves sockets.
    pub selectors: Arc<Semaphore>,
    pub slow: Arc<Semaphore>,
    /// The right to hand the frontier a portion of links.
    pub portion: Arc<Semaphore>,
    outcomes: Arc<Semaphore>,
}

pub(super) async fn enter(lane: &Arc<Semaphore>) -> OwnedSemaphorePermit {
    lane.clone().acquire_owned().await.expect("no lane is ever closed")
}

/// Runs `work` on a thread when it is its turn. The turn comes back with the result, and lasts until it is dropped.
pub(super) async fn run_in<T: Send + 'static>(
    turn: OwnedSemaphorePermit,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<(T, OwnedSemaphorePermit), tokio::task::JoinError> {
    tokio::task::spawn_blocking(move || (work(), turn)).await
}

impl Lanes {
    pub fn new() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        Self {
            selectors: Arc::new(Semaphore::new(cores.max(2))),
            slow: Arc::new(Semaphore::new((cores / 2).clamp(1, 2))),
            portion: Arc::new(Semaphore::new(1)),
            outcomes: Arc::new(Semaphore::new(OUTCOME_BUDGET)),
        }
    }

    /// The wait is short, since the budget's holders wait for nothing but the frontier.
    pub async fn reserve(&self, bytes: usize) -> Share {
        let permits = self.outcomes.clone().acquire_many_owned(bytes.min(OUTCOME_BUDGET / 2) as u32).await;
        Share(permits.expect("the budget is never closed"))
    }
}
