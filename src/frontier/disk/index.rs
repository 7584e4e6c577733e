//! Which stretches of the journal mention which keys, so that `explain` need not read all of it.
//!
//! It is only ever a hint. A stretch that the index lacks, as after a kill, is simply read.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use serde_bytes::{ByteBuf, Bytes};

use crate::error::{IoContext, Result};
use crate::frontier::journal::file::JournalMark;
use crate::frontier::journal::folder::INDEX;
use crate::frontier::journal::frame::{Event, Frame};
use crate::frontier::journal::records::JournalView;
use crate::normalize::{Fingerprint, KeyHistory};
use crate::storage::block_file::{Blocks, push_block};
use crate::storage::segments::SegmentReader;

const TAG: &[u8] = b"crawler index 1\n";
const STRETCH_BYTES: u64 = 2 << 20;

/// A part of a key's fingerprint.
type Mention = [u8; 4];

fn mention(key: Fingerprint) -> Mention {
    (key.bits() as u32).to_le_bytes()
}

pub(super) struct Index {
    path: PathBuf,
    file: File,
    length: u64,
    /// Where the present stretch began.
    start: u64,
    mentions: Vec<Mention>,
}

impl Index {
    pub fn open(state: &Path, journal_end: JournalMark) -> Result<Self> {
        let path = state.join(INDEX);
        let file = File::options().write(true).create(true).truncate(false).open(&path).or_cannot("open", &path)?;
        let mut length = TAG.len() as u64;
        if let Ok(mut blocks) = Blocks::open(&path, TAG) {
            while blocks.skip().is_ok() {
                length = blocks.position();
            }
        }
        file.write_all_at(TAG, 0).and_then(|()| file.set_len(length)).or_cannot("write", &path)?;
        Ok(Self { path, file, length, start: journal_end.end, mentions: Vec::new() })
    }

    pub fn note(&mut self, frame: &Frame, keys: &KeyHistory) {
        if frame.head.event.ticket().is_some() || matches!(frame.head.event, Event::Outage { .. } | Event::Returned) {
            self.mentions.push(mention(keys.current.fingerprint(frame.head.url)));
        }
        match &frame.head.event {
            Event::Unchanged(page) => self.mentions.extend(page.key.map(mention)),
            Event::Adopted { pages, .. } => {
                self.mentions.extend(pages.iter().map(|page| mention(keys.current.fingerprint(&page.entry.url))));
            }
            _ => {}
        }
        self.mentions.extend(frame.admitted.iter().map(|new| mention(new.key(keys))));
    }

    /// Ends the stretch at `end` if it is long enough.
    pub fn write_some(&mut self, end: JournalMark) -> Result<()> {
        if end.end - self.start >= STRETCH_BYTES { self.write(end) } else { Ok(()) }
    }

    pub fn write(&mut self, end: JournalMark) -> Result<()> {
        if end.end > self.start {
            let mut block = Vec::new();
            push_block(&mut block, &(self.start, end, Bytes::new(self.mentions.as_flattened())));
            self.file.write_all_at(&block, self.length).or_cannot("write", &self.path)?;
            self.length += block.len() as u64;
            self.start = end.end;
            self.mentions.clear();
        }
        Ok(())
    }
}

/// The stretches of `journal` that may mention `key`.
pub(super) fn stretches(journal: &JournalView, key: Fingerprint) -> Vec<Range<u64>> {
    let wanted = mention(key);
    let mut bytes = SegmentReader::new(journal.segments.clone());
    let mut stretches = Vec::new();
    // The journal before this is in `stretches`, or can be left out.
    let mut next = 0;
    if let Ok(mut blocks) = Blocks::open(&journal.state.join(INDEX), TAG) {
        while let Ok((start, mark, mentions)) = blocks.next::<(u64, JournalMark, ByteBuf)>() {
            // Unlike `contains`, this is compiled to vector instructions.
            let has_it =
                mentions.as_chunks().0.iter().fold(false, |has_it, other: &Mention| has_it | (*other == wanted));
            let has_present_keys = start >= journal.totals.rekeyed_at;
            if !has_it && has_present_keys && start >= next && mark.end <= journal.end && mark.is_in(&mut bytes) {
                stretches.push(next..start);
                next = mark.end;
            }
        }
    }
    stretches.push(next..journal.end);
    stretches.retain(|stretch| !stretch.is_empty());
    stretches
}
