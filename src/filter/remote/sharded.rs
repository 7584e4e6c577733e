//! A filter on its own in plain bitmaps, which any server can hold.

use std::sync::LazyLock;

use redis::{Script, cmd};
use serde::{Deserialize, Serialize};

use super::{Facts, Kind, Operation};
use crate::KeyRules;
use crate::error::Result;
use crate::filter::bitmaps::{About, BLOOM_LUA, KEYS_PER_CALL, Load, Name, Versioned, number, push_key};
use crate::filter::merge::{Obstacle, TOLERANCE, require_same};
use crate::filter::{FilterInfo, FilterSettings, Spec};
use crate::normalize::Fingerprint;
use crate::remote::{Call, Connection};

static KEYS: LazyLock<Script> = LazyLock::new(|| Script::new(&[BLOOM_LUA, include_str!("keys.lua")].concat()));

static MERGE: LazyLock<Script> = LazyLock::new(|| Script::new(&[BLOOM_LUA, include_str!("merge.lua")].concat()));

/// Shards may lie on different servers, so their bits are copied through the client, this many bytes at a time.
const COPY_BYTES: usize = 4 << 20;
/// The copy of a merge that was killed goes after this many seconds.
const COPY_LIFETIME: u32 = 3600;

#[derive(Serialize, Deserialize)]
struct Rules {
    /// `None` for raw keys.
    keys: Option<KeyRules>,
}

impl Versioned for Rules {
    const VERSION: u32 = 1;
}

pub(super) struct Sharded {
    name: Name,
    about: About<Rules>,
}

fn copy_string(connection: &mut Connection, from: &str, to: &str) -> Result<()> {
    for start in (0..connection.ask(cmd("STRLEN").arg(from))?).step_by(COPY_BYTES) {
        let bytes: Vec<u8> = connection.ask(cmd("GETRANGE").arg(from).arg(start).arg(start + COPY_BYTES - 1))?;
        connection.ask::<()>(cmd("SETRANGE").arg(to).arg(start).arg(bytes))?;
        connection.ask::<()>(cmd("EXPIRE").arg(to).arg(COPY_LIFETIME))?;
    }
    Ok(())
}

impl Sharded {
    pub fn open(connection: &mut Connection, name: &str) -> Result<Option<Self>> {
        let name = Name::new("filter", name)?;
        Ok(About::open(connection, &name)?.map(|about| Self { name, about }))
    }

    /// False if somebody else has made one of that name.
    pub fn create(connection: &mut Connection, name: &str, settings: &FilterSettings) -> Result<bool> {
        let about = About::new(connection, settings.spec(), false, Rules { keys: settings.urls.clone() })?;
        Ok(about.create(connection, &Name::new("filter", name)?)?.1)
    }

    pub fn settings(&self) -> FilterSettings {
        let Spec { capacity, error_rate, kind } = self.about.spec;
        FilterSettings { capacity, error_rate, kind, urls: self.about.rules.keys.clone() }
    }

    /// Adds the keys of `other`, shard by shard. If it fails, some of them may have been added.
    pub fn merge(&self, connection: &mut Connection, other: &Self) -> Result<(), Obstacle> {
        require_same((self.about.spec, self.rules()), (other.about.spec, other.rules()))?;
        if self.about.shards != other.about.shards {
            return Err(Obstacle::Differs("their number of shards".into()));
        }
        other.facts(connection)?;
        for (shard, fields) in other.about.read_shards(connection, &other.name)?.iter().enumerate() {
            let copy = format!("{}:merging:{}", self.name.shard(shard), uuid::Uuid::new_v4());
            copy_string(connection, &(other.name.shard(shard) + ":bits:0"), &copy)?;
            let mut call = MERGE.key(self.name.shard(shard));
            let held: u64 = fields.get("held").map_or(0, |held| number(held));
            call.arg(&self.about.id).arg(&copy).arg(held).arg(TOLERANCE);
            let fits = connection.ask::<bool>(Call::Script(call));
            connection.ask::<()>(cmd("UNLINK").arg(&copy))?;
            if !fits? {
                return Err(Obstacle::TooFull);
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

impl Kind for Sharded {
    fn rules(&self) -> Option<&KeyRules> {
        self.about.rules.keys.as_ref()
    }

    fn lock_key(&self) -> String {
        self.name.head() + ":lock"
    }

    fn ask(&self, connection: &mut Connection, operation: Operation, keys: &[&[u8]]) -> Result<Vec<bool>> {
        let mut by_shard = vec![Vec::new(); self.about.shards];
        for (at, key) in keys.iter().map(|key| Fingerprint::of(key)).enumerate() {
            by_shard[(((key.bits() >> 64) * self.about.shards as u128) >> 64) as usize].push((at, key));
        }
        let calls = by_shard.iter().enumerate().flat_map(|(shard, keys)| {
            keys.chunks(KEYS_PER_CALL).map(move |keys| {
                let mut blob = Vec::new();
                keys.iter().for_each(|&(_, key)| push_key(&mut blob, key));
                self.call(shard, operation, &blob)
            })
        });
        let (digits, mut answers) =
            (connection.ask_all::<String>(&calls.collect::<Vec<_>>())?.concat(), vec![false; keys.len()]);
        by_shard.iter().flatten().zip(digits.bytes()).for_each(|(&(at, _), digit)| answers[at] = digit == b'1');
        Ok(answers)
    }

    fn facts(&self, connection: &mut Connection) -> Result<Facts> {
        // A test of no keys checks that the bitmaps are there.
        connection.ask_all::<()>(
            &(0..self.about.shards).map(|shard| self.call(shard, Operation::Test, &[])).collect::<Vec<_>>(),
        )?;
        let load = Load::of(&self.about.read_shards(connection, &self.name)?);
        let (count, bytes, false_positive_rate) = (load.held(), load.bytes(), load.error_rate(1.0));
        let (Spec { capacity, error_rate, kind }, keys) = (self.about.spec, self.rules().map_or("raw", |_| "url"));
        let info = FilterInfo { kind, keys, count, capacity, bytes, error_rate, false_positive_rate };
        Ok(Facts { info, expected_loss: load.expected_loss() })
    }
}
