//! The tree of any page, by way of scraper's.
//!
//! Building that takes time quadratic in the nesting, so the page is read in pieces, and no more of it once it has passed
//! a limit.

use std::cell::Cell;
use std::time::Instant;

use ego_tree::iter::Edge;
use ego_tree::{NodeId, NodeRef};
use foldhash::HashMap;
use html5ever::tendril::TendrilSink;
use html5ever::tokenizer::TokenizerOpts;
use html5ever::tree_builder::{Tracer, TreeBuilderOpts};
use html5ever::{ParseOpts, QualName, ns};
use scraper::{Html, HtmlTreeSink, Node};

use super::{Kind, Limits, TOO_MANY_NODES, TooComplex, Tree};

const PIECE_BYTES: usize = 2048;
/// Browsers stop nesting at 512 elements. Formatting elements count twice here.
const MAX_OPEN_ELEMENTS: usize = 1024;
/// An element that is opened again repeats its attributes, so a tree's texts can be far longer than its page.
const MAX_EXCESS_BYTES_PER_NODE: usize = 32;
const MAX_PLACEHOLDER_NODES: usize = 256;

#[derive(Default)]
struct OpenElementCounter(Cell<usize>);

impl Tracer for OpenElementCounter {
    type Handle = NodeId;

    fn trace_handle(&self, _: &NodeId) {
        self.0.set(self.0.get() + 1);
    }
}

pub(super) fn build(page: &str, limits: Limits) -> Tree<'static> {
    let (html, limit_passed) = parse(page, limits);
    let mut tree = copy(&html, 3 * page.len() + limits.nodes * MAX_EXCESS_BYTES_PER_NODE, limits);
    tree.limit_passed = tree.limit_passed.or(limit_passed);
    tree
}

/// Also tells why it has only the start of the page, if so.
pub(super) fn parse(page: &str, limits: Limits) -> (Html, Option<TooComplex>) {
    // No script runs here, so what stands in `noscript` is markup.
    let tree_builder = TreeBuilderOpts { scripting_enabled: false, ..Default::default() };
    let tokenizer = TokenizerOpts { discard_bom: false, ..Default::default() };
    let sink = HtmlTreeSink::new(Html::new_document());
    let mut parser = html5ever::parse_document(sink, ParseOpts { tree_builder, tokenizer });
    let started = Instant::now();
    let mut rest = page;
    let mut limit_passed = None;
    while !rest.is_empty() && limit_passed.is_none() {
        let piece;
        (piece, rest) = rest.split_at(rest.floor_char_boundary(PIECE_BYTES));
        parser.process(piece.into());
        let builder = &parser.tokenizer.sink;
        let open_elements = OpenElementCounter::default();
        builder.trace_handles(&open_elements);
        if open_elements.0.get() > MAX_OPEN_ELEMENTS {
            limit_passed = Some(TooComplex("is nested too deeply"));
        } else if builder.sink.0.borrow().tree.nodes().len() > limits.nodes {
            limit_passed = Some(TOO_MANY_NODES);
        } else if started.elapsed() > limits.time {
            limit_passed = Some(TooComplex("took more than 10s to parse"));
        }
    }
    let mut html = parser.finish();
    if page.contains("<template id=") {
        place_streamed_parts(&mut html);
    }
    (html, limit_passed)
}

/// As it is written, in lower case.
fn whole_name(name: &QualName) -> String {
    match name.prefix.as_deref() {
        None | Some("") => str::to_ascii_lowercase(&name.local),
        Some(prefix) => format!("{prefix}:{}", name.local),
    }
}

fn copy(html: &Html, max_bytes: usize, limits: Limits) -> Tree<'static> {
    let mut tree = Tree::new("", limits);
    for edge in html.root_element().traverse() {
        let (Edge::Open(node) | Edge::Close(node)) = edge;
        match (edge, node.value()) {
            (Edge::Open(_), Node::Element(element)) => {
                let kind = if element.name.ns == ns!(html) { Kind::Html } else { Kind::Foreign };
                tree.begin_element(kind, &whole_name(&element.name));
                for (name, value) in &element.attrs {
                    tree.add_attribute(tree.current, &whole_name(name), value);
                }
            }
            (Edge::Close(_), Node::Element(_)) => tree.end_element(),
            (Edge::Open(_), Node::Text(text)) => tree.add_text(text),
            // Comments matter only in that they part the texts of the body.
            (Edge::Open(_), Node::Comment(_)) if tree.current > 0 => tree.add_comment(),
            _ => {}
        }
        if tree.made_text.len() + tree.attributes.len() * size_of::<super::Attribute>() > max_bytes {
            tree.limit_passed = Some(TooComplex("leaves elements open that are repeated too often"));
            break;
        }
    }
    tree.finish()
}

/// For the id of a part that React streams, such as `S:1`: what is before and after the letter.
pub(crate) fn streamed_id<'a>(id: &'a str, letters: &[char]) -> Option<(&'a str, &'a str)> {
    let (before, number) = id.rsplit_once(':')?;
    Some((before.strip_suffix(letters)?, number))
}

/// Does what React's script would. A slow part comes at the page's end, hidden and with an id such as `S:1`. It belongs at the
/// template `P:1`, or at `B:1` in place of the placeholder that follows that.
fn place_streamed_parts(html: &mut Html) {
    let mut templates = HashMap::default();
    let mut moves = Vec::new();
    for node in html.tree.root().descendants() {
        let Some(id) = node.value().as_element().and_then(|element| element.attr("id")) else { continue };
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
