//! The key rules that a crawl has had, and which of the filter's marks still count.
//!
//! While rules are only added, URLs that shared a key go on sharing one, so an old mark still stands for a URL of its
//! key. Once a rule is taken away it may not: `/a/` has marked `/a`, which is now another page. The filter cannot
//! forget, so that generation begins a new *era*, whose marks are hashed apart from all earlier ones.

use serde::{Deserialize, Serialize};

use super::{Fingerprint, KeyRules};

/// The rules that a crawl began with are generation 0, and each `--rekey` begins the next.
/// The names of the fields are a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct KeyHistory {
    #[serde(rename = "keys")]
    pub current: KeyRules,
    #[serde(default, rename = "earlier_keys")]
    earlier: Vec<KeyRules>,
    /// The first generation of each era but the first.
    #[serde(default)]
    era_starts: Vec<u32>,
}

impl KeyHistory {
    pub fn new(current: KeyRules) -> Self {
        Self { current, earlier: Vec::new(), era_starts: Vec::new() }
    }

    pub fn generation(&self) -> u32 {
        self.earlier.len() as u32
    }

    pub fn of_generation(&self, generation: u32) -> &KeyRules {
        self.earlier.get(generation as usize).unwrap_or(&self.current)
    }

    /// Whether `next` lacks a rule under which the present era has made marks.
    pub fn needs_new_era(&self, next: &KeyRules) -> bool {
        let mut generations = self.era_of(self.generation())..=self.generation();
        generations.any(|generation| !next.has_all_of(self.of_generation(generation)))
    }

    pub fn advance(&mut self, next: KeyRules, begins_era: bool) {
        self.earlier.push(std::mem::replace(&mut self.current, next));
        if begins_era {
            self.era_starts.push(self.generation());
        }
    }

    /// The first generation of the era that `generation` is in.
    fn era_of(&self, generation: u32) -> u32 {
        self.era_starts.iter().copied().rfind(|&start| start <= generation).unwrap_or(0)
    }

    /// What the filter holds for a `mark` that is made in `generation`.
    pub fn in_filter_of(&self, generation: u32, mark: Fingerprint) -> Fingerprint {
        match self.era_of(generation) {
            0 => mark,
            era => Fingerprint::of(&[mark.0.as_slice(), &era.to_le_bytes()].concat()),
        }
    }

    /// What the filter holds for a `mark` that is made now.
    pub fn in_filter(&self, mark: Fingerprint) -> Fingerprint {
        self.in_filter_of(self.generation(), mark)
    }

    /// Whether `url` has another key now than it had in `generation`.
    pub fn has_changed_key(&self, url: &str, generation: u32) -> bool {
        generation < self.generation()
            && self.of_generation(generation).fingerprint(url) != self.current.fingerprint(url)
    }

    /// Whether the mark that `url` made in `generation` is no longer that of its key.
    pub fn is_mark_outdated(&self, url: &str, generation: u32) -> bool {
        generation < self.era_of(self.generation()) || self.has_changed_key(url, generation)
    }
}
