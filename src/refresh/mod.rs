//! Keeping pages fresh: what is remembered of a page between visits, whether it has changed, and when it is due.
//!
//! A page that has a record is *known*. The frontier keeps each known page with a [`Memo`], which is opaque bytes to it, in
//! a *group* that is sorted by the time of the last visit. A page's group follows from its history alone, and a run's
//! settings give each group its interval. So the settings can change from run to run, and no page has to move.
//! A page is also due if today's settings would take more from it than its last visit did, which its [`Gap`]s tell.

mod claims;
mod earlier;
mod gaps;
mod memo;
mod recall;
mod timetable;
mod version;
mod ways;

pub(crate) use claims::{Claim, Claims};
pub(crate) use earlier::EarlierCrawl;
pub(crate) use gaps::{Gap, Owed, PageFacts, Scripts};
pub(crate) use memo::{Judgement, Memo, Visited};
pub(crate) use timetable::{Timetable, next_due};
pub(crate) use version::{TextHash, Version};

/// How the problem of a host begins whose known pages have mostly failed. It is stored, so it cannot change.
pub(crate) const FAILED_REFRESH: &str = "the refresh failed";
pub(crate) use ways::{ShortKey, Ways, short_key};
