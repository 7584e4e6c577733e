//! Whether a host's sitemaps tell the truth about when its pages have changed.

use serde::{Deserialize, Serialize};

const TRUE_NEEDED: u32 = 3;
const TRUE_PER_FALSE: u32 = 3;
/// At this many trials the older half is forgotten.
const MAX_TRIALS: u32 = 32;

/// The pages that were fetched early because of their `lastmod`, by whether they had changed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct LastmodTrust {
    changed: u32,
    unchanged: u32,
}

impl LastmodTrust {
    pub fn add(&mut self, had_changed: bool) {
        if self.changed + self.unchanged >= MAX_TRIALS {
            self.changed /= 2;
            self.unchanged /= 2;
        }
        if had_changed { self.changed += 1 } else { self.unchanged += 1 }
    }

    pub fn is_proved(self) -> bool {
        self.changed >= TRUE_NEEDED.max(self.unchanged * TRUE_PER_FALSE)
    }

    /// While it is not proved, how many pages one reading of a sitemap may bring forward, to try it.
    pub fn trials(self) -> u32 {
        if self.unchanged < TRUE_NEEDED { TRUE_NEEDED } else { 1 }
    }
}
