//! The files that a crawl writes for its users.

pub(crate) mod graph;
mod page;
mod pages_file;
mod recovered;
pub(crate) mod volumes;
pub(crate) mod warc;

pub use page::Page;
pub(crate) use pages_file::{Expected, PAGES_FILE, PagesEnd, PagesFile};
