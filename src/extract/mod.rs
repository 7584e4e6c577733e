//! From the bytes of a page or a sitemap to the links in it, as they are written there, and to its text.

mod anchors;
mod assets;
mod charset;
mod clocks;
pub(crate) mod css;
mod css_selector;
mod dates;
mod feed;
mod fields;
mod kind;
#[cfg(feature = "text")]
mod main_text;
mod markup;
mod scanner;
mod search;
mod selectors;
pub(crate) mod sitemap;
mod tags;
#[cfg(test)]
mod tests;
mod text;
mod tree;
mod values;
mod visible;
mod words;

pub(crate) use anchors::each_anchor;
pub(crate) use assets::may_name_assets;
pub(crate) use charset::Source;
pub(crate) use dates::{Period, parse_date};
pub(crate) use feed::hash_of_feed;
pub(crate) use kind::Kind;
#[cfg(feature = "text")]
pub(crate) use main_text::main_text;
pub(crate) use markup::{Markup, Wanted};
pub(crate) use selectors::Selectors;
#[cfg(any(test, fuzzing))]
pub(crate) use selectors::reference_links;
#[cfg(any(test, fuzzing))]
pub(crate) use tree::reference::{assert_same_matches, assert_same_tree};
pub(crate) use tree::{Element, Tree};
pub(crate) use values::{RobotsDirectives, refresh_target};
pub(crate) use visible::Visible;
pub(crate) use words::Words;

/// The most links that are taken from one page, sitemap or style sheet.
const MAX_LINKS: usize = 2_000_000;

/// What a link points at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LinkKind {
    /// `a`, `area`, a frame, a refresh or `<link rel=next>`.
    Page,
    /// A link to a page with `rel=nofollow`, if [`Wanted::nofollow`] is set.
    Nofollow,
    /// An image, script, style sheet or the like, which the page needs to be shown.
    Asset,
}
