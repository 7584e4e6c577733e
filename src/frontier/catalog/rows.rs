//! The rows of a catalog's table. Their keys, and the order of their fields, are a stored format.
//!
//! Their times are the wall clock's.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::table::{Key, Row, Space};
use super::types::{Item, Keys, QueueName};
use crate::frontier::Time;
use crate::normalize::Fingerprint;

/// No number is used twice. So a queue that is deleted and made again has other marks in the filter.
pub(super) type QueueNumber = u32;

pub(super) const SETTINGS_KEY: Key = Key([Space::Settings as u8; Key::BYTES]);

#[derive(Default, Serialize, Deserialize)]
pub(super) struct SettingsRow {
    pub keys: Keys,
    pub next_queue: QueueNumber,
    pub next_serial: u64,
    pub is_paused: bool,
    /// The default for a queue, in place of the run's.
    pub delay: Option<Duration>,
    /// Version 2 kept here what are now [`CrawlRow`]s. The first turn moves them.
    pub old_crawl_delays: BTreeMap<String, Duration>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct CrawlRow {
    pub name: String,
    /// The default for its queues.
    pub delay: Duration,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct QueueRow {
    pub name: QueueName,
    pub pending: u64,
    pub completed: u64,
    /// A queue that only has rules so far is in no list.
    pub has_had_urls: bool,
    /// Whether items have been deleted from it, which the filter still claims.
    pub has_lost_items: bool,
    pub delay: Option<Duration>,
    pub blocked_until: Time,
    /// The most URLs that may be completed or leased.
    pub limit: Option<u64>,
    /// When it last gave URLs.
    pub served_at: Time,
    /// No item that was discovered without a date of its own has a later date than this.
    pub last_discovery: u64,
}

/// Where an item is in its queue's agenda. The row at that place holds the item's fingerprint.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Place {
    /// In seconds since 1970.
    pub date: u64,
    /// It keeps the items of one date in the order in which they were put.
    pub serial: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct ItemRow {
    pub created: u64,
    /// `None` if it is completed.
    pub place: Option<Place>,
    pub url: String,
    #[serde(with = "serde_bytes")]
    pub metadata: Vec<u8>,
    /// Whether its fingerprint is that of its very text.
    pub is_exact: bool,
    pub spellings: Option<Box<Spellings>>,
}

/// The other spellings of an item whose page has yet to be got, in their WHATWG form. `spellings.rs` has their use.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Spellings {
    /// Those under which a client has missed the page.
    pub missed: Vec<String>,
    /// Those that were discovered and have not been tried.
    pub spare: Vec<String>,
    /// Whether the key itself was discovered while the item was leased under another spelling.
    pub is_doubted: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct LeaseRow {
    pub until: Time,
    pub place: Place,
    pub length: Option<Duration>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct ServerRow {
    pub name: String,
    pub until: Time,
    pub length: Option<Duration>,
}

/// An item's queue, and the bits of its key's fingerprint.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct ItemId {
    pub queue: QueueNumber,
    pub fingerprint: u128,
}

impl ItemId {
    pub fn new(queue: QueueNumber, fingerprint: Fingerprint) -> Self {
        Self { queue, fingerprint: fingerprint.bits() }
    }

    /// From the key of an item or of a lease.
    pub fn of(key: Key) -> Self {
        Self { queue: key.queue(), fingerprint: key.rest() }
    }

    /// From a row of an agenda. `None` if that is damaged.
    pub fn in_agenda(row: &Row) -> Option<Self> {
        let fingerprint = u128::from_be_bytes(row.value.as_slice().try_into().ok()?);
        Some(Self { queue: row.key.queue(), fingerprint })
    }

    pub fn key(self) -> Key {
        Key::new(Space::Item, self.queue, self.fingerprint)
    }

    pub fn lease_key(self) -> Key {
        Key::new(Space::Lease, self.queue, self.fingerprint)
    }
}

impl Place {
    pub fn of(key: Key) -> Self {
        Self { date: (key.rest() >> 64) as u64, serial: key.rest() as u64 }
    }

    /// The first place after this one.
    pub fn next(self) -> Self {
        Self { serial: self.serial + 1, ..self }
    }

    pub fn key(self, queue: QueueNumber) -> Key {
        Key::new(Space::Agenda, queue, u128::from(self.date) << 64 | u128::from(self.serial))
    }
}

impl ItemRow {
    pub fn into_item(self, queue: &QueueName) -> Item {
        let Self { created, place, url, metadata, is_exact, spellings } = self;
        let missed_spellings = spellings.map(|spellings| spellings.missed).unwrap_or_default();
        Item {
            queue: queue.clone(),
            url,
            metadata,
            date: place.map(|place| place.date),
            created,
            is_exact,
            missed_spellings,
        }
    }

    pub fn decode(value: &[u8]) -> Option<Self> {
        decode_any_version(value, (false, None::<Spellings>))
    }
}

pub(super) fn crawl_key(name: &str) -> Key {
    Key::new(Space::Settings, 1, Fingerprint::of(name.as_bytes()).bits())
}

pub(super) fn queue_key(queue: QueueNumber) -> Key {
    Key::new(Space::Queue, queue, 0)
}

pub(super) fn server_key(name: &str) -> Key {
    Key::new(Space::Server, 0, Fingerprint::of(name.as_bytes()).bits())
}

pub(super) fn encode(row: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(row).expect("writing to memory cannot fail")
}

pub(super) fn decode<T: DeserializeOwned>(value: &[u8]) -> Option<T> {
    postcard::from_bytes(value).ok()
}

/// For a row that lacks its last fields if version 2 wrote it. Those are then `stand_in`.
fn decode_any_version<T: DeserializeOwned>(value: &[u8], stand_in: impl Serialize) -> Option<T> {
    decode(value).or_else(|| decode(&[value, &encode(&stand_in)].concat()))
}

impl QueueRow {
    /// The last discovery of an old row is unknown, so all of its future dates will be checked once.
    pub fn decode(value: &[u8]) -> Option<Self> {
        decode_any_version(value, u64::MAX)
    }
}

impl LeaseRow {
    pub fn decode(value: &[u8]) -> Option<Self> {
        decode_any_version(value, None::<Duration>)
    }
}

impl ServerRow {
    pub fn decode(value: &[u8]) -> Option<Self> {
        decode_any_version(value, None::<Duration>)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_of_version_2_are_read() {
        let (time, no_delay, no_limit) = (Time::from_seconds(7), None::<Duration>, None::<u64>);
        let old_queue = (QueueName::new("", "a"), 3u64, 4u64, true, false, no_delay, Time::ZERO, no_limit, time);
        let queue = QueueRow::decode(&encode(&old_queue)).unwrap();
        assert_eq!((queue.pending, queue.served_at, queue.last_discovery), (3, time, u64::MAX));

        let place = Place { date: 5, serial: 6 };
        let lease = LeaseRow::decode(&encode(&(time, place))).unwrap();
        assert_eq!((lease.until, lease.place, lease.length), (time, place, None));

        let item = ItemRow::decode(&encode(&(9u64, Some(place), "url", "metadata"))).unwrap();
        assert_eq!((item.place, &item.metadata[..], item.is_exact), (Some(place), &b"metadata"[..], false));

        let server = ServerRow::decode(&encode(&("name", time))).unwrap();
        assert_eq!((server.name.as_str(), server.until, server.length), ("name", time, None));
    }
}
