//! From the text that a program has sent to its fingerprint and its default queue.

use std::borrow::Cow;

use url::{Position, Url};

use super::types::{Keys, Rejection};
use crate::normalize::{Fingerprint, KeyRules, MAX_URL_BYTES, Parts, Rewrites, is_canonical};

pub(super) struct Identity<'a> {
    pub fingerprint: Fingerprint,
    pub rewrites: Rewrites,
    /// Without its port. It is empty if there is none.
    pub host: Cow<'a, str>,
    /// Its WHATWG form, if it is an http or https URL. A text that is taken as it is has one only if it is in that form.
    pub web_url: Option<Cow<'a, str>>,
    /// Its key, if the key rules have made that differ from `web_url`.
    pub other_key: Option<String>,
}

impl<'a> Identity<'a> {
    pub fn of(text: &'a str, keys: Keys, rules: &KeyRules) -> Result<Self, Rejection> {
        if text.len() > MAX_URL_BYTES {
            return Err(Rejection::UrlTooLong);
        }
        if is_canonical(text) {
            let host = Parts::of(text).name().into();
            return Ok(match keys {
                Keys::Url => Self::by_rules(text.into(), host, rules),
                Keys::Raw => Self { web_url: Some(text.into()), ..Self::as_it_is(text, host) },
            });
        }
        let url = Url::parse(text).ok();
        let host = url.as_ref().and_then(Url::host_str).unwrap_or_default().to_owned().into();
        match (url, keys) {
            (Some(url), Keys::Url) if matches!(url.scheme(), "http" | "https") => {
                let parsed = &url[..Position::AfterQuery];
                let mut identity = Self::by_rules(parsed.to_owned().into(), host, rules);
                identity.rewrites = identity.rewrites.with_parsing(text, parsed);
                Ok(identity)
            }
            (None, Keys::Url) => Err(Rejection::NotAUrl),
            _ if text.is_empty() => Err(Rejection::NotAUrl),
            _ => Ok(Self::as_it_is(text, host)),
        }
    }

    fn as_it_is(text: &str, host: Cow<'a, str>) -> Self {
        Self {
            fingerprint: Fingerprint::of(text.as_bytes()),
            rewrites: Rewrites::default(),
            host,
            web_url: None,
            other_key: None,
        }
    }

    fn by_rules(url: Cow<'a, str>, mut host: Cow<'a, str>, rules: &KeyRules) -> Self {
        let (fingerprint, rewrites) = rules.trace(&url);
        let other_key = (rewrites != Rewrites::default()).then(|| rules.explain(&url).0);
        if let Some(key) = &other_key {
            // Spellings of one key must meet in one queue, even if a rule merges their hosts.
            host = Parts::of(key).name().to_owned().into();
        }
        Self { fingerprint, rewrites, host, web_url: Some(url), other_key }
    }

    /// The key of its queue, if the program has `given` this one.
    pub fn queue_key<'b>(&'b self, given: &'b str) -> &'b str {
        if given.is_empty() { &self.host } else { given }
    }
}
