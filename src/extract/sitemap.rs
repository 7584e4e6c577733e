//! Sitemaps (sitemaps.org): XML lists of pages, XML indexes of further sitemaps, RSS and Atom feeds, and plain text.

use std::sync::LazyLock;

use quick_xml::Reader;
use quick_xml::events::{BytesStart, Event};
use regex::Regex;

use super::MAX_LINKS;
use super::charset::of_xml;
use super::dates::{Period, parse_period};

/// The most that the protocol allows a sitemap, once it is decompressed.
pub(crate) const MAX_BYTES: usize = 50 << 20;

/// The start of a sitemap's root element, or of a page. Anything before it is a script's stray output.
static ROOT: LazyLock<Regex> = LazyLock::new(|| {
    let page = r"(?i:<(?:!doctype\s+html|html|head|body))";
    Regex::new(&format!(r"(?-u)(?:{page}|<(?:\w+:)?(?<root>urlset|sitemapindex|rss|RDF|feed))[\s>/]"))
        .expect("it is valid")
});

/// The URLs of a sitemap, as far as it can be read.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Sitemap {
    /// Whether the URLs are sitemaps themselves.
    pub is_index: bool,
    pub urls: Vec<String>,
    /// When some of them are said to have changed, each by its place in `urls`.
    pub dates: Vec<(usize, Period)>,
    /// Whether the sitemap ends before its root element does, or has too many URLs.
    pub is_cut: bool,
    /// Why the rest cannot be read.
    pub error: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum XmlFormat {
    Sitemap,
    Rss,
    Atom,
}

/// Reads a sitemap of any kind, or gives `None` if `bytes` is not one.
pub(crate) fn parse(bytes: &[u8]) -> Option<Sitemap> {
    let (text, ..) = of_xml(bytes).decode(bytes);
    let Some(found) = ROOT.captures(&text) else { return parse_text(&text) };
    let root = found.name("root")?.as_str();
    let format = match root {
        "rss" | "RDF" => XmlFormat::Rss,
        "feed" => XmlFormat::Atom,
        _ => XmlFormat::Sitemap,
    };
    Some(Sitemap { is_index: root == "sitemapindex", ..parse_xml(&text[found.get_match().start()..], format) })
}

fn parse_text(text: &str) -> Option<Sitemap> {
    if text.contains("</") || text.trim_start().starts_with('<') {
        return None;
    }
    let is_url = |line: &&str| line.get(..4).is_some_and(|start| start.eq_ignore_ascii_case("http"));
    let mut lines = text.split(['\r', '\n']).map(str::trim).filter(is_url);
    let urls: Vec<_> = lines.by_ref().take(MAX_LINKS).map(String::from).collect();
    if urls.is_empty() {
        return None;
    }
    Some(Sitemap { urls, is_cut: lines.next().is_some(), ..Sitemap::default() })
}

/// The page that an Atom entry's `link` names, unless it names something else about the entry.
fn atom_link(tag: &BytesStart) -> Option<String> {
    if attribute(tag, "rel").is_some_and(|rel| rel != "alternate") {
        return None;
    }
    attribute(tag, "href")
}

fn attribute(tag: &BytesStart, name: &str) -> Option<String> {
    let Ok(Some(attribute)) = tag.try_get_attribute(name) else { return None };
    Some(htmlize::unescape_attribute(attribute.value).into_owned())
}

/// Collects the URLs from the events of an XML sitemap or feed.
struct UrlCollector {
    format: XmlFormat,
    urls: Vec<String>,
    /// The depth of the innermost open element. That of the root is 1.
    depth: usize,
    /// The depth of a feed's open `item` or `entry`.
    item_depth: Option<usize>,
    /// The text so far of an open element that holds a URL.
    location: Option<String>,
    dates: DateCollector,
}

/// Finds the date of each entry, which may come before its URL or after it.
#[derive(Default)]
struct DateCollector {
    found: Vec<(usize, Period)>,
    /// The text so far of an open element that holds a date.
    text: Option<String>,
    /// The place of the open entry's URL, and its latest date.
    place: usize,
    latest: Option<Period>,
}

impl DateCollector {
    fn end_element(&mut self) {
        self.latest = self.latest.max(self.text.take().and_then(|text| parse_period(&text)));
    }

    /// There are now `urls` in all.
    fn end_entry(&mut self, urls: usize) {
        if let Some(date) = self.latest.take()
            && self.place < urls
        {
            self.found.push((self.place, date));
        }
        self.place = urls;
    }
}

impl UrlCollector {
    fn start(&mut self, tag: &BytesStart) {
        let is_in_item = self.item_depth == Some(self.depth);
        self.depth += 1;
        self.location = None;
        match (self.format, self.depth, tag.local_name().as_ref()) {
            // The `loc` of an image or a video lies one level deeper.
            // Some sites leave the `loc` out, and put its text in its place.
            (XmlFormat::Sitemap, 2, _) | (XmlFormat::Sitemap, 3, "loc") => self.location = Some(String::new()),
            (XmlFormat::Rss, 2..=3, "item") | (XmlFormat::Atom, 2, "entry") => self.item_depth = Some(self.depth),
            (XmlFormat::Rss, _, "link") if is_in_item => self.location = Some(String::new()),
            (XmlFormat::Atom, _, "link") if is_in_item => self.urls.extend(atom_link(tag)),
            (XmlFormat::Sitemap, 3, "lastmod") => self.dates.text = Some(String::new()),
            (_, _, "updated" | "pubDate" | "date") if is_in_item => self.dates.text = Some(String::new()),
            _ => {}
        }
    }

    fn text(&mut self, text: &str) {
        if let Some(open) = self.location.as_mut().or(self.dates.text.as_mut()) {
            open.push_str(text);
        }
    }

    fn entity(&mut self, name: &str) {
        self.text(&htmlize::unescape_attribute(format!("&{name};")));
    }

    fn end(&mut self) {
        let ends_entry = self.item_depth == Some(self.depth) || (self.format == XmlFormat::Sitemap && self.depth == 2);
        if self.item_depth == Some(self.depth) {
            self.item_depth = None;
        }
        self.depth = self.depth.saturating_sub(1);
        if let Some(location) = self.location.take() {
            let url = location.trim();
            if !url.is_empty() {
                self.urls.push(url.to_owned());
            }
        }
        self.dates.end_element();
        if ends_entry {
            self.dates.end_entry(self.urls.len());
        }
    }
}

/// `text` starts with the root element.
fn parse_xml(text: &str, format: XmlFormat) -> Sitemap {
    let mut reader = Reader::from_str(text);
    reader.config_mut().allow_dangling_amp = true;
    reader.config_mut().expand_empty_elements = true;
    let mut sitemap = Sitemap { is_cut: true, ..Sitemap::default() };
    let mut collector = UrlCollector {
        format,
        urls: Vec::new(),
        depth: 0,
        item_depth: None,
        location: None,
        dates: DateCollector::default(),
    };
    while collector.urls.len() < MAX_LINKS {
        match reader.read_event() {
            Ok(Event::Start(tag)) => collector.start(&tag),
            Ok(Event::Text(text)) => collector.text(&text.into_inner()),
            Ok(Event::CData(text)) => collector.text(&text.into_inner()),
            Ok(Event::GeneralRef(name)) => collector.entity(&name.into_inner()),
            Ok(Event::End(_)) => {
                collector.end();
                if collector.depth == 0 {
                    sitemap.is_cut = false;
                    break;
                }
            }
            // A syntax error means that the input ends inside a tag.
            Ok(Event::Eof) | Err(quick_xml::Error::Syntax(_)) => break,
            Err(error) => {
                sitemap.error = Some(error.to_string().chars().take(200).collect());
                break;
            }
            Ok(_) => {}
        }
    }
    sitemap.urls = collector.urls;
    sitemap.dates = collector.dates.found;
    sitemap
}

#[cfg(test)]
mod tests {
    use super::*;

    fn urls(text: &str) -> Vec<String> {
        parse(text.as_bytes()).unwrap().urls
    }

    #[test]
    fn locations_are_read_whole_and_images_are_not_pages() {
        let xml = "\u{feff}\n<?xml version='1.0'?><s:urlset><url><loc> http://a/?a&amp;b&#38;c&d </loc>\
            <image:image><image:loc>http://a/i</image:loc></image:image></url>\
            <url><s:loc><![CDATA[http://a/&amp;]]></s:loc></url><url><loc>http://a/cut";
        assert_eq!(urls(xml), ["http://a/?a&b&c&d", "http://a/&amp;"]);
    }

    #[test]
    fn indexes_plain_text_and_other_markup() {
        assert!(parse(b"<sitemapindex><sitemap><loc>http://a/1</loc></sitemap></sitemapindex>").unwrap().is_index);
        assert_eq!(urls("http://a/1\r\n\nnot found\n https://a/2"), ["http://a/1", "https://a/2"]);
        assert_eq!(parse(b"<html><a><loc>http://a/</loc></a></html>"), None);
    }

    #[test]
    fn feeds_give_their_items_pages() {
        let rss = "<rss><channel><link>no</link><image><link>no</link></image><item><link>1</link>\
            <atom:link href='no'/></item><item><source><link>no</link></source><link>2</link></item></channel></rss>";
        let rdf = "<rdf:RDF><channel><link>no</link></channel><item><link>1</link></item><item><link>2</link></item></rdf:RDF>";
        let atom = "<feed><link href='no'/><entry><link rel='edit' href='no'/><link href='1'/></entry>\
            <entry><source><link href='no'/></source><link rel='alternate' href='&#50;'></link></entry></feed>";
        for feed in [rss, rdf, atom] {
            assert_eq!(urls(feed), ["1", "2"], "{feed}");
        }
    }

    #[test]
    fn a_date_belongs_to_the_url_of_its_entry() {
        for text in [
            "<urlset><url><loc>0</loc></url><url><lastmod>2020-01-01</lastmod></url>\
             <url><lastmod>2026-03-01</lastmod><loc>1</loc></url><url><loc>2</loc><lastmod>soon</lastmod></url></urlset>",
            "<rss><channel><pubDate>Wed, 01 Jan 2020 00:00:00 GMT</pubDate><item><link>0</link></item>\
             <item><link>1</link><pubDate>Sun, 01 Mar 2026 00:00:00 GMT</pubDate></item></channel></rss>",
            "<feed><updated>2020-01-01T00:00:00Z</updated><entry><link href='0'/></entry>\
             <entry><link href='1'/><updated>2026-03-01T01:00:00&#43;01:00</updated></entry></feed>",
        ] {
            let dates = parse(text.as_bytes()).unwrap().dates;
            let starts: Vec<_> = dates.iter().map(|&(place, period)| (place, period.start)).collect();
            assert_eq!(starts, [(1, parse_period("2026-03-01").unwrap().start)], "{text}");
        }
    }

    #[test]
    fn stray_output_is_passed_over_and_a_cut_or_a_mistake_is_told() {
        let read = |text: &str| parse(text.as_bytes()).map(|it| (it.urls.len(), it.is_cut, it.error.is_some()));
        let start = "Notice: x\n<br /><b>Warning</b><?xml version='1.0'?><urlset><url><loc>1</loc></url>";
        assert_eq!(read(&format!("{start}</urlset><p>cached")), Some((1, false, false)));
        assert_eq!(read(&format!("{start}<url><lo")), Some((1, true, false)));
        assert_eq!(read(&format!("{start}</wrong></urlset>")), Some((1, true, true)));
        assert_eq!(
            [read("<urlset/>"), read("<!DOCTYPE html><feed >"), read("{}")],
            [Some((0, false, false)), None, None]
        );
    }

    #[test]
    #[ignore = "needs ../shared"]
    fn shared_samples() {
        let samples = [
            ("sitemap.index.xml", "<sitemap>"),
            ("sitemap.ns.xml", "<sit:url>"),
            ("sitemap-with-bom.txt", "http"),
            ("extension/sitemap-images.xml", "<url>"),
            ("extension/hebdenbridgetimes-articles-sitemap.xml", "<url>"),
        ];
        for (name, entry) in samples {
            let text = std::fs::read_to_string(crate::testing::shared("crawler-commons/sitemaps").join(name)).unwrap();
            assert_eq!(urls(&text).len(), text.matches(entry).count(), "{name}");
        }
    }
}
