//! Asking again for the pages from which today's settings would get more than their last visit did.
//!
//! Finding them takes a *pass* over all known pages, which wakes those that have a gap to fill. The frontier keeps a
//! note of all gaps that any page outside the queues may have, so a run that fills none of them makes no pass. The note
//! grows before a page is visited with other settings, and shrinks only after a whole pass, so a kill loses nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};

use foldhash::HashSet;
use serde::{Deserialize, Serialize};

use super::Dispatcher;
use super::depth_note::{DepthNote, new_depth};
use crate::crawl::outcome::Outcome;
use crate::error::Result;
use crate::extract::Kind;
use crate::frontier::{Core, Entry, FirstRecord, Ticket, Time, Waiting, queue_name};
use crate::normalize::{KeyRules, Parts};
use crate::policy::{Band, Policy, Role, SeedCount};
use crate::refresh::{EarlierCrawl, Gap, Memo, Owed, PageFacts, Scripts, Ways};
use crate::settings::{Intake, RenderModes};
use crate::stats::Counter;
use crate::{ErrorKind, Page, Render};

/// A pass for late seeds or new kinds is followed by a pause of this many times what it took.
const PAUSE_FACTOR: u32 = 10;
/// The metadata of a page that was woken for its kind. The run or the worker that leases it may not know that kind.
const OWED_RENDERING: &[u8] = b"\xffrender 1";

/// It is stored as JSON, so fields can be added, and none can be renamed.
#[derive(Default, Serialize, Deserialize)]
struct Note {
    possible_gaps: Vec<Gap>,
    earlier: EarlierCrawl,
    depths: DepthNote,
    /// Those that have turned out to need a browser since the last pass.
    #[serde(default)]
    new_kinds: Vec<Kind>,
}

pub(super) struct CatchingUp {
    pub intake: Intake,
    pub render_modes: RenderModes,
    /// Those that have turned out to need a browser, in this run or since the last pass.
    pub needy_kinds: HashSet<Kind>,
    keys: KeyRules,
    is_refresh: bool,
    note: Note,
    /// Whether the note has the gaps that this run's visits leave.
    has_noted_run: bool,
    /// The seeds when it was last decided whether to make a pass.
    checked_seeds: SeedCount,
    pub next_pass: Time,
    /// The pages that this run has asked for again, since their kinds have turned out to need a browser.
    pub rendered_later: u64,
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
            let mut possible_gaps = PageFacts::with_every_gap().gaps(&earlier.intake, seeds);
            if let Some(run) = core.last_run() {
                possible_gaps.extend(PageFacts::with_every_gap().gaps(&earlier.fill_in(&run.intake), seeds));
            }
            store(note.insert(Note { possible_gaps, earlier, ..Note::default() }), core)?;
        }
        Ok(Self {
            render_modes: intake.render_modes(),
            needy_kinds: note.iter().flat_map(|note| &note.new_kinds).copied().collect(),
            intake,
            keys: core.keys().clone(),
            is_refresh,
            note: note.unwrap_or_default(),
            has_noted_run: false,
            checked_seeds: seeds,
            next_pass: Time::ZERO,
            rendered_later: 0,
            has_pages: core.counters().get(Counter::Due) > 0,
        })
    }

    pub fn earlier(&self) -> &EarlierCrawl {
        &self.note.earlier
    }

    pub fn depth_note(&self) -> DepthNote {
        self.note.depths
    }

    pub fn set_depth_note(&mut self, depths: DepthNote, core: &mut Core) -> Result<()> {
        if std::mem::replace(&mut self.note.depths, depths) == depths { Ok(()) } else { store(&self.note, core) }
    }

    /// The pages of `kind` that were not rendered are now owed that.
    pub fn add_needy_kind(&mut self, kind: Kind, core: &mut Core) -> Result<()> {
        self.needy_kinds.insert(kind);
        self.note.new_kinds.push(kind);
        store(&self.note, core)
    }

    fn has_new_kinds(&self) -> bool {
        !self.note.new_kinds.is_empty() && self.intake.may_render()
    }

    /// Whether `entry` is a route or was rendered at its last visit, and would not be rendered now.
    pub fn lacks_browser_for(&self, Entry { url, ticket }: &Entry) -> bool {
        let needs_one =
            Parts::of(url).route().is_some() || Memo::in_ticket(ticket).is_some_and(|memo| memo.is_rendered());
        needs_one && self.render_modes.of(queue_name(url)) == Render::Off
    }

    fn is_filled_by_browser(&self, gap: &Gap, Entry { url, ticket }: &Entry) -> bool {
        let Gap::Unrendered(kind) = gap else { return false };
        let mode = self.render_modes.of(queue_name(url));
        let is_needy = is_owed_rendering(ticket) || kind.is_some_and(|kind| self.needy_kinds.contains(&kind));
        gap.is_filled_by_rendering(mode) || (mode == Render::Auto && is_needy)
    }

    /// The gaps that today's settings fill of a known page at `depth`. There are none if they leave the page itself out.
    pub fn filled_gaps(&self, entry: &Entry, depth: u32, policy: &Policy) -> Vec<Gap> {
        let Entry { url, ticket } = entry;
        let Some(memo) = Memo::in_ticket(ticket) else { return Vec::new() };
        let mut gaps = memo.gaps(ticket.class.role, self.earlier());
        let is_above_limit = self.intake.max_depth.is_some_and(|most| depth < most);
        gaps.retain(|gap| {
            gap.is_filled_by(&self.intake, &policy.seeds)
                || self.is_filled_by_browser(gap, entry)
                || (matches!(gap, Gap::Depth(_)) && is_above_limit)
        });
        if !gaps.is_empty() && policy.check(url, depth, ticket.class.role).is_err() {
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
        let Some(facts) = outcome.facts() else {
            let is_private = outcome.page.error_kind == Some(ErrorKind::PrivateAddress);
            return Vec::from_iter(is_private.then_some(Gap::PrivateAddress { private_seeds: u32::MAX }));
        };
        let mut gaps = facts.gaps(&self.intake, seeds);
        if self.note.depths.may_have_shorter_ways {
            gaps.extend(Ways::of(&outcome.links, &self.keys, self.intake.max_depth.is_some()).map(Gap::Ways));
        }
        gaps
    }
}

impl Dispatcher {
    /// What a visit to `entry` is to get that its last one did not.
    pub(super) fn owed_to(&self, entry: &Entry) -> Owed {
        let mut gaps = self.catching_up.filled_gaps(entry, entry.ticket.depth, &self.policy);
        // A page that has moved up gives its links a new depth.
        gaps.extend(new_depth(&entry.ticket).filter(|_| entry.ticket.known.is_some()).map(Gap::Depth));
        Owed::of(gaps.iter(), self.catching_up.is_refresh)
    }

    /// Call it before any lease of this run ends.
    pub(super) fn note_gaps_of_run(&mut self) -> Result<()> {
        let CatchingUp { intake, note, has_noted_run, checked_seeds, .. } = &mut self.catching_up;
        if std::mem::replace(has_noted_run, true) {
            return Ok(());
        }
        let mut gaps = PageFacts::with_every_gap().gaps(intake, *checked_seeds);
        gaps.retain(|gap| !note.possible_gaps.contains(gap));
        if gaps.is_empty() {
            return Ok(());
        }
        note.possible_gaps.append(&mut gaps);
        store(note, &mut self.core)
    }

    /// Whether seeds have come since the links of `outcome` were read, and take some of them in, or its kind has turned
    /// out to need a browser. A pass may have been made for that already, so the page must be asked for again and not be recorded.
    pub(super) fn has_missed_pass(&self, entry: &Entry, outcome: &Outcome) -> bool {
        if let Scripts::NotRun(Some(kind)) = outcome.left_out.scripts
            && self.catching_up.needy_kinds.contains(&kind)
        {
            return true;
        }
        let is_filled = |gap: &Gap| gap.is_filled_by(&self.catching_up.intake, &self.policy.seeds);
        match outcome.left_out.seeds {
            Some(seeds) => {
                seeds != self.policy.seeds.count() && self.catching_up.gaps_of(outcome).iter().any(is_filled)
            }
            // Its links were not read, as after a 304.
            None => !outcome.owed.links && self.owed_to(entry).links,
        }
    }

    /// Whether seeds have come that may call for a pass, or kinds that do.
    pub(super) fn may_owe_pass(&self) -> bool {
        self.catching_up.checked_seeds != self.policy.seeds.count() || self.catching_up.has_new_kinds()
    }

    /// Call it after each commit of the frontier.
    pub(super) fn catch_up_if_due(&mut self, now: Time) -> Result<()> {
        if self.may_owe_pass() && now >= self.catching_up.next_pass && !is_raised(&self.stop) {
            let asked = self.catch_up()?;
            self.catching_up.rendered_later += asked.causes.get(Gap::Unrendered(None).cause()).unwrap_or(&0);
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
        let mut filled_gaps = note.possible_gaps.clone();
        filled_gaps.retain(|gap| gap.is_filled_by(intake, &self.policy.seeds));
        self.note_shorter_ways(&filled_gaps)?;
        let moved_up = if self.owes_depth_pass() { self.make_depth_pass()? } else { 0 };
        let mut asked = AskedAgain { pages: moved_up, causes: BTreeMap::new() };
        asked.causes.extend((moved_up > 0).then_some((Ways::CAUSE, moved_up)));
        if filled_gaps.is_empty() && !self.catching_up.has_new_kinds() {
            return Ok(asked);
        }
        let stop = self.stop.clone();
        self.adopt_all()?;
        self.wake_owed_pages(&mut asked, &stop)?;
        if !is_raised(&stop) {
            let CatchingUp { intake, note, .. } = &mut self.catching_up;
            note.possible_gaps = PageFacts::with_every_gap().gaps(intake, seeds);
            if intake.may_render() {
                note.new_kinds.clear();
            }
            store(note, &mut self.core)?;
        }
        self.catching_up.has_pages |= asked.pages > 0;
        self.catching_up.next_pass = Time::now() + Time::now().since(began) * PAUSE_FACTOR;
        self.commit_frontier()?;
        Ok(asked)
    }

    /// Ends early if the run is told to stop.
    pub(super) fn adopt_all(&mut self) -> Result<()> {
        while !is_raised(&self.stop) && self.adopt_some(Time::NEVER)? {}
        Ok(())
    }

    fn wake_owed_pages(&mut self, asked: &mut AskedAgain, stop: &AtomicBool) -> Result<()> {
        let mut is_owed = |Waiting { entry, .. }: &mut Waiting| {
            if is_raised(stop) {
                return false;
            }
            let gaps = self.catching_up.filled_gaps(entry, entry.ticket.depth, &self.policy);
            for cause in BTreeSet::from_iter(gaps.iter().map(Gap::cause)) {
                *asked.causes.entry(cause).or_default() += 1;
            }
            if gaps.iter().any(|gap| matches!(gap, Gap::Unrendered(Some(_)))) {
                entry.ticket.metadata = OWED_RENDERING.to_vec();
            }
            asked.pages += u64::from(!gaps.is_empty());
            !gaps.is_empty()
        };
        self.core.wake_known_where(Some(Band::Deferred), &mut is_owed)
    }
}

pub(super) fn is_owed_rendering(ticket: &Ticket) -> bool {
    ticket.metadata == OWED_RENDERING
}

pub(super) fn is_raised(stop: &AtomicBool) -> bool {
    stop.load(Ordering::Relaxed)
}
