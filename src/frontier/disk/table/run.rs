//! A *run*: sorted rows in a file that never changes.
//!
//! The file has blocks of rows, then a block that lists them, and then a block of eight bytes with the place of that list.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_bytes::Bytes;

use crate::error::{IoContext, Result};
use crate::frontier::catalog::table::Key;
use crate::storage::block_file::{Draft, HEAD_BYTES, damaged, open_block, push_block};

const TAG: &[u8] = b"crawler rows 1\n";
const BLOCK_BYTES: usize = if cfg!(test) { 100 } else { 4000 };
const WRITE_BYTES: usize = 1 << 20;
const LAST_BLOCK_BYTES: u64 = HEAD_BYTES as u64 + 8;

/// A row's value, or `None` if the row has been deleted. It hides what older runs have for its key.
pub(super) type Version = (Key, Option<Vec<u8>>);

#[derive(Serialize, Deserialize)]
struct BlockPlace {
    last_key: Key,
    end: u64,
}

pub(super) struct Run {
    pub id: u64,
    pub path: PathBuf,
    pub bytes: u64,
    file: File,
    blocks: Vec<BlockPlace>,
}

fn path_of(folder: &Path, id: u64) -> PathBuf {
    folder.join(format!("rows-{id:016x}"))
}

fn read_bytes(file: &File, start: u64, end: u64) -> io::Result<Vec<u8>> {
    let length = end.checked_sub(start).ok_or_else(|| damaged("it is cut short"))?;
    let mut bytes = vec![0; length as usize];
    file.read_exact_at(&mut bytes, start)?;
    Ok(bytes)
}

fn bad_block() -> io::Error {
    damaged("a checksum does not match")
}

impl Run {
    pub fn open(folder: &Path, id: u64) -> io::Result<Self> {
        let path = path_of(folder, id);
        let file = File::open(&path)?;
        let bytes = file.metadata()?.len();
        let list_end = bytes.saturating_sub(LAST_BLOCK_BYTES);
        let list_start =
            open_block(&read_bytes(&file, list_end, bytes)?).map(u64::from_le_bytes).ok_or_else(bad_block)?;
        let blocks = open_block(&read_bytes(&file, list_start, list_end)?).ok_or_else(bad_block)?;
        Ok(Self { id, path, bytes, file, blocks })
    }

    /// `versions` must be sorted.
    pub fn write(folder: &Path, versions: impl Iterator<Item = Result<Version>>) -> Result<Self> {
        let id = fastrand::u64(..);
        let path = path_of(folder, id);
        let mut draft = Draft::create(path.clone(), TAG)?;
        let mut written = TAG.len() as u64;
        let mut unwritten = Vec::new();
        let mut blocks = Vec::new();
        let mut versions = versions.peekable();
        while versions.peek().is_some() {
            let block = take_block(&mut versions)?;
            let rows: Vec<_> = block.iter().map(|(key, value)| (key, value.as_deref().map(Bytes::new))).collect();
            push_block(&mut unwritten, &rows);
            blocks.extend(
                block.last().map(|&(last_key, _)| BlockPlace { last_key, end: written + unwritten.len() as u64 }),
            );
            if unwritten.len() >= WRITE_BYTES {
                draft.write(&unwritten)?;
                written += unwritten.len() as u64;
                unwritten.clear();
            }
        }
        let list_start = written + unwritten.len() as u64;
        push_block(&mut unwritten, &blocks);
        push_block(&mut unwritten, &list_start.to_le_bytes());
        draft.write(&unwritten)?;
        draft.publish()?;
        Self::open(folder, id).or_cannot("read", &path)
    }

    /// The versions from the key `first` to the key `last`. Blocks are read as they are needed.
    pub fn versions(&self, first: Key, last: Key) -> impl Iterator<Item = io::Result<Version>> {
        let start = self.blocks.partition_point(|block| block.last_key < first);
        let is_needed = move |&block: &usize| block == start || self.blocks[block - 1].last_key < last;
        let blocks = (start..self.blocks.len()).take_while(is_needed);
        blocks.flat_map(move |block| self.read_block(block, first, last).unwrap_or_else(|error| vec![Err(error)]))
    }

    fn read_block(&self, block: usize, first: Key, last: Key) -> io::Result<Vec<io::Result<Version>>> {
        let start = block.checked_sub(1).map_or(TAG.len() as u64, |before| self.blocks[before].end);
        let bytes = read_bytes(&self.file, start, self.blocks[block].end)?;
        let rows: Vec<(Key, Option<&Bytes>)> = open_block(&bytes).ok_or_else(bad_block)?;
        let wanted = rows.into_iter().filter(|(key, _)| (first..=last).contains(key));
        Ok(wanted.map(|(key, value)| Ok((key, value.map(|value| value.to_vec())))).collect())
    }
}

fn take_block(versions: &mut impl Iterator<Item = Result<Version>>) -> Result<Vec<Version>> {
    let mut block = Vec::new();
    let mut bytes = 0;
    while bytes < BLOCK_BYTES
        && let Some((key, value)) = versions.next().transpose()?
    {
        bytes += Key::BYTES + value.as_ref().map_or(0, Vec::len);
        block.push((key, value));
    }
    Ok(block)
}
