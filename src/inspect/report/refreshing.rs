//! The report's section on what refreshing has found.

use indicatif::{HumanBytes, HumanCount};
use maud::{Markup, html};
use serde_json::Value;

use super::cards::{card, command, more};
use super::headlines::tile;
use super::text;
use crate::RefreshStats;
use crate::inspect::Overview;
use crate::inspect::figures::counted;
use crate::inspect::refresh_run::RefreshRun;
use crate::stats::Finding;

const DIFF_LINES_SHOWN: usize = 6;
const CONTEXT_BYTES: usize = 80;

/// Nothing for a crawl that has never refreshed.
pub(super) fn findings(Overview { stats, names, flags, is_of_job, is_running, .. }: &Overview) -> Markup {
    let run = if *is_running { "this run" } else { "the last run" };
    html! {
        @if let Some(refresh_run) = &names.refresh_run {
            h2 { "What " (run) " has found" }
            (tiles(&refresh_run.figures, stats.refresh.due))
            (pages(refresh_run, if *is_of_job { " --state FOLDER" } else { flags }))
            @if *is_of_job {
                p.remark { "The figures are the whole job's. The pages named are those of the worker whose folder is given with " (command("--state")) "." }
            }
        } @else if stats.refresh != RefreshStats::default() {
            h2 { "What refreshing has found in all runs" }
            (tiles(&stats.refresh, stats.refresh.due))
        }
    }
}

fn tiles(refresh: &RefreshStats, due: u64) -> Markup {
    let not_modified = format!("by {} with 304", counted(refresh.not_modified, "answer"));
    let [not_compared, blocked] = [refresh.not_compared, refresh.blocked].map(HumanCount);
    html! {
        dl.tiles {
            (tile("Changed", HumanCount(refresh.changed), "in text, status or redirect"))
            (tile("New", HumanCount(refresh.new), "or back again"))
            (tile("Gone", HumanCount(refresh.gone), "with 404 or 410"))
            (tile("Unchanged", HumanCount(refresh.unchanged), &format!("besides {not_compared} not compared, {blocked} blocked")))
            @if refresh.failed > 0 { (tile("Failed", HumanCount(refresh.failed), "keep their last records")) }
            @if due > 0 { (tile("Due", HumanCount(due), "pages wait to be fetched again")) }
            (tile("Saved", HumanBytes(refresh.bytes_saved), &not_modified))
        }
    }
}

fn pages(RefreshRun { figures, pages, keeps_text }: &RefreshRun, flags: &str) -> Markup {
    let list = |title, finding, all| {
        let rows: Vec<_> = pages.iter().filter(|(kind, _)| *kind == finding).map(|(_, row)| row).collect();
        let content = html! {
            ul.pages { @for row in &rows { (page(row)) } }
            (more(rows.len(), all, &format!("crawler export changes{flags}")))
            @if finding == Finding::Changed && *keeps_text {
                p.remark { "For the whole differences: " (command(&format!("crawler export changes --diff{flags}"))) }
            } @else if finding == Finding::Changed {
                p.remark { "To see how texts change, resume with " (command("--text")) "." }
            }
        };
        html! { @if !rows.is_empty() { (card(title, content)) } }
    };
    let has = |finding| pages.iter().any(|(kind, _)| *kind == finding);
    html! {
        @if !pages.is_empty() {
            section.grid.two {
                (list("Changed pages", Finding::Changed, figures.changed))
                @if has(Finding::New) || has(Finding::Gone) {
                    .stack { (list("Gone pages", Finding::Gone, figures.gone)) (list("New pages", Finding::New, figures.new)) }
                }
            }
        }
    }
}

/// `line` of a difference, from a little before where it parts from the `lines` of the other side.
fn from_the_change(line: &str, lines: &[&str]) -> String {
    let (sign, words) = line.split_at(1);
    let common_start = |other: &&str| other[1..].bytes().zip(words.bytes()).take_while(|(old, new)| old == new).count();
    let same = lines.iter().filter(|other| !other.starts_with(sign)).map(common_start).max().unwrap_or(0);
    match words.floor_char_boundary(same.saturating_sub(CONTEXT_BYTES)) {
        0 => line.to_owned(),
        start => format!("{sign}…{}", &words[start..]),
    }
}

/// `row` is one of `export changes --diff`.
fn page(row: &Value) -> Markup {
    // The first two lines of a unified difference name its sides.
    let lines = text::field(row, "diff").unwrap_or_default().lines().skip(2);
    let lines: Vec<_> = lines.filter(|line| line.starts_with(['+', '-']) && line.len() > 1).collect();
    html! {
        li {
            @if let Some(title) = text::field(row, "title") { span.title { (text::short(title)) } }
            (text::url(text::field(row, "url").unwrap_or_default()))
            @if !lines.is_empty() {
                .diff.detail {
                    @for line in lines.iter().take(DIFF_LINES_SHOWN).map(|line| from_the_change(line, &lines)) {
                        @if line.starts_with('+') { ins { (text::long(&line)) } } @else { del { (text::long(&line)) } }
                    }
                    @if lines.len() > DIFF_LINES_SHOWN { "and " (counted((lines.len() - DIFF_LINES_SHOWN) as u64, "more line")) }
                }
            }
        }
    }
}
