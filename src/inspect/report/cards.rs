//! The parts that the report's sections are made of.

use indicatif::HumanCount;
use maud::{Markup, html};

use crate::inspect::figures::inert;
use crate::stats::ratio;

pub(super) fn bar(part: u64, whole: u64) -> Markup {
    html! { span.bar { @if part > 0 { span style=(format!("width:{:.2}%", 100.0 * ratio(part, whole))) {} } } }
}

pub(super) fn table(headings: &[&str], rows: Vec<Markup>) -> Markup {
    html! {
        table {
            thead { tr { @for heading in headings { th scope="col" { (heading) } } } }
            tbody { @for row in rows { tr { (row) } } }
        }
    }
}

pub(super) fn card(title: &str, content: Markup) -> Markup {
    html! { section.card { h3 { (title) } (content) } }
}

/// A card with a table of `rows`, or nothing if there are none.
pub(super) fn table_card(title: &str, headings: &[&str], rows: Vec<Markup>) -> Markup {
    html! { @if !rows.is_empty() { (card(title, table(headings, rows))) } }
}

pub(super) fn remark(text: &str) -> Markup {
    html! { p.remark { (text) } }
}

pub(super) fn command(line: &str) -> Markup {
    html! { code { (inert(line)) } }
}

/// The end of a list that shows only `shown` of `all`, with the `line` that prints them all.
pub(super) fn more(shown: usize, all: u64, line: &str) -> Markup {
    let left_out = all.saturating_sub(shown as u64);
    html! { @if left_out > 0 { p.remark { "And " (HumanCount(left_out)) " more: " (command(line)) } } }
}

/// Rows of a name and a count above zero, the largest first, each with a bar.
pub(super) fn ranked(counts: impl Iterator<Item = (Markup, u64)>) -> Vec<Markup> {
    let mut counts: Vec<_> = counts.filter(|(_, count)| *count > 0).collect();
    counts.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    counts
        .iter()
        .map(|(name, count)| html! { td { (name) (bar(*count, counts[0].1)) } td { (HumanCount(*count)) } })
        .collect()
}
