//! Which hosts are in doubt and which are down, in this run.
//!
//! A failed request may be the page's fault or the host's, so its try is held *in doubt*. It counts once the host
//! has answered a later request: another page, or a *probe* for robots.txt. If the probe fails too, the host is
//! *parked*, and the tries are forgotten. A parked host is probed, less and less often, until it answers.

use std::collections::BTreeSet;
use std::time::Duration;

use foldhash::{HashMap, HashSet};

use crate::crawl::outcome::Outcome;
use crate::frontier::{Entry, QueueId, Time};

const MIN_PROBE_GAP: Duration = Duration::from_secs(1);
/// For a host that has answered before. Any other waits as long as it has been down.
const MAX_PROBE_GAP: Duration = Duration::from_secs(60);
/// A page that is in flight at the start of more outages than this may be what brings its host down.
const MAX_EXCUSES: u8 = 3;

/// A failed try that has not been counted.
pub(super) struct Attempt {
    pub entry: Entry,
    pub outcome: Outcome,
    pub failed_at: Time,
}

#[derive(Default)]
struct Doubt {
    attempts: Vec<Attempt>,
    is_probing: bool,
}

pub(super) struct Outage {
    pub since: Time,
    /// What went wrong, for a message.
    pub problem: String,
    /// The scheme that failed last.
    pub secure: bool,
    /// Whether the host has ever answered, in any run.
    pub had_answered: bool,
    /// It answers 429, so robots.txt says nothing about its pages.
    pub is_refusing: bool,
    /// When the last probe that has failed was sent.
    pub last_failed_probe: Time,
    pub has_probe_out: bool,
    /// One page may go, as a probe.
    pub may_try_page: bool,
    pub probes: u32,
    /// The tickets of the pages that have failed, so that other pages go as probes first.
    pub failed_pages: HashSet<u64>,
    next_probe: Time,
}

impl Outage {
    pub fn new(problem: String, secure: bool, had_answered: bool, now: Time) -> Self {
        Self {
            since: now,
            problem,
            secure,
            had_answered,
            is_refusing: false,
            last_failed_probe: Time::ZERO,
            has_probe_out: false,
            may_try_page: false,
            probes: 0,
            failed_pages: HashSet::default(),
            next_probe: Time::NEVER,
        }
    }

    /// The time from a probe that is sent `now` to the next.
    pub fn probe_gap(&self, now: Time) -> Duration {
        let down_for = now.since(self.since);
        if self.had_answered {
            (down_for / 4).clamp(MIN_PROBE_GAP, MAX_PROBE_GAP)
        } else {
            down_for.max(10 * MIN_PROBE_GAP)
        }
    }
}

#[derive(Default)]
pub(super) struct Health {
    /// For each host that has answered in this run, whether its last answer came over https.
    answers: Vec<Option<bool>>,
    /// The last host that answered.
    pub witness: Option<QueueId>,
    doubts: HashMap<QueueId, Doubt>,
    attempts_in_doubt: u64,
    outages: HashMap<QueueId, Outage>,
    /// The parked hosts, by when they are next probed.
    probes: BTreeSet<(Time, QueueId)>,
    /// When hosts that were parked came back.
    returns: HashMap<QueueId, Time>,
    /// How often a URL's try has been put down to an outage, by its host and its ticket.
    excuses: HashMap<(QueueId, u64), u8>,
}

impl Health {
    pub fn note_answer(&mut self, host: QueueId, secure: bool) {
        if host >= self.answers.len() {
            self.answers.resize(host + 1, None);
        }
        self.answers[host] = Some(secure);
        self.witness = Some(host);
    }

    /// Whether the host's last answer came over https, if it has given one in this run.
    pub fn answered_securely(&self, host: QueueId) -> Option<bool> {
        self.answers.get(host).copied().flatten()
    }

    pub fn doubt(&mut self, host: QueueId, attempt: Attempt) {
        self.doubts.entry(host).or_default().attempts.push(attempt);
        self.attempts_in_doubt += 1;
    }

    pub fn attempts(&self, host: QueueId) -> &[Attempt] {
        self.doubts.get(&host).map_or(&[], |doubt| &doubt.attempts)
    }

    pub fn attempts_in_doubt(&self) -> u64 {
        self.attempts_in_doubt
    }

    /// Whether a probe is out that will settle the host's doubts.
    pub fn is_probing(&self, host: QueueId) -> bool {
        self.doubts.get(&host).is_some_and(|doubt| doubt.is_probing)
    }

    pub fn set_probing(&mut self, host: QueueId, is_probing: bool) {
        self.doubts.entry(host).and_modify(|doubt| doubt.is_probing = is_probing);
    }

    /// Takes the host's attempts that had failed by `time`.
    pub fn take_attempts(&mut self, host: QueueId, time: Time) -> Vec<Attempt> {
        let Some(doubt) = self.doubts.get_mut(&host) else { return Vec::new() };
        let taken: Vec<_> = doubt.attempts.extract_if(.., |attempt| attempt.failed_at <= time).collect();
        if doubt.attempts.is_empty() {
            self.doubts.remove(&host);
        }
        self.attempts_in_doubt -= taken.len() as u64;
        taken
    }

    /// Whether a try of `entry` may still be put down to an outage. It uses up one excuse.
    pub fn excuse(&mut self, host: QueueId, entry: &Entry) -> bool {
        let excuses = self.excuses.entry((host, entry.ticket.id)).or_default();
        *excuses = excuses.saturating_add(1);
        *excuses <= MAX_EXCUSES
    }

    /// The URL of `entry` has its record.
    pub fn forget(&mut self, host: QueueId, entry: &Entry) {
        self.excuses.remove(&(host, entry.ticket.id));
    }

    pub fn outage(&self, host: QueueId) -> Option<&Outage> {
        self.outages.get(&host)
    }

    pub fn outage_mut(&mut self, host: QueueId) -> Option<&mut Outage> {
        self.outages.get_mut(&host)
    }

    pub fn outages(&self) -> impl ExactSizeIterator<Item = (QueueId, &Outage)> {
        self.outages.iter().map(|(&host, outage)| (host, outage))
    }

    /// Whether the host was down at `time`, or has been since.
    pub fn was_down(&self, host: QueueId, time: Time) -> bool {
        self.outages.contains_key(&host) || self.returns.get(&host).is_some_and(|&back| time < back)
    }

    pub fn park(&mut self, host: QueueId, outage: Outage) {
        let first_probe = outage.since + outage.probe_gap(outage.since);
        self.outages.insert(host, outage);
        self.plan_probe(host, first_probe);
    }

    pub fn unpark(&mut self, host: QueueId, now: Time) {
        if let Some(outage) = self.outages.remove(&host) {
            self.probes.remove(&(outage.next_probe, host));
            self.returns.insert(host, now);
        }
    }

    pub fn plan_probe(&mut self, host: QueueId, time: Time) {
        if let Some(outage) = self.outages.get_mut(&host) {
            self.probes.remove(&(outage.next_probe, host));
            self.probes.insert((time, host));
            outage.next_probe = time;
        }
    }

    /// The parked host that is to be probed first, and when.
    pub fn next_probe(&self) -> Option<(Time, QueueId)> {
        self.probes.first().copied()
    }
}
