//! A crawl's state in Redis, for any number of workers.
//!
//! Hosts hash to partitions, and every step on a partition is one script. A URL stays in Redis until it is
//! acknowledged, which comes after its links are admitted and its record is on the worker's disk. So a worker may die
//! between any two steps, and only repeats follow. A host has one owner, under a lease on the server's clock, and its
//! pace passes from owner to owner. `docs/distributed.md` has the argument in full.

mod admit;
mod adoption;
mod apply;
mod bands;
mod catalog;
mod entry;
mod exchange;
mod job;
mod job_stats;
mod lists;
mod ownership;
mod partitions;
mod queues;
mod rekey;
mod rules;
mod store;
mod view;
mod wire;
mod worker_journal;

use std::time::Duration;

pub(super) use catalog::JobCatalog;
use humantime::format_duration;
pub(crate) use job::JobAddress;
pub(super) use view::JobView;

use self::admit::Admission;
use self::exchange::Round;
use self::job::Job;
use self::job_stats::JobStats;
use self::partitions::Partitions;
use self::queues::WorkerQueues;
use self::worker_journal::{Membership, WorkerJournal};
use super::Opening;
use super::fence::{Fence, Moment};
use super::repeats::Repeats;
use super::sink::Sink;
use crate::error::Result;
use crate::policy::SeedHosts;
use crate::{Error, Refresh, Settings};

pub(super) struct RedisStore {
    job: Job,
    worker: Worker,
    partitions: Partitions,
    queues: WorkerQueues,
    seeds: KnownSeeds,
    /// Those sent since the last turn.
    unconfirmed_admissions: Vec<Admission>,
    repeats: Repeats,
    /// How often the server had come back when `repeats` was last known to hold only keys that it has.
    server_returns: u64,
    stats: JobStats,
    /// The hosts whose rules are to be read. `None` until all have been read once.
    unread_rules: Option<Vec<String>>,
    journal: WorkerJournal,
}

/// This worker's lease, and those of its settings that Redis is told.
struct Worker {
    /// It changes with each lease.
    number: Option<u64>,
    fence: Fence,
    lease: Duration,
    /// The settings that the workers at one time must share, as flags.
    shared_rules: String,
    /// False until the run has started.
    takes_hosts: bool,
    delay: Duration,
    /// The most that any host has.
    per_host: usize,
    concurrency: usize,
}

#[derive(Default)]
struct KnownSeeds {
    /// How many of the job's seeds have been read.
    count: usize,
    /// What they make, until the core has taken it.
    new: Option<SeedHosts>,
}

/// A worker that has joined its job.
pub(super) struct Joined {
    pub store: RedisStore,
    /// Those of all workers.
    pub seeds: SeedHosts,
    pub own_seeds: SeedHosts,
    /// Whether it has changed the key rules.
    pub has_rekeyed: bool,
}

/// `generation` is that of the key rules which the worker will have.
fn shared_rules(settings: &Settings, generation: u32) -> String {
    let lists = [
        ("include", &settings.include),
        ("exclude", &settings.exclude),
        ("prefer", &settings.prefer),
        ("defer", &settings.defer),
    ];
    let mut flags = vec![format!("--scope {}", settings.scope.name())];
    for (flag, patterns) in lists {
        flags.extend(patterns.iter().map(|pattern| format!("--{flag} '{pattern}'")));
    }
    flags.extend(settings.max_depth.map(|depth| format!("--max-depth {depth}")));
    match settings.refresh {
        Refresh::Off => {}
        Refresh::After(age) => flags.push(format!("--refresh {}", format_duration(age))),
        Refresh::Auto => {
            let (shortest, longest) = (format_duration(settings.refresh_min), format_duration(settings.refresh_max));
            flags.push(format!("--refresh auto --refresh-min {shortest} --refresh-max {longest}"));
        }
    }
    flags.sort();
    if flags.len() == 1 {
        flags.push("and no --include, --exclude, --max-depth, --prefer, --defer or --refresh".into());
    }
    let flags = flags.join(" ");
    if generation == 0 { flags } else { format!("{flags}, and the key rules of --rekey number {generation}") }
}

impl Worker {
    fn new(settings: &Settings, number: Option<u64>, generation: u32) -> Self {
        let per_host = settings.hosts.values().filter_map(|table| table.per_host).fold(settings.per_host, u32::max);
        Self {
            number,
            fence: Fence::until(Moment::now()),
            lease: settings.lease,
            shared_rules: shared_rules(settings, generation),
            takes_hosts: false,
            delay: settings.delay,
            per_host: per_host as usize,
            concurrency: settings.concurrency as usize,
        }
    }

    /// The server counts the lease from when a turn reaches it, which is later. A tenth is for requests on their way.
    fn deadline(&self, sent: Moment) -> Moment {
        sent.plus(self.lease.mul_f64(0.9))
    }
}

impl RedisStore {
    /// Joins the job, or makes it.
    pub fn join(address: &JobAddress, settings: &Settings, opening: &Opening, sink: &mut dyn Sink) -> Result<Joined> {
        let may_begin = opening.may_begin;
        let membership = Membership::read(&settings.state)?;
        let mut job = Job::join(address, settings, membership.as_ref(), may_begin, opening.stop.clone())?;
        job.check_settings(settings)?;
        if job::counters(&job.partitions()?).is_of_catalog() {
            return Err(Error::IsACatalog);
        }
        let (journal, own_seeds) = WorkerJournal::open(settings, &job.about.rules.keys.current, sink)?;
        // Read again, now that the folder is locked.
        let last_worker = Membership::read(&settings.state)?.map(|member| member.worker);
        let keys = &job.about.rules.keys;
        let has_rekeyed = !settings.keys.conflicts(&keys.current).is_empty();
        let mut store = Self {
            worker: Worker::new(settings, last_worker, keys.generation() + u32::from(has_rekeyed)),
            unread_rules: None,
            partitions: Partitions::new(job.about.shards),
            queues: WorkerQueues::default(),
            seeds: KnownSeeds::default(),
            unconfirmed_admissions: Vec::new(),
            repeats: Repeats::default(),
            server_returns: 0,
            stats: JobStats::default(),
            job,
            journal,
        };
        match store.begin(settings, may_begin, has_rekeyed) {
            Ok(seeds) => Ok(Joined { store, seeds, own_seeds, has_rekeyed }),
            Err(error @ (Error::JobDiffers { .. } | Error::NoSeeds)) => {
                store.exchange(Round::Leave)?;
                Err(error)
            }
            Err(error) => Err(error),
        }
    }

    fn begin(&mut self, settings: &Settings, may_begin: bool, has_rekeyed: bool) -> Result<SeedHosts> {
        self.become_new_worker(true)?;
        // A worker that joins meanwhile finds the old version too, and does the same.
        if self.job.about.is_of_earlier_version() {
            for partition in 0..self.job.about.shards {
                self.job.upgrade_adopted_pages(partition)?;
                self.renew_if_due()?;
            }
        }
        self.job.upgrade()?;
        // Workers with other key rules or another scope cannot run together, so having joined, this one is the first with its own.
        self.job.check_key_rules()?;
        if has_rekeyed {
            self.job.rekey(settings.keys.clone())?;
        }
        let has_new_scope = self.job.about.rules.scope != settings.scope;
        if has_new_scope {
            self.job.set_scope(settings.scope)?;
        }
        if has_new_scope || self.seeds.new.is_none() {
            self.read_seeds()?;
        }
        self.stats.read_counters(&mut self.job)?;
        if self.seeds.count == 0 && self.stats.counters.admitted() == 0 && !may_begin {
            return Err(Error::NoSeeds);
        }
        self.stats.begin(&mut self.job, settings, self.partitions.server_time, self.partitions.workers() == 1)?;
        Ok(self.seeds.new.take().expect("the seeds have been read"))
    }

    fn read_seeds(&mut self) -> Result<()> {
        let (hosts, count) = self.job.seeds()?;
        self.seeds = KnownSeeds { count, new: Some(hosts) };
        Ok(())
    }
}
