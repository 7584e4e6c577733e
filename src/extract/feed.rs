//! Telling whether a feed has changed. Many say when they were built, which is at each request.

use std::sync::LazyLock;

use regex::bytes::Regex;

use crate::normalize::Fingerprint;

/// The root element is looked for in this many bytes.
const START_BYTES: usize = 1024;

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

static ROOT: LazyLock<Regex> = LazyLock::new(|| regex(r"(?-u)<(?:rss|feed|rdf:RDF)[\s>]"));
static FIRST_ITEM: LazyLock<Regex> = LazyLock::new(|| regex(r"(?-u)<(?:item|entry)[\s>]"));
static DATE: LazyLock<Regex> = LazyLock::new(|| regex(r"(?-u)<(?:updated|lastBuildDate|pubDate|dc:date)>[^<]*"));

/// The hash of an RSS or Atom feed without its own date. `None` if `xml` is no feed.
pub(crate) fn hash_of_feed(xml: &[u8]) -> Option<Fingerprint> {
    ROOT.find(&xml[..xml.len().min(START_BYTES)])?;
    let (head, items) = xml.split_at(FIRST_ITEM.find(xml).map_or(xml.len(), |item| item.start()));
    Some(Fingerprint::of(&[&DATE.replace_all(head, &[]), items].concat()))
}

#[test]
fn only_the_feeds_own_date_is_left_out() {
    let atom =
        |built, edited| hash_of_feed(format!("<feed><updated>{built}</updated><entry><updated>{edited}").as_bytes());
    assert!(atom(1, 1) == atom(2, 1) && atom(1, 1) != atom(1, 2));
    assert_eq!(hash_of_feed(b"<urlset><updated>1</updated>"), None);
}
