//! From elements to Markdown.

use foldhash::HashSet;

use super::blocks::Blocks;
use super::code::{is_line_numbers, language_of, text_of_code};
use super::inline::{Inline, Look, Style};
use super::table::{Grid, cells_of, holds_data, rows_of};
use crate::extract::text::{is_boundary, rendered};
use crate::extract::tree::{Child, Element, ElementId};
use crate::extract::values::srcset_urls;

/// Writing stops after about this much. Links can make a text far longer than its page.
pub(super) const MAX_BYTES: usize = 16 << 20;
/// An element that lies deeper gives only its words, since each level takes room on the stack.
const MAX_DEPTH: usize = 200;
const MAX_ITEM_NUMBER: u32 = 999_999_999;

/// Gives the whole URL for one that a page has, unless it is none to link to.
pub(super) type WholeUrl<'a> = &'a dyn Fn(&str) -> Option<String>;

/// What the words go into.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Paragraph,
    /// These two can hold no blocks.
    Heading,
    Cell,
}

pub(super) struct Writer<'a> {
    left_out: &'a HashSet<ElementId>,
    /// `None` if links and images are left out.
    whole_url: Option<WholeUrl<'a>>,
    blocks: Blocks,
    inline: Inline,
    place: Place,
    depth: usize,
    /// About how much has been written beyond the page's own words.
    added_bytes: usize,
}

fn is_in_quote(element: Element) -> bool {
    element.ancestors().take(2).any(|outer| outer.name() == "blockquote")
}

impl<'a> Writer<'a> {
    pub fn new(left_out: &'a HashSet<ElementId>, whole_url: Option<WholeUrl<'a>>) -> Self {
        let (blocks, inline) = Default::default();
        Self { left_out, whole_url, blocks, inline, place: Place::Paragraph, depth: 0, added_bytes: 0 }
    }

    pub fn add_part(&mut self, element: Element) {
        self.add_element(element, &Look::default());
        self.end_block();
    }

    pub fn is_full(&self) -> bool {
        self.added_bytes.max(self.blocks.markdown.len()) > MAX_BYTES
    }

    pub fn finish(self) -> String {
        self.blocks.markdown
    }

    fn end_block(&mut self) {
        match self.place {
            Place::Paragraph if self.inline.is_empty() => self.inline.clear(),
            Place::Paragraph => self.blocks.add_paragraph(&self.inline.take_markdown()),
            Place::Heading => self.inline.add_space(),
            Place::Cell => self.inline.add_line_break(),
        }
    }

    fn is_wanted(&self, element: Element) -> bool {
        !self.left_out.contains(&element.id()) && !self.is_full()
    }

    fn add_children(&mut self, element: Element, look: &Look) {
        if self.depth >= MAX_DEPTH {
            return self.add_text(&rendered(element), look);
        }
        self.depth += 1;
        for child in element.children() {
            match child {
                Child::Text(text) => self.add_text(text, look),
                Child::Element(child) if self.is_wanted(child) => self.add_element(child, look),
                Child::Element(_) | Child::Comment => {}
            }
        }
        self.depth -= 1;
    }

    fn add_text(&mut self, text: &str, look: &Look) {
        // A link is written again in each block that it has.
        self.added_bytes += look.link.as_ref().map_or(0, |url| url.len());
        self.inline.add_text(text, look);
    }

    fn add_element(&mut self, element: Element, look: &Look) {
        let name = element.name();
        let holds_blocks = self.place == Place::Paragraph;
        match name {
            "a" => self.add_link(element, look),
            "img" => self.add_image(element, look),
            // Two line breaks are how many pages begin a paragraph.
            "br" if self.inline.ends_in_line_break() || !holds_blocks => self.end_block(),
            "br" => self.inline.add_line_break(),
            "b" | "strong" if self.place != Place::Heading => self.add_children(element, &look.with(Style::Bold)),
            "i" | "em" => self.add_children(element, &look.with(Style::Italic)),
            "s" | "del" | "strike" => self.add_children(element, &look.with(Style::Struck)),
            "sup" => self.add_children(element, &look.with(Style::Superscript)),
            "sub" => self.add_children(element, &look.with(Style::Subscript)),
            "code" | "kbd" | "samp" | "tt" => self.add_children(element, &Look { is_code: true, ..look.clone() }),
            "math" => self.add_formula(element, look),
            // Style sheets set these apart.
            "button" | "label" => {
                self.inline.add_space();
                self.add_children(element, look);
                self.inline.add_space();
            }
            "cite" if is_in_quote(element) => {
                self.add_children(element, look);
                self.inline.add_space();
            }
            "td" | "div" | "pre" | "span" if is_line_numbers(element) => {}
            _ if !is_boundary(element) => self.add_children(element, look),
            _ => {
                self.end_block();
                if holds_blocks {
                    self.add_block(element, look)
                } else {
                    self.add_children(element, look)
                }
                self.end_block();
            }
        }
    }

    fn add_block(&mut self, element: Element, look: &Look) {
        match element.name() {
            name @ ("h1" | "h2" | "h3" | "h4" | "h5" | "h6") => {
                let words = self.words_of(element, Place::Heading, look);
                if !words.is_empty() {
                    self.blocks.add_heading(usize::from(name.as_bytes()[1] - b'0'), &words);
                }
            }
            "pre" | "listing" | "xmp" | "plaintext" => {
                let code = text_of_code(element);
                if !code.is_empty() {
                    self.blocks.add_code(language_of(element), &code);
                }
            }
            "blockquote" => {
                self.blocks.begin_quote();
                self.add_children(element, look);
                self.end_block();
                self.blocks.end_container();
            }
            "ul" | "ol" | "menu" if self.depth < MAX_DEPTH => self.add_list(element, look),
            "table" if holds_data(element) => self.add_table(element, look),
            "dt" => self.add_children(element, &look.with(Style::Bold)),
            _ => self.add_children(element, look),
        }
    }

    /// The Markdown of a heading or a cell.
    fn words_of(&mut self, element: Element, place: Place, look: &Look) -> String {
        self.place = place;
        self.add_children(element, look);
        self.place = Place::Paragraph;
        self.inline.take_markdown()
    }

    fn add_list(&mut self, list: Element, look: &Look) {
        let number_in = |element: Element, name| element.attribute(name)?.trim().parse::<u32>().ok();
        let mut number = (list.name() == "ol").then(|| number_in(list, "start").unwrap_or(1));
        let mut follows_item = false;
        self.depth += 1;
        for child in list.children() {
            if let Child::Text(text) = child {
                self.add_text(text, look);
            }
            let Some(child) = child.element().filter(|&child| self.is_wanted(child)) else { continue };
            if child.name() != "li" {
                self.add_element(child, look);
                follows_item = false;
                continue;
            }
            follows_item &= self.inline.is_empty();
            self.end_block();
            number = number.map(|number| number_in(child, "value").unwrap_or(number).min(MAX_ITEM_NUMBER));
            let bytes_before = self.blocks.markdown.len();
            self.blocks.begin_item(number, follows_item);
            self.add_children(child, look);
            self.end_block();
            self.blocks.end_container();
            follows_item |= self.blocks.markdown.len() > bytes_before;
            number = number.map(|number| number + 1);
        }
        self.depth -= 1;
    }

    fn add_table(&mut self, table: Element, look: &Look) {
        for caption in table.child_elements().filter(|child| child.name() == "caption") {
            self.add_element(caption, look);
        }
        let mut grid = Grid::default();
        for row in rows_of(table) {
            if !self.is_wanted(row) {
                continue;
            }
            let mut cells = Vec::new();
            for cell in cells_of(row) {
                let text = if self.is_wanted(cell) { self.words_of(cell, Place::Cell, look) } else { String::new() };
                cells.push((cell, text));
            }
            self.added_bytes += grid.add_row(cells);
        }
        self.blocks.add_lines(grid.into_lines().iter().map(String::as_str));
    }

    fn add_link(&mut self, element: Element, look: &Look) {
        let href = element.attribute("href");
        // A heading often links to itself.
        let href = href.filter(|href| !href.starts_with('#') || (href.len() > 1 && self.place != Place::Heading));
        match self.whole_url.zip(href).and_then(|(whole_url, href)| whole_url(href)) {
            Some(url) => {
                self.added_bytes += url.len();
                self.add_children(element, &Look { link: Some(url.into()), ..look.clone() });
            }
            None => self.add_children(element, look),
        }
    }

    fn add_image(&mut self, image: Element, look: &Look) {
        let value = |name| image.attribute(name).filter(|value| !value.trim().is_empty());
        let is_pixel = ["width", "height"].into_iter().any(|size| matches!(value(size), Some("0" | "1" | "2")));
        let Some(whole_url) = self.whole_url.filter(|_| !is_pixel) else { return };
        // An image that is loaded late has a placeholder as its `src`.
        let sources = ["data-src", "data-lazy-src", "data-original", "src"].into_iter().filter_map(value);
        let in_sets = ["srcset", "data-srcset"].into_iter().filter_map(value).flat_map(|set| srcset_urls(set).take(1));
        if let Some(url) = sources.chain(in_sets).find_map(whole_url) {
            self.added_bytes += url.len() + look.link.as_ref().map_or(0, |url| url.len());
            self.inline.add_image(value("alt").unwrap_or_default(), url, look);
        }
    }

    /// MathML's words alone would run together, so a formula is given in TeX where the page has that.
    fn add_formula(&mut self, math: Element, look: &Look) {
        let annotation = math.elements().find(|inner| inner.name() == "annotation");
        match math.attribute("alttext").or_else(|| annotation?.texts().next()) {
            Some(tex) => self.add_text(tex, &Look { is_code: true, ..look.clone() }),
            None => math.texts().for_each(|text| self.add_text(&format!(" {text} "), look)),
        }
    }
}
