//! The figures of each host.

use std::cmp::Reverse;

use foldhash::HashMap;
use serde::Serialize;

use crate::error::Result;
use crate::frontier::catalog::QueueName;
use crate::frontier::view::View;
use crate::frontier::{QueueFacts, queue_name};
use crate::refresh::FAILED_REFRESH;
use crate::stats::ratio;

#[derive(Clone, Serialize)]
pub(crate) struct HostRow {
    pub host: String,
    /// With a record.
    pub pages: u64,
    pub pending: u64,
    /// Of the links on its pages.
    pub hit_rate: f64,
    /// Its dead pages, and one more if it is down.
    pub errors: u64,
    /// What went wrong, if it has given no page since it was found down or walled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub down: Option<String>,
    #[serde(skip)]
    pub dead_pages: u64,
    #[serde(skip)]
    pub checked_links: u64,
}

#[derive(Clone, Copy)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
pub(crate) enum HostOrder {
    Pages,
    Pending,
    HitRate,
    Errors,
}

/// Every host that has had a URL.
pub(crate) struct Hosts {
    facts: Vec<(Box<str>, QueueFacts)>,
    /// What went wrong, by the host's name.
    down: HashMap<String, String>,
}

/// A catalog's queues stand in for hosts.
fn label_of(QueueName { crawl, key }: &QueueName) -> Box<str> {
    if crawl.is_empty() { key.as_str().into() } else { format!("{key} in {crawl}").into() }
}

impl Hosts {
    pub fn read(view: &mut dyn View) -> Result<Self> {
        let origins = view.unreachable_origins()?.into_iter();
        let down = origins.map(|(origin, problem)| (queue_name(&origin).to_owned(), problem)).collect();
        if let Some(catalog) = view.catalog()? {
            return Ok(Self { facts: catalog.facts().map(|(name, facts)| (label_of(name), facts)).collect(), down });
        }
        Ok(Self { facts: view.queues()?, down })
    }

    pub fn count(&self) -> usize {
        self.facts.len()
    }

    pub fn count_down(&self) -> usize {
        self.down.len()
    }

    /// The hosts that have given pages before, and have not given those that were last asked for.
    pub fn turning_away(&self) -> Vec<HostRow> {
        let lacks_pages = |name: &str, facts: &QueueFacts| {
            let is_lacking = |problem: &String| facts.pending > 0 || problem.starts_with(FAILED_REFRESH);
            facts.has_given_pages() && self.down.get(name).is_some_and(is_lacking)
        };
        let hosts = self.facts.iter().filter(|(name, facts)| lacks_pages(name, facts));
        let mut rows: Vec<_> = hosts.map(|(name, facts)| self.row(name, facts)).collect();
        rows.sort_by(|one, other| (other.pending, &one.host).cmp(&(one.pending, &other.host)));
        rows
    }

    pub fn count_with_errors(&self) -> usize {
        self.facts.iter().filter(|(name, facts)| self.errors(name, facts) > 0).count()
    }

    fn errors(&self, name: &str, facts: &QueueFacts) -> u64 {
        facts.dead + u64::from(self.down.contains_key(name))
    }

    /// The first `most` in `order`. By errors, a host that is down ranks as if its pending URLs were dead.
    pub fn top(&self, order: HostOrder, most: usize) -> Vec<HostRow> {
        let rank = |name: &str, facts: &QueueFacts| match order {
            HostOrder::Pages => facts.finished,
            HostOrder::Pending => facts.pending,
            HostOrder::HitRate => ratio(facts.duplicate, facts.checked).to_bits(),
            HostOrder::Errors if self.down.contains_key(name) => self.errors(name, facts) + facts.pending,
            HostOrder::Errors => facts.dead,
        };
        let mut ranked: Vec<_> =
            self.facts.iter().map(|(name, facts)| (Reverse(rank(name, facts)), &**name, facts)).collect();
        ranked.sort_unstable_by_key(|&(rank, name, _)| (rank, name));
        ranked.into_iter().take(most).map(|(_, name, facts)| self.row(name, facts)).collect()
    }

    fn row(&self, name: &str, facts: &QueueFacts) -> HostRow {
        HostRow {
            host: name.to_owned(),
            pages: facts.finished,
            pending: facts.pending,
            hit_rate: ratio(facts.duplicate, facts.checked),
            errors: self.errors(name, facts),
            down: self.down.get(name).cloned(),
            dead_pages: facts.dead,
            checked_links: facts.checked,
        }
    }
}
