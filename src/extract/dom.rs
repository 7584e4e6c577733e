//! CSS selectors, on scraper's tree.
//!
//! Building that tree takes time quadratic in the nesting, so the page is fed in pieces and given
//! up as soon as it passes a limit.

use std::cell::Cell;
use std::time::{Duration, Instant};

use html5ever::tendril::TendrilSink;
use html5ever::tree_builder::{Tracer, TreeBuilderOpts, TreeSink};
use scraper::{ElementRef, Html, HtmlTreeSink, Selector};
use serde_json::{Map, Value};

use super::values::has_word;
use super::{LinkKind, Source, text};
use crate::{Error, Settings};

const PIECE_BYTES: usize = 2048;
/// Browsers stop nesting at 512 elements. Formatting elements count twice here.
const MAX_OPEN_ELEMENTS: usize = 1024;
const MAX_NODES: usize = 2_000_000;
/// A time limit for what the limits on nesting and nodes miss, such as a tag with a million attributes.
const MAX_PARSE_TIME: Duration = Duration::from_secs(10);
/// The limits for a first try, which many pages may make at once.
const QUICK_NODES: usize = 100_000;
const QUICK_TIME: Duration = Duration::from_millis(100);
const QUICK_LIST_BYTES: usize = 1 << 20;
/// A field that lists every match may be this much longer than its page. Only matches that lie in each other, and so
/// repeat their text, can come to that.
const MAX_LIST_EXCESS_BYTES: usize = 16 << 20;

#[derive(Debug, thiserror::Error)]
#[error("CSS selectors were not applied: the page {0}")]
pub(crate) struct TooComplex(&'static str);

/// The user's `--link-selector`, `--content` and `--extract`.
pub(crate) struct Selectors {
    links: Option<Selector>,
    content: Option<Selector>,
    fields: Vec<ExtractField>,
}

/// One `--extract` setting.
struct ExtractField {
    name: String,
    selector: Selector,
    attribute: Option<String>,
    /// Whether the value is a list of every match (`NAME[]=CSS`), and not the first match.
    lists_all: bool,
}

/// What the selectors found on one page.
pub(crate) struct Selected {
    /// `None` without a link selector.
    pub links: Option<Vec<(String, LinkKind)>>,
    /// The markup of the elements that `--content` matches, if any do.
    pub content: Option<String>,
    pub fields: Map<String, Value>,
    /// Whether a list among the fields has only its first matches.
    pub is_cut: bool,
}

fn compile(setting: &'static str, css: &str) -> Result<Selector, Error> {
    Selector::parse(css)
        .map_err(|_| Error::setting(setting, format!("`{css}` is not a CSS selector; write one such as `main .next`")))
}

impl ExtractField {
    fn new(spec: &str) -> Result<Self, Error> {
        let is_name = |name: &str| {
            !name.is_empty() && name.chars().all(|letter| letter.is_alphanumeric() || "-_:".contains(letter))
        };
        let malformed =
            || Error::setting("extract", format!("`{spec}` is not NAME=CSS, NAME=CSS@attribute or NAME[]=CSS"));
        let (name, mut css) = spec.split_once('=').ok_or_else(malformed)?;
        let name = name.trim();
        let lists_all = name.ends_with("[]");
        let name = name.strip_suffix("[]").unwrap_or(name);
        if !is_name(name) {
            return Err(malformed());
        }
        let mut attribute = None;
        if let Some((before, after)) = css.trim().rsplit_once('@')
            && is_name(after)
        {
            css = before;
            attribute = Some(after.to_owned());
        }
        Ok(Self { name: name.to_owned(), selector: compile("extract", css)?, attribute, lists_all })
    }

    /// The chosen attribute of a matching element, or else its text.
    fn text_of(&self, element: ElementRef) -> Option<String> {
        let Some(wanted) = &self.attribute else { return Some(text::rendered(element)) };
        let (_, value) = element.value().attrs().find(|(name, _)| name.eq_ignore_ascii_case(wanted))?;
        Some(value.to_owned())
    }

    /// Also tells whether the value is a list that was cut at `max_list_bytes`.
    fn value(&self, page: &Html, max_list_bytes: usize) -> (Value, bool) {
        // `Html::select` goes in the order of creation, which misplaced markup makes differ from the tree's.
        // `ElementRef::select` goes in the tree's order, but leaves out the root itself.
        let root = page.root_element();
        let matching_root = std::iter::once(root).filter(|root| self.selector.matches(root));
        let matches = matching_root.chain(root.select(&self.selector));
        let mut texts = matches.filter_map(|element| self.text_of(element));
        if !self.lists_all {
            return (texts.next().into(), false);
        }
        let mut list = Vec::new();
        let mut bytes = 0;
        for text in texts {
            // In JSON, each text also has two quotes and a comma.
            bytes += text.len() + 3;
            if bytes > max_list_bytes {
                return (Value::Array(list), true);
            }
            list.push(Value::String(text));
        }
        (Value::Array(list), false)
    }
}

impl Selectors {
    /// `None` if the settings have no selector. No field may have a name among `taken`.
    pub fn new(settings: &Settings, taken: &[&str]) -> Result<Option<Self>, Error> {
        let links = match &settings.link_selector {
            Some(css) => Some(compile("link-selector", css)?),
            None => None,
        };
        let content = match &settings.content {
            Some(css) => Some(compile("content", css)?),
            None => None,
        };
        let mut fields: Vec<ExtractField> = Vec::new();
        for spec in &settings.extract {
            let field = ExtractField::new(spec)?;
            if taken.contains(&field.name.as_str()) || fields.iter().any(|other| other.name == field.name) {
                return Err(Error::setting(
                    "extract",
                    format!("records already have a field `{}`; choose another name", field.name),
                ));
            }
            fields.push(field);
        }
        if links.is_none() && content.is_none() && fields.is_empty() {
            return Ok(None);
        }
        Ok(Some(Self { links, content, fields }))
    }

    pub fn selects_links(&self) -> bool {
        self.links.is_some()
    }

    /// The fields of a page that the selectors were not applied to.
    pub fn null_fields(&self) -> Map<String, Value> {
        self.fields.iter().map(|field| (field.name.clone(), Value::Null)).collect()
    }

    /// Parses the page and applies the selectors. With `is_quick` the limits are much lower, for a first try.
    pub fn apply(&self, source: &Source, is_quick: bool) -> Result<Selected, TooComplex> {
        let html = source.decode(&source.bytes);
        let page = parse(&html, is_quick)?;
        let max_list_bytes = if is_quick { QUICK_LIST_BYTES } else { html.len() + MAX_LIST_EXCESS_BYTES };
        let mut fields = Map::new();
        let mut is_cut = false;
        for field in &self.fields {
            let (value, is_field_cut) = field.value(&page, max_list_bytes);
            fields.insert(field.name.clone(), value);
            is_cut |= is_field_cut;
        }
        if is_cut && is_quick {
            return Err(TooComplex("has a long list of matches"));
        }
        Ok(Selected {
            links: self.links.as_ref().map(|selector| links_within(&page, selector)),
            content: self.content.as_ref().and_then(|selector| markup_of(&page, selector)),
            fields,
            is_cut,
        })
    }
}

/// The markup of the elements that match, without repeating those that lie in others.
fn markup_of(page: &Html, selector: &Selector) -> Option<String> {
    let mut markup = String::new();
    let mut to_visit = vec![page.root_element()];
    while let Some(element) = to_visit.pop() {
        if selector.matches(&element) {
            markup.extend([&element.html(), "\n"]);
        } else {
            to_visit.extend(element.children().rev().filter_map(ElementRef::wrap));
        }
    }
    if markup.is_empty() { None } else { Some(markup) }
}

/// The links in or on the elements that match, each once, however the matches nest.
fn links_within(page: &Html, selector: &Selector) -> Vec<(String, LinkKind)> {
    let mut inside: foldhash::HashSet<_> = page.select(selector).map(|element| element.id()).collect();
    let mut links = Vec::new();
    for node in page.tree.root().descendants() {
        if inside.contains(&node.id()) || node.parent().is_some_and(|parent| inside.contains(&parent.id())) {
            inside.insert(node.id());
            if let Some(element) = node.value().as_element()
                && let Some(href) = link_of(element)
            {
                let kind = if has_rel(element, "nofollow") { LinkKind::Nofollow } else { LinkKind::Page };
                links.push((href.to_owned(), kind));
            }
        }
    }
    links
}

fn has_rel(element: &scraper::node::Element, word: &str) -> bool {
    element.attr("rel").is_some_and(|rel| has_word(rel, word))
}

fn link_of(element: &scraper::node::Element) -> Option<&str> {
    let is_html = element.name.ns == html5ever::ns!(html);
    let xlink = || element.attrs.iter().find(|(name, _)| &name.local == "href").map(|(_, value)| &**value);
    match element.name() {
        "a" => element.attr("href").or_else(xlink),
        "area" if is_html => element.attr("href"),
        "link" if is_html && has_rel(element, "next") => element.attr("href"),
        "frame" | "iframe" if is_html => element.attr("src").filter(|url| !url.trim_ascii().is_empty()),
        _ => None,
    }
}

struct OpenElementCounter(Cell<usize>);

impl Tracer for OpenElementCounter {
    type Handle = <HtmlTreeSink as TreeSink>::Handle;

    fn trace_handle(&self, _: &Self::Handle) {
        self.0.set(self.0.get() + 1);
    }
}

fn parse(mut text: &str, is_quick: bool) -> Result<Html, TooComplex> {
    // No script runs here, so what stands in `noscript` is markup.
    let tree_builder = TreeBuilderOpts { scripting_enabled: false, ..Default::default() };
    let options = html5ever::ParseOpts { tree_builder, ..Default::default() };
    let mut parser = html5ever::parse_document(HtmlTreeSink::new(Html::new_document()), options);
    let max_nodes = if is_quick { QUICK_NODES } else { MAX_NODES };
    let max_time = if is_quick { QUICK_TIME } else { MAX_PARSE_TIME };
    let started = Instant::now();
    while !text.is_empty() {
        let (piece, rest) = text.split_at(text.floor_char_boundary(PIECE_BYTES));
        text = rest;
        parser.process(piece.into());
        let open = OpenElementCounter(Cell::new(0));
        parser.tokenizer.sink.trace_handles(&open);
        if open.0.get() > MAX_OPEN_ELEMENTS {
            return Err(TooComplex("is nested too deeply"));
        } else if parser.tokenizer.sink.sink.0.borrow().tree.nodes().len() > max_nodes {
            return Err(TooComplex("has more than 2 million nodes"));
        } else if started.elapsed() > max_time {
            return Err(TooComplex("took more than 10s to parse"));
        }
    }
    Ok(parser.finish())
}

/// The links that scraper finds, to test the scanner against.
#[cfg(any(test, fuzzing))]
pub(crate) fn reference_links(source: &Source) -> Option<Vec<String>> {
    let page = parse(&source.decode(&source.bytes), false).ok()?;
    let links = links_within(&page, &Selector::parse("html").ok()?);
    Some(links.into_iter().map(|(href, _)| href).collect())
}
