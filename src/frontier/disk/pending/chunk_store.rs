//! The full chunks of all bands, and when each may be removed.
//!
//! A chunk that has been read is still needed by the last checkpoint. It is removed once one without it is published.

use serde::{Deserialize, Serialize};

use super::database::Database;
use crate::error::Result;

/// More than a leaf of sled holds.
const RESERVED_AHEAD: u64 = 32;

pub(crate) struct ChunkStore {
    pub database: Database,
    next_key: u64,
    /// The keys before this have been reserved in this run.
    reserved: u64,
    /// No band needs them, but the checkpoint that was begun last may.
    spent: Vec<u64>,
    /// They were spent when that checkpoint was begun, so they can be removed once it is published.
    pub garbage: Vec<u64>,
    /// The memory that all bands take for their open chunks, and for copies of the chunks that they are reading.
    pub(super) open_bytes: usize,
    pub(super) reading_bytes: usize,
}

/// What a checkpoint says of the database.
#[derive(Serialize, Deserialize)]
pub(super) struct SavedChunks {
    next_key: u64,
    /// A key that ties the checkpoint to this database.
    witness: u64,
    garbage: Vec<u64>,
}

impl ChunkStore {
    pub(super) fn new(database: Database) -> Self {
        let (spent, garbage) = (Vec::new(), Vec::new());
        Self { database, next_key: 0, reserved: 0, spent, garbage, open_bytes: 0, reading_bytes: 0 }
    }

    /// Returns the chunk's key.
    pub(super) fn store(&mut self, chunk: &[u8]) -> Result<u64> {
        let key = self.next_key;
        if self.reserved < key + RESERVED_AHEAD {
            let keys = self.reserved.max(key)..key + 2 * RESERVED_AHEAD;
            self.reserved = keys.end;
            self.database.reserve(keys)?;
        }
        self.database.put(key, chunk)?;
        self.next_key += 1;
        Ok(key)
    }

    /// The chunk has been read to its end.
    pub(super) fn retire(&mut self, key: u64) {
        self.spent.push(key);
    }

    pub(super) fn begin_saving(&mut self) -> Result<SavedChunks> {
        let witness = self.database.new_witness()?;
        self.garbage = std::mem::replace(&mut self.spent, vec![witness]);
        Ok(SavedChunks { next_key: self.next_key, witness, garbage: self.garbage.clone() })
    }

    /// Checks that the database is the checkpoint's, and clears it of what came later.
    pub(super) fn load(&mut self, saved: SavedChunks) -> Result<()> {
        self.database.get(saved.witness)?;
        self.spent.push(saved.witness);
        self.next_key = saved.next_key;
        self.database.remove(saved.garbage)?;
        self.database.cut(saved.next_key)
    }
}
