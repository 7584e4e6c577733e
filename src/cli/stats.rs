//! `crawler stats`.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::time::Duration;

use clap::Args;
use indicatif::{HumanBytes, HumanCount};
use serde::Serialize;

use super::Failure;
use super::run_args::SourceArgs;
use super::terminal::print_json;
use super::values::count;
use crate::inspect::figures::{counted, inert_json, percent, small};
use crate::inspect::{HostOrder, HostRow};
use crate::{Stats, UrlStats};

const WATCH_EVERY: Duration = Duration::from_secs(1);

/// Show a crawl's figures, while it runs or afterwards
#[derive(Args)]
#[command(
    after_help = "Examples:\n  crawler stats --watch\n  crawler stats --by-host --sort errors --limit 5\n  crawler stats --state news --json | jq .links.hit_rate"
)]
pub(super) struct StatsArgs {
    #[command(flatten)]
    source: SourceArgs,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Show the figures of each host
    #[arg(long)]
    by_host: bool,
    /// What to sort the hosts by, the most first
    #[arg(long, value_name = "COLUMN", default_value = "pages", requires = "by_host")]
    sort: HostOrder,
    /// The most hosts to show; 0 shows all
    #[arg(long, value_name = "N", default_value = "20", value_parser = count::<usize>, requires = "by_host")]
    limit: usize,
    /// Show the figures again every second, until interrupted; with --json, an object on each line
    #[arg(long)]
    watch: bool,
}

#[derive(Serialize)]
struct Figures {
    #[serde(flatten)]
    stats: Stats,
    #[serde(skip_serializing_if = "Option::is_none")]
    hosts: Option<Vec<HostRow>>,
}

pub(super) fn run(StatsArgs { source, json, by_host, sort, limit, watch }: StatsArgs) -> Result<ExitCode, Failure> {
    let (source, mut out) = (source.open()?, io::stdout());
    loop {
        let (hosts, host_count) =
            by_host.then(|| source.hosts(sort, if limit == 0 { usize::MAX } else { limit })).transpose()?.unzip();
        let figures = Figures { stats: source.stats()?, hosts };
        let text = match (&figures.hosts, json) {
            (_, true) if watch => inert_json(serde_json::to_string(&figures).map_err(io::Error::from)?),
            (_, true) => return Ok(print_json(&figures).map(|()| ExitCode::SUCCESS)?),
            (Some(hosts), _) => host_lines(hosts, host_count.unwrap_or(0)).join("\n"),
            (None, _) => [lines(&figures.stats), duplicate_lines(&figures.stats)].concat().join("\n"),
        };
        // On a terminal each round replaces the last. Elsewhere an empty line parts them.
        let [before, after] = match watch && !json {
            true if out.is_terminal() => ["\x1b[H\x1b[2J", ""],
            true => ["", "\n"],
            false => ["", ""],
        };
        writeln!(out, "{before}{text}{after}")?;
        if !watch {
            return Ok(ExitCode::SUCCESS);
        }
        std::thread::sleep(WATCH_EVERY);
    }
}

fn host_lines(hosts: &[HostRow], all: usize) -> Vec<String> {
    let row = |[pages, pending, hit_rate, errors, host]: [String; 5]| {
        format!("{pages:>11} {pending:>11} {hit_rate:>9} {errors:>9}  {host}")
    };
    let number = |count| HumanCount(count).to_string();
    let rows = hosts.iter().map(|it| {
        row([number(it.pages), number(it.pending), percent(it.hit_rate), number(it.errors), it.host.clone()])
    });
    let rest = (all > hosts.len())
        .then(|| format!("and {} more; see them with --limit 0", number((all - hosts.len()) as u64)));
    [row(["Pages", "Pending", "Hit rate", "Errors", "Host"].map(String::from))]
        .into_iter()
        .chain(rows)
        .chain(rest)
        .collect()
}

/// Where the duplicates come from.
fn duplicate_lines(stats: &Stats) -> Vec<String> {
    let section = |title: &str, rows: Vec<(u64, String)>| {
        let heading = (!rows.is_empty()).then(|| format!("\n{title}"));
        heading
            .into_iter()
            .chain(rows.into_iter().map(|(count, text)| format!("{:>13}  {text}", HumanCount(count).to_string())))
    };
    let mut rewrites: Vec<_> = stats
        .rewrites
        .iter()
        .filter(|(_, count)| **count > 0)
        .map(|(rule, &count)| (count, rule.replace('_', " ")))
        .collect();
    rewrites.sort_by_key(|(count, _)| std::cmp::Reverse(*count));
    let repeated = stats.repeated.iter().map(|it| (it.duplicates, it.url.clone())).collect();
    let parameters = stats
        .parameters
        .iter()
        .map(|it| (it.urls, format!("{} on {}; a new crawl can drop it with {}", it.name, it.host, it.setting)))
        .collect();
    let sections = [
        ("Links changed by normalization", rewrites),
        ("Most repeated URLs", repeated),
        ("URLs by query parameter", parameters),
    ];
    sections.into_iter().flat_map(|(title, rows)| section(title, rows)).collect()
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
        ("truncated", pages.truncated),
        ("retried", pages.retries),
        ("with a body seen before", pages.duplicate_bodies),
    ];
    let rows = [
        ("Pages", format!("{fetched} fetched, {failed} failed, {blocked} blocked by robots.txt, {pending} pending")),
        ("", listed(also, before)),
        ("Statuses", listed(stats.statuses.iter().map(|(status, &count)| (status.to_string(), count)), after)),
        ("Errors", listed(stats.errors.iter().map(|(kind, &count)| (kind.name().to_owned(), count)), after)),
        (
            "Outages",
            if pages.outages > 0 {
                format!("a host was down {}", counted(pages.outages, "time"))
            } else {
                String::new()
            },
        ),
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
            if filter.lookups_saved + filter.false_positives_caught > 0 {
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
