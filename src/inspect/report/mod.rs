//! The report: one HTML page that loads nothing and runs no script. maud escapes every value put into it.

mod chart;
mod tables;

use std::time::Duration;

use indicatif::{HumanBytes, HumanCount};
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::Overview;
use super::figures::{counted, inert, percent, small};
use crate::Stats;
use crate::stats::{Sample, ratio};
use chart::{Chart, Scale, Series};

/// With `is_live`, the page reloads itself.
pub(crate) fn report(overview: &Overview, is_live: bool) -> String {
    let Overview { stats, first_page, .. } = overview;
    let name = match (overview.hosts.first(), overview.host_count) {
        (Some(only), 1) => only.host.clone(),
        (_, count) => counted(count as u64, "host"),
    };
    let first =
        |field| first_page.as_ref().and_then(|page| page[field].as_str()).filter(|text| !text.is_empty()).map(inert);
    let elapsed = overview.samples.last().map_or(Duration::ZERO, |sample| sample.at);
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
                    section.grid.two { @for chart in charts(overview, elapsed) { (chart.render()) } }
                    (tables::funnel(stats))
                    (tables::duplicates(stats))
                    (tables::hosts_and_errors(overview))
                }
            }
        }
    };
    page.into_string()
}

fn headlines(Stats { pages, links, filter, .. }: &Stats) -> Markup {
    let tiles = [
        ("Hit rate", percent(links.hit_rate), format!("of {} were duplicates", counted(links.checked, "link"))),
        (
            "Pages fetched",
            HumanCount(pages.fetched).to_string(),
            format!("{} received, {} failed", HumanBytes(pages.bytes_received), HumanCount(pages.failed)),
        ),
        ("Pending", HumanCount(pages.pending).to_string(), format!("of {} seen", counted(filter.urls, "URL"))),
        (
            "Seen filter",
            HumanBytes(filter.bytes).to_string(),
            format!("{}, sized for {}", filter.kind.name(), counted(filter.capacity, "URL")),
        ),
        ("Wrongly skipped", small(filter.expected_wrongly_skipped), "URLs, by expectation".into()),
    ];
    html! { dl.tiles { @for (name, figure, note) in tiles { .card { dt { (name) } dd.figure { (figure) } dd { (note) } } } } }
}

fn charts(overview: &Overview, elapsed: Duration) -> [Chart<'_>; 4] {
    let Overview { stats, samples, error_rates, restarts, .. } = overview;
    let series = |name, class, points| Series { name, class, points };
    let each = |value: &dyn Fn(&Sample) -> Option<f64>| {
        samples.iter().filter_map(|sample| Some((sample.at, value(sample)?))).collect()
    };
    let between = |value: &dyn Fn(&Sample, &Sample) -> Option<f64>| {
        samples.windows(2).filter_map(|pair| Some((pair[1].at, value(&pair[0], &pair[1])?))).collect()
    };
    let hit_rate = |from: &Sample, to: &Sample| {
        (to.checked > from.checked)
            .then(|| ratio(to.duplicate.saturating_sub(from.duplicate), to.checked - from.checked).min(1.0))
    };
    let speed = |from: &Sample, to: &Sample| {
        (to.at > from.at).then(|| to.pages.saturating_sub(from.pages) as f64 / (to.at - from.at).as_secs_f64())
    };
    let rates = |which: usize| {
        samples.iter().zip(error_rates).filter_map(|(sample, rates)| Some((sample.at, (*rates)?[which]))).collect()
    };
    let chart = |title, now, scale, series| Chart { title, now, scale, series, elapsed, restarts };
    let mean_speed = samples.last().and_then(|last| speed(&Sample::default(), last)).unwrap_or(0.0);
    let mean_speed =
        if mean_speed < 10.0 { format!("{mean_speed:.1}") } else { HumanCount(mean_speed as u64).to_string() };
    [
        chart(
            "Hit rate",
            percent(stats.links.hit_rate),
            Scale::Percent,
            vec![
                series("so far", "area", each(&|sample| hit_rate(&Sample::default(), sample))),
                series("at the time", "faint", between(&hit_rate)),
            ],
        ),
        chart(
            "Pages per second",
            format!("{mean_speed} on average"),
            Scale::Count,
            vec![series("pages finished", "area", between(&speed))],
        ),
        chart(
            "Queue size",
            HumanCount(stats.pages.pending).to_string(),
            Scale::Count,
            vec![series("URLs pending", "area", each(&|sample| Some(sample.pending as f64)))],
        ),
        chart(
            "Filter error rate",
            small(stats.filter.false_positive_rate),
            Scale::Log,
            vec![
                series("chance that a new URL is taken for a duplicate", "area", rates(0)),
                series("its bound", "bound", rates(1)),
            ],
        ),
    ]
}
