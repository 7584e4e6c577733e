//! The counters over time, in bounded memory. Only the time during runs counts.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Counter, Counters, Via};

/// At this many samples or restarts, every other one is dropped.
const MAX_POINTS: usize = 480;
const FIRST_STEP: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Sample {
    pub at: Duration,
    pub pages: u64,
    pub checked: u64,
    pub duplicate: u64,
    pub pending: u64,
    pub held: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Timeline {
    pub elapsed: Duration,
    pub runs: u64,
    /// When each run but the first began.
    pub restarts: Vec<Duration>,
    samples: Vec<Sample>,
    halvings: u32,
}

fn thin<T>(points: &mut Vec<T>) -> bool {
    let (is_full, mut keep) = (points.len() >= MAX_POINTS, false);
    if is_full {
        points.retain(|_| {
            keep = !keep;
            keep
        });
    }
    is_full
}

impl Timeline {
    pub fn start_run(&mut self) {
        self.runs += 1;
        self.restarts.extend((self.runs > 1).then_some(self.elapsed));
        thin(&mut self.restarts);
    }

    /// `counters` are as they stand after `time` more.
    pub fn advance(&mut self, time: Duration, counters: &Counters) {
        self.elapsed += time;
        if self.samples.last().is_none_or(|last| self.elapsed >= last.at + FIRST_STEP * (1 << self.halvings)) {
            self.samples.push(self.sample(counters));
            self.halvings += u32::from(thin(&mut self.samples));
            while FIRST_STEP * (2 << self.halvings) * MAX_POINTS as u32 <= self.elapsed && self.halvings < 30 {
                self.halvings += 1;
            }
        }
    }

    fn sample(&self, counters: &Counters) -> Sample {
        let duplicate = counters.get(Counter::Duplicate(Via::Link));
        Sample {
            at: self.elapsed,
            pages: counters.get(Counter::Fetched) + counters.get(Counter::Failed),
            checked: duplicate + counters.get(Counter::New(Via::Link)),
            duplicate,
            pending: counters.get(Counter::Pending),
            held: counters.admitted(),
        }
    }

    /// About `most` samples, evenly spread, the last of which is `counters`.
    pub fn spread(&self, counters: &Counters, most: u32) -> Vec<Sample> {
        let (step, mut spread) = (self.elapsed / most, Vec::<Sample>::new());
        for &sample in &self.samples {
            if spread.last().is_none_or(|last| sample.at >= last.at + step && sample.at + step / 2 < self.elapsed) {
                spread.push(sample);
            }
        }
        spread.push(self.sample(counters));
        spread
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_crawl_keeps_few_samples_over_all_of_its_time() {
        let (mut timeline, counters) = (Timeline::default(), Counters::default());
        (0..1_000_000).for_each(|_| timeline.advance(Duration::from_secs(1), &counters));
        let spread = timeline.spread(&counters, 60);
        assert!(timeline.samples.len() < MAX_POINTS && (30..=61).contains(&spread.len()), "{}", spread.len());
        assert!(spread.windows(2).all(|pair| pair[1].at - pair[0].at < Duration::from_secs(60_000)));
    }
}
