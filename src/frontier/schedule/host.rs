//! What the schedule knows of the host behind one queue.

use std::time::Duration;

use super::addresses::AddressId;
use super::flights::Speed;
use crate::frontier::time::Time;
use crate::{HostSettings, Settings};

/// The bounds of the delay that a rate limit can bring about.
const MIN_SLOWED_DELAY: Duration = Duration::from_millis(1);
const MAX_SLOWED_DELAY: Duration = Duration::from_secs(60);
/// Each request that is let through takes off this part of it.
const RECOVERY: u32 = 24;

/// What a schedule must know of a host to take it over from another.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Pace {
    pub last_start: Time,
    pub allowed_at: Time,
    /// The user's, and that of its robots.txt.
    pub delay: Duration,
    pub crawl_delay: Duration,
    /// What its rate limit has called for.
    pub slowed_delay: Duration,
}

/// The user's settings for some hosts.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Limits {
    pub delay: Duration,
    pub address_delay: Duration,
    pub per_host: u32,
    pub max_pages: Option<u64>,
}

impl Limits {
    pub fn new(settings: &Settings, table: &HostSettings) -> Self {
        let delay = table.delay.unwrap_or(settings.delay);
        let address_delay = settings.address_delay.unwrap_or(delay.min(settings.delay) / 10);
        Self {
            delay,
            // Behind a proxy, the addresses are not known.
            address_delay: if settings.proxy.is_some() { Duration::ZERO } else { address_delay },
            per_host: table.per_host.unwrap_or(settings.per_host),
            max_pages: table.max_pages.or(settings.max_pages_per_host),
        }
    }
}

/// The lines take turns. Otherwise a million seed hosts would all give their robots.txt before any gave a page.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Line {
    /// Hosts that have not started in this run.
    New,
    /// Those that have had their stint, and wait for another.
    Resting,
    /// Those that are in their stint, and in none of the lines below.
    Started,
    Quick,
    Suspect,
    Slow,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Place {
    #[default]
    Nowhere,
    /// Any other place that it has in a line is stale.
    InLine(Line, Time),
    /// It is due, and waits for other hosts on its address.
    AtAddress,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum HostAddress {
    #[default]
    Unknown,
    Resolving,
    Known(AddressId),
    /// The look-up has failed.
    Missing,
}

#[derive(Default)]
pub(super) struct Host {
    /// The number of its [`Limits`].
    pub limits: u32,
    /// When its last request arrived.
    pub last_start: Time,
    pub paused_until: Time,
    pub crawl_delay: Duration,
    pub place: Place,
    pub address: HostAddress,
    /// It has waited at its address, and goes before the hosts that still do.
    pub has_waited: bool,
    pub in_flight: u32,
    /// Those of its flights that are with a browser.
    pub rendering: u32,
    /// Its last request has started, and is not known to have arrived.
    pub is_arriving: bool,
    pub has_started: bool,
    /// Zero before its first request, and between its stints.
    pub requests_in_stint: u8,
    pub speed: Speed,
    pub is_parked: bool,
    /// The delay that its rate limit calls for, as far as that is known.
    pub slowed_delay: Duration,
}

impl Host {
    fn is_active(&self) -> bool {
        self.place != Place::Nowhere || self.in_flight > 0
    }

    /// Those of its flights that take a slot.
    pub fn requests(&self) -> u32 {
        self.in_flight - self.rendering
    }

    pub fn is_working(&self) -> bool {
        self.is_active() && self.requests_in_stint > 0
    }

    /// Quick hosts need a line of their own only beside slow ones.
    pub fn line(&self, has_slow_hosts: bool) -> Line {
        match self.speed {
            Speed::Slow => Line::Slow,
            Speed::Suspect => Line::Suspect,
            _ if self.has_started && self.requests_in_stint == 0 => Line::Resting,
            Speed::Quick if has_slow_hosts => Line::Quick,
            _ if self.has_started => Line::Started,
            _ => Line::New,
        }
    }

    /// It has refused a request that came `delay` after the one before. Others that were sent as fast add nothing to that.
    pub fn slow_down(&mut self, delay: Duration) {
        self.slowed_delay = self.slowed_delay.max((2 * delay).clamp(2 * MIN_SLOWED_DELAY, MAX_SLOWED_DELAY));
    }

    /// It has let a request through.
    pub fn speed_up(&mut self) {
        self.slowed_delay -= self.slowed_delay / RECOVERY;
        if self.slowed_delay < MIN_SLOWED_DELAY {
            self.slowed_delay = Duration::ZERO;
        }
    }
}

/// How many hosts there are of each kind.
#[derive(Default)]
pub(super) struct HostCounts {
    /// In line or in flight.
    pub active: usize,
    pub active_and_quick: usize,
    pub active_and_suspect: usize,
    pub active_and_slow: usize,
    pub active_and_parked: usize,
    pub working: usize,
    pub in_flight: usize,
}

impl HostCounts {
    /// `change` is 1 or -1.
    pub fn count(&mut self, host: &Host, change: isize) {
        let add = |count: &mut usize, applies: bool| *count = count.wrapping_add_signed(change * isize::from(applies));
        add(&mut self.active, host.is_active());
        add(&mut self.active_and_slow, host.is_active() && host.speed == Speed::Slow);
        add(&mut self.active_and_quick, host.is_active() && host.speed == Speed::Quick);
        add(&mut self.active_and_suspect, host.is_active() && host.speed == Speed::Suspect);
        add(&mut self.active_and_parked, host.is_active() && host.is_parked);
        add(&mut self.working, host.is_working());
        add(&mut self.in_flight, host.requests() > 0);
    }

    pub fn has_slow_hosts(&self) -> bool {
        self.active_and_slow + self.active_and_suspect > 0
    }

    pub fn active_and_not_slow(&self) -> usize {
        self.active - self.active_and_slow
    }
}
