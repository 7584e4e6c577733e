//! A scalable Bloom filter in plain Redis bitmaps, split into shards that each have their own hash tag.
//!
//! A standalone filter shards by fingerprint. A job's shards are its partitions, which hold its queues too.

mod layers;

use std::collections::HashMap;
use std::sync::LazyLock;

use redis::{Script, cmd};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use self::layers::Layers;
use super::Spec;
use crate::Error;
use crate::error::Result;
use crate::normalize::Fingerprint;
use crate::remote::{Call, Connection, json};

pub(crate) const BLOOM_LUA: &str = include_str!("bloom.lua");
static CREATE: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("create.lua")));

const KEYS_PER_SHARD: u64 = 16_000_000;
const MIN_CLUSTER_SHARDS: u64 = 16;
const MAX_SHARDS: u64 = 1024;
/// The most keys in one call of a script, which keeps other clients' waits to about 10 ms.
pub(crate) const KEYS_PER_CALL: usize = 1000;

/// The names of the keys of one filter or job.
#[derive(Clone)]
pub(crate) struct Name {
    kind: &'static str,
    pub given: String,
}

impl Name {
    /// `kind` is `filter` or `job`. An error names it as the setting that is wrong.
    pub fn new(kind: &'static str, given: &str) -> Result<Self> {
        let is_plain = |letter: char| letter.is_alphanumeric() || "-_.:".contains(letter);
        if given.is_empty() || given.len() > 200 || !given.chars().all(is_plain) {
            return Err(Error::setting(kind, "a name in Redis has 1 to 200 letters, digits and the signs - _ . :"));
        }
        Ok(Self { kind, given: given.to_owned() })
    }

    /// The key of the hash that holds [`About`].
    pub fn head(&self) -> String {
        format!("crawler:{}:{{{}}}", self.kind, self.given)
    }

    /// The key of a shard's hash, with which the shard's other keys begin.
    pub fn shard(&self, shard: usize) -> String {
        format!("crawler:{}:{{{}/{shard}}}", self.kind, self.given)
    }
}

/// What a filter or a job stores in its head besides [`About`].
pub(crate) trait Versioned: Serialize + DeserializeOwned {
    /// The version of all of its keys that this release writes.
    const VERSION: u32;
}

/// The fixed settings of a filter or job, stored as JSON in the field `about` of its head key.
#[derive(Serialize, Deserialize)]
pub(crate) struct About<T> {
    version: u32,
    /// Tells this filter or job from an earlier one of the same name.
    pub id: String,
    pub shards: usize,
    pub spec: Spec,
    /// Whether sets take the place of the bitmaps.
    pub is_exact: bool,
    #[serde(flatten)]
    pub rules: T,
}

/// The fields of a shard's hash.
pub(crate) type Shard = HashMap<String, Vec<u8>>;

/// The number in a field of a hash, or zero if it holds none.
pub(crate) fn number<T: std::str::FromStr + Default>(text: &[u8]) -> T {
    str::from_utf8(text).ok().and_then(|text| text.parse().ok()).unwrap_or_default()
}

/// How full each shard of a filter is.
pub(crate) struct Load(Vec<ShardLoad>);

struct ShardLoad {
    layers: Layers,
    held: u64,
}

impl ShardLoad {
    fn of(shard: &Shard) -> Self {
        let field = |name| shard.get(name).map(Vec::as_slice).unwrap_or_default();
        Self { layers: Layers::from_bytes(field("layers")), held: number(field("held")) }
    }
}

impl Load {
    pub fn of(shards: &[Shard]) -> Self {
        Self(shards.iter().map(ShardLoad::of).collect())
    }

    pub fn held(&self) -> u64 {
        self.0.iter().map(|shard| shard.held).sum()
    }

    pub fn bytes(&self) -> u64 {
        self.0.iter().map(|shard| shard.layers.bytes(shard.held)).sum()
    }

    /// The false-positive rate when each shard had the fraction `part` of its keys.
    ///
    /// Shards are weighted by their keys, since the next key is taken to fall as the earlier ones did.
    pub fn error_rate(&self, part: f64) -> f64 {
        let mut weighted_sum = 0.0;
        for shard in &self.0 {
            let held = shard.held as f64;
            weighted_sum += shard.layers.error_rate((held * part) as u64) * held;
        }
        weighted_sum / self.held().max(1) as f64
    }

    pub fn expected_loss(&self) -> f64 {
        self.0.iter().map(|shard| shard.layers.expected_loss(shard.held)).sum()
    }
}

/// Appends `key` as `bloom.lua` takes it.
pub(crate) fn push_key(blob: &mut Vec<u8>, key: Fingerprint) {
    let bytes = key.bits().to_le_bytes();
    blob.extend(bytes);
    blob.extend(Fingerprint::of(&bytes).short().to_le_bytes());
}

impl<T: Versioned> About<T> {
    /// Sizes a new filter or job, and checks that the server has room for it.
    ///
    /// A single server gets few shards, because shards that fill unevenly waste memory.
    pub fn new(connection: &Connection, spec: Spec, is_exact: bool, rules: T) -> Result<Self> {
        spec.check_ranges()?;
        let least = if connection.is_cluster() { MIN_CLUSTER_SHARDS } else { 1 };
        let shards = spec.capacity.div_ceil(KEYS_PER_SHARD).clamp(least, MAX_SHARDS);
        let about = Self {
            version: T::VERSION,
            id: uuid::Uuid::new_v4().to_string(),
            shards: shards as usize,
            spec,
            is_exact,
            rules,
        };
        let needed = match about.layers() {
            // An absurd capacity outgrows the last layer, so count at least one bit for each key.
            Some(layers) => (layers.bytes(spec.capacity / shards) * shards).max(spec.capacity / 8),
            None => 0,
        };
        spec.check_room(needed, connection.room, "server's free memory")?;
        Ok(about)
    }

    /// The layers of each shard, or `None` if exact sets take their place.
    fn layers(&self) -> Option<Layers> {
        if self.is_exact {
            return None;
        }
        let share = self.spec.capacity.div_ceil(self.shards as u64);
        let headroom = if self.shards > 1 { 5 * share.isqrt() } else { 0 };
        Some(Layers::new(share + headroom, self.spec.error_rate))
    }

    /// Reads the filter or job `name`, if it exists. If its creation was interrupted, that is finished first.
    pub fn open(connection: &mut Connection, name: &Name) -> Result<Option<Self>> {
        #[derive(Deserialize)]
        struct Version {
            version: u64,
        }
        // The head is made before the shards, so a shard that is seen first proves that a missing head was lost.
        let has_shard: bool = connection.ask(cmd("EXISTS").arg(name.shard(0)))?;
        let (about, is_made): (Option<Vec<u8>>, Option<u8>) =
            connection.ask(cmd("HMGET").arg(name.head()).arg(&["about", "made"]))?;
        let Some(about) = about else {
            return if has_shard { Err(Error::RedisKeyMissing(name.head())) } else { Ok(None) };
        };
        if connection.parse::<Version>(&about)?.version > T::VERSION.into() {
            return Err(Error::NewerFormat(name.head().into()));
        }
        let about: Self = connection.parse(&about)?;
        if !(1..=MAX_SHARDS).contains(&(about.shards as u64)) {
            return Err(connection.error(format!("{} is damaged", name.head())));
        }
        if is_made.is_none() {
            about.create_shards(connection, name)?;
        }
        Ok(Some(about))
    }

    /// Makes the shards that are missing, and then marks the head as made.
    fn create_shards(&self, connection: &mut Connection, name: &Name) -> Result<()> {
        let layers = self.layers().map(|layers| layers.to_bytes()).unwrap_or_default();
        for shard in 0..self.shards {
            let key = name.shard(shard);
            let mut create = CREATE.key(&key);
            create.arg(&self.id).arg(&layers);
            let stored_id: String = connection.ask(Call::Script(create))?;
            if stored_id != self.id {
                return Err(connection.error(format!("{key} is left from an earlier {}; delete it", name.kind)));
            }
        }
        connection.ask(cmd("HSET").arg(name.head()).arg("made").arg(1))
    }

    /// Stores the present version in the head, so that earlier releases refuse the filter or job.
    pub fn upgrade(&mut self, connection: &mut Connection, name: &Name) -> Result<()> {
        if self.version == T::VERSION {
            return Ok(());
        }
        self.version = T::VERSION;
        self.write(connection, name)
    }

    pub fn is_of_earlier_version(&self) -> bool {
        self.version < T::VERSION
    }

    pub fn write(&self, connection: &mut Connection, name: &Name) -> Result<()> {
        connection.ask(cmd("HSET").arg(name.head()).arg("about").arg(json(self)))
    }

    /// Makes the filter or job, or opens the one that another program has made meanwhile.
    ///
    /// The flag is true if this call made it.
    pub fn create(self, connection: &mut Connection, name: &Name) -> Result<(Self, bool)> {
        connection.ask::<()>(cmd("HSETNX").arg(name.head()).arg("about").arg(json(&self)))?;
        let stored = Self::open(connection, name)?.ok_or_else(|| Error::RedisKeyMissing(name.head()))?;
        let is_ours = stored.id == self.id;
        Ok((stored, is_ours))
    }

    pub fn read_shards(&self, connection: &mut Connection, name: &Name) -> Result<Vec<Shard>> {
        let calls: Vec<Call> = (0..self.shards).map(|shard| cmd("HGETALL").arg(name.shard(shard)).into()).collect();
        let shards: Vec<Shard> = connection.ask_all(&calls)?;
        match shards.iter().position(|shard| shard.get("id").is_none_or(|id| id != self.id.as_bytes())) {
            Some(missing) => Err(Error::RedisKeyMissing(name.shard(missing))),
            None => Ok(shards),
        }
    }
}
