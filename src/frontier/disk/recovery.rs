//! Opening a state folder. A new crawl, a clean resume, a crash and an upgrade all take this one path.

use std::io;
use std::path::Path;

use super::catalog::DiskCatalog;
use super::index::Index;
use super::pending::{Database, Pending};
use super::saver::Saver;
use super::seen::{Seen, open_exact_set};
use super::snapshot::{self, reason};
use super::{DiskStore, Syncer};
use crate::error::{IoContext, Result};
use crate::filter::{Bloom, Layout, Spec};
use crate::frontier::Opening;
use crate::frontier::journal::Journal;
use crate::frontier::journal::folder::{self, FolderKind, SNAPSHOT};
use crate::frontier::journal::frame::Event;
use crate::frontier::journal::scan::JournalScan;
use crate::frontier::repeats::Repeats;
use crate::frontier::sink::Sink;
use crate::policy::SeedHosts;
use crate::storage::block_file::{Blocks, damaged};
use crate::{Dedup, Error, Settings};

/// The filter's settings for this run: those given, and for the rest those `stored`.
fn choose_filter(settings: &Settings, stored: Option<(Spec, Dedup)>) -> Result<(Spec, Dedup)> {
    let (stored_spec, stored_dedup) = stored.unwrap_or_default();
    let spec = settings.filter_spec(stored_spec);
    spec.check_memory()?;
    Ok((spec, settings.dedup.unwrap_or(stored_dedup)))
}

fn nothing_seen(state: &Path, (spec, dedup): (Spec, Dedup)) -> io::Result<Seen> {
    let exact = if dedup == Dedup::Exact { Some(open_exact_set(state, &[])?) } else { None };
    Ok(Seen::new(Bloom::new(Layout::of(spec))?, exact))
}

fn load_pending(journal: &Journal, checkpoint: io::Result<Blocks>) -> io::Result<Pending> {
    let mut blocks = checkpoint?;
    let database = Database::open(journal.state()).map_err(|_| damaged("its chunks cannot be read"))?;
    Pending::load(database, &mut blocks)
}

impl DiskStore {
    /// Also adds the seeds of earlier runs to `seeds`, and tells whether it has changed the key rules.
    pub fn open(
        settings: &Settings,
        opening: &Opening,
        seeds: &SeedHosts,
        sink: &mut dyn Sink,
    ) -> Result<(Self, bool)> {
        let state = &settings.state;
        if !folder::holds(state, FolderKind::Crawl)? {
            choose_filter(settings, None)?;
            if !opening.may_begin {
                return Err(Error::NoSeeds);
            }
        }
        let lock = folder::claim(state, FolderKind::Crawl)?;
        let (scan, checkpoint) = JournalScan::take(state, FolderKind::Crawl, seeds, sink)?;
        if scan.has_catalog && !opening.is_catalog {
            return Err(Error::IsACatalog);
        } else if opening.is_catalog && scan.has_urls && !scan.has_catalog {
            return Err(Error::NotACatalog);
        }
        let stored_keys = scan.keys.as_ref();
        let conflicts = stored_keys.map(|it| settings.keys.conflicts_with_hint(&it.current)).unwrap_or_default();
        let begins_era = stored_keys.is_some_and(|it| it.needs_new_era(&settings.keys));
        let has_rekeyed = !conflicts.is_empty();
        if has_rekeyed && !settings.rekey {
            return Err(Error::KeyRulesChanged(conflicts));
        } else if !scan.has_urls && !opening.may_begin {
            return Err(Error::NoSeeds);
        }
        let filter = choose_filter(settings, scan.filter)?;
        let keeps_filter = scan.filter == Some(filter);
        let has_urls = scan.has_urls;
        let has_catalog = scan.has_catalog;
        let checkpoint_position = scan.checkpoint.start.end;

        // From here on the folder is changed.
        let mut journal = Journal::open(settings, FolderKind::Crawl, lock, scan, &settings.keys, sink)?;
        folder::create_parent(state, SNAPSHOT)?;
        if has_rekeyed && begins_era {
            journal.append_before_replay(Event::RekeyedInNewEra(settings.keys.clone()));
        } else if has_rekeyed {
            journal.append_before_replay(Event::Rekeyed(settings.keys.clone()));
        }
        if !keeps_filter {
            journal.append_before_replay(Event::Filter(filter.0, filter.1));
        }
        let (head, seen) = snapshot::load_newest(state, &journal.file, filter, has_urls && keeps_filter)?.unzip();
        let seen = match seen {
            Some(seen) => seen,
            None => nothing_seen(state, filter).or_cannot("find memory for the filter of", state)?,
        };
        let filter_from = match &head {
            // No snapshot is written while nothing is admitted.
            Some(head) if head.held == journal.totals.counters.admitted() => head.start.end.max(checkpoint_position),
            Some(head) => head.start.end,
            None => 0,
        };
        let (pending, pending_from) = match load_pending(&journal, checkpoint) {
            Ok(pending) => (pending, checkpoint_position),
            Err(error) => {
                if has_urls {
                    tracing::warn!("the queue cannot be used ({}); rebuilding it from the journal", reason(&error));
                }
                (Pending::new(Database::create(state)?), 0)
            }
        };
        let catalog = DiskCatalog::open(state, &journal.file, settings.snapshot_every);
        let catalog_from = if has_catalog { catalog.rows.opened_at } else { u64::MAX };
        let mut store = Self {
            pending,
            catalog,
            seen,
            repeats: Repeats::default(),
            index: Index::open(state, journal.file.end())?,
            syncer: Syncer::default(),
            saver: Saver::new(settings.snapshot_every, pending_from, head),
            cursor: Default::default(),
            woken_pages: 0,
            has_given_rules: false,
            journal,
        };
        store.replay(pending_from, filter_from, catalog_from, sink)?;
        let totals = &store.journal.totals;
        store.cursor = totals.cursor;
        let key_of = |url| totals.keys.current.fingerprint(url);
        let leaders = totals.repeated.iter().map(|(url, count)| (key_of(url), url.clone(), *count));
        store.repeats = Repeats::resume(leaders);
        Ok((store, has_rekeyed))
    }

    /// Brings each derived part from its own position to the journal's end.
    fn replay(&mut self, pending_from: u64, filter_from: u64, catalog_from: u64, sink: &dyn Sink) -> Result<()> {
        let mut is_damaged = false;
        self.journal.replay(pending_from.min(filter_from).min(catalog_from), sink, |position, frame, keys| {
            if position >= catalog_from
                && let Event::Table(writes) = &frame.head.event
            {
                self.catalog.replay(writes)?;
            }
            if position >= filter_from {
                self.seen.replay(&frame.marks(keys))?;
            }
            if position >= pending_from && !is_damaged {
                match self.pending.apply(position, frame) {
                    Err(Error::QueueDamaged(_)) => is_damaged = true,
                    result => result?,
                }
            }
            Ok(())
        })?;
        if is_damaged { self.rebuild_pending() } else { Ok(()) }
    }

    /// For damage that shows only when a chunk is read.
    pub(super) fn rebuild_pending(&mut self) -> Result<()> {
        tracing::warn!("the queue cannot be used (a part is missing or damaged); rebuilding it from the journal");
        self.saver.cancel();
        self.pending.lists.table.stop();
        self.write_journal()?;
        let leased = self.pending.clear(Database::create(self.journal.state())?);
        let end = self.journal.file.end().end;
        self.journal.file.reader()?.visit(0..end, |raw| self.pending.apply(raw.position, &raw.frame()?))?;
        for (queue, ticket) in leased {
            self.pending.lease_again(queue, &ticket)?;
        }
        Ok(())
    }
}
