//! Leasing: which queues have their turn, and which of their items are due.

use std::time::Duration;

use foldhash::HashSet;

use super::Turn;
use super::put::read_items;
use super::queues::ItemLease;
use super::rows::{ItemId, LeaseRow, Place, QueueNumber, encode};
use super::table::{Span, Write};
use super::types::{Item, LeaseLimits};
use crate::error::Result;

/// A call ends once it has leased this much, in which each item counts with [`BYTES_BESIDE_TEXT`].
const MAX_BYTES: usize = 64 << 20;
pub(super) const BYTES_BESIDE_TEXT: usize = 256;
const MAX_ITEMS: usize = MAX_BYTES / BYTES_BESIDE_TEXT;
/// About so many rows are asked for at once.
pub(super) const ROWS_PER_READ: usize = if cfg!(test) { 8 } else { 256 };

/// What a call has leased so far.
#[derive(Default)]
struct Leased {
    items: Vec<Item>,
    queues: HashSet<QueueNumber>,
    bytes: usize,
}

impl Turn<'_> {
    pub fn lease(&mut self, limits: &LeaseLimits) -> Result<Vec<Item>> {
        let mut leased = Leased::default();
        while !self.queues.settings.is_paused && leased.bytes < MAX_BYTES {
            let urls = limits.urls - leased.items.len();
            let ready = self.ready_queues(limits, &leased, urls.min(limits.queues - leased.queues.len()));
            if ready.is_empty() {
                break;
            }
            let share = limits.urls_per_queue.min(urls / ready.len()).min(MAX_ITEMS);
            let mut rest = &ready[..];
            while !rest.is_empty() && leased.bytes < MAX_BYTES {
                let (group, later) = rest.split_at(self.group_length(rest, share));
                let due = self.due_items(group, share)?;
                self.lease_items(&due, limits.duration, &mut leased)?;
                rest = later;
            }
        }
        Ok(leased.items)
    }

    /// Ends the leases whose time has run out. Their items keep their places.
    pub(super) fn expire_leases(&mut self) {
        while let Some(id) = self.queues.first_expired_lease()
            && let Some(lease) = self.queues.end_lease(id)
        {
            self.writes.push(Write::delete(id.lease_key()));
            self.change_queue(id.queue).bookmark.add(lease.row.place, id.fingerprint);
            self.queues.line_up(id.queue);
        }
    }

    /// The `most` queues that have waited longest, of those that may give URLs and have given none in this turn.
    fn ready_queues(&self, limits: &LeaseLimits, leased: &Leased, most: usize) -> Vec<QueueNumber> {
        let now = self.queues.now.wall;
        let may_give = |&(ready_at, number): &(_, QueueNumber)| {
            let has_room = self.queues.get(number).leased < limits.urls_per_queue as u64;
            ready_at <= now && has_room && !leased.queues.contains(&number)
        };
        let mut ready = Vec::new();
        for (name, crawl) in &self.queues.crawls {
            if limits.crawl.as_ref().is_some_and(|wanted| wanted != name) {
                continue;
            }
            if let Some(key) = &limits.key {
                let in_line = |number| Some((self.queues.get(number).ready_at?, number));
                ready.extend(self.queues.find(name, key).and_then(in_line).filter(may_give));
            } else {
                let due = crawl.line.range(..=(now, QueueNumber::MAX)).copied();
                ready.extend(due.filter(may_give).take(most));
            }
        }
        ready.sort_unstable();
        ready.into_iter().take(most).map(|(_, number)| number).collect()
    }

    /// The most items that the queue gives, if it may give `share`.
    fn share_of(&self, queue: QueueNumber, share: usize) -> usize {
        self.queues.get(queue).leasable().min(share as u64) as usize
    }

    /// How many of the first `queues` are read together.
    fn group_length(&self, queues: &[QueueNumber], share: usize) -> usize {
        let mut rows = 0;
        let is_last = |&queue: &QueueNumber| {
            rows += self.share_of(queue, share);
            rows >= ROWS_PER_READ
        };
        queues.iter().position(is_last).map_or(queues.len(), |last| last + 1)
    }

    fn lease_items(&mut self, due: &[ItemId], duration: Duration, leased: &mut Leased) -> Result<()> {
        for ids in due.chunks(ROWS_PER_READ) {
            if leased.bytes >= MAX_BYTES {
                break;
            }
            for (&id, row) in ids.iter().zip(read_items(self.store.table(), ids)?) {
                let Some((place, row)) = row.and_then(|row| Some((row.place?, row))) else {
                    return Err(self.store.table().damaged());
                };
                let now = self.queues.now;
                let lease = LeaseRow { until: now.wall + duration, place, length: Some(duration) };
                self.queues.start_lease(id, ItemLease { row: lease, end: now.monotonic + duration });
                self.writes.push(Write::add(id.lease_key(), encode(&lease)));
                let queue = self.change_queue(id.queue);
                queue.bookmark.pass(place);
                queue.row.served_at = now.wall;
                queue.delay_start = Some(now.monotonic);
                leased.queues.insert(id.queue);
                leased.bytes += BYTES_BESIDE_TEXT + row.url.len() + row.metadata.len();
                leased.items.push(row.into_item(&queue.row.name));
            }
        }
        Ok(())
    }

    /// Each queue's share of its items that are due and not leased, the earliest first.
    fn due_items(&mut self, group: &[QueueNumber], share: usize) -> Result<Vec<ItemId>> {
        let last_due = Place { date: self.queues.now.wall.seconds(), serial: u64::MAX };
        let span_of = |&number: &QueueNumber| {
            let queue = self.queues.get(number);
            // After the bookmark has gone back, it meets the leased items again.
            let most = self.share_of(number, share) + queue.leased as usize;
            Span { first: queue.bookmark.place.key(number), last: last_due.key(number), most }
        };
        let spans: Vec<_> = group.iter().map(span_of).collect();

        let mut due = Vec::new();
        let mut idle = Vec::new();
        for (&queue, rows) in group.iter().zip(self.store.table().read(&spans)?) {
            let stragglers = self.queues.get(queue).bookmark.stragglers.values();
            let mut ids: Vec<_> = stragglers.map(|&fingerprint| ItemId { queue, fingerprint }).collect();
            for row in &rows {
                ids.push(ItemId::in_agenda(row).ok_or_else(|| self.store.table().damaged())?);
            }
            let before = due.len();
            due.extend(ids.into_iter().filter(|&id| !self.queues.is_leased(id)).take(self.share_of(queue, share)));
            if due.len() == before {
                idle.push(queue);
            }
        }
        self.wait_for_next_dates(&idle)?;
        Ok(due)
    }

    /// Sends `queues`, which have nothing due, to the place in line of their next date.
    fn wait_for_next_dates(&mut self, queues: &[QueueNumber]) -> Result<()> {
        let first = Place { date: self.queues.now.wall.seconds() + 1, serial: 0 };
        let last = Place { date: u64::MAX, serial: u64::MAX };
        let spans: Vec<_> =
            queues.iter().map(|&queue| Span { first: first.key(queue), last: last.key(queue), most: 1 }).collect();
        for (&queue, rows) in queues.iter().zip(self.store.table().read(&spans)?) {
            let next = rows.first().map_or(last, |row| Place::of(row.key));
            self.queues.get_mut(queue).bookmark.next_date = next.date;
            self.queues.line_up(queue);
        }
        Ok(())
    }
}
