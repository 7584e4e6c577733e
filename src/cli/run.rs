//! `crawler run`.

use std::cell::Cell;
use std::io::ErrorKind;
use std::net::TcpListener;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime;

use super::progress::ProgressLine;
use super::run_args::RunArgs;
use super::terminal::say;
use super::{Failure, seeds, signals, stats};
use crate::error::IoContext;
use crate::frontier::LeftHost;
use crate::inspect::figures::counted;
use crate::inspect::{Source, server};
use crate::output::PAGES_FILE;
use crate::{Crawl, End, Error, FilterKind, Seed, Settings, Stats, Summary};

/// The summary names this many hosts of each kind.
const HOSTS_SHOWN: usize = 5;

pub(super) fn run(args: RunArgs) -> Result<ExitCode, Failure> {
    let mut all_seeds = Vec::new();
    for url in &args.urls {
        // clap would quote the argument in its error, password and all.
        let invalid = |problem| Failure::Usage(format!("invalid URL `{}`: {problem}", seeds::shown(url)));
        all_seeds.push(url.parse::<Seed>().map_err(invalid)?);
    }
    for path in &args.seeds {
        all_seeds.append(&mut seeds::read(path, args.seeds_column.as_deref())?);
    }
    let listener = args.listen.as_deref().map(bind).transpose()?;
    let settings = args.into_settings();
    if settings.filter_kind == Some(FilterKind::Fixed) {
        super::allow_huge_pages();
    }
    let limit = getrlimit(Resource::Nofile);
    _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });

    let has_one_core = std::thread::available_parallelism().is_ok_and(|cores| cores.get() == 1);
    let mut builder =
        if has_one_core { runtime::Builder::new_current_thread() } else { runtime::Builder::new_multi_thread() };
    let runtime = builder.enable_all().build().or_cannot("start threads for", &settings.state)?;
    let (started, code) = (Instant::now(), Cell::new(0));
    let mut line = ProgressLine::new(&settings);
    let crawl = Crawl::new(settings.clone()).seeds(all_seeds).on_progress(move |progress| line.show(progress));
    let summary = runtime.block_on(async {
        let signal = signals::first()?;
        if let Some(listener) = listener {
            let listener =
                tokio::net::TcpListener::from_std(listener).map_err(|error| Error::setting("listen", error))?;
            tokio::spawn(server::serve(listener, Source::of(&settings)?));
        }
        let stop = async {
            code.set(signal.await);
            say("stopping when the requests in flight have ended; a second signal stops at once");
        };
        crawl.run(stop).await
    });
    // A look-up that hangs must not hold up the exit.
    runtime.shutdown_background();
    match summary {
        Err(away @ Error::Redis { .. }) if code.get() != 0 => say(format_args!("Stopped, and {away}")),
        summary => summarize(&summary?, &settings, started.elapsed()),
    }
    Ok(ExitCode::from(code.get()))
}

fn bind(address: &str) -> Result<TcpListener, Failure> {
    let bound = TcpListener::bind(address).and_then(|listener| {
        listener.set_nonblocking(true)?;
        say(format_args!("The live report is at http://{}/", listener.local_addr()?));
        Ok(listener)
    });
    bound.map_err(|error| match error.kind() {
        ErrorKind::InvalidInput => {
            Error::setting("listen", "write an address and a port, such as 127.0.0.1:9090").into()
        }
        _ => Failure::Input(format!("cannot listen at {address}: {error}; choose another address with --listen")),
    })
}

fn summarize(summary: &Summary, settings: &Settings, elapsed: Duration) {
    let (pending, left) = (summary.stats.pages.pending, &summary.leftovers);
    let how = match summary.end {
        End::Drained if pending == 0 => "Done",
        End::Drained => "Ended with URLs pending",
        End::MaxPages => "Reached --max-pages",
        End::MaxTime => "Reached --max-time",
        End::Stopped => "Stopped",
    };
    let pages = counted(summary.pages_this_run, "page");
    say(format_args!(
        "{how}: {pages} in {:.1}s. Records are in {}",
        elapsed.as_secs_f64(),
        settings.state.join(PAGES_FILE).display()
    ));
    stats::lines(&summary.stats).iter().for_each(say);
    list(&left.parked, "that are down, and were parked; their URLs stay pending for the next run");
    list(&left.over_budget, "at --max-pages-per-host; their URLs stay pending until it is raised");
    list(&left.endless, "that may be endless; limit them with --exclude, --max-depth or --max-pages-per-host");
    let listed: u64 = left.parked.iter().chain(&left.over_budget).map(|host| host.facts.pending).sum();
    if summary.end == End::Drained && settings.job.is_some() && pending > listed {
        say(
            "Other workers have parked hosts, for being down or at their budget; `crawler stats --by-host --sort pending` lists them.",
        );
    }
    advise_retry(&summary.stats);
    if summary.end != End::Drained {
        say("To resume, run the same command again.");
    } else if summary.pages_this_run == 0 && pending == 0 {
        let place = if settings.job.is_some() { "a new --job and --state" } else { "a new folder with --state" };
        say(format_args!("This crawl was already complete. To crawl afresh, choose {place}."));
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

fn list(hosts: &[LeftHost], what: &str) {
    if hosts.is_empty() {
        return;
    }
    say(format_args!("Hosts {what}:"));
    let mut hosts: Vec<_> = hosts.iter().collect();
    hosts.sort_by_key(|host| (host.problem.is_none(), std::cmp::Reverse(host.facts.pending)));
    for LeftHost { name, facts, problem } in hosts.iter().take(HOSTS_SHOWN) {
        let detail =
            problem.clone().unwrap_or_else(|| format!("{} fetched, down to depth {}", facts.finished, facts.deepest));
        say(format_args!("  {name}: {} pending; {detail}", counted(facts.pending, "URL")));
    }
    if hosts.len() > HOSTS_SHOWN {
        say(format_args!("  and {} more", hosts.len() - HOSTS_SHOWN));
    }
}
