//! The seen filter, behind a small table of keys that it was asked about lately.

use crate::filter::Scalable;
use crate::normalize::Fingerprint;

/// Most links are a site's navigation, and are answered here with one memory access.
const RECENT_PAIRS: usize = 1 << 15;

pub(super) struct Seen {
    pub filter: Scalable,
    /// The later of two keys comes first.
    recent: Vec<[Fingerprint; 2]>,
}

impl Seen {
    pub fn new(filter: Scalable) -> Self {
        Self { filter, recent: vec![Default::default(); RECENT_PAIRS] }
    }

    /// Tests and marks in one step. True if `key` is new.
    pub fn insert(&mut self, key: Fingerprint) -> bool {
        let pair = &mut self.recent[key.bits() as usize % RECENT_PAIRS];
        if pair[0] == key {
            return false;
        }
        std::mem::replace(pair, [key, pair[0]])[1] != key && self.filter.insert(key)
    }
}
