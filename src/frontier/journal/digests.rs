//! The digests of recent records, in bounded memory.

use foldhash::HashSet;
use serde::{Deserialize, Serialize};

/// The last this many different digests are always remembered, and at most twice as many.
const GENERATION: usize = 900_000;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Digests {
    young: HashSet<u64>,
    old: HashSet<u64>,
}

impl Digests {
    pub fn contains(&self, digest: u64) -> bool {
        self.young.contains(&digest) || self.old.contains(&digest)
    }

    pub fn insert(&mut self, digest: u64) {
        if self.young.insert(digest) && self.young.len() == GENERATION {
            std::mem::swap(&mut self.young, &mut self.old);
            self.young.clear();
        }
    }
}
