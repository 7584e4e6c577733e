//! The small languages inside attributes and headers.

/// The longest title that is recorded, in characters.
const MAX_TITLE: usize = 1000;

/// The URL in a `Refresh` value such as `5; url='/next'` (HTML Standard, 4.2.5.3).
pub(crate) fn refresh_target(value: &str) -> Option<&str> {
    let value = value.trim_ascii_start();
    let rest = value.trim_start_matches(|letter: char| letter.is_ascii_digit() || letter == '.');
    if rest.len() == value.len()
        || !rest.starts_with(|letter: char| letter.is_ascii_whitespace() || matches!(letter, ';' | ','))
    {
        return None;
    }
    let rest = rest.trim_ascii_start();
    let rest = rest.strip_prefix([';', ',']).unwrap_or(rest).trim_ascii_start();
    let labelled = rest.split_once('=').filter(|(label, _)| label.trim_ascii_end().eq_ignore_ascii_case("url"));
    let url = labelled.map_or(rest, |(_, url)| url.trim_ascii_start());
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
        Some(url.trim_end_matches(',')).filter(|url| !url.is_empty())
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
    title.truncate(title.char_indices().nth(MAX_TITLE).map_or(title.len(), |(end, _)| end));
    title
}

/// What `<meta name="robots">` and `X-Robots-Tag` ask.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct RobotsDirectives {
    pub nofollow: bool,
    pub noindex: bool,
}

impl RobotsDirectives {
    /// Adds a list of directives. Those after `otherbot:` are not for the crawler named `token`.
    pub fn add(&mut self, list: &str, token: &str) {
        let mut for_us = true;
        for item in list.to_ascii_lowercase().split(',') {
            let takes_value =
                |name: &str| name.starts_with("max-") || name == "unavailable_after" || name.contains(' ');
            let addressed = item.split_once(':').filter(|(name, _)| !takes_value(name.trim()));
            if let Some((name, _)) = addressed {
                for_us = name.trim().eq_ignore_ascii_case(token);
            }
            let words = addressed.map_or(item, |(_, words)| words);
            for word in words.split_ascii_whitespace().filter(|_| for_us && !words.contains(':')) {
                self.nofollow |= matches!(word, "nofollow" | "none");
                self.noindex |= matches!(word, "noindex" | "none");
            }
        }
    }
}
