//! Values as people type them.

use std::time::{Duration, SystemTime};

use clap::builder::PossibleValue;

use crate::extract::parse_date;
use crate::filter::Part;
use crate::{Dedup, Learn, Merge, Refresh, Render, Scope};

/// Up to here, a float holds every whole number exactly.
const MAX_EXACT_FLOAT: f64 = (1u64 << 53) as f64;
/// The relative error that scaling may add, as when `1.1k` becomes 1100.0000000000002.
const ROUNDING_ERROR: f64 = 1e-15;

/// A whole number, such as `5000`, `10_000_000`, `1e10` or `10M`.
pub(super) fn count<T: TryFrom<u64>>(text: &str) -> Result<T, String> {
    const NOT_WHOLE: &str = "write a whole number, such as 5000, 10_000_000, 1e10 or 10M";
    const TOO_LARGE: &str = "the number is too large";

    let text = text.trim().replace('_', "");
    let (digits, scale) = split_scale(&text);
    let Ok(unscaled) = digits.trim_end().parse::<f64>() else { return Err(NOT_WHOLE.into()) };
    let number = unscaled * scale;
    let is_whole = number >= 0.0 && (number - number.round()).abs() <= number * ROUNDING_ERROR;
    if !is_whole {
        return Err(NOT_WHOLE.into());
    }
    if number >= MAX_EXACT_FLOAT {
        return Err(TOO_LARGE.into());
    }
    T::try_from(number.round() as u64).map_err(|_| TOO_LARGE.into())
}

/// `10M` is `10` and a million.
fn split_scale(text: &str) -> (&str, f64) {
    let scale = match text.chars().last() {
        Some('k' | 'K') => 1e3,
        Some('M') => 1e6,
        Some('G' | 'B') => 1e9,
        Some('T') => 1e12,
        _ => return (text, 1.0),
    };
    (&text[..text.len() - 1], scale)
}

/// A time with its unit, such as `500ms` or `1.5s`.
pub(super) fn duration(text: &str) -> Result<Duration, String> {
    humantime::parse_duration(text.trim())
        .map_err(|_| "write a time with its unit, such as 500ms, 1.5s, 10m or 2h".into())
}

/// An age, `auto` or `off`.
pub(super) fn refresh(text: &str) -> Result<Refresh, String> {
    match text.trim() {
        "auto" => Ok(Refresh::Auto),
        "off" => Ok(Refresh::Off),
        age => {
            duration(age).map(Refresh::After).map_err(|_| "write an age such as 30m, 12h or 7d, or auto, or off".into())
        }
    }
}

/// A date, a date with a time, or how long ago.
pub(super) fn moment(text: &str) -> Result<SystemTime, String> {
    if let Ok(age) = duration(text) {
        return Ok(SystemTime::now().checked_sub(age).unwrap_or(SystemTime::UNIX_EPOCH));
    }
    parse_date(text)
        .ok_or_else(|| "write a time such as 2026-03-01 or 2026-03-01T08:00:00Z, or an age such as 12h".into())
}

/// A number of bytes, such as `500KiB` or `1GB`.
pub(super) fn size(text: &str) -> Result<u64, String> {
    match text.trim().replace('_', "").parse::<bytesize::ByteSize>() {
        Ok(size) => Ok(size.as_u64()),
        Err(_) => Err("write a size such as 500KiB, 16MiB or 1GB".into()),
    }
}

/// A probability, such as `1e-7`, `0.001` or `0.1%`.
pub(super) fn rate(text: &str) -> Result<f64, String> {
    let text = text.trim();
    let rate = match text.strip_suffix('%') {
        Some(percent) => percent.trim_end().parse::<f64>().map(|percent| percent / 100.0),
        None => text.parse::<f64>(),
    };
    match rate {
        Ok(rate) if rate > 0.0 && rate < 1.0 => Ok(rate),
        _ => Err("write a rate between 0 and 1, such as 1e-7, 0.001 or 0.1%".into()),
    }
}

/// `2/3`: the second of three parts.
pub(super) fn part(text: &str) -> Result<Part, String> {
    if let Some((number, of)) = text.split_once('/')
        && let Ok(number) = number.parse::<u32>()
        && let Ok(of) = of.parse::<u32>()
        && (1..=of).contains(&number)
    {
        return Ok(Part { index: number - 1, of });
    }
    Err("write which part of how many, such as 2/3".into())
}

/// Gives a library type its spelling on the command line, without making clap part of the library's interface.
#[derive(Clone, Copy)]
pub(super) struct Named<T>(pub T);

impl clap::ValueEnum for Named<Scope> {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self(Scope::Host), Self(Scope::Prefix), Self(Scope::Domain), Self(Scope::Any)]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(self.0.name()))
    }
}

impl clap::ValueEnum for Named<Merge> {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self(Merge::TrailingSlash), Self(Merge::IndexHtml), Self(Merge::Www), Self(Merge::PathCase)]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(self.0.name()))
    }
}

impl clap::ValueEnum for Named<Learn> {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self(Learn::Order), Self(Learn::Skip), Self(Learn::Off)]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        let name = match self.0 {
            Learn::Order => "order",
            Learn::Skip => "skip",
            Learn::Off => "off",
        };
        Some(PossibleValue::new(name))
    }
}

impl clap::ValueEnum for Named<Render> {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self(Render::Off), Self(Render::Auto), Self(Render::Always)]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(self.0.name()))
    }
}

impl clap::ValueEnum for Named<Dedup> {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self(Dedup::Bloom), Self(Dedup::Exact)]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        let name = match self.0 {
            Dedup::Bloom => "bloom",
            Dedup::Exact => "exact",
        };
        Some(PossibleValue::new(name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_as_people_type_them() {
        for (text, expected) in [
            ("7", 7),
            ("1e10", 10_000_000_000),
            ("10_000_000", 10_000_000),
            ("10M", 10_000_000),
            ("1.1k", 1100),
            ("4.35 B", 4_350_000_000),
        ] {
            assert_eq!(count::<u64>(text), Ok(expected), "{text}");
        }
        for text in ["", "-1", "1.5", "1,000", "10m", "NaN", "inf", "1e30", "M"] {
            assert!(count::<u64>(text).is_err(), "{text}");
        }
        assert!(count::<u32>("5G").is_err());
    }

    #[test]
    fn a_time_needs_its_unit_unless_it_is_zero() {
        assert_eq!([duration("0"), duration("1.5s")], [Ok(Duration::ZERO), Ok(Duration::from_millis(1500))]);
        assert!(duration("5").is_err() && duration("-1s").is_err());
    }
}
