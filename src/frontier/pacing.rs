//! Pacing: what a run tells the core of its requests, and of how fast each host may be asked.
//!
//! A *flight* is a request, or other work, that holds one of the run's slots. Anyone may read the [`Schedule`], but only
//! the core changes it. Nothing here is stored, and nothing here lines a queue up unless it says so: after a change for a
//! queue, call [`Core::line_up`].

use std::net::IpAddr;
use std::time::Duration;

use super::Core;
use super::entry::QueueId;
use super::schedule::{Bottleneck, Flight, FlightId, Schedule, Work};
use super::time::Time;
use crate::stats::Counter;

/// Questions.
impl Core {
    pub fn schedule(&self) -> &Schedule {
        &self.schedule
    }

    /// Whether the queue has finished as many pages as its budget allows.
    pub fn has_spent_budget(&self, queue: QueueId) -> bool {
        self.would_spend_budget(queue, 0)
    }

    /// Whether the queue's budget is spent, or will be by its flights and by the `held` answers that have no record yet.
    pub fn is_over_budget(&self, queue: QueueId, held: usize) -> bool {
        self.would_spend_budget(queue, u64::from(self.schedule.in_flight_to(queue)) + held as u64)
    }

    fn would_spend_budget(&self, queue: QueueId, more_pages: u64) -> bool {
        self.schedule.max_pages(queue).is_some_and(|budget| self.facts(queue).finished + more_pages >= budget)
    }

    /// When [`Self::next_turn`] next has a queue, unless a flight has to end first.
    pub fn next_turn_at(&mut self) -> Option<Time> {
        self.schedule.next_due()
    }

    /// What keeps more requests from starting.
    pub fn bottleneck(&mut self) -> Bottleneck {
        if self.schedule.is_drained() && self.has_work_elsewhere() {
            return Bottleneck::Others;
        }
        let has_waiting = self.counters().get(Counter::Pending) > u64::from(self.schedule.flights().len());
        self.schedule.bottleneck(has_waiting)
    }
}

/// A flight, from its start to its end.
impl Core {
    /// If a request starts on a host that has a delay, also returns its grace. That host then gets no turn until
    /// [`Self::note_arrival`], or until its flights have ended.
    pub fn start_flight(&mut self, queue: QueueId, work: Work, now: Time) -> (FlightId, Option<Duration>) {
        self.schedule.start(queue, work, now)
    }

    /// For a page whose arrival nobody will report. Its host's delay counts from `now`.
    pub fn start_unwatched_flight(&mut self, queue: QueueId, now: Time) -> FlightId {
        let (flight, _grace) = self.schedule.start(queue, Work::Page, now);
        self.schedule.arrived(queue, now);
        flight
    }

    /// The request that `queue` last started has reached its host. The host's delay counts from then.
    pub fn note_arrival(&mut self, queue: QueueId, at: Time) {
        self.schedule.arrived(queue, at);
    }

    /// The flight's response has to wait for the slow lane.
    pub fn note_queued(&mut self, flight: FlightId) {
        self.schedule.note_queued(flight);
    }

    /// The flights that must make way, because they take long while other hosts wait. Each must still be ended.
    pub fn withdraw_slow_flights(&mut self, now: Time) -> Vec<FlightId> {
        self.schedule.withdraw_slow(now)
    }

    /// The flight's answer goes to a browser. That frees its slot, and it must still be ended.
    pub fn begin_rendering(&mut self, flight: FlightId, now: Time) {
        self.schedule.begin_rendering(flight, now);
    }

    /// Frees the flight's slot, and returns its queue.
    pub fn end_flight(&mut self, flight: FlightId, now: Time) -> QueueId {
        self.schedule.end(flight, now).queue
    }

    /// As [`Self::end_flight`], for a request. `server` is the address that has answered it, where that is known.
    pub fn end_request(&mut self, flight: FlightId, server: Option<IpAddr>, now: Time) -> Flight {
        let flight = self.schedule.end(flight, now);
        if server.is_some() {
            self.schedule.set_address(flight.queue, server);
        }
        flight
    }

    /// As [`Self::end_flight`], for a [`Work::Resolve`]. `address` is `None` if the host has none.
    pub fn end_lookup(&mut self, flight: FlightId, address: Option<IpAddr>, now: Time) -> QueueId {
        let queue = self.end_flight(flight, now);
        self.schedule.set_address(queue, address);
        queue
    }
}

/// The pace of a host.
impl Core {
    /// Says how many hosts can keep their connections. Without it, all hosts take turns.
    pub fn limit_working_set(&mut self, hosts: usize) {
        self.schedule.limit_working_set(hosts);
    }

    /// For a host whose address needs no lookup.
    pub fn set_address(&mut self, queue: QueueId, address: IpAddr) {
        self.schedule.set_address(queue, Some(address));
    }

    /// Puts `queue` in line for a URL that is not due before `due`.
    pub fn line_up_for(&mut self, queue: QueueId, due: Time) {
        self.schedule.line_up(queue, due);
    }

    /// The queue gets no turn before `until`. Unlike [`Self::pause`], it holds only for this run.
    pub fn back_off(&mut self, queue: QueueId, until: Time) {
        self.schedule.pause(queue, until);
    }

    /// The host has refused a request that was sent at this `delay`, for coming too soon.
    pub fn slow_down(&mut self, queue: QueueId, delay: Duration) {
        self.schedule.slow_down(queue, delay);
    }

    /// The host had given the page of `flight` at `time`. One that was slowed down is asked a little faster again.
    pub fn note_good_answer(&mut self, flight: &Flight, time: Time) {
        self.schedule.answered(flight, time);
    }

    /// A robots.txt of the host has named this `Crawl-delay`, or none. The longest so far holds.
    pub fn obey_crawl_delay(&mut self, queue: QueueId, delay: Option<Duration>, now: Time) {
        if let Some(delay) = delay {
            self.schedule.set_crawl_delay(queue, delay, now);
        }
    }

    /// As [`Self::obey_crawl_delay`], but earlier delays no longer hold.
    pub fn replace_crawl_delay(&mut self, queue: QueueId, delay: Option<Duration>, now: Time) {
        self.schedule.forget_crawl_delay(queue);
        self.obey_crawl_delay(queue, delay, now);
    }

    /// A parked host is sent only probes.
    pub fn set_parked(&mut self, queue: QueueId, is_parked: bool) {
        self.schedule.set_parked(queue, is_parked);
    }
}
