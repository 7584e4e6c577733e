//! What sitemaps and feeds have said of pages that changed, until those pages have been brought forward.
//!
//! It lasts for one run. A claim that is lost leaves its page to its usual interval.

use foldhash::HashMap;

use crate::frontier::{Time, queue_name};
use crate::learn::LastmodTrust;
use crate::normalize::{Fingerprint, KeyRules};

/// On all hosts together.
const MAX_CLAIMS: usize = 1_000_000;

pub(crate) struct Claim {
    pub url: String,
    pub changed_at: Time,
}

#[derive(Default)]
struct HostClaims {
    changed_at: HashMap<Fingerprint, Time>,
    /// How many more pages may be brought forward.
    allowance: u32,
    is_trusted: bool,
}

#[derive(Default)]
pub(crate) struct Claims {
    hosts: HashMap<Box<str>, HostClaims>,
    count: usize,
    /// Whether some claims may be acted on, and have not been.
    pub has_news: bool,
}

impl Claims {
    /// Takes the claims of one sitemap.
    pub fn add(&mut self, claims: &[Claim], keys: &KeyRules, mut trust_in: impl FnMut(&str) -> LastmodTrust) {
        for of_one_host in claims.chunk_by(|one, next| queue_name(&one.url) == queue_name(&next.url)) {
            let name = queue_name(&of_one_host[0].url);
            let trust = trust_in(name);
            let host = self.hosts.entry(name.into()).or_default();
            host.is_trusted = trust.is_proved();
            host.allowance = trust.trials();
            for Claim { url, changed_at } in of_one_host.iter().take(MAX_CLAIMS - self.count) {
                self.count += usize::from(host.changed_at.insert(keys.fingerprint(url), *changed_at).is_none());
            }
            self.has_news = true;
        }
    }

    /// A trial on the host `name` has left it with this `trust`.
    pub fn note_trust(&mut self, name: &str, trust: LastmodTrust) {
        if let Some(host) = self.hosts.get_mut(name)
            && trust.is_proved()
        {
            host.is_trusted = true;
            self.has_news = true;
        }
    }

    /// Whether the page at `url`, last visited at `visited_at`, is to be brought forward. That uses up its claim.
    pub fn take(&mut self, url: &str, visited_at: Time, keys: &KeyRules) -> bool {
        let Some(host) = self.hosts.get_mut(queue_name(url)) else { return false };
        if !host.is_trusted && host.allowance == 0 {
            return false;
        }
        let is_claimed = host.changed_at.remove(&keys.fingerprint(url)).is_some_and(|time| time > visited_at);
        host.allowance = host.allowance.saturating_sub(is_claimed.into());
        is_claimed
    }

    /// All known pages have been offered to [`Self::take`]. Claims stay only where they wait for trials.
    pub fn end_pass(&mut self) {
        self.hosts.retain(|_, host| !host.is_trusted && host.allowance == 0);
        self.count = self.hosts.values().map(|host| host.changed_at.len()).sum();
        self.has_news = false;
    }
}
