//! How figures and text from sites are written for people.

use indicatif::HumanCount;

use crate::{Dedup, FilterStats, LearnedRule, Parameter, RefreshStats, RenderStats};

/// Whether `letter` changes the direction of the text around it.
fn is_bidi_control(letter: char) -> bool {
    matches!(letter, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `text` with everything that a terminal would act on, or that reorders a line, written as an escape.
pub(crate) fn inert(text: &str) -> String {
    let mut inert = String::with_capacity(text.len());
    for letter in text.chars() {
        if letter.is_control() || is_bidi_control(letter) {
            inert.extend(letter.escape_default());
        } else {
            inert.push(letter);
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

/// `40 of 42 pairs agreed, 1 was new`.
pub(crate) fn evidence_in_words(rule: &LearnedRule) -> String {
    let pairs = counted(rule.same + rule.other_duplicates + rule.new_pages, "pair");
    let mut words = format!("{} of {pairs} agreed", HumanCount(rule.same));
    if rule.same < rule.same + rule.other_duplicates + rule.new_pages {
        words += &format!(", {} gave a new page", HumanCount(rule.new_pages));
    }
    words
}

/// What the pairs of URLs that differ only in a parameter have shown.
pub(crate) fn trials_in_words(parameter: &Parameter) -> String {
    let pairs = counted(parameter.same + parameter.different, "pair");
    match (parameter.same, parameter.different) {
        (0, 0) => "not tried".into(),
        (_, 0) => format!("did not change the page in {pairs}"),
        (_, different) => format!("changed the page in {} of {pairs}", HumanCount(different)),
    }
}

/// `None` if no page was rendered.
pub(crate) fn rendering_in_words(it: &RenderStats) -> Option<String> {
    let (words, links) = (counted(it.words_added, "word"), counted(it.links_added, "link"));
    let gain = format!("the browser added {words} and {links} to {} of them", HumanCount(it.gained));
    let in_part = if it.in_part > 0 { format!(", {} only in part", HumanCount(it.in_part)) } else { String::new() };
    (it.rendered > 0).then(|| format!("{}{in_part}; {gain}", counted(it.rendered, "page")))
}

/// `3 new, 1 changed, 0 gone, 96 unchanged`, and the rarer outcomes that have occurred.
pub(crate) fn findings_in_words(refresh: &RefreshStats) -> String {
    let is_shown = |&(name, count): &(&str, u64)| count > 0 || !matches!(name, "not_compared" | "failed" | "blocked");
    let in_words = |(name, count): (&str, u64)| format!("{} {}", HumanCount(count), name.replace('_', " "));
    refresh.outcomes().into_iter().filter(is_shown).map(in_words).collect::<Vec<_>>().join(", ")
}

/// `json` made safe for a terminal. JSON itself escapes only the controls below the space.
pub(crate) fn inert_json(json: String) -> String {
    let needs_escape = |letter: char| matches!(letter, '\u{7f}'..='\u{9f}') || is_bidi_control(letter);
    if !json.contains(needs_escape) {
        return json;
    }
    let mut escaped = String::with_capacity(json.len());
    for letter in json.chars() {
        if needs_escape(letter) {
            escaped += &format!("\\u{:04x}", u32::from(letter));
        } else {
            escaped.push(letter);
        }
    }
    escaped
}

/// `text` as it must be typed for a shell to take it as one word.
pub(crate) fn shell_word(text: &str) -> String {
    let is_ordinary = |letter: char| letter.is_ascii_alphanumeric() || "_-./:=,@%+".contains(letter);
    if !text.is_empty() && text.chars().all(is_ordinary) {
        return text.to_owned();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// What the filter's false positives have cost.
pub(crate) fn loss_in_words(filter: &FilterStats) -> String {
    match filter.expected_wrongly_skipped {
        0.0 if filter.dedup == Dedup::Exact => "none wrongly skipped".into(),
        expected => expected_loss_in_words(expected),
    }
}

/// `expected` is NaN for the RedisBloom module, which does not report it.
pub(crate) fn expected_loss_in_words(expected: f64) -> String {
    match expected {
        ..0.05 => "very likely none wrongly skipped".into(),
        0.05.. => format!("about {expected:.1} wrongly skipped"),
        _ => "an unknown number wrongly skipped".into(),
    }
}
