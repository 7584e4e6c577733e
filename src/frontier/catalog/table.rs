//! What a catalog needs of a store: above all one table of rows, sorted by their keys.

use std::any::Any;
use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

use crate::Error;
use crate::error::Result;
use crate::frontier::Time;
use crate::frontier::repeats::Repeats;
use crate::normalize::{Fingerprint, KeyRules};
use crate::stats::{Counters, Counts, Stats};

/// The kinds of rows. Their numbers are a stored format.
#[derive(Clone, Copy)]
pub(crate) enum Space {
    Settings = 0,
    Queue = 1,
    Lease = 2,
    Server = 3,
    Item = 4,
    Agenda = 5,
}

/// A space, a queue's number, and 16 bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Key(#[serde(with = "serde_bytes")] pub [u8; Key::BYTES]);

/// The order of the bytes. Numbers are compared in place, where bytes would take a call that slows a put by a tenth.
impl Ord for Key {
    fn cmp(&self, other: &Self) -> Ordering {
        let start = |key: &Self| u64::from_be_bytes(std::array::from_fn(|at| key.0[at]));
        start(self).cmp(&start(other)).then_with(|| self.rest().cmp(&other.rest()))
    }
}

impl PartialOrd for Key {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Key {
    pub const BYTES: usize = 21;

    pub fn new(space: Space, queue: u32, rest: u128) -> Self {
        let mut bytes = [space as u8; Self::BYTES];
        bytes[1..5].copy_from_slice(&queue.to_be_bytes());
        bytes[5..].copy_from_slice(&rest.to_be_bytes());
        Self(bytes)
    }

    pub fn is_in(self, space: Space) -> bool {
        self.0[0] == space as u8
    }

    pub fn queue(self) -> u32 {
        u32::from_be_bytes(std::array::from_fn(|at| self.0[1 + at]))
    }

    pub fn rest(self) -> u128 {
        u128::from_be_bytes(std::array::from_fn(|at| self.0[5 + at]))
    }

    /// Whether every server has the row in memory, and so must hear of changes to it.
    pub fn is_in_memory(self) -> bool {
        !self.is_in(Space::Item) && !self.is_in(Space::Agenda)
    }

    /// Whether the row only matters to other servers, so that a store which has none need not keep it.
    pub fn is_only_for_others(self) -> bool {
        self.is_in(Space::Lease) || self.is_in(Space::Server)
    }

    /// What the key of an item marks in the filter.
    pub fn mark(self) -> Fingerprint {
        Fingerprint::of(&self.0)
    }
}

/// The order of the fields is a stored format.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Write {
    pub key: Key,
    /// `None` deletes the row.
    #[serde(with = "serde_bytes")]
    pub value: Option<Vec<u8>>,
    /// Whether the table is known to have no such row.
    pub is_new: bool,
}

impl Write {
    pub fn add(key: Key, value: Vec<u8>) -> Self {
        Self { key, value: Some(value), is_new: true }
    }

    pub fn replace(key: Key, value: Vec<u8>) -> Self {
        Self { key, value: Some(value), is_new: false }
    }

    pub fn delete(key: Key) -> Self {
        Self { key, value: None, is_new: false }
    }
}

pub(crate) struct Row {
    pub key: Key,
    pub value: Vec<u8>,
}

/// The first `most` rows from the key `first` to the key `last`, both included.
#[derive(Clone, Copy)]
pub(crate) struct Span {
    pub first: Key,
    pub last: Key,
    pub most: usize,
}

pub(crate) trait Table {
    /// The rows of each span, in order.
    fn read(&mut self, spans: &[Span]) -> Result<Vec<Vec<Row>>>;
    /// The error for a row that makes no sense.
    fn damaged(&self) -> Error;

    /// The value of each key.
    fn get(&mut self, keys: &[Key]) -> Result<Vec<Option<Vec<u8>>>> {
        let spans: Vec<_> = keys.iter().map(|&key| Span { first: key, last: key, most: 1 }).collect();
        Ok(self.read(&spans)?.into_iter().map(|mut rows| rows.pop().map(|row| row.value)).collect())
    }
}

/// What other servers have done since this one's last turn.
pub(crate) enum News {
    /// Their writes to the rows that are in memory.
    Writes(Vec<Write>),
    TooMuchToTell,
}

pub(crate) struct TurnStart {
    pub news: News,
    /// Whether the store has no room for more items.
    pub is_full: bool,
}

/// What the filter says of an item.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum FilterAnswer {
    New,
    Seen,
    /// Only the table can tell.
    Unknown,
}

/// It is `Any` so that the simulation can reach into its store.
pub(in crate::frontier) trait CatalogStore: Table + Any + Send {
    fn key_rules(&self) -> &KeyRules;
    fn counters(&self) -> &Counters;
    fn repeats(&mut self) -> &mut Repeats;

    /// Waits until no other server has its turn.
    fn begin_turn(&mut self) -> Result<TurnStart>;
    /// Each item that is new must be added in this turn.
    fn test_and_mark(&mut self, items: &[Key]) -> Result<Vec<FilterAnswer>>;
    /// Makes all `writes` in order, after which a kill does not lose them. It makes none and returns false if another
    /// server has written since the turn began.
    fn end_turn(&mut self, writes: Vec<Write>, counts: Counts) -> Result<bool>;

    /// Does what has fallen due, and tells when to be called again.
    fn maintain(&mut self, now: Time) -> Result<Time>;
    fn stats(&mut self) -> Result<Stats>;
    fn close(&mut self) -> Result<()>;
}
