//! Putting: which URLs are new, and what a change does to an item, its agenda and the counts.

use foldhash::HashMap;

use super::Turn;
use super::identity::Identity;
use super::rows::{ItemId, ItemRow, Place, decode, encode};
use super::table::{FilterAnswer, Table, Write};
use super::types::{Change, Item, Put, PutOutcome, QueueName, Rejection};
use crate::error::Result;
use crate::frontier::MAX_METADATA_BYTES;
use crate::stats::{Counter, Via};

/// A put that the catalog can take.
struct Accepted<'a> {
    put: &'a Put,
    /// Its place among the puts.
    index: usize,
    id: ItemId,
    identity: Identity<'a>,
}

/// The row of each item, if it has one.
pub(super) fn read_items(table: &mut dyn Table, items: &[ItemId]) -> Result<Vec<Option<ItemRow>>> {
    let keys: Vec<_> = items.iter().map(|item| item.key()).collect();
    let mut rows = Vec::with_capacity(items.len());
    for value in table.get(&keys)? {
        rows.push(value.map(|value| decode(&value).ok_or_else(|| table.damaged())).transpose()?);
    }
    Ok(rows)
}

impl Change {
    fn is_discovery(self) -> bool {
        matches!(self, Self::Discover | Self::DiscoverFor(_))
    }
}

impl Turn<'_> {
    pub fn put(&mut self, puts: &[Put]) -> Result<Vec<PutOutcome>> {
        let mut outcomes = vec![PutOutcome::Stored; puts.len()];
        let mut accepted_puts = Vec::with_capacity(puts.len());
        for (index, put) in puts.iter().enumerate() {
            match self.accept(put, index) {
                Ok(accepted) => accepted_puts.push(accepted),
                Err(rejection) => {
                    outcomes[index] = PutOutcome::Rejected(rejection);
                    self.counts.add(Counter::Rejected, 1);
                }
            }
        }
        let keys: Vec<_> = accepted_puts.iter().map(|accepted| accepted.id.key()).collect();
        let answers = self.store.table().test_and_mark(&keys)?;
        let mut rows = self.read_needed_rows(&accepted_puts, &answers)?;

        for (accepted, answer) in accepted_puts.iter().zip(answers) {
            let row = rows.get_mut(&accepted.id);
            let exists = row.as_ref().map_or(answer == FilterAnswer::Seen, |row| row.is_some());
            let is_discovery = accepted.put.change.is_discovery();
            if is_discovery || !exists {
                self.count_checked(&accepted.identity, exists);
            }
            match row {
                _ if is_discovery && exists => outcomes[accepted.index] = PutOutcome::Duplicate,
                // A later put may be for the same item.
                Some(row) => *row = Some(self.store_item(accepted, row.take())),
                None => _ = self.store_item(accepted, None),
            }
        }
        Ok(outcomes)
    }

    pub fn find(&mut self, queue: &QueueName, url: &str) -> Result<Option<Item>> {
        let Ok(identity) = self.identify(url) else { return Ok(None) };
        let Some(number) = self.queues.find(&queue.crawl, identity.queue_key(&queue.key)) else { return Ok(None) };
        let row = read_items(self.store.table(), &[ItemId::new(number, identity.fingerprint)])?.remove(0);
        Ok(row.map(|row| row.into_item(&self.queues.get(number).row.name)))
    }

    fn identify<'a>(&self, url: &'a str) -> Result<Identity<'a>, Rejection> {
        Identity::of(url, self.queues.settings.keys, &self.store.keys().current)
    }

    fn accept<'a>(&mut self, put: &'a Put, index: usize) -> Result<Accepted<'a>, Rejection> {
        let identity = self.identify(&put.url)?;
        let key = identity.queue_key(&put.queue.key);
        if key.is_empty() {
            return Err(Rejection::NoQueue);
        } else if put.queue.is_too_long() || key.len() > QueueName::MAX_BYTES {
            return Err(Rejection::NameTooLong);
        } else if put.metadata.len() > MAX_METADATA_BYTES {
            return Err(Rejection::MetadataTooLong);
        }
        let id = ItemId::new(self.find_or_add_queue(&put.queue.crawl, key), identity.fingerprint);
        Ok(Accepted { put, index, id, identity })
    }

    /// The rows of the items for which the filter's answer is not enough. For most discoveries it is.
    fn read_needed_rows(
        &mut self,
        accepted_puts: &[Accepted],
        answers: &[FilterAnswer],
    ) -> Result<HashMap<ItemId, Option<ItemRow>>> {
        let mut needed = Vec::new();
        for (accepted, answer) in accepted_puts.iter().zip(answers) {
            let is_needed = match answer {
                FilterAnswer::New => false,
                FilterAnswer::Seen => {
                    !accepted.put.change.is_discovery() || self.queues.get(accepted.id.queue).row.has_lost_items
                }
                FilterAnswer::Unknown => true,
            };
            if is_needed {
                needed.push(accepted.id);
            }
        }
        needed.sort_unstable();
        needed.dedup();
        let rows = read_items(self.store.table(), &needed)?;
        Ok(needed.into_iter().zip(rows).collect())
    }

    fn count_checked(&mut self, identity: &Identity, is_duplicate: bool) {
        for rule in identity.rewrites.iter() {
            self.counts.add(Counter::Rewritten(rule), 1);
        }
        self.counts.add(if is_duplicate { Counter::Duplicate(Via::Link) } else { Counter::New(Via::Link) }, 1);
        if is_duplicate && let Some(url) = &identity.web_url {
            self.store.repeats().count(identity.fingerprint, 1, url);
        }
    }

    /// Makes the change of a put to its item, which was `old`. Returns the item's new row.
    fn store_item(&mut self, &Accepted { put, id, .. }: &Accepted, old: Option<ItemRow>) -> ItemRow {
        let now = self.queues.now.wall.seconds();
        let date = match put.change {
            Change::Discover => Some(now),
            Change::DiscoverFor(date) | Change::Schedule(date) => Some(date),
            Change::Complete => None,
        };
        let was_pending = old.as_ref().map(|old| old.place.is_some());
        match (was_pending, date) {
            (None | Some(true), None) => self.counts.add(Counter::Fetched, 1),
            (Some(true), Some(_)) => self.counts.add(Counter::Rescheduled, 1),
            (Some(false), Some(_)) => self.counts.add(Counter::Reopened, 1),
            (None, Some(_)) | (Some(false), None) => {}
        }

        let is_new = old.is_none();
        let mut row = match old {
            Some(old) => {
                self.take_out(id, &old);
                old
            }
            None => ItemRow { created: now, place: None, url: put.url.clone(), metadata: Vec::new() },
        };
        row.metadata.clone_from(&put.metadata);
        row.place = date.map(|date| self.add_to_agenda(id, date));
        let queue = &mut self.change_queue(id.queue).row;
        queue.has_had_urls = true;
        if put.change == Change::Discover {
            queue.last_discovery = queue.last_discovery.max(now);
        }
        queue.completed += u64::from(date.is_none());
        self.writes.push(Write { key: id.key(), value: Some(encode(&row)), is_new });
        row
    }

    pub(super) fn add_to_agenda(&mut self, id: ItemId, date: u64) -> Place {
        let place = Place { date, serial: self.queues.settings.next_serial };
        self.queues.settings.next_serial += 1;
        self.has_changed_settings = true;
        self.writes.push(Write::add(place.key(id.queue), id.fingerprint.to_be_bytes().into()));
        self.counts.add(Counter::Pending, 1);
        let queue = self.change_queue(id.queue);
        queue.row.pending += 1;
        queue.bookmark.add(place, id.fingerprint);
        place
    }

    /// Takes an item out of its agenda and its queue's counts, and ends its lease. Its own `row` is left to the caller.
    pub(super) fn take_out(&mut self, id: ItemId, row: &ItemRow) {
        let queue = self.change_queue(id.queue);
        let Some(place) = row.place else {
            queue.row.completed = queue.row.completed.saturating_sub(1);
            return;
        };
        queue.row.pending = queue.row.pending.saturating_sub(1);
        queue.bookmark.stragglers.remove(&place);
        self.counts.add(Counter::Pending, -1);
        self.writes.push(Write::delete(place.key(id.queue)));
        if self.queues.end_lease(id).is_some() {
            self.writes.push(Write::delete(id.lease_key()));
        }
    }
}
