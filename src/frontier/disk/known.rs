//! The frames for known pages.

use indexmap::IndexMap;

use super::DiskStore;
use crate::error::Result;
use crate::frontier::entry::{Entry, queue_name};
use crate::frontier::journal::frame::{Event, Released, Unchanged};
use crate::frontier::known::{AdoptedPage, Cursor, release_counts};
use crate::frontier::step::{Action, Step};
use crate::stats::Counts;

/// A cursor that has passed no page is journaled only once it has moved this far. Until then a run reads that part again.
const UNJOURNALED_CURSOR_BYTES: u64 = 1 << 20;
/// Shrinking the database reads part of it. That is done for a small one, and where the run has done as much work itself.
const SMALL_DATABASE_BYTES: u64 = 64 << 20;
const DATABASE_BYTES_PER_RELEASE: u64 = 4 << 10;

impl DiskStore {
    /// The subject and the event of the short frame for `step`, if it can have one.
    pub(super) fn as_unchanged<'a>(&self, step: &Step<'a>) -> Option<(&'a str, Event<'a>)> {
        let Action::Complete { entry: Entry { url, ticket }, record: Some(record), .. } = &step.action else {
            return None;
        };
        let after = ticket.known.as_ref().filter(|_| record.bytes.is_empty() && step.admitted.is_empty())?;
        let before =
            self.pending.front.leased_ticket(self.pending.find_queue(queue_name(url))?, ticket.id)?.known.as_ref()?;
        let mut change = Unchanged::new(ticket, before, after, &record.attachments, step.time);
        change.key = Some(self.journal.totals.keys.current.fingerprint(url));
        Some((queue_name(url), Event::Unchanged(change)))
    }

    pub(super) fn record_adoption(&mut self, pages: Vec<AdoptedPage>, cursor: Cursor) -> Result<()> {
        self.cursor = cursor;
        if pages.is_empty() && cursor.position < self.journal.totals.cursor.position + UNJOURNALED_CURSOR_BYTES {
            return Ok(());
        }
        self.record_event("", Event::Adopted { cursor, pages }, Counts::default())
    }

    pub(super) fn record_release(&mut self, pages: &[Entry]) -> Result<()> {
        self.released_pages += pages.len() as u64;
        let mut released = Vec::new();
        let mut gains = IndexMap::<_, u32, foldhash::fast::RandomState>::default();
        for Entry { url, ticket } in pages {
            released.extend(ticket.known.iter().map(|known| Released {
                id: ticket.id,
                group: known.group,
                band: ticket.band,
            }));
            *gains.entry(queue_name(url)).or_default() += 1;
        }
        self.record_event(
            "",
            Event::Released { pages: released, gains: gains.into_iter().collect() },
            release_counts(pages),
        )
    }

    /// A refresh moves each page through two lists, and leaves their chunks behind. Call it last of all.
    pub(super) fn shrink_after_refresh(&mut self) -> Result<()> {
        let most_bytes = SMALL_DATABASE_BYTES.max(self.released_pages * DATABASE_BYTES_PER_RELEASE);
        if self.journal.totals.last_run.intervals.is_none() || self.pending.database().file_bytes()? > most_bytes {
            return Ok(());
        }
        self.pending.database_mut().shrink()
    }
}
