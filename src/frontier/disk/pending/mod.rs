//! All URLs that may yet be fetched: in the bands of their queues, at their front, or on a waiting list.
//!
//! Only [`Pending::apply`] adds or removes a URL, live and in recovery alike.

mod band;
pub(super) mod checkpoint;
mod chunk;
mod chunk_store;
mod database;
pub(super) mod lists;
mod queue;

use std::collections::BTreeMap;

use self::chunk_store::{ChunkStore, SaveState};
pub(super) use self::database::Database;
use self::lists::Lists;
use self::queue::StoredQueue;
use crate::error::Result;
use crate::frontier::entry::{Entry, QueueId, Referrer, Ticket, Wait, queue_name};
use crate::frontier::facts::FactsChange;
use crate::frontier::journal::frame::{Event, Frame, Moved, Released, Unchanged};
use crate::frontier::queues::Queues;
use crate::frontier::store::BandPage;
use crate::frontier::time::Time;
use crate::frontier::waiting::{Ending, List, Waiting};
use crate::normalize::Parts;
use crate::policy::Band;

pub(super) struct Pending {
    chunks: ChunkStore,
    pub queues: Queues,
    /// By the numbers of the queues.
    stored: Vec<StoredQueue>,
    pub lists: Lists,
    next_ticket: u64,
    /// How many queues the checkpoint that is being written has saved.
    saved_queues: usize,
}

impl Pending {
    pub fn new(database: Database) -> Self {
        Self {
            lists: Lists::empty(database.state()),
            chunks: ChunkStore::new(database),
            queues: Queues::default(),
            stored: Vec::new(),
            next_ticket: 0,
            saved_queues: 0,
        }
    }

    pub fn queue_id(&mut self, name: &str) -> QueueId {
        let queue = self.queues.find_or_add(name);
        self.stored.resize_with(self.queues.count(), StoredQueue::default);
        queue
    }

    pub fn paused_until(&self, queue: QueueId) -> Time {
        self.stored[queue].paused_until
    }

    pub fn band_length(&self, queue: QueueId, band: Band) -> u64 {
        self.stored[queue].band(band).map_or(0, |list| list.len())
    }

    pub fn read_band(&self, queue: QueueId, band: Band, chunk: usize) -> Result<BandPage> {
        let Some(list) = self.stored[queue].band(band) else { return Ok(BandPage::default()) };
        let entries = list.read_chunk(chunk, &self.chunks)?;
        let next = if chunk + 1 < list.chunks() { Some(chunk as u64 + 1) } else { None };
        Ok(BandPage { entries, length: list.len(), next })
    }

    pub fn is_being_saved(&self) -> bool {
        self.chunks.is_saving()
    }

    fn save_state(&self, queue: QueueId) -> SaveState {
        if queue < self.saved_queues { SaveState::Saved } else { SaveState::NotSaved }
    }

    pub fn pop(&mut self, queue: QueueId, band: Band) -> Result<Option<Entry>> {
        let save_state = self.save_state(queue);
        self.stored[queue].band_mut(band).pop(&mut self.chunks, save_state)
    }

    /// Takes a URL from wherever in its queue it is. In recovery, those before it in its band were leased when the run
    /// ended, so they go to the front.
    fn remove(&mut self, queue: QueueId, ticket: &Ticket) -> Result<Entry> {
        self.remove_by_id(queue, ticket.id, ticket.band, ticket.due)
    }

    fn remove_by_id(&mut self, queue: QueueId, id: u64, band: Band, due: Time) -> Result<Entry> {
        match self.queues.front.remove(queue, id, due) {
            Some(entry) => Ok(entry),
            None => self.remove_from_band(queue, band, id),
        }
    }

    fn remove_from_band(&mut self, queue: QueueId, band: Band, id: u64) -> Result<Entry> {
        loop {
            let entry = self.pop(queue, band)?.ok_or_else(|| self.chunks.database.damaged())?;
            if entry.ticket.id == id {
                return Ok(entry);
            }
            self.queues.front.push(queue, entry);
        }
    }

    /// The queue of this name, unless it already reflects the frame at `position`.
    fn queue_unless_saved_after(&mut self, name: &str, position: u64) -> Option<QueueId> {
        let queue = self.queue_id(name);
        if self.stored[queue].saved_at <= position { Some(queue) } else { None }
    }

    /// Lets a URL wait, for the frame at `position`. `queue` is `None` if its queue already reflects that frame.
    fn insert(&mut self, queue: Option<QueueId>, url: &str, ticket: Ticket, wait: Wait, position: u64) -> Result<()> {
        match (wait, queue) {
            (Wait::InCalendar, _) => {
                self.lists.add(&Waiting::in_calendar(Entry { url: url.to_owned(), ticket }), position)?
            }
            (_, None) => {}
            (Wait::AtFront, Some(queue)) => {
                self.queues.front.push(queue, Entry { url: url.to_owned(), ticket });
                self.queues.note_change(queue);
            }
            (Wait::InBand, Some(queue)) => {
                let save_state = self.save_state(queue);
                self.stored[queue].band_mut(ticket.band).push(url, &ticket, &mut self.chunks, save_state)?;
                self.queues.note_change(queue);
            }
        }
        Ok(())
    }

    /// Puts a URL that has left its list at the back of its band, for the frame at `position`.
    fn join_band(&mut self, url: &str, ticket: Ticket, position: u64) -> Result<()> {
        let queue = self.queue_unless_saved_after(queue_name(url), position);
        self.insert(queue, url, Ticket { due: Time::ZERO, ..ticket }, Wait::InBand, position)
    }

    fn with_next_id(&mut self, ticket: &Ticket) -> Ticket {
        self.next_ticket += 1;
        Ticket { id: self.next_ticket - 1, ..ticket.clone() }
    }

    pub fn apply(&mut self, position: u64, frame: &Frame) -> Result<()> {
        self.apply_event(position, frame)?;
        for (name, change) in frame.event_changes() {
            if let Some(queue) = self.queue_unless_saved_after(name, position) {
                self.queues.facts_mut(queue).add(&change);
            }
        }
        for new in &frame.admitted {
            let url = Parts::of(new.url);
            let queue = self.queue_unless_saved_after(url.host, position);
            if let Some(queue) = queue {
                self.queues.facts_mut(queue).add(&FactsChange::admitted(url, new.ticket.depth));
            }
            let mut ticket = self.with_next_id(&new.ticket);
            ticket.referrer = Referrer::Frame(new.referrer_frame(position));
            self.insert(queue, new.url, ticket, new.wait, position)?;
        }
        Ok(())
    }

    fn apply_event(&mut self, position: u64, Frame { head, .. }: &Frame) -> Result<()> {
        match &head.event {
            Event::Completed { ticket, .. } | Event::Refused { ticket, .. } => {
                if let Some(queue) = self.queue_unless_saved_after(queue_name(head.url), position) {
                    self.remove(queue, ticket)?;
                }
                let entry = || Entry { url: head.url.to_owned(), ticket: ticket.clone() };
                if ticket.known.is_some() {
                    self.join_group(entry(), position)?;
                } else if let Some(ending) = Ending::wakeable(ticket.class.role, &head.counts) {
                    self.lists.add(&Waiting::ended(ending, position, entry(), &head.counts), position)?;
                }
            }
            Event::Unchanged(change) => self.return_to_group(head.url, change, head.time, position)?,
            Event::Adopted { pages, .. } => {
                for page in pages {
                    if let Some((ending, ended_at)) = page.listed {
                        self.lists.remove(List::Ended(ending), (Time::ZERO, ended_at), position)?;
                    }
                    self.join_group(page.entry.clone(), position)?;
                }
            }
            Event::Released { pages, .. } => self.wake_first_pages(pages, position)?,
            Event::BroughtForward(pages) => {
                for Entry { url, ticket } in pages {
                    let known = ticket.known.as_ref().ok_or_else(|| self.chunks.database.damaged())?;
                    self.lists.remove(List::Known(known.group), (known.visited_at, ticket.id), position)?;
                    self.join_band(url, ticket.clone(), position)?;
                }
            }
            Event::Rescheduled { old, new, wait } => {
                let queue = self.queue_unless_saved_after(queue_name(head.url), position);
                if let Some(queue) = queue {
                    self.remove(queue, old)?;
                }
                self.insert(queue, head.url, new.clone(), *wait, position)?;
            }
            Event::Requeued { ticket, undoes, .. } => {
                if let Some(ending) = Ending::wakeable(ticket.class.role, &head.counts.negated()) {
                    self.lists.remove(List::Ended(ending), (Time::ZERO, *undoes), position)?;
                }
                let ticket = self.with_next_id(ticket);
                self.join_band(head.url, ticket, position)?;
            }
            Event::Paused { until } => {
                let queue = self.queue_id(head.url);
                self.stored[queue].paused_until = self.paused_until(queue).max(*until);
            }
            Event::Moved(moves) => {
                if let Some(queue) = self.queue_unless_saved_after(head.url, position) {
                    self.move_urls(queue, moves, position)?;
                }
            }
            Event::Due { until, most } => {
                for Waiting { entry, .. } in self.lists.take_first(List::Calendar, *until, *most as usize, position)? {
                    self.join_band(&entry.url, entry.ticket, position)?;
                }
            }
            Event::Begin(_)
            | Event::Filter(..)
            | Event::Start(_)
            | Event::Seeds { .. }
            | Event::Put { .. }
            | Event::Repeats(_)
            | Event::Outage { .. }
            | Event::Returned
            | Event::Attached(_)
            | Event::Ordered(_)
            | Event::Learned(_)
            | Event::Rekeyed(_)
            | Event::RekeyedInNewEra(_)
            | Event::Marked(_)
            | Event::AllMarked { .. }
            | Event::LastmodTried { .. }
            | Event::Table(_)
            | Event::Noted(_)
            | Event::End => {}
        }
        Ok(())
    }

    fn join_group(&mut self, page: Entry, position: u64) -> Result<()> {
        let page = Waiting::known(page).ok_or_else(|| self.chunks.database.damaged())?;
        self.lists.add(&page, position)
    }

    fn wake_first_pages(&mut self, pages: &[Released], position: u64) -> Result<()> {
        let mut counts = BTreeMap::<_, usize>::new();
        for page in pages {
            *counts.entry(page.group).or_default() += 1;
        }
        let mut taken = BTreeMap::new();
        for (group, count) in counts {
            taken.insert(group, self.lists.take_first(List::Known(group), Time::NEVER, count, position)?.into_iter());
        }
        for &Released { id, group, band } in pages {
            let page = taken.get_mut(&group).and_then(Iterator::next).filter(|page| page.id == id);
            let Entry { url, ticket } = page.ok_or_else(|| self.chunks.database.damaged())?.entry;
            self.join_band(&url, Ticket { band, ..ticket }, position)?;
        }
        Ok(())
    }

    /// If the queue `name` reflects the frame already, so do the lists.
    fn return_to_group(&mut self, name: &str, change: &Unchanged, time: Time, position: u64) -> Result<()> {
        let Some(queue) = self.queue_unless_saved_after(name, position) else { return Ok(()) };
        let mut page = self.remove_by_id(queue, change.id, change.band, change.due)?;
        change.apply_to(page.ticket.known.as_mut().ok_or_else(|| self.chunks.database.damaged())?, time);
        self.join_group(page, position)
    }

    fn move_urls(&mut self, queue: QueueId, moves: &[Moved], position: u64) -> Result<()> {
        for &Moved { id, from, to } in moves {
            let Entry { url, ticket } = self.remove_by_id(queue, id, from, Time::ZERO)?;
            self.insert(Some(queue), &url, Ticket { band: to, ..ticket }, Wait::InBand, position)?;
        }
        Ok(())
    }

    /// Starts over on `database`. Queues keep their numbers, and the tickets of the leased URLs are returned.
    pub fn clear(&mut self, database: Database) -> Vec<(QueueId, Ticket)> {
        let old = std::mem::replace(self, Self::new(database));
        for queue in 0..old.queues.count() {
            self.queue_id(old.queues.name(queue));
        }
        self.queues.taken_over = old.queues.taken_over;
        old.queues.front.into_leased()
    }

    /// Marks a URL as leased again after [`Self::clear`].
    pub fn lease_again(&mut self, queue: QueueId, ticket: &Ticket) -> Result<()> {
        let entry = self.remove(queue, ticket)?;
        self.queues.front.lease(queue, entry);
        Ok(())
    }
}
