//! The operations that the core decides on, and that a store applies.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::adoption::{AdoptedPage, Cursor};
use super::entry::{Entry, Refusal, Ticket, Wait};
use super::sink::Record;
use super::time::Time;
use super::waiting::Waiting;
use crate::normalize::Fingerprint;
use crate::policy::{Band, OrderPatterns};
use crate::stats::{Counter, Counts, Via};

/// A URL that is put to the filter, and joins its queue if it is new.
pub(super) struct Candidate<'a> {
    pub url: &'a str,
    /// What it marks in the filter.
    pub mark: Fingerprint,
    pub referrer: CandidateReferrer<'a>,
    /// The store fills in its id and its referrer.
    pub ticket: Ticket,
    pub wait: Wait,
    pub cause: Cause,
}

#[derive(Clone, Copy)]
pub(super) enum CandidateReferrer<'a> {
    /// The URL that the step is about, which is empty if there is none.
    Subject(&'a str),
    /// The one that the candidate's ticket has already.
    Kept,
}

/// Why a URL is offered, which decides how it is counted if it is new.
///
/// In Redis, admitting a page's links and completing the page are two steps, and a worker may die between them. So a
/// step counts all of its URLs as duplicates, and admitting one takes that back. The sums then come out right even if
/// the page is fetched again.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Cause {
    /// Its step has counted it as a duplicate.
    Found(Via),
    /// Every run offers it again, so it counts only when it is new.
    Listed(Via),
    /// It is a redirect back into its own chain, and is let in although its key has been seen.
    Return,
    /// It is from a portion of a page's links. Completing the page counts it as new.
    InPortion,
    /// It was provisional. The end of that entry counts it as a duplicate.
    Confirmed(Via),
}

/// How the counters change when a provisional URL, which was counted as new, is superseded.
pub(super) fn superseded_counts(via: Via) -> Counts {
    let mut counts = Counts::from([(Counter::New(via), -1), (Counter::OtherMarks, 1)]);
    // A seed that is given twice counts once.
    if via != Via::Seed {
        counts.add(Counter::Duplicate(via), 1);
    }
    counts
}

impl Cause {
    /// Counts `urls` new URLs of `band`.
    pub fn count(self, band: Band, urls: i64, counts: &mut Counts) {
        counts.add_pending(band, urls);
        match self {
            Self::Listed(via) | Self::Confirmed(via @ Via::Seed) => counts.add(Counter::New(via), urls),
            Self::Found(via) | Self::Confirmed(via) => {
                counts.add(Counter::New(via), urls);
                counts.add(Counter::Duplicate(via), -urls);
            }
            Self::Return => counts.add(Counter::Returned, urls),
            Self::InPortion => counts.add(Counter::OtherMarks, urls),
        }
    }
}

/// One change to the frontier.
pub(super) struct Step<'a> {
    pub action: Action<'a>,
    /// The candidates that the store has just found to be new.
    pub admitted: Vec<Candidate<'a>>,
    /// The changes to the counters, without those for admitting.
    pub counts: Counts,
    pub time: Time,
}

pub(super) enum Action<'a> {
    /// The admitted URLs are seeds. So are the `known` ones, which were seen before but widen the scope.
    PutSeeds { known: Vec<&'a str> },
    /// The admitted URLs were found at `referrer`. `page` is its ticket, if it is leased.
    Put { referrer: &'a str, page: Option<&'a Ticket> },
    /// The leased URL is finished. Without a record, the store has one from an earlier lease.
    /// A known page joins the group that its ticket names, and its record is empty unless the page has changed.
    Complete { entry: &'a Entry, record: Option<Record>, problem: &'a str },
    /// The leased URL ends without a record. `rule` says why, in words.
    Refuse { entry: &'a Entry, why: Refusal, rule: &'a str },
    /// The leased URL waits again, with `ticket` in place of its own.
    Reschedule { entry: &'a Entry, ticket: Ticket, wait: Wait },
    /// Outputs have been written for a response that completes no URL.
    Attach { url: &'a str, record: Record },
    /// The origin whose root this is gives no pages.
    NoteOutage { origin: &'a str, problem: &'a str },
    /// It gives them again.
    NoteReturn { origin: &'a str },
    /// The queue of this name gives no lease before `until`, in this run or a later one.
    Pause { queue: &'a str, until: Time },
    /// The URLs leave their lists, and join the bands that their tickets name. The store counts each that was still
    /// there. `are_first` if those of each list are its first ones, in order.
    Wake { urls: &'a [Waiting], are_first: bool },
    /// The pages join their groups, unless they have been adopted before, and the cursor moves.
    Adopt { pages: &'a [AdoptedPage], cursor: Cursor },
    /// It takes the place of this folder's last note.
    Note(&'a [u8]),
    /// The rules take the place of those that their hosts had.
    Learn(Vec<HostRules>),
    /// All URLs in bands have the bands that these patterns give them.
    Order(&'a OrderPatterns),
    /// Pages that have been fetched mark their present keys. Nothing is queued.
    MarkFetched(&'a [String]),
}

/// What has been learned about a host. It is stored as JSON, so no field can be renamed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct HostRules {
    pub host: String,
    /// A list, whose items are opaque. With an empty one, the host is forgotten.
    pub rules: Box<RawValue>,
}

impl HostRules {
    pub fn is_empty(&self) -> bool {
        self.rules.get() == "[]"
    }
}

impl<'a> Step<'a> {
    pub fn new(action: Action<'a>, counts: Counts, time: Time) -> Self {
        Self { action, admitted: Vec::new(), counts, time }
    }

    /// The changes to the counters, with those for admitting.
    pub fn all_counts(&self) -> Counts {
        let mut counts = self.counts.clone();
        for alike in self.admitted.chunk_by(|one, next| one.cause == next.cause && one.ticket.band == next.ticket.band)
        {
            alike[0].cause.count(alike[0].ticket.band, alike.len() as i64, &mut counts);
        }
        counts
    }
}

/// The first URL of a band goes to the back of another, or of its own.
pub(super) struct Move {
    pub entry: Entry,
    pub to: Band,
}

impl Move {
    /// The changes to the counters that `moves` make.
    pub fn counts(moves: &[Self]) -> Counts {
        let mut counts = Counts::default();
        for Self { entry, to } in moves {
            counts.add_pending(entry.ticket.band, -1);
            counts.add_pending(*to, 1);
        }
        counts
    }
}
