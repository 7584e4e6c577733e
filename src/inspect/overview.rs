//! What the report, the stats and the metrics show of a crawl.

use std::cmp::Reverse;
use std::path::PathBuf;
use std::time::Duration;

use serde::Serialize;
use serde_json::Value;

use crate::error::Result;
use crate::filter::Layout;
use crate::frontier::local::View;
use crate::frontier::local::frame::{Event, Head};
use crate::frontier::shared::{Address, JobView};
use crate::frontier::{HostFacts, Time};
use crate::stats::{Sample, ratio};
use crate::{Settings, Stats};

const CHART_POINTS: u32 = 72;
const HOSTS_SHOWN: usize = 15;

/// Where a crawl is.
#[derive(Clone)]
pub(crate) enum Source {
    Folder(PathBuf),
    Job(Box<Address>),
}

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

#[derive(Clone, Copy, clap::ValueEnum)]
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
    pub error_rates: Vec<Option<[f64; 2]>>,
    pub last_time: Time,
    /// Records, as in `pages.jsonl`.
    pub first_page: Option<Value>,
    pub latest_pages: Vec<Value>,
    pub latest_dead: Vec<Value>,
}

/// The first `most` of `hosts` in `order`.
fn top_hosts(mut hosts: Vec<(Box<str>, HostFacts)>, order: HostOrder, most: usize) -> Vec<HostRow> {
    let rank = |facts: &HostFacts| match order {
        HostOrder::Pages => facts.finished,
        HostOrder::Pending => facts.pending,
        HostOrder::HitRate => ratio(facts.duplicate, facts.checked).to_bits(),
        HostOrder::Errors => facts.dead,
    };
    hosts.sort_unstable_by(|(name, facts), (other_name, other)| {
        (Reverse(rank(facts)), name).cmp(&(Reverse(rank(other)), other_name))
    });
    let row = |(name, facts): (Box<str>, HostFacts)| HostRow {
        host: name.into(),
        pages: facts.finished,
        pending: facts.pending,
        hit_rate: ratio(facts.duplicate, facts.checked),
        errors: facts.dead,
    };
    hosts.into_iter().take(most).map(row).collect()
}

impl Source {
    pub fn of(settings: &Settings) -> Result<Self> {
        Ok(Address::of(settings)?
            .map_or_else(|| Self::Folder(settings.state.clone()), |address| Self::Job(address.into())))
    }

    pub fn stats(&self) -> Result<Stats> {
        match self {
            Self::Folder(state) => Stats::read(state),
            Self::Job(address) => JobView::open(address)?.stats(),
        }
    }

    /// The first `most` hosts in `order`, and how many there are.
    pub fn hosts(&self, order: HostOrder, most: usize) -> Result<(Vec<HostRow>, usize)> {
        let hosts = match self {
            Self::Folder(state) => View::open(state)?.hosts()?,
            Self::Job(address) => JobView::open(address)?.hosts()?,
        };
        let count = hosts.len();
        Ok((top_hosts(hosts, order, most), count))
    }

    pub fn overview(&self) -> Result<Overview> {
        match self {
            Self::Folder(state) => Overview::of_folder(&View::open(state)?),
            Self::Job(address) => Overview::of_job(&mut JobView::open(address)?),
        }
    }
}

impl Overview {
    fn of_job(view: &mut JobView) -> Result<Self> {
        let (stats, hosts, (timeline, last_time)) = (view.stats()?, view.hosts()?, view.timeline()?);
        let (samples, [mut first, latest_pages, latest_dead]) =
            (timeline.spread(&view.counters, CHART_POINTS), view.highlights());
        Ok(Self {
            host_count: hosts.len(),
            hosts: top_hosts(hosts, HostOrder::Pages, HOSTS_SHOWN),
            error_rates: samples
                .iter()
                .map(|sample| Some([view.error_rate_at(sample.held), stats.filter.error_rate]))
                .collect(),
            stats,
            samples,
            restarts: timeline.restarts,
            runs: timeline.runs,
            last_time,
            first_page: first.pop(),
            latest_pages,
            latest_dead,
        })
    }

    fn of_folder(view: &View) -> Result<Self> {
        let (ledger, hosts, mut reader) = (&view.ledger, view.hosts()?, view.reader()?);
        let mut records = |positions: Vec<u64>| -> Result<Vec<Value>> {
            let mut records = Vec::new();
            for position in positions {
                if let Event::Page { line, .. } = reader.frame_at(position)?.decode::<Head>()?.event {
                    records.extend(serde_json::from_slice::<Value>(line));
                }
            }
            Ok(records)
        };
        let samples = ledger.timeline.spread(&ledger.counters, CHART_POINTS);
        let filters: Vec<_> = ledger.specs.iter().map(|&(from, spec)| (from, spec, Layout::of(spec))).collect();
        let error_rate = |sample: &Sample| {
            let (_, spec, layout) = filters.iter().rfind(|(from, ..)| *from <= sample.at)?;
            Some([layout.error_rate(sample.held), spec.error_rate])
        };
        Ok(Self {
            stats: ledger.stats(),
            host_count: hosts.len(),
            hosts: top_hosts(hosts, HostOrder::Pages, HOSTS_SHOWN),
            error_rates: samples.iter().map(error_rate).collect(),
            samples,
            restarts: ledger.timeline.restarts.clone(),
            runs: ledger.timeline.runs,
            last_time: ledger.last_time,
            first_page: records(ledger.first_page.into_iter().collect())?.pop(),
            latest_pages: records(ledger.latest_pages.clone().into())?,
            latest_dead: records(ledger.latest_dead.clone().into())?,
        })
    }
}
