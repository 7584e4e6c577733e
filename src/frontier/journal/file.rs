//! The journal's bytes: checksummed frames, appended to a series of segments.

use std::ops::Range;

use foldhash::HashMap;

use super::body;
use super::frame::Frame;
pub(crate) use super::header::JournalMark;
use super::header::{HEADER_BYTES, push_frame};
use super::reader::Reader;
use crate::error::{IoContext, Result};
use crate::normalize::MAX_URL_BYTES;
use crate::storage::segments::{SegmentReader, SegmentWriter, Segments};

/// Enough for the referrers that 100,000 hosts are at.
const MAX_CACHED_BYTES: usize = 12 << 20;

/// Reads the URL that a frame is about, without the rest of the frame, which may be large.
pub(crate) struct Subjects {
    segments: Segments,
    reader: SegmentReader,
    /// By position. Neighbours in a queue mostly have the same referrer, and reading it may take a block's decompression.
    cached: HashMap<u64, Box<str>>,
    cached_bytes: usize,
}

impl Subjects {
    pub fn new(segments: &Segments) -> Self {
        let reader = SegmentReader::new(segments.clone());
        Self { segments: segments.clone(), reader, cached: HashMap::default(), cached_bytes: 0 }
    }

    /// The frame at `position` must have been written.
    pub fn at(&mut self, position: u64) -> Result<&str> {
        if !self.cached.contains_key(&position) {
            let mut url = self.read(position, 256)?;
            if url.is_none() {
                url = self.read(position, MAX_URL_BYTES + 16)?;
            }
            let url = url.ok_or_else(|| self.segments.damaged(position))?;
            if self.cached_bytes > MAX_CACHED_BYTES {
                self.cached.clear();
                self.cached_bytes = 0;
            }
            self.cached_bytes += url.len() + size_of::<(u64, Box<str>)>();
            self.cached.insert(position, url.into());
        }
        Ok(&self.cached[&position])
    }

    /// `None` if the URL does not end within `limit` bytes.
    fn read(&mut self, position: u64, limit: usize) -> Result<Option<String>> {
        let mut bytes = vec![0; limit];
        let body = position + HEADER_BYTES as u64;
        self.reader.read_at(body, &mut bytes).or_cannot("read", self.segments.first_file())?;
        Ok(body::subject(&bytes).map(String::from))
    }
}

pub(crate) struct JournalFile {
    segments: Segments,
    writer: SegmentWriter,
    end: JournalMark,
    unwritten: Vec<u8>,
    synced: u64,
    subjects: Subjects,
}

impl JournalFile {
    /// Opens the journal for writing, and cuts off what follows `end`.
    pub fn open(segments: Segments, end: JournalMark) -> Result<Self> {
        let writer = SegmentWriter::open(segments.clone(), end.end)?;
        Ok(Self { subjects: Subjects::new(&segments), segments, writer, end, unwritten: Vec::new(), synced: 0 })
    }

    /// Returns the frame's position. It is not in the file until [`Self::write`].
    pub(in crate::frontier) fn append(&mut self, frame: &Frame) -> u64 {
        let position = self.end.end;
        self.end = push_frame(&mut self.unwritten, position, self.synced, &body::of(frame));
        position
    }

    pub fn write(&mut self) -> Result<()> {
        self.writer.append(&self.unwritten)?;
        self.unwritten.clear();
        self.unwritten.shrink_to(1 << 20);
        Ok(())
    }

    /// Has the next frame begin a segment. That frame must be a summary, or no reader would find it.
    pub fn skip_to_next_segment(&mut self) -> Result<()> {
        self.write()?;
        self.end.end = self.writer.skip_to_next_segment();
        Ok(())
    }

    fn written_end(&self) -> u64 {
        self.end.end - self.unwritten.len() as u64
    }

    /// The positions that are written, and may not be on the disk.
    pub fn unsynced(&self) -> Range<u64> {
        self.synced..self.written_end()
    }

    /// The journal is known to be on the disk up to `position`.
    pub fn set_synced(&mut self, position: u64) {
        self.synced = self.synced.max(position);
    }

    pub fn is_synced(&self) -> bool {
        self.synced == self.end.end
    }

    pub fn end(&self) -> JournalMark {
        self.end
    }

    pub fn segments(&self) -> &Segments {
        &self.segments
    }

    /// It reads the frames that have been written so far.
    pub fn reader(&self) -> Result<Reader> {
        Reader::open(&self.segments)
    }

    pub fn has(&self, mark: JournalMark) -> bool {
        mark.is_in(&mut SegmentReader::new(self.segments.clone()))
    }

    /// The URL that the frame at `position` is about.
    pub fn subject_at(&mut self, position: u64) -> Result<&str> {
        let Some(offset) = position.checked_sub(self.written_end()) else { return self.subjects.at(position) };
        let body = self.unwritten.get(offset as usize + HEADER_BYTES..);
        body.and_then(body::subject).ok_or_else(|| self.segments.damaged(position))
    }
}
