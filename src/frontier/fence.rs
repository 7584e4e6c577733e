//! What keeps a worker that wakes up late from sending the requests that it had begun.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::Poll;
use std::time::{Duration, Instant, SystemTime};

/// A moment on both clocks: the steady one stands still while a machine sleeps, and the other can be put back.
#[derive(Clone, Copy)]
pub(super) struct Moment {
    steady: Instant,
    wall: SystemTime,
}

impl Moment {
    pub fn now() -> Self {
        Self { steady: Instant::now(), wall: SystemTime::now() }
    }

    pub fn plus(self, time: Duration) -> Self {
        Self { steady: self.steady + time, wall: self.wall + time }
    }

    fn has_passed(self) -> bool {
        let now = Self::now();
        now.steady >= self.steady || now.wall >= self.wall
    }
}

/// It is open until its deadline. Once it has been found shut, it stays shut.
#[derive(Clone)]
pub(crate) struct Fence(Arc<Mutex<Option<Moment>>>);

impl Fence {
    pub(super) fn until(deadline: Moment) -> Self {
        Self(Arc::new(Mutex::new(Some(deadline))))
    }

    /// `None` if the fence is shut.
    fn deadline(&self) -> std::sync::MutexGuard<'_, Option<Moment>> {
        let mut deadline = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if deadline.is_some_and(Moment::has_passed) {
            *deadline = None;
        }
        deadline
    }

    pub(super) fn is_open(&self) -> bool {
        self.deadline().is_some()
    }

    pub(super) fn extend(&self, deadline: Moment) {
        if let Some(old) = self.deadline().as_mut() {
            *old = deadline;
        }
    }

    pub(super) fn shut(&self) {
        *self.deadline() = None;
    }

    /// Drives `request`, and drops it if `fence` is shut when it could next take a step.
    pub async fn guard<F: Future + Unpin>(fence: Option<Self>, mut request: F) -> Option<F::Output> {
        poll_fn(|context| {
            if fence.as_ref().is_none_or(Self::is_open) {
                Pin::new(&mut request).poll(context).map(Some)
            } else {
                Poll::Ready(None)
            }
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_request_takes_no_step_once_its_fence_is_shut_and_nothing_opens_it_again() {
        let later = Moment::now().plus(Duration::from_secs(3600));
        let (fence, mut steps) = (Fence::until(later), 0);
        assert_eq!(Fence::guard(Some(fence.clone()), Box::pin(async { 7 })).await, Some(7));
        let request = async {
            steps += 1;
            fence.extend(Moment { wall: SystemTime::UNIX_EPOCH, ..later });
            tokio::task::yield_now().await;
            steps += 1;
        };
        assert_eq!(Fence::guard(Some(fence.clone()), Box::pin(request)).await, None);
        fence.extend(later);
        assert_eq!((steps, fence.is_open()), (1, false));
    }
}
