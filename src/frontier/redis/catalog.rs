//! A catalog in Redis. Its table is one sorted set, whose members are the rows. `turn.lua` has the writing.
//!
//! A server keeps nothing on its own disk. It works on while Redis is full, so that clients can make room.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use redis::{Script, cmd};
use serde::Serialize;

use super::job::{Job, JobAddress};
use super::job_stats::{self, JobStats};
use super::wire::{millis, named};
use crate::error::Result;
use crate::filter::bitmaps::BLOOM_LUA;
use crate::frontier::catalog::table::{CatalogStore, FilterAnswer, Key, News, Row, Span, Table, TurnStart, Write};
use crate::frontier::repeats::Repeats;
use crate::frontier::time::Time;
use crate::normalize::KeyRules;
use crate::remote::{self, Call, json};
use crate::stats::{Counters, Counts, Stats};
use crate::{Dedup, Error, Settings};

static TURN: LazyLock<Script> = LazyLock::new(|| Script::new(&[BLOOM_LUA, include_str!("turn.lua")].concat()));

/// How often a server asks whether the turn of another has ended.
const ASK_EVERY: Duration = Duration::from_micros(500);
/// How long the others wait for a server that dies in its turn.
const FIRST_LOCK: Duration = Duration::from_secs(2);
const LONGEST_LOCK: Duration = Duration::from_secs(300);

/// How often a server tells its figures, and that it is running.
const REPORT_EVERY: Duration = Duration::from_millis(250);
/// A server that was killed counts as running for this long.
const RUNNING_FOR: Duration = Duration::from_secs(5);

pub(in crate::frontier) struct JobCatalog {
    job: Job,
    /// This server's, among the job's workers.
    number: u64,
    /// The last version of the table that it knows.
    version: String,
    /// It doubles each time that a turn has outlasted it and has to be repeated.
    lock: Duration,
    repeats: Repeats,
    stats: JobStats,
    next_report: Time,
}

#[derive(Serialize)]
struct TurnRequest<'a> {
    job: &'a str,
    server: String,
    is_end: bool,
    lock: u64,
    version: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    new_version: Option<&'a str>,
    counts: Vec<(String, i64)>,
}

/// For reading the table of a job.
pub(super) struct JobTable<'a>(pub &'a mut Job);

impl Job {
    pub fn rows_key(&self) -> String {
        self.name.shard(0) + ":rows"
    }
}

fn row_of(member: Vec<u8>) -> Option<Row> {
    let (&key, rest) = member.split_first_chunk()?;
    Some(Row { key: Key(key), value: rest.strip_prefix(&[0])?.to_vec() })
}

impl Table for JobTable<'_> {
    fn read(&mut self, spans: &[Span]) -> Result<Vec<Vec<Row>>> {
        if spans.is_empty() {
            return Ok(Vec::new());
        }
        let rows = self.0.rows_key();
        let mut calls = Vec::with_capacity(spans.len());
        for Span { first, last, most } in spans {
            let (from, to) = ([b"[", &first.0[..]].concat(), [b"(", &last.0[..], &[1]].concat());
            calls.push(cmd("ZRANGEBYLEX").arg(&rows).arg(from).arg(to).arg("LIMIT").arg(0).arg(most).into());
        }
        let answers = self.0.connection.ask_all::<Vec<Vec<u8>>>(&calls)?;
        let rows = answers.into_iter().map(|members| members.into_iter().map(row_of).collect());
        rows.collect::<Option<_>>().ok_or_else(|| self.damaged())
    }

    fn damaged(&self) -> Error {
        self.0.damaged()
    }
}

impl Table for JobCatalog {
    fn read(&mut self, spans: &[Span]) -> Result<Vec<Vec<Row>>> {
        JobTable(&mut self.job).read(spans)
    }

    fn damaged(&self) -> Error {
        self.job.damaged()
    }
}

/// Figures can wait until Redis has room.
fn unless_full(result: Result<()>) -> Result<()> {
    result.or_else(|error| if remote::is_full(&error) { Ok(()) } else { Err(error) })
}

impl JobCatalog {
    /// Opens the job, or makes it. The table finds the duplicates, so the settings of a filter do not matter.
    pub fn open(address: &JobAddress, settings: &Settings, stop: Arc<AtomicBool>) -> Result<Self> {
        let exact = Settings { dedup: Some(Dedup::Exact), filter_kind: None, capacity: None, ..settings.clone() };
        let mut job = Job::join(address, &exact, None, true, stop)?;
        let mut stats = JobStats::default();
        stats.read_counters(&mut job)?;
        let conflicts = settings.keys.conflicts_with_hint(&job.about.rules.keys.current);
        if stats.counters.admitted() > 0 && !stats.counters.is_of_catalog() {
            return Err(Error::NotACatalog);
        } else if !conflicts.is_empty() {
            return Err(Error::KeyRulesChanged(conflicts));
        }
        job.upgrade()?;
        let server_time = job.server_time()?;
        let is_alone = !job.is_running()?;
        unless_full(stats.begin(&mut job, settings, server_time, is_alone))?;
        Ok(Self {
            job,
            number: fastrand::u64(1..1 << 46),
            version: String::new(),
            lock: FIRST_LOCK,
            repeats: Repeats::default(),
            stats,
            next_report: Time::ZERO,
        })
    }

    fn report(&mut self, now: Time) -> Result<()> {
        let server_time = self.job.server_time()?;
        let workers = self.job.workers_key(0);
        let calls = [
            cmd("ZREMRANGEBYSCORE").arg(&workers).arg("-inf").arg(server_time).into(),
            cmd("ZADD").arg(&workers).arg(server_time + millis(RUNNING_FOR)).arg(self.number).into(),
        ];
        self.job.connection.ask_all::<()>(&calls)?;
        self.stats.publish_if_due(&mut self.job, &self.repeats, server_time, now)
    }

    fn turn_request(&self, is_end: bool) -> TurnRequest<'_> {
        TurnRequest {
            job: &self.job.about.id,
            server: self.number.to_string(),
            is_end,
            lock: millis(self.lock),
            version: &self.version,
            new_version: None,
            counts: Vec::new(),
        }
    }
}

impl CatalogStore for JobCatalog {
    fn key_rules(&self) -> &KeyRules {
        &self.job.about.rules.keys.current
    }

    fn counters(&self) -> &Counters {
        &self.stats.counters
    }

    fn repeats(&mut self) -> &mut Repeats {
        &mut self.repeats
    }

    fn begin_turn(&mut self) -> Result<TurnStart> {
        let answer: Vec<Vec<u8>> = loop {
            let call = self.job.call(&TURN, 0, &self.turn_request(false));
            match self.job.connection.ask::<Vec<_>>(call)? {
                answer if answer.is_empty() => std::thread::sleep(ASK_EVERY),
                answer => break answer,
            }
        };
        let [room, version, turns @ ..] = &answer[..] else { return Err(self.job.damaged()) };
        let is_full = room == b"full";
        let version = String::from_utf8_lossy(version).into_owned();
        let has_changed = version != self.version;
        self.version = version;
        if has_changed && turns.is_empty() {
            return Ok(TurnStart { news: News::TooMuchToTell, is_full });
        }
        let mut writes = Vec::new();
        for turn in turns.iter().rev() {
            writes.extend(postcard::from_bytes::<Vec<Write>>(turn).map_err(|_| self.job.damaged())?);
        }
        Ok(TurnStart { news: News::Writes(writes), is_full })
    }

    /// Asking the table takes Redis less time than asking a filter would.
    fn test_and_mark(&mut self, items: &[Key]) -> Result<Vec<FilterAnswer>> {
        Ok(vec![FilterAnswer::Unknown; items.len()])
    }

    fn end_turn(&mut self, writes: Vec<Write>, counts: Counts) -> Result<bool> {
        let has_changes = !writes.is_empty() || !counts.is_empty();
        let new_version = has_changes.then(|| uuid::Uuid::new_v4().simple().to_string());
        let request =
            TurnRequest { new_version: new_version.as_deref(), counts: named(&counts), ..self.turn_request(true) };
        let news: Vec<_> = writes.iter().filter(|write| write.key.is_in_memory()).collect();
        let mut call = TURN.key(self.job.name.shard(0));
        call.arg(json(&request)).arg(postcard::to_stdvec(&news).expect("writing to memory cannot fail"));
        for Write { key, value, is_new } in &writes {
            if !is_new {
                call.arg(&key.0[..]);
            }
            if let Some(value) = value {
                call.arg([&key.0[..], &[0], value].concat());
            }
        }
        let is_written = self.job.connection.ask(Call::Script(call))?;
        self.lock = if is_written { FIRST_LOCK } else { LONGEST_LOCK.min(2 * self.lock) };
        if is_written && let Some(version) = new_version {
            self.version = version;
        }
        Ok(is_written)
    }

    fn maintain(&mut self, now: Time) -> Result<Time> {
        if now >= self.next_report {
            self.next_report = now + REPORT_EVERY;
            unless_full(self.report(now))?;
        }
        Ok(self.next_report)
    }

    fn stats(&mut self) -> Result<Stats> {
        job_stats::read_stats(&mut self.job)
    }

    fn close(&mut self) -> Result<()> {
        let server_time = self.job.server_time()?;
        unless_full(self.stats.publish_last(&mut self.job, &self.repeats, server_time))?;
        self.job.connection.ask(cmd("ZREM").arg(self.job.workers_key(0)).arg(self.number))
    }
}
