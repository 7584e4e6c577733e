//! The report: one HTML page. As a file it loads nothing and runs no script. maud escapes every value put into it.

mod cards;
mod chart;
mod headlines;
mod history;
#[cfg(feature = "cli")]
pub(super) mod live;
mod problems;
mod tables;
mod text;

use std::time::Duration;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::Overview;
use super::figures::{counted, inert};
use super::hosts::HostRow;

/// The report as a file.
pub(crate) fn render(overview: &Overview) -> String {
    let policy = html! {
        meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
    };
    document(&title(overview), policy, body(overview, None))
}

fn document(title: &str, head: Markup, body: Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                (head)
                title { (title) }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body { (body) }
        }
    };
    page.into_string()
}

fn title(overview: &Overview) -> String {
    match &overview.busiest_hosts.rows[..] {
        [only] => format!("Crawl of {}", only.host),
        _ => format!("Crawl of {}", counted(overview.busiest_hosts.all as u64, "host")),
    }
}

/// `activity` is what a live page knows of its own run. Each section is always there, so that it can be updated in place.
fn body(overview: &Overview, activity: Option<&str>) -> Markup {
    html! {
        (header(overview, activity))
        main {
            div { (headlines::headlines(overview)) }
            div { (problems::problems(overview)) }
            div { (headlines::freshness(&overview.stats.refresh)) }
            div { (headlines::rendering(overview)) }
            div.history { (history::charts(overview)) }
            div { (tables::funnel(&overview.stats)) }
            div { (tables::duplicates(overview)) }
            div { (tables::learned_rules(overview)) }
            div { (tables::hosts_and_pages(overview)) }
        }
    }
}

/// `state` is one word, and also the badge's class.
fn status_line(state: &str, words: &str) -> Markup {
    html! { p #status { b #state class={ "badge " (state.to_lowercase()) } { (state) } " " span #words { (words) } } }
}

/// Whether the crawl is running, done, incomplete or stopped, and what is left of it.
fn status(overview: &Overview, activity: Option<&str>) -> Markup {
    let pages = &overview.stats.pages;
    let pending = counted(pages.pending, "URL");
    let (state, mut words) = if overview.is_running {
        ("Running", format!("{pending} pending."))
    } else if !overview.failed_seeds.is_empty() {
        ("Failed", "No seed has given a page.".into())
    } else if let Some(HostRow { host, down: Some(problem), .. }) = overview.turning_away.first() {
        let (problem, flags) = (inert(problem), &overview.flags);
        let retry = if pages.pending == 0 { " --retry-failed" } else { "" };
        ("Incomplete", format!("{host} stopped giving pages: {problem}. To go on, run crawler resume{flags}{retry}."))
    } else if pages.pending == 0 {
        ("Done", "Nothing is pending.".into())
    } else {
        ("Stopped", format!("{pending} pending, for the next run."))
    };
    if overview.hosts_down > 0 {
        words += &format!(" {} down.", counted(overview.hosts_down as u64, "host"));
    }
    if pages.fetched + pages.failed == 0 && overview.failed_seeds.is_empty() {
        words += " No page has ended yet.";
    }
    if let Some(activity) = activity {
        words = format!("{activity} {words}");
    }
    status_line(state, &words)
}

fn duration_in_words(time: Duration) -> String {
    match time.as_secs() {
        0 => "Under a second".into(),
        seconds => humantime::format_duration(Duration::from_secs(seconds)).to_string(),
    }
}

fn header(overview: &Overview, activity: Option<&str>) -> Markup {
    let first = |field| text::field(overview.first_page.as_ref()?, field);
    let last_change = humantime::format_rfc3339_seconds(overview.last_time.to_system()).to_string();
    html! {
        header {
            h1 { (title(overview)) }
            (status(overview, activity))
            p.start {
                @if let Some(url) = first("url") {
                    "From " @if let Some(title) = first("title") { q { (text::short(title)) } " at " } (text::url(url))
                }
            }
            p {
                (duration_in_words(overview.elapsed())) " of crawling in " (counted(overview.runs, "run"))
                ", last at " (last_change.replace('T', " ").replace('Z', " UTC"))
            }
        }
    }
}
