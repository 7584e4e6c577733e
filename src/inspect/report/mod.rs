//! The report: one HTML page. As a file it loads nothing and runs no script. maud escapes every value put into it.

mod cards;
mod chart;
mod headlines;
mod history;
#[cfg(feature = "cli")]
pub(super) mod live;
mod problems;
mod refreshing;
mod status;
mod tables;
mod text;

use std::time::Duration;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use self::status::Status;
use super::Overview;
use super::figures::counted;

/// The report as a file.
pub(crate) fn render(overview: &Overview) -> String {
    let policy = html! {
        meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
    };
    page(overview, &Status::of(overview), policy)
}

/// The state leads the title, so that it shows in a narrow tab.
fn document(title: &str, status: &Status, head: Markup, body: Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                (head)
                title { (status.state.name()) ": " (title) }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body { (status.bar()) (body) }
        }
    };
    page.into_string()
}

fn title(overview: &Overview) -> String {
    match &overview.busiest_hosts.rows[..] {
        _ if overview.stats.catalog.is_some() => {
            format!("Served frontier of {}", counted(overview.busiest_hosts.all as u64, "queue"))
        }
        [only] => format!("Crawl of {}", only.host),
        _ => format!("Crawl of {}", counted(overview.busiest_hosts.all as u64, "host")),
    }
}

/// Each section is always there, so that a live page can update it in place.
fn page(overview: &Overview, status: &Status, head: Markup) -> String {
    let body = html! {
        (header(overview))
        main {
            div { (headlines::headlines(overview)) }
            div { (problems::problems(overview)) }
            div { (refreshing::findings(overview)) }
            div { (headlines::rendering(overview)) }
            div.history { (history::charts(overview)) }
            div { (tables::funnel(&overview.stats)) }
            div { (tables::duplicates(overview)) }
            div { (tables::learned_rules(overview)) }
            div { (tables::hosts_and_pages(overview)) }
        }
    };
    document(&title(overview), status, head, body)
}

fn duration_in_words(time: Duration) -> String {
    match time.as_secs() {
        0 => "Under a second".into(),
        seconds => humantime::format_duration(Duration::from_secs(seconds)).to_string(),
    }
}

fn header(overview: &Overview) -> Markup {
    let first = |field| text::field(overview.first_page.as_ref()?, field);
    let last_change = humantime::format_rfc3339_seconds(overview.last_time.to_system()).to_string();
    html! {
        header {
            h1 { (title(overview)) }
            p.start {
                @if let Some(url) = first("url") {
                    "From " @if let Some(title) = first("title") { q { (text::short(title)) } " at " } (text::url(url))
                }
            }
            p {
                (duration_in_words(overview.elapsed())) " of " (if overview.stats.catalog.is_some() { "serving" } else { "crawling" }) " in " (counted(overview.runs, "run"))
                ", last at " (last_change.replace('T', " ").replace('Z', " UTC"))
            }
        }
    }
}
