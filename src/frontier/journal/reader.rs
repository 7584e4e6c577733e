//! Reading the journal, and telling a torn tail from damage.

use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;

use super::body;
use super::frame::{Event, Frame, Head};
use super::header::{HEADER_BYTES, Header, JournalMark};
use crate::Error;
use crate::error::{IoContext, Result};
use crate::storage::segments::{SEGMENT_BYTES, SegmentReader, Segments};

const READ_BYTES: usize = 256 << 10;
/// The least that a disk writes at once.
const SECTOR_BYTES: u64 = 512;

/// Reads valid frames in order, up to the length that the journal had when it was opened.
pub(crate) struct Reader<R = SegmentReader> {
    source: R,
    segments: Segments,
    length: u64,
    /// `buffer[at..]` is what the journal has from `position` on.
    buffer: Vec<u8>,
    at: usize,
    position: u64,
}

/// A frame whose checksum is right.
pub(crate) struct RawFrame<'a> {
    pub position: u64,
    header: Header,
    pub body: &'a [u8],
    segments: &'a Segments,
}

impl<'a> RawFrame<'a> {
    pub fn frame(&self) -> Result<Frame<'a>> {
        body::decode(self.body).ok_or_else(|| self.segments.damaged(self.position))
    }

    /// Quicker than [`Self::frame`].
    pub fn head(&self) -> Result<Head<'a>> {
        body::decode_head(self.body).ok_or_else(|| self.segments.damaged(self.position))
    }

    pub(super) fn mark(&self) -> JournalMark {
        self.header.mark(self.position)
    }

    pub(super) fn vouches_for(&self) -> u64 {
        self.header.vouches_for(self.position)
    }
}

impl Reader {
    pub fn open(segments: &Segments) -> Result<Self> {
        segments.check_none_is_missing()?;
        Self::new(SegmentReader::new(segments.clone()), segments)
    }

    /// For a catalog's journal, whose segments may be removed meanwhile. It can read from the position `start` on.
    pub fn holding(segments: &Segments, start: u64) -> Result<Self> {
        let mut source = SegmentReader::new(segments.clone());
        source.hold_from(start).or_cannot("read", segments.first_file())?;
        Self::new(source, segments)
    }
}

impl<R: Read + Seek> Reader<R> {
    /// Errors name `segments` as the place of `source`.
    pub fn new(mut source: R, segments: &Segments) -> Result<Self> {
        let length = source.seek(SeekFrom::End(0)).or_cannot("read", segments.first_file())?;
        source.rewind().or_cannot("read", segments.first_file())?;
        Ok(Self { source, segments: segments.clone(), length, buffer: Vec::new(), at: 0, position: 0 })
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    pub fn seek(&mut self, position: u64) -> Result<()> {
        let buffered = self.position..=self.position + (self.buffer.len() - self.at) as u64;
        if buffered.contains(&position) {
            self.at += (position - self.position) as usize;
        } else {
            self.source.seek(SeekFrom::Start(position)).or_cannot("read", self.segments.first_file())?;
            self.at = self.buffer.len();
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

    /// The next frame's header, if its body is whole too.
    fn valid_header(&mut self) -> io::Result<Option<Header>> {
        let Some(header) = self.header()? else { return Ok(None) };
        let frame = self.peek(HEADER_BYTES + header.length as usize)?;
        let is_valid = frame.is_some_and(|frame| crc32fast::hash(&frame[HEADER_BYTES..]) == header.crc);
        Ok(is_valid.then_some(header))
    }

    fn take_frame(&mut self, header: Header) -> Result<RawFrame<'_>> {
        let position = self.position;
        let body_start = self.at + HEADER_BYTES;
        self.seek(header.mark(position).end)?;
        Ok(RawFrame { position, header, body: &self.buffer[body_start..self.at], segments: &self.segments })
    }

    /// `None` at the end, and at a frame that is not valid.
    pub fn next(&mut self) -> Result<Option<RawFrame<'_>>> {
        match self.valid_header().or_cannot("read", self.segments.first_file())? {
            Some(header) => self.take_frame(header).map(Some),
            None => self.summary_in_next_segment(),
        }
    }

    /// The frame that begins the next segment, if it is a summary that says that it follows the present position.
    fn summary_in_next_segment(&mut self) -> Result<Option<RawFrame<'_>>> {
        let end = self.position;
        let start = end.next_multiple_of(SEGMENT_BYTES);
        if start >= self.length {
            return Ok(None);
        }
        let head = self.frame_at(start).and_then(|frame| frame.head());
        if matches!(head, Ok(Head { event: Event::Summary { follows, .. }, .. }) if follows == end) {
            return self.frame_at(start).map(Some);
        }
        self.seek(end).map(|()| None)
    }

    /// The frame at `position`, which must be valid.
    pub fn frame_at(&mut self, position: u64) -> Result<RawFrame<'_>> {
        self.seek(position)?;
        match self.valid_header().or_cannot("read", self.segments.first_file())? {
            Some(header) => self.take_frame(header),
            None => Err(self.segments.damaged(position)),
        }
    }

    /// The record in the frame at `position`. It is empty if that has none.
    pub fn record_at(&mut self, position: u64) -> Result<Vec<u8>> {
        Ok(match self.frame_at(position)?.head()?.event {
            Event::Completed { record, .. } => record.to_vec(),
            _ => Vec::new(),
        })
    }

    /// Visits the frames at `positions`, which must all be valid.
    pub fn visit<E: From<Error>>(
        &mut self,
        positions: Range<u64>,
        mut visit: impl FnMut(RawFrame) -> Result<(), E>,
    ) -> Result<(), E> {
        self.seek(positions.start)?;
        while self.position < positions.end {
            visit(self.frame_at(self.position)?)?;
        }
        Ok(())
    }

    /// After the last valid frame: checks that what is left is a torn tail, as a crash leaves one.
    /// A checkpoint says that the journal was once synced up to `synced`.
    pub fn check_tail(&mut self, synced: u64) -> Result<()> {
        let position = self.position;
        if self.is_damaged(synced).or_cannot("read", self.segments.first_file())? {
            return Err(self.segments.damaged(position));
        }
        Ok(())
    }

    fn is_damaged(&mut self, synced: u64) -> io::Result<bool> {
        let bad = self.position;
        let is_last = self.header()?.is_some_and(|header| header.mark(bad).end >= self.length);
        if bad >= self.length || is_last {
            return Ok(false);
        } else if bad < synced && synced <= self.length {
            return Ok(true);
        }
        // After a power cut, unsynced frames may follow a hole: a sector that never reached the disk and reads as
        // zeros, or the lost end of a segment.
        let first_gap = self.segments.first_gap(bad).unwrap_or(u64::MAX);
        let mut has_hole = false;
        let mut zeros = 0;
        while let Some(&[byte]) = self.peek(1)? {
            has_hole |= self.position >= first_gap;
            let mut step = 1;
            if let Some(header) = self.valid_header()? {
                if !has_hole || header.vouches_for(self.position) > bad {
                    return Ok(true);
                }
                step = HEADER_BYTES + header.length as usize;
            }
            self.at += step;
            self.position += step as u64;
            zeros = if byte == 0 && step == 1 { zeros + 1 } else { 0 };
            has_hole |= self.position.is_multiple_of(SECTOR_BYTES) && zeros >= SECTOR_BYTES.min(self.position - bad);
        }
        Ok(false)
    }
}

#[cfg(test)]
mod tests {
    use super::super::header::push_frame;
    use super::*;

    /// Twenty frames of 400 bytes, each written when all but the last `lag` were synced.
    fn journal(lag: u64) -> Vec<u8> {
        let mut bytes = Vec::new();
        for number in 0..20u64 {
            push_frame(&mut bytes, number * 400, number.saturating_sub(lag) * 400, &"x".repeat(382));
        }
        assert_eq!(bytes.len(), 8000);
        bytes
    }

    /// How many frames count, or where the damage is.
    fn read(bytes: &[u8], synced: u64) -> Result<u64, u64> {
        let mut reader = Reader::new(io::Cursor::new(bytes), &Segments::new("no-folder/frames".into())).unwrap();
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
