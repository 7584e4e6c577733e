//! The start of a run: opening the store, and bringing back the URLs that this run's settings want.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::Core;
use super::disk::DiskStore;
use super::ended::{Ended, EndedList};
use super::entry::Entry;
use super::location::Location;
use super::schedule::Schedule;
use super::sink::Sink;
use super::store::Store;
use crate::Settings;
use crate::error::Result;
use crate::policy::{Band, Order, Role, SeedHosts, Selection};
use crate::settings::HostTables;
use crate::stats::{Counter, Counters};

/// What a run brings along, besides its settings.
pub(crate) struct Opening {
    /// The most leases at one time.
    pub concurrency: u32,
    /// Whether it has URLs to begin a crawl with.
    pub may_begin: bool,
    /// Whether the frontier may be a catalog.
    pub takes_catalog: bool,
    /// Once it is raised, nothing waits for Redis any more.
    pub stop: Arc<AtomicBool>,
}

impl Core {
    /// Opens the crawl, or begins it. Commit before the first lease.
    pub fn open(settings: &Settings, opening: Opening, sink: &mut dyn Sink) -> Result<Self> {
        let selection = Selection::new(&settings.include, &settings.exclude, settings.max_depth)?;
        let order = Order::new(&settings.prefer, &settings.defer)?;
        let tables = HostTables::new(&settings.hosts)?;
        let seeds = SeedHosts::new(settings.scope);
        let (store, own_seeds): (Box<dyn Store>, _) = match Location::of(settings)? {
            Location::Folder(_) => (Box::new(DiskStore::open(settings, &opening, &seeds, sink)?), None),
            #[cfg(feature = "redis")]
            Location::Job { address, .. } => {
                let joined = super::redis::RedisStore::join(&address, settings, &opening, sink)?;
                seeds.replace_with(joined.seeds);
                (Box::new(joined.store), Some(Arc::new(joined.own_seeds)))
            }
        };
        let schedule = Schedule::new(settings, opening.concurrency, store.ownership().is_some());
        let own_counts = store.ownership().map(|_| Counters::default());
        let seeds = Arc::new(seeds);
        let mut core =
            Self { store, schedule, order, tables, seeds, own_seeds, own_counts, undone_records: None, catalog: None };
        core.mark_new_keys()?;
        core.reorder()?;
        core.requeue(settings, &selection)?;
        core.store.start(sink)?;
        core.schedule_new_queues();
        Ok(core)
    }

    /// Brings back those of the URLs that were set aside as repeats for which `is_wanted` holds, to the last band.
    pub fn requeue_repeats(&mut self, is_wanted: impl Fn(&Entry) -> bool) -> Result<()> {
        self.store.requeue(EndedList::Repeats, &|ended| is_wanted(&ended.entry).then_some(Band::Last))
    }

    /// Brings back those of the URLs that robots.txt has blocked for which `is_allowed` holds.
    pub fn requeue_blocked(&mut self, is_allowed: impl Fn(&Entry) -> bool) -> Result<()> {
        let band_for = |Ended { entry, outcome }: &Ended| {
            (outcome.get(Counter::Blocked) > 0 && is_allowed(entry)).then(|| self.order.band_of(&entry.url))
        };
        self.store.requeue(EndedList::DeadSeeds, &band_for)?;
        self.store.requeue(EndedList::Blocked, &band_for)
    }

    /// Makes the ended URLs pending again that `settings` want.
    fn requeue(&mut self, settings: &Settings, selection: &Selection) -> Result<()> {
        // A worker that joins others is no new run.
        let is_new_run = self.store.ownership().is_none_or(|job| job.is_alone());
        let retries_seeds = is_new_run && self.counters().get(Counter::SeedsReached) == 0;
        let band_for = |Ended { entry, outcome }: &Ended| {
            let ticket = &entry.ticket;
            let is_allowed = || selection.check(&entry.url, ticket.depth, ticket.class.role).is_ok();
            let is_wanted = (retries_seeds && ticket.class.role == Role::Seed)
                || (settings.retry_failed && outcome.is_worth_retrying())
                || (settings.ignore_robots && outcome.get(Counter::Blocked) > 0)
                || (outcome.get(Counter::SetAside) > 0 && is_allowed());
            match ticket.band {
                _ if !is_wanted => None,
                Band::Last => Some(Band::Last),
                _ => Some(self.order.band_of(&entry.url)),
            }
        };
        for list in EndedList::RETURNING {
            let may_have_wanted_urls = match list {
                EndedList::DeadSeeds => retries_seeds || settings.retry_failed || settings.ignore_robots,
                EndedList::Failed => settings.retry_failed,
                EndedList::Blocked => settings.ignore_robots,
                EndedList::SetAside | EndedList::Missing => true,
                // Whoever has set them aside brings them back.
                EndedList::Repeats => false,
            };
            if may_have_wanted_urls {
                self.store.requeue(list, &band_for)?;
            }
        }
        Ok(())
    }
}
