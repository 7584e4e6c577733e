//! How far a queue's agenda has been read, so that a lease need not pass over all that went before.
//!
//! Every pending item before the bookmark is leased, or is one of the few *stragglers*. None after it is earlier than
//! `next_date`. A new bookmark is at the very start, which is true of any agenda.

use std::collections::BTreeMap;

use super::rows::Place;

/// With more stragglers than this, the bookmark goes back to the first of them.
const MAX_STRAGGLERS: usize = if cfg!(test) { 2 } else { 256 };

#[derive(Default)]
pub(super) struct Bookmark {
    /// The first place that has not been read.
    pub place: Place,
    pub next_date: u64,
    /// The fingerprints of items that were put before the bookmark, or whose leases have run out.
    pub stragglers: BTreeMap<Place, u128>,
}

impl Bookmark {
    /// The item at `place` has begun to wait.
    pub fn add(&mut self, place: Place, fingerprint: u128) {
        if place >= self.place {
            self.next_date = self.next_date.min(place.date);
            return;
        }
        self.stragglers.insert(place, fingerprint);
        if self.stragglers.len() > MAX_STRAGGLERS
            && let Some((first, _)) = self.stragglers.pop_first()
        {
            *self = Self { place: first, next_date: first.date, stragglers: BTreeMap::new() };
        }
    }

    /// The item at `place`, which was the first to wait, has been leased.
    pub fn pass(&mut self, place: Place) {
        if self.stragglers.remove(&place).is_none() {
            self.place = place.next();
        }
    }

    /// No item that waits is earlier than this.
    pub fn first_date(&self) -> u64 {
        self.stragglers.keys().next().map_or(self.next_date, |place| place.date)
    }
}
