//! The rows that are kept in memory: the settings, the queues, the leases and the servers. Also whose turn is next.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::time::Duration;

use foldhash::HashMap;

use super::agenda::Bookmark;
use super::clock::Now;
use super::rows::{
    CrawlRow, ItemId, LeaseRow, Place, QueueNumber, QueueRow, SETTINGS_KEY, ServerRow, SettingsRow, crawl_key, decode,
};
use super::table::{Key, Space, Span, Table};
use super::types::{QueueCounts, QueueName};
use crate::error::Result;
use crate::frontier::Time;
use crate::normalize::Fingerprint;

const ROWS_PER_READ: usize = 4096;

#[derive(Default)]
pub(super) struct Queue {
    pub row: QueueRow,
    pub bookmark: Bookmark,
    pub leased: u64,
    /// When it last gave URLs, on the monotonic clock.
    pub delay_start: Option<Time>,
    /// Its time in the lines, if it is there.
    pub ready_at: Option<Time>,
    /// What it adds to the counts of its crawl.
    pub counts: QueueCounts,
}

pub(super) struct ItemLease {
    pub row: LeaseRow,
    /// On the monotonic clock.
    pub end: Time,
}

pub(super) struct ListedServer {
    pub name: String,
    /// When it leaves the list, on the monotonic clock.
    pub end: Time,
}

/// The queues that may have a URL to give, by the wall time from which they may.
type Line = BTreeSet<(Time, QueueNumber)>;

#[derive(Default)]
pub(super) struct Crawl {
    by_key: BTreeMap<String, QueueNumber>,
    line: Line,
    pub counts: QueueCounts,
}

#[derive(Default)]
pub(super) struct Queues {
    /// The time of the present turn.
    pub(super) now: Now,
    /// Whether the table has its settings.
    pub(super) has_begun: bool,
    pub(super) settings: SettingsRow,
    delay_of_run: Duration,
    all: HashMap<QueueNumber, Box<Queue>>,
    pub(super) crawls: BTreeMap<String, Crawl>,
    /// By crawl, the default delay for its queues.
    crawl_delays: HashMap<String, Duration>,
    /// That of all crawls together.
    line: Line,
    /// The queues of all crawls, by a hash of their keys.
    by_key: BTreeSet<(u64, QueueNumber)>,
    leases: HashMap<ItemId, ItemLease>,
    lease_ends: BTreeSet<(Time, ItemId)>,
    pub(super) servers: BTreeMap<Key, ListedServer>,
    /// The queues whose last discovery is in the future, each with the first place of its agenda that is still to be checked.
    pub(super) to_redate: BTreeMap<QueueNumber, Place>,
}

impl Queue {
    /// How many more URLs it could give, were they due.
    pub fn leasable(&self) -> u64 {
        let waiting = self.row.pending.saturating_sub(self.leased);
        match self.row.limit {
            Some(limit) => waiting.min(limit.saturating_sub(self.row.completed + self.leased)),
            None => waiting,
        }
    }

    pub fn items(&self) -> u64 {
        self.row.pending + self.row.completed
    }

    fn present_counts(&self) -> QueueCounts {
        let QueueRow { pending, completed, has_had_urls, .. } = self.row;
        QueueCounts {
            queues: has_had_urls.into(),
            active_queues: (pending > 0).into(),
            pending,
            leased: self.leased,
            completed,
        }
    }
}

impl QueueCounts {
    /// These are sums, of which a part has changed from `old` to `new`.
    fn replace_part(&mut self, old: Self, new: Self) {
        self.queues = self.queues + new.queues - old.queues;
        self.active_queues = self.active_queues + new.active_queues - old.active_queues;
        self.pending = self.pending + new.pending - old.pending;
        self.leased = self.leased + new.leased - old.leased;
        self.completed = self.completed + new.completed - old.completed;
    }
}

fn hash_of(key: &str) -> u64 {
    Fingerprint::of(key.as_bytes()).short()
}

impl Queues {
    pub(super) fn load(table: &mut dyn Table, delay_of_run: Duration) -> Result<Self> {
        let mut queues = Self { now: Now::read(), delay_of_run, ..Self::default() };
        let last = Key::new(Space::Server, QueueNumber::MAX, u128::MAX);
        let mut span = Span { first: SETTINGS_KEY, last, most: ROWS_PER_READ };
        loop {
            let rows = table.read(&[span])?.remove(0);
            for row in &rows {
                queues.apply(row.key, Some(&row.value)).ok_or_else(|| table.damaged())?;
            }
            match rows.get(ROWS_PER_READ - 1) {
                // That row is read again, which does no harm.
                Some(row) => span.first = row.key,
                None => return Ok(queues),
            }
        }
    }

    /// Brings [`Self::now`] to the present. After a jump of the wall clock, every queue's dates are looked at again.
    pub(super) fn advance_clock(&mut self) {
        let has_jumped = self.now.advance();
        if has_jumped {
            self.to_redate.clear();
            for number in Vec::from_iter(self.all.keys().copied()) {
                self.restart_agenda(number);
            }
        }
    }

    /// Forgets how far the queue's agenda has been read, and which of its dates have come.
    fn restart_agenda(&mut self, number: QueueNumber) {
        self.get_mut(number).bookmark = Bookmark::default();
        if self.get(number).row.last_discovery > self.now.wall.seconds() {
            self.to_redate.entry(number).or_default();
        }
        self.line_up(number);
    }

    /// Takes in a row that has been read, or that another server has written or deleted. `None` if it is damaged.
    pub(super) fn apply(&mut self, key: Key, value: Option<&[u8]>) -> Option<()> {
        match value {
            Some(value) if key == SETTINGS_KEY => self.replace_settings(decode(value)?),
            Some(value) if key.is_in(Space::Settings) => {
                let CrawlRow { name, delay } = decode(value)?;
                self.set_crawl_delay(&name, Some(delay));
            }
            None if key.is_in(Space::Settings) => {
                if let Some(name) = self.crawl_delays.keys().find(|name| crawl_key(name) == key).cloned() {
                    self.set_crawl_delay(&name, None);
                }
            }
            Some(value) if key.is_in(Space::Queue) => self.replace_queue(key.queue(), QueueRow::decode(value)?),
            None if key.is_in(Space::Queue) => self.remove(key.queue()),
            _ if key.is_in(Space::Lease) && self.all.contains_key(&key.queue()) => {
                self.end_lease(ItemId::of(key));
                if let Some(value) = value {
                    let row = LeaseRow::decode(value)?;
                    let end = self.now.end_of_wait(row.until, row.length);
                    self.start_lease(ItemId::of(key), ItemLease { row, end });
                }
                self.line_up(key.queue());
            }
            Some(value) if key.is_in(Space::Server) => {
                let ServerRow { name, until, length } = ServerRow::decode(value)?;
                self.servers.insert(key, ListedServer { name, end: self.now.end_of_wait(until, length) });
            }
            None if key.is_in(Space::Server) => _ = self.servers.remove(&key),
            _ => {}
        }
        Some(())
    }

    fn replace_settings(&mut self, settings: SettingsRow) {
        let old = std::mem::replace(&mut self.settings, settings);
        self.has_begun = true;
        if old.delay != self.settings.delay {
            self.line_up_all();
        }
    }

    /// False if the crawl has that delay already.
    pub(super) fn set_crawl_delay(&mut self, crawl: &str, delay: Option<Duration>) -> bool {
        let old = match delay {
            Some(delay) => self.crawl_delays.insert(crawl.to_owned(), delay),
            None => self.crawl_delays.remove(crawl),
        };
        if old == delay {
            return false;
        }
        let numbers: Vec<_> =
            self.select(&QueueName::new(crawl, ""), Bound::Unbounded).map(|(number, _)| number).collect();
        numbers.into_iter().for_each(|number| self.line_up(number));
        true
    }

    fn replace_queue(&mut self, number: QueueNumber, row: QueueRow) {
        if !self.all.contains_key(&number) {
            self.insert(number, row.name.clone());
        }
        let now = self.now;
        let queue = self.get_mut(number);
        if row.served_at != queue.row.served_at {
            queue.delay_start = Some(now.start_of_wait(row.served_at));
        }
        queue.row = row;
        // Its agenda may have changed anywhere.
        self.restart_agenda(number);
    }

    // Queues.

    pub(super) fn add(&mut self, name: QueueName) -> QueueNumber {
        let number = self.settings.next_queue;
        self.settings.next_queue += 1;
        self.insert(number, name);
        number
    }

    fn insert(&mut self, number: QueueNumber, name: QueueName) {
        self.crawls.entry(name.crawl.clone()).or_default().by_key.insert(name.key.clone(), number);
        self.by_key.insert((hash_of(&name.key), number));
        self.all.insert(number, Box::new(Queue { row: QueueRow { name, ..QueueRow::default() }, ..Queue::default() }));
    }

    /// Forgets a queue, which must have no items.
    pub(super) fn remove(&mut self, number: QueueNumber) {
        let Some(queue) = self.all.remove(&number) else { return };
        self.to_redate.remove(&number);
        let name = &queue.row.name;
        self.by_key.remove(&(hash_of(&name.key), number));
        let Some(crawl) = self.crawls.get_mut(&name.crawl) else { return };
        crawl.by_key.remove(&name.key);
        crawl.counts.replace_part(queue.counts, QueueCounts::default());
        if let Some(time) = queue.ready_at {
            crawl.line.remove(&(time, number));
            self.line.remove(&(time, number));
        }
        if crawl.by_key.is_empty() {
            self.crawls.remove(&name.crawl);
        }
    }

    pub(super) fn find(&self, crawl: &str, key: &str) -> Option<QueueNumber> {
        self.crawls.get(crawl)?.by_key.get(key).copied()
    }

    pub(super) fn get(&self, number: QueueNumber) -> &Queue {
        &self.all[&number]
    }

    pub(super) fn try_get(&self, number: QueueNumber) -> Option<&Queue> {
        self.all.get(&number).map(|queue| &**queue)
    }

    /// The queues with this key, in all crawls.
    pub(super) fn with_key<'a>(&'a self, key: &'a str) -> impl Iterator<Item = QueueNumber> {
        let same_hash = self.by_key.range((hash_of(key), 0)..=(hash_of(key), QueueNumber::MAX));
        same_hash.map(|&(_, number)| number).filter(move |&number| self.get(number).row.name.key == key)
    }

    pub(super) fn get_mut(&mut self, number: QueueNumber) -> &mut Queue {
        self.all.get_mut(&number).expect("a number is used only while its queue is there")
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (QueueNumber, &Queue)> {
        self.all.iter().map(|(&number, queue)| (number, &**queue))
    }

    /// The queue `name`, or all of its crawl's if its key is empty. They come in the order of their keys, from `start`.
    pub(super) fn select<'a>(
        &'a self,
        name: &'a QueueName,
        start: Bound<&'a str>,
    ) -> impl Iterator<Item = (QueueNumber, &'a Queue)> {
        let start = if start == Bound::Unbounded { Bound::Included(&*name.key) } else { start };
        let crawl = self.crawls.get(&name.crawl);
        let from_start =
            crawl.into_iter().flat_map(move |crawl| crawl.by_key.range::<str, _>((start, Bound::Unbounded)));
        let selected = from_start.take_while(|(key, _)| name.key.is_empty() || **key == name.key);
        selected.map(|(_, &number)| (number, self.get(number)))
    }

    // The lines.

    /// The queues that may give URLs now, from the one that has waited longest. `crawl` and `key` narrow them down.
    pub(super) fn ready(&self, crawl: Option<&str>, key: Option<&str>) -> Box<dyn Iterator<Item = QueueNumber> + '_> {
        let last = (self.now.wall, QueueNumber::MAX);
        let Some(key) = key else {
            let line = crawl.map_or(Some(&self.line), |crawl| Some(&self.crawls.get(crawl)?.line));
            return Box::new(line.into_iter().flat_map(move |line| line.range(..=last)).map(|&(_, number)| number));
        };
        let numbers = match crawl {
            Some(crawl) => Vec::from_iter(self.find(crawl, key)),
            None => self.with_key(key).collect(),
        };
        let line: Line = numbers.into_iter().filter_map(|number| Some((self.get(number).ready_at?, number))).collect();
        Box::new(line.into_iter().take_while(move |&place| place <= last).map(|(_, number)| number))
    }

    /// Moves the queue to its place in the lines, and brings its crawl's counts up to date. Call this whenever the queue
    /// has changed.
    pub(super) fn line_up(&mut self, number: QueueNumber) {
        let ready_at = self.ready_at(self.get(number));
        let Some(queue) = self.all.get_mut(&number) else { return };
        let Some(crawl) = self.crawls.get_mut(&queue.row.name.crawl) else { return };
        let counts = queue.present_counts();
        crawl.counts.replace_part(std::mem::replace(&mut queue.counts, counts), counts);
        let was_ready_at = std::mem::replace(&mut queue.ready_at, ready_at);
        if was_ready_at == ready_at {
            return;
        }
        for line in [&mut crawl.line, &mut self.line] {
            if let Some(time) = was_ready_at {
                line.remove(&(time, number));
            }
            line.extend(ready_at.map(|time| (time, number)));
        }
    }

    pub(super) fn line_up_all(&mut self) {
        for number in Vec::from_iter(self.all.keys().copied()) {
            self.line_up(number);
        }
    }

    fn ready_at(&self, queue: &Queue) -> Option<Time> {
        if queue.leasable() == 0 {
            return None;
        }
        let row = &queue.row;
        let delay_of_crawl = self.crawl_delays.get(&row.name.crawl).copied();
        let delay = row.delay.or(delay_of_crawl).or(self.settings.delay).unwrap_or(self.delay_of_run);
        let first_date = Time::from_seconds(queue.bookmark.first_date());
        let delay_end = queue.delay_start.map_or(Time::ZERO, |start| self.now.to_wall(start) + delay);
        Some(first_date.max(delay_end).max(row.blocked_until))
    }

    // Leases.

    pub(super) fn is_leased(&self, item: ItemId) -> bool {
        self.leases.contains_key(&item)
    }

    pub(super) fn start_lease(&mut self, item: ItemId, lease: ItemLease) {
        self.lease_ends.insert((lease.end, item));
        self.leases.insert(item, lease);
        self.get_mut(item.queue).leased += 1;
    }

    pub(super) fn end_lease(&mut self, item: ItemId) -> Option<ItemLease> {
        let lease = self.leases.remove(&item)?;
        self.lease_ends.remove(&(lease.end, item));
        self.get_mut(item.queue).leased -= 1;
        Some(lease)
    }

    pub(super) fn first_expired_lease(&self) -> Option<ItemId> {
        self.lease_ends.first().filter(|(end, _)| *end <= self.now.monotonic).map(|&(_, item)| item)
    }
}
