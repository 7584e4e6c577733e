//! What is kept of a run's settings, for whoever reads the crawl later.

use serde::{Deserialize, Serialize};

use crate::Settings;
use crate::settings::{Intake, Intervals};

/// It is stored as JSON, so fields can be added, and none can be renamed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct RunRules {
    #[serde(flatten)]
    pub intake: Intake,
    /// `None` if it did not refresh.
    pub intervals: Option<Intervals>,
}

impl RunRules {
    pub fn of(settings: &Settings) -> Self {
        Self { intake: Intake::of(settings), intervals: settings.intervals() }
    }
}
