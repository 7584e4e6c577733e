//! Putting URLs to the job's filter, which queues the new ones.

use indexmap::IndexSet;
use serde::Serialize;

use super::entry;
use super::job::Job;
use super::wire::{ADMIT, named};
use crate::error::Result;
use crate::filter::bitmaps::{KEYS_PER_CALL, push_key};
use crate::frontier::Class;
use crate::frontier::spellings::duplicate_counts;
use crate::normalize::{Fingerprint, Parts};
use crate::remote::{Call, Connection, json};
use crate::stats::{Counter, Counts, Via};

/// The most URLs in one round trip, so that it ends well within any lease.
pub(super) const URLS_PER_TRIP: usize = 16 * KEYS_PER_CALL;

/// How a URL is counted if it is new.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// Its page's acknowledgement counts every link as a duplicate, and this takes one back. So the sums come out
    /// right even if the page is fetched again because its worker died between the two.
    OnPage(Via),
    /// From a source that every run reads again.
    OnlyIfNew(Via),
    /// A redirect back into its own chain.
    Return,
    /// From a portion of a page's links. The page's acknowledgement counts it as new.
    InPortion,
    /// It was provisional. That entry's acknowledgement counts it as a duplicate, and this takes that back.
    Confirmed(Via),
}

impl Kind {
    fn counts(self) -> Counts {
        match self {
            Self::OnPage(via) => [(Counter::New(via), 1), (Counter::Duplicate(via), -1), (Counter::Pending, 1)].into(),
            Self::OnlyIfNew(via) => [(Counter::New(via), 1), (Counter::Pending, 1)].into(),
            Self::Return => [(Counter::Returned, 1), (Counter::Pending, 1)].into(),
            Self::InPortion => [(Counter::OtherMarks, 1), (Counter::Pending, 1)].into(),
            Self::Confirmed(via) => {
                // Both of its marks stay.
                let undone = duplicate_counts(via);
                let changes = undone.iter().filter(|&(counter, _)| counter != Counter::OtherMarks);
                changes.map(|(counter, change)| (counter, -change)).collect()
            }
        }
    }
}

pub(super) struct Candidate<'a> {
    pub url: &'a str,
    pub key: Fingerprint,
    pub referrer: &'a str,
    pub depth: u32,
    pub class: Class,
    pub chain: &'a [Fingerprint],
    pub kind: Kind,
}

impl Candidate<'_> {
    /// Whether it goes before its host's other URLs.
    pub fn goes_first(&self) -> bool {
        let is_hop = !self.chain.is_empty() && Parts::of(self.referrer).host == Parts::of(self.url).host;
        is_hop || matches!(self.kind, Kind::Confirmed(_))
    }

    /// A return has been seen, so it passes the filter under a key of its own. That lets it in exactly once.
    fn filter_key(&self) -> Fingerprint {
        if self.kind != Kind::Return {
            return self.key;
        }
        Fingerprint::of(
            &self.chain.iter().chain([&self.key]).flat_map(|key| key.bits().to_le_bytes()).collect::<Vec<_>>(),
        )
    }
}

#[derive(Serialize)]
struct Request<'a> {
    job: &'a str,
    seeds: usize,
    hosts: Vec<&'a str>,
    kinds: Vec<Vec<(String, i64)>>,
}

/// The calls that admit some URLs, in one round trip.
pub(super) struct Admission {
    calls: Vec<Call>,
    /// For each URL of the calls, its place among those given.
    places: Vec<usize>,
}

fn call<'a>(job: &Job, partition: usize, seeds: usize, urls: impl Iterator<Item = &'a Candidate<'a>>) -> Call {
    let (mut hosts, mut kinds) = (IndexSet::<_, foldhash::fast::RandomState>::default(), Vec::new());
    let (mut blob, mut entries) = (Vec::new(), Vec::new());
    for it in urls {
        let url = Parts::of(it.url);
        let kind = kinds.iter().position(|&kind| kind == it.kind).unwrap_or_else(|| {
            kinds.push(it.kind);
            kinds.len() - 1
        });
        push_key(&mut blob, it.filter_key());
        blob.extend((hosts.insert_full(url.host).0 as u16 + 1).to_le_bytes());
        blob.push(kind as u8 + 1);
        blob.extend(it.depth.to_le_bytes());
        blob.push(u8::from(url.secure) | u8::from(url.query().is_some()) << 1 | u8::from(it.goes_first()) << 2);
        entries.push(entry::encode(it.url, it.referrer, it.depth, it.class, 0, it.chain));
    }
    let kinds = kinds.into_iter().map(|kind| named(&kind.counts())).collect();
    let mut call = ADMIT.key(job.name.shard(partition));
    call.arg(json(&Request { job: &job.about.id, seeds, hosts: hosts.into_iter().collect(), kinds }))
        .arg(blob)
        .arg(entries);
    Call::Script(call)
}

impl Admission {
    /// A worker that takes one of `urls` is to know the job's first `seeds`.
    pub fn new(job: &Job, seeds: usize, urls: &[Candidate]) -> Self {
        let mut by_partition = vec![Vec::new(); job.about.shards];
        urls.iter().enumerate().for_each(|(at, it)| by_partition[job.partition_of(Parts::of(it.url).host)].push(at));
        let calls = by_partition.iter().enumerate().flat_map(|(partition, places)| {
            places
                .chunks(KEYS_PER_CALL)
                .map(move |places| call(job, partition, seeds, places.iter().map(|&at| &urls[at])))
        });
        Self { calls: calls.collect(), places: by_partition.concat() }
    }

    /// Tells for each URL whether it was new.
    pub fn send(&self, connection: &mut Connection) -> Result<Vec<bool>> {
        let mut is_new = vec![false; self.places.len()];
        let digits = connection.ask_all::<String>(&self.calls)?.concat();
        self.places.iter().zip(digits.bytes()).for_each(|(&at, digit)| is_new[at] = digit == b'1');
        Ok(is_new)
    }
}
