//! URLs that are offered to the frontier together, such as the links of one page.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::entry::{Class, spelling_mark};
use super::time::Time;
use crate::normalize::{Fingerprint, KeyRules, Rewrites};
use crate::policy::{Band, Role};
use crate::stats::{Counter, Counts, Via};

#[derive(Serialize, Deserialize)]
pub(crate) struct Batch {
    pub via: Via,
    /// All of the URLs, end to end.
    pub text: String,
    pub links: Vec<Link>,
    /// What was counted while the URLs were gathered, such as those that were skipped.
    pub counts: Counts,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Link {
    /// Where it is in the batch's text.
    pub url: Range<usize>,
    /// What it marks in the filter: its key's fingerprint, or its spelling's if it is provisional.
    pub mark: Fingerprint,
    pub is_provisional: bool,
    pub depth: u32,
    pub role: Role,
    /// How often its page has it.
    pub occurrences: u32,
    pub rewrites: Rewrites,
    pub options: Option<Box<LinkOptions>>,
}

/// What a caller can choose for a single URL.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct LinkOptions {
    /// `None` leaves it to `--prefer` and `--defer`.
    pub band: Option<Band>,
    pub due: Time,
    pub metadata: Vec<u8>,
}

impl Link {
    /// The link for the URL at `place` in `text`.
    #[inline]
    pub fn new(text: &str, place: Range<usize>, keys: &KeyRules, depth: u32, role: Role) -> Self {
        let (mark, rewrites) = keys.trace(&text[place.clone()]);
        Self { url: place, mark, is_provisional: false, depth, role, occurrences: 1, rewrites, options: None }
    }

    /// From now on it marks its spelling, and its key only when it is confirmed.
    pub fn make_provisional(&mut self, url: &str) {
        self.mark = spelling_mark(url);
        self.is_provisional = true;
    }
}

impl Batch {
    pub fn new(via: Via) -> Self {
        Self { via, text: String::new(), links: Vec::new(), counts: Counts::default() }
    }

    pub fn push(&mut self, url: &str, keys: &KeyRules, depth: u32, role: Role) -> &mut Link {
        let start = self.text.len();
        self.text.push_str(url);
        self.links.push_mut(Link::new(&self.text, start..self.text.len(), keys, depth, role))
    }

    pub fn url(&self, link: &Link) -> &str {
        &self.text[link.url.clone()]
    }

    pub(super) fn class(&self, link: &Link) -> Class {
        Class { role: link.role, provisional: link.is_provisional.then_some(self.via) }
    }

    /// How often `link` counts as a repeat. Only links on pages do, since seeds and sitemaps are given again in every run.
    #[inline]
    pub(super) fn repeats(&self, link: &Link) -> u32 {
        if self.via == Via::Link { link.occurrences } else { 0 }
    }

    /// Counts every link as a duplicate, and the rules that changed it. Admitting a link takes its duplicate back.
    pub fn count_as_duplicates(&self, counts: &mut Counts) {
        let mut occurrences = 0;
        for link in &self.links {
            occurrences += i64::from(link.occurrences);
            for rule in link.rewrites.iter() {
                counts.add(Counter::Rewritten(rule), self.repeats(link).into());
            }
        }
        counts.add(Counter::Duplicate(self.via), occurrences);
    }
}
