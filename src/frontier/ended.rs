//! The lists of URLs that have ended without a good page, so that a later run can bring them back.

use super::entry::Entry;
use crate::policy::{Band, Role};
use crate::stats::{Counter, Counts};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub(crate) enum EndedList {
    SetAside,
    /// Seeds that are dead or blocked.
    DeadSeeds,
    /// Pages that `--retry-failed` takes.
    Failed,
    Blocked,
    /// The other dead pages. They never return, so only a store without a journal needs this list, for `export broken`.
    Missing,
    /// URLs that are taken to repeat a page.
    Repeats,
}

impl EndedList {
    pub const RETURNING: [Self; 5] = [Self::SetAside, Self::DeadSeeds, Self::Failed, Self::Blocked, Self::Repeats];

    /// The list of a URL that has ended with `counts`.
    pub fn of(role: Role, counts: &Counts) -> Option<Self> {
        let is_blocked = counts.get(Counter::Blocked) > 0;
        if counts.get(Counter::SetAsideAsRepeat) > 0 {
            Some(Self::Repeats)
        } else if counts.get(Counter::SetAside) > 0 {
            Some(Self::SetAside)
        } else if role == Role::Seed && (counts.is_of_dead_page() || is_blocked) {
            Some(Self::DeadSeeds)
        } else if counts.is_worth_retrying() {
            Some(Self::Failed)
        } else if is_blocked {
            Some(Self::Blocked)
        } else if counts.is_of_dead_page() {
            Some(Self::Missing)
        } else {
            None
        }
    }
}

/// A URL on one of the lists.
pub(crate) struct Ended {
    pub entry: Entry,
    /// What counted how it ended.
    pub outcome: Counts,
}

impl Ended {
    /// `counts` may have other counters too.
    pub(super) fn new(mut entry: Entry, counts: &Counts) -> Self {
        entry.ticket.tries = 0;
        entry.ticket.due = super::time::Time::ZERO;
        Self { entry, outcome: counts.outcome() }
    }

    /// The changes to the counters when it is pending again, in `band`.
    pub(super) fn counts_of_return(&self, band: Band) -> Counts {
        let mut counts = self.outcome.negated();
        counts.add_pending(band, 1);
        counts
    }
}
