//! The rules by which a key can differ from a link as it was written.

use serde::{Deserialize, Serialize};

/// The order of the variants is a stored format.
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

/// A set of rules.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Rewrites(u16);

impl Rewrites {
    pub(super) fn note(&mut self, rule: Rewrite, has_changed: bool) {
        self.0 |= u16::from(has_changed) << rule as u16;
    }

    pub fn has(self, rule: Rewrite) -> bool {
        self.0 & 1 << rule as u16 != 0
    }

    /// Adds what was changed on the way from `href` to `url`. Making a relative link absolute is no change.
    #[inline]
    pub fn with_parsing(mut self, href: &str, url: &str) -> Self {
        let fragment = memchr::memrchr(b'#', href.as_bytes());
        let is_absolute = || {
            href.trim_start()
                .split_once(':')
                .is_some_and(|(scheme, _)| ["http", "https"].iter().any(|web| scheme.eq_ignore_ascii_case(web)))
        };
        self.note(Rewrite::Fragment, fragment.is_some());
        self.note(
            Rewrite::Syntax,
            href.starts_with(['h', 'H', ' ', '\n']) && href.split('#').next() != Some(url) && is_absolute(),
        );
        self
    }

    pub fn iter(mut self) -> impl Iterator<Item = Rewrite> {
        std::iter::from_fn(move || {
            let (rule, _) = Rewrite::NAMES.get(self.0.trailing_zeros() as usize)?;
            self.0 &= self.0 - 1;
            Some(*rule)
        })
    }
}
