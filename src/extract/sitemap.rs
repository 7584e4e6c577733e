//! Sitemaps (sitemaps.org): XML lists of pages, XML indexes of further sitemaps, and plain text.

use quick_xml::Reader;
use quick_xml::events::Event;

/// The URLs of a sitemap, as far as it is well-formed.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Sitemap {
    /// Whether the URLs are sitemaps themselves.
    pub is_index: bool,
    pub urls: Vec<String>,
}

/// `None` if `bytes` is markup of another kind.
pub(crate) fn parse(bytes: &[u8]) -> Option<Sitemap> {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    let text = text.trim_start();
    if text.starts_with('<') {
        return parse_xml(text);
    }
    let is_url = |line: &&str| line.get(..4).is_some_and(|start| start.eq_ignore_ascii_case("http"));
    Some(Sitemap {
        is_index: false,
        urls: text.split(['\r', '\n']).map(str::trim).filter(is_url).map(String::from).collect(),
    })
}

fn parse_xml(text: &str) -> Option<Sitemap> {
    let mut reader = Reader::from_str(text);
    reader.config_mut().allow_dangling_amp = true;
    let mut sitemap: Option<Sitemap> = None;
    let (mut depth, mut location) = (0usize, None::<String>);
    loop {
        match (reader.read_event(), &mut location) {
            (Ok(Event::Start(tag)), _) => {
                depth += 1;
                match (depth, tag.local_name().as_ref()) {
                    (1, "urlset") => _ = sitemap.get_or_insert_default(),
                    (1, "sitemapindex") => sitemap.get_or_insert_default().is_index = true,
                    (1, _) => return sitemap,
                    // The `loc` of an image or a video lies one level deeper.
                    // Some sites leave the `loc` out, and put its text in its place.
                    (2, _) | (3, "loc") => location = Some(String::new()),
                    _ => location = None,
                }
            }
            (Ok(Event::End(_)), _) => {
                depth = depth.saturating_sub(1);
                sitemap
                    .as_mut()?
                    .urls
                    .extend(location.take().map(|url| url.trim().to_owned()).filter(|url| !url.is_empty()));
            }
            (Ok(Event::Text(text)), Some(url)) => url.push_str(&text.into_inner()),
            (Ok(Event::CData(text)), Some(url)) => url.push_str(&text.into_inner()),
            (Ok(Event::GeneralRef(name)), Some(url)) => {
                url.push_str(&htmlize::unescape_attribute(format!("&{};", name.into_inner())))
            }
            (Ok(Event::Eof) | Err(_), _) => return sitemap,
            _ => {}
        }
    }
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
