//! The journal's records, as a sink reads them at the start of a run.

use std::time::SystemTime;

use foldhash::HashSet;

use super::file::JournalFile;
use super::frame::Event;
use super::totals::Totals;
use crate::error::Result;
use crate::frontier::sink::{RecordHistory, Since};

/// What was found before this run changed anything.
pub(super) struct JournalHistory {
    pub checkpoint_position: u64,
    pub bookmark: Vec<u8>,
    pub modified: Option<SystemTime>,
}

pub(super) struct JournalRecords<'a> {
    found: &'a JournalHistory,
    journal: &'a JournalFile,
    totals: &'a Totals,
}

impl JournalHistory {
    pub fn of<'a>(&'a self, journal: &'a JournalFile, totals: &'a Totals) -> JournalRecords<'a> {
        JournalRecords { found: self, journal, totals }
    }
}

impl JournalRecords<'_> {
    fn visit_events(&self, since: Since, mut visit: impl FnMut(u64, Event) -> Result<()>) -> Result<()> {
        let start = if since == Since::Bookmark { self.found.checkpoint_position } else { 0 };
        self.journal.reader()?.visit(start..self.journal.end().end, |raw| visit(raw.position, raw.head()?.event))
    }
}

impl RecordHistory for JournalRecords<'_> {
    fn bookmark(&self) -> Option<&[u8]> {
        let is_outdated = self.totals.last_undoing.is_some_and(|position| position >= self.found.checkpoint_position);
        if is_outdated || self.found.bookmark.is_empty() { None } else { Some(&self.found.bookmark) }
    }

    fn modified(&self) -> Option<SystemTime> {
        self.found.modified
    }

    fn has_undone_records(&self) -> bool {
        self.totals.last_undoing.is_some()
    }

    fn contains(&self, since: Since, wanted: &[u8]) -> Result<bool> {
        let mut is_found = false;
        self.visit_events(since, |_, event| {
            is_found |= matches!(event, Event::Completed { record, .. } if record == wanted);
            Ok(())
        })?;
        Ok(is_found)
    }

    fn visit(&self, since: Since, visit: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let mut undone = HashSet::default();
        if since == Since::Beginning && self.has_undone_records() {
            self.visit_events(since, |_, event| {
                undone.extend(event.undone_record());
                Ok(())
            })?;
        }
        self.visit_events(since, |position, event| match event {
            Event::Completed { record, .. } if !record.is_empty() && !undone.contains(&position) => visit(record),
            _ => Ok(()),
        })
    }
}
