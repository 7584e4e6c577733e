//! The frames that take URLs onto waiting lists and off them.

use indexmap::IndexMap;

use super::DiskStore;
use crate::error::Result;
use crate::frontier::adoption::{AdoptedPage, Cursor};
use crate::frontier::entry::{Entry, queue_name};
use crate::frontier::journal::frame::{Event, Released, Unchanged};
use crate::frontier::step::{Action, Step};
use crate::frontier::waiting::{List, Waiting};
use crate::stats::{Counter, Counts};

/// A cursor that has passed no page is journaled only once it has moved this far. Until then a run reads that part again.
const UNJOURNALED_CURSOR_BYTES: u64 = 1 << 20;
/// Shrinking the database reads part of it. That is done for a small one, and where the run has done as much work itself.
const SMALL_DATABASE_BYTES: u64 = 64 << 20;
const DATABASE_BYTES_PER_RELEASE: u64 = 4 << 10;
const SMALL_TABLE_BYTES: u64 = 16 << 20;

impl DiskStore {
    /// The subject and the event of the short frame for `step`, if it can have one.
    pub(super) fn as_unchanged<'a>(&self, step: &Step<'a>) -> Option<(&'a str, Event<'a>)> {
        let Action::Complete { entry: Entry { url, ticket }, record: Some(record), .. } = &step.action else {
            return None;
        };
        let after = ticket.known.as_ref().filter(|_| record.bytes.is_empty() && step.admitted.is_empty())?;
        let queue = self.pending.queues.find(queue_name(url))?;
        let leased = self.pending.queues.front.leased_ticket(queue, ticket.id)?;
        let before = leased.known.as_ref().filter(|_| leased.depth == ticket.depth)?;
        let mut change = Unchanged::new(ticket, before, after, &record.attachments, step.time);
        change.key = Some(self.journal.totals.keys.current.fingerprint(url));
        Some((queue_name(url), Event::Unchanged(change)))
    }

    pub(super) fn record_adoption(&mut self, pages: &[AdoptedPage], cursor: Cursor) -> Result<()> {
        self.cursor = cursor;
        if pages.is_empty() && cursor.position < self.journal.totals.cursor.position + UNJOURNALED_CURSOR_BYTES {
            return Ok(());
        }
        self.record_event("", Event::Adopted { cursor, pages: pages.to_vec() }, Counts::default())
    }

    /// `urls` are all known pages, or all ended URLs. See [`Action::Wake`].
    pub(super) fn record_waking(&mut self, urls: &[Waiting], are_first: bool) -> Result<()> {
        if matches!(urls.first(), Some(Waiting { list: List::Known(_), .. })) {
            self.record_woken_pages(urls, are_first)?;
        } else {
            for url in urls {
                let had_record = url.outcome.get(Counter::Fetched) + url.outcome.get(Counter::Failed) > 0;
                let event = Event::Requeued { ticket: url.entry.ticket.clone(), undoes: url.id, had_record };
                self.record_event(&url.entry.url, event, url.counts_of_waking())?;
            }
        }
        self.write_journal()
    }

    fn record_woken_pages(&mut self, pages: &[Waiting], are_first: bool) -> Result<()> {
        self.woken_pages += pages.len() as u64;
        let mut counts = Counts::default();
        for page in pages {
            counts.add_all(&page.counts_of_waking());
        }
        if !are_first {
            let entries = pages.iter().map(|page| page.entry.clone()).collect();
            return self.record_event("", Event::BroughtForward(entries), counts);
        }
        let mut released = Vec::new();
        let mut gains = IndexMap::<_, u32, foldhash::fast::RandomState>::default();
        for Waiting { entry: Entry { url, ticket }, .. } in pages {
            let group = ticket.known.as_ref().map(|known| known.group);
            released.extend(group.map(|group| Released { id: ticket.id, group, band: ticket.band }));
            *gains.entry(queue_name(url)).or_default() += 1;
        }
        self.record_event("", Event::Released { pages: released, gains: gains.into_iter().collect() }, counts)
    }

    /// Leaves the lists of a small crawl without the rows that this run has deleted. A large one has merged meanwhile.
    pub(super) fn compact_lists(&mut self) -> Result<()> {
        if self.woken_pages == 0 || self.pending.lists.table.file_bytes() > SMALL_TABLE_BYTES {
            return Ok(());
        }
        self.with_pending(|pending| pending.lists.table.compact())
    }

    /// A refresh moves each page through a band, and leaves its chunks behind. Call it last of all.
    pub(super) fn shrink_after_refresh(&mut self) -> Result<()> {
        let most_bytes = SMALL_DATABASE_BYTES.max(self.woken_pages * DATABASE_BYTES_PER_RELEASE);
        if self.journal.totals.last_run.intervals.is_none() || self.pending.chunks.database.file_bytes()? > most_bytes {
            return Ok(());
        }
        self.pending.chunks.database.shrink()
    }
}
