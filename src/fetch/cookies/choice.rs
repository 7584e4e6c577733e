//! Telling a cookie whose value a link chose, such as a language or a currency, from a session's.
//!
//! A choice is short and readable, and the URL spells it. A session may be in the URL too, but the server made it up,
//! so it is long or has digits in it.

use percent_encoding::percent_decode;
use url::form_urlencoded;

use super::cookie::Cookie;
use crate::normalize::Parts;

/// Enough for ASP.NET's `c=zh-Hans|uic=zh-Hans`.
const MAX_VALUE_BYTES: usize = 32;
/// A longer run of letters and digits is taken for a token.
const MAX_WORD_BYTES: usize = 12;
/// Parts of the names of cookies that hold a login, whatever their values look like.
const SESSION_NAMES: [&str; 4] = ["sess", "sid", "token", "auth"];
/// Like numbers, these are in too many URLs and cookies to show that the one came from the other.
const COMMON_WORDS: [&str; 4] = ["true", "false", "yes", "ok"];

/// Whether `url` chose the value of the `cookie` that its response sets. `is_link` is false for a redirect's target.
pub(super) fn is_chosen(cookie: &Cookie, url: Parts, is_link: bool) -> bool {
    let name = readable(&cookie.name);
    let value = readable(&cookie.value);
    let is_token = value.len() > MAX_VALUE_BYTES || words(&value).any(|word| word.len() > MAX_WORD_BYTES);
    if value.is_empty() || is_token || SESSION_NAMES.iter().any(|part| name.contains(part)) {
        return false;
    }
    // A site that tests for cookies redirects to a URL such as `?test=1`, and every page needs the cookie set there.
    shares_word(&value, url) || (is_link && repeats_parameter(&name, &value, url))
}

/// As with `/set-language/de` and `locale=de_DE`.
fn shares_word(value: &str, url: Parts) -> bool {
    if value.contains(|letter: char| letter.is_ascii_digit()) {
        return false;
    }
    let mut texts = vec![readable(url.path().as_bytes())];
    texts.extend(parameters(url).map(|(_, value)| value));
    let is_in_url = |word: &str| texts.iter().any(|text| words(text).any(|other| other == word));
    words(value).any(|word| word.len() > 1 && !COMMON_WORDS.contains(&word) && is_in_url(word))
}

/// As with `?mobile=1` and `use_mobile=1`.
fn repeats_parameter(name: &str, value: &str, url: Parts) -> bool {
    let is_like_name =
        |other: &str| other == name || (other.len() > 1 && (name.contains(other) || other.contains(name)));
    parameters(url).any(|(other_name, other_value)| other_value == value && is_like_name(&other_name))
}

/// The names and values in the query, in lower case.
fn parameters(url: Parts<'_>) -> impl Iterator<Item = (String, String)> {
    let pairs = form_urlencoded::parse(url.query().unwrap_or_default().as_bytes());
    pairs.map(|(name, value)| (name.to_lowercase(), value.to_lowercase()))
}

/// Without escapes, and in lower case.
fn readable(text: &[u8]) -> String {
    percent_decode(text).decode_utf8_lossy().to_lowercase()
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| !letter.is_alphanumeric())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chooses(target: &str, header: &str, is_link: bool) -> bool {
        let url = format!("http://a.test{target}");
        is_chosen(&Cookie::parse(header.as_bytes(), Parts::of(&url)).unwrap(), Parts::of(&url), is_link)
    }

    #[test]
    fn preferences_are_choices() {
        for (target, header) in [
            ("/?lang=de", "lang=de"),
            ("/set-language/de", "locale=de_DE; HttpOnly"),
            ("/shop?currency=eur&next=/", "prefs=\"EUR\""),
            ("/?view=mobile", "layout=mobile"),
            ("/culture?to=de-DE", ".AspNetCore.Culture=c%3Dde-DE%7Cuic%3Dde-DE"),
            ("/?mobile=1", "use_mobile=1"),
            ("/?lang=es-419", "language=es-419"),
        ] {
            assert!(chooses(target, header, true), "{target}");
        }
    }

    #[test]
    fn sessions_and_coincidences_are_not() {
        for (target, header) in [
            ("/?PHPSESSID=abc", "PHPSESSID=abc"),
            ("/?s=0123456789abcdef", "s=0123456789abcdef"),
            ("/in/550e8400-e29b-41d4-a716-446655440000", "key=550e8400-e29b-41d4-a716-446655440000"),
            ("/1?page=1", "seen=1"),
            ("/?all=true", "consent=true"),
            ("/?lang=de", "visitor=x7f3"),
            ("/?lang=", "lang="),
        ] {
            assert!(!chooses(target, header, true), "{target}");
        }
        assert!(!chooses("/gate?test=1", "test=1", false));
    }
}
