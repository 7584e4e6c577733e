//! When a run fetches a page again.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Settings;

/// Which of the pages that it has already a run fetches again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Refresh {
    /// None of them.
    #[default]
    Off,
    /// Those that were last fetched longer ago than this.
    After(Duration),
    /// Each after an interval of its own, from how often it has changed, between [`Settings::refresh_min`] and
    /// [`Settings::refresh_max`].
    Auto,
}

/// The bounds on the time between two visits to a page. It is stored as JSON, so no field can be renamed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Intervals {
    pub shortest: Duration,
    pub longest: Duration,
}

impl Settings {
    /// `None` for a run that does not refresh.
    pub(crate) fn intervals(&self) -> Option<Intervals> {
        match self.refresh {
            Refresh::Off => None,
            Refresh::After(age) => Some(Intervals { shortest: age, longest: age }),
            Refresh::Auto => Some(Intervals { shortest: self.refresh_min, longest: self.refresh_max }),
        }
    }
}
