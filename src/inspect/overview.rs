//! What the report shows of a crawl.

use std::time::Duration;

use serde_json::Value;

use super::figures::shell_word;
use super::hosts::{HostOrder, HostRow, Hosts};
use super::refresh_run::RefreshRun;
use super::seeds::{self, Fate, SeedRow};
use super::troubles::{Cause, DeadPage, dead_pages_of};
use crate::error::Result;
use crate::frontier::view::{FilterRate, SHOWN, View, VisitError, VisitResult};
use crate::frontier::{Location, Time};
use crate::stats::{Counter, Sample};
use crate::{Settings, Stats};

const CHART_POINTS: u32 = 72;
const HOSTS_SHOWN: usize = 10;
const SEEDS_SHOWN: usize = 20;
/// Naming seeds and each host's dead pages takes passes over the whole crawl. For a larger one, commands stand in.
const MAX_URLS_TO_SEARCH: u64 = 250_000;

/// The seeds that have been tried, and have given no page.
#[derive(Default)]
pub(crate) struct FruitlessSeeds {
    pub rows: Vec<SeedRow>,
    pub all: u64,
    /// Whether no other seed has given one.
    pub are_all: bool,
}

/// What only a pass over the crawl can tell.
#[derive(Default)]
pub(crate) struct Names {
    pub fruitless_seeds: FruitlessSeeds,
    /// For each of the worst hosts.
    pub dead_pages: Vec<Vec<DeadPage>>,
    pub refresh_run: Option<RefreshRun>,
}

impl Names {
    fn read(&mut self, view: &mut dyn View, stats: &Stats, worst_hosts: &[HostRow]) -> VisitResult {
        let counters = view.counters();
        if counters.is_of_catalog() {
            return Ok(());
        }
        let setbacks = [Counter::Fetched, Counter::Failed, Counter::Blocked, Counter::SetAside, Counter::Outages];
        let has_tried_seeds = setbacks.into_iter().any(|counter| counters.get(counter) > 0);
        let reached = counters.get(Counter::SeedsReached);
        let is_small = counters.admitted() <= MAX_URLS_TO_SEARCH;
        let fruitless = &mut self.fruitless_seeds;
        fruitless.are_all = has_tried_seeds && reached == 0 && stats.pages.fetched <= stats.redirects.new;
        if is_small && (reached < stats.seeds.new || stats.redirects.found > 0) {
            let mut has_fruit = false;
            seeds::visit(view, |seed| {
                has_fruit |= seed.fate == Fate::Fetched;
                if !matches!(seed.fate, Fate::Fetched | Fate::Pending) {
                    fruitless.all += 1;
                    fruitless.rows.extend(Some(seed).filter(|_| fruitless.all <= SEEDS_SHOWN as u64));
                }
                Ok(())
            })?;
            fruitless.are_all = !has_fruit && fruitless.all > 0;
        }
        if is_small && worst_hosts.iter().any(|host| host.dead_pages > 0) {
            self.dead_pages = dead_pages_of(view, &Vec::from_iter(worst_hosts.iter().map(|it| it.host.as_str())))?;
        }
        self.refresh_run = RefreshRun::read(view)?;
        Ok(())
    }
}

/// The first few of `all` hosts of some kind.
pub(crate) struct SomeHosts {
    pub rows: Vec<HostRow>,
    pub all: usize,
}

pub(crate) struct Overview {
    pub stats: Stats,
    pub is_running: bool,
    /// What a command needs in order to find this crawl. Each flag has a space before it.
    pub flags: String,
    pub busiest_hosts: SomeHosts,
    pub worst_hosts: SomeHosts,
    pub hosts_down: usize,
    /// Those of them that have given pages before.
    pub turning_away: Vec<HostRow>,
    pub causes: Vec<Cause>,
    pub names: Names,
    pub is_of_job: bool,
    pub samples: Vec<Sample>,
    pub restarts: Vec<Duration>,
    pub runs: u64,
    /// For each sample, the filter's false-positive rate and its bound.
    pub error_rates: Vec<Option<FilterRate>>,
    pub last_time: Time,
    /// Records, as in `pages.jsonl`.
    pub first_page: Option<Value>,
    pub latest_pages: Vec<Value>,
}

/// The pages of `records`, the one that was fetched last first.
fn latest_first<'a>(records: impl Iterator<Item = &'a Vec<u8>>) -> Vec<Value> {
    let mut pages: Vec<Value> = records.filter_map(|record| serde_json::from_slice(record).ok()).collect();
    pages.sort_by(|one, other| other["fetched_at"].as_str().cmp(&one["fetched_at"].as_str()));
    pages
}

/// The flags that name `location`. A server's URL may hold a password, so a word stands in for it.
pub(crate) fn flags_for(location: &Location) -> String {
    match location {
        Location::Folder(state) if *state == Settings::default().state => String::new(),
        Location::Folder(state) => format!(" --state {}", shell_word(&state.to_string_lossy())),
        #[cfg(feature = "redis")]
        Location::Job { address, .. } => format!(" --redis URL --job {}", address.job_name()),
    }
}

impl Overview {
    pub fn read(location: &Location) -> Result<Self> {
        let mut view = location.view()?;
        let stats = view.stats()?;
        let hosts = Hosts::read(&mut *view)?;
        let mut worst = hosts.top(HostOrder::Errors, HOSTS_SHOWN);
        worst.retain(|host| host.errors > 0);
        let mut names = Names::default();
        names.read(&mut *view, &stats, &worst).or_else(VisitError::into_read_error)?;
        let (timeline, last_time) = view.timeline()?;
        let samples = timeline.spread(view.counters(), CHART_POINTS);
        let highlights = view.highlights()?;
        let mut latest_pages = latest_first(highlights.iter().flat_map(|run| &run.latest_pages));
        latest_pages.truncate(SHOWN);
        Ok(Self {
            is_running: view.is_running()?,
            flags: flags_for(location),
            busiest_hosts: SomeHosts { rows: hosts.top(HostOrder::Pages, HOSTS_SHOWN), all: hosts.count() },
            worst_hosts: SomeHosts { rows: worst, all: hosts.count_with_errors() },
            hosts_down: hosts.count_down(),
            turning_away: hosts.turning_away(),
            causes: Cause::with_examples(&mut *view, &stats)?,
            names,
            is_of_job: !view.knows_every_url(),
            stats,
            error_rates: samples.iter().map(|sample| view.filter_rate(sample.at, sample.held)).collect(),
            samples,
            restarts: timeline.restarts,
            runs: timeline.runs,
            last_time,
            first_page: latest_first(highlights.iter().flat_map(|run| &run.first_page)).pop(),
            latest_pages,
        })
    }

    pub fn dead_pages(&self) -> u64 {
        self.causes.iter().map(|cause| cause.pages).sum()
    }

    /// The time spent crawling, over all runs.
    pub fn elapsed(&self) -> Duration {
        self.samples.last().map_or(Duration::ZERO, |sample| sample.at)
    }
}
