//! The sums over all frames.

use serde::{Deserialize, Serialize};

use super::frame::{Event, Head};
use crate::filter::{Layout, Spec};
use crate::stats::{Counters, FilterStats, Stats, ratio};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Ledger {
    pub counters: Counters,
    pub spec: Spec,
    /// How many keys there were when `spec` was set, and the expected loss under earlier settings.
    held_before: u64,
    loss_before: f64,
}

impl Ledger {
    pub fn apply(&mut self, head: &Head) {
        if let Event::Filter(spec) = head.event {
            (self.loss_before, self.held_before, self.spec) = (self.expected_loss(), self.counters.admitted(), spec);
        }
        self.counters.apply(&head.counts);
    }

    fn expected_loss(&self) -> f64 {
        self.loss_before + Layout::of(self.spec).expected_loss(self.held_before, self.counters.admitted())
    }

    pub fn stats(&self) -> Stats {
        let (layout, urls) = (Layout::of(self.spec), self.counters.admitted());
        let bytes = layout.bytes(urls);
        let filter = FilterStats {
            urls,
            bytes,
            bytes_per_url: ratio(bytes, urls),
            capacity: self.spec.capacity,
            error_rate: self.spec.error_rate,
            false_positive_rate: layout.error_rate(urls),
            expected_wrongly_skipped: self.expected_loss(),
        };
        Stats::new(&self.counters, filter)
    }
}
