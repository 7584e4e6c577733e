//! What the frontier does with the answer to a request: record it, try again, or slow down.

use std::sync::Arc;
use std::time::Duration;

use super::origins::{LIFETIME, MAX_HOPS};
use super::scheduler::MAX_PAUSE;
use super::{Entry, Errand, Found, Frontier, HostId, MAX_EXPLAINED, OnPage, Outcome, RobotsAnswer, Time};
use crate::error::Result;
use crate::normalize::Parts;
use crate::policy::{Robots, Role, Skip};
use crate::stats::{Counter, Via};

const FIRST_RETRY: Duration = Duration::from_secs(1);
const MAX_RETRY: Duration = Duration::from_secs(60);
/// An origin is crawled without rules only while the address guard refuses all of its requests.
const PRIVATE_LIFETIME: Duration = Duration::from_secs(120);

/// About a second after the first failure, and twice as long after each further one.
fn back_off(failures: u32) -> Duration {
    (FIRST_RETRY * (1 << failures.saturating_sub(1).min(6))).min(MAX_RETRY).mul_f64(0.75 + fastrand::f64() / 2.0)
}

impl Frontier {
    /// Ends the lease of a page. True if its outcome is final, and so goes to `on_page` here or in the next commit.
    pub fn complete(
        &mut self,
        host: HostId,
        entry: Entry,
        mut outcome: Outcome,
        now: Time,
        on_page: OnPage,
    ) -> Result<bool> {
        self.obey(host, outcome.retry_after, now)?;
        if !self.store.is_out(host, &entry.ticket) {
            self.abandon(host);
            return Ok(false);
        }
        let page = &outcome.page;
        self.scheduler.release(host);
        if page.may_pass() {
            self.scheduler.failed(host, entry.ticket.tries == 0, now);
            if self.scheduler.is_parked(host) {
                self.explain(host, page.problem());
            }
        } else {
            self.scheduler.succeeded(host);
        }
        let is_final = !page.may_pass() || entry.ticket.tries >= self.settings.retries;
        if entry.ticket.role == Role::Seed {
            self.note_seed(&outcome, is_final || self.scheduler.is_parked(host));
        }
        if is_final {
            self.blocklist.as_mut().map(|list| list.sift(&mut outcome.found)).transpose()?;
            self.store.finish(entry, outcome, now, on_page)?;
        } else {
            let not_before = now + back_off(entry.ticket.tries + 1);
            self.store.retry(entry, not_before, now)?;
        }
        if self.store.facts(host).pending == 0 {
            self.origins.rest(host);
        }
        self.wake(host);
        Ok(is_final)
    }

    fn note_seed(&mut self, Outcome { page, found, .. }: &Outcome, is_final: bool) {
        if is_final && page.is_dead() {
            self.seed_problem.get_or_insert_with(|| format!("{}: {}", page.url, page.problem()));
        }
        let leads_away = found.counts.get(Counter::Skipped(Via::Redirect, Skip::Scope)) > 0;
        if let Some(target) = page.redirect_to.as_ref().filter(|_| leads_away && !self.seeds_lead_away) {
            self.seeds_lead_away = true;
            tracing::warn!(
                "the seed {} redirects out of scope, to {target}; to crawl that, give it as a seed or widen --scope",
                page.url
            );
        }
    }

    fn explain(&mut self, host: HostId, problem: String) {
        if self.troubles.len() < MAX_EXPLAINED {
            self.troubles.insert(host, problem);
        }
    }

    fn obey(&mut self, host: HostId, retry_after: Option<Duration>, now: Time) -> Result<()> {
        let Some(wait) = retry_after else { return Ok(()) };
        let until = now + wait.min(MAX_PAUSE);
        self.scheduler.pause(host, until);
        self.store.pause(host, until, now)
    }

    /// Ends the lease of a request for robots.txt.
    pub fn answer(&mut self, host: HostId, mut errand: Errand, answer: RobotsAnswer, now: Time) -> Result<()> {
        self.scheduler.release(host);
        let asked = errand.asked.clone();
        let origin = Parts::of(&asked);
        let owner = self.store.host_id(origin.host);
        match answer {
            RobotsAnswer::Rules { robots, sitemaps } => {
                let robots = (!self.settings.ignore_robots && !robots.is_empty()).then(|| Arc::new(robots));
                // A redirect to another origin's robots.txt has fetched that origin's rules too.
                let last = Parts::of(&errand.url);
                if errand.hops > 0 && last.target == origin.target {
                    self.learn(host, last, robots.clone(), &sitemaps, now)?;
                }
                self.learn(owner, origin, robots, &sitemaps, now)?;
            }
            RobotsAnswer::Redirect(url) if errand.hops < MAX_HOPS => {
                let target = self.store.host_id(Parts::of(&url).host);
                self.origins.send(target, Errand { url, hops: errand.hops + 1, ..errand });
                self.wake(target);
            }
            RobotsAnswer::Withdrawn => self.origins.send(host, errand),
            RobotsAnswer::Private if host == owner => {
                self.origins.learn(owner, origin.secure, None, now + self.settings.delay + PRIVATE_LIFETIME)
            }
            RobotsAnswer::Unavailable { problem, may_pass, retry_after } if !self.settings.ignore_robots => {
                self.obey(host, retry_after, now)?;
                errand.tries += 1;
                if may_pass && errand.tries <= self.settings.retries.max(2) {
                    self.scheduler.pause(host, now + back_off(errand.tries));
                    self.origins.send(host, errand);
                } else {
                    self.origins.give_up(owner, origin.secure);
                    let problem = format!("{asked}: {problem}");
                    if self.policy.seeds.has_host(origin) {
                        self.seed_problem.get_or_insert_with(|| problem.clone());
                    }
                    self.explain(owner, problem);
                }
            }
            RobotsAnswer::Redirect(_) | RobotsAnswer::Private | RobotsAnswer::Unavailable { .. } => {
                self.learn(owner, origin, None, &[], now)?
            }
        }
        self.wake(host);
        self.wake(owner);
        Ok(())
    }

    fn learn(
        &mut self,
        host: HostId,
        origin: Parts,
        robots: Option<Arc<Robots>>,
        sitemaps: &[String],
        now: Time,
    ) -> Result<()> {
        if let Some(delay) = robots.as_ref().and_then(|robots| robots.crawl_delay) {
            self.scheduler.set_crawl_delay(host, delay, now);
        }
        self.origins.learn(host, origin.secure, robots, now + self.settings.delay + LIFETIME);
        if !self.settings.sitemaps {
            return Ok(());
        }
        let mut found = Found::new(Via::Sitemap);
        for url in sitemaps.iter().chain([&origin.sibling("/sitemap.xml")]) {
            if self.policy.check(url, 0, Role::Sitemap).is_ok() {
                found.push(url, self.policy.keys.fingerprint(url), 0, Role::Sitemap);
            }
        }
        self.store.admit_sitemaps(&origin.sibling("/robots.txt"), &found, now)
    }
}
