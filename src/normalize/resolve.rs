//! From an `href` to an absolute URL.
//!
//! `url` decides. Most links are plain paths, for which joining is cutting and pasting; those skip
//! the parser, and a differential test holds both ways to the same answer.

use std::borrow::Cow;

use encoding_rs::{EncoderResult, Encoding, UTF_8};
use url::{Position, Url};

use super::escapes::is_plain;

/// Why an `href` gives no URL to fetch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unresolved {
    Invalid,
    /// Neither http nor https.
    Scheme,
}

pub(crate) struct Resolver {
    base: Url,
    /// The page's encoding, in which queries are escaped.
    encoding: &'static Encoding,
    /// Where the base's path starts, and where its last slash is. `None` unless it is http(s).
    folder: Option<(usize, usize)>,
}

impl Resolver {
    pub fn new(mut base: Url, encoding: &'static Encoding) -> Self {
        base.set_fragment(None);
        let root = base[..Position::BeforePath].len();
        // The parser will not step above a segment that looks like a Windows drive.
        let ordinary = is_web(&base) && !base.path().contains([':', '|']);
        let folder = base.path().rfind('/').filter(|_| ordinary).map(|slash| (root, root + slash));
        Self { base, encoding: encoding.output_encoding(), folder }
    }

    /// A resolver for the same page under its `<base href>`.
    pub fn rebased(self, href: &str) -> Self {
        match self.join(href) {
            Ok(base) if !matches!(base.scheme(), "data" | "javascript") => Self::new(base, self.encoding),
            _ => self,
        }
    }

    /// Appends the URL that `href` names to `out`, without its fragment.
    pub fn push(&self, href: &str, out: &mut String) -> Result<(), Unresolved> {
        if self.push_plain(href, out).is_none() {
            let url = self.join(href).map_err(|_| Unresolved::Invalid)?;
            if !is_web(&url) {
                return Err(Unresolved::Scheme);
            }
            out.push_str(&url[..Position::AfterQuery]);
        }
        Ok(())
    }

    pub fn resolve(&self, href: &str) -> Result<String, Unresolved> {
        let mut url = String::new();
        self.push(href, &mut url).map(|()| url)
    }

    pub(super) fn join(&self, href: &str) -> Result<Url, url::ParseError> {
        let options = Url::options().base_url(Some(&self.base));
        if self.encoding == UTF_8 {
            return options.parse(href);
        }
        let encoding = self.encoding;
        options.encoding_override(Some(&move |query| encode_query(encoding, query))).parse(href)
    }

    fn push_plain(&self, href: &str, out: &mut String) -> Option<()> {
        let (root, mut slash) = self.folder?;
        let base = self.base.as_str();
        let href = memchr::memchr(b'#', href.as_bytes()).map_or(href, |hash| &href[..hash]);
        let (href, query) = href.split_at(memchr::memchr(b'?', href.as_bytes()).unwrap_or(href.len()));
        if !query.is_empty() && (href.is_empty() || !stays_in_query(query)) {
            return None;
        }
        let (start, rest) = if href.is_empty() {
            (base, "")
        } else if let Some(path) = href.strip_prefix('/') {
            (!path.starts_with('/')).then_some((&base[..=root], path))?
        } else if let Some(path) = after_plain_origin(href) {
            href.split_at(href.len() - path.len())
        } else {
            let mut path = href.strip_prefix("./").unwrap_or(href);
            while let Some(rest) = path.strip_prefix("../") {
                slash =
                    base.as_bytes()[root..slash].iter().rposition(|&byte| byte == b'/').map_or(root, |at| root + at);
                path = rest;
            }
            (&base[..=slash], path)
        };
        let has_dot_segment = rest.starts_with('.') || rest.contains("/.");
        (is_plain(rest) && !has_dot_segment).then(|| out.extend([start, rest, query]))
    }
}

fn is_web(url: &Url) -> bool {
    matches!(url.scheme(), "http" | "https")
}

/// The query with its `?`, or nothing, if `text` is a URL of a well-formed name that parsing leaves as it is.
#[inline]
pub(super) fn canonical_query(text: &str) -> Option<&str> {
    let (origin, target) = text.split_at(text.len() - after_plain_origin(text)?.len() - 1);
    let (path, query) = target.split_at(memchr::memchr(b'?', target.as_bytes()).unwrap_or(target.len()));
    let has_pair = |text: &str, first, second| {
        text.bytes().zip(text.bytes().skip(1)).fold(false, |has, pair| has | (pair == (first, second)))
    };
    let is_odd = has_pair(origin, b'.', b'.') || has_pair(origin, b'/', b'.') || has_pair(path, b'/', b'.');
    (!is_odd && is_plain(path) && stays_in_query(query)).then_some(query)
}

/// Whether parsing leaves every byte of `query` as it is, in any encoding.
#[inline]
fn stays_in_query(query: &str) -> bool {
    query
        .bytes()
        .fold(true, |stays, byte| stays & byte.is_ascii_graphic() & !matches!(byte, b'"' | b'#' | b'\'' | b'<' | b'>'))
}

/// What follows `http(s)://name/`, if the name is one that parsing leaves as it is.
fn after_plain_origin(href: &str) -> Option<&str> {
    let rest = href.strip_prefix("https://").or_else(|| href.strip_prefix("http://"))?;
    let end = rest.bytes().position(|byte| !matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'-'))?;
    let (name, rest) = rest.split_at(end);
    let last_label = name.rsplit('.').next()?;
    let plain = last_label.starts_with(|first: char| first.is_ascii_lowercase()) && !name.contains("xn--");
    rest.strip_prefix('/').filter(|_| plain)
}

/// The URL Standard writes a character that the encoding lacks as an escaped `&#N;`.
fn encode_query<'a>(encoding: &'static Encoding, mut query: &'a str) -> Cow<'a, [u8]> {
    let mut encoder = encoding.new_encoder();
    let mut bytes = Vec::new();
    loop {
        bytes.reserve(query.len() + 16);
        let (result, read) = encoder.encode_from_utf8_to_vec_without_replacement(query, &mut bytes, true);
        query = &query[read..];
        match result {
            EncoderResult::InputEmpty => return bytes.into(),
            EncoderResult::OutputFull => {}
            EncoderResult::Unmappable(lacking) => bytes.extend(format!("%26%23{}%3B", u32::from(lacking)).bytes()),
        }
    }
}
