//! The rules by which a key can differ from a link as it was written.

use serde::{Deserialize, Serialize};

/// A rule that changed a link on the way to its key.
// The order of the variants is a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Rewrite {
    Fragment,
    /// Parsing changed an absolute URL: its case, port, dot segments, spaces or name.
    Syntax,
    Userinfo,
    Escapes,
    EmptyQuery,
    DroppedParams,
    SortedParams,
    TrailingSlash,
    IndexHtml,
    Www,
    PathCase,
}

impl Rewrite {
    /// Every rule, in order, with its name in the stats.
    pub const NAMES: &[(Self, &str)] = &[
        (Self::Fragment, "fragment"),
        (Self::Syntax, "syntax"),
        (Self::Userinfo, "userinfo"),
        (Self::Escapes, "escapes"),
        (Self::EmptyQuery, "empty_query"),
        (Self::DroppedParams, "dropped_params"),
        (Self::SortedParams, "sorted_params"),
        (Self::TrailingSlash, "trailing_slash"),
        (Self::IndexHtml, "index_html"),
        (Self::Www, "www"),
        (Self::PathCase, "path_case"),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].1
    }
}

/// A set of rules, with one bit for each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Rewrites(u16);

fn is_absolute(href: &str) -> bool {
    let Some((scheme, _)) = href.trim_start().split_once(':') else { return false };
    scheme.eq_ignore_ascii_case("http") || scheme.eq_ignore_ascii_case("https")
}

impl Rewrites {
    pub(super) fn note(&mut self, rule: Rewrite, has_changed: bool) {
        self.0 |= u16::from(has_changed) << rule as u16;
    }

    pub fn has(self, rule: Rewrite) -> bool {
        self.0 & (1 << rule as u16) != 0
    }

    /// Adds what was changed on the way from `href` to `url`. Making a relative link absolute is no change.
    #[inline]
    pub fn with_parsing(mut self, href: &str, url: &str) -> Self {
        let has_fragment = memchr::memrchr(b'#', href.as_bytes()).is_some();
        self.note(Rewrite::Fragment, has_fragment);
        // The first byte rules out most relative links cheaply.
        let may_be_absolute = href.starts_with(['h', 'H', ' ', '\n']);
        let was_respelled = may_be_absolute && href.split('#').next() != Some(url) && is_absolute(href);
        self.note(Rewrite::Syntax, was_respelled);
        self
    }

    pub fn iter(mut self) -> impl Iterator<Item = Rewrite> {
        std::iter::from_fn(move || {
            let (rule, _) = Rewrite::NAMES.get(self.0.trailing_zeros() as usize)?;
            // Clears the lowest bit.
            self.0 &= self.0 - 1;
            Some(*rule)
        })
    }
}
