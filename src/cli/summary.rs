//! What a run says at its end: what the user got, what went wrong, and the next command.

use std::cmp::Reverse;
use std::time::Duration;

use indicatif::HumanCount;

use super::stats;
use super::terminal::{inform, say};
use crate::crawl::{AskedAgain, LeftHost};
use crate::inspect::Cause;
use crate::inspect::figures::{counted, findings_in_words, inert, loss_in_words, percent, rendering_in_words};
use crate::output::PAGES_FILE;
use crate::{End, Refresh, Render, Settings, Stats, Summary};

/// The summary names this many hosts of each kind.
const HOSTS_SHOWN: usize = 5;
const CAUSES_SHOWN: usize = 5;
/// The filter is mentioned once it is expected to have cost this many URLs.
const NOTABLE_LOSS: f64 = 0.5;

/// The commands that a summary advises.
pub(super) struct Commands<'a> {
    pub resume: &'a str,
    /// What the commands that read the crawl need in order to find it. Each flag has a space before it.
    pub flags: &'a str,
}

pub(super) fn ending_in_words(summary: &Summary) -> &'static str {
    match summary.end {
        End::Drained if summary.was_turned_away() => "Incomplete",
        End::Drained if summary.stats.pages.pending == 0 => "Done",
        End::Drained => "Ended with URLs pending",
        End::MaxPages => "Reached --max-pages",
        End::MaxTime => "Reached --max-time",
        End::Stopped => "Stopped",
    }
}

/// What a run says at its start, if its settings ask for more than earlier runs took.
pub(super) fn print_asked_again(AskedAgain { pages, causes }: &AskedAgain) {
    if *pages > 0 {
        let causes: Vec<_> =
            causes.iter().map(|(cause, &pages)| format!("{} for {cause}", HumanCount(pages))).collect();
        inform(format_args!(
            "Fetching {} again, since the settings now ask for more: {}.",
            counted(*pages, "page"),
            causes.join(", ")
        ));
    }
}

pub(super) fn print(summary: &Summary, settings: &Settings, elapsed: Duration, commands: &Commands) {
    inform(format_args!(
        "{}: {} in {:.1}s. Records are in {}",
        ending_in_words(summary),
        counted(summary.pages_this_run, "page"),
        elapsed.as_secs_f64(),
        settings.state.join(PAGES_FILE).display()
    ));
    if settings.refresh != Refresh::Off {
        inform(format_args!("This run: {}.", findings_in_words(&summary.findings)));
    }
    print_yield(&summary.stats);
    if summary.rendered_later > 0 {
        let pages = counted(summary.rendered_later, "page");
        inform(format_args!("Asked again for {pages}, since pages of their kind turned out to need the browser."));
    }
    print_problems(summary, settings);
    print_likely_mistakes(summary);
    if summary.was_turned_away() {
        print_hosts_turning_away(summary, commands);
    } else {
        print_next_commands(summary, settings, commands);
    }
}

/// It is printed even with `--quiet`.
fn print_hosts_turning_away(Summary { leftovers, .. }: &Summary, Commands { resume, .. }: &Commands) {
    let hosts: Vec<_> = leftovers.turning_away().collect();
    let heading = format!("{} stopped giving pages", counted(hosts.len() as u64, "host"));
    host_lines(hosts, &heading).into_iter().for_each(say);
    let retry = if leftovers.not_refreshed.is_empty() { "" } else { " --retry-failed" };
    say(format_args!(
        "To go on once that has passed, run `{resume}{retry}`. If a login has lapsed, give a new one too."
    ));
}

fn print_yield(Stats { pages, links, rendering, .. }: &Stats) {
    let counts = [
        (pages.failed, "failed"),
        (pages.duplicates, "duplicate"),
        (pages.truncated.saturating_sub(rendering.in_part), "truncated"),
        (pages.blocked, "blocked by robots.txt"),
        (pages.set_aside, "set aside"),
        (pages.pending, "pending"),
    ];
    let mut totals = format!("In all: {} fetched", HumanCount(pages.fetched));
    for (count, label) in counts.into_iter().filter(|&(count, _)| count > 0) {
        totals += &format!(", {} {label}", HumanCount(count));
    }
    inform(totals + ".");
    if let Some(words) = rendering_in_words(rendering) {
        inform(format_args!("Rendered: {words}."));
    }
    if links.checked > 0 {
        let checked = counted(links.checked, "link");
        inform(format_args!("Hit rate: {} of {checked} led to a URL that was known already.", percent(links.hit_rate)));
    }
    if links.found > links.checked {
        inform(format_args!("Links not followed: {}.", stats::skipped(links)));
    }
}

fn print_problems(Summary { stats, leftovers, end, .. }: &Summary, settings: &Settings) {
    let causes = Cause::all(stats);
    if !causes.is_empty() {
        inform(format_args!("{}:", counted(causes.iter().map(|cause| cause.pages).sum(), "dead page")));
        for cause in causes.iter().take(CAUSES_SHOWN) {
            inform(format_args!("  {}: {}", cause.name(), HumanCount(cause.pages)));
        }
        if causes.len() > CAUSES_SHOWN {
            inform(format_args!("  and {}", counted((causes.len() - CAUSES_SHOWN) as u64, "more cause")));
        }
    }
    let never_up = leftovers.parked.iter().filter(|host| !host.facts.has_given_pages());
    list_hosts(never_up, "that gave no page, and were parked; their URLs stay pending for the next run");
    list_hosts(&leftovers.over_budget, over_budget_heading(settings));
    list_hosts(&leftovers.endless, "that may be endless; see --exclude, --max-depth and --max-pages-per-host");
    let listed: u64 = leftovers.parked.iter().chain(&leftovers.over_budget).map(|host| host.facts.pending).sum();
    if *end == End::Drained && settings.job.is_some() && stats.pages.pending > listed {
        inform("Other workers have parked hosts, for being down or at their budget.");
        inform("To list them, run `crawler stats --by-host --sort pending`.");
    }
    if stats.filter.expected_wrongly_skipped >= NOTABLE_LOSS {
        inform(format_args!("Of new URLs, {}; lower --error-rate.", loss_in_words(&stats.filter)));
    }
}

/// Settings that have probably not done what the user meant.
fn print_likely_mistakes(Summary { stats, unmatched_selectors, .. }: &Summary) {
    for flag in unmatched_selectors {
        inform(format_args!("{} has matched nothing on any page of this run.", inert(flag)));
    }
    let left_out = stats.links.skipped.get("not_included").copied().unwrap_or(0);
    if left_out > 0 && stats.links.new == 0 && stats.sitemaps.new == 0 {
        inform("The crawl has not got beyond its seeds, since --include must also match the pages on the way.");
        inform("Include those too. Or crawl without it, with --warc, and give it to `crawler export files`.");
    }
}

fn print_next_commands(summary: &Summary, settings: &Settings, Commands { resume, flags }: &Commands) {
    let Stats { pages, statuses, rendering, .. } = &summary.stats;
    if !Cause::all(&summary.stats).is_empty() {
        inform(format_args!("To list the dead pages, run `crawler export broken{flags}`."));
    }
    if pages.failed > 0 {
        inform(format_args!("{} failed. To try again, run `{resume} --retry-failed`.", counted(pages.failed, "page")));
    }
    if settings.refresh == Refresh::Off && summary.findings.failed > 0 {
        let failed = counted(summary.findings.failed, "page");
        inform(format_args!(
            "{failed} could not be had again, so the earlier records stand. To try again, run `{resume} --retry-failed`."
        ));
    }
    let refused: u64 = [401, 403].iter().filter_map(|status| statuses.get(status)).sum();
    if refused > 0 {
        inform(format_args!(
            "{} got 401 or 403. Give any missing login, and --retry-failed.",
            counted(refused, "page")
        ));
    }
    if rendering.empty_shells > 0 && settings.render == Render::Off {
        inform(format_args!(
            "{} came as an empty shell, which only scripts fill. To run those in a browser, run `{resume} --render auto`.",
            counted(rendering.empty_shells, "page")
        ));
    }
    if rendering.in_part > 0 {
        inform(format_args!(
            "{} could be rendered only in part; `rendering` in each record says why. To try again, run `{resume} --retry-failed`.",
            counted(rendering.in_part, "page")
        ));
    }
    if pages.skipped_as_duplicates > 0 {
        let skipped = counted(pages.skipped_as_duplicates, "likely duplicate");
        inform(format_args!("To fetch the {skipped} too, run `{resume} --learn order`."));
    }

    let had_nothing_to_do = summary.pages_this_run == 0 && pages.pending == 0;
    if summary.end != End::Drained || !summary.leftovers.parked.is_empty() {
        inform(format_args!("To resume, run `{resume}`."));
    } else if summary.findings.blocked > 0 {
        let blocked = counted(summary.findings.blocked, "known page");
        inform(format_args!("robots.txt or the blocklist now forbids {blocked}."));
    } else if had_nothing_to_do && settings.refresh != Refresh::Off {
        inform("No page was due.");
        if settings.job.is_some() {
            inform("If workers have crawled without --refresh, start each of their folders with it.");
        }
    } else if had_nothing_to_do {
        let how =
            if settings.job.is_some() { "choose a new --job and --state" } else { "give --fresh to `crawler run`" };
        inform("This crawl was already complete.");
        inform("To see what has changed, add --refresh with an age such as 1d.");
        inform(format_args!("To crawl afresh, {how}."));
    } else {
        inform(format_args!("For more, run `crawler stats{flags}` or `crawler report{flags}`."));
    }
}

fn over_budget_heading(settings: &Settings) -> &'static str {
    if settings.hosts.values().any(|table| table.max_pages.is_some()) {
        "at --max-pages-per-host or their table's max_pages; raise it for the rest"
    } else {
        "at --max-pages-per-host; raise it for the rest"
    }
}

fn list_hosts<'a>(hosts: impl IntoIterator<Item = &'a LeftHost>, heading: &str) {
    host_lines(Vec::from_iter(hosts), &format!("Hosts {heading}")).into_iter().for_each(inform);
}

/// The first few of `hosts` under their heading: those with a known problem, and then those with the most URLs pending.
fn host_lines(mut hosts: Vec<&LeftHost>, heading: &str) -> Vec<String> {
    if hosts.is_empty() {
        return Vec::new();
    }
    let mut lines = vec![format!("{heading}:")];
    hosts.sort_by_key(|host| (host.problem.is_none(), Reverse(host.facts.pending)));
    for LeftHost { name, facts, problem } in hosts.iter().take(HOSTS_SHOWN) {
        let pending = counted(facts.pending, "URL");
        lines.push(match problem {
            Some(problem) if facts.pending == 0 => format!("  {name}: {problem}"),
            Some(problem) => format!("  {name}: {pending} pending; {problem}"),
            None => format!("  {name}: {pending} pending; {} fetched, down to depth {}", facts.finished, facts.deepest),
        });
    }
    if hosts.len() > HOSTS_SHOWN {
        lines.push(format!("  and {} more", hosts.len() - HOSTS_SHOWN));
    }
    lines
}
