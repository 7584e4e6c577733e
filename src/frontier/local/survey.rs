//! One pass over the journal, before anything is changed.

use std::collections::{BTreeSet, VecDeque};
use std::fs::{self, File};
use std::path::Path;
use std::time::Duration;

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
use crate::output::{Expected, PAGES_FILE, PagesFile};
use crate::policy::{Role, SeedHosts, Selection};
use crate::stats::{Counter, Counts};
use crate::{Dedup, Error, Settings};

/// A longer journal is read only from its checkpoint on, or a resume would take ever longer.
const WHOLE_UP_TO: u64 = if cfg!(test) { 0 } else { 1 << 30 };

/// A run writes `pages.jsonl` at most this long after the journal.
const PAGES_LAG: Duration = Duration::from_secs(5);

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
    /// The last line of `pages.jsonl`, until a frame is found that has it.
    unvouched_line: Option<Vec<u8>>,
    has_cut_frames: bool,
}

/// Whether something other than a crawl has written to `pages.jsonl`.
fn has_edited_pages(state: &Path) -> bool {
    let modified = |name| fs::metadata(state.join(name)).and_then(|about| about.modified());
    matches!((modified(PAGES_FILE), modified(JOURNAL)), (Ok(pages), Ok(journal)) if pages > journal + PAGES_LAG)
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
        let has_failures = ledger.counters.iter().any(|(counter, _)| Counts::from([(counter, 1)]).is_worth_retrying());
        let looks_back = !has(Counter::SeedsReached)
            || has(Counter::SetAside)
            || has_edited_pages(&settings.state)
            || (settings.retry_failed && has_failures)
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
        survey.unvouched_line = PagesFile::last_line(&settings.state)?;
        // The records in other files that are not known to be on the disk, each with the journal's end before its frame.
        let mut unsure = VecDeque::<(Mark, Extents)>::new();
        while let Some(raw) = reader.next()? {
            let head: Head = raw.decode()?;
            match &head.event {
                Event::Seeds { .. } => raw.decode::<Frame>()?.add_seeds(seed_hosts),
                event if event.extents() != [None; 2] => unsure.push_back((survey.end, event.extents())),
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
        if settings.job.is_some() {
            // A worker syncs the records before it writes their frames, and nobody would fetch those pages again.
            for (_, extents) in unsure {
                Place::advance(&mut survey.volume_ends, extents);
            }
        } else {
            survey.cut_at_missing_records(&settings.state, unsure);
        }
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
                .any(|(series, extent)| extent.is_some_and(|extent| series.has_lost(state, extent)))
            {
                self.end = before;
                self.has_cut_frames = true;
                return;
            }
            Place::advance(&mut self.volume_ends, extents);
        }
    }

    fn note(&mut self, position: u64, head: Head, settings: &Settings, selection: &Selection) {
        self.seed_reached |= head.counts.get(Counter::SeedsReached) > 0;
        let (ticket, comes_back, is_dead) = match head.event {
            Event::Page { ticket, line, .. } => {
                self.unvouched_line.take_if(|last| last == line);
                let is_dead = head.counts.is_of_dead_page();
                (ticket, settings.retry_failed && head.counts.is_worth_retrying(), is_dead)
            }
            Event::Refused { ticket, why: Refusal::Robots, .. } => (ticket, settings.ignore_robots, true),
            Event::Refused { ticket, why: Refusal::SetAside, .. } => {
                let is_wanted = selection.check(head.url, ticket.depth, ticket.class.role).is_ok();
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
            Event::Refused { why: Refusal::Duplicate, .. }
            | Event::Sitemaps
            | Event::Retry { .. }
            | Event::Pause { .. }
            | Event::Start(_)
            | Event::Repeats(_)
            | Event::Links { .. }
            | Event::Confirmed { .. }
            | Event::Archived(_)
            | Event::Outage { .. } => return,
        };
        if comes_back {
            self.to_requeue.insert(position);
        } else if is_dead && ticket.class.role == Role::Seed && !self.seed_reached {
            self.dead_seeds.insert(position);
        }
    }

    /// Fails if the journal has no frames, and the folder has what some frames once led to.
    pub fn require_journal(&self, state: &Path) -> Result<()> {
        let has_pages = fs::metadata(state.join(PAGES_FILE)).is_ok_and(|about| about.len() > 0);
        let has_volumes = Series::ALL.iter().any(|series| !series.files(state).is_empty());
        if self.keys.is_none() && (has_pages || has_volumes) {
            return Err(Error::JournalMissing(state.join(JOURNAL)));
        }
        Ok(())
    }

    pub fn expected_of_pages(&self) -> Expected {
        if self.unvouched_line.is_some() || self.has_cut_frames {
            Expected::Ahead
        } else if self.undone.is_empty() {
            Expected::Behind
        } else {
            Expected::Outdated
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
