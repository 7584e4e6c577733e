//! A successful answer, as far as the links to it and the search for "not found" pages need it.

use super::problems::Problem;
use crate::Page;
use crate::extract::Words;
use crate::normalize::Fingerprint;
use crate::output::Traits;

pub(super) struct Answer {
    pub traits: Traits,
    pub is_shell: bool,
    is_html: bool,
    is_cut: bool,
    title: Words,
    body: Option<u64>,
}

/// How much an answer is like another.
#[derive(PartialEq)]
pub(super) enum Resemblance {
    /// But for numbers and paths, which a "not found" page often repeats.
    Same,
    Nearly,
    None,
}

impl Answer {
    pub fn new(page: &Page, traits: Traits, is_shell: bool) -> Self {
        Self {
            is_html: traits.anchors.is_some(),
            traits,
            is_shell,
            is_cut: page.truncated,
            title: Words::default().with_text(page.title.as_deref().unwrap_or_default()),
            body: page.content_hash.as_ref().map(|digits| Fingerprint::of(digits.as_bytes()).short()),
        }
    }

    pub fn is_page(&self) -> bool {
        self.is_html || self.is_cut
    }

    /// Why some of its own links could not be checked.
    pub fn gap(&self) -> Option<Problem> {
        if self.is_shell {
            Some(Problem::notice(
                "it has next to no text before its scripts run; to check what they add, use --render auto",
            ))
        } else if self.is_cut {
            Some(Problem::notice(
                "only a part of it could be read, so some links may be unchecked; see --max-body and --timeout",
            ))
        } else {
            None
        }
    }

    pub fn has_body_of(&self, page: &Self) -> bool {
        page.is_html && self.body.is_some() && self.body == page.body
    }

    /// All routes of an application come as one shell, so a shell is like nothing.
    pub fn resemblance(&self, other: &Self) -> Resemblance {
        match (self.traits.words, other.traits.words) {
            _ if self.is_shell || other.is_shell || !self.is_html || self.title != other.title => Resemblance::None,
            _ if self.has_body_of(other) => Resemblance::Same,
            (Some(words), Some(others)) if words == others && words != Words::default() => Resemblance::Same,
            (Some(words), Some(others)) if words.are_nearly(&others) => Resemblance::Nearly,
            _ => Resemblance::None,
        }
    }
}
