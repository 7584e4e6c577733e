//! What a crawl wants to know of a page's markup.

use std::borrow::Cow;

use super::scanner::{Element, Name, Scanner};
use super::search::find;
use super::tags::Tag;
use super::values::{self, RobotsDirectives};
use super::{LinkKind, Source};

/// Further links on a page are only counted.
const MAX_LINKS: usize = 2_000_000;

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
}

impl<'a> Markup<'a> {
    /// Reads `source` for the crawler named `token`.
    pub fn scan(source: &'a Source, token: &str, assets: bool) -> Self {
        let mut markup = Self { links: Vec::with_capacity(128), ..Self::default() };
        for element in Scanner::new(&source.bytes, source.xml) {
            match element {
                Element::Html(tag) if tag.name == b"a" => {
                    markup.push(tag.href().map(|raw| text(source, raw)), LinkKind::Page)
                }
                Element::Html(tag) => markup.read(source, tag, token, assets),
                Element::Foreign(tag) if tag.is("a") => {
                    let href = attribute(source, &tag, "href").or_else(|| attribute(source, &tag, "xlink:href"));
                    markup.push(href, LinkKind::Page);
                }
                Element::Title(text) if markup.title.is_none() => {
                    markup.title = Some(values::title(&htmlize::unescape(source.decode(text))));
                }
                Element::Foreign(_) | Element::Title(_) => {}
            }
        }
        markup
    }

    #[inline]
    fn read(&mut self, source: &Source, tag: Tag<'a>, token: &str, assets: bool) {
        let get = |name| attribute(source, &tag, name);
        let src = || get("src").filter(|url| !url.trim_ascii().is_empty());
        match Name::of(&tag).get() {
            b"a" | b"area" => self.push(get("href"), LinkKind::Page),
            b"frame" | b"iframe" => self.push(src(), LinkKind::Page),
            b"base" if self.base.is_none() => self.base = get("href"),
            b"link" => {
                let rel = get("rel").unwrap_or_default();
                let is = |kind| rel.split_ascii_whitespace().any(|word| word.eq_ignore_ascii_case(kind));
                if self.canonical.is_none() && is("canonical") {
                    self.canonical = get("href");
                } else if assets && (is("stylesheet") || is("icon") || is("modulepreload")) {
                    self.push(get("href"), LinkKind::Asset);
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
            b"script" if assets => self.push(src(), LinkKind::Asset),
            name @ (b"img" | b"source") if assets => {
                self.push(src().filter(|_| name == b"img"), LinkKind::Asset);
                let set = get("srcset").unwrap_or_default();
                for url in values::srcset_urls(&set) {
                    self.push(Some(url.to_owned().into()), LinkKind::Asset);
                }
            }
            _ => {}
        }
    }

    fn push(&mut self, url: Option<Cow<'a, str>>, kind: LinkKind) {
        match url {
            Some(url) if self.links.len() < MAX_LINKS => self.links.push((url, kind)),
            Some(_) => self.excess_links += 1,
            None => {}
        }
    }
}

fn attribute<'a>(source: &Source, tag: &Tag<'a>, name: &str) -> Option<Cow<'a, str>> {
    tag.get(name).map(|raw| text(source, raw))
}

/// An attribute's value as text.
#[inline(always)]
fn text<'a>(source: &Source, raw: &'a [u8]) -> Cow<'a, str> {
    if find(raw, 0, b'&', 0).is_some() {
        return htmlize::unescape_attribute(source.decode(raw).replace('\0', "\u{fffd}"));
    }
    source.decode(raw)
}
