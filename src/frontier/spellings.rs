//! Keeping a spelling that robots.txt forbids from hiding one that it allows.
//!
//! robots.txt rules on a URL as it is spelled, and the filter on its key. With `Disallow: /*?`, the link
//! `/p?utm_source=x` must not mark the key of `/p`. So a URL whose spelling may matter, and is not known to be
//! allowed, is admitted as *provisional*: under the fingerprint of its spelling. When its turn comes and robots.txt
//! allows it, it is *confirmed*: its key is tested and marked, and it is fetched only if that was new.

use std::time::Duration;

use super::origins::Verdict;
use super::{Found, Frontier, Time};
use crate::Settings;
use crate::error::Result;
use crate::normalize::{Fingerprint, KeyRules, Parts, Rewrite, Rewrites};
use crate::stats::{Counter, Counts, Via};

/// The most time that matching rules may take for one page's links. The rest become provisional.
const MAX_MATCHING: Duration = Duration::from_millis(1);

/// Whether robots.txt can tell a URL with these `rewrites` from others of its key. A URL that is its own key
/// stands for its page, unless `--merge` has made up the key.
fn spelling_matters(keys: &KeyRules, rewrites: Rewrites) -> bool {
    let changes_target = [Rewrite::EmptyQuery, Rewrite::DroppedParams, Rewrite::SortedParams];
    !keys.merge.is_empty() || changes_target.into_iter().any(|rule| rewrites.has(rule))
}

/// No key starts with a space.
fn provisional_mark(url: &str) -> Fingerprint {
    Fingerprint::of(format!(" {url}").as_bytes())
}

/// A seed's key, and what it is admitted under if that is not its key.
pub(super) fn seed_marks(url: &str, keys: &KeyRules, settings: &Settings) -> (Fingerprint, Option<Fingerprint>) {
    let (key, rewrites) = keys.trace(url);
    let is_provisional = !settings.ignore_robots && spelling_matters(keys, rewrites);
    (key, is_provisional.then(|| provisional_mark(url)))
}

/// How the counters change when a provisional URL, which was counted as new, turns out to be a duplicate.
pub(super) fn duplicate_counts(via: Via) -> Counts {
    let mut counts = Counts::from([(Counter::Pending, -1), (Counter::New(via), -1), (Counter::OtherMarks, 1)]);
    // A seed that is given twice counts once.
    counts.add(Counter::Duplicate(via), i64::from(via != Via::Seed));
    counts
}

impl Frontier {
    /// Makes those of `found` provisional that need it. The keys in `chain` pass the filter by, and need not.
    pub(super) fn vet_spellings(&mut self, found: &mut Found, chain: &[Fingerprint], now: Time) -> Result<()> {
        if self.settings.ignore_robots {
            return Ok(());
        }
        let mut allowance = MAX_MATCHING;
        for link in &mut found.links {
            if !spelling_matters(&self.policy.keys, link.rewrites)
                || chain.contains(&link.fingerprint)
                || self.store.is_known_seen(link.fingerprint)?
            {
                continue;
            }
            let url = &found.text[link.url.clone()];
            let parts = Parts::of(url);
            let verdict =
                self.store.find_host(parts.host).map(|host| self.origins.verdict(host, parts, &mut allowance, now));
            if !matches!(verdict, Some(Verdict::Allowed)) {
                link.fingerprint = provisional_mark(url);
                link.is_provisional = true;
            }
        }
        Ok(())
    }
}
