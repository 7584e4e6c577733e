//! What the report, the stats and the metrics show of a crawl.

use std::cmp::Reverse;
use std::time::Duration;

use serde::Serialize;
use serde_json::Value;

use crate::Stats;
use crate::error::Result;
use crate::frontier::view::{FilterRate, SHOWN};
use crate::frontier::{Location, QueueFacts, Time};
use crate::stats::{Sample, ratio};

const CHART_POINTS: u32 = 72;
const HOSTS_SHOWN: usize = 15;

#[derive(Clone, Serialize)]
pub(crate) struct HostRow {
    pub host: String,
    /// With a record.
    pub pages: u64,
    pub pending: u64,
    /// Of the links on its pages.
    pub hit_rate: f64,
    /// Pages that failed or are not there.
    pub errors: u64,
}

#[derive(Clone, Copy)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
pub(crate) enum HostOrder {
    Pages,
    Pending,
    HitRate,
    Errors,
}

pub(crate) struct Overview {
    pub stats: Stats,
    pub hosts: Vec<HostRow>,
    pub host_count: usize,
    pub samples: Vec<Sample>,
    pub restarts: Vec<Duration>,
    pub runs: u64,
    /// For each sample, the filter's false-positive rate and its bound.
    pub error_rates: Vec<Option<FilterRate>>,
    pub last_time: Time,
    /// Records, as in `pages.jsonl`.
    pub first_page: Option<Value>,
    pub latest_pages: Vec<Value>,
    pub latest_dead: Vec<Value>,
}

/// The first `most` of `hosts` in `order`.
pub(crate) fn top_hosts(mut hosts: Vec<(Box<str>, QueueFacts)>, order: HostOrder, most: usize) -> Vec<HostRow> {
    let rank = |facts: &QueueFacts| match order {
        HostOrder::Pages => facts.finished,
        HostOrder::Pending => facts.pending,
        HostOrder::HitRate => ratio(facts.duplicate, facts.checked).to_bits(),
        HostOrder::Errors => facts.dead,
    };
    hosts.sort_unstable_by(|(name, facts), (other_name, other)| {
        (Reverse(rank(facts)), name).cmp(&(Reverse(rank(other)), other_name))
    });
    let row = |(name, facts): (Box<str>, QueueFacts)| HostRow {
        host: name.into(),
        pages: facts.finished,
        pending: facts.pending,
        hit_rate: ratio(facts.duplicate, facts.checked),
        errors: facts.dead,
    };
    hosts.into_iter().take(most).map(row).collect()
}

/// The pages of `records`, the one that was fetched last first.
fn latest_first<'a>(records: impl Iterator<Item = &'a Vec<u8>>) -> Vec<Value> {
    let mut pages: Vec<Value> = records.filter_map(|record| serde_json::from_slice(record).ok()).collect();
    pages.sort_by(|one, other| other["fetched_at"].as_str().cmp(&one["fetched_at"].as_str()));
    pages
}

impl Overview {
    pub fn read(location: &Location) -> Result<Self> {
        let mut view = location.view()?;
        let hosts = view.queues()?;
        let (timeline, last_time) = view.timeline()?;
        let samples = timeline.spread(view.counters(), CHART_POINTS);
        let highlights = view.highlights()?;
        let mut latest_pages = latest_first(highlights.iter().flat_map(|run| &run.latest_pages));
        let mut latest_dead = latest_first(highlights.iter().flat_map(|run| &run.latest_dead));
        latest_pages.truncate(SHOWN);
        latest_dead.truncate(SHOWN);
        Ok(Self {
            stats: view.stats()?,
            host_count: hosts.len(),
            hosts: top_hosts(hosts, HostOrder::Pages, HOSTS_SHOWN),
            error_rates: samples.iter().map(|sample| view.filter_rate(sample.at, sample.held)).collect(),
            samples,
            restarts: timeline.restarts,
            runs: timeline.runs,
            last_time,
            first_page: latest_first(highlights.iter().flat_map(|run| &run.first_page)).pop(),
            latest_pages,
            latest_dead,
        })
    }
}
