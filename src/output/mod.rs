//! The files that a crawl writes for its users.

mod page;
mod pages_file;
pub(crate) mod warc;

pub use page::Page;
pub(crate) use pages_file::{PAGES_FILE, PagesEnd, PagesFile};
