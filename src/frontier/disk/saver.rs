//! Writing the checkpoint and then the filter's snapshot, piece by piece while the crawl goes on.
//!
//! In each step the loop copies one piece, and another thread writes it.

use std::fs;
use std::time::Duration;

use super::DiskStore;
use super::snapshot::{self, SnapshotHead};
use crate::error::{IoContext, Result};
use crate::frontier::journal::checkpoint::Checkpoint;
use crate::frontier::journal::folder::{self, PREVIOUS_SNAPSHOT, SNAPSHOT};
use crate::frontier::sink::Sink;
use crate::frontier::time::Time;
use crate::storage::background::Background;
use crate::storage::block_file::{Draft, push_block};

const PIECE_BYTES: usize = if cfg!(test) { 1 } else { 2 << 20 };
/// A checkpoint is due early when the journal has grown by this much, which bounds the replay after a crash.
const MAX_REPLAY_BYTES: u64 = 256 << 20;

/// It is also due early with this many new keys, which take about half a second to replay. But the rest between two
/// is then at least this many times as long as the last one took.
const MAX_REPLAY_KEYS: u64 = 500_000;
const REST_PER_SAVING: u32 = 3;

/// What the next step does.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Idle,
    BeginCheckpoint,
    Queues,
    BeginSnapshot,
    FilterPiece(usize),
    AfterSnapshot,
}

pub(super) struct Saver {
    stage: Stage,
    /// It gives its draft back, unless it has published it.
    writer: Background<Result<Option<Draft>>>,
    every: Duration,
    next: Time,
    /// When the last saving began, and when the next may begin early.
    began: Time,
    rested_at: Time,
    /// Where the journal ended when the last checkpoint was begun.
    position: u64,
    /// How many keys the last snapshot holds, if it is good.
    held: Option<u64>,
}

impl Saver {
    /// The folder has a checkpoint from `position`, and perhaps a snapshot.
    pub fn new(every: Duration, position: u64, snapshot: Option<SnapshotHead>) -> Self {
        Self {
            stage: Stage::Idle,
            writer: Background::Idle,
            every,
            next: Time::now() + every,
            began: Time::ZERO,
            rested_at: Time::ZERO,
            position,
            held: snapshot.map(|head| head.held),
        }
    }

    pub fn is_saving(&self) -> bool {
        self.stage != Stage::Idle || matches!(self.writer, Background::Running(_))
    }

    pub fn is_busy(&self) -> bool {
        self.writer.is_busy()
    }

    /// Whether nothing has changed since the last checkpoint and snapshot.
    pub fn has_saved(&self, journal_end: u64, keys: u64) -> bool {
        self.position == journal_end && self.held == Some(keys)
    }

    pub fn begin(&mut self) {
        self.stage = Stage::BeginCheckpoint;
        self.began = Time::now();
    }

    /// Tells when the next checkpoint is due.
    pub fn begin_if_due(&mut self, journal_end: u64, keys: u64, now: Time) -> Time {
        let unsaved = journal_end - self.position;
        let has_many_new_keys = keys.saturating_sub(self.held.unwrap_or(0)) >= MAX_REPLAY_KEYS;
        let due_at = if has_many_new_keys { self.next.min(self.rested_at) } else { self.next };
        if self.is_saving() {
            self.next = now + self.every;
            self.rested_at = now + now.since(self.began) * REST_PER_SAVING;
        } else if (now >= due_at && unsaved > 0) || unsaved > MAX_REPLAY_BYTES {
            self.begin();
        }
        if unsaved > 0 { due_at } else { Time::NEVER }
    }

    /// Gives up what is being saved, and counts on no checkpoint.
    pub fn cancel(&mut self) {
        self.writer.finish();
        self.stage = Stage::Idle;
        self.position = 0;
    }

    fn hand_over(&mut self, next: Stage, job: impl FnOnce() -> Result<Option<Draft>> + Send + 'static) {
        self.stage = next;
        self.writer = Background::start(job);
    }
}

impl DiskStore {
    /// Waits for the last piece to be written, and hands over the next.
    pub(super) fn save_step(&mut self, sink: &mut dyn Sink) -> Result<()> {
        let draft = self.saver.writer.finish().transpose()?.flatten();
        self.write_journal()?;
        match (self.saver.stage, draft) {
            (Stage::BeginCheckpoint, _) => self.begin_checkpoint(sink)?,
            (Stage::Queues, Some(draft)) => self.save_queues(draft, sink)?,
            (Stage::BeginSnapshot, _) => self.begin_snapshot()?,
            (Stage::FilterPiece(number), Some(draft)) => self.save_filter(number, draft, sink),
            (Stage::AfterSnapshot, _) => self.end_snapshot(),
            _ => self.saver.stage = Stage::Idle,
        }
        Ok(())
    }

    fn begin_checkpoint(&mut self, sink: &dyn Sink) -> Result<()> {
        let mut draft = Checkpoint::create_draft(self.journal.state())?;
        let mut blocks = Vec::new();
        self.journal.push_checkpoint(sink, &mut blocks);
        let lists = self.pending.begin_saving(&mut blocks)?;
        self.saver.position = self.journal.file.end().end;
        self.saver.hand_over(Stage::Queues, move || {
            draft.write(&blocks)?;
            lists.write()?;
            Ok(Some(draft))
        });
        Ok(())
    }

    fn save_queues(&mut self, mut draft: Draft, sink: &mut dyn Sink) -> Result<()> {
        if let Some(piece) = self.pending.next_piece(PIECE_BYTES) {
            self.saver.hand_over(Stage::Queues, move || {
                draft.write(&piece.to_block())?;
                Ok(Some(draft))
            });
            return Ok(());
        }
        sink.write_records(true)?;
        let sync_journal = self.journal.sync_job(sink);
        let sync_records = sink.sync_records();
        let database = self.pending.chunks.database.clone();
        let garbage = std::mem::take(&mut self.pending.chunks.garbage);
        self.saver.hand_over(Stage::BeginSnapshot, move || {
            sync_journal()?;
            sync_records()?;
            database.flush()?;
            draft.publish()?;
            database.remove(garbage)?;
            Ok(None)
        });
        Ok(())
    }

    fn begin_snapshot(&mut self) -> Result<()> {
        // The checkpoint has been published.
        self.pending.lists.table.forget_earlier_saves();
        let totals = &self.journal.totals;
        let held = totals.counters.admitted();
        if self.saver.held == Some(held) {
            self.saver.stage = Stage::Idle;
            return Ok(());
        }
        folder::create_parent(self.journal.state(), SNAPSHOT)?;
        let mut draft = Draft::create(self.journal.state().join(SNAPSHOT), snapshot::TAG)?;
        let exact = self.seen.exact.as_mut().map(|exact| exact.save()).transpose()?;
        let head = SnapshotHead {
            start: self.journal.file.end(),
            settings: (totals.spec, totals.dedup),
            layout: self.seen.filter.layout(),
            runs: exact.as_ref().map(|save| save.runs.clone()).unwrap_or_default(),
            held,
        };
        let mut block = Vec::new();
        push_block(&mut block, &head);
        self.saver.held = Some(held);
        self.saver.hand_over(Stage::FilterPiece(0), move || {
            if let Some(exact) = exact {
                exact.write()?;
            }
            draft.write(&block)?;
            Ok(Some(draft))
        });
        Ok(())
    }

    fn save_filter(&mut self, mut number: usize, mut draft: Draft, sink: &dyn Sink) {
        let mut blocks = Vec::new();
        let pieces = self.seen.filter.pieces();
        while number < pieces && blocks.len() < PIECE_BYTES {
            self.seen.filter.push_piece(number, &mut blocks);
            number += 1;
        }
        if number < pieces {
            return self.saver.hand_over(Stage::FilterPiece(number), move || {
                draft.write(&blocks)?;
                Ok(Some(draft))
            });
        }
        push_block(&mut blocks, &self.journal.file.end());
        let sync_journal = self.journal.sync_job(sink);
        let latest = self.journal.state().join(SNAPSHOT);
        let previous = self.journal.state().join(PREVIOUS_SNAPSHOT);
        self.saver.hand_over(Stage::AfterSnapshot, move || {
            draft.write(&blocks)?;
            sync_journal()?;
            if latest.exists() {
                fs::rename(&latest, &previous).or_cannot("write", &previous)?;
                #[cfg(test)]
                crate::storage::durable::synced::renamed(&latest, &previous);
            }
            draft.publish()?;
            Ok(None)
        });
    }

    fn end_snapshot(&mut self) {
        if let Some(exact) = &mut self.seen.exact {
            // The previous snapshot may lose its runs. Keeping them would double the set's size.
            exact.forget_earlier_saves();
        }
        self.saver.stage = Stage::Idle;
    }
}

#[test]
fn many_new_keys_call_for_a_checkpoint_once_the_saver_has_rested() {
    let seconds = Duration::from_secs;
    let mut saver = Saver::new(seconds(30), 0, None);
    let start = Time::now();
    saver.begin_if_due(1, MAX_REPLAY_KEYS - 1, start);
    assert!(!saver.is_saving());
    saver.begin_if_due(1, MAX_REPLAY_KEYS, start);
    assert!(saver.is_saving());

    // It takes two seconds.
    (saver.began, saver.held) = (start, Some(MAX_REPLAY_KEYS));
    saver.begin_if_due(1, MAX_REPLAY_KEYS, start + seconds(2));
    saver.stage = Stage::Idle;
    assert_eq!(saver.begin_if_due(2, 2 * MAX_REPLAY_KEYS, start + seconds(7)), start + seconds(8));
    assert!(!saver.is_saving());
    saver.begin_if_due(2, 2 * MAX_REPLAY_KEYS, start + seconds(8));
    assert!(saver.is_saving());
}
