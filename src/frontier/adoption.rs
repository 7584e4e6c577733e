//! What a store is told when pages of its journal become known pages.

use serde::{Deserialize, Serialize};

use super::entry::Entry;
use super::waiting::Ending;

/// The most pages that one step adopts or wakes.
pub(super) const PAGES_PER_STEP: usize = if cfg!(test) { 3 } else { 2048 };

/// How far a journal's pages have been adopted. The order of the fields is a stored format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Cursor {
    pub position: u64,
    /// The position of the first frame of the run that wrote there.
    pub run_start: Option<u64>,
}

/// The order of the fields is a stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct AdoptedPage {
    pub entry: Entry,
    /// The list of ended URLs that it leaves, if it is on one, with the position of its frame.
    pub listed: Option<(Ending, u64)>,
}
