//! From a received response to its record and its links.

use std::sync::Arc;

use encoding_rs::UTF_8;
use serde_json::{Map, Value};

use super::lanes::{Lane, QUICK_BODY_BYTES, Unread};
use super::links::Links;
use crate::error::Result;
use crate::extract::{LinkKind, Markup, RobotsDirectives, Selectors, Source, sitemap};
use crate::fetch::{Body, ErrorKind, Failure, Payload, Response, decode};
use crate::frontier::{Outcome, Ticket};
use crate::normalize::{Fingerprint, MAX_URL_BYTES, Resolver};
use crate::policy::{Policy, Role, Skip, product_token};
use crate::stats::Via;
use crate::{Page, Settings};

const MAX_HOPS: usize = 10;

/// What a body is taken for before it is seen.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Content {
    Html,
    Xhtml,
    /// No type was given. It is HTML if it starts like markup.
    Unknown,
    /// Not parsed, unless it is a sitemap.
    Other,
}

/// A response with its body, and all else that reading it needs.
pub(super) struct Received {
    pub response: Response,
    pub body: Body,
    pub content: Content,
    pub may_be_sitemap: bool,
    pub is_wanted: bool,
    /// From `X-Robots-Tag` and `Refresh`.
    pub directives: RobotsDirectives,
    pub refresh: Option<String>,
    pub ticket: Ticket,
    pub policy: Arc<Policy>,
}

pub(super) struct Reader {
    selectors: Option<Selectors>,
    /// Our name in robots.txt and in directives.
    pub token: String,
    pub max_body: usize,
    assets: bool,
    sitemaps: bool,
    obeys_nofollow: bool,
    keeps_links: bool,
}

/// A URL for a record. One past the limit is cut there.
fn clipped(mut url: String) -> String {
    url.truncate(url.floor_char_boundary(MAX_URL_BYTES));
    url
}

fn has_type(page: &Page, name: &str) -> bool {
    let kind = page.content_type.as_deref().unwrap_or_default().split([';', ',']).next().unwrap_or_default();
    kind.trim().eq_ignore_ascii_case(name)
}

fn starts_like_markup(body: &[u8]) -> bool {
    body.iter().take(1024).find(|byte| byte.is_ascii_graphic()) == Some(&b'<')
}

impl Content {
    pub fn of(page: &Page) -> Self {
        match page.status {
            Some(200..300) if has_type(page, "text/html") => Self::Html,
            Some(200..300) if has_type(page, "application/xhtml+xml") => Self::Xhtml,
            Some(200..300) if has_type(page, "") => Self::Unknown,
            _ => Self::Other,
        }
    }

    fn is_html(self, body: &[u8]) -> bool {
        match self {
            Self::Html | Self::Xhtml => true,
            Self::Unknown => starts_like_markup(body),
            Self::Other => false,
        }
    }
}

impl Reader {
    pub fn new(settings: &Settings) -> Result<Self> {
        Ok(Self {
            selectors: Selectors::new(settings, Page::FIELDS)?,
            token: product_token(&settings.user_agent).to_owned(),
            max_body: settings.max_body as usize,
            assets: settings.assets,
            sitemaps: settings.sitemaps,
            obeys_nofollow: !settings.ignore_robots,
            keeps_links: settings.links,
        })
    }

    pub fn has_selectors(&self) -> bool {
        self.selectors.is_some()
    }

    pub fn null_fields(&self) -> Map<String, Value> {
        self.selectors.as_ref().map(Selectors::null_fields).unwrap_or_default()
    }

    pub fn may_be_sitemap(&self, page: &Page, role: Role) -> bool {
        let is_xml =
            || has_type(page, "application/xml") || has_type(page, "text/xml") || page.url.ends_with(".xml.gz");
        matches!(page.status, Some(200..300)) && (role == Role::Sitemap || (self.sitemaps && is_xml()))
    }

    /// The inner error is the page's.
    fn decode(&self, body: Payload, codings: &str, lane: &Lane) -> Result<Result<Payload, Failure>, Unread> {
        let limit = if lane.is_quick() { self.max_body.min(QUICK_BODY_BYTES + 1) } else { self.max_body };
        match decode(body, codings, limit) {
            Ok(decoded) if lane.is_quick() && decoded.bytes.len() > QUICK_BODY_BYTES => Err(Unread::TooLarge),
            decoded => Ok(decoded),
        }
    }

    /// Fills in `outcome` from the body `raw`.
    pub fn read(
        &self,
        outcome: &mut Outcome,
        received: &Received,
        raw: Payload,
        lane: &mut Lane,
    ) -> Result<(), Unread> {
        let response = &received.response;
        outcome.page.noindex = received.directives.noindex;
        match self.decode(raw, &response.codings(), lane)? {
            Ok(body) => {
                let hash = (received.is_wanted || body.complete).then(|| Fingerprint::of(&body.bytes));
                outcome.page.bytes = body.bytes.len() as u64;
                outcome.page.truncated = received.is_wanted && !body.complete;
                outcome.page.content_hash = hash.map(|hash| format!("{:032x}", hash.bits()));
                outcome.content = hash.filter(|_| response.status() < 300 && !body.bytes.is_empty());
                outcome.body = body.bytes;
            }
            Err(failure) if received.is_wanted && response.status() < 300 => outcome.page.fail(failure),
            Err(_) => {}
        }
        if response.is_redirect() {
            self.redirect(outcome, received);
        } else if !self.sitemap(outcome, received, lane)? && received.content.is_html(&outcome.body) {
            self.html(outcome, received, lane)?;
        }
        Ok(())
    }

    fn redirect(&self, outcome: &mut Outcome, Received { response, ticket, policy, .. }: &Received) {
        let Some(location) = response.location() else {
            return outcome.page.fail(Failure::new(ErrorKind::Redirect, "the response has no Location header"));
        };
        let resolver = Resolver::new(response.url().clone(), UTF_8);
        let mut links = Links::new(policy, &resolver, Via::Redirect, ticket.depth, self.keeps_links, 1);
        if ticket.chain.len() >= MAX_HOPS {
            outcome.page.fail(Failure::new(ErrorKind::Redirect, format!("more than {MAX_HOPS} redirects in a row")));
            links.skip(Skip::TooManyHops, 1);
        } else if links.add(&location, ticket.class.role) == Err(Skip::Invalid) {
            outcome.page.fail(Failure::new(ErrorKind::Redirect, "the Location header is not a URL"));
        }
        outcome.page.redirect_to = Some(clipped(resolver.resolve(&location).unwrap_or_else(|_| location.clone())));
        links.finish(outcome);
    }

    fn html(&self, outcome: &mut Outcome, received: &Received, lane: &mut Lane) -> Result<(), Unread> {
        let (page, body) = (&mut outcome.page, outcome.body.clone());
        let source =
            Source::new(&body, page.content_type.as_deref().unwrap_or_default(), received.content == Content::Xhtml);
        let mut markup = Markup::scan(&source, &self.token, self.assets);
        let mut resolver = Resolver::new(received.response.url().clone(), source.encoding);
        if let Some(base) = &markup.base {
            resolver = resolver.rebased(base);
        }
        page.title = markup.title.take();
        page.canonical = markup.canonical.as_ref().and_then(|href| resolver.resolve(href).ok()).map(clipped);
        page.noindex |= markup.robots.noindex;
        if let Some(selectors) = &self.selectors {
            markup.links.retain(|(_, kind)| *kind == LinkKind::Asset || !selectors.selects_links());
            match selectors.apply(&source, lane.is_quick()) {
                Ok(selected) => {
                    page.fields = selected.fields;
                    markup.links.extend(selected.links.into_iter().flatten().map(|href| (href.into(), LinkKind::Page)));
                }
                Err(_) if lane.is_quick() => return Err(Unread::TooLarge),
                Err(error) => page.fail(Failure::new(ErrorKind::TooComplex, error)),
            }
        }
        let refreshes = received.refresh.clone().into_iter().chain(markup.refresh);
        markup.links.extend(refreshes.map(|href| (href.into(), LinkKind::Page)));
        page.links = markup.links.len() as u64 + markup.excess_links;

        let nofollow = self.obeys_nofollow && (markup.robots.nofollow || received.directives.nofollow);
        let depth = received.ticket.depth.saturating_add(1);
        let mut links = Links::new(&received.policy, &resolver, Via::Link, depth, self.keeps_links, markup.links.len());
        links.skip(Skip::TooManyLinks, markup.excess_links);
        for (href, kind) in &markup.links {
            match kind {
                LinkKind::Page if nofollow => links.skip(Skip::Nofollow, 1),
                LinkKind::Page => links.push(href, Role::Page, lane)?,
                LinkKind::Asset => links.push(href, Role::Asset, lane)?,
            }
        }
        links.finish(outcome);
        Ok(())
    }

    /// False if the body is no sitemap, whatever it was asked for as.
    fn sitemap(&self, outcome: &mut Outcome, received: &Received, lane: &mut Lane) -> Result<bool, Unread> {
        if !received.may_be_sitemap {
            return Ok(false);
        }
        let coding = if outcome.body.starts_with(b"\x1f\x8b") { "gzip" } else { "" };
        let packed = Payload { bytes: outcome.body.clone(), complete: !outcome.page.truncated };
        let text = match self.decode(packed, coding, lane)? {
            Ok(text) => text,
            Err(failure) => {
                outcome.page.fail(failure);
                return Ok(true);
            }
        };
        let Some(sitemap) = sitemap::parse(&text.bytes).filter(|sitemap| !sitemap.urls.is_empty()) else {
            return Ok(false);
        };
        let resolver = Resolver::new(received.response.url().clone(), UTF_8);
        let (depth, role) = (received.ticket.depth, if sitemap.is_index { Role::Sitemap } else { Role::Page });
        let mut links =
            Links::new(&received.policy, &resolver, Via::Sitemap, depth, self.keeps_links, sitemap.urls.len());
        for url in &sitemap.urls {
            links.push(url, role, lane)?;
        }
        outcome.page.truncated = !text.complete;
        outcome.page.links = sitemap.urls.len() as u64;
        links.finish(outcome);
        Ok(true)
    }
}
