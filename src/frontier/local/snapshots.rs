//! The queue's checkpoint and the filter's snapshot: writing them piece by piece, and loading them.
//!
//! Each starts with the journal's mark when it was begun, and ends with the mark when it was
//! finished. Recovery replays from the first, and uses the file only if the journal has the second.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::Local;
use super::background::Background;
use super::contents::Contents;
use super::exact::{self, Exact};
use super::folder::{self, CHECKPOINT, PREVIOUS_SNAPSHOT, SNAPSHOT};
use super::journal::{Journal, Mark};
use super::ledger::Ledger;
use super::queue::Queue;
use super::queue::checkpoint::{Closing, Piece};
use super::seen::Seen;
use super::shelf::Shelf;
use crate::error::{IoContext, Result};
use crate::filter::{Bloom, Layout, Spec};
use crate::output::PagesEnd;
use crate::sealed::{Blocks, Draft, damaged, push_block};
use crate::{Dedup, disk};

const CHECKPOINT_TAG: &[u8] = b"crawler hosts 1\n";
const SNAPSHOT_TAG: &[u8] = b"crawler seen 1\n";
/// The loop copies this much at a time, and another thread writes it.
const PIECE_BYTES: usize = if cfg!(test) { 1 } else { 2 << 20 };

/// The start of a checkpoint.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Opening {
    pub start: Mark,
    pub ledger: Ledger,
    pub next_ticket: u64,
    pub pages: PagesEnd,
}

/// The start of a snapshot.
#[derive(Serialize, Deserialize)]
pub(super) struct FilterOpening {
    pub start: Mark,
    spec: (Spec, Dedup),
    layout: Layout,
    /// The runs of the exact set.
    pub runs: Vec<u64>,
    /// How many keys had been admitted.
    pub held: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Idle,
    BeginQueue,
    Hosts,
    BeginFilter,
    FilterPiece(usize),
}

pub(super) struct Saver {
    stage: Stage,
    /// Gives the draft back, unless it has published it.
    writer: Background<Result<Option<Draft>>>,
    /// Where the journal ended when the last checkpoint was begun.
    pub position: u64,
    /// How many keys the last snapshot holds, if it is good.
    pub held: Option<u64>,
    /// The exact set's runs in the last snapshot, and in the one before.
    runs: [Vec<u64>; 2],
}

impl Saver {
    pub fn new(position: u64, held: Option<u64>, runs: Vec<u64>) -> Self {
        Self { stage: Stage::Idle, writer: Background::Idle, position, held, runs: [runs, Vec::new()] }
    }

    pub fn is_saving(&self) -> bool {
        self.stage != Stage::Idle || matches!(self.writer, Background::Running(_))
    }

    pub fn is_busy(&self) -> bool {
        self.writer.is_busy()
    }

    pub fn begin(&mut self) {
        self.stage = Stage::BeginQueue;
    }

    /// Gives up what is being saved.
    pub fn cancel(&mut self) {
        self.writer.finish();
        self.stage = Stage::Idle;
    }
}

/// What a file's last piece is followed by.
type Publish = Box<dyn FnOnce(Draft) -> Result<()> + Send>;

impl Local {
    /// Waits for the last piece to be written, and hands over the next.
    pub(super) fn save_step(&mut self) -> Result<()> {
        let mut draft = self.saver.writer.finish().transpose()?.flatten();
        self.write()?;
        let (mark, held) = (self.journal.end(), self.ledger.counters.admitted());
        let (mut blocks, mut sort, mut publish) = (Vec::new(), None, None);
        self.seen.exact.iter_mut().for_each(Exact::end_sorting);
        self.saver.stage = match self.saver.stage {
            Stage::Idle => return Ok(()),
            Stage::BeginQueue => {
                draft = Some(Draft::create(self.state.join(CHECKPOINT), CHECKPOINT_TAG)?);
                let opening = Opening {
                    start: mark,
                    ledger: self.ledger.clone(),
                    next_ticket: self.queue.next_ticket,
                    pages: self.pages.end(),
                };
                push_block(&mut blocks, &opening);
                push_block(&mut blocks, &self.contents);
                self.queue.begin_saving();
                self.saver.position = mark.end;
                Stage::Hosts
            }
            Stage::Hosts => {
                let (piece, is_last) = self.queue.save_piece(mark.end, PIECE_BYTES);
                push_block(&mut blocks, &(&piece, is_last));
                drop(piece);
                if is_last {
                    publish = Some(self.end_checkpoint(&mut blocks)?);
                }
                if is_last { Stage::BeginFilter } else { Stage::Hosts }
            }
            Stage::BeginFilter if self.saver.held == Some(held) => Stage::Idle,
            Stage::BeginFilter => {
                folder::make_room(&self.state, SNAPSHOT)?;
                draft = Some(Draft::create(self.state.join(SNAPSHOT), SNAPSHOT_TAG)?);
                let runs;
                (runs, sort) = self.seen.exact.as_mut().map(Exact::begin_sorting).unzip();
                let (spec, layout, runs) =
                    ((self.ledger.spec, self.ledger.dedup), self.seen.filter.layout(), runs.unwrap_or_default());
                self.saver.runs = [runs.clone(), std::mem::take(&mut self.saver.runs[0])];
                push_block(&mut blocks, &FilterOpening { start: mark, spec, layout, runs, held });
                self.saver.held = Some(held);
                Stage::FilterPiece(0)
            }
            Stage::FilterPiece(mut next) => {
                let pieces = self.seen.filter.pieces();
                while next < pieces && blocks.len() < PIECE_BYTES {
                    self.seen.filter.push_piece(next, &mut blocks);
                    next += 1;
                }
                if next < pieces {
                    Stage::FilterPiece(next)
                } else {
                    publish = Some(self.end_snapshot(&mut blocks));
                    Stage::Idle
                }
            }
        };
        let Some(mut draft) = draft else { return Ok(()) };
        self.saver.writer = Background::start(move || {
            sort.map(|sort| sort()).transpose()?;
            draft.write(&blocks)?;
            match publish {
                Some(publish) => publish(draft).map(|()| None),
                None => Ok(Some(draft)),
            }
        });
        Ok(())
    }

    fn end_checkpoint(&mut self, blocks: &mut Vec<u8>) -> Result<Publish> {
        let (closing, retired) = self.queue.end_saving()?;
        push_block(blocks, &(closing, self.journal.end()));
        self.pages.write()?;
        let (sync_journal, shelf, pages) =
            (self.journal_sync(), self.queue.shelf().clone(), self.pages.path().to_owned());
        Ok(Box::new(move |draft| {
            sync_journal()?;
            disk::sync(&pages)?;
            shelf.flush()?;
            draft.publish()?;
            shelf.remove(retired)
        }))
    }

    fn end_snapshot(&mut self, blocks: &mut Vec<u8>) -> Publish {
        push_block(blocks, &self.journal.end());
        let (sync_journal, latest, previous) =
            (self.journal_sync(), self.state.join(SNAPSHOT), self.state.join(PREVIOUS_SNAPSHOT));
        let runs = self.saver.runs.concat();
        Box::new(move |draft| {
            sync_journal()?;
            if latest.exists() {
                fs::rename(&latest, &previous).or_cannot("write", &previous)?;
                #[cfg(test)]
                disk::synced::renamed(&latest, &previous);
            }
            draft.publish().map(|()| exact::sweep(disk::folder_of(&latest), &runs))
        })
    }
}

fn require_mark(journal: &Journal, mark: Mark) -> io::Result<()> {
    journal.has(mark).then_some(()).ok_or_else(|| damaged("it is ahead of the journal"))
}

pub(super) fn read_opening(state: &Path) -> io::Result<(Opening, Blocks)> {
    let mut blocks = Blocks::open(&state.join(CHECKPOINT), CHECKPOINT_TAG)?;
    Ok((blocks.next()?, blocks))
}

/// Reads a checkpoint from its first piece to its end.
pub(super) fn read_pieces(blocks: &mut Blocks, mut take: impl FnMut(Piece)) -> io::Result<(Closing, Mark)> {
    loop {
        let (piece, is_last): (Piece, bool) = blocks.next()?;
        take(piece);
        if is_last {
            return blocks.next();
        }
    }
}

/// A snapshot's filter, and the mark at which it was finished.
pub(super) fn read_filter(path: &Path, spec: (Spec, Dedup)) -> io::Result<Option<(FilterOpening, Bloom, Mark)>> {
    let mut blocks = Blocks::open(path, SNAPSHOT_TAG)?;
    let opening: FilterOpening = blocks.next()?;
    if opening.spec != spec {
        return Ok(None);
    }
    opening.layout.check_loading(opening.held).map_err(|error| io::Error::new(ErrorKind::OutOfMemory, error))?;
    let filter = Bloom::read(opening.layout, &mut blocks)?;
    Ok(Some((opening, filter, blocks.next()?)))
}

pub(super) fn load_checkpoint(state: &Path, journal: &Journal) -> io::Result<(Opening, Contents, Queue)> {
    let (opening, mut blocks) = read_opening(state)?;
    require_mark(journal, opening.start)?;
    let unusable = |_| damaged("its chunks cannot be read");
    let (contents, mut queue) = (blocks.next()?, Queue::new(Shelf::open(state).map_err(unusable)?));
    queue.next_ticket = opening.next_ticket;
    let (closing, end) = read_pieces(&mut blocks, |piece| queue.load_piece(piece))?;
    require_mark(journal, end)?;
    queue.end_loading(closing).map_err(unusable)?;
    Ok((opening, contents, queue))
}

/// `None` if it was made for other settings than `spec`.
pub(super) fn load_snapshot(
    path: &Path,
    journal: &Journal,
    spec: (Spec, Dedup),
) -> io::Result<Option<(FilterOpening, Seen)>> {
    let Some((opening, filter, end)) = read_filter(path, spec)? else { return Ok(None) };
    require_mark(journal, end)?;
    let exact = (spec.1 == Dedup::Exact).then(|| Exact::open(disk::folder_of(path), &opening.runs)).transpose()?;
    Ok(Some((opening, Seen { filter, exact })))
}
