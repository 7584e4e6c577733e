//! `crawler run`, and the running of a crawl that `crawler resume` shares with it.

use std::cell::Cell;
use std::cmp::Reverse;
use std::io::{self, ErrorKind};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::ArgMatches;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime::{self, Runtime};

use super::config::{Config, FlagValues, innermost};
use super::last_run::{self, LastRun, ReadError};
use super::progress::ProgressLine;
use super::run_args::{DEFAULT_STATE, RunArgs};
use super::seeds::PipedSeeds;
use super::terminal::say;
use super::values::shell_word;
use super::{Failure, left_out, seeds, signals, stats};
use crate::crawl::{LeftHost, Opened};
use crate::error::IoContext;
use crate::frontier::Location;
use crate::inspect::figures::{counted, findings_in_words};
use crate::inspect::server;
use crate::output::PAGES_FILE;
use crate::{Crawl, End, Error, FilterKind, Refresh, Seed, Settings, Stats, Summary};

/// The summary names this many hosts of each kind.
const HOSTS_SHOWN: usize = 5;

/// A run that is ready to start.
pub(super) struct Run {
    pub settings: Settings,
    pub seeds: Vec<Seed>,
    /// Those that are still to come from standard input.
    piped_seeds: Option<PipedSeeds>,
    /// The flags that `settings` were made from, to be stored as the last run's.
    given: FlagValues,
    /// The address of the live report.
    listen: Option<String>,
    /// The command that goes on from where this run ends.
    pub resume_command: String,
    /// What to warn of once the folder is open, and so the run is known to take place.
    pub warnings: Vec<String>,
}

pub(super) fn run(args: RunArgs, config: &Config, matches: &ArgMatches) -> Result<ExitCode, Failure> {
    let last_run = match LastRun::read(args.state()) {
        Ok(last_run) => Some(last_run),
        Err(ReadError::Newer) => return Err(Error::NewerFormat(last_run::path_in(args.state())).into()),
        // This run does not need the file, and writes a new one.
        Err(ReadError::Missing | ReadError::Damaged | ReadError::Unreadable(_)) => None,
    };
    let mut run = Run::new(args, config, matches)?;
    if let Some(last_run) = last_run {
        run.warnings = left_out::warnings_for_run(&last_run, &run.to_last_run(), &run.resume_command);
    }
    run.start()
}

impl Run {
    /// Reads the seeds. `args` come from `matches`, which were parsed with the defaults of `config`.
    pub fn new(args: RunArgs, config: &Config, matches: &ArgMatches) -> Result<Self, Failure> {
        let (seeds, piped_seeds) = read_seeds(&args)?;
        Ok(Self {
            seeds,
            piped_seeds,
            given: config.given_values(matches),
            // `--listen ''` turns off what the settings file or the last run turned on.
            listen: args.listen.clone().filter(|address| !address.is_empty()),
            resume_command: resume_command(args.state(), config, matches),
            warnings: Vec::new(),
            settings: args.into_settings(config.hosts.clone()),
        })
    }

    /// What is stored of this run.
    pub fn to_last_run(&self) -> LastRun {
        LastRun::of(&self.given, &self.settings, &self.seeds)
    }

    /// Crawls, and prints the summary.
    pub fn start(self) -> Result<ExitCode, Failure> {
        let this_run = self.to_last_run();
        let mut with_later_logins = self.to_last_run();
        let Self { settings, seeds, piped_seeds, listen, resume_command, warnings, .. } = self;
        let listener = listen.as_deref().map(bind).transpose()?;
        if settings.filter_kind == Some(FilterKind::Fixed) {
            super::allow_huge_pages();
        }
        super::return_memory_promptly();
        raise_open_file_limit();
        let runtime = build_runtime().or_cannot("start threads for", &settings.state)?;

        let state = settings.state.clone();
        let mut progress_line = ProgressLine::new(&settings);
        let mut crawl = Crawl::new(settings.clone())
            .seeds(seeds)
            .on_open(move |opened| on_open(&opened, &state, &this_run, &warnings))
            .on_progress(move |progress| progress_line.show(progress));
        let mut seed_reader = None;
        if let Some(PipedSeeds { seeds, reader }) = piped_seeds {
            let state = settings.state.clone();
            crawl = crawl.later_seeds(seeds, move |seeds| with_later_logins.add_logins(seeds, &state));
            seed_reader = Some(reader);
        }

        let started = Instant::now();
        // It stays 0 unless a signal stops the run.
        let exit_code = Cell::new(0);
        let result = runtime.block_on(async {
            let signal = signals::first()?;
            if let Some(listener) = listener {
                let listener =
                    tokio::net::TcpListener::from_std(listener).map_err(|error| Error::setting("listen", error))?;
                tokio::spawn(server::serve(listener, Location::of(&settings)?));
            }
            let stop = async {
                exit_code.set(signal.await);
                say("stopping when the requests in flight have ended; a second signal stops at once");
            };
            crawl.run(stop).await
        });
        // A look-up that hangs must not hold up the exit.
        runtime.shutdown_background();

        let was_signalled = exit_code.get() != 0;
        match result {
            Ok(summary) => summarize(&summary, &settings, started.elapsed(), &resume_command),
            Err(error @ Error::Redis { .. }) if was_signalled => say(format_args!("Stopped, and {error}")),
            Err(error) => return Err(error.into()),
        }
        if let Some(reader) = seed_reader {
            reader.result_so_far()?;
        }
        Ok(ExitCode::from(exit_code.get()))
    }
}

fn read_seeds(args: &RunArgs) -> Result<(Vec<Seed>, Option<PipedSeeds>), Failure> {
    let mut all_seeds = Vec::new();
    for url in &args.urls {
        // The URLs are parsed here because clap would quote one in its error, password and all.
        let invalid = |problem| Failure::Usage(format!("invalid URL `{}`: {problem}", seeds::shown(url)));
        all_seeds.push(url.parse::<Seed>().map_err(invalid)?);
    }
    let mut piped_seeds = None;
    for path in &args.seeds {
        if seeds::is_pipe(path) && piped_seeds.is_none() {
            piped_seeds = PipedSeeds::start(args.seeds_column.clone(), &mut all_seeds)?;
        } else {
            all_seeds.append(&mut seeds::read(path, args.seeds_column.as_deref())?);
        }
    }
    Ok((all_seeds, piped_seeds))
}

/// `crawler resume`, with the flags that it needs to find this run's settings file and its folder, `state`.
fn resume_command(state: &Path, config: &Config, matches: &ArgMatches) -> String {
    let mut command = String::from("crawler resume");
    if let Some(file) = innermost(matches).get_one::<PathBuf>("config") {
        command += &format!(" --config {}", shell_word(&file.to_string_lossy()));
    }
    let state_without_flag = match config.values("state") {
        [folder] => Path::new(folder),
        _ => Path::new(DEFAULT_STATE),
    };
    if state != state_without_flag {
        command += &format!(" --state {}", shell_word(&state.to_string_lossy()));
    }
    command
}

/// Makes `this_run` the last run of the folder `state`, which is locked. No request has been sent yet.
fn on_open(opened: &Opened, state: &Path, this_run: &LastRun, warnings: &[String]) -> Result<(), Error> {
    for warning in warnings {
        tracing::warn!("{warning}");
    }
    if let Some(seed) = &opened.seed_of_other_site {
        tracing::warn!(
            "{} is on another site than the earlier seeds of the crawl in {}, and has joined that crawl; \
             to keep sites apart, give each its own folder with --state",
            seeds::shown(seed),
            state.display()
        );
    }
    this_run.write(state)
}

/// Takes as many open files as the system allows. If that fails, the crawl makes do with the limit that it has.
fn raise_open_file_limit() {
    let limit = getrlimit(Resource::Nofile);
    _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
}

fn build_runtime() -> io::Result<Runtime> {
    let has_one_core = std::thread::available_parallelism().is_ok_and(|cores| cores.get() == 1);
    let mut builder =
        if has_one_core { runtime::Builder::new_current_thread() } else { runtime::Builder::new_multi_thread() };
    builder.enable_all().build()
}

/// Opens the port of the live report, and says where it is.
fn bind(address: &str) -> Result<TcpListener, Failure> {
    let cannot_listen = |error: io::Error| match error.kind() {
        ErrorKind::InvalidInput => {
            Error::setting("listen", "write an address and a port, such as 127.0.0.1:9090").into()
        }
        _ => Failure::Input(format!("cannot listen at {address}: {error}; choose another address with --listen")),
    };
    let listener = TcpListener::bind(address).map_err(cannot_listen)?;
    listener.set_nonblocking(true).map_err(cannot_listen)?;
    let bound_address = listener.local_addr().map_err(cannot_listen)?;
    say(format_args!("The live report is at http://{bound_address}/"));
    Ok(listener)
}

fn summarize(summary: &Summary, settings: &Settings, elapsed: Duration, resume_command: &str) {
    let pending = summary.stats.pages.pending;
    let ending = match summary.end {
        End::Drained if pending == 0 => "Done",
        End::Drained => "Ended with URLs pending",
        End::MaxPages => "Reached --max-pages",
        End::MaxTime => "Reached --max-time",
        End::Stopped => "Stopped",
    };
    let pages = counted(summary.pages_this_run, "page");
    say(format_args!(
        "{ending}: {pages} in {:.1}s. Records are in {}",
        elapsed.as_secs_f64(),
        settings.state.join(PAGES_FILE).display()
    ));
    let refreshes = settings.refresh != Refresh::Off;
    if refreshes {
        say(format_args!("This run   {}", findings_in_words(&summary.findings)));
    }
    for line in stats::lines(&summary.stats) {
        say(line);
    }

    let left = &summary.leftovers;
    list_hosts(&left.parked, "that are down, and were parked; their URLs stay pending for the next run");
    list_hosts(&left.over_budget, over_budget_heading(settings));
    list_hosts(&left.endless, "that may be endless; limit them with --exclude, --max-depth or --max-pages-per-host");
    let listed: u64 = left.parked.iter().chain(&left.over_budget).map(|host| host.facts.pending).sum();
    if summary.end == End::Drained && settings.job.is_some() && pending > listed {
        say(
            "Other workers have parked hosts, for being down or at their budget; `crawler stats --by-host --sort pending` lists them.",
        );
    }

    advise_retry(&summary.stats);
    if summary.stats.pages.skipped_as_duplicates > 0 {
        let skipped = counted(summary.stats.pages.skipped_as_duplicates, "likely duplicate");
        say(format_args!("To fetch the {skipped} too, run `{resume_command} --learn order`."));
    }
    if summary.end != End::Drained {
        say(format_args!("To resume, run `{resume_command}`."));
    } else if summary.findings.blocked > 0 {
        say(format_args!(
            "robots.txt or the blocklist now forbids {}.",
            counted(summary.findings.blocked, "known page")
        ));
    } else if summary.pages_this_run == 0 && pending == 0 && refreshes {
        say("No page was due.");
        if settings.job.is_some() {
            say("If workers have crawled without --refresh, start each of their folders once with it.");
        }
    } else if summary.pages_this_run == 0 && pending == 0 {
        let place = if settings.job.is_some() { "a new --job and --state" } else { "a new folder with --state" };
        say(format_args!(
            "This crawl was already complete. To see what has changed, add --refresh with an age such as 1d. To crawl afresh, choose {place}."
        ));
    }
}

fn over_budget_heading(settings: &Settings) -> &'static str {
    if settings.hosts.values().any(|table| table.max_pages.is_some()) {
        "at --max-pages-per-host or their table's max_pages; their URLs stay pending until it is raised"
    } else {
        "at --max-pages-per-host; their URLs stay pending until it is raised"
    }
}

fn advise_retry(stats: &Stats) {
    let refused: u64 = [401, 403].iter().filter_map(|status| stats.statuses.get(status)).sum();
    if stats.pages.failed > 0 {
        say(format_args!("{} failed. To try again, run with --retry-failed.", counted(stats.pages.failed, "page")));
    }
    if refused > 0 {
        let pages = counted(refused, "page");
        say(format_args!("{pages} got 401 or 403. If a login was missing or has lapsed, give it and --retry-failed."));
    }
}

/// Prints the first few of `hosts`: those with a known problem, and then those with the most URLs pending.
fn list_hosts(hosts: &[LeftHost], heading: &str) {
    if hosts.is_empty() {
        return;
    }
    say(format_args!("Hosts {heading}:"));
    let mut hosts: Vec<_> = hosts.iter().collect();
    hosts.sort_by_key(|host| (host.problem.is_none(), Reverse(host.facts.pending)));
    for LeftHost { name, facts, problem } in hosts.iter().take(HOSTS_SHOWN) {
        let detail = match problem {
            Some(problem) => problem.clone(),
            None => format!("{} fetched, down to depth {}", facts.finished, facts.deepest),
        };
        say(format_args!("  {name}: {} pending; {detail}", counted(facts.pending, "URL")));
    }
    if hosts.len() > HOSTS_SHOWN {
        say(format_args!("  and {} more", hosts.len() - HOSTS_SHOWN));
    }
}
