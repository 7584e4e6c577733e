//! What workers leave for the stats, the report and `explain`, and making the stats from it.
//! Apart from the counters, the crawl does not depend on it.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use redis::cmd;
use serde::{Deserialize, Serialize};

use super::job::{self, Job};
use crate::error::Result;
use crate::filter::Spec;
use crate::filter::bitmaps::Load;
use crate::frontier::highlights::{Highlights, SHOWN};
use crate::frontier::repeats::Repeats;
use crate::frontier::run_rules::RunRules;
use crate::frontier::time::Time;
use crate::remote::json;
use crate::stats::{
    Counters, FilterStats, LearnedRule, Parameter, Parameters, RepeatedUrl, Stats, Timeline, Trials, ratio,
};
use crate::{Dedup, RefreshStats, Settings};

/// How often the job's counters are read.
const READ_EVERY: Duration = Duration::from_millis(250);
/// Each run tells of more than are shown, since the lists of all runs are added up.
const TOLD: usize = 50;
const MAX_SUMMARIES: usize = 500;
const SUMMARY_EVERY: Duration = Duration::from_secs(5);
/// Fields from `--extract` can be as long as a page.
const MAX_SHOWN_RECORD: usize = 32 << 10;
/// For a server that does not tell.
const USUAL_BYTES_IN_SET: u64 = 84;

/// The endings of the keys.
const SUMMARIES: &str = "digests";
const HISTORY: &str = "history";
pub(super) const OUTAGES: &str = "outages";
const ORIGINS_PER_CALL: usize = 4096;
pub(super) const LAST_RUN: &str = "run";
/// What refreshing had found before the workers that ran last had begun.
pub(super) const FOUND_BEFORE: &str = "found-before";

/// What one run of one worker has to show, as JSON.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct RunSummary {
    repeated: BTreeMap<String, u64>,
    /// Host, name and URLs.
    parameters: Vec<(String, String, u64)>,
    #[serde(default)]
    trials: Trials,
    /// The keys that it has marked. If all runs together fall short of the job's, `trials` may lack some URLs.
    #[serde(default)]
    marks: u64,
    #[serde(flatten)]
    pub highlights: Highlights<String>,
}

/// Workers overwrite it freely: its samples are sums of the whole job, so a lost write loses one sample.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct History {
    pub timeline: Timeline,
    /// The server's time at its last change.
    pub changed: u64,
}

/// An origin's last outage, as JSON.
#[derive(Serialize, Deserialize)]
pub(super) struct StoredOutage {
    pub time: Time,
    pub problem: String,
    /// How many pages its host had finished by then.
    pub finished: u64,
}

impl History {
    pub fn read(job: &mut Job) -> Result<Self> {
        let stored: Option<Vec<u8>> = job.connection.ask(cmd("GET").arg(job.key(HISTORY)))?;
        Ok(stored.and_then(|bytes| postcard::from_bytes(&bytes).ok()).unwrap_or_default())
    }

    fn write(&self, job: &mut Job) -> Result<()> {
        let bytes = postcard::to_stdvec(self).expect("writing to memory cannot fail");
        job.connection.ask(cmd("SET").arg(job.key(HISTORY)).arg(bytes))
    }
}

#[derive(Default)]
pub(super) struct JobStats {
    /// The whole job's.
    pub counters: Counters,
    next_read: Time,
    pub parameters: Parameters,
    summary: RunSummary,
    /// The summary's name, which sorts by when the run began.
    name: String,
    next_summary: Time,
    /// The server's time when this run began, or last sampled.
    sampled: u64,
    next_sample: u64,
    /// What Redis has not been told yet: the outage of each of these origins, or that it has none.
    outages: BTreeMap<String, Option<String>>,
}

impl JobStats {
    pub fn begin(&mut self, job: &mut Job, settings: &Settings, server_time: u64, is_alone: bool) -> Result<()> {
        self.name = format!("{server_time:015} {}", uuid::Uuid::new_v4());
        self.sampled = server_time;
        let mut names: Vec<String> = job.connection.ask(cmd("HKEYS").arg(job.key(SUMMARIES)))?;
        if names.len() > MAX_SUMMARIES {
            names.sort();
            // The first tells of the first page.
            let oldest = &names[1..=names.len() - MAX_SUMMARIES];
            job.connection.ask::<()>(cmd("HDEL").arg(job.key(SUMMARIES)).arg(oldest))?;
        }
        let mut history = History::read(job)?;
        if is_alone || history.timeline.runs == 0 {
            history.timeline.start_run();
            history.write(job)?;
            let found = RefreshStats::new(&job::counters(&job.partitions()?));
            job.write_json(FOUND_BEFORE, &found)?;
        }
        job.write_json(LAST_RUN, &RunRules::of(settings))
    }

    pub fn read_counters(&mut self, job: &mut Job) -> Result<()> {
        self.counters = job::counters(&job.partitions()?);
        self.next_read = Time::now() + READ_EVERY * job.about.shards.div_ceil(64) as u32;
        Ok(())
    }

    pub fn note_marks(&mut self, new_marks: u64) {
        self.summary.marks += new_marks;
    }

    pub fn note_record(&mut self, record: &[u8]) {
        if let Ok(record) = str::from_utf8(record)
            && (1..MAX_SHOWN_RECORD).contains(&record.len())
        {
            self.summary.highlights.note(record.to_owned());
        }
    }

    pub fn note_outage(&mut self, origin: &str, problem: &str, finished: u64, time: Time) {
        self.outages
            .insert(origin.to_owned(), Some(json(&StoredOutage { time, problem: problem.to_owned(), finished })));
    }

    pub fn note_return(&mut self, origin: &str) {
        self.outages.insert(origin.to_owned(), None);
    }

    pub fn publish_outages(&mut self, job: &mut Job) -> Result<()> {
        let (down, up): (Vec<_>, Vec<_>) = std::mem::take(&mut self.outages).into_iter().partition(|it| it.1.is_some());
        if !down.is_empty() {
            job.connection.ask::<()>(cmd("HSET").arg(job.key(OUTAGES)).arg(down))?;
        }
        for some in up.chunks(ORIGINS_PER_CALL) {
            let origins: Vec<_> = some.iter().map(|(origin, _)| origin).collect();
            job.connection.ask::<()>(cmd("HDEL").arg(job.key(OUTAGES)).arg(origins))?;
        }
        Ok(())
    }

    pub fn publish_if_due(&mut self, job: &mut Job, repeats: &Repeats, server_time: u64, now: Time) -> Result<()> {
        if now < self.next_read {
            return Ok(());
        }
        self.read_counters(job)?;
        if server_time >= self.next_sample {
            self.publish_sample(job, server_time)?;
        }
        if now >= self.next_summary { self.publish_summary(job, repeats) } else { Ok(()) }
    }

    pub fn publish_last(&mut self, job: &mut Job, repeats: &Repeats, server_time: u64) -> Result<()> {
        self.publish_outages(job)?;
        self.read_counters(job)?;
        self.publish_sample(job, server_time)?;
        self.publish_summary(job, repeats)
    }

    fn publish_sample(&mut self, job: &mut Job, server_time: u64) -> Result<()> {
        let mut history = History::read(job)?;
        let passed = server_time.saturating_sub(history.changed.max(self.sampled));
        history.timeline.advance(Duration::from_millis(passed), &self.counters);
        history.changed = history.changed.max(server_time);
        self.sampled = server_time;
        self.next_sample = server_time + (history.timeline.elapsed.as_millis() as u64 / 200).min(10_000);
        history.write(job)
    }

    fn publish_summary(&mut self, job: &mut Job, repeats: &Repeats) -> Result<()> {
        if self.summary.highlights.first_page.is_none() && self.summary.marks == 0 && !self.counters.is_of_catalog() {
            return Ok(());
        }
        self.next_summary = Time::now() + SUMMARY_EVERY;
        self.summary.repeated = repeats.leaders(TOLD).collect();
        let parameters = self.parameters.top(&job.about.rules.keys.current, TOLD);
        self.summary.trials = self.parameters.trials.clone();
        self.summary.parameters = parameters.into_iter().map(|it| (it.host, it.name, it.urls)).collect();
        job.connection.ask(cmd("HSET").arg(job.key(SUMMARIES)).arg(&self.name).arg(json(&self.summary)))
    }
}

pub(super) fn read_summaries(job: &mut Job) -> Result<Vec<RunSummary>> {
    let summaries: Vec<Vec<u8>> = job.connection.ask(cmd("HVALS").arg(job.key(SUMMARIES)))?;
    summaries.iter().map(|summary| job.connection.parse(summary)).collect()
}

/// The first [`SHOWN`] of the sums of `counts`, the most first.
fn leaders<T: Ord>(counts: impl Iterator<Item = (T, u64)>) -> impl Iterator<Item = (T, u64)> {
    let mut sums = BTreeMap::<T, u64>::new();
    for (item, count) in counts {
        *sums.entry(item).or_default() += count;
    }
    let mut sums: Vec<_> = sums.into_iter().collect();
    sums.sort_by_key(|&(_, count)| Reverse(count));
    sums.into_iter().take(SHOWN)
}

/// The memory of the exact sets, or of a catalog's table, which hold `urls`.
fn bytes_of_sets(job: &mut Job, urls: u64) -> Result<u64> {
    let mut bytes = 0;
    let sets = (0..job.about.shards).map(|partition| job.name.shard(partition) + ":seen");
    for key in Vec::from_iter(sets.chain([job.rows_key()])) {
        match job.connection.ask_if_allowed::<Option<u64>>(cmd("MEMORY").arg("USAGE").arg(key))? {
            Some(usage) => bytes += usage.unwrap_or(0),
            None => return Ok(urls * USUAL_BYTES_IN_SET),
        }
    }
    Ok(bytes)
}

pub(super) fn read_stats(job: &mut Job) -> Result<Stats> {
    let partitions = job.partitions()?;
    let counters = job::counters(&partitions);
    let load = Load::of(&partitions);
    let Spec { capacity, error_rate, kind } = job.about.spec;
    let urls = counters.held();
    let is_exact = job.about.is_exact || counters.is_of_catalog();
    let bytes = if is_exact { bytes_of_sets(job, urls)? } else { load.bytes() };
    let filter = FilterStats {
        urls,
        bytes,
        bytes_per_url: ratio(bytes, urls),
        capacity,
        error_rate,
        false_positive_rate: load.error_rate(1.0),
        expected_wrongly_skipped: load.expected_loss(),
        kind,
        dedup: if is_exact { Dedup::Exact } else { Dedup::Bloom },
        lookups_saved: 0,
        false_positives_caught: 0,
    };
    let summaries = read_summaries(job)?;
    let repeated = summaries.iter().flat_map(|summary| &summary.repeated).map(|(url, &count)| (url, count));
    let parameters =
        summaries.iter().flat_map(|summary| &summary.parameters).map(|(host, name, urls)| ((host, name), *urls));
    let mut trials = Trials::sum(summaries.iter().map(|summary| &summary.trials));
    if summaries.iter().map(|summary| summary.marks).sum::<u64>() < urls {
        trials.forget_paths();
    }
    let keys = &job.about.rules.keys.current;
    let parameters = leaders(parameters.filter(|((_, name), _)| !keys.drops(name)));
    let counts = parameters.map(|((host, name), urls)| (host.as_str(), name.as_str(), urls));
    let parameters = Parameter::list(counts, &trials, keys);
    Ok(Stats {
        repeated: leaders(repeated).map(|(url, duplicates)| RepeatedUrl { url: url.clone(), duplicates }).collect(),
        parameters,
        rules: LearnedRule::list(job.read_all_rules()?.iter().map(|it| (it.host.as_str(), it.rules.get()))),
        ..Stats::new(&counters, filter)
    })
}
