//! Whether a key has been seen: the filter, and behind it perhaps the exact set.

use super::exact::Exact;
use crate::error::Result;
use crate::filter::Bloom;
use crate::normalize::Fingerprint;
use crate::stats::{Counter, Counts};

pub(super) struct Seen {
    pub filter: Bloom,
    pub exact: Option<Exact>,
}

impl Seen {
    pub fn contains(&self, key: Fingerprint) -> Result<bool> {
        match &self.exact {
            _ if !self.filter.contains(key) => Ok(false),
            Some(exact) => exact.contains(key),
            None => Ok(true),
        }
    }

    /// Tests and marks in one step. True if `key` is new. What the exact set did is added to `counts`.
    pub fn insert(&mut self, key: Fingerprint, counts: &mut Counts) -> Result<bool> {
        self.filter.make_room(&[key])?;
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
        self.filter.make_room(keys)?;
        self.filter.insert_all(keys, &mut vec![false; keys.len()]);
        let Some(exact) = &mut self.exact else { return Ok(()) };
        keys.iter().for_each(|&key| exact.insert(key));
        exact.sort_if_full()
    }
}
