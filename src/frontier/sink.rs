//! What the frontier needs of the files that follow its journal. It does not know what they hold.
//!
//! A *record* is kept in the journal, so a file of records can be written again. An *attachment* is too large for that.
//! It is appended to a series of files first, and the journal says where it lies.

use std::collections::BTreeMap;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::memory::Findings;

/// What completing a URL leaves behind.
#[derive(Default)]
pub(crate) struct Record {
    pub bytes: Vec<u8>,
    /// A hash of its content. Records that have the same one are counted as copies.
    pub digest: Option<u64>,
    pub findings: Findings,
    pub attachments: Vec<Attachment>,
}

/// A place in a series of files. The order of the fields is a stored format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct FilePlace {
    pub file: u32,
    pub offset: u64,
}

/// Where an attachment lies. The order of the fields is a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Attachment {
    pub series: u8,
    pub start: FilePlace,
    pub length: u64,
    pub crc: u32,
}

/// Where the last attachment of each series ends.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct AttachmentEnds(BTreeMap<u8, FilePlace>);

impl AttachmentEnds {
    pub fn of(&self, series: u8) -> FilePlace {
        self.0.get(&series).copied().unwrap_or_default()
    }

    pub(super) fn advance(&mut self, attachments: &[Attachment]) {
        for &Attachment { series, start, length, .. } in attachments {
            self.0.insert(series, FilePlace { offset: start.offset + length, ..start });
        }
    }
}

/// Work that waits for the disk, and may run on another thread.
pub(crate) type SyncJob = Box<dyn FnOnce() -> Result<()> + Send>;

/// The calls come in this order: the first two before the folder is changed, the next two once, and the rest at any time.
pub(crate) trait Sink {
    /// Whether its files hold nothing yet.
    fn is_empty(&self) -> bool;
    /// Whether a power cut has lost an attachment that a frame names.
    fn has_lost(&self, attachment: Attachment) -> bool;

    /// Makes each series go on from its end in the journal.
    fn resume_attachments(&mut self, ends: &AttachmentEnds) -> Result<()>;
    /// Makes its files of records agree with the journal.
    fn resume_records(&mut self, history: &dyn RecordHistory) -> Result<()>;

    /// The journal has every record so far, so they may be written. Unless `at_once`, a few may be kept for later.
    fn write_records(&mut self, at_once: bool) -> Result<()>;
    /// The job ends before the journal is synced.
    fn sync_attachments(&self) -> SyncJob;
    /// The job ends before a checkpoint is published.
    fn sync_records(&self) -> SyncJob;
    /// How far the records go, for a checkpoint to keep.
    fn bookmark(&self) -> Vec<u8>;
}

/// Where the reading of records starts.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Since {
    Beginning,
    Bookmark,
}

/// The records in the journal.
pub(crate) trait RecordHistory {
    /// The checkpoint's bookmark, if it spares reading and every record before it still counts.
    fn bookmark(&self) -> Option<&[u8]>;
    /// When the journal was last written to, before this run.
    fn modified(&self) -> Option<SystemTime>;
    /// Whether some record has been taken back, because its URL was queued again.
    fn has_undone_records(&self) -> bool;
    /// Whether the journal has this record, even if it no longer counts.
    fn contains(&self, since: Since, record: &[u8]) -> Result<bool>;
    /// Visits the records that count.
    fn visit(&self, since: Since, visit: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()>;
}
