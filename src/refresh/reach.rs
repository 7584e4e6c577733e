//! The settings that decide which of a page's links are followed. A 304 has no links, so it must not hide any.

use serde::{Deserialize, Serialize};

use crate::frontier::RunRules;
use crate::normalize::Fingerprint;

/// The order of the fields is a stored format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Reach {
    /// The hash of `--include`, `--exclude` and `--max-depth`.
    pub(super) selection: u32,
    pub(super) assets: bool,
    pub(super) sitemaps: bool,
}

impl Reach {
    pub fn of(run: &RunRules) -> Self {
        let selection = postcard::to_stdvec(&(&run.include, &run.exclude, run.max_depth));
        let selection = Fingerprint::of(&selection.expect("writing to memory cannot fail")).bits() as u32;
        Self { selection, assets: run.assets, sitemaps: run.sitemaps }
    }
}
