//! The report's large figures.

use std::fmt::Display;

use indicatif::{HumanBytes, HumanCount};
use maud::{Markup, html};

use super::cards::{command, ranked, table_card};
use crate::inspect::Overview;
use crate::inspect::figures::{counted, loss_in_words, percent};
use crate::stats::RenderReason;
use crate::{RenderStats, Stats};

pub(super) fn tile(name: &str, figure: impl Display, note: &str) -> Markup {
    html! { .card { dt { (name) } dd.figure { (figure.to_string()) } dd { (note) } } }
}

/// Nothing until a page has ended. A figure that has nothing to count is left out.
pub(super) fn headlines(overview: &Overview) -> Markup {
    let Stats { pages, links, filter, catalog, .. } = &overview.stats;
    let finished = pages.fetched + pages.failed;
    let dead = overview.dead_pages();
    let received = format!("{} received", HumanBytes(pages.bytes_received));
    let distinct = format!("{} of the requests gave one", percent(pages.new_page_rate));
    let [failed, refused] = [pages.failed, dead.saturating_sub(pages.failed)].map(HumanCount);
    let why_dead = format!("{failed} failed, {refused} missing or refused");
    let checked = format!("of {} led to a known URL", counted(links.checked, "link"));
    let seen = format!("for {}; {}", counted(filter.urls, "URL"), loss_in_words(filter));
    html! {
        @if finished > 0 || catalog.is_some() {
            dl.tiles {
                @if catalog.is_some() {
                    (tile("Completed", HumanCount(finished), "URLs that clients are done with"))
                } @else {
                    (tile("Pages", HumanCount(finished), &received))
                    (tile("Distinct pages", HumanCount(pages.distinct), &distinct))
                }
                @if dead > 0 { (tile("Dead pages", HumanCount(dead), &why_dead)) }
                (tile("Pending", HumanCount(pages.pending), "URLs still to fetch"))
                @if links.checked > 0 {
                    (tile("Hit rate", percent(links.hit_rate), &checked))
                    (tile("Seen filter", HumanBytes(filter.bytes), &seen))
                }
            }
        }
    }
}

/// Nothing for a crawl that has neither rendered a page nor met an empty shell.
pub(super) fn rendering(Overview { stats, flags, .. }: &Overview) -> Markup {
    let RenderStats { empty_shells, rendered, ref reasons, gained, words_added, links_added, in_part } =
        stats.rendering;
    let gain = format!("pages got {} and {} from it", counted(words_added, "word"), counted(links_added, "link"));
    let reasons = ranked(reasons.iter().map(|(name, &pages)| (html! { (RenderReason::in_words(name)) }, pages)));
    html! {
        @if rendered + empty_shells > 0 {
            h2 { "Pages that need JavaScript" }
            dl.tiles {
                @if rendered > 0 {
                    (tile("Rendered", HumanCount(rendered), "pages had their scripts run in a browser"))
                    (tile("Gained", HumanCount(gained), &gain))
                }
                @if in_part > 0 { (tile("In part", HumanCount(in_part), "were stopped, or lack an answer")) }
                @if empty_shells > 0 { (tile("Empty shells", HumanCount(empty_shells), "have a script and next to no text")) }
            }
            @if empty_shells > 0 { p.remark { "To render them: " (command(&format!("crawler resume{flags} --render auto"))) } }
            (table_card("Why pages were rendered", &["Reason", "Pages"], reasons))
        }
    }
}
