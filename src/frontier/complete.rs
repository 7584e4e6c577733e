//! Completing: the ways in which a lease ends, and how each is counted.

use super::Core;
use super::batch::{Batch, LinkOptions};
use super::entry::{Entry, QueueId, Refusal, Ticket, Wait};
use super::put::Offer;
use super::sink::Record;
use super::step::{Action, Cause, Step};
use super::time::Time;
use crate::error::Result;
use crate::memory::{Label, Memory};
use crate::policy::Role;
use crate::stats::{Counter, Counts, Via};

/// A leased URL that has its outcome.
pub(crate) struct Finished {
    pub entry: Entry,
    /// What it leads to. The batch's counts also say how the URL ended.
    pub links: Batch,
    /// What its record will have as [`Record::digest`].
    pub digest: Option<u64>,
    /// If it is dead, why, in words.
    pub problem: String,
    /// It is a known page that counts as the same as before. Of its links only the new ones are counted.
    pub is_unchanged: bool,
}

impl Core {
    fn offer_of<'a>(&self, Finished { entry, links, is_unchanged, .. }: &'a Finished) -> Offer<'a> {
        let chain = if links.via == Via::Redirect { entry.next_chain(self.keys()) } else { Vec::new() };
        // A redirect has one link.
        let is_return = links.links.first().is_some_and(|target| chain.contains(&target.mark));
        // A known redirect would admit its target anew at each visit.
        let may_return = entry.ticket.known.is_none() || links.counts.takes_back_success();
        let cause = if *is_unchanged {
            Cause::Listed(links.via)
        } else if is_return && may_return {
            Cause::Return
        } else {
            Cause::Found(links.via)
        };
        Offer { batch: links, referrer: &entry.url, chain, cause }
    }

    /// Puts the links of `pages`, and completes each with a record.
    ///
    /// `make_record` gets a page's number in `pages`, the places of its new links in their batch, and the earlier pages.
    /// It is not called for a page whose lease is lost, or that has its record from an earlier lease. If it fails, drop
    /// the core unclosed.
    pub fn complete(
        &mut self,
        pages: &[Finished],
        now: Time,
        mut make_record: impl FnMut(usize, &[usize], &mut dyn Memory) -> Result<Record>,
    ) -> Result<()> {
        let still_leased: Vec<_> = (0..pages.len()).filter(|&number| self.is_leased(&pages[number].entry)).collect();
        // Marking takes a round trip in a job, so there the pages share one.
        let pages_per_round_trip = if self.store.ownership().is_some() { usize::MAX } else { 1 };
        for numbers in still_leased.chunks(pages_per_round_trip) {
            let offers: Vec<_> = numbers.iter().map(|&number| self.offer_of(&pages[number])).collect();
            let admitted = self.mark(&offers, now)?;
            for ((&number, offer), admitted) in numbers.iter().zip(&offers).zip(admitted) {
                let page = &pages[number];
                if !self.is_leased(&page.entry) {
                    continue;
                }
                let mut counts = completion_counts(page, offer.cause, admitted.places.len());
                let mut record = None;
                if let Some(recorded) = self.counts_of_earlier_record(page, &counts)? {
                    // The record stands, whatever the page has answered now. What it counted never reached the job.
                    let of_visit = counts.iter().filter(|(counter, _)| !counter.describes_record());
                    counts =
                        of_visit.chain(recorded.iter().filter(|(counter, _)| counter.describes_record())).collect();
                } else {
                    let is_copy = page.digest.is_some_and(|digest| self.memory().find(digest).is_some());
                    let made = make_record(number, &admitted.places, self.memory())?;
                    if page.entry.ticket.known.is_none() {
                        counts.add(Counter::DuplicateBodies, is_copy.into());
                        counts.add(Counter::DuplicatePages, made.findings.original.is_some().into());
                    }
                    record = Some(Record { digest: page.digest, ..made });
                }
                let action = Action::Complete { entry: &page.entry, record, problem: &page.problem };
                // A short frame then has to hold only one time.
                let visited_at = page.entry.ticket.known.as_ref().map(|known| known.visited_at);
                let time = visited_at.filter(|_| page.is_unchanged).unwrap_or(now);
                self.apply_ending(Step { action, admitted: admitted.candidates, counts, time })?;
            }
        }
        Ok(())
    }

    /// Only a worker can have a record of a page that is still pending.
    fn counts_of_earlier_record(&mut self, page: &Finished, counts: &Counts) -> Result<Option<Counts>> {
        let Some(job) = self.store.ownership_mut() else { return Ok(None) };
        job.counts_of_record(&page.entry, counts, page.digest)
    }

    /// Ends a lease without a request. `rule` says why, in words.
    pub fn refuse(&mut self, entry: &Entry, why: Refusal, rule: &str, now: Time) -> Result<()> {
        let counter = if why == Refusal::Blocked { Counter::Blocked } else { Counter::SetAside };
        let mut counts = Counts::from([(counter, 1)]);
        counts.add(Counter::SetAsideAsRepeat, (why == Refusal::Repeat).into());
        counts.add_pending(entry.ticket.band, -1);
        self.end_lease(entry, Step::new(Action::Refuse { entry, why, rule }, counts, now))
    }

    /// Counts a failed try. At `due`, which is at most minutes away, the URL is next in its queue.
    pub fn retry(&mut self, entry: &Entry, due: Time, now: Time) -> Result<()> {
        let ticket = Ticket { tries: entry.ticket.tries + 1, due, ..entry.ticket.clone() };
        let action = Action::Reschedule { entry, ticket, wait: Wait::AtFront };
        self.end_lease(entry, Step::new(action, [(Counter::Retries, 1)].into(), now))
    }

    /// Ends a lease, and lets the URL wait as if it were put anew with `options`.
    pub fn postpone(&mut self, entry: &Entry, options: LinkOptions, now: Time) -> Result<()> {
        let (wait, due) = if options.due > now { (Wait::InCalendar, options.due) } else { (Wait::InBand, Time::ZERO) };
        let band = options.band.unwrap_or(entry.ticket.band);
        let mut counts = Counts::default();
        counts.add_pending(entry.ticket.band, -1);
        counts.add_pending(band, 1);
        let ticket = Ticket { band, due, metadata: options.metadata, ..entry.ticket.clone() };
        self.end_lease(entry, Step::new(Action::Reschedule { entry, ticket, wait }, counts, now))
    }

    pub(super) fn end_lease(&mut self, entry: &Entry, step: Step) -> Result<()> {
        if self.is_leased(entry) { self.apply_ending(step) } else { Ok(()) }
    }

    /// Applies a step that ends a lease.
    fn apply_ending(&mut self, step: Step) -> Result<()> {
        if let Some(own_counts) = &mut self.own_counts {
            own_counts.apply(&step.all_counts().iter().filter(|&(_, change)| change > 0).collect());
        }
        self.store.apply(step)
    }

    /// Keeps the attachments of a response for `url` that completes no lease.
    pub fn attach(&mut self, url: &str, record: Record, now: Time) -> Result<()> {
        self.store.apply(Step::new(Action::Attach { url, record }, Counts::default(), now))
    }

    /// Keeps for `explain` and the stats that the origin whose root is `origin` gives no pages.
    pub fn note_outage(&mut self, origin: &str, problem: &str, now: Time) -> Result<()> {
        self.store.apply(Step::new(Action::NoteOutage { origin, problem }, [(Counter::Outages, 1)].into(), now))
    }

    /// As [`Self::note_outage`], for one that has been counted.
    pub fn repeat_outage(&mut self, origin: &str, problem: &str, now: Time) -> Result<()> {
        self.store.apply(Step::new(Action::NoteOutage { origin, problem }, Counts::default(), now))
    }

    /// Ends the outage of `origin`, if it has one.
    pub fn note_return(&mut self, origin: &str, now: Time) -> Result<()> {
        let is_down = self.store.journal().totals.troubles.unreachable_origins.contains_key(origin);
        // A worker's journal has no outages.
        if is_down || (self.is_shared() && self.counters().get(Counter::Outages) > 0) {
            self.store.apply(Step::new(Action::NoteReturn { origin }, Counts::default(), now))?;
        }
        Ok(())
    }

    /// The record of the first page that had `label`, if that was lately.
    pub fn record_with_label(&mut self, label: Label) -> Result<Option<Vec<u8>>> {
        let Some(position) = self.memory().find(label) else { return Ok(None) };
        self.store.journal().reader()?.record_at(position).map(Some)
    }

    /// The queue gets no turn before `until`, even after a kill or from another worker.
    pub fn pause(&mut self, queue: QueueId, until: Time, now: Time) -> Result<()> {
        self.schedule.pause(queue, until);
        let name = self.queue_name(queue).to_owned();
        self.store.apply(Step::new(Action::Pause { queue: &name, until }, Counts::default(), now))
    }
}

/// The counts for completing `page`, of whose links `new_links` have been admitted for `cause`.
fn completion_counts(Finished { entry, links, is_unchanged, .. }: &Finished, cause: Cause, new_links: usize) -> Counts {
    let mut counts = links.counts.clone();
    if matches!(cause, Cause::Found(_)) {
        links.count_as_duplicates(&mut counts);
    }
    counts.add_pending(entry.ticket.band, -1);
    counts.add(Counter::Due, -i64::from(entry.ticket.known.is_some()));
    // The target of a seed's redirect is a seed in its place.
    let has_successor = links.via == Via::Redirect && new_links > 0;
    if entry.ticket.class.role == Role::Seed && !counts.is_of_dead_page() && !has_successor && !is_unchanged {
        counts.add(Counter::SeedsReached, 1);
    }
    counts
}
