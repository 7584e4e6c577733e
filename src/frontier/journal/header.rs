//! The header that comes before each frame, and the mark by which a frame is found again.
//!
//! A frame's header is four little-endian 32-bit numbers: the body's length; how many bytes before
//! the frame were not yet synced when it was written; the body's CRC-32; and the CRC-32 of the
//! frame's position (8 bytes) followed by those three. So a frame is valid only where it was written.

use serde::{Deserialize, Serialize};

use crate::storage::segments::SegmentReader;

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
        let is_valid = length > 0 && header.encode(position) == bytes[..HEADER_BYTES];
        is_valid.then_some(header)
    }

    /// How much of the journal was on the disk when this frame was written at `position`.
    pub fn vouches_for(self, position: u64) -> u64 {
        if self.unsynced == u32::MAX { 0 } else { position.saturating_sub(self.unsynced.into()) }
    }

    pub fn mark(self, position: u64) -> JournalMark {
        JournalMark { end: position + HEADER_BYTES as u64 + u64::from(self.length), last: position, crc: self.crc }
    }
}

/// A position between frames, with enough of the frame before it to tell this journal from any other.
/// The order of the fields is a stored format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct JournalMark {
    pub end: u64,
    /// Where that frame begins.
    pub last: u64,
    crc: u32,
}

impl JournalMark {
    /// Whether `journal` has the frame that this mark ends.
    pub fn is_in(self, journal: &mut SegmentReader) -> bool {
        let mut bytes = [0; HEADER_BYTES];
        self.end <= journal.length()
            && journal.read_at(self.last, &mut bytes).is_ok()
            && Header::decode(&bytes, self.last).is_some_and(|header| header.mark(self.last) == self)
    }
}

/// Appends `body` to `out` as the frame at `position`.
pub(crate) fn push_frame(out: &mut Vec<u8>, position: u64, synced: u64, body: &impl Serialize) -> JournalMark {
    let start = out.len();
    out.extend([0; HEADER_BYTES]);
    postcard::to_io(body, &mut *out).expect("writing to memory cannot fail");
    let (head, body) = out[start..].split_at_mut(HEADER_BYTES);
    let unsynced = (position - synced).try_into().unwrap_or(u32::MAX);
    let header = Header { length: body.len() as u32, unsynced, crc: crc32fast::hash(body) };
    head.copy_from_slice(&header.encode(position));
    header.mark(position)
}
