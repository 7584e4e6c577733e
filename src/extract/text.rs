//! An element's text as a browser shows it without style sheets (HTML Standard, 15.3), on one line.

use super::tree::{Element, Step, streamed_id};
use super::values::collapse;

/// Whether a `style` attribute gives a `display` that starts with one of `values`.
pub(super) fn declares_display(style: &str, values: &[&str]) -> bool {
    let declarations = style.split(';').filter_map(|text| text.split_once(':'));
    let mut displays = declarations.filter(|(name, _)| name.trim().eq_ignore_ascii_case("display"));
    displays.any(|(_, given)| values.iter().any(|value| given.trim().to_ascii_lowercase().starts_with(value)))
}

#[rustfmt::skip]
pub(super) fn is_never_shown(name: &[u8]) -> bool {
    matches!(
        name,
        b"script" | b"style" | b"template" | b"head" | b"title" | b"desc" | b"datalist" | b"rp" | b"noembed" | b"noframes"
            | b"iframe" | b"video" | b"audio"
    )
}

/// Whether an element of this name separates words, as a block or a line break does.
#[rustfmt::skip]
pub(super) fn is_block(name: &[u8]) -> bool {
    matches!(
        name,
        b"address" | b"article" | b"aside" | b"blockquote" | b"body" | b"br" | b"button" | b"caption" | b"center" | b"dd"
            | b"details" | b"dialog" | b"dir" | b"div" | b"dl" | b"dt" | b"fieldset" | b"figcaption" | b"figure"
            | b"footer" | b"form" | b"h1" | b"h2" | b"h3" | b"h4" | b"h5" | b"h6" | b"header" | b"hgroup" | b"hr"
            | b"legend" | b"li" | b"listing" | b"main" | b"menu" | b"nav" | b"ol" | b"optgroup" | b"option" | b"p"
            | b"plaintext" | b"pre" | b"search" | b"section" | b"select" | b"summary" | b"table" | b"td" | b"text"
            | b"textarea" | b"th" | b"tr" | b"ul" | b"xmp"
    )
}

/// Whether this attribute says that its element, if it is hidden, is content that a click unfolds, or that a script
/// puts in its place.
pub(super) fn is_folded(attribute: &[u8], value: &[u8]) -> bool {
    let has_part = |part: &str| value.windows(part.len()).any(|window| window.eq_ignore_ascii_case(part.as_bytes()));
    match attribute {
        b"hidden" => value == b"until-found",
        b"id" => str::from_utf8(value).is_ok_and(|id| streamed_id(id, &['S']).is_some()),
        b"role" => matches!(value, b"region" | b"tabpanel"),
        b"class" => {
            ["accordion", "answer", "faq", "spoiler", "tab-pane", "tabpanel", "tab-content"].into_iter().any(has_part)
        }
        _ => false,
    }
}

fn has_display(element: Element, values: &[&str]) -> bool {
    element.attribute("style").is_some_and(|style| declares_display(style, values))
}

pub(super) fn is_hidden(element: Element) -> bool {
    let is_closed_dialog = element.name() == "dialog" && element.attribute("open").is_none();
    is_never_shown(element.name().as_bytes())
        || is_closed_dialog
        || element.attribute("hidden").is_some()
        || has_display(element, &["none"])
}

pub(super) fn is_boundary(element: Element) -> bool {
    is_block(element.name().as_bytes()) || has_display(element, &["block", "flex", "grid", "list-item", "table"])
}

/// The visible text of `root`. A `root` that is itself hidden still gives its text, since the user has asked for it.
pub(super) fn rendered(root: Element) -> String {
    if matches!(root.name(), "script" | "style") {
        return root.texts().collect::<String>().trim().to_owned();
    }
    let mut text = String::new();
    let mut walk = root.walk();
    while let Some(step) = walk.next() {
        match step {
            Step::Text(words) => text.push_str(words),
            Step::Enter(element) if is_hidden(element) => walk.skip_element(),
            Step::Enter(element) | Step::Leave(element) if is_boundary(element) => text.push(' '),
            _ => {}
        }
    }
    collapse(&text)
}
