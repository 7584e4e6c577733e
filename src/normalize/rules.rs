//! The rules that turn a URL into its key.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::escapes::{is_plain, push_uniform, uniform};
use super::query::{param_name, push_query};
use super::resolve::is_canonical;
use super::{Fingerprint, MAX_URL_BYTES, Parts, Rewrite, Rewrites};

/// Parameters that name a visit or a campaign, and never a page.
const DROP_PARAMS: &str = "utm_* gclid gclsrc dclid gbraid wbraid fbclid msclkid yclid twclid ttclid igshid \
    mc_cid mc_eid _ga _gl _hsenc _hsmi mkt_tok jsessionid phpsessid aspsessionid* cfid cftoken";
/// Parameters that were added to the defaults later. Crawls and filters from the first release do not drop them.
const LATER_DROP_PARAMS: [&str; 5] = ["srsltid", "gad_source", "gad_campaignid", "igsh", "oscsid"];

/// A key rule that is off by default, because it merges different pages on some sites.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Merge {
    /// `/a/` is `/a`.
    TrailingSlash,
    /// `/a/index.html` and `/a/index.htm` are `/a/`.
    IndexHtml,
    /// `www.example.com` is `example.com`.
    Www,
    /// `/About` is `/about`.
    PathCase,
}

impl Merge {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::TrailingSlash => "trailing-slash",
            Self::IndexHtml => "index-html",
            Self::Www => "www",
            Self::PathCase => "path-case",
        }
    }
}

/// What makes two URLs the same page.
///
/// ```
/// let url = "HTTP://Example.com:80/%7Ea?z=1&utm_source=feed&b=2#top".parse()?;
/// assert_eq!(crawler::KeyRules::default().key(&url), "http://example.com/~a?b=2&z=1");
/// # Ok::<(), crawler::SeedError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "StoredKeyRules", into = "StoredKeyRules")]
#[non_exhaustive]
pub struct KeyRules {
    /// Query and `;path` parameters left out of the key, in any letter case. A final `*` matches any ending.
    pub drop_params: Vec<String>,
    /// The optional rules in use.
    pub merge: Vec<Merge>,
}

/// [`KeyRules`] as journals, filter files and Redis have them. The names and the order of the fields are frozen.
#[derive(Serialize, Deserialize)]
#[serde(rename = "KeyRules")]
struct StoredKeyRules {
    drop_params: Vec<String>,
    merge: Vec<Merge>,
}

impl From<StoredKeyRules> for KeyRules {
    fn from(StoredKeyRules { drop_params, merge }: StoredKeyRules) -> Self {
        Self { drop_params, merge }
    }
}

impl From<KeyRules> for StoredKeyRules {
    fn from(KeyRules { drop_params, merge }: KeyRules) -> Self {
        Self { drop_params, merge }
    }
}

impl Default for KeyRules {
    fn default() -> Self {
        Self {
            drop_params: DROP_PARAMS.split_whitespace().chain(LATER_DROP_PARAMS).map(String::from).collect(),
            merge: Vec::new(),
        }
    }
}

impl KeyRules {
    /// The key of `url`.
    pub fn key(&self, url: &super::Seed) -> String {
        let (key, _) = self.explain(url.as_str());
        key
    }

    /// The fingerprint of the key of `url`, which is in WHATWG form and has no fragment other than a route.
    pub(crate) fn fingerprint(&self, url: &str) -> Fingerprint {
        let (fingerprint, _) = self.trace(url);
        fingerprint
    }

    /// As [`Self::fingerprint`], with the rules that made the key differ from `url`.
    #[inline]
    pub(crate) fn trace(&self, url: &str) -> (Fingerprint, Rewrites) {
        let parts = Parts::of(url);
        if self.merge.is_empty() && !has_userinfo(url, parts) && is_plain(parts.target) {
            return (Fingerprint::of(url.as_bytes()), Rewrites::default());
        }
        let (key, rewrites) = self.explain(url);
        (Fingerprint::of(key.as_bytes()), rewrites)
    }

    /// The fingerprint of a URL as a person types it.
    pub(crate) fn fingerprint_text(&self, text: &str) -> Option<Fingerprint> {
        if text.len() <= MAX_URL_BYTES && is_canonical(text) {
            return Some(self.fingerprint(text));
        }
        let url: super::Seed = text.parse().ok()?;
        Some(self.fingerprint(url.as_str()))
    }

    /// As [`Self::differences`], ignoring the default parameters that were added after `stored` was written.
    ///
    /// If there is no conflict, a crawl or a filter goes on with `stored`.
    pub(crate) fn conflicts(&self, stored: &Self) -> Vec<String> {
        let mut older = self.clone();
        for later in LATER_DROP_PARAMS {
            if stored.drop_params.iter().any(|name| name.eq_ignore_ascii_case(later)) {
                continue;
            }
            // A second mention is the user's own, and stays.
            if let Some(at) = older.drop_params.iter().position(|name| name == later) {
                older.drop_params.remove(at);
            }
        }
        older.differences(stored)
    }

    /// Each rule that differs from `stored`, as a phrase for the user.
    pub(crate) fn differences(&self, stored: &Self) -> Vec<String> {
        let now = self.names();
        let then = stored.names();
        let added = now.difference(&then).map(|rule| format!("`{rule}` was added"));
        let removed = then.difference(&now).map(|rule| format!("`{rule}` was removed"));
        added.chain(removed).collect()
    }

    pub(crate) fn has_all_of(&self, other: &Self) -> bool {
        self.names().is_superset(&other.names())
    }

    /// The dropped parameters after the built-in ones, which is all of them if that list was replaced.
    fn own_drop_params(&self) -> &[String] {
        let built_in = Self::default().drop_params;
        let of_first_release = &built_in[..built_in.len() - LATER_DROP_PARAMS.len()];
        let own = self.drop_params.strip_prefix(built_in.as_slice());
        own.or_else(|| self.drop_params.strip_prefix(of_first_release)).unwrap_or(&self.drop_params)
    }

    /// The flag that drops `more` parameters, ready for a shell. It replaces the list, so it has the present ones too.
    pub(crate) fn flag_to_drop(&self, more: &[&str]) -> String {
        let mut names: Vec<_> = self.own_drop_params().iter().map(String::as_str).collect();
        for name in more {
            if !names.iter().any(|listed| listed.eq_ignore_ascii_case(name)) {
                names.push(name);
            }
        }
        let list = names.join(",");
        if list.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.%,".contains(&byte)) {
            format!("--drop-params {list}")
        } else {
            format!("--drop-params='{}'", list.replace('\'', r"'\''"))
        }
    }

    /// As [`Self::conflicts`], with the flag that keeps both lists if one has replaced the other.
    pub(crate) fn conflicts_with_hint(&self, stored: &Self) -> Vec<String> {
        let mut conflicts = self.conflicts(stored);
        let is_listed = |name: &String| self.drop_params.iter().any(|listed| listed.eq_ignore_ascii_case(name));
        if !stored.own_drop_params().iter().all(is_listed) {
            let given: Vec<_> = self.own_drop_params().iter().map(String::as_str).collect();
            conflicts.push(format!("as the flag replaces the list (`{}` keeps it)", stored.flag_to_drop(&given)));
        }
        conflicts
    }

    fn names(&self) -> std::collections::BTreeSet<String> {
        let params = self.drop_params.iter().map(|name| format!("drop-params {}", name.to_ascii_lowercase()));
        params.chain(self.merge.iter().map(|rule| format!("merge {}", rule.name()))).collect()
    }

    /// The key of `url`, and the rules that made it differ.
    pub(crate) fn explain(&self, url: &str) -> (String, Rewrites) {
        let parts = Parts::of(url);
        let mut key = String::with_capacity(url.len());
        let mut rewrites = Rewrites::default();
        let mut host = parts.host;
        while let Some(bare) = host.strip_prefix("www.")
            && self.merges(Merge::Www)
            && bare.contains('.')
        {
            host = bare;
        }
        rewrites.note(Rewrite::Userinfo, has_userinfo(url, parts));
        rewrites.note(Rewrite::Www, host.len() < parts.host.len());
        key.extend([parts.scheme(), "://", host]);
        self.push_path(parts.path(), &mut key, &mut rewrites);
        if let Some(query) = parts.query() {
            push_query(query, |name| self.drops_name(name), &mut key, &mut rewrites);
        }
        if let Some(route) = parts.route() {
            key.extend(["#", &uniform(route)]);
        }
        (key, rewrites)
    }

    fn push_path(&self, path: &str, key: &mut String, rewrites: &mut Rewrites) {
        let start = key.len();
        let uniform = uniform(path);
        key.push_str(&uniform);
        rewrites.note(Rewrite::Escapes, matches!(&uniform, Cow::Owned(rewritten) if rewritten != path));
        if key[start..].contains(';') {
            let path = key.split_off(start);
            for segment in path.split('/').skip(1) {
                self.push_segment(segment, key);
            }
            rewrites.note(Rewrite::DroppedParams, key[start..] != path);
        }
        if self.merges(Merge::PathCase) {
            let path = key.split_off(start);
            push_uniform(key, path.to_ascii_lowercase().as_bytes());
            rewrites.note(Rewrite::PathCase, key[start..] != path);
        }
        while let Some((length, rule)) = self.mergeable_ending(&key[start..]) {
            key.truncate(key.len() - length);
            rewrites.note(rule, true);
        }
    }

    /// Appends a path segment without the `;name=value` parameters that are dropped.
    fn push_segment(&self, segment: &str, key: &mut String) {
        key.push('/');
        let mut pieces = segment.split(';');
        let name = pieces.next().unwrap_or_default();
        key.push_str(name);
        // Without its parameters, `..;a=1` would become a step up.
        let keep_all = matches!(name, "." | "..");
        for piece in pieces.filter(|piece| keep_all || !self.drops(piece)) {
            key.extend([";", piece]);
        }
    }

    /// The length of an ending of `path` that an optional rule removes, and that rule.
    fn mergeable_ending(&self, path: &str) -> Option<(usize, Rewrite)> {
        let (folder, file) = path.rsplit_once('/')?;
        match file {
            "" if !folder.is_empty() && self.merges(Merge::TrailingSlash) => Some((1, Rewrite::TrailingSlash)),
            "index.html" | "index.htm" if self.merges(Merge::IndexHtml) => Some((file.len(), Rewrite::IndexHtml)),
            _ => None,
        }
    }

    fn merges(&self, rule: Merge) -> bool {
        self.merge.contains(&rule)
    }

    /// Whether `param`, a name with or without a value, is left out of keys.
    pub(crate) fn drops(&self, param: &str) -> bool {
        self.drops_name(param_name(param))
    }

    pub(super) fn drops_name(&self, name: &str) -> bool {
        let name = name.as_bytes();
        let initial = name.first().map(u8::to_ascii_lowercase);
        self.drop_params.iter().any(|pattern| match pattern.as_bytes() {
            // This settles nearly all of them.
            [first, _, ..] if Some(first.to_ascii_lowercase()) != initial => false,
            [start @ .., b'*'] => name.get(..start.len()).is_some_and(|name| name.eq_ignore_ascii_case(start)),
            pattern => name.eq_ignore_ascii_case(pattern),
        })
    }
}

fn has_userinfo(url: &str, parts: Parts) -> bool {
    url.len() != parts.scheme().len() + "://".len() + parts.host.len() + parts.target.len()
}
