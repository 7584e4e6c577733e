//! Keeping a spelling that robots.txt forbids from hiding one that it allows.
//!
//! robots.txt rules on a URL as it is spelled, and the filter on its key. With `Disallow: /*?`, the link
//! `/p?utm_source=x` must not mark the key of `/p`. So a URL whose spelling may matter, and is not known to be
//! allowed, is admitted as *provisional*: under the fingerprint of its spelling. When its turn comes and robots.txt
//! allows it, it is *confirmed*: its key is tested and marked, and it is fetched only if that was new.

use std::time::Duration;

use super::Dispatcher;
use super::origins::Verdict;
use crate::error::Result;
use crate::frontier::{Batch, Time};
use crate::normalize::{Fingerprint, KeyRules, Parts, Rewrite, Rewrites};

/// The most time that matching rules may take for one page's links. The rest become provisional.
const MAX_MATCHING: Duration = Duration::from_millis(1);

/// Whether robots.txt can tell a URL with these `rewrites` from others of its key. A URL that is its own key
/// stands for its page, unless `--merge` has made up the key.
fn spelling_matters(keys: &KeyRules, rewrites: Rewrites) -> bool {
    let changes_target = [Rewrite::EmptyQuery, Rewrite::DroppedParams, Rewrite::SortedParams];
    !keys.merge.is_empty() || changes_target.into_iter().any(|rule| rewrites.has(rule))
}

impl Dispatcher {
    /// Makes those of `batch` provisional that need it. The keys in `chain` pass the filter by, and need not.
    pub(super) fn vet_spellings(&mut self, batch: &mut Batch, chain: &[Fingerprint], now: Time) -> Result<()> {
        if self.settings.ignore_robots {
            return Ok(());
        }
        let mut allowance = MAX_MATCHING;
        for link in &mut batch.links {
            if !spelling_matters(&self.policy.keys, link.rewrites)
                || chain.contains(&link.mark)
                || self.core.is_known_seen(link.mark)?
            {
                continue;
            }
            let url = &batch.text[link.url.clone()];
            let parts = Parts::of(url);
            let verdict =
                self.core.find_queue(parts.host).map(|host| self.origins.verdict(host, parts, &mut allowance, now));
            if !matches!(verdict, Some(Verdict::Allowed)) {
                link.make_provisional(url);
            }
        }
        Ok(())
    }
}
