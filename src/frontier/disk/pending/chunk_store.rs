//! The full chunks of all bands, and when each may be removed.
//!
//! A chunk that has been read is still needed by the last checkpoint. It is removed once a checkpoint without it is
//! published. A checkpoint saves the bands one after another, so what it holds of a band depends on [`SaveState`].

use serde::{Deserialize, Serialize};

use super::database::Database;
use crate::error::Result;

/// More than a leaf of sled holds.
const RESERVED_AHEAD: u64 = 32;

/// Whether the checkpoint that is being written has saved a band. While none is, it makes no difference.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum SaveState {
    Saved,
    NotSaved,
}

pub(super) struct ChunkStore {
    pub database: Database,
    next_key: u64,
    /// The keys before this have been reserved in this run.
    reserved: u64,
    /// No band needs them, but the last checkpoint or the one that is being written may.
    spent: Vec<u64>,
    saving: Option<Saving>,
    /// The memory that all bands take for their open chunks, and for copies of the chunks that they are reading.
    pub open_bytes: usize,
    pub reading_bytes: usize,
}

/// The chunks that are in the database, and not in the checkpoint that is being written.
#[derive(Default)]
struct Saving {
    /// Read to their end before their band was saved.
    retired: Vec<u64>,
    /// Stored after their band was saved.
    unlisted: Vec<u64>,
}

/// What a checkpoint says of the database.
#[derive(Serialize, Deserialize)]
pub(crate) struct SavedChunks {
    next_key: u64,
    /// A key that ties the checkpoint to this database.
    witness: u64,
    /// The chunks that are in the database, and not in this checkpoint.
    garbage: Vec<u64>,
}

impl ChunkStore {
    pub fn new(database: Database) -> Self {
        Self { database, next_key: 0, reserved: 0, spent: Vec::new(), saving: None, open_bytes: 0, reading_bytes: 0 }
    }

    /// Returns the chunk's key.
    pub fn store(&mut self, chunk: &[u8], save_state: SaveState) -> Result<u64> {
        let key = self.next_key;
        if self.reserved < key + RESERVED_AHEAD {
            let keys = self.reserved.max(key)..key + 2 * RESERVED_AHEAD;
            self.reserved = keys.end;
            self.database.reserve(keys)?;
        }
        self.database.put(key, chunk)?;
        self.next_key += 1;
        if let (Some(saving), SaveState::Saved) = (&mut self.saving, save_state) {
            saving.unlisted.push(key);
        }
        Ok(key)
    }

    /// The chunk has been read to its end.
    pub fn retire(&mut self, key: u64, save_state: SaveState) {
        match (&mut self.saving, save_state) {
            (Some(saving), SaveState::NotSaved) => saving.retired.push(key),
            _ => self.spent.push(key),
        }
    }

    pub fn is_saving(&self) -> bool {
        self.saving.is_some()
    }

    pub fn begin_saving(&mut self) {
        self.saving = Some(Saving { retired: std::mem::take(&mut self.spent), unlisted: Vec::new() });
    }

    /// Also returns the chunks that can be removed once the checkpoint is published.
    pub fn end_saving(&mut self) -> Result<(SavedChunks, Vec<u64>)> {
        let Saving { retired, unlisted } = self.saving.take().unwrap_or_default();
        let witness = self.database.new_witness()?;
        self.spent.push(witness);
        let garbage = [&retired[..], &unlisted].concat();
        Ok((SavedChunks { next_key: self.next_key, witness, garbage }, retired))
    }

    /// Checks that the database is the checkpoint's, and clears it of what came later.
    pub fn load(&mut self, saved: SavedChunks) -> Result<()> {
        self.database.get(saved.witness)?;
        self.spent.push(saved.witness);
        self.next_key = saved.next_key;
        self.database.remove(saved.garbage)?;
        self.database.cut(saved.next_key)
    }
}
