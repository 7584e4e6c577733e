//! Reading the files that only list URLs: sitemaps, and style sheets and SVG images with their assets.

use std::sync::atomic::Ordering;

use encoding_rs::UTF_8;

use super::{Reader, Received, clipped, decode_in};
use crate::crawl::checking;
use crate::crawl::content::Content;
use crate::crawl::lanes::{Lane, Unread};
use crate::crawl::links::Links;
use crate::crawl::outcome::Outcome;
use crate::extract::sitemap::{self, Sitemap};
use crate::extract::{LinkKind, Markup, Source, Wanted, css};
use crate::fetch::{ErrorKind, Failure, Payload, is_gzip};
use crate::frontier::Time;
use crate::normalize::Resolver;
use crate::policy::{Role, Skip};
use crate::refresh::Claim;
use crate::stats::Via;

/// As many as a sitemap may have URLs.
const MAX_CLAIMS: usize = 50_000;
const MAX_SITEMAP_WARNINGS: u64 = 3;

/// `None` if `body` is no sitemap, whatever it was asked for as.
pub(super) fn parse_sitemap(body: &Payload, limit: usize, lane: &Lane) -> Result<Option<Sitemap>, Unread> {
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
    /// What a style sheet or an SVG image names belongs to the same page, and so has the same depth.
    pub(super) fn assets_of_asset(
        &self,
        outcome: &mut Outcome,
        received: &Received,
        lane: &mut Lane,
    ) -> Result<(), Unread> {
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

    pub(super) fn sitemap(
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
