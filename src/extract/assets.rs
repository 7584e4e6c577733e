//! The attributes that name what a page needs to be shown.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::bytes::Regex;

use super::scanner::LowercaseName;
use super::tags::Tag;
use super::{Source, css, values};

/// The kinds of `<link>` that a browser loads.
const LOADED_RELS: [&str; 8] = [
    "stylesheet",
    "icon",
    "apple-touch-icon",
    "apple-touch-icon-precomposed",
    "mask-icon",
    "manifest",
    "preload",
    "modulepreload",
];

/// How an attribute's value names assets.
#[derive(PartialEq)]
enum AssetSyntax {
    Url,
    /// URLs with sizes, as in `srcset`.
    Srcset,
    Css,
}

fn in_html(element: &[u8], attribute: &[u8], is_loaded_link: bool) -> Option<AssetSyntax> {
    match (element, attribute) {
        (b"img" | b"script" | b"source" | b"video" | b"audio" | b"track" | b"embed" | b"input", b"src")
        | (b"video", b"poster")
        | (b"object", b"data")
        | (b"body" | b"table" | b"td" | b"th", b"background")
        | (b"img", b"data-original") => Some(AssetSyntax::Url),
        (b"img" | b"source", b"srcset") => Some(AssetSyntax::Srcset),
        (b"link", b"href") if is_loaded_link => Some(AssetSyntax::Url),
        (b"link", b"imagesrcset") if is_loaded_link => Some(AssetSyntax::Srcset),
        // Scripts load these when they are scrolled to.
        (_, b"data-src" | b"data-lazy-src") if element != b"iframe" => Some(AssetSyntax::Url),
        (_, b"data-srcset" | b"data-lazy-srcset") => Some(AssetSyntax::Srcset),
        (_, b"style") => Some(AssetSyntax::Css),
        _ => None,
    }
}

fn in_svg(element: &[u8], attribute: &[u8]) -> Option<AssetSyntax> {
    match (element, attribute) {
        (b"image" | b"use" | b"script" | b"feimage", b"href" | b"xlink:href") => Some(AssetSyntax::Url),
        (_, b"style") => Some(AssetSyntax::Css),
        _ => None,
    }
}

/// False only if `source` names no asset. It is far quicker than looking for them, since most pages soon have a match.
pub(crate) fn may_name_assets(source: &Source) -> bool {
    static SIGNS: LazyLock<Regex> = LazyLock::new(|| {
        let signs = r"(?i-u)src|poster|data-original|background|style|<(link|object|image|use|script|feimage)";
        Regex::new(signs).expect("it is a regular expression")
    });
    SIGNS.is_match(&source.bytes)
}

/// Calls `found` with each asset that `tag` names. `text` decodes an attribute's value.
pub(super) fn each<'a>(
    tag: &Tag<'a>,
    is_html: bool,
    text: impl Fn(&'a [u8]) -> Cow<'a, str>,
    mut found: impl FnMut(Cow<'a, str>),
) {
    let element = LowercaseName::of(tag.name);
    let is_loaded = |rel: Cow<str>| LOADED_RELS.iter().any(|kind| values::has_word(&rel, kind));
    let is_loaded_link = element.get() == b"link" && tag.get("rel").map(&text).is_some_and(is_loaded);
    for (name, value) in tag.attributes() {
        let name = LowercaseName::of(name);
        let syntax = if is_html {
            in_html(element.get(), name.get(), is_loaded_link)
        } else {
            in_svg(element.get(), name.get())
        };
        let Some(syntax) = syntax else { continue };
        let value = text(value);
        match syntax {
            AssetSyntax::Url if value.trim_ascii().is_empty() || value.starts_with('#') => {}
            AssetSyntax::Url => found(value),
            AssetSyntax::Srcset => {
                for url in values::srcset_urls(&value) {
                    found(url.to_owned().into());
                }
            }
            AssetSyntax::Css => {
                css::each_url(&value, |url| found(url.to_owned().into()));
            }
        }
    }
}
