//! What a crawl has done, in figures.

mod catalog;
mod counters;
mod parameters;
mod refresh;
mod rendering;
mod rules;
mod timeline;
mod trials;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use catalog::CatalogStats;
pub(crate) use counters::{Counter, Counters, Counts, Finding, RenderReason, Via};
pub(crate) use parameters::Parameters;
pub use refresh::RefreshStats;
pub use rendering::RenderStats;
pub use rules::LearnedRule;
pub(crate) use timeline::{Sample, Timeline};
pub(crate) use trials::Trials;

use crate::fetch::ErrorKind;
use crate::normalize::Rewrite;
use crate::policy::{Band, Skip};
use crate::{Dedup, FilterKind};

/// The figures of a crawl over all of its runs. Serialized, it is the output of `crawler stats --json`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Stats {
    /// What became of the admitted URLs.
    pub pages: PageStats,
    /// Pages by HTTP status.
    pub statuses: BTreeMap<u16, u64>,
    /// Pages by kind of error.
    pub errors: BTreeMap<ErrorKind, u64>,
    /// Every occurrence of a link on a page.
    pub links: UrlStats,
    /// The distinct seeds.
    pub seeds: UrlStats,
    /// The targets of redirects.
    pub redirects: UrlStats,
    /// Sitemaps, and the URLs that they list.
    pub sitemaps: UrlStats,
    /// The seen filter.
    pub filter: FilterStats,
    /// The checked links whose key differs from their spelling, by the rule that changed it.
    pub rewrites: BTreeMap<String, u64>,
    /// The URLs that were duplicates most often, the most first.
    pub repeated: Vec<RepeatedUrl>,
    /// The query parameters that the most admitted URLs of one host have with differing values, the most first.
    pub parameters: Vec<Parameter>,
    /// The rules learned about which URLs repeat a page, those that have saved the most first.
    #[serde(default)]
    pub rules: Vec<LearnedRule>,
    /// What fetching pages again has found.
    #[serde(default)]
    pub refresh: RefreshStats,
    /// What a browser has done, and which pages seem to need one.
    #[serde(default)]
    pub rendering: RenderStats,
    /// Only for a frontier that is a catalog, as that of `crawler serve` is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub catalog: Option<CatalogStats>,
}

/// A URL that many links lead to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RepeatedUrl {
    /// One of its spellings.
    pub url: String,
    /// How often it was a duplicate, at least.
    pub duplicates: u64,
}

/// A query parameter that may breed URLs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Parameter {
    /// The host, with its port unless that is the default.
    pub host: String,
    /// The parameter's name.
    pub name: String,
    /// How many admitted URLs of the host have it, at least.
    pub urls: u64,
    /// How often two URLs that differ only in it have given the same page, on any host.
    #[serde(default)]
    pub same: u64,
    /// How often they have given different pages.
    #[serde(default)]
    pub different: u64,
    /// The flag that drops it, with all that is dropped or advised. It is empty unless every path that has the parameter
    /// has shown it idle.
    pub setting: String,
}

/// What became of the admitted URLs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PageStats {
    /// Pages with a record that did not fail. Redirects and 404s are among them.
    pub fetched: u64,
    /// Pages with an error, or with 408, 429 or 5xx as their last status.
    pub failed: u64,
    /// URLs that robots.txt forbids.
    pub blocked: u64,
    /// Queued URLs that the present settings leave out. They return when the settings allow.
    pub set_aside: u64,
    /// URLs that wait or are in flight.
    pub pending: u64,
    /// Requests that failed and were to be tried again.
    pub retries: u64,
    /// Redirects back to a URL of their own chain, each of which was fetched again.
    pub revisits: u64,
    /// Bytes of bodies, as they were received.
    pub bytes_received: u64,
    /// Successful pages whose body was seen before under another URL.
    pub duplicate_bodies: u64,
    /// How often a host was found to be down. Its URLs stayed pending, and the tries spent on it did not count.
    #[serde(default)]
    pub outages: u64,
    /// Pages of which only the start could be used.
    #[serde(default)]
    pub truncated: u64,
    /// The pending URLs that go before their hosts' others.
    #[serde(default)]
    pub preferred: u64,
    /// The pending URLs that go after their hosts' others.
    #[serde(default)]
    pub deferred: u64,
    /// Successful pages that repeat another, by their text or their bytes.
    #[serde(default)]
    pub duplicates: u64,
    /// The other successful pages.
    #[serde(default)]
    pub distinct: u64,
    /// `distinct` / (`fetched` + `failed` + `retries`): the share of requests that gave a new page.
    #[serde(default)]
    pub new_page_rate: f64,
    /// Those of `set_aside` that are taken to repeat a page.
    #[serde(default)]
    pub skipped_as_duplicates: u64,
}

/// What deduplication did with the URLs from one kind of source.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct UrlStats {
    /// `checked`, and all that were skipped.
    pub found: u64,
    /// URLs that passed the policy and were put to the filter: `new` + `duplicate`.
    pub checked: u64,
    /// URLs that were admitted.
    pub new: u64,
    /// URLs that the filter had seen.
    pub duplicate: u64,
    /// `duplicate` / `checked`, or 0 if none was checked.
    pub hit_rate: f64,
    /// URLs that did not pass the policy, by reason.
    pub skipped: BTreeMap<String, u64>,
}

/// What the seen filter costs and risks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FilterStats {
    /// The number of URLs that it holds.
    pub urls: u64,
    /// The memory that it takes.
    pub bytes: u64,
    /// `bytes` / `urls`, or 0 if it is empty.
    pub bytes_per_url: f64,
    /// The number of URLs that it was first sized for.
    pub capacity: u64,
    /// The bound on `false_positive_rate`.
    pub error_rate: f64,
    /// The chance that it takes the next new URL for a duplicate.
    pub false_positive_rate: f64,
    /// The expected number of new URLs that it has taken for duplicates so far.
    pub expected_wrongly_skipped: f64,
    /// Scalable or fixed.
    pub kind: FilterKind,
    /// Whether its word is final, or an exact set confirms it.
    pub dedup: Dedup,
    /// New URLs for which the exact set did not have to be asked.
    pub lookups_saved: u64,
    /// New URLs that the filter took for duplicates, and the exact set let in.
    pub false_positives_caught: u64,
}

/// `part / whole`, or 0 where there is no whole.
pub(crate) fn ratio(part: u64, whole: u64) -> f64 {
    if whole == 0 { 0.0 } else { part as f64 / whole as f64 }
}

impl Stats {
    pub(crate) fn new(counters: &Counters, filter: FilterStats) -> Self {
        let (mut statuses, mut errors) = (BTreeMap::new(), BTreeMap::new());
        for (counter, count) in counters.iter() {
            match counter {
                Counter::Status(status) => _ = statuses.insert(status, count),
                Counter::Error(kind) => _ = errors.insert(kind, count),
                _ => {}
            }
        }
        let successes: u64 = statuses.range(200..300).map(|(_, count)| count).sum();
        // Crawls of the first release have counted only the bodies.
        let duplicates = counters.get(Counter::DuplicatePages).max(counters.get(Counter::DuplicateBodies));
        let distinct = successes.saturating_sub(duplicates);
        let requests = [Counter::Fetched, Counter::Failed, Counter::Retries].map(|counter| counters.get(counter));
        let pages = PageStats {
            duplicates,
            distinct,
            new_page_rate: ratio(distinct, requests.iter().sum()),
            skipped_as_duplicates: counters.get(Counter::SetAsideAsRepeat),
            fetched: counters.get(Counter::Fetched),
            failed: counters.get(Counter::Failed),
            blocked: counters.get(Counter::Blocked),
            set_aside: counters.get(Counter::SetAside),
            pending: counters.get(Counter::Pending),
            retries: counters.get(Counter::Retries),
            revisits: counters.get(Counter::Returned),
            bytes_received: counters.get(Counter::BytesReceived),
            duplicate_bodies: counters.get(Counter::DuplicateBodies),
            outages: counters.get(Counter::Outages),
            truncated: counters.get(Counter::Truncated),
            preferred: counters.get(Counter::PendingIn(Band::Preferred)),
            deferred: counters.get(Counter::PendingIn(Band::Deferred)) + counters.get(Counter::PendingIn(Band::Last)),
        };
        let [links, seeds, redirects, sitemaps] =
            [Via::Link, Via::Seed, Via::Redirect, Via::Sitemap].map(|via| UrlStats::new(counters, via));
        let rewrites =
            Rewrite::NAMES.iter().map(|&(rule, name)| (name.into(), counters.get(Counter::Rewritten(rule)))).collect();
        Self {
            pages,
            statuses,
            errors,
            links,
            seeds,
            redirects,
            sitemaps,
            filter,
            rewrites,
            repeated: Vec::new(),
            parameters: Vec::new(),
            rules: Vec::new(),
            refresh: RefreshStats::new(counters),
            rendering: RenderStats::new(counters),
            catalog: CatalogStats::new(counters),
        }
    }
}

impl UrlStats {
    fn new(counters: &Counters, via: Via) -> Self {
        let (new, duplicate) = (counters.get(Counter::New(via)), counters.get(Counter::Duplicate(via)));
        let skipped: BTreeMap<_, _> =
            Skip::NAMES.iter().map(|&(skip, name)| (name.into(), counters.get(Counter::Skipped(via, skip)))).collect();
        let checked = new + duplicate;
        Self {
            found: checked + skipped.values().sum::<u64>(),
            checked,
            new,
            duplicate,
            hit_rate: ratio(duplicate, checked),
            skipped,
        }
    }
}
