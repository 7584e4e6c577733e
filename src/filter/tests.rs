use std::fs;

use super::fixed::Fixed;
use super::fixed_layout::FixedLayout;
use super::*;
use crate::normalize::Fingerprint;

const KINDS: [FilterKind; 2] = [FilterKind::Scalable, FilterKind::Fixed];

fn raw(kind: FilterKind, capacity: u64, error_rate: f64) -> FilterSettings {
    FilterSettings { kind, urls: None, ..FilterSettings::new(capacity, error_rate) }
}

fn keys(range: std::ops::Range<u64>) -> impl Iterator<Item = [u8; 8]> {
    range.map(u64::to_le_bytes)
}

fn count_present(filter: &Filter, range: std::ops::Range<u64>) -> u64 {
    filter.contains_all(keys(range)).unwrap().into_iter().map(u64::from).sum()
}

#[test]
fn a_fixed_filter_measures_what_its_model_says() {
    for (error_rate, probes) in [(1e-2, 100_000), (1e-3, 400_000), (1e-4, 1_500_000)] {
        let mut filter = Filter::new(&raw(FilterKind::Fixed, 100_000, error_rate)).unwrap();
        filter.insert_all(keys(0..100_000)).unwrap();
        assert_eq!(count_present(&filter, 0..100_000), 100_000);
        let wrong = count_present(&filter, 1 << 40..(1 << 40) + probes) as f64;
        let expected = filter.info().false_positive_rate * probes as f64;
        assert!(
            (wrong - expected).abs() < 3.5 * expected.sqrt() + 0.03 * expected,
            "{wrong} wrong, {expected} expected"
        );
    }
}

#[test]
fn a_fixed_filter_meets_every_rate_near_the_textbooks_size() {
    for power in 2..=15 {
        let spec = Spec { capacity: 10_000_000_000, error_rate: 0.1f64.powi(power), kind: FilterKind::Fixed };
        let layout = Layout::of(spec);
        let bits = layout.bytes(0) as f64 * 8.0 / 1e10;
        assert!((0.8..=1.0).contains(&(layout.error_rate(spec.capacity) / spec.error_rate)), "{layout:?}");
        assert!(bits < f64::from(power) * 4.793 * if power == 4 { 1.069 } else { 1.12 }, "{bits} bits at 1e-{power}");
    }
}

/// The number is the stored format: a change to it would make released files forget their keys.
#[test]
fn the_bits_are_the_same_with_and_without_vectors_and_in_every_release() {
    let layout = FixedLayout { pages: 2, sections: 3 };
    let keys: Vec<_> = keys(0..999).map(|key| Fingerprint::of(&key)).collect();
    let mut vectors = Fixed::new(layout, 0..2).unwrap();
    vectors.insert_all(&keys, &mut [false; 999]);
    let mut plain = [[[0u64; 8]; 64]; 2];
    for &key in &keys {
        layout.insert(&mut plain[layout.page_of(key) as usize], key);
    }
    assert!(vectors.bytes() == bytemuck::bytes_of(&plain));
    assert_eq!(crc32fast::hash(vectors.bytes()), 992_788_109);
}

#[test]
fn a_full_filter_refuses_new_keys_only() {
    let mut filter = Filter::new(&raw(FilterKind::Fixed, 100, 1e-9)).unwrap();
    filter.insert_all(keys(0..100)).unwrap();
    assert!(matches!(filter.insert(100u64.to_le_bytes()), Err(Error::FilterFull { capacity: 100 })));
    assert_eq!(filter.info().count, 100);
    assert_eq!(count_present(&filter, 0..101), 100);
    assert_eq!(filter.insert_all(keys(0..100)).unwrap(), [false; 100]);
}

#[test]
fn only_saved_keys_are_in_the_file_whether_it_was_loaded_or_not() {
    let folder = tempfile::tempdir().unwrap();
    for kind in KINDS {
        let path = folder.path().join(kind.name());
        drop(Filter::create(&path, &raw(kind, 1_000_000, 1e-7)).unwrap());
        for (start, end) in [(0, 10), (10, 5000), (5000, 5010)] {
            let mut filter = Filter::edit(&path).unwrap();
            for key in keys(start..start + 5) {
                assert!(filter.insert(key).unwrap());
                assert!(!filter.insert(key).unwrap());
            }
            filter.insert_all(keys(start..end)).unwrap();
            filter.save().unwrap();
            filter.insert_all(keys(end..end + 5)).unwrap();
            let stored = Filter::open(&path).unwrap();
            assert_eq!(count_present(&filter, 0..6000), end + 5);
            assert_eq!(count_present(&stored, 0..6000), end);
            assert_eq!(stored.info().count, end);
        }
    }
}

#[test]
fn parts_make_the_same_file_as_the_whole() {
    let folder = tempfile::tempdir().unwrap();
    let all: Vec<_> = keys(0..20_000).map(|key| Fingerprint::of(&key)).collect();
    let file_made_in_parts = |of: u32| {
        let path = folder.path().join(of.to_string());
        drop(Filter::create(&path, &raw(FilterKind::Fixed, 1_000_000, 1e-4)).unwrap());
        for part in (0..of).map(|index| Part { index, of }) {
            let mut filter = Filter::edit(&path).unwrap();
            filter.narrow(part);
            let keys_of_part: Vec<_> = all.iter().copied().filter(|&key| part.has(key)).collect();
            filter.insert_fingerprints(&keys_of_part, &mut Vec::new()).unwrap();
            filter.save().unwrap();
        }
        fs::read(path).unwrap()
    };
    assert!(file_made_in_parts(1) == file_made_in_parts(3));
}

#[test]
fn a_damaged_file_is_refused_or_still_has_every_key() {
    let folder = tempfile::tempdir().unwrap();
    let mut rng = fastrand::Rng::with_seed(5);
    for kind in KINDS {
        let path = folder.path().join(kind.name());
        let mut filter = Filter::create(&path, &raw(kind, 3000, 1e-4)).unwrap();
        filter.insert_all(keys(0..3000)).unwrap();
        filter.save().unwrap();
        let good = fs::read(&path).unwrap();
        let mut refused = 0;
        for round in 0..200 {
            let mut bytes = good.clone();
            // The first rounds damage the head.
            let reach = if round < 60 { 100 } else { good.len() };
            let at = rng.usize(..reach);
            match round % 3 {
                0 => bytes.truncate(at),
                1 => bytes[at] ^= 1 << rng.u8(..8),
                _ => bytes[at..good.len().min(at + 4096)].fill(0),
            }
            fs::write(&path, bytes).unwrap();
            match Filter::open(&path) {
                Ok(filter) => assert!(round % 3 > 0 && count_present(&filter, 0..3000) == 3000, "{kind:?} at {at}"),
                Err(_) => refused += 1,
            }
        }
        assert!(refused > 140, "{refused}");
    }
}

#[test]
fn an_insert_that_fails_has_added_none_of_its_keys() {
    let urls = || (0..3000).map(|number| format!("https://a.test/{number}"));
    let mut filter = Filter::new(&FilterSettings::new(10_000, 1e-9)).unwrap();
    assert!(matches!(filter.insert_all(urls().chain(["no URL".into()])), Err(Error::NotAUrl(_))));
    assert!(filter.insert_all(urls()).unwrap().into_iter().all(|is_new| is_new));

    let mut filter = Filter::new(&raw(FilterKind::Fixed, 2000, 1e-9)).unwrap();
    assert!(matches!(filter.insert_all(keys(0..2001)), Err(Error::FilterFull { .. })));
    assert_eq!(count_present(&filter, 0..2001), 0);
    assert_eq!(filter.insert_all(keys(0..2000).chain(keys(0..2000))).unwrap().len(), 4000);

    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("filter");
    Filter::create(&path, &raw(FilterKind::Fixed, 400_000, 1e-9)).unwrap();
    let mut bytes = fs::read(&path).unwrap();
    let length = bytes.len();
    bytes[length - length / 50..].fill(1);
    fs::write(&path, bytes).unwrap();
    let mut filter = Filter::edit(&path).unwrap();
    assert!(matches!(filter.insert_all(keys(0..900)), Err(Error::FilterDamaged { .. })));
    assert_eq!(filter.info().count, 0);
}
