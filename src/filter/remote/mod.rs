//! Standalone filters in Redis, which any number of programs can use at once.

mod module;
mod sharded;

use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use foldhash::HashSet;
use redis::{Script, cmd};

use self::module::ModuleFilter;
use self::sharded::BitmapFilter;
use super::{FilterInfo, FilterKind, FilterStatus, OpenMode};
use crate::error::Result;
use crate::remote::{Call, Connection, Server};
use crate::{Error, KeyRules};

/// How long an outage is waited out.
const MAX_OUTAGE: Duration = Duration::from_secs(60);
/// A writer that has held the lock for this long is taken for dead.
const LOCK_MILLIS: u64 = 10_000;
const LOCK_POLL: Duration = Duration::from_millis(2);

static UNLOCK: LazyLock<Script> =
    LazyLock::new(|| Script::new("if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end"));

#[derive(Clone, Copy, PartialEq)]
enum Operation {
    Test,
    Add,
}

/// A way to keep a filter in Redis: in plain bitmaps, or with the RedisBloom module.
trait RedisBackend {
    fn rules(&self) -> Option<&KeyRules>;
    fn lock_key(&self) -> String;
    /// For each key, whether it may be present (`Test`) or was new (`Add`). `keys` must not be empty.
    fn ask(&self, connection: &mut Connection, operation: Operation, keys: &[&[u8]]) -> Result<Vec<bool>>;
    fn status(&self, connection: &mut Connection) -> Result<FilterStatus>;
}

/// A filter in Redis. Its keys are raw bytes, or the text of a URL's key.
pub(crate) struct RemoteFilter {
    connection: Connection,
    backend: Box<dyn RedisBackend>,
    pub status_at_open: FilterStatus,
}

/// Opens the filter `name`, if it exists.
fn open_backend(connection: &mut Connection, name: &str, uses_module: bool) -> Result<Option<Box<dyn RedisBackend>>> {
    if uses_module {
        let Some(filter) = ModuleFilter::open(connection, name)? else { return Ok(None) };
        Ok(Some(Box::new(filter)))
    } else {
        let Some(filter) = BitmapFilter::open(connection, name)? else { return Ok(None) };
        Ok(Some(Box::new(filter)))
    }
}

/// What an error shows in place of a file's path.
fn location(server: &Server, name: &str) -> PathBuf {
    format!("{name} in Redis at {server}").into()
}

impl RemoteFilter {
    pub fn open(server: &Server, name: &str, uses_module: bool, mode: OpenMode) -> Result<Self> {
        let mut connection = Connection::open(server)?.waiting(MAX_OUTAGE, || false);
        let mut backend = open_backend(&mut connection, name, uses_module)?;
        let mut is_new = false;
        if backend.is_none()
            && let OpenMode::New(settings) | OpenMode::ExistingOrNew(settings) = mode
        {
            is_new = if uses_module {
                ModuleFilter::create(&mut connection, name, settings)?
            } else {
                BitmapFilter::create(&mut connection, name, settings)?
            };
            backend = open_backend(&mut connection, name, uses_module)?;
        }
        let Some(backend) = backend else { return Err(Error::NoFilter(location(server, name))) };
        if matches!(mode, OpenMode::New(_)) && !is_new {
            return Err(Error::FilterExists(location(server, name)));
        }
        let status_at_open = backend.status(&mut connection)?;
        Ok(Self { connection, backend, status_at_open })
    }

    /// Adds the keys of `others` to the filter `name`, which is made like the first of them if it is missing.
    pub fn merge(server: &Server, name: &str, others: &[String]) -> Result<FilterInfo> {
        let mut connection = Connection::open(server)?.waiting(MAX_OUTAGE, || false);
        let open = |connection: &mut Connection, name: &str| {
            BitmapFilter::open(connection, name)?.ok_or_else(|| Error::NoFilter(location(server, name)))
        };
        let sources = others.iter().map(|other| open(&mut connection, other)).collect::<Result<Vec<_>>>()?;
        if BitmapFilter::open(&mut connection, name)?.is_none() {
            BitmapFilter::create(&mut connection, name, &sources[0].settings())?;
        }
        let filter = open(&mut connection, name)?;
        for (source, other) in sources.iter().zip(others) {
            filter.merge(&mut connection, source).map_err(|why| why.into_error(name, other))?;
        }
        Ok(filter.status(&mut connection)?.info)
    }

    pub fn rules(&self) -> Option<&KeyRules> {
        self.backend.rules()
    }

    pub fn status(&mut self) -> Result<FilterStatus> {
        self.backend.status(&mut self.connection)
    }

    fn ask(&mut self, operation: Operation, keys: &[&[u8]]) -> Result<Vec<bool>> {
        if keys.is_empty() { Ok(Vec::new()) } else { self.backend.ask(&mut self.connection, operation, keys) }
    }

    pub fn contains(&mut self, keys: &[&[u8]]) -> Result<Vec<bool>> {
        self.ask(Operation::Test, keys)
    }

    /// Adds `keys`, and tells `announce` which were new.
    pub fn add<E: From<Error>>(
        &mut self,
        keys: &[&[u8]],
        announce: impl FnOnce(&[bool]) -> Result<(), E>,
    ) -> Result<(), E> {
        match self.status_at_open.info.kind {
            FilterKind::Scalable => announce(&self.ask(Operation::Add, keys)?),
            FilterKind::Fixed => self.announce_then_add(keys, announce),
        }
    }

    /// Tells `announce` which of `keys` are new, and adds them only if it succeeds. Writers take turns at this, so
    /// that no two of them find one key new. A full filter announces the keys before the first that it refuses.
    pub fn announce_then_add<E: From<Error>>(
        &mut self,
        keys: &[&[u8]],
        announce: impl FnOnce(&[bool]) -> Result<(), E>,
    ) -> Result<(), E> {
        if keys.is_empty() {
            return announce(&[]);
        }
        let lock = self.backend.lock_key();
        let token = uuid::Uuid::new_v4().to_string();
        while !self.connection.ask::<bool>(cmd("SET").arg(&lock).arg(&token).arg("NX").arg("PX").arg(LOCK_MILLIS))? {
            std::thread::sleep(LOCK_POLL);
        }
        let result = self.announce_then_add_locked(keys, announce);
        let mut unlock = UNLOCK.key(lock);
        unlock.arg(token);
        let unlocked = self.connection.ask::<()>(Call::Script(unlock));
        result?;
        unlocked?;
        Ok(())
    }

    fn announce_then_add_locked<E: From<Error>>(
        &mut self,
        keys: &[&[u8]],
        announce: impl FnOnce(&[bool]) -> Result<(), E>,
    ) -> Result<(), E> {
        let FilterInfo { capacity, kind, .. } = self.status_at_open.info;
        let room = match kind {
            FilterKind::Fixed => capacity.saturating_sub(self.status()?.info.count),
            FilterKind::Scalable => u64::MAX,
        };
        let mut new_keys = HashSet::default();
        let mut answers = Vec::new();
        for (&key, is_present) in keys.iter().zip(self.contains(keys)?) {
            let is_new = !is_present && !new_keys.contains(key);
            if is_new {
                if new_keys.len() as u64 == room {
                    break;
                }
                new_keys.insert(key);
            }
            answers.push(is_new);
        }
        announce(&answers)?;
        let new_keys: Vec<_> = new_keys.into_iter().collect();
        self.ask(Operation::Add, &new_keys)?;
        if answers.len() < keys.len() {
            return Err(Error::FilterFull { capacity }.into());
        }
        Ok(())
    }
}
