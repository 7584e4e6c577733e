//! Which host goes next.
//!
//! Politeness comes from the structure: a host is in line only while it may start a request, at
//! the time when it may. From a request's start until its arrival the host is in no line.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use super::store::Pace;
use super::{HostId, Time};

/// The longest pause that `Retry-After` gets.
pub(crate) const MAX_PAUSE: Duration = Duration::from_secs(600);
/// The longest delay that `Crawl-delay` gets.
pub(crate) const MAX_CRAWL_DELAY: Duration = Duration::from_secs(60);
/// A host is backed off when this many URLs in a row have failed.
const FAILURES_TO_BACK_OFF: u8 = 10;
/// It is then tried one request at a time, and parked when this many of those have failed.
const PROBES: u8 = 5;
const FIRST_BACK_OFF: Duration = Duration::from_millis(500);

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
}

#[derive(Clone, Default)]
struct Host {
    /// When its last request arrived.
    last_start: Time,
    paused_until: Time,
    crawl_delay: Duration,
    /// Its place in line. Any other place that it has there is stale.
    due: Option<Time>,
    in_flight: u32,
    arriving: bool,
    started: bool,
    failures: u8,
    failed_probes: u8,
}

pub(super) struct Scheduler {
    concurrency: u32,
    per_host: u32,
    delay: Duration,
    hosts: Vec<Host>,
    /// Hosts that have not started in this run, and those that have. They take turns, or a million
    /// seed hosts would all give their robots.txt before any gave a page.
    lines: [BinaryHeap<Reverse<(Time, HostId)>>; 2],
    turn: usize,
    in_line: usize,
    in_flight: u32,
    busy_hosts: usize,
}

impl Scheduler {
    pub fn new(concurrency: u32, per_host: u32, delay: Duration) -> Self {
        let (hosts, lines) = Default::default();
        Self { concurrency, per_host, delay, hosts, lines, turn: 0, in_line: 0, in_flight: 0, busy_hosts: 0 }
    }

    fn host(&mut self, id: HostId) -> &mut Host {
        if id >= self.hosts.len() {
            self.hosts.resize(id + 1, Host::default());
        }
        &mut self.hosts[id]
    }

    /// An earlier run may have asked `id` a moment ago.
    pub fn resume(&mut self, id: HostId, now: Time) {
        self.host(id).last_start = now;
    }

    fn allowed_at(&self, host: &Host) -> Time {
        host.paused_until.max(host.last_start + self.delay.max(host.crawl_delay))
    }

    pub fn pace(&mut self, id: HostId) -> Pace {
        let host @ Host { crawl_delay, failures, failed_probes, .. } = self.host(id).clone();
        Pace { allowed_at: self.allowed_at(&host), crawl_delay, failures, failed_probes }
    }

    /// Goes on where another scheduler left `id`.
    pub fn adopt(&mut self, id: HostId, Pace { allowed_at, crawl_delay, failures, failed_probes }: Pace) {
        let host = self.host(id);
        (host.paused_until, host.crawl_delay) = (host.paused_until.max(allowed_at), host.crawl_delay.max(crawl_delay));
        (host.failures, host.failed_probes) = (failures, failed_probes);
    }

    /// Beyond half of all slots, a host gets only its share, so that hosts that stall cannot take them all.
    fn has_slot(&self, host: &Host) -> bool {
        let within_share = || host.in_flight as usize * (self.in_line + self.busy_hosts) < self.concurrency as usize;
        let may_overlap = host.in_flight < self.per_host && host.failures < FAILURES_TO_BACK_OFF;
        !host.arriving
            && (host.in_flight == 0 || (may_overlap && (self.in_flight < self.concurrency / 2 || within_share())))
    }

    /// Puts `id` in line for work that is ready at `ready`. A host without a free slot must be lined up again when it has one.
    pub fn line_up(&mut self, id: HostId, ready: Time) {
        self.host(id);
        let host = &self.hosts[id];
        let due = self.allowed_at(host).max(ready);
        if self.has_slot(host) && host.due.is_none_or(|known| due < known) {
            self.lines[usize::from(host.started)].push(Reverse((due, id)));
            self.in_line += usize::from(self.hosts[id].due.replace(due).is_none());
        }
    }

    pub fn leave_line(&mut self, id: HostId) {
        self.in_line -= usize::from(self.host(id).due.take().is_some());
    }

    fn first_in(&mut self, line: usize) -> Option<(Time, HostId)> {
        while let Some(&Reverse((due, id))) = self.lines[line].peek() {
            if self.hosts[id].due == Some(due) {
                return Some((due, id));
            }
            self.lines[line].pop();
        }
        None
    }

    fn first(&mut self) -> Option<(Time, HostId)> {
        [self.first_in(0), self.first_in(1)].into_iter().flatten().min()
    }

    /// When a request may next start, unless one has to end first.
    pub fn next_due(&mut self) -> Option<Time> {
        self.first().filter(|_| self.in_flight < self.concurrency).map(|(due, _)| due)
    }

    /// Takes a host that may start a request now out of line.
    pub fn next(&mut self, now: Time) -> Option<HostId> {
        while self.in_flight < self.concurrency {
            self.turn ^= 1;
            let mut firsts = [self.turn, self.turn ^ 1].into_iter().filter_map(|line| self.first_in(line));
            let (_, id) = firsts.find(|&(due, _)| due <= now)?;
            self.leave_line(id);
            if self.allowed_at(&self.hosts[id]) > now {
                self.line_up(id, now);
            } else if self.has_slot(&self.hosts[id]) {
                return Some(id);
            }
        }
        None
    }

    /// If the host has a delay, returns the grace for [`Self::arrived`], which must then be called.
    pub fn start(&mut self, id: HostId, now: Time) -> Option<Duration> {
        let host = &mut self.hosts[id];
        let delay = self.delay.max(host.crawl_delay);
        self.busy_hosts += usize::from(host.in_flight == 0);
        self.in_flight += 1;
        host.in_flight += 1;
        (host.started, host.last_start, host.arriving) = (true, now, !delay.is_zero());
        host.arriving.then_some(delay / 10)
    }

    pub fn arrived(&mut self, id: HostId, at: Time) {
        (self.hosts[id].arriving, self.hosts[id].last_start) = (false, at);
    }

    pub fn release(&mut self, id: HostId) {
        let host = &mut self.hosts[id];
        self.in_flight -= 1;
        host.in_flight -= 1;
        if host.in_flight == 0 {
            self.busy_hosts -= 1;
            host.arriving = false;
        }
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

    pub fn succeeded(&mut self, id: HostId) {
        (self.hosts[id].failures, self.hosts[id].failed_probes) = (0, 0);
    }

    /// Only first tries count towards a back-off, so that a few broken pages cannot bring one about.
    pub fn failed(&mut self, id: HostId, first_try: bool, now: Time) {
        let host = &mut self.hosts[id];
        if host.failures < FAILURES_TO_BACK_OFF {
            host.failures += u8::from(first_try);
        } else if host.last_start >= host.paused_until {
            host.failed_probes += 1;
        } else {
            return;
        }
        if host.failures == FAILURES_TO_BACK_OFF && host.failed_probes < PROBES {
            host.paused_until = host.paused_until.max(now + FIRST_BACK_OFF * (1 << host.failed_probes));
        }
    }

    pub fn is_parked(&self, id: HostId) -> bool {
        self.hosts.get(id).is_some_and(|host| host.failed_probes >= PROBES)
    }

    pub fn in_flight_to(&self, id: HostId) -> u32 {
        self.hosts.get(id).map_or(0, |host| host.in_flight)
    }

    pub fn in_flight(&self) -> u32 {
        self.in_flight
    }

    pub fn is_drained(&self) -> bool {
        self.in_flight == 0 && self.in_line == 0
    }

    pub fn brake(&mut self, has_waiting: bool) -> Brake {
        let first = self.first().map(|(due, id)| (due, &self.hosts[id]));
        match first {
            _ if self.in_flight >= self.concurrency => Brake::Concurrency,
            Some((due, host)) if due > host.last_start + self.delay.max(host.crawl_delay) => Brake::Pause,
            Some((_, host)) if host.crawl_delay > self.delay => Brake::CrawlDelay,
            Some(_) => Brake::Delay,
            None if !has_waiting => Brake::Answers,
            None if self.in_flight as usize >= self.busy_hosts * self.per_host as usize => Brake::PerHost,
            None if self.in_flight >= self.concurrency / 2 => Brake::Concurrency,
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
        assert_eq!(scheduler.start(0, at(0)), Some(SECOND));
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
            scheduler.start(id, at(0));
            scheduler.line_up(id, Time::ZERO);
        }
        assert!((10..=15).contains(&scheduler.in_flight()), "{}", scheduler.in_flight());
    }

    #[test]
    fn a_failing_host_is_backed_off_and_then_parked() {
        let mut scheduler = Scheduler::new(8, 1, Duration::ZERO);
        let mut starts = Vec::new();
        let mut now = at(0);
        while !scheduler.is_parked(0) {
            scheduler.line_up(0, now);
            now = scheduler.next_due().unwrap();
            assert_eq!(scheduler.next(now), Some(0));
            scheduler.start(0, now);
            starts.push(now.since(at(0)).as_millis());
            scheduler.release(0);
            scheduler.failed(0, true, now);
        }
        assert_eq!(starts[9..], [0, 500, 1500, 3500, 7500, 15500]);
    }
}
