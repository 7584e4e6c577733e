//! `crawler check`: a crawl in a temporary folder, and its findings.

use std::io;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::{Arg, ArgMatches, Args};
use foldhash::HashSet;
use serde_json::json;

use super::config::{CHECK_SETTINGS, Config, is_typed};
use super::run::{Ran, Run};
use super::run_args::{RunArgs, run_flags};
use super::terminal::inform;
use super::{Failure, stats};
use crate::error::IoContext;
use crate::inspect::check::{Checked, Finding, Level, visit_findings};
use crate::inspect::figures::{counted, inert};
use crate::inspect::{Format, Table};
use crate::normalize::{Fingerprint, Parts};
use crate::policy::is_loopback_host;
use crate::settings::{Check, HostTables};
use crate::{Error, Learn, Scope, Stats};

const EXAMPLES: &str = "\
Examples:
  crawler check localhost:8000
  crawler check localhost:8000 --offline --exclude '/drafts/'
  crawler check https://example.com/ --format csv > findings.csv

The exit code is 1 if there is an error. A notice is something that could not be told, or a permanent redirect.";

/// The requests in flight to a site on this machine, unless a setting says otherwise.
const LOOPBACK_PER_HOST: u32 = 16;

/// Find a site's broken links, images and anchors
#[derive(Args)]
#[command(after_help = EXAMPLES, mut_args = hide_unless_taken, mut_arg("patience", |flag| flag.default_value("30s")))]
pub(super) struct CheckArgs {
    /// Ask no other host
    #[arg(long)]
    offline: bool,
    /// How to write the findings; text groups them by page
    #[arg(long, default_value = "text", hide_possible_values = true, value_name = "text|jsonl|csv")]
    format: Format,
    #[command(flatten)]
    run: RunArgs,
}

fn is_taken(id: &str) -> bool {
    CHECK_SETTINGS.contains(&id) || ["urls", "offline", "format", "config", "verbose"].contains(&id)
}

fn hide_unless_taken(flag: Arg) -> Arg {
    let is_hidden = !is_taken(flag.get_id().as_str());
    flag.hide(is_hidden)
}

pub(super) fn run(args: CheckArgs, config: &Config, matches: &ArgMatches) -> Result<ExitCode, Failure> {
    let ids = run_flags().into_iter().map(|flag| flag.get_id().to_string()).chain(["fresh".into(), "output".into()]);
    if let Some(id) = ids.into_iter().find(|id| !is_taken(id) && is_typed(matches, id)) {
        let flag = id.replace('_', "-");
        return Err(Failure::Usage(format!("a check keeps nothing, and takes no --{flag}; that is for `crawler run`")));
    }
    let mut run = Run::new(args.run, config, matches)?;
    if run.seeds.is_empty() {
        return Err(Failure::Usage("name the site to check, as in `crawler check https://example.com/`".into()));
    } else if args.offline && run.settings.scope == Scope::Any {
        return Err(Failure::Usage(
            "--offline asks no other host, and --scope any crawls them all; give only one".into(),
        ));
    }
    let folder = tempfile::Builder::new()
        .prefix("crawler-check-")
        .tempdir()
        .or_cannot("create a folder in", &std::env::temp_dir())?;
    let check = Check { is_offline: args.offline, made_up_name: format!("no-such-page-{:016x}", fastrand::u64(..)) };
    let settings = &mut run.settings;
    settings.state = folder.path().to_owned();
    settings.assets = true;
    settings.learn = Learn::Off;
    if !settings.include.is_empty() {
        settings.include.push(check.made_up_name.clone());
    }
    settings.check = Some(check.clone());
    speed_up_loopback_sites(&mut run, config, matches)?;

    let started = Instant::now();
    let Ran { result, signal, input_and_output, .. } = run.crawl()?;
    input_and_output?;
    match result {
        Ok(ref summary) if let Some(flag) = summary.unmatched_selectors.first() => {
            return Err(Failure::Usage(format!("{} has matched nothing, so no link was checked", inert(flag))));
        }
        // The findings say why.
        Ok(_) | Err(Error::NoSeedReached(_)) => {}
        Err(error) => return Err(error.into()),
    }
    let mut printer = Printer::new(args.format);
    let checked = visit_findings(folder.path(), &check, |findings| printer.print(findings))?;
    let written = printer.written.and_then(|()| printer.table.finish());
    print_summary(&checked, &printer.tally, &Stats::read(folder.path())?, started.elapsed());
    // A reader that stops early must not turn a failed check into a passed one.
    written.or_else(|error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })?;
    Ok(signal.unwrap_or((printer.tally.errors > 0).into()).into())
}

/// Gives the seeds' hosts on this machine a table each, so that all other hosts keep the usual pace.
fn speed_up_loopback_sites(run: &mut Run, config: &Config, matches: &ArgMatches) -> Result<(), Error> {
    let is_default = |id| !is_typed(matches, id) && config.values(id).is_empty();
    let tables = HostTables::new(&run.settings.hosts)?;
    for url in run.seeds.iter().map(|seed| Parts::of(seed.as_str())).filter(|&url| is_loopback_host(url)) {
        let given = tables.get(url.host);
        let table = run.settings.hosts.entry(url.host.to_owned()).or_default();
        table.delay = given.delay.or(is_default("delay").then_some(Duration::ZERO));
        table.per_host = given.per_host.or(is_default("per_host").then_some(LOOPBACK_PER_HOST));
    }
    Ok(())
}

#[derive(Default)]
struct Tally {
    errors: u64,
    notices: u64,
    /// Those of the notices that the text leaves out, since an earlier page had the same.
    repeated_notices: u64,
}

struct Printer {
    table: Table<io::StdoutLock<'static>>,
    /// After an error, the findings are only counted.
    written: io::Result<()>,
    tally: Tally,
    noticed_urls: HashSet<Fingerprint>,
}

impl Printer {
    fn new(format: Format) -> Self {
        let mut table = Table::new(io::stdout().lock(), format);
        let written = table.begin(&["page", "url", "problem", "level"], 1);
        Self { table, written, tally: Tally::default(), noticed_urls: HashSet::default() }
    }

    /// `findings` are those of one page.
    fn print(&mut self, mut findings: Vec<Finding>) {
        findings.sort_by_key(|finding| finding.level == Level::Notice);
        let errors = findings.partition_point(|finding| finding.level == Level::Error);
        self.tally.errors += errors as u64;
        self.tally.notices += (findings.len() - errors) as u64;
        if self.table.format() == Format::Text {
            let all = findings.len();
            findings
                .retain(|it| it.level == Level::Error || self.noticed_urls.insert(Fingerprint::of(it.url.as_bytes())));
            self.tally.repeated_notices += (all - findings.len()) as u64;
        }
        if self.written.is_ok() {
            self.written = self.write(&findings);
        }
    }

    fn write(&mut self, findings: &[Finding]) -> io::Result<()> {
        if self.table.format() != Format::Text {
            return findings.iter().try_for_each(|finding| self.table.row(&json!(finding)));
        }
        let Some(first) = findings.first() else { return Ok(()) };
        let mut lines = format!("{}\n", first.page);
        for Finding { page, url, problem, level } in findings {
            let level = if *level == Level::Error { "error " } else { "notice" };
            let link = if url == page { String::new() } else { format!("{}: ", inert(url)) };
            lines += &format!("  {level}  {link}{}\n", inert(problem));
        }
        self.table.add_lines(&(lines + "\n"))
    }
}

fn print_summary(checked: &Checked, tally: &Tally, Stats { links, .. }: &Stats, elapsed: Duration) {
    inform(format_args!(
        "{}: {} and {} on {}. Asked for {} in {:.1}s.",
        if tally.errors == 0 { "Passed" } else { "Failed" },
        counted(tally.errors, "error"),
        counted(tally.notices, "notice"),
        counted(checked.pages, "page"),
        counted(checked.urls, "URL"),
        elapsed.as_secs_f64()
    ));
    if tally.repeated_notices > 0 {
        inform("A notice is shown only for its first page. For all, add --format csv.");
    }
    let mut unchecked = links.clone();
    // An invalid link is a finding.
    unchecked.skipped.retain(|reason, links| reason != "invalid" && *links > 0);
    if !unchecked.skipped.is_empty() {
        inform(format_args!("Links not checked: {}.", stats::skipped(&unchecked)));
    }
}
