//! URLs that are addressed by name, for programs that ask about a URL, change it or delete it while it waits.
//!
//! A band gives up only its first URL, and forgets it. A *catalog* keeps an *item* for every URL, completed or not, and
//! each queue has an *agenda*, which lists its pending items by date. Both are rows of one sorted *table*, which is all
//! that a store has to provide. Keys, the filter, the journal and the counters are the frontier's own.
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
pub(super) mod table;
mod types;

use std::collections::BTreeSet;
use std::time::Duration;

#[cfg(test)]
pub(crate) use self::clock::test_clock;
pub use self::listing::Listing;
pub(super) use self::queues::Queues;
pub(crate) use self::reader::{CatalogReader, Found};
pub use self::types::{Change, Item, Keys, LeaseLimits, Put, PutOutcome, QueueCounts, QueueName, Rejection};

use self::queues::Queue;
use self::rows::{QueueNumber, SETTINGS_KEY, encode, queue_key};
use self::table::{News, Write};
use super::Core;
use super::store::Store;
use crate::Error;
use crate::error::Result;
use crate::stats::{Counter, Counts};

/// One call's view of the catalog, and what it has changed so far.
pub(crate) struct Turn<'a> {
    store: &'a mut dyn Store,
    queues: &'a mut Queues,
    writes: Vec<Write>,
    counts: Counts,
    /// The rows of these queues are written when the turn ends.
    changed_queues: BTreeSet<QueueNumber>,
    has_changed_settings: bool,
}

impl Core {
    /// Runs `work` as one turn, and again if another server has come between. `delay` is the run's default for a queue.
    pub fn in_turn<T>(&mut self, delay: Duration, mut work: impl FnMut(&mut Turn) -> Result<T>) -> Result<T> {
        loop {
            let mut queues = self.catch_up(delay)?;
            let mut turn = Turn::new(&mut *self.store, &mut queues);
            turn.begin_catalog()?;
            turn.expire_leases();
            let result = match work(&mut turn) {
                Ok(result) => result,
                Err(error) => match self.store.table().end_turn(Vec::new(), Counts::default()) {
                    // Rows that were read before and after another server's turn can look damaged.
                    Ok(false) => continue,
                    Ok(true) | Err(_) => return Err(error),
                },
            };
            if turn.end()? {
                self.catalog = Some(queues);
                return Ok(result);
            }
        }
    }

    /// Begins a turn, and takes the queues as they now are.
    fn catch_up(&mut self, delay: Duration) -> Result<Queues> {
        let table = self.store.table();
        match (table.begin_turn()?, self.catalog.take()) {
            (News::Writes(writes), Some(mut queues)) => {
                queues.advance_clock();
                for Write { key, value, .. } in &writes {
                    queues.apply(*key, value.as_deref()).ok_or_else(|| table.damaged())?;
                }
                Ok(queues)
            }
            _ => Queues::load(table, delay),
        }
    }
}

impl<'a> Turn<'a> {
    fn new(store: &'a mut dyn Store, queues: &'a mut Queues) -> Self {
        Self {
            store,
            queues,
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
        self.store.table().end_turn(self.writes, self.counts)
    }
}
