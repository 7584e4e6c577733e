//! The report's funnel and tables.

use indicatif::HumanCount;
use maud::{Markup, html};
use serde_json::Value;

use super::text_field;
use crate::inspect::Overview;
use crate::inspect::figures::{counted, evidence_in_words, inert, percent, trials_in_words};
use crate::stats::ratio;
use crate::{LearnedRule, Parameter, Stats};

const RULES_SHOWN: usize = 30;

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

/// A row of the funnel. A `gain` or a `loss` of zero is left out, and a `stage` is always shown.
fn funnel_row(class: &str, name: &str, count: u64, whole: u64) -> Markup {
    html! {
        @if count > 0 || class == "stage" {
            tr class=(class) {
                th scope="row" { (name) }
                td.wide { (bar(count, whole)) }
                td { (HumanCount(count)) }
                td.share { (percent(ratio(count, whole))) }
            }
        }
    }
}

/// What became of links, and what became of queued URLs.
///
/// Each of the two tables has bars to its own scale, since there are often a hundred links for each URL.
pub(super) fn funnel(stats: &Stats) -> Markup {
    let Stats { pages, links, seeds, redirects, sitemaps, .. } = stats;
    let queued = links.new + seeds.new + redirects.new + sitemaps.new + pages.revisits;
    html! {
        h2 { "From links to pages" }
        section.grid.two {
            .card { h3 { "Links" } table.funnel {
                (funnel_row("stage", "Found", links.found, links.found))
                @for (why, &count) in &links.skipped {
                    (funnel_row("loss", &format!("skipped: {}", words(why)), count, links.found))
                }
                (funnel_row("stage", "Checked", links.checked, links.found))
                (funnel_row("loss", "duplicate", links.duplicate, links.found))
                (funnel_row("stage", "New", links.new, links.found))
            } }
            .card { h3 { "URLs" } table.funnel {
                (funnel_row("gain", "new links", links.new, queued))
                (funnel_row("gain", "seeds", seeds.new, queued))
                (funnel_row("gain", "redirects", redirects.new + pages.revisits, queued))
                (funnel_row("gain", "sitemaps", sitemaps.new, queued))
                (funnel_row("stage", "Queued", queued, queued))
                (funnel_row("loss", "blocked by robots.txt", pages.blocked, queued))
                (funnel_row("loss", "set aside", pages.set_aside, queued))
                (funnel_row("loss", "pending", pages.pending, queued))
                (funnel_row("loss", "failed", pages.failed, queued))
                (funnel_row("stage", "Fetched", pages.fetched, queued))
            } }
        }
    }
}

pub(super) fn duplicates(stats: &Stats) -> Markup {
    let repeated = ranked(stats.repeated.iter().map(|it| (html! { span.url { (it.url) } }, it.duplicates)));
    let rewrites = ranked(stats.rewrites.iter().map(|(rule, &count)| (html! { (words(rule)) }, count)));
    let parameter = |it: &Parameter| {
        html! {
            b { (inert(&it.name)) } " on " (it.host) ": " (trials_in_words(it))
            @if !it.setting.is_empty() { code { (it.setting) " --rekey" } }
        }
    };
    let parameters = ranked(stats.parameters.iter().map(|it| (parameter(it), it.urls)));
    html! {
        h2 { "Where duplicates come from" }
        section.grid.two {
            (card("Most repeated URLs", &["URL", "Duplicates"], repeated, "No link has been a duplicate."))
            .stack {
                (card("Links changed by normalization", &["Rule", "Links"], rewrites, "Every link was written as its key."))
                (card("Query parameters that breed URLs", &["Parameter", "URLs"], parameters, "No parameter varies between URLs."))
                section.card { h3 { "Same content" } p.empty { (counted(stats.pages.duplicates, "page")) " repeated another, " (HumanCount(stats.pages.duplicate_bodies)) " of them byte for byte." } }
            }
        }
    }
}

pub(super) fn learned_rules(stats: &Stats) -> Markup {
    let row = |it: &LearnedRule| {
        html! {
            td {
                span.url { (inert(&it.rule)) @if it.withdrawn { " " b { "(withdrawn)" } } }
                span.detail { (it.host) ": " (evidence_in_words(it)) }
            }
            td { (HumanCount(it.requests_saved)) }
            td { (format!("{:.1}", it.pages_maybe_lost)) }
        }
    };
    let rows = stats.rules.iter().take(RULES_SHOWN).map(row).collect();
    let title = if stats.rules.len() > RULES_SHOWN {
        format!(
            "The first {RULES_SHOWN} of {}; crawler stats --json has all",
            counted(stats.rules.len() as u64, "rule")
        )
    } else {
        "Rules".into()
    };
    html! {
        @if !stats.rules.is_empty() {
            h2 { "What the crawl has learned" }
            section.grid { (card(&title, &["Rule", "Requests saved", "Pages it may cost"], rows, "")) }
        }
    }
}

/// A row for each page's record, with the field named `detail` above its URL.
fn page_rows(records: &[Value], detail: &str) -> Vec<Markup> {
    let row = |record: &Value| {
        html! {
            td {
                @if let Some(detail) = text_field(record, detail) { bdi.detail { (detail) } }
                span.url { (text_field(record, "url").unwrap_or_default()) }
            }
            td { (record["status"].as_u64().map_or("none".into(), |status| status.to_string())) }
        }
    };
    records.iter().map(row).collect()
}

pub(super) fn hosts_and_errors(overview: &Overview) -> Markup {
    let Overview { stats, hosts, host_count, .. } = overview;
    let host_rows = hosts.iter().map(|row| {
        html! {
            td.url { (row.host) }
            td { (HumanCount(row.pages)) }
            td { (HumanCount(row.pending)) }
            td { (percent(row.hit_rate)) }
            td { (HumanCount(row.errors)) }
        }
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
