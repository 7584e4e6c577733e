//! Receiving bodies. None ever waits for memory: one that finds the budget spent goes to a temporary file.

use std::sync::Arc;

use bytes::Bytes;
use reqwest::Version;
use reqwest::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout_at};

use super::failure::lacks_close_notify;
use super::{ErrorKind, Failure, Payload};
use crate::error::Result;
use crate::spool::{Spool, SpoolFile};

/// What all bodies that have not been read yet may hold beyond their allowances.
const BUDGET_BYTES: usize = 32 << 20;
/// What each body may hold without asking.
const ALLOWANCE_BYTES: usize = 32 << 10;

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

enum Storage {
    /// Most bodies come in one piece, which then needs no copy.
    Whole(Bytes),
    Joined(Vec<u8>),
    Spooled(SpoolFile),
}

/// A body as it was received, still in its `Content-Encoding`.
pub(crate) struct Body {
    storage: Storage,
    /// Whether it was read to its end.
    complete: bool,
    /// Why it broke off, if it did.
    pub failure: Option<Failure>,
    /// Its part of the budget, returned when it is dropped.
    share: Option<OwnedSemaphorePermit>,
}

impl Default for Body {
    fn default() -> Self {
        Self { storage: Storage::Whole(Bytes::new()), complete: false, failure: None, share: None }
    }
}

impl Body {
    pub fn len(&self) -> usize {
        match &self.storage {
            Storage::Whole(bytes) => bytes.len(),
            Storage::Joined(bytes) => bytes.len(),
            Storage::Spooled(file) => file.len(),
        }
    }

    /// Whether it broke off, and there is no hope of more than it has.
    pub fn is_all_there_is(&self, is_last_try: bool) -> bool {
        let is_final =
            |failure: &Failure| failure.kind != ErrorKind::Timeout && (is_last_try || !failure.kind.may_pass());
        self.len() > 0 && self.failure.as_ref().is_some_and(is_final)
    }

    pub fn load(&self) -> Result<Payload> {
        let bytes = match &self.storage {
            Storage::Whole(bytes) => bytes.clone(),
            Storage::Joined(bytes) => Bytes::copy_from_slice(bytes),
            Storage::Spooled(file) => file.read()?.into(),
        };
        Ok(Payload { bytes, complete: self.complete })
    }

    /// `expected` is the length that the body is said to have.
    fn push(&mut self, chunk: Bytes, expected: usize, budget: &Budget) -> Result<()> {
        let length = self.len() + chunk.len();
        if !matches!(self.storage, Storage::Spooled(_)) && !budget.cover(&mut self.share, length) {
            let mut file = budget.spool.create()?;
            self.seal();
            file.append(&self.load()?.bytes)?;
            self.storage = Storage::Spooled(file);
            self.share = None;
        }
        match &mut self.storage {
            Storage::Whole(first) if first.is_empty() => *first = chunk,
            Storage::Whole(first) => {
                let mut joined = Vec::with_capacity(expected.max(length));
                joined.extend_from_slice(first);
                joined.extend_from_slice(&chunk);
                self.storage = Storage::Joined(joined);
            }
            Storage::Joined(joined) => joined.extend_from_slice(&chunk),
            Storage::Spooled(file) => file.append(&chunk)?,
        }
        Ok(())
    }

    /// After this, [`Self::load`] needs no copy.
    fn seal(&mut self) {
        if let Storage::Joined(joined) = &mut self.storage {
            self.storage = Storage::Whole(std::mem::take(joined).into());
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
    let expected = response.content_length().map_or(0, |length| length.min(limit.min(BUDGET_BYTES) as u64) as usize);
    loop {
        let mut chunk = match timeout_at(deadline, response.chunk()).await {
            Ok(Ok(Some(chunk))) => chunk,
            Ok(Err(error)) if !(lacks_close_notify(&error) && ends_with_connection(response)) => {
                body.failure = Some(error.into());
                break;
            }
            Ok(_) => {
                body.complete = true;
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
    body.seal();
    Ok(body)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_that_finds_the_budget_spent_goes_to_a_file_whole_and_frees_its_share() {
        let folder = tempfile::tempdir().unwrap();
        let budget = Budget::new(Spool::new(folder.path()));
        let (mut large, mut late) = (Body::default(), Body::default());
        large.push(vec![0; BUDGET_BYTES - (1 << 20)].into(), 0, &budget).unwrap();
        let free = budget.bytes.available_permits();
        let chunks = [1, 2, 3, 4].map(|byte| vec![byte; 400 << 10]);
        for chunk in &chunks {
            late.push(chunk.clone().into(), 0, &budget).unwrap();
        }
        assert!(matches!(late.storage, Storage::Spooled(_)) && late.load().unwrap().bytes == chunks.concat());
        assert_eq!(budget.bytes.available_permits(), free);
    }
}
