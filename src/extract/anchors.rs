//! What a page's links say of themselves, for a crawl that must not follow those that act.

use super::Source;
use super::tags::{Tag, Tags, Token};
use super::values::has_word;

/// A label is read up to this length.
const MAX_LABEL_BYTES: usize = 256;

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Anchor {
    /// With its entities decoded.
    pub href: String,
    /// Its text first, and then the titles and alternative texts on it and in it.
    pub labels: Vec<String>,
    /// A script sends it with another method than GET, or asks first whether it should.
    pub has_method: bool,
    pub is_nofollow: bool,
}

impl Anchor {
    fn of(tag: &Tag) -> Option<Self> {
        let mut anchor = Self { href: value(tag.get("href")?), labels: vec![String::new()], ..Self::default() };
        for (name, raw) in tag.attributes() {
            match &name.to_ascii_lowercase()[..] {
                b"data-method" | b"data-turbo-method" => anchor.has_method |= !raw.eq_ignore_ascii_case(b"get"),
                b"data-confirm" | b"data-turbo-confirm" | b"hx-post" | b"hx-put" | b"hx-patch" | b"hx-delete" => {
                    anchor.has_method = true;
                }
                b"rel" => anchor.is_nofollow |= has_word(&value(raw), "nofollow"),
                _ => {}
            }
        }
        Some(anchor)
    }

    fn add_labels_of(&mut self, tag: &Tag) {
        let labels = ["title", "aria-label", "alt"].into_iter().filter_map(|name| tag.get(name));
        self.labels.extend(labels.filter(|raw| raw.len() <= MAX_LABEL_BYTES).map(value));
    }

    fn add_text(&mut self, raw: &[u8]) {
        let text = raw.trim_ascii();
        if self.labels[0].len() + text.len() <= MAX_LABEL_BYTES {
            self.labels[0] += &htmlize::unescape(String::from_utf8_lossy(text));
            self.labels[0].push(' ');
        }
    }
}

fn value(raw: &[u8]) -> String {
    htmlize::unescape_attribute(String::from_utf8_lossy(raw)).into_owned()
}

/// Calls `found` with each `a` and `area` element that has an `href`.
pub(crate) fn each_anchor(source: &Source, mut found: impl FnMut(Anchor)) {
    let html = source.decode(&source.bytes);
    let mut tags = Tags::new(html.as_bytes());
    let mut open: Option<Anchor> = None;
    while let Some(token) = tags.token() {
        match token {
            Token::Tag(tag) if tag.is("a") || tag.is("area") => {
                open.take().map(&mut found);
                open = if tag.is_end { None } else { Anchor::of(&tag) };
                open.iter_mut().for_each(|anchor| anchor.add_labels_of(&tag));
            }
            Token::Tag(tag) if tag.is("script") && !tag.is_end => _ = tags.script(),
            Token::Tag(tag) => open.iter_mut().for_each(|anchor| anchor.add_labels_of(&tag)),
            Token::Text(text) => open.iter_mut().for_each(|anchor| anchor.add_text(text)),
            Token::Comment => {}
        }
    }
    open.map(found);
}
