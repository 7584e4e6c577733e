//! How a page is found again by what it was like. The frontier keeps this for its callers, and does not interpret it.

use serde::{Deserialize, Serialize};

use crate::error::Result;

/// A hash of something about a page, by which the page can be found again.
pub(crate) type Label = u64;
/// What the memory calls a page.
pub(crate) type PageId = u64;

/// The pages that were recorded lately.
pub(crate) trait Memory {
    /// The original of the first page that had `label`.
    fn find(&self, label: Label) -> Option<PageId>;
    fn url(&mut self, page: PageId) -> Result<String>;
}

/// What is kept with a page's record. The order of the fields is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Findings {
    pub labels: Vec<Label>,
    /// The first page with its content, if that is another.
    pub original: Option<PageId>,
    pub trials: Vec<Trial>,
}

/// A pair of pages whose URLs differ only in one parameter. The order of the fields is a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Trial {
    pub parameter: String,
    pub was_idle: bool,
}
