//! What has gone wrong and still stands: some dead pages of each cause, and the origins that are down.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use super::frame::{Event, Head};
use crate::frontier::highlights::SHOWN;
use crate::normalize::{Fingerprint, Parts};
use crate::stats::Counter;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Troubles {
    /// By their cause, the latest first.
    dead_pages: BTreeMap<Counter, VecDeque<DeadPage>>,
    /// What went wrong, by the URL of the origin's root.
    pub unreachable_origins: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct DeadPage {
    url: Fingerprint,
    /// That of the frame with its record.
    position: u64,
}

impl Troubles {
    pub fn apply(&mut self, position: u64, head: &Head) {
        let url = || Fingerprint::of(head.url.as_bytes());
        if head.counts.takes_back_dead_page() {
            let url = url();
            self.dead_pages.values_mut().for_each(|pages| pages.retain(|page| page.url != url));
        }
        if let (Event::Completed { .. }, Some(cause)) = (&head.event, head.counts.cause_of_death()) {
            let pages = self.dead_pages.entry(cause).or_default();
            pages.truncate(SHOWN - 1);
            pages.push_front(DeadPage { url: url(), position });
        }

        if let Event::Outage { problem } = head.event {
            self.unreachable_origins.insert(head.url.to_owned(), problem.to_owned());
        } else if !self.unreachable_origins.is_empty() && has_answered(head) {
            self.unreachable_origins.remove(&Parts::of(head.url).sibling("/"));
        }
    }

    /// The positions of the dead pages' frames.
    pub fn dead_frames(&self) -> impl Iterator<Item = u64> {
        self.dead_pages.values().flatten().map(|page| page.position)
    }
}

/// Whether the frame shows that the origin of its URL is up.
fn has_answered(head: &Head) -> bool {
    let outcomes = [Counter::Fetched, Counter::Blocked];
    matches!(head.event, Event::Returned) || outcomes.iter().any(|&counter| head.counts.get(counter) > 0)
}
