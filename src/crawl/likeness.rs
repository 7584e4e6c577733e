//! Which answers are alike. A *wall* gives every URL of its host an answer of one likeness.

use super::outcome::Outcome;
use crate::extract::Words;
use crate::normalize::Fingerprint;

#[derive(Clone, Copy, Debug)]
pub(super) enum Likeness {
    /// An error that may be the whole host's, or 408, 429 or 5xx. An outage often gives several of those in turn.
    Failure,
    /// The hash of its target, without the query.
    Redirect(u64),
    /// Any other status that is not a success.
    Status(u16),
    /// The hash of the title, and the words of the text and of the links.
    Text(u64, Words),
    /// The hash of a body whose text was not read.
    Bytes(u64),
    /// A success without a body to go by, such as a 304. It is like no other answer.
    Unread,
}

pub(super) fn hash(text: &str) -> u64 {
    Fingerprint::of(text.as_bytes()).bits() as u64
}

impl Likeness {
    pub fn of(outcome: &Outcome) -> Self {
        let page = &outcome.page;
        if page.may_be_outage() || page.status == Some(429) || outcome.broke_off {
            return Self::Failure;
        }
        if let Some(target) = &page.redirect_to {
            let end = target.find(['?', ';']).unwrap_or(target.len());
            return Self::Redirect(hash(&target[..end]));
        }
        match (page.status, &outcome.visible, &page.content_hash) {
            (Some(304), ..) => Self::Unread,
            (Some(status @ 300..), ..) => Self::Status(status),
            (_, Some(visible), _) => Self::Text(hash(page.title.as_deref().unwrap_or_default()), visible.words),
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
