//! The report's funnel and tables.

use indicatif::HumanCount;
use maud::{Markup, html};
use serde_json::Value;

use crate::Stats;
use crate::inspect::Overview;
use crate::inspect::figures::{counted, inert, percent};
use crate::stats::ratio;

fn bar(part: u64, whole: u64) -> Markup {
    html! { span.bar { @if part > 0 { span style=(format!("width:{:.2}%", 100.0 * ratio(part, whole))) {} } } }
}

/// A card with a table of `rows`, or with the words `empty`.
fn card(title: &str, headings: &[&str], rows: Vec<Markup>, empty: &str) -> Markup {
    html! {
        section.card {
            h3 { (title) }
            @if rows.is_empty() { p.empty { (empty) } } @else {
                table {
                    thead { tr { @for heading in headings { th scope="col" { (heading) } } } }
                    tbody { @for row in rows { tr { (row) } } }
                }
            }
        }
    }
}

/// Rows of a name and a count above zero, the largest first, each with a bar.
fn ranked(counts: impl Iterator<Item = (Markup, u64)>) -> Vec<Markup> {
    let mut counts: Vec<_> = counts.filter(|(_, count)| *count > 0).collect();
    counts.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    counts
        .iter()
        .map(|(name, count)| html! { td { (name) (bar(*count, counts[0].1)) } td { (HumanCount(*count)) } })
        .collect()
}

fn words(name: &str) -> String {
    name.replace('_', " ")
}

/// Each half has bars to its own scale, since the first is often a hundred times the second.
pub(super) fn funnel(Stats { pages, links, seeds, redirects, sitemaps, .. }: &Stats) -> Markup {
    let step = |class: &'static str, name: &str, count: u64, whole: u64| {
        html! {
            @if count > 0 || class == "stage" {
                tr class=(class) { th scope="row" { (name) } td.wide { (bar(count, whole)) } td { (HumanCount(count)) } td.share { (percent(ratio(count, whole))) } }
            }
        }
    };
    let queued = links.new + seeds.new + redirects.new + sitemaps.new + pages.revisits;
    html! {
        h2 { "From links to pages" }
        section.grid.two {
            .card { h3 { "Links" } table.funnel {
                (step("stage", "Found", links.found, links.found))
                @for (why, &count) in &links.skipped { (step("loss", &format!("skipped: {}", words(why)), count, links.found)) }
                (step("stage", "Checked", links.checked, links.found))
                (step("loss", "duplicate", links.duplicate, links.found))
                (step("stage", "New", links.new, links.found))
            } }
            .card { h3 { "URLs" } table.funnel {
                @for (name, count) in [("new links", links.new), ("seeds", seeds.new), ("redirects", redirects.new + pages.revisits), ("sitemaps", sitemaps.new)] {
                    (step("gain", name, count, queued))
                }
                (step("stage", "Queued", queued, queued))
                @for (name, count) in [("blocked by robots.txt", pages.blocked), ("set aside", pages.set_aside), ("pending", pages.pending), ("failed", pages.failed)] {
                    (step("loss", name, count, queued))
                }
                (step("stage", "Fetched", pages.fetched, queued))
            } }
        }
    }
}

pub(super) fn duplicates(stats: &Stats) -> Markup {
    let repeated = ranked(stats.repeated.iter().map(|it| (html! { span.url { (it.url) } }, it.duplicates)));
    let rewrites = ranked(stats.rewrites.iter().map(|(rule, &count)| (html! { (words(rule)) }, count)));
    let parameters = ranked(
        stats.parameters.iter().map(|it| (html! { b { (it.name) } " on " (it.host) code { (it.setting) } }, it.urls)),
    );
    html! {
        h2 { "Where duplicates come from" }
        section.grid.two {
            (card("Most repeated URLs", &["URL", "Duplicates"], repeated, "No link has been a duplicate."))
            .stack {
                (card("Links changed by normalization", &["Rule", "Links"], rewrites, "Every link was written as its key."))
                (card("Query parameters that breed URLs", &["Parameter", "URLs"], parameters, "No parameter varies between URLs."))
                section.card { h3 { "Same content" } p.empty { (counted(stats.pages.duplicate_bodies, "page")) " had a body that was seen before under another URL." } }
            }
        }
    }
}

fn page_rows(records: &[Value], detail: &str) -> Vec<Markup> {
    let text = |record: &Value, name: &str| record[name].as_str().filter(|text| !text.is_empty()).map(inert);
    let row = |record: &Value| {
        html! {
            td {
                @if let Some(detail) = text(record, detail) { bdi.detail { (detail) } }
                span.url { (text(record, "url").unwrap_or_default()) }
            }
            td { (record["status"].as_u64().map_or("none".into(), |status| status.to_string())) }
        }
    };
    records.iter().map(row).collect()
}

pub(super) fn hosts_and_errors(overview: &Overview) -> Markup {
    let Overview { stats, hosts, host_count, .. } = overview;
    let host_rows = hosts.iter().map(|it| {
        html! { td.url { (it.host) } td { (HumanCount(it.pages)) } td { (HumanCount(it.pending)) } td { (percent(it.hit_rate)) } td { (HumanCount(it.errors)) } }
    });
    let title = if *host_count > hosts.len() {
        format!("The {} busiest of {}", hosts.len(), counted(*host_count as u64, "host"))
    } else {
        "Hosts".into()
    };
    let reason = |&status| reqwest::StatusCode::from_u16(status).ok().and_then(|status| status.canonical_reason());
    let statuses = stats
        .statuses
        .iter()
        .map(|(status, &count)| (html! { (status) " " (reason(status).unwrap_or_default()) }, count));
    let errors = stats.errors.iter().map(|(kind, &count)| (html! { "error: " (words(kind.name())) }, count));
    html! {
        h2 { "Hosts and errors" }
        section.grid.two {
            .stack {
                (card(&title, &["Host", "Pages", "Pending", "Hit rate", "Errors"], host_rows.collect(), "There are none yet."))
                (card("Statuses and errors", &["Outcome", "Pages"], ranked(statuses.chain(errors)), "No page has ended yet."))
                (card("Latest dead pages", &["Page", "Status"], page_rows(&overview.latest_dead, "error"), "No page has failed or is missing."))
            }
            (card("Latest pages", &["Page", "Status"], page_rows(&overview.latest_pages, "title"), "No page has ended yet."))
        }
    }
}
