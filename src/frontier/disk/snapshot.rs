//! The filter's snapshot: its format, and loading it.
//!
//! It starts with the journal's mark when it was begun, and ends with the mark when it was finished. Recovery replays
//! from the first, and uses the file only if the journal has the second.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::seen::{Seen, open_exact_set};
use crate::Dedup;
use crate::error::{IoContext, Result};
use crate::filter::{Bloom, Layout, Spec};
use crate::frontier::journal::file::{JournalFile, JournalMark};
use crate::frontier::journal::folder::{PREVIOUS_SNAPSHOT, SNAPSHOT};
use crate::storage::block_file::{Blocks, damaged};
use crate::storage::table::RunId;

pub(super) const TAG: &[u8] = b"crawler seen 1\n";

/// The first block. The order of the fields is a stored format.
#[derive(Serialize, Deserialize)]
pub(super) struct SnapshotHead {
    pub start: JournalMark,
    pub settings: (Spec, Dedup),
    pub layout: Layout,
    /// The runs of the exact set.
    pub runs: Vec<RunId>,
    /// How many keys had been admitted.
    pub held: u64,
}

pub(super) struct Snapshot {
    pub head: SnapshotHead,
    pub filter: Bloom,
    pub end: JournalMark,
}

impl Snapshot {
    /// `None` if it was made for other `settings`.
    pub fn read(path: &Path, settings: (Spec, Dedup)) -> io::Result<Option<Self>> {
        let mut blocks = Blocks::open(path, TAG)?;
        let head: SnapshotHead = blocks.next()?;
        if head.settings != settings {
            return Ok(None);
        }
        head.layout.check_loading(head.held).map_err(|error| io::Error::new(ErrorKind::OutOfMemory, error))?;
        let filter = Bloom::read(head.layout, &mut blocks)?;
        Ok(Some(Self { head, filter, end: blocks.next()? }))
    }
}

fn load(
    state: &Path,
    path: &Path,
    journal: &JournalFile,
    settings: (Spec, Dedup),
) -> io::Result<Option<(SnapshotHead, Seen)>> {
    let Some(Snapshot { head, filter, end }) = Snapshot::read(path, settings)? else { return Ok(None) };
    if !journal.has(end) {
        return Err(damaged("it is ahead of the journal"));
    }
    let exact = match head.settings {
        (_, Dedup::Exact) => Some(open_exact_set(state, &head.runs)?),
        (_, Dedup::Bloom) => None,
    };
    Ok(Some((head, Seen::new(filter, exact))))
}

/// Why a derived file cannot be used, in words.
pub(super) fn reason(error: &io::Error) -> String {
    if error.kind() == ErrorKind::NotFound { "it is missing".into() } else { error.to_string() }
}

/// The newest snapshot that can be used. Those that cannot are removed, with a warning if one `is_expected`.
pub(super) fn load_newest(
    state: &Path,
    journal: &JournalFile,
    settings: (Spec, Dedup),
    is_expected: bool,
) -> Result<Option<(SnapshotHead, Seen)>> {
    let mut found = None;
    let mut problems = Vec::new();
    for path in [state.join(SNAPSHOT), state.join(PREVIOUS_SNAPSHOT)] {
        match load(state, &path, journal, settings) {
            Ok(Some(loaded)) => {
                found = Some(loaded);
                break;
            }
            Ok(None) => {}
            Err(error) if error.kind() == ErrorKind::OutOfMemory => return Err(error).or_cannot("load", &path),
            Err(error) => problems.push(reason(&error)),
        }
        _ = fs::remove_file(path);
    }
    if is_expected && let Some(problem) = problems.first() {
        tracing::warn!("the filter snapshot cannot be used ({problem}); rebuilding it from the journal");
    }
    Ok(found)
}
