//! Which stretches of a queue's agenda are still to be read, so that a lease need not pass over all that went before.
//!
//! Every pending item that is not leased lies after the bookmark, or in one of a few *earlier stretches*. None after the
//! bookmark is earlier than `next_date`. A new bookmark is at the very start, which is true of any agenda.

use super::rows::Place;

/// With this many, a stretch grows in place of a new one.
const MAX_STRETCHES: usize = if cfg!(test) { 2 } else { 64 };

/// Both of its ends are included.
#[derive(Clone, Copy)]
pub(super) struct Stretch {
    pub first: Place,
    pub last: Place,
}

#[derive(Default)]
pub(super) struct Bookmark {
    /// The first place that has not been read.
    place: Place,
    pub next_date: u64,
    /// In order. They hold the items that were put before the bookmark, or whose leases have run out.
    earlier: Vec<Stretch>,
}

impl Bookmark {
    /// The item at `place` has begun to wait.
    pub fn add(&mut self, place: Place) {
        if place >= self.place {
            self.next_date = self.next_date.min(place.date);
            return;
        }
        let is_crowded = self.earlier.len() >= MAX_STRETCHES;
        let after = self.earlier.partition_point(|stretch| stretch.first <= place);
        match self.earlier[..after].last_mut() {
            // The items of one date follow each other in the order of their putting, with little between them.
            Some(before) if before.last.date >= place.date || is_crowded => before.last = before.last.max(place),
            None if is_crowded => self.earlier[0].first = place,
            _ => self.earlier.insert(after, Stretch { first: place, last: place }),
        }
    }

    /// The first stretch that may have items which wait and are due. No item that is due comes after `last_due`.
    pub fn first_unread(&self, last_due: Place) -> Option<Stretch> {
        let rest = Stretch { first: self.place, last: last_due };
        self.earlier.first().copied().or(Some(rest).filter(|_| self.next_date <= last_due.date))
    }

    /// The first unread stretch has no more items that wait, up to and including `place`.
    pub fn pass(&mut self, place: Place) {
        match self.earlier.first_mut() {
            Some(stretch) if place < stretch.last => stretch.first = place.next(),
            Some(_) => _ = self.earlier.remove(0),
            None => self.place = self.place.max(place.next()),
        }
    }

    pub fn has_earlier_stretches(&self) -> bool {
        !self.earlier.is_empty()
    }

    /// No item that waits is earlier than this.
    pub fn first_date(&self) -> u64 {
        self.earlier.first().map_or(self.next_date, |stretch| stretch.first.date)
    }
}
