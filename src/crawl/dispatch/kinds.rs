//! Choosing the pages that go to the browser, and learning from them which [kinds](Kind) need it.
//!
//! The first pages of a kind are *samples*, and so is every 32nd after them. Once the browser has added something to a
//! page, all of its kind are rendered, and a pass brings back those that were passed over. The verdicts are labels of the
//! samples' records, so they outlive a kill.

use foldhash::HashMap;

use super::Dispatcher;
use super::catching_up::is_owed_rendering;
use crate::Render;
use crate::crawl::outcome::{Candidate, Outcome};
use crate::error::Result;
use crate::extract::Kind;
use crate::frontier::schedule::FlightId;
use crate::frontier::{Entry, QueueId, Time};
use crate::learn::{Label, Memory};
use crate::normalize::Parts;
use crate::refresh::{Memo, Scripts};
use crate::stats::{Counter, RenderReason};

const FIRST_SAMPLES: u32 = 3;
const SAMPLE_EVERY: u32 = 32;
/// Beyond this, all are forgotten, and recalled from their labels.
const MAX_KINDS: usize = 200_000;
/// So many pages may be with the browser or wait for it: of one host, and of all. A kill has them fetched again.
const MAX_RENDERING_OF_HOST: u32 = 16;
const MAX_RENDERING: u32 = 1024;

#[derive(Default)]
struct Experience {
    needs_browser: bool,
    /// The pages that were asked about, and the samples to which the browser has added nothing.
    pages: u32,
    plain_samples: u32,
}

#[derive(Default)]
pub(super) struct Kinds(HashMap<Kind, Experience>);

fn label_if_needy(kind: Kind) -> Label {
    kind.0
}

fn label_if_plain(kind: Kind) -> Label {
    !kind.0
}

impl Kinds {
    fn of(&mut self, kind: Kind, memory: &dyn Memory) -> &mut Experience {
        if self.0.len() >= MAX_KINDS {
            self.0.clear();
        }
        self.0.entry(kind).or_insert_with(|| {
            let samples = if memory.find(label_if_plain(kind)).is_some() { FIRST_SAMPLES } else { 0 };
            Experience {
                needs_browser: memory.find(label_if_needy(kind)).is_some(),
                pages: samples,
                plain_samples: samples,
            }
        })
    }
}

impl Dispatcher {
    /// Why the page of `entry` is to be rendered, if it is. Its flight then goes on without a slot.
    pub fn choose_rendering(
        &mut self,
        lease: FlightId,
        entry: &Entry,
        page: Candidate,
        now: Time,
    ) -> Option<RenderReason> {
        let host = self.core.schedule().flights().get(lease)?.queue;
        let reason = self.reason_to_render(entry, page)?;
        self.core.begin_rendering(lease, now);
        self.recorder.restart_portions((host, entry.ticket.id));
        self.line_up(host);
        Some(reason)
    }

    fn reason_to_render(&mut self, Entry { url, ticket }: &Entry, page: Candidate) -> Option<RenderReason> {
        let url = Parts::of(url);
        if self.catching_up.render_modes.of(url.host) == Render::Always {
            return Some(RenderReason::Always);
        } else if url.route().is_some() {
            return Some(RenderReason::Route);
        } else if page.is_shell {
            return Some(RenderReason::EmptyShell);
        } else if Memo::in_ticket(ticket).is_some_and(|memo| memo.is_rendered()) {
            return Some(RenderReason::Before);
        }
        let is_owed = is_owed_rendering(ticket) || self.catching_up.needy_kinds.contains(&page.kind?);
        let kind = self.kinds.of(page.kind?, self.core.memory());
        kind.pages = kind.pages.wrapping_add(1);
        if kind.needs_browser || is_owed {
            Some(RenderReason::Kind)
        } else {
            (kind.pages <= FIRST_SAMPLES || kind.pages.is_multiple_of(SAMPLE_EVERY)).then_some(RenderReason::Sample)
        }
    }

    /// Call it before the page of `outcome` is recorded.
    pub(super) fn learn_kind(&mut self, outcome: &mut Outcome) -> Result<()> {
        let Some(kind) = outcome.rendered_kind else { return Ok(()) };
        let experience = self.kinds.of(kind, self.core.memory());
        if outcome.links.counts.get(Counter::RenderGained) > 0 {
            outcome.labels.push(label_if_needy(kind));
            if !std::mem::replace(&mut experience.needs_browser, true) {
                self.catching_up.add_needy_kind(kind, &mut self.core)?;
            }
        } else if outcome.left_out.scripts == Scripts::Run {
            experience.plain_samples = experience.plain_samples.saturating_add(1);
            outcome.labels.extend((experience.plain_samples >= FIRST_SAMPLES).then(|| label_if_plain(kind)));
        }
        Ok(())
    }

    /// Whether the browser has fallen so far behind that `host` is asked for no further page.
    pub(super) fn is_ahead_of_browser(&self, host: QueueId) -> bool {
        self.core.schedule().rendering_of(host) >= MAX_RENDERING_OF_HOST
    }

    /// The same for all hosts.
    pub(super) fn are_all_ahead_of_browser(&self) -> bool {
        self.core.schedule().flights().rendering() >= MAX_RENDERING
    }

    pub fn is_rendering(&self, lease: FlightId) -> bool {
        self.core.schedule().flights().get(lease).is_some_and(|flight| flight.is_rendering)
    }
}
