//! Dates as sitemaps, feeds and people write them.

use std::time::{Duration, SystemTime};

use time::format_description::well_known::{Iso8601, Rfc2822};
use time::{Date, OffsetDateTime, PrimitiveDateTime};

const MINUTE: Duration = Duration::from_secs(60);
const DAY: Duration = Duration::from_secs(24 * 3600);

/// All the time that a date covers. A time with seconds has no length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Period {
    pub start: SystemTime,
    pub length: Duration,
}

/// As [`parse_date`], and also a year, a month, or a day with a zone, which sitemaps may have.
pub(super) fn parse_period(text: &str) -> Option<Period> {
    let text = text.trim();
    let (start, length) = match text.as_bytes() {
        [_, _, _, _] => {
            let days = time::util::days_in_year(text.parse().ok()?);
            (parse_date(&format!("{text}-01-01"))?, DAY * days.into())
        }
        [_, _, _, _, b'-', _, _] => {
            let first = Date::parse(&format!("{text}-01"), &Iso8601::PARSING).ok()?;
            (first.midnight().assume_utc().into(), DAY * first.month().length(first.year()).into())
        }
        [_, _, _, _, b'-', _, _, b'-', _, _, b'Z' | b'+' | b'-', ..] => {
            let (day, zone) = text.split_at("2026-03-01".len());
            (parse_date(&format!("{day}T00:00{zone}"))?, DAY)
        }
        _ => (parse_date(text)?, precision(text)),
    };
    Some(Period { start, length })
}

/// The length of a day, with or without a time.
fn precision(text: &str) -> Duration {
    match text.split_once(':') {
        Some((_, from_minutes)) if from_minutes.as_bytes().get(2) == Some(&b':') => Duration::ZERO,
        Some(_) => MINUTE,
        None if text.contains('T') => Duration::ZERO,
        None => DAY,
    }
}

/// ISO 8601 or RFC 2822. Without a zone it is UTC, and without a time it is the day's start.
pub(crate) fn parse_date(text: &str) -> Option<SystemTime> {
    let iso = text.trim().replacen(' ', "T", 1);
    let date = OffsetDateTime::parse(&iso, &Iso8601::PARSING)
        .or_else(|_| PrimitiveDateTime::parse(&iso, &Iso8601::PARSING).map(PrimitiveDateTime::assume_utc))
        .or_else(|_| Date::parse(&iso, &Iso8601::PARSING).map(|day| day.midnight().assume_utc()))
        .or_else(|_| OffsetDateTime::parse(text.trim(), &Rfc2822));
    date.ok().map(SystemTime::from)
}

#[test]
fn a_date_covers_all_of_its_period() {
    for (text, start, length) in [
        ("2024", "2024-01-01T00:00:00Z", DAY * 366),
        (" 2026-02\n", "2026-02-01T00:00:00Z", DAY * 28),
        ("2026-03-01", "2026-03-01T00:00:00Z", DAY),
        ("2026-03-01-05:00", "2026-03-01T05:00:00Z", DAY),
        ("2026-03-01T14:00+02:00", "2026-03-01T12:00:00Z", MINUTE),
        ("2026-03-01T12:00Z", "2026-03-01T12:00:00Z", MINUTE),
        ("Sun, 01 Mar 2026 12:00 GMT", "2026-03-01T12:00:00Z", MINUTE),
        ("2026-03-01T12:00:07Z", "2026-03-01T12:00:07Z", Duration::ZERO),
    ] {
        let start = humantime::parse_rfc3339(start).unwrap();
        assert_eq!(parse_period(text), Some(Period { start, length }), "{text}");
    }
    assert_eq!(["", "soon", "-999", "éé", "2026-13", "2026-03-é+"].map(parse_period), [None; 6]);
}

#[test]
fn each_usual_form_is_read() {
    let noon = humantime::parse_rfc3339("2026-03-01T12:00:00Z").ok();
    for text in [
        "2026-03-01T12:00:00Z",
        " 2026-03-01T14:00+02:00\n",
        "2026-03-01T12:00:00.000-00:00",
        "2026-03-01 12:00",
        "Sun, 01 Mar 2026 12:00:00 GMT",
        "1 Mar 2026 07:00:00 -0500",
    ] {
        assert_eq!(parse_date(text), noon, "{text}");
    }
    assert_eq!(parse_date("2026-03-01"), humantime::parse_rfc3339("2026-03-01T00:00:00Z").ok());
    assert_eq!(["", "yesterday", "2026-13-01"].map(parse_date), [None; 3]);
}
