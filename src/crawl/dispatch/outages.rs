//! Parking the hosts that are down, probing them, and deciding how long a run waits for them.
//!
//! When only parked hosts are left, those that have ever answered hold the run for `--patience`. The others hold it
//! only if the fault may be ours, as when DNS is away. The *witness*, the last host that answered, tells: once it
//! answers again they are probed one last time.

use std::time::Duration;

use indicatif::HumanCount;

use super::health::Outage;
use super::{Dispatcher, Purpose, RobotsRequest};
use crate::error::Result;
use crate::frontier::{Entry, NextUrl, QueueFacts, QueueId, Time};
use crate::normalize::Parts;
use crate::policy::Band;
use crate::stats::Counter;

/// How often it is worked out whether any host still holds the run.
const LOOK_EVERY: Duration = Duration::from_millis(100);
/// A wait is announced once it has lasted this long.
const ANNOUNCE_AFTER: Duration = Duration::from_millis(500);
const WITNESS_GAP: Duration = Duration::from_secs(5);

/// A time in which only parked hosts are left.
pub(super) struct Wait {
    since: Time,
    /// The crawl's fetched pages at that time. In a job, another worker may add to them.
    fetched: u64,
    network: Network,
    next_look: Time,
    is_announced: bool,
    pub is_over: bool,
}

/// What the witness has told.
#[derive(Clone, Copy, PartialEq)]
enum Network {
    Unknown,
    Asked,
    /// The witness has failed, and is asked again at this time.
    Away(Time),
    /// The witness answered at this time.
    Up(Time),
}

impl Dispatcher {
    pub(super) fn origin(&self, host: QueueId, secure: bool) -> String {
        format!("{}://{}/", if secure { "https" } else { "http" }, self.core.queue_name(host))
    }

    /// Records that `url`'s origin cannot be reached.
    pub(super) fn note_outage(&mut self, url: Parts, problem: &str, now: Time) -> Result<()> {
        if self.policy.seeds.has_host(url) {
            self.notices.note_seed_problem(problem.to_owned());
        }
        self.core.note_outage(&url.sibling("/"), problem, now)
    }

    /// Stops all requests to `host` but probes, and gives back the URLs whose tries were in doubt.
    pub(super) fn park(&mut self, host: QueueId, secure: bool, problem: String, now: Time) -> Result<()> {
        self.health.park(host, Outage::new(problem, secure, self.has_answered(host), now));
        self.core.schedule.set_parked(host, true);
        for attempt in self.health.take_attempts(host, Time::NEVER) {
            if self.health.excuse(host, &attempt.entry) {
                self.give_back_failed(host, &attempt.entry);
            } else {
                self.record_or_retry(host, attempt.entry, attempt.outcome, now)?;
            }
        }
        Ok(())
    }

    /// `page` has failed because of an outage, and no try is counted.
    pub(super) fn give_back_failed(&mut self, host: QueueId, page: &Entry) {
        if let Some(outage) = self.health.outage_mut(host) {
            outage.failed_pages.insert(page.ticket.id);
        }
        self.core.give_back(host, page);
    }

    /// Leases the host's next URL. A parked host's pages take turns, so that a broken one cannot hide its return.
    pub(super) fn take_next(&mut self, host: QueueId, now: Time) -> Result<NextUrl> {
        // Only known pages pass a budget, and they are never in a later band.
        let last_band = if self.has_spent_budget(host) { Band::Preferred } else { Band::Last };
        let mut next = self.core.lease_up_to(host, last_band, now)?;
        let Some(outage) = self.health.outage_mut(host) else { return Ok(next) };
        let mut passed_over = Vec::new();
        while let NextUrl::Leased(entry) = &next
            && outage.failed_pages.contains(&entry.ticket.id)
        {
            passed_over.push(entry.clone());
            next = self.core.lease_up_to(host, last_band, now)?;
        }
        for entry in &passed_over {
            self.core.give_back(host, entry);
        }
        if passed_over.is_empty() || matches!(next, NextUrl::Leased(_)) {
            return Ok(next);
        }
        outage.failed_pages.clear();
        self.core.lease_up_to(host, last_band, now)
    }

    /// Whether the host has ever answered, in any run.
    pub(super) fn has_answered(&self, host: QueueId) -> bool {
        let facts = self.core.facts(host);
        self.health.answered_securely(host).is_some() || facts.finished > facts.dead
    }

    /// The host has answered a request that started at `asked`. So it is up, and earlier failures were their pages' own.
    pub(super) fn host_is_up(&mut self, host: QueueId, secure: bool, asked: Time, now: Time) -> Result<()> {
        self.health.note_answer(host, secure);
        if self.health.outage(host).is_some_and(|outage| outage.since <= asked) {
            self.health.unpark(host, now);
            self.core.schedule.set_parked(host, false);
            self.origins.reopen(host);
        }
        self.count_doubts(host, asked, now)
    }

    /// Counts the host's tries that had failed by `time`.
    pub(super) fn count_doubts(&mut self, host: QueueId, time: Time, now: Time) -> Result<()> {
        for attempt in self.health.take_attempts(host, time) {
            self.record_or_retry(host, attempt.entry, attempt.outcome, now)?;
        }
        Ok(())
    }

    /// The request that settles the doubts about `host`.
    pub(super) fn probe_for_doubts(&mut self, host: QueueId, now: Time) -> Option<RobotsRequest> {
        let failed_securely = Parts::of(&self.health.attempts(host).first()?.entry.url).secure;
        let secure = self.health.answered_securely(host).unwrap_or(failed_securely);
        self.health.set_probing(host, true);
        Some(RobotsRequest::new(Parts::of(&self.origin(host, secure)), Purpose::ProbeHost, 0, now))
    }

    /// Lines up the probes that are due, and tells when to be called again.
    pub fn watch_outages(&mut self, now: Time) -> Time {
        let fetched = self.counters().get(Counter::Fetched);
        let has_outages = self.health.outages().len() > 0;
        self.wait.take_if(|wait| !has_outages || wait.fetched != fetched);
        if has_outages && self.wait.is_none() && !self.stays_alive() && self.core.schedule.has_only_probes() {
            let network = Network::Unknown;
            self.wait =
                Some(Wait { since: now, fetched, network, next_look: now, is_announced: false, is_over: false });
        }
        let next_look = self.review_wait(now);
        if self.wait.as_ref().is_some_and(|wait| wait.is_over) {
            return Time::NEVER;
        }
        while let Some((due, host)) = self.health.next_probe().filter(|_| self.core.schedule.has_room_for_probe()) {
            if due > now {
                return due.min(next_look);
            }
            self.probe(host, now);
        }
        next_look
    }

    fn probe(&mut self, host: QueueId, now: Time) {
        let allowed_at = self.core.schedule.allowed_at(host);
        if allowed_at > now {
            return self.health.plan_probe(host, allowed_at);
        }
        let has_work = self.core.facts(host).pending > 0 && !self.is_held_by_budget(host);
        let is_idle = self.core.schedule.in_flight_to(host) == 0;
        let QueueFacts { has_http, has_https, .. } = *self.core.facts(host);
        let answered_securely = self.health.answered_securely(host);
        let Some(outage) = self.health.outage_mut(host) else { return };
        let next_probe = now + outage.probe_gap(now);
        if has_work && is_idle && !outage.has_probe_out {
            outage.probes += 1;
            // Where robots.txt is not obeyed it may be broken for good, so pages take turns with it.
            let page_has_turn = self.settings.ignore_robots && outage.had_answered && outage.probes % 2 == 0;
            outage.may_try_page = outage.is_refusing || page_has_turn;
            outage.has_probe_out = !outage.may_try_page;
            if outage.has_probe_out {
                let untried = if has_http && has_https { !outage.secure } else { outage.secure };
                let origin = self.origin(host, answered_securely.unwrap_or(untried));
                let url = Parts::of(&origin);
                let needs_rules = !self.settings.ignore_robots && !self.origins.is_known(host, url.secure);
                let purpose = if needs_rules { Purpose::Rules } else { Purpose::ProbeHost };
                self.origins.send(host, RobotsRequest::new(url, purpose, 0, now));
            }
        }
        self.health.plan_probe(host, next_probe);
        self.wake(host);
    }

    /// Ends the wait if no host holds the run any more. Tells when to be called again.
    fn review_wait(&mut self, now: Time) -> Time {
        let Some(mut wait) = self.wait.take() else { return Time::NEVER };
        if !wait.is_over && now >= wait.next_look {
            wait.next_look = now + LOOK_EVERY.max(Duration::from_micros(self.health.outages().len() as u64));
            wait.is_over = now >= wait.since + self.settings.patience || !self.is_held(&mut wait, now);
            if wait.is_over {
                self.call_off_page_probes();
            }
        }
        self.wait.insert(wait).next_look
    }

    /// Whether some parked host is worth waiting for.
    fn is_held(&mut self, wait: &mut Wait, now: Time) -> bool {
        let (mut known, mut strangers) = (Vec::new(), 0);
        for (host, outage) in self.health.outages() {
            let has_had_last_probe = matches!(wait.network, Network::Up(time) if outage.last_failed_probe >= time);
            if self.core.facts(host).pending == 0 || (self.has_spent_budget(host) && self.is_held_by_budget(host)) {
                continue;
            } else if outage.had_answered {
                known.push(outage);
            } else if !has_had_last_probe {
                strangers += 1;
            }
        }
        let patience = humantime::format_duration(self.settings.patience);
        if let Some(Outage { problem, .. }) = known.first() {
            if !wait.is_announced && now >= wait.since + ANNOUNCE_AFTER {
                wait.is_announced = true;
                let hosts = match known.len() {
                    1 => "a host that is".to_owned(),
                    count => format!("{} hosts that are", HumanCount(count as u64)),
                };
                tracing::warn!("waiting up to {patience} (--patience) for {hosts} down: {problem}");
            }
            return true;
        }
        let Some(witness) = self.health.witness.filter(|_| strangers > 0) else {
            return self.core.has_work_elsewhere();
        };
        let is_due = match wait.network {
            Network::Unknown => !self.core.has_work_elsewhere(),
            Network::Away(time) => time <= now,
            Network::Asked | Network::Up(_) => false,
        };
        if matches!(wait.network, Network::Away(_)) && !wait.is_announced {
            wait.is_announced = true;
            tracing::warn!("no host answers any more; waiting up to {patience} (--patience) for the network or DNS");
        }
        if is_due && self.core.schedule.allowed_at(witness) <= now {
            wait.network = Network::Asked;
            let origin = self.origin(witness, self.health.answered_securely(witness) == Some(true));
            self.origins.send(witness, RobotsRequest::new(Parts::of(&origin), Purpose::ProbeNetwork, 0, now));
            self.wake(witness);
        }
        true
    }

    fn call_off_page_probes(&mut self) {
        let hosts: Vec<_> =
            self.health.outages().filter(|(_, outage)| outage.may_try_page).map(|(host, _)| host).collect();
        for host in hosts {
            if let Some(outage) = self.health.outage_mut(host) {
                outage.may_try_page = false;
            }
            self.wake(host);
        }
    }

    /// The witness has answered, or has failed to.
    pub(super) fn witness_has_told(&mut self, is_up: bool, now: Time) {
        let Some(wait) = self.wait.as_mut().filter(|wait| wait.network == Network::Asked) else { return };
        if !is_up {
            wait.network = Network::Away(now + WITNESS_GAP);
            return;
        }
        wait.network = Network::Up(now);
        let parked: Vec<_> = self.health.outages().map(|(host, _)| host).collect();
        for host in parked {
            self.health.plan_probe(host, now);
        }
    }

    /// A probe of a parked host, sent at `sent`, has failed.
    pub(super) fn probe_has_failed(&mut self, host: QueueId, secure: bool, sent: Time, now: Time) {
        let Some(outage) = self.health.outage_mut(host) else { return };
        outage.has_probe_out = false;
        outage.last_failed_probe = sent;
        outage.secure = secure;
        // It was already out when the witness answered, so it was not the last.
        if matches!(self.wait, Some(Wait { network: Network::Up(time), .. }) if sent < time) {
            self.health.plan_probe(host, now);
        }
    }
}
