//! Putting: which URLs are new, and what a change does to an item, its agenda and the counts.

use foldhash::HashMap;

use super::Turn;
use super::identity::Identity;
use super::rows::{ItemId, ItemRow, Place, encode};
use super::spellings::{Meeting, Verdict};
use super::table::{FilterAnswer, Table, Write};
use super::types::{Change, Item, Keys, Put, PutOutcome, QueueName, Rejection};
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
    /// `None` if the item is to keep what it has.
    metadata: Option<&'a [u8]>,
}

/// The row of each item, if it has one.
pub(super) fn read_items(table: &mut dyn Table, items: &[ItemId]) -> Result<Vec<Option<ItemRow>>> {
    let keys: Vec<_> = items.iter().map(|item| item.key()).collect();
    let mut rows = Vec::with_capacity(items.len());
    for value in table.get(&keys)? {
        rows.push(value.map(|value| ItemRow::decode(&value).ok_or_else(|| table.damaged())).transpose()?);
    }
    Ok(rows)
}

impl Change {
    fn is_discovery(self) -> bool {
        matches!(self, Self::Discover | Self::DiscoverFor(_))
    }
}

impl Accepted<'_> {
    fn stored(&self) -> PutOutcome {
        if self.metadata.is_some() { PutOutcome::Stored } else { PutOutcome::StoredWithoutMetadata }
    }
}

impl Turn<'_> {
    /// A store that is full takes only the ends of leases, which add no item.
    pub fn has_room_for(&self, puts: &[Put]) -> bool {
        let ends_lease = |put: &Put| {
            let id = self.identify(&put.url, put.is_exact).ok().and_then(|it| self.id_of(&put.queue, &it));
            !put.change.is_discovery() && id.is_some_and(|id| self.queues.is_leased(id))
        };
        !self.is_store_full || puts.iter().all(ends_lease)
    }

    pub fn put(&mut self, puts: &[Put]) -> Result<Vec<PutOutcome>> {
        let mut outcomes = vec![PutOutcome::Stored; puts.len()];
        let mut accepted_puts = Vec::with_capacity(puts.len());
        for (index, put) in puts.iter().enumerate() {
            match self.accept(put, index, accepted_puts.last()) {
                Ok(accepted) => accepted_puts.push(accepted),
                Err(rejection) => {
                    outcomes[index] = PutOutcome::Rejected(rejection);
                    self.counts.add(Counter::Rejected, 1);
                }
            }
        }
        let keys: Vec<_> = accepted_puts.iter().map(|accepted| accepted.id.key()).collect();
        let answers = self.store.test_and_mark(&keys)?;
        let mut rows = self.read_needed_rows(&accepted_puts, &answers)?;

        for (accepted, answer) in accepted_puts.iter().zip(answers) {
            let row = rows.get_mut(&accepted.id);
            let exists = row.as_ref().map_or(answer == FilterAnswer::Seen, |row| row.is_some());
            let is_discovery = accepted.put.change.is_discovery();
            if is_discovery || !exists {
                self.count_checked(&accepted.identity, exists);
            }
            outcomes[accepted.index] = match row {
                Some(Some(row)) => self.change_item(accepted, row),
                _ if exists => PutOutcome::Duplicate,
                // A later put may be for the same item.
                Some(row) => self.add_item(accepted, row.insert(self.new_row(accepted))),
                None => self.add_item(accepted, &mut self.new_row(accepted)),
            };
        }
        Ok(outcomes)
    }

    /// The item that has the very text of `url`, or else its key.
    pub fn find(&mut self, queue: &QueueName, url: &str) -> Result<Option<Item>> {
        let identities = [true, false].map(|is_exact| self.identify(url, is_exact));
        let ids: Vec<_> = identities.iter().flatten().filter_map(|identity| self.id_of(queue, identity)).collect();
        let found = ids.iter().zip(read_items(self.store, &ids)?).find_map(|(id, row)| Some((id, row?)));
        Ok(found.map(|(id, row)| row.into_item(&self.queues.get(id.queue).row.name)))
    }

    fn identify<'a>(&self, url: &'a str, is_exact: bool) -> Result<Identity<'a>, Rejection> {
        Identity::of(url, if is_exact { Keys::Raw } else { self.queues.settings.keys }, self.store.key_rules())
    }

    /// `None` if there is no such queue.
    fn id_of(&self, queue: &QueueName, identity: &Identity) -> Option<ItemId> {
        Some(ItemId::new(self.queues.find(&queue.crawl, identity.queue_key(&queue.key))?, identity.fingerprint))
    }

    fn accept<'a>(&mut self, put: &'a Put, index: usize, last: Option<&Accepted>) -> Result<Accepted<'a>, Rejection> {
        let identity = self.identify(&put.url, put.is_exact)?;
        let key = identity.queue_key(&put.queue.key);
        // Rejecting the end of a lease would have its URL leased again and again.
        let metadata = Some(&put.metadata[..]).filter(|metadata| metadata.len() <= MAX_METADATA_BYTES);
        if key.is_empty() {
            return Err(Rejection::NoQueue);
        } else if put.queue.is_too_long() || key.len() > QueueName::MAX_BYTES {
            return Err(Rejection::NameTooLong);
        } else if metadata.is_none() && put.change.is_discovery() {
            return Err(Rejection::MetadataTooLong);
        }
        // A page's links mostly share a queue.
        let is_alike = |last: &&Accepted| {
            last.identity.queue_key(&last.put.queue.key) == key && last.put.queue.crawl == put.queue.crawl
        };
        let queue = match last.filter(is_alike) {
            Some(last) => last.id.queue,
            None => self.find_or_add_queue(&put.queue.crawl, key),
        };
        let id = ItemId::new(queue, identity.fingerprint);
        Ok(Accepted { put, index, id, identity, metadata })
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
                FilterAnswer::Seen => !self.is_plain_duplicate(accepted),
                FilterAnswer::Unknown => true,
            };
            if is_needed {
                needed.push(accepted.id);
            }
        }
        needed.sort_unstable();
        needed.dedup();
        let rows = read_items(self.store, &needed)?;
        Ok(needed.into_iter().zip(rows).collect())
    }

    /// For a put that the filter has seen: whether that is all there is to know.
    fn is_plain_duplicate(&self, Accepted { put, id, identity, .. }: &Accepted) -> bool {
        let queue = self.queues.get(id.queue);
        let may_be_spare_spelling = identity.other_key.is_some() || (queue.leased > 0 && self.queues.is_leased(*id));
        put.change.is_discovery() && !put.is_exact && !queue.row.has_lost_items && !may_be_spare_spelling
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

    fn new_row(&self, Accepted { put, .. }: &Accepted) -> ItemRow {
        let created = self.queues.now.wall.seconds();
        ItemRow {
            created,
            place: None,
            url: put.url.clone(),
            metadata: Vec::new(),
            is_exact: put.is_exact,
            spellings: None,
        }
    }

    fn add_item(&mut self, accepted: &Accepted, row: &mut ItemRow) -> PutOutcome {
        if accepted.put.change == Change::Complete {
            self.counts.add(Counter::Fetched, 1);
        }
        row.metadata = accepted.metadata.unwrap_or_default().to_vec();
        self.store_item(accepted.id, row, accepted.put.change, true);
        accepted.stored()
    }

    /// Makes the change of a put to the item that has `row`.
    fn change_item(&mut self, accepted: &Accepted, row: &mut ItemRow) -> PutOutcome {
        let &Accepted { put, id, .. } = accepted;
        let is_discovery = put.change.is_discovery();
        let change = match self.judge_spelling(accepted, row) {
            Verdict::Ignore if !is_discovery => return PutOutcome::Stored,
            Verdict::Ignore => return PutOutcome::Duplicate,
            Verdict::Note => {
                self.writes.push(Write::replace(id.key(), encode(row)));
                return PutOutcome::Duplicate;
            }
            // It keeps its metadata, since the put's is about the miss.
            Verdict::TryAnother => Change::Schedule(self.queues.now.wall.seconds()),
            Verdict::Change => {
                if let Some(metadata) = accepted.metadata {
                    metadata.clone_into(&mut row.metadata);
                }
                put.change
            }
        };
        match (row.place, change) {
            (Some(_), Change::Complete) => self.counts.add(Counter::Fetched, 1),
            (Some(_), _) => self.counts.add(Counter::Rescheduled, 1),
            (None, Change::Complete) => {}
            (None, _) => self.counts.add(Counter::Reopened, 1),
        }
        self.take_out(id, row);
        self.store_item(id, row, change, false);
        accepted.stored()
    }

    fn judge_spelling(&self, Accepted { put, id, identity, .. }: &Accepted, row: &mut ItemRow) -> Verdict {
        let has_key_rules = self.queues.settings.keys == Keys::Url && !put.is_exact;
        let is_plain = put.url == row.url && put.miss.is_none() && row.spellings.is_none();
        let meeting =
            if has_key_rules && !is_plain { Meeting::new(row, identity, self.store.key_rules()) } else { None };
        match (meeting, put.change.is_discovery()) {
            (Some(meeting), true) => meeting.discover(self.queues.is_leased(*id)),
            (Some(meeting), false) => meeting.report(put.miss.as_ref()),
            (None, true) => Verdict::Ignore,
            (None, false) => Verdict::Change,
        }
    }

    /// Writes `row`, which is in no agenda and no count, with the place that `change` gives it.
    fn store_item(&mut self, id: ItemId, row: &mut ItemRow, change: Change, is_new: bool) {
        let now = self.queues.now.wall.seconds();
        row.place = match change {
            Change::Discover => Some(self.add_to_agenda(id, now)),
            Change::DiscoverFor(date) | Change::Schedule(date) => Some(self.add_to_agenda(id, date)),
            Change::Complete => None,
        };
        let queue = &mut self.change_queue(id.queue).row;
        queue.has_had_urls = true;
        if change == Change::Discover {
            queue.last_discovery = queue.last_discovery.max(now);
        }
        queue.completed += u64::from(change == Change::Complete);
        self.writes.push(Write { key: id.key(), value: Some(encode(row)), is_new });
    }

    pub(super) fn add_to_agenda(&mut self, id: ItemId, date: u64) -> Place {
        let place = Place { date, serial: self.queues.settings.next_serial };
        self.queues.settings.next_serial += 1;
        self.has_changed_settings = true;
        self.writes.push(Write::add(place.key(id.queue), id.fingerprint.to_be_bytes().into()));
        self.counts.add(Counter::Pending, 1);
        let queue = self.change_queue(id.queue);
        queue.row.pending += 1;
        queue.bookmark.add(place);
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
        self.counts.add(Counter::Pending, -1);
        self.writes.push(Write::delete(place.key(id.queue)));
        if self.queues.end_lease(id).is_some() {
            self.writes.push(Write::delete(id.lease_key()));
        }
    }
}
