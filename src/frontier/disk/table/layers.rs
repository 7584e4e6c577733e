//! The table as it is read: recent writes in memory, over runs on the disk. The newest version of a row counts.

use std::collections::BTreeMap;
use std::io;
use std::iter::Peekable;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::run::{Run, Version};
use crate::Error;
use crate::error::Result;
use crate::frontier::catalog::table::{Key, Row, Span, Table, Write};
use crate::frontier::journal::file::JournalMark;
use crate::frontier::journal::folder::{TABLE, TABLE_RUNS};
use crate::storage::block_file::{Blocks, Draft, damaged, push_block};

const TAG: &[u8] = b"crawler table 1\n";
/// About what a row takes in memory besides its value.
const BYTES_BESIDE_VALUE: usize = 80;

pub(super) type Recent = BTreeMap<Key, Option<Box<[u8]>>>;
pub(super) type Versions<'a> = Box<dyn Iterator<Item = io::Result<Version>> + 'a>;

/// The file that names the runs.
#[derive(Serialize, Deserialize)]
struct RunList {
    /// The runs have all writes before this.
    end: JournalMark,
    ids: Vec<u64>,
}

pub(in crate::frontier::disk) struct Layers {
    pub(super) state: PathBuf,
    pub(super) recent: Recent,
    pub(super) recent_bytes: usize,
    /// Earlier writes, which another thread is making into a run.
    pub(super) being_stored: Arc<Recent>,
    /// The oldest first.
    pub(super) runs: Vec<Arc<Run>>,
    /// The runs have all writes before this.
    pub stored_end: JournalMark,
}

impl Layers {
    pub fn empty(state: &Path) -> Self {
        Self {
            state: state.to_owned(),
            recent: Recent::new(),
            recent_bytes: 0,
            being_stored: Arc::default(),
            runs: Vec::new(),
            stored_end: JournalMark::default(),
        }
    }

    /// The runs that were last published. They still lack the journal's writes from `stored_end` on.
    pub fn open(state: &Path, is_in_journal: impl Fn(JournalMark) -> bool) -> io::Result<Self> {
        let RunList { end, ids } = Blocks::open(&state.join(TABLE_RUNS), TAG)?.next()?;
        if !is_in_journal(end) {
            return Err(damaged("it is ahead of the journal"));
        }
        let folder = state.join(TABLE);
        let runs = ids.into_iter().map(|id| Run::open(&folder, id).map(Arc::new)).collect::<io::Result<_>>()?;
        Ok(Self { runs, stored_end: end, ..Self::empty(state) })
    }

    pub(super) fn publish_runs(&self) -> Result<()> {
        let mut block = Vec::new();
        push_block(&mut block, &RunList { end: self.stored_end, ids: self.runs.iter().map(|run| run.id).collect() });
        let mut draft = Draft::create(self.state.join(TABLE_RUNS), TAG)?;
        draft.write(&block)?;
        draft.publish()
    }

    pub fn apply(&mut self, writes: &[Write]) {
        for Write { key, value, .. } in writes {
            self.recent_bytes += BYTES_BESIDE_VALUE + value.as_ref().map_or(0, Vec::len);
            self.recent.insert(*key, value.as_deref().map(Box::from));
        }
    }

    /// The versions in a span that each layer has, the newest layer first.
    fn versions(&self, first: Key, last: Key) -> impl Iterator<Item = Versions<'_>> {
        let in_memory = [&self.recent, &self.being_stored].map(|recent| {
            let versions = recent.range(first..=last).map(|(&key, value)| Ok((key, value.as_deref().map(Vec::from))));
            Box::new(versions) as Versions
        });
        in_memory
            .into_iter()
            .chain(self.runs.iter().rev().map(move |run| Box::new(run.versions(first, last)) as Versions))
    }

    fn read_span(&self, Span { first, last, most }: Span) -> io::Result<Vec<Row>> {
        let as_row = |(key, value): Version| Some(Row { key, value: value? });
        if first > last {
            return Ok(Vec::new());
        } else if first == last {
            // The older layers need not be read once one has the key.
            let newest = self.versions(first, last).flatten().next().transpose()?;
            return Ok(newest.and_then(as_row).into_iter().collect());
        }
        let rows = newest_versions(self.versions(first, last)).filter_map(|version| version.map(as_row).transpose());
        rows.take(most).collect()
    }
}

impl Table for Layers {
    fn read(&mut self, spans: &[Span]) -> Result<Vec<Vec<Row>>> {
        spans.iter().map(|&span| self.read_span(span).map_err(|_| self.damaged())).collect()
    }

    fn damaged(&self) -> Error {
        Error::QueueDamaged(self.state.join(TABLE))
    }
}

/// Each key of `layers` in order, in the version of the first layer that has it.
pub(super) fn newest_versions<'a>(
    layers: impl Iterator<Item = Versions<'a>>,
) -> impl Iterator<Item = io::Result<Version>> {
    // An error has no key, and so sorts first.
    fn next_key(layer: &mut Peekable<Versions>) -> Option<Option<Key>> {
        layer.peek().map(|version| version.as_ref().ok().map(|(key, _)| *key))
    }
    let mut layers: Vec<_> = layers.map(Iterator::peekable).collect();
    std::iter::from_fn(move || {
        let lowest = layers.iter_mut().filter_map(next_key).min()?;
        let mut newest = None;
        for layer in &mut layers {
            if next_key(layer) == Some(lowest) {
                let version = layer.next();
                newest = newest.or(version);
            }
        }
        newest
    })
}
