//! A page's main content as Markdown, for `--text`.
//!
//! `outline` measures the page's elements, `clutter` tells by their names which are no content, and `content` chooses from
//! both. `markdown` then writes what was chosen. Losing content is worse than keeping a menu.

mod blocks;
mod clutter;
mod code;
mod content;
mod inline;
mod markdown;
mod outline;
mod table;
#[cfg(test)]
mod tests;

use self::content::Content;
use self::markdown::{MAX_BYTES, WholeUrl, Writer};
use crate::extract::tree::Element;
use crate::normalize::{MAX_URL_BYTES, Resolver};

pub(crate) struct MainText {
    /// `None` if the page has no text.
    pub markdown: Option<String>,
    /// Whether it is only the start of a longer one.
    pub is_cut: bool,
}

/// The parts that the user has `chosen` are taken whole. Without a `resolver`, it has no images and no targets of links.
pub(crate) fn main_text(page: Element, chosen: &[Element], resolver: Option<&Resolver>) -> MainText {
    let Content { parts, left_out } =
        if chosen.is_empty() { Content::of(page) } else { Content::of_chosen(page, chosen) };
    let whole_url = |href: &str| {
        // A `data:` URL can be long, and is not worth parsing.
        let url = resolver?.whole(Some(href).filter(|href| href.len() <= MAX_URL_BYTES)?)?;
        ["http:", "https:", "mailto:"].iter().any(|scheme| url.starts_with(scheme)).then_some(url)
    };
    let mut writer = Writer::new(&left_out, resolver.map(|_| &whole_url as WholeUrl));
    for part in parts {
        writer.add_part(part);
    }
    let is_cut = writer.is_full();
    let mut markdown = writer.finish();
    markdown.truncate(markdown.floor_char_boundary(MAX_BYTES));
    MainText { markdown: Some(markdown).filter(|markdown| !markdown.is_empty()), is_cut }
}
