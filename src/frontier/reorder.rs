//! Giving the pending URLs their bands again, when `--prefer` or `--defer` have changed.
//!
//! Every URL of a queue is taken from the head of its band and put at the back of its new one. Each such move leaves the
//! frontier whole, and the new patterns are stored last, so after a kill the next run simply sorts again.

use std::collections::VecDeque;

use super::Core;
use super::entry::Entry;
use super::step::{Action, Move, Step};
use super::time::Time;
use crate::error::Result;
use crate::policy::Band;
use crate::stats::Counts;

const SORTED_BANDS: [Band; 3] = [Band::Preferred, Band::Normal, Band::Deferred];

/// The URLs that a band had when its queue's sorting began, and that have not been moved.
struct Unmoved {
    band: Band,
    count: u64,
    /// The first of them.
    read: VecDeque<Entry>,
}

impl Unmoved {
    fn needs_reading(&self) -> bool {
        self.count > 0 && self.read.is_empty()
    }
}

impl Core {
    pub(super) fn reorder(&mut self) -> Result<()> {
        if self.store.order()? == self.order.patterns {
            return Ok(());
        }
        let mut has_sorted_all = true;
        for queue in self.store.queues_with_urls()? {
            if self.has_misplaced_url(&queue)? {
                has_sorted_all &= self.sort(&queue)?;
            }
        }
        if has_sorted_all {
            self.store.apply(Step::new(Action::Order(&self.order.patterns), Counts::default(), Time::now()))?;
        }
        Ok(())
    }

    fn has_misplaced_url(&mut self, queue: &str) -> Result<bool> {
        for band in SORTED_BANDS {
            let mut cursor = Some(0);
            while let Some(start) = cursor {
                let page = self.store.read_band(queue, band, start)?;
                if page.entries.iter().any(|entry| self.order.band_of(&entry.url) != band) {
                    return Ok(true);
                }
                cursor = page.next;
            }
        }
        Ok(false)
    }

    /// False if another worker has got in the way.
    fn sort(&mut self, queue: &str) -> Result<bool> {
        let mut bands = Vec::new();
        for band in SORTED_BANDS {
            bands.push(Unmoved { band, count: self.store.read_band(queue, band, 0)?.length, read: VecDeque::new() });
        }
        loop {
            for unmoved in bands.iter_mut().filter(|unmoved| unmoved.needs_reading()) {
                let entries = self.store.read_band(queue, unmoved.band, 0)?.entries;
                unmoved.read.extend(entries.into_iter().take(unmoved.count as usize));
            }
            let moves = self.next_moves(&mut bands);
            if moves.is_empty() {
                return Ok(true);
            } else if !self.store.move_urls(queue, moves)? {
                return Ok(false);
            }
        }
    }

    /// Merges the bands, breadth first, until one of them has to be read further.
    fn next_moves(&self, bands: &mut [Unmoved]) -> Vec<Move> {
        let mut moves = Vec::new();
        while !bands.iter().any(Unmoved::needs_reading) {
            let with_urls = bands.iter_mut().filter(|unmoved| !unmoved.read.is_empty());
            let Some(first) = with_urls.min_by_key(|unmoved| (unmoved.read[0].ticket.depth, unmoved.read[0].ticket.id))
            else {
                break;
            };
            first.count -= 1;
            moves.extend(first.read.pop_front().map(|entry| Move { to: self.order.band_of(&entry.url), entry }));
        }
        moves
    }
}
