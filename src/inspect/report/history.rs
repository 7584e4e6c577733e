//! The report's charts of the crawl over time.

use indicatif::HumanCount;
use maud::{Markup, html};

use super::cards::{card, remark};
use super::chart::{Chart, ChartSeries, Point, Scale};
use crate::Dedup;
use crate::frontier::view::FilterRate;
use crate::inspect::Overview;
use crate::inspect::figures::{percent, small};
use crate::stats::{Sample, ratio};

/// Fewer pages than this make no chart.
const MIN_PAGES: u64 = 10;

pub(super) fn charts(overview: &Overview) -> Markup {
    let pages = overview.samples.last().map_or(0, |last| last.pages);
    if pages == 0 {
        return html! {};
    } else if pages < MIN_PAGES || overview.elapsed().is_zero() {
        return remark(&format!("There are no charts for fewer than {MIN_PAGES} pages."));
    }
    let exact = "With --dedup exact, a set on disk confirms each duplicate, so no new URL can be taken for one.";
    html! {
        section.grid.two {
            @if overview.stats.links.checked > 0 { (hit_rate_chart(overview).render()) }
            (speed_chart(overview).render())
            (queue_chart(overview).render())
            @if overview.stats.filter.dedup == Dedup::Exact {
                (card("No false positives", remark(exact)))
            } @else {
                (error_rate_chart(overview).render())
            }
        }
    }
}

/// The share of duplicates among the links checked between two samples, if there were any.
fn hit_rate(from: &Sample, to: &Sample) -> Option<f64> {
    if to.checked <= from.checked {
        return None;
    }
    Some(ratio(to.duplicate.saturating_sub(from.duplicate), to.checked - from.checked).min(1.0))
}

/// The pages per second between two samples, if any time passed.
fn speed(from: &Sample, to: &Sample) -> Option<f64> {
    if to.at <= from.at {
        return None;
    }
    Some(to.pages.saturating_sub(from.pages) as f64 / (to.at - from.at).as_secs_f64())
}

/// A point for each sample that has a value.
fn at_samples(samples: &[Sample], value: impl Fn(&Sample) -> Option<f64>) -> Vec<Point> {
    samples.iter().filter_map(|sample| Some(Point { at: sample.at, value: value(sample)? })).collect()
}

/// A level step over each interval between samples that has a value.
fn between_samples(samples: &[Sample], value: impl Fn(&Sample, &Sample) -> Option<f64>) -> Vec<Point> {
    let mut points = Vec::new();
    for [from, to] in samples.array_windows() {
        if let Some(value) = value(from, to) {
            points.extend([Point { at: from.at, value }, Point { at: to.at, value }]);
        }
    }
    points
}

fn hit_rate_chart(overview: &Overview) -> Chart<'_> {
    let so_far = between_samples(&overview.samples, |_, to| hit_rate(&Sample::default(), to));
    let at_the_time = between_samples(&overview.samples, hit_rate);
    Chart {
        title: "Hit rate",
        now: percent(overview.stats.links.hit_rate),
        scale: Scale::Percent,
        series: vec![
            ChartSeries { name: "so far", class: "area", points: so_far },
            ChartSeries { name: "at the time", class: "faint", points: at_the_time },
        ],
        elapsed: overview.elapsed(),
        restarts: &overview.restarts,
    }
}

fn speed_chart(overview: &Overview) -> Chart<'_> {
    let mean = overview.samples.last().and_then(|last| speed(&Sample::default(), last)).unwrap_or(0.0);
    let mean = if mean < 10.0 { format!("{mean:.1}") } else { HumanCount(mean as u64).to_string() };
    let points = between_samples(&overview.samples, speed);
    Chart {
        title: "Pages per second",
        now: format!("{mean} on average"),
        scale: Scale::Count,
        series: vec![ChartSeries { name: "pages finished", class: "area", points }],
        elapsed: overview.elapsed(),
        restarts: &overview.restarts,
    }
}

fn queue_chart(overview: &Overview) -> Chart<'_> {
    let points = at_samples(&overview.samples, |sample| Some(sample.pending as f64));
    Chart {
        title: "Queue size",
        now: HumanCount(overview.stats.pages.pending).to_string(),
        scale: Scale::Count,
        series: vec![ChartSeries { name: "URLs pending", class: "area", points }],
        elapsed: overview.elapsed(),
        restarts: &overview.restarts,
    }
}

fn error_rate_chart(overview: &Overview) -> Chart<'_> {
    let mut rates = Vec::new();
    let mut bounds = Vec::new();
    for (sample, error_rate) in overview.samples.iter().zip(&overview.error_rates) {
        if let Some(FilterRate { rate, bound }) = *error_rate {
            rates.push(Point { at: sample.at, value: rate });
            bounds.push(Point { at: sample.at, value: bound });
        }
    }
    Chart {
        title: "Filter false-positive rate",
        now: small(overview.stats.filter.false_positive_rate),
        scale: Scale::Log,
        series: vec![
            ChartSeries { name: "chance that a new URL is taken for a duplicate", class: "area", points: rates },
            ChartSeries { name: "its bound", class: "bound", points: bounds },
        ],
        elapsed: overview.elapsed(),
        restarts: &overview.restarts,
    }
}
