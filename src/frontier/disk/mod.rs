//! A crawl's state in a folder.
//!
//! The journal is the truth. Every change is a frame, appended first and then applied to the totals and the pending
//! URLs by the same code that replays it after a crash. All else in the folder is derived, and is published only once
//! the journal is synced past it.
//!
//! A folder can instead hold a catalog, which has a store of its own.

mod catalog;
mod index;
mod pending;
mod recovery;
mod saver;
mod seen;
#[cfg(test)]
mod simulation;
mod snapshot;
mod store;
mod view;
mod waiting;

use std::time::Duration;

pub(super) use catalog::FolderCatalog;
pub(super) use view::FolderView;

use self::index::Index;
use self::pending::Pending;
use self::saver::Saver;
use self::seen::Seen;
use super::adoption::Cursor;
use super::highlights::SHOWN;
use super::journal::Journal;
use super::journal::file::JournalFile;
use super::journal::frame::{Event, Frame};
use super::repeats::{self, Repeats};
use super::sink::Sink;
use super::time::Time;
use crate::Error;
use crate::error::Result;
use crate::stats::Counts;
use crate::storage::background::Background;

const SYNC_EVERY: Duration = Duration::from_secs(1);
/// How often a snapshot's writer is asked whether it wants the next piece.
const SAVE_POLL: Duration = Duration::from_millis(2);
/// How often a table is asked whether its other threads have finished.
const TABLE_POLL: Duration = Duration::from_millis(10);

pub(super) struct DiskStore {
    pending: Pending,
    seen: Seen,
    repeats: Repeats,
    index: Index,
    syncer: Syncer,
    saver: Saver,
    /// It may be ahead of the journal's, by frames that have no page to adopt.
    cursor: Cursor,
    /// In this run.
    woken_pages: u64,
    /// Whether the stored rules have been handed out.
    has_given_rules: bool,
    /// It holds the lock, so it is dropped last.
    journal: Journal,
}

/// Puts the journal on the disk, on another thread.
#[derive(Default)]
struct Syncer {
    /// It tells how far it has synced the journal.
    job: Background<Result<u64>>,
    next: Time,
}

impl Syncer {
    /// Waits for the sync that is under way, if there is one, and tells `journal` how far that has come.
    fn finish(&mut self, journal: &mut JournalFile) -> Result<()> {
        if let Some(synced) = self.job.finish() {
            journal.set_synced(synced?);
        }
        Ok(())
    }

    fn is_due(&self, journal: &JournalFile, now: Time) -> bool {
        now >= self.next && !journal.is_synced()
    }

    fn start(&mut self, job: impl FnOnce() -> Result<u64> + Send + 'static, now: Time) {
        *self = Self { job: Background::start(job), next: now + SYNC_EVERY };
    }

    /// When its store is to ask again whether a sync is due.
    fn next_call(&self, journal: &JournalFile, now: Time) -> Time {
        if journal.is_synced() { Time::NEVER } else { self.next.max(now + SYNC_EVERY / 20) }
    }
}

impl Drop for DiskStore {
    /// No thread may write to the folder once the lock is gone.
    fn drop(&mut self) {
        self.saver.cancel();
        self.syncer.job.finish();
    }
}

impl DiskStore {
    fn record(&mut self, frame: &Frame) -> Result<()> {
        let position = self.journal.append(frame);
        self.index.note(frame, &self.journal.totals.keys);
        match self.pending.apply(position, frame) {
            Err(Error::QueueDamaged(_)) => self.rebuild_pending(),
            result => result,
        }
    }

    fn record_event(&mut self, subject: &str, event: Event, counts: Counts) -> Result<()> {
        self.record(&Frame::new(subject, Time::now(), event, counts))
    }

    /// Runs `work`. If it finds a chunk damaged, runs it again once the pending URLs have been rebuilt.
    fn with_pending<T>(&mut self, mut work: impl FnMut(&mut Pending) -> Result<T>) -> Result<T> {
        match work(&mut self.pending) {
            Err(Error::QueueDamaged(_)) => {
                self.rebuild_pending()?;
                work(&mut self.pending)
            }
            result => result,
        }
    }

    /// After this, a kill loses nothing that has been recorded.
    fn write_journal(&mut self) -> Result<()> {
        self.journal.file.write()?;
        self.index.write_some(self.journal.file.end())
    }

    /// Journals the counts of the `most` repeated URLs, as far as they have changed.
    fn record_repeats(&mut self, most: usize) -> Result<()> {
        let changed = self.repeats.take_changed(most);
        if changed.is_empty() {
            return Ok(());
        }
        let counts = changed.iter().map(|(url, count)| (url.as_str(), *count)).collect();
        self.record_event("", Event::Repeats(counts), Counts::default())
    }

    /// Syncs if that is due, and tells when to be called again.
    fn sync_if_due(&mut self, sink: &mut dyn Sink, now: Time) -> Result<Time> {
        if !self.syncer.job.is_busy() {
            self.syncer.finish(&mut self.journal.file)?;
            self.journal.compress_full_segments()?;
            if self.syncer.is_due(&self.journal.file, now) {
                self.record_repeats(SHOWN)?;
                self.write_journal()?;
                sink.write_records(true)?;
                self.syncer.start(self.journal.sync_job(sink), now);
            }
        }
        Ok(self.syncer.next_call(&self.journal.file, now))
    }

    /// Begins a checkpoint or goes on with one as that falls due, and tells when to be called again.
    fn save_if_due(&mut self, sink: &mut dyn Sink, now: Time) -> Result<Time> {
        let next = self.saver.begin_if_due(self.journal.file.end().end, self.journal.totals.counters.admitted(), now);
        if self.saver.is_saving() && !self.saver.is_busy() {
            self.save_step(sink)?;
        }
        Ok(if self.saver.is_saving() { now + SAVE_POLL } else { next })
    }

    /// Takes over what the tables' other threads have finished, and tells when to be called again.
    fn maintain_tables(&mut self, now: Time) -> Result<Time> {
        let mut is_busy = self.with_pending(|pending| pending.lists.table.maintain())?;
        if let Some(exact) = &mut self.seen.exact {
            is_busy |= exact.maintain()?;
        }
        Ok(if is_busy { now + TABLE_POLL } else { Time::NEVER })
    }

    fn finish_saving(&mut self, sink: &mut dyn Sink) -> Result<()> {
        while self.saver.is_saving() {
            self.save_step(sink)?;
        }
        Ok(())
    }

    fn save_last(&mut self, sink: &mut dyn Sink) -> Result<()> {
        self.record_repeats(repeats::LEADERS)?;
        self.write_journal()?;
        self.index.write(self.journal.file.end())?;
        self.syncer.finish(&mut self.journal.file)?;
        self.finish_saving(sink)?;
        if !self.saver.has_saved(self.journal.file.end().end, self.journal.totals.counters.admitted()) {
            self.saver.begin();
            self.finish_saving(sink)?;
        }
        Ok(())
    }
}
