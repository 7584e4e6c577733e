//! A filter on its own in plain bitmaps, which any server can hold.

use std::sync::LazyLock;

use redis::Script;
use serde::{Deserialize, Serialize};

use super::{Facts, Kind, Operation};
use crate::KeyRules;
use crate::error::Result;
use crate::filter::bitmaps::{About, BLOOM_LUA, KEYS_PER_CALL, Load, Name, Versioned, push_key};
use crate::filter::{FilterInfo, FilterSettings, Spec};
use crate::normalize::Fingerprint;
use crate::remote::{Call, Connection};

static KEYS: LazyLock<Script> = LazyLock::new(|| Script::new(&[BLOOM_LUA, include_str!("keys.lua")].concat()));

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
