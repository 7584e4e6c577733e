//! The last save of a catalog's table, and reading the journal from there on.
//!
//! A save begins a new segment with a frame that sums up all earlier ones. Once the table's runs are on the disk and a
//! file names them, the earlier segments are removed. From then on the runs are the only copy of their rows.

use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::folder::{self, TABLE, TABLE_RUNS};
use super::frame::Event;
use super::header::JournalMark;
use super::reader::Reader;
use super::totals::Totals;
use crate::Error;
use crate::error::Result;
use crate::frontier::catalog::table::Write;
use crate::storage::block_file::{Blocks, Draft, push_block};
use crate::storage::table::RunId;

const TAG: &[u8] = b"crawler table 1\n";
/// A server may replace a save between the reading of its file and the opening of what that names.
const TRIES: usize = 5;

/// The file that names the runs. The order of the fields is a stored format.
#[derive(Serialize, Deserialize)]
pub(crate) struct TableSave {
    /// The runs have all writes before this. It ends a summary, unless version 2 wrote it.
    pub end: JournalMark,
    pub runs: Vec<RunId>,
}

/// A catalog as it was at the end of its journal.
pub(crate) struct Replayed<T> {
    pub table: T,
    pub totals: Totals,
    pub end: JournalMark,
}

/// Where a replay begins.
struct Start<T> {
    table: T,
    /// The table lacks the writes from this position on.
    table_end: u64,
    /// It is at the journal's first frame, or at a summary.
    reader: Reader,
}

impl TableSave {
    /// Whether the folder has one, and so holds a catalog.
    pub fn exists(state: &Path) -> bool {
        state.join(TABLE_RUNS).exists()
    }

    pub fn publish(&self, state: &Path) -> Result<()> {
        let mut block = Vec::new();
        push_block(&mut block, self);
        folder::create_parent(state, TABLE_RUNS)?;
        let mut draft = Draft::create(state.join(TABLE_RUNS), TAG)?;
        draft.write(&block)?;
        draft.publish()
    }
}

impl<T> Start<T> {
    fn at_save(state: &Path, open_table: impl Fn(&[RunId]) -> io::Result<T>) -> Option<Self> {
        let save: TableSave = Blocks::open(&state.join(TABLE_RUNS), TAG).ok()?.next().ok()?;
        let table = open_table(&save.runs).ok()?;
        let segments = folder::journal_segments(state);
        let mut reader = Reader::holding(&segments, save.end.last).ok()?;
        let frame = reader.frame_at(save.end.last).ok().filter(|frame| frame.mark() == save.end)?;
        if !matches!(frame.head().ok()?.event, Event::Summary { .. }) {
            return Some(Self { table, table_end: save.end.end, reader: Reader::open(&segments).ok()? });
        }
        reader.seek(save.end.last).ok()?;
        segments.first_missing(save.end.last).is_none().then_some(Self { table, table_end: save.end.end, reader })
    }

    /// For a catalog whose journal is still whole.
    fn at_first_frame(state: &Path, open_table: impl Fn(&[RunId]) -> io::Result<T>) -> Result<Self> {
        let segments = folder::journal_segments(state);
        let is_new = !segments.exists() && !TableSave::exists(state);
        match open_table(&[]) {
            Ok(table) if is_new || segments.has_start() => {
                Ok(Self { table, table_end: 0, reader: Reader::open(&segments)? })
            }
            _ => Err(Error::CatalogDamaged(state.join(TABLE))),
        }
    }
}

/// Opens the saved table with `open_table`, and has `apply` make the later writes. It takes no lock and changes no file.
pub(crate) fn replay_catalog<T>(
    state: &Path,
    open_table: impl Fn(&[RunId]) -> io::Result<T>,
    mut apply: impl FnMut(&mut T, &[Write]) -> Result<()>,
) -> Result<Replayed<T>> {
    let Start { table, table_end, mut reader } = match (0..TRIES).find_map(|_| Start::at_save(state, &open_table)) {
        Some(start) => start,
        None => Start::at_first_frame(state, &open_table)?,
    };
    let mut replayed = Replayed { table, totals: Totals::default(), end: JournalMark::default() };
    while let Some(raw) = reader.next()? {
        let frame = raw.frame()?;
        replayed.totals.apply(raw.position, &frame);
        replayed.end = raw.mark();
        if let Event::Table(writes) = &frame.head.event
            && raw.position >= table_end
        {
            apply(&mut replayed.table, writes)?;
        }
    }
    reader.check_tail(table_end)?;
    Ok(replayed)
}
