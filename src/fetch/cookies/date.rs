//! The dates in `Expires`, by RFC 6265, section 5.1.1. Its algorithm takes far more forms than HTTP's dates have.

use std::ops::RangeInclusive;
use std::time::SystemTime;

use time::{Date, Month};

const MONTHS: [&[u8]; 12] =
    [b"jan", b"feb", b"mar", b"apr", b"may", b"jun", b"jul", b"aug", b"sep", b"oct", b"nov", b"dec"];

pub(super) fn parse(text: &[u8]) -> Option<SystemTime> {
    let (mut clock, mut day, mut month, mut year) = (None, None, None, None);
    for token in text.split(is_delimiter) {
        if let (None, Some(found)) = (clock, clock_in(token)) {
            clock = Some(found);
        } else if let (None, Some((found, _))) = (day, leading_number(token, 1..=2)) {
            day = Some(found);
        } else if let (None, Some(found)) = (month, month_in(token)) {
            month = Some(found);
        } else if let (None, Some((found, _))) = (year, leading_number(token, 2..=4)) {
            year = Some(found);
        }
    }
    let year = match year? {
        year @ 0..70 => year + 2000,
        year @ 70..100 => year + 1900,
        100..=1600 => return None,
        year => year,
    };
    let [hour, minute, second] = clock?;
    let date = Date::from_calendar_date(year.into(), month?, day? as u8).ok()?;
    Some(date.with_hms(hour, minute, second).ok()?.assume_utc().into())
}

fn is_delimiter(byte: &u8) -> bool {
    matches!(byte, b'\t' | b' ') || (byte.is_ascii_punctuation() && *byte != b':')
}

/// The number that `token` starts with, if it has so many `digits`, and the rest of the token.
fn leading_number(token: &[u8], digits: RangeInclusive<usize>) -> Option<(u16, &[u8])> {
    let length = token.iter().take_while(|byte| byte.is_ascii_digit()).count();
    if !digits.contains(&length) {
        return None;
    }
    let (number, rest) = token.split_at(length);
    Some((str::from_utf8(number).ok()?.parse().ok()?, rest))
}

/// The hour, the minute and the second.
fn clock_in(token: &[u8]) -> Option<[u8; 3]> {
    let (hour, rest) = leading_number(token, 1..=2)?;
    let (minute, rest) = leading_number(rest.strip_prefix(b":")?, 1..=2)?;
    let (second, _) = leading_number(rest.strip_prefix(b":")?, 1..=2)?;
    Some([hour as u8, minute as u8, second as u8])
}

fn month_in(token: &[u8]) -> Option<Month> {
    let start = token.get(..3)?;
    let index = MONTHS.iter().position(|name| name.eq_ignore_ascii_case(start))?;
    Some(Month::January.nth_next(index as u8))
}

#[test]
fn dates_as_servers_write_them() {
    let expected = humantime::parse_rfc3339("1994-11-06T08:49:07Z").ok();
    for text in [
        "Sun, 06 Nov 1994 08:49:07 GMT",
        "Sunday, 06-Nov-94 08:49:07 GMT",
        "Sun Nov  6 08:49:07 1994",
        "Mon, 6 november 1994 8:49:7 UTC",
        "\"06/NOV/1994 08:49:07 +0000\"",
        "Sun Nov 06 1994 08:49:07 GMT+0100 (CET)",
    ] {
        assert_eq!(parse(text.as_bytes()), expected, "{text}");
    }
    for text in ["", "0", "6 Nov 1994", "31 Nov 1994 08:49:07", "6 Nov 1600 08:49:07", "6 Nov 1994 24:00:00"] {
        assert_eq!(parse(text.as_bytes()), None, "{text}");
    }
}
