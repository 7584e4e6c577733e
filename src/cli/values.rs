//! Values as people type them.

use std::time::Duration;

use clap::builder::PossibleValue;

use crate::filter::Part;
use crate::{Dedup, Merge, Scope};

/// A whole number, such as `5000`, `10_000_000`, `1e10` or `10M`.
pub(super) fn count<T: TryFrom<u64>>(text: &str) -> Result<T, String> {
    let text = text.trim().replace('_', "");
    let scales = [("kK", 1e3), ("M", 1e6), ("GB", 1e9), ("T", 1e12)];
    let scaled =
        scales.iter().find_map(|(letters, scale)| Some((text.strip_suffix(|last| letters.contains(last))?, *scale)));
    let (digits, scale) = scaled.unwrap_or((&text, 1.0));
    let number = digits.trim_end().parse::<f64>().ok().map(|number| number * scale);
    let whole = number.filter(|number| *number >= 0.0 && (number - number.round()).abs() <= number * 1e-15);
    let whole = whole.ok_or("write a whole number, such as 5000, 10_000_000, 1e10 or 10M")?;
    Some(whole)
        .filter(|&whole| whole < 2f64.powi(53))
        .and_then(|whole| T::try_from(whole.round() as u64).ok())
        .ok_or("the number is too large".into())
}

pub(super) fn duration(text: &str) -> Result<Duration, String> {
    humantime::parse_duration(text.trim())
        .map_err(|_| "write a time with its unit, such as 500ms, 1.5s, 10m or 2h".into())
}

pub(super) fn size(text: &str) -> Result<u64, String> {
    text.trim()
        .replace('_', "")
        .parse::<bytesize::ByteSize>()
        .map(|size| size.0)
        .map_err(|_| "write a size such as 500KiB, 16MiB or 1GB".into())
}

/// A probability, such as `1e-7`, `0.001` or `0.1%`.
pub(super) fn rate(text: &str) -> Result<f64, String> {
    let (number, whole) =
        text.trim().strip_suffix('%').map_or((text.trim(), 1.0), |percent| (percent.trim_end(), 100.0));
    let rate = number.parse::<f64>().ok().map(|number| number / whole).filter(|rate| *rate > 0.0 && *rate < 1.0);
    rate.ok_or("write a rate between 0 and 1, such as 1e-7, 0.001 or 0.1%".into())
}

/// `2/3`: the second of three parts.
pub(super) fn part(text: &str) -> Result<Part, String> {
    let part = text.split_once('/').and_then(|(number, of)| {
        Some(Part { index: number.parse::<u32>().ok()?.checked_sub(1)?, of: of.parse().ok()? })
    });
    part.filter(|part| part.index < part.of).ok_or("write which part of how many, such as 2/3".into())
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

impl clap::ValueEnum for Named<Dedup> {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self(Dedup::Bloom), Self(Dedup::Exact)]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(if self.0 == Dedup::Exact { "exact" } else { "bloom" }))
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
