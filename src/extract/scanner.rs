//! The start tags that a browser would make elements of, without building its tree.
//!
//! Of tree construction (HTML Standard, 13.2.6) only two things change where tags are: elements
//! whose content is text, and SVG and MathML, inside which those elements are ordinary ones.

use super::tags::{Tag, Tags};

/// SVG or MathML nested deeper than this is taken to stay at this depth.
const MAX_FOREIGN_DEPTH: usize = 64;

/// The HTML elements that this module or its users act on. The scanner may skip any other, unless it yields all tags.
const NAMES: [&[u8]; 17] = [
    b"a",
    b"area",
    b"base",
    b"frame",
    b"iframe",
    b"link",
    b"math",
    b"meta",
    b"noembed",
    b"noframes",
    b"plaintext",
    b"script",
    b"style",
    b"svg",
    b"textarea",
    b"title",
    b"xmp",
];

/// Whether a name that starts with these bytes, in any case, may be among [`NAMES`].
#[inline(always)]
fn may_matter(first: u8, second: u8) -> bool {
    // For each first letter, a bit for each second letter that can follow it. `% 32` ignores the case.
    const SECOND_LETTERS: [u32; 32] = {
        let mut table = [0; 32];
        let mut at = 0;
        while at < NAMES.len() {
            let name = NAMES[at];
            let second_letters = if name.len() == 1 { u32::MAX } else { 1 << (name[1] % 32) };
            table[name[0] as usize % 32] |= second_letters;
            at += 1;
        }
        table
    };
    SECOND_LETTERS[usize::from(first % 32)] >> (second % 32) & 1 == 1
}

/// What the scanner yields for a start tag.
#[derive(Clone, Copy)]
pub(super) enum Element<'a> {
    Html(Tag<'a>),
    /// An element of SVG or MathML.
    Foreign(Tag<'a>),
    /// The text of an HTML `title`.
    Title(&'a [u8]),
    /// The text of a `style`, in HTML or SVG.
    Style(&'a [u8]),
}

/// A tag's or an attribute's name in lower case, for matching. A name over 16 bytes becomes empty.
pub(super) struct LowercaseName {
    bytes: [u8; 16],
    length: usize,
}

impl LowercaseName {
    #[inline]
    pub fn of(name: &[u8]) -> Self {
        let mut bytes = [0; 16];
        let length = if name.len() <= bytes.len() { name.len() } else { 0 };
        for (lower, byte) in bytes.iter_mut().zip(name) {
            *lower = byte.to_ascii_lowercase();
        }
        Self { bytes, length }
    }

    #[inline]
    pub fn get(&self) -> &[u8] {
        &self.bytes[..self.length]
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Namespace {
    Svg,
    Math,
    Html,
}

struct OpenElement<'a> {
    name: &'a [u8],
    namespace: Namespace,
    /// Whether start tags inside it are HTML.
    holds_html: bool,
}

pub(super) struct Scanner<'a> {
    tags: Tags<'a>,
    xml: bool,
    yields_all_tags: bool,
    /// The open elements from the outermost `svg` or `math` inwards. Empty in plain HTML.
    open: Vec<OpenElement<'a>>,
}

impl<'a> Iterator for Scanner<'a> {
    type Item = Element<'a>;

    #[inline]
    fn next(&mut self) -> Option<Element<'a>> {
        loop {
            if self.open.is_empty() && !self.yields_all_tags {
                self.tags.skip_unwanted(may_matter);
            }
            self.tags.cdata = self.xml || self.open.last().is_some_and(|open| open.namespace != Namespace::Html);
            let tag = self.tags.next()?;
            if !tag.is_end {
                return Some(self.start(tag));
            } else if !self.open.is_empty() {
                self.end(tag);
            }
        }
    }
}

impl<'a> Scanner<'a> {
    /// With `xml`, `<script/>` is an empty element and CDATA sections are text.
    pub fn new(html: &'a [u8], xml: bool, yields_all_tags: bool) -> Self {
        Self { tags: Tags::new(html), xml, yields_all_tags, open: Vec::new() }
    }

    /// Handles a start tag, and consumes the element's content if that is only text.
    #[inline]
    fn start(&mut self, tag: Tag<'a>) -> Element<'a> {
        if self.open.is_empty() && tag.name == b"a" {
            return Element::Html(tag);
        }
        let name = LowercaseName::of(tag.name);
        if let Some(parent) = self.open.last().filter(|parent| !parent.holds_html) {
            if !leaves_foreign_content(&tag, name.get()) {
                let in_annotation = parent.name.eq_ignore_ascii_case(b"annotation-xml");
                let namespace = if in_annotation && tag.is("svg") { Namespace::Svg } else { parent.namespace };
                return self.start_foreign(tag, namespace);
            }
            self.leave_foreign_content();
        }
        match name.get() {
            b"svg" => return self.start_foreign(tag, Namespace::Svg),
            b"math" => return self.start_foreign(tag, Namespace::Math),
            _ if self.xml && tag.self_closing => {}
            b"title" => return Element::Title(self.tags.raw_text(tag.name)),
            b"script" => _ = self.tags.script(),
            b"style" => return Element::Style(self.tags.raw_text(tag.name)),
            b"textarea" | b"xmp" | b"iframe" | b"noembed" | b"noframes" => {
                self.tags.raw_text(tag.name);
            }
            b"plaintext" => self.tags = Tags::new(&[]),
            name if !self.open.is_empty() && !is_void(name) => self.push(tag, Namespace::Html, true),
            _ => {}
        }
        Element::Html(tag)
    }

    fn start_foreign(&mut self, tag: Tag<'a>, namespace: Namespace) -> Element<'a> {
        let is_html = |kind: &[u8]| {
            kind.eq_ignore_ascii_case(b"text/html") || kind.eq_ignore_ascii_case(b"application/xhtml+xml")
        };
        let holds_html = match (namespace, LowercaseName::of(tag.name).get()) {
            (Namespace::Svg, b"foreignobject" | b"desc" | b"title") => true,
            (Namespace::Math, b"mi" | b"mo" | b"mn" | b"ms" | b"mtext") => true,
            (Namespace::Math, b"annotation-xml") => tag.get("encoding").is_some_and(is_html),
            _ => false,
        };
        if !tag.self_closing {
            self.push(tag, namespace, holds_html);
            if tag.is("style") {
                return Element::Style(self.tags.peek_text());
            }
        }
        Element::Foreign(tag)
    }

    fn push(&mut self, tag: Tag<'a>, namespace: Namespace, holds_html: bool) {
        if self.open.len() < MAX_FOREIGN_DEPTH {
            self.open.push(OpenElement { name: tag.name, namespace, holds_html });
        }
    }

    fn end(&mut self, tag: Tag<'a>) {
        if let Some(at) = self.open.iter().rposition(|open| open.name.eq_ignore_ascii_case(tag.name)) {
            self.open.truncate(at);
        } else if may_hold_an_svg(LowercaseName::of(tag.name).get()) {
            self.leave_foreign_content();
        }
    }

    fn leave_foreign_content(&mut self) {
        while self.open.pop_if(|open| !open.holds_html).is_some() {}
    }
}

/// Whether this start tag is one of HTML's that close any open SVG or MathML (HTML Standard, 13.2.6.5).
pub(super) fn leaves_foreign_content(tag: &Tag, name: &[u8]) -> bool {
    #[rustfmt::skip]
    let always_leaves = matches!(
        name,
        b"b" | b"big" | b"blockquote" | b"body" | b"br" | b"center" | b"code" | b"dd" | b"div" | b"dl" | b"dt" | b"em"
            | b"embed" | b"h1" | b"h2" | b"h3" | b"h4" | b"h5" | b"h6" | b"head" | b"hr" | b"i" | b"img" | b"li"
            | b"listing" | b"menu" | b"meta" | b"nobr" | b"ol" | b"p" | b"pre" | b"ruby" | b"s" | b"small" | b"span"
            | b"strong" | b"strike" | b"sub" | b"sup" | b"table" | b"tt" | b"u" | b"ul" | b"var"
    );
    always_leaves || (name == b"font" && ["color", "face", "size"].iter().any(|name| tag.get(name).is_some()))
}

/// The HTML elements outside are not tracked, so an end tag with one of these names is taken to
/// close such an element, and with it an `svg` that was left open.
fn may_hold_an_svg(name: &[u8]) -> bool {
    const NAMES: &str = "a article aside b br button dd div dt em figure footer h1 h2 h3 h4 h5 h6 header i label li main \
        nav ol p section span strong summary table td template th tr ul";
    NAMES.split(' ').any(|known| known.as_bytes() == name)
}

#[rustfmt::skip]
pub(super) fn is_void(name: &[u8]) -> bool {
    matches!(
        name,
        b"area" | b"base" | b"br" | b"col" | b"embed" | b"frame" | b"hr" | b"image" | b"img" | b"input" | b"link" | b"meta"
            | b"param" | b"source" | b"track" | b"wbr"
    )
}
