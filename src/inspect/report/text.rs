//! Text from sites, made fit to read: decoded, harmless, and short.

use maud::{Markup, html};
use serde_json::Value;

use crate::inspect::figures::inert;

const MAX_URL_LETTERS: usize = 140;
const MAX_TEXT_LETTERS: usize = 120;
const MAX_LONG_LETTERS: usize = 400;

/// `text` with its middle left out if it is longer than `most`.
fn shortened(text: &str, most: usize) -> String {
    let letters: Vec<char> = text.chars().collect();
    if letters.len() <= most {
        return text.to_owned();
    }
    let end = most / 4;
    format!("{}…{}", String::from_iter(&letters[..most - end]), String::from_iter(&letters[letters.len() - end..]))
}

/// Whether a reader could miss `letter`, or be misled by it.
fn is_invisible(letter: char) -> bool {
    letter.is_control()
        || letter.is_whitespace()
        || matches!(letter, '\u{ad}' | '\u{61c}' | '\u{200b}'..='\u{206f}' | '\u{fe00}'..='\u{feff}' | '\u{e0000}'..)
}

/// The visible letter beyond ASCII whose escapes `text` starts with.
fn escaped_letter(text: &str) -> Option<char> {
    let bytes: Vec<u8> = percent_encoding::percent_decode_str(text).take(4).collect();
    let letter = bytes.utf8_chunks().next()?.valid().chars().next()?;
    let is_escaped = text.bytes().step_by(3).take(letter.len_utf8()).all(|byte| byte == b'%');
    if is_escaped && !letter.is_ascii() && !is_invisible(letter) { Some(letter) } else { None }
}

/// `url` as a browser's address bar has it. Escapes of ASCII stay, since undoing them may change the URL's meaning.
fn decoded(url: &str) -> String {
    let mut text = String::new();
    let mut rest = url;
    while let Some(percent) = rest.find('%') {
        text += &rest[..percent];
        rest = &rest[percent..];
        let (letter, length) = escaped_letter(rest).map_or(('%', 1), |letter| (letter, 3 * letter.len_utf8()));
        text.push(letter);
        rest = &rest[length..];
    }
    text + rest
}

/// The URL as it was requested is in the tooltip.
pub(super) fn url(url: &str) -> Markup {
    html! { span.url dir="ltr" title=(inert(url)) { (shortened(&inert(&decoded(url)), MAX_URL_LETTERS)) } }
}

pub(super) fn short(text: &str) -> Markup {
    html! { bdi { (shortened(&inert(text), MAX_TEXT_LETTERS)) } }
}

/// For a paragraph, or a cause with its fix.
pub(super) fn long(text: &str) -> Markup {
    html! { bdi { (shortened(&inert(text), MAX_LONG_LETTERS)) } }
}

/// The text in a field of a page's record, unless it is missing or empty.
pub(super) fn field<'a>(record: &'a Value, name: &str) -> Option<&'a str> {
    record[name].as_str().filter(|text| !text.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn letters_are_decoded_and_all_else_stays_escaped() {
        assert_eq!(decoded("http://a.test/%D0%9C%D0%B8%D1%80/%e6%97%a5?q=%C3%A9"), "http://a.test/Мир/日?q=é");
        for kept in ["/a%2Fb%20c", "/%E2%80%AEgpj", "/%E2%80%8B", "/%FF%D0", "/%", "/100%é", "/%C3é", "/%%C"] {
            assert_eq!(decoded(kept), kept);
        }
    }

    #[test]
    fn a_long_text_keeps_its_start_and_its_end() {
        assert_eq!(shortened("абвгдежзиклмн", 8), "абвгде…мн");
        assert_eq!(shortened("абвгдежз", 8), "абвгдежз");
    }
}
