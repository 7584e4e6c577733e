//! The hashes of recent bodies, in bounded memory.

use foldhash::HashSet;
use serde::{Deserialize, Serialize};

/// The last this many different bodies are always remembered, and at most twice as many.
const GENERATION: usize = 900_000;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Contents {
    young: HashSet<u64>,
    old: HashSet<u64>,
}

impl Contents {
    pub fn contains(&self, hash: u64) -> bool {
        self.young.contains(&hash) || self.old.contains(&hash)
    }

    pub fn insert(&mut self, hash: u64) {
        if self.young.insert(hash) && self.young.len() == GENERATION {
            std::mem::swap(&mut self.young, &mut self.old);
            self.young.clear();
        }
    }
}
