//! Reading a journal that may be in use. It takes no lock and changes nothing.

use std::ops::Range;
use std::path::{Path, PathBuf};

use foldhash::{HashMap, HashSet};

use super::checkpoint::Checkpoint;
use super::file::Subjects;
use super::folder::{self, FolderKind};
use super::frame::Event;
use super::header::JournalMark;
use super::reader::{RawFrame, Reader};
use super::table_save::{TableSave, replay_catalog};
use super::totals::Totals;
use crate::Error;
use crate::error::Result;
use crate::frontier::run_rules::RunRules;
use crate::frontier::sink::Attachment;
use crate::frontier::time::Time;
use crate::normalize::Fingerprint;
use crate::stats::{Counters, Counts};
use crate::storage::segments::{SegmentReader, Segments};

/// A journal as it stood at one moment.
pub(crate) struct JournalView {
    pub state: PathBuf,
    pub(in crate::frontier) totals: Totals,
    pub(in crate::frontier) segments: Segments,
    /// It is 0 for a catalog, whose frames tell nothing but its totals.
    pub(in crate::frontier) end: u64,
}

/// What completing a URL has left.
pub(crate) struct StoredRecord<'a> {
    /// The position of its frame.
    pub position: u64,
    pub time: Time,
    pub url: &'a str,
    pub bytes: &'a [u8],
    /// Whether it is the first record of its page.
    pub is_first: bool,
    /// They tell how it ended.
    pub counts: &'a Counts,
    pub attachments: &'a [Attachment],
    /// The position of the first record with the same content, if that is another.
    pub original: Option<u64>,
}

/// The records of a journal that still count.
pub(crate) struct Records<'a> {
    pub journal: &'a JournalView,
    /// The rules of every run, the first run's first.
    pub runs: Vec<RunRules>,
    /// Where the last run began. A refresh that was killed or interrupted counts as part of the run after it.
    pub last_run_start: u64,
    undone: HashSet<u64>,
    /// By the hash of its URL, the position of the latest record of each page that has changed.
    latest: HashMap<Fingerprint, u64>,
}

impl JournalView {
    fn open(state: &Path, kind: FolderKind) -> Result<Self> {
        let segments = folder::journal_segments(state);
        let is_crawl = folder::holds(state, kind)?;
        if is_crawl && TableSave::exists(state) {
            let totals = replay_catalog(state, |_| Ok(()), |(), _| Ok(()))?.totals;
            return Ok(Self { state: state.to_owned(), totals, segments, end: 0 });
        } else if !is_crawl || !segments.exists() {
            return Err(Error::NoCrawl(state.to_owned()));
        }
        let Checkpoint { start, mut totals, .. } = match Checkpoint::read(state) {
            Ok((checkpoint, _)) if checkpoint.start.is_in(&mut SegmentReader::new(segments.clone())) => checkpoint,
            _ => Checkpoint::default(),
        };
        let mut reader = Reader::open(&segments)?;
        reader.seek(start.end)?;
        while let Some(raw) = reader.next()? {
            totals.apply(raw.position, &raw.frame()?);
        }
        let end = if totals.counters.is_of_catalog() { 0 } else { reader.position() };
        reader.check_tail(0)?;
        Ok(Self { state: state.to_owned(), totals, segments, end })
    }

    pub fn of_crawl(state: &Path) -> Result<Self> {
        Self::open(state, FolderKind::Crawl)
    }

    /// The journal of one worker of a job, which has its pages and nothing else.
    pub fn of_worker(state: &Path) -> Result<Self> {
        Self::open(state, FolderKind::Worker)
    }

    pub(in crate::frontier) fn reader(&self) -> Result<Reader> {
        if self.end == 0 {
            Reader::new(SegmentReader::new(self.segments.clone()), &self.segments)
        } else {
            Reader::open(&self.segments)
        }
    }

    pub(in crate::frontier) fn has(&self, mark: JournalMark) -> bool {
        mark.is_in(&mut SegmentReader::new(self.segments.clone()))
    }

    /// Visits every frame.
    pub(in crate::frontier) fn scan<E: From<Error>>(
        &self,
        visit: impl FnMut(RawFrame) -> Result<(), E>,
    ) -> Result<(), E> {
        self.scan_within(0..self.end, visit)
    }

    pub(in crate::frontier) fn scan_within<E: From<Error>>(
        &self,
        positions: Range<u64>,
        visit: impl FnMut(RawFrame) -> Result<(), E>,
    ) -> Result<(), E> {
        self.reader()?.visit(positions, visit)
    }

    pub fn counters(&self) -> &Counters {
        &self.totals.counters
    }

    /// It gives the URL of the record at a position.
    pub fn subjects(&self) -> Subjects {
        Subjects::new(&self.segments)
    }

    /// It gives the record at a position.
    pub fn record_reader(&self) -> Result<impl FnMut(u64) -> Result<Vec<u8>> + use<>> {
        let mut reader = self.reader()?;
        Ok(move |position| reader.record_at(position))
    }

    /// It takes a pass over the journal, since only the end can tell which records count.
    pub fn records(&self) -> Result<Records<'_>> {
        let mut records = Records {
            journal: self,
            runs: Vec::new(),
            last_run_start: 0,
            undone: HashSet::default(),
            latest: HashMap::default(),
        };
        let mut is_in_refresh = false;
        self.scan(|raw| {
            let head = raw.head()?;
            match head.event {
                Event::Start(rules) => {
                    if !is_in_refresh {
                        records.last_run_start = raw.position;
                    }
                    is_in_refresh = rules.intervals.is_some();
                    records.runs.push(rules);
                }
                Event::End => is_in_refresh = false,
                Event::Completed { ticket, record, .. } if ticket.known.is_some() && !record.is_empty() => {
                    records.latest.insert(Fingerprint::of(head.url.as_bytes()), raw.position);
                }
                event => records.undone.extend(event.undone_record()),
            }
            Ok::<_, Error>(())
        })?;
        Ok(records)
    }
}

impl Records<'_> {
    /// What the last run has added to the counters.
    pub fn counters_of_last_run(&self) -> Result<Counters> {
        let mut counters = Counters::default();
        self.journal.scan_within(self.last_run_start..self.journal.end, |raw| {
            counters.apply(&raw.head()?.counts);
            Ok::<_, Error>(())
        })?;
        Ok(counters)
    }

    /// Visits each page's latest record.
    pub fn visit<E: From<Error>>(&self, mut visit: impl FnMut(StoredRecord) -> Result<(), E>) -> Result<(), E> {
        self.visit_all_from(0, |record| {
            let latest =
                if self.latest.is_empty() { None } else { self.latest.get(&Fingerprint::of(record.url.as_bytes())) };
            if latest.is_some_and(|&latest| latest > record.position) { Ok(()) } else { visit(record) }
        })
    }

    /// Visits the records from the position `start` on, even those that a later one has replaced.
    pub fn visit_all_from<E: From<Error>>(
        &self,
        start: u64,
        mut visit: impl FnMut(StoredRecord) -> Result<(), E>,
    ) -> Result<(), E> {
        self.journal.scan_within(start..self.journal.end, |raw| {
            let head = raw.head()?;
            match &head.event {
                Event::Completed { ticket, record, attachments, findings, .. }
                    if !record.is_empty() && !self.undone.contains(&raw.position) =>
                {
                    visit(StoredRecord {
                        position: raw.position,
                        time: head.time,
                        url: head.url,
                        bytes: record,
                        is_first: ticket.known.is_none(),
                        counts: &head.counts,
                        attachments,
                        original: findings.original,
                    })
                }
                _ => Ok(()),
            }
        })
    }
}
