//! What is known of each origin's robots.txt, and the requests that will tell more.

use std::sync::Arc;
use std::time::Duration;

use crate::error::{IoContext, Result};
use crate::frontier::{QueueFacts, QueueId, Time};
use crate::normalize::Parts;
use crate::policy::Robots;
use crate::storage::spool::{Spool, SpoolFile};

/// RFC 9309 asks that five redirects be followed, and lets more count as no file.
pub(super) const MAX_HOPS: u8 = 5;
pub(super) const LIFETIME: Duration = Duration::from_secs(24 * 3600);
/// Above this, new rules go to temporary files, and those of hosts that have run out of work are forgotten.
const MAX_RULE_BYTES: usize = if cfg!(test) { 1 << 20 } else { 64 << 20 };
/// Rules this small always stay in memory, since the rest of a host takes as much.
const SMALL_RULE_BYTES: usize = 512;

/// One request on the way to an origin's robots.txt.
#[derive(Clone)]
pub(in crate::crawl) struct RobotsRequest {
    pub url: String,
    pub purpose: Purpose,
    /// The robots.txt that was first asked for, and when.
    pub(super) asked: String,
    pub(super) asked_at: Time,
    pub(super) hops: u8,
    pub(super) failures: u32,
    pub(super) retries: u32,
}

#[derive(Clone, Copy, PartialEq)]
pub(in crate::crawl) enum Purpose {
    Rules,
    /// To see whether a host that has given no page is up.
    ProbeHost,
    /// To see whether any host can be reached.
    ProbeNetwork,
}

impl RobotsRequest {
    pub fn is_last_try(&self) -> bool {
        self.failures >= self.retries
    }

    /// The first request for the robots.txt that rules `url`.
    pub(super) fn new(url: Parts, purpose: Purpose, retries: u32, now: Time) -> Self {
        let url = url.sibling("/robots.txt");
        Self { asked: url.clone(), url, purpose, asked_at: now, hops: 0, failures: 0, retries }
    }
}

/// The rules of one robots.txt.
#[derive(Clone)]
pub(in crate::crawl) enum Rules {
    InMemory(Arc<Robots>),
    Spooled(Arc<SpoolFile>),
}

impl Rules {
    pub fn load(&self) -> Result<Arc<Robots>> {
        match self {
            Self::InMemory(robots) => Ok(robots.clone()),
            Self::Spooled(file) => {
                let robots = postcard::from_bytes(&file.read()?).map_err(std::io::Error::other);
                robots.map(Arc::new).or_cannot("read", file.path())
            }
        }
    }
}

#[derive(Clone, Default)]
enum Origin {
    #[default]
    Unknown,
    Asked,
    /// `None` allows everything.
    Known {
        rules: Option<Rules>,
        until: Time,
    },
    /// Its robots.txt could not be had.
    Unreachable,
}

pub(super) enum Verdict {
    Allowed,
    /// By this rule.
    Forbidden(String),
    /// These rules have to be matched, and not on the frontier's thread.
    Costly(Rules),
    Unknown,
    Asked,
    Unreachable,
}

#[derive(Clone, Default)]
struct HostOrigins {
    http: Origin,
    https: Origin,
}

pub(super) struct Origins {
    /// By host.
    origins: Vec<HostOrigins>,
    rule_bytes: usize,
    spool: Spool,
}

impl Origin {
    fn bytes(&self) -> usize {
        if let Self::Known { rules: Some(Rules::InMemory(robots)), .. } = self { robots.bytes() } else { 0 }
    }
}

impl Origins {
    pub fn new(spool: Spool) -> Self {
        Self { origins: Vec::new(), rule_bytes: 0, spool }
    }

    fn get(&self, host: QueueId, secure: bool) -> &Origin {
        match self.origins.get(host) {
            Some(both) if secure => &both.https,
            Some(both) => &both.http,
            None => &Origin::Unknown,
        }
    }

    fn set(&mut self, host: QueueId, secure: bool, origin: Origin) {
        if host >= self.origins.len() {
            self.origins.resize(host + 1, Default::default());
        }
        self.rule_bytes += origin.bytes();
        let HostOrigins { http, https } = &mut self.origins[host];
        self.rule_bytes -= std::mem::replace(if secure { https } else { http }, origin).bytes();
    }

    /// Rules are matched only if that fits in `allowance`, from which it is taken.
    pub fn verdict(&self, host: QueueId, url: Parts, allowance: &mut Duration, now: Time) -> Verdict {
        match self.get(host, url.secure) {
            Origin::Known { until, .. } if *until <= now => Verdict::Unknown,
            _ => self.last_verdict(host, url, allowance),
        }
    }

    /// As [`Self::verdict`], however old the rules are.
    pub fn last_verdict(&self, host: QueueId, url: Parts, allowance: &mut Duration) -> Verdict {
        let target = url.request_target();
        match self.get(host, url.secure) {
            Origin::Known { rules: Some(Rules::InMemory(robots)), .. } if robots.cost(target) <= *allowance => {
                *allowance -= robots.cost(target);
                robots.forbids(target).map_or(Verdict::Allowed, Verdict::Forbidden)
            }
            Origin::Known { rules: Some(rules), .. } => Verdict::Costly(rules.clone()),
            Origin::Known { rules: None, .. } => Verdict::Allowed,
            Origin::Unknown => Verdict::Unknown,
            Origin::Asked => Verdict::Asked,
            Origin::Unreachable => Verdict::Unreachable,
        }
    }

    pub fn is_known(&self, host: QueueId, secure: bool) -> bool {
        matches!(self.get(host, secure), Origin::Known { .. })
    }

    pub fn is_asked(&self, host: QueueId, secure: bool) -> bool {
        matches!(self.get(host, secure), Origin::Asked)
    }

    /// Whether none of the schemes that the host has URLs for can be crawled.
    pub fn is_shut(&self, host: QueueId, facts: &QueueFacts) -> bool {
        (!facts.has_http || self.is_unreachable(host, false)) && (!facts.has_https || self.is_unreachable(host, true))
    }

    pub fn is_unreachable(&self, host: QueueId, secure: bool) -> bool {
        matches!(self.get(host, secure), Origin::Unreachable)
    }

    /// The first request for the rules of `url`, which may be tried again `retries` times.
    pub fn ask(&mut self, host: QueueId, url: Parts, retries: u32, now: Time) -> RobotsRequest {
        self.set(host, url.secure, Origin::Asked);
        RobotsRequest::new(url, Purpose::Rules, retries, now)
    }

    /// Finds a place for `robots`.
    pub fn keep(&self, robots: Robots) -> Result<Rules> {
        if robots.bytes() <= SMALL_RULE_BYTES || self.rule_bytes <= MAX_RULE_BYTES {
            return Ok(Rules::InMemory(robots.into()));
        }
        let mut file = self.spool.create()?;
        file.append(&postcard::to_stdvec(&robots).expect("writing to memory cannot fail"))?;
        Ok(Rules::Spooled(file.into()))
    }

    pub fn learn(&mut self, host: QueueId, secure: bool, rules: Option<Rules>, until: Time) {
        self.set(host, secure, Origin::Known { rules, until });
    }

    /// The origin's rules last until `time` at most.
    pub fn expire_by(&mut self, host: QueueId, secure: bool, time: Time) {
        let Some(HostOrigins { http, https }) = self.origins.get_mut(host) else { return };
        if let Origin::Known { until, .. } = if secure { https } else { http } {
            *until = time.min(*until);
        }
    }

    pub fn give_up(&mut self, host: QueueId, secure: bool) {
        self.set(host, secure, Origin::Unreachable);
    }

    /// Forgets the origin's rules if they last until before `time`, and so are older than ones that last until then.
    pub fn forget_older(&mut self, host: QueueId, secure: bool, time: Time) {
        if matches!(self.get(host, secure), Origin::Known { until, .. } if *until < time) {
            self.set(host, secure, Origin::Unknown);
        }
    }

    /// `host` is back, so what could not be had is worth asking for again.
    pub fn reopen(&mut self, host: QueueId) {
        for secure in [false, true] {
            if self.is_unreachable(host, secure) {
                self.set(host, secure, Origin::Unknown);
            }
        }
    }

    /// `host` has run out of work.
    pub fn drop_idle_rules(&mut self, host: QueueId) {
        for secure in [false, true] {
            if self.rule_bytes > MAX_RULE_BYTES
                && matches!(self.get(host, secure), Origin::Known { rules: Some(_), .. })
            {
                self.set(host, secure, Origin::Unknown);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn learn(origins: &mut Origins, host: QueueId, lines: &str) {
        let rules = origins.keep(Robots::parse(format!("User-agent: *\n{lines}").as_bytes(), "crawler").0).unwrap();
        origins.learn(host, true, Some(rules), Time::ZERO + LIFETIME);
    }

    fn verdict(origins: &Origins, host: QueueId, url: &str, hours: u64) -> Verdict {
        let now = Time::ZERO + Duration::from_secs(hours * 3600);
        origins.verdict(host, Parts::of(url), &mut Duration::from_micros(100), now)
    }

    #[test]
    fn rules_belong_to_one_scheme_and_last_a_day() {
        let mut origins = Origins::new(Spool::new("unused".as_ref()));
        learn(&mut origins, 3, "Disallow: /a");
        let verdict = |url, hours| verdict(&origins, 3, url, hours);
        assert!(matches!(verdict("https://a.test/a", 23), Verdict::Forbidden(rule) if rule == "line 2: Disallow: /a"));
        assert!(matches!(verdict("https://a.test/b", 23), Verdict::Allowed));
        assert!(matches!(verdict("http://a.test/b", 23), Verdict::Unknown));
        assert!(matches!(verdict("https://a.test/b", 24), Verdict::Unknown));
    }

    #[test]
    fn costly_rules_are_not_matched_here_and_beyond_the_budget_they_are_on_disk() {
        let folder = tempfile::tempdir().unwrap();
        let mut origins = Origins::new(Spool::new(folder.path()));
        let lines: String = (0..5000).map(|number| format!("Disallow: /*x{number}y\n")).collect();
        (0..20).for_each(|host| learn(&mut origins, host, &lines));
        assert!(origins.rule_bytes < 2 * MAX_RULE_BYTES);
        for host in 0..20 {
            let Verdict::Costly(rules) = verdict(&origins, host, "https://a.test/x7y", 0) else { panic!("{host}") };
            assert_eq!(rules.load().unwrap().forbids("/x7y").unwrap(), "line 9: Disallow: /*x7y");
        }
    }
}
