//! The hosts that are down or walled in this run. A *parked* host gets only probes, less and less often.
//!
//! Its pending pages take turns as probes with the good page that the wall has covered, so that no single page can hide
//! the wall's end. A host whose robots.txt cannot be had is asked for that.

use std::collections::BTreeSet;
use std::time::Duration;

use foldhash::{HashMap, HashSet};

use super::answer::Answer;
use super::good_pages::GoodPage;
use super::watches::Question;
use super::{Dispatcher, Purpose, RobotsRequest, TaskKind};
use crate::crawl::likeness::Likeness;
use crate::error::Result;
use crate::frontier::{Entry, NextUrl, QueueFacts, QueueId, Time};
use crate::normalize::Parts;
use crate::policy::Band;

const MIN_PROBE_GAP: Duration = Duration::from_secs(1);
/// For a host that has answered before. Any other waits as long as it has been down.
const MAX_PROBE_GAP: Duration = Duration::from_secs(60);

pub(super) struct Parked {
    pub since: Time,
    /// What went wrong, for a message.
    pub problem: String,
    /// What it gives in place of its pages. `None` if its robots.txt cannot be had.
    pub wall: Option<Likeness>,
    pub good_page: Option<GoodPage>,
    /// The scheme that failed last.
    pub secure: bool,
    /// Whether the host has ever answered, in any run.
    pub had_answered: bool,
    /// When the last probe that has failed was sent.
    pub last_failed_probe: Time,
    /// One pending page may go, as a probe.
    pub may_try_page: bool,
    probes: u32,
    /// The tickets of the pages that have met the wall, so that other pages go as probes first.
    tried_pages: HashSet<u64>,
    next_probe: Time,
}

impl Parked {
    /// The time from a probe that is sent `now` to the next.
    fn probe_gap(&self, now: Time) -> Duration {
        let down_for = now.since(self.since);
        if self.had_answered {
            (down_for / 4).clamp(MIN_PROBE_GAP, MAX_PROBE_GAP)
        } else {
            down_for.max(10 * MIN_PROBE_GAP)
        }
    }
}

#[derive(Default)]
pub(super) struct ParkedHosts {
    hosts: HashMap<QueueId, Parked>,
    /// The hosts, by when they are next probed.
    probes: BTreeSet<(Time, QueueId)>,
    /// For each host that has answered in this run, whether its last answer came over https.
    answers: Vec<Option<bool>>,
    pub last_to_answer: Option<QueueId>,
}

impl ParkedHosts {
    pub fn get(&self, host: QueueId) -> Option<&Parked> {
        self.hosts.get(&host)
    }

    pub fn get_mut(&mut self, host: QueueId) -> Option<&mut Parked> {
        self.hosts.get_mut(&host)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (QueueId, &Parked)> {
        self.hosts.iter().map(|(&host, parked)| (host, parked))
    }

    pub fn is_empty(&self) -> bool {
        self.hosts.is_empty()
    }

    pub fn note_answer(&mut self, host: QueueId, secure: bool) {
        if host >= self.answers.len() {
            self.answers.resize(host + 1, None);
        }
        self.answers[host] = Some(secure);
        self.last_to_answer = Some(host);
    }

    /// Whether the host's last answer came over https, if it has given one in this run.
    pub fn answered_securely(&self, host: QueueId) -> Option<bool> {
        self.answers.get(host).copied().flatten()
    }

    pub fn plan_probe(&mut self, host: QueueId, time: Time) {
        if let Some(parked) = self.hosts.get_mut(&host) {
            self.probes.remove(&(parked.next_probe, host));
            self.probes.insert((time, host));
            parked.next_probe = time;
        }
    }

    /// The host that is to be probed first, and when.
    pub fn next_probe(&self) -> Option<(Time, QueueId)> {
        self.probes.first().copied()
    }
}

impl Dispatcher {
    pub(super) fn origin(&self, host: QueueId, secure: bool) -> String {
        format!("{}://{}/", if secure { "https" } else { "http" }, self.core.queue_name(host))
    }

    /// Whether the host has ever answered, in any run.
    pub(super) fn has_answered(&self, host: QueueId) -> bool {
        self.parked.answered_securely(host).is_some() || self.core.facts(host).has_given_pages()
    }

    /// Stores that one of the host's origins gives no pages.
    pub(super) fn note_outage(&mut self, host: QueueId, secure: bool, problem: &str, now: Time) -> Result<()> {
        let origin = self.origin(host, secure);
        if self.policy.seeds.has_host(Parts::of(&origin)) {
            self.notices.note_seed_problem(problem.to_owned());
        }
        self.core.note_outage(&origin, problem, now)
    }

    /// Stops all requests to `host` but probes.
    pub(super) fn park(
        &mut self,
        host: QueueId,
        secure: bool,
        problem: String,
        wall: Option<Likeness>,
        good_page: Option<GoodPage>,
        now: Time,
    ) {
        let parked = Parked {
            since: now,
            problem,
            wall,
            good_page,
            secure,
            had_answered: self.has_answered(host),
            last_failed_probe: Time::ZERO,
            may_try_page: false,
            probes: 0,
            tried_pages: HashSet::default(),
            next_probe: self.parked.get(host).map_or(Time::NEVER, |earlier| earlier.next_probe),
        };
        let first_probe = now + parked.probe_gap(now);
        self.parked.hosts.insert(host, parked);
        self.parked.plan_probe(host, first_probe);
        self.core.set_parked(host, true);
    }

    /// Lets the host be asked for its pages again, if it is parked.
    pub(super) fn unpark(&mut self, host: QueueId, now: Time) -> Result<()> {
        let Some(parked) = self.parked.hosts.remove(&host) else { return Ok(()) };
        self.parked.probes.remove(&(parked.next_probe, host));
        self.core.set_parked(host, false);
        self.origins.reopen(host);
        // A wall that has stood since the run began may have covered robots.txt too, which then allowed everything.
        if parked.wall.is_some_and(|wall| !wall.is_failure()) && !self.watches.has_good_page(host) {
            [false, true].into_iter().for_each(|secure| self.origins.forget_older(host, secure, Time::NEVER));
        }
        self.note_return(host, now)
    }

    /// Stores that the host is not down, over any scheme.
    pub(super) fn note_return(&mut self, host: QueueId, now: Time) -> Result<()> {
        for secure in [false, true] {
            self.core.note_return(&self.origin(host, secure), now)?;
        }
        Ok(())
    }

    /// Gives back a page that has met a wall. No try is counted.
    pub(super) fn give_back_walled(&mut self, host: QueueId, page: &Entry) {
        if let Some(parked) = self.parked.get_mut(host) {
            parked.tried_pages.insert(page.ticket.id);
        }
        self.watches.excuse_freely(host, page);
        self.core.give_back(host, page);
    }

    /// A parked host has given a page that lies outside its wall. Its other such pages follow without a wait.
    pub(super) fn note_gap_in_wall(&mut self, host: QueueId, now: Time) {
        if let Some(parked) = self.parked.get_mut(host) {
            parked.since = now;
            parked.probes = 0;
        }
        self.parked.plan_probe(host, now);
    }

    /// Leases the host's next URL. Of a parked host's, that is one which has not met the wall, while there are any.
    pub(super) fn take_next(&mut self, host: QueueId, now: Time) -> Result<NextUrl> {
        // Only known pages pass a budget, and they are never in a later band.
        let last_band = if self.core.has_spent_budget(host) { Band::Preferred } else { Band::Last };
        let mut next = self.core.lease_up_to(host, last_band, now)?;
        let Some(parked) = self.parked.get_mut(host) else { return Ok(next) };
        let mut passed_over = Vec::new();
        while let NextUrl::Leased(entry) = &next
            && parked.tried_pages.contains(&entry.ticket.id)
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
        parked.tried_pages.clear();
        self.core.lease_up_to(host, last_band, now)
    }

    /// Lines up the next probe of a parked host, and plans the one after.
    pub(super) fn probe_parked(&mut self, host: QueueId, now: Time) {
        let allowed_at = self.core.schedule().allowed_at(host);
        if allowed_at > now {
            return self.parked.plan_probe(host, allowed_at);
        }
        let has_work = self.core.facts(host).pending > 0 && !self.is_held_by_budget(host);
        let is_busy = self.core.schedule().in_flight_to(host) > 0
            || self.own_requests.has_any(host)
            || self.watches.is_probing(host);
        let QueueFacts { has_http, has_https, .. } = *self.core.facts(host);
        let answered_securely = self.parked.answered_securely(host);
        let Some(parked) = self.parked.get_mut(host) else { return };
        let next_probe = now + parked.probe_gap(now);
        if has_work && !is_busy {
            parked.probes += 1;
            let untried_scheme = if has_http && has_https { !parked.secure } else { parked.secure };
            let secure = answered_securely.unwrap_or(untried_scheme);
            match (parked.wall, &parked.good_page) {
                (Some(wall), Some(page)) if parked.probes % 2 == 0 => {
                    self.watches.plan_probe(host, Question::GoodPage(page.clone()), wall, false);
                }
                (Some(_), _) if !self.origins.is_unreachable(host, secure) => parked.may_try_page = true,
                _ => {
                    let origin = self.origin(host, secure);
                    let request = RobotsRequest::new(Parts::of(&origin), Purpose::Rules, 0, now);
                    self.own_requests.add(host, TaskKind::Robots(request));
                }
            }
        }
        self.parked.plan_probe(host, next_probe);
        self.line_up(host);
    }

    /// A pending page of a parked host has met the wall.
    pub(super) fn page_probe_has_failed(&mut self, host: QueueId, answer: &Answer, now: Time) {
        self.give_back_walled(host, &answer.entry);
        self.probe_has_failed(host, answer.url().secure, answer.asked_at, now);
    }

    /// A probe of a parked host, sent at `sent`, has failed.
    pub(super) fn probe_has_failed(&mut self, host: QueueId, secure: bool, sent: Time, now: Time) {
        let Some(parked) = self.parked.get_mut(host) else { return };
        parked.last_failed_probe = sent;
        parked.secure = secure;
        // It was already out when the network was found to be up, so it was not the last.
        if self.wait.as_ref().is_some_and(|wait| wait.has_found_network_since(sent)) {
            self.parked.plan_probe(host, now);
        }
    }
}
