//! What a job's scripts are sent and what they answer, and the forms in which they store it.

use std::sync::LazyLock;
use std::time::Duration;

use redis::Script;
use serde::{Deserialize, Serialize};

use crate::filter::bitmaps::BLOOM_LUA;
use crate::frontier::store::Pace;
use crate::frontier::{HostFacts, Time};
use crate::remote::json;
use crate::stats::{Counter, Counts};

fn script(body: &str) -> Script {
    Script::new(&[BLOOM_LUA, include_str!("partition.lua"), body].concat())
}

pub(super) static ADMIT: LazyLock<Script> = LazyLock::new(|| script(include_str!("admit.lua")));
pub(super) static EXCHANGE: LazyLock<Script> = LazyLock::new(|| script(include_str!("exchange.lua")));
pub(super) static REQUEUE: LazyLock<Script> = LazyLock::new(|| script(include_str!("requeue.lua")));
pub(super) static PEEK: LazyLock<Script> = LazyLock::new(|| script(include_str!("peek.lua")));

/// A counter's field in a partition's hash is this and its JSON, so the names of the variants are a stored format.
pub(super) const COUNTER_PREFIX: &str = "count:";

/// Changes to the counters, by their JSON.
pub(super) fn named(counts: &Counts) -> Vec<(String, i64)> {
    counts.iter().filter(|&(_, change)| change != 0).map(|(counter, change)| (json(&counter), change)).collect()
}

/// Rounded up, so that no wait gets shorter.
pub(super) fn millis(time: Duration) -> u64 {
    time.as_micros().div_ceil(1000) as u64
}

/// One turn of a worker with a partition.
#[derive(Default, Serialize)]
pub(super) struct Request<'a> {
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
    pub changes: Vec<Change>,
    pub counts: Vec<(String, i64)>,
    /// The hosts that it needs, whether or not they have URLs.
    pub needs: Vec<&'a str>,
    /// How many other hosts it takes, and the most entries that it reads of each.
    pub claims: usize,
    pub most: usize,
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

/// What has happened on a host that the worker holds.
#[derive(Default, Serialize)]
pub(super) struct Change {
    pub name: String,
    /// The ids of the URLs that have ended.
    pub done: Vec<u64>,
    pub retries: Vec<Retry>,
    pub ended: Vec<Listing>,
    /// What is added to its facts.
    pub finished: u64,
    pub dead: u64,
    pub checked: u64,
    pub duplicate: u64,
    /// Its pace.
    pub wait: u64,
    pub crawl_delay: u64,
    pub failures: u8,
    pub failed_probes: u8,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub release: Option<Release>,
    /// The entries to read.
    pub from: u64,
    pub most: usize,
    pub all_loose: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Release {
    Ready,
    /// Until a worker joins.
    Parked,
}

#[derive(Serialize)]
pub(super) struct Retry {
    pub id: u64,
    pub wait: u64,
    pub entry: String,
}

/// An [`Ended`] as JSON, under a name in a list.
#[derive(Serialize)]
pub(super) struct Listing {
    pub list: &'static str,
    pub name: String,
    pub item: String,
}

/// A URL that has ended, and that other settings would bring back.
#[derive(Serialize, Deserialize)]
pub(super) struct Ended {
    pub entry: String,
    /// What counted its end.
    pub counts: Vec<(Counter, i64)>,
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
}

#[derive(Deserialize)]
pub(super) struct HostPart {
    pub name: String,
    pub record: HostRecord,
    /// The id of the first of `queued`.
    pub first: u64,
    #[serde(default)]
    pub queued: Vec<String>,
    /// Ids and values in turn.
    #[serde(default)]
    loose: Vec<String>,
}

impl HostPart {
    /// Each with its id and the server's time at which it is due.
    pub fn loose(&self) -> impl Iterator<Item = Option<(u64, u64, &str)>> {
        self.loose.as_chunks().0.iter().map(|[id, value]| {
            let (due, entry) = value.split_once(' ')?;
            Some((id.parse().ok()?, due.parse().ok()?, entry))
        })
    }
}

/// It is stored as a row of little-endian doubles in this order.
#[derive(Clone, Copy, Deserialize)]
pub(super) struct HostRecord {
    admitted: u64,
    with_query: u64,
    pending: u64,
    finished: u64,
    dead: u64,
    checked: u64,
    duplicate: u64,
    deepest: u32,
    has_http: u8,
    has_https: u8,
    /// How many entries have entered its queue, and left it.
    pub pushed: u64,
    _popped: u64,
    allowed_at: u64,
    /// The `--delay` of its last owner.
    _delay: u64,
    crawl_delay: u64,
    failures: u8,
    failed_probes: u8,
}

impl HostRecord {
    pub fn unpack(bytes: &[u8]) -> Option<Self> {
        let numbers = bytes.as_chunks().0.iter().map(|&number| f64::from_le_bytes(number) as u64);
        Self::deserialize(serde::de::value::SeqDeserializer::<_, serde::de::value::Error>::new(numbers)).ok()
    }

    pub fn facts(self) -> HostFacts {
        let Self { admitted, with_query, pending, finished, dead, checked, duplicate, deepest, .. } = self;
        let (schemes, paused_until) = ([self.has_http > 0, self.has_https > 0], Time::ZERO);
        HostFacts { admitted, with_query, pending, finished, dead, checked, duplicate, deepest, schemes, paused_until }
    }

    /// `here` turns the server's time into ours.
    pub fn pace(self, here: impl Fn(u64) -> Time) -> Pace {
        let Self { failures, failed_probes, .. } = self;
        Pace {
            allowed_at: here(self.allowed_at),
            crawl_delay: Duration::from_millis(self.crawl_delay),
            failures,
            failed_probes,
        }
    }
}
