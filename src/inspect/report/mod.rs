//! The report: one HTML page that loads nothing and runs no script. maud escapes every value put into it.

mod chart;
mod tables;

use std::fmt::Display;
use std::time::Duration;

use indicatif::{HumanBytes, HumanCount};
use maud::{DOCTYPE, Markup, PreEscaped, html};
use serde_json::Value;

use super::Overview;
use super::figures::{counted, inert, percent, small};
use crate::frontier::view::FilterRate;
use crate::stats::{Sample, ratio};
use crate::{RefreshStats, Stats};
use chart::{Chart, ChartSeries, Point, Scale};

/// The report as HTML. With `is_live`, the page reloads itself.
pub(crate) fn render(overview: &Overview, is_live: bool) -> String {
    let Overview { stats, first_page, .. } = overview;
    let name = match overview.hosts.first() {
        Some(only) if overview.host_count == 1 => only.host.clone(),
        _ => counted(overview.host_count as u64, "host"),
    };
    let first = |field| text_field(first_page.as_ref()?, field);
    let elapsed = elapsed(overview);
    let rounded = if elapsed.as_secs() < 60 {
        format!("{elapsed:.1?}")
    } else {
        humantime::format_duration(Duration::from_secs(elapsed.as_secs())).to_string()
    };
    let updated = humantime::format_rfc3339_seconds(overview.last_time.to_system())
        .to_string()
        .replace('T', " ")
        .replace('Z', " UTC");
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                meta name="viewport" content="width=device-width, initial-scale=1";
                @if is_live { meta http-equiv="refresh" content="5"; }
                title { "Crawl of " (name) }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                header {
                    h1 { "Crawl of " (name) @if is_live { span.live { "live" } } }
                    @if let Some(url) = first("url") {
                        p.start { "From " @if let Some(title) = first("title") { q { bdi { (title) } } " at " } span.url { (url) } }
                    }
                    p { (rounded) " of crawling in " (counted(overview.runs, "run")) ", last at " (updated) }
                }
                main {
                    (headlines(stats))
                    section.grid.two {
                        (hit_rate_chart(overview).render())
                        (speed_chart(overview).render())
                        (queue_chart(overview).render())
                        (error_rate_chart(overview).render())
                    }
                    (freshness(&stats.refresh))
                    (tables::funnel(stats))
                    (tables::duplicates(stats))
                    (tables::learned_rules(stats))
                    (tables::hosts_and_errors(overview))
                }
            }
        }
    };
    page.into_string()
}

/// The text in a field of a page's record, made safe to show, unless it is missing or empty.
fn text_field(record: &Value, name: &str) -> Option<String> {
    let text = record[name].as_str()?;
    if text.is_empty() { None } else { Some(inert(text)) }
}

fn tile(name: &str, figure: impl Display, note: &str) -> Markup {
    html! { .card { dt { (name) } dd.figure { (figure.to_string()) } dd { (note) } } }
}

fn headlines(stats: &Stats) -> Markup {
    let Stats { pages, links, filter, .. } = stats;
    let checked = format!("of {} were duplicates", counted(links.checked, "link"));
    let received = format!("{} received, {} failed", HumanBytes(pages.bytes_received), HumanCount(pages.failed));
    let seen = format!("of {} seen", counted(filter.urls, "URL"));
    let sizing = format!("{}, sized for {}", filter.kind.name(), counted(filter.capacity, "URL"));
    html! {
        dl.tiles {
            (tile("Hit rate", percent(links.hit_rate), &checked))
            (tile("New pages", percent(pages.new_page_rate), "of the requests gave one"))
            (tile("Pages fetched", HumanCount(pages.fetched), &received))
            (tile("Pending", HumanCount(pages.pending), &seen))
            (tile("Seen filter", HumanBytes(filter.bytes), &sizing))
            (tile("Wrongly skipped", small(filter.expected_wrongly_skipped), "URLs, by expectation"))
        }
    }
}

/// Nothing for a crawl that has never refreshed.
fn freshness(refresh: &RefreshStats) -> Markup {
    let not_modified = format!("by {} with 304", counted(refresh.not_modified, "answer"));
    let [not_compared, failed, blocked] = [refresh.not_compared, refresh.failed, refresh.blocked].map(HumanCount);
    let unchanged = format!("besides {not_compared} not compared, {failed} failed, {blocked} blocked");
    html! {
        @if *refresh != RefreshStats::default() {
            h2 { "What refreshing has found" }
            dl.tiles {
                (tile("Due", HumanCount(refresh.due), "pages wait to be fetched again"))
                (tile("New", HumanCount(refresh.new), "or back again"))
                (tile("Changed", HumanCount(refresh.changed), "in text, status or redirect"))
                (tile("Gone", HumanCount(refresh.gone), "with 404 or 410"))
                (tile("Unchanged", HumanCount(refresh.unchanged), &unchanged))
                (tile("Saved", HumanBytes(refresh.bytes_saved), &not_modified))
            }
        }
    }
}

/// The time spent crawling, over all runs.
fn elapsed(overview: &Overview) -> Duration {
    overview.samples.last().map_or(Duration::ZERO, |sample| sample.at)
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

/// A point at the end of each interval between samples that has a value.
fn between_samples(samples: &[Sample], value: impl Fn(&Sample, &Sample) -> Option<f64>) -> Vec<Point> {
    samples.array_windows().filter_map(|[from, to]| Some(Point { at: to.at, value: value(from, to)? })).collect()
}

fn hit_rate_chart(overview: &Overview) -> Chart<'_> {
    let so_far = at_samples(&overview.samples, |sample| hit_rate(&Sample::default(), sample));
    let at_the_time = between_samples(&overview.samples, hit_rate);
    Chart {
        title: "Hit rate",
        now: percent(overview.stats.links.hit_rate),
        scale: Scale::Percent,
        series: vec![
            ChartSeries { name: "so far", class: "area", points: so_far },
            ChartSeries { name: "at the time", class: "faint", points: at_the_time },
        ],
        elapsed: elapsed(overview),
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
        elapsed: elapsed(overview),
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
        elapsed: elapsed(overview),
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
        title: "Filter error rate",
        now: small(overview.stats.filter.false_positive_rate),
        scale: Scale::Log,
        series: vec![
            ChartSeries { name: "chance that a new URL is taken for a duplicate", class: "area", points: rates },
            ChartSeries { name: "its bound", class: "bound", points: bounds },
        ],
        elapsed: elapsed(overview),
        restarts: &overview.restarts,
    }
}
