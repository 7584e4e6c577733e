//! What is done with the answer to a request: record it, try again, or slow down.

use std::time::Duration;

use super::answer::Answer;
use super::origins::{LIFETIME, MAX_HOPS};
use super::{Dispatcher, Purpose, RobotsAnswer, RobotsRequest, TaskKind, revisits};
use crate::ErrorKind;
use crate::crawl::outcome::Outcome;
use crate::crawl::{hooks, paging};
use crate::error::Result;
use crate::frontier::schedule::{FlightId, MAX_PAUSE};
use crate::frontier::{Batch, Entry, QueueId, Time};
use crate::learn::Rule;
use crate::normalize::Parts;
use crate::policy::{GUESSED_SITEMAP, Robots, Role, Skip, is_loopback_host};
use crate::stats::{Counts, Finding, Via};

const FIRST_RETRY: Duration = Duration::from_secs(1);
const MAX_RETRY: Duration = Duration::from_secs(60);
/// An origin is crawled without rules only while the address guard refuses all of its requests.
const PRIVATE_LIFETIME: Duration = Duration::from_secs(120);

/// About a second after the first failure, and twice as long after each further one.
fn back_off(failures: u32) -> Duration {
    (FIRST_RETRY * (1 << failures.saturating_sub(1).min(6))).min(MAX_RETRY).mul_f64(0.75 + fastrand::f64() / 2.0)
}

impl Dispatcher {
    /// Admits some links of `page`, whose outcome is still to come.
    pub fn admit_portion(&mut self, host: QueueId, page: &Entry, mut links: Batch, now: Time) -> Result<()> {
        if !self.core.is_leased(page) {
            return Ok(());
        }
        // What the page has skipped comes with its outcome.
        links.counts = Counts::default();
        self.sift(page, &mut links, now)?;
        let admitted = self.core.put_portion(page, &links, now)?;
        self.recorder.add_portion((host, page.ticket.id), &links, admitted);
        Ok(())
    }

    /// Prepares the links of `page` for the filter.
    fn sift(&mut self, page: &Entry, links: &mut Batch, now: Time) -> Result<()> {
        if let Some(filter) = &mut self.link_filter {
            hooks::filter_links(filter, &page.url, links);
        }
        if let Some(blocklist) = &mut self.blocklist {
            blocklist.sift(links)?;
        }
        let chain = if links.via == Via::Redirect { page.next_chain(&self.policy.keys) } else { Vec::new() };
        self.vet_spellings(links, &chain, now)
    }

    /// Ends the assignment of a page.
    pub fn complete(&mut self, lease: FlightId, entry: Entry, outcome: Box<Outcome>, now: Time) -> Result<()> {
        let (host, answer) = self.end_request(lease, entry, outcome, now)?;
        // Looking for a wall would take further requests, which another site is not to get for a check.
        if answer.outcome.page.error_kind == Some(ErrorKind::PrivateAddress) || self.policy.is_stranger(answer.url()) {
            self.record_or_retry(host, answer.entry, answer.outcome, now)?;
        } else {
            if let Some(root) = &answer.outcome.suspected_trap {
                self.test_for_trap(host, answer.url(), root, now);
            }
            self.take_answer(host, answer, now)?;
        }
        self.line_up(host);
        Ok(())
    }

    /// Frees the slot of a page or a probe, and gives its host the pace that the answer calls for.
    pub(super) fn end_request(
        &mut self,
        lease: FlightId,
        entry: Entry,
        outcome: Box<Outcome>,
        now: Time,
    ) -> Result<(QueueId, Answer)> {
        let flight = self.core.end_request(lease, outcome.server_address, now);
        let (host, mut answer) = (flight.queue, Answer::new(entry, outcome, lease, &flight, now));
        answer.was_excused = self.watches.was_excused(host, &answer.entry);
        let Outcome { page, retry_after, received_at, .. } = &*answer.outcome;
        self.obey_retry_after(host, *retry_after, now)?;
        let names_no_wait = retry_after.is_none_or(|wait| wait.is_zero());
        if answer.was_excused && !answer.likeness.is_failure() {
            self.watches.of(host).has_relented = true;
        }
        // A URL that is refused again may have a limit of its own, and a parked host is asked seldom enough.
        let is_first_refusal = !answer.was_excused && answer.entry.ticket.tries == 0;
        let has_relented = self.watches.get(host).is_some_and(|watch| watch.has_relented);
        let tells_of_pace = (is_first_refusal || has_relented) && self.parked.get(host).is_none();
        if answer.is_rate_limit() && names_no_wait && tells_of_pace {
            self.core.slow_down(host, answer.delay);
        } else if !answer.likeness.is_failure() && page.status.is_some() {
            self.core.note_good_answer(&flight, *received_at);
            self.parked.note_answer(host, answer.url().secure);
        }
        Ok((host, answer))
    }

    /// Counts a try, and records the page or plans the next try.
    pub(super) fn record_or_retry(
        &mut self,
        host: QueueId,
        entry: Entry,
        mut outcome: Box<Outcome>,
        now: Time,
    ) -> Result<()> {
        if !self.core.is_leased(&entry) {
            return Ok(());
        } else if outcome.page.is_transient()
            && entry.ticket.tries < self.settings.retries
            && !self.given_up_strangers.contains(&host)
        {
            return self.core.retry(&entry, now + back_off(entry.ticket.tries + 1), now);
        } else if revisits::may_need_cookie(&entry.ticket, &outcome) {
            return self.core.retry(&entry, now, now);
        } else if !self.has_room_for_page() || self.recorder.is_abandoned() {
            // Another page has taken its place within --max-pages while it was held, or nobody would receive it.
            self.core.give_back(host, &entry);
            return Ok(());
        } else if self.has_missed_pass(&entry, &outcome) {
            self.core.give_back(host, &entry);
            return Ok(());
        }
        if outcome.page.status == Some(429) {
            self.gives_up_rather_than_wait(host, Duration::MAX);
        }
        paging::end_if_repeating(&mut outcome, self.core.memory());
        self.notices.look_at(&entry.ticket, &outcome);
        self.sift(&entry, &mut outcome.links, now)?;
        self.take_claims(&std::mem::take(&mut outcome.claims));
        let claimed_url = Self::is_brought_forward(&entry).then(|| entry.url.clone());
        let is_known = entry.ticket.known.is_some();
        let failure = revisits::failure(&entry.ticket, &outcome, self.settings.content.as_deref());
        let failure = failure.map(|problem| (entry.url.clone(), problem));
        // A host's sitemaps are named in its robots.txt, which is read only if one of its pages is asked for.
        outcome.left_out.may_lead_to_sitemaps |=
            self.core.facts(host).finished == 0 && entry.ticket.class.role == Role::Page;
        self.expect_ways(&outcome.links)?;
        self.learn_kind(&mut outcome)?;
        let finding = self.recorder.add_page(host, entry, outcome, &self.catching_up, now);
        if failure.is_some() || (is_known && finding != Some(Finding::Failed)) {
            self.visits.count(host, failure);
        }
        if let (Some(url), Some(finding)) = (claimed_url, finding) {
            self.note_test_of_lastmod(&url, finding, now);
        }
        self.complete_unless_gathering()
    }

    pub(super) fn obey_retry_after(&mut self, host: QueueId, retry_after: Option<Duration>, now: Time) -> Result<()> {
        let Some(wait) = retry_after.filter(|&wait| !self.gives_up_rather_than_wait(host, wait)) else { return Ok(()) };
        self.core.pause(host, now + wait.min(MAX_PAUSE), now)
    }

    /// Ends the assignment of a request for robots.txt.
    pub fn answer(&mut self, lease: FlightId, request: RobotsRequest, answer: RobotsAnswer, now: Time) -> Result<()> {
        // After a redirect, the host that was asked is not the one whose robots.txt it is.
        let host = self.core.end_flight(lease, now);
        let owner = self.core.queue_id(Parts::of(&request.asked).host);
        let is_ignored = self.ignores_robots(Parts::of(&request.asked));
        match answer {
            _ if request.purpose == Purpose::ProbeNetwork => {
                let is_up = match answer {
                    RobotsAnswer::Unavailable { has_status, .. } => has_status && self.settings.proxy.is_none(),
                    _ => true,
                };
                self.network_probed(is_up, now);
            }
            RobotsAnswer::Redirect(url) if request.hops < MAX_HOPS && !self.policy.is_offline_for(Parts::of(&url)) => {
                let target = self.core.queue_id(Parts::of(&url).host);
                let request = RobotsRequest { url, hops: request.hops + 1, ..request };
                self.own_requests.add(target, TaskKind::Robots(request));
                self.line_up(target);
            }
            RobotsAnswer::Private if host == owner && request.purpose == Purpose::Rules => {
                let until = now + self.core.schedule().delay(owner) + PRIVATE_LIFETIME;
                self.origins.learn(owner, Parts::of(&request.asked).secure, None, until);
                self.unpark(owner, now)?;
            }
            RobotsAnswer::Unavailable { .. } if request.purpose == Purpose::Rules && is_ignored => {
                self.learn(&request, Robots::default(), &[], now)?;
            }
            // Where robots.txt is not obeyed, it may be broken for good.
            RobotsAnswer::Unavailable { has_status: true, .. } if is_ignored => {
                self.robots_probed(owner, &request, None, now)?;
            }
            RobotsAnswer::Unavailable { problem, is_transient, retry_after, .. } => {
                self.obey_retry_after(host, retry_after, now)?;
                if is_transient && !request.is_last_try() && !self.given_up_strangers.contains(&host) {
                    let failures = request.failures + 1;
                    self.core.back_off(host, now + back_off(failures));
                    let request = RobotsRequest { failures, ..request };
                    self.own_requests.add(host, TaskKind::Robots(request));
                } else {
                    self.give_up_robots(owner, &request, &problem, now)?;
                }
            }
            RobotsAnswer::Rules { robots, sitemaps } => self.take_robots(owner, &request, robots, &sitemaps, now)?,
            RobotsAnswer::Redirect(_) | RobotsAnswer::Private => {
                self.take_robots(owner, &request, Robots::default(), &[], now)?
            }
        }
        self.line_up(host);
        self.line_up(owner);
        Ok(())
    }

    fn take_robots(
        &mut self,
        owner: QueueId,
        request: &RobotsRequest,
        robots: Robots,
        sitemaps: &[String],
        now: Time,
    ) -> Result<()> {
        self.parked.note_answer(owner, Parts::of(&request.asked).secure);
        if request.purpose == Purpose::ProbeHost {
            return self.robots_probed(owner, request, None, now);
        }
        self.learn(request, robots, sitemaps, now)?;
        // A wall in front of the pages may well serve robots.txt.
        if self.parked.get(owner).is_some_and(|parked| parked.wall.is_none()) {
            self.unpark(owner, now)?;
        }
        Ok(())
    }

    fn give_up_robots(&mut self, owner: QueueId, request: &RobotsRequest, problem: &str, now: Time) -> Result<()> {
        let secure = Parts::of(&request.asked).secure;
        let problem = format!("{}: {problem}", request.asked);
        if request.purpose == Purpose::ProbeHost {
            return self.robots_probed(owner, request, Some(problem), now);
        }
        self.origins.give_up(owner, secure);
        if self.give_up_resources(owner, now) {
            return Ok(());
        }
        // Only a new answer over the other scheme shows that this is no outage of the whole host.
        self.origins.forget_older(owner, !secure, request.asked_at + LIFETIME + self.core.schedule().delay(owner));
        if self.parked.get(owner).is_some() {
            self.probe_has_failed(owner, secure, request.asked_at, now);
            return Ok(());
        }
        self.note_outage(owner, secure, &problem, now)?;
        if self.origins.is_shut(owner, self.core.facts(owner)) {
            self.park(owner, secure, problem, None, None, now);
        }
        Ok(())
    }

    fn learn(&mut self, request: &RobotsRequest, mut robots: Robots, sitemaps: &[String], now: Time) -> Result<()> {
        for rule in std::mem::take(&mut robots.clean_params).iter().filter_map(|line| Rule::from_clean_param(line)) {
            self.learning.learner.declare(&request.asked, rule);
        }
        let first = Parts::of(&request.asked);
        let obeys = !self.ignores_robots(first) && !robots.is_empty();
        // The delay in a built site's robots.txt is meant for its public server.
        let is_local_check =
            self.settings.check.is_some() && self.policy.seeds.has_host(first) && is_loopback_host(first);
        let crawl_delay = robots.crawl_delay.filter(|_| obeys && !is_local_check);
        let rules = if obeys { Some(self.origins.keep(robots)?) } else { None };
        // A redirect to another origin's robots.txt has fetched that origin's rules too.
        let last = Parts::of(&request.url);
        let other = Some(last).filter(|last| request.hops > 0 && last.target == first.target);
        for origin in other.into_iter().chain([first]) {
            let host = self.core.queue_id(origin.host);
            self.note_new_rules(host);
            let crawl_delay = crawl_delay.filter(|&wait| !self.gives_up_rather_than_wait(host, wait));
            if self.settings.continuous {
                self.core.replace_crawl_delay(host, crawl_delay, now);
            } else {
                self.core.obey_crawl_delay(host, crawl_delay, now);
            }
            self.origins.learn(host, origin.secure, rules.clone(), now + self.core.schedule().delay(host) + LIFETIME);
            // A host that is asked only for assets or a sitemap is not part of the site.
            if self.settings.sitemaps && self.policy.seeds.has_site_of(origin) {
                self.admit_sitemaps(origin, sitemaps, now)?;
            }
        }
        Ok(())
    }

    fn admit_sitemaps(&mut self, origin: Parts, sitemaps: &[String], now: Time) -> Result<()> {
        let mut batch = Batch::new(Via::Sitemap);
        for url in sitemaps.iter().chain([&origin.sibling(GUESSED_SITEMAP)]) {
            // No page would keep the gap of an excluded one, so it is admitted, and set aside in its turn.
            if matches!(self.policy.check(url, 0, Role::Sitemap), Ok(()) | Err(Skip::Excluded)) {
                batch.push(url, &self.policy.keys, 0, Role::Sitemap);
            }
        }
        self.vet_spellings(&mut batch, &[], now)?;
        self.core.put_listed(&origin.sibling("/robots.txt"), &batch, now)
    }
}
