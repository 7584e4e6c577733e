//! Which queue goes next. Each queue is paced as its host.
//!
//! Politeness comes from the structure: a host is in line only while it may start a request, at
//! the time when it may. From a request's start until its arrival the host is in no line.

mod addresses;
mod bottleneck;
mod flights;
mod host;
#[cfg(test)]
mod tests;
mod working_set;

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::net::IpAddr;
use std::time::Duration;

use self::addresses::Addresses;
pub(crate) use self::bottleneck::Bottleneck;
use self::flights::Speed;
pub(crate) use self::flights::{Flight, FlightId, Flights, Work};
pub(crate) use self::host::Pace;
use self::host::{Host, HostAddress, HostCounts, Limits, Line, Place};
use super::entry::QueueId;
use super::time::Time;
use crate::{HostSettings, Settings};

/// The longest pause that `Retry-After` gets.
pub(crate) const MAX_PAUSE: Duration = Duration::from_secs(600);
/// The longest delay that `Crawl-delay` gets.
const MAX_CRAWL_DELAY: Duration = Duration::from_secs(60);
const WITHDRAW_EVERY: Duration = Duration::from_millis(100);

const LINES: [Line; 6] = [Line::New, Line::Resting, Line::Started, Line::Quick, Line::Suspect, Line::Slow];

/// Hosts that have taken long, or have had their stint, get fewer turns.
const TURNS: [Line; 12] = {
    use Line::*;
    [New, Started, Quick, New, Started, Quick, New, Started, Quick, Resting, Suspect, Slow]
};

pub(crate) struct Schedule {
    concurrency: u32,
    /// How many hosts can keep their connections.
    max_working: usize,
    settings: Settings,
    /// Each that some host has. The first are those of a host without a table.
    limits: Vec<Limits>,
    hosts: Vec<Host>,
    counts: HostCounts,
    lines: [BinaryHeap<Reverse<(Time, QueueId)>>; LINES.len()],
    turn: usize,
    addresses: Addresses,
    /// The hosts whose addresses have just been claimed. They go first, before those claims are void.
    claimed: VecDeque<QueueId>,
    flights: Flights,
    next_withdrawal: Time,
}

impl Schedule {
    /// It `is_shared` if other workers send requests to the same addresses.
    pub fn new(settings: &Settings, concurrency: u32, is_shared: bool) -> Self {
        Self {
            concurrency,
            max_working: usize::MAX,
            settings: settings.clone(),
            limits: vec![Limits::new(settings, &HostSettings::default())],
            hosts: Vec::new(),
            counts: HostCounts::default(),
            lines: Default::default(),
            turn: 0,
            addresses: Addresses::new(is_shared),
            claimed: VecDeque::new(),
            flights: Flights::new(),
            next_withdrawal: Time::ZERO,
        }
    }

    pub(super) fn queue_count(&self) -> usize {
        self.hosts.len()
    }

    pub(super) fn add_queue(&mut self, table: &HostSettings) {
        let limits = Limits::new(&self.settings, table);
        let number = self.limits.iter().position(|known| *known == limits).unwrap_or_else(|| {
            self.limits.push(limits);
            self.limits.len() - 1
        });
        self.hosts.push(Host { limits: number as u32, ..Host::default() });
    }

    fn limits(&self, queue: QueueId) -> &Limits {
        &self.limits[self.hosts[queue].limits as usize]
    }

    /// The most pages that the queue may finish, over all runs.
    pub fn max_pages(&self, queue: QueueId) -> Option<u64> {
        self.limits(queue).max_pages
    }

    /// The least time between the starts of two requests to the host.
    pub fn delay(&self, queue: QueueId) -> Duration {
        let Host { crawl_delay, slowed_delay, .. } = self.hosts[queue];
        self.limits(queue).delay.max(crawl_delay).max(slowed_delay)
    }

    /// For every change to what [`HostCounts`] counts.
    fn update(&mut self, queue: QueueId, change: impl FnOnce(&mut Host)) {
        let host = &mut self.hosts[queue];
        self.counts.count(host, -1);
        change(host);
        self.counts.count(host, 1);
    }

    /// When the host's next request may start.
    pub fn allowed_at(&self, queue: QueueId) -> Time {
        let host = &self.hosts[queue];
        host.paused_until.max(host.last_start + self.delay(queue))
    }

    pub(super) fn pace(&self, queue: QueueId) -> Pace {
        let Host { last_start, crawl_delay, slowed_delay, .. } = self.hosts[queue];
        let delay = self.limits(queue).delay;
        Pace { last_start, allowed_at: self.allowed_at(queue), delay, crawl_delay, slowed_delay }
    }

    /// Goes on where another schedule left `queue`.
    pub(super) fn adopt(&mut self, queue: QueueId, pace: Pace) {
        let host = &mut self.hosts[queue];
        host.last_start = host.last_start.max(pace.last_start);
        host.paused_until = host.paused_until.max(pace.allowed_at);
        host.crawl_delay = host.crawl_delay.max(pace.crawl_delay);
        host.slowed_delay = pace.slowed_delay;
    }

    /// Beyond half of the slots that are open to it, a host gets only its share of them.
    fn has_slot(&self, queue: QueueId) -> bool {
        let host = &self.hosts[queue];
        if host.is_arriving || host.address == HostAddress::Resolving {
            return false;
        } else if host.requests() == 0 {
            return true;
        }
        let (slots_of_others, rivals) = if host.speed == Speed::Slow {
            (0, self.counts.active)
        } else {
            (self.flights.slow(), self.counts.active_and_not_slow())
        };
        let slots = self.concurrency - slots_of_others;
        let is_within_share = host.requests() as usize * rivals < slots as usize;
        let may_overlap = host.requests() < self.limits(queue).per_host;
        may_overlap && (self.flights.len() - slots_of_others < slots / 2 || is_within_share)
    }

    /// Whether there is a slot for a host from `line`.
    fn is_open(&self, line: Line) -> bool {
        let free = self.concurrency - self.flights.len();
        let kept = if self.counts.has_slow_hosts() && self.counts.active_and_quick > 0 {
            self.flights.kept_for_quick(self.concurrency / 2)
        } else {
            0
        };
        match line {
            Line::Quick => free > 0,
            Line::New | Line::Resting | Line::Started | Line::Suspect => free > kept,
            Line::Slow => {
                let usable_by_others =
                    self.counts.active_and_not_slow().saturating_mul(self.settings.per_host as usize);
                let left = (self.concurrency as usize).saturating_sub(usable_by_others) as u32;
                free > kept && self.flights.slow() < left.max(self.slots_for_slow_hosts())
            }
        }
    }

    /// What slow hosts get however many others wait.
    fn slots_for_slow_hosts(&self) -> u32 {
        self.concurrency.div_ceil(4)
    }

    /// Puts `queue` in line for work that is ready at `ready`. One without a free slot must be lined up again when it has one.
    pub fn line_up(&mut self, queue: QueueId, ready: Time) {
        let due = self.allowed_at(queue).max(ready);
        let line = self.hosts[queue].line(self.counts.has_slow_hosts());
        let has_good_place = match self.hosts[queue].place {
            Place::Nowhere => false,
            Place::InLine(its_line, its_time) => its_line == line && its_time <= due,
            Place::AtAddress => true,
        };
        if !has_good_place && self.has_slot(queue) {
            self.lines[line as usize].push(Reverse((due, queue)));
            self.update(queue, |host| host.place = Place::InLine(line, due));
        }
    }

    pub(super) fn leave_line(&mut self, queue: QueueId) {
        if let Host { place: Place::AtAddress, address: HostAddress::Known(address), .. } = self.hosts[queue] {
            self.addresses.leave(address, queue);
        }
        self.update(queue, |host| host.place = Place::Nowhere);
    }

    fn first_in(&mut self, line: Line) -> Option<(Time, QueueId)> {
        let heap = &mut self.lines[line as usize];
        while let Some(&Reverse((due, queue))) = heap.peek() {
            if self.hosts[queue].place == Place::InLine(line, due) {
                return Some((due, queue));
            }
            heap.pop();
        }
        None
    }

    fn first_if_open(&mut self, line: Line) -> Option<(Time, QueueId)> {
        if self.is_open(line) { self.first_in(line) } else { None }
    }

    fn first(&mut self) -> Option<(Time, QueueId)> {
        LINES.into_iter().filter_map(|line| self.first_if_open(line)).min()
    }

    /// When a request may next start, unless one has to end first.
    pub fn next_due(&mut self) -> Option<Time> {
        let in_line = self.first().map(|(due, _)| due);
        let at_address = self.addresses.next_release().filter(|_| self.free_slots() > 0);
        let to_claim = (self.addresses.unanswered_claims() > 0).then_some(Time::ZERO);
        [in_line, at_address, to_claim].into_iter().flatten().min()
    }

    fn free_slots(&self) -> usize {
        (self.concurrency - self.flights.len()) as usize
    }

    /// The first host that is due, in the next line that has one.
    fn next_in_turn(&mut self, now: Time) -> Option<QueueId> {
        let is_full = self.is_working_set_full(now);
        for _ in TURNS {
            self.turn = (self.turn + 1) % TURNS.len();
            let line = TURNS[self.turn];
            if is_full && matches!(line, Line::New | Line::Resting) {
                continue;
            }
            if let Some((due, queue)) = self.first_if_open(line)
                && due <= now
            {
                return Some(queue);
            }
        }
        None
    }

    /// Takes a host that may start a request now out of line.
    pub(super) fn next(&mut self, now: Time) -> Option<QueueId> {
        if self.free_slots() > 0 {
            self.release_from_addresses(now);
        }
        loop {
            let queue = match self.claimed.pop_front() {
                Some(queue) if matches!(self.hosts[queue].place, Place::InLine(line, _) if self.is_open(line)) => queue,
                Some(_) => continue,
                None if self.addresses.unanswered_claims() < self.free_slots() => self.next_in_turn(now)?,
                None => return None,
            };
            let has_slot = self.has_slot(queue);
            self.leave_line(queue);
            if self.allowed_at(queue) > now {
                self.line_up(queue, now);
            } else if has_slot && self.passes_address(queue, now) {
                return Some(queue);
            }
        }
    }

    fn release_from_addresses(&mut self, now: Time) {
        while let Some(queue) =
            self.addresses.release(now, |queue| self.limits[self.hosts[queue].limits as usize].address_delay)
        {
            self.return_from_address(queue);
        }
    }

    fn return_from_address(&mut self, queue: QueueId) {
        self.update(queue, |host| {
            host.place = Place::Nowhere;
            host.has_waited = true;
        });
        self.line_up(queue, Time::ZERO);
    }

    /// Whether the host's address is free for it. If not, the host waits there.
    fn passes_address(&mut self, queue: QueueId, now: Time) -> bool {
        let Host { address: HostAddress::Known(address), has_waited, .. } = self.hosts[queue] else { return true };
        if self.addresses.admit(address, queue, has_waited, self.limits(queue).address_delay, now) {
            return true;
        }
        self.update(queue, |host| host.place = Place::AtAddress);
        false
    }

    /// Whether the host's address has to be set before its first request.
    pub fn needs_address(&self, queue: QueueId) -> bool {
        self.hosts[queue].address == HostAddress::Unknown && !self.limits(queue).address_delay.is_zero()
    }

    /// `None` if it could not be found. The host must then be lined up again.
    pub fn set_address(&mut self, queue: QueueId, address: Option<IpAddr>) {
        if self.limits(queue).address_delay.is_zero() {
            return;
        }
        let address = address.map_or(HostAddress::Missing, |address| HostAddress::Known(self.addresses.id(address)));
        if address != self.hosts[queue].address {
            self.leave_line(queue);
            self.hosts[queue].address = address;
        }
    }

    /// The addresses that must be claimed from the other workers, each with the time until its next request.
    pub(super) fn take_address_claims(&mut self) -> Vec<(IpAddr, Duration)> {
        self.addresses.take_claims()
    }

    pub(super) fn answer_address_claim(&mut self, address: IpAddr, wait: Duration, now: Time) {
        if let Some(queue) = self.addresses.answer_claim(address, wait, now) {
            self.return_from_address(queue);
            self.claimed.push_back(queue);
        }
    }

    /// If a request starts on a host that has a delay, also returns the grace for [`Self::arrived`].
    pub fn start(&mut self, queue: QueueId, work: Work, now: Time) -> (FlightId, Option<Duration>) {
        self.update(queue, |host| host.in_flight += 1);
        let delay = self.delay(queue);
        let address_delay = self.limits(queue).address_delay;
        let host = &mut self.hosts[queue];
        let lease = self.flights.start(queue, work, host.speed, delay, now);
        match work {
            Work::Check => return (lease, None),
            Work::Resolve => {
                host.address = HostAddress::Resolving;
                return (lease, None);
            }
            Work::Page | Work::Robots => {}
        }
        host.has_waited = false;
        host.last_start = now;
        host.is_arriving = !delay.is_zero();
        if let HostAddress::Known(address) = host.address {
            self.addresses.note_start(address, address_delay, now);
        }
        self.count_in_stint(queue);
        (lease, if delay.is_zero() { None } else { Some(delay / 10) })
    }

    pub fn arrived(&mut self, queue: QueueId, at: Time) {
        self.hosts[queue].is_arriving = false;
        self.hosts[queue].last_start = at;
    }

    /// Frees the slot of `lease`. The host must then be lined up again.
    pub fn end(&mut self, lease: FlightId, now: Time) -> Flight {
        let flight = self.flights.end(lease);
        self.update(flight.queue, |host| {
            host.in_flight -= 1;
            host.rendering -= u32::from(flight.is_rendering);
        });
        if !flight.is_rendering {
            self.note_end_of_request(&flight, now);
        }
        flight
    }

    /// As [`Self::end`], but the flight goes on without a slot, and must still be ended.
    pub fn begin_rendering(&mut self, lease: FlightId, now: Time) {
        let flight = self.flights.begin_rendering(lease);
        self.update(flight.queue, |host| host.rendering += 1);
        self.note_end_of_request(&flight, now);
    }

    fn note_end_of_request(&mut self, flight: &Flight, now: Time) {
        let took_long = self.flights.takes_long(flight, now);
        self.update(flight.queue, |host| {
            host.speed = host.speed.after(flight, took_long);
            if flight.work == Work::Resolve {
                host.address = HostAddress::Unknown;
            }
            if host.requests() == 0 && host.is_arriving {
                host.is_arriving = false;
                host.last_start = now;
            }
        });
    }

    /// The leases that must make way, because they take long while hosts that are not slow wait for a slot.
    pub fn withdraw_slow(&mut self, now: Time) -> Vec<FlightId> {
        if now < self.next_withdrawal {
            return Vec::new();
        }
        self.next_withdrawal = now + WITHDRAW_EVERY;
        self.flights.fade_demand();
        self.release_from_addresses(now);
        let is_held_up = |line| !self.is_open(line) && self.first_in(line).is_some_and(|(due, _)| due <= now);
        if !LINES.into_iter().filter(|&line| line != Line::Slow).any(is_held_up) {
            return Vec::new();
        }
        let waiting = self.counts.active - self.counts.in_flight;
        self.flights.withdraw(waiting.max(1), self.slots_for_slow_hosts(), now)
    }

    pub fn pause(&mut self, queue: QueueId, until: Time) {
        let host = &mut self.hosts[queue];
        host.paused_until = host.paused_until.max(until);
    }

    /// `Crawl-delay` counts from the answer that named it, since its request's arrival may not have been watched.
    pub fn set_crawl_delay(&mut self, queue: QueueId, delay: Duration, now: Time) {
        let users_delay = self.limits(queue).delay;
        let host = &mut self.hosts[queue];
        host.crawl_delay = host.crawl_delay.max(delay.min(MAX_CRAWL_DELAY));
        if host.crawl_delay > users_delay {
            host.last_start = host.last_start.max(now);
        }
    }

    pub fn forget_crawl_delay(&mut self, queue: QueueId) {
        self.hosts[queue].crawl_delay = Duration::ZERO;
    }

    /// The server had given the page of `flight` at `time`.
    pub fn answered(&mut self, flight: &Flight, time: Time) {
        self.flights.note_answer(flight, time);
        self.hosts[flight.queue].speed_up();
    }

    /// The server has refused a request that was sent at this `delay`, for coming too soon.
    pub fn slow_down(&mut self, queue: QueueId, delay: Duration) {
        self.hosts[queue].slow_down(delay);
    }

    pub fn note_queued(&mut self, lease: FlightId) {
        self.flights.note_queued(lease);
    }

    pub fn set_parked(&mut self, queue: QueueId, is_parked: bool) {
        self.update(queue, |host| host.is_parked = is_parked);
    }

    pub fn in_flight_to(&self, queue: QueueId) -> u32 {
        self.hosts[queue].in_flight
    }

    /// Those of the host's flights that are with a browser.
    pub fn rendering_of(&self, queue: QueueId) -> u32 {
        self.hosts[queue].rendering
    }

    pub fn flights(&self) -> &Flights {
        &self.flights
    }

    pub fn is_drained(&self) -> bool {
        self.counts.active == 0
    }

    /// Whether only parked hosts are in line or in flight.
    pub fn has_only_probes(&self) -> bool {
        self.counts.active == self.counts.active_and_parked
    }

    /// Probes are lined up only a few at a time, so that they can be stopped.
    pub fn has_room_for_probe(&self) -> bool {
        self.counts.active_and_parked < self.concurrency as usize
    }
}
