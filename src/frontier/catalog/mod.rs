//! URLs that are addressed by name, for programs that ask about a URL, change it or delete it while it waits.
//!
//! A band gives up only its first URL, and forgets it. A *catalog* keeps an *item* for every URL, completed or not, and
//! each queue has an *agenda*, which lists its pending items by date. Both are rows of one sorted *table*, which a store
//! provides: `disk::catalog` in a folder, or `redis::catalog`. The key rules and the counters are those of any frontier.
//!
//! Each call is a *turn*: it reads the table, decides, and writes once, whole or not at all. Servers that share a job
//! take turns, and each begins by catching up with the others. So any server can end any lease.

mod agenda;
mod clock;
mod identity;
mod lease;
mod listing;
mod put;
mod queues;
mod reader;
mod redate;
mod rows;
mod rules;
mod spellings;
pub(super) mod table;
mod types;

use std::collections::BTreeSet;
use std::time::Duration;

#[cfg(test)]
pub(crate) use self::clock::test_clock;
pub(crate) use self::lease::Leasing;
pub use self::listing::Listing;
pub(crate) use self::reader::{CatalogReader, Found};
pub use self::types::{Change, Item, Keys, LeaseLimits, Miss, Put, PutOutcome, QueueCounts, QueueName, Rejection};

use self::queues::{Queue, Queues};
use self::rows::{QueueNumber, SETTINGS_KEY, encode, queue_key};
use self::table::{CatalogStore, News, TurnStart, Write};
use super::Time;
use crate::Error;
use crate::error::Result;
use crate::stats::{Counter, Counts, Stats};

/// A catalog that is open.
pub(crate) struct CatalogCore {
    store: Box<dyn CatalogStore>,
    /// As the last turn has left them. `None` if they have to be read.
    queues: Option<Queues>,
    /// The delay of the queues for which no call has set one.
    default_delay: Duration,
}

/// One call's view of the catalog, and what it has changed so far.
pub(crate) struct Turn<'a> {
    store: &'a mut dyn CatalogStore,
    queues: &'a mut Queues,
    is_store_full: bool,
    writes: Vec<Write>,
    counts: Counts,
    /// The rows of these queues are written when the turn ends.
    changed_queues: BTreeSet<QueueNumber>,
    has_changed_settings: bool,
}

impl CatalogCore {
    pub(super) fn new(store: Box<dyn CatalogStore>, default_delay: Duration) -> Self {
        Self { store, queues: None, default_delay }
    }

    /// Runs `work` as one turn, and again if another server has come between.
    pub fn in_turn<T>(&mut self, mut work: impl FnMut(&mut Turn) -> Result<T>) -> Result<T> {
        loop {
            let TurnStart { news, is_full } = self.store.begin_turn()?;
            let mut queues = self.catch_up(news)?;
            let mut turn = Turn::new(&mut *self.store, &mut queues, is_full);
            turn.begin_catalog()?;
            turn.move_old_crawl_delays();
            turn.expire_leases();
            let result = match work(&mut turn) {
                Ok(result) => result,
                Err(error) => match self.store.end_turn(Vec::new(), Counts::default()) {
                    // Rows that were read before and after another server's turn can look damaged.
                    Ok(false) => continue,
                    Ok(true) | Err(_) => return Err(error),
                },
            };
            if turn.end()? {
                self.queues = Some(queues);
                return Ok(result);
            }
        }
    }

    /// Takes the queues as they now are.
    fn catch_up(&mut self, news: News) -> Result<Queues> {
        match (news, self.queues.take()) {
            (News::Writes(writes), Some(mut queues)) => {
                queues.advance_clock();
                for Write { key, value, .. } in &writes {
                    queues.apply(*key, value.as_deref()).ok_or_else(|| self.store.damaged())?;
                }
                Ok(queues)
            }
            _ => Queues::load(&mut *self.store, self.default_delay),
        }
    }

    #[cfg(test)]
    pub(super) fn store(&mut self) -> &mut dyn CatalogStore {
        &mut *self.store
    }

    /// Does the store's own work, and tells when to be called again.
    pub fn maintain(&mut self) -> Result<Time> {
        self.store.maintain(Time::now())
    }

    pub fn stats(&mut self) -> Result<Stats> {
        self.store.stats()
    }

    pub fn close(mut self) -> Result<Stats> {
        self.store.close()?;
        self.store.stats()
    }
}

impl<'a> Turn<'a> {
    fn new(store: &'a mut dyn CatalogStore, queues: &'a mut Queues, is_store_full: bool) -> Self {
        Self {
            store,
            queues,
            is_store_full,
            writes: Vec::new(),
            counts: Counts::default(),
            changed_queues: BTreeSet::new(),
            has_changed_settings: false,
        }
    }

    /// Makes an empty frontier a catalog, unless it is one.
    fn begin_catalog(&mut self) -> Result<()> {
        if self.queues.has_begun {
            return Ok(());
        }
        if self.store.counters().admitted() > 0 {
            return Err(Error::NotACatalog);
        }
        self.queues.has_begun = true;
        self.has_changed_settings = true;
        self.counts.add(Counter::Catalog, 1);
        Ok(())
    }

    /// The queue of this name, which is made if there is none.
    fn find_or_add_queue(&mut self, crawl: &str, key: &str) -> QueueNumber {
        if let Some(number) = self.queues.find(crawl, key) {
            return number;
        }
        let number = self.queues.add(QueueName::new(crawl, key));
        self.changed_queues.insert(number);
        self.has_changed_settings = true;
        number
    }

    /// The queue, for changing it.
    fn change_queue(&mut self, number: QueueNumber) -> &mut Queue {
        self.changed_queues.insert(number);
        self.queues.get_mut(number)
    }

    /// False if nothing was written, because another server has had a turn meanwhile.
    fn end(mut self) -> Result<bool> {
        if self.has_changed_settings {
            self.writes.push(Write::replace(SETTINGS_KEY, encode(&self.queues.settings)));
        }
        for &number in &self.changed_queues {
            self.queues.line_up(number);
            self.writes.push(Write::replace(queue_key(number), encode(&self.queues.get(number).row)));
        }
        self.store.end_turn(self.writes, self.counts)
    }
}
