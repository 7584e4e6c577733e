//! The network as one page has it while it is rendered: the crawl's own, with a cache for scripts and style sheets.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use foldhash::HashMap;
use reqwest::Method;
use reqwest::header::{ORIGIN, SET_COOKIE};
use tokio::sync::mpsc::unbounded_channel;
use tokio::time::Instant;

use super::dispatch::{Missing, ResourceProgress, WantedResource};
use super::inbox::{Event, Messenger};
use crate::Settings;
use crate::fetch::{Recent, Resource, ResourceRequest, is_transient_status, lock, mark_as_probe};
use crate::normalize::Parts;
use crate::render::Network;

/// The cache has two generations of this size.
const GENERATION_BYTES: usize = 32 << 20;
const OVERHEAD_BYTES: usize = 2 << 10;
const LIFETIME: Duration = Duration::from_secs(3600);
const FIRST_RETRY: Duration = Duration::from_secs(1);
/// What one page may be given in all.
const MAX_PAGE_BYTES: usize = 128 << 20;

/// The scripts and style sheets of a run. The browser keeps none that it is handed.
pub(super) struct CodeCache {
    /// Each with the time until which it is used.
    fetched: Mutex<Recent<(Arc<Resource>, Instant)>>,
    /// A page holds one of these while it fetches, so that others wait for its answer.
    fetching: Mutex<HashMap<String, Weak<tokio::sync::Mutex<()>>>>,
    lifetime: Duration,
}

impl CodeCache {
    pub fn new(settings: &Settings) -> Self {
        let interval = settings.intervals().filter(|_| settings.continuous).map(|intervals| intervals.shortest);
        Self {
            fetched: Mutex::new(Recent::new(GENERATION_BYTES, |(code, _)| code.body.len() + OVERHEAD_BYTES)),
            fetching: Mutex::default(),
            lifetime: interval.unwrap_or(LIFETIME).min(LIFETIME),
        }
    }

    fn get(&self, key: &str) -> Option<Arc<Resource>> {
        lock(&self.fetched).get(key).filter(|(_, until)| Instant::now() < *until).map(|(code, _)| code.clone())
    }

    fn right_to_fetch(&self, key: &str) -> Arc<tokio::sync::Mutex<()>> {
        let mut fetching = lock(&self.fetching);
        fetching.retain(|_, right| right.strong_count() > 0);
        let right = fetching.get(key).and_then(Weak::upgrade).unwrap_or_default();
        fetching.insert(key.to_owned(), Arc::downgrade(&right));
        right
    }
}

/// What has come of a page's requests.
#[derive(Default)]
pub(super) struct Traffic {
    pub bytes_received: usize,
    bytes_given: usize,
    /// The first resource that it has not got, and the first that it might have at another time. Both are in words.
    pub first_missing: Option<String>,
    pub first_failure: Option<String>,
}

pub(super) struct PageNetwork<'a> {
    messenger: Messenger<'a>,
    cache: &'a CodeCache,
    retries: u32,
    is_probe: bool,
    waiting: AtomicUsize,
    traffic: Mutex<Traffic>,
}

/// A wait that is not the page's doing lasts until this is dropped.
struct Wait<'a>(&'a AtomicUsize);

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

impl<'a> PageNetwork<'a> {
    pub fn new(messenger: Messenger<'a>, cache: &'a CodeCache, retries: u32, is_probe: bool) -> Self {
        Self { messenger, cache, retries, is_probe, waiting: AtomicUsize::new(0), traffic: Mutex::default() }
    }

    pub fn into_traffic(self) -> Traffic {
        std::mem::take(&mut lock(&self.traffic))
    }

    fn begin_wait(&self) -> Wait<'_> {
        self.waiting.fetch_add(1, Ordering::Relaxed);
        Wait(&self.waiting)
    }

    fn is_of_own_site(&self, request: &ResourceRequest) -> bool {
        Parts::of(&request.url).site() == Parts::of(&self.messenger.page.url).site()
    }

    async fn fetch_code(&self, request: &ResourceRequest) -> Result<Arc<Resource>, Missing> {
        // Another site's answer may name the one origin that is allowed to use it.
        let origin = request.headers.get(ORIGIN).filter(|_| !self.is_of_own_site(request));
        let key = format!("{} {origin:?}", request.url);
        if let Some(code) = self.cache.get(&key) {
            return Ok(code);
        }
        let right = self.cache.right_to_fetch(&key);
        let wait = self.begin_wait();
        let _right = right.lock().await;
        drop(wait);
        if let Some(code) = self.cache.get(&key) {
            return Ok(code);
        }
        let mut code = self.fetch_with_retries(request).await?;
        code.headers.remove(SET_COOKIE);
        let code = Arc::new(code);
        lock(&self.cache.fetched).insert(&key, (code.clone(), Instant::now() + self.cache.lifetime));
        Ok(code)
    }

    async fn fetch_with_retries(&self, request: &ResourceRequest) -> Result<Resource, Missing> {
        let mut failures = 0;
        loop {
            let (missing, was_not_taken) = match self.fetch_once(request.clone()).await {
                Ok(Resource { status, .. }) if is_transient_status(status) => (
                    Missing { why: format!("the server answered {status}"), may_pass: true },
                    matches!(status, 429 | 503),
                ),
                Ok(resource) => return Ok(resource),
                // Other sites that cannot be reached are mostly counters and advertising, which many networks block.
                Err(missing) => {
                    (Missing { may_pass: missing.may_pass && self.is_of_own_site(request), ..missing }, false)
                }
            };
            let may_repeat = request.method != Method::POST || was_not_taken;
            if !missing.may_pass || !may_repeat || failures == self.retries {
                return Err(missing);
            }
            let _wait = self.begin_wait();
            tokio::time::sleep(FIRST_RETRY * (1 << failures.min(5))).await;
            failures += 1;
        }
    }

    async fn fetch_once(&self, mut request: ResourceRequest) -> Result<Resource, Missing> {
        if self.is_probe {
            mark_as_probe(&mut request.headers);
        }
        let (progress, mut news) = unbounded_channel();
        let (page, is_of_own_site) = (self.messenger.assignment.id, self.is_of_own_site(&request));
        let mut wait = Some(self.begin_wait());
        _ = self
            .messenger
            .events
            .send(Event::WantsResource(WantedResource { request, page, is_of_own_site, progress }.into()));
        loop {
            match news.recv().await {
                Some(ResourceProgress::Started) => drop(wait.take()),
                Some(ResourceProgress::Ended(result)) => {
                    let (resource, bytes) = result?;
                    lock(&self.traffic).bytes_received += bytes;
                    return Ok(resource);
                }
                None => return Err(Missing { why: "its request was broken off".into(), may_pass: true }),
            }
        }
    }
}

impl Network for PageNetwork<'_> {
    async fn fetch(&self, request: ResourceRequest) -> Option<Arc<Resource>> {
        let result = if lock(&self.traffic).bytes_given > MAX_PAGE_BYTES {
            Err(Missing { why: "the page has asked for too much in all".into(), may_pass: true })
        } else if request.is_code && request.method == Method::GET {
            self.fetch_code(&request).await
        } else {
            self.fetch_with_retries(&request).await.map(Arc::new)
        };
        // A query may hold a token.
        let url = Parts::of(&request.url);
        let in_words = |why: &str| format!("it lacks {}: {why}", url.sibling(url.path()));
        let mut traffic = lock(&self.traffic);
        match &result {
            Ok(resource) if resource.status < 400 => traffic.bytes_given += resource.body.len(),
            Ok(resource) => {
                traffic
                    .first_missing
                    .get_or_insert_with(|| in_words(&format!("the server answered {}", resource.status)));
            }
            Err(Missing { why, may_pass: true }) => _ = traffic.first_failure.get_or_insert_with(|| in_words(why)),
            Err(Missing { why, .. }) => _ = traffic.first_missing.get_or_insert_with(|| in_words(why)),
        }
        result.ok()
    }

    fn is_waiting(&self) -> bool {
        self.waiting.load(Ordering::Relaxed) > 0
    }
}
