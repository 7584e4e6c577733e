//! A page as a tree, for CSS selectors and `--text`.
//!
//! The nodes lie in one list, in the order of the page, and their texts are mostly parts of the page itself. `quick`
//! builds that list from our own tokens, as long as each node goes at its end. Markup for which a browser moves or
//! repeats elements is left to `by_scraper`. Tests hold the two to the same tree.

mod by_scraper;
mod element;
mod groups;
mod html;
mod matching;
mod quick;
#[cfg(any(test, fuzzing))]
pub(crate) mod reference;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::time::Duration;

pub(super) use by_scraper::streamed_id;
pub(crate) use element::Element;
pub(super) use element::{Child, ElementId, Step};
pub(super) use matching::Selector;

const MAX_BYTES: usize = 1 << 30;
/// An element keeps only so many, since a selector may search them once for each element within it.
const MAX_ATTRIBUTES: usize = 1024;
const TOO_MANY_NODES: TooComplex = TooComplex("has more than 2 million nodes");

#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("CSS selectors were not applied: the page {0}")]
pub(crate) struct TooComplex(pub(super) &'static str);

#[derive(Clone, Copy)]
struct Limits {
    nodes: usize,
    /// For what the limits on nesting and nodes miss.
    time: Duration,
}

impl Limits {
    const FULL: Self = Self { nodes: 2_000_000, time: Duration::from_secs(10) };
    /// For a first try, which many pages may make at once.
    const QUICK: Self = Self { nodes: 100_000, time: Duration::from_millis(100) };
}

pub(crate) struct Tree<'a> {
    page: &'a str,
    /// The texts that do not stand in the page as they are, such as those with entities.
    made_text: String,
    /// The first is the `html` element.
    nodes: Vec<Node>,
    attributes: Vec<Attribute>,
    /// The element that gets the next node.
    current: u32,
    /// Why it has only the start of the page.
    pub limit_passed: Option<TooComplex>,
}

/// A text, by its place in the page. The places after the page's end are those of `made_text`.
#[derive(Clone, Copy, Default)]
struct Span {
    start: u32,
    end: u32,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Html,
    /// An element of SVG or MathML.
    Foreign,
    Text,
    Comment,
}

struct Node {
    kind: Kind,
    /// An element's name in lower case, or a text's words.
    text: Span,
    /// The root is its own parent.
    parent: u32,
    /// The place after its last descendant.
    end: u32,
    attributes: Range<u32>,
}

/// If an element has several of one name, the first counts.
#[derive(Clone, Copy)]
struct Attribute {
    name: Span,
    value: Span,
}

impl<'a> Tree<'a> {
    /// With `is_quick` the limits are much lower, for a first try.
    pub fn parse(text: &'a str, is_quick: bool) -> Self {
        let limits = if is_quick { Limits::QUICK } else { Limits::FULL };
        let page = &text[..text.floor_char_boundary(MAX_BYTES)];
        let mut tree = quick::build(page, limits).unwrap_or_else(|_| by_scraper::build(page, limits));
        if page.len() < text.len() {
            tree.limit_passed = Some(TooComplex("is longer than 1 GiB"));
        }
        tree
    }

    pub fn root(&self) -> Element<'_> {
        Element::at(self, 0)
    }

    fn new(page: &'a str, limits: Limits) -> Self {
        // Most elements have two tags, and many tags are followed by a text.
        let tags = memchr::memchr_iter(b'<', page.as_bytes()).count().min(limits.nodes);
        Self {
            page,
            made_text: String::new(),
            nodes: Vec::with_capacity(tags * 3 / 2),
            attributes: Vec::with_capacity(tags),
            current: 0,
            limit_passed: None,
        }
    }

    #[inline]
    fn text(&self, span: Span) -> &str {
        let (start, end) = (span.start as usize, span.end as usize);
        match start.checked_sub(self.page.len()) {
            None => &self.page[start..end],
            Some(start) => &self.made_text[start..end - self.page.len()],
        }
    }

    /// Copies `text` unless it is a part of the page.
    #[inline]
    fn keep(&mut self, text: &str) -> Span {
        let Some(first) = text.as_bytes().first() else { return Span::default() };
        let start = self.page.as_bytes().element_offset(first).unwrap_or_else(|| {
            let start = self.end_of_made_text();
            self.made_text.push_str(text);
            start
        });
        Span { start: start as u32, end: (start + text.len()) as u32 }
    }

    fn end_of_made_text(&self) -> usize {
        self.page.len() + self.made_text.len()
    }

    #[inline]
    fn add_node(&mut self, kind: Kind, text: &str) {
        let text = self.keep(text);
        let end = self.nodes.len() as u32 + 1;
        let no_attributes = self.attributes.len() as u32..self.attributes.len() as u32;
        self.nodes.push(Node { kind, text, parent: self.current, end, attributes: no_attributes });
    }

    /// The nodes that follow go into it, until [`Self::end_element`].
    #[inline]
    fn begin_element(&mut self, kind: Kind, name: &str) {
        self.add_node(kind, name);
        self.current = self.nodes.len() as u32 - 1;
    }

    #[inline]
    fn end_element(&mut self) {
        let end = self.nodes.len() as u32;
        let element = &mut self.nodes[self.current as usize];
        element.end = end;
        self.current = element.parent;
    }

    /// Ends all elements.
    fn finish(mut self) -> Self {
        while self.current != 0 {
            self.end_element();
        }
        self.end_element();
        self
    }

    #[inline]
    fn add_attribute(&mut self, element: u32, name: &str, value: &str) {
        let Range { mut start, end } = self.nodes[element as usize].attributes;
        if (end - start) as usize == MAX_ATTRIBUTES {
            return;
        }
        // An element's attributes lie together.
        if end as usize != self.attributes.len() {
            let earlier = start as usize..end as usize;
            start = self.attributes.len() as u32;
            self.attributes.extend_from_within(earlier);
        }
        let attribute = Attribute { name: self.keep(name), value: self.keep(value) };
        self.attributes.push(attribute);
        self.nodes[element as usize].attributes = start..self.attributes.len() as u32;
    }

    /// It joins a text that comes just before it.
    #[inline]
    fn add_text(&mut self, text: &str) {
        match self.nodes.last() {
            _ if text.is_empty() => {}
            Some(last) if last.kind == Kind::Text && last.parent == self.current => self.extend_last_text(text),
            _ => self.add_node(Kind::Text, text),
        }
    }

    fn extend_last_text(&mut self, text: &str) {
        let last = self.nodes.len() - 1;
        let mut span = self.nodes[last].text;
        if self.made_text.is_empty() || span.end as usize != self.end_of_made_text() {
            let so_far = self.text(span).to_owned();
            span = self.keep(&so_far);
        }
        self.made_text.push_str(text);
        self.nodes[last].text = Span { end: self.end_of_made_text() as u32, ..span };
    }

    fn add_comment(&mut self) {
        self.add_node(Kind::Comment, "");
    }
}
