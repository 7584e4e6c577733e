//! What is known of each origin's robots.txt, and the requests that will tell more.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::{Errand, HostId, Time};
use crate::normalize::Parts;
use crate::policy::Robots;

/// RFC 9309 asks that five redirects be followed, and lets more count as no file.
pub(super) const MAX_HOPS: u8 = 5;
pub(super) const LIFETIME: Duration = Duration::from_secs(24 * 3600);
/// Above this, the rules of hosts that have run out of work are forgotten.
const MAX_RULE_BYTES: usize = 128 << 20;

#[derive(Clone, Default)]
enum Origin {
    #[default]
    Unknown,
    Asked,
    /// `None` allows everything.
    Known {
        rules: Option<Arc<Robots>>,
        until: Time,
    },
    /// Its robots.txt could not be had in this run.
    Unreachable,
}

#[derive(Debug, PartialEq)]
pub(super) enum Verdict {
    Allowed,
    /// By this rule.
    Forbidden(String),
    Unknown,
    Asked,
    Unreachable,
}

#[derive(Default)]
pub(super) struct Origins {
    /// By host, then http and https.
    origins: Vec<[Origin; 2]>,
    /// By the host that is to be asked, oldest first.
    errands: BTreeMap<(HostId, u64), Errand>,
    errands_made: u64,
    rule_bytes: usize,
}

impl Origin {
    fn bytes(&self) -> usize {
        if let Self::Known { rules: Some(rules), .. } = self { rules.bytes() } else { 0 }
    }
}

impl Origins {
    fn get(&self, host: HostId, secure: bool) -> &Origin {
        self.origins.get(host).map_or(&Origin::Unknown, |both| &both[usize::from(secure)])
    }

    fn set(&mut self, host: HostId, secure: bool, origin: Origin) {
        if host >= self.origins.len() {
            self.origins.resize(host + 1, Default::default());
        }
        self.rule_bytes += origin.bytes();
        self.rule_bytes -= std::mem::replace(&mut self.origins[host][usize::from(secure)], origin).bytes();
    }

    pub fn verdict(&self, host: HostId, url: Parts, now: Time) -> Verdict {
        match self.get(host, url.secure) {
            Origin::Known { until, .. } if *until <= now => Verdict::Unknown,
            Origin::Known { rules: Some(rules), .. } => {
                rules.forbids(url.target).map_or(Verdict::Allowed, Verdict::Forbidden)
            }
            Origin::Known { .. } => Verdict::Allowed,
            Origin::Unknown => Verdict::Unknown,
            Origin::Asked => Verdict::Asked,
            Origin::Unreachable => Verdict::Unreachable,
        }
    }

    /// Whether none of the `schemes` that the host has URLs for can be crawled.
    pub fn is_shut(&self, host: HostId, schemes: [bool; 2]) -> bool {
        [false, true]
            .into_iter()
            .all(|secure| !schemes[usize::from(secure)] || matches!(self.get(host, secure), Origin::Unreachable))
    }

    /// The first request for the robots.txt that rules `url`.
    pub fn ask(&mut self, host: HostId, url: Parts) -> Errand {
        self.set(host, url.secure, Origin::Asked);
        let url = url.sibling("/robots.txt");
        Errand { asked: url.clone(), url, hops: 0, tries: 0 }
    }

    pub fn learn(&mut self, host: HostId, secure: bool, rules: Option<Arc<Robots>>, until: Time) {
        self.set(host, secure, Origin::Known { rules, until });
    }

    pub fn give_up(&mut self, host: HostId, secure: bool) {
        self.set(host, secure, Origin::Unreachable);
    }

    /// `host` has run out of work.
    pub fn rest(&mut self, host: HostId) {
        for secure in [false, true] {
            if self.rule_bytes > MAX_RULE_BYTES && self.get(host, secure).bytes() > 0 {
                self.set(host, secure, Origin::Unknown);
            }
        }
    }

    pub fn send(&mut self, host: HostId, errand: Errand) {
        self.errands_made += 1;
        self.errands.insert((host, self.errands_made), errand);
    }

    fn first_errand(&self, host: HostId) -> Option<(HostId, u64)> {
        self.errands.range((host, 0)..(host + 1, 0)).next().map(|(&key, _)| key)
    }

    pub fn has_errand(&self, host: HostId) -> bool {
        self.first_errand(host).is_some()
    }

    pub fn take_errand(&mut self, host: HostId) -> Option<Errand> {
        self.errands.remove(&self.first_errand(host)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rules_belong_to_one_scheme_and_last_a_day() {
        let mut origins = Origins::default();
        let rules = Robots::parse(b"User-agent: *\nDisallow: /a", "crawler").0;
        origins.learn(3, true, Some(rules.into()), Time::ZERO + LIFETIME);
        let verdict =
            |url, hours: u64| origins.verdict(3, Parts::of(url), Time::ZERO + Duration::from_secs(hours * 3600));
        assert_eq!(verdict("https://a.test/a", 23), Verdict::Forbidden("line 2: Disallow: /a".into()));
        assert_eq!(verdict("https://a.test/b", 23), Verdict::Allowed);
        assert_eq!(verdict("http://a.test/b", 23), Verdict::Unknown);
        assert_eq!(verdict("https://a.test/b", 24), Verdict::Unknown);
    }
}
