//! Leaving out of a page's text what moves with time alone: ages, and the clocks, timings and request numbers of footers.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::settings::Hashing;

/// A time of day, or a duration with its unit.
static CLOCK_OR_TIMING: LazyLock<Regex> = LazyLock::new(|| {
    let clock = r"(?:^|[^0-9.])[0-9]{1,2}:[0-5][0-9](?:[^0-9]|$)";
    let timing = r"[0-9] ?(?:[mµμun]?s|m?secs?|(?:milli|micro)?seconds?)(?:[^a-z0-9]|$)";
    Regex::new(&format!("{clock}|{timing}")).expect("the pattern is valid")
});

const SPAN_OF_TIME: &str = concat!(
    r"(?:(?:about|over|almost|less than) )?(?:[0-9]+ ?|(?:an?|one|a few) )",
    r"(?:s|m|h|d|secs?|mins?|hrs?|(?:second|minute|hour|day|week|month|year)s?)\.?"
);

/// `5 minutes ago`, anywhere in a line.
static AGE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(&format!(r"(?i-u)\b(?:{SPAN_OF_TIME},? )+ago\b")).expect("the pattern is valid"));

/// All that an element says whose attribute has the date itself, such as `5 min.`.
static BARE_AGE: LazyLock<regex::bytes::Regex> = LazyLock::new(|| {
    let pattern =
        format!(r"(?i-u)^\s*(?:{SPAN_OF_TIME}|(?:just |right )?now|today|yesterday|last (?:week|month|year))\s*$");
    regex::bytes::Regex::new(&pattern).expect("the pattern is valid")
});

/// A line with more words than this may be a sentence.
const SENTENCE_WORDS: usize = 11;

/// A number that begins as one to dial does, or has the groups of North America. A counter has neither.
static TELEPHONE: LazyLock<Regex> = LazyLock::new(|| {
    let pattern =
        r"(?:^|[\s(]|[^0-9]:)((?:\+[1-9]|\([0-9]|0[0-9]|(?:1-)?[0-9]{3}[-.][0-9]{3}[-.][0-9]{4})[0-9 \u{a0}()./-]*)";
    Regex::new(pattern).expect("the pattern is valid")
});

static DATE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"[0-9]{2}[./-][0-9]{2}[./-]20[0-9]{2}").expect("the pattern is valid"));

static OPENING_HOURS: LazyLock<Regex> = LazyLock::new(|| {
    let time = r"[0-9]{1,2}(?::[0-5][0-9](?: ?[ap]m)?| ?[ap]m)";
    Regex::new(&format!(r"(?i)(?:^|\s){time}\s*(?:[-–—]|to|bis|à)\s*{time}")).expect("the pattern is valid")
});

/// A parameter whose value is a moment: 14 digits, seconds since 1970, or a date and a time.
static MOMENT_IN_QUERY: LazyLock<regex::bytes::Regex> = LazyLock::new(|| {
    let pattern = r"(?-u)=(?:20[0-9]{12}|[12][0-9]{9}|20[0-9]{2}-[0-9]{2}-[0-9]{2}T[^&]*)(?:&|$)";
    regex::bytes::Regex::new(pattern).expect("the pattern is valid")
});

/// Whether `href` leads to a moment, as "changes since 11:27" does. Such a link is made anew with each page.
pub(super) fn names_moment(href: &[u8]) -> bool {
    href.contains(&b'=') && MOMENT_IN_QUERY.is_match(href)
}

pub(super) fn has_clock(text: &[u8]) -> bool {
    CLOCK_OR_TIMING.is_match(&String::from_utf8_lossy(text))
}

/// `text` without its time and date.
pub(super) fn without_clock(text: &[u8]) -> String {
    let mut lasting = String::new();
    push_line(&String::from_utf8_lossy(text), Zone::PageFooter, Hashing::Version2, &mut lasting);
    lasting
}

pub(super) fn is_bare_age(text: &[u8]) -> bool {
    BARE_AGE.is_match(text)
}

/// Whether `text` starts as `2026-03-01` does.
pub(super) fn starts_with_date(text: &[u8]) -> bool {
    matches!(text, [b'1' | b'2', b'0'..=b'9', _, _, b'-', b'0' | b'1', _, b'-', ..])
}

/// Whether `text`, which is all that an element says, is an age. `before` is its line so far.
pub(super) fn is_lone_age(text: &[u8], is_in_time: bool, before: &[u8]) -> bool {
    // In any language, a date has more digits.
    if is_in_time {
        return text.iter().filter(|byte| byte.is_ascii_digit()).count() < 4;
    }
    let text = text.trim_ascii();
    let is_age = |text: &str| AGE.find(text).is_some_and(|age| age.len() == text.len());
    text.ends_with(b" ago") && str::from_utf8(text).is_ok_and(is_age) && !ends_in_bound(before)
}

/// As in "up to 30 days ago".
fn ends_in_bound(before: &[u8]) -> bool {
    let last_word = before.trim_ascii_end().rsplit(u8::is_ascii_whitespace).next().unwrap_or_default();
    ["to", "than", "within", "least", "most"].iter().any(|bound| last_word.eq_ignore_ascii_case(bound.as_bytes()))
}

/// An age that somebody has written stays. It follows a bound, or is of days or more and stands in a sentence.
fn without_ages(line: &str, hashing: Hashing) -> Cow<'_, str> {
    if !line.contains(" ago") {
        return line.into();
    }
    let is_sentence =
        line.split_ascii_whitespace().nth(SENTENCE_WORDS).is_some() && line.trim_end().ends_with(['.', '!', '?']);
    AGE.replace_all(line, |found: &Captures| {
        let age = found.get_match();
        let is_long = ["day", "week", "month", "year"].iter().any(|unit| age.as_str().contains(unit));
        let is_written = ends_in_bound(&line.as_bytes()[..age.start()]) || (is_sentence && is_long);
        if is_written && hashing == Hashing::Version3 { age.as_str().to_owned() } else { String::new() }
    })
}

/// The telephone numbers and opening hours in a footer's `line`.
fn contact_numbers(line: &str) -> impl Iterator<Item = &str> {
    let hours = OPENING_HOURS.find_iter(line).map(|found| found.as_str());
    let is_telephone = |number: &&str| number.bytes().filter(u8::is_ascii_digit).count() >= 9 && !DATE.is_match(number);
    let numbers = TELEPHONE.captures_iter(line).filter_map(|found| Some(found.get(1)?.as_str()));
    numbers.filter(is_telephone).chain(hours).flat_map(str::split_whitespace)
}

/// How a line outside any footer begins to tell how its page was made.
const MAKING_WORDS: [&str; 12] = [
    "generat",
    "render",
    "served",
    "made ",
    "created in",
    "loaded",
    "load time",
    "took",
    "execut",
    "queries",
    "server time",
    "current time",
];

const MONTHS_AND_DAYS: &str = "january february march april may june july august september october november december \
    monday tuesday wednesday thursday friday saturday sunday";

/// Where a line of text stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Zone {
    Body,
    /// The footer of an article or a card. Its numbers count, except on a line that has a clock or a timing.
    ItemFooter,
    /// Of its numbers, only prices, telephone numbers and opening hours count.
    PageFooter,
}

impl Zone {
    /// The zone that an `id`, a `class` or a `role` begins.
    pub fn named(names: &[u8], is_in_item: bool) -> Self {
        let mut zone = Self::Body;
        for name in names.split(u8::is_ascii_whitespace) {
            let Some((owner, ending)) = name.split_last_chunk::<6>() else { continue };
            if name == b"contentinfo" {
                return Self::PageFooter;
            } else if !ending.eq_ignore_ascii_case(b"footer") {
                continue;
            }
            let owner = String::from_utf8_lossy(owner).to_ascii_lowercase();
            zone = match owner.trim_end_matches(['-', '_']) {
                "" | "page" | "site" | "main" | "global" if !is_in_item => return Self::PageFooter,
                // These describe the element around a footer.
                "has" | "no" | "with" | "sticky" | "fixed" => zone,
                _ => Self::ItemFooter,
            };
        }
        zone
    }
}

/// Appends the words of `line` that count, with single spaces and a line feed.
pub(super) fn push_line(line: &str, zone: Zone, hashing: Hashing, text: &mut String) {
    let line = &*without_ages(line, hashing);
    let start = text.len();
    let mut push = |word: &str| text.extend([word, " "]);
    if zone == Zone::PageFooter || (zone == Zone::ItemFooter && CLOCK_OR_TIMING.is_match(line)) {
        let words: Vec<_> = line.split_whitespace().collect();
        (0..words.len()).filter(|&place| is_lasting(&words, place)).for_each(|place| push(words[place]));
        if hashing == Hashing::Version3 && line.contains(|letter: char| letter.is_ascii_digit()) {
            contact_numbers(line).for_each(push);
        }
    } else {
        line.split_ascii_whitespace().for_each(push);
    }
    if text.len() > start {
        text.pop();
        text.push('\n');
    }
}

/// For pages that do not mark their footer: treats as one the last lines that tell how the page was made.
pub(super) fn without_closing_clocks(mut text: String, tail_bytes: usize, hashing: Hashing) -> String {
    let Some(before_tail) = text.len().checked_sub(1) else { return text };
    let search_from = before_tail.saturating_sub(tail_bytes);
    let first_line =
        memchr::memchr(b'\n', &text.as_bytes()[search_from..]).map_or(text.len(), |end| search_from + end + 1);
    let tail = text.split_off(if search_from == 0 { 0 } else { first_line });
    for line in tail.lines() {
        let tells_of_making = || MAKING_WORDS.iter().any(|word| line.to_ascii_lowercase().contains(word));
        let is_footer = CLOCK_OR_TIMING.is_match(line) && tells_of_making();
        push_line(line, if is_footer { Zone::PageFooter } else { Zone::Body }, hashing, &mut text);
    }
    text
}

/// Whether the word at `place` is the same whenever the page is made.
fn is_lasting(words: &[&str], place: usize) -> bool {
    let neighbours = &words[place.saturating_sub(1)..words.len().min(place + 2)];
    if words[place].contains(|letter: char| letter.is_ascii_digit()) {
        return neighbours.iter().any(|word| marks_price(word));
    }
    let name = words[place].trim_matches(|letter: char| !letter.is_alphabetic()).to_ascii_lowercase();
    let is_month_or_day = name.len() >= 3 && MONTHS_AND_DAYS.split(' ').any(|full| full.starts_with(&name));
    !is_month_or_day && name != "am" && name != "pm"
}

fn marks_price(word: &str) -> bool {
    let name = word.trim_matches(|letter: char| !letter.is_alphabetic()).to_ascii_lowercase();
    word.contains(|sign| matches!(sign, '$' | '¢'..='¥' | '₠'..='⃀' | '円' | '元'))
        || matches!(
            &*name,
            "usd" | "eur" | "gbp" | "chf" | "jpy" | "cad" | "aud" | "kr" | "zł" | "price" | "costs" | "total"
        )
}
