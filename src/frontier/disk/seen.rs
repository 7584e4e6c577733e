//! Whether a key has been seen: the filter, and behind it perhaps the *exact set*, a table of all fingerprints.

use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::error::{IoContext, Result};
use crate::filter::{Bloom, Layout, Spec};
use crate::frontier::journal::folder::SNAPSHOTS;
use crate::normalize::Fingerprint;
use crate::stats::{Counter, Counts};
use crate::storage::block_file::damaged;
use crate::storage::table::{RunFolder, RunId, Table, Tuning};
use crate::{Dedup, Error, Settings};

/// Each duplicate is a look-up, so the blocks are small and the runs are few.
const TUNING: Tuning = Tuning {
    memory_bytes: if cfg!(test) { 1600 } else { 128 << 20 },
    block_bytes: if cfg!(test) { 64 } else { 512 },
    compresses: false,
    merge_ratio: 0.25,
    most_dead_share: None,
};

/// A number is quicker to compare than bytes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct RowKey(#[serde(with = "postcard::fixint::le")] u128);

pub(super) type ExactSet = Table<RowKey>;

pub(super) struct Seen {
    pub filter: Bloom,
    pub exact: Option<ExactSet>,
    /// What the exact set has done, and no frame has counted yet.
    counts: Counts,
}

/// The exact set of the folder `state`, as a snapshot has saved it.
pub(super) fn open_exact_set(state: &Path, runs: &[RunId]) -> io::Result<ExactSet> {
    let folder =
        RunFolder { path: state.join(SNAPSHOTS), prefix: "exact-", tuning: TUNING, damaged: Error::QueueDamaged };
    let set = Table::open(folder, runs)?;
    set.check().map_err(|_| damaged("a checksum does not match"))?;
    Ok(set)
}

/// The filter's settings for this run: those given, and for the rest those `stored`.
pub(super) fn choose_filter(settings: &Settings, stored: Option<(Spec, Dedup)>) -> Result<(Spec, Dedup)> {
    let (stored_spec, stored_dedup) = stored.unwrap_or_default();
    let spec = settings.filter_spec(stored_spec);
    spec.check_memory()?;
    Ok((spec, settings.dedup.unwrap_or(stored_dedup)))
}

impl Seen {
    pub fn nothing(state: &Path, (spec, dedup): (Spec, Dedup)) -> Result<Self> {
        let filter = Bloom::new(Layout::of(spec)).or_cannot("find memory for the filter of", state)?;
        let exact =
            if dedup == Dedup::Exact { Some(open_exact_set(state, &[]).or_cannot("read", state)?) } else { None };
        Ok(Self::new(filter, exact))
    }

    pub fn new(filter: Bloom, exact: Option<ExactSet>) -> Self {
        Self { filter, exact, counts: Counts::default() }
    }

    pub fn take_counts(&mut self) -> Counts {
        std::mem::take(&mut self.counts)
    }

    pub fn contains(&self, key: Fingerprint) -> Result<bool> {
        match &self.exact {
            _ if !self.filter.contains(key) => Ok(false),
            Some(exact) => exact.has_ever_had(RowKey(key.bits())),
            None => Ok(true),
        }
    }

    /// Tests and marks in one step. True if `key` is new.
    pub fn insert(&mut self, key: Fingerprint) -> Result<bool> {
        self.filter.make_room(&[key])?;
        let is_certainly_new = self.filter.insert(key);
        self.confirm(key, is_certainly_new)
    }

    /// As [`Self::insert`] for each of `keys` in turn, and quicker.
    pub fn insert_all(&mut self, keys: &[Fingerprint]) -> Result<Vec<bool>> {
        let mut are_new = vec![false; keys.len()];
        self.filter.make_room(keys)?;
        self.filter.insert_all(keys, &mut are_new);
        for (&key, is_new) in keys.iter().zip(&mut are_new) {
            *is_new = self.confirm(key, *is_new)?;
        }
        Ok(are_new)
    }

    /// Whether `key` is new, given the filter's answer. The exact set marks it, if there is one.
    fn confirm(&mut self, key: Fingerprint, is_certainly_new: bool) -> Result<bool> {
        let Some(exact) = &mut self.exact else { return Ok(is_certainly_new) };
        if !is_certainly_new && exact.has_ever_had(RowKey(key.bits()))? {
            return Ok(false);
        }
        self.counts.add(if is_certainly_new { Counter::LookupsSaved } else { Counter::FalsePositivesCaught }, 1);
        exact.set(RowKey(key.bits()), Some(&[]));
        exact.make_room()?;
        Ok(true)
    }

    /// Marks keys that the journal says were admitted.
    pub fn replay(&mut self, keys: &[Fingerprint]) -> Result<()> {
        self.filter.make_room(keys)?;
        self.filter.insert_all(keys, &mut vec![false; keys.len()]);
        let Some(exact) = &mut self.exact else { return Ok(()) };
        for &key in keys {
            exact.set(RowKey(key.bits()), Some(&[]));
        }
        exact.make_room()
    }
}
