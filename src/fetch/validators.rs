//! What lets a server answer that a page has not changed (RFC 9110, section 13).

use std::time::{Duration, SystemTime};

use reqwest::header::{ETAG, HeaderMap, HeaderName, HeaderValue, IF_MODIFIED_SINCE, IF_NONE_MATCH, LAST_MODIFIED};
use serde::{Deserialize, Serialize};

/// A longer one is not kept.
const MAX_BYTES: usize = 256;
/// How far a server's clock may be ahead.
const MAX_SKEW: Duration = Duration::from_secs(3600);

/// The order of the fields is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Validators {
    pub etag: Option<String>,
    pub last_modified: Option<String>,
}

/// Apache adds the name of the compression to a tag, and by default does not know that tag when it comes back.
fn tags_to_match(etag: &str) -> String {
    match ["-gzip\"", "-br\""].iter().find_map(|ending| etag.strip_suffix(ending)) {
        Some(start) => format!("{start}\", {etag}"),
        None => etag.to_owned(),
    }
}

impl Validators {
    pub fn of(response_headers: &HeaderMap) -> Self {
        let value = |name: HeaderName| {
            let value = str::from_utf8(response_headers.get(name)?.as_bytes()).ok()?;
            Some(value).filter(|value| (1..=MAX_BYTES).contains(&value.len())).map(String::from)
        };
        Self { etag: value(ETAG), last_modified: value(LAST_MODIFIED) }
    }

    /// Servers send both with a file from their disk.
    pub fn has_both(&self) -> bool {
        self.etag.is_some() && self.last_modified.is_some()
    }

    /// The headers that make a request conditional.
    pub fn conditions(&self) -> HeaderMap {
        let mut headers = HeaderMap::new();
        // A server that compares dates would find no edit to be later than a date in the future.
        let is_ahead =
            |date: &str| httpdate::parse_http_date(date).is_ok_and(|date| date > SystemTime::now() + MAX_SKEW);
        let last_modified = self.last_modified.as_deref().filter(|date| !is_ahead(date));
        let tags = self.etag.as_deref().map(tags_to_match);
        for (name, value) in [(IF_NONE_MATCH, tags.as_deref()), (IF_MODIFIED_SINCE, last_modified)] {
            if let Some(Ok(value)) = value.map(|text| HeaderValue::from_bytes(text.as_bytes())) {
                headers.insert(name, value);
            }
        }
        headers
    }
}

#[test]
fn a_date_in_the_future_is_not_sent() {
    let sent = |date: &str| Validators { etag: None, last_modified: Some(date.into()) }.conditions().len();
    assert_eq!([sent("Wed, 01 Jan 2020 00:00:00 GMT"), sent("Fri, 01 Jan 2100 00:00:00 GMT")], [1, 0]);
}
