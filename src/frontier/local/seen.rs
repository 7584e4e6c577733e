//! Whether a key has been seen: a small table of recent keys, then the filter, then perhaps the exact set.

use super::exact::Exact;
use crate::error::Result;
use crate::filter::Bloom;
use crate::normalize::Fingerprint;
use crate::stats::{Counter, Counts};

/// Most links are a site's navigation, and are answered here with one memory access.
const RECENT_PAIRS: usize = 1 << 15;

pub(super) struct Seen {
    pub filter: Bloom,
    pub exact: Option<Exact>,
    /// The later of two keys comes first.
    recent: Vec<[Fingerprint; 2]>,
}

impl Seen {
    pub fn new(filter: Bloom, exact: Option<Exact>) -> Self {
        Self { filter, exact, recent: vec![Default::default(); RECENT_PAIRS] }
    }

    /// Tests and marks in one step. True if `key` is new. What the exact set did is added to `counts`.
    pub fn insert(&mut self, key: Fingerprint, counts: &mut Counts) -> Result<bool> {
        let pair = &mut self.recent[key.bits() as usize % RECENT_PAIRS];
        if pair[0] == key || std::mem::replace(pair, [key, pair[0]])[1] == key {
            return Ok(false);
        }
        let is_certainly_new = self.filter.insert(key);
        let Some(exact) = &mut self.exact else { return Ok(is_certainly_new) };
        if !is_certainly_new && exact.contains(key)? {
            return Ok(false);
        }
        counts.add(if is_certainly_new { Counter::LookupsSaved } else { Counter::FalsePositivesCaught }, 1);
        exact.insert(key);
        Ok(true)
    }

    /// Marks keys that the journal says were admitted.
    pub fn replay(&mut self, keys: &[Fingerprint]) -> Result<()> {
        self.filter.insert_all(keys, &mut vec![false; keys.len()]);
        let Some(exact) = &mut self.exact else { return Ok(()) };
        keys.iter().for_each(|&key| exact.insert(key));
        exact.sort_if_full()
    }
}
