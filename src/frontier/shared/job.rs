//! A job in Redis: its names, what it was begun with, and its seeds.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use foldhash::HashSet;
use redis::{Script, cmd};
use serde::{Deserialize, Serialize};

use super::wire::COUNTER_PREFIX;
use crate::error::Result;
use crate::filter::Spec;
use crate::filter::bitmaps::{About, Name, Shard, Versioned, number};
use crate::frontier::Time;
use crate::frontier::local::Membership;
use crate::normalize::Fingerprint;
use crate::policy::SeedHosts;
use crate::remote::{Call, Connection, Server, json};
use crate::stats::{Counters, Counts};
use crate::{Dedup, Error, FilterKind, KeyRules, Scope, Seed, Settings};

/// Where a job is.
#[derive(Clone)]
pub(crate) struct Address {
    server: Server,
    name: Name,
}

impl Address {
    /// `None` if `settings` name no job.
    pub fn of(settings: &Settings) -> Result<Option<Self>> {
        match (&settings.redis, &settings.job) {
            (None, None) => Ok(None),
            (None, Some(_)) => Err(Error::setting("job", "a job is kept in Redis; name the server with --redis")),
            (Some(_), None) => Err(Error::setting("redis", "name the job too, with --job")),
            (Some(url), Some(job)) => Ok(Some(Self {
                server: Server::new(url.expose(), settings.redis_ca_cert.as_deref())?,
                name: Name::new("job", job)?,
            })),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Rules {
    pub keys: KeyRules,
    scope: Scope,
}

impl Versioned for Rules {
    /// Version 2 has provisional entries and more counters. Whatever version 1 wrote is valid in it.
    const VERSION: u32 = 2;
}

pub(super) struct Job {
    pub connection: Connection,
    pub name: Name,
    pub about: About<Rules>,
}

impl Job {
    pub fn open(address: &Address) -> Result<Self> {
        let (mut connection, name) = (Connection::open(&address.server)?, address.name.clone());
        let about = About::open(&mut connection, &name)?.ok_or_else(|| Error::NoJob(name.given.clone()))?;
        Ok(Self { connection, name, about })
    }

    /// Opens or begins the job for a worker, whose folder may be a `member` of one already.
    pub fn join(
        address: &Address,
        settings: &Settings,
        member: Option<&Membership>,
        has_seeds: bool,
        stop: Arc<AtomicBool>,
    ) -> Result<Self> {
        if settings.filter_kind == Some(FilterKind::Fixed) {
            return Err(Error::setting("fixed", "a job's filter in Redis is always scalable; leave this out"));
        }
        let name = address.name.clone();
        let other_job =
            |member: &Membership| Error::OtherJob { state: settings.state.clone(), job: member.name.clone() };
        if let Some(member) = member.filter(|member| member.name != name.given) {
            return Err(other_job(member));
        }
        let deadline = settings.max_time.map_or(Time::NEVER, |time| Time::now() + time);
        let mut connection = Connection::open(&address.server)?
            .waiting(Duration::MAX, move || stop.load(Ordering::Relaxed) || Time::now() >= deadline);
        let about = match (About::open(&mut connection, &name)?, member) {
            (Some(about), Some(member)) if about.id != member.id => return Err(other_job(member)),
            (Some(about), _) => about,
            (None, Some(_)) => return Err(Error::RedisKeyMissing(name.head())),
            (None, None) if !has_seeds => return Err(Error::NoSeeds),
            (None, None) => {
                let spec = settings.filter_spec(Spec::default());
                let rules = Rules { keys: settings.keys.clone(), scope: settings.scope };
                let about = About::new(&connection, spec, settings.dedup == Some(Dedup::Exact), rules)?;
                about.create(&mut connection, &name)?.0
            }
        };
        let job = Self { connection, name, about };
        match job.differences(settings) {
            differences if differences.is_empty() => Ok(job),
            differences => Err(Error::JobDiffers { job: job.name.given, differences }),
        }
    }

    pub fn upgrade(&mut self) -> Result<()> {
        self.about.upgrade(&mut self.connection, &self.name)
    }

    pub fn dedup(&self) -> Dedup {
        if self.about.is_exact { Dedup::Exact } else { Dedup::Bloom }
    }

    fn differences(&self, settings: &Settings) -> Vec<String> {
        let (About { spec, rules, .. }, asked) = (&self.about, settings.filter_spec(self.about.spec));
        let flags = [
            (settings.scope != rules.scope, format!("--scope {}", rules.scope.name())),
            (asked.capacity != spec.capacity, format!("--capacity {}", spec.capacity)),
            (asked.error_rate != spec.error_rate, format!("--error-rate {:e}", spec.error_rate)),
            (
                settings.dedup.is_some_and(|dedup| dedup != self.dedup()),
                format!("--dedup {}", json(&self.dedup()).trim_matches('"')),
            ),
        ];
        let flags = flags.into_iter().filter(|(differs, _)| *differs).map(|(_, flag)| format!("the job has {flag}"));
        flags.chain(settings.keys.conflicts(&rules.keys)).collect()
    }

    /// Hosts that differ only in `www.` share a partition, since their URLs may share keys.
    pub fn partition_of(&self, host: &str) -> usize {
        (Fingerprint::of(host.trim_start_matches("www.").as_bytes()).bits() % self.about.shards as u128) as usize
    }

    /// One of the keys that belong to no partition.
    pub fn key(&self, ending: &str) -> String {
        format!("{}:{ending}", self.name.head())
    }

    pub fn call(&self, script: &'static Script, partition: usize, request: &impl Serialize) -> Call {
        let mut call = script.key(self.name.shard(partition));
        call.arg(json(request));
        Call::Script(call)
    }

    pub fn damaged(&self) -> Error {
        self.connection.error(format!("the job {} has a value that is damaged", self.name.given))
    }

    pub fn partitions(&mut self) -> Result<Vec<Shard>> {
        self.about.read_shards(&mut self.connection, &self.name)
    }

    /// The seeds that make the job's scope, and how many they are. That number only grows.
    pub fn seeds(&mut self) -> Result<(SeedHosts, usize)> {
        let (key, mut seeds) = (self.key("seeds"), HashSet::<String>::default());
        while self.connection.ask::<usize>(cmd("SCARD").arg(&key))? > seeds.len() {
            let mut cursor = Some(0);
            while let Some(page) = self.connection.scan::<Vec<String>>("SSCAN", &key, &mut cursor)? {
                seeds.extend(page);
            }
        }
        let mut hosts = SeedHosts::new(self.about.rules.scope);
        seeds.iter().for_each(|seed| _ = hosts.add(seed));
        Ok((hosts, seeds.len()))
    }

    /// Stores those of `seeds` that add to `hosts`, and tells whether there were any.
    pub fn widen(&mut self, hosts: &mut SeedHosts, seeds: &[Seed]) -> Result<bool> {
        let (key, new) =
            (self.key("seeds"), seeds.iter().map(Seed::as_str).filter(|seed| hosts.add(seed)).collect::<Vec<_>>());
        new.chunks(10_000).try_for_each(|seeds| self.connection.ask::<()>(cmd("SADD").arg(&key).arg(seeds)))?;
        Ok(!new.is_empty())
    }
}

/// The sum of the partitions' counters.
pub(super) fn counters(partitions: &[Shard]) -> Counters {
    let mut counters = Counters::default();
    for (field, count) in partitions.iter().flatten() {
        let counter = field.strip_prefix(COUNTER_PREFIX).and_then(|name| serde_json::from_str(name).ok());
        counter.into_iter().for_each(|counter| counters.apply(&Counts::from([(counter, number(count))])));
    }
    counters
}
