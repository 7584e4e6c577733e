//! What a check keeps of a response, in place of its record in the link graph. Only the same process reads it again.

use std::io;

use foldhash::HashSet;
use serde::{Deserialize, Serialize};

use super::graph::MAX_LINK_TEXT_BYTES;
use crate::extract::{LinkKind, Words};
use crate::normalize::{Anchors, Parts, Resolver, Unresolved};

const ASSET_MARK: char = 'a';
const PAGE_MARK: char = 'p';

pub(crate) struct NotedLink<'a> {
    pub url: &'a str,
    /// It is empty, or starts with its `#`.
    pub fragment: &'a str,
    pub is_asset: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct CheckNotes {
    pub traits: Traits,
    /// Its distinct links as compressed lines. Each has a mark for its kind, a URL, a tab, and any fragment with its `#`.
    #[serde(with = "serde_bytes")]
    links: Vec<u8>,
    /// The links that are no URLs, as they are written.
    pub invalid_links: Vec<String>,
}

/// What matters of a response to the links that lead to it.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Traits {
    /// `None` unless it is a whole page.
    pub anchors: Option<Anchors>,
    pub words: Option<Words>,
    pub asks_for_password: bool,
    pub has_page_links: bool,
    /// For a redirect, its own fragment with the `#`, which takes the place of a link's.
    pub fragment: Option<Box<str>>,
    /// Where its `refresh` leads.
    pub forwards_to: Option<Box<str>>,
}

impl CheckNotes {
    /// Takes the `hrefs` of the response for `url`. Those to anchors of its own that are there need no more checking.
    pub fn new<'a>(
        traits: Traits,
        url: &str,
        hrefs: impl Iterator<Item = (&'a str, LinkKind)>,
        resolver: &Resolver,
    ) -> Self {
        let own_anchors = traits.anchors.as_ref().filter(|_| resolver.resolve("#").is_ok_and(|base| base == url));
        let mut known = HashSet::default();
        let mut lines = String::new();
        let mut invalid_links = Vec::new();
        for (href, kind) in hrefs {
            let href = href.trim_ascii();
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
            lines.push(if kind == LinkKind::Asset { ASSET_MARK } else { PAGE_MARK });
            match resolver.push(href, &mut lines).inspect_err(|_| lines.truncate(start)) {
                Ok(()) => {
                    let is_route = !fragment.is_empty() && Parts::of(&lines[start + 1..]).route().is_some();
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

    pub fn each_link(&self, mut visit: impl FnMut(NotedLink)) -> io::Result<()> {
        for line in super::graph::links(&self.links)?.lines() {
            if let Some((url, fragment)) = line[1..].split_once('\t') {
                visit(NotedLink { url, fragment, is_asset: line.starts_with(ASSET_MARK) });
            }
        }
        Ok(())
    }
}
