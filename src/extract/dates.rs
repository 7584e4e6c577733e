//! Dates as sitemaps, feeds and people write them.

use std::time::SystemTime;

use time::format_description::well_known::{Iso8601, Rfc2822};
use time::{Date, OffsetDateTime, PrimitiveDateTime};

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
