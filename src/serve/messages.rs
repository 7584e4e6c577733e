//! From the API's messages to the catalog's types, and back.

use std::collections::BTreeMap;
use std::time::Duration;

use super::api::{self, GetParams, KnownUrlItem, StringList, UrlInfo, UrlItem, get_params, url_item};
use crate::catalog::{Change, Item, LeaseLimits, Miss, Put, QueueName};

/// What the API calls the crawl whose name in the catalog is empty.
const DEFAULT_CRAWL: &str = "DEFAULT";
const DEFAULT_PAGE_SIZE: usize = 100;

pub(super) fn crawl_name(id: String) -> String {
    if id == DEFAULT_CRAWL { String::new() } else { id }
}

pub(super) fn crawl_id(name: String) -> String {
    if name.is_empty() { DEFAULT_CRAWL.into() } else { name }
}

pub(super) fn queue_name(crawl_id: String, key: String) -> QueueName {
    QueueName::new(crawl_name(crawl_id), key)
}

pub(super) fn page_size(size: u32) -> usize {
    if size == 0 { DEFAULT_PAGE_SIZE } else { size as usize }
}

/// Metadata is stored as a JSON object of lists, which `explain` and `export` can show.
fn encode_metadata(metadata: &BTreeMap<String, StringList>) -> Vec<u8> {
    if metadata.is_empty() {
        return Vec::new();
    }
    let lists: BTreeMap<_, _> = metadata.iter().map(|(name, list)| (name, &list.values)).collect();
    serde_json::to_vec(&lists).expect("its keys are strings")
}

fn decode_metadata(bytes: &[u8]) -> BTreeMap<String, StringList> {
    let lists: BTreeMap<String, Vec<String>> = serde_json::from_slice(bytes).unwrap_or_default();
    lists.into_iter().map(|(name, values)| (name, StringList { values })).collect()
}

fn put(info: UrlInfo, change: Change) -> Put {
    let mut put = Put::new(queue_name(info.crawl_id, info.key), info.url, change);
    put.metadata = encode_metadata(&info.metadata);
    put.is_exact = info.exact;
    put
}

/// The API has no field for a miss, but StormCrawler reports it in the metadata.
fn miss_in(metadata: &BTreeMap<String, StringList>) -> Option<Miss> {
    let value = |name| metadata.get(name).and_then(|list| list.values.first());
    if value("error.cause").is_some_and(|cause| cause == "robots.txt") {
        return Some(Miss::Forbidden);
    }
    value("_redirTo").cloned().map(Miss::Redirected)
}

fn put_of_known(info: UrlInfo, date: u64) -> Put {
    let miss = miss_in(&info.metadata);
    let mut put = put(info, if date == 0 { Change::Complete } else { Change::Schedule(date) });
    put.miss = miss;
    put
}

pub(super) fn put_of_discovered(info: UrlInfo) -> Put {
    let date = info.first_date;
    put(info, if date == 0 { Change::Discover } else { Change::DiscoverFor(date) })
}

/// An item without a URL gives a put that is rejected.
pub(super) fn put_of_item(item: Option<url_item::Item>) -> Put {
    match item {
        Some(url_item::Item::Known(known)) => put_of_known(known.info.unwrap_or_default(), known.refetchable_from_date),
        Some(url_item::Item::Discovered(discovered)) => put_of_discovered(discovered.info.unwrap_or_default()),
        None => put_of_discovered(UrlInfo::default()),
    }
}

impl From<Item> for UrlInfo {
    fn from(Item { queue, url, metadata, is_exact, .. }: Item) -> Self {
        Self {
            url,
            key: queue.key,
            metadata: decode_metadata(&metadata),
            crawl_id: crawl_id(queue.crawl),
            first_date: 0,
            exact: is_exact,
        }
    }
}

impl From<Item> for UrlItem {
    fn from(item: Item) -> Self {
        let creation_date = item.created;
        // The date 0 would say that it is completed.
        let refetchable_from_date = item.date.map_or(0, |date| date.max(1));
        let known = KnownUrlItem { info: Some(item.into()), refetchable_from_date };
        Self { item: Some(url_item::Item::Known(known)), id: String::new(), creation_date }
    }
}

impl From<GetParams> for LeaseLimits {
    fn from(params: GetParams) -> Self {
        let mut limits = Self::default();
        if let Some(get_params::Item::CrawlId(id)) = params.item {
            limits.crawl = Some(crawl_name(id));
        }
        if !params.key.is_empty() {
            limits.key = Some(params.key);
        }
        if params.max_queues > 0 {
            limits.queues = params.max_queues as usize;
        }
        if params.max_urls_per_queue > 0 {
            limits.urls_per_queue = params.max_urls_per_queue as usize;
        }
        if params.max_urls > 0 {
            limits.urls = params.max_urls as usize;
        }
        limits.urls_by_key = params.max_urls_by_key.into_iter().map(|(key, most)| (key, most as usize)).collect();
        if params.delay_requestable > 0 {
            limits.duration = Duration::from_secs(params.delay_requestable.into());
        }
        limits
    }
}

impl From<api::log_level_params::Level> for tracing::Level {
    fn from(level: api::log_level_params::Level) -> Self {
        use api::log_level_params::Level;
        match level {
            Level::Trace => Self::TRACE,
            Level::Debug => Self::DEBUG,
            Level::Info => Self::INFO,
            Level::Warn => Self::WARN,
            Level::Error => Self::ERROR,
        }
    }
}

/// The text that the URLs of a listing must contain.
pub(super) struct UrlFilter {
    text: String,
    ignores_case: bool,
}

impl UrlFilter {
    /// `None` if every URL would pass.
    pub fn new(text: Option<String>, ignores_case: Option<bool>) -> Option<Self> {
        let text = text.filter(|text| !text.trim().is_empty())?;
        let ignores_case = ignores_case.unwrap_or_default();
        Some(Self { text: if ignores_case { text.to_lowercase() } else { text }, ignores_case })
    }

    pub fn passes(&self, item: &Item) -> bool {
        if self.ignores_case { item.url.to_lowercase().contains(&self.text) } else { item.url.contains(&self.text) }
    }
}
