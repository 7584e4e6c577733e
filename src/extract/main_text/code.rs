//! A block of code as it was before a highlighter took it apart.

use ego_tree::iter::Edge;
use html5ever::local_name;
use scraper::node::Element;
use scraper::{ElementRef, Node};

use crate::extract::text::{is_block, is_hidden};
use crate::extract::tree::{attribute, classes, known_attribute};

const LINE_NUMBER_CLASSES: &[&str] = &[
    "blob-num",
    "code-line-number",
    "gutter",
    "hljs-ln-numbers",
    "line-number",
    "line-numbers-rows",
    "line-numbers-wrapper",
    "lineno",
    "linenodiv",
    "linenos",
    "linenumber",
    "ln",
    "lnt",
    "rouge-gutter",
];
const LANGUAGE_PREFIXES: &[&str] = &["language-", "lang-", "highlight-source-", "highlight-", "src-"];
/// Some highlighters give the bare name as a class.
const LANGUAGES: &[&str] = &[
    "bash",
    "c",
    "cpp",
    "css",
    "go",
    "haskell",
    "html",
    "java",
    "javascript",
    "js",
    "json",
    "php",
    "python",
    "r",
    "ruby",
    "rust",
    "sh",
    "shell",
    "sql",
    "toml",
    "xml",
    "yaml",
];
const NO_LANGUAGES: &[&str] = &["default", "none", "plain", "plaintext", "text"];

/// Whether `element` holds only the numbers of lines of code.
pub(super) fn is_line_numbers(element: ElementRef) -> bool {
    let has_only_digits = || element.text().flat_map(str::chars).all(|it| it.is_ascii_digit() || it.is_whitespace());
    let is_named = classes(element.value()).any(|class| LINE_NUMBER_CLASSES.contains(&class));
    let is_never_copied = || {
        let style = known_attribute(element.value(), local_name!("style")).unwrap_or_default();
        style.contains("user-select:none") || style.contains("user-select: none")
    };
    (is_named || attribute(element.value(), "data-nosnippet").is_some() || is_never_copied()) && has_only_digits()
}

pub(super) fn text_of_code(pre: ElementRef) -> String {
    let mut code = String::new();
    let mut skipped = None;
    for edge in pre.traverse() {
        let (Edge::Open(node) | Edge::Close(node)) = edge;
        let is_start = matches!(edge, Edge::Open(_));
        if skipped.is_some() {
            skipped = skipped.filter(|&id| id != node.id());
            continue;
        }
        let is_no_code = |element: &Element| {
            is_hidden(element) || element.name() == "button" || ElementRef::wrap(node).is_some_and(is_line_numbers)
        };
        match node.value() {
            Node::Text(text) if is_start => code.push_str(text),
            Node::Element(element) if is_start && node.id() != pre.id() && is_no_code(element) => {
                skipped = Some(node.id())
            }
            Node::Element(element) if element.name() == "br" => code.extend(is_start.then_some('\n')),
            // A highlighter may put each line in a block, with or without a line feed.
            Node::Element(element) if is_block(element.name().as_bytes()) && !matches!(element.name(), "td" | "th") => {
                let is_before_line_feed = || {
                    node.next_sibling()
                        .and_then(|next| next.value().as_text())
                        .is_some_and(|text| text.starts_with('\n'))
                };
                if !code.ends_with('\n') && (is_start || !is_before_line_feed()) {
                    code.push('\n');
                }
            }
            _ => {}
        }
    }
    let code = code.replace("\r\n", "\n").replace('\u{a0}', " ");
    code.trim_start_matches('\n')
        .trim_end()
        .replace(|letter: char| letter.is_control() && !matches!(letter, '\n' | '\t'), "")
}

/// It is named on the block, on the `code` in it, or on one of the elements around it. It is empty if it is unknown.
pub(super) fn language_of(pre: ElementRef<'_>) -> &str {
    let own = || pre.child_elements().filter(|child| child.value().name() == "code").take(1).chain([pre]);
    let around = pre
        .ancestors()
        .take(5)
        .filter_map(ElementRef::wrap)
        .take_while(|it| !matches!(it.value().name(), "body" | "main" | "article"));
    let bare = own().flat_map(|element| classes(element.value())).find(|class| LANGUAGES.contains(class));
    let named = own().chain(around).find_map(|element| {
        let prefixed = |class| LANGUAGE_PREFIXES.iter().find_map(|prefix| str::strip_prefix(class, prefix));
        let stated = ["data-language", "data-lang"].iter().find_map(|name| attribute(element.value(), name));
        classes(element.value()).find_map(prefixed).or(stated)
    });
    let language = named.or(bare).unwrap_or_default().split(',').next().unwrap_or_default();
    let is_name = language.len() < 32 && language.chars().all(|it| it.is_ascii_alphanumeric() || "+#-_.".contains(it));
    if is_name && !NO_LANGUAGES.contains(&language) { language } else { "" }
}
