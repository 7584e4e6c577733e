//! A frontier whose URLs are addressed by name. `crawler serve` offers it over gRPC.
//!
//! [`Frontier::lease`](crate::Frontier::lease) gives each URL once, and then forgets it. A [`Catalog`] keeps every URL
//! with its date and its metadata, so it can be looked up, changed, listed and deleted at any time. That takes more room
//! for each URL.
//!
//! ```
//! use crawler::Settings;
//! use crawler::catalog::{Catalog, Change, LeaseLimits, Put, PutOutcome, QueueName};
//!
//! # let folder = tempfile::tempdir()?;
//! let mut settings = Settings::default();
//! settings.state = folder.path().join("catalog");
//! let mut catalog = Catalog::open(&settings)?;
//!
//! let found = |url| Put::new(QueueName::default(), url, Change::Discover);
//! let outcomes = catalog.put(&[found("https://example.com/"), found("https://example.com/?utm_source=feed")])?;
//! assert_eq!(outcomes, [PutOutcome::Stored, PutOutcome::Duplicate]);
//!
//! for item in catalog.lease(&LeaseLimits::default())? {
//!     catalog.put(&[Put::new(item.queue, item.url, Change::Complete)])?;
//! }
//! assert_eq!(catalog.counts(&QueueName::default())?.completed, 1);
//! catalog.close()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use super::store::MAX_WAIT;
use crate::error::Result;
use crate::frontier::catalog::{CatalogCore, Leasing, Turn};
pub use crate::frontier::catalog::{
    Change, Item, Keys, LeaseLimits, Listing, Miss, Put, PutOutcome, QueueCounts, QueueName, Rejection,
};
use crate::frontier::{Time, open_catalog};
use crate::{Error, Settings, Stats};

/// Queues of URLs that are served by date, and can be looked up, changed, listed and deleted.
///
/// What a call has done survives a kill once it has returned. Leases in a folder do not, so their URLs are due again at
/// once. Any number of processes can share a catalog in Redis, and one can end the leases of another.
///
/// Dates go by the wall clock as it is now. Delays and leases last as long as they were given, whatever that clock does.
///
/// It uses the settings for the store, the filter and the key rules, and [`Settings::delay`]. Calls block, so in async code
/// make them on a thread of their own. After any error but [`Error::Setting`] and [`Error::CatalogFull`], open the
/// catalog again.
pub struct Catalog {
    core: CatalogCore,
    /// After the store has failed, its memory may be ahead of what it has stored.
    has_failed: bool,
}

fn check_queue_name(queue: &QueueName) -> Result<()> {
    if queue.key.is_empty() || queue.is_too_long() {
        let most = QueueName::MAX_BYTES;
        return Err(Error::setting(
            "key",
            format!("a queue's key has 1 to {most} bytes, and a crawl's name up to {most}"),
        ));
    }
    Ok(())
}

impl Catalog {
    /// Opens the catalog in [`Settings::state`] or in a Redis job, or begins one there.
    ///
    /// It fails with [`Error::NotACatalog`] if a crawl or a [`Frontier`](crate::Frontier) has URLs in that place.
    pub fn open(settings: &Settings) -> Result<Self> {
        Self::open_until(settings, Arc::default())
    }

    /// Once `stop` is raised, no call waits for Redis any more.
    pub(crate) fn open_until(settings: &Settings, stop: Arc<AtomicBool>) -> Result<Self> {
        if settings.rekey {
            return Err(Error::setting("rekey", "a catalog keeps the key rules that it began with; leave this out"));
        }
        settings.check_ranges()?;
        let mut catalog = Self { core: open_catalog(settings, stop)?, has_failed: false };
        // The first turn reads the queues, and marks an empty store as a catalog's.
        catalog.turn(|_| ())?;
        Ok(catalog)
    }

    /// The figures of all runs. Completed URLs count as fetched pages, and discovered ones as links.
    pub fn stats(&mut self) -> Result<Stats> {
        self.core.stats()
    }

    /// Saves the catalog so that it opens quickly, or leaves its job. Dropping it instead is as safe as a kill.
    pub fn close(self) -> Result<Stats> {
        if self.has_failed { Err(Error::FrontierEnded) } else { self.core.close() }
    }

    /// Runs `work`. If that fails, every later call is refused.
    fn unless_failed<T>(&mut self, work: impl FnOnce(&mut CatalogCore) -> Result<T>) -> Result<T> {
        if self.has_failed {
            return Err(Error::FrontierEnded);
        }
        work(&mut self.core).inspect_err(|_| self.has_failed = true)
    }

    fn try_turn<T>(&mut self, work: impl FnMut(&mut Turn) -> Result<T>) -> Result<T> {
        self.unless_failed(|core| {
            let result = core.in_turn(work)?;
            core.maintain()?;
            Ok(result)
        })
    }

    fn turn<T>(&mut self, mut work: impl FnMut(&mut Turn) -> T) -> Result<T> {
        self.try_turn(|turn| Ok(work(turn)))
    }

    /// Chooses what makes two URLs the same. It fails once the catalog has had a queue under other keys.
    pub fn choose_keys(&mut self, keys: Keys) -> Result<()> {
        if self.turn(|turn| turn.choose_keys(keys))? {
            return Ok(());
        }
        Err(Error::setting(
            "keys",
            "this catalog was begun with the other kind of keys; leave this out, or choose another --state or --job",
        ))
    }

    /// Does the store's own work, such as syncing. While there are no other calls, make this one again within the time
    /// that it returns.
    pub fn maintain(&mut self) -> Result<Duration> {
        Ok(self.unless_failed(CatalogCore::maintain)?.since(Time::now()).min(MAX_WAIT))
    }

    // Items.

    /// Makes the changes in order, and tells what each has done.
    ///
    /// While Redis is full, it fails with [`Error::CatalogFull`] unless each of them ends a lease.
    pub fn put(&mut self, puts: &[Put]) -> Result<Vec<PutOutcome>> {
        self.try_turn(|turn| turn.has_room_for(puts).then(|| turn.put(puts)).transpose())?.ok_or(Error::CatalogFull)
    }

    /// Leases URLs that are due, each queue's in the order of their dates. The queues that have waited longest go first.
    ///
    /// It never waits, and stops at about 64 MiB or 200,000 URLs. A queue that has given URLs gives no more within its delay.
    pub fn lease(&mut self, limits: &LeaseLimits) -> Result<Vec<Item>> {
        let mut call = Leasing::new(limits.clone());
        let mut items = Vec::new();
        while !call.has_ended() {
            items.append(&mut self.lease_some(&mut call)?);
        }
        Ok(items)
    }

    /// The next leases of `call`, as many as take a short time.
    pub(crate) fn lease_some(&mut self, call: &mut Leasing) -> Result<Vec<Item>> {
        let leased = self.try_turn(|turn| {
            if turn.needs_redating() && !call.has_begun() {
                turn.redate_some()?;
                return Ok(None);
            }
            turn.lease(call).map(Some)
        })?;
        let (items, rest) = match leased {
            Some(leased) => leased,
            None => self.try_turn(|turn| turn.lease(call))?,
        };
        *call = rest;
        Ok(items)
    }

    /// The item for `url`, in any spelling.
    pub fn find(&mut self, queue: &QueueName, url: &str) -> Result<Option<Item>> {
        self.try_turn(|turn| turn.find(queue, url))
    }

    /// The next page of `listing`.
    pub fn list(&mut self, listing: &mut Listing) -> Result<Vec<Item>> {
        let (items, rest) = self.try_turn(|turn| turn.list(listing))?;
        *listing = rest;
        Ok(items)
    }

    /// Deletes the next page of `listing`, and tells how many items it had. They can then be discovered again.
    /// A queue that this leaves empty is deleted too, with its delay, its block and its limit.
    pub fn delete(&mut self, listing: &mut Listing) -> Result<u64> {
        let (deleted, rest) = self.try_turn(|turn| turn.delete(listing))?;
        *listing = rest;
        Ok(deleted)
    }

    /// As [`Self::delete`], for the items that were created by the date `until`. The queues stay.
    pub fn purge(&mut self, listing: &mut Listing, until: u64) -> Result<u64> {
        let (deleted, rest) = self.try_turn(|turn| turn.purge(listing, until))?;
        *listing = rest;
        Ok(deleted)
    }

    // Queues.

    /// The crawls that have queues, in order.
    pub fn crawls(&mut self) -> Result<Vec<String>> {
        self.turn(|turn| turn.crawls())
    }

    /// The keys of a crawl's queues in order, `most` of them from the place `start` on.
    pub fn queues(&mut self, crawl: &str, start: usize, most: usize) -> Result<Vec<String>> {
        self.turn(|turn| turn.queue_keys(crawl, false, start, most))
    }

    /// As [`Self::queues`], for those that have pending URLs and are not blocked.
    pub fn active_queues(&mut self, crawl: &str, start: usize, most: usize) -> Result<Vec<String>> {
        self.turn(|turn| turn.queue_keys(crawl, true, start, most))
    }

    /// The counts of `queue`, or of its whole crawl if its key is empty.
    pub fn counts(&mut self, queue: &QueueName) -> Result<QueueCounts> {
        self.turn(|turn| turn.counts(queue))
    }

    // Rules. A queue can be given them before it has URLs.

    /// The least time between two calls that lease from `queue`.
    pub fn set_delay(&mut self, queue: &QueueName, delay: Duration) -> Result<()> {
        check_queue_name(queue)?;
        self.turn(|turn| turn.set_delay(queue, delay))
    }

    /// The delay of the queues that have none, in one crawl or in all. It replaces [`Settings::delay`].
    pub fn set_default_delay(&mut self, crawl: Option<&str>, delay: Duration) -> Result<()> {
        check_queue_name(&QueueName::new(crawl.unwrap_or_default(), "*"))?;
        self.turn(|turn| turn.set_default_delay(crawl, delay))
    }

    /// `queue` gives no URL before the date `until`, in seconds since 1970.
    pub fn block(&mut self, queue: &QueueName, until: u64) -> Result<()> {
        check_queue_name(queue)?;
        self.turn(|turn| turn.block(queue, until))
    }

    /// `queue` gives no URL while so many of its own are completed or leased.
    pub fn set_limit(&mut self, queue: &QueueName, limit: Option<u64>) -> Result<()> {
        check_queue_name(queue)?;
        self.turn(|turn| turn.set_limit(queue, limit))
    }

    /// While the catalog is paused, no queue gives URLs.
    pub fn set_paused(&mut self, is_paused: bool) -> Result<()> {
        self.turn(|turn| turn.set_paused(is_paused))
    }

    /// Whether [`Self::set_paused`] has stopped all leasing.
    pub fn is_paused(&mut self) -> Result<bool> {
        self.turn(|turn| turn.is_paused())
    }

    // The processes that share it.

    /// Has [`Self::servers`] list `name` for the `time` from now.
    pub fn announce_server(&mut self, name: &str, time: Duration) -> Result<()> {
        self.turn(|turn| turn.announce_server(name, time))
    }

    /// The names that have been announced, in order.
    pub fn servers(&mut self) -> Result<Vec<String>> {
        self.turn(|turn| turn.servers())
    }
}
