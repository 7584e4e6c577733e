//! A page that answers every path, and whose relative links therefore lead deeper without end.
//!
//! It gives itself away: its own path is made of its own links. A page at `/gone/shop/help/` that links to `shop/`
//! and to `help/` was reached through two pages that had the same links.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

/// A page's path may end in fewer of its own links than this.
const MAX_STEPS: usize = 2;
/// Listings of folders, such as `/2024/01/02/`, may really repeat their names. They say where they are, and get more.
const MAX_STEPS_OF_LISTING: usize = 4;

/// A relative link that leads to a deeper folder than its page's.
struct Descent<'a> {
    /// What follows the `../`, up to the last slash.
    folders: &'a str,
    ups: usize,
}

impl<'a> Descent<'a> {
    #[inline]
    fn of(href: &'a str) -> Option<Self> {
        let mut path = href.trim_ascii_start();
        path = path.strip_prefix("./").unwrap_or(path);
        let mut ups = 0;
        while let Some(rest) = path.strip_prefix("../") {
            path = rest;
            ups += 1;
        }
        let (mut folders, mut end) = (0, 0);
        for (at, byte) in path.bytes().enumerate() {
            match byte {
                b'?' | b'#' => break,
                b'/' if at == 0 => return None,
                b':' if folders == 0 => return None,
                b'/' => {
                    folders += 1;
                    end = at + 1;
                }
                _ => {}
            }
        }
        (folders > ups).then(|| Self { folders: &path[..end], ups })
    }

    /// What it leaves in a path: as the last step, and once a further step has gone up from it.
    fn traces(&self) -> [Cow<'a, str>; 2] {
        let kept = self.folders.rmatch_indices('/').nth(self.ups).map_or(0, |(at, _)| at + 1);
        [self.folders, &self.folders[..kept]].map(|trace| percent_decode_str(trace).decode_utf8_lossy())
    }
}

/// Whether `href` leads to a deeper folder than that of its page, wherever that is.
pub(crate) fn leads_deeper(href: &str) -> bool {
    Descent::of(href).is_some()
}

/// Whether the page at `path`, which has these `hrefs`, answers every path.
pub(crate) fn is_catch_all<'a>(path: &str, hrefs: impl Iterator<Item = &'a str>, title: &str, body: &[u8]) -> bool {
    let folder = &path[..path.rfind('/').map_or(0, |at| at + 1)];
    if folder.matches('/').count() <= MAX_STEPS {
        return false;
    }
    let descents: Vec<_> = hrefs.filter_map(Descent::of).collect();
    let decoded = percent_decode_str(folder).decode_utf8_lossy();
    let (mut rest, mut steps) = (&decoded[..], 0);
    while steps < MAX_STEPS_OF_LISTING {
        let traces = descents.iter().flat_map(Descent::traces);
        let before = traces.filter_map(|trace| rest.strip_suffix(&*trace).filter(|before| before.ends_with('/')));
        let Some(shortest) = before.min_by_key(|before| before.len()) else { break };
        rest = shortest;
        steps += 1;
    }
    steps >= MAX_STEPS_OF_LISTING || (steps >= MAX_STEPS && !says_where_it_is(&decoded, title, body))
}

/// Whether the title has the last folder's name, or the text has the whole path.
fn says_where_it_is(folder: &str, title: &str, body: &[u8]) -> bool {
    let path = folder.trim_end_matches('/');
    let name = path.rsplit('/').next().unwrap_or_default();
    let is_in_text = |at: usize| {
        let before = &body[at.saturating_sub(200)..at];
        memchr::memrchr2(b'<', b'>', before).is_none_or(|sign| before[sign] == b'>')
    };
    title.to_lowercase().contains(&name.to_lowercase()) || memchr::memmem::find_iter(body, path).any(is_in_text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_that_is_made_of_the_pages_own_links_gives_it_away() {
        for (path, hrefs, text, expected) in [
            ("/gone/shop/help/", "shop/ ./help/?x /news/", "", true),
            ("/gone/shop/help/a.html", "shop/a.html help/b.html", "<link href=/gone/shop/help/>", true),
            ("/a/en/shop/en/help/", "en/shop/ en/help/", "", true),
            ("/a/en/de/x/", "../en/x/ ../de/x/", "", true),
            ("/a/b%C3%BCcher/b%20c/", "bücher/ b%20c/", "", true),
            ("/gone/shop/", "shop/ help/", "", false),
            ("/a/en/shop/", "en/shop/ sub/", "", false),
            ("/a/shop/help/", "/shop/ ../help/ http://a.test/shop/ help", "", false),
            ("/a/myshop/help/", "shop/ help/", "", false),
            ("/2024/01/02/03/", "01/ 02/ 03/", "<h1>Index of /2024/01/02/03</h1>", false),
            ("/x/01/02/03/01/", "01/ 02/ 03/", "<h1>Not found: /x/01/02/03/01/</h1>", true),
        ] {
            assert_eq!(is_catch_all(path, hrefs.split(' '), "", text.as_bytes()), expected, "{path}");
        }
        assert!(!is_catch_all("/shop/men/sale/", ["men/", "sale/"].into_iter(), "Sale for men", b""));
    }
}
