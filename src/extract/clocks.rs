//! Leaving out of a page's text what moves with time alone: ages, and the clocks, timings and request numbers of footers.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;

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
    push_line(&String::from_utf8_lossy(text), Zone::PageFooter, &mut lasting);
    lasting
}

pub(super) fn is_bare_age(text: &[u8]) -> bool {
    BARE_AGE.is_match(text)
}

/// Whether `text` starts as `2026-03-01` does.
pub(super) fn starts_with_date(text: &[u8]) -> bool {
    matches!(text, [b'1' | b'2', b'0'..=b'9', _, _, b'-', b'0' | b'1', _, b'-', ..])
}

fn without_ages(line: &str) -> Cow<'_, str> {
    if line.contains(" ago") { AGE.replace_all(line, "") } else { line.into() }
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
    /// Of its numbers, only prices count.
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
pub(super) fn push_line(line: &str, zone: Zone, text: &mut String) {
    let line = &*without_ages(line);
    let start = text.len();
    let mut push = |word: &str| text.extend([word, " "]);
    if zone == Zone::PageFooter || (zone == Zone::ItemFooter && CLOCK_OR_TIMING.is_match(line)) {
        let words: Vec<_> = line.split_whitespace().collect();
        (0..words.len()).filter(|&place| is_lasting(&words, place)).for_each(|place| push(words[place]));
    } else {
        line.split_ascii_whitespace().for_each(push);
    }
    if text.len() > start {
        text.pop();
        text.push('\n');
    }
}

/// For pages that do not mark their footer: treats as one the last lines that tell how the page was made.
pub(super) fn without_closing_clocks(mut text: String, tail_bytes: usize) -> String {
    let Some(before_tail) = text.len().checked_sub(1) else { return text };
    let search_from = before_tail.saturating_sub(tail_bytes);
    let first_line =
        memchr::memchr(b'\n', &text.as_bytes()[search_from..]).map_or(text.len(), |end| search_from + end + 1);
    let tail = text.split_off(if search_from == 0 { 0 } else { first_line });
    for line in tail.lines() {
        let tells_of_making = || MAKING_WORDS.iter().any(|word| line.to_ascii_lowercase().contains(word));
        let is_footer = CLOCK_OR_TIMING.is_match(line) && tells_of_making();
        push_line(line, if is_footer { Zone::PageFooter } else { Zone::Body }, &mut text);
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
