//! Why a run goes no faster.

use super::Schedule;
use crate::frontier::entry::QueueId;
use crate::frontier::time::Time;

/// What keeps the next request from starting.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Bottleneck {
    Concurrency,
    PerHost,
    Delay,
    /// The delay of a host's own table.
    HostDelay,
    AddressDelay,
    CrawlDelay,
    /// The host has answered 429, and is asked more slowly.
    RateLimit,
    /// `Retry-After`, or a back-off.
    Pause,
    /// Every known URL is in flight, or waits for its robots.txt.
    Answers,
    /// Pages wait for the browser.
    Browser,
    /// Other workers hold the hosts that are left, or those are not due.
    Others,
    /// The hosts that are left are down.
    Outage,
    /// Nothing is left, and more seeds may come.
    Seeds,
    /// Nothing is left until a page comes due again.
    NothingDue,
}

impl Schedule {
    /// `has_waiting` tells whether some URLs are pending and not in flight.
    pub fn bottleneck(&mut self, has_waiting: bool) -> Bottleneck {
        let in_flight = self.flights.len();
        if in_flight >= self.concurrency {
            Bottleneck::Concurrency
        } else if self.addresses.next_release().is_some() {
            Bottleneck::AddressDelay
        } else if let Some((due, queue)) = self.first() {
            self.bottleneck_of(queue, due)
        } else if self.flights.rendering() > 0 {
            Bottleneck::Browser
        } else if !has_waiting {
            Bottleneck::Answers
        } else if in_flight as usize >= self.counts.in_flight * self.settings.per_host as usize {
            Bottleneck::PerHost
        } else if in_flight >= self.concurrency / 2 {
            Bottleneck::Concurrency
        } else {
            Bottleneck::Answers
        }
    }

    /// Why `queue` is not due before `due`.
    fn bottleneck_of(&self, queue: QueueId, due: Time) -> Bottleneck {
        let users_delay = self.limits(queue).delay;
        if due > self.hosts[queue].last_start + self.delay(queue) {
            Bottleneck::Pause
        } else if self.hosts[queue].slowed_delay > users_delay.max(self.hosts[queue].crawl_delay) {
            Bottleneck::RateLimit
        } else if self.delay(queue) > users_delay {
            Bottleneck::CrawlDelay
        } else if users_delay != self.settings.delay {
            Bottleneck::HostDelay
        } else {
            Bottleneck::Delay
        }
    }
}
