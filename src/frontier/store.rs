//! What the core needs of a store. A store applies operations, and decides nothing.

use std::any::Any;
use std::net::IpAddr;
use std::time::Duration;

use super::adoption::Cursor;
use super::entry::{Entry, Group, QueueId, Ticket};
use super::fence::Fence;
use super::journal::Journal;
use super::queues::Queues;
use super::repeats::Repeats;
use super::schedule::Pace;
use super::sink::Sink;
use super::step::{Candidate, HostRules, Move, Step};
use super::time::Time;
use super::waiting::{List, ListCursor, ListPage, Stretch, Waiting};
use crate::error::Result;
use crate::normalize::{Fingerprint, KeyHistory};
use crate::policy::{Band, OrderPatterns, SeedHosts};
use crate::stats::{Counters, Counts, Stats};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum BandState {
    Empty,
    /// Its first URL can be taken.
    Ready,
    /// It has URLs, which the next commit reads.
    Unread,
}

/// Some URLs of a band, in order.
#[derive(Default)]
pub(super) struct BandPage {
    pub entries: Vec<Entry>,
    /// That of the whole band. In a job it counts the leased URLs too.
    pub length: u64,
    /// The cursor of the URLs that follow, if any do. The cursor of a band's first URLs is 0.
    pub next: Option<u64>,
}

/// It is `Any` so that the simulation can reach into its store.
pub(super) trait Store: Any + Send {
    fn keys(&self) -> &KeyHistory;
    /// It has the records of this folder.
    fn journal(&mut self) -> &mut Journal;
    fn counters(&self) -> &Counters;
    /// `None` for a store that only this run uses.
    fn ownership(&self) -> Option<&dyn Ownership>;
    fn ownership_mut(&mut self) -> Option<&mut dyn Ownership>;

    fn queues(&self) -> &Queues;
    fn queues_mut(&mut self) -> &mut Queues;
    /// The queue of this name, which is made if there is none.
    fn queue_id(&mut self, name: &str) -> QueueId;

    // Putting and completing.

    fn repeats(&mut self) -> &mut Repeats;
    /// True only if `mark` is in the filter. A store that cannot tell at once says false.
    fn has_marked(&self, mark: Fingerprint) -> Result<bool>;
    /// Tests and marks each candidate, and tells which were new. Those must be in the next steps that are applied.
    /// A store may queue them at once or with their step, but no crash may leave one marked and not queued.
    fn mark(&mut self, candidates: &[Candidate]) -> Result<Vec<bool>>;
    fn apply(&mut self, step: Step) -> Result<()>;

    // What steps have stored.

    /// The first call gives all. In a job, later ones give those of the queues that were taken over meanwhile.
    fn take_stored_rules(&mut self) -> Result<Vec<HostRules>>;
    /// How far the pages of this folder's journal have been adopted.
    fn cursor(&mut self) -> Result<Cursor>;
    fn note(&mut self) -> Result<Option<Vec<u8>>>;
    /// The patterns by which the pending URLs have their bands.
    fn order(&mut self) -> Result<OrderPatterns>;

    // Waiting lists.

    fn groups(&mut self) -> Result<Vec<Group>>;
    /// Some URLs of `list`, in no order. Waking them does not disturb the reading.
    fn read_list(&mut self, list: List, cursor: ListCursor) -> Result<ListPage>;
    /// The first URLs in each of `stretches` of known pages, about `most` of each. Those of a host are in order.
    fn first_waiting(&mut self, stretches: &[Stretch], most: usize) -> Result<Vec<Waiting>>;

    // Leasing.

    fn band_state(&self, queue: QueueId, band: Band) -> BandState;
    /// Takes the first URL of a band that is ready. It stays pending until a step ends it.
    fn pop(&mut self, queue: QueueId, band: Band) -> Result<Option<Entry>>;
    /// The URL that led to the one of `ticket`. It is empty if none did.
    fn referrer(&mut self, ticket: &Ticket) -> Result<String>;
    /// When the first URL in the calendar is due.
    fn next_in_calendar(&self) -> Option<Time>;

    // The start of a run.

    fn queues_with_urls(&mut self) -> Result<Vec<String>>;
    fn read_band(&mut self, queue: &str, band: Band, cursor: u64) -> Result<BandPage>;
    /// False if nothing was moved, because another worker has changed the queue or holds it.
    fn move_urls(&mut self, queue: &str, moves: Vec<Move>) -> Result<bool>;
    /// Brings the sink up to date. From here on the store gives leases.
    fn start(&mut self, sink: &mut dyn Sink) -> Result<()>;

    // Keeping it safe.

    /// After this, a kill loses nothing that has been applied. URLs in the calendar that are due join their bands.
    fn commit(&mut self, sink: &mut dyn Sink) -> Result<()>;
    /// Does what has fallen due, and tells when to commit and be called again.
    fn maintain(&mut self, sink: &mut dyn Sink, now: Time) -> Result<Time>;
    fn stats(&mut self) -> Result<Stats>;
    fn close(&mut self, sink: &mut dyn Sink) -> Result<()>;
}

/// How things stand with a queue in this run.
#[derive(Clone, Copy, Default)]
pub(super) struct QueueStatus {
    pub pace: Pace,
    pub is_in_flight: bool,
    /// This run has a request to send to its host, whether or not it has URLs.
    pub is_needed: bool,
    /// Its host is down, or has used up its budget.
    pub is_given_up: bool,
}

/// What a store must also do when several workers share it. Each queue then has one owner at a time.
pub(super) trait Ownership {
    fn is_alone(&self) -> bool;
    /// When the first of the running workers joined, unless the run `is_continuous`.
    fn began(&mut self, is_continuous: bool) -> Result<Time>;
    /// If an earlier lease of `entry` has left such a record although it was not completed, what that has counted.
    fn counts_of_record(&mut self, entry: &Entry, counts: &Counts, digest: Option<u64>) -> Result<Option<Counts>>;
    /// Whether this worker may send requests to the queue's host.
    fn owns(&self, queue: QueueId) -> bool;
    /// Whether it owns the queue, and is not about to give it up.
    fn may_lease(&self, queue: QueueId) -> bool;
    /// It shuts when this worker loses what it owns.
    fn fence(&self) -> &Fence;
    /// The store keeps, takes or gives up the queue as `status` calls for.
    fn observe(&mut self, queue: QueueId, status: QueueStatus);
    /// Whether there is work that this worker does not know of.
    fn has_work_elsewhere(&self) -> bool;

    /// Whether the filter has `mark`, which is one of `url`. It takes a round trip.
    fn filter_claims(&mut self, url: &str, mark: Fingerprint) -> Result<bool>;

    /// Stores seeds before they are marked: those that widen the job's scope, and those that widen this worker's own.
    fn widen_scope(&mut self, of_job: &[&str], of_worker: &[&str]) -> Result<()>;
    /// The job's seeds, if somebody else has added to them since the last call.
    fn take_new_seeds(&mut self) -> Option<SeedHosts>;

    /// Claims each address for the time beside it. Gives zero for each that was free, and else the time until it is.
    fn claim_addresses(&mut self, claims: &[(IpAddr, Duration)]) -> Result<Vec<Duration>>;
}
