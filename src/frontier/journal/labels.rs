//! The labels of recent records, in bounded memory. Each leads to the position of a frame.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::memory::Label;

/// The last this many different labels are always remembered, and at most twice as many.
const GENERATION: usize = 900_000;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Labels {
    young: HashMap<Label, u64>,
    old: HashMap<Label, u64>,
}

impl Labels {
    pub fn find(&self, label: Label) -> Option<u64> {
        self.young.get(&label).or_else(|| self.old.get(&label)).copied()
    }

    /// A label that is known keeps its position, and is remembered for longer.
    pub fn insert(&mut self, label: Label, position: u64) {
        self.young.entry(label).or_insert_with(|| self.old.get(&label).copied().unwrap_or(position));
        if self.young.len() == GENERATION {
            std::mem::swap(&mut self.young, &mut self.old);
            self.young.clear();
        }
    }
}
