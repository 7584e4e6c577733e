//! In which order a host's URLs go.

use regex::RegexSet;
use serde::{Deserialize, Serialize};

use super::compile_patterns;
use crate::error::Result;

/// One of the first-in, first-out lines of a host's queue. A band's URLs go only while the bands before it are empty.
// The order of the variants is a stored format, and so are their names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Band {
    /// For the URLs that match `prefer`.
    Preferred,
    /// For all others.
    #[default]
    Normal,
    /// For the URLs that match `defer`.
    Deferred,
    /// After all others. No pattern moves a URL into it or out of it.
    Last,
}

impl Band {
    pub(crate) const ALL: [Self; 4] = [Self::Preferred, Self::Normal, Self::Deferred, Self::Last];
}

/// The patterns of `--prefer` and `--defer`, as a crawl stores them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct OrderPatterns {
    pub prefer: Vec<String>,
    pub defer: Vec<String>,
}

/// Gives each URL its band.
pub(crate) struct Order {
    pub patterns: OrderPatterns,
    prefer: Option<RegexSet>,
    defer: Option<RegexSet>,
}

impl Order {
    pub fn new(prefer: &[String], defer: &[String]) -> Result<Self> {
        let mut patterns = OrderPatterns { prefer: prefer.to_vec(), defer: defer.to_vec() };
        patterns.prefer.sort();
        patterns.defer.sort();
        Ok(Self { patterns, prefer: compile_patterns("prefer", prefer)?, defer: compile_patterns("defer", defer)? })
    }

    pub fn band_of(&self, url: &str) -> Band {
        let matches = |patterns: &Option<RegexSet>| patterns.as_ref().is_some_and(|set| set.is_match(url));
        if matches(&self.defer) {
            Band::Deferred
        } else if matches(&self.prefer) {
            Band::Preferred
        } else {
            Band::Normal
        }
    }
}
