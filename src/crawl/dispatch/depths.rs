//! Moving pages up that a new seed or wider settings have brought nearer to a seed, so that `--max-depth` counts from there.
//!
//! The filter says only that a link has been seen, and not at what depth. So once a crawl has widened, each visit under
//! `--max-depth` keeps its links as [`Ways`]. Whenever nothing else is left, a pass gathers those and the seeds, and wakes
//! each page that is now less deep. Its visit gives the ways for the next pass, until no page moves.
//!
//! A run without `--max-depth` keeps no keys, which would double its size. If a later limit leaves anything out, the pages
//! that it visited within that limit are asked again for them.

use foldhash::{HashMap, HashSet};

use super::Dispatcher;
use super::catching_up::is_raised;
use super::depth_note::{DepthNote, metadata_of_depth, new_depth};
use crate::error::Result;
use crate::frontier::{Batch, Ending, Entry, List, Time, Waiting};
use crate::normalize::KeyRules;
use crate::policy::Band;
use crate::refresh::{Gap, Memo, ShortKey, Ways, short_key};
use crate::stats::Counter;

const SET_ASIDE: List = List::Ended(Ending::SetAside);
/// In a continuous run, a pass is followed by a pause of this many times what it took.
const PAUSE_FACTOR: u32 = 20;

#[derive(Default)]
pub(super) struct Depths {
    /// Those that this run was given.
    seeds: HashSet<ShortKey>,
    seed_sum: u64,
    /// One whose visit fails is not asked twice in a run.
    asked_for_ways: HashSet<ShortKey>,
    /// No way has come since a pass that had nothing else left.
    is_checked: bool,
    next_pass: Time,
}

/// What the ways of all known pages come to.
#[derive(Default)]
struct Survey {
    least_depths: HashMap<ShortKey, u32>,
    /// Whether the limit leaves anything out. If not, no depth matters.
    is_anything_cut: bool,
}

impl Depths {
    pub fn add_seed(&mut self, url: &str, rules: &KeyRules) {
        let key = short_key(url, rules);
        if self.seeds.insert(key) {
            self.seed_sum = self.seed_sum.wrapping_add(u64::from_le_bytes(key));
        }
    }
}

impl Survey {
    fn add(&mut self, Ways { depth, keys }: Ways) {
        for key in keys {
            self.least_depths.entry(key).and_modify(|least| *least = depth.min(*least)).or_insert(depth);
        }
    }
}

fn stored_gaps(entry: &Entry) -> Vec<Gap> {
    Memo::in_ticket(&entry.ticket).and_then(|memo| memo.gaps).unwrap_or_default()
}

impl Dispatcher {
    /// Call it when the run starts and when it gains seeds. Its settings fill these gaps, if any page has them.
    pub fn note_shorter_ways(&mut self, filled_gaps: &[Gap]) -> Result<()> {
        let mut note = self.catching_up.depth_note();
        let has_other_seeds = !self.depths.seeds.is_empty() && self.depths.seed_sum != note.seed_sum;
        if self.counters().get(Counter::Fetched) == 0 {
            note.seed_sum = self.depths.seed_sum;
        } else if has_other_seeds || !filled_gaps.is_empty() {
            note.may_have_shorter_ways |= has_other_seeds || filled_gaps.iter().any(Gap::may_open_shorter_way);
            note.has_unchecked_ways = note.may_have_shorter_ways;
            self.depths.is_checked = false;
        }
        self.catching_up.set_depth_note(note, &mut self.core)
    }

    /// Call it before a page with these `links` is recorded.
    pub(super) fn expect_ways(&mut self, links: &Batch) -> Result<()> {
        if !self.catching_up.depth_note().may_have_shorter_ways || links.links.is_empty() {
            return Ok(());
        }
        self.depths.is_checked = false;
        let note = DepthNote { has_unchecked_ways: true, ..self.catching_up.depth_note() };
        self.catching_up.set_depth_note(note, &mut self.core)
    }

    pub(super) fn owes_depth_pass(&self) -> bool {
        self.settings.max_depth.is_some() && self.catching_up.depth_note().has_unchecked_ways && !self.depths.is_checked
    }

    /// Call it after each commit of the frontier.
    pub(super) fn keep_up_depths(&mut self, now: Time) -> Result<()> {
        let is_idle =
            || self.core.schedule().is_drained() && self.watches.all_held() == 0 && !self.core.has_work_elsewhere();
        if !self.owes_depth_pass() || now < self.depths.next_pass || !is_idle() {
            return Ok(());
        }
        self.depths.is_checked = self.make_depth_pass()? == 0;
        if self.settings.continuous {
            self.depths.next_pass = Time::now() + Time::now().since(now) * PAUSE_FACTOR;
        }
        Ok(())
    }

    /// Tells how many URLs it has woken.
    pub(super) fn make_depth_pass(&mut self) -> Result<u64> {
        self.adopt_all()?;
        let limit = self.settings.max_depth.unwrap_or(u32::MAX);
        let survey = self.survey(limit)?;
        let moved = if survey.is_anything_cut { self.move_up(&survey, limit)? } else { 0 };
        self.catching_up.has_pages |= moved > 0;
        self.commit_frontier()?;
        if moved == 0 && self.counters().get(Counter::Pending) == 0 && !is_raised(&self.stop) {
            let mut note = DepthNote { has_unchecked_ways: false, ..self.catching_up.depth_note() };
            if !self.depths.seeds.is_empty() {
                note.seed_sum = self.depths.seed_sum;
            }
            self.catching_up.set_depth_note(note, &mut self.core)?;
        }
        Ok(moved)
    }

    fn survey(&mut self, limit: u32) -> Result<Survey> {
        let mut survey = Survey::default();
        survey.add(Ways { depth: 0, keys: self.depths.seeds.iter().copied().collect() });
        let mut look_at = |Waiting { entry, .. }: &mut Waiting| {
            for gap in stored_gaps(entry) {
                match gap {
                    Gap::Ways(ways) => survey.add(ways),
                    Gap::Depth(_) => survey.is_anything_cut |= entry.ticket.depth >= limit,
                    _ => {}
                }
            }
            if entry.ticket.depth >= limit && !survey.is_anything_cut {
                let is_set_aside = entry.ticket.known.is_none();
                survey.is_anything_cut =
                    is_set_aside || !self.catching_up.filled_gaps(entry, limit, &self.policy).is_empty();
            }
            false
        };
        self.core.wake_known_where(None, &mut look_at)?;
        self.core.wake_where(SET_ASIDE, None, &mut look_at)?;
        Ok(survey)
    }

    /// Wakes the URLs that are less deep than they were found, and gain by that, and those whose ways are needed.
    /// Tells how many.
    fn move_up(&mut self, survey: &Survey, limit: u32) -> Result<u64> {
        let mut moved = 0;
        let mut moves_up = |Waiting { entry, .. }: &mut Waiting| {
            let ticket = &entry.ticket;
            let key = short_key(&entry.url, &self.policy.keys);
            let least_depth = survey.least_depths.get(&key);
            let depth = least_depth.map_or(ticket.depth, |&least| least.min(ticket.depth));
            let gains = if depth == ticket.depth {
                let lacks_keys =
                    |gap: &Gap| matches!(gap, Gap::Ways(ways) if ways.keys.is_empty() && ways.depth <= limit);
                stored_gaps(entry).iter().any(lacks_keys) && self.depths.asked_for_ways.insert(key)
            } else if ticket.known.is_some() {
                depth < limit || !self.catching_up.filled_gaps(entry, depth, &self.policy).is_empty()
            } else {
                // Other metadata may say that the link acts on the site.
                ticket.metadata.is_empty() || new_depth(ticket).is_some()
            };
            if !gains || self.policy.selection.check(&entry.url, depth, ticket.class.role).is_err() {
                return false;
            }
            entry.ticket.metadata = metadata_of_depth(depth);
            moved += 1;
            true
        };
        self.core.wake_known_where(Some(Band::Deferred), &mut moves_up)?;
        self.core.wake_where(SET_ASIDE, None, &mut moves_up)?;
        Ok(moved)
    }
}
