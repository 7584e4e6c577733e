//! Seeds that arrive while a run goes on.

use std::sync::mpsc::{Receiver, TryRecvError};
use std::time::Duration;

use super::dispatch::SEEDS_PER_STEP;
use crate::Seed;
use crate::frontier::Time;

/// How often the coordinator looks for new seeds.
const LOOK_EVERY: Duration = Duration::from_millis(20);
/// A run that has reached a limit still stores the seeds that keep coming, until none has for this long.
const PAUSE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct SeedFeed {
    /// `None` once the input has ended.
    seeds: Option<Receiver<Seed>>,
    last_arrival: Time,
    /// The last look has left some.
    has_more: bool,
}

impl SeedFeed {
    pub fn new(seeds: Receiver<Seed>) -> Self {
        Self { seeds: Some(seeds), last_arrival: Time::now(), has_more: false }
    }

    pub fn is_open(&self) -> bool {
        self.seeds.is_some()
    }

    pub fn is_flowing(&self, now: Time) -> bool {
        self.is_open() && now < self.last_arrival + PAUSE
    }

    pub fn next_look(&self, now: Time) -> Time {
        match self.seeds {
            None => Time::NEVER,
            Some(_) if self.has_more => now,
            Some(_) => now + LOOK_EVERY,
        }
    }

    /// Some of the seeds that have arrived.
    pub fn take(&mut self) -> Vec<Seed> {
        let mut seeds = Vec::new();
        while seeds.len() < SEEDS_PER_STEP
            && let Some(receiver) = &self.seeds
        {
            match receiver.try_recv() {
                Ok(seed) => seeds.push(seed),
                Err(TryRecvError::Empty) => break,
                Err(TryRecvError::Disconnected) => self.seeds = None,
            }
        }
        self.has_more = seeds.len() == SEEDS_PER_STEP;
        if !seeds.is_empty() {
            self.last_arrival = Time::now();
        }
        seeds
    }
}
