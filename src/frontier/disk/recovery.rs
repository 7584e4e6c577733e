//! Opening a state folder. A new crawl, a clean resume, a crash and an upgrade all take this one path.

use std::io;

use super::index::Index;
use super::pending::{Database, Pending};
use super::saver::Saver;
use super::seen::{Seen, choose_filter};
use super::snapshot::{self, reason};
use super::{DiskStore, Syncer};
use crate::error::Result;
use crate::frontier::Opening;
use crate::frontier::journal::Journal;
use crate::frontier::journal::folder::{self, FolderKind, SNAPSHOT};
use crate::frontier::journal::frame::Event;
use crate::frontier::journal::scan::JournalScan;
use crate::frontier::repeats::Repeats;
use crate::frontier::sink::Sink;
use crate::policy::SeedHosts;
use crate::storage::block_file::{Blocks, damaged};
use crate::{Error, Settings};

/// The filter takes many keys at once several times as quickly as one by one.
const MARKS_PER_REPLAY: usize = 1 << 18;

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
            None => Seen::nothing(state, filter)?,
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
        let mut store = Self {
            pending,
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
        store.replay(pending_from, filter_from, sink)?;
        store.cursor = store.journal.totals.cursor;
        store.repeats = store.journal.totals.resume_repeats();
        Ok((store, has_rekeyed))
    }

    /// Brings each derived part from its own position to the journal's end.
    fn replay(&mut self, pending_from: u64, filter_from: u64, sink: &dyn Sink) -> Result<()> {
        let mut is_damaged = false;
        let mut marks = Vec::new();
        self.journal.replay(pending_from.min(filter_from), sink, |position, frame, keys| {
            if position >= filter_from {
                marks.append(&mut frame.marks(keys));
            }
            if marks.len() >= MARKS_PER_REPLAY {
                self.seen.replay(&std::mem::take(&mut marks))?;
            }
            if position >= pending_from && !is_damaged {
                match self.pending.apply(position, frame) {
                    Err(Error::QueueDamaged(_)) => is_damaged = true,
                    result => result?,
                }
            }
            Ok(())
        })?;
        self.seen.replay(&marks)?;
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
