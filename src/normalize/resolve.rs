//! From an `href` to an absolute URL.
//!
//! The `url` crate defines the answer. Most links are plain paths, for which joining is cutting and
//! pasting; those skip the parser, and a differential test holds both ways to the same answer.

use std::borrow::Cow;

use encoding_rs::{EncoderResult, Encoding, UTF_8};
use url::{Position, Url};
use wide::u8x16;

use super::byte_set::{ByteSet, find_byte};
use super::escapes::is_plain;
use super::route::Routes;

/// Why an `href` gives no URL to fetch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unresolved {
    Invalid,
    /// Neither http nor https.
    Scheme,
}

/// Makes the links of one page absolute.
pub(crate) struct Resolver {
    base: Url,
    /// The page's encoding, in which queries are escaped.
    encoding: &'static Encoding,
    /// `None` if every link must go through the parser.
    folder: Option<BaseFolder>,
    /// `None` if every fragment is dropped.
    routes: Option<Routes>,
}

/// The folder of a base URL, as byte positions in that URL.
#[derive(Clone, Copy)]
struct BaseFolder {
    first_slash: usize,
    last_slash: usize,
}

impl BaseFolder {
    fn of(base: &Url) -> Option<Self> {
        // The parser will not step above a segment that looks like a Windows drive.
        if !is_web(base) || base.path().contains([':', '|']) {
            return None;
        }
        let first_slash = base[..Position::BeforePath].len();
        Some(Self { first_slash, last_slash: first_slash + base.path().rfind('/')? })
    }

    /// The folder that `../` leads to. The root is its own parent.
    fn parent(self, base: &str) -> Self {
        let above = &base.as_bytes()[self.first_slash..self.last_slash];
        let slash = above.iter().rposition(|&byte| byte == b'/').unwrap_or(0);
        Self { last_slash: self.first_slash + slash, ..self }
    }
}

impl Resolver {
    pub fn new(mut base: Url, encoding: &'static Encoding) -> Self {
        base.set_fragment(None);
        let folder = BaseFolder::of(&base);
        Self { base, encoding: encoding.output_encoding(), folder, routes: None }
    }

    pub fn with_routes(self, routes: Option<Routes>) -> Self {
        Self { routes, ..self }
    }

    /// Whether `fragment`, without its `#`, can make a difference to the URL.
    #[inline]
    pub fn may_keep(&self, fragment: &str) -> bool {
        self.routes.as_ref().is_some_and(|routes| routes.may_have(fragment))
    }

    /// A resolver for the same page under its `<base href>`.
    pub fn rebased(self, href: &str) -> Self {
        match self.join(href) {
            Ok(base) if !matches!(base.scheme(), "data" | "javascript") => {
                Self::new(base, self.encoding).with_routes(self.routes)
            }
            _ => self,
        }
    }

    /// Appends the URL that `href` names to `out`, without its fragment unless that is a route.
    pub fn push(&self, href: &str, out: &mut String) -> Result<(), Unresolved> {
        let has_route = |routes: &&Routes| href.split_once('#').is_some_and(|(_, fragment)| routes.may_have(fragment));
        let routes = self.routes.as_ref().filter(has_route);
        if routes.is_none() && self.push_plain(href, out) {
            return Ok(());
        }
        let url = self.join(href).map_err(|_| Unresolved::Invalid)?;
        if !is_web(&url) {
            return Err(Unresolved::Scheme);
        }
        out.push_str(&url[..Position::AfterQuery]);
        if let Some(route) = routes.and_then(|routes| self.route_of(&url, routes)) {
            out.extend(["#", &route]);
        }
        Ok(())
    }

    fn route_of(&self, url: &Url, routes: &Routes) -> Option<String> {
        let is_own_document = url[..Position::AfterQuery] == self.base[..];
        let may_have_route = url.authority() == self.base.authority() && (routes.in_own_document || !is_own_document);
        routes.route_in(url.fragment().filter(|_| may_have_route)?)
    }

    pub fn resolve(&self, href: &str) -> Result<String, Unresolved> {
        let mut url = String::new();
        self.push(href, &mut url)?;
        Ok(url)
    }

    /// The whole URL, with its fragment and of any scheme.
    pub fn join(&self, href: &str) -> Result<Url, url::ParseError> {
        let options = Url::options().base_url(Some(&self.base));
        if self.encoding == UTF_8 {
            return options.parse(href);
        }
        let encoding = self.encoding;
        options.encoding_override(Some(&move |query| encode_query(encoding, query))).parse(href)
    }

    /// As [`Self::join`], and quicker for a plain link.
    #[cfg(any(test, feature = "text"))]
    pub fn whole(&self, href: &str) -> Option<String> {
        let fragment = find_byte(href, b'#').map_or("", |hash| &href[hash..]);
        // Of what stays in a query, a fragment escapes only the backtick.
        let is_plain_fragment = fragment.get(1..).is_none_or(|name| stays_in_query(name) && !name.contains('`'));
        let mut url = String::with_capacity(self.base.as_str().len() + href.len());
        if is_plain_fragment && self.push_plain(href, &mut url) {
            return Some(url + fragment);
        }
        self.join(href).ok().map(String::from)
    }

    /// Appends the URL without parsing it, or returns false if `href` needs the parser.
    fn push_plain(&self, href: &str, out: &mut String) -> bool {
        let Some(mut folder) = self.folder else { return false };
        let base = self.base.as_str();
        let href = find_byte(href, b'#').map_or(href, |hash| &href[..hash]);
        let (href, query) = split_query(href);
        if !query.is_empty() && (href.is_empty() || !stays_in_query(query)) {
            return false;
        }
        // The URL is `prefix`, which is known to be in its final form, then `path`, then `query`.
        let prefix;
        let mut path;
        if href.is_empty() {
            prefix = base;
            path = "";
        } else if let Some(from_root) = href.strip_prefix('/') {
            if from_root.starts_with('/') {
                return false;
            }
            prefix = &base[..=folder.first_slash];
            path = from_root;
        } else if let Some(from_root) = after_plain_origin(href) {
            prefix = &href[..href.len() - from_root.len()];
            path = from_root;
        } else {
            path = href.strip_prefix("./").unwrap_or(href);
            while let Some(rest) = path.strip_prefix("../") {
                folder = folder.parent(base);
                path = rest;
            }
            prefix = &base[..=folder.last_slash];
        }
        let may_have_dot_segment = path.starts_with('.') || has_stray_dot(path);
        if may_have_dot_segment || !is_plain(path) {
            return false;
        }
        out.extend([prefix, path, query]);
        true
    }
}

fn is_web(url: &Url) -> bool {
    matches!(url.scheme(), "http" | "https")
}

/// Splits `text` before its first `?`. The second part is empty if there is none.
#[inline]
fn split_query(text: &str) -> (&str, &str) {
    text.split_at(find_byte(text, b'?').unwrap_or(text.len()))
}

/// Whether a dot follows a dot or a slash in `text`, as in an empty label or a dot segment.
#[inline]
fn has_stray_dot(text: &str) -> bool {
    let is_stray = |window: &[u8; 17]| {
        let [before, here] = [0, 1].map(|shift| u8x16::from_array(window[shift..].as_chunks().0[0]));
        // The two differ in their lowest bit.
        ((before | u8x16::splat(1)).simd_eq(u8x16::splat(b'/')) & here.simd_eq(u8x16::splat(b'.'))).any()
    };
    match text.as_bytes().last_chunk() {
        Some(last) => text.as_bytes().array_windows().step_by(16).chain([last]).any(is_stray),
        None => text.contains("..") || text.contains("/."),
    }
}

/// The query of `text`, with its `?` or empty, if `text` is a URL that parsing would leave as it is.
///
/// `None` means that the URL must be parsed to tell.
#[inline]
pub(super) fn canonical_query(text: &str) -> Option<&str> {
    let (path, query) = split_query(after_plain_origin(text)?);
    if has_stray_dot(&text[..text.len() - query.len()]) || !is_plain(path) || !stays_in_query(query) {
        return None;
    }
    Some(query)
}

/// True only if `text` is an http or https URL in WHATWG form, and has no fragment.
pub(crate) fn is_canonical(text: &str) -> bool {
    canonical_query(text).is_some()
}

/// Whether parsing leaves every byte of `query` as it is, in any encoding.
#[inline]
fn stays_in_query(query: &str) -> bool {
    // All visible ASCII but for `"`, `#`, `'`, `<` and `>`.
    const STAYS: ByteSet<5> = ByteSet::new([b'!'..=b'!', b'$'..=b'&', b'('..=b';', b'='..=b'=', b'?'..=b'~']);
    STAYS.has_all_of(query)
}

/// What follows `http(s)://name/`, if the name is one that parsing leaves as it is.
fn after_plain_origin(href: &str) -> Option<&str> {
    let rest = href.strip_prefix("https://").or_else(|| href.strip_prefix("http://"))?;
    let (name, rest) = rest.split_at(find_byte(rest, b'/')?);
    const IN_NAME: ByteSet<3> = ByteSet::new([b'-'..=b'.', b'0'..=b'9', b'a'..=b'z']);
    const NO_HYPHEN: ByteSet<3> = ByteSet::new([b'.'..=b'.', b'0'..=b'9', b'a'..=b'z']);
    // A name in Punycode must be validated, and one that ends in a number may be an IPv4 address.
    let is_plain = NO_HYPHEN.has_all_of(name) || (IN_NAME.has_all_of(name) && !name.contains("xn--"));
    let last_label = name.bytes().rposition(|byte| byte == b'.').map_or(0, |dot| dot + 1);
    let ends_in_word = name.as_bytes().get(last_label).is_some_and(u8::is_ascii_lowercase);
    if is_plain && ends_in_word { Some(&rest[1..]) } else { None }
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
