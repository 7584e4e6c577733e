//! Known pages: those that have a record, and wait to be fetched again.
//!
//! A crawl that never asks for a page again keeps nothing for them but its journal. A run that does *adopts* them: it
//! reads the journal on from a cursor, and puts each page that it finds on the waiting list of a group. From there it is
//! woken, and is then pending like any URL. Completing it puts it into a group again.
//!
//! So a page that has a record is in exactly one place: after the cursor, in a group, or pending.

use std::cell::RefCell;

use foldhash::HashSet;

use super::Core;
use super::adoption::{AdoptedPage, PAGES_PER_STEP};
use super::entry::{Entry, Group, Known, Referrer, Ticket};
use super::journal::frame::{Event, Frame};
use super::journal::lastmod::LastmodTrust;
use super::run_rules::RunRules;
use super::sink::{Attachment, Record};
use super::step::{Action, Step};
use super::time::Time;
use super::waiting::Ending;
use crate::error::Result;
use crate::stats::{Counter, Counts};

/// The most frames that one call reads.
const FRAMES_PER_CALL: usize = 16 * PAGES_PER_STEP;

/// A page's first record.
pub(crate) struct FirstRecord<'a> {
    pub bytes: &'a [u8],
    pub ticket: &'a Ticket,
    pub counts: &'a Counts,
    pub attachments: &'a [Attachment],
    pub time: Time,
    /// The settings of the run that made it.
    pub run: &'a RunRules,
    /// Reads the record of the first page with the same content, if that is another.
    pub original: &'a dyn Fn() -> Option<Vec<u8>>,
}

/// What the caller makes of a first record.
pub(crate) struct Adoption {
    pub group: Group,
    pub memo: Vec<u8>,
    pub referrer: Option<String>,
}

impl Core {
    /// When the refresh began. In a job, that is when the first of the running workers joined, unless that `is_continuous`.
    pub fn began(&mut self, is_continuous: bool) -> Result<Time> {
        self.store.ownership_mut().map_or(Ok(Time::now()), |job| job.began(is_continuous))
    }

    /// Adopts some of the pages that this folder had recorded by `until`, and tells whether more are left.
    /// Where the clock has been put back, the journal's times say nothing of what follows, so pages are adopted anyway.
    /// Call it after [`Self::commit`].
    pub fn adopt(&mut self, until: Time, adoption_of: impl Fn(&FirstRecord) -> Option<Adoption>) -> Result<bool> {
        let start = self.store.cursor()?;
        if start.position == self.store.journal().file.end().end {
            return Ok(false);
        }
        let mut reader = self.store.journal().reader()?;
        let originals = RefCell::new(self.store.journal().reader()?);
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

        let clock_put_back_at = self.store.journal().totals.clock_put_back_at;
        let now = Time::now();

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
                Event::Completed { ticket, record, attachments, findings, .. }
                    if ticket.known.is_none() && !is_undone(position) =>
                {
                    if head.time > until && head.time <= now && position >= clock_put_back_at {
                        break;
                    }
                    let first = FirstRecord {
                        bytes: record,
                        ticket,
                        counts: &head.counts,
                        attachments,
                        time: head.time,
                        run: &run,
                        original: &|| originals.borrow_mut().record_at(findings.original?).ok(),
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
            self.store.apply(Step::new(Action::Adopt { pages: &pages, cursor }, Counts::default(), now))?;
        }
        Ok(has_more)
    }

    /// What this folder's runs have last given to [`Self::set_note`].
    pub fn note(&mut self) -> Result<Option<Vec<u8>>> {
        self.store.note()
    }

    /// Keeps opaque bytes about the known pages. If the store loses a step, it loses the later notes too.
    pub fn set_note(&mut self, note: &[u8]) -> Result<()> {
        self.store.apply(Step::new(Action::Note(note), Counts::default(), Time::now()))
    }

    /// The settings of this folder's last run that did anything.
    pub fn last_run(&mut self) -> Option<RunRules> {
        let totals = &self.store.journal().totals;
        (totals.timeline.runs > 0).then(|| totals.last_run.clone())
    }

    /// Ends the lease of a known page without a request. It joins the group that `entry` names.
    pub fn return_to_group(&mut self, entry: &Entry, mut counts: Counts, now: Time) -> Result<()> {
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
    // It tells a page from an earlier redirect of the same URL.
    ticket.chain.clone_from(&first.ticket.chain);
    let listed = Ending::wakeable(ticket.class.role, first.counts).map(|ending| (ending, position));
    AdoptedPage { entry: Entry { url: url.to_owned(), ticket }, listed }
}
