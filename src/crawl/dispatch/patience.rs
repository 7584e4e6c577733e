//! How long a run waits when only parked hosts are left.
//!
//! Those that have ever answered hold the run for `--patience`. The others hold it only if the fault may be ours, as
//! when DNS is away. The last host that answered tells: once it answers again, they are probed one last time.

use std::time::Duration;

use indicatif::HumanCount;

use super::parked::Parked;
use super::{Dispatcher, Purpose, RobotsRequest, TaskKind};
use crate::frontier::Time;
use crate::normalize::Parts;
use crate::stats::Counter;

/// How often it is worked out whether any host still holds the run.
const LOOK_EVERY: Duration = Duration::from_millis(100);
/// A wait is announced once it has lasted this long.
const ANNOUNCE_AFTER: Duration = Duration::from_millis(500);
const NETWORK_PROBE_GAP: Duration = Duration::from_secs(5);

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

/// What the last host that answered has told of the network.
#[derive(Clone, Copy, PartialEq)]
enum Network {
    Unknown,
    Asked,
    /// That host has failed too, and is asked again at this time.
    Away(Time),
    /// It answered at this time.
    Up(Time),
}

impl Wait {
    pub fn has_found_network_since(&self, time: Time) -> bool {
        matches!(self.network, Network::Up(found) if time < found)
    }
}

impl Dispatcher {
    /// Lines up the probes of parked hosts that are due, and tells when to be called again.
    pub fn watch_parked_hosts(&mut self, now: Time) -> Time {
        let fetched = self.counters().get(Counter::Fetched);
        let has_parked_hosts = !self.parked.is_empty();
        self.wait.take_if(|wait| !has_parked_hosts || wait.fetched != fetched);
        if has_parked_hosts && self.wait.is_none() && !self.stays_alive() && self.core.schedule().has_only_probes() {
            let network = Network::Unknown;
            self.wait =
                Some(Wait { since: now, fetched, network, next_look: now, is_announced: false, is_over: false });
        }
        let next_look = self.review_wait(now);
        if self.wait.as_ref().is_some_and(|wait| wait.is_over) {
            return Time::NEVER;
        }
        while let Some((due, host)) = self.parked.next_probe().filter(|_| self.core.schedule().has_room_for_probe()) {
            if due > now {
                return due.min(next_look);
            }
            self.probe_parked(host, now);
        }
        next_look
    }

    /// Ends the wait if no host holds the run any more. Tells when to be called again.
    fn review_wait(&mut self, now: Time) -> Time {
        let Some(mut wait) = self.wait.take() else { return Time::NEVER };
        if !wait.is_over && now >= wait.next_look {
            wait.next_look = now + LOOK_EVERY.max(Duration::from_micros(self.parked.iter().len() as u64));
            wait.is_over = now >= wait.since + self.settings.patience || !self.is_worth_waiting(&mut wait, now);
            if wait.is_over {
                self.call_off_page_probes();
            }
        }
        self.wait.insert(wait).next_look
    }

    /// Whether some parked host is worth waiting for.
    fn is_worth_waiting(&mut self, wait: &mut Wait, now: Time) -> bool {
        let (mut known, mut strangers) = (Vec::new(), 0);
        for (host, parked) in self.parked.iter() {
            let has_had_last_probe = matches!(wait.network, Network::Up(time) if parked.last_failed_probe >= time);
            if self.core.facts(host).pending == 0 || (self.core.has_spent_budget(host) && self.is_held_by_budget(host))
            {
                continue;
            } else if parked.had_answered {
                known.push(parked);
            } else if !has_had_last_probe {
                strangers += 1;
            }
        }
        let patience = humantime::format_duration(self.settings.patience);
        if let Some(Parked { problem, .. }) = known.first() {
            if !wait.is_announced && now >= wait.since + ANNOUNCE_AFTER {
                wait.is_announced = true;
                let hosts = match known.len() {
                    1 => "a host that gives".to_owned(),
                    count => format!("{} hosts that give", HumanCount(count as u64)),
                };
                tracing::warn!("waiting up to {patience} (--patience) for {hosts} no pages: {problem}");
            }
            return true;
        }
        let Some(known_host) = self.parked.last_to_answer.filter(|_| strangers > 0) else {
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
        if is_due && self.core.schedule().allowed_at(known_host) <= now {
            wait.network = Network::Asked;
            let origin = self.origin(known_host, self.parked.answered_securely(known_host) == Some(true));
            let request = RobotsRequest::new(Parts::of(&origin), Purpose::ProbeNetwork, 0, now);
            self.own_requests.add(known_host, TaskKind::Robots(request));
            self.line_up(known_host);
        }
        true
    }

    fn call_off_page_probes(&mut self) {
        let hosts: Vec<_> =
            self.parked.iter().filter(|(_, parked)| parked.may_try_page).map(|(host, _)| host).collect();
        for host in hosts {
            if let Some(parked) = self.parked.get_mut(host) {
                parked.may_try_page = false;
            }
            self.line_up(host);
        }
    }

    /// The probe of the network has been answered, or has failed.
    pub(super) fn network_probed(&mut self, is_up: bool, now: Time) {
        let Some(wait) = self.wait.as_mut().filter(|wait| wait.network == Network::Asked) else { return };
        if !is_up {
            wait.network = Network::Away(now + NETWORK_PROBE_GAP);
            return;
        }
        wait.network = Network::Up(now);
        for host in Vec::from_iter(self.parked.iter().map(|(host, _)| host)) {
            self.parked.plan_probe(host, now);
        }
    }
}
