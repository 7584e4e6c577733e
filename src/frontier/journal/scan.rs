//! One pass over the end of the journal, before anything is changed.

use std::collections::VecDeque;
use std::io;
use std::path::Path;

use super::checkpoint::Checkpoint;
use super::folder::{self, FolderKind, JOURNAL};
use super::frame::Event;
use super::header::JournalMark;
use super::labels::Labels;
use super::reader::Reader;
use super::table_save::TableSave;
use crate::error::Result;
use crate::filter::Spec;
use crate::frontier::sink::{Attachment, AttachmentEnds, Sink};
use crate::normalize::KeyHistory;
use crate::policy::SeedHosts;
use crate::storage::block_file::{Blocks, damaged};
use crate::storage::segments::{SEGMENT_BYTES, SegmentReader, Segments};
use crate::{Dedup, Error};

#[derive(Default)]
pub(crate) struct JournalScan {
    /// As for an empty journal, if the folder has none that can be used.
    pub checkpoint: Checkpoint,
    pub(super) labels: Labels,
    /// The end of the frames that count.
    pub end: JournalMark,
    /// `None` if the journal has not begun.
    pub keys: Option<KeyHistory>,
    pub filter: Option<(Spec, Dedup)>,
    /// Whether a run has given it URLs.
    pub has_urls: bool,
    pub(super) attachment_ends: AttachmentEnds,
}

/// A frame whose attachments are not known to be on the disk.
struct UnconfirmedFrame {
    /// The journal's end before it.
    before: JournalMark,
    attachments: Vec<Attachment>,
}

impl JournalScan {
    /// Also adds the crawl's seeds to `seeds`, and gives the store's blocks of the checkpoint, or why there are none.
    pub fn take(
        state: &Path,
        kind: FolderKind,
        seeds: &SeedHosts,
        sink: &dyn Sink,
    ) -> Result<(Self, io::Result<Blocks>)> {
        if TableSave::exists(state) {
            return Err(Error::IsACatalog);
        }
        let segments = folder::journal_segments(state);
        let mut scan = Self::default();
        let stored = Checkpoint::read(state);
        let synced = stored.as_ref().map_or(0, |(checkpoint, _)| checkpoint.start.end);
        let blocks = stored.and_then(|(checkpoint, blocks)| scan.load(checkpoint, blocks, &segments));

        let mut reader = Reader::open(&segments)?;
        // A journal of two segments is checked whole, which takes no time to speak of.
        if scan.checkpoint.start.end > 2 * SEGMENT_BYTES {
            scan.skip_to_checkpoint(&mut reader, seeds)?;
        }
        for frame in scan.read_frames(&mut reader, synced, seeds)? {
            // A power cut can keep a frame and lose its attachments. The frame is then part of the torn tail.
            // A worker syncs them before it writes their frames, and nobody would fetch those pages again.
            if kind == FolderKind::Crawl && frame.attachments.iter().any(|attachment| sink.has_lost(*attachment)) {
                scan.end = frame.before;
                break;
            }
            scan.attachment_ends.advance(&frame.attachments);
        }
        if scan.keys.is_none() && !sink.is_empty() {
            return Err(Error::JournalMissing(state.join(JOURNAL)));
        }
        Ok((scan, blocks))
    }

    fn load(&mut self, checkpoint: Checkpoint, mut blocks: Blocks, segments: &Segments) -> io::Result<Blocks> {
        if !checkpoint.start.is_in(&mut SegmentReader::new(segments.clone())) {
            return Err(damaged("it is ahead of the journal"));
        }
        self.labels = blocks.next()?;
        self.checkpoint = checkpoint;
        Ok(blocks)
    }

    fn skip_to_checkpoint(&mut self, reader: &mut Reader, seeds: &SeedHosts) -> Result<()> {
        let Checkpoint { start, totals, .. } = &self.checkpoint;
        totals.add_seeds(reader, seeds)?;
        self.end = *start;
        self.keys = Some(totals.keys.clone());
        self.filter = Some((totals.spec, totals.dedup));
        self.has_urls = totals.counters.admitted() > 0;
        self.attachment_ends = totals.attachment_ends.clone();
        reader.seek(start.end)
    }

    /// Reads to the end of the journal, which was once on the disk up to `synced`.
    fn read_frames(
        &mut self,
        reader: &mut Reader,
        synced: u64,
        seeds: &SeedHosts,
    ) -> Result<VecDeque<UnconfirmedFrame>> {
        let mut unconfirmed = VecDeque::new();
        while let Some(raw) = reader.next()? {
            let event = raw.head()?.event;
            if !event.attachments().is_empty() {
                unconfirmed.push_back(UnconfirmedFrame { before: self.end, attachments: event.attachments().to_vec() });
            }
            let on_disk = synced.max(raw.vouches_for());
            while let Some(frame) = unconfirmed.pop_front_if(|frame| frame.before.end < on_disk) {
                self.attachment_ends.advance(&frame.attachments);
            }
            match event {
                Event::Begin(keys) => self.keys = Some(KeyHistory::new(keys)),
                Event::Rekeyed(keys) => self.keys.get_or_insert_default().advance(keys, false),
                Event::RekeyedInNewEra(keys) => self.keys.get_or_insert_default().advance(keys, true),
                Event::Filter(spec, dedup) => self.filter = Some((spec, dedup)),
                Event::Put { .. } => self.has_urls = true,
                Event::Table(_) => return Err(Error::IsACatalog),
                Event::Seeds { .. } => {
                    self.has_urls = true;
                    raw.frame()?.add_seeds(seeds);
                }
                _ => {}
            }
            self.end = raw.mark();
        }
        reader.check_tail(synced)?;
        Ok(unconfirmed)
    }
}
