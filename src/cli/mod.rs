//! The command line: flags, settings, progress, printing and exit codes.

mod any_filter;
mod check;
mod config;
mod filter;
mod fresh;
mod input;
mod inspect;
mod key_reader;
mod key_stream;
mod last_run;
mod left_out;
mod plan;
mod progress;
mod record_stream;
mod resume;
mod run;
mod run_args;
mod seeds;
#[cfg(feature = "serve")]
mod serve;
mod settings_file;
mod signals;
mod spellings;
mod stats;
mod summary;
mod table;
mod terminal;
mod values;

use std::ffi::c_long;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::Error;

/// A web crawler that never fetches a URL twice, never loses its place, and shows what its deduplication did
#[derive(Parser)]
#[command(version, max_term_width = 110, args_override_self = true)]
#[command(
    after_help = "Examples:\n  crawler run https://books.toscrape.com/ --max-pages 50\n  crawler resume\n  crawler stats"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print no progress and no summary, only warnings and errors
    #[arg(short, long, global = true)]
    quiet: bool,
}

#[derive(Subcommand)]
enum Command {
    Run(Box<run_args::RunArgs>),
    Resume(Box<resume::ResumeArgs>),
    Check(Box<check::CheckArgs>),
    #[cfg(feature = "serve")]
    Serve(Box<serve::ServeArgs>),
    Stats(stats::StatsArgs),
    Explain(inspect::ExplainArgs),
    Export(inspect::ExportArgs),
    Report(inspect::ReportArgs),
    #[command(subcommand)]
    Filter(filter::FilterCommand),
    Dedup(filter::DedupArgs),
    /// Print a script that completes crawler's commands and flags
    #[command(
        after_help = "Examples:\n  source <(crawler completions bash)\n  crawler completions fish > ~/.config/fish/completions/crawler.fish"
    )]
    Completions {
        /// The shell that it is for
        shell: clap_complete::Shell,
    },
}

/// Why a command ends early.
#[derive(Debug, thiserror::Error)]
enum Failure {
    /// The command was given wrongly: exit code 2.
    #[error("{0}")]
    Usage(String),
    /// Something that the command was given cannot be used: exit code 1, as for the variants below.
    #[error("{0}")]
    Input(String),
    #[error(transparent)]
    Library(#[from] Error),
    #[error("cannot write to standard output: {0}")]
    Output(#[from] io::Error),
}

/// Runs the command in the process's arguments.
pub fn main() -> ExitCode {
    match execute() {
        Ok(code) => code,
        Err(Failure::Output(error)) if error.kind() == io::ErrorKind::BrokenPipe => ExitCode::SUCCESS,
        Err(failure) => {
            terminal::say(format_args!("error: {failure}"));
            match failure {
                Failure::Usage(_) | Failure::Library(Error::NoSeeds | Error::Browser(_)) => ExitCode::from(2),
                _ => ExitCode::FAILURE,
            }
        }
    }
}

fn execute() -> Result<ExitCode, Failure> {
    // The arguments are parsed twice: to find the settings file, and then with its values as the defaults.
    let typed = Cli::command().try_get_matches().unwrap_or_else(|error| spellings::advise(error).exit());
    let is_verbose = matches!(config::innermost(&typed).try_get_one("verbose"), Ok(Some(true)));
    terminal::set_up(typed.get_flag("quiet"), is_verbose);
    let config = settings_file::read_for_command(&typed)?;
    let matches = config.apply(Cli::command()).get_matches();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let result = match cli.command {
        Command::Run(args) => run::run(*args, &config, &matches),
        Command::Resume(args) => resume::run(&args, &config),
        Command::Check(args) => check::run(*args, &config, &matches),
        #[cfg(feature = "serve")]
        Command::Serve(args) => serve::run(&args),
        Command::Stats(args) => stats::run(args),
        Command::Explain(args) => inspect::explain(&args),
        Command::Export(args) => inspect::export(args),
        Command::Report(args) => inspect::report(args),
        Command::Completions { shell } => completions(shell),
        Command::Filter(command) => filter::run(command),
        Command::Dedup(args) => filter::dedup(args),
    };
    result.map_err(|failure| config.locate_error(&matches, failure))
}

/// Turns huge pages back on. The allocator turns them off for the whole process, which saves a crawl memory but
/// slows a fixed filter down.
fn allow_huge_pages() {
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::disable_transparent_huge_pages(false);
}

/// Has the allocator return freed memory soon, and a large block at once. Otherwise a few large pages would double a
/// crawl's peak. Returning more costs time in page faults. A user's `MIMALLOC_PURGE_DELAY` still decides.
fn return_memory_promptly(builds_trees: bool) {
    const DELAY_MILLISECONDS: c_long = 10;
    /// It looks for memory to return only after so many of its slower allocations.
    const ALLOCATIONS_BETWEEN_LOOKS: c_long = 2500;
    // Trees leave more memory unused, and beside their work the page faults matter less.
    let large_block_kib = if builds_trees { 512 } else { 2048 };
    if std::env::var_os("MIMALLOC_PURGE_DELAY").is_none() {
        mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, DELAY_MILLISECONDS);
        mimalloc::option_set(mimalloc::sys::mi_option_generic_collect, ALLOCATIONS_BETWEEN_LOOKS);
        mimalloc::option_set(mimalloc::sys::mi_option_arena_purge_immediate_size, large_block_kib);
    }
}

fn completions(shell: clap_complete::Shell) -> Result<ExitCode, Failure> {
    // The generator panics if it cannot write, as on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "crawler", &mut script);
    io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}

#[test]
fn every_command_has_examples_that_parse() {
    fn check(command: &clap::Command) {
        let help = command.get_after_help().unwrap_or_else(|| panic!("{command} has no examples")).to_string();
        for example in help.lines().filter_map(|line| line.trim().strip_prefix("crawler ")) {
            let words = example
                .split(' ')
                .take_while(|word| !["|", "<", ">"].contains(word))
                .map(|word| word.trim_matches('\''));
            Cli::command().try_get_matches_from(["crawler"].into_iter().chain(words)).unwrap();
        }
        command.get_subcommands().for_each(check);
    }
    check(&Cli::command());
}
