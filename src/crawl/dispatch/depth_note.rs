//! What is stored for the passes of `depths.rs`.

use serde::{Deserialize, Serialize};

use crate::frontier::Ticket;

/// The metadata of a URL that has moved up is this, and its new depth.
const MOVED_UP: &[u8] = b"\xffdepth 1";

/// It is stored as JSON, so fields can be added, and none can be renamed.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct DepthNote {
    /// The crawl has gained seeds or links since it had pages. It stays so for good.
    pub may_have_shorter_ways: bool,
    /// Some of those ways may not have been acted on.
    pub has_unchecked_ways: bool,
    /// The sum of the short keys of the seeds that have been acted on last.
    pub seed_sum: u64,
}

pub(super) fn metadata_of_depth(depth: u32) -> Vec<u8> {
    [MOVED_UP, &depth.to_le_bytes()].concat()
}

/// The depth that a pass has woken the URL of `ticket` for.
pub(super) fn new_depth(ticket: &Ticket) -> Option<u32> {
    Some(u32::from_le_bytes(ticket.metadata.strip_prefix(MOVED_UP)?.try_into().ok()?))
}
