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
fn simple_tag_end(html: &[u8], mut at: usize) -> Option<usize> {
    loop {
        if html.get(at) == Some(&b'>') {
            return Some(at);
        }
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
        let mut rest = self.rest;
        if let Some(class) = rest.strip_prefix(b" class=\"")
            && let Some(quote) = find(class, 0, b'"', b'"')
        {
            rest = &class[quote + 1..];
        }
        if let Some(href) = rest.strip_prefix(b" href=\"")
            && let Some(quote) = find(href, 0, b'"', b'"')
        {
            return Some(&href[..quote]);
        }
        self.get("href")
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

/// A tag's attributes, as names and values. After the last one, `at` is at the tag's `>` or the end of the input.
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

pub(super) enum Token<'a> {
    /// As it is written, with its entities.
    Text(&'a [u8]),
    Tag(Tag<'a>),
    /// Or a doctype, or the like.
    Comment,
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

    /// How many bytes have been read.
    pub fn position(&self) -> usize {
        self.at
    }

    /// As [`Self::next`], but it also gives what lies between the tags.
    pub fn token(&mut self) -> Option<Token<'a>> {
        let start = self.at;
        let rest = self.html.get(start..).filter(|rest| !rest.is_empty())?;
        self.at += 1;
        match rest {
            [b'<', first, ..] if first.is_ascii_alphabetic() => return self.tag(false).map(Token::Tag),
            [b'<', b'/', first, ..] if first.is_ascii_alphabetic() => return self.tag(true).map(Token::Tag),
            [b'<', b'!', b'-', b'-', ..] => self.skip_comment(),
            _ if self.cdata && rest.starts_with(b"<![CDATA[") => {
                self.skip_past(b"]]>");
                let section = &self.html[start + "<![CDATA[".len()..self.at];
                return Some(Token::Text(section.strip_suffix(b"]]>").unwrap_or(section)));
            }
            [b'<', b'!' | b'?' | b'/', ..] => self.skip_past(b">"),
            _ => {
                self.at = find(self.html, self.at, b'<', b'<').unwrap_or(self.html.len());
                return Some(Token::Text(&self.html[start..self.at]));
            }
        }
        Some(Token::Comment)
    }

    pub fn skip_bytes(&mut self, bytes: usize) {
        self.at += bytes;
    }

    /// Skips some or all of the tags before the next comment, or start tag whose first two letters are `wanted`.
    #[inline]
    pub fn skip_unwanted(&mut self, wanted: impl Fn(u8, u8) -> bool) {
        self.at = skip_tags(self.html, self.at, |first, second| wanted(first, second) | (first == b'!'));
    }

    /// Reads the tag whose `<` is just before `self.at`. `None` if the input ends inside it.
    #[inline]
    fn tag(&mut self, is_end: bool) -> Option<Tag<'a>> {
        let html = self.html;
        let name_start = self.at + usize::from(is_end);
        let name_end = until(html, name_start, ends_name);
        let close;
        let self_closing;
        if let Some(end) = simple_tag_end(html, name_end) {
            close = end;
            self_closing = html[end - 1] == b'/';
        } else {
            let mut attributes = Attributes { html, at: name_end, self_closing: false };
            while attributes.next().is_some() {}
            close = attributes.at;
            self_closing = attributes.self_closing;
        }
        self.at = html.len().min(close + 1);
        if close >= html.len() {
            return None;
        }
        Some(Tag { name: &html[name_start..name_end], is_end, self_closing, rest: &html[name_end..] })
    }

    fn skip_past(&mut self, end: &[u8]) {
        self.at = memmem::find(&self.html[self.at..], end).map_or(self.html.len(), |found| self.at + found + end.len());
    }

    /// Skips a comment. Its opening dashes may also be the closing ones (`<!-->`), but not before `!>`.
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

    /// Consumes the text up to `end`, or else to the end of the input, and the end tag after it.
    fn take_text(&mut self, end: Option<usize>) -> &'a [u8] {
        let start = self.at;
        self.at = end.unwrap_or(self.html.len());
        let text = &self.html[start..self.at];
        // The end tag belongs to the text's element, and must close nothing else.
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

    /// Takes a script's content and its end tag.
    pub fn script(&mut self) -> &'a [u8] {
        let end = self.script_end();
        self.take_text(end)
    }

    /// Where the script's end tag starts. Inside `<!--`, a `<script>` hides the next `</script>`.
    fn script_end(&self) -> Option<usize> {
        let html = self.html;
        let mut at = self.at;
        let mut in_comment = false;
        let mut in_nested_script = false;
        loop {
            let distance = if in_comment { memchr2(b'<', b'>', &html[at..])? } else { memchr(b'<', &html[at..])? };
            let found = at + distance;
            at = found + 1;
            if html[found] == b'>' {
                if html[..found].ends_with(b"--") {
                    in_comment = false;
                    in_nested_script = false;
                }
            } else if self.is_end_tag(found, b"script") {
                if !in_nested_script {
                    return Some(found);
                }
                in_nested_script = false;
            } else if in_comment {
                in_nested_script |= self.has_name(at, b"script");
            } else {
                in_comment = html[at..].starts_with(b"!--");
            }
        }
    }
}
