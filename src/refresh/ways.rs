//! The pages that one page links to, and the depth at which that puts them.

use serde::{Deserialize, Serialize};

use crate::frontier::Batch;
use crate::normalize::KeyRules;
use crate::policy::Role;

/// Half of a key's fingerprint.
pub(crate) type ShortKey = [u8; 8];

/// A ticket has room for no more.
const MAX_KEYS: usize = 4096;

/// The order of the fields is a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ways {
    pub depth: u32,
    /// Empty if they were not kept.
    pub keys: Vec<ShortKey>,
}

pub(crate) fn short_key(url: &str, rules: &KeyRules) -> ShortKey {
    rules.fingerprint(url).short().to_le_bytes()
}

impl Ways {
    pub const CAUSE: &str = "a shorter way from a seed";

    /// `None` if `links` lead to no page.
    pub fn of(links: &Batch, rules: &KeyRules, keeps_keys: bool) -> Option<Self> {
        let to_pages = || links.links.iter().filter(|link| link.role != Role::Asset);
        let depth = to_pages().map(|link| link.depth).max()?;
        let most = if keeps_keys { MAX_KEYS } else { 0 };
        Some(Self { depth, keys: to_pages().take(most).map(|link| short_key(links.url(link), rules)).collect() })
    }
}
