//! Temporary files in the state folder, for received data that does not fit in its memory budget.
//!
//! A file is open only while it is used, so spooling needs no share of the limit on open files.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use tempfile::{NamedTempFile, TempPath};

use crate::error::{IoContext, Result};

const FOLDER: &str = "tmp";

/// Removes the spool files that a killed run has left.
pub(crate) fn clear(state: &Path) {
    let _ = fs::remove_dir_all(state.join(FOLDER));
}

/// The folder in which spool files are made.
#[derive(Clone)]
pub(crate) struct Spool {
    folder: PathBuf,
}

impl Spool {
    pub fn new(state: &Path) -> Self {
        Self { folder: state.join(FOLDER) }
    }

    pub fn create(&self) -> Result<SpoolFile> {
        fs::create_dir_all(&self.folder).or_cannot("create", &self.folder)?;
        let file = NamedTempFile::new_in(&self.folder).or_cannot("create a file in", &self.folder)?;
        Ok(SpoolFile { path: file.into_temp_path(), length: 0 })
    }
}

/// A temporary file, which is removed when this is dropped.
pub(crate) struct SpoolFile {
    path: TempPath,
    length: usize,
}

impl SpoolFile {
    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        let mut file = File::options().append(true).open(&self.path).or_cannot("open", &self.path)?;
        file.write_all(bytes).or_cannot("write", &self.path)?;
        self.length += bytes.len();
        Ok(())
    }

    pub fn len(&self) -> usize {
        self.length
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn read(&self) -> Result<Vec<u8>> {
        self.read_at(0, self.length)
    }

    fn read_at(&self, offset: usize, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        let file = File::open(&self.path).or_cannot("open", &self.path)?;
        file.read_exact_at(&mut bytes, offset as u64).or_cannot("read", &self.path)?;
        Ok(bytes)
    }
}

/// Records in a spool file, first in, first out.
pub(crate) struct SpoolQueue {
    file: SpoolFile,
    /// The length of each record that has not been popped.
    lengths: VecDeque<usize>,
    /// Where the first of those records starts.
    offset: usize,
}

impl SpoolQueue {
    pub fn new(spool: &Spool) -> Result<Self> {
        Ok(Self { file: spool.create()?, lengths: VecDeque::new(), offset: 0 })
    }

    pub fn push(&mut self, record: &[u8]) -> Result<()> {
        self.lengths.push_back(record.len());
        self.file.append(record)
    }

    pub fn pop(&mut self) -> Result<Option<Vec<u8>>> {
        let Some(length) = self.lengths.pop_front() else { return Ok(None) };
        let record = self.file.read_at(self.offset, length)?;
        self.offset += length;
        Ok(Some(record))
    }

    pub fn path(&self) -> &Path {
        self.file.path()
    }
}
