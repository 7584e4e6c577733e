//! Waiting lists, which hold the URLs that are in no queue and may come back.
//!
//! A reason to wait is a [`List`]. A URL joins one when its lease ends, and stays there in the order of its time. A run
//! reads a list, and *wakes* the URLs that it wants: each leaves the list, and is pending at the back of a band.

use serde::{Deserialize, Serialize};

use super::entry::{Entry, Group, Ticket};
use super::time::Time;
use crate::policy::Role;
use crate::stats::{Counter, Counts};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum List {
    /// Pending URLs that are due later, by that time. The store wakes them itself.
    Calendar,
    /// URLs that have ended without a good page.
    Ended(Ending),
    /// Pages that have a record, by the time of their last visit.
    Known(Group),
}

/// The order of the variants is a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Ending {
    SetAside,
    /// A seed that is dead or blocked.
    DeadSeed,
    /// A page that `--retry-failed` takes.
    Failed,
    Blocked,
    /// Any other dead page, or a seed that redirects. It is never woken, so only a store without a journal needs this
    /// list, for `export broken` and `export seeds`.
    Missing,
    /// A URL that is taken to repeat a page.
    Repeat,
}

impl Ending {
    #[cfg(feature = "redis")]
    pub const ALL: [Self; 6] =
        [Self::SetAside, Self::DeadSeed, Self::Failed, Self::Blocked, Self::Missing, Self::Repeat];

    /// That of a URL whose lease has ended with `counts`. `None` for a good page.
    pub fn of(role: Role, counts: &Counts) -> Option<Self> {
        let is_blocked = counts.get(Counter::Blocked) > 0;
        if counts.get(Counter::SetAsideAsRepeat) > 0 {
            Some(Self::Repeat)
        } else if counts.get(Counter::SetAside) > 0 {
            Some(Self::SetAside)
        } else if role == Role::Seed && (counts.is_of_dead_page() || is_blocked) {
            Some(Self::DeadSeed)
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

    /// As [`Self::of`], if a later run may wake the URL.
    pub fn wakeable(role: Role, counts: &Counts) -> Option<Self> {
        Self::of(role, counts).filter(|&ending| ending != Self::Missing)
    }
}

/// A URL on a list.
#[derive(Clone)]
pub(crate) struct Waiting {
    pub list: List,
    pub time: Time,
    /// It tells the URL from others of its host with the same list and time.
    pub id: u64,
    pub entry: Entry,
    /// What has counted how it ended. Waking it takes that back.
    pub outcome: Counts,
}

impl Waiting {
    pub fn in_calendar(entry: Entry) -> Self {
        let Ticket { due, id, .. } = entry.ticket;
        Self { list: List::Calendar, time: due, id, entry, outcome: Counts::default() }
    }

    /// `counts` may have other counters too.
    pub fn ended(ending: Ending, id: u64, Entry { url, ticket }: Entry, counts: &Counts) -> Self {
        let ticket = Ticket { tries: 0, due: Time::ZERO, visit_note: Vec::new(), ..ticket };
        Self {
            list: List::Ended(ending),
            time: Time::ZERO,
            id,
            entry: Entry { url, ticket },
            outcome: counts.outcome(),
        }
    }

    /// `None` if the page is not known.
    pub fn known(Entry { url, ticket }: Entry) -> Option<Self> {
        let (list, time) = ticket.known.as_ref().map(|known| (List::Known(known.group), known.visited_at))?;
        let entry = Entry { url, ticket: ticket.between_visits() };
        Some(Self { list, time, id: entry.ticket.id, entry, outcome: Counts::default() })
    }

    /// The changes to the counters when it joins the band that its ticket names.
    pub fn counts_of_waking(&self) -> Counts {
        let mut counts = self.outcome.negated();
        counts.add(Counter::Due, self.entry.ticket.known.is_some().into());
        counts.add_pending(self.entry.ticket.band, 1);
        counts
    }
}

/// The URLs of a list whose times are from `first` to `last`.
#[derive(Clone, Copy)]
pub(crate) struct Stretch {
    pub list: List,
    pub first: Time,
    pub last: Time,
}

/// Where the reading of a list goes on. The two numbers are the store's own, and start at 0.
#[derive(Clone, Copy, Default)]
pub(super) struct ListCursor(pub u64, pub u64);

/// Some URLs of a list.
#[derive(Default)]
pub(super) struct ListPage {
    pub urls: Vec<Waiting>,
    /// `None` at the list's end.
    pub next: Option<ListCursor>,
}
