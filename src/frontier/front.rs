//! The pending URLs that have left their bands, and are in memory: those that are leased, and those that wait at the
//! front of their queue. A URL waits there when it has been given back, is to be retried, or is the next hop of a redirect.

use std::collections::BTreeMap;
use std::time::Duration;

use super::entry::{Entry, QueueId, Ticket};
use super::time::Time;

/// No URL waits at the front for this long. One that seems to has its time from before the clock was put back.
const MAX_WAIT: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(crate) struct Front {
    /// By queue and ticket id.
    leased: BTreeMap<(QueueId, u64), Entry>,
    /// By queue, due time and ticket id.
    waiting: BTreeMap<(QueueId, Time, u64), Entry>,
}

impl Front {
    pub fn waiting_in(&self, queue: QueueId) -> impl Iterator<Item = &Entry> {
        self.waiting.range((queue, Time::ZERO, 0)..(queue + 1, Time::ZERO, 0)).map(|(_, entry)| entry)
    }

    /// The queue's leased URLs, and then its waiting ones.
    pub fn all_in(&self, queue: QueueId) -> impl Iterator<Item = &Entry> {
        let leased = self.leased.range((queue, 0)..(queue + 1, 0)).map(|(_, entry)| entry);
        leased.chain(self.waiting_in(queue))
    }

    pub fn push(&mut self, queue: QueueId, entry: Entry) {
        self.waiting.insert((queue, entry.ticket.due, entry.ticket.id), entry);
    }

    /// When the queue's first waiting URL is due.
    pub fn next_due(&self, queue: QueueId) -> Option<Time> {
        self.waiting_in(queue).next().map(|entry| entry.ticket.due)
    }

    /// Takes the queue's first waiting URL, if it is due.
    pub fn pop_due(&mut self, queue: QueueId, now: Time) -> Option<Entry> {
        let Ticket { due, id, .. } = self.waiting_in(queue).next()?.ticket;
        let clock_was_put_back = due > now + MAX_WAIT;
        if due <= now || clock_was_put_back { self.waiting.remove(&(queue, due, id)) } else { None }
    }

    pub fn lease(&mut self, queue: QueueId, entry: Entry) {
        self.leased.insert((queue, entry.ticket.id), entry);
    }

    pub fn is_leased(&self, queue: QueueId, ticket: &Ticket) -> bool {
        self.leased.contains_key(&(queue, ticket.id))
    }

    /// The ticket as it was when its lease began.
    pub fn leased_ticket(&self, queue: QueueId, id: u64) -> Option<&Ticket> {
        self.leased.get(&(queue, id)).map(|entry| &entry.ticket)
    }

    pub fn give_back(&mut self, queue: QueueId, ticket: &Ticket) {
        if let Some(entry) = self.leased.remove(&(queue, ticket.id)) {
            self.push(queue, entry);
        }
    }

    /// Takes a URL out, whether it is leased or waits.
    pub fn remove(&mut self, queue: QueueId, id: u64, due: Time) -> Option<Entry> {
        self.leased.remove(&(queue, id)).or_else(|| self.waiting.remove(&(queue, due, id)))
    }

    /// Drops all of the queue's URLs.
    pub fn forget(&mut self, queue: QueueId) {
        let tickets: Vec<_> = self.all_in(queue).map(|entry| (entry.ticket.id, entry.ticket.due)).collect();
        for (id, due) in tickets {
            self.remove(queue, id, due);
        }
    }

    /// The tickets of the leased URLs of all queues.
    pub fn into_leased(self) -> Vec<(QueueId, Ticket)> {
        self.leased.into_iter().map(|((queue, _), entry)| (queue, entry.ticket)).collect()
    }
}
