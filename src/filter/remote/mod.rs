//! Filters on their own in Redis, which any number of programs use at once.

mod module;
mod sharded;

use std::sync::LazyLock;
use std::time::Duration;

use foldhash::HashSet;
use redis::{Script, cmd};

use self::module::Module;
use self::sharded::Sharded;
use super::{FilterInfo, FilterKind, FilterSettings};
use crate::error::Result;
use crate::remote::{Call, Connection, Server};
use crate::{Error, KeyRules};

/// How long an outage is waited out.
const PATIENCE: Duration = Duration::from_secs(60);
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

#[derive(Clone)]
pub(crate) struct Facts {
    pub info: FilterInfo,
    /// Over all keys that were ever added.
    pub expected_loss: f64,
}

trait Kind {
    fn rules(&self) -> Option<&KeyRules>;
    fn lock_key(&self) -> String;
    /// For each of `keys`, which are some: whether the filter claims it, or whether it was new.
    fn ask(&self, connection: &mut Connection, operation: Operation, keys: &[&[u8]]) -> Result<Vec<bool>>;
    fn facts(&self, connection: &mut Connection) -> Result<Facts>;
}

/// What to do about a filter that is, or is not, there.
pub(crate) enum Opening<'a> {
    Existing,
    New(&'a FilterSettings),
    Either(&'a FilterSettings),
}

/// Its keys are raw bytes, or the text of a URL's key.
pub(crate) struct RemoteFilter {
    connection: Connection,
    kind: Box<dyn Kind>,
    /// As they were when it was opened.
    pub first_facts: Facts,
}

impl RemoteFilter {
    pub fn open(server: &Server, name: &str, uses_module: bool, opening: Opening) -> Result<Self> {
        let mut connection = Connection::open(server)?.waiting(PATIENCE, || false);
        let open = |connection: &mut Connection| -> Result<Option<Box<dyn Kind>>> {
            Ok(match uses_module {
                true => Module::open(connection, name)?.map(|kind| Box::new(kind) as _),
                false => Sharded::open(connection, name)?.map(|kind| Box::new(kind) as _),
            })
        };
        let (mut kind, mut is_new) = (open(&mut connection)?, false);
        if let (None, Opening::New(settings) | Opening::Either(settings)) = (&kind, &opening) {
            is_new = if uses_module { Module::create } else { Sharded::create }(&mut connection, name, settings)?;
            kind = open(&mut connection)?;
        }
        let shown = || format!("{name} in Redis at {server}").into();
        match (kind, opening) {
            (None, _) => Err(Error::NoFilter(shown())),
            (_, Opening::New(_)) if !is_new => Err(Error::FilterExists(shown())),
            (Some(kind), _) => Ok(Self { first_facts: kind.facts(&mut connection)?, connection, kind }),
        }
    }

    /// Adds the keys of `others` to the filter `name`, which is made like the first of them if it is missing.
    pub fn merge(server: &Server, name: &str, others: &[String]) -> Result<FilterInfo> {
        let mut connection = Connection::open(server)?.waiting(PATIENCE, || false);
        let open = |connection: &mut Connection, name: &str| {
            Sharded::open(connection, name)?
                .ok_or_else(|| Error::NoFilter(format!("{name} in Redis at {server}").into()))
        };
        let sources = others.iter().map(|other| open(&mut connection, other)).collect::<Result<Vec<_>>>()?;
        if Sharded::open(&mut connection, name)?.is_none() {
            Sharded::create(&mut connection, name, &sources[0].settings())?;
        }
        let filter = open(&mut connection, name)?;
        for (source, other) in sources.iter().zip(others) {
            filter.merge(&mut connection, source).map_err(|why| why.into_error(name, other))?;
        }
        Ok(filter.facts(&mut connection)?.info)
    }

    pub fn rules(&self) -> Option<&KeyRules> {
        self.kind.rules()
    }

    pub fn facts(&mut self) -> Result<Facts> {
        self.kind.facts(&mut self.connection)
    }

    fn ask(&mut self, operation: Operation, keys: &[&[u8]]) -> Result<Vec<bool>> {
        if keys.is_empty() { Ok(Vec::new()) } else { self.kind.ask(&mut self.connection, operation, keys) }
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
        match self.first_facts.info.kind {
            FilterKind::Scalable => announce(&self.ask(Operation::Add, keys)?),
            FilterKind::Fixed => self.sift(keys, announce),
        }
    }

    /// Tells `announce` which of `keys` are new, and adds them only if it succeeds. Writers take turns at this, so
    /// that no two of them find one key new. A full filter announces the keys before the first that it refuses.
    pub fn sift<E: From<Error>>(
        &mut self,
        keys: &[&[u8]],
        announce: impl FnOnce(&[bool]) -> Result<(), E>,
    ) -> Result<(), E> {
        if keys.is_empty() {
            return announce(&[]);
        }
        let (lock, token) = (self.kind.lock_key(), uuid::Uuid::new_v4().to_string());
        while !self.connection.ask::<bool>(cmd("SET").arg(&lock).arg(&token).arg("NX").arg("PX").arg(LOCK_MILLIS))? {
            std::thread::sleep(LOCK_POLL);
        }
        let result = self.sift_locked(keys, announce);
        let mut unlock = UNLOCK.key(lock);
        unlock.arg(token);
        let unlocked = self.connection.ask::<()>(Call::Script(unlock));
        result.and(unlocked.map_err(E::from))
    }

    fn sift_locked<E: From<Error>>(
        &mut self,
        keys: &[&[u8]],
        announce: impl FnOnce(&[bool]) -> Result<(), E>,
    ) -> Result<(), E> {
        let FilterInfo { capacity, kind, .. } = self.first_facts.info;
        let room = if kind == FilterKind::Fixed { capacity.saturating_sub(self.facts()?.info.count) } else { u64::MAX };
        let (mut fresh, mut answers) = (HashSet::default(), Vec::new());
        for (&key, is_claimed) in keys.iter().zip(self.contains(keys)?) {
            let is_new = !is_claimed && !fresh.contains(key);
            if is_new && fresh.len() as u64 == room {
                break;
            }
            fresh.extend(is_new.then_some(key));
            answers.push(is_new);
        }
        announce(&answers)?;
        self.ask(Operation::Add, &fresh.into_iter().collect::<Vec<_>>())?;
        if answers.len() < keys.len() { Err(Error::FilterFull { capacity }.into()) } else { Ok(()) }
    }
}
