//! A standalone filter in plain bitmaps, which any server can hold.

use std::sync::LazyLock;

use redis::{Script, cmd};
use serde::{Deserialize, Serialize};

use super::{Operation, RedisBackend};
use crate::KeyRules;
use crate::error::Result;
use crate::filter::bitmaps::{About, BLOOM_LUA, KEYS_PER_CALL, Load, Name, Versioned, number, push_key};
use crate::filter::merge::{MergeError, TOLERANCE, require_same};
use crate::filter::{FilterInfo, FilterSettings, FilterStatus, Spec};
use crate::normalize::Fingerprint;
use crate::remote::{Call, Connection};

static KEYS: LazyLock<Script> = LazyLock::new(|| Script::new(&[BLOOM_LUA, include_str!("keys.lua")].concat()));

static MERGE: LazyLock<Script> = LazyLock::new(|| Script::new(&[BLOOM_LUA, include_str!("merge.lua")].concat()));

/// Shards may lie on different servers, so their bits are copied through the client, this many bytes at a time.
const COPY_BYTES: usize = 4 << 20;
/// The temporary copy of a shard expires, in case the merge is killed.
const COPY_LIFETIME_SECONDS: u32 = 3600;

#[derive(Serialize, Deserialize)]
struct StoredKeyRules {
    /// `None` for raw keys.
    keys: Option<KeyRules>,
}

impl Versioned for StoredKeyRules {
    const VERSION: u32 = 1;
}

pub(super) struct BitmapFilter {
    name: Name,
    about: About<StoredKeyRules>,
}

fn copy_string(connection: &mut Connection, from: &str, to: &str) -> Result<()> {
    let length: usize = connection.ask(cmd("STRLEN").arg(from))?;
    for start in (0..length).step_by(COPY_BYTES) {
        let bytes: Vec<u8> = connection.ask(cmd("GETRANGE").arg(from).arg(start).arg(start + COPY_BYTES - 1))?;
        connection.ask::<()>(cmd("SETRANGE").arg(to).arg(start).arg(bytes))?;
        connection.ask::<()>(cmd("EXPIRE").arg(to).arg(COPY_LIFETIME_SECONDS))?;
    }
    Ok(())
}

impl BitmapFilter {
    pub fn open(connection: &mut Connection, name: &str) -> Result<Option<Self>> {
        let name = Name::new("filter", name)?;
        Ok(About::open(connection, &name)?.map(|about| Self { name, about }))
    }

    /// Makes the filter, or returns false if another program has made one of that name.
    pub fn create(connection: &mut Connection, name: &str, settings: &FilterSettings) -> Result<bool> {
        let about = About::new(connection, settings.spec(), false, StoredKeyRules { keys: settings.urls.clone() })?;
        let (_, is_ours) = about.create(connection, &Name::new("filter", name)?)?;
        Ok(is_ours)
    }

    pub fn settings(&self) -> FilterSettings {
        let Spec { capacity, error_rate, kind } = self.about.spec;
        FilterSettings { capacity, error_rate, kind, urls: self.about.rules.keys.clone() }
    }

    /// Adds the keys of `other`, shard by shard. If it fails, some of them may have been added.
    pub fn merge(&self, connection: &mut Connection, other: &Self) -> Result<(), MergeError> {
        require_same(&self.settings(), &other.settings())?;
        if self.about.shards != other.about.shards {
            return Err(MergeError::Differs("their number of shards".into()));
        }
        // This fails if any bitmap of `other` is missing.
        other.status(connection)?;
        for (shard, fields) in other.about.read_shards(connection, &other.name)?.iter().enumerate() {
            let copy = format!("{}:merging:{}", self.name.shard(shard), uuid::Uuid::new_v4());
            copy_string(connection, &(other.name.shard(shard) + ":bits:0"), &copy)?;
            let mut call = MERGE.key(self.name.shard(shard));
            let held: u64 = fields.get("held").map_or(0, |held| number(held));
            call.arg(&self.about.id).arg(&copy).arg(held).arg(TOLERANCE);
            let fits = connection.ask::<bool>(Call::Script(call));
            connection.ask::<()>(cmd("UNLINK").arg(&copy))?;
            if !fits? {
                return Err(MergeError::TooFull);
            }
        }
        Ok(())
    }

    fn call(&self, shard: usize, operation: Operation, keys: &[u8]) -> Call {
        let mut call = KEYS.key(self.name.shard(shard));
        call.arg(&self.about.id).arg(if operation == Operation::Add { "add" } else { "test" }).arg(keys);
        Call::Script(call)
    }
}

impl RedisBackend for BitmapFilter {
    fn rules(&self) -> Option<&KeyRules> {
        self.about.rules.keys.as_ref()
    }

    fn lock_key(&self) -> String {
        self.name.head() + ":lock"
    }

    fn ask(&self, connection: &mut Connection, operation: Operation, keys: &[&[u8]]) -> Result<Vec<bool>> {
        // Each key is kept with its position in `keys`.
        let mut by_shard = vec![Vec::new(); self.about.shards];
        for (position, key) in keys.iter().enumerate() {
            let fingerprint = Fingerprint::of(key);
            let shard = ((fingerprint.bits() >> 64) * self.about.shards as u128) >> 64;
            by_shard[shard as usize].push((position, fingerprint));
        }
        let mut calls = Vec::new();
        for (shard, shard_keys) in by_shard.iter().enumerate() {
            for batch in shard_keys.chunks(KEYS_PER_CALL) {
                let mut blob = Vec::new();
                for &(_, fingerprint) in batch {
                    push_key(&mut blob, fingerprint);
                }
                calls.push(self.call(shard, operation, &blob));
            }
        }
        let digits = connection.ask_all::<String>(&calls)?.concat();
        let mut answers = vec![false; keys.len()];
        for (&(position, _), digit) in by_shard.iter().flatten().zip(digits.bytes()) {
            answers[position] = digit == b'1';
        }
        Ok(answers)
    }

    fn status(&self, connection: &mut Connection) -> Result<FilterStatus> {
        // A test of no keys checks that the bitmaps are there.
        let checks: Vec<_> = (0..self.about.shards).map(|shard| self.call(shard, Operation::Test, &[])).collect();
        connection.ask_all::<()>(&checks)?;
        let load = Load::of(&self.about.read_shards(connection, &self.name)?);
        let spec = self.about.spec;
        let info = FilterInfo {
            kind: spec.kind,
            keys: if self.rules().is_some() { "url" } else { "raw" },
            count: load.held(),
            capacity: spec.capacity,
            bytes: load.bytes(),
            error_rate: spec.error_rate,
            false_positive_rate: load.error_rate(1.0),
        };
        Ok(FilterStatus { info, expected_loss: load.expected_loss() })
    }
}
