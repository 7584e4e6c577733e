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

use self::checkpoint::Unsaved;
use self::chunk_store::ChunkStore;
pub(super) use self::database::Database;
use self::lists::Lists;
use self::queue::StoredQueue;
use crate::Error;
use crate::error::Result;
use crate::frontier::entry::{Entry, QueueId, Referrer, Ticket, Wait, queue_name};
use crate::frontier::facts::FactsChange;
use crate::frontier::journal::frame::{Event, Frame, Head, Moved, Released};
use crate::frontier::queues::Queues;
use crate::frontier::store::BandPage;
use crate::frontier::time::Time;
use crate::frontier::waiting::{Ending, List, Waiting};
use crate::normalize::Parts;
use crate::policy::Band;

pub(super) struct Pending {
    pub chunks: ChunkStore,
    pub queues: Queues,
    /// By the numbers of the queues.
    stored: Vec<StoredQueue>,
    pub lists: Lists,
    next_ticket: u64,
    unsaved: Unsaved,
}

impl Pending {
    pub fn new(database: Database) -> Self {
        Self {
            lists: Lists::empty(database.state()),
            chunks: ChunkStore::new(database),
            queues: Queues::default(),
            stored: Vec::new(),
            next_ticket: 0,
            unsaved: Unsaved::default(),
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

    fn damaged(&self) -> Error {
        self.chunks.database.damaged()
    }

    /// The queue of this name, which is about to be changed.
    fn queue_to_change(&mut self, name: &str) -> QueueId {
        let queue = self.queue_id(name);
        self.save_if_needed(queue);
        queue
    }

    pub fn pop(&mut self, queue: QueueId, band: Band) -> Result<Option<Entry>> {
        self.save_if_needed(queue);
        self.stored[queue].band_mut(band).pop(&mut self.chunks)
    }

    /// Takes a URL from wherever in its queue it is. In recovery, those before it in its band were leased when the run
    /// ended, so they go to the front.
    fn remove(&mut self, queue: QueueId, id: u64, band: Band, due: Time) -> Result<Entry> {
        if let Some(entry) = self.queues.front.remove(queue, id, due) {
            return Ok(entry);
        }
        loop {
            let entry = self.pop(queue, band)?.ok_or_else(|| self.damaged())?;
            if entry.ticket.id == id {
                return Ok(entry);
            }
            self.queues.front.push(queue, entry);
        }
    }

    fn insert(&mut self, queue: QueueId, url: &str, ticket: Ticket, wait: Wait) -> Result<()> {
        match wait {
            Wait::InCalendar => return self.lists.add(Waiting::in_calendar(Entry { url: url.to_owned(), ticket })),
            Wait::AtFront => self.queues.front.push(queue, Entry { url: url.to_owned(), ticket }),
            Wait::InBand => self.stored[queue].band_mut(ticket.band).push(url, &ticket, &mut self.chunks)?,
        }
        self.queues.note_change(queue);
        Ok(())
    }

    /// Puts a URL that has left its list at the back of the band that its ticket names.
    fn join_band(&mut self, url: &str, ticket: Ticket) -> Result<()> {
        let queue = self.queue_to_change(queue_name(url));
        self.insert(queue, url, Ticket { due: Time::ZERO, ..ticket }, Wait::InBand)
    }

    fn join_group(&mut self, page: Entry) -> Result<()> {
        let page = Waiting::known(page).ok_or_else(|| self.damaged())?;
        self.lists.add(page)
    }

    fn with_next_id(&mut self, ticket: &Ticket) -> Ticket {
        self.next_ticket += 1;
        Ticket { id: self.next_ticket - 1, ..ticket.clone() }
    }

    pub fn apply(&mut self, position: u64, frame: &Frame) -> Result<()> {
        self.apply_event(position, &frame.head)?;
        for (name, change) in frame.event_changes() {
            let queue = self.queue_to_change(name);
            self.queues.facts_mut(queue).add(&change);
        }
        for new in &frame.admitted {
            let url = Parts::of(new.url);
            let queue = self.queue_to_change(url.host);
            self.queues.facts_mut(queue).add(&FactsChange::admitted(url, new.ticket.depth));
            let mut ticket = self.with_next_id(&new.ticket);
            ticket.referrer = Referrer::Frame(new.referrer_frame(position));
            self.insert(queue, new.url, ticket, new.wait)?;
        }
        Ok(())
    }

    fn apply_event(&mut self, position: u64, head: &Head) -> Result<()> {
        match &head.event {
            Event::Completed { ticket, .. } | Event::Refused { ticket, .. } => {
                let queue = self.queue_to_change(queue_name(head.url));
                self.remove(queue, ticket.id, ticket.band, ticket.due)?;
                let entry = || Entry { url: head.url.to_owned(), ticket: ticket.clone() };
                if ticket.known.is_some() {
                    self.join_group(entry())?;
                } else if let Some(ending) = Ending::wakeable(ticket.class.role, &head.counts) {
                    self.lists.add(Waiting::ended(ending, position, entry(), &head.counts))?;
                }
            }
            Event::Unchanged(change) => {
                let queue = self.queue_to_change(head.url);
                let mut page = self.remove(queue, change.id, change.band, change.due)?;
                change.apply_to(page.ticket.known.as_mut().ok_or_else(|| self.damaged())?, head.time);
                self.join_group(page)?;
            }
            Event::Adopted { pages, .. } => {
                for page in pages {
                    if let Some((ending, ended_at)) = page.listed {
                        self.lists.remove(List::Ended(ending), (Time::ZERO, ended_at))?;
                    }
                    self.join_group(page.entry.clone())?;
                }
            }
            Event::Released { pages, .. } => self.wake_first_pages(pages)?,
            Event::BroughtForward(pages) => {
                for Entry { url, ticket } in pages {
                    let known = ticket.known.as_ref().ok_or_else(|| self.damaged())?;
                    self.lists.remove(List::Known(known.group), (known.visited_at, ticket.id))?;
                    self.join_band(url, ticket.clone())?;
                }
            }
            Event::Rescheduled { old, new, wait } => {
                let queue = self.queue_to_change(queue_name(head.url));
                self.remove(queue, old.id, old.band, old.due)?;
                self.insert(queue, head.url, new.clone(), *wait)?;
            }
            Event::Requeued { ticket, undoes, .. } => {
                if let Some(ending) = Ending::wakeable(ticket.class.role, &head.counts.negated()) {
                    self.lists.remove(List::Ended(ending), (Time::ZERO, *undoes))?;
                }
                let ticket = self.with_next_id(ticket);
                self.join_band(head.url, ticket)?;
            }
            Event::Paused { until } => {
                let queue = self.queue_to_change(head.url);
                self.stored[queue].paused_until = self.paused_until(queue).max(*until);
            }
            Event::Moved(moves) => {
                let queue = self.queue_to_change(head.url);
                for &Moved { id, from, to } in moves {
                    let Entry { url, ticket } = self.remove(queue, id, from, Time::ZERO)?;
                    self.insert(queue, &url, Ticket { band: to, ..ticket }, Wait::InBand)?;
                }
            }
            Event::Due { until, most } => {
                for Waiting { entry, .. } in self.lists.take_first(List::Calendar, *until, *most as usize)? {
                    self.join_band(&entry.url, entry.ticket)?;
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
            | Event::Summary { .. }
            | Event::End => {}
        }
        Ok(())
    }

    fn wake_first_pages(&mut self, pages: &[Released]) -> Result<()> {
        let mut counts = BTreeMap::<_, usize>::new();
        for page in pages {
            *counts.entry(page.group).or_default() += 1;
        }
        let mut taken = BTreeMap::new();
        for (group, count) in counts {
            taken.insert(group, self.lists.take_first(List::Known(group), Time::NEVER, count)?.into_iter());
        }
        for &Released { id, group, band } in pages {
            let page = taken.get_mut(&group).and_then(Iterator::next).filter(|page| page.id == id);
            let Entry { url, ticket } = page.ok_or_else(|| self.damaged())?.entry;
            self.join_band(&url, Ticket { band, ..ticket })?;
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
        let entry = self.remove(queue, ticket.id, ticket.band, ticket.due)?;
        self.queues.front.lease(queue, entry);
        Ok(())
    }
}
