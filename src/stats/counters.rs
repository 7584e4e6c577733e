//! The counters, and the changes to them that each frame carries.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::fetch::ErrorKind;
use crate::normalize::Rewrite;
use crate::policy::{Band, Skip};

/// How a URL came to the frontier. The order of the variants is a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) enum Via {
    Seed,
    Link,
    Redirect,
    Sitemap,
}

/// The order of the variants is a stored format. So are their names, and those of the variants within them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Counter {
    New(Via),
    Duplicate(Via),
    Skipped(Via, Skip),
    /// Redirects back to a key of their own chain, which pass the filter by.
    Returned,
    Pending,
    Fetched,
    Failed,
    Blocked,
    SetAside,
    Retries,
    Status(u16),
    Error(ErrorKind),
    BytesReceived,
    DuplicateBodies,
    /// Seeds that ended in a page, or in a redirect that was not followed.
    SeedsReached,
    /// With exact deduplication: new keys that the filter knew to be new, and those that it had claimed.
    LookupsSaved,
    FalsePositivesCaught,
    /// Checked links whose key differs from their spelling by this rule.
    Rewritten(Rewrite),
    /// Fingerprints in the filter that no `New` counts: those of provisional spellings, of the links of a
    /// page that is not finished, and of the new keys of pages that were fetched before a `--rekey`.
    OtherMarks,
    /// How often a host was found to be down.
    Outages,
    /// Records of which only the start of the body could be used.
    Truncated,
    /// Those of the pending URLs that are in this band. The normal band is not counted.
    PendingIn(Band),
    /// Records of pages that repeat another.
    DuplicatePages,
    /// Those of the URLs set aside that are taken to repeat a page.
    SetAsideAsRepeat,
    /// Those of the pending URLs that are known pages.
    Due,
    Refreshed(Finding),
    /// Answers with 304, and the bytes that their pages had when they were last received.
    NotModified,
    BytesSaved,
    /// It is 1 if the frontier is a catalog, which alone has the next five counters.
    Catalog,
    /// URLs that could not be taken.
    Rejected,
    /// Pending URLs that have got another date, and completed ones that have become pending again.
    Rescheduled,
    Reopened,
    /// URLs that were deleted while they were pending.
    Deleted,
    /// All URLs that were deleted.
    Forgotten,
    /// Pages that seem to need a browser, and have had none.
    EmptyShells,
    Rendered(RenderReason),
    /// Those of the rendered pages to which the browser has added anything, and what it has added.
    RenderGained,
    WordsAdded,
    LinksAdded,
    /// Those of the rendered pages that may lack something.
    RenderedInPart,
}

/// Why a page was rendered. The names and the order of the variants are a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum RenderReason {
    Always,
    Route,
    EmptyShell,
    Before,
    Kind,
    Sample,
}

impl RenderReason {
    const ALL: [Self; 6] = [Self::Always, Self::Route, Self::EmptyShell, Self::Before, Self::Kind, Self::Sample];

    /// As records and the stats have it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Always => "always",
            Self::Route => "route",
            Self::EmptyShell => "empty_shell",
            Self::Before => "before",
            Self::Kind => "kind",
            Self::Sample => "sample",
        }
    }

    /// The reason of this `name`, as it follows "rendered".
    pub fn in_words(name: &str) -> &'static str {
        match Self::ALL.into_iter().find(|reason| reason.name() == name) {
            Some(Self::Always) => "for --render always",
            Some(Self::Route) => "for having a route after the #",
            Some(Self::EmptyShell) => "for coming as an empty shell",
            Some(Self::Before) => "as at the last visit",
            Some(Self::Kind) => "since a browser adds to pages of that kind",
            Some(Self::Sample) => "to see whether a browser adds anything",
            None => "for a reason that this release does not know",
        }
    }
}

/// What a refresh has found at a URL. The names and the order of the variants are a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Finding {
    New,
    Changed,
    Gone,
    Unchanged,
    /// The page has come, and its last record has nothing to compare it with.
    NotCompared,
    /// The page could not be had, so its last record stands.
    Failed,
    /// robots.txt or the blocklist has forbidden the request.
    Blocked,
}

impl Finding {
    /// The `change` in the page's record. `None` if it gets no record.
    pub fn change(self) -> Option<&'static str> {
        match self {
            Self::New => Some("new"),
            Self::Changed => Some("changed"),
            Self::Gone => Some("gone"),
            Self::Unchanged | Self::NotCompared | Self::Failed | Self::Blocked => None,
        }
    }
}

/// Changes to the counters.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Counts(Vec<(Counter, i64)>);

impl Counter {
    /// Whether it counts how a URL ended, and so is taken back when the URL is queued again.
    pub fn is_outcome(self) -> bool {
        matches!(
            self,
            Self::Fetched
                | Self::Failed
                | Self::Blocked
                | Self::SetAside
                | Self::SetAsideAsRepeat
                | Self::Status(_)
                | Self::Error(_)
                | Self::Truncated
                | Self::EmptyShells
                | Self::Rendered(_)
                | Self::RenderGained
                | Self::WordsAdded
                | Self::LinksAdded
                | Self::RenderedInPart
        )
    }

    /// Whether it counts something that a page's record says.
    pub fn describes_record(self) -> bool {
        self.is_outcome() || matches!(self, Self::DuplicateBodies | Self::DuplicatePages)
    }
}

impl<const N: usize> From<[(Counter, i64); N]> for Counts {
    fn from(changes: [(Counter, i64); N]) -> Self {
        Self(changes.into())
    }
}

impl FromIterator<(Counter, i64)> for Counts {
    fn from_iter<T: IntoIterator<Item = (Counter, i64)>>(changes: T) -> Self {
        Self(changes.into_iter().collect())
    }
}

impl Counts {
    /// Whether these are the counts of a page that failed or is not there.
    pub fn is_of_dead_page(&self) -> bool {
        self.iter().any(|(counter, change)| change > 0 && matches!(counter, Counter::Failed | Counter::Status(400..)))
    }

    /// For the counts of a dead page, its kind of error, or else its status.
    pub fn cause_of_death(&self) -> Option<Counter> {
        let added = || self.iter().filter(|&(_, change)| change > 0).map(|(counter, _)| counter);
        let error = added().find(|counter| matches!(counter, Counter::Error(_)));
        error.or_else(|| added().find(|counter| matches!(counter, Counter::Status(400..))))
    }

    pub fn takes_back_success(&self) -> bool {
        self.iter().any(|(counter, change)| change < 0 && matches!(counter, Counter::Status(200..300)))
    }

    pub fn takes_back_dead_page(&self) -> bool {
        self.iter().any(|(counter, change)| change < 0 && matches!(counter, Counter::Failed | Counter::Status(400..)))
    }

    /// Whether these are the counts of a page that `--retry-failed` takes: it failed, or was refused for want of a login.
    pub fn is_worth_retrying(&self) -> bool {
        self.iter().any(|(counter, change)| {
            change > 0 && matches!(counter, Counter::Failed | Counter::Status(401 | 403 | 407))
        })
    }

    /// Counts `urls` more as pending in `band`.
    pub fn add_pending(&mut self, band: Band, urls: i64) {
        self.add(Counter::Pending, urls);
        if band != Band::Normal {
            self.add(Counter::PendingIn(band), urls);
        }
    }

    pub fn add(&mut self, counter: Counter, change: i64) {
        match self.0.iter_mut().find(|(known, _)| *known == counter) {
            Some((_, count)) => *count += change,
            None if change != 0 => self.0.push((counter, change)),
            None => {}
        }
    }

    pub fn add_all(&mut self, other: &Self) {
        for (counter, change) in other.iter() {
            self.add(counter, change);
        }
    }

    /// The changes that take these back.
    pub fn negated(&self) -> Self {
        self.iter().map(|(counter, change)| (counter, -change)).collect()
    }

    /// The changes that count how a URL has ended.
    pub fn outcome(&self) -> Self {
        self.iter().filter(|&(counter, change)| counter.is_outcome() && change > 0).collect()
    }

    /// The changes that count skipped links.
    pub fn skipped(&self) -> Self {
        self.iter().filter(|(counter, _)| matches!(counter, Counter::Skipped(..))).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, counter: Counter) -> i64 {
        self.iter().find(|(known, _)| *known == counter).map_or(0, |(_, count)| count)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Counter, i64)> {
        self.0.iter().copied()
    }
}

/// The sum of all changes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Counters(BTreeMap<Counter, i64>);

impl Counters {
    pub fn apply(&mut self, counts: &Counts) {
        for (counter, change) in counts.iter() {
            *self.0.entry(counter).or_default() += change;
        }
    }

    pub fn get(&self, counter: Counter) -> u64 {
        self.0.get(&counter).map_or(0, |&count| count.max(0) as u64)
    }

    pub fn is_of_catalog(&self) -> bool {
        self.get(Counter::Catalog) > 0
    }

    /// The counters above zero.
    pub fn iter(&self) -> impl Iterator<Item = (Counter, u64)> {
        self.0.iter().filter(|(_, count)| **count > 0).map(|(&counter, &count)| (counter, count as u64))
    }

    /// The keys that have been admitted, and not deleted since.
    pub fn held(&self) -> u64 {
        self.admitted().saturating_sub(self.get(Counter::Forgotten))
    }

    /// The number of keys that the filter has been given.
    pub fn admitted(&self) -> u64 {
        self.iter()
            .filter(|(counter, _)| matches!(counter, Counter::New(_) | Counter::OtherMarks))
            .map(|(_, count)| count)
            .sum()
    }
}
