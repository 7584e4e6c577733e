//! Reading a crawl, while it runs or afterwards: explanations, exports, the report and metrics.
//!
//! All of it reads through a [`View`](crate::frontier::view::View), and so works on a folder and on a job alike.

#[cfg(feature = "cli")]
mod broken;
#[cfg(feature = "cli")]
mod catalog;
#[cfg(feature = "cli")]
mod changes;
#[cfg(feature = "cli")]
pub(crate) mod check;
mod difference;
#[cfg(feature = "cli")]
mod duplicates;
#[cfg(feature = "cli")]
pub(crate) mod explain;
#[cfg(feature = "cli")]
pub(crate) mod explanation;
#[cfg(feature = "cli")]
pub(crate) mod export;
pub(crate) mod figures;
#[cfg(feature = "cli")]
mod file_names;
#[cfg(feature = "cli")]
pub(crate) mod files;
mod hosts;
#[cfg(feature = "cli")]
mod links;
#[cfg(feature = "cli")]
mod metrics;
mod overview;
mod refresh_run;
mod report;
mod seeds;
#[cfg(feature = "cli")]
pub(crate) mod server;
#[cfg(feature = "cli")]
mod table;
mod troubles;

#[cfg(feature = "cli")]
pub(crate) use self::{
    hosts::{HostOrder, HostRow, Hosts},
    overview::flags_for,
    troubles::Cause,
};
pub(crate) use overview::Overview;
pub(crate) use report::render;
#[cfg(feature = "cli")]
pub(crate) use table::{Format, Table};

use crate::frontier::Location;
use crate::{Error, Settings};

/// The figures and charts of the crawl that `settings` name, as one HTML page. The crawl may be running.
pub fn report(settings: &Settings) -> Result<String, Error> {
    Ok(render(&Overview::read(&Location::of(settings)?)?))
}
