//! Known pages: those that have a record, and wait to be fetched again.
//!
//! A crawl that never refreshes keeps nothing for them but its journal. A run that does *adopts* them: it reads the
//! journal on from a cursor, and puts each page that it finds into a group. The pages of a group that are due are
//! *released* into their bands, and are then pending like any URL. Completing one puts it into a group again.
//!
//! So a page that has a record is in exactly one place: after the cursor, in a group, or pending.

use foldhash::HashSet;
use serde::{Deserialize, Serialize};

use super::Core;
use super::ended::EndedList;
use super::entry::{Entry, Group, Known, Referrer, Ticket, queue_name};
use super::journal::frame::{Event, Frame};
use super::run_rules::RunRules;
use super::sink::{Attachment, Record};
use super::step::{Action, Step};
use super::time::Time;
use crate::error::Result;
use crate::learn::LastmodTrust;
use crate::policy::Band;
use crate::stats::{Counter, Counts};

/// The most pages in one step, and the most frames that one call reads.
pub(super) const PAGES_PER_STEP: usize = if cfg!(test) { 3 } else { 2048 };
const FRAMES_PER_CALL: usize = 16 * PAGES_PER_STEP;

/// How far a journal's pages have been adopted. The order of the fields is a stored format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Cursor {
    pub position: u64,
    /// The position of the first frame of the run that wrote there.
    pub run_start: Option<u64>,
}

/// A page's first record.
pub(crate) struct FirstRecord<'a> {
    pub bytes: &'a [u8],
    pub ticket: &'a Ticket,
    pub counts: &'a Counts,
    pub attachments: &'a [Attachment],
    pub time: Time,
    /// The settings of the run that made it.
    pub run: &'a RunRules,
}

/// What the caller makes of a first record.
pub(crate) struct Adoption {
    pub group: Group,
    pub memo: Vec<u8>,
    pub referrer: Option<String>,
}

/// The order of the fields is a stored format.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct AdoptedPage {
    pub entry: Entry,
    /// The list that it has ended on, if any, with the position of its frame. It no longer returns from there.
    pub listed: Option<(EndedList, u64)>,
}

/// The changes to the counters when known `pages` join their bands.
pub(super) fn release_counts(pages: &[Entry]) -> Counts {
    let mut counts = Counts::from([(Counter::Due, pages.len() as i64)]);
    for page in pages {
        counts.add_pending(page.ticket.band, 1);
    }
    counts
}

impl Core {
    /// When the refresh began. In a job, that is when the first of the running workers joined, unless that `is_continuous`.
    pub fn began(&mut self, is_continuous: bool) -> Result<Time> {
        self.store.began(is_continuous)
    }

    /// Adopts some of the pages that this folder had recorded by `until`, and tells whether more are left.
    /// Call it after [`Self::commit`].
    pub fn adopt(&mut self, until: Time, adoption_of: impl Fn(&FirstRecord) -> Option<Adoption>) -> Result<bool> {
        let start = self.store.cursor()?;
        if start.position == self.store.journal().file.end().end {
            return Ok(false);
        }
        let mut reader = self.store.journal().reader()?;
        let mut run = RunRules::default();
        if let Some(position) = start.run_start
            && let Event::Start(rules) = reader.frame_at(position)?.head()?.event
        {
            run = rules;
        }
        if self.undone_records.is_none() {
            self.undone_records = Some(self.store.journal().records_undone_since(start.position)?);
        }
        let is_undone =
            |position| self.undone_records.as_ref().is_some_and(|undone: &HashSet<u64>| undone.contains(&position));

        let mut cursor = start;
        let mut pages = Vec::new();
        let mut frames = 0;
        reader.seek(start.position)?;
        while pages.len() < PAGES_PER_STEP
            && frames < FRAMES_PER_CALL
            && let Some(raw) = reader.next()?
        {
            let (position, head) = (raw.position, raw.head()?);
            match &head.event {
                Event::Start(rules) => {
                    run = rules.clone();
                    cursor.run_start = Some(position);
                }
                Event::Completed { ticket, record, attachments, .. }
                    if ticket.known.is_none() && !is_undone(position) =>
                {
                    if head.time > until {
                        break;
                    }
                    let first = FirstRecord {
                        bytes: record,
                        ticket,
                        counts: &head.counts,
                        attachments,
                        time: head.time,
                        run: &run,
                    };
                    pages
                        .extend(adoption_of(&first).map(|adoption| adopted_page(head.url, position, &first, adoption)));
                }
                _ => {}
            }
            cursor.position = reader.position();
            frames += 1;
        }
        let has_more = pages.len() == PAGES_PER_STEP || frames == FRAMES_PER_CALL;
        if cursor != start {
            self.store.adopt(pages, cursor)?;
        }
        Ok(has_more)
    }

    /// The groups that have pages.
    pub fn groups(&mut self) -> Result<Vec<Group>> {
        self.store.groups()
    }

    /// False for the moments in which the store is being saved.
    pub fn may_release(&self) -> bool {
        self.store.may_release()
    }

    /// Releases some of the pages that were visited by the time beside their group, the longest overdue first.
    /// False if there were none.
    pub fn release_due(&mut self, until: &[(Group, Time)]) -> Result<bool> {
        let mut pages = self.store.next_due_pages(until, PAGES_PER_STEP)?;
        if pages.is_empty() {
            return Ok(false);
        }
        for page in &mut pages {
            page.ticket.band = self.band_of_known(&page.url);
        }
        self.store.release_due(pages)?;
        Ok(true)
    }

    /// Looks at all known pages, and releases those that are wanted, each with `metadata`.
    pub fn bring_forward(&mut self, metadata: &[u8], mut is_wanted: impl FnMut(&str, &Known) -> bool) -> Result<()> {
        let mut pages = Vec::<Entry>::new();
        self.store.visit_known(&mut |page| {
            if page.ticket.known.as_ref().is_some_and(|known| is_wanted(&page.url, known)) {
                pages.push(page);
            }
        })?;
        pages.sort_by(|one, other| (&one.url, one.ticket.id).cmp(&(&other.url, other.ticket.id)));
        pages.dedup();
        while !pages.is_empty() {
            let mut some = pages.split_off(pages.len().saturating_sub(PAGES_PER_STEP));
            for page in &mut some {
                page.ticket.band = self.band_of_known(&page.url);
                page.ticket.metadata = metadata.to_vec();
            }
            self.store.release_early(some)?;
        }
        Ok(())
    }

    /// A host's budget counts only first visits. Its known pages go first, so that they pass the URLs which it holds back.
    fn band_of_known(&mut self, url: &str) -> Band {
        let queue = self.queue_id(queue_name(url));
        if self.schedule.max_pages(queue).is_some() { Band::Preferred } else { self.band_of(url) }
    }

    /// Ends the lease of a known page without a request. It joins the group that `entry` names.
    pub fn pass_over(&mut self, entry: &Entry, mut counts: Counts, now: Time) -> Result<()> {
        counts.add(Counter::Due, -1);
        counts.add_pending(entry.ticket.band, -1);
        let action = Action::Complete { entry, record: Some(Record::default()), problem: "" };
        self.end_lease(entry, Step::new(action, counts, now))
    }

    /// In a job, each worker has its own.
    pub fn lastmod_trust(&mut self, host: &str) -> LastmodTrust {
        self.store.journal().totals.lastmod.get(host).copied().unwrap_or_default()
    }

    /// A page of `host` has been fetched early because of its `lastmod`.
    pub fn note_lastmod(&mut self, host: &str, was_true: bool, now: Time) {
        self.store.journal().append(&Frame::new(host, now, Event::LastmodTried { was_true }, Counts::default()));
    }

    /// Tells a run that has ended from one that was killed or interrupted.
    pub fn note_end_of_run(&mut self, now: Time) {
        self.store.journal().append(&Frame::new("", now, Event::End, Counts::default()));
    }
}

fn adopted_page(
    url: &str,
    position: u64,
    first: &FirstRecord,
    Adoption { group, memo, referrer }: Adoption,
) -> AdoptedPage {
    let mut ticket = first.ticket.clone().between_visits();
    ticket.known = Some(Box::new(Known { group, visited_at: first.time, first_id: ticket.id, memo }));
    // A worker's journal has referrers only in its records.
    if ticket.referrer.frame().is_none() {
        ticket.referrer = Referrer::Url(referrer.unwrap_or_default());
    }
    let list = EndedList::of(ticket.class.role, first.counts).filter(|list| EndedList::RETURNING.contains(list));
    AdoptedPage { entry: Entry { url: url.to_owned(), ticket }, listed: list.map(|list| (list, position)) }
}
