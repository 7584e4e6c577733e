//! What lets a server answer that a page has not changed (RFC 9110, section 13).

use reqwest::header::{ETAG, HeaderMap, HeaderName, HeaderValue, IF_MODIFIED_SINCE, IF_NONE_MATCH, LAST_MODIFIED};
use serde::{Deserialize, Serialize};

/// A longer one is not kept.
const MAX_BYTES: usize = 256;

/// The order of the fields is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Validators {
    pub etag: Option<String>,
    pub last_modified: Option<String>,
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
        for (name, value) in [(IF_NONE_MATCH, &self.etag), (IF_MODIFIED_SINCE, &self.last_modified)] {
            if let Some(Ok(value)) = value.as_ref().map(HeaderValue::try_from) {
                headers.insert(name, value);
            }
        }
        headers
    }
}
