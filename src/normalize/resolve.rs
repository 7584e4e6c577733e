//! From an `href` to an absolute URL.
//!
//! The `url` crate defines the answer. Most links are plain paths, for which joining is cutting and
//! pasting; those skip the parser, and a differential test holds both ways to the same answer.

use std::borrow::Cow;

use encoding_rs::{EncoderResult, Encoding, UTF_8};
use url::{Position, Url};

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

    /// Appends the URL without parsing it, or returns false if `href` needs the parser.
    fn push_plain(&self, href: &str, out: &mut String) -> bool {
        let Some(mut folder) = self.folder else { return false };
        let base = self.base.as_str();
        let href = memchr::memchr(b'#', href.as_bytes()).map_or(href, |hash| &href[..hash]);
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
        let may_have_dot_segment = path.starts_with('.') || path.contains("/.");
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
    text.split_at(memchr::memchr(b'?', text.as_bytes()).unwrap_or(text.len()))
}

/// Whether a dot follows a dot or a slash in `text`, as in an empty label or a dot segment. It has no branch, so that it
/// is vectorized.
#[inline]
fn has_stray_dot(text: &str) -> bool {
    let pairs = text.bytes().zip(text.bytes().skip(1));
    pairs.fold(false, |has, (first, second)| has | (matches!(first, b'.' | b'/') & (second == b'.')))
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
    query
        .bytes()
        .fold(true, |stays, byte| stays & byte.is_ascii_graphic() & !matches!(byte, b'"' | b'#' | b'\'' | b'<' | b'>'))
}

/// What follows `http(s)://name/`, if the name is one that parsing leaves as it is.
fn after_plain_origin(href: &str) -> Option<&str> {
    let rest = href.strip_prefix("https://").or_else(|| href.strip_prefix("http://"))?;
    let (name, rest) = rest.split_at(memchr::memchr(b'/', rest.as_bytes())?);
    let mut is_plain = true;
    let mut last_label = 0;
    let mut hyphens = 0;
    for (at, byte) in name.bytes().enumerate() {
        is_plain &= byte.is_ascii_lowercase() | byte.is_ascii_digit() | matches!(byte, b'.' | b'-');
        last_label = if byte == b'.' { at + 1 } else { last_label };
        hyphens += usize::from(byte == b'-');
    }
    // A name that ends in a number may be an IPv4 address, and one in Punycode must be validated.
    let ends_in_word = name.as_bytes().get(last_label).is_some_and(u8::is_ascii_lowercase);
    let may_be_punycode = hyphens >= 2 && name.contains("xn--");
    if is_plain && ends_in_word && !may_be_punycode { Some(&rest[1..]) } else { None }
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
