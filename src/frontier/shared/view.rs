//! Reading a job, which may be running. It changes nothing.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use foldhash::HashMap;
use redis::cmd;
use serde::Serialize;
use serde_json::Value;

use super::board::{Digest, History, SHOWN};
use super::entry::Queued;
use super::job::{self, Address, Job};
use super::wire::{Answer, HostRecord, PEEK};
use crate::Error;
use crate::error::Result;
use crate::filter::Spec;
use crate::filter::bitmaps::Load;
use crate::frontier::{HostFacts, Time};
use crate::stats::{Counters, FilterStats, Parameter, RepeatedUrl, Stats, Timeline, ratio};

/// For a server that does not tell.
const USUAL_BYTES_IN_SET: u64 = 84;
const HOSTS_PER_PEEK: usize = 32;
const ENTRIES_PER_HOST: usize = 256;

#[derive(Serialize)]
struct Peek<'a> {
    job: &'a str,
    /// Each with the first id to read.
    hosts: &'a [(String, u64)],
    most: usize,
}

pub(crate) struct JobView {
    job: Job,
    load: Load,
    digests: Vec<Digest>,
    pub counters: Counters,
}

/// The first [`SHOWN`] of the sums of `counts`, the most first.
fn leaders<T: Ord>(counts: impl Iterator<Item = (T, u64)>) -> impl Iterator<Item = (T, u64)> {
    let mut sums = BTreeMap::<T, u64>::new();
    counts.for_each(|(item, count)| *sums.entry(item).or_default() += count);
    let mut sums: Vec<_> = sums.into_iter().collect();
    sums.sort_by_key(|&(_, count)| Reverse(count));
    sums.into_iter().take(SHOWN)
}

impl JobView {
    pub fn open(address: &Address) -> Result<Self> {
        Self::of(Job::open(address)?)
    }

    pub(super) fn of(mut job: Job) -> Result<Self> {
        // A look at no hosts checks that each partition is whole.
        let peek = Peek { job: &job.about.id, hosts: &[], most: 0 };
        let checks: Vec<_> = (0..job.about.shards).map(|partition| job.call(&PEEK, partition, &peek)).collect();
        job.connection.ask_all::<()>(&checks)?;
        let (partitions, digests) =
            (job.partitions()?, job.connection.ask::<Vec<Vec<u8>>>(cmd("HVALS").arg(job.key("digests")))?);
        let digests = digests.iter().map(|digest| job.connection.parse(digest)).collect::<Result<_>>()?;
        Ok(Self { counters: job::counters(&partitions), load: Load::of(&partitions), job, digests })
    }

    fn bytes_of_sets(&mut self) -> Result<u64> {
        let mut bytes = 0;
        for partition in 0..self.job.about.shards {
            let key = self.job.name.shard(partition) + ":seen";
            match self.job.connection.ask_if_allowed::<Option<u64>>(cmd("MEMORY").arg("USAGE").arg(key))? {
                Some(usage) => bytes += usage.unwrap_or(0),
                None => return Ok(self.counters.admitted() * USUAL_BYTES_IN_SET),
            }
        }
        Ok(bytes)
    }

    pub fn stats(&mut self) -> Result<Stats> {
        let Spec { capacity, error_rate, kind } = self.job.about.spec;
        let (urls, bytes) =
            (self.counters.admitted(), if self.job.about.is_exact { self.bytes_of_sets()? } else { self.load.bytes() });
        let filter = FilterStats {
            urls,
            bytes,
            bytes_per_url: ratio(bytes, urls),
            capacity,
            error_rate,
            false_positive_rate: self.error_rate_at(urls),
            expected_wrongly_skipped: self.load.expected_loss(),
            kind,
            dedup: self.job.dedup(),
            lookups_saved: 0,
            false_positives_caught: 0,
        };
        let repeated =
            leaders(self.digests.iter().flat_map(|digest| &digest.repeated).map(|(url, &count)| (url, count)));
        let parameters =
            self.digests.iter().flat_map(|digest| &digest.parameters).map(|(host, name, urls)| ((host, name), *urls));
        Ok(Stats {
            repeated: repeated.map(|(url, duplicates)| RepeatedUrl { url: url.clone(), duplicates }).collect(),
            parameters: leaders(parameters).map(|((host, name), urls)| Parameter::new(host, name, urls)).collect(),
            ..Stats::new(&self.counters, filter)
        })
    }

    /// The filter's false-positive rate when it held `urls`.
    pub fn error_rate_at(&self, urls: u64) -> f64 {
        self.load.error_rate(ratio(urls, self.counters.admitted()))
    }

    /// With the time of its last change.
    pub fn timeline(&mut self) -> Result<(Timeline, Time)> {
        History::read(&mut self.job)
            .map(|history| (history.timeline, Time::ZERO + Duration::from_millis(history.changed)))
    }

    /// The records of the first page, the latest ones and the latest dead ones.
    pub fn highlights(&self) -> [Vec<Value>; 3] {
        let by_time = |lines: &dyn Fn(&Digest) -> Vec<&String>| {
            let lines = self.digests.iter().flat_map(lines);
            let mut records: Vec<Value> = lines.filter_map(|line| serde_json::from_str(line).ok()).collect();
            records.sort_by(|one, other| other["fetched_at"].as_str().cmp(&one["fetched_at"].as_str()));
            records
        };
        let first = by_time(&|digest| digest.first_page.iter().collect()).pop();
        let [pages, dead] = [
            by_time(&|digest| digest.latest_pages.iter().collect()),
            by_time(&|digest| digest.latest_dead.iter().collect()),
        ]
        .map(|records| records.into_iter().take(SHOWN).collect());
        [first.into_iter().collect(), pages, dead]
    }

    fn hosts_in(&mut self, partition: usize) -> Result<HashMap<String, HostFacts>> {
        let (key, mut cursor, mut hosts) = (self.job.name.shard(partition) + ":hosts", Some(0), HashMap::default());
        while let Some(page) = self.job.connection.scan::<Vec<(String, Vec<u8>)>>("HSCAN", &key, &mut cursor)? {
            for (name, record) in page {
                hosts.insert(name, HostRecord::unpack(&record).ok_or_else(|| self.job.damaged())?.facts());
            }
        }
        Ok(hosts)
    }

    /// Every host that has had a URL.
    pub fn hosts(&mut self) -> Result<Vec<(Box<str>, HostFacts)>> {
        let mut all = Vec::new();
        for partition in 0..self.job.about.shards {
            let hosts = self.hosts_in(partition)?.into_iter();
            all.extend(hosts.filter(|(_, facts)| facts.admitted > 0).map(|(name, facts)| (name.into(), facts)));
        }
        Ok(all)
    }

    /// Visits the URLs that wait or are in flight, each host's in order.
    pub fn pending<E: From<Error>>(&mut self, mut visit: impl FnMut(Queued) -> Result<(), E>) -> Result<(), E> {
        for partition in 0..self.job.about.shards {
            let hosts = self.hosts_in(partition)?.into_iter().filter(|(_, facts)| facts.pending > 0);
            let mut left: Vec<_> = hosts.map(|(name, _)| (name, 0)).collect();
            left.sort_by(|one, other| other.cmp(one));
            while !left.is_empty() {
                let hosts = left.split_off(left.len().saturating_sub(HOSTS_PER_PEEK));
                let call = self.job.call(
                    &PEEK,
                    partition,
                    &Peek { job: &self.job.about.id, hosts: &hosts, most: ENTRIES_PER_HOST },
                );
                let answer: Vec<u8> = self.job.connection.ask(call)?;
                for part in self.job.connection.parse::<Answer>(&answer)?.read {
                    let loose = part.loose().map(|loose| loose.map(|(_, _, text)| text));
                    for text in loose.chain(part.queued.iter().map(|text| Some(&text[..]))) {
                        visit(
                            text.and_then(|text| Queued::decode(&part.name, 0, text))
                                .ok_or_else(|| self.job.damaged())?,
                        )?;
                    }
                    let next = part.first + part.queued.len() as u64;
                    left.extend((next < part.record.pushed).then_some((part.name, next)));
                }
            }
        }
        Ok(())
    }
}
