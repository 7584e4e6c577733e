//! A catalog's table in a folder. sled would need a key for each URL, which it holds neither quickly nor in bounded memory.

use std::io;
use std::path::{Path, PathBuf};

use crate::Error;
use crate::error::Result;
use crate::frontier::catalog::table::{Key, Row, Span, Table, Write};
use crate::frontier::journal::folder::TABLE;
use crate::frontier::journal::table_save::replay_catalog;
use crate::storage::table::{self, RunFolder, RunId, Tuning};

/// Rows are looked up one by one, and are written many times over.
const TUNING: Tuning = Tuning {
    memory_bytes: if cfg!(test) { 2000 } else { 48 << 20 },
    block_bytes: if cfg!(test) { 100 } else { 4000 },
    compresses: false,
    merge_ratio: 3.0,
    most_dead_share: Some(0.25),
};

pub(in crate::frontier::disk) struct CatalogRows {
    path: PathBuf,
    pub table: table::Table<Key>,
}

impl CatalogRows {
    /// The rows of these `runs`. It changes no file.
    pub fn open(state: &Path, runs: &[RunId]) -> io::Result<Self> {
        let path = state.join(TABLE);
        let folder = RunFolder { path: path.clone(), prefix: "rows-", tuning: TUNING, damaged: Error::CatalogDamaged };
        Ok(Self { path, table: table::Table::open(folder, runs)? })
    }

    /// The rows as they now are, in a folder that may be in use.
    pub fn read(state: &Path) -> Result<Self> {
        let apply = |rows: &mut Self, writes: &[Write]| {
            rows.apply(writes);
            Ok(())
        };
        Ok(replay_catalog(state, |runs| Self::open(state, runs), apply)?.table)
    }

    pub fn apply(&mut self, writes: &[Write]) {
        for Write { key, value, .. } in writes {
            self.table.set(*key, value.as_deref());
        }
    }

    fn read_span(&self, Span { first, last, most }: Span) -> Result<Vec<Row>> {
        if first > last {
            Ok(Vec::new())
        } else if first == last {
            Ok(Vec::from_iter(self.table.get(first)?.map(|value| Row { key: first, value })))
        } else {
            self.table.rows(first, last).take(most).map(|row| row.map(|(key, value)| Row { key, value })).collect()
        }
    }
}

impl Table for CatalogRows {
    fn read(&mut self, spans: &[Span]) -> Result<Vec<Vec<Row>>> {
        spans.iter().map(|&span| self.read_span(span)).collect()
    }

    fn damaged(&self) -> Error {
        Error::CatalogDamaged(self.path.clone())
    }
}
