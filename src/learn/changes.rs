//! How often a page changes, and from that, when to look at it again.
//!
//! For a given number of requests, pages are stale for the least time if each is visited at an interval that grows with
//! the square root of the time between its changes.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::settings::Intervals;

/// At this many visits the older half is forgotten, so that a page which changes its habits is followed.
const MAX_VISITS: u8 = 64;

/// The recent visits to a page. The order of the fields is a stored format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ChangeHistory {
    visits: u8,
    changes: u8,
    /// The time that those visits cover, in tenths of a second.
    tenths: u64,
}

/// The time between a page's changes, rounded. Each step is √2 times the one before, and step 0 is a millisecond.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Period(pub u8);

impl ChangeHistory {
    /// Counts a visit that came `gap` after the one before.
    pub fn add(&mut self, gap: Duration, has_changed: bool) {
        if self.visits >= MAX_VISITS {
            *self = Self { visits: self.visits / 2, changes: self.changes.div_ceil(2), tenths: self.tenths / 2 };
        }
        self.visits += 1;
        self.changes += u8::from(has_changed);
        self.tenths = self.tenths.saturating_add((gap.as_millis() / 100) as u64);
    }

    /// A visit sees only whether there were changes, and not how many. So the rate is taken from the share of visits
    /// without any, with half a change added so that a page which has never changed may yet do so.
    pub fn period(&self) -> Period {
        if self.visits == 0 {
            return Period::SHORTEST;
        }
        let visits = f64::from(self.visits);
        let changes_per_visit = -((visits - f64::from(self.changes) + 0.5) / (visits + 1.0)).ln();
        let milliseconds = self.tenths as f64 * 100.0 / visits / changes_per_visit;
        Period(((2.0 * milliseconds.log2()).round() as u8).min(Period::COUNT - 1))
    }
}

impl Period {
    pub const SHORTEST: Self = Self(0);
    pub const COUNT: u8 = 100;

    /// A page that has changed at every visit gets the shortest interval.
    pub fn interval(self, Intervals { shortest, longest }: Intervals) -> Duration {
        if self == Self::SHORTEST {
            return shortest;
        }
        let period = (f64::from(self.0) / 2.0).exp2() / 1000.0;
        Duration::from_secs_f64((2.0 * shortest.as_secs_f64() * period).sqrt()).min(longest).max(shortest)
    }
}

#[cfg(test)]
mod simulation;
