//! The user's CSS selectors: `--link-selector`, `--content` and `--extract`.

use std::sync::atomic::{AtomicU64, Ordering};

use serde_json::{Map, Value};

use super::LinkKind;
use super::css_selector::Css;
use super::fields::{Field, FieldReading, parse_fields};
use super::tree::{Element, TooComplex, Tree};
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
    pub content: Vec<Element<'a>>,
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
        let root = tree.root();
        let mut reading = FieldReading { resolver, bytes_left: 0, is_cut: false };
        let mut fields = Map::new();
        for field in &self.fields {
            reading.bytes_left = if is_quick { QUICK_LIST_BYTES } else { bytes + MAX_LIST_EXCESS_BYTES };
            fields.insert(field.name.clone(), field.value_in(root, &mut reading));
        }
        if reading.is_cut && is_quick {
            return Err(TooComplex("has a long list of matches"));
        }
        let links = self.links.as_ref().map(|css| css.noting(links_within(&css.selector.outermost_matches_in(root))));
        let content = self.content.as_ref().map(|css| css.noting(css.selector.outermost_matches_in(root)));
        if self.pages.fetch_add(1, Ordering::Relaxed) + 1 == PAGES_BEFORE_WARNING {
            for flag in self.unmatched() {
                tracing::warn!("{flag} has matched nothing on the first {PAGES_BEFORE_WARNING} pages");
            }
        }
        Ok(Selected { links, content: content.unwrap_or_default(), fields, is_cut: reading.is_cut })
    }
}

/// The links in or on `parts`.
fn links_within(parts: &[Element]) -> Vec<(String, LinkKind)> {
    let links = parts.iter().flat_map(|part| part.elements()).filter_map(|element| {
        let kind = if has_rel(element, "nofollow") { LinkKind::Nofollow } else { LinkKind::Page };
        Some((link_of(element)?.to_owned(), kind))
    });
    links.collect()
}

fn has_rel(element: Element, word: &str) -> bool {
    element.attribute("rel").is_some_and(|rel| has_word(rel, word))
}

fn link_of(element: Element<'_>) -> Option<&str> {
    match element.name() {
        "a" => element.attribute_in_any_namespace("href"),
        _ if !element.is_html() => None,
        "area" => element.attribute("href"),
        "link" if has_rel(element, "next") => element.attribute("href"),
        "frame" | "iframe" => element.attribute("src").filter(|url| !url.trim_ascii().is_empty()),
        _ => None,
    }
}

/// The links that scraper finds, to test the scanner against.
#[cfg(any(test, fuzzing))]
pub(crate) fn reference_links(source: &super::Source) -> Option<Vec<String>> {
    let tree = super::tree::reference::tree(&source.text());
    let links = links_within(&[tree.root()]).into_iter().map(|(href, _)| href);
    tree.limit_passed.is_none().then(|| links.collect())
}
