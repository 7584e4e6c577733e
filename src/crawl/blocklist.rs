//! A filter file of URLs that are not to be fetched.

use std::path::Path;

use crate::error::Result;
use crate::frontier::Batch;
use crate::normalize::Fingerprint;
use crate::policy::{Role, Skip};
use crate::stats::Counter;
use crate::{Error, Filter, KeyRules};

pub(crate) struct Blocklist {
    filter: Filter,
    /// The filter's key rules, if they are not the crawl's.
    rules: Option<KeyRules>,
}

/// Seeds and sitemaps are how new pages are found, even when an earlier crawl has put them on the list.
fn is_exempt(role: Role) -> bool {
    matches!(role, Role::Seed | Role::Sitemap)
}

impl Blocklist {
    pub fn open(path: &Path) -> Result<Self> {
        let filter = Filter::open(path)?;
        let raw =
            || Error::setting("blocklist", format!("{} holds raw keys; reserve it with --keys url", path.display()));
        Ok(Self { rules: Some(filter.rules().ok_or_else(raw)?.clone()), filter })
    }

    /// If the crawl has the filter's key rules, its links need not be hashed again.
    pub fn for_crawl(mut self, crawl_rules: &KeyRules) -> Self {
        self.rules.take_if(|rules| rules.differences(crawl_rules).is_empty());
        self
    }

    fn holds(&mut self, keys: &[Fingerprint]) -> Result<Vec<bool>> {
        self.filter.prepare_lookups(keys.len())?;
        self.filter.contains_fingerprints(keys)
    }

    pub fn blocks(&mut self, url: &str, role: Role, crawl_rules: &KeyRules) -> Result<bool> {
        let key = self.rules.as_ref().unwrap_or(crawl_rules).fingerprint(url);
        Ok(!is_exempt(role) && self.holds(&[key])?[0])
    }

    /// Takes the URLs that it holds out of `batch`, and counts them.
    pub fn sift(&mut self, batch: &mut Batch) -> Result<()> {
        let key = |link| self.rules.as_ref().map(|rules| rules.fingerprint(batch.url(link)));
        let keys: Vec<_> = batch.links.iter().map(|link| key(link).unwrap_or(link.mark)).collect();
        let mut held = self.holds(&keys)?.into_iter();
        for link in batch.links.extract_if(.., |link| held.next() == Some(true) && !is_exempt(link.role)) {
            batch.counts.add(Counter::Skipped(batch.via, Skip::Blocklist), link.occurrences.into());
        }
        Ok(())
    }
}
