//! A page's *kind*: what its markup says of the scripts that it runs, and of the places that they fill.
//!
//! The pages of one template have one kind, whatever their text. So what a browser adds to some speaks for the rest.

use serde::{Deserialize, Serialize};

use super::Source;
use super::tags::{Tag, Tags};
use crate::normalize::Fingerprint;

/// This much of a script in the page tells it from others. Further on it often holds the page's own data.
const SCRIPT_START_BYTES: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Kind(pub u64);

/// The traits that a page has, each once.
#[derive(Default)]
struct Traits(foldhash::HashSet<u64>);

impl Traits {
    /// Numbers are left out, since they count the page's own items.
    fn add(&mut self, sort: u8, text: &[u8]) {
        let letters = text.iter().copied().filter(|byte| !byte.is_ascii_digit());
        self.0.insert(Fingerprint::of(&Vec::from_iter(letters.chain([sort]))).short());
    }

    fn add_script(&mut self, tag: &Tag, code: &[u8]) {
        if let Some(url) = tag.get("src") {
            // A relative path differs with the page's folder.
            let path = url.split(|&byte| byte == b'?').next().unwrap_or_default();
            self.add(b's', path.rsplit(|&byte| byte == b'/').next().unwrap_or_default());
        } else {
            let start = code.trim_ascii_start().split(|byte| b"\"'`".contains(byte)).next().unwrap_or_default();
            self.add(b'c', &start[..start.len().min(SCRIPT_START_BYTES)]);
        }
    }

    fn add_element(&mut self, tag: &Tag) {
        if tag.name.contains(&b'-') {
            self.add(b't', tag.name);
        }
        for (name, value) in tag.attributes() {
            // Headings and their anchors have ids that are made of their text.
            if name.eq_ignore_ascii_case(b"id") && (tag.is("div") || tag.is("main")) {
                self.add(b'i', value);
            } else if name.contains(&b'-') && !name.starts_with(b"aria-") {
                self.add(b'a', name);
            }
        }
    }
}

impl Kind {
    /// No two hosts have a kind in common.
    pub fn of(source: &Source, host: &str) -> Self {
        let mut traits = Traits::default();
        let mut tags = Tags::new(&source.bytes);
        while let Some(tag) = tags.next() {
            if !tag.is_end && tag.is("script") {
                traits.add_script(&tag, tags.script());
            } else if !tag.is_end {
                traits.add_element(&tag);
            }
        }
        Self(traits.0.into_iter().fold(Fingerprint::of(host.as_bytes()).short(), u64::wrapping_add))
    }
}

#[test]
fn a_kind_follows_the_template_and_not_the_text() {
    let kind = |html: &str, host| Kind::of(&Source::new(html.as_bytes(), "", false), host);
    let are_alike = |page: &str, one, other| kind(&page.replace('@', one), "a") == kind(&page.replace('@', other), "a");
    for (page, one, other) in [
        ("<h2 id=@>@</h2><div id=post-7 data-item=@>", "tea", "cups"),
        ("<div id=post-@><script src=app.js?v=@></script>", "1", "22"),
        ("<script src=@js/app.js></script>", "../", "../../"),
        ("<script>track('@')</script>", "<div id=a>", "cups"),
    ] {
        assert!(are_alike(page, one, other), "{page}");
    }
    for page in ["<script src=@.js></script>", "<script>@()</script>", "<div id=@>", "<my-@>", "<p data-@>"] {
        assert!(!are_alike(page, "tea", "cups"), "{page}");
    }
    assert_ne!(kind("<p>", "a"), kind("<p>", "b"));
}
