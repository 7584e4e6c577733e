//! A page as scraper's tree, for CSS selectors and `--text`.
//!
//! Building that tree takes time quadratic in the nesting, so the page is read in pieces, and no more of it once it has
//! passed a limit.

use std::borrow::Cow;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use ego_tree::{NodeId, NodeRef};
use foldhash::HashMap;
use html5ever::{LocalName, local_name};
use regex::bytes::Regex;
use scraper::node::Element;
use scraper::{Html, Node};

use super::tree_builder::{OpenNodes, TreeBuilder};

const PIECE_BYTES: usize = 2048;
/// Browsers stop nesting at 512 elements. Formatting elements count twice here.
const MAX_OPEN_ELEMENTS: usize = 1024;
const MAX_BYTES: usize = 1 << 30;
const MAX_NODES: usize = 2_000_000;
/// A time limit for what the limits on nesting and nodes miss.
const MAX_PARSE_TIME: Duration = Duration::from_secs(10);
/// The limits for a first try, which many pages may make at once.
const QUICK_NODES: usize = 100_000;
const QUICK_TIME: Duration = Duration::from_millis(100);
const MAX_PLACEHOLDER_NODES: usize = 256;

#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("CSS selectors were not applied: the page {0}")]
pub(crate) struct TooComplex(pub(super) &'static str);

/// Such a tag changes the root or the body, wherever it stands.
static LATE_ROOT_TAG: LazyLock<Regex> =
    LazyLock::new(|| Regex::new("(?i-u)<(html|body|frameset)").expect("it is a regular expression"));

/// It is given a tree so far.
pub(super) type IsEnough<'a> = dyn Fn(&Html, &OpenNodes) -> bool + 'a;

pub(crate) struct Tree {
    pub html: Html,
    /// Why it has only the start of the page.
    pub limit_passed: Option<TooComplex>,
}

/// It is quicker than scraper's own, which makes an atom of `name` first.
pub(super) fn attribute<'a>(element: &'a Element, name: &str) -> Option<&'a str> {
    element.attrs().find(|(known, _)| *known == name).map(|(_, value)| value)
}

/// Quicker still, for a name that HTML defines and that is asked of every element.
pub(super) fn known_attribute(element: &Element, name: LocalName) -> Option<&str> {
    element.attrs.iter().find(|(known, _)| known.local == name).map(|(_, value)| &**value)
}

pub(super) fn classes(element: &Element) -> impl Iterator<Item = &str> {
    known_attribute(element, local_name!("class")).unwrap_or_default().split_ascii_whitespace()
}

impl Tree {
    /// With `is_quick` the limits are much lower, for a first try.
    pub fn parse(text: &str, is_quick: bool) -> Self {
        Self::parse_start(text, is_quick, None)
    }

    /// Stops once a start of the page `is_enough`.
    pub(super) fn parse_start(text: &str, is_quick: bool, is_enough: Option<&IsEnough>) -> Self {
        let mut limit_passed = (text.len() > MAX_BYTES).then_some(TooComplex("is longer than 1 GiB"));
        let text = with_line_feeds(&text[..text.floor_char_boundary(MAX_BYTES)]);
        let max_nodes = if is_quick { QUICK_NODES } else { MAX_NODES };
        let max_time = if is_quick { QUICK_TIME } else { MAX_PARSE_TIME };
        let started = Instant::now();
        let mut builder = TreeBuilder::new(&text);
        let is_streamed = memchr::memmem::find(text.as_bytes(), b"<template id=").is_some();
        let mut next_look = 0;
        while builder.advance(PIECE_BYTES) {
            if let Some(is_enough) = is_enough
                && !is_streamed
                && builder.position() >= next_look
            {
                // Each look goes over the whole tree, so they get rarer.
                next_look = builder.position() + builder.position() / 2;
                if is_enough(&builder.tree_so_far(), &builder.open_nodes()) {
                    match LATE_ROOT_TAG.find_at(text.as_bytes(), builder.position()) {
                        Some(tag) => next_look = next_look.max(tag.end()),
                        None => break,
                    }
                }
            }
            let limit = if builder.open_elements() > MAX_OPEN_ELEMENTS {
                "is nested too deeply"
            } else if builder.nodes() > max_nodes {
                "has more than 2 million nodes"
            } else if started.elapsed() > max_time {
                "took more than 10s to parse"
            } else {
                continue;
            };
            limit_passed = Some(TooComplex(limit));
            break;
        }
        let mut html = builder.finish();
        if is_streamed {
            place_streamed_parts(&mut html);
        }
        Self { html, limit_passed }
    }
}

fn with_line_feeds(text: &str) -> Cow<'_, str> {
    if memchr::memchr(b'\r', text.as_bytes()).is_none() {
        return text.into();
    }
    let mut lines = text.split('\r');
    let mut changed = String::with_capacity(text.len()) + lines.next().unwrap_or_default();
    lines.for_each(|line| changed.extend([if line.starts_with('\n') { "" } else { "\n" }, line]));
    changed.into()
}

/// The tree by html5ever's own tokenizer, to test ours against. It has no limits.
#[cfg(any(test, fuzzing))]
pub(super) fn reference_tree(text: &str) -> Html {
    use html5ever::tendril::TendrilSink;

    let mut html = super::tree_builder::html5ever_parser(0).one(text);
    place_streamed_parts(&mut html);
    html
}

/// For the id of a part that React streams, such as `S:1`: what is before and after the letter.
pub(super) fn streamed_id<'a>(id: &'a str, letters: &[char]) -> Option<(&'a str, &'a str)> {
    let (before, number) = id.rsplit_once(':')?;
    Some((before.strip_suffix(letters)?, number))
}

/// Does what React's script would. A slow part comes at the page's end, hidden and with an id such as `S:1`. It belongs at the
/// template `P:1`, or at `B:1` in place of the placeholder that follows that.
fn place_streamed_parts(html: &mut Html) {
    let mut templates = HashMap::default();
    let mut moves = Vec::new();
    for node in html.tree.root().descendants() {
        let Some(id) = node.value().as_element().and_then(|element| attribute(element, "id")) else { continue };
        if let Some(key) = streamed_id(id, &['B', 'P']) {
            templates.insert(key, (node, streamed_id(id, &['B']).is_some()));
        } else if let Some((template, has_placeholder)) = streamed_id(id, &['S']).and_then(|key| templates.remove(&key))
        {
            moves.push((node.id(), template.id(), has_placeholder));
        }
    }
    for (part, template, has_placeholder) in moves {
        let get = |id| html.tree.get(id).expect("no node is ever removed from a tree");
        if get(template).parent().is_none()
            || get(template).ancestors().take(MAX_OPEN_ELEMENTS).any(|outer| outer.id() == part)
        {
            continue;
        }
        let placeholder = if has_placeholder { placeholder_after(get(template)) } else { Vec::new() };
        let children: Vec<_> = get(part).children().map(|child| child.id()).collect();
        for id in placeholder {
            html.tree.get_mut(id).expect("it was just found").detach();
        }
        let mut template = html.tree.get_mut(template).expect("it was just found");
        if template.parent().is_some() {
            children.into_iter().for_each(|child| _ = template.insert_id_before(child));
        }
    }
}

/// The nodes up to the comment that ends it. Without that comment, which a minifier may have dropped, it cannot be told.
fn placeholder_after(template: NodeRef<Node>) -> Vec<NodeId> {
    let mut placeholder = Vec::new();
    let mut depth = 0;
    for node in template.next_siblings().take(MAX_PLACEHOLDER_NODES) {
        match node.value().as_comment().map(|comment| &**comment) {
            Some("/$") if depth == 0 => return placeholder,
            Some("/$") => depth -= 1,
            Some(comment) if comment.starts_with('$') => depth += 1,
            _ => {}
        }
        placeholder.push(node.id());
    }
    Vec::new()
}
