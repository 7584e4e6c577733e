//! What the frontier does with the answer to a request: record it, try again, or slow down.

use std::time::Duration;

use super::health::Attempt;
use super::origins::{LIFETIME, MAX_HOPS};
use super::scheduler::MAX_PAUSE;
use super::{Entry, Errand, Found, Frontier, HostId, LeaseId, OnPage, Outcome, Purpose, RobotsAnswer, Time};
use crate::ErrorKind;
use crate::error::Result;
use crate::normalize::Parts;
use crate::policy::{GUESSED_SITEMAP, Robots, Role};
use crate::stats::{Counts, Via};

const FIRST_RETRY: Duration = Duration::from_secs(1);
const MAX_RETRY: Duration = Duration::from_secs(60);
/// An origin is crawled without rules only while the address guard refuses all of its requests.
const PRIVATE_LIFETIME: Duration = Duration::from_secs(120);

/// A page whose body broke off waits in doubt only if it is this small. A larger one is recorded at once.
const MAX_DOUBTFUL_BYTES: usize = 256 << 10;

/// About a second after the first failure, and twice as long after each further one.
fn back_off(failures: u32) -> Duration {
    (FIRST_RETRY * (1 << failures.saturating_sub(1).min(6))).min(MAX_RETRY).mul_f64(0.75 + fastrand::f64() / 2.0)
}

/// What the portions of a page's links have come to, before the page is finished.
#[derive(Default)]
pub(super) struct Portions {
    /// Their links, all counted as duplicates. It starts again with each request for the page.
    pub counts: Counts,
    admitted: u64,
}

impl Frontier {
    /// Admits some links of `page`, whose outcome is still to come.
    pub fn admit_portion(&mut self, host: HostId, page: &Entry, mut links: Found, now: Time) -> Result<()> {
        if !self.store.is_out(host, &page.ticket) {
            return Ok(());
        }
        // What the page has skipped comes with its outcome.
        links.counts = Counts::default();
        self.sift(page, &mut links, now)?;
        let admitted = self.store.admit_portion(page, &links, now)?;
        let portions = self.portions.entry((host, page.ticket.id)).or_default();
        portions.admitted += admitted as u64;
        portions.counts.add_all(&links.counts);
        links.count_as_duplicates(&mut portions.counts);
        Ok(())
    }

    /// Prepares the links of `page` for the filter.
    fn sift(&mut self, page: &Entry, links: &mut Found, now: Time) -> Result<()> {
        if let Some(blocklist) = &mut self.blocklist {
            blocklist.sift(links)?;
        }
        let chain = if links.via == Via::Redirect { page.next_chain(&self.policy.keys) } else { Vec::new() };
        self.vet_spellings(links, &chain, now)
    }

    /// Ends the lease of a page. If its outcome is final, it goes to `on_page` here or in a later call.
    pub fn complete(
        &mut self,
        lease: LeaseId,
        entry: Entry,
        outcome: Outcome,
        now: Time,
        on_page: OnPage,
    ) -> Result<()> {
        let flight = self.scheduler.end(lease, now);
        let (host, secure, page) = (flight.host, Parts::of(&entry.url).secure, &outcome.page);
        self.obey(host, outcome.retry_after, now)?;
        if page.may_be_outage() || (outcome.broke_off && outcome.bytes() <= MAX_DOUBTFUL_BYTES) {
            if self.health.was_down(host, flight.started) {
                self.give_back_failed(host, &entry);
            } else {
                self.health.doubt(host, Attempt { entry, outcome, failed_at: now });
            }
        } else if page.status == Some(429) {
            let is_hopeless = self.scheduler.refused(host, entry.ticket.tries == 0, now);
            if is_hopeless && self.health.outage(host).is_none() {
                let problem = format!("{}: {}", entry.url, page.problem());
                self.health.note_answer(host, secure);
                self.note_outage(host, Parts::of(&entry.url), &problem, now)?;
                self.park(host, secure, problem, now, on_page)?;
                self.health.outage_mut(host).into_iter().for_each(|outage| outage.is_refusing = true);
            }
            self.conclude(host, entry, outcome, now, on_page)?;
        } else if page.error_kind == Some(ErrorKind::PrivateAddress) {
            self.conclude(host, entry, outcome, now, on_page)?;
        } else {
            self.scheduler.answered(&flight, outcome.received_at);
            if let Some(root) = &outcome.suspected_trap {
                self.test_for_trap(host, Parts::of(&entry.url), root, now);
            }
            self.conclude(host, entry, outcome, now, on_page)?;
            self.host_is_up(host, secure, flight.started, now, on_page)?;
        }
        self.wake(host);
        Ok(())
    }

    /// Counts a try, and records the page or plans the next try.
    pub(super) fn conclude(
        &mut self,
        host: HostId,
        entry: Entry,
        mut outcome: Outcome,
        now: Time,
        on_page: OnPage,
    ) -> Result<()> {
        if !self.store.is_out(host, &entry.ticket) {
            return Ok(());
        } else if outcome.page.may_pass() && entry.ticket.tries < self.settings.retries {
            let not_before = now + back_off(entry.ticket.tries + 1);
            return self.store.retry(entry, not_before, now);
        } else if !self.has_room_for_page() {
            // Another page has taken its place within --max-pages while it was in doubt.
            self.store.give_back(host, &entry.ticket);
            return Ok(());
        }
        if entry.ticket.class.role == Role::Seed && outcome.page.is_dead() {
            self.seed_problem.get_or_insert_with(|| format!("{}: {}", entry.url, outcome.page.problem()));
        }
        self.notices.look_at(&entry.ticket, &outcome);
        self.sift(&entry, &mut outcome.found, now)?;
        if let Some(Portions { counts, admitted }) = self.portions.remove(&(host, entry.ticket.id)) {
            outcome.add_portions(&counts, admitted);
        }
        self.health.forget(host, &entry);
        self.pages_finished += 1;
        self.store.finish(entry, outcome, now, on_page)?;
        if self.store.facts(host).pending == 0 {
            self.origins.rest(host);
        }
        Ok(())
    }

    fn obey(&mut self, host: HostId, retry_after: Option<Duration>, now: Time) -> Result<()> {
        let Some(wait) = retry_after else { return Ok(()) };
        let until = now + wait.min(MAX_PAUSE);
        self.scheduler.pause(host, until);
        self.store.pause(host, until, now)
    }

    /// Ends the lease of a request for robots.txt.
    pub fn answer(
        &mut self,
        lease: LeaseId,
        errand: Errand,
        answer: RobotsAnswer,
        now: Time,
        on_page: OnPage,
    ) -> Result<()> {
        // After a redirect, the host that was asked is not the one whose robots.txt it is.
        let host = self.scheduler.end(lease, now).host;
        let owner = self.store.host_id(Parts::of(&errand.asked).host);
        match answer {
            _ if errand.purpose == Purpose::ProbeNetwork => {
                let is_up = match answer {
                    RobotsAnswer::Unavailable { has_status, .. } => has_status && self.settings.proxy.is_none(),
                    _ => true,
                };
                self.witness_has_told(is_up, now);
            }
            _ if errand.purpose == Purpose::ProbeTrap => self.trap_has_told(host, &errand.asked, &answer),
            RobotsAnswer::Redirect(url) if errand.hops < MAX_HOPS => {
                let target = self.store.host_id(Parts::of(&url).host);
                self.origins.send(target, Errand { url, hops: errand.hops + 1, ..errand });
                self.wake(target);
            }
            RobotsAnswer::Private if host == owner && errand.purpose == Purpose::Rules => {
                let until = now + self.settings.delay + PRIVATE_LIFETIME;
                self.origins.learn(owner, Parts::of(&errand.asked).secure, None, until);
                self.health.unpark(owner, now);
                self.scheduler.set_parked(owner, false);
            }
            RobotsAnswer::Unavailable { .. } if errand.purpose == Purpose::Rules && self.settings.ignore_robots => {
                self.learn(&errand, Robots::default(), &[], now)?;
            }
            RobotsAnswer::Unavailable { problem, may_pass, retry_after, .. } => {
                self.obey(host, retry_after, now)?;
                if may_pass && !errand.is_last_try() {
                    let failures = errand.failures + 1;
                    self.scheduler.pause(host, now + back_off(failures));
                    self.origins.send(host, Errand { failures, ..errand });
                } else {
                    self.give_up_robots(owner, &errand, &problem, now, on_page)?;
                }
            }
            RobotsAnswer::Rules { robots, sitemaps } => {
                self.take_robots(owner, &errand, robots, &sitemaps, now, on_page)?
            }
            RobotsAnswer::Redirect(_) | RobotsAnswer::Private | RobotsAnswer::LeadsDeeper => {
                self.take_robots(owner, &errand, Robots::default(), &[], now, on_page)?
            }
        }
        self.wake(host);
        self.wake(owner);
        Ok(())
    }

    fn take_robots(
        &mut self,
        owner: HostId,
        errand: &Errand,
        robots: Robots,
        sitemaps: &[String],
        now: Time,
        on_page: OnPage,
    ) -> Result<()> {
        match errand.purpose {
            Purpose::Rules => self.learn(errand, robots, sitemaps, now)?,
            _ => self.health.set_probing(owner, false),
        }
        self.host_is_up(owner, Parts::of(&errand.asked).secure, errand.asked_at, now, on_page)
    }

    fn give_up_robots(
        &mut self,
        owner: HostId,
        errand: &Errand,
        problem: &str,
        now: Time,
        on_page: OnPage,
    ) -> Result<()> {
        let origin = Parts::of(&errand.asked);
        if errand.purpose == Purpose::Rules {
            self.origins.give_up(owner, origin.secure);
            // Only a new answer over the other scheme shows that this is no outage of the whole host.
            self.origins.forget_older(owner, !origin.secure, errand.asked_at + self.settings.delay + LIFETIME);
        }
        if self.health.outage(owner).is_some() {
            self.probe_has_failed(owner, origin.secure, errand.asked_at, now);
            return Ok(());
        }
        let is_down = match errand.purpose {
            Purpose::Rules => self.origins.is_shut(owner, self.store.facts(owner).schemes),
            // A page that was answered meanwhile has settled the doubts.
            _ if !self.health.is_probing(owner) => return Ok(()),
            _ if self.has_first_tries_left(owner) => return self.count_doubts(owner, Time::NEVER, now, on_page),
            _ => true,
        };
        let problem = format!("{}: {problem}", errand.asked);
        self.note_outage(owner, origin, &problem, now)?;
        if is_down { self.park(owner, origin.secure, problem, now, on_page) } else { Ok(()) }
    }

    /// A host that has never answered is not waited for. So where robots.txt has had no retries, its pages get them.
    fn has_first_tries_left(&self, host: HostId) -> bool {
        let may_retry = |attempt: &Attempt| attempt.entry.ticket.tries < self.settings.retries;
        self.settings.ignore_robots && !self.has_answered(host) && self.health.attempts(host).iter().all(may_retry)
    }

    fn learn(&mut self, errand: &Errand, robots: Robots, sitemaps: &[String], now: Time) -> Result<()> {
        let obeys = !self.settings.ignore_robots && !robots.is_empty();
        let crawl_delay = robots.crawl_delay.filter(|_| obeys);
        let rules = if obeys { Some(self.origins.keep(robots)?) } else { None };
        // A redirect to another origin's robots.txt has fetched that origin's rules too.
        let (first, last) = (Parts::of(&errand.asked), Parts::of(&errand.url));
        let other = Some(last).filter(|last| errand.hops > 0 && last.target == first.target);
        for origin in other.into_iter().chain([first]) {
            let host = self.store.host_id(origin.host);
            if let Some(delay) = crawl_delay {
                self.scheduler.set_crawl_delay(host, delay, now);
            }
            self.origins.learn(host, origin.secure, rules.clone(), now + self.settings.delay + LIFETIME);
            // A host that is asked only for assets or a sitemap is not part of the site.
            if self.settings.sitemaps && self.policy.seeds.in_scope(origin, Role::Sitemap) {
                self.admit_sitemaps(origin, sitemaps, now)?;
            }
        }
        Ok(())
    }

    fn admit_sitemaps(&mut self, origin: Parts, sitemaps: &[String], now: Time) -> Result<()> {
        let mut found = Found::new(Via::Sitemap);
        for url in sitemaps.iter().chain([&origin.sibling(GUESSED_SITEMAP)]) {
            if self.policy.check(url, 0, Role::Sitemap).is_ok() {
                found.push(url, &self.policy.keys, 0, Role::Sitemap);
            }
        }
        self.vet_spellings(&mut found, &[], now)?;
        self.store.admit_sitemaps(&origin.sibling("/robots.txt"), &found, now)
    }
}
