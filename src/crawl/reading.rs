//! From a received response to its record and its links.

use std::sync::Arc;

use encoding_rs::UTF_8;
use serde_json::{Map, Value};
use url::Url;

use super::links::Links;
use crate::error::Result;
use crate::extract::{LinkKind, Markup, RobotsDirectives, Selectors, Source, sitemap};
use crate::fetch::{Body, Decoded, ErrorKind, Failure, Response, decode};
use crate::frontier::{Outcome, Ticket};
use crate::normalize::{Fingerprint, MAX_URL_BYTES, Resolver};
use crate::output::graph;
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
    Sitemap,
    /// Not parsed.
    Other,
}

pub(super) struct Received {
    pub body: Body,
    pub codings: String,
    pub content: Content,
    pub is_wanted: bool,
    /// From `X-Robots-Tag` and `Refresh`.
    pub directives: RobotsDirectives,
    pub refresh: Option<String>,
    pub ticket: Ticket,
}

pub(super) struct Reader {
    policy: Arc<Policy>,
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

impl Reader {
    pub fn prepare(settings: &Settings) -> Result<impl FnOnce(Arc<Policy>) -> Self + use<>> {
        let (selectors, token) =
            (Selectors::new(settings, Page::FIELDS)?, product_token(&settings.user_agent).to_owned());
        let &Settings { max_body, assets, sitemaps, ignore_robots, links, .. } = settings;
        Ok(move |policy| Self {
            policy,
            selectors,
            token,
            max_body: max_body as usize,
            assets,
            sitemaps,
            obeys_nofollow: !ignore_robots,
            keeps_links: links,
        })
    }

    pub fn has_selectors(&self) -> bool {
        self.selectors.is_some()
    }

    pub fn null_fields(&self) -> Map<String, Value> {
        self.selectors.as_ref().map(Selectors::null_fields).unwrap_or_default()
    }

    pub fn content(&self, page: &Page, role: Role) -> Content {
        let kind = page.content_type.as_deref().unwrap_or_default().split([';', ',']).next().unwrap_or_default().trim();
        let is = |name: &str| kind.eq_ignore_ascii_case(name);
        let is_xml = || is("application/xml") || is("text/xml") || page.url.ends_with(".xml.gz");
        match page.status {
            Some(200..300) if role == Role::Sitemap => Content::Sitemap,
            Some(200..300) if is("text/html") => Content::Html,
            Some(200..300) if is("application/xhtml+xml") => Content::Xhtml,
            Some(200..300) if self.sitemaps && is_xml() => Content::Sitemap,
            Some(200..300) if kind.is_empty() => Content::Unknown,
            _ => Content::Other,
        }
    }

    pub fn read(&self, page: Page, response: &Response, received: Received) -> Outcome {
        let mut outcome = Outcome::of(page);
        outcome.page.noindex = received.directives.noindex;
        let raw = Decoded { bytes: received.body.bytes.clone(), complete: received.body.complete };
        match decode(raw, &received.codings, self.max_body) {
            Ok(body) => {
                let (page, hash) =
                    (&mut outcome.page, (received.is_wanted || body.complete).then(|| Fingerprint::of(&body.bytes)));
                (page.bytes, page.truncated) = (body.bytes.len() as u64, received.is_wanted && !body.complete);
                page.content_hash = hash.map(|hash| format!("{:032x}", hash.bits()));
                outcome.content = hash.filter(|_| response.status() < 300 && !body.bytes.is_empty());
                outcome.body = body.bytes;
            }
            Err(failure) if received.is_wanted && response.status() < 300 => outcome.page.fail(failure),
            Err(_) => {}
        }
        let is_markup = || outcome.body.iter().take(1024).find(|byte| byte.is_ascii_graphic()) == Some(&b'<');
        match received.content {
            _ if response.is_redirect() => self.redirect(&mut outcome, response, &received.ticket),
            Content::Html | Content::Xhtml => self.html(&mut outcome, response.url(), received),
            Content::Unknown if is_markup() => self.html(&mut outcome, response.url(), received),
            Content::Sitemap => self.sitemap(&mut outcome, response.url(), &received.ticket),
            Content::Unknown | Content::Other => {}
        }
        if self.keeps_links {
            let found = &outcome.found;
            let urls = found.links.iter().map(|link| &link.url).chain(&found.skipped);
            outcome.graph = graph::record(urls.map(|url| &found.text[url.clone()]));
        }
        outcome
    }

    fn redirect(&self, outcome: &mut Outcome, response: &Response, ticket: &Ticket) {
        let Some(location) = response.location() else {
            return outcome.page.fail(Failure::new(ErrorKind::Redirect, "the response has no Location header"));
        };
        let resolver = Resolver::new(response.url().clone(), UTF_8);
        let mut links = Links::new(&self.policy, &resolver, Via::Redirect, ticket.depth, self.keeps_links, 1);
        if ticket.chain.len() >= MAX_HOPS {
            outcome.page.fail(Failure::new(ErrorKind::Redirect, format!("more than {MAX_HOPS} redirects in a row")));
            links.skip(Skip::TooManyHops);
        } else if links.add(&location, ticket.role) == Err(Skip::Invalid) {
            outcome.page.fail(Failure::new(ErrorKind::Redirect, "the Location header is not a URL"));
        }
        outcome.page.redirect_to = Some(clipped(resolver.resolve(&location).unwrap_or_else(|_| location.clone())));
        outcome.found = links.finish();
    }

    fn html(&self, Outcome { page, body, found, .. }: &mut Outcome, url: &Url, received: Received) {
        let source =
            Source::new(body, page.content_type.as_deref().unwrap_or_default(), received.content == Content::Xhtml);
        let mut markup = Markup::scan(&source, &self.token, self.assets);
        let mut resolver = Resolver::new(url.clone(), source.encoding);
        if let Some(base) = &markup.base {
            resolver = resolver.rebased(base);
        }
        page.title = markup.title.take();
        page.canonical = markup.canonical.as_ref().and_then(|href| resolver.resolve(href).ok()).map(clipped);
        page.noindex |= markup.robots.noindex;
        if let Some(selectors) = &self.selectors {
            markup.links.retain(|(_, kind)| *kind == LinkKind::Asset || !selectors.selects_links());
            match selectors.apply(&source) {
                Ok(selected) => {
                    page.fields = selected.fields;
                    markup.links.extend(selected.links.into_iter().flatten().map(|href| (href.into(), LinkKind::Page)));
                }
                Err(error) => page.fail(Failure::new(ErrorKind::TooComplex, error)),
            }
        }
        markup
            .links
            .extend(received.refresh.into_iter().chain(markup.refresh).map(|href| (href.into(), LinkKind::Page)));
        page.links = markup.links.len() as u64;

        let nofollow = self.obeys_nofollow && (markup.robots.nofollow || received.directives.nofollow);
        let mut links = Links::new(
            &self.policy,
            &resolver,
            Via::Link,
            received.ticket.depth.saturating_add(1),
            self.keeps_links,
            markup.links.len(),
        );
        for (href, kind) in &markup.links {
            match kind {
                LinkKind::Page if nofollow => links.skip(Skip::Nofollow),
                LinkKind::Page => _ = links.add(href, Role::Page),
                LinkKind::Asset => _ = links.add(href, Role::Asset),
            }
        }
        *found = links.finish();
    }

    fn sitemap(&self, Outcome { page, body, found, .. }: &mut Outcome, url: &Url, ticket: &Ticket) {
        let coding = if body.starts_with(b"\x1f\x8b") { "gzip" } else { "" };
        let text = match decode(Decoded { bytes: body.clone(), complete: !page.truncated }, coding, self.max_body) {
            Ok(text) => text,
            Err(failure) => return page.fail(failure),
        };
        page.truncated = !text.complete;
        let sitemap = sitemap::parse(&text.bytes).unwrap_or_default();
        page.links = sitemap.urls.len() as u64;
        let resolver = Resolver::new(url.clone(), UTF_8);
        let mut links =
            Links::new(&self.policy, &resolver, Via::Sitemap, ticket.depth, self.keeps_links, sitemap.urls.len());
        sitemap
            .urls
            .iter()
            .for_each(|url| _ = links.add(url, if sitemap.is_index { Role::Sitemap } else { Role::Page }));
        *found = links.finish();
    }
}
