//! Cookies for the length of a run. Each site has a jar of its own, so none can set another's.

use std::sync::Mutex;

use cookie_store::CookieStore;
use reqwest::header::{HeaderMap, SET_COOKIE};
use url::Url;

use super::lock;
use super::recent::Recent;
use crate::normalize::Parts;

const MAX_COOKIE_BYTES: usize = 4096;
/// A site with more than this starts over with an empty jar.
const MAX_SITE_BYTES: usize = 64 << 10;
/// Twice this is the most that all sites' cookies take.
const GENERATION_BYTES: usize = 16 << 20;
/// The maps around a cookie, roughly.
const COOKIE_OVERHEAD: usize = 1024;

pub(super) struct Cookies(Mutex<Recent<CookieStore>>);

fn weigh(jar: &CookieStore) -> usize {
    let text = |cookie: &cookie_store::Cookie| cookie.name().len() + cookie.value().len() + cookie.path.len();
    jar.iter_any().map(|cookie| COOKIE_OVERHEAD + text(cookie)).sum()
}

impl Cookies {
    pub fn new() -> Self {
        Self(Mutex::new(Recent::new(GENERATION_BYTES, weigh)))
    }

    /// The value of the `Cookie` header for `url`.
    pub fn header(&self, url: &Url) -> Option<String> {
        let mut jars = lock(&self.0);
        if jars.is_empty() {
            return None;
        }
        let jar = jars.get(Parts::of(url.as_str()).site())?;
        let pairs: Vec<_> = jar.get_request_values(url).map(|(name, value)| format!("{name}={value}")).collect();
        (!pairs.is_empty()).then(|| pairs.join("; "))
    }

    pub fn store(&self, url: &Url, headers: &HeaderMap) {
        if !headers.contains_key(SET_COOKIE) {
            return;
        }
        let site = Parts::of(url.as_str()).site();
        let mut jars = lock(&self.0);
        let mut jar = jars.take(site).filter(|jar| weigh(jar) < MAX_SITE_BYTES).unwrap_or_default();
        for value in headers.get_all(SET_COOKIE).iter().filter(|value| value.len() <= MAX_COOKIE_BYTES) {
            // A cookie that is malformed, or for another domain, is ignored as a browser would.
            _ = jar.parse(&String::from_utf8_lossy(value.as_bytes()), url);
        }
        if weigh(&jar) > 0 {
            jars.insert(site, jar);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cookies_stay_on_their_site_and_within_their_bound() {
        let cookies = Cookies::new();
        let url = |text| Url::parse(text).unwrap();
        let set = |cookie: String| {
            cookies.store(&url("http://a.one.co.uk/"), &HeaderMap::from_iter([(SET_COOKIE, cookie.parse().unwrap())]))
        };
        set("site=1; Domain=one.co.uk".into());
        assert_eq!(cookies.header(&url("http://b.one.co.uk/")).unwrap(), "site=1");
        set("wide=1; Domain=co.uk".into());
        assert_eq!(cookies.header(&url("http://two.co.uk/")), None);
        (0..1000).for_each(|number| set(format!("c{number}={}", "x".repeat(1000))));
        let header = cookies.header(&url("http://a.one.co.uk/")).unwrap();
        assert!(header.contains("c999=") && header.len() < MAX_SITE_BYTES);
    }
}
