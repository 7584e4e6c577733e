//! A crawl's state in a folder.
//!
//! The journal is the truth. Every change is a frame, appended first and then applied to the
//! counters and the queue by the same code that replays it after a crash. All else in the folder
//! is derived, and is published only once the journal is synced past it.

mod background;
mod chunk;
mod contents;
mod exact;
pub(crate) mod folder;
pub(crate) mod frame;
mod index;
pub(crate) mod journal;
pub(crate) mod ledger;
mod outputs;
mod queue;
pub(crate) mod reader;
mod records;
mod recovery;
mod seen;
mod shelf;
#[cfg(test)]
mod simulation;
mod snapshots;
mod steps;
mod store;
mod survey;
mod view;

use std::fs::File;
use std::path::PathBuf;
use std::time::Duration;

use background::Background;
use frame::{Event, Frame, RunRules};
use journal::Journal;
use ledger::Ledger;
pub(super) use records::{Membership, Records};
pub(crate) use view::View;

use super::{Time, repeats};
use crate::error::Result;
use crate::normalize::KeyRules;
use crate::output::PagesFile;
use crate::output::volumes::Volumes;
use crate::stats::Counts;
use crate::{Error, disk};

const SYNC_EVERY: Duration = Duration::from_secs(1);
/// How often a snapshot's writer is asked whether it wants the next piece.
const SAVE_POLL: Duration = Duration::from_millis(2);
/// A snapshot is due early when the journal has grown by this much, which bounds the replay after a crash.
const MAX_REPLAY_BYTES: u64 = 256 << 20;

pub(crate) struct Local {
    state: PathBuf,
    keys: KeyRules,
    journal: Journal,
    ledger: Ledger,
    contents: contents::Contents,
    queue: queue::Queue,
    seen: seen::Seen,
    pages: PagesFile,
    /// The WARC records, and the link graph.
    volumes: [Volumes; 2],
    index: index::Index,
    repeats: repeats::Repeats,
    /// Written before the run's first other frame.
    start: Option<RunRules>,
    /// Tells how far it has synced the journal.
    syncer: Background<Result<u64>>,
    next_sync: Time,
    saver: snapshots::Saver,
    snapshot_every: Duration,
    next_snapshot: Time,
    _lock: File,
}

impl Drop for Local {
    /// No thread may write to the folder once the lock is gone.
    fn drop(&mut self) {
        self.saver.cancel();
        self.syncer.finish();
    }
}

impl Local {
    fn record(&mut self, frame: &Frame) -> Result<()> {
        if let Some(rules) = self.start.take() {
            self.record(&Frame::new("", frame.head.time, Event::Start(rules), Counts::default()))?;
        }
        let position = self.journal.append(frame);
        self.index.note(frame, &self.keys);
        self.tally(position, frame);
        match self.queue.apply(position, frame) {
            Err(Error::QueueDamaged(_)) => self.rebuild_queue(),
            result => result,
        }
    }

    fn tally(&mut self, position: u64, frame: &Frame) {
        self.ledger.apply(position, frame);
        if let Event::Page { content: Some(hash), .. } = frame.head.event {
            self.contents.insert(hash);
        }
    }

    /// After this, a kill loses nothing that has been recorded.
    fn write(&mut self) -> Result<()> {
        self.journal.write()?;
        self.index.write_some(self.journal.end())?;
        self.pages.write_some()
    }

    /// A job that puts all committed frames on the disk, after the records that they name.
    fn journal_sync(&self) -> impl FnOnce() -> Result<u64> + Send + use<> {
        let volumes = self.volumes.each_ref().map(Volumes::sync);
        let (path, end) = (self.journal.path().to_owned(), self.journal.end().end);
        move || volumes.into_iter().try_for_each(|sync| sync()).and_then(|()| disk::sync(&path)).map(|()| end)
    }

    /// Journals the counts of the `most` repeated URLs, as far as they have changed.
    fn record_repeats(&mut self, most: usize, now: Time) -> Result<()> {
        let changed = self.repeats.take_changed(most);
        let counts: Vec<_> = changed.iter().map(|(url, count)| (url.as_str(), *count)).collect();
        if counts.is_empty() {
            Ok(())
        } else {
            self.record(&Frame::new("", now, Event::Repeats(counts), Counts::default()))
        }
    }

    /// Syncs and snapshots as they fall due, and tells when to be called again.
    fn sync_and_save(&mut self, now: Time) -> Result<Time> {
        if !self.syncer.is_busy() {
            self.end_sync()?;
            if now >= self.next_sync && !self.journal.is_synced() {
                self.record_repeats(ledger::SHOWN, now)?;
                self.write()?;
                self.pages.write()?;
                (self.syncer, self.next_sync) = (Background::start(self.journal_sync()), now + SYNC_EVERY);
            }
        }
        let unsaved = self.journal.end().end - self.saver.position;
        if self.saver.is_saving() {
            self.next_snapshot = now + self.snapshot_every;
        } else if (now >= self.next_snapshot && unsaved > 0) || unsaved > MAX_REPLAY_BYTES {
            self.saver.begin();
        }
        if self.saver.is_saving() && !self.saver.is_busy() {
            self.save_step()?;
        }
        let next = if unsaved > 0 { self.next_snapshot } else { Time::NEVER };
        let next = if self.journal.is_synced() { next } else { next.min(self.next_sync.max(now + SYNC_EVERY / 20)) };
        Ok(if self.saver.is_saving() { now + SAVE_POLL } else { next })
    }

    fn end_sync(&mut self) -> Result<()> {
        if let Some(synced) = self.syncer.finish() {
            self.journal.set_synced(synced?);
        }
        Ok(())
    }

    fn finish_saving(&mut self) -> Result<()> {
        while self.saver.is_saving() {
            self.save_step()?;
        }
        Ok(())
    }

    fn save_last(&mut self) -> Result<()> {
        self.record_repeats(repeats::LEADERS, Time::now())?;
        self.write()?;
        self.index.write(self.journal.end())?;
        self.end_sync()?;
        self.finish_saving()?;
        if self.journal.end().end > self.saver.position || self.saver.held != Some(self.ledger.counters.admitted()) {
            self.saver.begin();
            self.finish_saving()?;
        }
        Ok(())
    }
}
