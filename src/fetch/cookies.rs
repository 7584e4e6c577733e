//! Cookies for the length of a run, by RFC 6265. Each site has a jar of its own, so none can set another's.

use std::cmp::Reverse;
use std::sync::Mutex;

use cookie_store::Cookie;
use foldhash::HashSet;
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
/// The jars are kept in two generations of this size, which bounds the memory of all cookies.
const GENERATION_BYTES: usize = 16 << 20;
/// The memory of a cookie beyond its text, roughly.
const COOKIE_OVERHEAD: usize = 384;

pub(super) struct Cookies {
    jars: Mutex<Recent<Jar>>,
    /// The names of the cookies in the user's `Cookie` headers, for any host.
    user_cookie_names: HashSet<String>,
}

/// One site's cookies, the oldest first. An expired cookie stays only if the user has one of its name, which it
/// then keeps from being sent.
#[derive(Default)]
struct Jar(Vec<Cookie<'static>>);

/// A cookie that is to be sent.
struct Outgoing {
    path_length: usize,
    /// `name=value`
    pair: String,
}

/// The name in a `name=value` pair.
fn name_of(pair: &str) -> &str {
    match pair.split_once('=') {
        Some((name, _)) => name.trim_end(),
        None => pair,
    }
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
            let newest = self.0.len() - 1;
            let first_unprotected = PROTECTED_COOKIES.min(newest);
            // A login is usually `HttpOnly`, so the others go first.
            let not_http_only = (first_unprotected..newest).find(|&at| self.0[at].http_only() != Some(true));
            self.0.remove(not_http_only.unwrap_or(first_unprotected));
        }
    }
}

impl Cookies {
    /// `user_cookies` are all the `name=value` pairs that the user has given, for any host.
    pub fn new(user_cookies: &[String]) -> Self {
        Self {
            jars: Mutex::new(Recent::new(GENERATION_BYTES, Jar::weight)),
            user_cookie_names: user_cookies.iter().map(|pair| name_of(pair).to_owned()).collect(),
        }
    }

    /// The value of the one `Cookie` header for `url`: longer paths first, and then the older first.
    ///
    /// `user_cookies` are the user's `name=value` pairs for this request. They count as the oldest for the path `/`,
    /// and give way to the site's cookies of the same name.
    pub fn header(&self, url: &Url, user_cookies: &[String]) -> Option<String> {
        let mut jars = lock(&self.jars);
        let mut site_cookies = Vec::new();
        // Finding a URL's site takes a search of the public suffixes, which a crawl without cookies is spared.
        if !jars.is_empty()
            && let Some(jar) = jars.get(Parts::of(url.as_str()).site())
        {
            site_cookies.extend(jar.0.iter().filter(|cookie| cookie.matches(url)));
        }

        let mut outgoing = Vec::new();
        for pair in user_cookies {
            if site_cookies.iter().all(|cookie| cookie.name() != name_of(pair)) {
                outgoing.push(Outgoing { path_length: "/".len(), pair: pair.clone() });
            }
        }
        for cookie in site_cookies.iter().filter(|cookie| !cookie.is_expired()) {
            let pair = format!("{}={}", cookie.name(), cookie.value());
            outgoing.push(Outgoing { path_length: cookie.path.len(), pair });
        }
        if outgoing.is_empty() {
            return None;
        }
        outgoing.sort_by_key(|cookie| Reverse(cookie.path_length));
        let pairs: Vec<String> = outgoing.into_iter().map(|cookie| cookie.pair).collect();
        Some(pairs.join("; "))
    }

    /// Keeps the cookies that the response from `url` sets in its `headers`.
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
        jar.0.retain(|cookie| !cookie.is_expired() || self.user_cookie_names.contains(cookie.name()));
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
        cookies.header(&url.parse().unwrap(), &[]).unwrap_or_default()
    }

    #[test]
    fn cookies_stay_on_their_site() {
        let cookies = Cookies::new(&[]);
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
            let cookies = Cookies::new(&[]);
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
        let user_cookies = ["sid=old", "keep=1", "gone=1"].map(String::from);
        let cookies = Cookies::new(&user_cookies);
        for cookie in ["z=1; Path=/", "sid=new; Path=/", "deep=1; Path=/a", "z=2; Path=/", "gone=; Path=/; Max-Age=0"] {
            set(&cookies, cookie);
        }
        assert_eq!(cookies.header(&HOME.parse().unwrap(), &user_cookies).unwrap(), "deep=1; keep=1; z=2; sid=new");
        assert_eq!(header(&cookies, HOME), "deep=1; z=2; sid=new");
    }
}
