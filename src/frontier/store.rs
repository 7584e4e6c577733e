//! The calls behind which a crawl's state is kept: in a folder, or in Redis for several workers.

use std::time::Duration;

use super::{Entry, Fence, Found, HostFacts, HostId, Next, Outcome, Refusal, Ticket, Time};
use crate::error::Result;
use crate::normalize::{Fingerprint, KeyRules};
use crate::output::Page;
use crate::policy::SeedHosts;
use crate::stats::{Counters, Stats};

/// Sees a finished page and its body before the page is recorded.
pub(crate) type OnPage<'a> = &'a mut dyn FnMut(&Page, &[u8]);

/// What a scheduler must know of a host to take it over from another.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Pace {
    pub allowed_at: Time,
    pub crawl_delay: Duration,
    pub failures: u8,
    pub failed_probes: u8,
}

/// How things stand with a host in this run.
#[derive(Clone, Copy, Default)]
pub(super) struct Standing {
    pub pace: Pace,
    pub is_in_flight: bool,
    /// This run has a request to send it, whether or not it has URLs.
    pub is_needed: bool,
    /// It is down, or has used up its budget.
    pub is_given_up: bool,
}

/// The methods with a body are for a store that others share. One that is alone holds every host, always.
pub(super) trait Store {
    /// Hosts are numbered from 0.
    fn hosts(&self) -> usize;
    fn host_id(&mut self, name: &str) -> HostId;
    fn find_host(&self, name: &str) -> Option<HostId>;
    fn name(&self, host: HostId) -> &str;
    fn facts(&self, host: HostId) -> &HostFacts;
    /// Those that the crawl began with.
    fn keys(&self) -> &KeyRules;
    fn counters(&self) -> &Counters;

    /// The hosts that have gained URLs since the last call.
    fn take_woken(&mut self) -> Vec<HostId>;
    fn has_waiting(&self, host: HostId) -> bool;
    /// Leases the host's next URL, which is then given back, finished, retried or refused.
    fn take(&mut self, host: HostId, now: Time) -> Result<Next>;
    fn give_back(&mut self, host: HostId, ticket: &Ticket);
    fn referrer(&mut self, host: HostId, ticket: &Ticket) -> Result<Option<String>>;

    /// True only if `key` has been seen. A store that cannot tell at once says false.
    fn is_known_seen(&self, key: Fingerprint) -> Result<bool>;
    /// Admits some links of the leased `page`, and tells how many were new. They count only as `OtherMarks` and
    /// `Pending`, until the page is finished.
    fn admit_portion(&mut self, page: &Entry, links: &Found, now: Time) -> Result<usize>;
    /// Ends the lease of a provisional URL. If `key` is new it is marked, and the URL is next in its queue.
    fn confirm(&mut self, entry: Entry, key: Fingerprint, now: Time) -> Result<()>;
    fn admit_sitemaps(&mut self, robots_url: &str, found: &Found, now: Time) -> Result<()>;
    /// The page goes to the `on_page` of this call, or to that of the next [`Self::commit`].
    fn finish(&mut self, entry: Entry, outcome: Outcome, now: Time, on_page: OnPage) -> Result<()>;
    fn retry(&mut self, entry: Entry, not_before: Time, now: Time) -> Result<()>;
    fn refuse(&mut self, entry: Entry, why: Refusal, rule: &str, now: Time) -> Result<()>;
    /// Keeps the WARC records of a response that is no page.
    fn archive(&mut self, url: &str, records: &[u8], now: Time) -> Result<()>;
    fn note_outage(&mut self, host: HostId, origin: &str, problem: &str, now: Time) -> Result<()>;
    fn pause(&mut self, host: HostId, until: Time, now: Time) -> Result<()>;

    /// After this, a kill loses nothing that has happened.
    fn commit(&mut self, on_page: OnPage) -> Result<()>;
    /// Does what has fallen due, and tells when to commit and be called again.
    fn maintain(&mut self, now: Time) -> Result<Time>;
    fn close(self: Box<Self>) -> Result<Stats>;

    /// Whether this run may send requests to `host`.
    fn holds(&self, _: HostId) -> bool {
        true
    }

    /// Whether the lease of `ticket` still stands. If not, its outcome is void.
    fn is_out(&self, _: HostId, _: &Ticket) -> bool {
        true
    }

    /// What ends the requests that start now, should their hosts be lost.
    fn fence(&self) -> Option<Fence> {
        None
    }

    fn observe(&mut self, _: HostId, _: Standing) {}

    /// The hosts that have been taken over since the last call.
    fn take_adopted(&mut self) -> Vec<(HostId, Pace)> {
        Vec::new()
    }

    /// The crawl's seeds, if somebody else has added to them since the last call.
    fn take_new_seeds(&mut self) -> Option<SeedHosts> {
        None
    }

    /// Whether there is work that this run does not know of.
    fn has_work_elsewhere(&self) -> bool {
        false
    }
}
