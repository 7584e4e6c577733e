//! Waiting for the disk on another thread, one job at a time.

use std::thread::{self, JoinHandle};

#[derive(Default)]
pub(crate) enum Background<T> {
    #[default]
    Idle,
    Running(JoinHandle<T>),
}

impl<T: Send + 'static> Background<T> {
    pub fn start(job: impl FnOnce() -> T + Send + 'static) -> Self {
        Self::Running(thread::spawn(job))
    }

    pub fn is_busy(&self) -> bool {
        matches!(self, Self::Running(job) if !job.is_finished())
    }

    /// Whether there is a job for which [`Self::finish`] need not wait.
    pub fn has_finished(&self) -> bool {
        matches!(self, Self::Running(job) if job.is_finished())
    }

    /// Waits for the job, if there is one.
    pub fn finish(&mut self) -> Option<T> {
        match std::mem::replace(self, Self::Idle) {
            Self::Running(job) => Some(job.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))),
            Self::Idle => None,
        }
    }
}
