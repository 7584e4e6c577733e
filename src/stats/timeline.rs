//! The counters over time, in bounded memory. Only the time during runs counts.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Counter, Counters, Finding, Via};

/// At this many samples or restarts, every other one is dropped.
const MAX_POINTS: usize = 480;
const PAGES_PER_INTERVAL: u64 = 10;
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
    /// How often the time between samples has doubled, from [`FIRST_STEP`].
    doublings: u32,
}

/// Drops every other point if there are [`MAX_POINTS`], and tells whether it did.
fn thin_if_full<T>(points: &mut Vec<T>) -> bool {
    if points.len() < MAX_POINTS {
        return false;
    }
    let mut keep = false;
    points.retain(|_| {
        keep = !keep;
        keep
    });
    true
}

impl Timeline {
    pub fn start_run(&mut self) {
        self.runs += 1;
        if self.runs > 1 {
            self.restarts.push(self.elapsed);
        }
        thin_if_full(&mut self.restarts);
    }

    /// Lets `time` pass, and takes a sample of `counters` if one is due.
    pub fn advance(&mut self, time: Duration, counters: &Counters) {
        self.elapsed += time;
        if self.samples.last().is_some_and(|last| self.elapsed < last.at + self.step()) {
            return;
        }
        self.samples.push(self.sample(counters));
        if thin_if_full(&mut self.samples) {
            self.doublings += 1;
        }
        // Calls that are far apart give few samples, so the step also grows with the time itself.
        while 2 * self.step() * MAX_POINTS as u32 <= self.elapsed && self.doublings < 30 {
            self.doublings += 1;
        }
    }

    /// The least time between two samples.
    fn step(&self) -> Duration {
        FIRST_STEP * (1 << self.doublings)
    }

    fn sample(&self, counters: &Counters) -> Sample {
        let duplicate = counters.get(Counter::Duplicate(Via::Link));
        let revisits = [Finding::Changed, Finding::Gone, Finding::Unchanged, Finding::NotCompared, Finding::Failed]
            .map(|finding| counters.get(Counter::Refreshed(finding)));
        Sample {
            at: self.elapsed,
            pages: counters.get(Counter::Fetched) + counters.get(Counter::Failed) + revisits.iter().sum::<u64>(),
            checked: duplicate + counters.get(Counter::New(Via::Link)),
            duplicate,
            pending: counters.get(Counter::Pending),
            held: counters.held(),
        }
    }

    /// At most about `most` samples, evenly spread, the last of which is `counters`.
    ///
    /// A small crawl gets fewer. A rate between two samples would otherwise jump with each single page.
    pub fn spread(&self, counters: &Counters, most: u32) -> Vec<Sample> {
        let intervals = (self.sample(counters).pages / PAGES_PER_INTERVAL).clamp(1, most.into());
        let step = self.elapsed / intervals as u32;
        let mut spread: Vec<Sample> = Vec::new();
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
    fn a_steady_rate_stays_steady_whatever_comes_between_its_pages() {
        for pages in [12, 25, 60, 400, 3000] {
            let mut timeline = Timeline::default();
            let mut counters = Counters::default();
            for _ in 0..pages {
                timeline.advance(Duration::from_millis(170), &counters);
                counters.apply(&[(Counter::Fetched, 1)].into());
                timeline.advance(Duration::from_millis(30), &counters);
            }
            for [from, to] in timeline.spread(&counters, 72).array_windows() {
                let rate = (to.pages - from.pages) as f64 / (to.at - from.at).as_secs_f64();
                assert!((4.2..5.8).contains(&rate), "{rate} a second among {pages} pages");
            }
        }
    }

    #[test]
    fn a_long_crawl_keeps_few_samples_over_all_of_its_time() {
        let mut timeline = Timeline::default();
        let mut counters = Counters::default();
        counters.apply(&[(Counter::Fetched, 1000)].into());
        for _ in 0..1_000_000 {
            timeline.advance(Duration::from_secs(1), &counters);
        }
        let spread = timeline.spread(&counters, 60);
        assert!(timeline.samples.len() < MAX_POINTS && (30..=61).contains(&spread.len()), "{}", spread.len());
        assert!(spread.windows(2).all(|pair| pair[1].at - pair[0].at < Duration::from_secs(60_000)));
    }
}
