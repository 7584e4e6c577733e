//! A compressed segment, in which any position can be read without those before it.
//!
//! It is a valid zstd file: a skippable frame that lists where each block ends, as little-endian 32-bit numbers, and
//! then one zstd frame for each block.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use zstd::bulk::{Compressor, Decompressor};

use super::SEGMENT_BYTES;
use crate::error::{IoContext, Result};
use crate::storage::block_file::Draft;

/// Larger blocks would compress better, and make reading one referrer slower.
pub(super) const BLOCK_BYTES: usize = if cfg!(test) { 512 } else { 32 << 10 };
const BLOCKS: usize = SEGMENT_BYTES as usize / BLOCK_BYTES;
const SKIPPABLE_FRAME: u32 = 0x184D_2A50;
/// The skippable frame's magic number and length.
const TABLE_START: usize = 8;
const TABLE_END: usize = TABLE_START + 4 * BLOCKS;

pub(super) struct CompressedSegment {
    file: File,
    /// Where each block ends. If the file has been cut, only its whole blocks are listed.
    ends: Vec<u32>,
}

impl CompressedSegment {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let length = file.metadata()?.len();
        let mut table = [0; 4 * BLOCKS];
        if length < TABLE_END as u64 {
            return Ok(Self { file, ends: Vec::new() });
        }
        file.read_exact_at(&mut table, TABLE_START as u64)?;
        let mut ends: Vec<_> = table.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect();
        while ends.pop_if(|end| u64::from(*end) > length).is_some() {}
        Ok(Self { file, ends })
    }

    /// The number of bytes that it holds.
    pub fn length(&self) -> u64 {
        (self.ends.len() * BLOCK_BYTES) as u64
    }

    /// Where in the file the block starts that holds the byte at `offset`.
    pub fn block_start(&self, offset: u64) -> u64 {
        let earlier_blocks = &self.ends[..self.ends.len().min(offset as usize / BLOCK_BYTES)];
        earlier_blocks.last().map_or(TABLE_END as u64, |&end| end.into())
    }

    /// Fills `block` with the block that holds the byte at `offset`. One that is damaged or missing reads as zeros.
    pub fn read_block(&self, offset: u64, zstd: &mut Decompressor, block: &mut [u8]) -> io::Result<()> {
        let start = self.block_start(offset);
        let length = self.block_start(offset + BLOCK_BYTES as u64).saturating_sub(start) as usize;
        let mut packed = vec![0; length.min(2 * BLOCK_BYTES)];
        match self.file.read_exact_at(&mut packed, start) {
            Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => return Err(error),
            _ => {}
        }
        if zstd.decompress_to_buffer(&packed, block).ok() != Some(BLOCK_BYTES) {
            block.fill(0);
        }
        Ok(())
    }
}

/// Compresses the segment that starts at `offset` of the file `plain` into `target`, unless `cancel` is raised first.
pub(super) fn write(plain: &Path, offset: u64, target: &Path, cancel: &AtomicBool) -> Result<()> {
    let source = File::open(plain).or_cannot("open", plain)?;
    let mut zstd = Compressor::new(1).or_cannot("compress", plain)?;
    zstd.include_checksum(true).or_cannot("compress", plain)?;
    let mut draft = Draft::create(target.to_owned(), &[0; TABLE_END])?;
    let mut table = [SKIPPABLE_FRAME.to_le_bytes(), (4 * BLOCKS as u32).to_le_bytes()].concat();
    let mut end = TABLE_END;
    let mut block = vec![0; BLOCK_BYTES];
    for number in 0..BLOCKS {
        if cancel.load(Ordering::Relaxed) {
            return Ok(());
        }
        super::read_padded(&source, offset + (number * BLOCK_BYTES) as u64, &mut block).or_cannot("read", plain)?;
        let packed = zstd.compress(&block).or_cannot("compress", plain)?;
        draft.write(&packed)?;
        end += packed.len();
        table.extend((end as u32).to_le_bytes());
    }
    draft.overwrite_start(&table)?;
    draft.publish()
}
