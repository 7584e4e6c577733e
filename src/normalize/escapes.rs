//! One spelling for each percent-escape (RFC 3986, section 6.2.2).

use std::borrow::Cow;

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
    const STAYS: [bool; 256] = {
        let mut table = [false; 256];
        let mut byte = 0;
        while byte < 128 {
            table[byte as usize] = is_unreserved(byte) || is_delimiter(byte);
            byte += 1;
        }
        table
    };
    if text.bytes().fold(true, |stays, byte| stays & STAYS[usize::from(byte)]) {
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
pub(super) fn is_plain(text: &str) -> bool {
    const PLAIN: [bool; 256] = {
        let mut table = [false; 256];
        let mut byte = 0;
        while byte < 128 {
            table[byte as usize] = is_unreserved(byte) || (is_delimiter(byte) && !matches!(byte, b'?' | b':' | b';'));
            byte += 1;
        }
        table
    };
    // Without an early exit the loop has no branch.
    text.bytes().fold(true, |plain, byte| plain & PLAIN[usize::from(byte)])
}
