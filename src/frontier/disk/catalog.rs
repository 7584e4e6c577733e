//! A catalog's rows in a folder.
//!
//! Each turn's writes are one frame of the journal, and are applied to a table. Now and then the table is saved, once the
//! journal is synced past it. sled would need a key for each URL, which it holds neither quickly nor in bounded memory.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::DiskStore;
use super::snapshot::reason;
use crate::Error;
use crate::error::Result;
use crate::frontier::catalog::table::{FilterAnswer, Key, News, Row, Span, Table, WritableTable, Write};
use crate::frontier::journal::file::{JournalFile, JournalMark};
use crate::frontier::journal::folder::{self, TABLE, TABLE_RUNS};
use crate::frontier::journal::frame::Event;
use crate::frontier::sink::Sink;
use crate::frontier::time::Time;
use crate::stats::Counts;
use crate::storage::background::Background;
use crate::storage::block_file::{Blocks, Draft, damaged, push_block};
use crate::storage::table::{self, RunFolder, RunId, Tuning};

const TAG: &[u8] = b"crawler table 1\n";
/// Rows are looked up one by one, and are written many times over.
const TUNING: Tuning = Tuning {
    memory_bytes: if cfg!(test) { 2000 } else { 48 << 20 },
    block_bytes: if cfg!(test) { 100 } else { 4000 },
    compresses: false,
    merge_ratio: 3.0,
};

/// The file that names the runs. The order of the fields is a stored format.
#[derive(Serialize, Deserialize)]
struct RunList {
    /// The runs have all writes before this.
    end: JournalMark,
    ids: Vec<RunId>,
}

pub(super) struct CatalogRows {
    state: PathBuf,
    pub table: table::Table<Key>,
    /// The table was opened without the journal's writes from here on.
    pub opened_at: u64,
}

impl CatalogRows {
    fn folder(state: &Path) -> RunFolder {
        RunFolder { path: state.join(TABLE), prefix: "rows-", tuning: TUNING }
    }

    pub fn empty(state: &Path) -> Self {
        Self { state: state.to_owned(), table: table::Table::empty(Self::folder(state)), opened_at: 0 }
    }

    /// The rows as they were last saved. It changes no file.
    pub fn open(state: &Path, is_in_journal: impl Fn(JournalMark) -> bool) -> io::Result<Self> {
        let RunList { end, ids } = Blocks::open(&state.join(TABLE_RUNS), TAG)?.next()?;
        if !is_in_journal(end) {
            return Err(damaged("it is ahead of the journal"));
        }
        Ok(Self { state: state.to_owned(), table: table::Table::open(Self::folder(state), &ids)?, opened_at: end.end })
    }

    pub fn apply(&mut self, writes: &[Write]) {
        for Write { key, value, .. } in writes {
            self.table.set(*key, value.as_deref());
        }
    }

    fn read_span(&self, Span { first, last, most }: Span) -> Result<Vec<Row>> {
        if first > last {
            Ok(Vec::new())
        } else if first == last {
            Ok(Vec::from_iter(self.table.get(first)?.map(|value| Row { key: first, value })))
        } else {
            self.table.rows(first, last).take(most).map(|row| row.map(|(key, value)| Row { key, value })).collect()
        }
    }
}

impl Table for CatalogRows {
    fn read(&mut self, spans: &[Span]) -> Result<Vec<Vec<Row>>> {
        spans.iter().map(|&span| self.read_span(span)).collect()
    }

    fn damaged(&self) -> Error {
        Error::QueueDamaged(self.state.join(TABLE))
    }
}

/// The rows of a folder that is locked.
pub(super) struct DiskCatalog {
    pub rows: CatalogRows,
    save_every: Duration,
    next_save: Time,
    saver: Background<Result<()>>,
}

impl Drop for DiskCatalog {
    /// No thread may write to the folder once its lock is gone.
    fn drop(&mut self) {
        self.saver.finish();
    }
}

impl DiskCatalog {
    /// Runs that cannot be used are removed, since the journal has all of their writes.
    pub fn open(state: &Path, journal: &JournalFile, save_every: Duration) -> Self {
        let mut rows = CatalogRows::open(state, |mark| journal.has(mark)).unwrap_or_else(|error| {
            if state.join(TABLE_RUNS).exists() {
                tracing::warn!("the catalog cannot be used ({}); rebuilding it from the journal", reason(&error));
                _ = fs::remove_file(state.join(TABLE_RUNS));
            }
            CatalogRows::empty(state)
        });
        rows.table.forget_earlier_saves();
        Self { rows, save_every, next_save: Time::ZERO, saver: Background::Idle }
    }

    pub fn replay(&mut self, writes: &[Write]) -> Result<()> {
        self.rows.apply(writes);
        self.rows.table.make_room().inspect_err(|error| self.give_up_if_damaged(error))
    }

    pub fn is_saving(&self) -> bool {
        self.saver.is_busy()
    }

    pub fn finish_saving(&mut self) -> Result<()> {
        if self.saver.finish().transpose()?.is_some() {
            self.rows.table.forget_earlier_saves();
        }
        Ok(())
    }

    /// Has the next run rebuild the table, if `error` says that it is damaged.
    fn give_up_if_damaged(&mut self, error: &Error) {
        if matches!(error, Error::QueueDamaged(_)) {
            self.saver.finish();
            _ = fs::remove_file(self.rows.state.join(TABLE_RUNS));
        }
    }
}

impl DiskStore {
    /// Saves the catalog as that falls due, and tells when to be called again.
    pub(super) fn maintain_catalog(&mut self, sink: &dyn Sink, now: Time) -> Result<Time> {
        let catalog = &mut self.catalog;
        let is_merging = catalog.rows.table.maintain().inspect_err(|error| catalog.give_up_if_damaged(error))?;
        if catalog.saver.has_finished() {
            catalog.finish_saving()?;
        }
        if catalog.rows.table.is_full() || (now >= catalog.next_save && !catalog.is_saving()) {
            self.begin_saving_catalog(sink)?;
        }
        Ok(match self.catalog.saver {
            Background::Idle if !is_merging && self.catalog.rows.table.is_saved() => Time::NEVER,
            Background::Idle if !is_merging => self.catalog.next_save,
            _ => now + super::TABLE_POLL,
        })
    }

    pub(super) fn begin_saving_catalog(&mut self, sink: &dyn Sink) -> Result<()> {
        self.catalog.finish_saving()?;
        if self.catalog.rows.table.is_saved() {
            return Ok(());
        }
        self.write_journal()?;
        let catalog = &mut self.catalog;
        let save = catalog.rows.table.save().inspect_err(|error| catalog.give_up_if_damaged(error))?;
        let mut block = Vec::new();
        push_block(&mut block, &RunList { end: self.journal.file.end(), ids: save.runs.clone() });
        let sync_journal = self.journal.sync_job(sink);
        let state = catalog.rows.state.clone();
        catalog.next_save = Time::now() + catalog.save_every;
        catalog.saver = Background::start(move || {
            sync_journal()?;
            save.write()?;
            folder::create_parent(&state, TABLE_RUNS)?;
            let mut draft = Draft::create(state.join(TABLE_RUNS), TAG)?;
            draft.write(&block)?;
            draft.publish()
        });
        Ok(())
    }
}

impl Table for DiskStore {
    fn read(&mut self, spans: &[Span]) -> Result<Vec<Vec<Row>>> {
        self.catalog.rows.read(spans).inspect_err(|error| self.catalog.give_up_if_damaged(error))
    }

    fn damaged(&self) -> Error {
        _ = fs::remove_file(self.catalog.rows.state.join(TABLE_RUNS));
        self.catalog.rows.damaged()
    }
}

impl WritableTable for DiskStore {
    fn begin_turn(&mut self) -> Result<News> {
        Ok(News::Writes(Vec::new()))
    }

    fn test_and_mark(&mut self, items: &[Key]) -> Result<Vec<FilterAnswer>> {
        let mut answers = Vec::with_capacity(items.len());
        for item in items {
            answers.push(if self.seen.insert(item.mark())? { FilterAnswer::New } else { FilterAnswer::Seen });
        }
        self.check_capacity(answers.iter().filter(|&&answer| answer == FilterAnswer::New).count() as u64)?;
        Ok(answers)
    }

    fn end_turn(&mut self, mut writes: Vec<Write>, mut counts: Counts) -> Result<bool> {
        writes.retain(|write| !write.key.is_only_for_others());
        if !writes.is_empty() || !counts.is_empty() {
            counts.add_all(&self.seen.take_counts());
            self.catalog.rows.apply(&writes);
            self.record_event("", Event::Table(writes), counts)?;
        }
        Ok(true)
    }
}
