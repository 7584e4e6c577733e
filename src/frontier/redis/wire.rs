//! What a job's scripts are sent and what they answer, and the forms in which they store it.

use std::sync::LazyLock;
use std::time::Duration;

use redis::Script;
use serde::{Deserialize, Serialize};

use crate::filter::bitmaps::BLOOM_LUA;
use crate::frontier::entry::Wait;
use crate::frontier::facts::{FactsChange, QueueFacts};
use crate::frontier::schedule::Pace;
use crate::frontier::time::Time;
use crate::policy::Band;
use crate::remote::json;
use crate::stats::Counts;

fn script(body: &str) -> Script {
    Script::new(&[BLOOM_LUA, include_str!("partition.lua"), body].concat())
}

pub(super) static ADMIT: LazyLock<Script> = LazyLock::new(|| script(include_str!("admit.lua")));
pub(super) static EXCHANGE: LazyLock<Script> = LazyLock::new(|| script(include_str!("exchange.lua")));
pub(super) static ADOPT: LazyLock<Script> = LazyLock::new(|| script(include_str!("adopt.lua")));
pub(super) static DUE: LazyLock<Script> = LazyLock::new(|| script(include_str!("due.lua")));
pub(super) static WAKE: LazyLock<Script> = LazyLock::new(|| script(include_str!("wake.lua")));
pub(super) static MOVE: LazyLock<Script> = LazyLock::new(|| script(include_str!("move.lua")));
pub(super) static MARK: LazyLock<Script> = LazyLock::new(|| script(include_str!("mark.lua")));
pub(super) static PEEK: LazyLock<Script> = LazyLock::new(|| script(include_str!("peek.lua")));
pub(super) static CONTAINS: LazyLock<Script> = LazyLock::new(|| script(include_str!("contains.lua")));
pub(super) static CLAIM: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("claim.lua")));

/// A counter's field in a partition's hash is this and its JSON, so the names of the variants are a stored format.
pub(super) const COUNTER_PREFIX: &str = "count:";

/// The bands in the order of their numbers in Redis, which start at 1. Version 1 had only the first.
pub(super) const BANDS: [Band; 4] = [Band::Normal, Band::Preferred, Band::Deferred, Band::Last];

/// A value for each band, in the order of [`BANDS`].
pub(super) type ByBand<T> = [T; BANDS.len()];

/// The band's place in a [`ByBand`].
pub(super) fn slot(band: Band) -> usize {
    BANDS.iter().position(|&listed| listed == band).expect("every band is listed")
}

pub(super) fn band_number(band: Band) -> usize {
    slot(band) + 1
}

/// The id of the entry that was pushed to `band` after `place` others.
pub(super) fn entry_id(band: Band, place: u64) -> u64 {
    if band == Band::Normal { place } else { ((band_number(band) as u64) << 40) + place }
}

pub(super) fn wait_name(wait: Wait) -> &'static str {
    match wait {
        Wait::AtFront => "at_front",
        Wait::InBand => "in_band",
        Wait::InCalendar => "in_calendar",
    }
}

/// Changes to the counters, by their JSON.
pub(super) fn named(counts: &Counts) -> Vec<(String, i64)> {
    counts.iter().filter(|&(_, change)| change != 0).map(|(counter, change)| (json(&counter), change)).collect()
}

/// Rounded up, so that no wait gets shorter, and cut to what Lua holds exactly.
pub(super) fn millis(time: Duration) -> u64 {
    time.as_micros().div_ceil(1000).min(50_000_000_000_000) as u64
}

/// A change to a host's facts, in the order of its record.
#[derive(Clone, Copy, Default, Serialize)]
pub(super) struct FactsRow([i64; 10]);

impl FactsRow {
    pub fn of(change: &FactsChange) -> Self {
        let &FactsChange { admitted, with_query, pending, finished, dead, checked, duplicate, .. } = change;
        let highest = [change.deepest.into(), change.has_http.into(), change.has_https.into()];
        Self([admitted, with_query, pending, finished, dead, checked, duplicate, highest[0], highest[1], highest[2]])
    }
}

/// Turns the server's time into ours.
#[derive(Clone, Copy)]
pub(super) struct Clock {
    pub server_now: u64,
    pub our_now: Time,
}

impl Clock {
    /// A time that has passed is [`Time::ZERO`].
    pub fn our_time(self, server_time: u64) -> Time {
        match server_time.checked_sub(self.server_now) {
            Some(wait) => self.our_now + Duration::from_millis(wait),
            None => Time::ZERO,
        }
    }
}

/// One turn of a worker with a partition.
#[derive(Default, Serialize)]
pub(super) struct Exchange<'a> {
    pub job: &'a str,
    pub worker: u64,
    /// From 1.
    pub turn: u64,
    pub lease: u64,
    pub delay: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub joining: Option<&'a Joining>,
    pub is_leaving: bool,
    /// It leaves before the job has ended, so the others have to probe the hosts that it parked.
    pub leaves_early: bool,
    pub changes: Vec<HostChange>,
    pub counts: Vec<(String, i64)>,
    /// The hosts that it needs, whether or not they have URLs.
    pub needs: Vec<&'a str>,
    /// How many other hosts it takes, and what it reads of each.
    pub claims: usize,
    pub wanted: Wanted,
}

#[derive(Serialize)]
pub(super) struct Joining {
    /// A worker that is known to make no more requests.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub succeeds: Option<u64>,
    /// The settings that all workers at one time must share.
    pub rules: String,
    pub unparks: bool,
}

/// The entries of a host that are to be read.
#[derive(Clone, Copy, Default, Serialize)]
pub(super) struct Wanted {
    /// Places among all entries that were ever pushed to each band.
    pub from: ByBand<u64>,
    pub most: ByBand<usize>,
    pub all_front: bool,
}

/// What has happened on a host that the worker holds.
#[derive(Default, Serialize)]
pub(super) struct HostChange {
    pub name: String,
    /// The ids of the URLs that have ended or are rescheduled.
    pub taken_out: Vec<u64>,
    pub rescheduled: Vec<Rescheduled>,
    /// The rows that join waiting lists, and that leave them.
    pub listed: Vec<Row>,
    pub unlisted: Vec<Row>,
    #[serde(serialize_with = "facts_as_row")]
    pub facts: FactsChange,
    pub pace: PaceChange,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub release: Option<Release>,
    pub wanted: Wanted,
}

fn facts_as_row<S: serde::Serializer>(change: &FactsChange, serializer: S) -> Result<S::Ok, S::Error> {
    FactsRow::of(change).serialize(serializer)
}

#[derive(Default, Serialize)]
pub(super) struct PaceChange {
    wait: u64,
    delay: u64,
    crawl_delay: u64,
    slowed_delay: u64,
}

impl PaceChange {
    pub fn of(pace: Pace, now: Time) -> Self {
        Self {
            wait: millis(pace.allowed_at.since(now)),
            delay: millis(pace.delay),
            crawl_delay: millis(pace.crawl_delay),
            slowed_delay: millis(pace.slowed_delay),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Release {
    Ready,
    /// Until a worker joins.
    Parked,
}

#[derive(Serialize)]
pub(super) struct Rescheduled {
    pub id: u64,
    pub wait: &'static str,
    pub band: usize,
    pub due_in: u64,
    pub entry: String,
}

/// A URL on a waiting list. Its numbers go as text, which Lua leaves as it is.
#[derive(Serialize)]
#[serde(untagged)]
pub(super) enum Row {
    /// Its name is its host and its entry.
    Known { group: String, time: String, name: String },
    /// Its name is its id and its host. Only a row that joins a list needs an item.
    Ended { ending: &'static str, name: String, item: String },
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Answer {
    /// The worker's lease has ended, or the server has forgotten a turn. Nothing was done.
    pub is_lost: bool,
    /// Those of the workers that are running. Nothing was done.
    pub other_rules: Option<String>,
    pub now: u64,
    pub read: Vec<HostPart>,
    pub claimed: Vec<HostPart>,
    /// The worker's hosts that another needs.
    pub asked: Vec<String>,
    /// The worker's hosts that have gained URLs from the calendar.
    pub woken: Vec<String>,
    /// How many seeds the job had when one was last admitted here.
    pub seeds: usize,
    pub census: Census,
}

#[derive(Clone, Copy, Default, Deserialize)]
pub(super) struct Census {
    pub workers: usize,
    /// The hosts that have URLs or an owner, and are not parked.
    pub active: usize,
    /// Those of them that could be taken now.
    pub due: usize,
    /// How often a host has become ready.
    pub wakings: u64,
    pub next_in_calendar: Option<u64>,
}

#[derive(Deserialize)]
pub(super) struct HostPart {
    pub name: String,
    pub record: HostRecord,
    #[serde(default)]
    pub bands: Vec<BandPart>,
    /// Ids and values in turn.
    #[serde(default)]
    pub front: Vec<String>,
}

#[derive(Deserialize)]
pub(super) struct BandPart {
    /// Its number.
    pub band: usize,
    /// The place of the first of `entries`.
    pub first: u64,
    pub entries: Vec<String>,
}

/// How many entries have entered a band, and have left it.
#[derive(Clone, Copy)]
pub(super) struct BandEnds {
    pub pushed: u64,
    pub popped: u64,
}

/// It is stored as a row of little-endian doubles in this order. A short row lacks `in_calendar` and what follows.
#[derive(Clone, Copy, Deserialize)]
pub(super) struct HostRecord {
    admitted: u64,
    with_query: u64,
    /// Without those in the calendar.
    pending: u64,
    finished: u64,
    dead: u64,
    checked: u64,
    duplicate: u64,
    deepest: u32,
    has_http: u8,
    has_https: u8,
    normal_pushed: u64,
    normal_popped: u64,
    allowed_at: u64,
    /// The `--delay` of its last owner.
    _delay: u64,
    crawl_delay: u64,
    /// Before version 3 these two counted answers of 429, which comes to a few milliseconds here.
    slowed_delay: u64,
    _unused: u8,
    in_calendar: u64,
    preferred_pushed: u64,
    preferred_popped: u64,
    deferred_pushed: u64,
    deferred_popped: u64,
    last_pushed: u64,
    last_popped: u64,
}

impl HostRecord {
    const SHORT_LENGTH: usize = 17;
    const LENGTH: usize = 24;

    pub fn unpack(bytes: &[u8]) -> Option<Self> {
        let mut numbers: Vec<_> = bytes.as_chunks().0.iter().map(|&number| f64::from_le_bytes(number) as u64).collect();
        if numbers.len() == Self::SHORT_LENGTH {
            numbers.resize(Self::LENGTH, 0);
        }
        Self::deserialize(serde::de::value::SeqDeserializer::<_, serde::de::value::Error>::new(numbers.into_iter()))
            .ok()
    }

    pub fn facts(&self) -> QueueFacts {
        let Self { admitted, with_query, finished, dead, checked, duplicate, deepest, .. } = *self;
        let pending = self.pending + self.in_calendar;
        let (has_http, has_https) = (self.has_http > 0, self.has_https > 0);
        QueueFacts { admitted, with_query, pending, finished, dead, checked, duplicate, deepest, has_http, has_https }
    }

    pub fn ends(&self, band: Band) -> BandEnds {
        let (pushed, popped) = match band {
            Band::Normal => (self.normal_pushed, self.normal_popped),
            Band::Preferred => (self.preferred_pushed, self.preferred_popped),
            Band::Deferred => (self.deferred_pushed, self.deferred_popped),
            Band::Last => (self.last_pushed, self.last_popped),
        };
        BandEnds { pushed, popped }
    }

    pub fn pace(&self, clock: Clock) -> Pace {
        Pace {
            allowed_at: clock.our_time(self.allowed_at),
            crawl_delay: Duration::from_millis(self.crawl_delay),
            slowed_delay: Duration::from_millis(self.slowed_delay),
            ..Pace::default()
        }
    }
}
