//! `--refresh auto` beside a fixed interval and Nutch's rule, on a site whose pages change at random.
//!
//! `cargo test --lib changes:: -- --nocapture` prints the figures.

use super::*;

const PAGES: usize = 1500;
const DAYS: f64 = 200.0;
const DAY: Duration = Duration::from_secs(24 * 3600);

/// For each page, the days on which it changes. Seven in ten never do, and the others 0.003 to 1 times a day.
fn site() -> Vec<Vec<f64>> {
    let mut rng = fastrand::Rng::with_seed(14);
    let mut pages = vec![Vec::new(); PAGES];
    for changes in pages.iter_mut().skip(PAGES * 7 / 10) {
        let rate = 0.003_f64.powf(rng.f64());
        let mut day = -(1.0 - rng.f64()).ln() / rate;
        while day < DAYS {
            changes.push(day);
            day -= (1.0 - rng.f64()).ln() / rate;
        }
    }
    pages
}

struct Score {
    requests: f64,
    /// The share of the time for which a page's copy is out of date.
    staleness: f64,
}

/// A rule is told the gap before a visit and whether that found a change, and gives the next gap, all in days.
fn score<Rule: FnMut(f64, bool) -> f64>(site: &[Vec<f64>], first_gap: f64, new_rule: impl Fn() -> Rule) -> Score {
    let mut score = Score { requests: 0.0, staleness: 0.0 };
    for changes in site {
        let mut rule = new_rule();
        let mut last_visit = 0.0;
        let mut gap = first_gap;
        while last_visit < DAYS {
            let visit = last_visit + gap;
            let first_change =
                changes.get(changes.partition_point(|&day| day <= last_visit)).filter(|&&day| day <= visit);
            score.staleness += first_change.map_or(0.0, |day| visit.min(DAYS) - day) / (DAYS * PAGES as f64);
            score.requests += f64::from(visit <= DAYS);
            gap = rule(gap, first_change.is_some());
            last_visit = visit;
        }
    }
    score
}

fn auto(site: &[Vec<f64>], intervals: Intervals) -> Score {
    score(site, intervals.shortest.div_duration_f64(DAY), || {
        let mut history = ChangeHistory::default();
        move |gap, has_changed| {
            history.add(DAY.mul_f64(gap), has_changed);
            history.period().interval(intervals).div_duration_f64(DAY)
        }
    })
}

fn fixed(site: &[Vec<f64>], days: f64) -> Score {
    score(site, days, || |gap, _| gap)
}

fn nutch(site: &[Vec<f64>], shortest: f64, longest: f64) -> Score {
    score(site, shortest, || {
        move |gap: f64, has_changed| (gap * if has_changed { 0.8 } else { 1.4 }).clamp(shortest, longest)
    })
}

/// The score at the setting where `is_too_low` turns false.
fn tuned(score_of: impl Fn(f64) -> Score, is_too_low: impl Fn(&Score) -> bool) -> Score {
    let (mut low, mut high) = (0.2_f64, DAYS);
    for _ in 0..12 {
        let middle = (low * high).sqrt();
        if is_too_low(&score_of(middle)) { low = middle } else { high = middle }
    }
    score_of(low)
}

#[test]
fn auto_needs_half_the_requests_of_a_fixed_interval_and_is_fresher_than_nutch() {
    let site = site();
    for hours in [1, 6, 24] {
        let ours = auto(&site, Intervals { shortest: DAY / 24 * hours, longest: DAY * 30 });
        let as_fresh = tuned(|days| fixed(&site, days), |score| score.staleness < ours.staleness);
        // Nutch gets the best of these shortest intervals, and the longest one that spends our requests.
        let with_shortest =
            |days| tuned(|longest| nutch(&site, days, longest.max(days)), |it| it.requests > ours.requests);
        let rivals = [0.04, 0.25, 0.5, 1.0, 2.0].map(with_shortest);
        let affordable = rivals.iter().filter(|rival| rival.requests < ours.requests * 1.02);
        let nutch_staleness = affordable.map(|rival| rival.staleness).fold(1.0, f64::min);

        let share = ours.requests / as_fresh.requests;
        println!(
            "--refresh-min {hours}h: {:.0} requests, {share:.2} of a fixed interval's; stale {:.2}%, Nutch {:.2}%",
            ours.requests,
            ours.staleness * 100.0,
            nutch_staleness * 100.0
        );
        assert!(share <= 0.5 && ours.staleness < nutch_staleness && nutch_staleness < 1.0);
    }
}

#[test]
fn a_page_that_always_changes_has_the_shortest_interval_and_one_that_never_does_the_longest() {
    let intervals = Intervals { shortest: DAY, longest: DAY * 7 };
    for (has_changed, expected) in [(true, intervals.shortest), (false, intervals.longest)] {
        let mut history = ChangeHistory::default();
        for _ in 0..300 {
            history.add(history.period().interval(intervals), has_changed);
        }
        assert_eq!(history.period().interval(intervals), expected);
    }
}
