//! A URL as a person types it.

use std::fmt;
use std::str::FromStr;

use url::{Host, Position, Url};

use super::Parts;

/// The longest URL that a crawl accepts.
pub(crate) const MAX_URL_BYTES: usize = 4096;

/// An absolute http or https URL, without a fragment.
///
/// A bare host gets `https://`, or `http://` if it is `localhost` or an IP address. A crawl uses a seed's
/// `user:password@` for its whole host, and stores and shows it nowhere.
///
/// ```
/// use crawler::Seed;
/// assert_eq!("example.com".parse::<Seed>()?.as_str(), "https://example.com/");
/// assert_eq!("localhost:8000/a#b".parse::<Seed>()?.as_str(), "http://localhost:8000/a");
/// # Ok::<(), crawler::SeedError>(())
/// ```
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Seed(Box<str>);

/// Why a text is not a [`Seed`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SeedError {
    /// The text is neither a URL nor a host name.
    #[error("{0}; write a URL such as https://example.com/")]
    Invalid(String),
    /// The URL has a scheme other than http and https.
    #[error("only http and https URLs can be crawled, not {0}:")]
    Scheme(String),
    /// The URL is longer than 4,096 bytes.
    #[error("longer than the limit of {MAX_URL_BYTES} bytes")]
    TooLong,
}

impl Seed {
    /// The URL in its WHATWG form.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Removes the login, and returns it as `user:password` without its escapes.
    pub(crate) fn take_login(&mut self) -> Option<Vec<u8>> {
        let parts = Parts::of(&self.0);
        let before_host = &self.0[..self.0.len() - parts.host.len() - parts.target.len()];
        let (_, login) = before_host.strip_suffix('@')?.split_once("://")?;
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let login = percent_encoding::percent_decode_str(&format!("{user}:{password}")).collect();
        self.0 = parts.sibling(parts.target).into();
        Some(login)
    }
}

/// `text`, which may be a mistyped URL, with what could be a login in it replaced by `…`.
pub(crate) fn without_login(text: &str) -> String {
    let start = text.find("://").map_or(0, |at| at + "://".len());
    match text[start..].rfind('@').filter(|&at| text[start..start + at].contains(':')) {
        Some(at) => format!("{}…{}", &text[..start], &text[start + at..]),
        None => text.to_owned(),
    }
}

impl fmt::Debug for Seed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = Parts::of(&self.0);
        f.debug_tuple("Seed").field(&parts.sibling(parts.target)).finish()
    }
}

impl fmt::Display for Seed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl FromStr for Seed {
    type Err = SeedError;

    fn from_str(text: &str) -> Result<Self, SeedError> {
        let text = text.trim();
        if text.len() > MAX_URL_BYTES {
            return Err(SeedError::TooLong);
        }
        let url = match scheme_of(text) {
            None => parse_bare(text.strip_prefix("//").unwrap_or(text))?,
            Some(scheme) if ["http", "https"].iter().any(|web| scheme.eq_ignore_ascii_case(web)) => parse(text)?,
            Some(scheme) => return Err(SeedError::Scheme(scheme.to_owned())),
        };
        match &url[..Position::AfterQuery] {
            url if url.len() > MAX_URL_BYTES => Err(SeedError::TooLong),
            url => Ok(Self(url.into())),
        }
    }
}

/// What stands before the first colon, unless that is a host before its port.
fn scheme_of(text: &str) -> Option<&str> {
    let (scheme, rest) = text.split_once(':')?;
    let well_formed = scheme.starts_with(|first: char| first.is_ascii_alphabetic())
        && scheme.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'-' | b'.'));
    let port = rest.split(['/', '?', '#']).next().unwrap_or_default();
    let is_port = !port.is_empty() && port.bytes().all(|byte| byte.is_ascii_digit());
    if well_formed && !is_port { Some(scheme) } else { None }
}

fn parse(text: &str) -> Result<Url, SeedError> {
    let url = Url::parse(text).map_err(|error| SeedError::Invalid(error.to_string()))?;
    // The URL Standard lets through commas, quotes and more, which no resolver accepts.
    let is_label = |label: &str| {
        !label.is_empty() && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_'))
    };
    match url.domain() {
        Some(name) if !name.strip_suffix('.').unwrap_or(name).split('.').all(is_label) => {
            Err(SeedError::Invalid("not a host name".into()))
        }
        _ => Ok(url),
    }
}

/// Guesses a scheme only for text that is clearly a host, so that a word, a number, a path or an
/// email address is an error and not a request to a stranger.
fn parse_bare(text: &str) -> Result<Url, SeedError> {
    let url = parse(&format!("https://{text}"))?;
    let is_email_or_path = !url.username().is_empty() || text.starts_with(['/', '\\']);
    let host = if is_email_or_path { None } else { url.host() };
    let is_local = match host {
        Some(Host::Domain(name)) if name == "localhost" || name.ends_with(".localhost") => true,
        Some(Host::Domain(name)) if name.trim_end_matches('.').contains('.') || url.port().is_some() => false,
        Some(Host::Ipv4(address)) if text.starts_with(&address.to_string()) => true,
        Some(Host::Ipv6(_)) => true,
        _ => return Err(SeedError::Invalid("neither a URL nor a host name".into())),
    };
    if is_local { parse(&format!("http://{text}")) } else { Ok(url) }
}
