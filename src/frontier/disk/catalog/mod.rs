//! A catalog in a folder.
//!
//! Each turn's writes are one frame of the journal, and are applied to a table. Now and then the table is saved, and the
//! journal before that is removed (see `journal::table_save`). So the folder follows what is stored, and not its history.

mod filter;
mod rows;
#[cfg(test)]
mod simulation;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use self::filter::CatalogFilter;
pub(super) use self::rows::CatalogRows;
use super::seen::choose_filter;
use super::{Syncer, TABLE_POLL};
use crate::error::Result;
use crate::frontier::catalog::table::{CatalogStore, FilterAnswer, Key, News, Row, Span, Table, TurnStart, Write};
use crate::frontier::highlights::SHOWN;
use crate::frontier::journal::file::JournalFile;
use crate::frontier::journal::folder::{self, FolderKind, INDEX, JOURNAL, QUEUE};
use crate::frontier::journal::frame::{Event, Frame};
use crate::frontier::journal::records::JournalView;
use crate::frontier::journal::table_save::{Replayed, TableSave, replay_catalog};
use crate::frontier::journal::totals::Totals;
use crate::frontier::repeats::{LEADERS, Repeats};
use crate::frontier::run_rules::RunRules;
use crate::frontier::time::Time;
use crate::normalize::KeyRules;
use crate::stats::{Counter, Counters, Counts, Stats};
use crate::storage::background::Background;
use crate::storage::block_file::damaged;
use crate::storage::durable;
use crate::{Error, FilterKind, Settings};

/// How soon after the last save there is another, if that frees disk.
const EARLY_SAVE: Duration = Duration::from_secs(1);

pub(in crate::frontier) struct FolderCatalog {
    state: PathBuf,
    rows: CatalogRows,
    filter: CatalogFilter,
    repeats: Repeats,
    journal: JournalFile,
    totals: Totals,
    syncer: Syncer,
    saver: Background<Result<()>>,
    save_every: Duration,
    last_save: LastSave,
    /// It is dropped last.
    _lock: File,
}

/// How things stood when the last save of this run was begun.
#[derive(Default)]
struct LastSave {
    time: Time,
    journal_end: u64,
    forgotten: u64,
}

impl Drop for FolderCatalog {
    /// No thread may write to the folder once its lock is gone.
    fn drop(&mut self) {
        self.saver.finish();
        self.syncer.job.finish();
    }
}

/// Reads a locked folder, unless it is a crawl's.
fn replay(state: &Path) -> Result<Replayed<CatalogRows>> {
    let segments = folder::journal_segments(state);
    if segments.has_start() && !TableSave::exists(state) {
        let journal = JournalView::of_crawl(state)?;
        if journal.counters().admitted() > 0 && !journal.counters().is_of_catalog() {
            return Err(Error::NotACatalog);
        }
    }
    let open = |runs: &[_]| {
        let rows = CatalogRows::open(state, runs)?;
        // This is the last time that a damaged run can be made again from the journal.
        if segments.has_start() {
            rows.table.check().map_err(|_| damaged("a checksum does not match"))?;
        }
        Ok(rows)
    };
    replay_catalog(state, open, |rows, writes| {
        rows.apply(writes);
        rows.table.make_room()
    })
}

impl FolderCatalog {
    pub fn open(settings: &Settings) -> Result<Self> {
        let state = &settings.state;
        if !folder::holds(state, FolderKind::Crawl)? {
            choose_filter(settings, None)?;
        }
        let lock = folder::claim(state, FolderKind::Crawl)?;
        let Replayed { table: mut rows, totals, end } = replay(state)?;
        let is_new = end.end == 0;
        let conflicts = settings.keys.conflicts_with_hint(&totals.keys.current);
        if !is_new && !conflicts.is_empty() {
            return Err(Error::KeyRulesChanged(conflicts));
        }
        let stored_filter = (totals.spec, totals.dedup);
        let (mut spec, dedup) = choose_filter(settings, Some(stored_filter))?;
        spec.kind = FilterKind::Scalable;

        // From here on the folder is changed.
        folder::prepare(state, FolderKind::Crawl)?;
        folder::create_parent(state, JOURNAL)?;
        // Version 2 kept these for a catalog too, and so does a frontier that never had a URL.
        _ = fs::remove_dir_all(state.join(QUEUE));
        _ = fs::remove_file(state.join(INDEX));
        rows.table.forget_earlier_saves();
        let mut catalog = Self {
            state: state.clone(),
            filter: CatalogFilter::new(state, (spec, dedup), &rows.table, &totals.counters)?,
            repeats: totals.resume_repeats(),
            journal: JournalFile::open(folder::journal_segments(state), end)?,
            rows,
            totals,
            syncer: Syncer::default(),
            saver: Background::Idle,
            save_every: settings.snapshot_every,
            last_save: LastSave::default(),
            _lock: lock,
        };
        if is_new {
            catalog.record(Event::Begin(settings.keys.clone()), Counts::default())?;
        }
        if catalog.totals.specs.is_empty() || stored_filter != (spec, dedup) {
            catalog.record(Event::Filter(spec, dedup), Counts::default())?;
        }
        catalog.record(Event::Start(RunRules::of(settings)), Counts::default())?;
        if catalog.totals.counters.held() == 0 {
            catalog.filter.finish_building()?;
        }
        catalog.rows.table.maintain_merges()?;
        durable::sync(state)?;
        Ok(catalog)
    }

    /// After this, a kill does not lose the event.
    fn record(&mut self, event: Event, counts: Counts) -> Result<()> {
        let frame = Frame::new("", Time::now(), event, counts);
        self.totals.apply(self.journal.append(&frame), &frame);
        self.journal.write()
    }

    /// Journals the counts of the `most` repeated URLs, as far as they have changed.
    fn record_repeats(&mut self, most: usize) -> Result<()> {
        let changed = self.repeats.take_changed(most);
        if changed.is_empty() {
            return Ok(());
        }
        self.record(
            Event::Repeats(changed.iter().map(|(url, count)| (url.as_str(), *count)).collect()),
            Counts::default(),
        )
    }

    /// A job that puts the frames so far on the disk, and gives their end.
    fn sync_job(&self) -> impl FnOnce() -> Result<u64> + Send + use<> {
        let (segments, unsynced) = (self.journal.segments().clone(), self.journal.unsynced());
        move || segments.sync(unsynced.clone()).map(|()| unsynced.end)
    }

    /// Syncs if that is due, and tells when to be called again.
    fn sync_if_due(&mut self, now: Time) -> Result<Time> {
        if !self.syncer.job.is_busy() {
            self.syncer.finish(&mut self.journal)?;
            if self.syncer.is_due(&self.journal, now) {
                self.record_repeats(SHOWN)?;
                self.syncer.start(self.sync_job(), now);
            }
        }
        Ok(self.syncer.next_call(&self.journal, now))
    }

    /// When the next save is due.
    fn next_save(&self) -> Time {
        let table = &self.rows.table;
        let has_deleted = self.totals.counters.get(Counter::Forgotten) > self.last_save.forgotten;
        if has_deleted || table.has_outgrown_its_save() {
            self.last_save.time + EARLY_SAVE.min(self.save_every)
        } else if self.journal.end().end > self.last_save.journal_end || !table.is_saved() {
            self.last_save.time + self.save_every
        } else {
            Time::NEVER
        }
    }

    /// Begins a segment of the journal that needs none of those before it.
    fn record_summary(&mut self) -> Result<()> {
        self.record_repeats(LEADERS)?;
        let follows = self.journal.end().end;
        self.journal.skip_to_next_segment()?;
        self.record(Event::Summary { follows, summary: self.totals.summary().into() }, Counts::default())
    }

    /// Waits for the last save, and begins the next.
    fn begin_saving(&mut self) -> Result<()> {
        self.finish_saving()?;
        self.record_summary()?;
        let end = self.journal.end();
        let forgotten = self.totals.counters.get(Counter::Forgotten);
        self.last_save = LastSave { time: Time::now(), journal_end: end.end, forgotten };

        let rows = self.rows.table.save()?;
        let save = TableSave { end, runs: rows.runs.clone() };
        let sync_journal = self.sync_job();
        let state = self.state.clone();
        self.saver = Background::start(move || {
            sync_journal()?;
            rows.write()?;
            save.publish(&state)?;
            // The table's folder may be new.
            durable::sync(&state)?;
            folder::journal_segments(&state).remove_before(end.last)
        });
        Ok(())
    }

    fn finish_saving(&mut self) -> Result<()> {
        if self.saver.finish().transpose()?.is_some() {
            self.rows.table.forget_earlier_saves();
        }
        Ok(())
    }
}

impl Table for FolderCatalog {
    fn read(&mut self, spans: &[Span]) -> Result<Vec<Vec<Row>>> {
        self.rows.read(spans)
    }

    fn damaged(&self) -> Error {
        self.rows.damaged()
    }
}

impl CatalogStore for FolderCatalog {
    fn key_rules(&self) -> &KeyRules {
        &self.totals.keys.current
    }

    fn counters(&self) -> &Counters {
        &self.totals.counters
    }

    fn repeats(&mut self) -> &mut Repeats {
        &mut self.repeats
    }

    fn begin_turn(&mut self) -> Result<TurnStart> {
        Ok(TurnStart { news: News::Writes(Vec::new()), is_full: false })
    }

    fn test_and_mark(&mut self, items: &[Key]) -> Result<Vec<FilterAnswer>> {
        self.filter.test_and_mark(items)
    }

    fn end_turn(&mut self, mut writes: Vec<Write>, mut counts: Counts) -> Result<bool> {
        writes.retain(|write| !write.key.is_only_for_others());
        if !writes.is_empty() || !counts.is_empty() {
            counts.add_all(&self.filter.end_turn(&writes));
            self.rows.apply(&writes);
            self.record(Event::Table(writes), counts)?;
        }
        Ok(true)
    }

    fn maintain(&mut self, now: Time) -> Result<Time> {
        let is_merging = self.rows.table.maintain()?;
        let is_filter_busy = self.filter.maintain(&self.rows.table, &self.totals.counters)?;
        if self.saver.has_finished() {
            self.finish_saving()?;
        }
        if self.rows.table.is_full() || (now >= self.next_save() && !self.saver.is_busy()) {
            self.begin_saving()?;
        }
        let is_busy = is_merging || is_filter_busy || matches!(self.saver, Background::Running(_));
        Ok(self.sync_if_due(now)?.min(if is_busy { now + TABLE_POLL } else { self.next_save() }))
    }

    fn stats(&mut self) -> Result<Stats> {
        Ok(self.totals.stats())
    }

    fn close(&mut self) -> Result<()> {
        if self.next_save() != Time::NEVER {
            self.begin_saving()?;
        }
        self.finish_saving()
    }
}
