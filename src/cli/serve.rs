//! `crawler serve`.

use std::net::SocketAddr;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use clap::Args;
use indicatif::HumanCount;
use tokio::net::TcpListener;

use super::run::{bind, build_runtime, raise_open_file_limit, start_live_server};
use super::run_args::{KeyArgs, SourceArgs};
use super::terminal::{self, inform};
use super::values::{Named, count, duration, rate};
use super::{Failure, signals};
use crate::catalog::{Catalog, Keys};
use crate::error::IoContext;
use crate::frontier::Location;
use crate::inspect::figures::{counted, percent};
use crate::inspect::flags_for;
use crate::serve::{self, Keeper, Login, TOKEN_VARIABLE};
use crate::{Dedup, Error, Settings, Stats};

const DEFAULT_API: &str = "127.0.0.1:7071";

/// Offer the frontier to other crawlers, through the URL Frontier API
#[derive(Args)]
#[command(
    after_help = "Examples:\n  crawler serve\n  crawler serve --state news --delay 5s --listen 127.0.0.1:9090\n  crawler serve --redis redis://db.internal --job news --state server"
)]
pub(super) struct ServeArgs {
    /// Where to take gRPC calls; beyond loopback, set a token for them in CRAWLER_API_TOKEN
    #[arg(long, value_name = "ADDRESS", default_value = DEFAULT_API)]
    api: String,
    /// Take calls from other machines without a token; whoever can reach the address can read and delete everything
    #[arg(long)]
    trusted_network: bool,
    /// The least time between two calls that get URLs from one queue, unless a client sets another
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = duration)]
    delay: Duration,
    /// Serve the live report, /stats.json and /metrics at this address, such as 127.0.0.1:9090
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<String>,
    /// Print a line whenever URLs are put, rejected, leased or deleted
    #[arg(short, long)]
    verbose: bool,
    #[command(flatten)]
    source: SourceArgs,

    /// Normalize URLs, or take them as they are [default: the frontier's, at first url]
    #[arg(long, value_parser = ["url", "raw"], help_heading = "Deduplication")]
    keys: Option<String>,
    /// With exact, no new URL is ever taken for a duplicate, as is always so in Redis [default: the frontier's, at first bloom]
    #[arg(long, value_name = "MODE", help_heading = "Deduplication")]
    dedup: Option<Named<Dedup>>,
    /// The most that the seen filter may take new URLs for duplicates [default: the frontier's, at first 1e-7]
    #[arg(long, value_name = "RATE", value_parser = rate, help_heading = "Deduplication")]
    error_rate: Option<f64>,
    /// The URLs that the filter is first sized for; it grows past that [default: the frontier's, at first 1000000]
    #[arg(long, value_name = "N", value_parser = count::<u64>, help_heading = "Deduplication")]
    capacity: Option<u64>,
    #[command(flatten, next_help_heading = "Deduplication")]
    rules: KeyArgs,
}

impl ServeArgs {
    fn settings(&self) -> Settings {
        Settings {
            delay: self.delay,
            keys: self.rules.rules(),
            dedup: self.dedup.as_ref().map(|dedup| dedup.0),
            error_rate: self.error_rate,
            capacity: self.capacity,
            ..self.source.settings()
        }
    }

    /// Stored requests can hold cookies, so other machines are not let in by accident.
    fn login_for(&self, address: SocketAddr) -> Result<Login, Failure> {
        let login = Login::from_environment().map_err(|error| Failure::Usage(error.to_string()))?;
        if login.has_token() || self.trusted_network || address.ip().to_canonical().is_loopback() {
            return Ok(login);
        }
        Err(Failure::Usage(format!(
            "whoever can reach {address} could read, change and delete every URL; set {TOKEN_VARIABLE} to a secret for \
             the server and its clients, or add --trusted-network for clients that cannot send one, such as StormCrawler"
        )))
    }
}

pub(super) fn run(args: &ServeArgs) -> Result<ExitCode, Failure> {
    let settings = args.settings();
    let location = Location::of(&settings)?;
    super::return_memory_promptly(false);
    raise_open_file_limit();
    let runtime = build_runtime().or_cannot("start threads for", &settings.state)?;
    let listener = runtime.block_on(bind(&args.api, "api", DEFAULT_API))?;
    let address = listener.local_addr().map_err(|error| Failure::Input(error.to_string()))?;
    let login = args.login_for(address)?;
    let is_stopping = Arc::new(AtomicBool::new(false));
    let catalog = open(args, &settings, is_stopping.clone())?;

    let listen = args.listen.as_deref().filter(|address| !address.is_empty());
    let live_server = runtime.block_on(start_live_server(listen, &location))?;
    if let Some(server) = &live_server {
        server.reporter().report_once(format!("Serving other crawlers at {address}."));
    }
    let result = runtime.block_on(serve_until_signal(catalog, listener, address, login, &is_stopping));
    if let Some(server) = live_server {
        runtime.block_on(server.finish("The server has stopped.".into()));
    }
    runtime.shutdown_background();

    let (stats, exit_code) = result?;
    print_summary(&stats, &location);
    Ok(exit_code.into())
}

fn open(args: &ServeArgs, settings: &Settings, is_stopping: Arc<AtomicBool>) -> Result<Catalog, Failure> {
    let mut catalog = Catalog::open_until(settings, is_stopping).map_err(|error| match error {
        Error::KeyRulesChanged(differences) => Failure::Input(format!(
            "the key rules differ from those that this frontier began with: {}; restore them, or choose another --state or --job",
            differences.join(", ")
        )),
        error => error.into(),
    })?;
    if let Some(keys) = &args.keys {
        catalog.choose_keys(if keys == "raw" { Keys::Raw } else { Keys::Url })?;
    }
    if catalog.is_paused()? {
        tracing::warn!("a client has made this frontier inactive, so it gives no URLs until one calls SetActive");
    }
    Ok(catalog)
}

/// Returns the last figures, and the exit code for the signal.
async fn serve_until_signal(
    catalog: Catalog,
    listener: TcpListener,
    address: SocketAddr,
    login: Login,
    is_stopping: &AtomicBool,
) -> Result<(Stats, u8), Failure> {
    let signal = signals::first()?;
    let (keeper, keep) = Keeper::new(catalog, name_for_others(address));
    let mut keeping = tokio::task::spawn_blocking(keep);
    inform(format_args!("The URL Frontier API is at {address}"));
    let (kept, exit_code) = tokio::select! {
        exit_code = signal => {
            is_stopping.store(true, Ordering::Relaxed);
            keeper.stop();
            (keeping.await, exit_code)
        }
        // The keeper ends by itself only with an error.
        kept = &mut keeping => (kept, 1),
        Err(error) = serve::serve(listener, keeper.clone(), login, terminal::set_level) => {
            return Err(Failure::Input(format!("cannot serve at {address}: {error}")));
        }
    };
    let stats = kept.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))?;
    Ok((stats, exit_code))
}

/// An address such as 0.0.0.0 would be the same for all of a job's servers.
fn name_for_others(address: SocketAddr) -> String {
    match sysinfo::System::host_name() {
        Ok(host) if address.ip().is_unspecified() => format!("{host}:{}", address.port()),
        _ => address.to_string(),
    }
}

fn print_summary(Stats { pages, links, .. }: &Stats, location: &Location) {
    inform(format_args!(
        "Stopped: {} pending, {} completed.",
        counted(pages.pending, "URL"),
        HumanCount(pages.fetched)
    ));
    if links.checked > 0 {
        let checked = counted(links.checked, "discovered URL");
        inform(format_args!("Hit rate: {} of {checked} were known already.", percent(links.hit_rate)));
    }
    inform(format_args!("For more, run `crawler stats{}`.", flags_for(location)));
}
