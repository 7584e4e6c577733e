//! What is kept of a run's settings, for whoever reads the crawl later.

use serde::{Deserialize, Serialize};

use crate::settings::Intervals;
use crate::{Scope, Settings};

/// The settings of a run that tell why it left a URL out, and what its records hold.
/// It is stored as JSON, so fields can be added, and none can be renamed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct RunRules {
    pub scope: Scope,
    pub include: Vec<String>,
    pub exclude: Vec<String>,
    pub max_depth: Option<u32>,
    pub allow_private: bool,
    pub blocklist: Option<String>,
    /// The names of the fields from `--extract`.
    pub fields: Vec<String>,
    pub keeps_links: bool,
    pub assets: bool,
    pub sitemaps: bool,
    /// The selector of `--content`.
    pub content: Option<String>,
    /// `None` if it did not refresh.
    pub intervals: Option<Intervals>,
}

impl RunRules {
    pub fn of(settings: &Settings) -> Self {
        let blocklist = settings.blocklist.as_ref().and_then(|path| path.canonicalize().ok());
        let named_selectors = settings.extract.iter().filter_map(|field| field.split_once('='));
        Self {
            scope: settings.scope,
            include: settings.include.clone(),
            exclude: settings.exclude.clone(),
            max_depth: settings.max_depth,
            allow_private: settings.allow_private,
            blocklist: blocklist.map(|path| path.display().to_string()),
            fields: named_selectors.map(|(name, _)| name.trim().trim_end_matches("[]").to_owned()).collect(),
            keeps_links: settings.links,
            assets: settings.assets,
            sitemaps: settings.sitemaps,
            content: settings.content.clone(),
            intervals: settings.intervals(),
        }
    }
}
