//! Receiving bodies, within a limit for each and a budget for all of them together.

use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout_at};

/// What all bodies in flight may hold beyond their allowances.
const BUDGET_BYTES: usize = 64 << 20;
/// What each body may hold without asking, so that large ones never hold up small ones.
const ALLOWANCE_BYTES: usize = 32 << 10;

pub(super) struct Budget {
    bytes: Arc<Semaphore>,
    /// The right to go on when the budget is spent. Without it, half-received bodies could all wait for each other.
    overdraft: Arc<Semaphore>,
}

/// A body's part of the budget, returned when it is dropped.
#[derive(Default)]
pub(crate) struct Share {
    bytes: Option<OwnedSemaphorePermit>,
    overdraft: Option<OwnedSemaphorePermit>,
}

impl Budget {
    pub fn new() -> Self {
        Self { bytes: Arc::new(Semaphore::new(BUDGET_BYTES)), overdraft: Arc::new(Semaphore::new(1)) }
    }

    /// Waits until `share` covers `bytes`.
    pub async fn cover(&self, share: &mut Share, bytes: usize) {
        let held = ALLOWANCE_BYTES + share.bytes.as_ref().map_or(0, OwnedSemaphorePermit::num_permits);
        if bytes <= held || share.overdraft.is_some() {
            return;
        }
        tokio::select! {
            biased;
            Ok(more) = self.bytes.clone().acquire_many_owned((bytes - held) as u32) => match &mut share.bytes {
                Some(permit) => permit.merge(more),
                None => share.bytes = Some(more),
            },
            overdraft = self.overdraft.clone().acquire_owned() => share.overdraft = overdraft.ok(),
        }
    }
}

/// A body as it was received, still in its `Content-Encoding`.
#[derive(Default)]
pub(crate) struct Body {
    pub bytes: Bytes,
    /// Whether it was read to its end.
    pub complete: bool,
    pub share: Share,
}

pub(super) enum Interrupted {
    Deadline,
    Transfer(reqwest::Error),
}

/// Reads up to `limit` bytes. Time spent waiting for the budget does not count against `deadline`.
pub(super) async fn receive(
    response: &mut reqwest::Response,
    limit: usize,
    mut deadline: Instant,
    budget: &Budget,
) -> Result<Body, Interrupted> {
    let mut body = Body::default();
    let announced = response.content_length().map_or(0, |length| length.min(limit as u64) as usize);
    let mut joined = Vec::new();
    loop {
        let chunk = timeout_at(deadline, response.chunk()).await.map_err(|_| Interrupted::Deadline)?;
        let Some(mut chunk) = chunk.map_err(Interrupted::Transfer)? else {
            body.complete = true;
            break;
        };
        let before = body.bytes.len() + joined.len();
        let overflows = chunk.len() > limit - before;
        chunk.truncate(limit - before);
        if before + chunk.len() > ALLOWANCE_BYTES {
            let asked = Instant::now();
            budget.cover(&mut body.share, before + chunk.len()).await;
            deadline += asked.elapsed();
        }
        // Most bodies come in one piece, which then needs no copy.
        if before == 0 {
            body.bytes = chunk;
        } else {
            joined.reserve_exact(announced.saturating_sub(joined.len()));
            joined.extend_from_slice(&std::mem::take(&mut body.bytes));
            joined.extend_from_slice(&chunk);
        }
        if overflows {
            break;
        }
    }
    if !joined.is_empty() {
        body.bytes = joined.into();
    }
    Ok(body)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test]
    async fn a_spent_budget_lets_one_body_finish_and_makes_the_next_wait() {
        let budget = Budget::new();
        let [mut first, mut second, mut third, mut small] = [(); 4].map(|()| Share::default());
        budget.cover(&mut first, BUDGET_BYTES).await;
        budget.cover(&mut second, 4 * BUDGET_BYTES).await;
        budget.cover(&mut small, ALLOWANCE_BYTES).await;
        assert!(tokio::time::timeout(Duration::from_millis(10), budget.cover(&mut third, 1 << 20)).await.is_err());
        drop(first);
        budget.cover(&mut third, 1 << 20).await;
    }
}
