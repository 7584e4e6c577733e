//! A catalog's table in Redis: one sorted set, whose members are the rows. `turn.lua` has the writing.

use std::sync::LazyLock;
use std::time::Duration;

use redis::{Script, cmd};
use serde::Serialize;

use super::RedisStore;
use super::job::Job;
use super::wire::{millis, named};
use crate::Error;
use crate::error::Result;
use crate::filter::bitmaps::BLOOM_LUA;
use crate::frontier::catalog::table::{FilterAnswer, Key, News, Row, Span, Table, WritableTable, Write};
use crate::remote::{Call, json};
use crate::stats::Counts;

static TURN: LazyLock<Script> = LazyLock::new(|| Script::new(&[BLOOM_LUA, include_str!("turn.lua")].concat()));

/// How often a server asks whether the turn of another has ended.
const ASK_EVERY: Duration = Duration::from_micros(500);
/// How long the others wait for a server that dies in its turn.
const FIRST_LOCK: Duration = Duration::from_secs(2);
const LONGEST_LOCK: Duration = Duration::from_secs(300);

/// What a server keeps from turn to turn.
pub(super) struct Turns {
    /// The last version of the table that it knows.
    version: String,
    /// It doubles each time that a turn has outlasted it and has to be repeated.
    lock: Duration,
}

impl Default for Turns {
    fn default() -> Self {
        Self { version: String::new(), lock: FIRST_LOCK }
    }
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

impl Table for RedisStore {
    fn read(&mut self, spans: &[Span]) -> Result<Vec<Vec<Row>>> {
        JobTable(&mut self.job).read(spans)
    }

    fn damaged(&self) -> Error {
        self.job.damaged()
    }
}

impl RedisStore {
    fn turn_request(&self, is_end: bool) -> TurnRequest<'_> {
        TurnRequest {
            job: &self.job.about.id,
            server: self.worker.number.unwrap_or_default().to_string(),
            is_end,
            lock: millis(self.turns.lock),
            version: &self.turns.version,
            new_version: None,
            counts: Vec::new(),
        }
    }
}

impl WritableTable for RedisStore {
    fn begin_turn(&mut self) -> Result<News> {
        let answer: Vec<Vec<u8>> = loop {
            let call = self.job.call(&TURN, 0, &self.turn_request(false));
            match self.job.connection.ask::<Vec<_>>(call)? {
                answer if answer.is_empty() => std::thread::sleep(ASK_EVERY),
                answer => break answer,
            }
        };
        let version = String::from_utf8_lossy(&answer[0]).into_owned();
        let has_changed = version != self.turns.version;
        self.turns.version = version;
        if has_changed && answer.len() == 1 {
            return Ok(News::TooMuchToTell);
        }
        let mut writes = Vec::new();
        for turn in answer[1..].iter().rev() {
            writes.extend(postcard::from_bytes::<Vec<Write>>(turn).map_err(|_| self.job.damaged())?);
        }
        Ok(News::Writes(writes))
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
        self.turns.lock = if is_written { FIRST_LOCK } else { LONGEST_LOCK.min(2 * self.turns.lock) };
        if is_written && let Some(version) = new_version {
            self.turns.version = version;
        }
        Ok(is_written)
    }
}
