//! An *anchor* is a place in a page that a fragment leads to, by the HTML Standard (7.4.6.4).

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

use super::Fingerprint;

/// Those of one page, in four bytes each. On a page of a thousand, one missing anchor in four million goes unseen.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Anchors(Box<[u32]>);

fn short_hash(name: &str) -> u32 {
    Fingerprint::of(name.as_bytes()).bits() as u32
}

impl Anchors {
    pub fn new<'a>(names: impl Iterator<Item = &'a str>) -> Self {
        let mut hashes: Vec<_> = names.map(short_hash).collect();
        hashes.sort_unstable();
        hashes.dedup();
        Self(hashes.into())
    }

    fn has(&self, name: &str) -> bool {
        self.0.binary_search(&short_hash(name)).is_ok()
    }

    /// Whether `fragment`, without its `#`, names an anchor that the page lacks.
    pub fn lacks(&self, fragment: &str) -> bool {
        // What follows `:~:` is text to look for.
        let fragment = fragment.split_once(":~:").map_or(fragment, |(anchor, _)| anchor);
        if fragment.is_empty() || self.has(fragment) {
            return false;
        }
        let name = percent_decode_str(fragment).decode_utf8_lossy();
        let is_for_scripts = name.starts_with(['/', '!', '?']) || name.contains('=');
        // Scripts also lead to a range of lines, and to the headings that Git forges have renamed.
        let is_range = || {
            let is_line = |line: &str| line.ends_with(|last: char| last.is_ascii_digit()) && self.has(line);
            name.split_once('-').is_some_and(|(first, last)| is_line(first) && is_line(last))
        };
        let is_renamed = || self.has(&format!("user-content-{name}"));
        !(self.has(&name) || name.eq_ignore_ascii_case("top") || is_for_scripts || is_range() || is_renamed())
    }
}

#[test]
fn only_a_name_that_no_browser_or_script_would_find_is_lacking() {
    let anchors = Anchors::new(["intro", "café", "From%3CT%3E", "L1", "L9", "user-content-usage"].into_iter());
    let found =
        ["", "intro", "caf%C3%A9", "café", "From%3CT%3E", "TOP", ":~:text=a", "intro:~:text=a", "L1-L9", "usage"];
    for fragment in found.into_iter().chain(["/guide", "!/guide", "page=2"]) {
        assert!(!anchors.lacks(fragment), "{fragment}");
    }
    for fragment in ["Intro", "outro", "outro:~:text=a", "cafe", "L1-L10", "intro-café"] {
        assert!(anchors.lacks(fragment), "{fragment}");
    }
}
