//! Reading a crawl, while it runs or afterwards: explanations, exports, the report and metrics.

mod broken;
pub(crate) mod explain;
pub(crate) mod export;
pub(crate) mod figures;
mod metrics;
mod overview;
mod report;
pub(crate) mod server;
mod table;

pub(crate) use overview::{HostOrder, HostRow, Overview, Source};
pub(crate) use report::report;
pub(crate) use table::{Format, Table};
