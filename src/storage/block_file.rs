//! Files of checksummed blocks, which are published whole or not at all.
//!
//! A file starts with a tag that names its kind and version. Each block is its length (8 bytes),
//! its CRC-32 (4 bytes), both little-endian, and a postcard value.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::{IoContext, Result};
use crate::storage::durable;

pub(crate) const HEAD_BYTES: usize = 12;
/// A draft goes to the disk in steps, since one large flush holds up every other write.
const SYNC_BYTES: usize = 16 << 20;

/// Appends `value` to `out` as one block.
pub(crate) fn push_block(out: &mut Vec<u8>, value: &impl Serialize) {
    let start = out.len();
    out.extend([0; HEAD_BYTES]);
    postcard::to_io(value, &mut *out).expect("writing to memory cannot fail");
    let (head, body) = out[start..].split_at_mut(HEAD_BYTES);
    head[..8].copy_from_slice(&(body.len() as u64).to_le_bytes());
    head[8..].copy_from_slice(&crc32fast::hash(body).to_le_bytes());
}

/// What `block`, which is one whole block, has after its head. `None` if its checksum does not match.
pub(crate) fn checked_body(block: &[u8]) -> Option<&[u8]> {
    let (head, body) = block.split_at_checked(HEAD_BYTES)?;
    (head[8..] == crc32fast::hash(body).to_le_bytes()).then_some(body)
}

/// The value in `block`, which is one whole block.
pub(crate) fn open_block<'a, T: Deserialize<'a>>(block: &'a [u8]) -> Option<T> {
    postcard::from_bytes(checked_body(block)?).ok()
}

/// A file that is being written. Dropped unpublished, it is removed.
pub(crate) struct Draft {
    path: PathBuf,
    file: File,
    unsynced: usize,
}

impl Draft {
    pub fn create(path: PathBuf, tag: &[u8]) -> Result<Self> {
        let file = File::create(durable::draft_of(&path)).or_cannot("write", &path)?;
        let mut draft = Self { path, file, unsynced: 0 };
        draft.write(tag).map(|()| draft)
    }

    pub fn write(&mut self, blocks: &[u8]) -> Result<()> {
        self.file.write_all(blocks).or_cannot("write", &self.path)?;
        self.unsynced += blocks.len();
        if self.unsynced >= SYNC_BYTES {
            self.unsynced = 0;
            self.file.sync_data().or_cannot("write", &self.path)?;
        }
        Ok(())
    }

    /// Writes `bytes` over what the file was begun with.
    pub fn overwrite_start(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.write_all_at(bytes, 0).or_cannot("write", &self.path)
    }

    pub fn publish(self) -> Result<()> {
        durable::publish(&self.path)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        _ = fs::remove_file(durable::draft_of(&self.path));
    }
}

pub(crate) struct Blocks {
    file: BufReader<File>,
    length: u64,
    left: u64,
    body: Vec<u8>,
}

pub(crate) fn damaged(how: &'static str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, how)
}

impl Blocks {
    pub fn open(path: &Path, tag: &[u8]) -> io::Result<Self> {
        Self::new(File::open(path)?, tag)
    }

    pub fn position(&self) -> u64 {
        self.length - self.left
    }

    pub fn is_at_end(&self) -> bool {
        self.left == 0
    }

    /// `file` is at its start.
    pub fn new(file: File, tag: &[u8]) -> io::Result<Self> {
        let length = file.metadata()?.len();
        let mut blocks = Self { length, left: length, file: BufReader::new(file), body: Vec::new() };
        if blocks.take(tag.len() as u64)? != tag {
            return Err(damaged("it is a file of another kind"));
        }
        Ok(blocks)
    }

    fn take(&mut self, length: u64) -> io::Result<&[u8]> {
        self.left = self.left.checked_sub(length).ok_or_else(|| damaged("it is cut short"))?;
        self.body.resize(length as usize, 0);
        self.file.read_exact(&mut self.body)?;
        Ok(&self.body)
    }

    /// Passes over a block without reading it.
    pub fn skip(&mut self) -> io::Result<()> {
        let length = u64::from_le_bytes(self.take(HEAD_BYTES as u64)?.as_chunks().0[0]);
        self.left = self.left.checked_sub(length).ok_or_else(|| damaged("it is cut short"))?;
        self.file.seek_relative(length as i64)
    }

    pub fn next<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let mut head = [0; HEAD_BYTES];
        head.copy_from_slice(self.take(HEAD_BYTES as u64)?);
        let [length @ .., a, b, c, d] = head;
        let body = self.take(u64::from_le_bytes(length))?;
        if crc32fast::hash(body) != u32::from_le_bytes([a, b, c, d]) {
            return Err(damaged("a checksum does not match"));
        }
        postcard::from_bytes(body).map_err(|_| damaged("a block cannot be read"))
    }
}
