//! How figures and text from sites are written for people.

use indicatif::HumanCount;

/// `text` with everything that a terminal would act on, or that reorders a line, written as an escape.
pub(crate) fn inert(text: &str) -> String {
    let mut inert = String::with_capacity(text.len());
    for letter in text.chars() {
        match letter.is_control() || matches!(letter, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            true => inert.extend(letter.escape_default()),
            false => inert.push(letter),
        }
    }
    inert
}

/// `1 page`, `2,000 pages`.
pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(count), if count == 1 { "" } else { "s" })
}

pub(crate) fn percent(ratio: f64) -> String {
    format!("{:.1}%", ratio * 100.0)
}

/// A rate or an expectation, which may be very small.
pub(crate) fn small(number: f64) -> String {
    match number {
        0.0 => "0".into(),
        ..0.01 => format!("{number:.1e}").replace(".0e", "e"),
        _ => format!("{number:.2}"),
    }
}

/// `value` as JSON that is safe on a terminal. JSON itself escapes only the controls below the space.
pub(crate) fn inert_json(json: String) -> String {
    let is_active =
        |letter: char| matches!(letter, '\u{7f}'..='\u{9f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !json.contains(is_active) {
        return json;
    }
    json.chars()
        .map(|letter| if is_active(letter) { format!("\\u{:04x}", u32::from(letter)) } else { letter.into() })
        .collect()
}
