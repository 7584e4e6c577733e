//! Parsers for the values of attributes and headers: `Refresh`, `srcset`, `rel` and robots directives.

/// The longest title that is recorded, in characters.
const MAX_TITLE: usize = 1000;

/// The URL in a `Refresh` value such as `5; url='/next'` (HTML Standard, 4.2.5.3).
pub(crate) fn refresh_target(value: &str) -> Option<&str> {
    let value = value.trim_ascii_start();
    let rest = value.trim_start_matches(|letter: char| letter.is_ascii_digit() || letter == '.');
    let has_delay = rest.len() < value.len();
    let has_separator = rest.starts_with(|letter: char| letter.is_ascii_whitespace() || matches!(letter, ';' | ','));
    if !has_delay || !has_separator {
        return None;
    }
    let rest = rest.trim_ascii_start();
    let rest = rest.strip_prefix([';', ',']).unwrap_or(rest).trim_ascii_start();
    let url = match rest.split_once('=') {
        Some((label, url)) if label.trim_ascii_end().eq_ignore_ascii_case("url") => url.trim_ascii_start(),
        _ => rest,
    };
    let url = match url.chars().next()? {
        quote @ ('"' | '\'') => url[1..].split(quote).next()?,
        _ => url,
    };
    Some(url)
}

/// The URLs in a `srcset`. A comma inside a URL does not end it.
pub(super) fn srcset_urls(mut rest: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        rest = rest.trim_start_matches(|letter: char| letter.is_ascii_whitespace() || letter == ',');
        let (url, after) = rest.split_once(|letter: char| letter.is_ascii_whitespace()).unwrap_or((rest, ""));
        rest = if url.ends_with(',') { after } else { after.split_once(',').map_or("", |(_, next)| next) };
        let url = url.trim_end_matches(',');
        if url.is_empty() { None } else { Some(url) }
    })
}

/// Whether `word` is in a list such as that of `rel`.
pub(super) fn has_word(list: &str, word: &str) -> bool {
    list.split_ascii_whitespace().any(|found| found.eq_ignore_ascii_case(word))
}

/// `text` on one line, with single spaces.
pub(super) fn collapse(text: &str) -> String {
    text.split_ascii_whitespace().collect::<Vec<_>>().join(" ")
}

pub(super) fn title(text: &str) -> String {
    let mut title = collapse(text);
    if let Some((end, _)) = title.char_indices().nth(MAX_TITLE) {
        title.truncate(end);
    }
    title
}

/// What `<meta name="robots">` and `X-Robots-Tag` ask.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct RobotsDirectives {
    pub nofollow: bool,
    pub noindex: bool,
}

/// Whether the text before a colon names a crawler, and is not a directive with a value or part of a date.
fn is_crawler_name(name: &str) -> bool {
    !name.starts_with("max-") && name != "unavailable_after" && !name.contains(' ')
}

impl RobotsDirectives {
    /// Adds a list of directives. Those after `otherbot:` are not for the crawler named `token`.
    pub fn add(&mut self, list: &str, token: &str) {
        let mut for_us = true;
        for item in list.to_ascii_lowercase().split(',') {
            let mut words = item;
            if let Some((name, rest)) = item.split_once(':')
                && is_crawler_name(name.trim())
            {
                for_us = name.trim().eq_ignore_ascii_case(token);
                words = rest;
            }
            if !for_us || words.contains(':') {
                continue;
            }
            for word in words.split_ascii_whitespace() {
                self.nofollow |= matches!(word, "nofollow" | "none");
                self.noindex |= matches!(word, "noindex" | "none");
            }
        }
    }
}
