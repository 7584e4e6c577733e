//! The command line: flags, settings, progress, printing and exit codes.

mod config;
mod filter;
mod input;
mod key_stream;
mod plan;
mod progress;
mod run;
mod run_args;
mod seeds;
mod signals;
mod stats;
mod terminal;
mod values;

use std::io;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::Error;

/// A web crawler that never fetches a URL twice, never loses its place, and shows what its deduplication did
#[derive(Parser)]
#[command(version, max_term_width = 110, args_override_self = true)]
#[command(after_help = "Examples:\n  crawler run https://books.toscrape.com/ --max-pages 50\n  crawler stats")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Run(Box<run_args::RunArgs>),
    Stats(stats::StatsArgs),
    #[command(subcommand)]
    Filter(filter::FilterCommand),
    Dedup(filter::DedupArgs),
}

/// Why a command ends early.
#[derive(Debug, thiserror::Error)]
enum Failure {
    /// The command was given wrongly: exit code 2.
    #[error("{0}")]
    Usage(String),
    #[error("{0}")]
    Input(String),
    #[error(transparent)]
    Library(#[from] Error),
    #[error("cannot write to standard output: {0}")]
    Output(#[from] io::Error),
}

/// Runs the command in the process's arguments.
pub fn main() -> ExitCode {
    terminal::show_warnings();
    match execute() {
        Ok(code) => code,
        Err(Failure::Output(error)) if error.kind() == io::ErrorKind::BrokenPipe => ExitCode::SUCCESS,
        Err(failure) => {
            terminal::say(format_args!("error: {failure}"));
            ExitCode::from(if matches!(failure, Failure::Usage(_)) { 2 } else { 1 })
        }
    }
}

fn execute() -> Result<ExitCode, Failure> {
    let config = config::Config::for_command(&Cli::command().get_matches())?;
    let matches = config.apply(Cli::command()).get_matches();
    let result = match Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit()).command {
        Command::Run(args) => run::run(*args),
        Command::Stats(args) => stats::run(&args),
        Command::Filter(command) => filter::run(command),
        Command::Dedup(args) => filter::dedup(args),
    };
    result.map_err(|failure| match failure {
        Failure::Library(Error::Setting { name, problem }) => Failure::Usage(config.blame(&matches, name, &problem)),
        Failure::Library(error @ Error::NoSeeds) => Failure::Usage(error.to_string()),
        failure => failure,
    })
}
