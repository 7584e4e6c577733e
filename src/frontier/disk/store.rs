//! The folder, behind the calls of [`Store`].

use std::time::Duration;

use super::DiskStore;
use crate::error::Result;
use crate::filter::Spec;
use crate::frontier::adoption::{Cursor, PAGES_PER_STEP};
use crate::frontier::entry::{Entry, Group, QueueId, Ticket};
use crate::frontier::journal::Journal;
use crate::frontier::journal::frame::{Admitted, Event, Frame, Moved};
use crate::frontier::queues::Queues;
use crate::frontier::repeats::Repeats;
use crate::frontier::schedule::{MAX_PAUSE, Pace};
use crate::frontier::sink::Sink;
use crate::frontier::step::{Action, Candidate, Cause, HostRules, Move, Step};
use crate::frontier::store::{BandPage, BandState, Ownership, Store};
use crate::frontier::time::Time;
use crate::frontier::waiting::{List, ListCursor, ListPage, Stretch, Waiting};
use crate::normalize::{Fingerprint, KeyHistory};
use crate::policy::{Band, OrderPatterns};
use crate::stats::{Counter, Counters, Counts, Stats};
use crate::{Error, FilterKind};

/// The most URLs that leave the calendar in one commit.
const DUE_PER_COMMIT: u32 = 4096;

fn admitted(Candidate { url, mark, ticket, wait, .. }: Candidate) -> Admitted {
    Admitted { url, ticket: Ticket { id: 0, ..ticket }, wait, known_mark: Some(mark) }
}

impl DiskStore {
    /// A full filter stops the crawl before the frame is written. What the filter has marked since the last
    /// frame is then never stored.
    fn check_capacity(&mut self, new_marks: u64) -> Result<()> {
        let Spec { capacity, kind, .. } = self.journal.totals.spec;
        if kind == FilterKind::Fixed && new_marks > 0 && self.counters().admitted() + new_marks > capacity {
            self.write_journal()?;
            return Err(Error::FilterFull { capacity });
        }
        Ok(())
    }

    fn mark_fetched(&mut self, urls: &[String]) -> Result<()> {
        let mut new_marks = Vec::new();
        for url in urls {
            let mark = self.keys().in_filter(self.keys().current.fingerprint(url));
            if self.seen.insert(mark)? {
                new_marks.push(mark);
            }
        }
        self.check_capacity(new_marks.len() as u64)?;
        let mut counts = self.seen.take_counts();
        counts.add(Counter::OtherMarks, new_marks.len() as i64);
        self.record_event("", Event::Marked(new_marks), counts)?;
        self.write_journal()
    }
}

impl Store for DiskStore {
    fn keys(&self) -> &KeyHistory {
        &self.journal.totals.keys
    }

    fn journal(&mut self) -> &mut Journal {
        &mut self.journal
    }

    fn counters(&self) -> &Counters {
        &self.journal.totals.counters
    }

    fn ownership(&self) -> Option<&dyn Ownership> {
        None
    }

    fn ownership_mut(&mut self) -> Option<&mut dyn Ownership> {
        None
    }

    fn queues(&self) -> &Queues {
        &self.pending.queues
    }

    fn queues_mut(&mut self) -> &mut Queues {
        &mut self.pending.queues
    }

    fn queue_id(&mut self, name: &str) -> QueueId {
        self.pending.queue_id(name)
    }

    fn repeats(&mut self) -> &mut Repeats {
        &mut self.repeats
    }

    fn has_marked(&self, mark: Fingerprint) -> Result<bool> {
        self.seen.contains(self.keys().in_filter(mark))
    }

    fn mark(&mut self, candidates: &[Candidate]) -> Result<Vec<bool>> {
        let mut answers = Vec::with_capacity(candidates.len());
        let mut new_marks = 0;
        for candidate in candidates {
            if candidate.cause == Cause::Return {
                answers.push(true);
            } else {
                let is_new = self.seen.insert(self.keys().in_filter(candidate.mark))?;
                new_marks += u64::from(is_new);
                answers.push(is_new);
            }
        }
        self.check_capacity(new_marks)?;
        Ok(answers)
    }

    fn apply(&mut self, step: Step) -> Result<()> {
        let mut counts = step.all_counts();
        let (subject, event) = match &step.action {
            _ if let Some(short_form) = self.as_unchanged(&step) => short_form,
            Action::PutSeeds { known } => ("", Event::Seeds { known: known.clone() }),
            Action::Put { referrer, page } => {
                (*referrer, Event::Put { page_referrer: page.and_then(|ticket| ticket.referrer.frame()) })
            }
            Action::Complete { entry, record, .. } => {
                let record = record.as_ref().expect("on disk, no earlier lease has left a record");
                (&*entry.url, Event::completed(&entry.ticket, record))
            }
            Action::Refuse { entry, why, rule } => {
                (&*entry.url, Event::Refused { ticket: entry.ticket.clone(), why: *why, rule })
            }
            Action::Reschedule { entry, ticket, wait } => {
                (&*entry.url, Event::Rescheduled { old: entry.ticket.clone(), new: ticket.clone(), wait: *wait })
            }
            Action::Attach { url, record } => (*url, Event::Attached(record.attachments.clone())),
            Action::NoteOutage { origin, problem } => (*origin, Event::Outage { problem }),
            Action::NoteReturn { origin } => (*origin, Event::Returned),
            Action::Pause { queue, until } => (*queue, Event::Paused { until: *until }),
            Action::Note(note) => ("", Event::Noted(note)),
            Action::Learn(hosts) => ("", Event::Learned(hosts.clone())),
            Action::Order(patterns) => ("", Event::Ordered((*patterns).clone())),
            Action::MarkFetched(urls) => return self.mark_fetched(urls),
            Action::Wake { urls, are_first } => return self.record_waking(urls, *are_first),
            Action::Adopt { pages, cursor } => return self.record_adoption(pages, *cursor),
        };
        counts.add_all(&self.seen.take_counts());
        let mut frame = Frame::new(subject, step.time, event, counts);
        frame.admitted = step.admitted.into_iter().map(admitted).collect();
        self.record(&frame)
    }

    fn take_stored_rules(&mut self) -> Result<Vec<HostRules>> {
        let has_given_rules = std::mem::replace(&mut self.has_given_rules, true);
        Ok(if has_given_rules { Vec::new() } else { self.journal.totals.rules() })
    }

    fn cursor(&mut self) -> Result<Cursor> {
        Ok(self.cursor)
    }

    fn note(&mut self) -> Result<Option<Vec<u8>>> {
        Ok(self.journal.totals.note.clone())
    }

    fn groups(&mut self) -> Result<Vec<Group>> {
        Ok(self.pending.lists.groups())
    }

    fn read_list(&mut self, list: List, ListCursor(time, id): ListCursor) -> Result<ListPage> {
        let first = (Time::ZERO + Duration::from_micros(time), id);
        let urls = self.with_pending(|pending| pending.lists.read(list, first, Time::NEVER, PAGES_PER_STEP))?;
        let next = urls.last().map(|url| ListCursor(url.time.since(Time::ZERO).as_micros() as u64, url.id + 1));
        Ok(ListPage { urls, next })
    }

    fn first_waiting(&mut self, stretches: &[Stretch], most: usize) -> Result<Vec<Waiting>> {
        self.with_pending(|pending| {
            let mut urls = Vec::new();
            for &Stretch { list, first, last } in stretches {
                urls.append(&mut pending.lists.read(list, (first, 0), last, most)?);
            }
            Ok(urls)
        })
    }

    fn band_state(&self, queue: QueueId, band: Band) -> BandState {
        if self.pending.band_length(queue, band) > 0 { BandState::Ready } else { BandState::Empty }
    }

    fn pop(&mut self, queue: QueueId, band: Band) -> Result<Option<Entry>> {
        self.with_pending(|pending| pending.pop(queue, band))
    }

    fn referrer(&mut self, ticket: &Ticket) -> Result<String> {
        match ticket.referrer.frame() {
            Some(position) => self.journal.file.subject_at(position).map(String::from),
            None => Ok(String::new()),
        }
    }

    fn next_in_calendar(&self) -> Option<Time> {
        self.pending.lists.first_time(List::Calendar)
    }

    fn order(&mut self) -> Result<OrderPatterns> {
        Ok(self.journal.totals.order.clone())
    }

    fn queues_with_urls(&mut self) -> Result<Vec<String>> {
        let queues = self.queues();
        let with_urls = (0..queues.count()).filter(|&queue| queues.facts(queue).pending > 0);
        Ok(with_urls.map(|queue| queues.name(queue).to_owned()).collect())
    }

    fn read_band(&mut self, queue: &str, band: Band, cursor: u64) -> Result<BandPage> {
        let queue = self.queue_id(queue);
        self.with_pending(|pending| pending.read_band(queue, band, cursor as usize))
    }

    fn move_urls(&mut self, queue: &str, moves: Vec<Move>) -> Result<bool> {
        let moved =
            moves.iter().map(|Move { entry, to }| Moved { id: entry.ticket.id, from: entry.ticket.band, to: *to });
        self.record_event(queue, Event::Moved(moved.collect()), Move::counts(&moves))?;
        self.write_journal()?;
        Ok(true)
    }

    fn start(&mut self, sink: &mut dyn Sink) -> Result<()> {
        let now = Time::now();
        for queue in 0..self.queues().count() {
            // The last run may have sent a request a moment ago, and the clock may have been put back since a pause.
            let allowed_at = self.pending.paused_until(queue).min(now + MAX_PAUSE);
            self.pending.queues.taken_over.push((queue, Pace { last_start: now, allowed_at, ..Pace::default() }));
            self.pending.queues.note_change(queue);
        }
        self.journal.resume_records(sink)
    }

    fn commit(&mut self, sink: &mut dyn Sink) -> Result<()> {
        if self.next_in_calendar().is_some_and(|due| due <= Time::now()) {
            self.record_event("", Event::Due { until: Time::now(), most: DUE_PER_COMMIT }, Counts::default())?;
        }
        self.write_journal()?;
        sink.write_records(false)
    }

    fn maintain(&mut self, sink: &mut dyn Sink, now: Time) -> Result<Time> {
        let next_sync = self.sync_if_due(sink, now)?;
        let next_save = self.save_if_due(sink, now)?;
        Ok(next_sync.min(next_save).min(self.maintain_tables(now)?))
    }

    fn stats(&mut self) -> Result<Stats> {
        Ok(self.journal.totals.stats())
    }

    fn close(&mut self, sink: &mut dyn Sink) -> Result<()> {
        self.compact_lists()?;
        self.save_last(sink)?;
        self.journal.sync(sink)?;
        self.shrink_after_refresh()?;
        self.journal.finish_compressing()
    }
}
