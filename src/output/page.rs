//! The record of one finished URL.

use std::time::SystemTime;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

use crate::fetch::{ErrorKind, Failure, is_transient_status};
use crate::stats::{Counter, Counts};

/// What stands before the target in the few words that Redis keeps of a seed that has moved.
pub(crate) const REDIRECTS_TO: &str = "it redirects to ";

/// One finished URL: a line of `pages.jsonl`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Page {
    /// The URL that was requested.
    pub url: String,
    /// The HTTP status, or `None` if no response came.
    pub status: Option<u16>,
    /// What went wrong, as `kind: cause`.
    pub error: Option<String>,
    /// The kind of `error`.
    pub error_kind: Option<ErrorKind>,
    /// The number of links between a seed and this page.
    pub depth: u32,
    /// The page that first linked or redirected here.
    pub referrer: Option<String>,
    /// Where a redirect leads.
    pub redirect_to: Option<String>,
    /// The `Content-Type` header.
    pub content_type: Option<String>,
    /// The length of the body, as far as it was read, after decompression.
    pub bytes: u64,
    /// Whether only the start of a wanted body could be used.
    pub truncated: bool,
    /// The page's title.
    pub title: Option<String>,
    /// When the last request for it started.
    #[serde(with = "rfc3339")]
    pub fetched_at: SystemTime,
    /// The number of links on the page, skipped and repeated ones included.
    pub links: u64,
    /// The number of links that were new to the crawl.
    pub new_links: u64,
    /// The number of requests that it took.
    pub tries: u32,
    /// The page's `rel="canonical"` link.
    pub canonical: Option<String>,
    /// Whether the page asks not to be indexed.
    pub noindex: bool,
    /// The XXH3-128 hash of the decompressed body, in hexadecimal. `None` if the body was not wanted and not read.
    pub content_hash: Option<String>,
    #[serde(default, deserialize_with = "text_or_none")]
    pub(crate) text_hash: Option<String>,
    #[serde(default, deserialize_with = "text_or_none")]
    pub(crate) duplicate_of: Option<String>,
    #[serde(default, deserialize_with = "text_or_none")]
    pub(crate) etag: Option<String>,
    #[serde(default, deserialize_with = "text_or_none")]
    pub(crate) last_modified: Option<String>,
    #[serde(default, deserialize_with = "text_or_none", skip_serializing_if = "Option::is_none")]
    pub(crate) change: Option<String>,
    /// The WARC file that holds the response, relative to the state folder.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warc_file: Option<String>,
    /// Where the response record starts in that file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warc_offset: Option<u64>,
    /// The fields that `extract` asked for, `text`, and with `render` also `rendered` and `rendering`.
    #[serde(flatten)]
    pub fields: Map<String, Value>,
}

/// In a record of version 2, a list of the user's may have the name of one of these fields.
fn text_or_none<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    Ok(match Value::deserialize(deserializer)? {
        Value::String(text) => Some(text),
        _ => None,
    })
}

mod rfc3339 {
    use std::time::SystemTime;

    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(time: &SystemTime, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&humantime::format_rfc3339_millis(*time))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SystemTime, D::Error> {
        humantime::parse_rfc3339(&String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}

impl Page {
    /// The field that `--text` adds. Without that setting, `--extract` may use the name.
    pub(crate) const TEXT: &str = "text";
    /// The fields that `--render` adds. The same holds for their names.
    pub(crate) const RENDERED: &str = "rendered";
    pub(crate) const RENDERING: &str = "rendering";
    /// The names that `--extract` may not use.
    pub(crate) const FIELDS: &[&str] = &[
        "url",
        "status",
        "error",
        "error_kind",
        "depth",
        "referrer",
        "redirect_to",
        "content_type",
        "bytes",
        "truncated",
        "title",
        "fetched_at",
        "links",
        "new_links",
        "tries",
        "canonical",
        "noindex",
        "content_hash",
        "text_hash",
        "duplicate_of",
        "etag",
        "last_modified",
        "change",
        "warc_file",
        "warc_offset",
    ];

    pub(crate) fn new(url: String, depth: u32, referrer: Option<String>, tries: u32) -> Self {
        Self {
            url,
            status: None,
            error: None,
            error_kind: None,
            depth,
            referrer,
            redirect_to: None,
            content_type: None,
            bytes: 0,
            truncated: false,
            title: None,
            fetched_at: SystemTime::now(),
            links: 0,
            new_links: 0,
            tries,
            canonical: None,
            noindex: false,
            content_hash: None,
            text_hash: None,
            duplicate_of: None,
            etag: None,
            last_modified: None,
            change: None,
            warc_file: None,
            warc_offset: None,
            fields: Map::new(),
        }
    }

    /// The hash of the page's title and visible text, in hexadecimal. Large static files have none.
    pub fn text_hash(&self) -> Option<&str> {
        self.text_hash.as_deref()
    }

    /// The first URL that gave the same page, if that is another.
    pub fn duplicate_of(&self) -> Option<&str> {
        self.duplicate_of.as_deref()
    }

    /// With [`Settings::text`](crate::Settings::text), the page's main content as Markdown.
    pub fn text(&self) -> Option<&str> {
        self.fields.get(Self::TEXT)?.as_str()
    }

    /// Whether a browser has run its scripts, for [`Settings::render`](crate::Settings::render).
    pub fn rendered(&self) -> bool {
        self.fields.get(Self::RENDERED) == Some(&Value::Bool(true))
    }

    /// The `ETag` header.
    pub fn etag(&self) -> Option<&str> {
        self.etag.as_deref()
    }

    /// The `Last-Modified` header.
    pub fn last_modified(&self) -> Option<&str> {
        self.last_modified.as_deref()
    }

    /// In a run that refreshes, why the page has this record: `new`, `changed` or `gone`.
    pub fn change(&self) -> Option<&str> {
        self.change.as_deref()
    }

    pub(crate) fn fail(&mut self, failure: Failure) {
        self.error = Some(failure.to_string());
        self.error_kind = Some(failure.kind);
    }

    /// Whether the page has an error, or a status that asks to be tried again: 408, 429 or 5xx.
    pub fn failed(&self) -> bool {
        self.error.is_some() || self.status.is_some_and(is_transient_status)
    }

    /// Whether it failed, or the server says that there is no such page.
    pub(crate) fn is_dead(&self) -> bool {
        self.error.is_some() || self.status.is_some_and(|status| status >= 400)
    }

    /// Counts how it ended.
    pub(crate) fn count(&self, counts: &mut Counts) {
        let outcome = if self.failed() { Counter::Failed } else { Counter::Fetched };
        // The status of a bot check says nothing of the page.
        let status = self.status.filter(|_| self.error_kind != Some(ErrorKind::BotCheck));
        let counters = [Some(outcome), status.map(Counter::Status), self.error_kind.map(Counter::Error)];
        for counter in counters.into_iter().flatten() {
            counts.add(counter, 1);
        }
        counts.add(Counter::Truncated, self.truncated.into());
    }

    /// Whether it failed in a way that trying again may mend.
    pub(crate) fn is_transient(&self) -> bool {
        self.error_kind.is_some_and(ErrorKind::is_transient) || self.status.is_some_and(is_transient_status)
    }

    /// Whether it failed in a way that every page would while its host is down.
    pub(crate) fn may_be_outage(&self) -> bool {
        self.error_kind.is_some_and(ErrorKind::may_be_outage) || matches!(self.status, Some(408 | 500..600))
    }

    /// What went wrong, for a message.
    pub(crate) fn problem(&self) -> String {
        self.error.clone().unwrap_or_else(|| format!("the server answered {}", self.status.unwrap_or_default()))
    }

    /// The record as a line of JSON.
    pub(crate) fn line(&self) -> Vec<u8> {
        let mut line = Vec::with_capacity(768);
        serde_json::to_writer(&mut line, self).expect("a page has only strings as keys");
        line.push(b'\n');
        line
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reserved_names_are_the_records_fields() {
        let mut page = Page::new(String::new(), 0, None, 1);
        (page.change, page.warc_file, page.warc_offset) = (Some(String::new()), Some(String::new()), Some(0));
        let record: Map<String, Value> = serde_json::from_slice(&page.line()).unwrap();
        assert_eq!(record.keys().collect::<Vec<_>>(), Page::FIELDS);
    }

    #[test]
    fn an_old_record_is_read_although_a_users_list_has_one_of_our_names() {
        let line = String::from_utf8(Page::new("http://a.test/".into(), 0, None, 1).line()).unwrap();
        let page: Page = serde_json::from_str(&line.replace(r#""etag":null"#, r#""etag":["a"]"#)).unwrap();
        assert_eq!((page.etag(), page.url.as_str()), (None, "http://a.test/"));
    }

    #[test]
    fn a_record_is_read_as_it_was_written() {
        let mut page = Page::new("http://a.test/".into(), 2, Some("http://b.test/".into()), 1);
        page.fail(Failure::new(ErrorKind::Timeout, "slow"));
        page.fields.insert("price".into(), 7.into());
        assert_eq!(serde_json::from_slice::<Page>(&page.line()).unwrap().line(), page.line());
    }
}
