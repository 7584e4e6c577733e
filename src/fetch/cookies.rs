//! Cookies for the length of a run, by RFC 6265. Each site has a jar of its own, so none can set another's.

use std::cmp::Reverse;
use std::sync::Mutex;

use cookie_store::Cookie;
use reqwest::header::{HeaderMap, SET_COOKIE};
use url::Url;

use super::lock;
use super::recent::Recent;
use crate::normalize::Parts;

const MAX_COOKIE_BYTES: usize = 4096;
/// As many as browsers keep for a site.
const MAX_SITE_COOKIES: usize = 180;
const MAX_SITE_BYTES: usize = 64 << 10;
/// A login is among a site's first cookies, so this many of those are the last to go.
const PROTECTED_COOKIES: usize = 12;
/// Twice this is the most that all sites' cookies take.
const GENERATION_BYTES: usize = 16 << 20;
/// The memory of a cookie beyond its text, roughly.
const COOKIE_OVERHEAD: usize = 384;

pub(super) struct Cookies {
    jars: Mutex<Recent<Jar>>,
    /// The `name=value` pairs of the user's `Cookie` headers.
    given: Vec<String>,
}

/// One site's cookies, the oldest first. An expired one stays only if it overrules a given one.
#[derive(Default)]
struct Jar(Vec<Cookie<'static>>);

fn name_of(pair: &str) -> &str {
    pair.split_once('=').map_or(pair, |(name, _)| name.trim_end())
}

impl Jar {
    fn text_bytes(&self) -> usize {
        self.0.iter().map(|cookie| cookie.name().len() + cookie.value().len() + cookie.path.len()).sum()
    }

    fn weight(&self) -> usize {
        self.text_bytes() + self.0.len() * COOKIE_OVERHEAD
    }

    /// A cookie that replaces another keeps that one's age.
    fn set(&mut self, new: Cookie<'static>) {
        let is_same = |old: &Cookie| {
            old.name() == new.name() && *old.path == *new.path && old.domain.as_cow() == new.domain.as_cow()
        };
        match self.0.iter().position(is_same) {
            Some(at) => self.0[at] = new,
            None => self.0.push(new),
        }
    }

    /// Drops the oldest cookies that are least likely to be a login, until the jar is within its limits.
    fn trim(&mut self) {
        while self.0.len() > MAX_SITE_COOKIES || self.text_bytes() > MAX_SITE_BYTES {
            let first = PROTECTED_COOKIES.min(self.0.len() - 1);
            let for_scripts = (first..self.0.len() - 1).find(|&at| self.0[at].http_only() != Some(true));
            self.0.remove(for_scripts.unwrap_or(first));
        }
    }
}

impl Cookies {
    /// `given` are the values of the user's `Cookie` headers.
    pub fn new(given: impl Iterator<Item = String>) -> Self {
        let mut pairs = Vec::new();
        for header in given {
            pairs.extend(header.split(';').map(str::trim).filter(|pair| !pair.is_empty()).map(String::from));
        }
        Self { jars: Mutex::new(Recent::new(GENERATION_BYTES, Jar::weight)), given: pairs }
    }

    pub fn has_given(&self) -> bool {
        !self.given.is_empty()
    }

    /// The value of the one `Cookie` header for `url`: longer paths first, and then the older first.
    ///
    /// The given cookies count as the oldest for the path `/`, and give way to the site's of the same name.
    pub fn header(&self, url: &Url, with_given: bool) -> Option<String> {
        let given = if with_given { &self.given[..] } else { &[] };
        let mut jars = lock(&self.jars);
        let jar = if jars.is_empty() { None } else { jars.get(Parts::of(url.as_str()).site()) };
        let matching: Vec<_> = jar.iter().flat_map(|jar| &jar.0).filter(|cookie| cookie.matches(url)).collect();

        let mut pairs = Vec::new();
        for pair in given {
            if matching.iter().all(|cookie| cookie.name() != name_of(pair)) {
                pairs.push(("/".len(), pair.clone()));
            }
        }
        for cookie in matching.iter().filter(|cookie| !cookie.is_expired()) {
            pairs.push((cookie.path.len(), format!("{}={}", cookie.name(), cookie.value())));
        }
        if pairs.is_empty() {
            return None;
        }
        pairs.sort_by_key(|&(path_length, _)| Reverse(path_length));
        Some(pairs.into_iter().map(|(_, pair)| pair).collect::<Vec<_>>().join("; "))
    }

    pub fn store(&self, url: &Url, headers: &HeaderMap) {
        if !headers.contains_key(SET_COOKIE) {
            return;
        }
        let site = Parts::of(url.as_str()).site();
        let mut jars = lock(&self.jars);
        let mut jar = jars.take(site).unwrap_or_default();
        for value in headers.get_all(SET_COOKIE).iter().filter(|value| value.len() <= MAX_COOKIE_BYTES) {
            // A cookie that is malformed, or for another domain, is ignored as a browser would.
            if let Ok(cookie) = Cookie::parse(String::from_utf8_lossy(value.as_bytes()), url)
                && cookie.domain.matches(url)
            {
                jar.set(cookie.into_owned());
            }
        }
        jar.0.retain(|cookie| !cookie.is_expired() || self.given.iter().any(|pair| name_of(pair) == cookie.name()));
        jar.trim();
        if !jar.0.is_empty() {
            jars.insert(site, jar);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOME: &str = "http://a.one.co.uk/a/b";

    fn set(cookies: &Cookies, cookie: &str) {
        cookies.store(&HOME.parse().unwrap(), &HeaderMap::from_iter([(SET_COOKIE, cookie.parse().unwrap())]));
    }

    fn header(cookies: &Cookies, url: &str) -> String {
        cookies.header(&url.parse().unwrap(), true).unwrap_or_default()
    }

    #[test]
    fn cookies_stay_on_their_site() {
        let cookies = Cookies::new([].into_iter());
        set(&cookies, "site=1; Domain=one.co.uk; Path=/");
        set(&cookies, "wide=1; Domain=co.uk; Path=/");
        set(&cookies, "other=1; Domain=b.one.co.uk; Path=/");
        assert_eq!(header(&cookies, "http://two.co.uk/"), "");
        assert!(header(&cookies, "http://b.one.co.uk/").starts_with("site=1"));
        assert!(!header(&cookies, "http://b.one.co.uk/").contains("other"));
    }

    #[test]
    fn a_flood_stays_within_the_bound_and_spares_the_login() {
        for value in ["x".into(), "x".repeat(4000)] {
            let cookies = Cookies::new([].into_iter());
            set(&cookies, "first=1");
            for number in 0..1000 {
                set(&cookies, &format!("c{number}={value}"));
                if number == 100 {
                    set(&cookies, "later=1; HttpOnly");
                }
            }
            let header = header(&cookies, HOME);
            assert!(["first=1", "later=1", "c999="].iter().all(|cookie| header.contains(cookie)));
            assert!(header.len() < MAX_SITE_BYTES + 1024 && header.matches("; ").count() < MAX_SITE_COOKIES);
        }
    }

    #[test]
    fn longer_paths_go_first_then_older_cookies_and_the_site_overrules_the_user() {
        let cookies = Cookies::new(["sid=old; keep=1;".to_owned(), "gone=1".to_owned()].into_iter());
        for cookie in ["z=1; Path=/", "sid=new; Path=/", "deep=1; Path=/a", "z=2; Path=/", "gone=; Path=/; Max-Age=0"] {
            set(&cookies, cookie);
        }
        assert_eq!(header(&cookies, HOME), "deep=1; keep=1; z=2; sid=new");
        assert_eq!(cookies.header(&HOME.parse().unwrap(), false).unwrap(), "deep=1; z=2; sid=new");
    }
}
