//! The report's funnel and tables.

use indicatif::HumanCount;
use maud::{Markup, html};
use serde_json::Value;

use super::cards::{bar, card, command, more, ranked, remark, table, table_card};
use super::text;
use crate::inspect::Overview;
use crate::inspect::figures::{counted, evidence_in_words, inert, percent, trials_in_words};
use crate::inspect::hosts::HostRow;
use crate::inspect::troubles::status_in_words;
use crate::{LearnedRule, Parameter, Stats};

const RULES_SHOWN: usize = 30;

fn words(name: &str) -> String {
    name.replace('_', " ")
}

/// A row of the funnel, with a bar to the scale of `whole`. A `gain` or a `loss` of zero is left out.
fn funnel_row(class: &str, name: &str, count: u64, whole: u64) -> Markup {
    html! {
        @if count > 0 || class == "stage" {
            tr class=(class) {
                th scope="row" { (name) }
                td.wide { (bar(count, whole)) }
                td { (HumanCount(count)) }
            }
        }
    }
}

/// What became of links, and what became of queued URLs.
///
/// Each of the two tables has bars to its own scale, since there are often a hundred links for each URL.
pub(super) fn funnel(stats: &Stats) -> Markup {
    let Stats { pages, links, seeds, redirects, sitemaps, .. } = stats;
    let reopened = stats.catalog.as_ref().map_or(0, |catalog| catalog.reopened);
    let deleted = stats.catalog.as_ref().map_or(0, |catalog| catalog.deleted);
    let queued = links.new + seeds.new + redirects.new + sitemaps.new + pages.revisits + reopened;
    let of_links = html! {
        table.funnel {
            (funnel_row("stage", "Found", links.found, links.found))
            @for (why, &count) in &links.skipped {
                (funnel_row("loss", &format!("skipped: {}", words(why)), count, links.found))
            }
            (funnel_row("stage", "Checked", links.checked, links.found))
            (funnel_row("loss", "duplicate", links.duplicate, links.found))
            (funnel_row("stage", "New", links.new, links.found))
        }
        @if links.checked > 0 {
            (remark(&format!("The hit rate, {}, is the duplicates' share of the checked links.", percent(links.hit_rate))))
        }
    };
    let of_urls = html! {
        table.funnel {
            (funnel_row("gain", "new links", links.new, queued))
            (funnel_row("gain", "seeds", seeds.new, queued))
            (funnel_row("gain", "redirects", redirects.new + pages.revisits, queued))
            (funnel_row("gain", "sitemaps", sitemaps.new, queued))
            (funnel_row("gain", "reopened", reopened, queued))
            (funnel_row("stage", "Queued", queued, queued))
            (funnel_row("loss", "deleted", deleted, queued))
            (funnel_row("loss", "blocked by robots.txt", pages.blocked, queued))
            (funnel_row("loss", "set aside", pages.set_aside, queued))
            (funnel_row("loss", "pending", pages.pending.saturating_sub(stats.refresh.due), queued))
            (funnel_row("loss", "failed", pages.failed, queued))
            (funnel_row("stage", "Fetched", pages.fetched, queued))
        }
    };
    html! {
        @if links.found > 0 || queued > seeds.new {
            h2 { "From links to pages" }
            section.grid.two { @if links.found > 0 { (card("Links", of_links)) } (card("URLs", of_urls)) }
        }
    }
}

pub(super) fn duplicates(Overview { stats, flags, .. }: &Overview) -> Markup {
    let repeated = ranked(stats.repeated.iter().map(|it| (text::url(&it.url), it.duplicates)));
    let rewrites = ranked(stats.rewrites.iter().map(|(rule, &count)| (html! { (words(rule)) }, count)));
    let parameter = |it: &Parameter| {
        html! {
            b { (text::short(&it.name)) } " on " (it.host) ": " (trials_in_words(it))
            @if let Some(whole) = it.command(flags) { code.detail { (inert(&whole)) } }
        }
    };
    let parameters = ranked(stats.parameters.iter().map(|it| (parameter(it), it.urls)));
    let same_content = html! {
        p.remark {
            (counted(stats.pages.duplicates, "page")) " repeated another, " (HumanCount(stats.pages.duplicate_bodies))
            " of them byte for byte: " (command(&format!("crawler export duplicates{flags}")))
        }
    };
    let has_further_cards = !rewrites.is_empty() || !parameters.is_empty() || stats.pages.duplicates > 0;
    html! {
        @if !repeated.is_empty() || has_further_cards {
            h2 { "Where duplicates come from" }
            section.grid.two {
                (table_card("Most repeated URLs", &["URL", "Duplicates"], repeated))
                @if has_further_cards {
                    .stack {
                        (table_card("Links changed by normalization", &["Rule", "Links"], rewrites))
                        (table_card("Query parameters that breed URLs", &["Parameter", "URLs"], parameters))
                        @if stats.pages.duplicates > 0 { (card("Same content", same_content)) }
                    }
                }
            }
        }
    }
}

pub(super) fn learned_rules(Overview { stats, flags, .. }: &Overview) -> Markup {
    let row = |it: &LearnedRule| {
        html! {
            td {
                span.url { (text::short(&it.rule)) @if it.withdrawn { " " b { "(withdrawn)" } } }
                span.detail { (it.host) ": " (evidence_in_words(it)) }
            }
            td { (HumanCount(it.requests_saved)) }
            td { (format!("{:.1}", it.pages_maybe_lost)) }
        }
    };
    let rows = stats.rules.iter().take(RULES_SHOWN).map(row).collect();
    let content = html! {
        (table(&["Rule", "Requests saved", "Pages it may cost"], rows))
        (more(RULES_SHOWN, stats.rules.len() as u64, &format!("crawler stats --json{flags}")))
    };
    html! {
        @if !stats.rules.is_empty() {
            h2 { "What the crawl has learned" }
            section.grid { (card("Rules", content)) }
        }
    }
}

fn page_row(record: &Value) -> Markup {
    html! {
        td {
            @if let Some(title) = text::field(record, "title") { span.title { (text::short(title)) } }
            (text::url(text::field(record, "url").unwrap_or_default()))
        }
        td { (record["status"].as_u64().map_or("none".into(), |status| status.to_string())) }
    }
}

pub(super) fn hosts_and_pages(Overview { stats, busiest_hosts, latest_pages, flags, .. }: &Overview) -> Markup {
    let host_row = |host: &HostRow| {
        html! {
            td.url { (host.host) }
            td { (HumanCount(host.pages)) }
            td { (HumanCount(host.pending)) }
            td { @if host.checked_links == 0 { "–" } @else { (percent(host.hit_rate)) } }
        }
    };
    // A catalog's queues stand in for hosts, and its clients keep the pages.
    let is_served = stats.catalog.is_some();
    let [heading, busiest, all, one, finished] = match is_served {
        true => ["Queues", "Busiest queues", "Queues", "Queue", "Completed"],
        false => ["Hosts and pages", "Busiest hosts", "Hosts", "Host", "Pages"],
    };
    let hosts = html! {
        (table(&[one, finished, "Pending", "Hit rate"], busiest_hosts.rows.iter().map(host_row).collect()))
        (more(busiest_hosts.rows.len(), busiest_hosts.all as u64, &format!("crawler stats --by-host --limit 0{flags}")))
    };
    let statuses = ranked(stats.statuses.iter().map(|(&status, &count)| (html! { (status_in_words(status)) }, count)));
    let all_pages = stats.pages.fetched + stats.pages.failed;
    let latest = html! {
        (table(&["Page", "Status"], latest_pages.iter().map(page_row).collect()))
        (more(latest_pages.len(), all_pages, &format!("crawler export pages{flags}")))
    };
    html! {
        @if all_pages > 0 || stats.pages.pending > 1 {
            h2 { (heading) }
            section.grid.two {
                .stack {
                    (card(if busiest_hosts.all > busiest_hosts.rows.len() { busiest } else { all }, hosts))
                    (table_card("Statuses", &["Status", "Pages"], statuses))
                }
                @if !latest_pages.is_empty() { (card("Latest pages", latest)) }
            }
        }
    }
}
