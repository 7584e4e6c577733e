//! What goes into a catalog and comes out of it. All of this is public.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::frontier::MAX_METADATA_BYTES;
use crate::normalize::MAX_URL_BYTES;

/// A queue's crawl and its key. A URL is unique within its queue, and crawls have nothing to do with each other.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct QueueName {
    /// Any text. The default crawl's is empty.
    pub crawl: String,
    /// Any text. Beside a URL, an empty key stands for its host without the port.
    pub key: String,
}

impl QueueName {
    /// The longest that a crawl's name and a key can each be.
    pub const MAX_BYTES: usize = 255;

    /// The queue `key` of `crawl`.
    pub fn new(crawl: impl Into<String>, key: impl Into<String>) -> Self {
        Self { crawl: crawl.into(), key: key.into() }
    }

    pub(crate) fn is_too_long(&self) -> bool {
        self.crawl.len() > Self::MAX_BYTES || self.key.len() > Self::MAX_BYTES
    }
}

/// What makes two URLs the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Keys {
    /// The frontier's [`KeyRules`](crate::KeyRules), for http and https. Other schemes are taken as they are.
    #[default]
    Url,
    /// Only having the same text, which need not be a URL.
    Raw,
}

/// What is to become of a URL. Dates are seconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Change {
    /// If it is new, it is pending from now.
    Discover,
    /// If it is new, it is pending with this date.
    DiscoverFor(u64),
    /// It is pending with this date, whatever it was before. Any lease ends, and its metadata is replaced.
    Schedule(u64),
    /// It is completed, whatever it was before. Any lease ends, and its metadata is replaced.
    Complete,
}

/// Why a program has not got a page under the spelling that it had leased.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Miss {
    /// robots.txt forbids that spelling.
    Forbidden,
    /// It redirects to this URL, which may be relative. That is a miss only if it is a spelling of the same key.
    Redirected(String),
}

/// A URL, and what is to become of it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Put {
    /// Where it belongs.
    pub queue: QueueName,
    /// The first spelling is kept, and given back as it is.
    pub url: String,
    /// It is given back as it is.
    pub metadata: Vec<u8>,
    /// What is to become of it.
    pub change: Change,
    /// If so, only the very same text is a duplicate of it, whatever the catalog's keys and filter are. A leased URL is
    /// put back with its [`Item::is_exact`].
    pub is_exact: bool,
    /// With [`Change::Schedule`] or [`Change::Complete`]: the item is instead due at once under another spelling, if
    /// there is one to try.
    pub miss: Option<Miss>,
}

impl Put {
    /// One without metadata.
    pub fn new(queue: QueueName, url: impl Into<String>, change: Change) -> Self {
        Self { queue, url: url.into(), metadata: Vec::new(), change, is_exact: false, miss: None }
    }
}

/// What a [`Put`] has done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PutOutcome {
    /// The change was made.
    Stored,
    /// The URL was scheduled or completed, but it keeps the metadata that it had, since the new is too long.
    StoredWithoutMetadata,
    /// Nothing, since the URL was discovered before.
    Duplicate,
    /// Nothing, and it is no use trying again.
    Rejected(Rejection),
}

/// Why a catalog cannot take a URL.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message says it")]
pub enum Rejection {
    #[error("it is not an absolute URL")]
    NotAUrl,
    #[error("it has no host, so it needs a queue's key")]
    NoQueue,
    #[error("it is longer than {MAX_URL_BYTES} bytes")]
    UrlTooLong,
    #[error("its crawl's name or its queue's key is longer than {} bytes", QueueName::MAX_BYTES)]
    NameTooLong,
    #[error("its metadata is longer than {MAX_METADATA_BYTES} bytes")]
    MetadataTooLong,
}

/// A URL as the catalog has it. Dates are seconds since 1970.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Item {
    /// Its key is never empty.
    pub queue: QueueName,
    /// As it was put first, unless a program has missed the page under that spelling.
    pub url: String,
    /// As it was put first, or last replaced.
    pub metadata: Vec<u8>,
    /// From when it can be leased. `None` if it is completed.
    pub date: Option<u64>,
    /// When it was put first.
    pub created: u64,
    /// Whether it was put with [`Put::is_exact`].
    pub is_exact: bool,
    /// The spellings under which programs have missed its page, since they last got it.
    pub missed_spellings: Vec<String>,
}

/// What one call may lease. By default that is all that is due, for 30 seconds.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LeaseLimits {
    /// Only from this crawl.
    pub crawl: Option<String>,
    /// Only from queues with this key.
    pub key: Option<String>,
    /// The most queues to lease from.
    pub queues: usize,
    /// The most URLs from one queue. A queue that has as many leased already gives none.
    pub urls_per_queue: usize,
    /// By their keys, the most URLs from some queues, however many they have leased already.
    pub urls_by_key: BTreeMap<String, usize>,
    /// The most URLs in all. They are spread evenly over the queues that are ready.
    pub urls: usize,
    /// After this, a URL that has not been scheduled or completed can be leased again.
    pub duration: Duration,
}

impl Default for LeaseLimits {
    fn default() -> Self {
        Self {
            crawl: None,
            key: None,
            queues: usize::MAX,
            urls_per_queue: usize::MAX,
            urls_by_key: BTreeMap::new(),
            urls: usize::MAX,
            duration: Duration::from_secs(30),
        }
    }
}

/// The sums over one queue, or over a crawl's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueCounts {
    /// The queues that have had a URL, and have not been deleted.
    pub queues: u64,
    /// Those of them that have pending URLs.
    pub active_queues: u64,
    /// The URLs that are not completed.
    pub pending: u64,
    /// Those of them that are leased.
    pub leased: u64,
    /// The other URLs.
    pub completed: u64,
}
