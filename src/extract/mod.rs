//! From the bytes of a page or a sitemap to the links in it, as they are written there.

mod charset;
mod dom;
mod markup;
mod scanner;
mod search;
pub(crate) mod sitemap;
mod tags;
#[cfg(test)]
mod tests;
mod values;

pub(crate) use charset::Source;
pub(crate) use dom::Selectors;
#[cfg(any(test, fuzzing))]
pub(crate) use dom::reference_links;
pub(crate) use markup::Markup;
pub(crate) use values::{RobotsDirectives, refresh_target};

/// What a link points at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LinkKind {
    /// `a`, `area`, a frame or a refresh.
    Page,
    /// An image, a script or a style sheet.
    Asset,
}
