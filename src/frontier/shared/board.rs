//! What workers leave for the stats and the report, besides the counters. The crawl does not depend on it.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use redis::cmd;
use serde::{Deserialize, Serialize};

use super::job::Job;
use crate::error::Result;
use crate::frontier::Time;
use crate::frontier::repeats::Repeats;
use crate::remote::json;
use crate::stats::{Counters, Parameters, Timeline};

pub(super) const SHOWN: usize = 10;
/// Each run tells of more than are shown, since the lists of all runs are added up.
const TOLD: usize = 50;
const MAX_DIGESTS: usize = 500;
const DIGEST_EVERY: Duration = Duration::from_secs(5);

/// The highlights of one run of one worker.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Digest {
    pub repeated: BTreeMap<String, u64>,
    /// Host, name and URLs.
    pub parameters: Vec<(String, String, u64)>,
    /// Records, as in `pages.jsonl`.
    pub first_page: Option<String>,
    pub latest_pages: VecDeque<String>,
    pub latest_dead: VecDeque<String>,
}

/// Workers overwrite it freely: its samples are sums of the whole job, so a lost write loses one sample.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct History {
    pub timeline: Timeline,
    /// The server's time at its last change.
    pub changed: u64,
}

impl History {
    pub fn read(job: &mut Job) -> Result<Self> {
        let stored: Option<Vec<u8>> = job.connection.ask(cmd("GET").arg(job.key("history")))?;
        Ok(stored.and_then(|bytes| postcard::from_bytes(&bytes).ok()).unwrap_or_default())
    }
}

#[derive(Default)]
pub(super) struct Board {
    pub parameters: Parameters,
    digest: Digest,
    /// Its digest's name, which sorts by when the run began.
    name: String,
    next_digest: Time,
    /// The server's time when this run began, or last sampled.
    sampled: u64,
    next_sample: u64,
}

impl Board {
    pub fn begin(&mut self, job: &mut Job, server_time: u64, is_alone: bool) -> Result<()> {
        (self.name, self.sampled) = (format!("{server_time:015} {}", uuid::Uuid::new_v4()), server_time);
        let mut names: Vec<String> = job.connection.ask(cmd("HKEYS").arg(job.key("digests")))?;
        if names.len() > MAX_DIGESTS {
            names.sort();
            // The first tells of the first page.
            job.connection.ask::<()>(cmd("HDEL").arg(job.key("digests")).arg(&names[1..=names.len() - MAX_DIGESTS]))?;
        }
        let mut history = History::read(job)?;
        if is_alone || history.timeline.runs == 0 {
            history.timeline.start_run();
            Self::write(job, &history)?;
        }
        Ok(())
    }

    fn write(job: &mut Job, history: &History) -> Result<()> {
        let bytes = postcard::to_stdvec(history).expect("writing to memory cannot fail");
        job.connection.ask(cmd("SET").arg(job.key("history")).arg(bytes))
    }

    pub fn note_page(&mut self, line: Vec<u8>, is_dead: bool) {
        // Fields from `--extract` can be as long as a page.
        let Some(line) = String::from_utf8(line).ok().filter(|line| line.len() < 32 << 10) else { return };
        let Digest { first_page, latest_pages, latest_dead, .. } = &mut self.digest;
        first_page.get_or_insert_with(|| line.clone());
        for latest in [Some(latest_pages), is_dead.then_some(latest_dead)].into_iter().flatten() {
            latest.truncate(SHOWN - 1);
            latest.push_front(line.clone());
        }
    }

    /// Writes what has fallen due, or with `is_last` everything.
    pub fn publish(
        &mut self,
        job: &mut Job,
        repeats: &mut Repeats,
        counters: &Counters,
        server_time: u64,
        is_last: bool,
    ) -> Result<()> {
        if is_last || server_time >= self.next_sample {
            let mut history = History::read(job)?;
            let passed = server_time.saturating_sub(history.changed.max(self.sampled));
            history.timeline.advance(Duration::from_millis(passed), counters);
            (history.changed, self.sampled) = (history.changed.max(server_time), server_time);
            self.next_sample = server_time + (history.timeline.elapsed.as_millis() as u64 / 200).min(10_000);
            Self::write(job, &history)?;
        }
        if (is_last || Time::now() >= self.next_digest) && self.digest.first_page.is_some() {
            self.next_digest = Time::now() + DIGEST_EVERY;
            self.digest.repeated = repeats.leaders(TOLD).collect();
            let parameters = self.parameters.top(&job.about.rules.keys, TOLD);
            self.digest.parameters = parameters.into_iter().map(|it| (it.host, it.name, it.urls)).collect();
            job.connection.ask::<()>(cmd("HSET").arg(job.key("digests")).arg(&self.name).arg(json(&self.digest)))?;
        }
        Ok(())
    }
}
