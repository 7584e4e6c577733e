//! A page's way through the browser: from its response to what its scripts have made of it, and what that has gained.

use std::path::Path;
use std::sync::Arc;

use foldhash::HashSet;
use indexmap::IndexSet;
use reqwest::header::CONTENT_TYPE;
use serde_json::json;

use super::content::Content;
use super::inbox::Messenger;
use super::lanes;
use super::outcome::{Outcome, Visited};
use super::page_network::{PageNetwork, Traffic};
use super::reading::{Received, Rendition};
use super::visit::{Reading, Visitor};
use crate::Page;
use crate::error::Result;
use crate::extract::{LinkKind, Markup, Source, Visible, Wanted};
use crate::fetch::{ErrorKind, Failure, Resource, decode};
use crate::normalize::{Parts, Resolver, Routes};
use crate::refresh::Scripts;
use crate::render::{Look, Played, remove_profiles};
use crate::stats::{Counter, RenderReason};

/// Ends the browser with the run, although tasks may hold on to the visitor for a moment longer.
pub(super) struct BrowserGuard(Arc<Visitor>);

/// What the browser has added to a page, and why that may not be all.
#[derive(Default)]
struct Gain {
    words: u64,
    links: u64,
    changes_fields: bool,
    problem: Option<String>,
}

impl BrowserGuard {
    /// The run holds the lock of `state`.
    pub fn new(visitor: &Arc<Visitor>, state: &Path) -> Self {
        remove_profiles(state);
        Self(visitor.clone())
    }
}

impl Drop for BrowserGuard {
    fn drop(&mut self) {
        if let Some(rendering) = &self.0.rendering {
            rendering.renderer.close();
        }
    }
}

impl Gain {
    fn is_anything(&self) -> bool {
        self.words > 0 || self.links > 0 || self.changes_fields
    }

    fn add_to(self, outcome: &mut Outcome, reason: RenderReason) {
        outcome.links.counts.add_all(
            &[
                (Counter::Rendered(reason), 1),
                (Counter::RenderGained, self.is_anything().into()),
                (Counter::WordsAdded, self.words as i64),
                (Counter::LinksAdded, self.links as i64),
                (Counter::RenderedInPart, self.problem.is_some().into()),
            ]
            .into(),
        );
        outcome.left_out.scripts = if self.problem.is_some() { Scripts::RunInPart } else { Scripts::Run };
        let about = json!({"reason": reason.name(), "words_added": self.words, "links_added": self.links, "problem": self.problem});
        outcome.page.fields.extend([(Page::RENDERED.into(), true.into()), (Page::RENDERING.into(), about)]);
    }
}

/// The response as the browser is to get it. It is in the encoding that the crawl has found.
fn document_of(received: &Received, page: &Page) -> Result<Resource> {
    // It has been decoded once before.
    let body = decode(received.body.load()?, &received.response.codings(), received.limit)
        .map(|it| it.bytes)
        .unwrap_or_default();
    let is_xml = received.content == Content::Xhtml;
    let encoding = Source::new(&body, page.content_type.as_deref().unwrap_or_default(), is_xml).encoding;
    let content_type =
        format!("{}; charset={}", if is_xml { "application/xhtml+xml" } else { "text/html" }, encoding.name());
    let mut headers = received.response.headers().clone();
    headers.insert(CONTENT_TYPE, content_type.parse().expect("the name of an encoding is ASCII"));
    Ok(Resource { status: 200, headers, body })
}

/// The pages that `markup` links to, resolved.
fn links_of(markup: &Markup, resolver: &Resolver) -> IndexSet<String> {
    let hrefs = markup.links.iter().filter(|(_, kind)| *kind == LinkKind::Page).map(|(href, _)| href.as_ref());
    hrefs.filter_map(|href| resolver.resolve(href).ok()).collect()
}

/// Compares what the browser has `played` with the `document` that it was given for `url`.
fn rendition_of(
    url: &str,
    received: &Received,
    document: &Resource,
    played: Played,
    traffic: Traffic,
) -> (Rendition, Gain) {
    let content_type = document.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let source = Source::new(&document.body, content_type, received.content == Content::Xhtml);
    let before = Markup::scan(&source, Wanted::default());
    let own_resolver =
        Resolver::new(received.response.url().clone(), source.encoding).with_routes(Some(Routes::all_marked()));
    let own_resolver = own_resolver.rebased(before.base.as_deref().unwrap_or_default());
    let Look { html, is_cut, base, lost_links, has_router, has_anchor_parameter, unknown_fragments } =
        played.look.unwrap_or_else(|| Look {
            html: source.text().into_owned(),
            base: before.base.as_deref().unwrap_or_default().to_owned(),
            ..Look::default()
        });
    // A page that has content of its own may also switch tabs or open dialogs by its fragment.
    let was_empty = Visible::of_html(&source.text(), source.xml, Default::default()).has_little_text;
    let unmarked: HashSet<_> = unknown_fragments.into_iter().filter(|_| was_empty).collect();
    let routes = Routes { in_own_document: has_router || !unmarked.is_empty(), has_anchor_parameter, unmarked };
    let resolver = Resolver::new(received.response.url().clone(), source.encoding)
        .rebased(&base)
        .with_routes(Some(routes.clone()));
    let rendered_source = Source::new(html.as_bytes(), Rendition::CONTENT_TYPE, false);
    let mut links = links_of(&Markup::scan(&rendered_source, Wanted::default()), &resolver);

    // Neither a reload nor what a `Refresh` has asked for is a script's redirect.
    let refreshes = before.refresh.iter().chain(&received.refresh).filter_map(|href| own_resolver.resolve(href).ok());
    let no_redirects: HashSet<_> = refreshes.chain([url.to_owned()]).collect();
    let as_target = |href: &String| own_resolver.resolve(href).ok().filter(|target| !no_redirects.contains(target));
    let went_to = played.went_to.as_ref().and_then(as_target);

    let own_links = links_of(&before, &own_resolver.with_routes(Some(routes.clone())));
    let passing_links = lost_links.iter().chain(&played.wished_for).filter_map(|href| resolver.resolve(href).ok());
    let mut more_links: Vec<_> = own_links.iter().cloned().chain(passing_links).collect();
    more_links.retain(|link| links.insert(link.clone()));
    let new_links =
        links.iter().chain(&went_to).filter(|link| !own_links.contains(*link) && !no_redirects.contains(*link));
    let mut gain =
        Gain { words: Visible::words_added(&source.text(), &html), links: new_links.count() as u64, ..Gain::default() };

    // Most pages do without some of what they ask for. It matters if they then show nothing.
    let is_empty = !gain.is_anything() && Visible::of_html(&html, false, Default::default()).has_little_text;
    gain.problem = played
        .halt
        .map(|halt| halt.to_string())
        .or(traffic.first_failure)
        .or(traffic.first_missing.filter(|_| is_empty));
    drop(rendered_source);
    let is_whole = gain.problem.is_none();
    (Rendition { html: html.into(), is_cut, is_whole, base, routes, went_to, more_links }, gain)
}

impl Visitor {
    /// What takes the place of `plain`, which is the page as it was sent, if that needs a browser.
    pub(super) async fn render_if_needed(
        self: &Arc<Self>,
        plain: Visited,
        reading: Reading,
        is_probe: bool,
        messenger: Messenger<'_>,
    ) -> Result<Visited> {
        let (Some(rendering), Some(candidate)) = (&self.rendering, plain.outcome.candidate) else { return Ok(plain) };
        let Some(reason) = messenger.reason_to_render(candidate).await else { return Ok(plain) };
        // The wait may be long, and the response alone takes less memory.
        let plain_fields = plain.outcome.fields;
        let as_sent = Some(plain).filter(|_| is_probe).map(|plain| plain.outcome);

        let url = messenger.page.url.clone();
        let turn = rendering.renderer.turn(Parts::of(&url).host).await;
        let document = document_of(&reading.received, &reading.page)?;
        let network = PageNetwork::new(messenger, &rendering.cache, rendering.retries, is_probe);
        let played = rendering.renderer.render(&turn, &url, &document, &network).await?;
        let traffic = network.into_traffic();
        let (received, bytes_received) = (reading.received.clone(), traffic.bytes_received);
        let compare = move || rendition_of(&url, &received, &document, played, traffic);
        let (rendition, mut gain) = match lanes::run_in(lanes::enter(&self.lanes.selectors).await, compare).await {
            Ok((compared, _lane)) => compared,
            Err(panic) => return Ok(Visited::failed(reading.page, Failure::new(ErrorKind::TooComplex, panic))),
        };

        let mut visited =
            self.read(&Reading { rendition: Some(rendition.into()), ..reading.clone() }, messenger).await?;
        gain.changes_fields = visited.outcome.fields != plain_fields;
        // The page then keeps its validators, and is compared with its other visits as it was sent.
        if reason == RenderReason::Sample
            && !gain.is_anything()
            && gain.problem.is_none()
            && !visited.outcome.has_portions
        {
            drop(visited);
            visited = self.read(&reading, messenger).await?;
        }
        visited.outcome.as_sent = as_sent;
        visited.outcome.rendered_kind = candidate.kind;
        visited.outcome.links.counts.add(Counter::BytesReceived, bytes_received as i64);
        gain.add_to(&mut visited.outcome, reason);
        Ok(visited)
    }
}
