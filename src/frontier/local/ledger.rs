//! The sums over all frames.

use std::collections::VecDeque;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::frame::{Event, Frame, RunRules};
use crate::filter::{Layout, Spec};
use crate::frontier::Time;
use crate::frontier::repeats::LEADERS;
use crate::output::volumes::Place;
use crate::stats::{Counter, Counters, FilterStats, Parameters, RepeatedUrl, Stats, Timeline, ratio};
use crate::{Dedup, KeyRules};

/// The length of each list in the stats.
pub(super) const SHOWN: usize = 10;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ledger {
    pub counters: Counters,
    pub keys: KeyRules,
    pub spec: Spec,
    pub dedup: Dedup,
    /// Those of the last run.
    pub rules: RunRules,
    pub timeline: Timeline,
    /// The filter's settings, each with the time on the timeline from which it held.
    pub specs: Vec<(Duration, Spec)>,
    pub last_time: Time,
    /// The most repeated URLs, the most first.
    pub(super) repeated: Vec<(String, u64)>,
    parameters: Parameters,
    /// Where the frames are of the first page, of the latest ones, and of the latest dead ones.
    pub first_page: Option<u64>,
    pub latest_pages: VecDeque<u64>,
    pub latest_dead: VecDeque<u64>,
    /// Where the frames of seeds are, and where the WARC records and the links end.
    pub(super) seed_frames: Vec<u64>,
    pub(super) volume_ends: [Place; 2],
    /// How many keys there were when `spec` was set, and the expected loss under earlier settings.
    held_before: u64,
    loss_before: f64,
}

fn remember(latest: &mut VecDeque<u64>, position: u64) {
    latest.push_front(position);
    latest.truncate(SHOWN);
}

impl Ledger {
    pub fn apply(&mut self, position: u64, Frame { head, admitted }: &Frame) {
        let mut is_in_run = true;
        Place::advance(&mut self.volume_ends, head.event.extents());
        match &head.event {
            Event::Page { .. } => {
                self.first_page.get_or_insert(position);
                remember(&mut self.latest_pages, position);
                if head.counts.is_of_dead_page() {
                    remember(&mut self.latest_dead, position);
                }
            }
            Event::Repeats(counts) => self.merge_repeats(counts),
            Event::Seeds { .. } => self.seed_frames.push(position),
            Event::Sitemaps
            | Event::Refused { .. }
            | Event::Retry { .. }
            | Event::Pause { .. }
            | Event::Links { .. }
            | Event::Confirmed { .. }
            | Event::Archived(_)
            | Event::Outage { .. } => {}
            between_runs => {
                is_in_run = false;
                self.prepare_run(between_runs);
            }
        }
        admitted.iter().filter(|new| !new.is_return()).for_each(|new| self.parameters.add(new.url));
        self.counters.apply(&head.counts);
        if is_in_run {
            self.timeline.advance(head.time.since(self.last_time), &self.counters);
        }
        self.last_time = head.time;
    }

    fn prepare_run(&mut self, event: &Event) {
        match *event {
            Event::Begin(ref keys) => self.keys = keys.clone(),
            Event::Filter(spec, dedup) => {
                (self.loss_before, self.held_before) = (self.expected_loss(), self.counters.admitted());
                (self.spec, self.dedup) = (spec, dedup);
                self.specs.push((self.timeline.elapsed, spec));
            }
            Event::Start(ref rules) => {
                self.rules = rules.clone();
                self.timeline.start_run();
            }
            Event::Requeue { undoes, .. } => [&mut self.latest_pages, &mut self.latest_dead]
                .into_iter()
                .for_each(|latest| latest.retain(|&page| page != undoes)),
            _ => {}
        }
    }

    fn merge_repeats(&mut self, counts: &[(&str, u64)]) {
        let changed: foldhash::HashSet<_> = counts.iter().map(|(url, _)| *url).collect();
        self.repeated.retain(|(url, _)| !changed.contains(url.as_str()));
        self.repeated.extend(counts.iter().map(|&(url, count)| (url.to_owned(), count)));
        self.repeated.sort_by(|(url, count), (other_url, other_count)| (other_count, url).cmp(&(count, other_url)));
        self.repeated.truncate(LEADERS);
    }

    fn expected_loss(&self) -> f64 {
        match self.counters.admitted() {
            held if held == self.held_before || self.dedup == Dedup::Exact => self.loss_before,
            held => self.loss_before + Layout::of(self.spec).expected_loss(self.held_before, held),
        }
    }

    pub fn stats(&self) -> Stats {
        let (layout, urls) = (Layout::of(self.spec), self.counters.admitted());
        let bytes = layout.bytes(urls);
        let filter = FilterStats {
            urls,
            bytes,
            bytes_per_url: ratio(bytes, urls),
            capacity: self.spec.capacity,
            error_rate: self.spec.error_rate,
            false_positive_rate: layout.error_rate(urls),
            expected_wrongly_skipped: self.expected_loss(),
            kind: self.spec.kind,
            dedup: self.dedup,
            lookups_saved: self.counters.get(Counter::LookupsSaved),
            false_positives_caught: self.counters.get(Counter::FalsePositivesCaught),
        };
        let repeated = self
            .repeated
            .iter()
            .take(SHOWN)
            .map(|(url, duplicates)| RepeatedUrl { url: url.clone(), duplicates: *duplicates });
        Stats {
            repeated: repeated.collect(),
            parameters: self.parameters.top(&self.keys, SHOWN),
            ..Stats::new(&self.counters, filter)
        }
    }
}
