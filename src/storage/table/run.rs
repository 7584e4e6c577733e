//! A *run*: sorted rows in a file that never changes.
//!
//! The file has blocks of rows, then a block that lists them, and then a block of eight bytes with the place of that list.

use std::fs::{self, File};
use std::io;
use std::ops::RangeInclusive;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_bytes::Bytes;

use super::{RowKey, Tuning};
use crate::Error;
use crate::error::{IoContext, Result};
use crate::storage::block_file::{Draft, HEAD_BYTES, checked_body, damaged, open_block, push_block};

const TAG: &[u8] = b"crawler rows 1\n";
const WRITE_BYTES: usize = 1 << 20;
const LAST_BLOCK_BYTES: u64 = HEAD_BYTES as u64 + 8;

pub(crate) type RunId = u64;

/// A row's value, or `None` if the row has been deleted. It hides what older runs have for its key.
pub(super) type Version<K> = (K, Option<Vec<u8>>);

/// Where a table has its runs, and how it writes them.
#[derive(Clone)]
pub(crate) struct RunFolder {
    pub path: PathBuf,
    /// How the names of the runs begin. The folder may have other files too.
    pub prefix: &'static str,
    pub tuning: Tuning,
    /// Makes the error for a run that is damaged, from the folder's path.
    pub damaged: fn(PathBuf) -> Error,
}

impl RunFolder {
    fn name_of(&self, id: RunId) -> String {
        format!("{}{id:016x}", self.prefix)
    }

    /// The files and drafts of all other runs than these.
    pub(super) fn files_other_than(&self, ids: &[RunId]) -> Vec<PathBuf> {
        let names: Vec<_> = ids.iter().map(|&id| self.name_of(id)).collect();
        let is_other = |name: &str| name.starts_with(self.prefix) && !names.iter().any(|kept| name.starts_with(kept));
        let files = fs::read_dir(&self.path).into_iter().flatten().flatten();
        files.filter(|file| is_other(&file.file_name().to_string_lossy())).map(|file| file.path()).collect()
    }
}

#[derive(Serialize, Deserialize)]
struct BlockPlace<K> {
    last_key: K,
    end: u64,
}

pub(super) struct Run<K> {
    pub id: RunId,
    pub bytes: u64,
    folder: RunFolder,
    file: File,
    blocks: Vec<BlockPlace<K>>,
}

fn read_bytes(file: &File, start: u64, end: u64) -> io::Result<Vec<u8>> {
    let length = end.checked_sub(start).ok_or_else(|| damaged("it is cut short"))?;
    let mut bytes = vec![0; length as usize];
    file.read_exact_at(&mut bytes, start)?;
    Ok(bytes)
}

impl<K: RowKey> Run<K> {
    pub fn open(folder: &RunFolder, id: RunId) -> io::Result<Self> {
        let bad_block = || damaged("a checksum does not match");
        let file = File::open(folder.path.join(folder.name_of(id)))?;
        let bytes = file.metadata()?.len();
        let list_end = bytes.saturating_sub(LAST_BLOCK_BYTES);
        let list_start =
            open_block(&read_bytes(&file, list_end, bytes)?).map(u64::from_le_bytes).ok_or_else(bad_block)?;
        let blocks = open_block(&read_bytes(&file, list_start, list_end)?).ok_or_else(bad_block)?;
        Ok(Self { id, bytes, folder: folder.clone(), file, blocks })
    }

    /// `versions` must be sorted.
    pub fn write(
        folder: &RunFolder,
        id: RunId,
        mut versions: impl Iterator<Item = Result<Version<K>>>,
    ) -> Result<Self> {
        fs::create_dir_all(&folder.path).or_cannot("create", &folder.path)?;
        let path = folder.path.join(folder.name_of(id));
        let mut draft = Draft::create(path.clone(), TAG)?;
        let mut compressor = zstd::bulk::Compressor::new(1).or_cannot("write", &path)?;
        let mut written = TAG.len() as u64;
        let mut unwritten = Vec::new();
        let mut blocks = Vec::new();
        loop {
            let block = take_block(&mut versions, folder.tuning.block_bytes)?;
            let Some(&(last_key, _)) = block.last() else { break };
            let rows: Vec<_> = block.iter().map(|(key, value)| (key, value.as_deref().map(Bytes::new))).collect();
            if folder.tuning.compresses {
                let plain = postcard::to_stdvec(&rows).expect("writing to memory cannot fail");
                let packed = compressor.compress(&plain).or_cannot("write", &path)?;
                push_block(&mut unwritten, &(plain.len(), Bytes::new(&packed)));
            } else {
                push_block(&mut unwritten, &rows);
            }
            blocks.push(BlockPlace { last_key, end: written + unwritten.len() as u64 });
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
    pub fn versions(&self, first: K, last: K) -> impl Iterator<Item = Result<Version<K>>> {
        let start = self.blocks.partition_point(|block| block.last_key < first);
        let is_needed = move |&block: &usize| block == start || self.blocks[block - 1].last_key < last;
        self.versions_in((start..self.blocks.len()).take_while(is_needed), Some(first..=last))
    }

    pub fn all_versions(&self) -> impl Iterator<Item = Result<Version<K>>> {
        self.versions_in(0..self.blocks.len(), None)
    }

    /// The version that lies about `offset` bytes into the file. `None` if that is past its rows.
    pub fn version_at(&self, offset: u64) -> Result<Option<Version<K>>> {
        let block = self.blocks.partition_point(|block| block.end <= offset);
        if block == self.blocks.len() {
            return Ok(None);
        }
        let mut end = self.start_of(block);
        let mut found = None;
        for (key, value) in self.decode_block(block, None).ok_or_else(|| self.damaged())? {
            end += (size_of::<K>() + value.as_ref().map_or(0, Vec::len)) as u64;
            found = Some((key, value));
            if end > offset {
                break;
            }
        }
        Ok(found)
    }

    pub fn check(&self) -> Result<()> {
        let is_whole = |block| self.read_block(block).is_some_and(|bytes| checked_body(&bytes).is_some());
        if (0..self.blocks.len()).all(is_whole) { Ok(()) } else { Err(self.damaged()) }
    }

    fn damaged(&self) -> Error {
        (self.folder.damaged)(self.folder.path.clone())
    }

    fn versions_in(
        &self,
        blocks: impl Iterator<Item = usize>,
        keys: Option<RangeInclusive<K>>,
    ) -> impl Iterator<Item = Result<Version<K>>> {
        blocks.flat_map(move |block| {
            let versions = self.decode_block(block, keys.as_ref());
            let error = versions.is_none().then(|| Err(self.damaged()));
            versions.into_iter().flatten().map(Ok).chain(error)
        })
    }

    fn start_of(&self, block: usize) -> u64 {
        block.checked_sub(1).map_or(TAG.len() as u64, |before| self.blocks[before].end)
    }

    fn read_block(&self, block: usize) -> Option<Vec<u8>> {
        read_bytes(&self.file, self.start_of(block), self.blocks[block].end).ok()
    }

    /// The block's versions, or those of them that have these `keys`. `None` if it is damaged.
    fn decode_block(&self, block: usize, keys: Option<&RangeInclusive<K>>) -> Option<Vec<Version<K>>> {
        let bytes = self.read_block(block)?;
        let mut body = checked_body(&bytes)?;
        let plain;
        if self.folder.tuning.compresses {
            let (length, packed): (usize, &Bytes) = postcard::from_bytes(body).ok()?;
            plain = zstd::bulk::decompress(packed, length).ok()?;
            body = &plain;
        }
        let (count, mut rest) = postcard::take_from_bytes::<usize>(body).ok()?;
        let mut versions = Vec::new();
        for _ in 0..count {
            let ((key, value), after) = postcard::take_from_bytes::<(K, Option<&Bytes>)>(rest).ok()?;
            rest = after;
            match keys {
                Some(keys) if key < *keys.start() => {}
                Some(keys) if key > *keys.end() => break,
                _ => versions.push((key, value.map(|value| value.to_vec()))),
            }
        }
        Some(versions)
    }
}

/// The next of `versions`, about `most_bytes` of them.
fn take_block<K>(
    versions: &mut impl Iterator<Item = Result<Version<K>>>,
    most_bytes: usize,
) -> Result<Vec<Version<K>>> {
    let mut block = Vec::new();
    let mut bytes = 0;
    while bytes < most_bytes
        && let Some((key, value)) = versions.next().transpose()?
    {
        bytes += size_of::<K>() + value.as_ref().map_or(0, Vec::len);
        block.push((key, value));
    }
    Ok(block)
}
