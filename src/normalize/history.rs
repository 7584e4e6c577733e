//! The key rules that a crawl has had.

use serde::{Deserialize, Serialize};

use super::KeyRules;

/// The rules that a crawl began with are generation 0, and each `--rekey` begins the next.
/// The names of the fields are a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct KeyHistory {
    #[serde(rename = "keys")]
    pub current: KeyRules,
    #[serde(default, rename = "earlier_keys")]
    earlier: Vec<KeyRules>,
}

impl KeyHistory {
    pub fn new(current: KeyRules) -> Self {
        Self { current, earlier: Vec::new() }
    }

    pub fn generation(&self) -> u32 {
        self.earlier.len() as u32
    }

    pub fn of_generation(&self, generation: u32) -> &KeyRules {
        self.earlier.get(generation as usize).unwrap_or(&self.current)
    }

    pub fn advance(&mut self, next: KeyRules) {
        self.earlier.push(std::mem::replace(&mut self.current, next));
    }

    /// Whether `url` has another key now than it had in `generation`.
    pub fn has_changed_key(&self, url: &str, generation: u32) -> bool {
        generation < self.generation()
            && self.of_generation(generation).fingerprint(url) != self.current.fingerprint(url)
    }
}
