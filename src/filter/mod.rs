//! Bloom filters, their sizing and their files. Nothing here knows of crawling.

#[cfg(feature = "redis")]
pub(crate) mod bitmaps;
mod bloom;
mod file;
mod fixed;
mod fixed_layout;
mod handle;
mod memory;
mod merge;
mod paged;
pub(crate) mod plan;
#[cfg(feature = "redis")]
pub(crate) mod remote;
mod scalable;
mod scalable_layout;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

pub(crate) use bloom::{Bloom, Layout};
pub use handle::{Filter, FilterInfo, FilterSettings};
pub(crate) use handle::{FilterStatus, OpenMode, Part};

use crate::Error;
use crate::error::Result;

/// The lowest false-positive rate that can be asked for.
const MIN_ERROR_RATE: f64 = 1e-15;
const MAX_CAPACITY: u64 = 1_000_000_000_000_000;

/// The two kinds of filter.
// The order of the variants is a stored format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FilterKind {
    /// Grows past its capacity, and stays within its error rate. For an unknown number of keys.
    #[default]
    Scalable,
    /// Smaller and several times faster, and refuses keys past its capacity. For a known, large number.
    Fixed,
}

/// The capacity, error rate and kind that a filter was made for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Spec {
    pub capacity: u64,
    pub error_rate: f64,
    pub kind: FilterKind,
}

impl Default for Spec {
    fn default() -> Self {
        Self { capacity: 1_000_000, error_rate: 1e-7, kind: FilterKind::Scalable }
    }
}

impl FilterKind {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Scalable => "scalable",
            Self::Fixed => "fixed",
        }
    }
}

impl Spec {
    pub fn check_ranges(self) -> Result<()> {
        if !(1..=MAX_CAPACITY).contains(&self.capacity) {
            Err(Error::setting("capacity", "it must be from 1 to 1e15"))
        } else if !(MIN_ERROR_RATE..1.0).contains(&self.error_rate) {
            Err(Error::setting("error-rate", "it must be at least 1e-15 and less than 1, such as 1e-7"))
        } else {
            Ok(())
        }
    }

    /// Refuses a filter that would not fit in memory when it holds its capacity.
    pub fn check_memory(self) -> Result<()> {
        self.check_ranges()?;
        self.check_room(Layout::of(self).bytes(self.capacity), memory::limit(), "memory")
    }

    /// Refuses a filter that needs more bytes than `place` has room for.
    fn check_room(self, needed: u64, room: u64, place: &'static str) -> Result<()> {
        if needed > room {
            return Err(Error::FilterTooLarge { capacity: self.capacity, needed, room, place });
        }
        Ok(())
    }
}
