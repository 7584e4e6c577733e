//! Which pages are given to a browser.

use serde::{Deserialize, Serialize};

/// Whether a page's scripts are run, in the user's Chromium or Chrome. All but `Off` need the Cargo feature `render`.
// The names are a stored format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Render {
    /// Never.
    #[default]
    Off,
    /// For empty shells, for the kinds of page to which a browser has added something, and for samples of the others.
    Auto,
    /// For every HTML page.
    Always,
}

impl Render {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Off => "off",
            Self::Auto => "auto",
            Self::Always => "always",
        }
    }
}
