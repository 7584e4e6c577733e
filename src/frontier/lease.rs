//! Leasing: whose turn it is, and which of its URLs is next.

use super::Core;
use super::entry::{Entry, QueueId, queue_name};
use super::fence::Fence;
use super::store::{BandState, QueueStatus};
use super::time::Time;
use crate::error::Result;
use crate::policy::Band;

/// What a queue has next.
pub(crate) enum NextUrl {
    Leased(Entry),
    /// Only retries, the first of which is due then.
    DueAt(Time),
    Nothing,
}

/// What a run wants of a queue.
#[derive(Clone, Copy, Default)]
pub(crate) struct Demand {
    /// It would lease the queue's next URL.
    pub wants_urls: bool,
    /// It has a request of its own for the queue's host.
    pub has_request: bool,
    /// In a job, it needs to own the queue, even while it has no turn to use.
    pub is_needed: bool,
    /// In a job, other workers need not try the queue either.
    pub is_given_up: bool,
}

impl Core {
    /// Whether this run may send requests to the queue's host.
    pub fn owns(&self, queue: QueueId) -> bool {
        self.store.ownership().is_none_or(|job| job.owns(queue))
    }

    /// Whether another worker is to get the queue, as soon as its flights have ended.
    pub fn is_handing_over(&self, queue: QueueId) -> bool {
        self.store.ownership().is_some_and(|job| job.owns(queue) && !job.may_lease(queue))
    }

    /// What ends the requests that start now, should their queues pass to another worker.
    pub fn fence(&self) -> Option<Fence> {
        self.store.ownership().map(|job| job.fence().clone())
    }

    /// The first band that has URLs, if they can be taken now.
    fn first_band(&self, queue: QueueId) -> Option<Band> {
        for band in Band::ALL {
            match self.store.band_state(queue, band) {
                BandState::Ready => return Some(band),
                BandState::Unread => return None,
                BandState::Empty => {}
            }
        }
        None
    }

    /// Whether the queue has URLs to lease, now or after a retry's wait.
    pub fn has_waiting(&self, queue: QueueId) -> bool {
        self.store.ownership().is_none_or(|job| job.may_lease(queue))
            && (self.first_band(queue).is_some() || self.store.queues().front.next_due(queue).is_some())
    }

    /// Whether the queue has a URL that is due, even if a job has yet to read it.
    pub fn has_url_for(&self, queue: QueueId, now: Time) -> bool {
        let is_due_at_front = self.store.queues().front.next_due(queue).is_some_and(|due| due <= now);
        self.store.ownership().is_none_or(|job| job.may_lease(queue))
            && (is_due_at_front || Band::ALL.into_iter().any(|band| !self.is_band_empty(queue, band)))
    }

    /// Call it whenever something has changed for `queue`. It is then in line if and only if it has work.
    pub fn line_up(&mut self, queue: QueueId, demand: Demand) {
        if let Some(job) = self.store.ownership_mut() {
            let status = QueueStatus {
                pace: self.schedule.pace(queue),
                is_in_flight: self.schedule.in_flight_to(queue) > 0,
                is_needed: demand.is_needed,
                is_given_up: demand.is_given_up,
            };
            job.observe(queue, status);
        }
        if (demand.wants_urls && self.has_waiting(queue)) || (demand.has_request && self.owns(queue)) {
            self.schedule.line_up(queue, Time::ZERO);
        } else {
            self.schedule.leave_line(queue);
        }
    }

    /// Takes a queue out of line whose host may be sent a request now. Call it only after [`Self::commit`].
    pub fn next_turn(&mut self, now: Time) -> Option<QueueId> {
        self.schedule.next(now)
    }

    /// In a job, claims the addresses of the hosts that [`Self::next_turn`] has passed over for want of that.
    /// True if there were any. Their turns must then be taken at once.
    pub fn claim_addresses(&mut self) -> Result<bool> {
        let claims = self.schedule.take_address_claims();
        let Some(job) = self.store.ownership_mut().filter(|_| !claims.is_empty()) else { return Ok(false) };
        let waits = job.claim_addresses(&claims)?;
        let now = Time::now();
        for ((address, _), wait) in claims.into_iter().zip(waits) {
            self.schedule.answer_address_claim(address, wait, now);
        }
        Ok(true)
    }

    /// Leases the queue's next URL: one that is due at its front, or else the first of its first band.
    pub fn lease(&mut self, queue: QueueId, now: Time) -> Result<NextUrl> {
        self.lease_up_to(queue, Band::Last, now)
    }

    /// Whether the queue has URLs at its front or in its preferred band.
    pub fn has_front_or_preferred_urls(&self, queue: QueueId) -> bool {
        self.store.queues().front.next_due(queue).is_some() || !self.is_band_empty(queue, Band::Preferred)
    }

    /// As [`Self::lease`], but from no band after `last_band`.
    pub fn lease_up_to(&mut self, queue: QueueId, last_band: Band, now: Time) -> Result<NextUrl> {
        let mut next = self.store.queues_mut().front.pop_due(queue, now);
        if next.is_none()
            && let Some(band) = self.first_band(queue).filter(|&band| band <= last_band)
        {
            next = self.store.pop(queue, band)?;
        }
        let Some(entry) = next else {
            return Ok(self.store.queues().front.next_due(queue).map_or(NextUrl::Nothing, NextUrl::DueAt));
        };
        Ok(NextUrl::Leased(self.start_lease(queue, entry)))
    }

    /// Leases the first URL of one band, whatever the bands before it hold. `None` if it has none at hand.
    pub fn lease_from(&mut self, queue: QueueId, band: Band) -> Result<Option<Entry>> {
        if self.store.band_state(queue, band) != BandState::Ready {
            return Ok(None);
        }
        Ok(self.store.pop(queue, band)?.map(|entry| self.start_lease(queue, entry)))
    }

    fn start_lease(&mut self, queue: QueueId, mut entry: Entry) -> Entry {
        self.store.queues_mut().front.lease(queue, entry.clone());
        self.make_provisional_if_rekeyed(&mut entry);
        entry
    }

    pub fn is_band_empty(&self, queue: QueueId, band: Band) -> bool {
        self.store.band_state(queue, band) == BandState::Empty
    }

    /// In a job it takes a round trip, and counts the leased URLs too.
    pub fn band_length(&mut self, queue: QueueId, band: Band) -> Result<u64> {
        let name = self.queue_name(queue).to_owned();
        Ok(self.store.read_band(&name, band, 0)?.length)
    }

    /// The band that `--prefer` and `--defer` give `url`.
    pub fn band_of(&self, url: &str) -> Band {
        self.order.band_of(url)
    }

    /// Whether the lease of `entry` still stands. In a job it is lost with its queue, and its outcome is then void.
    pub fn is_leased(&self, entry: &Entry) -> bool {
        let Some(queue) = self.find_queue(queue_name(&entry.url)) else { return false };
        self.store.queues().front.is_leased(queue, &entry.ticket)
            && self.store.ownership().is_none_or(|job| job.fence().is_open())
    }

    /// Ends a lease as if it had not been given. The URL is next in its queue.
    pub fn give_back(&mut self, queue: QueueId, entry: &Entry) {
        self.store.queues_mut().front.give_back(queue, &entry.ticket);
    }
}
