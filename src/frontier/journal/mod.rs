//! The journal, which is the truth about a state folder, and the [`Journal`] through which a run writes it.
//!
//! A crawl in a folder journals every change. A worker of a job in Redis journals only its own pages. A catalog keeps
//! only the end of its journal (see `table_save`).

mod body;
pub(super) mod checkpoint;
pub(crate) mod file;
pub(crate) mod folder;
pub(super) mod frame;
pub(crate) mod header;
mod history;
mod labels;
pub(super) mod lastmod;
pub(crate) mod reader;
pub(super) mod records;
pub(super) mod scan;
mod summary;
pub(super) mod table_save;
pub(super) mod totals;
mod troubles;
mod version1;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use foldhash::HashSet;

use self::checkpoint::Checkpoint;
use self::file::JournalFile;
use self::folder::{FolderKind, JOURNAL};
use self::frame::{Event, Frame};
use self::history::JournalHistory;
use self::labels::Labels;
use self::reader::Reader;
use self::scan::JournalScan;
use self::totals::Totals;
use super::run_rules::RunRules;
use super::sink::Sink;
use super::time::Time;
use crate::Settings;
use crate::error::Result;
use crate::memory::{Label, Memory, PageId};
use crate::normalize::{KeyHistory, KeyRules};
use crate::stats::Counts;
use crate::storage::background::Background;
use crate::storage::block_file::push_block;
use crate::storage::durable;
use crate::storage::segments::SEGMENT_BYTES;

const MAX_WAIT_FOR_COMPRESSION: Duration = Duration::from_secs(1);

/// The journal of a locked folder, with the sums over its frames.
pub(super) struct Journal {
    state: PathBuf,
    pub file: JournalFile,
    pub totals: Totals,
    labels: Labels,
    /// `totals` and `labels` lack the frames from here on, until [`Self::replay`] has run.
    totals_end: u64,
    history: JournalHistory,
    /// It is journaled before the first frame of the run, so a run that does nothing leaves no trace.
    unwritten_start: Option<RunRules>,
    compression: Compression,
    _lock: File,
}

/// Compresses the segments that are full, on another thread.
#[derive(Default)]
struct Compression {
    job: Background<Result<()>>,
    /// The number of segments that jobs have been started for.
    segments: u64,
    cancel: Arc<AtomicBool>,
}

impl Drop for Compression {
    /// No thread may write to the folder once its lock is gone.
    fn drop(&mut self) {
        self.cancel.store(true, Ordering::Relaxed);
        self.job.finish();
    }
}

impl Journal {
    /// Makes the first changes to the folder that `scan` has read. A new journal begins with `keys`.
    pub fn open(
        settings: &Settings,
        kind: FolderKind,
        lock: File,
        scan: JournalScan,
        keys: &KeyRules,
        sink: &mut dyn Sink,
    ) -> Result<Self> {
        let state = &settings.state;
        folder::prepare(state, kind)?;
        folder::create_parent(state, JOURNAL)?;
        let segments = folder::journal_segments(state);
        let modified = segments.modified();
        let file = JournalFile::open(segments, scan.end)?;
        sink.resume_attachments(&scan.attachment_ends)?;
        let Checkpoint { start, totals, bookmark } = scan.checkpoint;
        let mut journal = Self {
            state: state.clone(),
            file,
            totals,
            labels: scan.labels,
            totals_end: start.end,
            history: JournalHistory { checkpoint_position: start.end, bookmark, modified },
            unwritten_start: Some(RunRules::of(settings)),
            compression: Compression::default(),
            _lock: lock,
        };
        if scan.keys.is_none() {
            journal.append_before_replay(Event::Begin(keys.clone()));
        }
        Ok(journal)
    }

    pub fn state(&self) -> &Path {
        &self.state
    }

    /// Appends a frame that [`Self::replay`] will count.
    pub fn append_before_replay(&mut self, event: Event) {
        self.file.append(&Frame::new("", Time::now(), event, Counts::default()));
    }

    /// Brings the totals to the journal's end, and shows `visit` at least the frames from `start` on.
    pub fn replay(
        &mut self,
        start: u64,
        sink: &dyn Sink,
        mut visit: impl FnMut(u64, &Frame, &KeyHistory) -> Result<()>,
    ) -> Result<()> {
        self.sync(sink)?;
        durable::sync(&self.state)?;
        let end = self.file.end().end;
        self.file.reader()?.visit(start.min(self.totals_end)..end, |raw| {
            let frame = raw.frame()?;
            if raw.position >= self.totals_end {
                self.count(raw.position, &frame);
            }
            visit(raw.position, &frame, &self.totals.keys)
        })?;
        self.totals_end = end;
        Ok(())
    }

    fn count(&mut self, position: u64, frame: &Frame) {
        self.totals.apply(position, frame);
        if let Event::Completed { digest, findings, .. } = &frame.head.event {
            for &label in digest.iter().chain(&findings.labels) {
                self.labels.insert(label, findings.original.unwrap_or(position));
            }
        }
    }

    /// Returns the frame's position. It is not in the file until the journal is written.
    pub fn append(&mut self, frame: &Frame) -> u64 {
        if frame.head.event.is_in_run()
            && let Some(rules) = self.unwritten_start.take()
        {
            self.append(&Frame::new("", frame.head.time, Event::Start(rules), Counts::default()));
        }
        let position = self.file.append(frame);
        self.count(position, frame);
        position
    }

    /// It reads all frames that have been appended so far.
    pub fn reader(&mut self) -> Result<Reader> {
        self.file.write()?;
        self.file.reader()
    }

    /// The positions of the records that frames from `start` on have taken back.
    pub fn records_undone_since(&mut self, start: u64) -> Result<HashSet<u64>> {
        let mut undone = HashSet::default();
        if let Some(last) = self.totals.last_undoing.filter(|&last| last >= start) {
            self.reader()?.visit(start..last + 1, |raw| {
                undone.extend(raw.head()?.event.undone_record());
                Ok::<_, crate::Error>(())
            })?;
        }
        Ok(undone)
    }

    /// Makes the files of `sink` agree with the journal.
    pub fn resume_records(&mut self, sink: &mut dyn Sink) -> Result<()> {
        self.sync(sink)?;
        sink.resume_records(&self.history.of(&self.file, &self.totals))
    }

    /// A job that puts all written frames on the disk, after the attachments that they name. It gives their end.
    pub fn sync_job(&self, sink: &dyn Sink) -> impl FnOnce() -> Result<u64> + Send + use<> {
        let sync_attachments = sink.sync_attachments();
        let segments = self.file.segments().clone();
        let unsynced = self.file.unsynced();
        move || {
            sync_attachments()?;
            segments.sync(unsynced.clone())?;
            Ok(unsynced.end)
        }
    }

    /// Waits until every frame is on the disk. None is written before its attachments are there.
    pub fn sync(&mut self, sink: &dyn Sink) -> Result<()> {
        if self.file.is_synced() {
            return Ok(());
        }
        sink.sync_attachments()()?;
        self.file.write()?;
        let unsynced = self.file.unsynced();
        self.file.segments().sync(unsynced.clone())?;
        self.file.set_synced(unsynced.end);
        Ok(())
    }

    /// Starts to compress the segments that are full and on the disk, unless that is under way.
    pub fn compress_full_segments(&mut self) -> Result<()> {
        if self.compression.job.is_busy() {
            return Ok(());
        }
        self.compression.job.finish().transpose()?;
        // The segment that has the last byte stays open.
        let numbers = self.compression.segments..self.file.unsynced().start.saturating_sub(1) / SEGMENT_BYTES;
        // A small crawl is spared the time, until refreshes make it grow.
        if numbers.end < 2 && self.totals.last_run.intervals.is_none() {
            return Ok(());
        }
        // A long file of version 1 can be removed only when all of it is compressed, so until then that would save nothing.
        if !numbers.is_empty() && self.file.segments().first_file_length() <= numbers.end * SEGMENT_BYTES {
            self.compression.segments = numbers.end;
            let segments = self.file.segments().clone();
            let cancel = self.compression.cancel.clone();
            self.compression.job = Background::start(move || segments.compress(numbers, &cancel));
        }
        Ok(())
    }

    /// Gives the compression that is under way a moment to end. The next run does what is left.
    pub fn finish_compressing(&mut self) -> Result<()> {
        let deadline = Time::now() + MAX_WAIT_FOR_COMPRESSION;
        while self.compression.job.is_busy() && Time::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
        if self.compression.job.is_busy() {
            self.compression.cancel.store(true, Ordering::Relaxed);
        }
        self.compression.job.finish().unwrap_or(Ok(()))
    }

    /// Appends the blocks with which every checkpoint begins.
    pub fn push_checkpoint(&self, sink: &dyn Sink, blocks: &mut Vec<u8>) {
        let checkpoint = Checkpoint { start: self.file.end(), totals: self.totals.clone(), bookmark: sink.bookmark() };
        push_block(blocks, &checkpoint);
        push_block(blocks, &self.labels);
    }
}

/// A page's id is the position of the frame that has its record.
impl Memory for Journal {
    fn find(&self, label: Label) -> Option<PageId> {
        self.labels.find(label)
    }

    fn url(&mut self, page: PageId) -> Result<String> {
        self.file.subject_at(page).map(String::from)
    }
}
