//! What a browser has done for the crawl, and what it could do.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Counter, Counters};

/// The pages that were rendered, and those that seem to need it. Each counts as its last record has it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RenderStats {
    /// Pages that were not rendered, and have a script and next to no text.
    pub empty_shells: u64,
    /// Pages whose scripts were run.
    pub rendered: u64,
    /// `rendered`, by the `reason` in their records.
    pub reasons: BTreeMap<String, u64>,
    /// Those of `rendered` to which the browser has added words, links or the value of a field.
    pub gained: u64,
    /// The words that it has added to all of them.
    pub words_added: u64,
    /// The links that it has added, each counted once for a page.
    pub links_added: u64,
    /// Those of `rendered` that were stopped, or that lack an answer.
    pub in_part: u64,
}

impl RenderStats {
    pub(crate) fn new(counters: &Counters) -> Self {
        let mut reasons = BTreeMap::new();
        for (counter, pages) in counters.iter() {
            if let Counter::Rendered(reason) = counter {
                reasons.insert(reason.name().to_owned(), pages);
            }
        }
        Self {
            empty_shells: counters.get(Counter::EmptyShells),
            rendered: reasons.values().sum(),
            reasons,
            gained: counters.get(Counter::RenderGained),
            words_added: counters.get(Counter::WordsAdded),
            links_added: counters.get(Counter::LinksAdded),
            in_part: counters.get(Counter::RenderedInPart),
        }
    }
}
