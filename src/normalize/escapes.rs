//! One spelling for each percent-escape (RFC 3986, section 6.2.2).

use std::borrow::Cow;

use super::byte_set::ByteSet;

/// The unreserved bytes and the delimiters.
const UNIFORM: ByteSet<8> = ByteSet::new([
    b'!'..=b'!',
    b'$'..=b'$',
    b'&'..=b';',
    b'='..=b'=',
    b'?'..=b'Z',
    b'_'..=b'_',
    b'a'..=b'z',
    b'~'..=b'~',
]);
/// Those without `?`, `:` and `;`.
const PLAIN: ByteSet<8> = ByteSet::new([
    b'!'..=b'!',
    b'$'..=b'$',
    b'&'..=b'9',
    b'='..=b'=',
    b'@'..=b'Z',
    b'_'..=b'_',
    b'a'..=b'z',
    b'~'..=b'~',
]);

const fn is_unreserved(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'.' | b'_' | b'~')
}

/// Bytes whose escaped and literal forms may mean different things to a server.
const fn is_delimiter(byte: u8) -> bool {
    matches!(byte, b'/' | b'?' | b':' | b'@' | b'!' | b'$' | b'&'..=b',' | b';' | b'=')
}

/// The byte that the two hexadecimal digits at the start of `bytes` stand for.
fn hex_pair(bytes: &[u8]) -> Option<u8> {
    let digit = |at: usize| char::from(*bytes.get(at)?).to_digit(16);
    Some((digit(0)? * 16 + digit(1)?) as u8)
}

/// `text` as [`push_uniform`] would write it. Most have no escape and need none.
pub(crate) fn uniform(text: &str) -> Cow<'_, str> {
    if UNIFORM.has_all_of(text) {
        return text.into();
    }
    let mut rewritten = String::with_capacity(text.len());
    push_uniform(&mut rewritten, text.as_bytes());
    rewritten.into()
}

/// Appends `text` with unreserved bytes unescaped, delimiters left in the form they have, and
/// every other byte escaped in upper case.
pub(crate) fn push_uniform(out: &mut String, text: &[u8]) {
    const HEX: &[u8; 16] = b"0123456789ABCDEF";
    let mut rest = text;
    while let [first, after @ ..] = rest {
        let escaped = if *first == b'%' { hex_pair(after) } else { None };
        let byte = escaped.unwrap_or(*first);
        rest = if escaped.is_some() { &after[2..] } else { after };
        if is_unreserved(byte) || (escaped.is_none() && is_delimiter(byte)) {
            out.push(char::from(byte));
        } else {
            out.extend([b'%', HEX[usize::from(byte >> 4)], HEX[usize::from(byte & 15)]].map(char::from));
        }
    }
}

/// Whether `text` is made only of bytes that neither URL parsing nor any key rule treats
/// specially in a path, dots and slashes aside.
#[inline]
pub(super) fn is_plain(text: &str) -> bool {
    PLAIN.has_all_of(text)
}

#[test]
fn the_sets_have_the_bytes_that_they_stand_for() {
    for byte in 0..128 {
        let text = char::from(byte).to_string();
        assert_eq!(UNIFORM.has_all_of(&text), is_unreserved(byte) || is_delimiter(byte), "{text}");
        assert_eq!(is_plain(&text), UNIFORM.has_all_of(&text) && !"?:;".contains(&text), "{text}");
    }
}
