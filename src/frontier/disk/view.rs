//! Reading a state folder, which may be in use.

use std::path::Path;
use std::time::Duration;

use foldhash::{HashMap, HashSet};

use super::catalog::CatalogRows;
use super::index;
use super::pending::checkpoint::read_facts;
use super::snapshot::Snapshot;
use crate::Error;
use crate::error::{IoContext, Result};
use crate::filter::{Bloom, Layout};
use crate::frontier::catalog::CatalogReader;
use crate::frontier::entry::{Entry, Refusal, Ticket, Wait};
use crate::frontier::facts::QueueFacts;
use crate::frontier::journal::checkpoint::Checkpoint;
use crate::frontier::journal::folder::{self, SNAPSHOT};
use crate::frontier::journal::frame::{Event, Frame, Head};
use crate::frontier::run_rules::RunRules;
use crate::frontier::time::Time;
use crate::frontier::view::{
    Admission, DeadUrl, Evidence, FilterRate, Highlights, JournalView, ListedUrl, Outage, Turn, UrlState, Urls, View,
    VisitResult,
};
use crate::normalize::{Fingerprint, KeyRules};
use crate::policy::{Band, Order, Role, SeedHosts};
use crate::stats::{Counter, Counters, RefreshStats, Stats, Timeline};

/// A longer chain of referrers is cut.
const MAX_REFERRERS: usize = 10_000;

pub(crate) struct FolderView {
    journal: JournalView,
}

/// A bit for each ticket id. On disk they count up from 0.
#[derive(Default)]
struct TicketSet(Vec<u64>);

impl TicketSet {
    fn insert(&mut self, id: u64) {
        let word = (id / 64) as usize;
        self.0.resize(self.0.len().max(word + 1), 0);
        self.0[word] |= 1 << (id % 64);
    }

    fn remove(&mut self, id: u64) {
        if let Some(word) = self.0.get_mut((id / 64) as usize) {
            *word &= !(1 << (id % 64));
        }
    }

    fn contains(&self, id: u64) -> bool {
        self.0.get((id / 64) as usize).is_some_and(|word| word >> (id % 64) & 1 == 1)
    }
}

/// Applies to `admissions` the frames for known pages that have no URL as their subject. On disk a page keeps its id.
fn follow_known_pages(admissions: &mut [(u64, Admission)], head: &Head) {
    for (referrer_frame, admission) in admissions {
        match (&head.event, &mut admission.known) {
            (Event::Adopted { pages, .. }, None) => {
                let is_it =
                    |page: &&Entry| page.url == admission.url && page.ticket.referrer.frame() == Some(*referrer_frame);
                let adopted = pages.iter().map(|page| &page.entry).find(is_it);
                admission.known = adopted.and_then(|page| page.ticket.known.as_deref().cloned());
            }
            (Event::Unchanged(change), Some(known)) if change.id == known.first_id => change.apply_to(known, head.time),
            _ => {}
        }
    }
}

impl FolderView {
    pub fn open(state: &Path) -> Result<Self> {
        Ok(Self { journal: JournalView::of_crawl(state)? })
    }

    /// Visits the frames that admit `key` or are about it, and some others.
    fn scan_around(&self, key: Fingerprint, mut visit: impl FnMut(u64, Frame)) -> Result<()> {
        for stretch in index::stretches(&self.journal, key) {
            self.journal.scan_within(stretch, |raw| {
                visit(raw.position, raw.frame()?);
                Ok::<_, Error>(())
            })?;
        }
        Ok(())
    }

    /// Where the checkpoint began, and its queues.
    fn saved_queues(&self) -> Option<(u64, HashMap<Box<str>, QueueFacts>)> {
        let (Checkpoint { start, .. }, mut blocks) = Checkpoint::read(&self.journal.state).ok()?;
        // The labels.
        blocks.skip().ok()?;
        let mut queues = HashMap::default();
        read_facts(&mut blocks, |name, facts| _ = queues.insert(name, facts)).ok()?;
        if self.journal.has(start) { Some((start.end, queues)) } else { None }
    }

    fn referrers(&self, first_frame: u64) -> Result<Vec<String>> {
        let mut reader = self.journal.reader()?;
        let mut referrers = Vec::new();
        let mut next = Some(first_frame);
        while let Some(position) = next
            && referrers.len() < MAX_REFERRERS
        {
            let head = reader.frame_at(position)?.head()?;
            if !head.url.is_empty() {
                referrers.push(head.url.to_owned());
            }
            next = head.event.referrer_frame();
        }
        Ok(referrers)
    }

    /// The state of a URL that the frame at `position` has made pending.
    fn pending_state(&self, url: &str, ticket: &Ticket, wait: Wait, position: u64, order: &Order) -> UrlState {
        let is_sorted_since =
            wait == Wait::InBand && ticket.band != Band::Last && position < self.journal.totals.ordered_at;
        let band = if is_sorted_since { order.band_of(url) } else { ticket.band };
        UrlState::Pending { band, due: ticket.due, tries: ticket.tries }
    }

    /// The tickets that the list of `urls` leaves out.
    fn left_out(&self, urls: Urls) -> Result<TicketSet> {
        let mut tickets = TicketSet::default();
        if urls == Urls::Seen && self.counters().get(Counter::OtherMarks) == 0 {
            return Ok(tickets);
        }
        self.journal.scan(|raw| {
            match raw.head()?.event {
                Event::Refused { ticket, why: Refusal::Superseded, .. } => tickets.insert(ticket.id),
                Event::Completed { ticket, .. } | Event::Refused { ticket, .. } if urls == Urls::Pending => {
                    tickets.insert(ticket.id);
                }
                _ if urls == Urls::Seen => {}
                Event::Unchanged(page) => tickets.insert(page.id),
                Event::Released { pages, .. } => pages.iter().for_each(|page| tickets.remove(page.id)),
                Event::BroughtForward(pages) => pages.iter().for_each(|page| tickets.remove(page.ticket.id)),
                _ => {}
            }
            Ok::<_, Error>(())
        })?;
        Ok(tickets)
    }
}

impl View for FolderView {
    fn knows_every_url(&self) -> bool {
        true
    }

    fn is_running(&mut self) -> Result<bool> {
        Ok(folder::is_claimed(&self.journal.state))
    }

    fn keys(&self) -> &KeyRules {
        &self.journal.totals.keys.current
    }

    fn counters(&self) -> &Counters {
        &self.journal.totals.counters
    }

    fn stats(&mut self) -> Result<Stats> {
        Ok(self.journal.totals.stats())
    }

    fn last_run(&mut self) -> Result<RunRules> {
        Ok(self.journal.totals.last_run.clone())
    }

    fn found_by_last_run(&mut self) -> Result<RefreshStats> {
        Ok(RefreshStats::new(&self.journal.records()?.counters_of_last_run()?))
    }

    fn seeds(&mut self) -> Result<SeedHosts> {
        let hosts = SeedHosts::new(self.journal.totals.last_run.intake.scope);
        self.journal.totals.add_seeds(&mut self.journal.reader()?, &hosts)?;
        Ok(hosts)
    }

    fn queues(&mut self) -> Result<Vec<(Box<str>, QueueFacts)>> {
        let (start, mut queues) = self.saved_queues().unwrap_or_default();
        self.journal.scan_within(start..self.journal.end, |raw| {
            for (name, change) in raw.frame()?.facts_changes() {
                queues.entry(name.into()).or_default().add(&change);
            }
            Ok::<_, Error>(())
        })?;
        Ok(queues.into_iter().filter(|(_, facts)| facts.admitted > 0).collect())
    }

    fn timeline(&mut self) -> Result<(Timeline, Time)> {
        Ok((self.journal.totals.timeline.clone(), self.journal.totals.last_time))
    }

    fn filter_rate(&self, at: Duration, urls: u64) -> Option<FilterRate> {
        let (_, spec) = self.journal.totals.specs.iter().rfind(|(from, _)| *from <= at)?;
        Some(FilterRate { rate: Layout::of(*spec).error_rate(urls), bound: spec.error_rate })
    }

    fn highlights(&mut self) -> Result<Vec<Highlights<Vec<u8>>>> {
        let mut reader = self.journal.reader()?;
        Ok(vec![self.journal.totals.highlights.try_map(|&position| reader.record_at(position))?])
    }

    fn filter_claims(&mut self, _: &str, key: Fingerprint) -> Result<bool> {
        let JournalView { state, totals, end, .. } = &self.journal;
        let key = totals.keys.in_filter(key);
        let snapshot = Snapshot::read(&state.join(SNAPSHOT), (totals.spec, totals.dedup)).ok().flatten();
        let (start, mut filter) = match snapshot.filter(|snapshot| self.journal.has(snapshot.end)) {
            Some(Snapshot { head, filter, .. }) if head.held == totals.counters.admitted() => (*end, filter),
            Some(Snapshot { head, filter, .. }) => (head.start.end, filter),
            None => (0, Bloom::new(Layout::of(totals.spec)).or_cannot("find memory for the filter of", state)?),
        };
        let layout = filter.layout();
        self.journal.scan_within(start..*end, |raw| {
            for mark in raw.frame()?.marks(&totals.keys) {
                if layout.are_neighbours(key, mark) {
                    filter.make_room(&[mark])?;
                    filter.insert(mark);
                }
            }
            Ok::<_, Error>(())
        })?;
        Ok(filter.contains(key))
    }

    fn admissions(&mut self, _: &str, key: Fingerprint) -> Result<Vec<Admission>> {
        let patterns = &self.journal.totals.order;
        let order = Order::new(&patterns.prefer, &patterns.defer)?;
        // Each with the position of the frame that names its referrer.
        let mut all = Vec::<(u64, Admission)>::new();
        self.scan_around(key, |position, Frame { head, admitted }| {
            let referrer_frame = head.event.ticket().and_then(|ticket| ticket.referrer.frame());
            follow_known_pages(&mut all, &head);
            let is_subject = |(frame, it): &(u64, Admission)| Some(*frame) == referrer_frame && it.url == head.url;
            if let Some(place) = all.iter().position(is_subject) {
                let (_, admission) = &mut all[place];
                let Admission { state, metadata, .. } = admission;
                if let Event::Rescheduled { new, .. } = &head.event {
                    metadata.clone_from(&new.metadata);
                }
                match head.event {
                    Event::Completed { ticket, record, .. } => {
                        if ticket.known.is_none() || !record.is_empty() {
                            admission.complete(record);
                        }
                        admission.known = ticket.known.map(|known| *known);
                    }
                    // A known page keeps its record while it is tried again.
                    Event::Rescheduled { new, .. } if new.known.is_some() => {}
                    Event::Refused { why: Refusal::Superseded, .. } => _ = all.remove(place),
                    Event::Refused { why, rule, .. } => *state = UrlState::Refused { why, rule: rule.to_owned() },
                    Event::Rescheduled { new, wait, .. } => {
                        *state = self.pending_state(head.url, &new, wait, position, &order)
                    }
                    Event::Requeued { ticket, .. } => {
                        *state = self.pending_state(head.url, &ticket, Wait::InBand, position, &order);
                    }
                    _ => {}
                }
            }
            for new in admitted.iter().filter(|new| new.key(&self.journal.totals.keys) == key) {
                let admission = Admission {
                    url: new.url.to_owned(),
                    depth: new.ticket.depth,
                    is_provisional: new.ticket.class.provisional.is_some(),
                    state: self.pending_state(new.url, &new.ticket, new.wait, position, &order),
                    referrers: Vec::new(),
                    metadata: new.ticket.metadata.clone(),
                    known: None,
                    earlier_records: Vec::new(),
                };
                all.push((new.referrer_frame(position), admission));
            }
        })?;
        all.into_iter().map(|(frame, it)| Ok(Admission { referrers: self.referrers(frame)?, ..it })).collect()
    }

    fn last_outage(&mut self, origin: &str) -> Result<Option<Outage>> {
        let mut outage = None;
        if self.counters().get(Counter::Outages) > 0 {
            self.scan_around(self.keys().fingerprint(origin), |_, Frame { head, .. }| match head.event {
                _ if head.url != origin => {}
                Event::Outage { problem } => outage = Some(Outage { time: head.time, problem: problem.to_owned() }),
                Event::Returned => outage = None,
                _ => {}
            })?;
        }
        Ok(outage)
    }

    fn unreachable_origins(&mut self) -> Result<HashMap<String, String>> {
        Ok(self.journal.totals.troubles.unreachable_origins.clone().into_iter().collect())
    }

    fn visit_urls(&mut self, urls: Urls, visit: &mut dyn FnMut(ListedUrl) -> VisitResult) -> VisitResult {
        let left_out = self.left_out(urls)?;
        let mut subjects = self.journal.subjects();
        let mut listed_ids = (0..).map(|id| !left_out.contains(id));
        let mut next_is_listed = || listed_ids.next() == Some(true);
        self.journal.scan(|raw| {
            let Frame { head, admitted } = raw.frame()?;
            let mut list = |url, ticket: &Ticket| {
                let referrer = match ticket.referrer.frame() {
                    Some(position) => subjects.at(position)?,
                    None => head.url,
                };
                visit(ListedUrl { url, depth: ticket.depth, referrer })
            };
            if let Event::Requeued { ticket, .. } = &head.event
                && next_is_listed()
                && urls == Urls::Pending
            {
                list(head.url, ticket)?;
            }
            for new in &admitted {
                if next_is_listed() && (urls == Urls::Pending || !new.is_return(&self.journal.totals.keys)) {
                    list(new.url, &new.ticket)?;
                }
            }
            Ok(())
        })
    }

    fn visit_seeds(&mut self, visit: &mut dyn FnMut(&str) -> VisitResult) -> VisitResult {
        let mut reader = self.journal.reader()?;
        let mut visited = HashSet::default();
        for &position in &self.journal.totals.seed_frames {
            let frame = reader.frame_at(position)?.frame()?;
            frame.seeds().filter(|url| visited.insert(Fingerprint::of(url.as_bytes()))).try_for_each(&mut *visit)?;
        }
        Ok(())
    }

    fn visit_turns(&mut self, visit: &mut dyn FnMut(&str, Role, Turn)) -> Result<()> {
        self.journal.scan(|raw| {
            let head = raw.head()?;
            let (ticket, turn) = match &head.event {
                Event::Completed { ticket, record, .. } if !record.is_empty() => (ticket, Turn::Recorded(record)),
                Event::Refused { ticket, why, rule } if *why != Refusal::Superseded => (ticket, Turn::Refused { rule }),
                Event::Requeued { ticket, .. } => (ticket, Turn::Pending),
                _ => return Ok(()),
            };
            visit(head.url, ticket.class.role, turn);
            Ok(())
        })
    }

    fn visit_dead(&mut self, visit: &mut dyn FnMut(DeadUrl) -> VisitResult) -> VisitResult {
        self.journal.records()?.visit(|record| {
            if record.counts.is_of_dead_page() {
                visit(DeadUrl { url: record.url, counts: record.counts, evidence: Evidence::Record(record.bytes) })?;
            }
            Ok(())
        })
    }

    fn visit_some_dead(&mut self, visit: &mut dyn FnMut(DeadUrl)) -> Result<()> {
        let mut reader = self.journal.reader()?;
        for position in self.journal.totals.troubles.dead_frames() {
            let head = reader.frame_at(position)?.head()?;
            if let Event::Completed { record, .. } = head.event {
                visit(DeadUrl { url: head.url, counts: &head.counts, evidence: Evidence::Record(record) });
            }
        }
        Ok(())
    }

    fn catalog(&mut self) -> Result<Option<CatalogReader<'_>>> {
        if !self.counters().is_of_catalog() {
            return Ok(None);
        }
        let rows = CatalogRows::read(&self.journal.state)?;
        CatalogReader::new(Box::new(rows), self.keys().clone()).map(Some)
    }

    fn journal(&mut self) -> Result<Option<&JournalView>> {
        Ok(Some(&self.journal))
    }
}
