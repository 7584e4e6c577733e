//! Which of the user's headers a request gets.
//!
//! A general header goes to the seeds' hosts. A host table's header goes to the hosts that the table names, where it
//! replaces a general one of the same name. Over plain http, either goes only to a host that has an http seed. A table
//! that names the port needs no seed, but is not used for a host whose seeds are all https.
//!
//! A cookie file may hold all of a browser's logins, so only the seeds' sites get theirs.

use reqwest::header::{COOKIE, HeaderMap, HeaderName};

use crate::error::Result;
use crate::normalize::Parts;
use crate::policy::{Policy, SeedHosts};
use crate::settings::{HEADER_FORM, HostTables, parse_header};
use crate::{Error, Secret, Settings};

pub(super) struct UserHeaders {
    general: HeaderMap,
    has_cookie_file: bool,
}

impl UserHeaders {
    pub fn new(settings: &Settings) -> Result<Self> {
        if settings.headers.iter().any(|header| parse_header(header).is_none()) {
            return Err(Error::setting("header", HEADER_FORM));
        }
        Ok(Self { general: header_map(&settings.headers), has_cookie_file: settings.cookies.is_some() })
    }

    /// The user's headers for `url`.
    pub fn for_request(&self, url: Parts, tables: &HostTables, policy: &Policy) -> HeaderMap {
        let mut headers = HeaderMap::new();
        if !self.general.is_empty() && policy.gets_headers(url) {
            headers = self.general.clone();
        }
        if !tables.is_empty() && !is_downgrade(url, policy) {
            let table = if url.secure {
                tables.get(url.host)
            } else if policy.seeds.gets_headers(url) {
                tables.get_for_plain_http(url.host)
            } else {
                tables.get_naming_http_port(url.host)
            };
            // `extend` replaces all values of a name.
            headers.extend(header_map(&table.headers));
        }
        headers
    }

    /// Whether the cookies that the user's file has for `url` may go there.
    pub fn gets_cookie_file(&self, url: Parts, policy: &Policy) -> bool {
        let seeds = policy.own_seeds.as_ref().unwrap_or(&policy.seeds);
        self.has_cookie_file && seeds.site_gets_cookies(url) && !is_downgrade(url, policy)
    }
}

/// Whether `url` is plain http on a host whose seeds are all https. In a job, this worker's own seeds suffice.
fn is_downgrade(url: Parts, policy: &Policy) -> bool {
    let forbids = |seeds: &SeedHosts| seeds.has_host(url) && !seeds.gets_headers(url);
    forbids(&policy.seeds) || policy.own_seeds.as_deref().is_some_and(forbids)
}

/// A site can name its login's header as it likes, so only those that are known to say something else are none.
pub(super) fn may_be_login(name: &HeaderName) -> bool {
    let others = ["user-agent", "from", "referer", "dnt", "cache-control", "pragma", "upgrade-insecure-requests"];
    let name = name.as_str();
    !others.contains(&name) && !name.starts_with("accept") && !name.starts_with("sec-")
}

/// Parses headers that have been checked.
fn header_map<'a>(headers: impl IntoIterator<Item = &'a Secret>) -> HeaderMap {
    headers.into_iter().filter_map(parse_header).collect()
}

/// Removes the `Cookie` headers, and returns their `name=value` pairs.
pub(super) fn take_cookies(headers: &mut HeaderMap) -> Vec<Vec<u8>> {
    let mut pairs = Vec::new();
    for value in headers.get_all(COOKIE) {
        let parts = value.as_bytes().split(|&byte| byte == b';').map(<[u8]>::trim_ascii);
        pairs.extend(parts.filter(|pair| !pair.is_empty()).map(Vec::from));
    }
    headers.remove(COOKIE);
    pairs
}

/// The `name=value` pairs of every `Cookie` header in `settings`, whichever hosts it is for.
pub(super) fn all_cookies(settings: &Settings) -> Vec<Vec<u8>> {
    let from_tables = settings.hosts.values().flat_map(|table| &table.headers);
    take_cookies(&mut header_map(settings.headers.iter().chain(from_tables)))
}
