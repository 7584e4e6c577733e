//! Bloom filters and their sizing. Nothing here knows of crawling.

mod layout;
mod scalable;

use serde::{Deserialize, Serialize};

pub(crate) use layout::Layout;
pub(crate) use scalable::Scalable;

/// The lowest false-positive rate that can be asked for.
pub(crate) const MIN_ERROR_RATE: f64 = 1e-15;

/// What a filter was asked to do.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Spec {
    pub capacity: u64,
    pub error_rate: f64,
}

impl Default for Spec {
    fn default() -> Self {
        Self { capacity: 1_000_000, error_rate: 1e-7 }
    }
}

/// The machine's memory in bytes, or its control group's limit where that is lower.
pub(crate) fn memory_limit() -> u64 {
    let Ok(mut system) = sysinfo::System::new() else { return u64::MAX };
    system.refresh_memory();
    system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory)
}
