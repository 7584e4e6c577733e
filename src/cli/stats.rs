//! `crawler stats`.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::Args;
use indicatif::{HumanBytes, HumanCount};

use super::Failure;
use super::run_args::StateArgs;
use super::terminal::{counted, percent, print_json, small};
use crate::{Dedup, Stats, UrlStats};

/// Show a crawl's figures, while it runs or afterwards
#[derive(Args)]
#[command(after_help = "Examples:\n  crawler stats\n  crawler stats --state news --json | jq .links.hit_rate")]
pub(super) struct StatsArgs {
    #[command(flatten)]
    place: StateArgs,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub(super) fn run(args: &StatsArgs) -> Result<ExitCode, Failure> {
    let stats = Stats::read(&args.place.state)?;
    if args.json {
        print_json(&stats)?
    } else {
        writeln!(io::stdout(), "{}", lines(&stats).join("\n"))?
    }
    Ok(ExitCode::SUCCESS)
}

/// `3 of this, 2 of that`, without those of which there are none.
fn listed<T: Display>(counts: impl IntoIterator<Item = (T, u64)>, form: fn(T, HumanCount) -> String) -> String {
    counts
        .into_iter()
        .filter(|(_, count)| *count > 0)
        .map(|(name, count)| form(name, HumanCount(count)))
        .collect::<Vec<_>>()
        .join(", ")
}

fn checked(urls: &UrlStats) -> String {
    let [checked, new, duplicate] = [urls.checked, urls.new, urls.duplicate].map(HumanCount);
    format!("{checked} checked: {new} new, {duplicate} duplicate")
}

/// The figures as a table.
pub(super) fn lines(stats: &Stats) -> Vec<String> {
    let Stats { pages, links, filter, .. } = stats;
    let before = |name, count| format!("{count} {name}");
    let after = |name: String, count| format!("{name}: {count}");
    let skipped =
        |urls: &UrlStats| listed(urls.skipped.iter().map(|(why, &count)| (why.replace('_', " "), count)), after);
    let other_source = |urls: &UrlStats| match skipped(urls) {
        _ if urls.found == 0 => String::new(),
        skipped if skipped.is_empty() => checked(urls),
        skipped => format!("{}; skipped for {skipped}", checked(urls)),
    };
    let [fetched, failed, blocked, pending] =
        [pages.fetched, pages.failed, pages.blocked, pages.pending].map(HumanCount);
    let also = [
        ("set aside", pages.set_aside),
        ("retried", pages.retries),
        ("with a body seen before", pages.duplicate_bodies),
    ];
    let rows = [
        ("Pages", format!("{fetched} fetched, {failed} failed, {blocked} blocked by robots.txt, {pending} pending")),
        ("", listed(also, before)),
        ("Statuses", listed(stats.statuses.iter().map(|(status, &count)| (status.to_string(), count)), after)),
        ("Errors", listed(stats.errors.iter().map(|(kind, &count)| (kind.name().to_owned(), count)), after)),
        ("Received", HumanBytes(pages.bytes_received).to_string()),
        ("Links", checked(links)),
        ("Hit rate", percent(links.hit_rate)),
        ("Skipped", skipped(links)),
        ("Redirects", other_source(&stats.redirects)),
        ("Sitemaps", other_source(&stats.sitemaps)),
        (
            "Filter",
            format!(
                "{} in {}, {:.1} bytes each; sized for {}",
                counted(filter.urls, "URL"),
                HumanBytes(filter.bytes),
                filter.bytes_per_url,
                HumanCount(filter.capacity)
            ),
        ),
        (
            "",
            format!(
                "false-positive rate {} (at most {}); {} URLs wrongly skipped, by expectation",
                small(filter.false_positive_rate),
                small(filter.error_rate),
                small(filter.expected_wrongly_skipped)
            ),
        ),
        (
            "Exact set",
            if filter.dedup == Dedup::Exact {
                format!(
                    "{} saved, {} caught",
                    counted(filter.lookups_saved, "look-up"),
                    counted(filter.false_positives_caught, "false positive")
                )
            } else {
                String::new()
            },
        ),
    ];
    rows.into_iter()
        .filter(|(_, figures)| !figures.is_empty())
        .map(|(name, figures)| format!("{name:<10} {figures}"))
        .collect()
}
