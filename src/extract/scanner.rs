//! The start tags that a browser would make elements of, without building its tree.
//!
//! Of tree construction (HTML Standard, 13.2.6) only two things change where tags are: elements
//! whose content is text, and SVG and MathML, inside which those elements are ordinary ones.

use super::tags::{Tag, Tags};

/// SVG or MathML nested deeper than this is taken to stay at this depth.
const MAX_FOREIGN_DEPTH: usize = 64;

/// The HTML elements that this module or its users act on. Unless it is asked for all, the scanner may pass over any other.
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
    const SECONDS: [u32; 32] = {
        let (mut table, mut at) = ([0; 32], 0);
        while at < NAMES.len() {
            table[NAMES[at][0] as usize % 32] |=
                if let [_, second, ..] = NAMES[at] { 1 << (*second % 32) } else { u32::MAX };
            at += 1;
        }
        table
    };
    SECONDS[usize::from(first % 32)] >> (second % 32) & 1 == 1
}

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

/// A tag's or an attribute's name in lower case, for matching. One too long to mean anything here is empty.
pub(super) struct Name {
    bytes: [u8; 16],
    length: usize,
}

impl Name {
    #[inline]
    pub fn of(name: &[u8]) -> Self {
        let mut bytes = [0; 16];
        let length = if name.len() <= bytes.len() { name.len() } else { 0 };
        bytes.iter_mut().zip(name).for_each(|(lower, byte)| *lower = byte.to_ascii_lowercase());
        Self { bytes, length }
    }

    #[inline]
    pub fn get(&self) -> &[u8] {
        &self.bytes[..self.length]
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Space {
    Svg,
    Math,
    Html,
}

struct Open<'a> {
    name: &'a [u8],
    space: Space,
    /// Whether start tags inside it are HTML.
    holds_html: bool,
}

pub(super) struct Scanner<'a> {
    tags: Tags<'a>,
    xml: bool,
    gives_all: bool,
    /// The open elements from the outermost `svg` or `math` inwards. Empty in plain HTML.
    open: Vec<Open<'a>>,
}

impl<'a> Iterator for Scanner<'a> {
    type Item = Element<'a>;

    #[inline]
    fn next(&mut self) -> Option<Element<'a>> {
        loop {
            if self.open.is_empty() && !self.gives_all {
                self.tags.skip_unwanted(may_matter);
            }
            self.tags.cdata = self.xml || self.open.last().is_some_and(|open| open.space != Space::Html);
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
    pub fn new(html: &'a [u8], xml: bool, gives_all: bool) -> Self {
        Self { tags: Tags::new(html), xml, gives_all, open: Vec::new() }
    }

    #[inline]
    fn start(&mut self, tag: Tag<'a>) -> Element<'a> {
        if self.open.is_empty() && tag.name == b"a" {
            return Element::Html(tag);
        }
        let name = Name::of(tag.name);
        if let Some(parent) = self.open.last().filter(|parent| !parent.holds_html) {
            if !leaves_foreign_content(&tag, name.get()) {
                let in_annotation = parent.name.eq_ignore_ascii_case(b"annotation-xml");
                return self.foreign(tag, if in_annotation && tag.is("svg") { Space::Svg } else { parent.space });
            }
            self.leave_foreign_content();
        }
        match name.get() {
            b"svg" => return self.foreign(tag, Space::Svg),
            b"math" => return self.foreign(tag, Space::Math),
            _ if self.xml && tag.self_closing => {}
            b"title" => return Element::Title(self.tags.raw_text(tag.name)),
            b"script" => self.tags.script(),
            b"style" => return Element::Style(self.tags.raw_text(tag.name)),
            b"textarea" | b"xmp" | b"iframe" | b"noembed" | b"noframes" => _ = self.tags.raw_text(tag.name),
            b"plaintext" => self.tags = Tags::new(&[]),
            name if !self.open.is_empty() && !is_void(name) => self.push(tag, Space::Html, true),
            _ => {}
        }
        Element::Html(tag)
    }

    fn foreign(&mut self, tag: Tag<'a>, space: Space) -> Element<'a> {
        let is_html = |kind: &[u8]| {
            kind.eq_ignore_ascii_case(b"text/html") || kind.eq_ignore_ascii_case(b"application/xhtml+xml")
        };
        let holds_html = match (space, Name::of(tag.name).get()) {
            (Space::Svg, b"foreignobject" | b"desc" | b"title") => true,
            (Space::Math, b"mi" | b"mo" | b"mn" | b"ms" | b"mtext") => true,
            (Space::Math, b"annotation-xml") => tag.get("encoding").is_some_and(is_html),
            _ => false,
        };
        if !tag.self_closing {
            self.push(tag, space, holds_html);
            if tag.is("style") {
                return Element::Style(self.tags.peek_text());
            }
        }
        Element::Foreign(tag)
    }

    fn push(&mut self, tag: Tag<'a>, space: Space, holds_html: bool) {
        if self.open.len() < MAX_FOREIGN_DEPTH {
            self.open.push(Open { name: tag.name, space, holds_html });
        }
    }

    fn end(&mut self, tag: Tag<'a>) {
        if let Some(at) = self.open.iter().rposition(|open| open.name.eq_ignore_ascii_case(tag.name)) {
            self.open.truncate(at);
        } else if may_hold_an_svg(Name::of(tag.name).get()) {
            self.leave_foreign_content();
        }
    }

    fn leave_foreign_content(&mut self) {
        while self.open.pop_if(|open| !open.holds_html).is_some() {}
    }
}

fn is_among(name: &[u8], names: &str) -> bool {
    names.as_bytes().split(|&byte| byte == b' ').any(|known| known == name)
}

fn leaves_foreign_content(tag: &Tag, name: &[u8]) -> bool {
    const NAMES: &str = "b big blockquote body br center code dd div dl dt em embed h1 h2 h3 h4 h5 h6 head hr i img li \
        listing menu meta nobr ol p pre ruby s small span strong strike sub sup table tt u ul var";
    is_among(name, NAMES) || (name == b"font" && ["color", "face", "size"].iter().any(|name| tag.get(name).is_some()))
}

/// The HTML elements outside are not tracked, so an end tag with one of these names is taken to
/// close such an element, and with it an `svg` that was left open.
fn may_hold_an_svg(name: &[u8]) -> bool {
    const NAMES: &str = "a article aside b br button dd div dt em figure footer h1 h2 h3 h4 h5 h6 header i label li main \
        nav ol p section span strong summary table td template th tr ul";
    is_among(name, NAMES)
}

fn is_void(name: &[u8]) -> bool {
    is_among(name, "area base br col embed frame hr image img input link meta param source track wbr")
}
