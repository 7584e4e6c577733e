//! A page that answers every path, and whose links therefore lead deeper without end.
//!
//! Its own path is made of its own links: a page at `/gone/shop/help/` that links to `shop/` and to `help/` was
//! reached through two pages that had the same links. Real folders such as `/2024/01/02/` look the same, so that is
//! only a suspicion, which `crawl::dispatch::traps` puts to the test.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

/// A page is suspected when its path ends in this many of its own links.
const SUSPICIOUS_STEPS: usize = 2;
/// The most links that are matched against the end of a path.
const MAX_STEPS: usize = 8;

/// A link that leads to a deeper folder than its page's.
struct DeeperLink<'a> {
    /// What follows the `../`, up to the last slash.
    folders: &'a str,
    /// The number of leading `../`.
    parent_steps: usize,
}

/// What `href` adds to the folder that its leading `../` lead to, and the number of those.
#[inline]
fn relative_part<'a>(href: &'a str, page_folder: &str) -> Option<(&'a str, usize)> {
    let href = href.trim_ascii_start();
    let mut path =
        if href.starts_with('/') { href.strip_prefix(page_folder)? } else { href.strip_prefix("./").unwrap_or(href) };
    let mut parent_steps = 0;
    while let Some(rest) = path.strip_prefix("../") {
        path = rest;
        parent_steps += 1;
    }
    Some((path, parent_steps))
}

impl<'a> DeeperLink<'a> {
    fn of(path: &'a str, parent_steps: usize) -> Option<Self> {
        let folders = folder_of(path.split(['?', '#']).next()?);
        let is_absolute = folders.starts_with('/') || folders.split('/').next()?.contains(':');
        if is_absolute || folders.matches('/').count() <= parent_steps {
            return None;
        }
        Some(Self { folders, parent_steps })
    }

    /// What following this link leaves at the end of a path, decoded: all of its folders if it was the last link
    /// followed, or fewer if the `../` of a further link like it have removed some.
    fn path_endings(&self) -> impl Iterator<Item = Cow<'a, str>> + use<'a> {
        let kept = self.folders.rmatch_indices('/').nth(self.parent_steps).map_or(0, |(at, _)| at + 1);
        [self.folders, &self.folders[..kept]].into_iter().map(|ending| percent_decode_str(ending).decode_utf8_lossy())
    }
}

/// `path` up to its last slash.
pub(crate) fn folder_of(path: &str) -> &str {
    &path[..path.rfind('/').map_or(0, |at| at + 1)]
}

/// Whether `href`, on the page at `path`, leads to a deeper folder.
pub(crate) fn leads_deeper(href: &str, path: &str) -> bool {
    relative_part(href, folder_of(path))
        .is_some_and(|(path, parent_steps)| DeeperLink::of(path, parent_steps).is_some())
}

/// The folder in which a catch-all seems to begin, if the page at `path`, with its links `hrefs`, looks like one.
pub(crate) fn suspected_root<'a, 'b>(path: &'a str, hrefs: impl Iterator<Item = &'b str>) -> Option<&'a str> {
    let folder = folder_of(path);
    if folder.matches('/').count() <= SUSPICIOUS_STEPS {
        return None;
    }
    let decoded = percent_decode_str(folder).decode_utf8_lossy();
    let names: Vec<_> = decoded.split('/').filter(|name| !name.is_empty()).collect();
    // Only a link whose first folder is in the page's path can be a part of it. Few are, and this tells quickly.
    let may_be_in_path = |path: &str| {
        let is_in_path = |name: &&str| {
            let same = name.bytes().zip(path.bytes()).take_while(|(one, other)| one == other).count();
            match path.as_bytes().get(same) {
                Some(b'/') => same == name.len(),
                // It may be the same name once it is decoded.
                next => next == Some(&b'%'),
            }
        };
        names.iter().any(is_in_path)
    };
    let relative_parts = hrefs.filter_map(|href| relative_part(href, folder)).filter(|(path, _)| may_be_in_path(path));
    let links: Vec<_> = relative_parts.filter_map(|(path, parent_steps)| DeeperLink::of(path, parent_steps)).collect();
    // Takes the page's own links off the end of its path, the longest first, for as long as one fits.
    let mut rest = &decoded[..];
    let mut steps = 0;
    while steps < MAX_STEPS {
        let endings = links.iter().flat_map(DeeperLink::path_endings);
        let before = endings.filter_map(|ending| rest.strip_suffix(&*ending).filter(|before| before.ends_with('/')));
        let Some(shortest) = before.min_by_key(|before| before.len()) else { break };
        rest = shortest;
        steps += 1;
    }
    if steps < SUSPICIOUS_STEPS {
        return None;
    }
    // `rest` is decoded, so its end is found in `folder` by counting slashes.
    let (last_slash, _) = folder.match_indices('/').take(rest.matches('/').count()).last()?;
    Some(&folder[..=last_slash])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_that_is_made_of_the_pages_own_links_is_suspected() {
        for (path, hrefs, root) in [
            ("/gone/shop/help/", "shop/ ./help/?x /news/", Some("/gone/")),
            ("/gone/shop/help/a.html", "shop/a.html help/b.html", Some("/gone/")),
            ("/a/en/shop/en/help/", "en/shop/ en/help/", Some("/a/")),
            ("/a/en/de/x/", "../en/x/ ../de/x/", Some("/a/")),
            ("/%C3%A4/b%C3%BCcher/b%20c/", "bücher/ b%20c/", Some("/%C3%A4/")),
            ("/a/b/a/", "/a/b/a/a/ /a/b/a/b/", Some("/")),
            ("/gone/shop/", "shop/ help/", None),
            ("/a/en/shop/", "en/shop/ sub/", None),
            ("/a/shop/help/", "/shop/ ../help/ http://a.test/shop/ help", None),
            ("/a/myshop/help/", "shop/ help/", None),
        ] {
            assert_eq!(suspected_root(path, hrefs.split(' ')), root, "{path}");
        }
    }
}
