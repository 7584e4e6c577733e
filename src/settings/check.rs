//! What makes a crawl a check of its site's links.

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Check {
    /// Whether no other host is asked.
    pub is_offline: bool,
    /// The name of a page that no site has. It is asked for beside each seed, to see what the site says of such a page.
    pub made_up_name: String,
}

impl Check {
    pub fn is_made_up(&self, url: &str) -> bool {
        url.contains(&self.made_up_name)
    }
}
