//! One cookie: how `Set-Cookie` gives it, and which requests it goes with (RFC 6265, section 5).

use std::time::{Duration, SystemTime};

use super::date;
use crate::normalize::Parts;

#[derive(Clone)]
pub(super) struct Cookie {
    pub name: Vec<u8>,
    pub value: Vec<u8>,
    /// As a URL has it, without a port.
    pub domain: String,
    pub covers_subdomains: bool,
    pub path: Vec<u8>,
    pub is_secure: bool,
    pub is_http_only: bool,
    /// `None` lasts for the run.
    pub expires: Option<SystemTime>,
    /// Whether it is still as the user's cookie file had it.
    pub is_from_file: bool,
}

/// The two sides of the first `=` in `pair`, without the spaces around them.
pub(super) fn split_pair(pair: &[u8]) -> Option<(&[u8], &[u8])> {
    let equals = memchr::memchr(b'=', pair)?;
    Some((pair[..equals].trim_ascii(), pair[equals + 1..].trim_ascii()))
}

impl Cookie {
    /// Reads a `Set-Cookie` header of the response from `url`. `None` if it is malformed, or for another domain.
    pub fn parse(header: &[u8], url: Parts) -> Option<Self> {
        let mut parts = header.split(|&byte| byte == b';');
        let (name, value) = split_pair(parts.next()?)?;
        let mut cookie = Self {
            name: name.to_vec(),
            value: value.to_vec(),
            domain: url.name().to_owned(),
            covers_subdomains: false,
            path: default_path(url).into(),
            is_secure: false,
            is_http_only: false,
            expires: None,
            is_from_file: false,
        };
        let mut max_age = None;
        for attribute in parts {
            let (name, value) = split_pair(attribute).unwrap_or((attribute.trim_ascii(), b""));
            match name.to_ascii_lowercase().as_slice() {
                b"expires" => cookie.expires = date::parse(value).or(cookie.expires),
                b"max-age" => max_age = parse_max_age(value).or(max_age),
                b"domain" if !value.is_empty() => {
                    let domain = value.strip_prefix(b".").unwrap_or(value);
                    cookie.domain = String::from_utf8_lossy(domain).to_ascii_lowercase();
                    cookie.covers_subdomains = true;
                }
                b"path" if value.starts_with(b"/") => cookie.path = value.to_vec(),
                b"path" => cookie.path = default_path(url).into(),
                b"secure" => cookie.is_secure = true,
                b"httponly" => cookie.is_http_only = true,
                _ => {}
            }
        }
        if let Some(max_age) = max_age {
            cookie.expires = SystemTime::now().checked_add(max_age);
        }
        if cookie.name.is_empty() || !cookie.is_for_host(url) { None } else { Some(cookie) }
    }

    pub fn is_expired(&self) -> bool {
        self.expires.is_some_and(|time| time <= SystemTime::now())
    }

    /// Whether setting the one replaces the other.
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.name == other.name && self.path == other.path && self.domain == other.domain
    }

    pub fn is_for_host(&self, url: Parts) -> bool {
        match url.name().strip_suffix(&self.domain) {
            Some("") => true,
            Some(subdomain) => self.covers_subdomains && subdomain.ends_with('.') && url.address().is_none(),
            None => false,
        }
    }

    /// Whether it goes with a request for `url`, unless it has expired.
    pub fn is_for(&self, url: Parts) -> bool {
        let is_for_path = match url.path().as_bytes().strip_prefix(self.path.as_slice()) {
            Some(rest) => rest.is_empty() || rest.starts_with(b"/") || self.path.ends_with(b"/"),
            None => false,
        };
        is_for_path && self.is_for_host(url) && (!self.is_secure || is_confidential(url))
    }
}

/// As in browsers, a request that stays on this machine is as good as an encrypted one.
fn is_confidential(url: Parts) -> bool {
    url.secure || url.name() == "localhost" || url.address().is_some_and(|address| address.is_loopback())
}

fn default_path(url: Parts<'_>) -> &str {
    match url.path().rsplit_once('/') {
        Some((folder, _)) if !folder.is_empty() => folder,
        _ => "/",
    }
}

fn parse_max_age(value: &[u8]) -> Option<Duration> {
    let digits = value.strip_prefix(b"-").unwrap_or(value);
    if digits.is_empty() || !digits.iter().all(u8::is_ascii_digit) {
        return None;
    }
    if value.starts_with(b"-") {
        return Some(Duration::ZERO);
    }
    Some(Duration::from_secs(str::from_utf8(digits).ok()?.parse().unwrap_or(u64::MAX)))
}

#[test]
fn a_cookie_goes_where_its_attributes_say() {
    for (header, url, expected) in [
        ("a=1", "http://www.a.test/x", true),
        ("a=1", "http://www.a.test/xy", false),
        ("a=1", "http://b.www.a.test/x", false),
        ("a=1; PATH = /; domain=.A.test", "http://b.a.test/", true),
        ("a=1; Path=/; Domain=a.test", "http://ba.test/", false),
        ("a=1; Domain=b.test", "http://b.test/x", false),
        ("a=1; Secure", "http://www.a.test/x", false),
        ("a=1; Secure", "https://www.a.test/x/z?q", true),
        ("a=1; Expires=Thursday, 1 January 1970 0:0:1 UTC", "http://www.a.test/x", false),
        ("a=1; Max-Age=99999999999999999999; Expires=1 Jan 1970 0:0:1", "http://www.a.test/x", true),
        ("a=1; Max-Age=-1", "http://www.a.test/x", false),
        ("a=1; Max-Age=soon; Expires=never", "http://www.a.test/x", true),
        ("=1", "http://www.a.test/x", false),
    ] {
        let cookie = Cookie::parse(header.as_bytes(), Parts::of("http://www.a.test/x/y"));
        let is_sent = cookie.is_some_and(|cookie| cookie.is_for(Parts::of(url)) && !cookie.is_expired());
        assert_eq!(is_sent, expected, "{header} to {url}");
    }
}
