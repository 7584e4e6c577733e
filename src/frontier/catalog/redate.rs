//! Giving the present date to items that were discovered while the clock was ahead.
//!
//! A discovered item is due at once, so it is filed in its agenda under the date of its discovery. If the clock then goes
//! back, that date is in the future, among the dates that clients have chosen. The two are told apart by the item's row,
//! in which only a discovery has the same date as its creation. A queue's row has the date of its latest discovery,
//! which tells whether to look, and how far.

use super::Turn;
use super::lease::{BYTES_BESIDE_TEXT, ROWS_PER_READ};
use super::put::read_items;
use super::rows::{ItemId, ItemRow, LeaseRow, Place, QueueNumber, encode};
use super::table::{Span, Write};
use crate::error::Result;

/// A turn ends once it has read this much, so that other calls never wait long.
const MAX_BYTES: usize = if cfg!(test) { 4096 } else { 4 << 20 };
/// Each queue takes its own round trips to Redis, and counts as this much for them.
const BYTES_PER_QUEUE: usize = MAX_BYTES / 256;

impl Turn<'_> {
    /// Whether some queue may have items that were discovered in the future.
    pub fn needs_redating(&self) -> bool {
        !self.queues.to_redate.is_empty()
    }

    /// Does a part of that work. A turn cannot read its own writes, so this one must not lease as well.
    pub fn redate_some(&mut self) -> Result<()> {
        let mut bytes = 0;
        while bytes < MAX_BYTES
            && let Some((queue, from)) = self.queues.to_redate.pop_first()
        {
            bytes += BYTES_PER_QUEUE + self.redate_in(queue, from)?;
        }
        Ok(())
    }

    /// Looks at the next items of the queue's agenda, from the place `from` on. Tells how many bytes they had.
    fn redate_in(&mut self, queue: QueueNumber, from: Place) -> Result<usize> {
        let present = self.queues.now.wall.seconds();
        let first = from.max(Place { date: present + 1, serial: 0 });
        let last = Place { date: self.queues.get(queue).row.last_discovery, serial: u64::MAX };
        if first > last {
            return Ok(0);
        }
        let span = Span { first: first.key(queue), last: last.key(queue), most: ROWS_PER_READ };
        let agenda = self.store.read(&[span])?.remove(0);
        let ids: Option<Vec<_>> = agenda.iter().map(ItemId::in_agenda).collect();
        let ids = ids.ok_or_else(|| self.store.damaged())?;

        let mut bytes = 0;
        for (&id, row) in ids.iter().zip(read_items(self.store, &ids)?) {
            let row = row.ok_or_else(|| self.store.damaged())?;
            bytes += BYTES_BESIDE_TEXT + row.url.len() + row.metadata.len();
            if row.place.is_some_and(|place| place.date == row.created) {
                self.redate_item(id, row, present);
            }
        }
        // Leased items may have moved too, which a bookmark does not expect.
        self.change_queue(queue).bookmark = Default::default();
        match agenda.get(ROWS_PER_READ - 1) {
            Some(last_read) => _ = self.queues.to_redate.insert(queue, Place::of(last_read.key).next()),
            None => self.change_queue(queue).row.last_discovery = present,
        }
        Ok(bytes)
    }

    /// The item keeps its lease, if it has one.
    fn redate_item(&mut self, id: ItemId, row: ItemRow, date: u64) {
        let lease = self.queues.end_lease(id);
        self.take_out(id, &row);
        let place = self.add_to_agenda(id, date);
        self.writes.push(Write::replace(id.key(), encode(&ItemRow { created: date, place: Some(place), ..row })));
        if let Some(mut lease) = lease {
            lease.row = LeaseRow { until: self.queues.now.to_wall(lease.end), place, ..lease.row };
            self.writes.push(Write::replace(id.lease_key(), encode(&lease.row)));
            self.queues.start_lease(id, lease);
        }
    }
}
