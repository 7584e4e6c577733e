//! Appending to the last segment, and beginning the next.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use super::{SEGMENT_BYTES, SegmentReader, Segments, length_of, remove_if_there};
use crate::error::{IoContext, Result};
use crate::storage::durable;

pub(crate) struct SegmentWriter {
    segments: Segments,
    last: LastFile,
    end: u64,
}

struct LastFile {
    path: PathBuf,
    file: File,
    /// The position of its first byte.
    start: u64,
}

impl LastFile {
    fn open(path: PathBuf, start: u64) -> Result<Self> {
        let file = File::options().write(true).create(true).truncate(false).open(&path).or_cannot("open", &path)?;
        Ok(Self { path, file, start })
    }
}

/// Makes a plain file of the bytes of segment `number` before the position `end`.
fn decompress(segments: &Segments, number: u64, end: u64) -> Result<()> {
    let path = segments.plain_path(number);
    let start = number * SEGMENT_BYTES;
    let mut bytes = vec![0; (end - start) as usize];
    SegmentReader::new(segments.clone()).read_at(start, &mut bytes).or_cannot("read", &path)?;
    fs::write(durable::draft_of(&path), bytes).or_cannot("write", &path)?;
    durable::publish(&path)
}

impl SegmentWriter {
    /// Cuts off what follows `end`. It goes from the back, so that a kill leaves no gap.
    pub fn open(segments: Segments, end: u64) -> Result<Self> {
        let last = end.saturating_sub(1) / SEGMENT_BYTES;
        for &number in segments.numbers().range(last + 1..).rev() {
            remove_if_there(&segments.compressed_path(number))?;
            remove_if_there(&segments.plain_path(number))?;
        }
        if segments.plain_file(last).is_none() && segments.compressed_path(last).exists() {
            decompress(&segments, last, end)?;
        }
        remove_if_there(&segments.compressed_path(last))?;
        let (path, start) = segments.plain_file(last).unwrap_or((segments.plain_path(last), last * SEGMENT_BYTES));
        let last = LastFile::open(path, start)?;
        if length_of(&last.path) != end - start {
            last.file.set_len(end - start).or_cannot("write", &last.path)?;
        }
        Ok(Self { segments, last, end })
    }

    /// Leaves the rest of the present segment unwritten. Returns the position of the next byte.
    pub fn skip_to_next_segment(&mut self) -> u64 {
        self.end = self.end.next_multiple_of(SEGMENT_BYTES);
        self.end
    }

    pub fn append(&mut self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            if self.end.is_multiple_of(SEGMENT_BYTES) && self.end > self.last.start {
                self.last = LastFile::open(self.segments.plain_path(self.end / SEGMENT_BYTES), self.end)?;
            }
            let room = (SEGMENT_BYTES - self.end % SEGMENT_BYTES) as usize;
            let (part, rest) = bytes.split_at(room.min(bytes.len()));
            self.last.file.write_all_at(part, self.end - self.last.start).or_cannot("write", &self.last.path)?;
            self.end += part.len() as u64;
            bytes = rest;
        }
        Ok(())
    }
}
