//! A *route* is a fragment that names a page of its own, such as `#/guide`. Only a page's scripts can show it.

use foldhash::HashSet;

/// Which of a page's links keep their routes. Those to other hosts never do.
#[derive(Clone, Default)]
pub(crate) struct Routes {
    /// Whether those to its own document do. Unless it has a router, they are anchors.
    pub in_own_document: bool,
    /// Whether `?id=` in a route names a heading, as it does with docsify.
    pub has_anchor_parameter: bool,
    /// The fragments that are routes although they start with neither `/` nor `!`.
    pub unmarked: HashSet<String>,
}

impl Routes {
    /// Every fragment that is written as routes are.
    pub fn all_marked() -> Self {
        Self { in_own_document: true, ..Self::default() }
    }

    /// `fragment` is without its `#`.
    #[inline]
    pub(super) fn may_have(&self, fragment: &str) -> bool {
        fragment.starts_with(['/', '!']) || !self.unmarked.is_empty()
    }

    /// The route in `fragment`. There is none if that is an anchor, or names the root, which is the document itself.
    pub(super) fn route_in(&self, fragment: &str) -> Option<String> {
        if !fragment.starts_with(['/', '!']) {
            return self.unmarked.get(fragment).cloned();
        }
        // Some routers put an anchor after the route.
        let route = fragment.split('#').next()?;
        let (path, query) = route.split_once('?').unwrap_or((route, ""));
        let is_kept =
            |parameter: &&str| !(parameter.is_empty() || self.has_anchor_parameter && parameter.starts_with("id="));
        match Vec::from_iter(query.split('&').filter(is_kept)).join("&") {
            query if !query.is_empty() => Some(format!("{path}?{query}")),
            _ if matches!(path, "/" | "!" | "!/") => None,
            _ => Some(path.to_owned()),
        }
    }
}
