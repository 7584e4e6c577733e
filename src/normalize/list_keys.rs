//! Fingerprints for the lines of a long list, most of which are in WHATWG form already.

use super::query::push_query;
use super::resolve::canonical_query;
use super::{Fingerprint, KeyRules, MAX_URL_BYTES, Rewrites};

/// Key rules, prepared for millions of URLs.
pub(crate) struct ListKeys {
    pub rules: KeyRules,
    /// For each first byte, a bit for each length of name that some dropped parameter has with it.
    dropped_lengths: [u64; 256],
}

fn length_bit(length: usize) -> u64 {
    1 << length.min(63)
}

impl ListKeys {
    pub fn new(rules: KeyRules) -> Self {
        let mut dropped_lengths = [0; 256];
        for pattern in &rules.drop_params {
            let lengths = if pattern.ends_with('*') { u64::MAX } else { length_bit(pattern.len()) };
            match pattern.as_bytes() {
                [] | [b'*'] => dropped_lengths = [u64::MAX; 256],
                [first, ..] => dropped_lengths[usize::from(first.to_ascii_lowercase())] |= lengths,
            }
        }
        Self { rules, dropped_lengths }
    }

    /// The fingerprint of the key of `text`, or `None` if `text` must be parsed first. `key` is room to work in.
    #[inline]
    pub fn fingerprint(&self, text: &str, key: &mut String) -> Option<Fingerprint> {
        if text.len() > MAX_URL_BYTES {
            return None;
        }
        let query = canonical_query(text)?;
        if !self.rules.merge.is_empty() {
            return Some(self.rules.fingerprint(text));
        }
        let Some(params) = query.strip_prefix('?') else { return Some(Fingerprint::of(text.as_bytes())) };
        key.clear();
        key.push_str(&text[..text.len() - query.len()]);
        push_query(params, |name| self.drops_name(name), key, &mut Rewrites::default());
        Some(Fingerprint::of(key.as_bytes()))
    }

    fn drops_name(&self, name: &str) -> bool {
        let first = name.bytes().next().unwrap_or(0).to_ascii_lowercase();
        self.dropped_lengths[usize::from(first)] & length_bit(name.len()) != 0 && self.rules.drops_name(name)
    }
}
