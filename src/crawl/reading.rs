//! From a received response to its record and its links.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use encoding_rs::UTF_8;
use reqwest::header::HeaderName;
use scraper::ElementRef;
use serde_json::Value;

use super::acting_links::acting_links;
use super::content::Content;
use super::lanes::{Lane, QUICK_BODY_BYTES, Unread};
use super::links::Links;
use super::outcome::{Candidate, Outcome};
use super::{bot_check, checking, paging};
use crate::error::Result;
use crate::extract::sitemap::{self, Sitemap};
use crate::extract::{
    Kind, LinkKind, Markup, RobotsDirectives, Selectors, Source, Tree, Visible, Wanted, Words, css, hash_of_feed,
    may_name_assets,
};
use crate::fetch::{Body, ErrorKind, Failure, Payload, Response, Validators, decode, is_gzip};
use crate::frontier::{Ticket, Time};
use crate::learn::Rule;
use crate::normalize::{Fingerprint, MAX_URL_BYTES, Parts, Resolver, Routes};
use crate::policy::{Policy, Role, Skip, catch_all, is_guessed_sitemap, product_token};
use crate::refresh::{Claim, Memo, Owed, Scripts, TextHash};
use crate::settings::{Hashing, Intake, RenderModes};
use crate::stats::{Counter, Via};
use crate::{Learn, Page, Refresh, Render, Settings};

const MAX_HOPS: usize = 10;
/// As many as a sitemap may have URLs.
const MAX_CLAIMS: usize = 50_000;
const MAX_SITEMAP_WARNINGS: u64 = 3;
const NO_VARY_SEARCH: HeaderName = HeaderName::from_static("no-vary-search");
/// The text of a static file is hashed only up to this size, where that costs next to nothing.
const SMALL_FILE_BYTES: usize = 2 << 10;
/// With a query it may come from a program after all, so the limit is higher.
const SMALL_FILE_WITH_QUERY_BYTES: usize = 256 << 10;
/// A static file with a script and fewer links than this may be an empty shell, so its text is read whatever its size.
const FEW_LINKS: usize = 10;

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

/// Servers send both validators with a file from their disk. It has no clock or token in it, so its bytes find its
/// copies, and hashing its text would not pay.
fn is_large_static_file(outcome: &Outcome, Received { response, .. }: &Received) -> bool {
    let limit = if response.url().query().is_some() { SMALL_FILE_WITH_QUERY_BYTES } else { SMALL_FILE_BYTES };
    outcome.body.len() > limit && outcome.validators.has_both()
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

/// For a page that has not been rendered, and whose host has this `mode`.
fn note_scripts(outcome: &mut Outcome, source: &Source, mode: Render, has_script: bool, is_shell: bool) {
    let url = Parts::of(&outcome.page.url);
    let kind = (has_script && mode == Render::Auto).then(|| Kind::of(source, url.host));
    if mode == Render::Always || kind.is_some() {
        outcome.candidate = Some(Candidate { kind, is_shell });
    }
    if has_script {
        outcome.left_out.scripts = Scripts::NotRun(kind);
    }
    outcome.links.counts.add(Counter::EmptyShells, is_shell.into());
}

/// `None` if `body` is no sitemap, whatever it was asked for as.
fn parse_sitemap(body: &Payload, limit: usize, lane: &Lane) -> Result<Option<Sitemap>, Unread> {
    let coding = if is_gzip(&body.bytes) { "gzip" } else { "" };
    let Ok(text) = decode_in(lane, body.clone(), coding, limit)? else { return Ok(None) };
    // The last line of a list that is cut would be another URL.
    let end = if text.complete { None } else { memchr::memrchr3(b'\n', b'\r', b'>', &text.bytes) };
    let sitemap = sitemap::parse(&text.bytes[..end.map_or(text.bytes.len(), |end| end + 1)]);
    Ok(sitemap.map(|sitemap| Sitemap { is_cut: sitemap.is_cut || !text.complete, ..sitemap }))
}

/// The pages in scope that `sitemap` says have changed after `since`.
fn claims_of(sitemap: &Sitemap, received: &Received, since: Time) -> Vec<Claim> {
    let resolver = Resolver::new(received.response.url().clone(), UTF_8);
    let now = Time::now();
    let recent = sitemap.dates.iter().filter(|&&(_, period)| Claim::is_news(period, since, now));
    let claims = recent.filter_map(|&(place, period)| {
        let url = resolver.resolve(&sitemap.urls[place]).ok()?;
        received.policy.check(&url, 0, Role::Page).ok()?;
        Some(Claim::new(url, period, now))
    });
    claims.take(MAX_CLAIMS).collect()
}

/// The first of `urls` and why it is left out, if the scope and the guard on private addresses let none of them in.
fn example_if_all_out_of_reach(urls: &[String], received: &Received, role: Role) -> Option<(String, Skip)> {
    let resolver = Resolver::new(received.response.url().clone(), UTF_8);
    let mut example = None;
    for url in urls.iter().filter_map(|url| resolver.resolve(url).ok()) {
        let Err(why @ (Skip::Scope | Skip::PrivateAddress)) = received.policy.check(&url, 0, role) else { return None };
        example.get_or_insert((clipped(url), why));
    }
    example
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

    /// Whether reading a page takes long enough to need a thread of its own.
    pub fn builds_trees(&self) -> bool {
        self.selectors.is_some() || self.intake.text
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

    fn html(
        &self,
        outcome: &mut Outcome,
        received: &Received,
        rendition: Option<&Rendition>,
        lane: &mut Lane,
    ) -> Result<(), Unread> {
        let (page, body) = (&mut outcome.page, outcome.body.clone());
        let source = match rendition {
            Some(_) => Source::new(&body, Rendition::CONTENT_TYPE, false),
            None => {
                Source::new(&body, page.content_type.as_deref().unwrap_or_default(), received.content == Content::Xhtml)
            }
        };
        // A page outside the scope was asked for as an asset or a sitemap. Its own assets could lead all over the web.
        let url = Parts::of(received.response.url().as_str());
        let is_in_scope = received.policy.seeds.in_scope(url, Role::Page);
        let check = received.policy.check.as_ref();
        let wanted = Wanted {
            token: &self.token,
            assets: self.assets && is_in_scope,
            nofollow: self.obeys_link_nofollow,
            anchors: check.is_some(),
        };
        let mut markup = Markup::scan(&source, wanted);
        let mode = self.render_mode(received);
        let routes = rendition.map(|it| it.routes.clone()).or((mode != Render::Off).then(Routes::default));
        let mut resolver = Resolver::new(received.response.url().clone(), source.encoding).with_routes(routes);
        if let Some(base) = rendition.map(|it| it.base.as_str()).or(markup.base.as_deref()) {
            resolver = resolver.rebased(base);
        }
        page.title = markup.title.take();
        page.canonical = markup.canonical.as_ref().and_then(|href| resolver.resolve(href).ok()).map(clipped);
        page.noindex |= markup.robots.noindex;
        outcome.left_out.is_html = true;
        outcome.left_out.may_have_assets = !self.assets && may_name_assets(&source);
        let tree = match &self.selectors {
            _ if self.intake.text => Some(Tree::parse(&source.text(), lane.is_quick())),
            Some(selectors) => Some(selectors.parse(&source.text(), lane.is_quick())),
            None => None,
        };
        if lane.is_quick() && tree.as_ref().is_some_and(|tree| tree.limit_passed.is_some()) {
            return Err(Unread::TooLarge);
        }
        let mut chosen = Vec::new();
        if let Some((selectors, tree)) = self.selectors.as_ref().zip(tree.as_ref()) {
            let all_links = markup.links.len();
            markup.links.retain(|(_, kind)| *kind == LinkKind::Asset || !selectors.selects_links());
            match selectors.apply(tree, body.len(), &resolver, lane.is_quick()) {
                Ok(selected) => {
                    page.fields.extend(selected.fields);
                    page.truncated |= selected.is_cut;
                    chosen = selected.content;
                    outcome.fields = TextHash::of_fields(page, &self.intake);
                    markup.links.extend(selected.links.into_iter().flatten().map(|(href, kind)| (href.into(), kind)));
                    outcome.left_out.has_unselected_links = markup.links.len() < all_links;
                }
                Err(_) if lane.is_quick() => return Err(Unread::TooLarge),
                Err(error) => page.fail(Failure::new(ErrorKind::TooComplex, error)),
            }
        }
        let refresh = received.refresh.clone().or(markup.refresh.clone());
        let may_be_shell = markup.has_script && refresh.is_none();
        let has_page_links = markup.has_page_links();
        let must_read_text = may_be_shell && markup.links.len() < FEW_LINKS;
        let mut more_links = Vec::from_iter(received.refresh.clone().into_iter().chain(markup.refresh.take()));
        if let Some(rendition) = rendition {
            let takes_all_links = self.intake.link_selector.is_none();
            more_links
                .extend(rendition.more_links.iter().filter(|_| takes_all_links).chain(&rendition.went_to).cloned());
        }
        markup.links.extend(more_links.into_iter().map(|href| (href.into(), LinkKind::Page)));
        let mut notes = None;
        if let Some(check) = check {
            if !is_in_scope || check.is_made_up(&page.url) {
                markup.links.clear();
            }
            notes = Some(checking::notes_of_page(page, &markup, refresh.as_deref(), &resolver));
            if received.ticket.class.role == Role::Seed {
                markup.links.push((checking::made_up_url_beside(url, check).into(), LinkKind::Page));
            }
        }
        page.links = markup.links.len() as u64 + markup.excess_links;

        let nofollow = self.obeys_page_nofollow && (markup.robots.nofollow || received.directives.nofollow);
        let hrefs = markup.links.iter().map(|(href, _)| href.as_ref());
        let has_fixed_base = markup.base.as_ref().is_some_and(|base| base.starts_with('/') || base.contains("://"));
        let root = if has_fixed_base { None } else { catch_all::suspected_root(url.path(), hrefs) };
        let is_catch_all = root.is_some() && received.is_in_trap;
        outcome.suspected_trap = root.filter(|_| !is_catch_all).map(String::from);
        let depth = received.ticket.depth.saturating_add(1);
        let mut links = Links::new(&received.policy, &resolver, Via::Link, depth, self.keeps_links, markup.links.len());
        links.skip(Skip::TooManyLinks, markup.excess_links);
        let actions = if received.response.had_login() { acting_links(&source) } else { Default::default() };
        for (href, kind) in &markup.links {
            match kind {
                LinkKind::Page | LinkKind::Nofollow if nofollow => links.skip(Skip::Nofollow, 1),
                LinkKind::Nofollow if self.obeys_link_nofollow => links.skip(Skip::Nofollow, 1),
                _ if is_catch_all && catch_all::leads_deeper(href, url.path()) => links.skip(Skip::CatchAll, 1),
                LinkKind::Page | LinkKind::Nofollow => match actions.get(href.as_ref()) {
                    Some(&action) => links.push_acting(href, action, lane)?,
                    None => _ = links.push(href, Role::Page, lane)?,
                },
                LinkKind::Asset => _ = links.push(href, Role::Asset, lane)?,
            }
        }
        links.finish(outcome);
        if self.hashes_every_text || must_read_text || !is_large_static_file(outcome, received) {
            self.hash_text(outcome, received, &source, &chosen);
        }
        if let Some(notes) = notes {
            checking::keep(notes, outcome);
        }
        // With `--content`, that is only a part of the page.
        let has_little_text = outcome.visible.is_some_and(|visible| visible.has_little_text)
            && (chosen.is_empty() || Visible::of_html(&source.text(), source.xml, Hashing::Version3).has_little_text);
        match rendition.map(|rendition| &rendition.went_to) {
            None if received.ticket.class.role == Role::Asset || outcome.page.error.is_some() => {}
            None => note_scripts(outcome, &source, mode, markup.has_script, may_be_shell && has_little_text),
            Some(Some(target)) if has_little_text && !has_page_links => {
                outcome.page.links = 0;
                self.redirect(outcome, received, target);
            }
            // What it shows may be nowhere else, so it is kept, and its target is one more link.
            Some(target) => outcome.page.redirect_to = target.clone().map(clipped),
        }
        // What is not the page's own whole content makes it neither a copy nor an original.
        let is_blank_shell = rendition.is_none() && may_be_shell && outcome.visible.is_some_and(|it| it.is_blank);
        if is_blank_shell || rendition.is_some_and(|it| !it.is_whole || it.went_to.is_some()) {
            outcome.content = None;
        }
        #[cfg(feature = "text")]
        if let Some(tree) = tree.as_ref().filter(|_| self.intake.text) {
            let links = Some(&resolver).filter(|_| !self.intake.plain_text);
            let text = crate::extract::main_text(&tree.html, &chosen, links);
            outcome.page.fields.insert(Page::TEXT.into(), text.markdown.into());
            outcome.page.truncated |= text.is_cut || tree.limit_passed.is_some();
        }
        if outcome.visible.is_some() {
            outcome.list_page = paging::hash_of_list_page(outcome, &source);
        }
        // A text can be far longer than its page, and only the slow lane makes room for that.
        if lane.is_quick() && outcome.page.text().is_some_and(|text| text.len() > QUICK_BODY_BYTES) {
            return Err(Unread::TooLarge);
        }
        Ok(())
    }

    /// `chosen` are the elements that `--content` has matched.
    fn hash_text(&self, outcome: &mut Outcome, received: &Received, source: &Source, chosen: &[ElementRef]) {
        let (html, is_xml) = match chosen {
            [] => (source.text(), source.xml),
            _ => (chosen.iter().map(|element| element.html() + "\n").collect(), false),
        };
        let visible = Visible::of_html(&html, is_xml, Hashing::Version3);
        outcome.visible = Some(visible);
        // Generated pages can differ by a single word, and would keep calling for probes. A static wall has the same bytes.
        outcome.words = Some(visible.words).filter(|_| !is_large_static_file(outcome, received));
        note_text(outcome, Some(visible.text));
        let selector = self.intake.content.as_deref();
        if Memo::in_ticket(&received.ticket).is_some_and(|memo| memo.has_text_by_version_2(selector)) {
            let text = Visible::of_html(&html, is_xml, Hashing::Version2).text;
            outcome.text_by_version_2 = Some(TextHash::new(text, selector, Hashing::Version2));
        }
    }

    /// What a style sheet or an SVG image names belongs to the same page, and so has the same depth.
    fn assets_of_asset(&self, outcome: &mut Outcome, received: &Received, lane: &mut Lane) -> Result<(), Unread> {
        let content_type = outcome.page.content_type.as_deref().unwrap_or_default();
        let (urls, excess) = if received.content == Content::Css {
            let found = css::sheet_urls(&outcome.body, content_type);
            (found.urls, found.excess)
        } else {
            let source = Source::new(&outcome.body, content_type, true);
            let markup = Markup::scan(&source, Wanted { assets: true, ..Wanted::default() });
            let assets = markup.links.into_iter().filter(|(_, kind)| *kind == LinkKind::Asset);
            (assets.map(|(url, _)| url.into_owned()).collect(), markup.excess_links)
        };
        outcome.page.truncated |= excess > 0;
        self.add_urls(outcome, received, &urls, Via::Link, Role::Asset, lane)
    }

    fn sitemap(
        &self,
        outcome: &mut Outcome,
        received: &Received,
        sitemap: &Sitemap,
        lane: &mut Lane,
    ) -> Result<(), Unread> {
        outcome.page.truncated = sitemap.is_cut;
        if let Some(error) = &sitemap.error {
            outcome.page.fail(Failure::new(ErrorKind::Decode, error));
        }
        if let Some(age) = self.claims_last_for.filter(|_| received.ticket.known.is_some()) {
            outcome.claims = claims_of(sitemap, received, Time::now() - age);
        }
        let role = if sitemap.is_index { Role::Sitemap } else { Role::Page };
        self.add_urls(outcome, received, &sitemap.urls, Via::Sitemap, role, lane)?;
        if let Some((example, why)) = example_if_all_out_of_reach(&sitemap.urls, received, role) {
            self.warn_of_sitemap_out_of_reach(&outcome.page.url, &example, why);
        }
        Ok(())
    }

    fn warn_of_sitemap_out_of_reach(&self, sitemap: &str, example: &str, why: Skip) {
        let earlier = self.sitemaps_out_of_reach.fetch_add(1, Ordering::Relaxed);
        if earlier < MAX_SITEMAP_WARNINGS {
            let flag = if why == Skip::Scope { "widen --scope" } else { "add --allow-private" };
            tracing::warn!(
                "all URLs in the sitemap {sitemap} are left out, such as {example}, because {}; to crawl them, give \
                 one as a seed or {flag}; if that address is wrong, correct the site's own setting of its address",
                why.rule()
            );
        } else if earlier == MAX_SITEMAP_WARNINGS {
            tracing::warn!("more sitemaps have only URLs that are left out; `crawler stats` counts those as skipped");
        }
    }

    /// Makes `urls` the links of `outcome`, at its own depth.
    fn add_urls(
        &self,
        outcome: &mut Outcome,
        received: &Received,
        urls: &[String],
        via: Via,
        role: Role,
        lane: &mut Lane,
    ) -> Result<(), Unread> {
        let resolver = Resolver::new(received.response.url().clone(), UTF_8);
        let mut links =
            Links::new(&received.policy, &resolver, via, received.ticket.depth, self.keeps_links, urls.len());
        for url in urls {
            links.push(url, role, lane)?;
        }
        outcome.page.links = urls.len() as u64;
        links.finish(outcome);
        if received.policy.check.is_some() {
            let kind = if role == Role::Asset { LinkKind::Asset } else { LinkKind::Page };
            checking::keep(checking::notes_of_list(&outcome.page, urls, kind, &resolver), outcome);
        }
        Ok(())
    }
}
