//! What a crawl wants to know of a page's markup.

use std::borrow::Cow;

use super::scanner::{Element, LowercaseName, Scanner};
use super::tags::Tag;
use super::values::{self, RobotsDirectives};
use super::{LinkKind, MAX_LINKS, Source, assets, css};
use crate::normalize::find_either;

/// What to look for, besides links to pages.
#[derive(Clone, Copy, Default)]
pub(crate) struct Wanted<'a> {
    /// The crawler's name, as `<meta name>` and robots directives address it.
    pub token: &'a str,
    pub assets: bool,
    /// Whether to tell the links with `rel=nofollow` from the others.
    pub nofollow: bool,
    /// What a check of links needs: the anchors, and whether the page asks for a password.
    pub anchors: bool,
}

/// The links and metadata of one page.
#[derive(Default)]
pub(crate) struct Markup<'a> {
    /// Every link in the order of the page, with its entities decoded.
    pub links: Vec<(Cow<'a, str>, LinkKind)>,
    /// The number of links beyond [`MAX_LINKS`].
    pub excess_links: u64,
    pub base: Option<Cow<'a, str>>,
    pub title: Option<String>,
    pub canonical: Option<Cow<'a, str>>,
    /// Where a `<meta http-equiv="refresh">` leads.
    pub refresh: Option<String>,
    pub robots: RobotsDirectives,
    /// A `script` that holds only data is none.
    pub has_script: bool,
    /// The names that a fragment can lead to.
    pub anchors: Vec<Cow<'a, str>>,
    pub asks_for_password: bool,
}

impl<'a> Markup<'a> {
    pub fn scan(source: &'a Source, wanted: Wanted) -> Self {
        let mut markup = Self { links: Vec::with_capacity(128), ..Self::default() };
        for element in Scanner::new(&source.bytes, source.xml, wanted.assets || wanted.anchors) {
            match element {
                Element::Html(tag) if tag.name == b"a" => {
                    markup.push(tag.href().map(|raw| text(source, raw)), link_kind(source, &tag, wanted))
                }
                Element::Html(tag) => markup.read_tag(source, tag, wanted),
                Element::Foreign(tag) if tag.is("a") => {
                    let href = attribute(source, &tag, "href").or_else(|| attribute(source, &tag, "xlink:href"));
                    markup.push(href, link_kind(source, &tag, wanted));
                }
                Element::Title(text) if markup.title.is_none() => {
                    markup.title = Some(values::title(&htmlize::unescape(source.decode(text))));
                }
                Element::Foreign(_) | Element::Title(_) | Element::Style(_) => {}
            }
            if wanted.assets {
                markup.read_assets(source, element);
            }
            if let (true, Element::Html(tag) | Element::Foreign(tag)) = (wanted.anchors, element) {
                markup.read_anchors(source, &tag);
            }
        }
        markup
    }

    pub fn has_page_links(&self) -> bool {
        self.links.iter().any(|(_, kind)| *kind != LinkKind::Asset)
    }

    fn read_anchors(&mut self, source: &Source, tag: &Tag<'a>) {
        for (name, value) in tag.attributes() {
            if name.eq_ignore_ascii_case(b"id") || (name.eq_ignore_ascii_case(b"name") && tag.is("a")) {
                self.anchors.push(text(source, value));
            } else if name.eq_ignore_ascii_case(b"type") && value.eq_ignore_ascii_case(b"password") {
                self.asks_for_password = true;
            }
        }
    }

    fn read_assets(&mut self, source: &Source, element: Element<'a>) {
        let mut found = |url| self.push(Some(url), LinkKind::Asset);
        match element {
            Element::Html(tag) => assets::each(&tag, true, |raw| text(source, raw), found),
            Element::Foreign(tag) => assets::each(&tag, false, |raw| text(source, raw), found),
            Element::Style(sheet) => {
                css::each_url(&source.decode(sheet), |url| found(url.to_owned().into()));
            }
            Element::Title(_) => {}
        }
    }

    #[inline]
    fn read_tag(&mut self, source: &Source, tag: Tag<'a>, wanted: Wanted) {
        let get = |name| attribute(source, &tag, name);
        let token = wanted.token;
        match LowercaseName::of(tag.name).get() {
            b"a" | b"area" => self.push(get("href"), link_kind(source, &tag, wanted)),
            b"frame" | b"iframe" => self.push(get("src").filter(|url| !url.trim_ascii().is_empty()), LinkKind::Page),
            b"script" if !self.has_script => self.has_script = get("type").is_none_or(|kind| !kind.contains("json")),
            b"base" if self.base.is_none() => self.base = get("href"),
            b"link" => {
                let rel = get("rel").unwrap_or_default();
                if self.canonical.is_none() && values::has_word(&rel, "canonical") {
                    self.canonical = get("href");
                }
                if values::has_word(&rel, "next") {
                    self.push(get("href"), link_kind(source, &tag, wanted));
                }
            }
            b"meta" => {
                let has = |name, value| get(name).is_some_and(|found| found.trim_ascii().eq_ignore_ascii_case(value));
                if has("name", "robots") || has("name", token) {
                    self.robots.add(&get("content").unwrap_or_default(), token);
                } else if self.refresh.is_none() && has("http-equiv", "refresh") {
                    self.refresh =
                        get("content").and_then(|content| values::refresh_target(&content).map(String::from));
                }
            }
            _ => {}
        }
    }

    #[inline]
    fn push(&mut self, url: Option<Cow<'a, str>>, kind: LinkKind) {
        let Some(url) = url else { return };
        if self.links.len() < MAX_LINKS {
            self.links.push((url, kind));
        } else {
            self.excess_links += 1;
        }
    }
}

#[inline]
fn link_kind(source: &Source, tag: &Tag, wanted: Wanted) -> LinkKind {
    let is_nofollow =
        wanted.nofollow && attribute(source, tag, "rel").is_some_and(|rel| values::has_word(&rel, "nofollow"));
    if is_nofollow { LinkKind::Nofollow } else { LinkKind::Page }
}

fn attribute<'a>(source: &Source, tag: &Tag<'a>, name: &str) -> Option<Cow<'a, str>> {
    tag.get(name).map(|raw| text(source, raw))
}

/// An attribute's value as text, with its entities decoded and any NUL replaced.
#[inline(always)]
fn text<'a>(source: &Source, raw: &'a [u8]) -> Cow<'a, str> {
    if find_either(raw, b'&', 0).is_some() {
        return htmlize::unescape_attribute(source.decode(raw).replace('\0', "\u{fffd}"));
    }
    source.decode(raw)
}
