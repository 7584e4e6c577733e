//! The user's CSS selectors: `--link-selector`, `--content` and `--extract`.

use std::sync::atomic::{AtomicU64, Ordering};

use scraper::{ElementRef, Html, Selector};
use serde_json::{Map, Value};

use super::LinkKind;
use super::css_selector::Css;
use super::fields::{Field, FieldReading, parse_fields};
use super::tree::{TooComplex, Tree};
use super::values::has_word;
use crate::normalize::Resolver;
use crate::{Error, Settings};

/// The limit for a list in a first try, which many pages may make at once.
const QUICK_LIST_BYTES: usize = 1 << 20;
/// A field that lists every match may be this much longer than its page.
const MAX_LIST_EXCESS_BYTES: usize = 16 << 20;
/// After this many pages, a selector that has matched nothing may have a mistake in it.
const PAGES_BEFORE_WARNING: u64 = 20;

pub(crate) struct Selectors {
    links: Option<Css>,
    content: Option<Css>,
    fields: Vec<Field>,
    /// How many pages they have been applied to.
    pages: AtomicU64,
}

/// What the selectors found on one page.
pub(crate) struct Selected<'a> {
    /// `None` without a link selector.
    pub links: Option<Vec<(String, LinkKind)>>,
    /// The elements that `--content` matches, without those that lie in others.
    pub content: Vec<ElementRef<'a>>,
    pub fields: Map<String, Value>,
    /// Whether a list among the fields has only its first matches.
    pub is_cut: bool,
}

impl Selectors {
    /// `None` if the settings have no selector. No field may have a name among `taken`.
    pub fn new(settings: &Settings, taken: &[&str]) -> Result<Option<Self>, Error> {
        let compile = |setting, css: &Option<String>| css.as_ref().map(|css| Css::new(setting, css, css)).transpose();
        let links = compile("link-selector", &settings.link_selector)?;
        let content = compile("content", &settings.content)?;
        let fields = parse_fields(&settings.extract, taken)?;
        if links.is_none() && content.is_none() && fields.is_empty() {
            return Ok(None);
        }
        Ok(Some(Self { links, content, fields, pages: AtomicU64::new(0) }))
    }

    pub fn selects_links(&self) -> bool {
        self.links.is_some()
    }

    /// The fields of a page that the selectors were not applied to.
    pub fn null_fields(&self) -> Map<String, Value> {
        self.fields.iter().map(|field| (field.name.clone(), Value::Null)).collect()
    }

    /// The settings whose selectors have matched nothing, as they would be typed. It is empty before the first page.
    pub fn unmatched(&self) -> Vec<String> {
        let all = self.links.iter().chain(&self.content).chain(self.fields.iter().flat_map(Field::selectors));
        let has_had_page = self.pages.load(Ordering::Relaxed) > 0;
        all.filter(|css| has_had_page && !css.has_matched()).map(|css| css.flag.clone()).collect()
    }

    /// As much of the page's tree as they need. With `is_quick` the limits are much lower, for a first try.
    pub fn parse(&self, text: &str, is_quick: bool) -> Tree {
        if self.links.is_some() || self.content.is_some() || !self.fields.iter().all(Field::takes_first_match) {
            return Tree::parse(text, is_quick);
        }
        let has_all_fields = |start: &Html, open: &_| {
            let root = start.tree.root().children().find_map(ElementRef::wrap);
            root.is_some_and(|root| self.fields.iter().all(|field| field.is_settled_in(root, open)))
        };
        Tree::parse_start(text, is_quick, Some(&has_all_fields))
    }

    /// `bytes` is the length of the page. With `is_quick` the limits are much lower, for a first try.
    pub fn apply<'a>(
        &self,
        tree: &'a Tree,
        bytes: usize,
        resolver: &Resolver,
        is_quick: bool,
    ) -> Result<Selected<'a>, TooComplex> {
        if let Some(limit) = tree.limit_passed {
            return Err(limit);
        }
        let page = &tree.html;
        let mut reading = FieldReading { resolver, bytes_left: 0, is_cut: false };
        let mut fields = Map::new();
        for field in &self.fields {
            reading.bytes_left = if is_quick { QUICK_LIST_BYTES } else { bytes + MAX_LIST_EXCESS_BYTES };
            fields.insert(field.name.clone(), field.value_in(page.root_element(), &mut reading));
        }
        if reading.is_cut && is_quick {
            return Err(TooComplex("has a long list of matches"));
        }
        let links = self.links.as_ref().map(|css| css.noting(links_within(page, &css.selector)));
        let content = self.content.as_ref().map(|css| css.noting(outermost_matches(page, &css.selector)));
        if self.pages.fetch_add(1, Ordering::Relaxed) + 1 == PAGES_BEFORE_WARNING {
            for flag in self.unmatched() {
                tracing::warn!("{flag} has matched nothing on the first {PAGES_BEFORE_WARNING} pages");
            }
        }
        Ok(Selected { links, content: content.unwrap_or_default(), fields, is_cut: reading.is_cut })
    }
}

fn outermost_matches<'a>(page: &'a Html, selector: &Selector) -> Vec<ElementRef<'a>> {
    let mut matches = Vec::new();
    let mut to_visit = vec![page.root_element()];
    while let Some(element) = to_visit.pop() {
        if selector.matches(&element) {
            matches.push(element);
        } else {
            to_visit.extend(element.children().rev().filter_map(ElementRef::wrap));
        }
    }
    matches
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

/// The links that scraper finds, to test the scanner against.
#[cfg(any(test, fuzzing))]
pub(crate) fn reference_links(source: &super::Source) -> Option<Vec<String>> {
    let text = source.text();
    if Tree::parse(&text, false).limit_passed.is_some() {
        return None;
    }
    let links = links_within(&super::tree::reference_tree(&text), &Selector::parse("html").ok()?);
    Some(links.into_iter().map(|(href, _)| href).collect())
}

/// Checks that the start of the page `text` gives each of some fields as its whole tree does. Tells how many of them
/// needed only a start.
#[cfg(any(test, fuzzing))]
pub(crate) fn assert_start_gives_same_fields(text: &str) -> usize {
    let resolver = Resolver::new("http://a.test/".parse().expect("it is a URL"), encoding_rs::UTF_8);
    let whole = Tree::parse(text, false);
    let selectors = [
        "title",
        "h1",
        "p",
        "div",
        "form",
        "a@href",
        "div > a",
        "b p",
        "p + *",
        "body > *",
        "html@lang",
        "p:last-child",
    ];
    let needs_only_start = |css: &&str| {
        let settings = Settings { extract: vec![format!("field={css}")], ..Settings::default() };
        let selectors = Selectors::new(&settings, &[]).ok().flatten().expect("it is a selector");
        let fields = |tree| selectors.apply(tree, text.len(), &resolver, false).map(|it| it.fields).ok();
        let start = selectors.parse(text, false);
        assert!(whole.limit_passed.is_some() || fields(&start) == fields(&whole), "{css} in {text:?}");
        start.html.tree.nodes().len() < whole.html.tree.nodes().len()
    };
    selectors.into_iter().filter(needs_only_start).count()
}

#[test]
fn the_start_of_a_page_serves_only_if_the_rest_cannot_change_its_fields() {
    let page = |start: &str, rest: &str| format!("{start}<!--{}--><hr>{rest}", " ".repeat(4096));
    assert_eq!(assert_start_gives_same_fields(&page("<title>a</title><h1>b</h1><p>c</p><p>d</p>", "<p>e")), 5);
    for (start, rest) in [
        ("<h1>Open", " still</h1>"),
        ("<table><tr><td><h1>In</h1></td></tr>", "<h1>Before</h1>"),
        ("<b><div><a href=1>Moved</a><p>too</p>", "</b>"),
        ("<form><div>Open</form>", " still"),
        ("<p>a</p>", "<HTML lang=en>"),
        ("<div></div>", "<frameset>"),
        ("<template id=\"P:1\"></template><h1>Later</h1>", "<div hidden id=\"S:1\"><h1>First</h1></div>"),
    ] {
        assert_start_gives_same_fields(&page(start, rest));
    }
}
