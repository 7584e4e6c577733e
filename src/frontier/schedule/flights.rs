//! The leases that are out, and which of them take so long that they must make way.
//!
//! A host that drips its answers holds a slot until the timeout, and a few hundred such hosts would hold all slots.
//! So hosts are told apart by their [`Speed`]. Slow ones leave slots free for the others, and while there are slow or suspect
//! ones, the quick ones keep the slots that they have been using. A request that turns out slow while others wait is
//! withdrawn, and made again later.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::frontier::entry::QueueId;
use crate::frontier::time::Time;

/// The number in this run of a request, or of other work that takes a slot.
pub(crate) type FlightId = u64;

/// No request is slow before this.
const MIN_SLOW: Duration = Duration::from_secs(1);
/// Nor before it has taken this many times the usual time, so that a slow line makes no host slow.
const SLOW_FACTOR: u32 = 8;
/// Each answered page moves the usual time towards its own, by one of these factors. It settles where at most a
/// third of the pages are quicker.
const STEP_UP: f64 = 1.02;
const STEP_DOWN: f64 = 0.96;

/// A burst that keeps this machine busy for a moment says nothing about the line, so the usual time rises slowly.
const STEP_UP_EVERY: Duration = Duration::from_millis(50);
const FIRST_USUAL_TIME: Duration = Duration::from_millis(200);
/// What is left of the quick hosts' demand after each [`Flights::fade_demand`].
const DEMAND_FADING: f64 = 0.99;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Work {
    Page,
    /// A request that gets no record: one for robots.txt, a probe, or a page's resource.
    Robots,
    /// Matching costly rules, which sends no request.
    Check,
    /// Looking up the host's address, which sends it no request either.
    Resolve,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Speed {
    /// Its last two pages have come in time.
    Quick,
    /// Its last page has.
    Promising,
    #[default]
    Unknown,
    /// One lease has taken much longer than is usual. That may have been chance, or this machine's fault.
    Suspect,
    /// So has one that started after that.
    Slow,
}

impl Speed {
    /// What it becomes when `flight` ends. Only pages show that a host is quick: they may drip where robots.txt does not.
    pub fn after(self, flight: &Flight, took_long: bool) -> Self {
        match (self, flight.speed) {
            (Self::Slow, _) | (_, Self::Suspect | Self::Slow) if took_long => Self::Slow,
            _ if took_long => Self::Suspect,
            _ if flight.work != Work::Page => self,
            (Self::Quick | Self::Promising, _) => Self::Quick,
            _ => Self::Promising,
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Flight {
    pub queue: QueueId,
    pub started: Time,
    pub work: Work,
    /// Its host's when it started.
    pub delay: Duration,
    /// Its host's when it started. A slow one is never withdrawn.
    speed: Speed,
    /// It has had to wait for the slow lane.
    is_queued: bool,
    is_withdrawn: bool,
    /// Its answer has come, and is with a browser. It takes no slot, since the page's own requests need those.
    pub is_rendering: bool,
}

pub(crate) struct Flights {
    /// The oldest first.
    flights: BTreeMap<FlightId, Flight>,
    next_id: FlightId,
    pages: u32,
    rendering: u32,
    slow: u32,
    quick: u32,
    /// The most that `quick` has lately been.
    quick_demand: f64,
    usual_time: Duration,
    next_step_up: Time,
}

impl Flights {
    pub fn new() -> Self {
        Self {
            flights: BTreeMap::new(),
            next_id: 0,
            pages: 0,
            rendering: 0,
            slow: 0,
            quick: 0,
            quick_demand: 0.0,
            usual_time: FIRST_USUAL_TIME,
            next_step_up: Time::ZERO,
        }
    }

    /// Those that take a slot.
    pub fn len(&self) -> u32 {
        self.flights.len() as u32 - self.rendering
    }

    pub fn rendering(&self) -> u32 {
        self.rendering
    }

    pub fn get(&self, lease: FlightId) -> Option<&Flight> {
        self.flights.get(&lease)
    }

    pub fn pages(&self) -> u32 {
        self.pages
    }

    pub fn slow(&self) -> u32 {
        self.slow
    }

    /// How many of the free slots are kept for quick hosts, who get up to `most` in all.
    pub fn kept_for_quick(&self, most: u32) -> u32 {
        ((self.quick_demand * 1.25) as u32 + 1).min(most).saturating_sub(self.quick)
    }

    pub fn fade_demand(&mut self) {
        self.quick_demand *= DEMAND_FADING;
    }

    pub(super) fn start(&mut self, queue: QueueId, work: Work, speed: Speed, delay: Duration, now: Time) -> FlightId {
        self.next_id += 1;
        self.pages += u32::from(work == Work::Page);
        self.slow += u32::from(speed == Speed::Slow);
        self.quick += u32::from(speed == Speed::Quick);
        self.quick_demand = self.quick_demand.max(self.quick.into());
        let is_queued = work == Work::Check;
        let flight =
            Flight { queue, started: now, work, delay, speed, is_queued, is_withdrawn: false, is_rendering: false };
        self.flights.insert(self.next_id, flight);
        self.next_id
    }

    pub fn end(&mut self, lease: FlightId) -> Flight {
        let flight = self.flights.remove(&lease).expect("each lease ends once");
        self.pages -= u32::from(flight.work == Work::Page);
        if flight.is_rendering {
            self.rendering -= 1;
        } else {
            self.free_slot(&flight);
        }
        flight
    }

    fn free_slot(&mut self, flight: &Flight) {
        self.slow -= u32::from(flight.speed == Speed::Slow);
        self.quick -= u32::from(flight.speed == Speed::Quick);
    }

    pub(super) fn begin_rendering(&mut self, lease: FlightId) -> Flight {
        let flight = self.flights.get_mut(&lease).expect("the lease has not ended");
        flight.is_rendering = true;
        let flight = *flight;
        self.rendering += 1;
        self.free_slot(&flight);
        flight
    }

    pub fn note_queued(&mut self, lease: FlightId) {
        self.flights.entry(lease).and_modify(|flight| flight.is_queued = true);
    }

    /// The server had given the page of `flight` at `time`.
    pub fn note_answer(&mut self, flight: &Flight, time: Time) {
        if time.since(flight.started) <= self.usual_time {
            self.usual_time = self.usual_time.mul_f64(STEP_DOWN).max(MIN_SLOW / SLOW_FACTOR);
        } else if time >= self.next_step_up {
            self.usual_time = self.usual_time.mul_f64(STEP_UP);
            self.next_step_up = time + STEP_UP_EVERY;
        }
    }

    pub fn takes_long(&self, flight: &Flight, now: Time) -> bool {
        flight.is_withdrawn || now.since(flight.started) >= self.usual_time * SLOW_FACTOR
    }

    /// Withdraws up to `wanted` of the leases that take long or wait for the slow lane, the youngest first, and leaves `allowed` of them.
    pub fn withdraw(&mut self, wanted: usize, allowed: u32, now: Time) -> Vec<FlightId> {
        let may_go = |flight: &Flight| flight.speed != Speed::Slow && !flight.is_withdrawn && !flight.is_rendering;
        let staying = self.flights.iter().rev().filter(|(_, flight)| may_go(flight));
        let mut leases: Vec<_> =
            staying.filter(|(_, flight)| flight.is_queued || self.takes_long(flight, now)).map(|(&id, _)| id).collect();
        let excess = (leases.len() + self.slow as usize).saturating_sub(allowed as usize);
        leases.truncate(excess.min(wanted));
        for lease in &leases {
            self.flights.entry(*lease).and_modify(|flight| flight.is_withdrawn = true);
        }
        leases
    }
}
