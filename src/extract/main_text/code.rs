//! A block of code as it was before a highlighter took it apart.

use crate::extract::text::{is_block, is_hidden};
use crate::extract::tree::{Child, Element, Step};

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
pub(super) fn is_line_numbers(element: Element) -> bool {
    let has_only_digits = || element.texts().flat_map(str::chars).all(|it| it.is_ascii_digit() || it.is_whitespace());
    let is_named = element.classes().any(|class| LINE_NUMBER_CLASSES.contains(&class));
    let is_never_copied = || {
        let style = element.attribute("style").unwrap_or_default();
        style.contains("user-select:none") || style.contains("user-select: none")
    };
    (is_named || element.attribute("data-nosnippet").is_some() || is_never_copied()) && has_only_digits()
}

pub(super) fn text_of_code(pre: Element) -> String {
    let mut code = String::new();
    let is_no_code = |element: Element| is_hidden(element) || element.name() == "button" || is_line_numbers(element);
    // A highlighter may put each line in a block, with or without a line feed.
    let is_line = |element: Element| is_block(element.name().as_bytes()) && !matches!(element.name(), "td" | "th");
    let is_before_line_feed =
        |line: Element| line.later_siblings().next().and_then(Child::text).is_some_and(|text| text.starts_with('\n'));
    let mut walk = pre.walk();
    while let Some(step) = walk.next() {
        match step {
            Step::Text(text) => code.push_str(text),
            Step::Enter(element) if is_no_code(element) => walk.skip_element(),
            Step::Enter(element) if element.name() == "br" => code.push('\n'),
            _ if code.ends_with('\n') => {}
            Step::Enter(element) if is_line(element) => code.push('\n'),
            Step::Leave(element) if is_line(element) && !is_before_line_feed(element) => code.push('\n'),
            _ => {}
        }
    }
    let code = code.replace("\r\n", "\n").replace('\u{a0}', " ");
    code.trim_start_matches('\n')
        .trim_end()
        .replace(|letter: char| letter.is_control() && !matches!(letter, '\n' | '\t'), "")
}

/// It is named on the block, on the `code` in it, or on one of the elements around it. It is empty if it is unknown.
pub(super) fn language_of(pre: Element<'_>) -> &str {
    let own = || pre.child_elements().filter(|child| child.name() == "code").take(1).chain([pre]);
    let around = pre.ancestors().take(5).take_while(|it| !matches!(it.name(), "body" | "main" | "article"));
    let bare = own().flat_map(|element| element.classes()).find(|class| LANGUAGES.contains(class));
    let named = own().chain(around).find_map(|element| {
        let prefixed = |class| LANGUAGE_PREFIXES.iter().find_map(|prefix| str::strip_prefix(class, prefix));
        let stated = ["data-language", "data-lang"].iter().find_map(|name| element.attribute(name));
        element.classes().find_map(prefixed).or(stated)
    });
    let language = named.or(bare).unwrap_or_default().split(',').next().unwrap_or_default();
    let is_name = language.len() < 32 && language.chars().all(|it| it.is_ascii_alphanumeric() || "+#-_.".contains(it));
    if is_name && !NO_LANGUAGES.contains(&language) { language } else { "" }
}
