//! The seen filter, behind a small table of keys that it was asked about lately.

use crate::filter::Scalable;
use crate::normalize::Fingerprint;

/// Most links are a site's navigation, and are answered here with one memory access.
const RECENT_KEYS: usize = 1 << 16;

pub(super) struct Seen {
    pub filter: Scalable,
    recent: Vec<Fingerprint>,
}

impl Seen {
    pub fn new(filter: Scalable) -> Self {
        Self { filter, recent: vec![Fingerprint::default(); RECENT_KEYS] }
    }

    /// Tests and marks in one step. True if `key` is new.
    pub fn insert(&mut self, key: Fingerprint) -> bool {
        std::mem::replace(&mut self.recent[key.bits() as usize % RECENT_KEYS], key) != key && self.filter.insert(key)
    }
}
