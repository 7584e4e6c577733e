//! Putting URLs to the job's filter, which queues the new ones in the same script.

use indexmap::IndexSet;
use serde::Serialize;

use super::exchange::Round;
use super::job::Job;
use super::wire::{ADMIT, FactsRow, band_number, millis, named, wait_name};
use super::{RedisStore, entry};
use crate::error::Result;
use crate::filter::bitmaps::{KEYS_PER_CALL, push_key};
use crate::frontier::entry::{Wait, queue_name};
use crate::frontier::facts::FactsChange;
use crate::frontier::step::{Candidate, CandidateReferrer, Cause};
use crate::frontier::time::Time;
use crate::normalize::{Fingerprint, Parts};
use crate::policy::Band;
use crate::remote::{Call, Connection, json};
use crate::stats::Counts;

/// The most URLs in one round trip, so that it ends well within any lease.
const URLS_PER_TRIP: usize = 16 * KEYS_PER_CALL;

/// What the URLs have in common that are queued and counted alike.
#[derive(Clone, Copy, PartialEq)]
struct Kind {
    cause: Cause,
    band: Band,
    wait: Wait,
    facts: FactsChange,
}

#[derive(Serialize)]
struct KindOnWire {
    band: usize,
    wait: &'static str,
    counts: Vec<(String, i64)>,
    facts: FactsRow,
}

#[derive(Serialize)]
struct AdmitRequest<'a> {
    job: &'a str,
    seeds: usize,
    hosts: Vec<&'a str>,
    kinds: Vec<KindOnWire>,
    /// For each URL, the time until it is due. It is empty if none goes to the calendar.
    waits: Vec<u64>,
}

impl Kind {
    fn on_wire(&self) -> KindOnWire {
        let mut counts = Counts::default();
        self.cause.count(self.band, 1, &mut counts);
        let facts = FactsRow::of(&self.facts);
        KindOnWire { band: band_number(self.band), wait: wait_name(self.wait), counts: named(&counts), facts }
    }
}

/// A return has been seen, so it passes the filter under a key of its own. That lets it in exactly once.
fn filter_key(candidate: &Candidate) -> Fingerprint {
    if candidate.cause != Cause::Return {
        return candidate.mark;
    }
    let keys = candidate.ticket.chain.iter().chain([&candidate.mark]);
    Fingerprint::of(&keys.flat_map(|key| key.bits().to_le_bytes()).collect::<Vec<_>>())
}

fn call(job: &Job, partition: usize, seeds: usize, candidates: &[&Candidate]) -> Call {
    let mut hosts = IndexSet::<_, foldhash::fast::RandomState>::default();
    let mut kinds = Vec::new();
    let mut blob = Vec::new();
    let mut entries = Vec::new();
    for &candidate @ Candidate { url, ticket, .. } in candidates {
        let parts = Parts::of(url);
        let facts = FactsChange::admitted(parts, 0);
        let kind = Kind { cause: candidate.cause, band: ticket.band, wait: candidate.wait, facts };
        let kind_place = kinds.iter().position(|known| *known == kind).unwrap_or_else(|| {
            kinds.push(kind);
            kinds.len() - 1
        });
        push_key(&mut blob, job.about.rules.keys.in_filter(filter_key(candidate)));
        blob.extend((hosts.insert_full(parts.host).0 as u16 + 1).to_le_bytes());
        blob.extend((kind_place as u16 + 1).to_le_bytes());
        blob.extend(ticket.depth.to_le_bytes());
        entries.push(match candidate.referrer {
            CandidateReferrer::Subject(referrer) => entry::encode(url, referrer, ticket),
            CandidateReferrer::Kept => entry::encode_pending(url, ticket),
        });
    }
    let mut waits = Vec::new();
    if kinds.iter().any(|kind| kind.wait == Wait::InCalendar) {
        let now = Time::now();
        waits.extend(candidates.iter().map(|candidate| millis(candidate.ticket.due.since(now))));
    }
    let kinds = kinds.iter().map(Kind::on_wire).collect();
    let request = AdmitRequest { job: &job.about.id, seeds, hosts: hosts.into_iter().collect(), kinds, waits };
    let mut call = ADMIT.key(job.name.shard(partition));
    call.arg(json(&request)).arg(blob).arg(entries);
    Call::Script(call)
}

/// The calls that admit some URLs, in one round trip.
pub(super) struct Admission {
    calls: Vec<Call>,
    /// For each URL of the calls, its place among those given.
    places: Vec<usize>,
}

impl Admission {
    /// A worker that takes one of `candidates` is to know the job's first `seeds`.
    fn new(job: &Job, seeds: usize, candidates: &[Candidate]) -> Self {
        let mut by_partition = vec![Vec::new(); job.about.shards];
        for (place, candidate) in candidates.iter().enumerate() {
            by_partition[job.partition_of(queue_name(candidate.url))].push(place);
        }
        let mut calls = Vec::new();
        for (partition, places) in by_partition.iter().enumerate() {
            for places in places.chunks(KEYS_PER_CALL) {
                let some: Vec<_> = places.iter().map(|&place| &candidates[place]).collect();
                calls.push(call(job, partition, seeds, &some));
            }
        }
        Self { calls, places: by_partition.concat() }
    }

    /// Tells for each URL whether it was new.
    pub fn send(&self, connection: &mut Connection) -> Result<Vec<bool>> {
        let mut is_new = vec![false; self.places.len()];
        let digits = connection.ask_all::<String>(&self.calls)?.concat();
        for (&place, digit) in self.places.iter().zip(digits.bytes()) {
            is_new[place] = digit == b'1';
        }
        Ok(is_new)
    }
}

impl RedisStore {
    /// Tells for each of `candidates` whether it was new. The lease is renewed between round trips.
    pub(super) fn admit(&mut self, candidates: &[Candidate]) -> Result<Vec<bool>> {
        let mut all_answers = Vec::new();
        for candidates in candidates.chunks(URLS_PER_TRIP) {
            if !all_answers.is_empty() {
                self.exchange(Round::Renew)?;
            }
            let admission = Admission::new(&self.job, self.seeds.count, candidates);
            let answers = admission.send(&mut self.job.connection)?;
            for (candidate, _) in candidates.iter().zip(&answers).filter(|(_, is_new)| **is_new) {
                self.expect_url(queue_name(candidate.url), candidate.ticket.band, candidate.wait);
                self.queues.count_admitted(queue_name(candidate.url));
                self.stats.parameters.add(candidate.url);
                self.stats.note_marks((candidate.cause != Cause::Return).into());
            }
            all_answers.extend(answers);
            self.unconfirmed_admissions.push(admission);
        }
        Ok(all_answers)
    }

    /// Has the next commit learn of a URL that Redis gains.
    pub(super) fn expect_url(&mut self, queue: &str, band: Band, wait: Wait) {
        self.partitions.note_work();
        match (self.queues.touch(queue), wait) {
            (Some(owned), Wait::AtFront) => owned.has_unread_front = true,
            (Some(owned), Wait::InBand) => owned.expect_more(band),
            (None, _) | (_, Wait::InCalendar) => self.partitions.each[self.job.partition_of(queue)].is_stale = true,
        }
    }
}
