//! Cookies for the length of a run, by RFC 6265. Names and values are bytes, and go back as they came.
//!
//! A request's cookies come from four places. Where two have a cookie of one name, the earlier place wins:
//!
//! 1. The jar of its chain of redirects, for the cookies whose values a link chose.
//! 2. Its site's jar. Each site has its own, so none can set another's.
//! 3. The user's `Cookie` headers.
//! 4. The user's cookie file. A cookie there that the site sets again stays there, and counts as the site's.

mod choice;
mod cookie;
mod date;
mod file;
mod jar;

use std::cmp::Reverse;
use std::path::Path;
use std::sync::Mutex;

use foldhash::HashSet;
use reqwest::header::{HeaderMap, HeaderValue, SET_COOKIE};

use self::cookie::{Cookie, split_pair};
use self::file::FileCookies;
use self::jar::Jar;
use super::lock;
use super::recent::Recent;
use crate::error::Result;
use crate::normalize::{Fingerprint, KeyRules, Parts};

const MAX_COOKIE_BYTES: usize = 4096;
/// The jars are kept in two generations of these sizes, which bound the memory of all cookies that sites set.
const SITES_GENERATION_BYTES: usize = 16 << 20;
const CHAINS_GENERATION_BYTES: usize = 2 << 20;

/// How the crawl came to a URL, which decides how long a cookie lasts whose value the URL chose.
#[derive(Clone, Copy)]
pub(crate) enum ReachedBy<'a> {
    /// It is a seed or a robots.txt, or one of those redirected to it. The cookie lasts like any other.
    Seed,
    /// A site named it. `chain` has the keys that redirected to it, and the cookie ends with that chain.
    Link { chain: &'a [Fingerprint] },
}

/// A request, as far as cookies depend on it.
#[derive(Clone, Copy)]
pub(super) struct CookieContext<'a> {
    pub url: &'a str,
    pub reached_by: ReachedBy<'a>,
    pub keys: &'a KeyRules,
    /// Whether the cookies of the user's file may go with it.
    pub uses_file: bool,
}

pub(super) struct Cookies {
    stores: Mutex<Stores>,
    /// The names of the cookies in the user's `Cookie` headers, for any host.
    user_names: HashSet<Vec<u8>>,
}

struct Stores {
    /// By [`CookieContext::chain_name`].
    chains: Recent<Jar>,
    sites: Recent<Jar>,
    file: FileCookies,
}

/// The name in a `name=value` pair.
pub(super) fn name_of(pair: &[u8]) -> &[u8] {
    split_pair(pair).map_or(pair, |(name, _)| name)
}

impl CookieContext<'_> {
    /// The first key of the request's chain, with the request's site.
    fn chain_name(&self) -> Option<String> {
        let ReachedBy::Link { chain } = self.reached_by else { return None };
        let link = chain.first().copied().unwrap_or_else(|| self.keys.fingerprint(self.url));
        Some(format!("{:x} {}", link.bits(), Parts::of(self.url).site()))
    }

    fn has_chosen(&self, cookie: &Cookie) -> bool {
        let ReachedBy::Link { chain } = self.reached_by else { return false };
        choice::is_chosen(cookie, Parts::of(self.url), chain.is_empty())
    }
}

impl Stores {
    /// The cookies for `request`, expired ones included.
    fn matching(&mut self, request: CookieContext) -> Vec<&Cookie> {
        let url = Parts::of(request.url);
        let mut found = Vec::new();
        if request.uses_file {
            found.extend(self.file.of_host(url).filter(|cookie| cookie.is_for(url)));
        }
        // Finding a URL's site takes a search of the public suffixes, which a crawl without cookies is spared.
        if !self.sites.is_empty()
            && let Some(jar) = self.sites.get(url.site())
        {
            found.extend(jar.cookies().iter().filter(|cookie| cookie.is_for(url)));
        }
        if !self.chains.is_empty()
            && let Some(name) = request.chain_name()
            && let Some(jar) = self.chains.get(&name)
        {
            for chosen in jar.cookies().iter().filter(|cookie| cookie.is_for(url)) {
                found.retain(|cookie| cookie.name != chosen.name);
                found.push(chosen);
            }
        }
        found
    }
}

impl Cookies {
    /// `user_cookies` are all the `name=value` pairs in the user's headers, for any host.
    pub fn new(user_cookies: &[Vec<u8>], file: Option<&Path>) -> Result<Self> {
        let stores = Stores {
            chains: Recent::new(CHAINS_GENERATION_BYTES, Jar::weight),
            sites: Recent::new(SITES_GENERATION_BYTES, Jar::weight),
            file: file.map(FileCookies::read).transpose()?.unwrap_or_default(),
        };
        let user_names = user_cookies.iter().map(|pair| name_of(pair).to_vec()).collect();
        Ok(Self { stores: Mutex::new(stores), user_names })
    }

    /// Whether the user's file had a live cookie for the host of `url` when the run began.
    pub fn file_has_host(&self, url: Parts) -> bool {
        lock(&self.stores).file.of_host(url).next().is_some()
    }

    /// The one `Cookie` header of `request`: longer paths first, and then the older first.
    ///
    /// `user_cookies` are the pairs in the user's headers for this request. They count as the oldest for the path `/`.
    pub fn header(&self, request: CookieContext, user_cookies: &[Vec<u8>]) -> Option<HeaderValue> {
        let mut stores = lock(&self.stores);
        let mut stored = stores.matching(request);
        stored.retain(|cookie| !cookie.is_from_file || user_cookies.iter().all(|pair| name_of(pair) != cookie.name));

        // Each pair comes with the length of its path.
        let mut outgoing = Vec::new();
        for pair in user_cookies {
            if stored.iter().all(|cookie| cookie.name != name_of(pair)) {
                outgoing.push(("/".len(), pair.clone()));
            }
        }
        for cookie in stored.iter().filter(|cookie| !cookie.is_expired()) {
            outgoing.push((cookie.path.len(), [&cookie.name[..], b"=", &cookie.value].concat()));
        }
        if outgoing.is_empty() {
            return None;
        }
        outgoing.sort_by_key(|&(path_length, _)| Reverse(path_length));
        let pairs: Vec<Vec<u8>> = outgoing.into_iter().map(|(_, pair)| pair).collect();
        HeaderValue::from_bytes(&pairs.join(&b"; "[..])).ok()
    }

    /// Keeps the cookies that the response to `request` sets in its `headers`.
    pub fn store(&self, request: CookieContext, headers: &HeaderMap) {
        if !headers.contains_key(SET_COOKIE) {
            return;
        }
        let url = Parts::of(request.url);
        let chain_name = request.chain_name();
        let mut stores = lock(&self.stores);
        let mut site_jar = stores.sites.take(url.site()).unwrap_or_default();
        let mut chain_jar = chain_name.as_ref().and_then(|name| stores.chains.take(name)).unwrap_or_default();
        for value in headers.get_all(SET_COOKIE).iter().filter(|value| value.len() <= MAX_COOKIE_BYTES) {
            let Some(cookie) = Cookie::parse(value.as_bytes(), url) else { continue };
            // Many sites set a choice again with each page that is asked for with it.
            let was_chosen = chain_jar.cookies().iter().any(|chosen| chosen.name == cookie.name);
            if was_chosen || request.has_chosen(&cookie) {
                chain_jar.set(cookie);
            } else if request.uses_file
                && let Some(old) = stores.file.same_as(&cookie)
            {
                *old = cookie;
            } else {
                site_jar.set(cookie);
            }
        }
        self.put_back(site_jar, url.site(), &mut stores.sites);
        if let Some(name) = chain_name {
            self.put_back(chain_jar, &name, &mut stores.chains);
        }
    }

    fn put_back(&self, mut jar: Jar, name: &str, jars: &mut Recent<Jar>) {
        jar.trim(&self.user_names);
        if !jar.cookies().is_empty() {
            jars.insert(name, jar);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::LazyLock;

    use super::*;

    const HOME: &str = "http://a.one.co.uk/a/b";
    static KEYS: LazyLock<KeyRules> = LazyLock::new(KeyRules::default);

    fn request(url: &str) -> CookieContext<'_> {
        CookieContext { url, reached_by: ReachedBy::Seed, keys: &KEYS, uses_file: true }
    }

    fn set(cookies: &Cookies, cookie: &str) {
        cookies.store(request(HOME), &HeaderMap::from_iter([(SET_COOKIE, cookie.parse().unwrap())]));
    }

    fn header(cookies: &Cookies, url: &str) -> String {
        cookies.header(request(url), &[]).map(|value| value.to_str().unwrap().to_owned()).unwrap_or_default()
    }

    #[test]
    fn cookies_stay_on_their_site() {
        let cookies = Cookies::new(&[], None).unwrap();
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
            let cookies = Cookies::new(&[], None).unwrap();
            set(&cookies, "first=1");
            for number in 0..1000 {
                set(&cookies, &format!("c{number}={value}"));
                if number == 100 {
                    set(&cookies, "later=1; HttpOnly");
                }
            }
            let header = header(&cookies, HOME);
            assert!(["first=1", "later=1", "c999="].iter().all(|cookie| header.contains(cookie)));
            assert!(header.len() < jar::MAX_BYTES + 1024 && header.matches("; ").count() < jar::MAX_COOKIES);
        }
    }

    #[test]
    fn no_limit_drops_a_cookie_of_the_file_even_with_a_new_value() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let line = |number| format!("a.one.co.uk\tFALSE\t/\tFALSE\t0\tmine{number}\told\n");
        std::fs::write(&file, (0..300).map(line).collect::<String>()).unwrap();
        let cookies = Cookies::new(&[], Some(file.path())).unwrap();
        set(&cookies, "mine200=new; Path=/");
        set(&cookies, "mine201=; Path=/; Max-Age=0");
        for number in 0..1000 {
            set(&cookies, &format!("c{number}=1; HttpOnly"));
        }
        let header = header(&cookies, HOME);
        assert!(header.contains("mine200=new") && !header.contains("mine201"));
        assert_eq!(header.matches("=old").count(), 298);
    }

    #[test]
    fn longer_paths_go_first_then_older_cookies_and_the_site_overrules_the_user() {
        let user_cookies = ["sid=old", "keep=1", "gone=1"].map(Vec::from);
        let cookies = Cookies::new(&user_cookies, None).unwrap();
        for cookie in ["z=1; Path=/", "sid=new; Path=/", "deep=1; Path=/a", "z=2; Path=/", "gone=; Path=/; Max-Age=0"] {
            set(&cookies, cookie);
        }
        assert_eq!(cookies.header(request(HOME), &user_cookies).unwrap(), "deep=1; keep=1; z=2; sid=new");
        assert_eq!(header(&cookies, HOME), "deep=1; z=2; sid=new");
    }

    #[test]
    fn a_value_goes_back_byte_for_byte() {
        let cookies = Cookies::new(&[], None).unwrap();
        let pair = HeaderValue::from_bytes(b"n\xe4me=\"caf\xe9\xa0\"\x85").unwrap();
        cookies.store(request(HOME), &HeaderMap::from_iter([(SET_COOKIE, pair.clone())]));
        assert_eq!(cookies.header(request(HOME), &[]), Some(pair));
    }
}
