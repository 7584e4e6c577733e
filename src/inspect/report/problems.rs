//! The report's section on what has gone wrong.

use indicatif::HumanCount;
use maud::{Markup, html};

use super::cards::{card, command, more, remark, table};
use super::text;
use crate::inspect::Overview;
use crate::inspect::figures::counted;
use crate::inspect::hosts::HostRow;
use crate::inspect::troubles::{Cause, DeadPage};

/// Nothing if nothing has gone wrong.
pub(super) fn problems(overview: &Overview) -> Markup {
    let has_dead_pages = !overview.causes.is_empty();
    let has_bad_hosts = overview.worst_hosts.all > 0;
    let blocked = overview.stats.pages.blocked;
    html! {
        @if has_dead_pages || has_bad_hosts || blocked > 0 || !overview.failed_seeds.is_empty() {
            h2 { "What went wrong" }
            section.grid.two {
                @if has_dead_pages { (dead_pages(overview)) }
                .stack {
                    @if !overview.failed_seeds.is_empty() { (failed_seeds(overview)) }
                    @if has_bad_hosts { (worst_hosts(overview)) }
                    @if blocked > 0 { (blocked_urls(overview)) }
                }
            }
        }
    }
}

fn failed_seeds(Overview { failed_seeds, stats, flags, .. }: &Overview) -> Markup {
    let content = html! {
        ul.pages { @for seed in failed_seeds { li { (text::url(&seed.url)) span.detail { (text::short(&seed.problem)) } } } }
        (more(failed_seeds.len(), stats.seeds.new, &format!("crawler export seen{flags}")))
    };
    card("No seed has given a page", content)
}

fn dead_page(page: &DeadPage) -> Markup {
    html! {
        li {
            (text::url(&page.url))
            @if let Some(error) = &page.error { span.detail { (text::short(error)) } }
            @if let Some(referrer) = &page.referrer { span.detail { "found on " (text::url(referrer)) } }
        }
    }
}

fn dead_pages(overview: &Overview) -> Markup {
    let list_all = format!("crawler export broken{}", overview.flags);
    let cause = |cause: &Cause| {
        html! {
            h4 { span { (cause.name()) } span { (counted(cause.pages, "page")) } }
            ul.pages { @for page in &cause.examples { (dead_page(page)) } }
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

fn worst_hosts(Overview { worst_hosts, flags, .. }: &Overview) -> Markup {
    let row = |host: &HostRow| {
        html! {
            td {
                span.url { (host.host) }
                @if let Some(problem) = &host.down { span.detail { b.bad { "Down" } ": " (text::short(problem)) } }
            }
            td { @if host.pages == 0 { "–" } @else { (HumanCount(host.dead_pages)) " of " (HumanCount(host.pages)) } }
            td { (HumanCount(host.pending)) }
        }
    };
    let list_all = format!("crawler stats --by-host --sort errors --limit 0{flags}");
    let content = html! {
        (table(&["Host", "Dead pages", "Pending"], worst_hosts.rows.iter().map(row).collect()))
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
