//! Asking again for the pages from which today's settings would get more than their last visit did.
//!
//! Finding them takes a *pass* over all known pages, which wakes those that have a gap to fill. The frontier keeps a
//! note of all gaps that any page outside the queues may have, so a run that fills none of them makes no pass. The note
//! grows before a page is visited with other settings, and shrinks only after a whole pass, so a kill loses nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};

use serde::{Deserialize, Serialize};

use super::Dispatcher;
use crate::Page;
use crate::crawl::outcome::Outcome;
use crate::error::Result;
use crate::frontier::{Core, Entry, FirstRecord, Time, Waiting, Waking};
use crate::policy::{Band, Policy, Role, SeedCount};
use crate::refresh::{EarlierCrawl, Gap, Memo, Owed, Traits};
use crate::settings::Intake;
use crate::stats::Counter;

/// A pass for late seeds is followed by a pause of this many times what it took.
const PASS_PAUSE: u32 = 10;

/// It is stored as JSON, so fields can be added, and none can be renamed.
#[derive(Default, Serialize, Deserialize)]
struct Note {
    possible_gaps: Vec<Gap>,
    earlier: EarlierCrawl,
}

pub(super) struct CatchingUp {
    pub intake: Intake,
    is_refresh: bool,
    note: Note,
    /// Whether the note has the gaps that this run's visits leave.
    has_noted_run: bool,
    /// The seeds when it was last decided whether to make a pass.
    checked_seeds: SeedCount,
    pub next_pass: Time,
    /// Whether known pages may be pending.
    pub has_pages: bool,
}

/// The pages that a pass has woken.
#[derive(Clone, Debug, Default)]
pub(crate) struct AskedAgain {
    pub pages: u64,
    /// How many of them each change of the settings has woken.
    pub causes: BTreeMap<&'static str, u64>,
}

fn store(note: &Note, core: &mut Core) -> Result<()> {
    core.set_note(&serde_json::to_vec(note).expect("a note has only strings as keys"))
}

impl CatchingUp {
    /// Call it before this run's seeds are put. Pages of an earlier release are taken to have had `last_intake`.
    pub fn resume(core: &mut Core, intake: Intake, last_intake: Option<Intake>, is_refresh: bool) -> Result<Self> {
        let mut note: Option<Note> = core.note()?.and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let seeds = core.seeds.count();
        if note.is_none() && core.counters().get(Counter::Fetched) > 0 {
            let earlier = EarlierCrawl { intake: last_intake.unwrap_or_else(|| intake.clone()), seeds };
            let mut possible_gaps = Traits::worst().gaps(&earlier.intake, seeds);
            if let Some(run) = core.last_run() {
                possible_gaps.extend(Traits::worst().gaps(&earlier.completed(&run.intake), seeds));
            }
            store(note.insert(Note { possible_gaps, earlier }), core)?;
        }
        Ok(Self {
            intake,
            is_refresh,
            note: note.unwrap_or_default(),
            has_noted_run: false,
            checked_seeds: seeds,
            next_pass: Time::ZERO,
            has_pages: core.counters().get(Counter::Due) > 0,
        })
    }

    pub fn earlier(&self) -> &EarlierCrawl {
        &self.note.earlier
    }

    /// The gaps of the known `page` that today's settings fill. There are none if they leave the page itself out.
    fn filled_gaps(&self, Entry { url, ticket }: &Entry, policy: &Policy) -> Vec<Gap> {
        let Some(memo) = Memo::in_ticket(ticket) else { return Vec::new() };
        let mut gaps = memo.gaps(ticket.class.role, self.earlier());
        gaps.retain(|gap| gap.is_filled_by(&self.intake, &policy.seeds));
        if !gaps.is_empty() && policy.check(url, ticket.depth, ticket.class.role).is_err() {
            gaps.clear();
        }
        gaps
    }

    /// A copy of a page has the same links, so it need not be asked again for those that its original will give.
    /// `page` is the first `record` of the page of `memo`, parsed.
    pub fn leave_links_to_original(&self, memo: &mut Memo, page: &Page, record: &FirstRecord, policy: &Policy) {
        let is_link_to_get = |gap: &Gap| !gap.is_in_record() && gap.is_filled_by(&self.intake, &policy.seeds);
        let Some(gaps) = memo.gaps.as_mut().filter(|gaps| gaps.iter().any(is_link_to_get)) else { return };
        let Some(original) = (record.original)().and_then(|bytes| serde_json::from_slice::<Page>(&bytes).ok()) else {
            return;
        };
        let has_same_links = original.content_hash == page.content_hash
            && original.url.split('?').next() == page.url.split('?').next()
            && original.depth <= page.depth;
        if has_same_links && policy.check(&original.url, original.depth, Role::Page).is_ok() {
            gaps.retain(|gap| !is_link_to_get(gap));
        }
    }

    /// The gaps that the visit with this `outcome` leaves.
    pub fn gaps_of(&self, outcome: &Outcome) -> Vec<Gap> {
        let seeds = outcome.left_out.seeds.unwrap_or_default();
        outcome.traits().map(|traits| traits.gaps(&self.intake, seeds)).unwrap_or_default()
    }
}

impl Dispatcher {
    /// What a visit to `entry` is to get that its last one did not.
    pub(super) fn owed_to(&self, entry: &Entry) -> Owed {
        Owed::of(self.catching_up.filled_gaps(entry, &self.policy).iter(), self.catching_up.is_refresh)
    }

    /// Call it before any lease of this run ends.
    pub(super) fn note_gaps_of_run(&mut self) -> Result<()> {
        let CatchingUp { intake, note, has_noted_run, checked_seeds, .. } = &mut self.catching_up;
        if std::mem::replace(has_noted_run, true) {
            return Ok(());
        }
        let mut gaps = Traits::worst().gaps(intake, *checked_seeds);
        gaps.retain(|gap| !note.possible_gaps.contains(gap));
        if gaps.is_empty() {
            return Ok(());
        }
        note.possible_gaps.append(&mut gaps);
        store(note, &mut self.core)
    }

    /// Whether seeds have come since the links of `outcome` were read, and take some of them in. A pass may have been
    /// made for those seeds already, so the page must be asked for again and not be recorded.
    pub(super) fn has_missed_new_seeds(&self, outcome: &Outcome) -> bool {
        let is_filled = |gap: &Gap| gap.is_filled_by(&self.catching_up.intake, &self.policy.seeds);
        outcome.left_out.seeds.is_some_and(|seeds| seeds != self.policy.seeds.count())
            && self.catching_up.gaps_of(outcome).iter().any(is_filled)
    }

    /// Whether seeds have come that may call for a pass.
    pub(super) fn has_unchecked_seeds(&self) -> bool {
        self.catching_up.checked_seeds != self.policy.seeds.count()
    }

    /// Call it after each commit of the frontier.
    pub(super) fn catch_up_with_seeds(&mut self, now: Time) -> Result<()> {
        if self.has_unchecked_seeds() && now >= self.catching_up.next_pass {
            self.catch_up()?;
        }
        Ok(())
    }

    /// Makes a pass if the settings or the seeds call for one.
    pub fn catch_up(&mut self) -> Result<AskedAgain> {
        self.complete_gathered()?;
        self.commit_frontier()?;
        let began = Time::now();
        let seeds = self.policy.seeds.count();
        let CatchingUp { intake, note, checked_seeds, .. } = &mut self.catching_up;
        *checked_seeds = seeds;
        if !note.possible_gaps.iter().any(|gap| gap.is_filled_by(intake, &self.policy.seeds)) {
            return Ok(AskedAgain::default());
        }
        let stop = self.stop.clone();
        while !is_raised(&stop) && self.adopt_some(Time::NEVER)? {}
        let asked = self.wake_owed_pages(&stop)?;
        if !is_raised(&stop) {
            let CatchingUp { intake, note, .. } = &mut self.catching_up;
            note.possible_gaps = Traits::worst().gaps(intake, seeds);
            store(note, &mut self.core)?;
        }
        self.catching_up.has_pages |= asked.pages > 0;
        self.catching_up.next_pass = Time::now() + Time::now().since(began) * PASS_PAUSE;
        self.commit_frontier()?;
        Ok(asked)
    }

    fn wake_owed_pages(&mut self, stop: &AtomicBool) -> Result<AskedAgain> {
        let mut asked = AskedAgain::default();
        let mut is_owed = |Waiting { entry, .. }: &Waiting| {
            if is_raised(stop) {
                return false;
            }
            let gaps = self.catching_up.filled_gaps(entry, &self.policy);
            for cause in BTreeSet::from_iter(gaps.iter().map(Gap::cause)) {
                *asked.causes.entry(cause).or_default() += 1;
            }
            asked.pages += u64::from(!gaps.is_empty());
            !gaps.is_empty()
        };
        self.core.wake_known_where(Waking { band: Some(Band::Deferred), metadata: None }, &mut is_owed)?;
        Ok(asked)
    }
}

fn is_raised(stop: &AtomicBool) -> bool {
    stop.load(Ordering::Relaxed)
}
