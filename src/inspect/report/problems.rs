//! The report's section on what has gone wrong.

use indicatif::HumanCount;
use maud::{Markup, html};

use super::cards::{card, command, more, remark};
use super::text;
use crate::inspect::Overview;
use crate::inspect::figures::{counted, shell_word};
use crate::inspect::hosts::HostRow;
use crate::inspect::overview::FruitlessSeeds;
use crate::inspect::seeds::Fate;
use crate::inspect::troubles::{Cause, DeadPage, outage_in_words};

/// Nothing if nothing has gone wrong.
pub(super) fn problems(overview: &Overview) -> Markup {
    let has_dead_pages = !overview.causes.is_empty();
    let has_bad_hosts = overview.worst_hosts.all > 0;
    let blocked = overview.stats.pages.blocked;
    let seeds = &overview.names.fruitless_seeds;
    let has_bad_seeds = seeds.all > 0 || seeds.are_all;
    html! {
        @if has_dead_pages || has_bad_hosts || blocked > 0 || has_bad_seeds {
            h2 { "What went wrong" }
            section.grid.two {
                @if has_dead_pages { (dead_pages(overview)) }
                .stack {
                    @if has_bad_seeds { (fruitless_seeds(seeds, &overview.flags)) }
                    @if has_bad_hosts { (worst_hosts(overview)) }
                    @if blocked > 0 { (blocked_urls(overview)) }
                }
            }
        }
    }
}

fn fruitless_seeds(FruitlessSeeds { rows, all, are_all }: &FruitlessSeeds, flags: &str) -> Markup {
    let list_all = format!("crawler export seeds{flags}");
    let content = html! {
        ul.pages {
            @for seed in rows { li { (text::url(&seed.url)) span.detail { (text::long(seed.cause.as_deref().unwrap_or_default())) } } }
        }
        (more(rows.len(), *all, &list_all))
        @if rows.is_empty() { p.remark { "For the causes: " (command(&list_all)) } }
        @if rows.iter().any(|seed| seed.fate == Fate::Redirected) {
            p.remark.next { "To crawl where a seed redirects to, give that as a seed, or widen " (command("--scope")) "." }
        }
    };
    card(if *are_all { "No seed has given a page" } else { "Seeds that have given no page" }, content)
}

/// `problem` is what the heading above it does not say.
fn dead_page(page: &DeadPage, problem: Option<&str>) -> Markup {
    html! {
        li {
            (text::url(&page.url))
            @if let Some(problem) = problem { span.detail { (text::long(problem)) } }
            @if let Some(referrer) = &page.referrer { span.detail { "found on " (text::url(referrer)) } }
        }
    }
}

fn dead_pages(overview: &Overview) -> Markup {
    let list_all = format!("crawler export broken{}", overview.flags);
    let cause = |cause: &Cause| {
        html! {
            h4 { span { (cause.name()) } span { (counted(cause.pages, "page")) } }
            ul.pages { @for page in &cause.examples { (dead_page(page, page.error.as_deref())) } }
            (more(cause.examples.len(), cause.pages, &list_all))
        }
    };
    let failed = overview.stats.pages.failed;
    let content = html! {
        @for it in &overview.causes { (cause(it)) }
        @if failed > 0 && !overview.is_running {
            p.remark.next {
                "To try the " (HumanCount(failed)) " that failed again, add " (command("--retry-failed")) " to "
                (command("crawler resume")) "."
            }
        }
    };
    card("Dead pages, by cause", content)
}

/// A host with dead pages unfolds to show them.
fn worst_hosts(Overview { worst_hosts, names, flags, .. }: &Overview) -> Markup {
    let entry = |(place, host): (usize, &HostRow)| {
        let pages = names.dead_pages.get(place).map_or(&[][..], Vec::as_slice);
        let list_all = format!("crawler export broken --host {}{flags}", shell_word(&host.host));
        let heading = html! {
            span.url { (host.host) }
            span.detail {
                @if host.pages == 0 { "No page" } @else { (HumanCount(host.dead_pages)) " of " (counted(host.pages, "page")) " dead" }
                @if host.pending > 0 { ", " (HumanCount(host.pending)) " pending" }
            }
            @if let Some(problem) = &host.down { span.detail { b.bad { "Down" } ": " (text::long(&outage_in_words(problem))) } }
        };
        html! {
            @if host.dead_pages == 0 {
                .host { (heading) }
            } @else {
                details.host {
                    summary { (heading) }
                    ul.pages { @for page in pages { (dead_page(page, Some(&page.problem()))) } }
                    (more(pages.len(), host.dead_pages, &list_all))
                }
            }
        }
    };
    let list_all = format!("crawler stats --by-host --sort errors --limit 0{flags}");
    let content = html! {
        @for host in worst_hosts.rows.iter().enumerate() { (entry(host)) }
        (more(worst_hosts.rows.len(), worst_hosts.all as u64, &list_all))
    };
    card("Worst hosts", content)
}

fn blocked_urls(Overview { stats, flags, .. }: &Overview) -> Markup {
    let content = html! {
        (remark(&format!("robots.txt forbids {}, which got no request.", counted(stats.pages.blocked, "URL"))))
        p.remark { "For the rule that forbids one: " (command(&format!("crawler explain URL{flags}"))) }
    };
    card("Blocked", content)
}
