//! Going through the items of a queue or a crawl, to show them or to delete them.

use std::ops::Bound;

use super::Turn;
use super::queues::Queues;
use super::rows::{ItemId, ItemRow, QueueNumber, queue_key};
use super::table::{Span, Table, Write};
use super::types::{Item, QueueName};
use crate::error::Result;
use crate::stats::Counter;

/// A page has at most twice as many items, and at most as many queues.
const PAGE_ITEMS: usize = if cfg!(test) { 3 } else { 256 };

/// A way through the items of a queue or a crawl, page by page. Other calls may come between two pages, and an item that
/// is there throughout is met exactly once.
#[derive(Clone, Debug)]
pub struct Listing {
    of: QueueName,
    position: Position,
}

#[derive(Clone, Debug, PartialEq)]
enum Position {
    Start,
    /// After this item of the queue with this key.
    Within(String, ItemId),
    /// After the queue with this key.
    After(String),
    End,
}

impl Listing {
    /// Through `queue`, or through its whole crawl if its key is empty.
    pub fn of(queue: QueueName) -> Self {
        Self { of: queue, position: Position::Start }
    }

    /// Whether there are no more pages. A page may be empty before that.
    pub fn has_ended(&self) -> bool {
        self.position == Position::End
    }
}

pub(super) struct Page {
    rows: Vec<(ItemId, ItemRow)>,
    /// The queues whose last item has been met.
    ended_queues: Vec<QueueNumber>,
    /// The listing from after this page.
    pub rest: Listing,
}

impl Page {
    pub fn read(table: &mut dyn Table, queues: &Queues, listing: &Listing) -> Result<Self> {
        let mut page = Self { rows: Vec::new(), ended_queues: Vec::new(), rest: listing.clone() };
        let spans = next_spans(queues, listing);
        if spans.is_empty() {
            page.rest.position = Position::End;
        }
        for (span, rows) in spans.iter().zip(table.read(&spans)?) {
            let queue = span.first.queue();
            let key = queues.get(queue).row.name.key.clone();
            for row in &rows {
                page.rows.push((ItemId::of(row.key), ItemRow::decode(&row.value).ok_or_else(|| table.damaged())?));
            }
            if let Some(last) = rows.get(PAGE_ITEMS - 1) {
                page.rest.position = Position::Within(key, ItemId::of(last.key));
                break;
            }
            page.ended_queues.push(queue);
            page.rest.position = Position::After(key);
        }
        Ok(page)
    }

    pub fn into_items(self, queues: &Queues) -> Vec<Item> {
        self.rows.into_iter().map(|(id, row)| row.into_item(&queues.get(id.queue).row.name)).collect()
    }
}

/// A span for each of the next queues, until they have enough items for a page.
fn next_spans(queues: &Queues, listing: &Listing) -> Vec<Span> {
    let start = match &listing.position {
        Position::Start => Bound::Unbounded,
        Position::Within(key, _) => Bound::Included(key.as_str()),
        Position::After(key) => Bound::Excluded(key.as_str()),
        Position::End => return Vec::new(),
    };
    let mut spans = Vec::new();
    let mut items = 0;
    for (number, queue) in queues.select(&listing.of, start).take(PAGE_ITEMS) {
        let fingerprint = match &listing.position {
            Position::Within(_, last) if last.queue == number => last.fingerprint.saturating_add(1),
            _ => 0,
        };
        let first = ItemId { queue: number, fingerprint };
        let last = ItemId { queue: number, fingerprint: u128::MAX };
        spans.push(Span { first: first.key(), last: last.key(), most: PAGE_ITEMS });
        items += queue.items();
        if items >= PAGE_ITEMS as u64 {
            break;
        }
    }
    spans
}

/// Each method takes the next page of a listing, and also returns the rest of that.
impl Turn<'_> {
    pub fn list(&mut self, listing: &Listing) -> Result<(Vec<Item>, Listing)> {
        let page = Page::read(self.store, self.queues, listing)?;
        let rest = page.rest.clone();
        Ok((page.into_items(self.queues), rest))
    }

    /// Deletes the items that were created by the date `until`, and tells how many.
    pub fn purge(&mut self, listing: &Listing, until: u64) -> Result<(u64, Listing)> {
        let mut page = Page::read(self.store, self.queues, listing)?;
        page.rows.retain(|(_, row)| row.created <= until);
        self.delete_items(&page.rows);
        Ok((page.rows.len() as u64, page.rest))
    }

    /// Deletes the items, and tells how many. A queue that this leaves empty is deleted too, with its rules.
    pub fn delete(&mut self, listing: &Listing) -> Result<(u64, Listing)> {
        let page = Page::read(self.store, self.queues, listing)?;
        self.delete_items(&page.rows);
        for &number in &page.ended_queues {
            if self.queues.get(number).items() == 0 {
                self.queues.remove(number);
                self.changed_queues.remove(&number);
                self.writes.push(Write::delete(queue_key(number)));
            }
        }
        if page.rest.has_ended() && listing.of.key.is_empty() {
            self.set_crawl_delay(&listing.of.crawl, None);
        }
        Ok((page.rows.len() as u64, page.rest))
    }

    fn delete_items(&mut self, rows: &[(ItemId, ItemRow)]) {
        for (id, row) in rows {
            self.take_out(*id, row);
            self.change_queue(id.queue).row.has_lost_items = true;
            self.counts.add(Counter::Deleted, row.place.is_some().into());
            self.counts.add(Counter::Forgotten, 1);
            self.writes.push(Write::delete(id.key()));
        }
    }
}
