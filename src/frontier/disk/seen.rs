//! Whether a key has been seen: the filter, and behind it perhaps the exact set.

use super::exact::Exact;
use crate::error::Result;
use crate::filter::Bloom;
use crate::normalize::Fingerprint;
use crate::stats::{Counter, Counts};

pub(super) struct Seen {
    pub filter: Bloom,
    pub exact: Option<Exact>,
    /// What the exact set has done, and no frame has counted yet.
    counts: Counts,
}

impl Seen {
    pub fn new(filter: Bloom, exact: Option<Exact>) -> Self {
        Self { filter, exact, counts: Counts::default() }
    }

    pub fn take_counts(&mut self) -> Counts {
        std::mem::take(&mut self.counts)
    }

    pub fn contains(&self, key: Fingerprint) -> Result<bool> {
        match &self.exact {
            _ if !self.filter.contains(key) => Ok(false),
            Some(exact) => exact.contains(key),
            None => Ok(true),
        }
    }

    /// Tests and marks in one step. True if `key` is new.
    pub fn insert(&mut self, key: Fingerprint) -> Result<bool> {
        self.filter.make_room(&[key])?;
        let is_certainly_new = self.filter.insert(key);
        let Some(exact) = &mut self.exact else { return Ok(is_certainly_new) };
        if !is_certainly_new && exact.contains(key)? {
            return Ok(false);
        }
        self.counts.add(if is_certainly_new { Counter::LookupsSaved } else { Counter::FalsePositivesCaught }, 1);
        exact.insert(key);
        Ok(true)
    }

    /// Marks keys that the journal says were admitted.
    pub fn replay(&mut self, keys: &[Fingerprint]) -> Result<()> {
        self.filter.make_room(keys)?;
        self.filter.insert_all(keys, &mut vec![false; keys.len()]);
        let Some(exact) = &mut self.exact else { return Ok(()) };
        for &key in keys {
            exact.insert(key);
        }
        exact.sort_if_full()
    }
}
