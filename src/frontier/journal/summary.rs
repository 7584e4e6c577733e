//! What a catalog's journal keeps of the frames that it drops.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Dedup;
use crate::filter::Spec;
use crate::normalize::KeyRules;
use crate::stats::{Counts, Timeline};

/// Those totals that a catalog has. It is stored as JSON, so fields can be added, and none can be renamed.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Summary {
    pub keys: KeyRules,
    pub spec: Spec,
    pub dedup: Dedup,
    pub counts: Counts,
    pub repeated: Vec<(String, u64)>,
    pub timeline: Timeline,
    pub specs: Vec<(Duration, Spec)>,
    pub held_before: u64,
    pub loss_before: f64,
}
