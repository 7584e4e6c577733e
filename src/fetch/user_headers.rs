//! Which of the user's headers a request gets.
//!
//! A general header goes to the seeds' hosts. A host table's header goes to the hosts that the table names, where it
//! replaces a general one of the same name. Neither goes over plain http to a host whose seeds are all https.

use reqwest::header::{COOKIE, HeaderMap};

use crate::error::Result;
use crate::normalize::Parts;
use crate::policy::{Policy, SeedHosts};
use crate::settings::{HEADER_FORM, parse_header};
use crate::{Error, Secret, Settings};

pub(super) struct UserHeaders {
    general: HeaderMap,
}

impl UserHeaders {
    pub fn new(settings: &Settings) -> Result<Self> {
        if settings.headers.iter().any(|header| parse_header(header).is_none()) {
            return Err(Error::setting("header", HEADER_FORM));
        }
        Ok(Self { general: header_map(&settings.headers) })
    }

    /// The user's headers for `url`, given those that the host tables have for its host.
    pub fn for_request(&self, url: Parts, from_tables: &[Secret], policy: &Policy) -> HeaderMap {
        let mut headers = HeaderMap::new();
        if !self.general.is_empty() && policy.gets_headers(url) {
            headers = self.general.clone();
        }
        if !from_tables.is_empty() && !is_downgrade(url, policy) {
            // `extend` replaces all values of a name.
            headers.extend(header_map(from_tables));
        }
        headers
    }
}

/// Whether `url` is plain http on a host whose seeds are all https. In a job, this worker's own seeds suffice.
fn is_downgrade(url: Parts, policy: &Policy) -> bool {
    let forbids = |seeds: &SeedHosts| seeds.has_host(url) && !seeds.gets_headers(url);
    forbids(&policy.seeds) || policy.own_seeds.as_deref().is_some_and(forbids)
}

/// Parses headers that have been checked.
fn header_map<'a>(headers: impl IntoIterator<Item = &'a Secret>) -> HeaderMap {
    headers.into_iter().filter_map(parse_header).collect()
}

/// Removes the `Cookie` headers, and returns their `name=value` pairs.
pub(super) fn take_cookies(headers: &mut HeaderMap) -> Vec<String> {
    let mut pairs = Vec::new();
    for value in headers.get_all(COOKIE) {
        let text = String::from_utf8_lossy(value.as_bytes());
        pairs.extend(text.split(';').map(str::trim).filter(|pair| !pair.is_empty()).map(String::from));
    }
    headers.remove(COOKIE);
    pairs
}

/// The `name=value` pairs of every `Cookie` header in `settings`, whichever hosts it is for.
pub(super) fn all_cookies(settings: &Settings) -> Vec<String> {
    let from_tables = settings.hosts.values().flat_map(|table| &table.headers);
    take_cookies(&mut header_map(settings.headers.iter().chain(from_tables)))
}
