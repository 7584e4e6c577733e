//! `crawler stats`.

use std::cmp::Reverse;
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
use crate::frontier::Location;
use crate::inspect::figures::{
    counted, evidence_in_words, findings_in_words, inert, inert_json, loss_in_words, percent, rendering_in_words,
    shell_word, small, trials_in_words,
};
use crate::inspect::{HostOrder, HostRow, Hosts};
use crate::stats::RenderReason;
use crate::{CatalogStats, FilterStats, LearnedRule, PageStats, Parameter, RefreshStats, RenderStats, Stats, UrlStats};

const WATCH_EVERY: Duration = Duration::from_secs(1);
const RULES_SHOWN: usize = 20;
const HOSTS_SHOWN: usize = 10;
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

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

/// What one round of `crawler stats` shows.
#[derive(Serialize)]
struct Figures {
    #[serde(flatten)]
    stats: Stats,
    /// The command that drops the parameters which have a setting.
    drop_params_command: Option<String>,
    /// The hosts that have given pages before, and have stopped.
    turned_away_by: Vec<HostRow>,
    /// With `--by-host`, the hosts that are shown.
    #[serde(skip_serializing_if = "Option::is_none")]
    hosts: Option<Vec<HostRow>>,
    /// With `--by-host`, the number of all hosts.
    #[serde(skip)]
    host_count: usize,
}

impl Figures {
    fn read(location: &Location, args: &StatsArgs) -> Result<Self, Failure> {
        let mut view = location.view()?;
        let stats = view.stats()?;
        // A worker's folder knows its job, so the folder is enough there too.
        let state_flag = format!(" --state {}", shell_word(&args.source.place.state.to_string_lossy()));
        let drop_params_command = stats.parameters.iter().find_map(|it| it.command(&state_flag));
        let turned_away_by = if stats.pages.outages > 0 { Hosts::read(&mut *view)?.turning_away() } else { Vec::new() };
        let mut figures = Self { stats, drop_params_command, turned_away_by, hosts: None, host_count: 0 };
        if args.by_host {
            let limit = if args.limit == 0 { usize::MAX } else { args.limit };
            let hosts = Hosts::read(&mut *view)?;
            figures.hosts = Some(hosts.top(args.sort, limit));
            figures.host_count = hosts.count();
        }
        Ok(figures)
    }

    fn text(&self) -> String {
        let mut lines = match &self.hosts {
            Some(hosts) => host_lines(hosts, self.host_count),
            None => [
                lines(&self.stats),
                turned_away_lines(&self.turned_away_by),
                reason_lines(&self.stats.rendering),
                rule_lines(&self.stats.rules),
                duplicate_lines(&self.stats),
            ]
            .concat(),
        };
        if let (Some(command), None) = (&self.drop_params_command, &self.hosts) {
            lines.push(format!("\nTo drop what never changes a page: {}", inert(command)));
        }
        lines.join("\n")
    }
}

pub(super) fn run(args: StatsArgs) -> Result<ExitCode, Failure> {
    let location = args.source.location()?;
    if args.watch {
        return watch(&location, &args);
    }
    let figures = Figures::read(&location, &args)?;
    if args.json {
        print_json(&figures)?;
    } else {
        writeln!(io::stdout(), "{}", figures.text())?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Prints the figures again and again, until that fails or the process is interrupted.
fn watch(location: &Location, args: &StatsArgs) -> Result<ExitCode, Failure> {
    let mut out = io::stdout();
    loop {
        let figures = Figures::read(location, args)?;
        if args.json {
            let json = serde_json::to_string(&figures).map_err(io::Error::from)?;
            writeln!(out, "{}", inert_json(json))?;
        } else if out.is_terminal() {
            writeln!(out, "{CLEAR_SCREEN}{}", figures.text())?;
        } else {
            writeln!(out, "{}\n", figures.text())?;
        }
        std::thread::sleep(WATCH_EVERY);
    }
}

/// The table of `hosts`, which are the first of `host_count`.
fn host_lines(hosts: &[HostRow], host_count: usize) -> Vec<String> {
    let line = |pages: &str, pending: &str, hit_rate: &str, errors: &str, host: &str| {
        format!("{pages:>11} {pending:>11} {hit_rate:>9} {errors:>9}  {host}")
    };
    let mut lines = vec![line("Pages", "Pending", "Hit rate", "Errors", "Host")];
    for row in hosts {
        let host = match &row.down {
            Some(problem) => format!("{} is down: {}", row.host, inert(problem)),
            None => inert(&row.host),
        };
        lines.push(line(&number(row.pages), &number(row.pending), &percent(row.hit_rate), &number(row.errors), &host));
    }
    if host_count > hosts.len() {
        lines.push(format!("and {} more; see them with --limit 0", number((host_count - hosts.len()) as u64)));
    }
    lines
}

fn turned_away_lines(hosts: &[HostRow]) -> Vec<String> {
    let tally = |row: &HostRow| {
        let problem = inert(row.down.as_deref().unwrap_or_default());
        Tally { count: row.pending, label: format!("pending on {}; {problem}", inert(&row.host)) }
    };
    let tallies: Vec<_> = hosts.iter().take(HOSTS_SHOWN).map(tally).collect();
    let mut lines = section("Incomplete: hosts that have stopped giving pages", &tallies);
    if hosts.len() > HOSTS_SHOWN {
        lines.push(format!("and {} more; see them with --json", number((hosts.len() - HOSTS_SHOWN) as u64)));
    }
    lines
}

/// `1,000`, as text that can be padded.
fn number(count: u64) -> String {
    HumanCount(count).to_string()
}

/// A count, and what was counted.
struct Tally {
    count: u64,
    label: String,
}

/// Where the duplicates come from.
fn duplicate_lines(stats: &Stats) -> Vec<String> {
    let mut rewrites = Vec::new();
    for (rule, &count) in &stats.rewrites {
        if count > 0 {
            rewrites.push(Tally { count, label: rule.replace('_', " ") });
        }
    }
    rewrites.sort_by_key(|tally| Reverse(tally.count));

    let mut repeated = Vec::new();
    for url in &stats.repeated {
        repeated.push(Tally { count: url.duplicates, label: url.url.clone() });
    }

    let mut parameters = Vec::new();
    for parameter @ Parameter { name, host, setting, urls, .. } in &stats.parameters {
        let mut label = format!("{name} on {host}: {}", trials_in_words(parameter));
        if !setting.is_empty() {
            label += ", on every path that has it";
        }
        parameters.push(Tally { count: *urls, label });
    }

    let mut lines = section("Links changed by normalization", &rewrites);
    lines.extend(section("Most repeated URLs", &repeated));
    lines.extend(section("URLs by query parameter", &parameters));
    lines
}

fn reason_lines(rendering: &RenderStats) -> Vec<String> {
    let tally = |(name, &count): (&String, _)| Tally { count, label: RenderReason::in_words(name).into() };
    section("Pages rendered", &Vec::from_iter(rendering.reasons.iter().map(tally)))
}

fn rule_lines(rules: &[LearnedRule]) -> Vec<String> {
    if rules.is_empty() {
        return Vec::new();
    }
    let mut lines = vec!["\nLearned rules".into(), format!("{:>13} {:>9}  Rule", "Saved", "May cost")];
    for it in rules.iter().take(RULES_SHOWN) {
        let state = if it.withdrawn { "withdrawn; " } else { "" };
        let rule = format!("{}: {} ({state}{})", it.host, inert(&it.rule), evidence_in_words(it));
        lines.push(format!("{:>13} {:>9.1}  {rule}", number(it.requests_saved), it.pages_maybe_lost));
    }
    if rules.len() > RULES_SHOWN {
        lines.push(format!("and {} more; see them with --json", number((rules.len() - RULES_SHOWN) as u64)));
    }
    lines
}

/// A title and a line for each tally, or nothing if there are none.
fn section(title: &str, tallies: &[Tally]) -> Vec<String> {
    if tallies.is_empty() {
        return Vec::new();
    }
    let mut lines = vec![format!("\n{title}")];
    for Tally { count, label } in tallies {
        lines.push(format!("{:>13}  {label}", number(*count)));
    }
    lines
}

/// The figures as a table. A row that has nothing to say is left out.
fn lines(stats: &Stats) -> Vec<String> {
    if let Some(catalog) = &stats.catalog {
        return catalog_lines(stats, catalog);
    }
    let Stats { pages, links, filter, .. } = stats;
    let statuses = stats.statuses.iter().map(|(status, &count)| (status.to_string(), count));
    let errors = stats.errors.iter().map(|(kind, &count)| (kind.name().to_owned(), count));
    let rows = [
        ("Pages", page_counts(pages)),
        ("", other_page_counts(pages)),
        ("Statuses", counts_by_name(statuses)),
        ("Errors", counts_by_name(errors)),
        ("Outages", outages(pages)),
        ("Received", HumanBytes(pages.bytes_received).to_string()),
        ("Links", checked(links)),
        ("Hit rate", hit_rate(links)),
        ("New pages", new_pages(pages)),
        ("Learned", learned(&stats.rules)),
        ("Rendered", rendering_in_words(&stats.rendering).unwrap_or_default()),
        ("Shells", shells(&stats.rendering)),
        ("Refreshes", refreshes(&stats.refresh)),
        ("", savings(&stats.refresh)),
        ("Skipped", skipped(links)),
        ("Redirects", checked_and_skipped(&stats.redirects)),
        ("Sitemaps", checked_and_skipped(&stats.sitemaps)),
        ("Filter", filter_size(filter)),
        ("", filter_errors(filter)),
        ("", loss_in_words(filter)),
        ("Exact set", exact_set(filter)),
    ];
    as_lines(rows)
}

/// A catalog knows nothing of requests and pages.
fn catalog_lines(Stats { pages, links, filter, .. }: &Stats, catalog: &CatalogStats) -> Vec<String> {
    let events = catalog.events().into_iter().map(|(name, count)| (name.to_owned(), count));
    as_lines([
        ("URLs", format!("{} completed, {} pending", number(pages.fetched), number(pages.pending))),
        ("", counts_by_name(events)),
        ("Links", checked(links)),
        ("Hit rate", hit_rate(links)),
        ("Filter", filter_size(filter)),
        ("", loss_in_words(filter)),
        ("Exact set", exact_set(filter)),
    ])
}

fn as_lines(rows: impl IntoIterator<Item = (&'static str, String)>) -> Vec<String> {
    let mut lines = Vec::new();
    for (name, figures) in rows {
        if !figures.is_empty() {
            lines.push(format!("{name:<10} {figures}"));
        }
    }
    lines
}

/// `this: 3, that: 2`, without the counts that are 0.
fn counts_by_name(counts: impl Iterator<Item = (String, u64)>) -> String {
    let mut items = Vec::new();
    for (name, count) in counts {
        if count > 0 {
            items.push(format!("{name}: {}", number(count)));
        }
    }
    items.join(", ")
}

fn page_counts(pages: &PageStats) -> String {
    format!(
        "{} fetched, {} failed, {} blocked by robots.txt, {} pending",
        number(pages.fetched),
        number(pages.failed),
        number(pages.blocked),
        number(pages.pending)
    )
}

/// The counts that are shown only when they are not 0.
fn other_page_counts(pages: &PageStats) -> String {
    let counts = [
        (pages.preferred, "pending and preferred"),
        (pages.deferred, "pending and deferred"),
        (pages.set_aside, "set aside"),
        (pages.truncated, "truncated"),
        (pages.retries, "retried"),
        (pages.duplicate_bodies, "with a body seen before"),
    ];
    let mut items = Vec::new();
    for (count, label) in counts {
        if count > 0 {
            items.push(format!("{} {label}", number(count)));
        }
    }
    items.join(", ")
}

fn new_pages(pages: &PageStats) -> String {
    let share = percent(pages.new_page_rate);
    format!("{share} of requests: {} distinct, {} duplicate", number(pages.distinct), number(pages.duplicates))
}

fn learned(rules: &[LearnedRule]) -> String {
    let saved: u64 = rules.iter().map(|rule| rule.requests_saved).sum();
    if saved == 0 {
        return String::new();
    }
    let cost: f64 = rules.iter().map(|rule| rule.pages_maybe_lost).sum();
    let saving = counted(rules.iter().filter(|rule| rule.requests_saved > 0).count() as u64, "rule");
    format!("{} saved by {saving}, which may cost {cost:.1} pages", counted(saved, "request"))
}

fn shells(rendering: &RenderStats) -> String {
    if rendering.empty_shells == 0 {
        return String::new();
    }
    format!("{} with a script and next to no text; --render auto runs those", counted(rendering.empty_shells, "page"))
}

fn refreshes(refresh: &RefreshStats) -> String {
    if *refresh == RefreshStats::default() {
        return String::new();
    }
    format!("{} due; {}", number(refresh.due), findings_in_words(refresh))
}

fn savings(refresh: &RefreshStats) -> String {
    if refresh.not_modified == 0 {
        return String::new();
    }
    format!("{} saved by {} with 304", HumanBytes(refresh.bytes_saved), counted(refresh.not_modified, "answer"))
}

fn outages(pages: &PageStats) -> String {
    if pages.outages == 0 {
        return String::new();
    }
    format!("a host was down or walled {}", counted(pages.outages, "time"))
}

fn checked(urls: &UrlStats) -> String {
    format!("{} checked: {} new, {} duplicate", number(urls.checked), number(urls.new), number(urls.duplicate))
}

fn hit_rate(links: &UrlStats) -> String {
    if links.checked == 0 {
        return String::new();
    }
    format!("{} of those led to a known URL", percent(links.hit_rate))
}

pub(super) fn skipped(urls: &UrlStats) -> String {
    counts_by_name(urls.skipped.iter().map(|(reason, &count)| (reason.replace('_', " "), count)))
}

fn checked_and_skipped(urls: &UrlStats) -> String {
    if urls.found == 0 {
        return String::new();
    }
    let skipped = skipped(urls);
    if skipped.is_empty() { checked(urls) } else { format!("{}; skipped for {skipped}", checked(urls)) }
}

fn filter_size(filter: &FilterStats) -> String {
    let mut size = format!("{} in {}", counted(filter.urls, "URL"), HumanBytes(filter.bytes));
    // In a filter that is mostly empty, the figure would tell nothing about a URL.
    if filter.urls >= filter.capacity / 10 {
        size += &format!(", {:.1} bytes each", filter.bytes_per_url);
    }
    format!("{size}; sized for {}", number(filter.capacity))
}

fn filter_errors(filter: &FilterStats) -> String {
    format!("false-positive rate {} (at most {})", small(filter.false_positive_rate), small(filter.error_rate))
}

fn exact_set(filter: &FilterStats) -> String {
    if filter.lookups_saved == 0 && filter.false_positives_caught == 0 {
        return String::new();
    }
    let saved = counted(filter.lookups_saved, "look-up");
    let caught = counted(filter.false_positives_caught, "false positive");
    format!("{saved} saved, {caught} caught")
}
