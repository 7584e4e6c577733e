//! One request for a page, from its lease to its outcome.

use std::sync::Arc;

use bytes::Bytes;
use reqwest::header::{CONTENT_TYPE, HeaderName, REFRESH, SET_COOKIE};
use serde_json::Value;

use super::bot_check;
use super::content::Content;
use super::hooks::Receiver;
use super::inbox::Messenger;
use super::lanes::{self, Lane, Lanes, Portions, QUICK_BODY_BYTES, Unread};
use super::outcome::{Outcome, Visited};
use super::reading::{Reader, Received, Rendition};
use crate::error::{IoContext, Result};
use crate::extract::{RobotsDirectives, refresh_target};
use crate::fetch::{
    Arrival, ErrorKind, Failure, Fetcher, Logins, ReachedBy, Response, SocketBudget, Validators, is_transient_status,
    mark_as_probe,
};
use crate::frontier::{Entry, Time};
use crate::normalize::Parts;
use crate::output::{Attacher, Attachments, Exchange, Page, Sameness, Series};
use crate::policy::{Policy, Role};
use crate::refresh::{Judgement, Memo, Owed};
use crate::stats::{Counter, Finding};
use crate::storage::spool::{Spool, SpoolQueue};
use crate::{Refresh, Settings};

const MAX_CONTENT_TYPE: usize = 256;
/// Compressing a body for an archive takes about this many times as long as reading its page.
const ATTACHING_WEIGHT: usize = 8;
/// Handing a page of this size to another thread costs a good part of what building its tree does.
const SMALL_PAGE_BYTES: usize = 32 << 10;
/// The most that an outcome of the quick lane can hold: its body, and one portion of links.
const QUICK_OUTCOME_BYTES: usize = 2 * QUICK_BODY_BYTES;
/// A server's error page may wait in memory while its host is probed, so only this much of it is archived.
const MAX_ERROR_PAGE_BYTES: usize = 256 << 10;

pub(super) struct Visitor {
    pub fetcher: Fetcher,
    pub reader: Reader,
    pub lanes: Lanes,
    #[cfg(feature = "render")]
    pub rendering: Option<super::render_kit::RenderKit>,
    spool: Spool,
    pub attacher: Attacher,
    retries: u32,
    /// The selector of `--content`.
    content: Option<String>,
    /// Whether bodies that are not parsed are downloaded too.
    keeps_all: bool,
    /// Whether anybody looks at a body once it is parsed, and at the headers.
    keeps_body: bool,
    keeps_headers: bool,
}

/// Why a URL is requested.
pub(super) enum Errand {
    Page {
        referrer: Option<String>,
        is_in_trap: bool,
        owed: Owed,
    },
    /// To see whether its host has a wall, so no cache may answer.
    Probe,
}

/// A response that is to be read.
#[derive(Clone)]
pub(super) struct Reading {
    /// Its record so far.
    pub page: Page,
    pub received: Arc<Received>,
    /// What is read in place of its body.
    pub rendition: Option<Arc<Rendition>>,
}

impl Visitor {
    pub fn new(settings: &Settings, sockets: &SocketBudget, logins: Logins, receiver: &Receiver) -> Result<Self> {
        let is_streamed = matches!(receiver, Receiver::Stream(_));
        Ok(Self {
            fetcher: Fetcher::new(settings, sockets, logins)?,
            reader: Reader::new(settings, is_streamed)?,
            lanes: Lanes::new(),
            #[cfg(feature = "render")]
            rendering: super::render_kit::RenderKit::new(settings)?,
            spool: Spool::new(&settings.state),
            attacher: Attacher::new(settings),
            retries: settings.retries,
            content: settings.content.clone(),
            keeps_all: (settings.assets && settings.check.is_none()) || settings.refresh != Refresh::Off,
            keeps_body: !matches!(receiver, Receiver::Nobody),
            keeps_headers: is_streamed,
        })
    }

    /// The settings whose selectors have matched nothing so far, as they would be typed.
    pub fn unmatched_selectors(&self) -> Vec<String> {
        self.reader.unmatched_selectors()
    }

    /// The error is this machine's, and stops the crawl. A page's own failure is in its outcome.
    pub async fn visit(
        self: &Arc<Self>,
        entry: &Entry,
        errand: Errand,
        policy: Arc<Policy>,
        arrival: Option<Arrival<impl FnOnce()>>,
        messenger: Messenger<'_>,
    ) -> Result<Visited> {
        let is_probe = matches!(errand, Errand::Probe);
        let (referrer, is_in_trap, owed) = match errand {
            Errand::Page { referrer, is_in_trap, owed } => (referrer, is_in_trap, owed),
            Errand::Probe => (None, false, Owed::default()),
        };
        let mut page = Page::new(entry.url.clone(), entry.ticket.depth, referrer, entry.ticket.tries + 1);
        self.reader.add_null_fields(&mut page);
        let memo = Memo::in_ticket(&entry.ticket);
        let validators = memo.as_ref().and_then(|memo| memo.validators(owed, self.attacher.needs_every_body()));
        let mut conditions = validators.map(Validators::conditions).unwrap_or_default();
        if is_probe {
            mark_as_probe(&mut conditions);
        }
        let role = entry.ticket.class.role;
        let reached_by =
            if role == Role::Seed { ReachedBy::Seed } else { ReachedBy::Link { chain: &entry.ticket.chain } };
        let mut response = match self.fetcher.get(&entry.url, reached_by, &conditions, &policy, arrival).await {
            Ok(response) => response,
            Err(failure) => return Ok(Visited::failed(page, failure)),
        };
        let status = response.status();
        page.status = Some(status);
        if status == 407 {
            return Ok(Visited::failed(page, Failure::proxy_login()));
        } else if let Some(failure) = bot_check::in_head(&response) {
            return Ok(Visited::failed(page, failure));
        }
        page.content_type = response
            .values(CONTENT_TYPE)
            .last()
            .map(|kind| kind[..kind.floor_char_boundary(MAX_CONTENT_TYPE)].to_owned());
        let retry_after = response.retry_after().filter(|_| is_transient_status(status));
        let is_stranger = role != Role::Sitemap && policy.is_stranger(Parts::of(&entry.url));
        let content = if is_stranger { Content::Other } else { Content::of(&response) };
        let may_be_sitemap = !is_stranger && self.reader.may_be_sitemap(&page, content, role);
        let is_wanted = content.may_be_html()
            || (policy.check.is_some() && matches!(content, Content::Css | Content::Svg))
            || may_be_sitemap
            || self.attacher.needs_every_body()
            || (self.keeps_all && status < 300);
        let mut limit = self.reader.limit(content, role, may_be_sitemap);
        if page.may_be_outage() {
            limit = limit.min(MAX_ERROR_PAGE_BYTES);
        }
        let mut body = if is_wanted {
            self.fetcher.receive(&mut response, limit).await?
        } else {
            self.fetcher.drain(&mut response, limit).await
        };
        let received_at = Time::now();
        let server_address = response.server_address.map(|address| address.to_canonical());
        // A redirect or a 404 has said all in its head.
        let needs_body = status < 300 && !body.is_all_there_is(entry.ticket.tries >= self.retries);
        let mut visited = match body.failure.take_if(|_| needs_body) {
            Some(failure) => Visited::failed(page, failure),
            None => {
                let refresh = response.values(REFRESH).find_map(|value| refresh_target(&value).map(String::from));
                let received = Received {
                    directives: self.directives(&response),
                    refresh,
                    response,
                    body,
                    content,
                    may_be_sitemap,
                    is_wanted,
                    is_in_trap,
                    limit,
                    ticket: entry.ticket.clone(),
                    owed,
                    policy,
                };
                let reading = Reading { page, received: received.into(), rendition: None };
                match self.read(&reading, messenger).await? {
                    #[cfg(feature = "render")]
                    plain if plain.outcome.candidate.is_some() => {
                        Box::pin(self.render_if_needed(plain, reading, is_probe, messenger)).await?
                    }
                    plain => plain,
                }
            }
        };
        visited.outcome.retry_after = retry_after;
        visited.outcome.received_at = received_at;
        visited.outcome.server_address = server_address;
        Ok(visited)
    }

    fn directives(&self, response: &Response) -> RobotsDirectives {
        const X_ROBOTS_TAG: HeaderName = HeaderName::from_static("x-robots-tag");
        let mut directives = RobotsDirectives::default();
        response.values(X_ROBOTS_TAG).for_each(|list| directives.add(&list, &self.reader.token));
        directives
    }

    pub(super) async fn read(self: &Arc<Self>, reading: &Reading, messenger: Messenger<'_>) -> Result<Visited> {
        match self.read_quickly(reading).await {
            Ok(visited) => Ok(visited),
            Err(Unread::TooLarge) => Box::pin(self.read_slowly(reading, messenger)).await,
            Err(Unread::Spool(error)) => Err(error),
        }
    }

    async fn read_quickly(self: &Arc<Self>, reading: &Reading) -> Result<Visited, Unread> {
        let weight = if self.attacher.needs_every_body() { ATTACHING_WEIGHT } else { 1 };
        let rendered_bytes = reading.rendition.as_ref().map_or(0, |rendition| rendition.html.len());
        if rendered_bytes.max(reading.received.body.len() * weight) > QUICK_BODY_BYTES {
            return Err(Unread::TooLarge);
        }
        let Received { body, response, .. } = &*reading.received;
        let is_small = rendered_bytes.max(body.len()) <= SMALL_PAGE_BYTES && response.codings().is_empty();
        let needs_thread = self.reader.builds_trees && !is_small;
        let turn = if needs_thread { Some(lanes::enter(&self.lanes.selectors).await) } else { None };
        let mut share = self.lanes.reserve(QUICK_OUTCOME_BYTES).await;
        let outcome = match turn {
            None => self.read_now(reading, &mut Lane::Quick)?,
            Some(turn) => {
                let (this, reading) = (self.clone(), reading.clone());
                let read = lanes::run_in(turn, move || this.read_now(&reading, &mut Lane::Quick)).await;
                read.map_err(|_| Unread::TooLarge)?.0?
            }
        };
        share.shrink_to(outcome.bytes());
        Ok(Visited::new(outcome, share))
    }

    async fn read_slowly(self: &Arc<Self>, reading: &Reading, messenger: Messenger<'_>) -> Result<Visited> {
        if self.lanes.slow.available_permits() == 0 {
            messenger.tell_queued();
        }
        let (this, copy) = (self.clone(), reading.clone());
        let work = move || {
            let mut lane = Lane::Slow { spool: this.spool.clone(), portions: None };
            (this.read_now(&copy, &mut lane), lane)
        };
        let ((read, lane), turn) = match lanes::run_in(lanes::enter(&self.lanes.slow).await, work).await {
            Ok(done) => done,
            Err(panic) => return Ok(Visited::failed(reading.page.clone(), Failure::new(ErrorKind::TooComplex, panic))),
        };
        let mut outcome = match read {
            Ok(outcome) => outcome,
            Err(Unread::Spool(error)) => return Err(error),
            Err(Unread::TooLarge) => unreachable!("the slow lane has no limits of its own"),
        };
        let bytes = outcome.bytes();
        let Lane::Slow { portions: Some(portions), .. } = lane else {
            return Ok(Visited::new(outcome, self.lanes.reserve(bytes).await));
        };
        outcome.has_portions = true;
        // Admitting the portions may take long, and the lane is not kept for that.
        let stash = Stash::take_from(&mut outcome, &self.spool)?;
        drop(turn);
        self.admit_portions(portions, messenger).await?;
        let share = self.lanes.reserve(bytes).await;
        stash.restore(&mut outcome)?;
        Ok(Visited::new(outcome, share))
    }

    async fn admit_portions(&self, mut portions: Portions, messenger: Messenger<'_>) -> Result<()> {
        loop {
            let _turn = lanes::enter(&self.lanes.portion).await;
            let Some(portion) = portions.next()? else { return Ok(()) };
            let pause = messenger.admit(portion).await;
            if !pause.is_zero() {
                tokio::time::sleep(pause).await;
            }
        }
    }

    fn read_now(&self, Reading { page, received, rendition }: &Reading, lane: &mut Lane) -> Result<Outcome, Unread> {
        let raw = received.body.load()?;
        let mut outcome = Outcome::of(page.clone());
        outcome.sets_cookie = received.response.headers().contains_key(SET_COOKIE);
        outcome.broke_off = received.body.failure.is_some() && received.response.status() < 300;
        outcome.owed = received.owed;
        let memo = Memo::in_ticket(&received.ticket);
        match memo.as_ref().zip(rendition.as_deref()) {
            Some((memo, _)) if !memo.is_rendered() => outcome.owed = outcome.owed.with_first_rendering(),
            // A part of the page must not displace the whole.
            Some((memo, rendition)) => {
                outcome.broke_off |= !rendition.is_whole && memo.outcome.get(Counter::RenderedInPart) == 0;
            }
            None => {}
        }
        self.reader.read(&mut outcome, received, rendition.as_deref(), raw.clone(), lane)?;
        outcome.links.counts.add(Counter::BytesReceived, raw.bytes.len() as i64);
        let exchange = Exchange {
            started_at: outcome.page.fetched_at,
            request_headers: self.fetcher.common_headers(),
            response: &received.response,
            body: &raw,
            failure: received.body.failure.as_ref(),
        };
        self.attach(&exchange, memo, &mut outcome);
        if !self.keeps_body {
            outcome.body = Bytes::new();
        }
        if self.keeps_headers {
            for (name, value) in received.response.headers() {
                outcome.headers.push((name.to_string(), String::from_utf8_lossy(value.as_bytes()).into_owned()));
            }
        }
        Ok(outcome)
    }

    /// Makes the attachments for a page, which has a `memo` if it is known.
    fn attach(&self, exchange: &Exchange, memo: Option<Memo>, outcome: &mut Outcome) {
        let Some(memo) = memo else { return self.attacher.attach(exchange, &mut outcome.attachments) };
        let version = outcome.version(self.content.as_deref());
        let is_not_modified = outcome.page.status == Some(304);
        let Judgement { finding, gets_record, .. } = memo.judge(&version, &outcome.validators, outcome.owed);
        match (finding, memo.archived) {
            _ if gets_record => self.attacher.attach(exchange, &mut outcome.attachments),
            (Finding::Unchanged, Some(original)) => {
                let sameness = if is_not_modified { Sameness::NotModified } else { memo.sameness(&version) };
                outcome.attachments = self.attacher.attach_revisit(exchange, original, sameness);
            }
            // An error page or a bare 304 would hide the page in a replay.
            (Finding::Failed | Finding::Blocked, _) => outcome.attachments = Attachments::default(),
            _ if is_not_modified => outcome.attachments = Attachments::default(),
            _ => {
                outcome.attachments.take(Series::Links);
                self.attacher.attach(exchange, &mut outcome.attachments);
            }
        }
    }
}

/// The large parts of an outcome, in a temporary file.
struct Stash(SpoolQueue);

impl Stash {
    fn take_from(outcome: &mut Outcome, spool: &Spool) -> Result<Self> {
        let mut queue = SpoolQueue::new(spool)?;
        queue.push(&std::mem::take(&mut outcome.body))?;
        for series in Series::ALL {
            queue.push(&outcome.attachments.take(series))?;
        }
        queue.push(Value::Object(std::mem::take(&mut outcome.page.fields)).to_string().as_bytes())?;
        Ok(Self(queue))
    }

    fn restore(mut self, outcome: &mut Outcome) -> Result<()> {
        outcome.body = self.0.pop()?.unwrap_or_default().into();
        for series in Series::ALL {
            outcome.attachments.set(series, self.0.pop()?.unwrap_or_default());
        }
        outcome.page.fields =
            serde_json::from_slice(&self.0.pop()?.unwrap_or_default()).or_cannot("read", self.0.path())?;
        Ok(())
    }
}
