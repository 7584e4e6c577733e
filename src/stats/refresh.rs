//! What refreshing has found.

use serde::{Deserialize, Serialize};

use super::{Counter, Counters, Finding};

/// What the runs that refresh have found. A page counts once for each visit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RefreshStats {
    /// The pages that a run has found to be due, and that still wait. They are among the pending URLs.
    pub due: u64,
    /// Pages that such a run has fetched for the first time, or that have come back.
    pub new: u64,
    /// Pages with another text, status or redirect.
    pub changed: u64,
    /// Pages that now answer 404 or 410.
    pub gone: u64,
    /// Pages that were as before.
    pub unchanged: u64,
    /// Those of `unchanged` that were answered with 304.
    pub not_modified: u64,
    /// Pages whose last record had nothing to compare them with.
    pub not_compared: u64,
    /// Pages that could not be had, and keep their last record.
    pub failed: u64,
    /// Pages that robots.txt or the blocklist now forbids. They keep their last record too.
    pub blocked: u64,
    /// The bytes of the bodies that a 304 has spared.
    pub bytes_saved: u64,
}

impl RefreshStats {
    pub(crate) fn new(counters: &Counters) -> Self {
        let found = |finding| counters.get(Counter::Refreshed(finding));
        Self {
            due: counters.get(Counter::Due),
            new: found(Finding::New),
            changed: found(Finding::Changed),
            gone: found(Finding::Gone),
            unchanged: found(Finding::Unchanged),
            not_modified: counters.get(Counter::NotModified),
            not_compared: found(Finding::NotCompared),
            failed: found(Finding::Failed),
            blocked: found(Finding::Blocked),
            bytes_saved: counters.get(Counter::BytesSaved),
        }
    }

    /// What has been found since the figures were `earlier`.
    #[cfg(feature = "redis")]
    pub(crate) fn since(&self, earlier: &Self) -> Self {
        let gain = |figure: fn(&Self) -> u64| figure(self).saturating_sub(figure(earlier));
        Self {
            due: self.due,
            new: gain(|it| it.new),
            changed: gain(|it| it.changed),
            gone: gain(|it| it.gone),
            unchanged: gain(|it| it.unchanged),
            not_modified: gain(|it| it.not_modified),
            not_compared: gain(|it| it.not_compared),
            failed: gain(|it| it.failed),
            blocked: gain(|it| it.blocked),
            bytes_saved: gain(|it| it.bytes_saved),
        }
    }

    /// Each outcome of a visit with its count, by its name in JSON.
    pub(crate) fn outcomes(&self) -> [(&'static str, u64); 7] {
        [
            ("new", self.new),
            ("changed", self.changed),
            ("gone", self.gone),
            ("unchanged", self.unchanged),
            ("not_compared", self.not_compared),
            ("failed", self.failed),
            ("blocked", self.blocked),
        ]
    }
}
