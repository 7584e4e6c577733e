//! From a received response to its record and its links.

mod html;
mod lists;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use bytes::Bytes;
use encoding_rs::UTF_8;
use reqwest::header::HeaderName;
use serde_json::Value;

use self::lists::parse_sitemap;
use super::content::Content;
use super::lanes::{Lane, QUICK_BODY_BYTES, Unread};
use super::links::Links;
use super::outcome::Outcome;
use super::{bot_check, checking};
use crate::error::Result;
use crate::extract::{RobotsDirectives, Selectors, Words, hash_of_feed, sitemap};
use crate::fetch::{Body, ErrorKind, Failure, Payload, Response, Validators, decode};
use crate::frontier::Ticket;
use crate::learn::Rule;
use crate::normalize::{Fingerprint, MAX_URL_BYTES, Parts, Resolver, Routes};
use crate::policy::{Policy, Role, Skip, is_guessed_sitemap, product_token};
use crate::refresh::{Owed, TextHash};
use crate::settings::{Hashing, Intake, RenderModes};
use crate::stats::Via;
use crate::{Learn, Page, Refresh, Render, Settings};

const MAX_HOPS: usize = 10;
const NO_VARY_SEARCH: HeaderName = HeaderName::from_static("no-vary-search");
/// The text of a static file is hashed only up to this size, where that costs next to nothing.
const SMALL_FILE_BYTES: usize = 2 << 10;

/// A response with its body, and all else that reading it needs.
pub(super) struct Received {
    pub response: Response,
    pub body: Body,
    pub content: Content,
    pub may_be_sitemap: bool,
    pub is_wanted: bool,
    /// It lies in a folder that is known to answer every path.
    pub is_in_trap: bool,
    /// The most bytes of its body that are used.
    pub limit: usize,
    /// From `X-Robots-Tag` and `Refresh`.
    pub directives: RobotsDirectives,
    pub refresh: Option<String>,
    pub ticket: Ticket,
    pub owed: Owed,
    pub policy: Arc<Policy>,
}

/// What a browser has made of a page.
pub(super) struct Rendition {
    pub html: Bytes,
    /// Whether that is only the start of its HTML.
    pub is_cut: bool,
    /// Whether its scripts have come to rest, and have had all that they needed.
    pub is_whole: bool,
    pub base: String,
    pub routes: Routes,
    /// Where a script has sent it, resolved.
    pub went_to: Option<String>,
    /// The links that it had as it was sent, or for a while, and that `html` lacks.
    pub more_links: Vec<String>,
}

impl Rendition {
    pub const CONTENT_TYPE: &str = "text/html; charset=utf-8";
}

pub(super) struct Reader {
    selectors: Option<Selectors>,
    pub builds_trees: bool,
    /// Our name in robots.txt and in directives.
    pub token: String,
    pub max_body: usize,
    assets: bool,
    sitemaps: bool,
    /// Whether to obey the `nofollow` of a whole page, and that of a single link.
    obeys_page_nofollow: bool,
    obeys_link_nofollow: bool,
    keeps_links: bool,
    intake: Intake,
    render_modes: RenderModes,
    hashes_every_text: bool,
    /// With `--refresh auto`, the age beyond which a sitemap's dates tell nothing new.
    claims_last_for: Option<Duration>,
    /// How many sitemaps had only URLs that the crawl may not fetch.
    sitemaps_out_of_reach: AtomicU64,
}

/// A URL for a record. One past the limit is cut there.
fn clipped(mut url: String) -> String {
    url.truncate(url.floor_char_boundary(MAX_URL_BYTES));
    url
}

/// The inner error is the page's.
fn decode_in(lane: &Lane, body: Payload, codings: &str, limit: usize) -> Result<Result<Payload, Failure>, Unread> {
    let limit = if lane.is_quick() { limit.min(QUICK_BODY_BYTES + 1) } else { limit };
    match decode(body, codings, limit) {
        Ok(decoded) if lane.is_quick() && decoded.bytes.len() > QUICK_BODY_BYTES => Err(Unread::TooLarge),
        decoded => Ok(decoded),
    }
}

fn looks_like_sitemap(page: &Page, content: Content, role: Role) -> bool {
    role == Role::Page && (content == Content::Xml || page.url.ends_with(".xml.gz"))
}

fn in_hexadecimal(hash: Fingerprint) -> String {
    format!("{:032x}", hash.bits())
}

fn note_body(outcome: &mut Outcome, received: &Received, body: Payload) {
    let hash = (received.is_wanted || body.complete).then(|| Fingerprint::of(&body.bytes));
    outcome.page.bytes = body.bytes.len() as u64;
    outcome.page.truncated = received.is_wanted && !body.complete;
    outcome.page.content_hash = hash.map(in_hexadecimal);
    outcome.content = hash.filter(|_| received.response.status() < 300 && !body.bytes.is_empty());
    outcome.body = body.bytes;
}

/// An application that is away may say so in a line of plain text or JSON.
fn words_of_short_text(outcome: &Outcome) -> Option<Words> {
    let is_text = |kind: &str| kind.starts_with("text/plain") || kind.contains("json");
    if outcome.content.is_none()
        || outcome.body.len() > SMALL_FILE_BYTES
        || !outcome.page.content_type.as_deref().is_some_and(is_text)
    {
        return None;
    }
    Some(Words::default().with_text(&String::from_utf8_lossy(&outcome.body).replace(['"', ','], " ")))
}

fn note_text(outcome: &mut Outcome, hash: Option<Fingerprint>) {
    outcome.text = hash;
    outcome.page.text_hash = hash.map(in_hexadecimal);
}

impl Reader {
    /// With `lists_links`, each outcome has its record of the link graph, whatever the settings say.
    pub fn new(settings: &Settings, lists_links: bool) -> Result<Self> {
        let mut own_fields = Page::FIELDS.to_vec();
        own_fields.extend(settings.keeps_text().then_some(Page::TEXT));
        if settings.may_render() {
            own_fields.extend([Page::RENDERED, Page::RENDERING]);
        }
        let intake = Intake::of(settings);
        Ok(Self {
            selectors: Selectors::new(settings, &own_fields)?,
            builds_trees: settings.builds_trees(),
            token: product_token(&settings.user_agent).to_owned(),
            max_body: settings.max_body as usize,
            assets: settings.assets,
            sitemaps: settings.sitemaps,
            // A site that is not public yet says so on every page, and a check would pass it unseen.
            obeys_page_nofollow: !settings.ignore_robots && settings.check.is_none(),
            obeys_link_nofollow: settings.obey_nofollow,
            keeps_links: settings.links || lists_links,
            render_modes: intake.render_modes(),
            intake,
            hashes_every_text: settings.keeps_text()
                || settings.content.is_some()
                || settings.learn == Learn::Skip
                || settings.refresh != Refresh::Off,
            claims_last_for: Some(settings.refresh_max).filter(|_| settings.refresh == Refresh::Auto),
            sitemaps_out_of_reach: AtomicU64::new(0),
        })
    }

    /// The settings whose selectors have matched nothing so far, as they would be typed.
    pub fn unmatched_selectors(&self) -> Vec<String> {
        self.selectors.as_ref().map(Selectors::unmatched).unwrap_or_default()
    }

    /// Gives a new record the optional fields that this run fills in.
    pub fn add_null_fields(&self, page: &mut Page) {
        page.fields = self.selectors.as_ref().map(Selectors::null_fields).unwrap_or_default();
        if self.intake.text {
            page.fields.insert(Page::TEXT.into(), Value::Null);
        }
        if self.intake.may_render() {
            page.fields.insert(Page::RENDERED.into(), false.into());
        }
    }

    pub fn may_be_sitemap(&self, page: &Page, content: Content, role: Role) -> bool {
        let is_expected =
            role == Role::Sitemap || (self.sitemaps && (role == Role::Seed || looks_like_sitemap(page, content, role)));
        is_expected && matches!(page.status, Some(200..300))
    }

    /// The most bytes to receive, and to decode.
    pub fn limit(&self, content: Content, role: Role, may_be_sitemap: bool) -> usize {
        let is_likely_sitemap = may_be_sitemap && (role == Role::Sitemap || content != Content::Html);
        if is_likely_sitemap { self.max_body.max(sitemap::MAX_BYTES) } else { self.max_body }
    }

    /// Fills in `outcome` from the body `raw`, or from the `rendition` of that.
    pub fn read(
        &self,
        outcome: &mut Outcome,
        received: &Received,
        rendition: Option<&Rendition>,
        raw: Payload,
        lane: &mut Lane,
    ) -> Result<(), Unread> {
        let response = &received.response;
        outcome.page.noindex = received.directives.noindex;
        // They speak only for the HTML that was sent, and not for what its scripts load.
        if rendition.is_none() {
            outcome.validators = Validators::of(response.headers());
        }
        outcome.page.etag.clone_from(&outcome.validators.etag);
        outcome.page.last_modified.clone_from(&outcome.validators.last_modified);
        if response.values(NO_VARY_SEARCH).next().is_some() {
            outcome.declared = Rule::from_no_vary_search(&Vec::from_iter(response.values(NO_VARY_SEARCH)).join(", "));
        }
        let mut sitemap = None;
        match decode_in(lane, raw, &response.codings(), received.limit)? {
            Ok(mut body) => {
                sitemap = if received.may_be_sitemap { parse_sitemap(&body, received.limit, lane)? } else { None };
                if sitemap.is_none() && body.bytes.len() > self.max_body {
                    body = Payload { bytes: body.bytes.slice(..self.max_body), complete: false };
                }
                if let Some(Rendition { html, is_cut, is_whole, .. }) = rendition {
                    body = Payload { bytes: html.clone(), complete: body.complete && *is_whole && !is_cut };
                }
                note_body(outcome, received, body);
            }
            Err(failure) if received.is_wanted && response.status() < 300 => outcome.page.fail(failure),
            Err(_) => {}
        }
        outcome.words = words_of_short_text(outcome);
        if received.content == Content::Xml && outcome.page.content_hash.is_some() {
            note_text(outcome, hash_of_feed(&outcome.body));
            // A feed is hashed as it always was.
            outcome.text_by_version_2 =
                outcome.text.map(|text| TextHash::new(text, self.intake.content.as_deref(), Hashing::Version2));
        }
        let Ticket { class, chain, .. } = &received.ticket;
        // A seed leads to robots.txt, which names the sitemaps.
        outcome.left_out.may_lead_to_sitemaps =
            class.role == Role::Seed || looks_like_sitemap(&outcome.page, received.content, class.role);
        outcome.left_out.may_have_assets = matches!(received.content, Content::Css | Content::Svg);
        if let Some(failure) = bot_check::in_body(response, &outcome.body) {
            outcome.page.fail(failure);
        } else if response.is_redirect() {
            match response.location() {
                Some(location) => self.redirect(outcome, received, &location),
                None => outcome.page.fail(Failure::new(ErrorKind::Redirect, "the response has no Location header")),
            }
        } else if let Some(sitemap) = sitemap {
            self.sitemap(outcome, received, &sitemap, lane)?;
        } else if received.content.is_html(&outcome.body) {
            self.html(outcome, received, rendition, lane)?;
        } else if self.assets && matches!(received.content, Content::Css | Content::Svg) {
            self.assets_of_asset(outcome, received, lane)?;
        } else if received.may_be_sitemap
            && class.role == Role::Sitemap
            && outcome.page.error.is_none()
            && !is_guessed_sitemap(&outcome.page.url, chain.len())
        {
            outcome.page.fail(Failure::new(ErrorKind::Decode, "it is not a sitemap, a feed or a list of URLs"));
        }
        Ok(())
    }

    fn render_mode(&self, received: &Received) -> Render {
        // Anything else was asked for as a file.
        let is_page = matches!(received.ticket.class.role, Role::Seed | Role::Page);
        if is_page { self.render_modes.of(Parts::of(received.response.url().as_str()).host) } else { Render::Off }
    }

    fn redirect(&self, outcome: &mut Outcome, received: &Received, location: &str) {
        let Received { response, ticket, policy, .. } = received;
        let routes = (self.render_mode(received) != Render::Off).then(Routes::all_marked);
        let resolver = Resolver::new(response.url().clone(), UTF_8).with_routes(routes);
        // A browser takes the fragment along, unless the server names another.
        let route = Parts::of(&outcome.page.url).route().filter(|_| response.is_redirect() && !location.contains('#'));
        let location = route.map_or(location.to_owned(), |route| format!("{location}#{route}"));
        let mut links = Links::new(policy, &resolver, Via::Redirect, ticket.depth, self.keeps_links, 1);
        if ticket.chain.len() >= MAX_HOPS {
            outcome.page.fail(Failure::new(ErrorKind::Redirect, format!("more than {MAX_HOPS} redirects in a row")));
            links.skip(Skip::TooManyHops, 1);
        } else if links.add(&location, ticket.class.role) == Err(Skip::Invalid) {
            outcome.page.fail(Failure::new(ErrorKind::Redirect, "the Location header is not a URL"));
        }
        outcome.page.redirect_to = Some(clipped(resolver.resolve(&location).unwrap_or_else(|_| location.clone())));
        links.finish(outcome);
        if policy.check.is_some() {
            checking::keep(checking::notes_of_redirect(&location), outcome);
        }
    }
}
