//! What sitemaps and feeds have said of pages that changed, until those pages have been brought forward.
//!
//! It lasts for one run. A claim that is lost leaves its page to its usual interval.
//!
//! A date covers a period, such as a day. A page that was visited within that period may have changed since, so it is
//! brought forward too. If it has not changed, the date may still be true.

use std::time::Duration;

use foldhash::{HashMap, HashSet};

use crate::extract::Period;
use crate::frontier::LastmodTrust;
use crate::frontier::{Time, queue_name};
use crate::normalize::{Fingerprint, KeyRules};

/// On all hosts together.
const MAX_CLAIMS: usize = 1_000_000;

const DAY: Duration = Duration::from_secs(24 * 3600);
/// While a month or a year lasts, a page that is dated with it is brought forward at most this often.
const VISITS_PER_LONG_PERIOD: u32 = 24;
/// A date without a zone may be this far ahead.
const MAX_ZONE_OFFSET: Duration = Duration::from_secs(14 * 3600);

pub(crate) struct Claim {
    pub url: String,
    changed: Changed,
}

/// When a page is said to have changed.
#[derive(Clone, Copy)]
struct Changed {
    /// A visit before this has missed the change.
    earliest: Time,
    /// A visit before this may have missed it.
    latest: Time,
}

impl Claim {
    /// Whether a date tells anything: it reaches past `since`, and is not yet to come. One that is would bring its
    /// page forward again and again.
    pub fn is_news(period: Period, since: Time, now: Time) -> bool {
        let start = Time::from_system(period.start);
        since <= start + period.length && start < now + MAX_ZONE_OFFSET
    }

    pub fn new(url: String, period: Period, now: Time) -> Self {
        let earliest = Time::from_system(period.start);
        let end = earliest + period.length;
        let is_long_and_lasts = period.length > DAY && now < end;
        let latest = if is_long_and_lasts { earliest.max(now - period.length / VISITS_PER_LONG_PERIOD) } else { end };
        Self { url, changed: Changed { earliest, latest } }
    }
}

#[derive(Default)]
struct HostClaims {
    changed: HashMap<Fingerprint, Changed>,
    /// How many more pages may be brought forward.
    allowance: u32,
    is_trusted: bool,
}

#[derive(Default)]
pub(crate) struct Claims {
    hosts: HashMap<Box<str>, HostClaims>,
    count: usize,
    /// The pages that were brought forward though their last visit may have seen the change.
    inconclusive: HashSet<Fingerprint>,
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
            for Claim { url, changed } in of_one_host.iter().take(MAX_CLAIMS - self.count) {
                self.count += usize::from(host.changed.insert(keys.fingerprint(url), *changed).is_none());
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
        let key = keys.fingerprint(url);
        let Some(changed) = host.changed.remove(&key).filter(|changed| visited_at < changed.latest) else {
            return false;
        };
        host.allowance = host.allowance.saturating_sub(1);
        if visited_at < changed.earliest {
            self.inconclusive.remove(&key);
        } else if self.inconclusive.len() < MAX_CLAIMS {
            self.inconclusive.insert(key);
        }
        true
    }

    /// Whether the page at `url`, which was brought forward, may be unchanged though its date is true. Ask once.
    pub fn take_inconclusive(&mut self, url: &str, keys: &KeyRules) -> bool {
        self.inconclusive.remove(&keys.fingerprint(url))
    }

    /// All known pages have been offered to [`Self::take`]. Claims stay only where they wait for trials.
    pub fn end_pass(&mut self) {
        self.hosts.retain(|_, host| !host.is_trusted && host.allowance == 0);
        self.count = self.hosts.values().map(|host| host.changed.len()).sum();
        self.has_news = false;
    }
}

#[test]
fn a_page_is_brought_forward_if_its_date_reaches_past_its_last_visit() {
    const URL: &str = "http://a.test/";
    let keys = KeyRules::default();
    let hour = |number: u64| Time::from_seconds(1_000_000_000 + number * 3600);
    // Each period starts at hour 10.
    for (length, visited_at, now, is_taken, is_inconclusive) in [
        (Duration::ZERO, 9, 12, true, false),
        (Duration::ZERO, 11, 12, false, false),
        (DAY, 9, 12, true, false),
        (DAY, 11, 12, true, true),
        (DAY, 33, 50, true, true),
        (DAY, 35, 50, false, false),
        (DAY * 365, 9, 12, true, false),
        (DAY * 365, 11, 50, false, false),
        (DAY * 365, 11, 500, true, true),
    ] {
        let claim = Claim::new(URL.into(), Period { start: hour(10).to_system(), length }, hour(now));
        let mut claims = Claims::default();
        claims.add(&[claim], &keys, |_| LastmodTrust::default());
        assert_eq!(claims.take(URL, hour(visited_at), &keys), is_taken, "{length:?}, visited at {visited_at}");
        assert_eq!(claims.take_inconclusive(URL, &keys), is_inconclusive, "{length:?}, visited at {visited_at}");
    }
}
