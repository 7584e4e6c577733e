//! Gives our own tokens to html5ever's tree builder. That is several times as quick as html5ever's tokenizer, and the
//! tree's texts share the page's buffer. Tests compare the two trees.

use std::borrow::Cow;
use std::cell::{Cell, Ref, RefCell};

use ego_tree::NodeId;
use foldhash::{HashMap, HashSet};
use html5ever::tendril::{StrTendril, TendrilSink};
use html5ever::tokenizer::states::RawKind;
use html5ever::tokenizer::{self, TagKind, TokenSink, TokenSinkResult};
use html5ever::tree_builder::{Tracer, TreeBuilderOpts};
use html5ever::{Attribute, LocalName, Parser, QualName, ns};
use scraper::{ElementRef, Html, HtmlTreeSink, Node};

use super::tags::{Tag, Tags, Token};

/// A tag keeps only so many, since each is compared with all before it.
const MAX_ATTRIBUTES: usize = 1024;
const USUAL_NODE_BYTES: usize = 48;
const MOST_RESERVED_NODES: usize = 16_384;

pub(super) struct TreeBuilder<'a> {
    page: &'a str,
    /// The same, for the tree to have parts of.
    buffer: StrTendril,
    tags: Tags<'a>,
    /// By their spelling in the page. Looking one up here is quicker than making it.
    names: HashMap<&'a [u8], LocalName>,
    /// Those of the tag at hand. They gather here so that each element gets just the room that it needs.
    attributes: Vec<Attribute>,
    parser: Parser<HtmlTreeSink>,
}

/// Where a text stands, which decides what becomes of its references and its null characters.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Body,
    /// In `title`, `textarea`, SVG or MathML.
    Escapable,
    Attribute,
    Raw,
}

struct OpenElementCounter(Cell<usize>);

impl Tracer for OpenElementCounter {
    type Handle = NodeId;

    fn trace_handle(&self, _: &Self::Handle) {
        self.0.set(self.0.get() + 1);
    }
}

struct OpenElementList(RefCell<Vec<NodeId>>);

impl Tracer for OpenElementList {
    type Handle = NodeId;

    fn trace_handle(&self, node: &NodeId) {
        self.0.borrow_mut().push(*node);
    }
}

/// Whether what lies in an open element of this `name` can still be moved, or get new elements before it
/// (HTML Standard, 13.2.6.1 and 13.2.6.4.7).
#[rustfmt::skip]
fn may_rearrange(name: &str) -> bool {
    matches!(
        name,
        "table" | "template" | "select" | "a" | "b" | "big" | "code" | "em" | "font" | "i" | "nobr" | "s" | "small"
            | "strike" | "strong" | "tt" | "u"
    )
}

/// The nodes of an unfinished tree that may still gain content.
pub(super) struct OpenNodes(HashSet<NodeId>);

impl OpenNodes {
    pub fn is_whole(&self, element: ElementRef) -> bool {
        !self.0.contains(&element.id())
    }

    /// Whether the rest of the page can neither move `element`, nor put another before it.
    pub fn is_in_its_place(&self, element: ElementRef) -> bool {
        let mut outer_elements = element.ancestors().filter_map(ElementRef::wrap);
        outer_elements.all(|outer| self.is_whole(outer) || !may_rearrange(outer.value().name()))
    }
}

/// Its tree has room for so many `nodes`, and grows.
pub(super) fn html5ever_parser(nodes: usize) -> Parser<HtmlTreeSink> {
    // No script runs here, so what stands in `noscript` is markup.
    let tree_builder = TreeBuilderOpts { scripting_enabled: false, ..Default::default() };
    let options = html5ever::ParseOpts { tree_builder, ..Default::default() };
    let html = Html { tree: ego_tree::Tree::with_capacity(Node::Document, nodes), ..Html::new_document() };
    html5ever::parse_document(HtmlTreeSink::new(html), options)
}

impl<'a> TreeBuilder<'a> {
    /// `page` has no carriage returns, and is shorter than 2 GiB.
    pub fn new(page: &'a str) -> Self {
        let tags = Tags::new(page.as_bytes());
        let parser = html5ever_parser((page.len() / USUAL_NODE_BYTES).min(MOST_RESERVED_NODES));
        Self { page, buffer: page.into(), tags, names: HashMap::default(), attributes: Vec::new(), parser }
    }

    /// Reads on for at least so many `bytes`. It is false once the page has ended.
    pub fn advance(&mut self, bytes: usize) -> bool {
        let until = self.tags.position() + bytes;
        while self.tags.position() < until {
            let is_foreign = self.parser.tokenizer.sink.adjusted_current_node_present_but_not_in_html_namespace();
            self.tags.cdata = is_foreign;
            let start = self.tags.position();
            let Some(token) = self.tags.token() else { return false };
            let written = &self.page[start..self.tags.position()];
            match token {
                Token::Tag(tag) => self.add_tag(tag),
                Token::Text(text) if text.len() == written.len() => {
                    self.add_text(text, if is_foreign { Place::Escapable } else { Place::Body })
                }
                // Comments, doctypes and CDATA sections are few, and are left to html5ever.
                Token::Text(_) | Token::Comment => self.parser.process(written.into()),
            }
        }
        true
    }

    /// Formatting elements count twice.
    pub fn open_elements(&self) -> usize {
        let counter = OpenElementCounter(Cell::new(0));
        self.parser.tokenizer.sink.trace_handles(&counter);
        counter.0.get()
    }

    pub fn position(&self) -> usize {
        self.tags.position()
    }

    pub fn tree_so_far(&self) -> Ref<'_, Html> {
        self.parser.tokenizer.sink.sink.0.borrow()
    }

    pub fn open_nodes(&self) -> OpenNodes {
        let open = OpenElementList(RefCell::default());
        self.parser.tokenizer.sink.trace_handles(&open);
        let html = self.tree_so_far();
        let mut growing = HashSet::default();
        for node in open.0.into_inner().into_iter().filter_map(|id| html.tree.get(id)) {
            // `</form>` closes its element, and none within it.
            for outer in std::iter::once(node).chain(node.ancestors()) {
                if !growing.insert(outer.id()) {
                    break;
                }
            }
        }
        OpenNodes(growing)
    }

    pub fn nodes(&self) -> usize {
        self.tree_so_far().tree.nodes().len()
    }

    pub fn finish(self) -> Html {
        self.parser.finish()
    }

    fn send(&self, token: tokenizer::Token) -> TokenSinkResult<NodeId> {
        self.parser.tokenizer.sink.process_token(token, 1)
    }

    fn add_tag(&mut self, tag: Tag<'a>) {
        let name = self.name(tag.name);
        for (name, value) in tag.attributes().take(MAX_ATTRIBUTES) {
            let name = self.name(name);
            if self.attributes.iter().all(|earlier| earlier.name.local != name) {
                let value = self.text(value, Place::Attribute);
                self.attributes.push(Attribute { name: QualName::new(None, ns!(), name), value });
            }
        }
        let mut attrs = Vec::with_capacity(self.attributes.len());
        attrs.append(&mut self.attributes);
        let token = |kind, self_closing, attrs| {
            let name = name.clone();
            tokenizer::TagToken(tokenizer::Tag { kind, name, self_closing, attrs, had_duplicate_attributes: false })
        };
        let kind = if tag.is_end { TagKind::EndTag } else { TagKind::StartTag };
        let (content, place) = match self.send(token(kind, tag.self_closing, attrs)) {
            TokenSinkResult::RawData(RawKind::Rcdata) => (self.tags.raw_text(tag.name), Place::Escapable),
            TokenSinkResult::RawData(RawKind::Rawtext) => (self.tags.raw_text(tag.name), Place::Raw),
            TokenSinkResult::RawData(_) => (self.tags.script(), Place::Raw),
            TokenSinkResult::Plaintext => (self.tags.rest(), Place::Raw),
            _ => return,
        };
        self.add_text(content, place);
        _ = self.send(token(TagKind::EndTag, false, Vec::new()));
    }

    fn add_text(&mut self, text: &[u8], place: Place) {
        if place == Place::Body && text.contains(&0) {
            // The tree builder decides about each null character.
            for (number, part) in text.split(|&byte| byte == 0).enumerate() {
                if number > 0 {
                    _ = self.send(tokenizer::NullCharacterToken);
                }
                self.add_text(part, place);
            }
        } else {
            _ = self.send(tokenizer::CharacterTokens(self.text(text, place)));
        }
    }

    fn name(&mut self, written: &'a [u8]) -> LocalName {
        let make = || String::from_utf8_lossy(written).to_ascii_lowercase().replace('\0', "\u{fffd}").into();
        self.names.entry(written).or_insert_with(make).clone()
    }

    /// `written` is a part of the page, or empty.
    fn text(&self, written: &[u8], place: Place) -> StrTendril {
        let Some(start) = written.first().and_then(|first| self.page.as_bytes().element_offset(first)) else {
            return StrTendril::new();
        };
        let special = if place == Place::Raw { 0 } else { b'&' };
        if memchr::memchr2(0, special, written).is_none() {
            return self.buffer.subtendril(start as u32, written.len() as u32);
        }
        let text = self.page[start..start + written.len()].replace('\0', "\u{fffd}");
        let text = match place {
            Place::Body | Place::Escapable => htmlize::unescape(text),
            Place::Attribute => htmlize::unescape_attribute(text),
            Place::Raw => Cow::Owned(text),
        };
        text.as_ref().into()
    }
}
