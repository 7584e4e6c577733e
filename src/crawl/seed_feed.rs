//! Seeds that arrive while a run goes on.

use std::sync::mpsc::{Receiver, TryRecvError};
use std::time::Duration;

use super::dispatch::SEEDS_PER_STEP;
use crate::Seed;
use crate::error::Result;
use crate::frontier::Time;

/// How often the coordinator looks for new seeds.
const LOOK_EVERY: Duration = Duration::from_millis(20);
/// A run that has reached a limit still stores the seeds that keep coming, until none has for this long.
const PAUSE: Duration = Duration::from_millis(250);

pub(super) type OnSeeds = Box<dyn FnMut(&[Seed]) -> Result<()> + Send>;

#[derive(Default)]
pub(super) struct SeedFeed {
    /// `None` once the input has ended.
    seeds: Option<Receiver<Seed>>,
    /// It sees the seeds before they are stored.
    on_seeds: Option<OnSeeds>,
    last_arrival: Time,
    /// The last look has left some.
    has_more: bool,
}

impl SeedFeed {
    pub fn new(seeds: Receiver<Seed>, on_seeds: OnSeeds) -> Self {
        Self { seeds: Some(seeds), on_seeds: Some(on_seeds), last_arrival: Time::now(), has_more: false }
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
    pub fn take(&mut self) -> Result<Vec<Seed>> {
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
        if let Some(on_seeds) = self.on_seeds.as_mut().filter(|_| !seeds.is_empty()) {
            self.last_arrival = Time::now();
            on_seeds(&seeds)?;
        }
        Ok(seeds)
    }
}
