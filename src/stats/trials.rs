//! How often each parameter has changed a page, on any host. `--drop-params` too holds for all hosts.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::parameters::MAX_NAME_BYTES;
use crate::learn::Trial;

/// Further names are not counted, and so get no advice. Forgetting one could hide that it has made a difference.
const MAX_NAMES: usize = 2048;

/// By the name in lower case. In a job it is stored as JSON.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Trials(BTreeMap<String, Tally>);

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Tally {
    pub same: u64,
    pub different: u64,
}

impl Trials {
    pub fn add(&mut self, trials: &[Trial]) {
        for Trial { parameter, was_idle } in trials {
            let name = parameter.to_ascii_lowercase();
            if self.0.contains_key(&name) || (self.0.len() < MAX_NAMES && name.len() <= MAX_NAME_BYTES) {
                let tally = self.0.entry(name).or_default();
                if *was_idle { tally.same += 1 } else { tally.different += 1 }
            }
        }
    }

    pub fn merge(&mut self, other: &Self) {
        for (name, more) in &other.0 {
            let tally = self.0.entry(name.clone()).or_default();
            tally.same += more.same;
            tally.different += more.different;
        }
    }

    pub(super) fn of(&self, name: &str) -> Tally {
        self.0.get(&name.to_ascii_lowercase()).copied().unwrap_or_default()
    }
}
