//! Which answers are alike. A *wall* gives every URL of its host an answer of one likeness.

use super::outcome::Outcome;
use crate::Page;
use crate::extract::Words;
use crate::normalize::{Fingerprint, Parts};

const MIN_REFERENCE_BYTES: usize = 6;

#[derive(Clone, Copy, Debug)]
pub(super) enum Likeness {
    /// An error that may be the whole host's, or 408, 429 or 5xx. An outage often gives several of those in turn.
    Failure,
    /// The hash of its target, without what may differ from URL to URL.
    Redirect(u64),
    /// Any other status that is not a success.
    Status(u16),
    /// The hash of the title, and the words of the text and of the links.
    Text(u64, Words),
    /// The hash of a body whose text was not read.
    Bytes(u64),
    /// A success without a body to go by, such as a 304, or with more links than any wall. It is like no other answer.
    Unread,
}

pub(super) fn hash(text: &str) -> u64 {
    Fingerprint::of(text.as_bytes()).short()
}

/// `text` without its long words that have a digit, such as `8f3a-11c2`.
fn without_references(text: &str) -> String {
    let is_reference = |word: &str| word.len() >= MIN_REFERENCE_BYTES && word.bytes().any(|byte| byte.is_ascii_digit());
    let words = text.split(|letter: char| !letter.is_alphanumeric() && !matches!(letter, '-' | '_' | '.'));
    words.filter(|word| !is_reference(word)).collect::<Vec<_>>().join(" ")
}

/// A wall's redirect often carries the page's address or a token, in its query or its path. A permanent one is taken at its word.
fn pattern_of_target(page: &Page, target: &str) -> String {
    let without_query = target.split(['?', ';']).next().unwrap_or_default();
    let target = Parts::of(without_query);
    if matches!(page.status, Some(301 | 308)) {
        return without_query.to_owned();
    }
    let own_path = Parts::of(&page.url).path();
    let folder = target.path().strip_suffix(own_path).filter(|_| own_path != "/").unwrap_or(target.path());
    target.sibling(&without_references(folder))
}

impl Likeness {
    pub fn of(outcome: &Outcome) -> Self {
        let page = &outcome.page;
        if page.may_be_outage() || page.status == Some(429) || outcome.broke_off {
            return Self::Failure;
        }
        if let Some(target) = &page.redirect_to {
            return Self::Redirect(hash(&pattern_of_target(page, target)));
        }
        match (page.status, outcome.words, &page.content_hash) {
            (Some(304), ..) => Self::Unread,
            (Some(status @ 300..), ..) => Self::Status(status),
            _ if outcome.has_portions => Self::Unread,
            (_, Some(words), _) => {
                Self::Text(hash(&without_references(page.title.as_deref().unwrap_or_default())), words)
            }
            (_, None, Some(digits)) => Self::Bytes(hash(digits)),
            (_, None, None) => Self::Unread,
        }
    }

    pub fn is_like(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Failure, Self::Failure) => true,
            (Self::Redirect(one), Self::Redirect(other)) | (Self::Bytes(one), Self::Bytes(other)) => one == other,
            (Self::Status(one), Self::Status(other)) => one == other,
            (Self::Text(title, words), Self::Text(other_title, other_words)) => {
                title == other_title && words.are_nearly(other_words)
            }
            _ => false,
        }
    }

    pub fn is_failure(&self) -> bool {
        matches!(self, Self::Failure)
    }

    pub fn is_success(&self) -> bool {
        matches!(self, Self::Text(..) | Self::Bytes(_) | Self::Unread)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn redirects_are_alike_if_only_the_pages_address_or_a_token_differs() {
        let of = |path: &str, status, target: &str| {
            let mut page = Page::new(format!("http://a.test{path}"), 0, None, 1);
            (page.status, page.redirect_to) = (Some(status), Some(format!("http://a.test{target}")));
            Likeness::of(&Outcome::of(page))
        };
        for (status, one, other, expected) in [
            (302, "/login?next=/a", "/login?next=/b", true),
            (302, "/maintenance/a", "/maintenance/b", true),
            (307, "/a?challenge=1", "/b?challenge=2", true),
            (302, "/login/8f3a11c2", "/login/0c2e9734", true),
            (302, "/tea", "/cups", false),
            (301, "/en/a", "/en/b", false),
        ] {
            assert_eq!(of("/a", status, one).is_like(&of("/b", status, other)), expected, "{one}");
        }
    }

    #[test]
    fn a_title_keeps_its_short_numbers_and_loses_its_references() {
        assert_eq!(without_references("Blocked (8f3a-11c2)"), without_references("Blocked (0c2e-9734)"));
        assert_ne!(without_references("Chapter 12"), without_references("Chapter 13"));
    }
}
