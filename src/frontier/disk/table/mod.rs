//! A catalog's table in a folder.
//!
//! Each turn's writes are one frame of the journal, and gather in memory. Now and then they are stored as a sorted *run*,
//! once the journal is synced past them, and small runs are merged into larger ones. So the table is derived like all
//! else, and another process can read it without a lock. sled would need a key for each URL, which it holds neither
//! quickly nor in bounded memory.

mod layers;
mod run;

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

pub(super) use self::layers::Layers;
use self::layers::{Recent, Versions, newest_versions};
use self::run::Run;
use super::DiskStore;
use super::snapshot::reason;
use crate::Error;
use crate::error::Result;
use crate::frontier::catalog::table::{FilterAnswer, Key, News, Row, Span, Table, WritableTable, Write};
use crate::frontier::journal::background::Background;
use crate::frontier::journal::file::{JournalFile, JournalMark};
use crate::frontier::journal::folder::{self, TABLE, TABLE_RUNS};
use crate::frontier::journal::frame::Event;
use crate::frontier::sink::Sink;
use crate::frontier::time::Time;
use crate::stats::Counts;

/// As much again can be on its way to the disk.
const MAX_RECENT_BYTES: usize = if cfg!(test) { 2000 } else { 48 << 20 };
/// A run is merged with the newer ones once they are this many times its size.
const MERGE_RATIO: u64 = 3;
const POLL: Duration = Duration::from_millis(10);

pub(super) struct DiskTable {
    pub layers: Layers,
    store_every: Duration,
    next_store: Time,
    /// It also tells where the journal ended after the run's last write.
    storer: Background<Result<(Run, JournalMark)>>,
    merger: Background<Result<Merged>>,
    is_cancelled: Arc<AtomicBool>,
}

/// A run that stands for `count` runs from the place `first` on.
struct Merged {
    run: Run,
    first: usize,
    count: usize,
}

impl Drop for DiskTable {
    /// No thread may write to the folder once its lock is gone.
    fn drop(&mut self) {
        self.is_cancelled.store(true, Ordering::Relaxed);
        self.storer.finish();
        self.merger.finish();
    }
}

fn write_run(state: &Path, recent: &Recent) -> Result<Run> {
    folder::create_parent(state, TABLE_RUNS)?;
    Run::write(&state.join(TABLE), recent.iter().map(|(&key, value)| Ok((key, value.as_deref().map(Vec::from)))))
}

impl DiskTable {
    /// Runs that cannot be used are removed, since the journal has all of their writes.
    pub fn open(state: &Path, journal: &JournalFile, store_every: Duration) -> Self {
        let layers = Layers::open(state, |mark| journal.has(mark)).unwrap_or_else(|error| {
            if state.join(TABLE_RUNS).exists() {
                tracing::warn!("the catalog cannot be used ({}); rebuilding it from the journal", reason(&error));
                _ = fs::remove_file(state.join(TABLE_RUNS));
            }
            Layers::empty(state)
        });
        for file in fs::read_dir(state.join(TABLE)).into_iter().flatten().flatten() {
            let path = file.path();
            if path != state.join(TABLE_RUNS) && layers.runs.iter().all(|run| run.path != path) {
                _ = fs::remove_file(path);
            }
        }
        Self {
            layers,
            store_every,
            next_store: Time::ZERO,
            storer: Background::Idle,
            merger: Background::Idle,
            is_cancelled: Arc::default(),
        }
    }

    /// Applies writes that the journal has on the disk.
    pub fn replay(&mut self, writes: &[Write]) -> Result<()> {
        if self.is_full() {
            let recent = self.take_recent();
            let run = write_run(&self.layers.state, &recent)?;
            self.layers.runs.push(run.into());
        }
        self.layers.apply(writes);
        Ok(())
    }

    fn is_full(&self) -> bool {
        self.layers.recent_bytes >= MAX_RECENT_BYTES
    }

    fn take_recent(&mut self) -> Recent {
        self.layers.recent_bytes = 0;
        std::mem::take(&mut self.layers.recent)
    }

    /// Waits for the run that is being stored, if there is one.
    fn finish_storing(&mut self) -> Result<()> {
        let Some((run, end)) = self.storer.finish().transpose()? else { return Ok(()) };
        self.layers.runs.push(run.into());
        self.layers.being_stored = Arc::default();
        self.layers.stored_end = end;
        self.layers.publish_runs()
    }

    fn finish_merging(&mut self) -> Result<()> {
        let merged = self.merger.finish().transpose().inspect_err(|error| self.give_up_if_damaged(error))?;
        let Some(Merged { run, first, count }) = merged else { return Ok(()) };
        let replaced: Vec<_> = self.layers.runs.splice(first..first + count, [run.into()]).collect();
        self.layers.publish_runs()?;
        for run in replaced {
            _ = fs::remove_file(&run.path);
        }
        Ok(())
    }

    fn start_merging_if_due(&mut self) {
        let runs = &self.layers.runs;
        let bytes_after = |place: usize| runs[place + 1..].iter().map(|run| run.bytes).sum::<u64>();
        let Some(first) = (0..runs.len()).find(|&place| bytes_after(place) >= MERGE_RATIO * runs[place].bytes) else {
            return;
        };
        let runs = runs[first..].to_vec();
        let folder = self.layers.state.join(TABLE);
        let is_cancelled = self.is_cancelled.clone();
        self.merger = Background::start(move || {
            let all_of =
                |run| Box::new(Run::versions(run, Key([0; Key::BYTES]), Key([u8::MAX; Key::BYTES]))) as Versions;
            let versions = newest_versions(runs.iter().rev().map(|run| all_of(run)));
            // A deletion is needed for as long as an older run may have the row.
            let needed = versions.filter(|version| first > 0 || !matches!(version, Ok((_, None))));
            let checked = needed.map(|version| match version {
                _ if is_cancelled.load(Ordering::Relaxed) => Err(Error::FrontierEnded),
                version => version.map_err(|_| Error::QueueDamaged(folder.clone())),
            });
            Ok(Merged { run: Run::write(&folder, checked)?, first, count: runs.len() })
        });
    }

    /// Has the next run rebuild the table, if `error` says that it is damaged.
    fn give_up_if_damaged(&self, error: &Error) {
        if matches!(error, Error::QueueDamaged(_)) {
            _ = fs::remove_file(self.layers.state.join(TABLE_RUNS));
        }
    }
}

impl DiskStore {
    /// Stores and merges runs as that falls due, and tells when to be called again.
    pub(super) fn maintain_table(&mut self, sink: &dyn Sink, now: Time) -> Result<Time> {
        if self.table.is_full() || !self.table.storer.is_busy() {
            self.table.finish_storing()?;
            if self.table.is_full() || now >= self.table.next_store {
                self.start_storing_table(sink)?;
            }
        }
        if !self.table.merger.is_busy() {
            self.table.finish_merging()?;
            self.table.start_merging_if_due();
        }
        Ok(match (&self.table.storer, &self.table.merger) {
            (Background::Idle, Background::Idle) if self.table.layers.recent.is_empty() => Time::NEVER,
            (Background::Idle, Background::Idle) => self.table.next_store,
            _ => now + POLL,
        })
    }

    fn start_storing_table(&mut self, sink: &dyn Sink) -> Result<()> {
        if self.table.layers.recent.is_empty() {
            return Ok(());
        }
        self.write_journal()?;
        let end = self.journal.file.end();
        let sync_journal = self.journal.sync_job(sink);
        let recent = Arc::new(self.table.take_recent());
        let state = self.table.layers.state.clone();
        self.table.layers.being_stored = recent.clone();
        self.table.next_store = Time::now() + self.table.store_every;
        self.table.storer = Background::start(move || {
            sync_journal()?;
            Ok((write_run(&state, &recent)?, end))
        });
        Ok(())
    }

    pub(super) fn store_whole_table(&mut self, sink: &dyn Sink) -> Result<()> {
        self.table.finish_storing()?;
        self.start_storing_table(sink)?;
        self.table.finish_storing()
    }
}

impl Table for DiskStore {
    fn read(&mut self, spans: &[Span]) -> Result<Vec<Vec<Row>>> {
        self.table.layers.read(spans).inspect_err(|error| self.table.give_up_if_damaged(error))
    }

    fn damaged(&self) -> Error {
        let error = self.table.layers.damaged();
        self.table.give_up_if_damaged(&error);
        error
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
            self.table.layers.apply(&writes);
            self.record_event("", Event::Table(writes), counts)?;
        }
        Ok(true)
    }
}
