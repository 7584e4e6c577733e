//! A job in Redis: its names, what it was begun with, and its seeds.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use foldhash::HashSet;
use redis::{Script, cmd};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::wire::CONTAINS;
use super::wire::COUNTER_PREFIX;
use super::worker_journal::Membership;
use crate::error::Result;
use crate::filter::Spec;
use crate::filter::bitmaps::{About, Name, Shard, Versioned, number, push_key};
use crate::frontier::entry::queue_name;
use crate::frontier::time::Time;
use crate::normalize::{Fingerprint, KeyHistory};
use crate::policy::SeedHosts;
use crate::remote::{Call, Connection, Server, json};
use crate::stats::{Counters, Counts};
use crate::{Dedup, Error, FilterKind, Scope, Secret, Settings};

/// The ending of the key that has the patterns by which the pending URLs are sorted.
pub(super) const ORDER: &str = "order";

/// Where a job is.
#[derive(Clone)]
pub(crate) struct JobAddress {
    server: Server,
    name: Name,
}

impl JobAddress {
    pub fn new(url: &Secret, ca_cert: Option<&Path>, job: &str) -> Result<Self> {
        Ok(Self { server: Server::new(url.expose(), ca_cert)?, name: Name::new("job", job)? })
    }

    pub fn job_name(&self) -> &str {
        &self.name.given
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Rules {
    #[serde(flatten)]
    pub keys: KeyHistory,
    pub scope: Scope,
}

impl Versioned for Rules {
    /// Each version has added keys and counters. Whatever an earlier one wrote is valid in it.
    const VERSION: u32 = 3;
}

pub(super) struct Job {
    pub connection: Connection,
    pub name: Name,
    pub about: About<Rules>,
}

impl Job {
    pub fn open(address: &JobAddress) -> Result<Self> {
        let mut connection = Connection::open(&address.server)?;
        let name = address.name.clone();
        let about = About::open(&mut connection, &name)?.ok_or_else(|| Error::NoJob(name.given.clone()))?;
        Ok(Self { connection, name, about })
    }

    /// Opens or begins the job for a worker, whose folder may be a `member` of one already.
    pub fn join(
        address: &JobAddress,
        settings: &Settings,
        member: Option<&Membership>,
        may_begin: bool,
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
            (None, None) if !may_begin => return Err(Error::NoSeeds),
            (None, None) => {
                let spec = settings.filter_spec(Spec::default());
                let rules = Rules { keys: KeyHistory::new(settings.keys.clone()), scope: settings.scope };
                let about = About::new(&connection, spec, settings.dedup == Some(Dedup::Exact), rules)?;
                about.create(&mut connection, &name)?.0
            }
        };
        Ok(Self { connection, name, about })
    }

    /// Fails unless a worker with these `settings` can take part.
    pub fn check_settings(&self, settings: &Settings) -> Result<()> {
        match self.differences(settings) {
            differences if differences.is_empty() => Ok(()),
            differences => Err(Error::JobDiffers { job: self.name.given.clone(), differences }),
        }
    }

    /// Whether the filter has `mark`, which is one of `url`.
    pub fn filter_claims(&mut self, url: &str, mark: Fingerprint) -> Result<bool> {
        #[derive(Serialize)]
        struct ContainsRequest<'a> {
            job: &'a str,
        }
        let mut blob = Vec::new();
        push_key(&mut blob, self.about.rules.keys.in_filter(mark));
        let mut call = CONTAINS.key(self.name.shard(self.partition_of(queue_name(url))));
        call.arg(json(&ContainsRequest { job: &self.about.id })).arg(blob);
        self.connection.ask(Call::Script(call))
    }

    pub fn upgrade(&mut self) -> Result<()> {
        self.about.upgrade(&mut self.connection, &self.name)
    }

    /// Call it only once all running workers are known to have this scope.
    pub fn set_scope(&mut self, scope: Scope) -> Result<()> {
        self.about.rules.scope = scope;
        self.about.write(&mut self.connection, &self.name)
    }

    pub fn dedup(&self) -> Dedup {
        if self.about.is_exact { Dedup::Exact } else { Dedup::Bloom }
    }

    fn differences(&self, settings: &Settings) -> Vec<String> {
        let About { spec, rules, .. } = &self.about;
        let asked = settings.filter_spec(*spec);
        let mut flags = Vec::new();
        if asked.capacity != spec.capacity {
            flags.push(format!("--capacity {}", spec.capacity));
        }
        if asked.error_rate != spec.error_rate {
            flags.push(format!("--error-rate {:e}", spec.error_rate));
        }
        if settings.dedup.is_some_and(|dedup| dedup != self.dedup()) {
            flags.push(format!("--dedup {}", if self.about.is_exact { "exact" } else { "bloom" }));
        }
        let mut differences: Vec<_> = flags.iter().map(|flag| format!("the job has {flag}")).collect();
        let conflicts = settings.keys.conflicts_with_hint(&rules.keys.current);
        if !conflicts.is_empty() && !settings.rekey {
            differences.push(format!(
                "{} (to apply new key rules to the job, add --rekey to the command)",
                conflicts.join(", ")
            ));
        }
        differences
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

    /// In milliseconds since 1970.
    pub fn server_time(&mut self) -> Result<u64> {
        let (seconds, micros): (u64, u64) = self.connection.ask(&mut cmd("TIME"))?;
        Ok(seconds * 1000 + micros / 1000)
    }

    /// The sorted set of a partition's workers, by the server's time until which they count as running.
    pub fn workers_key(&self, partition: usize) -> String {
        self.name.shard(partition) + ":workers"
    }

    pub fn is_running(&mut self) -> Result<bool> {
        let now = self.server_time()?;
        for partition in 0..self.about.shards {
            if self.connection.ask::<u64>(cmd("ZCOUNT").arg(self.workers_key(partition)).arg(now).arg("+inf"))? > 0 {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The value of the key with this `ending`, if there is one.
    pub fn read_json<T: DeserializeOwned>(&mut self, ending: &str) -> Result<Option<T>> {
        let text: Option<Vec<u8>> = self.connection.ask(cmd("GET").arg(self.key(ending)))?;
        text.map(|text| self.connection.parse(&text)).transpose()
    }

    pub fn write_json(&mut self, ending: &str, value: &impl Serialize) -> Result<()> {
        self.connection.ask(cmd("SET").arg(self.key(ending)).arg(json(value)))
    }

    /// The seeds that make the job's scope.
    pub fn seed_urls(&mut self) -> Result<HashSet<String>> {
        let key = self.key("seeds");
        let mut seeds = HashSet::<String>::default();
        while self.connection.ask::<usize>(cmd("SCARD").arg(&key))? > seeds.len() {
            let mut cursor = Some(0);
            while let Some(page) = self.connection.scan::<Vec<String>>("SSCAN", &key, &mut cursor)? {
                seeds.extend(page);
            }
        }
        Ok(seeds)
    }

    /// The scope of those, and how many they are. That number only grows.
    pub fn seeds(&mut self) -> Result<(SeedHosts, usize)> {
        let seeds = self.seed_urls()?;
        let hosts = SeedHosts::new(self.about.rules.scope);
        for seed in &seeds {
            hosts.add(seed);
        }
        Ok((hosts, seeds.len()))
    }
}

/// The sum of the partitions' counters.
pub(super) fn counters(partitions: &[Shard]) -> Counters {
    let mut counters = Counters::default();
    for (field, count) in partitions.iter().flatten() {
        if let Some(name) = field.strip_prefix(COUNTER_PREFIX)
            && let Ok(counter) = serde_json::from_str(name)
        {
            counters.apply(&Counts::from([(counter, number(count))]));
        }
    }
    counters
}
