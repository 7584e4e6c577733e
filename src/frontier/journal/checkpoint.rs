//! The start of a checkpoint, which spares a run the journal before it.
//!
//! A checkpoint is derived. One with another tag is not read, so its types may change whenever the tag does.

use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::folder::{self, CHECKPOINT};
use super::header::JournalMark;
use super::totals::Totals;
use crate::error::Result;
use crate::storage::block_file::{Blocks, Draft, damaged};

const TAG: &[u8] = b"crawler hosts 7\n";
/// How the tags of all releases begin.
const ANY_TAG: &[u8] = b"crawler hosts ";

/// The first block. The second has the labels, and the rest are the store's.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    /// Where the journal ended when the checkpoint was begun.
    pub start: JournalMark,
    pub totals: Totals,
    /// How far the sink's records went.
    pub bookmark: Vec<u8>,
}

impl Checkpoint {
    /// Reads the first block, whether or not the journal has its mark.
    pub fn read(state: &Path) -> io::Result<(Self, Blocks)> {
        let path = state.join(CHECKPOINT);
        match Blocks::open(&path, TAG) {
            Ok(mut blocks) => Ok((blocks.next()?, blocks)),
            Err(_) if Blocks::open(&path, ANY_TAG).is_ok() => Err(damaged("an earlier release wrote it")),
            Err(error) => Err(error),
        }
    }

    pub fn create_draft(state: &Path) -> Result<Draft> {
        folder::create_parent(state, CHECKPOINT)?;
        Draft::create(state.join(CHECKPOINT), TAG)
    }
}
