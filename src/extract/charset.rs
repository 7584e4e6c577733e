//! A page's character encoding, by the HTML Standard (13.2.3): BOM, header, `<meta>`, content.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8, WINDOWS_1252, X_USER_DEFINED};

use super::scanner::{Element, Scanner};
use super::tags::{Tag, Tags};

/// How far a browser looks for a `<meta>` before it parses.
const PRESCAN_BYTES: usize = 1024;

/// A page's bytes, in a form whose markup can be scanned as ASCII.
pub(crate) struct Source<'a> {
    pub(super) bytes: Cow<'a, [u8]>,
    pub xml: bool,
    /// The encoding that the page came in.
    pub encoding: &'static Encoding,
}

impl<'a> Source<'a> {
    pub fn new(mut body: &'a [u8], content_type: &str, xml: bool) -> Self {
        let encoding = if let Some((encoding, bom_length)) = Encoding::for_bom(body) {
            body = &body[bom_length..];
            encoding
        } else if let Some(encoding) = after_word(content_type.as_bytes(), b"charset") {
            encoding
        } else if xml {
            of_xml(body)
        } else {
            of_html(body)
        };
        let bytes = if encoding.is_ascii_compatible() {
            Cow::Borrowed(body)
        } else {
            let (text, _) = encoding.decode_without_bom_handling(body);
            Cow::Owned(text.into_owned().into_bytes())
        };
        Self { bytes, xml, encoding }
    }

    pub fn text(&self) -> Cow<'_, str> {
        self.decode(&self.bytes)
    }

    /// Turns a slice of `self.bytes` into text.
    pub(super) fn decode<'b>(&self, bytes: &'b [u8]) -> Cow<'b, str> {
        let held_as = if self.encoding.is_ascii_compatible() { self.encoding } else { UTF_8 };
        held_as.decode_without_bom_handling(bytes).0
    }
}

pub(super) fn of_xml(body: &[u8]) -> &'static Encoding {
    let declaration = body.strip_prefix(b"<?xml").and_then(|rest| rest.split(|&byte| byte == b'>').next());
    declaration.and_then(|text| after_word(text, b"encoding")).map_or(UTF_8, Encoding::output_encoding)
}

fn of_html(body: &[u8]) -> &'static Encoding {
    match first_declared(body) {
        Some(encoding) if encoding == X_USER_DEFINED => WINDOWS_1252,
        Some(encoding) if encoding.name().starts_with("UTF-16") => UTF_8,
        Some(encoding) => encoding,
        // The standard allows a guess here.
        None if !body.is_ascii() && looks_like_utf8(body) => UTF_8,
        None => WINDOWS_1252,
    }
}

/// Whether `body` is valid UTF-8, apart from a last character that may have been cut.
fn looks_like_utf8(body: &[u8]) -> bool {
    match str::from_utf8(body) {
        Ok(_) => true,
        Err(error) => error.error_len().is_none(),
    }
}

/// The encoding of the first `<meta>` that declares one.
fn first_declared(body: &[u8]) -> Option<&'static Encoding> {
    let start = &body[..body.len().min(PRESCAN_BYTES)];
    if let Some(encoding) = Tags::new(start).find_map(declared) {
        return Some(encoding);
    }
    // A browser that meets a later declaration starts over with it.
    Scanner::new(body, false, false).find_map(|element| match element {
        Element::Html(tag) => declared(tag),
        _ => None,
    })
}

fn declared(tag: Tag) -> Option<&'static Encoding> {
    if tag.is_end || !tag.is("meta") {
        return None;
    }
    if let Some(encoding) = tag.get("charset").and_then(Encoding::for_label) {
        return Some(encoding);
    }
    if !tag.get("http-equiv")?.eq_ignore_ascii_case(b"content-type") {
        return None;
    }
    after_word(tag.get("content")?, b"charset")
}

/// The encoding named by `word=label` in `text`, the label with or without quotes.
pub(super) fn after_word(text: &[u8], word: &[u8]) -> Option<&'static Encoding> {
    let mut places = (0..text.len())
        .filter(|&at| text[at..].get(..word.len()).is_some_and(|found| found.eq_ignore_ascii_case(word)));
    let value = places.find_map(|at| text[at + word.len()..].trim_ascii_start().strip_prefix(b"="))?.trim_ascii_start();
    Encoding::for_label(match value {
        [quote @ (b'"' | b'\''), rest @ ..] => &rest[..memchr::memchr(*quote, rest)?],
        _ => value.split(|&byte| byte == b';' || byte.is_ascii_whitespace()).next()?,
    })
}
