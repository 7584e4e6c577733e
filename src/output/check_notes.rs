//! What a check keeps of a response, in place of its record in the link graph. Only the same process reads it again.

use std::io;

use foldhash::HashSet;
use serde::{Deserialize, Serialize};

use super::graph::MAX_LINK_TEXT_BYTES;
use crate::extract::Words;
use crate::normalize::{Anchors, Parts, Resolver, Unresolved};

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct CheckNotes {
    pub traits: Traits,
    /// Its distinct links as compressed lines. Each has a URL, a tab, and the link's fragment with its `#`.
    #[serde(with = "serde_bytes")]
    links: Vec<u8>,
    /// The links that are no URLs, as they are written.
    pub invalid_links: Vec<String>,
}

/// What matters of a response to the links that lead to it.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Traits {
    /// `None` unless it is a whole page that readers stay on.
    pub anchors: Option<Anchors>,
    pub words: Option<Words>,
    pub asks_for_password: bool,
    pub has_page_links: bool,
    /// It is a redirect whose own fragment takes the place of a link's.
    pub replaces_fragment: bool,
}

impl CheckNotes {
    /// Takes the `hrefs` of the response for `url`. Those to anchors of its own that are there need no more checking.
    pub fn new<'a>(traits: Traits, url: &str, hrefs: impl Iterator<Item = &'a str>, resolver: &Resolver) -> Self {
        let own_anchors = traits.anchors.as_ref().filter(|_| resolver.resolve("#").is_ok_and(|base| base == url));
        let mut known = HashSet::default();
        let mut lines = String::new();
        let mut invalid_links = Vec::new();
        for href in hrefs.map(str::trim_ascii) {
            let fragment = memchr::memchr(b'#', href.as_bytes()).map_or("", |hash| &href[hash..]);
            let is_sound_own_anchor = href.starts_with('#')
                && !resolver.may_keep(&href[1..])
                && own_anchors.is_some_and(|anchors| !anchors.lacks(&href[1..]));
            if is_sound_own_anchor || !known.insert(href) {
                continue;
            }
            let start = lines.len();
            if start > MAX_LINK_TEXT_BYTES {
                break;
            }
            match resolver.push(href, &mut lines) {
                Ok(()) => {
                    let is_route = !fragment.is_empty() && Parts::of(&lines[start..]).route().is_some();
                    lines.push('\t');
                    if !is_route {
                        lines.extend(fragment.split(['\t', '\n', '\r']));
                    }
                    lines.push('\n');
                }
                Err(Unresolved::Invalid) => invalid_links.push(href.to_owned()),
                Err(Unresolved::Scheme) => {}
            }
        }
        let links = zstd::bulk::compress(lines.as_bytes(), 1).expect("compressing in memory cannot fail");
        Self { traits, links, invalid_links }
    }

    pub fn of_traits(traits: Traits) -> Self {
        Self { traits, ..Self::default() }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        postcard::to_stdvec(self).expect("writing to memory cannot fail")
    }

    pub fn from_bytes(bytes: &[u8]) -> io::Result<Self> {
        postcard::from_bytes(bytes).map_err(io::Error::other)
    }

    /// Calls `visit` with each link's URL, and its fragment with the `#`, which may be empty.
    pub fn each_link(&self, mut visit: impl FnMut(&str, &str)) -> io::Result<()> {
        let lines = super::graph::links(&self.links)?;
        lines.lines().filter_map(|line| line.split_once('\t')).for_each(|(url, fragment)| visit(url, fragment));
        Ok(())
    }
}
