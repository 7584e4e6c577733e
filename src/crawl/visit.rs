//! One request for a page, from its lease to its outcome.

use std::num::NonZero;
use std::sync::Arc;

use reqwest::header::{CONTENT_TYPE, HeaderName, REFRESH};
use tokio::sync::Semaphore;

use super::reading::{Content, Reader, Received};
use crate::Settings;
use crate::error::Result;
use crate::extract::{RobotsDirectives, refresh_target};
use crate::fetch::{Arrival, ErrorKind, Failure, Fetcher, Response, Share, SocketBudget, status_may_pass};
use crate::frontier::{Entry, Outcome};
use crate::output::{Page, warc};
use crate::policy::Policy;
use crate::stats::Counter;

/// A larger body is read on another thread, so that sockets never wait long. Compressed bytes count eightfold.
const INLINE_BYTES: usize = 1 << 20;
const MAX_CONTENT_TYPE: usize = 256;

pub(super) struct Visitor {
    pub fetcher: Fetcher,
    pub reader: Reader,
    warc: bool,
    /// Whether bodies that are not parsed are downloaded too.
    keeps_all: bool,
    /// Whether anybody looks at a body once it is parsed.
    hands_over: bool,
    readers: Semaphore,
}

pub(super) struct Visited {
    pub outcome: Outcome,
    /// The body counts against the budget until its outcome is recorded.
    _share: Share,
}

impl Visitor {
    /// Checks the settings now, and gives a constructor for when the policy is known.
    pub fn prepare(
        settings: &Settings,
        sockets: &SocketBudget,
        hands_over: bool,
    ) -> Result<impl FnOnce(Arc<Policy>) -> Self + use<>> {
        let (fetcher, reader) = (Fetcher::prepare(settings, sockets)?, Reader::prepare(settings)?);
        let (warc, keeps_all) = (settings.warc, settings.warc || settings.assets);
        let readers = Semaphore::new(std::thread::available_parallelism().map_or(1, NonZero::get).max(2));
        Ok(move |policy: Arc<Policy>| Self {
            fetcher: fetcher(policy.clone()),
            reader: reader(policy),
            warc,
            keeps_all,
            hands_over,
            readers,
        })
    }

    pub async fn visit(
        self: &Arc<Self>,
        entry: &Entry,
        referrer: Option<String>,
        arrival: Option<Arrival<impl FnOnce()>>,
    ) -> Visited {
        let mut page = Page::new(entry.url.clone(), entry.ticket.depth, referrer, entry.ticket.tries + 1);
        page.fields = self.reader.null_fields();
        let mut response = match self.fetcher.get(&entry.url, arrival).await {
            Ok(response) => response,
            Err(failure) => return Visited { outcome: Outcome::failed(page, failure), _share: Share::default() },
        };
        page.status = Some(response.status());
        page.content_type = response
            .values(CONTENT_TYPE)
            .last()
            .map(|kind| kind[..kind.floor_char_boundary(MAX_CONTENT_TYPE)].to_owned());
        let retry_after = response.retry_after().filter(|_| status_may_pass(response.status()));
        let content = self.reader.content(&page, entry.ticket.role);
        let is_wanted = content != Content::Other || self.warc || (self.keeps_all && response.status() < 300);
        let body = match is_wanted {
            true => self.fetcher.receive(&mut response, self.reader.max_body).await,
            false => Ok(self.fetcher.drain(&mut response, self.reader.max_body).await),
        };
        let (mut outcome, share) = match body {
            Ok(mut body) => {
                let share = std::mem::take(&mut body.share);
                let directives = self.directives(&response);
                let refresh = response.values(REFRESH).find_map(|value| refresh_target(&value).map(String::from));
                let received = Received {
                    codings: response.codings(),
                    body,
                    content,
                    is_wanted,
                    directives,
                    refresh,
                    ticket: entry.ticket.clone(),
                };
                (self.read(page, response, received).await, share)
            }
            Err(failure) => (Outcome::failed(page, failure), Share::default()),
        };
        outcome.retry_after = retry_after;
        Visited { _share: if self.hands_over || self.warc { share } else { Share::default() }, outcome }
    }

    fn directives(&self, response: &Response) -> RobotsDirectives {
        const X_ROBOTS_TAG: HeaderName = HeaderName::from_static("x-robots-tag");
        let mut directives = RobotsDirectives::default();
        response.values(X_ROBOTS_TAG).for_each(|list| directives.add(&list, &self.reader.token));
        directives
    }

    async fn read(self: &Arc<Self>, page: Page, response: Response, received: Received) -> Outcome {
        let weight = if received.codings.is_empty() && !self.warc { 1 } else { 8 };
        let is_quick = received.body.bytes.len() * weight <= INLINE_BYTES
            && received.content != Content::Sitemap
            && !self.reader.has_selectors();
        if is_quick {
            return self.read_now(page, &response, received);
        }
        let (this, copy) = (self.clone(), page.clone());
        let _turn = self.readers.acquire().await;
        let outcome = tokio::task::spawn_blocking(move || this.read_now(copy, &response, received)).await;
        outcome.unwrap_or_else(|error| Outcome::failed(page, Failure::new(ErrorKind::TooComplex, error)))
    }

    fn read_now(&self, page: Page, response: &Response, received: Received) -> Outcome {
        let warc =
            self.warc.then(|| warc::exchange(page.fetched_at, self.fetcher.common_headers(), response, &received.body));
        let bytes_received = received.body.bytes.len();
        let mut outcome = self.reader.read(page, response, received);
        outcome.found.counts.add(Counter::BytesReceived, bytes_received as i64);
        outcome.warc = warc;
        if !self.hands_over {
            outcome.body = bytes::Bytes::new();
        }
        outcome
    }
}
