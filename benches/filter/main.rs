//! The filters, beside their peers.
//!
//! `cargo bench --bench filter -- speed|rates|huge [URLS]`

mod commands;

use std::hint::black_box;
use std::ops::Range;
use std::time::Instant;

use crawler::{Filter, FilterKind, FilterSettings};

/// Far from every key that is inserted.
const STRANGERS: u64 = 1 << 50;

fn filter(kind: FilterKind, capacity: u64, error_rate: f64) -> Filter {
    let mut settings = FilterSettings::new(capacity, error_rate);
    (settings.kind, settings.urls) = (kind, None);
    Filter::new(&settings).unwrap()
}

fn batches(keys: Range<u64>) -> impl Iterator<Item = impl Iterator<Item = [u8; 8]>> {
    keys.clone().step_by(4096).map(move |start| (start..keys.end.min(start + 4096)).map(u64::to_le_bytes))
}

fn fill(filter: &mut Filter, keys: u64) {
    batches(0..keys).for_each(|batch| _ = black_box(filter.insert_all(batch).unwrap()));
}

fn measured_rate(filter: &Filter, probes: u64) -> f64 {
    let found = batches(STRANGERS..STRANGERS + probes)
        .map(|batch| filter.contains_all(batch).unwrap().into_iter().filter(|&found| found).count());
    found.sum::<usize>() as f64 / probes as f64
}

fn speed() {
    const KEYS: u64 = 50_000_000;
    let per_key = |started: Instant| started.elapsed().as_secs_f64() * 1e9 / KEYS as f64;
    for _ in 0..3 {
        let started = Instant::now();
        let mut peer = fastbloom::BloomFilter::with_false_pos(1e-4).expected_items(KEYS as usize);
        (0..KEYS).for_each(|key| _ = black_box(peer.insert(&key)));
        let (theirs, started) = (per_key(started), Instant::now());
        let mut fixed = filter(FilterKind::Fixed, KEYS, 1e-4);
        fill(&mut fixed, KEYS);
        let (ours, bits) = (per_key(started), fixed.info().bytes as f64 * 8.0 / KEYS as f64);
        println!(
            "fixed {ours:.1} ns an insert, fastbloom {theirs:.1} ns: {:.1} times as fast; {bits:.2} bits a key; rate {:.2e}",
            theirs / ours,
            measured_rate(&fixed, 2 * KEYS)
        );
    }
}

fn rates() {
    for power in 2..=7 {
        let (rate, mut fixed) = (0.1f64.powi(power), filter(FilterKind::Fixed, 2_000_000, 0.1f64.powi(power)));
        fill(&mut fixed, 2_000_000);
        let (info, measured) = (fixed.info(), measured_rate(&fixed, (1000.0 / rate).clamp(1e7, 5e9) as u64));
        println!(
            "fixed at {rate:.0e}: measured {measured:.2e}, model {:.2e}, {:.1} bits a key",
            info.false_positive_rate,
            info.bytes as f64 * 8.0 / 2e6
        );
    }
    for (rate, probes) in [(1e-2, 1_000_000), (1e-4, 10_000_000), (1e-6, 50_000_000)] {
        let mut scalable = filter(FilterKind::Scalable, 10_000, rate);
        fill(&mut scalable, 10_000_000);
        let (info, measured) = (scalable.info(), measured_rate(&scalable, probes));
        println!(
            "scalable at {rate:.0e}, grown 1,000-fold: measured {measured:.2e}, model {:.2e}, {:.1} bits a key",
            info.false_positive_rate,
            info.bytes as f64 * 8.0 / 1e7
        );
    }
}

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    match &arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["speed"] => speed(),
        ["rates"] => rates(),
        ["huge"] => commands::huge(10_000_000_000),
        ["huge", urls] => commands::huge(urls.parse::<f64>().unwrap() as u64),
        _ => println!("usage: cargo bench --bench filter -- speed|rates|huge [URLS]"),
    }
}
