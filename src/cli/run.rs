//! `crawler run`, and the running of a crawl that `crawler resume` shares with it.

use std::cell::Cell;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::ArgMatches;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpListener;
use tokio::runtime::{self, Runtime};
use tokio::sync::oneshot;

use super::config::{Config, FlagValues, innermost};
use super::fresh::OldCrawl;
use super::last_run::{self, LastRun, ReadError};
use super::progress::ProgressLine;
use super::record_stream::RecordStream;
use super::run_args::{DEFAULT_STATE, RunArgs};
use super::seeds::{PipedSeeds, SeedReader};
use super::summary::{self, Commands};
use super::terminal::{inform, say};
use super::{Failure, input, left_out, seeds, signals};
use crate::crawl::Opened;
use crate::error::IoContext;
use crate::frontier::Location;
use crate::inspect::figures::shell_word;
use crate::inspect::flags_for;
use crate::inspect::server::LiveServer;
use crate::settings::Intake;
use crate::{Crawl, Error, FilterKind, Seed, Settings, Summary};

/// The exit code of a run that lacks pages because a host has stopped giving them.
const TURNED_AWAY: u8 = 3;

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
    /// Whether each record also goes to standard output.
    prints_records: bool,
    /// Whether the old crawl is to be moved aside.
    is_fresh: bool,
    /// The command that goes on from where this run ends.
    pub resume_command: String,
    /// What to warn of once the folder is open, and so the run is known to take place.
    pub warnings: Vec<String>,
    pub last_intake: Option<Intake>,
}

pub(super) fn run(args: RunArgs, config: &Config, matches: &ArgMatches) -> Result<ExitCode, Failure> {
    let last_run = match LastRun::read(args.state()) {
        _ if args.fresh => None,
        Ok(last_run) => Some(last_run),
        Err(ReadError::Newer) => return Err(Error::NewerFormat(last_run::path_in(args.state())).into()),
        // This run does not need the file, and writes a new one.
        Err(ReadError::Missing | ReadError::Damaged | ReadError::Unreadable(_)) => None,
    };
    let mut run = Run::new(args, config, matches)?;
    if let Some(last_run) = last_run {
        run.warnings = left_out::warnings_for_run(&last_run, &run.to_last_run(), &run.resume_command);
        run.last_intake = last_run.intake();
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
            prints_records: args.output.is_some(),
            is_fresh: args.fresh,
            resume_command: resume_command(args.state(), config, matches),
            warnings: Vec::new(),
            last_intake: None,
            settings: args.into_settings(config.hosts.clone()),
        })
    }

    /// What is stored of this run.
    pub fn to_last_run(&self) -> LastRun {
        LastRun::of(&self.given, &self.settings, &self.seeds)
    }

    /// Crawls, and prints the summary.
    pub fn start(self) -> Result<ExitCode, Failure> {
        let (settings, resume_command) = (self.settings.clone(), self.resume_command.clone());
        let Ran { result, signal, elapsed, input_and_output } = self.crawl()?;
        let was_turned_away = result.as_ref().is_ok_and(Summary::was_turned_away);
        match result {
            Ok(summary) => {
                let commands = Commands { resume: &resume_command, flags: &flags_for(&Location::of(&settings)?) };
                summary::print(&summary, &settings, elapsed, &commands);
            }
            Err(error @ Error::Redis { .. }) if signal.is_some() => say(format_args!("Stopped, and {error}")),
            Err(error) => return Err(error.into()),
        }
        input_and_output?;
        Ok(signal.unwrap_or(if was_turned_away { TURNED_AWAY } else { 0 }).into())
    }

    pub fn crawl(self) -> Result<Ran, Failure> {
        let this_run = self.to_last_run();
        let mut with_later_logins = self.to_last_run();
        let Self { settings, seeds, piped_seeds, listen, prints_records, is_fresh, warnings, last_intake, .. } = self;
        let location = Location::of(&settings)?;
        if settings.filter_kind == Some(FilterKind::Fixed) {
            super::allow_huge_pages();
        }
        super::return_memory_promptly(settings.builds_trees());
        raise_open_file_limit();
        let runtime = build_runtime().or_cannot("start threads for", &settings.state)?;
        let live_server = runtime.block_on(start_live_server(listen.as_deref(), &location))?;

        let old_crawl = if is_fresh { OldCrawl::move_aside(&settings, &seeds)? } else { None };
        let state = settings.state.clone();
        let mut progress_line = ProgressLine::new(&settings, live_server.as_ref().map(LiveServer::reporter));
        let mut crawl = Crawl::new(settings.clone())
            .after(last_intake)
            .seeds(seeds)
            .on_open(move |opened| {
                if let Some(old_crawl) = old_crawl {
                    old_crawl.leave_aside();
                }
                on_open(&opened, &state, &this_run, &warnings)
            })
            .on_progress(move |progress| progress_line.show(progress));
        let mut seed_reader = None;
        if let Some(PipedSeeds { seeds, reader }) = piped_seeds {
            let state = settings.state.clone();
            crawl = crawl.later_seeds(seeds, move |seeds| with_later_logins.add_logins(seeds, &state));
            seed_reader = Some(reader);
        }
        let (mut records, output_failure) = RecordStream::new();
        if prints_records {
            crawl = crawl.on_page(move |page, _| records.write(page));
        }

        let started = Instant::now();
        let (result, interruption) = runtime.block_on(run_until_interrupted(crawl, output_failure))?;
        let elapsed = started.elapsed();
        if let Some(server) = live_server {
            runtime.block_on(server.finish(match &result {
                Ok(summary) => format!("This run has ended ({}).", summary::ending_in_words(summary).to_lowercase()),
                Err(error) => format!("This run has ended: {error}."),
            }));
        }
        // A look-up that hangs must not hold up the exit.
        runtime.shutdown_background();

        let (signal, output) = match interruption {
            None => (None, Ok(())),
            Some(Interruption::Signal(exit_code)) => (Some(exit_code), Ok(())),
            Some(Interruption::Output(error)) => (None, Err(error.into())),
        };
        let input = seed_reader.map_or(Ok(()), SeedReader::result_so_far);
        Ok(Ran { result, signal, elapsed, input_and_output: input.and(output) })
    }
}

/// How a run has ended.
pub(super) struct Ran {
    pub result: Result<Summary, Error>,
    /// The exit code for the signal that has stopped it.
    pub signal: Option<u8>,
    pub elapsed: Duration,
    /// Whether piped seeds could be read, and records written.
    pub input_and_output: Result<(), Failure>,
}

/// Why a run was told to stop.
enum Interruption {
    /// With the exit code for it.
    Signal(u8),
    /// Standard output takes no more records.
    Output(io::Error),
}

async fn run_until_interrupted(
    crawl: Crawl,
    mut output_failure: oneshot::Receiver<io::Error>,
) -> Result<(Result<Summary, Error>, Option<Interruption>), Failure> {
    let signal = signals::first()?;
    let interruption = Cell::new(None);
    let stop = async {
        tokio::select! {
            exit_code = signal => {
                interruption.set(Some(Interruption::Signal(exit_code)));
                inform("stopping when the requests in flight have ended; a second signal stops at once");
            }
            Ok(error) = &mut output_failure => interruption.set(Some(Interruption::Output(error))),
        }
    };
    let result = crawl.run(stop).await;
    let last_write = output_failure.try_recv().ok().map(Interruption::Output);
    Ok((result, interruption.take().or(last_write)))
}

fn read_seeds(args: &RunArgs) -> Result<(Vec<Seed>, Option<PipedSeeds>), Failure> {
    let mut all_seeds = Vec::new();
    for url in &args.urls {
        // The URLs are parsed here because clap would quote one in its error, password and all.
        let invalid = |problem| Failure::Usage(format!("invalid URL `{}`: {problem}", input::shown(url)));
        all_seeds.push(url.parse::<Seed>().map_err(invalid)?);
    }
    for path in args.seeds.iter().filter(|path| !seeds::is_pipe(path)) {
        all_seeds.append(&mut seeds::read(path, args.seeds_column.as_deref())?);
    }
    let mut piped_seeds = None;
    if args.seeds.iter().any(|path| seeds::is_pipe(path)) {
        piped_seeds = PipedSeeds::start(args.seeds_column.clone(), &mut all_seeds)?;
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
            input::shown(seed),
            state.display()
        );
    }
    summary::print_asked_again(&opened.asked_again);
    this_run.write(state)
}

/// Takes as many open files as the system allows. If that fails, the crawl makes do with the limit that it has.
pub(super) fn raise_open_file_limit() {
    let limit = getrlimit(Resource::Nofile);
    _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
}

pub(super) fn build_runtime() -> io::Result<Runtime> {
    let has_one_core = std::thread::available_parallelism().is_ok_and(|cores| cores.get() == 1);
    let mut builder =
        if has_one_core { runtime::Builder::new_current_thread() } else { runtime::Builder::new_multi_thread() };
    builder.enable_all().build()
}

/// Starts the live report if it has an `address`, and says where it is.
pub(super) async fn start_live_server(
    address: Option<&str>,
    location: &Location,
) -> Result<Option<LiveServer>, Failure> {
    let Some(address) = address else { return Ok(None) };
    let listener = bind(address, "listen", "127.0.0.1:9090").await?;
    if let Ok(address) = listener.local_addr() {
        inform(format_args!("The live report is at http://{address}/"));
    }
    Ok(Some(LiveServer::start(listener, location.clone())))
}

/// Opens the port at `address`, which is the value of `flag` and should look like `example`.
pub(super) async fn bind(address: &str, flag: &'static str, example: &str) -> Result<TcpListener, Failure> {
    TcpListener::bind(address).await.map_err(|error| match error.kind() {
        ErrorKind::InvalidInput => {
            Error::setting(flag, format!("write an address and a port, such as {example}")).into()
        }
        _ => Failure::Input(format!("cannot listen at {address}: {error}; choose another address with --{flag}")),
    })
}
