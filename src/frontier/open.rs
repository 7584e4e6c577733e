//! The start of a run: opening the store, and bringing back the URLs that this run's settings want.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::Core;
use super::catalog::CatalogCore;
use super::catalog::table::CatalogStore;
use super::disk::{DiskStore, FolderCatalog};
use super::location::Location;
use super::schedule::Schedule;
use super::sink::Sink;
use super::store::Store;
use super::waiting::{Ending, List, Waiting};
use crate::error::Result;
use crate::policy::{Order, Role, SeedHosts, Selection};
use crate::settings::HostTables;
use crate::stats::{Counter, Counters};
use crate::{ErrorKind, Settings};

/// What a run brings along, besides its settings.
pub(crate) struct Opening {
    /// The most leases at one time.
    pub concurrency: u32,
    /// Whether it has URLs to begin a crawl with.
    pub may_begin: bool,
    /// Once it is raised, nothing waits for Redis any more.
    pub stop: Arc<AtomicBool>,
}

/// Opens the catalog, or begins it. Once `stop` is raised, nothing waits for Redis any more.
#[cfg_attr(not(feature = "redis"), expect(unused_variables))]
pub(crate) fn open_catalog(settings: &Settings, stop: Arc<AtomicBool>) -> Result<CatalogCore> {
    let store: Box<dyn CatalogStore> = match Location::of(settings)? {
        Location::Folder(_) => Box::new(FolderCatalog::open(settings)?),
        #[cfg(feature = "redis")]
        Location::Job { address, .. } => Box::new(super::redis::JobCatalog::open(&address, settings, stop)?),
    };
    Ok(CatalogCore::new(store, settings.delay))
}

impl Core {
    /// Opens the crawl, or begins it. Commit before the first lease.
    pub fn open(settings: &Settings, opening: Opening, sink: &mut dyn Sink) -> Result<Self> {
        let selection = Selection::new(&settings.include, &settings.exclude, settings.max_depth)?;
        let order = Order::new(&settings.prefer, &settings.defer)?;
        let tables = HostTables::new(&settings.hosts)?;
        let seeds = SeedHosts::new(settings.scope);
        let (store, has_rekeyed, own_seeds): (Box<dyn Store>, _, _) = match Location::of(settings)? {
            Location::Folder(_) => {
                let (store, has_rekeyed) = DiskStore::open(settings, &opening, &seeds, sink)?;
                (Box::new(store), has_rekeyed, None)
            }
            #[cfg(feature = "redis")]
            Location::Job { address, .. } => {
                let joined = super::redis::RedisStore::join(&address, settings, &opening, sink)?;
                seeds.replace_with(joined.seeds);
                (Box::new(joined.store), joined.has_rekeyed, Some(Arc::new(joined.own_seeds)))
            }
        };
        let schedule = Schedule::new(settings, opening.concurrency, store.ownership().is_some());
        let own_counts = store.ownership().map(|_| Counters::default());
        let seeds = Arc::new(seeds);
        let mut core =
            Self { store, schedule, order, tables, seeds, own_seeds, own_counts, has_rekeyed, undone_records: None };
        core.mark_new_keys()?;
        core.reorder()?;
        core.schedule_new_queues();
        core.wake_ended(settings, &selection)?;
        core.store.start(sink)?;
        core.schedule_new_queues();
        Ok(core)
    }

    /// Makes the ended URLs pending again that `settings` want. Whoever sets repeats aside wakes those.
    fn wake_ended(&mut self, settings: &Settings, selection: &Selection) -> Result<()> {
        // A worker that joins others is no new run.
        let is_new_run = self.store.ownership().is_none_or(|job| job.is_alone());
        let retries_seeds = is_new_run && self.counters().get(Counter::SeedsReached) == 0;
        let private = Counter::Error(ErrorKind::PrivateAddress);
        let retries_private = settings.allow_private && self.counters().get(private) > 0;
        let mut is_wanted = |Waiting { entry, outcome, .. }: &mut Waiting| {
            let ticket = &entry.ticket;
            let is_allowed = || selection.check(&entry.url, ticket.depth, ticket.class.role).is_ok();
            (retries_seeds && ticket.class.role == Role::Seed)
                || (settings.retry_failed && outcome.is_worth_retrying())
                || (retries_private && outcome.get(private) > 0)
                || (settings.ignore_robots && outcome.get(Counter::Blocked) > 0)
                || (outcome.get(Counter::SetAside) > 0 && is_allowed())
        };
        for (ending, may_have_wanted_urls) in [
            (Ending::SetAside, true),
            (Ending::DeadSeed, retries_seeds || settings.retry_failed || settings.ignore_robots),
            (Ending::Failed, settings.retry_failed || retries_private),
            (Ending::Blocked, settings.ignore_robots),
        ] {
            if may_have_wanted_urls {
                self.wake_where(List::Ended(ending), None, &mut is_wanted)?;
            }
        }
        Ok(())
    }
}
