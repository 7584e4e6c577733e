//! What other programs have done with a catalog.

use serde::{Deserialize, Serialize};

use super::{Counter, Counters};

/// What only a [catalog](crate::catalog) counts. The URLs that it is given count as links, and those that are completed as
/// fetched pages.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CatalogStats {
    /// How often a pending URL has got another date.
    pub rescheduled: u64,
    /// How often a completed URL has become pending again.
    pub reopened: u64,
    /// URLs that were deleted while they were pending.
    pub deleted: u64,
    /// URLs that could not be taken.
    pub rejected: u64,
}

impl CatalogStats {
    /// `None` if the frontier is no catalog.
    pub(super) fn new(counters: &Counters) -> Option<Self> {
        if !counters.is_of_catalog() {
            return None;
        }
        Some(Self {
            rescheduled: counters.get(Counter::Rescheduled),
            reopened: counters.get(Counter::Reopened),
            deleted: counters.get(Counter::Deleted),
            rejected: counters.get(Counter::Rejected),
        })
    }

    /// Each count, after its name.
    pub(crate) fn events(&self) -> [(&'static str, u64); 4] {
        let &Self { rescheduled, reopened, deleted, rejected } = self;
        [("rescheduled", rescheduled), ("reopened", reopened), ("deleted", deleted), ("rejected", rejected)]
    }
}
