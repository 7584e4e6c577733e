//! Reading the journal, and telling a torn tail from damage.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::journal::{HEADER_BYTES, Header, Mark};
use crate::Error;
use crate::error::{IoContext, Result};

const READ_BYTES: usize = 256 << 10;
/// The least that a disk writes at once.
const SECTOR_BYTES: u64 = 512;

/// Reads valid frames in order, up to the length that the journal had when it was opened.
pub(crate) struct Reader<R = File> {
    source: R,
    path: PathBuf,
    length: u64,
    /// `buffer[at..]` is what the file has from `position` on.
    buffer: Vec<u8>,
    at: usize,
    position: u64,
}

pub(crate) struct RawFrame<'a> {
    pub position: u64,
    header: Header,
    pub body: &'a [u8],
    path: &'a Path,
}

impl<'a> RawFrame<'a> {
    /// The frame, or as much of its start as `T` describes.
    pub fn decode<T: Deserialize<'a>>(&self) -> Result<T> {
        postcard::from_bytes(self.body).map_err(|_| Error::journal_damaged(self.path, self.position))
    }

    pub(super) fn mark(&self) -> Mark {
        self.header.mark(self.position)
    }

    pub(super) fn vouches_for(&self) -> u64 {
        self.header.vouches_for(self.position)
    }
}

impl Reader {
    pub fn open(path: &Path, position: u64) -> Result<Self> {
        let mut reader = Self::new(File::open(path).or_cannot("open", path)?, path)?;
        reader.seek(position).map(|()| reader)
    }
}

impl<R: Read + Seek> Reader<R> {
    pub fn new(mut source: R, path: &Path) -> Result<Self> {
        let length = source.seek(SeekFrom::End(0)).or_cannot("read", path)?;
        source.rewind().or_cannot("read", path)?;
        Ok(Self { source, path: path.to_owned(), length, buffer: Vec::new(), at: 0, position: 0 })
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    pub fn seek(&mut self, position: u64) -> Result<()> {
        match position.checked_sub(self.position).filter(|&ahead| ahead <= (self.buffer.len() - self.at) as u64) {
            Some(ahead) => self.at += ahead as usize,
            None => {
                self.source.seek(SeekFrom::Start(position)).or_cannot("read", &self.path)?;
                self.at = self.buffer.len();
            }
        }
        self.position = position;
        Ok(())
    }

    /// The next `count` bytes, if the file has that many.
    fn peek(&mut self, count: usize) -> io::Result<Option<&[u8]>> {
        let left = self.length.saturating_sub(self.position);
        if count as u64 <= left && self.buffer.len() - self.at < count {
            self.buffer.drain(..std::mem::take(&mut self.at));
            let wanted = left.min(count.max(READ_BYTES) as u64) as usize - self.buffer.len();
            self.buffer.reserve(wanted);
            self.source.by_ref().take(wanted as u64).read_to_end(&mut self.buffer)?;
        }
        Ok(self.buffer[self.at..].get(..count))
    }

    fn header(&mut self) -> io::Result<Option<Header>> {
        let position = self.position;
        Ok(self.peek(HEADER_BYTES)?.and_then(|bytes| Header::decode(bytes, position)))
    }

    fn valid_header(&mut self) -> io::Result<Option<Header>> {
        let Some(header) = self.header()? else { return Ok(None) };
        let frame = self.peek(HEADER_BYTES + header.length as usize)?;
        Ok(frame.filter(|frame| crc32fast::hash(&frame[HEADER_BYTES..]) == header.crc).map(|_| header))
    }

    /// `None` at the end, and at a frame that is not valid.
    pub fn next(&mut self) -> Result<Option<RawFrame<'_>>> {
        let Some(header) = self.valid_header().or_cannot("read", &self.path)? else { return Ok(None) };
        let (position, start) = (self.position, self.at + HEADER_BYTES);
        self.seek(header.mark(position).end)?;
        Ok(Some(RawFrame { position, header, body: &self.buffer[start..self.at], path: &self.path }))
    }

    /// The frame at `position`, which was valid before.
    pub fn frame_at(&mut self, position: u64) -> Result<RawFrame<'_>> {
        self.seek(position)?;
        let path = self.path.clone();
        self.next()?.ok_or_else(|| Error::journal_damaged(&path, position))
    }

    /// After the last valid frame: checks that what is left is a torn tail, as a crash leaves one.
    /// A snapshot says that the journal was once synced up to `synced`.
    pub fn check_tail(&mut self, synced: u64) -> Result<()> {
        let position = self.position;
        match self.is_damaged(synced).or_cannot("read", &self.path)? {
            true => Err(Error::journal_damaged(&self.path, position)),
            false => Ok(()),
        }
    }

    fn is_damaged(&mut self, synced: u64) -> io::Result<bool> {
        let bad = self.position;
        let is_last = self.header()?.is_some_and(|header| header.mark(bad).end >= self.length);
        if bad >= self.length || is_last {
            return Ok(false);
        } else if bad < synced && synced <= self.length {
            return Ok(true);
        }
        // After a power cut, unsynced frames may follow a sector that never reached the disk and reads as zeros.
        let (mut zeros, mut has_hole) = (0, false);
        while let Some(&[byte]) = self.peek(1)? {
            let mut step = 1;
            if let Some(header) = self.valid_header()? {
                if !has_hole || header.vouches_for(self.position) > bad {
                    return Ok(true);
                }
                step = HEADER_BYTES + header.length as usize;
            }
            (self.at, self.position) = (self.at + step, self.position + step as u64);
            zeros = if byte == 0 && step == 1 { zeros + 1 } else { 0 };
            has_hole |= self.position.is_multiple_of(SECTOR_BYTES) && zeros >= SECTOR_BYTES.min(self.position - bad);
        }
        Ok(false)
    }
}

#[cfg(test)]
mod tests {
    use super::super::journal::push_frame;
    use super::*;

    /// Twenty frames of 400 bytes, each written when all but the last `lag` were synced.
    fn journal(lag: u64) -> Vec<u8> {
        let mut bytes = Vec::new();
        (0..20u64).for_each(|number| {
            _ = push_frame(&mut bytes, number * 400, number.saturating_sub(lag) * 400, &"x".repeat(382))
        });
        assert_eq!(bytes.len(), 8000);
        bytes
    }

    /// How many frames count, or where the damage is.
    fn read(bytes: &[u8], synced: u64) -> Result<u64, u64> {
        let mut reader = Reader::new(io::Cursor::new(bytes), Path::new("frames")).unwrap();
        while reader.next().unwrap().is_some() {}
        let end = reader.position();
        reader.check_tail(synced).map(|()| end / 400).map_err(|_| end)
    }

    #[test]
    fn a_cut_at_any_byte_or_garbage_at_the_end_is_a_torn_tail() {
        let bytes = journal(0);
        for length in (0..=bytes.len()).step_by(3) {
            assert_eq!(read(&bytes[..length], 8000), Ok(length as u64 / 400));
        }
        assert_eq!(read(&[&bytes[..], &[7; 999]].concat(), 8000), Ok(20));
        assert_eq!(read(&[&bytes[..], &bytes[..]].concat(), 8000), Ok(20));
    }

    #[test]
    fn a_changed_byte_before_the_last_frame_is_damage() {
        for at in (0..7600).step_by(7) {
            let mut bytes = journal(100);
            bytes[at] ^= 0x40;
            assert_eq!(read(&bytes, 0), Err(at as u64 / 400 * 400));
        }
    }

    #[test]
    fn a_hole_is_a_torn_tail_only_where_nothing_was_synced() {
        let holed = |lag| {
            let mut bytes = journal(lag);
            bytes[4096..4608].fill(0);
            bytes
        };
        assert_eq!(read(&holed(100), 0), Ok(10));
        assert_eq!(read(&holed(100), 6000), Err(4000));
        assert_eq!(read(&holed(3), 0), Err(4000));
    }
}
