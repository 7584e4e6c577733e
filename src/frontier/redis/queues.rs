//! The queues that a worker has met, and its copy of the first URLs of those that it owns.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use foldhash::HashSet;
use indexmap::IndexSet;

use super::wire::{BANDS, ByBand, Clock, HostChange, HostPart, Wanted, slot};
use crate::frontier::entry::{Entry, QueueId};
use crate::frontier::queues::Queues;
use crate::frontier::store::{BandState, QueueStatus};
use crate::policy::Band;

type Hasher = foldhash::fast::RandomState;

#[derive(Default)]
pub(super) struct KnownQueue {
    pub status: QueueStatus,
    pub owned: Option<Box<OwnedQueue>>,
}

/// Every URL in it is also in Redis, until it is acknowledged.
#[derive(Default)]
pub(super) struct OwnedQueue {
    bands: ByBand<ReadAhead>,
    /// Whether Redis is known to have URLs at the queue's front that have not been read.
    pub has_unread_front: bool,
    /// It gives no more leases, and is given up when its requests have ended.
    pub is_leaving: bool,
    pub leases: u32,
}

/// The first entries of a band.
#[derive(Default)]
struct ReadAhead {
    entries: VecDeque<Entry>,
    /// The place of the first entry that has not been read.
    next: u64,
    /// Whether Redis is known to have that entry.
    has_more: bool,
}

impl OwnedQueue {
    pub fn band_state(&self, band: Band) -> BandState {
        match &self.bands[slot(band)] {
            // What is at the front goes first.
            _ if self.has_unread_front => BandState::Unread,
            ReadAhead { entries, .. } if !entries.is_empty() => BandState::Ready,
            ReadAhead { has_more: true, .. } => BandState::Unread,
            _ => BandState::Empty,
        }
    }

    pub fn pop(&mut self, band: Band) -> Option<Entry> {
        self.leases = self.leases.saturating_add(1);
        self.bands[slot(band)].entries.pop_front()
    }

    /// Redis has gained a URL in `band`.
    pub fn expect_more(&mut self, band: Band) {
        self.bands[slot(band)].has_more = true;
    }

    fn has_urls_in_bands(&self) -> bool {
        BANDS.iter().any(|&band| self.band_state(band) != BandState::Empty)
    }

    /// What to read, so that each band has between half of `ahead` and all of it.
    pub fn wanted(&self, ahead: usize) -> Wanted {
        let missing = |band: &ReadAhead| if band.entries.len() <= ahead / 2 { ahead - band.entries.len() } else { 0 };
        Wanted {
            from: self.bands.each_ref().map(|band| band.next),
            most: self.bands.each_ref().map(missing),
            all_front: self.has_unread_front,
        }
    }
}

#[derive(Default)]
pub(super) struct WorkerQueues {
    pub all: Queues,
    /// By the numbers of the queues.
    pub known: Vec<KnownQueue>,
    /// Roughly in the order in which they were taken.
    pub owned: IndexSet<QueueId, Hasher>,
    /// Not owned, and needed for a robots.txt or to pass on a pause.
    pub needed: BTreeSet<QueueId>,
    /// What Redis has not been told yet, of queues that are owned. Each of them is in the next turn.
    pub changes: BTreeMap<QueueId, HostChange>,
}

impl WorkerQueues {
    pub fn id(&mut self, name: &str) -> QueueId {
        let queue = self.all.find_or_add(name);
        self.known.resize_with(self.all.count(), KnownQueue::default);
        queue
    }

    pub fn owned(&self, queue: QueueId) -> Option<&OwnedQueue> {
        self.known[queue].owned.as_deref()
    }

    pub fn owned_mut(&mut self, queue: QueueId) -> Option<&mut OwnedQueue> {
        self.known[queue].owned.as_deref_mut()
    }

    /// The change of an owned queue, which is then in the next turn.
    pub fn change(&mut self, queue: QueueId) -> &mut HostChange {
        self.changes.entry(queue).or_default()
    }

    /// The queue of this name, if it is owned. It is then in the next turn.
    pub fn touch(&mut self, name: &str) -> Option<&mut OwnedQueue> {
        let queue = self.all.find(name).filter(|&queue| self.owned(queue).is_some())?;
        self.change(queue);
        self.owned_mut(queue)
    }

    /// Whether the queue is owned, and Redis is not known to have a URL for it that is not leased.
    pub fn is_spent(&self, queue: QueueId) -> bool {
        self.owned(queue).is_some_and(|owned| !owned.has_urls_in_bands()) && self.all.front.next_due(queue).is_none()
    }

    /// Keeps the count of a queue that is owned or parked right until Redis tells it again.
    pub fn count_admitted(&mut self, name: &str) {
        if let Some(queue) = self.all.find(name)
            && (self.owned(queue).is_some() || self.all.facts(queue).pending > 0)
        {
            self.all.facts_mut(queue).pending += 1;
        }
    }

    /// `None` if an entry is damaged.
    pub fn take_over(&mut self, part: &HostPart, clock: Clock) -> Option<()> {
        let queue = self.id(&part.name);
        if !self.owned.insert(queue) {
            return Some(());
        }
        self.known[queue].owned = Some(Box::default());
        self.known[queue].status.pace.delay = Default::default();
        if self.needed.remove(&queue) {
            self.change(queue);
        }
        self.all.taken_over.push((queue, part.record.pace(clock)));
        self.refill(part, clock)
    }

    /// `None` if an entry is damaged.
    pub fn refill(&mut self, part: &HostPart, clock: Clock) -> Option<()> {
        let queue = self.all.find(&part.name)?;
        *self.all.facts_mut(queue) = part.record.facts();
        let owned = self.known[queue].owned.as_mut()?;
        for read in part.band_entries()? {
            let ahead = &mut owned.bands[slot(read.band)];
            ahead.entries.extend(read.entries);
            ahead.next = read.next;
        }
        for (ahead, band) in owned.bands.iter_mut().zip(BANDS) {
            let ends = part.record.ends(band);
            ahead.has_more = ahead.next.max(ends.popped) < ends.pushed;
        }
        owned.has_unread_front = false;
        if !part.front.is_empty() {
            let in_memory = owned.bands.iter().flat_map(|band| &band.entries).chain(self.all.front.all_in(queue));
            let known_ids: HashSet<_> = in_memory.map(|entry| entry.ticket.id).collect();
            for entry in part.front_entries(clock)? {
                if !known_ids.contains(&entry.ticket.id) {
                    self.all.front.push(queue, entry);
                }
            }
        }
        self.all.note_change(queue);
        if self.is_spent(queue) {
            self.change(queue);
        }
        Some(())
    }

    /// Only a queue that is parked keeps its count of pending URLs, since the others' will change elsewhere.
    pub fn let_go(&mut self, queue: QueueId, is_parked: bool) {
        self.known[queue].owned = None;
        if !is_parked {
            self.all.facts_mut(queue).pending = 0;
        }
        self.all.front.forget(queue);
        self.owned.swap_remove(&queue);
        self.changes.remove(&queue);
        self.all.note_change(queue);
    }
}
