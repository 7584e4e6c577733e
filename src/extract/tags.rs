//! The tags of an HTML document, by the tokenizer's rules in the HTML Standard (13.2.5).
//!
//! Every search starts where the last one ended, so the time is linear in the input.

use memchr::{memchr, memchr2, memmem};

use super::search::{find, skip_tags};

fn is_space(byte: u8) -> bool {
    byte.is_ascii_whitespace()
}

fn ends_name(byte: u8) -> bool {
    is_space(byte) || byte == b'/' || byte == b'>'
}

/// The first position from `at` whose byte `stops` the search, or the end.
fn until(html: &[u8], at: usize, stops: impl Fn(u8) -> bool) -> usize {
    html[at..].iter().position(|&byte| stops(byte)).map_or(html.len(), |found| at + found)
}

/// Where a tag's `>` is, if all values from `at` on are written `name="value"`.
#[inline(always)]
fn plain_end(html: &[u8], mut at: usize) -> Option<usize> {
    loop {
        let stop = find(html, at, b'>', b'=')?;
        if html[stop] == b'>' {
            return Some(stop);
        }
        let follows_name = html[stop - 1].is_ascii_alphanumeric() && stop > at;
        if !follows_name || html.get(stop + 1) != Some(&b'"') {
            return None;
        }
        at = find(html, stop + 2, b'"', b'"')? + 1;
    }
}

#[derive(Clone, Copy)]
pub(super) struct Tag<'a> {
    pub name: &'a [u8],
    pub is_end: bool,
    pub self_closing: bool,
    /// The document from the end of the name on.
    rest: &'a [u8],
}

impl<'a> Tag<'a> {
    pub fn is(&self, name: &str) -> bool {
        self.name.eq_ignore_ascii_case(name.as_bytes())
    }

    /// As `get("href")`, and quicker for the two ways in which nearly all links are written.
    #[inline(always)]
    pub fn href(&self) -> Option<&'a [u8]> {
        let quoted = |text: &'a [u8]| text.split_at_checked(find(text, 0, b'"', b'"')?);
        let after_class =
            self.rest.strip_prefix(b" class=\"").and_then(quoted).map_or(self.rest, |(_, rest)| &rest[1..]);
        after_class.strip_prefix(b" href=\"").and_then(quoted).map(|(href, _)| href).or_else(|| self.get("href"))
    }

    /// The value of the first attribute called `name`, with its entities as they are written.
    #[inline]
    pub fn get(&self, name: &str) -> Option<&'a [u8]> {
        self.attributes().find(|(found, _)| found.eq_ignore_ascii_case(name.as_bytes())).map(|(_, value)| value)
    }

    /// Each name with its value.
    #[inline]
    pub fn attributes(&self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> + use<'a> {
        Attributes { html: self.rest, at: 0, self_closing: false }
    }
}

/// Names and values, up to the tag's `>` or the end of the input, where `at` is left.
struct Attributes<'a> {
    html: &'a [u8],
    at: usize,
    self_closing: bool,
}

impl<'a> Iterator for Attributes<'a> {
    type Item = (&'a [u8], &'a [u8]);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let html = self.html;
        let start = until(html, self.at, |byte| !is_space(byte) && byte != b'/');
        if html.get(start).is_none_or(|&byte| byte == b'>') {
            self.self_closing = start > self.at && html[start - 1] == b'/';
            self.at = start;
            return None;
        }
        let end = until(html, start + 1, |byte| ends_name(byte) || byte == b'=');
        self.at = until(html, end, |byte| !is_space(byte));
        if html.get(self.at) != Some(&b'=') {
            return Some((&html[start..end], &[]));
        }
        let from = until(html, self.at + 1, |byte| !is_space(byte));
        let value = if let Some(&quote @ (b'"' | b'\'')) = html.get(from) {
            let to = find(html, from + 1, quote, quote).unwrap_or(html.len());
            self.at = html.len().min(to + 1);
            &html[from + 1..to]
        } else {
            self.at = until(html, from, |byte| is_space(byte) || byte == b'>');
            &html[from..self.at]
        };
        Some((&html[start..end], value))
    }
}

pub(super) struct Tags<'a> {
    html: &'a [u8],
    at: usize,
    /// Whether `<![CDATA[` opens a section of text, as it does in SVG, MathML and XML.
    pub cdata: bool,
}

impl<'a> Iterator for Tags<'a> {
    type Item = Tag<'a>;

    #[inline]
    fn next(&mut self) -> Option<Tag<'a>> {
        loop {
            self.at = find(self.html, self.at, b'<', b'<')? + 1;
            match &self.html[self.at..] {
                [first, ..] if first.is_ascii_alphabetic() => return self.tag(false),
                [b'/', first, ..] if first.is_ascii_alphabetic() => return self.tag(true),
                [b'!', b'-', b'-', ..] => self.skip_comment(),
                rest if self.cdata && rest.starts_with(b"![CDATA[") => self.skip_past(b"]]>"),
                [b'!' | b'?' | b'/', ..] => self.skip_past(b">"),
                _ => {}
            }
        }
    }
}

impl<'a> Tags<'a> {
    pub fn new(html: &'a [u8]) -> Self {
        Self { html, at: 0, cdata: false }
    }

    /// Skips some or all of the tags before the next comment, or start tag whose first two letters are `wanted`.
    #[inline]
    pub fn skip_unwanted(&mut self, wanted: impl Fn(u8, u8) -> bool) {
        self.at = skip_tags(self.html, self.at, |first, second| wanted(first, second) | (first == b'!'));
    }

    /// A tag that the input ends in does not count.
    #[inline]
    fn tag(&mut self, is_end: bool) -> Option<Tag<'a>> {
        let (html, start) = (self.html, self.at + usize::from(is_end));
        let end = until(html, start, ends_name);
        let plain = plain_end(html, end).map(|close| (close, html[close - 1] == b'/'));
        let (close, self_closing) = plain.unwrap_or_else(|| {
            let mut attributes = Attributes { html, at: end, self_closing: false };
            while attributes.next().is_some() {}
            (attributes.at, attributes.self_closing)
        });
        self.at = html.len().min(close + 1);
        (close < html.len()).then(|| Tag { name: &html[start..end], is_end, self_closing, rest: &html[end..] })
    }

    fn skip_past(&mut self, end: &[u8]) {
        self.at = memmem::find(&self.html[self.at..], end).map_or(self.html.len(), |found| self.at + found + end.len());
    }

    /// The opening dashes may also be the closing ones (`<!-->`), but not before `!>`.
    fn skip_comment(&mut self) {
        let comment = &self.html[self.at + 1..];
        let closes = |&end: &usize| comment[..end].ends_with(b"--") || comment[2..end].ends_with(b"--!");
        self.at = memchr::memchr_iter(b'>', comment).find(closes).map_or(self.html.len(), |end| self.at + end + 2);
    }

    /// Whether `name` stands at `at`, and ends there.
    fn has_name(&self, at: usize, name: &[u8]) -> bool {
        let found = self.html.get(at..=at + name.len()).and_then(<[u8]>::split_last);
        found.is_some_and(|(&after, found)| ends_name(after) && found.eq_ignore_ascii_case(name))
    }

    fn is_end_tag(&self, at: usize, name: &[u8]) -> bool {
        self.html.get(at + 1) == Some(&b'/') && self.has_name(at + 2, name)
    }

    fn take_text(&mut self, end: Option<usize>) -> &'a [u8] {
        let start = std::mem::replace(&mut self.at, end.unwrap_or(self.html.len()));
        // The end tag belongs to the text's element, and must close nothing else.
        let text = &self.html[start..self.at];
        self.next();
        text
    }

    /// Takes the content and the end tag of an element that holds only text, such as `title` or `style`.
    pub fn raw_text(&mut self, name: &[u8]) -> &'a [u8] {
        let mut starts = memchr::memchr_iter(b'<', &self.html[self.at..]).map(|found| self.at + found);
        let end = starts.find(|&at| self.is_end_tag(at, name));
        self.take_text(end)
    }

    /// The text or CDATA section that comes next, without taking it.
    pub fn peek_text(&self) -> &'a [u8] {
        let rest = self.html[self.at..].trim_ascii_start();
        match rest.strip_prefix(b"<![CDATA[") {
            Some(section) => &section[..memmem::find(section, b"]]>").unwrap_or(section.len())],
            None => &rest[..memchr(b'<', rest).unwrap_or(rest.len())],
        }
    }

    /// Takes a script. Inside `<!--`, a `<script>` hides the next `</script>`.
    pub fn script(&mut self) {
        let (html, mut at) = (self.html, self.at);
        let (mut escaped, mut nested) = (false, false);
        let end = loop {
            let found = if escaped { memchr2(b'<', b'>', &html[at..]) } else { memchr(b'<', &html[at..]) };
            let Some(found) = found.map(|found| at + found) else { break None };
            at = found + 1;
            if html[found] == b'>' {
                if html[..found].ends_with(b"--") {
                    (escaped, nested) = (false, false);
                }
            } else if self.is_end_tag(found, b"script") {
                if !std::mem::take(&mut nested) {
                    break Some(found);
                }
            } else if escaped {
                nested |= self.has_name(at, b"script");
            } else {
                escaped = html[at..].starts_with(b"!--");
            }
        };
        self.take_text(end);
    }
}
