//! Leasing: which queues have their turn, and which of their items are due.
//!
//! A call chooses its queues, and then goes round them. In each *round* every queue may give an equal share of what is
//! still wanted, so those that have much make up for those that have little. A large call takes several turns, and
//! other calls can come between them.

use std::collections::VecDeque;

use foldhash::HashSet;

use super::Turn;
use super::agenda::Stretch;
use super::put::read_items;
use super::queues::ItemLease;
use super::rows::{ItemId, LeaseRow, Place, QueueNumber, encode};
use super::table::{Row, Span, Write};
use super::types::{Item, LeaseLimits};
use crate::error::Result;
use crate::frontier::Time;

/// A call ends once it has leased about this much, in which each item counts with [`BYTES_BESIDE_TEXT`].
const MAX_BYTES: usize = 64 << 20;
pub(super) const BYTES_BESIDE_TEXT: usize = 256;
const MAX_ITEMS: usize = MAX_BYTES / BYTES_BESIDE_TEXT;
/// About so many rows are asked for at once.
pub(super) const ROWS_PER_READ: usize = if cfg!(test) { 8 } else { 256 };
const READS_PER_TURN: usize = if cfg!(test) { 16 } else { 4 };

/// A call for leases, and how far it has come.
#[derive(Clone)]
pub(crate) struct Leasing {
    limits: LeaseLimits,
    /// The queues that are still to be asked in this round, and those that may have more for the next.
    this_round: VecDeque<Source>,
    next_round: Vec<Source>,
    /// The most that a queue gives in this round.
    share: usize,
    /// The queues that have given URLs.
    served: HashSet<QueueNumber>,
    urls_left: usize,
    bytes: usize,
    /// When its first leases run out, on the monotonic clock. Were it to go on then, it would give those URLs again.
    deadline: Option<Time>,
    has_ended: bool,
}

/// A queue, and the most that it may give.
#[derive(Clone, Copy)]
struct Source {
    queue: QueueNumber,
    most: usize,
}

/// What is asked of a queue in one round.
struct Draw {
    source: Source,
    wanted: usize,
    /// The part of its agenda to read, and how many rows of it.
    stretch: Stretch,
    rows: usize,
}

impl Leasing {
    pub fn new(limits: LeaseLimits) -> Self {
        Self {
            this_round: VecDeque::new(),
            next_round: Vec::new(),
            share: 0,
            served: HashSet::default(),
            urls_left: limits.urls.min(MAX_ITEMS),
            bytes: 0,
            deadline: None,
            has_ended: false,
            limits,
        }
    }

    pub fn has_begun(&self) -> bool {
        self.deadline.is_some()
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended
    }
}

impl Turn<'_> {
    /// The next leases of a call, and the rest of that.
    pub fn lease(&mut self, call: &Leasing) -> Result<(Vec<Item>, Leasing)> {
        let mut call = call.clone();
        let mut items = Vec::new();
        let now = self.queues.now.monotonic;
        call.has_ended = self.queues.settings.is_paused || call.deadline.is_some_and(|deadline| deadline <= now);
        call.deadline.get_or_insert(now + call.limits.duration);
        for _ in 0..READS_PER_TURN {
            if call.this_round.is_empty() && !call.has_ended {
                self.begin_round(&mut call);
            }
            if call.has_ended {
                break;
            }
            let draws = self.next_draws(&mut call);
            let due = self.draw(&draws, &mut call)?;
            self.lease_items(&due, &mut call, &mut items)?;
            call.has_ended = call.urls_left == 0 || call.bytes >= MAX_BYTES;
        }
        Ok((items, call))
    }

    /// Ends the leases whose time has run out. Their items keep their places.
    pub(super) fn expire_leases(&mut self) {
        while let Some(id) = self.queues.first_expired_lease()
            && let Some(lease) = self.queues.end_lease(id)
        {
            self.writes.push(Write::delete(id.lease_key()));
            self.change_queue(id.queue).bookmark.add(lease.row.place);
            self.queues.line_up(id.queue);
        }
    }

    /// Once the queues that were chosen have no more, others are chosen.
    fn begin_round(&self, call: &mut Leasing) {
        call.this_round = if call.next_round.is_empty() {
            self.choose_queues(call)
        } else {
            std::mem::take(&mut call.next_round).into()
        };
        call.share = (call.urls_left / call.this_round.len().max(1)).clamp(1, ROWS_PER_READ);
        call.has_ended = call.this_round.is_empty();
    }

    /// The queues that have waited longest, of those that may give URLs and have given none in this call.
    fn choose_queues(&self, Leasing { limits, served, urls_left, .. }: &Leasing) -> VecDeque<Source> {
        let as_source = |number| {
            let queue = self.queues.get(number);
            let own_limit = limits.urls_by_key.get(&queue.row.name.key).copied();
            let most = limits.urls_per_queue.min(own_limit.unwrap_or(usize::MAX));
            let has_room = most > 0 && queue.leased < limits.urls_per_queue as u64;
            (has_room && !served.contains(&number)).then_some(Source { queue: number, most })
        };
        let ready = self.queues.ready(limits.crawl.as_deref(), limits.key.as_deref());
        ready.filter_map(as_source).take((limits.queues - served.len()).min(*urls_left)).collect()
    }

    /// Takes the next queues out of the round, as many as are read together.
    fn next_draws(&self, call: &mut Leasing) -> Vec<Draw> {
        let last_due = self.last_due();
        let mut draws = Vec::new();
        let mut urls_left = call.urls_left;
        let mut all_rows = 0;
        while all_rows < ROWS_PER_READ
            && urls_left > 0
            && let Some(source) = call.this_round.pop_front()
        {
            // Since it was chosen, another call may have deleted it, or begun its delay.
            let Some(queue) = self.queues.try_get(source.queue) else { continue };
            let is_ready = queue.ready_at.is_some_and(|time| time <= self.queues.now.wall);
            let wanted = call.share.min(source.most).min(urls_left).min(queue.leasable() as usize);
            if let Some(stretch) = queue.bookmark.first_unread(last_due)
                && wanted > 0
                && (is_ready || call.served.contains(&source.queue))
            {
                // A bookmark that has gone back meets the leased items again.
                let rows = wanted + (queue.leased as usize).min(ROWS_PER_READ);
                draws.push(Draw { source, wanted, stretch, rows });
                urls_left -= wanted;
                all_rows += rows;
            }
        }
        draws
    }

    /// No item that is due has a later place.
    fn last_due(&self) -> Place {
        Place { date: self.queues.now.wall.seconds(), serial: self.queues.settings.next_serial.saturating_sub(1) }
    }

    /// The items that the queues give, each queue's in order. Those that may have more go on to the next round.
    fn draw(&mut self, draws: &[Draw], call: &mut Leasing) -> Result<Vec<ItemId>> {
        let span_of = |&Draw { source: Source { queue, .. }, stretch, rows, .. }: &Draw| Span {
            first: stretch.first.key(queue),
            last: stretch.last.key(queue),
            most: rows,
        };
        let spans: Vec<_> = draws.iter().map(span_of).collect();
        let mut due = Vec::new();
        let mut drained = Vec::new();
        for (draw, rows) in draws.iter().zip(self.store.read(&spans)?) {
            let Source { queue, most } = draw.source;
            let (mut ids, last_read) = self.first_unleased(&rows, draw.wanted)?;
            let has_more = ids.len() == draw.wanted || rows.len() == draw.rows;
            let bookmark = &mut self.queues.get_mut(queue).bookmark;
            let is_drained = !has_more && !bookmark.has_earlier_stretches();
            bookmark.pass(if has_more { last_read } else { draw.stretch.last });
            if is_drained {
                drained.push(queue);
            } else if most > ids.len() {
                call.next_round.push(Source { queue, most: most - ids.len() });
            }
            due.append(&mut ids);
        }
        self.find_next_dates(&drained)?;
        for draw in draws {
            self.queues.line_up(draw.source.queue);
        }
        Ok(due)
    }

    /// The first `wanted` items in `rows` of an agenda that are not leased, and the last place that was looked at.
    fn first_unleased(&self, rows: &[Row], wanted: usize) -> Result<(Vec<ItemId>, Place)> {
        let mut ids = Vec::new();
        let mut last_read = Place::default();
        for row in rows {
            if ids.len() == wanted {
                break;
            }
            let id = ItemId::in_agenda(row).ok_or_else(|| self.store.damaged())?;
            last_read = Place::of(row.key);
            if !self.queues.is_leased(id) {
                ids.push(id);
            }
        }
        Ok((ids, last_read))
    }

    /// Notes when `queues`, which have nothing more that is due, next have an item.
    fn find_next_dates(&mut self, queues: &[QueueNumber]) -> Result<()> {
        let first = Place { date: self.queues.now.wall.seconds() + 1, serial: 0 };
        let last = Place { date: u64::MAX, serial: u64::MAX };
        let spans: Vec<_> =
            queues.iter().map(|&queue| Span { first: first.key(queue), last: last.key(queue), most: 1 }).collect();
        for (&queue, rows) in queues.iter().zip(self.store.read(&spans)?) {
            let next = rows.first().map_or(last, |row| Place::of(row.key));
            self.queues.get_mut(queue).bookmark.next_date = next.date;
        }
        Ok(())
    }

    fn lease_items(&mut self, due: &[ItemId], call: &mut Leasing, items: &mut Vec<Item>) -> Result<()> {
        let (now, duration) = (self.queues.now, call.limits.duration);
        for (&id, row) in due.iter().zip(read_items(self.store, due)?) {
            let Some((place, row)) = row.and_then(|row| Some((row.place?, row))) else {
                return Err(self.store.damaged());
            };
            let lease = LeaseRow { until: now.wall + duration, place, length: Some(duration) };
            self.queues.start_lease(id, ItemLease { row: lease, end: now.monotonic + duration });
            self.writes.push(Write::add(id.lease_key(), encode(&lease)));
            let queue = self.change_queue(id.queue);
            queue.row.served_at = now.wall;
            queue.delay_start = Some(now.monotonic);
            call.served.insert(id.queue);
            call.urls_left -= 1;
            call.bytes += BYTES_BESIDE_TEXT + row.url.len() + row.metadata.len();
            items.push(row.into_item(&queue.row.name));
        }
        Ok(())
    }
}
