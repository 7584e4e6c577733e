//! An element's text as a browser shows it without style sheets (HTML Standard, 15.3), on one line.

use ego_tree::iter::Edge;
use scraper::node::Element;
use scraper::{ElementRef, Node};

use super::values::collapse;

/// Whether the element's own `style` gives it a `display` that starts with one of `values`.
fn has_display(element: &Element, values: &[&str]) -> bool {
    let declarations = element.attr("style").unwrap_or_default().split(';').filter_map(|text| text.split_once(':'));
    let mut displays = declarations.filter(|(name, _)| name.trim().eq_ignore_ascii_case("display"));
    displays.any(|(_, given)| values.iter().any(|value| given.trim().to_ascii_lowercase().starts_with(value)))
}

fn is_hidden(element: &Element) -> bool {
    let is_never_shown = matches!(
        element.name(),
        "script"
            | "style"
            | "template"
            | "head"
            | "title"
            | "desc"
            | "datalist"
            | "rp"
            | "noembed"
            | "noframes"
            | "iframe"
            | "video"
            | "audio"
    );
    let is_closed_dialog = element.name() == "dialog" && element.attr("open").is_none();
    is_never_shown || is_closed_dialog || element.attr("hidden").is_some() || has_display(element, &["none"])
}

/// Whether the element separates words, as a block or a line break does.
#[rustfmt::skip]
fn is_boundary(element: &Element) -> bool {
    matches!(
        element.name(),
        "address" | "article" | "aside" | "blockquote" | "body" | "br" | "button" | "caption" | "center" | "dd" | "details"
            | "dialog" | "dir" | "div" | "dl" | "dt" | "fieldset" | "figcaption" | "figure" | "footer" | "form" | "h1"
            | "h2" | "h3" | "h4" | "h5" | "h6" | "header" | "hgroup" | "hr" | "legend" | "li" | "listing" | "main"
            | "menu" | "nav" | "ol" | "optgroup" | "option" | "p" | "plaintext" | "pre" | "search" | "section"
            | "select" | "summary" | "table" | "td" | "text" | "textarea" | "th" | "tr" | "ul" | "xmp"
    ) || has_display(element, &["block", "flex", "grid", "list-item", "table"])
}

/// The visible text of `root`. A `root` that is itself hidden still gives its text, since the user has asked for it.
pub(super) fn rendered(root: ElementRef) -> String {
    if matches!(root.value().name(), "script" | "style") {
        return root.text().collect::<String>().trim().to_owned();
    }
    let mut text = String::new();
    // The hidden element that the traversal is inside.
    let mut hidden_by = None;
    for edge in root.traverse() {
        let (Edge::Open(node) | Edge::Close(node)) = edge;
        if hidden_by.is_some() {
            if matches!(edge, Edge::Close(_)) && hidden_by == Some(node.id()) {
                hidden_by = None;
            }
            continue;
        }
        if node.id() == root.id() {
            continue;
        }
        let is_start = matches!(edge, Edge::Open(_));
        match node.value() {
            Node::Text(words) if is_start => text.push_str(words),
            Node::Element(element) if is_start && is_hidden(element) => hidden_by = Some(node.id()),
            Node::Element(element) if is_boundary(element) => text.push(' '),
            _ => {}
        }
    }
    collapse(&text)
}
