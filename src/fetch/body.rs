//! Receiving bodies. A body never waits for memory: if it is large, or the budget is spent, it goes to a temporary file.

use std::sync::Arc;

use bytes::Bytes;
use reqwest::Version;
use reqwest::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout_at};

use super::failure::{TurnedAway, lacks_close_notify};
use super::{ErrorKind, Failure, Payload};
use crate::error::Result;
use crate::storage::spool::{Spool, SpoolFile};

/// The memory that all unprocessed bodies together may take beyond their allowances.
const BUDGET_BYTES: usize = 32 << 20;
/// The memory that each body may take without drawing on the budget.
const ALLOWANCE_BYTES: usize = 32 << 10;
/// A larger body may have to wait long for its turn to be read, and does so in a file.
const MAX_BYTES_IN_MEMORY: usize = 1 << 20;

pub(super) struct Budget {
    bytes: Arc<Semaphore>,
    spool: Spool,
}

impl Budget {
    pub fn new(spool: Spool) -> Self {
        Self { bytes: Arc::new(Semaphore::new(BUDGET_BYTES)), spool }
    }

    /// Makes `share` cover `bytes`, if the budget has that much.
    fn cover(&self, share: &mut Option<OwnedSemaphorePermit>, bytes: usize) -> bool {
        let held = ALLOWANCE_BYTES + share.as_ref().map_or(0, OwnedSemaphorePermit::num_permits);
        if bytes <= held {
            return true;
        }
        let Ok(more) = self.bytes.clone().try_acquire_many_owned((bytes - held) as u32) else { return false };
        match share {
            Some(share) => share.merge(more),
            None => *share = Some(more),
        }
        true
    }
}

enum BodyStorage {
    /// Most bodies come in one piece, which then needs no copy.
    Whole(Bytes),
    Joined(Vec<u8>),
    Spooled(SpoolFile),
}

/// A body as it was received, still in its `Content-Encoding`.
pub(crate) struct Body {
    storage: BodyStorage,
    /// Whether the body was read to its end.
    complete: bool,
    /// Why the body broke off, if it did.
    pub failure: Option<Failure>,
    /// Whether that failure is [`TurnedAway::TooManyFrames`].
    pub(super) had_too_many_frames: bool,
    /// The body's part of the budget, which is returned when the body is dropped.
    share: Option<OwnedSemaphorePermit>,
}

impl Default for Body {
    fn default() -> Self {
        Self {
            storage: BodyStorage::Whole(Bytes::new()),
            complete: false,
            failure: None,
            had_too_many_frames: false,
            share: None,
        }
    }
}

impl Body {
    pub fn len(&self) -> usize {
        match &self.storage {
            BodyStorage::Whole(bytes) => bytes.len(),
            BodyStorage::Joined(bytes) => bytes.len(),
            BodyStorage::Spooled(file) => file.len(),
        }
    }

    /// Whether the body broke off after some bytes, and no retry will bring more.
    pub fn is_all_there_is(&self, is_last_try: bool) -> bool {
        let Some(failure) = &self.failure else { return false };
        let will_retry = !is_last_try && failure.kind.is_transient();
        self.len() > 0 && failure.kind != ErrorKind::Timeout && !will_retry
    }

    pub fn load(&self) -> Result<Payload> {
        let bytes = match &self.storage {
            BodyStorage::Whole(bytes) => bytes.clone(),
            BodyStorage::Joined(bytes) => Bytes::copy_from_slice(bytes),
            BodyStorage::Spooled(file) => file.read()?.into(),
        };
        Ok(Payload { bytes, complete: self.complete })
    }

    /// Appends `chunk`. `expected` is the length that the response announced, which sizes the buffer.
    fn push(&mut self, chunk: Bytes, expected: usize, budget: &Budget) -> Result<()> {
        let length = self.len() + chunk.len();
        let is_large = length.max(expected) > MAX_BYTES_IN_MEMORY;
        if !matches!(self.storage, BodyStorage::Spooled(_)) && (is_large || !budget.cover(&mut self.share, length)) {
            let mut file = budget.spool.create()?;
            self.freeze();
            file.append(&self.load()?.bytes)?;
            self.storage = BodyStorage::Spooled(file);
            self.share = None;
        }
        match &mut self.storage {
            BodyStorage::Whole(first) if first.is_empty() => *first = chunk,
            BodyStorage::Whole(first) => {
                let mut joined = Vec::with_capacity(expected.max(length));
                joined.extend_from_slice(first);
                joined.extend_from_slice(&chunk);
                self.storage = BodyStorage::Joined(joined);
            }
            BodyStorage::Joined(joined) => joined.extend_from_slice(&chunk),
            BodyStorage::Spooled(file) => file.append(&chunk)?,
        }
        Ok(())
    }

    /// Turns joined chunks into shared bytes, so that [`Self::load`] needs no copy.
    fn freeze(&mut self) {
        if let BodyStorage::Joined(joined) = &mut self.storage {
            self.storage = BodyStorage::Whole(std::mem::take(joined).into());
        }
    }
}

/// Whether only the end of the connection tells where the body ends.
fn ends_with_connection(response: &reqwest::Response) -> bool {
    let has_framing = [CONTENT_LENGTH, TRANSFER_ENCODING].iter().any(|name| response.headers().contains_key(name));
    response.version() <= Version::HTTP_11 && !has_framing
}

/// Reads up to `limit` bytes, or until `deadline`, which gives the failure `timed_out`.
pub(super) async fn receive(
    response: &mut reqwest::Response,
    limit: usize,
    deadline: Instant,
    timed_out: impl FnOnce() -> Failure,
    budget: &Budget,
) -> Result<Body> {
    let mut body = Body::default();
    let announced = response.content_length().unwrap_or(0);
    let expected = announced.min(limit as u64) as usize;
    loop {
        let mut chunk = match timeout_at(deadline, response.chunk()).await {
            Ok(Ok(Some(chunk))) => chunk,
            Ok(Ok(None)) => {
                body.complete = true;
                break;
            }
            Ok(Err(error)) => {
                // Many servers end such a body by closing the socket, without ending TLS first.
                if lacks_close_notify(&error) && ends_with_connection(response) {
                    body.complete = true;
                } else {
                    body.had_too_many_frames = TurnedAway::of(&error) == Some(TurnedAway::TooManyFrames);
                    body.failure = Some(error.into());
                }
                break;
            }
            Err(_) => {
                body.failure = Some(timed_out());
                break;
            }
        };
        let room = limit - body.len();
        let overflows = chunk.len() > room;
        chunk.truncate(room);
        body.push(chunk, expected, budget)?;
        if overflows {
            break;
        }
    }
    body.freeze();
    Ok(body)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_that_finds_the_budget_spent_goes_to_a_file_whole_and_frees_its_share() {
        let folder = tempfile::tempdir().unwrap();
        let budget = Budget::new(Spool::new(folder.path()));
        let mut late = Body::default();
        let _others = budget.bytes.try_acquire_many((BUDGET_BYTES - (200 << 10)) as u32).unwrap();
        let free = budget.bytes.available_permits();
        let chunks = [1, 2, 3, 4].map(|byte| vec![byte; 100 << 10]);
        for chunk in &chunks {
            late.push(chunk.clone().into(), 0, &budget).unwrap();
        }
        assert!(matches!(late.storage, BodyStorage::Spooled(_)) && late.load().unwrap().bytes == chunks.concat());
        assert_eq!(budget.bytes.available_permits(), free);
    }

    #[test]
    fn a_body_that_is_announced_as_large_takes_nothing_of_the_budget() {
        let folder = tempfile::tempdir().unwrap();
        let budget = Budget::new(Spool::new(folder.path()));
        let mut body = Body::default();
        body.push(vec![1; 100 << 10].into(), MAX_BYTES_IN_MEMORY + 1, &budget).unwrap();
        assert_eq!((body.load().unwrap().bytes.len(), budget.bytes.available_permits()), (100 << 10, BUDGET_BYTES));
    }
}
