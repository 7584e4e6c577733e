//! What is counted for each queue, over all runs. Both stores only add up the changes that are worked out here.

use serde::{Deserialize, Serialize};

use crate::normalize::Parts;
use crate::stats::{Counter, Counts, Via};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct QueueFacts {
    pub admitted: u64,
    pub with_query: u64,
    pub pending: u64,
    /// Pages with a record.
    pub finished: u64,
    /// Those of them that failed or are not there.
    pub dead: u64,
    /// The links on its pages that were put to the filter, and those of them that it had seen.
    pub checked: u64,
    pub duplicate: u64,
    pub deepest: u32,
    /// Whether it has had URLs of each scheme.
    pub has_http: bool,
    pub has_https: bool,
}

/// The counts are added. Of the other fields, the higher value is kept.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct FactsChange {
    pub admitted: i64,
    pub with_query: i64,
    pub pending: i64,
    pub finished: i64,
    pub dead: i64,
    pub checked: i64,
    pub duplicate: i64,
    pub deepest: u32,
    pub has_http: bool,
    pub has_https: bool,
}

impl FactsChange {
    /// The queue gains `url`.
    pub fn admitted(url: Parts, depth: u32) -> Self {
        Self {
            admitted: 1,
            with_query: url.query().is_some().into(),
            pending: 1,
            deepest: depth,
            has_http: !url.secure,
            has_https: url.secure,
            ..Self::default()
        }
    }

    /// One of the queue's URLs has ended, in a step that has `counts`.
    pub fn ended(counts: &Counts) -> Self {
        let finished = counts.get(Counter::Fetched) + counts.get(Counter::Failed);
        // A page that has changed takes back how it had ended before.
        let dead = i64::from(counts.is_of_dead_page()) - i64::from(counts.takes_back_dead_page());
        let mut change = Self { pending: -1, finished, dead, ..Self::default() };
        if finished > 0 {
            change.duplicate = counts.get(Counter::Duplicate(Via::Link));
            change.checked = change.duplicate + counts.get(Counter::New(Via::Link));
        }
        change
    }

    /// One of the queue's URLs is woken, in a step whose `counts` take back any outcome that it had.
    pub fn woken(counts: &Counts) -> Self {
        let ended = Self::ended(&counts.negated());
        Self { pending: 1, finished: -ended.finished, dead: -ended.dead, ..Self::default() }
    }
}

impl std::ops::AddAssign for FactsChange {
    fn add_assign(&mut self, other: Self) {
        self.admitted += other.admitted;
        self.with_query += other.with_query;
        self.pending += other.pending;
        self.finished += other.finished;
        self.dead += other.dead;
        self.checked += other.checked;
        self.duplicate += other.duplicate;
        self.deepest = self.deepest.max(other.deepest);
        self.has_http |= other.has_http;
        self.has_https |= other.has_https;
    }
}

impl QueueFacts {
    pub fn add(&mut self, change: &FactsChange) {
        self.admitted = self.admitted.saturating_add_signed(change.admitted);
        self.with_query = self.with_query.saturating_add_signed(change.with_query);
        self.pending = self.pending.saturating_add_signed(change.pending);
        self.finished = self.finished.saturating_add_signed(change.finished);
        self.dead = self.dead.saturating_add_signed(change.dead);
        self.checked = self.checked.saturating_add_signed(change.checked);
        self.duplicate = self.duplicate.saturating_add_signed(change.duplicate);
        self.deepest = self.deepest.max(change.deepest);
        self.has_http |= change.has_http;
        self.has_https |= change.has_https;
    }

    /// Whether any of its records is of a page that is there.
    pub fn has_given_pages(&self) -> bool {
        self.finished > self.dead
    }

    /// Whether the host has the look of a calendar or of faceted search: a long chain of pages
    /// with more to come, or a queue of query URLs that grows faster than it is fetched.
    pub fn looks_endless(&self) -> bool {
        let breeds = self.finished >= 100 && self.pending >= self.finished && self.with_query * 10 >= self.admitted * 9;
        self.pending > 0 && (self.deepest >= 30 || breeds)
    }
}
