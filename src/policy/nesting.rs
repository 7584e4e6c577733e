//! Addresses inside each other, as sign-in links make them when each carries the URL of the page that it is on.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

/// A link may carry the address of a page that carries another.
const MAX_WRAPPED: usize = 2;
/// A path with no escapes needs this many bytes to hold three addresses in Base64, which begin with `L` or `aHR0c`.
const MIN_PLAIN_BYTES: usize = 80;

/// Whether `target`, a path with its query, has more than [`MAX_WRAPPED`] addresses inside each other.
#[inline]
pub(super) fn wraps_too_many(target: &str) -> bool {
    let bytes = target.as_bytes();
    let may_have_base64 = || bytes.len() >= MIN_PLAIN_BYTES && memchr::memchr2(b'L', b'H', bytes).is_some();
    let is_plain = memchr::memchr2(b'?', b'%', bytes).is_none() && !may_have_base64();
    !is_plain && wraps(target, MAX_WRAPPED + 1)
}

/// Whether `address` has at least `count` others inside each other, in its segments or its values.
fn wraps(address: &str, count: usize) -> bool {
    if count == 0 {
        return true;
    }
    let wraps_enough = |part: &str| decode_address(part).is_some_and(|inner| wraps(&inner, count - 1));
    let (path, mut query) = match address.split_once('?') {
        Some(path_and_query) => path_and_query,
        None if is_bare_query(address) => ("", address),
        None => (address, ""),
    };
    if path.split('/').any(wraps_enough) {
        return true;
    }
    while let Some((_, values)) = query.split_once('=') {
        let (value, rest) = values.split_once('&').unwrap_or((values, ""));
        // An address that was not escaped takes the rest of the query for its own.
        if value.contains('?') {
            return wraps(values, count - 1);
        } else if wraps_enough(value) {
            return true;
        }
        query = rest;
    }
    false
}

/// Whether `text` is a query without a path, which is how MediaWiki carries a page's address.
fn is_bare_query(text: &str) -> bool {
    !text.starts_with('/') && text.contains('=') && text.contains('&')
}

fn is_address(text: &str) -> bool {
    let is_url = text.starts_with('/') || text.starts_with("http://") || text.starts_with("https://");
    is_url || text.contains('?') || is_bare_query(text)
}

/// The address that `part` is: plainly, escaped once or twice, or in Base64.
fn decode_address(part: &str) -> Option<Cow<'_, str>> {
    let mut text = percent_decode_str(part).decode_utf8().ok()?;
    if !is_address(&text) && text.contains('%') {
        text = percent_decode_str(&text).decode_utf8().ok()?.into_owned().into();
    }
    // This is how `http` and `/` begin in Base64.
    if !is_address(&text) && (text.starts_with("aHR0c") || text.starts_with('L')) {
        let digits = text.trim_end_matches(['=', ',', '~']).replace('-', "+").replace('_', "/");
        text = String::from_utf8(data_encoding::BASE64_NOPAD.decode(digits.as_bytes()).ok()?).ok()?.into();
    }
    if is_address(&text) { Some(text) } else { None }
}

#[cfg(test)]
mod tests {
    use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

    use super::*;

    fn escaped(text: &str) -> String {
        utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
    }

    #[test]
    fn two_addresses_inside_each_other_pass_and_three_do_not() {
        let ways: [fn(&str) -> String; 6] = [
            |inner| format!("/signin?back={}", escaped(inner)),
            |inner| format!("/signin?lang=en&back={inner}&x=1"),
            |inner| format!("/signin?back={}", escaped(&escaped(&format!("https://a.test{inner}")))),
            |inner| format!("/signin/{}", escaped(inner)),
            |inner| format!("/signin?to={}", escaped(&data_encoding::BASE64.encode(inner.as_bytes()))),
            |inner| {
                let referer = data_encoding::BASE64URL.encode(format!("https://a.test{inner}").as_bytes());
                format!("/login/referer/{}/", referer.replace('=', "~"))
            },
        ];
        for wrap in ways {
            let twice = wrap(&wrap("/page"));
            assert!(!wraps_too_many(&twice) && wraps_too_many(&wrap(&twice)), "{twice}");
        }
    }

    #[test]
    fn queries_inside_each_other_count_too() {
        let wrap = |inner: &str| format!("title=Login&returntoquery={}", escaped(inner));
        let twice = wrap(&wrap("title=Main&action=edit"));
        assert!(!wraps_too_many(&format!("/w?{twice}")) && wraps_too_many(&format!("/w?{}", wrap(&twice))));
    }

    #[test]
    fn addresses_side_by_side_are_not_nested() {
        let inner = escaped("https://a.test/x?y=1");
        assert!(!wraps_too_many(&format!("/compare?a={inner}&b={inner}&c={inner}&d={inner}&q=what???&name=Lisa")));
    }
}
