//! Reading segments as one file, while another process may write and compress them.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};

use zstd::bulk::Decompressor;

use super::compressed::{BLOCK_BYTES, CompressedSegment};
use super::{SEGMENT_BYTES, Segments};

enum OpenSegment {
    /// `start` is the position of the file's first byte.
    Plain {
        file: File,
        start: u64,
    },
    Compressed(CompressedSegment),
}

/// Whatever no file holds reads as zeros, as a sector does that a power cut has lost.
pub(crate) struct SegmentReader {
    segments: Segments,
    /// The last segment that was read, with its number.
    open: Option<(u64, OpenSegment)>,
    /// By number, segments that were opened ahead, since the writer may remove them.
    held: BTreeMap<u64, OpenSegment>,
    /// The last block that was decompressed, and its position.
    block: Vec<u8>,
    block_start: Option<u64>,
    zstd: Option<Decompressor<'static>>,
    /// Where [`Read`] is, and where it ends.
    position: u64,
    length: u64,
}

fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

impl SegmentReader {
    pub fn new(segments: Segments) -> Self {
        let length = segments.length();
        let held = BTreeMap::new();
        Self { segments, open: None, held, block: Vec::new(), block_start: None, zstd: None, position: 0, length }
    }

    /// Keeps the segments from the position `start` on readable, even if they are removed. If it has got the first
    /// of them it has got all, because they are opened in the opposite order of their removal.
    pub fn hold_from(&mut self, start: u64) -> io::Result<()> {
        for number in (start / SEGMENT_BYTES..=self.length / SEGMENT_BYTES).rev() {
            let Some(segment) = self.open_segment(number)? else { continue };
            self.held.insert(number, segment);
        }
        Ok(())
    }

    /// The length that the segments had when the reader was made.
    pub fn length(&self) -> u64 {
        self.length
    }

    /// The plain file is tried first, because it is removed only after the compressed one is there.
    fn open_segment(&self, number: u64) -> io::Result<Option<OpenSegment>> {
        if let Some((path, start)) = self.segments.plain_file(number)
            && let Some(file) = if_found(File::open(path))?
        {
            return Ok(Some(OpenSegment::Plain { file, start }));
        }
        let compressed = if_found(CompressedSegment::open(&self.segments.compressed_path(number)))?;
        Ok(compressed.map(OpenSegment::Compressed))
    }

    /// Fills the start of `buffer`, as far as one segment or block goes. Returns how many bytes that is.
    fn read_some(&mut self, position: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let number = position / SEGMENT_BYTES;
        let offset = position % SEGMENT_BYTES;
        if !self.held.contains_key(&number) && self.open.as_ref().is_none_or(|(open, _)| *open != number) {
            self.open = self.open_segment(number)?.map(|segment| (number, segment));
        }
        let mut count = buffer.len().min((SEGMENT_BYTES - offset) as usize);
        match self.held.get(&number).or(self.open.as_ref().map(|(_, segment)| segment)) {
            None => buffer[..count].fill(0),
            Some(OpenSegment::Plain { file, start }) => {
                super::read_padded(file, position - start, &mut buffer[..count])?
            }
            Some(OpenSegment::Compressed(segment)) => {
                let skipped = offset as usize % BLOCK_BYTES;
                let block_start = Some(position - skipped as u64);
                if self.block_start != block_start {
                    self.block.resize(BLOCK_BYTES, 0);
                    segment.read_block(offset, self.zstd.get_or_insert_default(), &mut self.block)?;
                    self.block_start = block_start;
                }
                count = count.min(BLOCK_BYTES - skipped);
                buffer[..count].copy_from_slice(&self.block[skipped..skipped + count]);
            }
        }
        Ok(count)
    }

    /// It also reads what has been written since the reader was made.
    pub fn read_at(&mut self, position: u64, buffer: &mut [u8]) -> io::Result<()> {
        let mut filled = 0;
        while filled < buffer.len() {
            filled += self.read_some(position + filled as u64, &mut buffer[filled..])?;
        }
        Ok(())
    }
}

impl Read for SegmentReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.length.saturating_sub(self.position).min(buffer.len() as u64) as usize;
        self.read_at(self.position, &mut buffer[..count])?;
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for SegmentReader {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.position = match to {
            SeekFrom::Start(position) => position,
            SeekFrom::End(step) => self.length.saturating_add_signed(step),
            SeekFrom::Current(step) => self.position.saturating_add_signed(step),
        };
        Ok(self.position)
    }
}
