//! The sums over all frames.

use serde::{Deserialize, Serialize};

use super::frame::{Event, Head};
use crate::Dedup;
use crate::filter::{Layout, Spec};
use crate::stats::{Counter, Counters, FilterStats, Stats, ratio};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Ledger {
    pub counters: Counters,
    pub spec: Spec,
    pub dedup: Dedup,
    /// How many keys there were when `spec` was set, and the expected loss under earlier settings.
    held_before: u64,
    loss_before: f64,
}

impl Ledger {
    pub fn apply(&mut self, head: &Head) {
        if let Event::Filter(spec, dedup) = head.event {
            (self.loss_before, self.held_before) = (self.expected_loss(), self.counters.admitted());
            (self.spec, self.dedup) = (spec, dedup);
        }
        self.counters.apply(&head.counts);
    }

    fn expected_loss(&self) -> f64 {
        match self.counters.admitted() {
            held if held == self.held_before || self.dedup == Dedup::Exact => self.loss_before,
            held => self.loss_before + Layout::of(self.spec).expected_loss(self.held_before, held),
        }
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
            kind: self.spec.kind,
            dedup: self.dedup,
            lookups_saved: self.counters.get(Counter::LookupsSaved),
            false_positives_caught: self.counters.get(Counter::FalsePositivesCaught),
        };
        Stats::new(&self.counters, filter)
    }
}
