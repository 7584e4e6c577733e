//! One pass over the journal, before anything is changed.

use std::collections::{BTreeSet, VecDeque};
use std::fs::File;
use std::path::Path;

use foldhash::HashSet;

use super::folder::JOURNAL;
use super::frame::{Event, Frame, Head};
use super::journal::{Mark, has_mark};
use super::reader::Reader;
use super::snapshots::{Opening, read_opening};
use crate::error::Result;
use crate::filter::Spec;
use crate::frontier::Refusal;
use crate::normalize::KeyRules;
use crate::output::volumes::{Extent, Place, Series};
use crate::policy::{Role, SeedHosts, Selection};
use crate::stats::Counter;
use crate::{Dedup, Settings};

/// A longer journal is read only from its checkpoint on, or a resume would take ever longer.
const WHOLE_UP_TO: u64 = if cfg!(test) { 0 } else { 1 << 30 };

type Extents = [Option<Extent>; 2];

#[derive(Default)]
pub(super) struct Survey {
    /// Whether it began at the checkpoint, and so does not know which earlier records were undone.
    pub is_partial: bool,
    /// The end of the frames that count.
    pub end: Mark,
    pub keys: Option<KeyRules>,
    pub spec: Option<(Spec, Dedup)>,
    pub has_seeds: bool,
    /// Where the WARC records and the links end.
    pub volume_ends: [Place; 2],
    /// The frames whose records no longer count, and the last frame that made one so.
    pub undone: HashSet<u64>,
    pub last_undoing: Option<u64>,
    /// The frames whose URLs this run's settings bring back.
    pub to_requeue: BTreeSet<u64>,
    /// The frames of seeds that gave no page, for as long as no seed has.
    dead_seeds: BTreeSet<u64>,
    seed_reached: bool,
}

impl Survey {
    /// Also adds the crawl's seeds to `seed_hosts`.
    pub fn take(settings: &Settings, selection: &Selection, seed_hosts: &mut SeedHosts) -> Result<Self> {
        Self::take_beyond(WHOLE_UP_TO, settings, selection, seed_hosts)
    }

    pub fn of_whole_journal(settings: &Settings, selection: &Selection) -> Result<Self> {
        Self::take_beyond(u64::MAX, settings, selection, &mut SeedHosts::new(settings.scope))
    }

    /// As it would stand at the checkpoint, unless this run brings back URLs from before that.
    fn at_checkpoint(Opening { start, ledger, .. }: &Opening, settings: &Settings) -> Option<Self> {
        let has = |counter| ledger.counters.get(counter) > 0;
        let looks_back = !has(Counter::SeedsReached)
            || has(Counter::SetAside)
            || (settings.retry_failed && has(Counter::Failed))
            || (settings.ignore_robots && has(Counter::Blocked));
        (!looks_back).then(|| Self {
            is_partial: true,
            end: *start,
            keys: Some(ledger.keys.clone()),
            spec: Some((ledger.spec, ledger.dedup)),
            has_seeds: true,
            volume_ends: ledger.volume_ends,
            seed_reached: true,
            ..Self::default()
        })
    }

    fn take_beyond(
        whole_up_to: u64,
        settings: &Settings,
        selection: &Selection,
        seed_hosts: &mut SeedHosts,
    ) -> Result<Self> {
        let (mut survey, path) = (Self::default(), settings.state.join(JOURNAL));
        if !path.exists() {
            return Ok(survey);
        }
        let opening = read_opening(&settings.state).map(|(opening, _)| opening).unwrap_or_default();
        let (synced, mut reader) = (opening.start.end, Reader::open(&path, 0)?);
        let may_skip = synced > whole_up_to && File::open(&path).is_ok_and(|journal| has_mark(&journal, opening.start));
        if let Some(skipped) = Self::at_checkpoint(&opening, settings).filter(|_| may_skip) {
            for &position in &opening.ledger.seed_frames {
                reader.frame_at(position)?.decode::<Frame>()?.add_seeds(seed_hosts);
            }
            reader.seek(synced)?;
            survey = skipped;
        }
        // The records in other files that are not known to be on the disk, each with the journal's end before its frame.
        let mut unsure = VecDeque::<(Mark, Extents)>::new();
        while let Some(raw) = reader.next()? {
            let head: Head = raw.decode()?;
            match &head.event {
                Event::Seeds { .. } => raw.decode::<Frame>()?.add_seeds(seed_hosts),
                Event::Page { extents, .. } if *extents != [None; 2] => unsure.push_back((survey.end, *extents)),
                _ => {}
            }
            while let Some((_, extents)) = unsure.pop_front_if(|(before, _)| before.end < synced.max(raw.vouches_for()))
            {
                Place::advance(&mut survey.volume_ends, extents);
            }
            survey.note(raw.position, head, settings, selection);
            survey.end = raw.mark();
        }
        reader.check_tail(synced)?;
        survey.cut_at_missing_records(&settings.state, unsure);
        if !survey.seed_reached {
            survey.to_requeue.append(&mut survey.dead_seeds);
        }
        survey.to_requeue.split_off(&survey.end.end);
        Ok(survey)
    }

    /// A power cut can keep a frame and lose the records that it names. The frame is then part of the torn tail.
    fn cut_at_missing_records(&mut self, state: &Path, unsure: VecDeque<(Mark, Extents)>) {
        for (before, extents) in unsure {
            if Series::ALL
                .iter()
                .zip(extents)
                .any(|(series, extent)| extent.is_some_and(|extent| series.read(state, extent).is_err()))
            {
                self.end = before;
                return;
            }
            Place::advance(&mut self.volume_ends, extents);
        }
    }

    fn note(&mut self, position: u64, head: Head, settings: &Settings, selection: &Selection) {
        self.seed_reached |= head.counts.get(Counter::SeedsReached) > 0;
        let failed = head.counts.get(Counter::Failed) > 0;
        let (ticket, comes_back, is_dead) = match head.event {
            Event::Page { ticket, .. } => {
                let is_dead = head.counts.is_of_dead_page();
                (ticket, failed && settings.retry_failed, is_dead)
            }
            Event::Refused { ticket, why: Refusal::Robots, .. } => (ticket, settings.ignore_robots, true),
            Event::Refused { ticket, why: Refusal::SetAside, .. } => {
                let is_wanted = selection.check(head.url, ticket.depth, ticket.role).is_ok();
                (ticket, is_wanted, true)
            }
            Event::Requeue { undoes, had_record, .. } => {
                self.to_requeue.remove(&undoes);
                self.dead_seeds.remove(&undoes);
                return self.undo(position, undoes, had_record);
            }
            Event::Begin(keys) => return self.keys = Some(keys),
            Event::Filter(spec, dedup) => return self.spec = Some((spec, dedup)),
            Event::Seeds { .. } => return self.has_seeds = true,
            Event::Sitemaps | Event::Retry { .. } | Event::Pause { .. } | Event::Start(_) | Event::Repeats(_) => return,
        };
        if comes_back {
            self.to_requeue.insert(position);
        } else if is_dead && ticket.role == Role::Seed && !self.seed_reached {
            self.dead_seeds.insert(position);
        }
    }

    /// The frame at `position` undoes the one at `undoes`.
    pub fn undo(&mut self, position: u64, undoes: u64, had_record: bool) {
        if had_record {
            self.undone.insert(undoes);
            self.last_undoing = Some(position);
        }
    }
}
