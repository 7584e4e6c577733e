//! The sums over all frames.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::frame::{Event, Frame};
use super::lastmod::LastmodTrust;
use super::reader::Reader;
use super::summary::Summary;
use super::troubles::Troubles;
use crate::Dedup;
use crate::error::Result;
use crate::filter::{Layout, Spec};
use crate::frontier::adoption::Cursor;
use crate::frontier::highlights::{Highlights, SHOWN};
use crate::frontier::repeats::{LEADERS, Repeats};
use crate::frontier::run_rules::RunRules;
use crate::frontier::sink::AttachmentEnds;
use crate::frontier::step::HostRules;
use crate::frontier::time::Time;
use crate::normalize::KeyHistory;
use crate::policy::{OrderPatterns, SeedHosts};
use crate::stats::{Counter, Counters, FilterStats, LearnedRule, Parameters, RepeatedUrl, Stats, Timeline, ratio};

/// The frames of one run can be out of the order of their times by less than this.
const CLOCK_SLACK: Duration = Duration::from_secs(600);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Totals {
    pub counters: Counters,
    pub keys: KeyHistory,
    /// The position from which the present key rules hold, and the generation whose keys all pages have marked.
    pub rekeyed_at: u64,
    pub marked_generation: u32,
    /// The learned rules, by host.
    #[serde(with = "super::frame::as_json")]
    rules: BTreeMap<String, HostRules>,
    /// How far the pages have been adopted, and the note about them. A job has both in Redis.
    pub cursor: Cursor,
    pub note: Option<Vec<u8>>,
    /// The position of the last frame whose time is well before that of the frame before it.
    pub clock_put_back_at: u64,
    /// By host.
    pub lastmod: BTreeMap<String, LastmodTrust>,
    pub spec: Spec,
    pub dedup: Dedup,
    #[serde(with = "super::frame::as_json")]
    pub last_run: RunRules,
    /// The patterns by which the URLs in bands were last sorted, and the position from which they hold.
    pub order: OrderPatterns,
    pub ordered_at: u64,
    pub timeline: Timeline,
    /// The filter's settings, each with the time on the timeline from which it held.
    pub specs: Vec<(Duration, Spec)>,
    pub last_time: Time,
    /// The most repeated URLs, the most first.
    pub repeated: Vec<(String, u64)>,
    parameters: Parameters,
    /// The positions of their frames.
    pub highlights: Highlights<u64>,
    pub troubles: Troubles,
    pub seed_frames: Vec<u64>,
    pub(super) attachment_ends: AttachmentEnds,
    /// The position of the last frame that took a record back.
    pub(super) last_undoing: Option<u64>,
    /// How many keys there were when `spec` was set, and the expected loss under earlier settings.
    held_before: u64,
    loss_before: f64,
}

impl Totals {
    pub fn apply(&mut self, position: u64, Frame { head, admitted }: &Frame) {
        self.attachment_ends.advance(head.event.attachments());
        match &head.event {
            Event::Begin(keys) => self.keys = KeyHistory::new(keys.clone()),
            Event::Rekeyed(keys) | Event::RekeyedInNewEra(keys) => {
                self.keys.advance(keys.clone(), matches!(head.event, Event::RekeyedInNewEra(_)));
                self.rekeyed_at = position;
            }
            Event::AllMarked { generation } => self.marked_generation = *generation,
            Event::Learned(hosts) => self.replace_rules(hosts),
            Event::Adopted { cursor, .. } => self.cursor = *cursor,
            Event::Noted(note) => self.note = Some(note.to_vec()),
            Event::LastmodTried { was_true } => self.lastmod.entry(head.url.to_owned()).or_default().add(*was_true),
            Event::Filter(spec, dedup) => self.set_filter(*spec, *dedup),
            Event::Start(rules) => {
                self.last_run = rules.clone();
                self.timeline.start_run();
            }
            Event::Ordered(patterns) => {
                self.order = patterns.clone();
                self.ordered_at = position;
            }
            Event::Seeds { .. } => self.seed_frames.push(position),
            Event::Completed { record, findings, .. } if !record.is_empty() => {
                self.parameters.trials.add(head.url, &findings.trials);
                self.highlights.note(position);
            }
            Event::Requeued { undoes, had_record: true, .. } => {
                self.highlights.forget(undoes);
                self.last_undoing = Some(position);
            }
            Event::Repeats(counts) => self.merge_repeats(counts),
            Event::Summary { summary, .. } => *self = Self::of_summary(summary),
            _ => {}
        }
        // A URL that is admitted again was counted the first time.
        let confirms = matches!(head.event, Event::Refused { .. });
        for new in admitted {
            if !confirms && !new.is_return(&self.keys) {
                self.parameters.add(new.url);
            }
        }
        self.troubles.apply(position, head);
        self.counters.apply(&head.counts);
        if head.event.is_in_run() {
            self.timeline.advance(head.time.since(self.last_time), &self.counters);
        }
        if head.time + CLOCK_SLACK < self.last_time {
            self.clock_put_back_at = position;
        }
        self.last_time = head.time;
    }

    /// For a catalog, whose other totals are empty.
    pub fn summary(&self) -> Summary {
        Summary {
            keys: self.keys.current.clone(),
            spec: self.spec,
            dedup: self.dedup,
            counts: self.counters.iter().map(|(counter, count)| (counter, count as i64)).collect(),
            repeated: self.repeated.clone(),
            timeline: self.timeline.clone(),
            specs: self.specs.clone(),
            held_before: self.held_before,
            loss_before: self.loss_before,
        }
    }

    fn of_summary(summary: &Summary) -> Self {
        let mut counters = Counters::default();
        counters.apply(&summary.counts);
        Self {
            keys: KeyHistory::new(summary.keys.clone()),
            spec: summary.spec,
            dedup: summary.dedup,
            counters,
            repeated: summary.repeated.clone(),
            timeline: summary.timeline.clone(),
            specs: summary.specs.clone(),
            held_before: summary.held_before,
            loss_before: summary.loss_before,
            ..Self::default()
        }
    }

    /// The most repeated URLs, to go on counting.
    pub(in crate::frontier) fn resume_repeats(&self) -> Repeats {
        Repeats::resume(
            self.repeated.iter().map(|(url, count)| (self.keys.current.fingerprint(url), url.clone(), *count)),
        )
    }

    /// Adds the seeds of all runs to `hosts`.
    pub fn add_seeds(&self, journal: &mut Reader, hosts: &SeedHosts) -> Result<()> {
        for &position in &self.seed_frames {
            journal.frame_at(position)?.frame()?.add_seeds(hosts);
        }
        Ok(())
    }

    fn replace_rules(&mut self, hosts: &[HostRules]) {
        for rules in hosts {
            if rules.is_empty() {
                self.rules.remove(&rules.host);
            } else {
                self.rules.insert(rules.host.clone(), rules.clone());
            }
        }
    }

    pub fn rules(&self) -> Vec<HostRules> {
        self.rules.values().cloned().collect()
    }

    fn set_filter(&mut self, spec: Spec, dedup: Dedup) {
        self.loss_before = self.expected_loss();
        self.held_before = self.counters.admitted();
        self.spec = spec;
        self.dedup = dedup;
        self.specs.push((self.timeline.elapsed, spec));
    }

    fn merge_repeats(&mut self, counts: &[(&str, u64)]) {
        let changed: foldhash::HashSet<_> = counts.iter().map(|(url, _)| *url).collect();
        self.repeated.retain(|(url, _)| !changed.contains(url.as_str()));
        self.repeated.extend(counts.iter().map(|&(url, count)| (url.to_owned(), count)));
        self.repeated.sort_by(|(url, count), (other_url, other_count)| (other_count, url).cmp(&(count, other_url)));
        self.repeated.truncate(LEADERS);
    }

    fn expected_loss(&self) -> f64 {
        let held = self.counters.admitted();
        if held == self.held_before || self.dedup == Dedup::Exact {
            return self.loss_before;
        }
        self.loss_before + Layout::of(self.spec).expected_loss(self.held_before, held)
    }

    pub fn stats(&self) -> Stats {
        let layout = Layout::of(self.spec);
        let urls = self.counters.held();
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
            parameters: self.parameters.top(&self.keys.current, SHOWN),
            rules: LearnedRule::list(self.rules.values().map(|it| (it.host.as_str(), it.rules.get()))),
            ..Stats::new(&self.counters, filter)
        }
    }
}
