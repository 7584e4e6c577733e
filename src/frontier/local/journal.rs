//! The journal: one append-only file of checksummed frames.
//!
//! A frame's header is four little-endian 32-bit numbers: the body's length; how many bytes before
//! the frame were not yet synced when it was written; the body's CRC-32; and the CRC-32 of the
//! frame's position (8 bytes) followed by those three. So a frame is valid only where it was written.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::frame::Frame;
use crate::Error;
use crate::error::{IoContext, Result};
use crate::normalize::MAX_URL_BYTES;

pub(super) const HEADER_BYTES: usize = 16;

#[derive(Clone, Copy)]
pub(super) struct Header {
    pub length: u32,
    unsynced: u32,
    pub crc: u32,
}

impl Header {
    fn encode(self, position: u64) -> [u8; HEADER_BYTES] {
        let mut checked = [0; 24];
        checked[..8].copy_from_slice(&position.to_le_bytes());
        checked[8..20].copy_from_slice([self.length, self.unsynced, self.crc].map(u32::to_le_bytes).as_flattened());
        let crc = crc32fast::hash(&checked[..20]);
        checked[20..].copy_from_slice(&crc.to_le_bytes());
        std::array::from_fn(|at| checked[8 + at])
    }

    pub fn decode(bytes: &[u8], position: u64) -> Option<Self> {
        let (&[length, unsynced, crc, _], _) = bytes.get(..HEADER_BYTES)?.as_chunks::<4>() else { return None };
        let [length, unsynced, crc] = [length, unsynced, crc].map(u32::from_le_bytes);
        let header = Self { length, unsynced, crc };
        (length > 0 && header.encode(position) == bytes[..HEADER_BYTES]).then_some(header)
    }

    /// How much of the journal was on the disk when this frame was written at `position`.
    pub fn vouches_for(self, position: u64) -> u64 {
        if self.unsynced == u32::MAX { 0 } else { position.saturating_sub(self.unsynced.into()) }
    }

    pub fn mark(self, position: u64) -> Mark {
        Mark { end: position + HEADER_BYTES as u64 + u64::from(self.length), last: position, crc: self.crc }
    }
}

/// A position between frames, with enough of the frame before it to tell this journal from any other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Mark {
    pub end: u64,
    last: u64,
    crc: u32,
}

/// Appends `body` to `out` as the frame at `position`.
pub(crate) fn push_frame(out: &mut Vec<u8>, position: u64, synced: u64, body: &impl Serialize) -> Mark {
    let start = out.len();
    out.extend([0; HEADER_BYTES]);
    postcard::to_io(body, &mut *out).expect("writing to memory cannot fail");
    let (head, body) = out[start..].split_at_mut(HEADER_BYTES);
    let unsynced = (position - synced).try_into().unwrap_or(u32::MAX);
    let header = Header { length: body.len() as u32, unsynced, crc: crc32fast::hash(body) };
    head.copy_from_slice(&header.encode(position));
    header.mark(position)
}

pub(super) struct Journal {
    path: PathBuf,
    file: File,
    end: Mark,
    unwritten: Vec<u8>,
    synced: u64,
    urls: FrameUrls,
}

/// Reads the URL that a frame is about, without the rest of the frame, which may be large.
#[derive(Default)]
pub(crate) struct FrameUrls {
    /// The last one that was read. Neighbours in a queue mostly have the same referrer.
    position: Option<u64>,
    url: String,
}

impl FrameUrls {
    pub(super) fn read(&mut self, file: &File, path: &Path, position: u64) -> Result<&str> {
        if self.position != Some(position) {
            let read = |limit: usize| -> Result<Option<String>> {
                let mut bytes = vec![0; limit];
                let length = file.read_at(&mut bytes, position + HEADER_BYTES as u64).or_cannot("read", path)?;
                Ok(postcard::from_bytes(&bytes[..length]).ok())
            };
            self.url = match read(256)? {
                Some(url) => url,
                None => read(MAX_URL_BYTES + 8)?.ok_or_else(|| Error::journal_damaged(path, position))?,
            };
            self.position = Some(position);
        }
        Ok(&self.url)
    }
}

/// Whether the journal in `file` has the frame that `mark` ends.
pub(super) fn has_mark(file: &File, mark: Mark) -> bool {
    let mut bytes = [0; HEADER_BYTES];
    let header = file.read_exact_at(&mut bytes, mark.last).ok().and_then(|()| Header::decode(&bytes, mark.last));
    header.is_some_and(|header| header.mark(mark.last) == mark)
        && file.metadata().is_ok_and(|about| about.len() >= mark.end)
}

impl Journal {
    /// Opens the journal for writing, and cuts off what follows `end`.
    pub fn open(path: PathBuf, end: Mark) -> Result<Self> {
        let file =
            File::options().read(true).write(true).create(true).truncate(false).open(&path).or_cannot("open", &path)?;
        file.set_len(end.end).or_cannot("write", &path)?;
        Ok(Self { path, file, end, unwritten: Vec::new(), synced: 0, urls: FrameUrls::default() })
    }

    /// Returns the frame's position. It is not in the file until [`Self::write`].
    pub fn append(&mut self, frame: &Frame) -> u64 {
        let position = self.end.end;
        self.end = push_frame(&mut self.unwritten, position, self.synced, frame);
        position
    }

    pub fn write(&mut self) -> Result<()> {
        self.file
            .write_all_at(&self.unwritten, self.end.end - self.unwritten.len() as u64)
            .or_cannot("write", &self.path)?;
        self.unwritten.clear();
        self.unwritten.shrink_to(1 << 20);
        Ok(())
    }

    /// The file is known to be on the disk up to `position`.
    pub fn set_synced(&mut self, position: u64) {
        self.synced = self.synced.max(position);
    }

    pub fn is_synced(&self) -> bool {
        self.synced == self.end.end
    }

    pub fn end(&self) -> Mark {
        self.end
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn has(&self, mark: Mark) -> bool {
        has_mark(&self.file, mark)
    }

    /// The URL that the written frame at `position` is about.
    pub fn url_at(&mut self, position: u64) -> Result<&str> {
        self.urls.read(&self.file, &self.path, position)
    }
}
