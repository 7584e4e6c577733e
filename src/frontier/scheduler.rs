//! Which host goes next.
//!
//! Politeness comes from the structure: a host is in line only while it may start a request, at
//! the time when it may. From a request's start until its arrival the host is in no line.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use super::flights::{Flight, Flights, Speed, Work};
use super::store::Pace;
use super::{HostId, LeaseId, Time};

/// The longest pause that `Retry-After` gets.
pub(crate) const MAX_PAUSE: Duration = Duration::from_secs(600);
/// The longest delay that `Crawl-delay` gets.
pub(crate) const MAX_CRAWL_DELAY: Duration = Duration::from_secs(60);
/// A host is backed off when it has answered 429 to this many URLs in a row.
const REFUSALS_TO_BACK_OFF: u8 = 10;
/// It is then asked one request at a time, and parked when it has refused this many of those.
const BACK_OFFS: u8 = 5;
const FIRST_BACK_OFF: Duration = Duration::from_millis(500);
const WITHDRAW_EVERY: Duration = Duration::from_millis(100);

/// What keeps the next request from starting.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Brake {
    Concurrency,
    PerHost,
    Delay,
    CrawlDelay,
    /// `Retry-After`, or a back-off.
    Pause,
    /// Every known URL is in flight, or waits for its robots.txt.
    Answers,
    /// Other workers hold the hosts that are left, or those are not due.
    Others,
    /// The hosts that are left are down.
    Outage,
}

/// The lines take turns. Otherwise a million seed hosts would all give their robots.txt before any gave a page.
#[derive(Clone, Copy, PartialEq)]
enum Line {
    /// Hosts that have not started in this run.
    New,
    /// Those that have, and whose speed is not known.
    Started,
    Quick,
    Suspect,
    Slow,
}

const LINES: [Line; 5] = [Line::New, Line::Started, Line::Quick, Line::Suspect, Line::Slow];

/// Hosts that have taken long get fewer turns.
const TURNS: [Line; 11] = {
    use Line::*;
    [New, Started, Quick, New, Started, Quick, New, Started, Quick, Suspect, Slow]
};

#[derive(Clone, Default)]
struct Host {
    /// When its last request arrived.
    last_start: Time,
    paused_until: Time,
    crawl_delay: Duration,
    /// Its place in line. Any other place that it has there is stale.
    place: Option<(Time, Line)>,
    in_flight: u32,
    arriving: bool,
    started: bool,
    speed: Speed,
    is_parked: bool,
    /// Answers of 429 in a row, and back-offs in a row that ended with another.
    refusals: u8,
    back_offs: u8,
}

impl Host {
    fn is_active(&self) -> bool {
        self.place.is_some() || self.in_flight > 0
    }
}

/// How many hosts there are of each kind.
#[derive(Default)]
struct Tally {
    /// In line or in flight.
    active: usize,
    active_and_quick: usize,
    active_and_suspect: usize,
    active_and_slow: usize,
    active_and_parked: usize,
    in_flight: usize,
}

impl Tally {
    fn count(&mut self, host: &Host, change: isize) {
        let add = |count: &mut usize, applies: bool| *count = count.wrapping_add_signed(change * isize::from(applies));
        add(&mut self.active, host.is_active());
        add(&mut self.active_and_slow, host.is_active() && host.speed == Speed::Slow);
        add(&mut self.active_and_quick, host.is_active() && host.speed == Speed::Quick);
        add(&mut self.active_and_suspect, host.is_active() && host.speed == Speed::Suspect);
        add(&mut self.active_and_parked, host.is_active() && host.is_parked);
        add(&mut self.in_flight, host.in_flight > 0);
    }

    fn active_and_not_slow(&self) -> usize {
        self.active - self.active_and_slow
    }
}

pub(super) struct Scheduler {
    concurrency: u32,
    per_host: u32,
    delay: Duration,
    hosts: Vec<Host>,
    tally: Tally,
    lines: [BinaryHeap<Reverse<(Time, HostId)>>; LINES.len()],
    turn: usize,
    flights: Flights,
    next_withdrawal: Time,
}

impl Scheduler {
    pub fn new(concurrency: u32, per_host: u32, delay: Duration) -> Self {
        Self {
            concurrency,
            per_host,
            delay,
            hosts: Vec::new(),
            tally: Tally::default(),
            lines: Default::default(),
            turn: 0,
            flights: Flights::new(),
            next_withdrawal: Time::ZERO,
        }
    }

    fn host(&mut self, id: HostId) -> &mut Host {
        if id >= self.hosts.len() {
            self.hosts.resize(id + 1, Host::default());
        }
        &mut self.hosts[id]
    }

    /// For every change to what the tally counts.
    fn update(&mut self, id: HostId, change: impl FnOnce(&mut Host)) {
        self.host(id);
        let host = &mut self.hosts[id];
        self.tally.count(host, -1);
        change(host);
        self.tally.count(host, 1);
    }

    /// An earlier run may have asked `id` a moment ago.
    pub fn resume(&mut self, id: HostId, now: Time) {
        self.host(id).last_start = now;
    }

    /// When the host's next request may start.
    pub fn allowed_at(&self, id: HostId) -> Time {
        let Some(host) = self.hosts.get(id) else { return Time::ZERO };
        host.paused_until.max(host.last_start + self.delay.max(host.crawl_delay))
    }

    pub fn pace(&mut self, id: HostId) -> Pace {
        let Host { crawl_delay, refusals, back_offs, .. } = *self.host(id);
        Pace { allowed_at: self.allowed_at(id), crawl_delay, failures: refusals, failed_probes: back_offs }
    }

    /// Goes on where another scheduler left `id`.
    pub fn adopt(&mut self, id: HostId, pace: Pace) {
        let host = self.host(id);
        host.paused_until = host.paused_until.max(pace.allowed_at);
        host.crawl_delay = host.crawl_delay.max(pace.crawl_delay);
        host.refusals = pace.failures;
        host.back_offs = pace.failed_probes;
    }

    /// Beyond half of the slots that are open to it, a host gets only its share of them.
    fn has_slot(&self, host: &Host) -> bool {
        if host.arriving || host.in_flight == 0 {
            return !host.arriving;
        }
        let (others, rivals) = if host.speed == Speed::Slow {
            (0, self.tally.active)
        } else {
            (self.flights.slow(), self.tally.active_and_not_slow())
        };
        let slots = self.concurrency - others;
        let is_within_share = host.in_flight as usize * rivals < slots as usize;
        let may_overlap = host.in_flight < self.per_host && host.refusals < REFUSALS_TO_BACK_OFF;
        may_overlap && (self.flights.len() - others < slots / 2 || is_within_share)
    }

    /// Whether there is a slot for a host from `line`.
    fn is_open(&self, line: Line) -> bool {
        let free = self.concurrency - self.flights.len();
        let has_slow_hosts = self.tally.active_and_slow + self.tally.active_and_suspect > 0;
        let kept = if has_slow_hosts && self.tally.active_and_quick > 0 {
            self.flights.kept_for_quick(self.concurrency / 2)
        } else {
            0
        };
        match line {
            Line::Quick => free > 0,
            Line::New | Line::Started | Line::Suspect => free > kept,
            Line::Slow => {
                let usable_by_others = self.tally.active_and_not_slow().saturating_mul(self.per_host as usize);
                let left = (self.concurrency as usize).saturating_sub(usable_by_others) as u32;
                free > kept && self.flights.slow() < left.max(self.slots_for_slow_hosts())
            }
        }
    }

    /// What slow hosts get however many others wait.
    fn slots_for_slow_hosts(&self) -> u32 {
        self.concurrency.div_ceil(4)
    }

    /// Puts `id` in line for work that is ready at `ready`. A host without a free slot must be lined up again when it has one.
    pub fn line_up(&mut self, id: HostId, ready: Time) {
        self.host(id);
        let (host, due) = (&self.hosts[id], self.allowed_at(id).max(ready));
        let line = match host {
            Host { speed: Speed::Slow, .. } => Line::Slow,
            Host { speed: Speed::Quick, .. } => Line::Quick,
            Host { speed: Speed::Suspect, .. } => Line::Suspect,
            Host { started: true, .. } => Line::Started,
            _ => Line::New,
        };
        if self.has_slot(host) && host.place.is_none_or(|(known, known_line)| due < known || line != known_line) {
            self.lines[line as usize].push(Reverse((due, id)));
            self.update(id, |host| host.place = Some((due, line)));
        }
    }

    pub fn leave_line(&mut self, id: HostId) {
        self.update(id, |host| host.place = None);
    }

    fn first_in(&mut self, line: Line) -> Option<(Time, HostId)> {
        let heap = &mut self.lines[line as usize];
        while let Some(&Reverse((due, id))) = heap.peek() {
            if self.hosts[id].place == Some((due, line)) {
                return Some((due, id));
            }
            heap.pop();
        }
        None
    }

    fn first_if_open(&mut self, line: Line) -> Option<(Time, HostId)> {
        if self.is_open(line) { self.first_in(line) } else { None }
    }

    fn first(&mut self) -> Option<(Time, HostId)> {
        LINES.into_iter().filter_map(|line| self.first_if_open(line)).min()
    }

    /// When a request may next start, unless one has to end first.
    pub fn next_due(&mut self) -> Option<Time> {
        self.first().map(|(due, _)| due)
    }

    /// The first host that is due, in the next line that has one.
    fn next_in_turn(&mut self, now: Time) -> Option<HostId> {
        for _ in TURNS {
            self.turn = (self.turn + 1) % TURNS.len();
            if let Some((_, id)) = self.first_if_open(TURNS[self.turn]).filter(|&(due, _)| due <= now) {
                return Some(id);
            }
        }
        None
    }

    /// Takes a host that may start a request now out of line.
    pub fn next(&mut self, now: Time) -> Option<HostId> {
        loop {
            let id = self.next_in_turn(now)?;
            let has_slot = self.has_slot(&self.hosts[id]);
            self.leave_line(id);
            if self.allowed_at(id) > now {
                self.line_up(id, now);
            } else if has_slot {
                return Some(id);
            }
        }
    }

    /// If a request starts on a host that has a delay, also returns the grace for [`Self::arrived`].
    pub fn start(&mut self, id: HostId, work: Work, now: Time) -> (LeaseId, Option<Duration>) {
        self.update(id, |host| host.in_flight += 1);
        let host = &mut self.hosts[id];
        let lease = self.flights.start(id, work, host.speed, now);
        if work == Work::Check {
            return (lease, None);
        }
        let delay = self.delay.max(host.crawl_delay);
        host.started = true;
        host.last_start = now;
        host.arriving = !delay.is_zero();
        (lease, host.arriving.then_some(delay / 10))
    }

    pub fn arrived(&mut self, id: HostId, at: Time) {
        self.hosts[id].arriving = false;
        self.hosts[id].last_start = at;
    }

    /// Frees the slot of `lease`. The host must then be lined up again.
    pub fn end(&mut self, lease: LeaseId, now: Time) -> Flight {
        let flight = self.flights.end(lease);
        let took_long = self.flights.takes_long(&flight, now);
        self.update(flight.host, |host| {
            host.in_flight -= 1;
            host.speed = host.speed.after(&flight, took_long);
            if host.in_flight == 0 && host.arriving {
                host.arriving = false;
                host.last_start = now;
            }
        });
        flight
    }

    /// The leases that must make way, because they take long while hosts that are not slow wait for a slot.
    pub fn withdraw_slow(&mut self, now: Time) -> Vec<LeaseId> {
        if now < self.next_withdrawal {
            return Vec::new();
        }
        self.next_withdrawal = now + WITHDRAW_EVERY;
        self.flights.fade_demand();
        let is_held_up = |line| !self.is_open(line) && self.first_in(line).is_some_and(|(due, _)| due <= now);
        if ![Line::New, Line::Started, Line::Quick, Line::Suspect].into_iter().any(is_held_up) {
            return Vec::new();
        }
        let waiting = self.tally.active - self.tally.in_flight;
        self.flights.withdraw(waiting.max(1), self.slots_for_slow_hosts(), now)
    }

    pub fn pause(&mut self, id: HostId, until: Time) {
        let host = self.host(id);
        host.paused_until = host.paused_until.max(until);
    }

    /// `Crawl-delay` counts from the answer that named it, since its request's arrival may not have been watched.
    pub fn set_crawl_delay(&mut self, id: HostId, delay: Duration, now: Time) {
        let least = self.delay;
        let host = self.host(id);
        host.crawl_delay = host.crawl_delay.max(delay.min(MAX_CRAWL_DELAY));
        if host.crawl_delay > least {
            host.last_start = host.last_start.max(now);
        }
    }

    /// The server had given the page of `flight` at `time`.
    pub fn answered(&mut self, flight: &Flight, time: Time) {
        self.flights.note_answer(flight, time);
        self.hosts[flight.host].refusals = 0;
        self.hosts[flight.host].back_offs = 0;
    }

    /// The host has answered 429. True if backing off has not helped.
    ///
    /// Only first tries count towards a back-off, so that a few pages cannot bring one about.
    pub fn refused(&mut self, id: HostId, is_first_try: bool, now: Time) -> bool {
        let host = &mut self.hosts[id];
        if host.refusals < REFUSALS_TO_BACK_OFF {
            host.refusals += u8::from(is_first_try);
        } else if host.last_start >= host.paused_until {
            host.back_offs = host.back_offs.saturating_add(1);
        } else {
            return false;
        }
        if host.refusals == REFUSALS_TO_BACK_OFF && host.back_offs < BACK_OFFS {
            host.paused_until = host.paused_until.max(now + FIRST_BACK_OFF * (1 << host.back_offs));
        }
        host.back_offs >= BACK_OFFS
    }

    pub fn note_queued(&mut self, lease: LeaseId) {
        self.flights.note_queued(lease);
    }

    pub fn set_parked(&mut self, id: HostId, is_parked: bool) {
        self.update(id, |host| host.is_parked = is_parked);
    }

    pub fn in_flight_to(&self, id: HostId) -> u32 {
        self.hosts.get(id).map_or(0, |host| host.in_flight)
    }

    pub fn flights(&self) -> &Flights {
        &self.flights
    }

    pub fn is_drained(&self) -> bool {
        self.tally.active == 0
    }

    /// Whether only parked hosts are in line or in flight.
    pub fn has_only_probes(&self) -> bool {
        self.tally.active == self.tally.active_and_parked
    }

    /// Probes are lined up only a few at a time, so that they can be stopped.
    pub fn has_room_for_probe(&self) -> bool {
        self.tally.active_and_parked < self.concurrency as usize
    }

    pub fn brake(&mut self, has_waiting: bool) -> Brake {
        let first = self.first().map(|(due, id)| (due, &self.hosts[id]));
        let in_flight = self.flights.len();
        match first {
            _ if in_flight >= self.concurrency => Brake::Concurrency,
            Some((due, host)) if due > host.last_start + self.delay.max(host.crawl_delay) => Brake::Pause,
            Some((_, host)) if host.crawl_delay > self.delay => Brake::CrawlDelay,
            Some(_) => Brake::Delay,
            None if !has_waiting => Brake::Answers,
            None if in_flight as usize >= self.tally.in_flight * self.per_host as usize => Brake::PerHost,
            None if in_flight >= self.concurrency / 2 => Brake::Concurrency,
            None => Brake::Answers,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn at(seconds: u32) -> Time {
        Time::ZERO + SECOND * (1000 + seconds)
    }

    #[test]
    fn the_delay_counts_from_arrival_and_other_hosts_go_on() {
        let mut scheduler = Scheduler::new(8, 2, 10 * SECOND);
        (0..2).for_each(|id| scheduler.line_up(id, Time::ZERO));
        assert_eq!(scheduler.next(at(0)), Some(0));
        assert_eq!(scheduler.start(0, Work::Page, at(0)).1, Some(SECOND));
        scheduler.line_up(0, Time::ZERO);
        assert_eq!([scheduler.next(at(20)), scheduler.next(at(20))], [Some(1), None]);
        scheduler.arrived(0, at(25));
        scheduler.line_up(0, Time::ZERO);
        scheduler.pause(0, at(36));
        assert_eq!([34, 35, 36].map(|time| scheduler.next(at(time))), [None, None, Some(0)]);
    }

    #[test]
    fn hosts_that_stall_leave_slots_for_the_others() {
        let mut scheduler = Scheduler::new(20, 8, Duration::ZERO);
        (10..40).for_each(|id| scheduler.line_up(id, at(5)));
        (0..10).for_each(|id| scheduler.line_up(id, Time::ZERO));
        while let Some(id) = scheduler.next(at(0)) {
            scheduler.start(id, Work::Page, at(0));
            scheduler.line_up(id, Time::ZERO);
        }
        assert!((10..=15).contains(&scheduler.flights.len()), "{}", scheduler.flights.len());
    }

    #[test]
    fn requests_that_take_long_make_way_and_their_hosts_then_leave_slots_free() {
        let mut scheduler = Scheduler::new(10, 1, Duration::ZERO);
        let start_all = |scheduler: &mut Scheduler, now| {
            let mut started = Vec::new();
            while let Some(id) = scheduler.next(now) {
                started.push((id, scheduler.start(id, Work::Page, now).0));
            }
            started
        };
        (0..20).for_each(|id| scheduler.line_up(id, Time::ZERO));
        let first = start_all(&mut scheduler, at(0));
        assert_eq!(scheduler.withdraw_slow(at(1)), [0; 0]);
        let withdrawn = scheduler.withdraw_slow(at(2));
        assert_eq!((first.len(), withdrawn.len(), scheduler.withdraw_slow(at(3)).len()), (10, 7, 0));
        let mut flying = first;
        for second in 3..20 {
            for (id, lease) in flying {
                scheduler.end(lease, at(3 * second));
                scheduler.line_up(id, Time::ZERO);
            }
            flying = start_all(&mut scheduler, at(3 * second));
        }
        // By now all are slow, so none is withdrawn, and those that end leave their slots to a newcomer.
        scheduler.line_up(20, Time::ZERO);
        assert_eq!((scheduler.flights.slow(), scheduler.withdraw_slow(at(90)).len()), (10, 0));
        scheduler.end(flying[0].1, at(90));
        assert_eq!(scheduler.next(at(90)), Some(20));
    }

    #[test]
    fn on_a_slow_line_no_request_is_withdrawn() {
        let mut scheduler = Scheduler::new(2, 1, Duration::ZERO);
        for round in 0..200 {
            let (lease, _) = scheduler.start(0, Work::Page, at(5 * round));
            let flight = scheduler.end(lease, at(5 * round + 5));
            scheduler.answered(&flight, at(5 * round + 5));
        }
        (1..4).for_each(|id| scheduler.line_up(id, Time::ZERO));
        while let Some(id) = scheduler.next(at(1000)) {
            scheduler.start(id, Work::Page, at(1000));
        }
        assert_eq!([scheduler.withdraw_slow(at(1010)).len(), scheduler.withdraw_slow(at(1060)).len()], [0, 1]);
    }

    #[test]
    fn a_host_that_keeps_refusing_is_backed_off_and_then_given_up() {
        let mut scheduler = Scheduler::new(8, 1, Duration::ZERO);
        let mut starts = Vec::new();
        let mut now = at(0);
        loop {
            scheduler.line_up(0, now);
            now = scheduler.next_due().unwrap();
            assert_eq!(scheduler.next(now), Some(0));
            let (lease, _) = scheduler.start(0, Work::Page, now);
            starts.push(now.since(at(0)).as_millis());
            scheduler.end(lease, now);
            if scheduler.refused(0, true, now) {
                break;
            }
        }
        assert_eq!(starts[9..], [0, 500, 1500, 3500, 7500, 15500]);
    }
}
