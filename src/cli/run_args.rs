//! The flags of `crawler run` and `crawler resume`. Each is also a key of the settings file.

use std::collections::BTreeMap;
use std::error::Error as _;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Arg, ArgAction, Args, Command};

use super::values::{Named, count, duration, rate, refresh, size};
use crate::frontier::Location;
use crate::settings::USER_AGENT;
use crate::{Dedup, Error, FilterKind, HostSettings, KeyRules, Learn, Merge, Refresh, Render, Scope, Secret, Settings};

const EXAMPLES: &str = "\
Examples:
  crawler run https://books.toscrape.com/ --max-pages 50
  crawler run --seeds seeds.txt --state news --scope domain --warc
  crawler run localhost:8000 --delay 0s --per-host 16 --extract 'heading=h1'
  crawler run --seeds seeds.txt --redis redis://db.internal --job news --state worker

To go on with the same settings, use `crawler resume`, or run the same command again.";

pub(super) const DEFAULT_STATE: &str = "crawl";

/// Where a crawl and its settings are.
#[derive(Args)]
pub(super) struct StateArgs {
    /// The folder that holds the crawl
    #[arg(long, value_name = "DIR", default_value = DEFAULT_STATE)]
    pub state: PathBuf,
    /// Read settings from this file [default: ./config.toml, if there is one]
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
}

/// Where a crawl is, for the commands that read its figures.
#[derive(Args)]
pub(super) struct SourceArgs {
    #[command(flatten)]
    pub place: StateArgs,
    #[command(flatten)]
    job: JobArgs,
}

impl SourceArgs {
    /// The defaults, but for where the crawl is.
    pub fn settings(&self) -> Settings {
        let mut settings = Settings { state: self.place.state.clone(), ..Settings::default() };
        self.job.apply_to(&mut settings);
        settings
    }

    pub fn location(&self) -> Result<Location, Error> {
        Location::of(&self.settings())
    }
}

/// Where a crawl is that several workers share.
#[derive(Args)]
struct JobArgs {
    /// The Redis server or cluster that holds the crawl, as redis://HOST or rediss://HOST
    #[arg(long, value_name = "URL", hide_default_value = true, help_heading = "Several machines")]
    redis: Option<String>,
    /// The crawl's name in Redis
    #[arg(long, value_name = "NAME", help_heading = "Several machines")]
    job: Option<String>,
    /// For rediss://, trust the certificate authorities in this PEM file
    #[arg(long, value_name = "FILE", help_heading = "Several machines")]
    redis_ca_cert: Option<PathBuf>,
}

impl JobArgs {
    fn apply_to(&self, settings: &mut Settings) {
        settings.redis_ca_cert = self.redis_ca_cert.clone();
        // `--redis ''` turns off the job that the settings file names.
        if self.redis.as_deref() != Some("") {
            settings.redis = self.redis.as_deref().map(Secret::from);
            settings.job = self.job.clone();
        }
    }
}

/// What makes two URLs the same page.
#[derive(Args)]
pub(super) struct KeyArgs {
    /// Also leave these query parameters out of a URL's key; a final * matches any ending
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    drop_params: Vec<String>,
    /// Replace the built-in list of tracking and session parameters, which are left out too
    #[arg(long, value_name = "NAMES", value_delimiter = ',', default_values = KeyRules::default().drop_params, hide_default_value = true)]
    tracking_params: Vec<String>,
    /// Take URLs that differ only in these ways for one page, which on some sites they are not
    #[arg(long, value_name = "RULES", value_delimiter = ',')]
    merge: Vec<Named<Merge>>,
}

impl KeyArgs {
    pub fn rules(&self) -> KeyRules {
        let names = self.tracking_params.iter().chain(&self.drop_params).map(|name| name.trim().to_owned());
        KeyRules {
            drop_params: names.filter(|name| !name.is_empty()).collect(),
            merge: self.merge.iter().map(|rule| rule.0).collect(),
        }
    }
}

/// Lets a switch take a value: `--name` turns it on, and `--name=false` turns off what the settings file turned on.
fn allow_false(flag: Arg) -> Arg {
    if !matches!(flag.get_action(), ArgAction::SetTrue) || ["fresh", "verbose"].contains(&flag.get_id().as_str()) {
        return flag;
    }
    flag.action(ArgAction::Set)
        .num_args(0..=1)
        .require_equals(true)
        .value_name("BOOL")
        .default_value("false")
        .default_missing_value("true")
        .hide_default_value(true)
        .hide_possible_values(true)
}

/// The flags of `crawler run` that are settings. The others hold for one command.
pub(super) fn run_flags() -> Vec<Arg> {
    let run = RunArgs::augment_args(Command::new("run"));
    let is_setting = |name| !matches!(name, "config" | "fresh" | "output" | "verbose");
    run.get_arguments().filter(|flag| flag.get_long().is_some_and(is_setting)).cloned().collect()
}

/// Checks that `value` could be typed after `flag`. The error does not quote the value, which may be a password.
pub(super) fn check_value(flag: &Arg, value: &OsStr) -> Result<(), String> {
    let mut argument = OsString::from(format!("--{}=", flag.get_long().unwrap_or_default()));
    argument.push(value);
    let trial = Command::new("").no_binary_name(true).arg(flag.clone());
    let Err(error) = trial.try_get_matches_from([argument]) else { return Ok(()) };

    if let Some(cause) = error.source() {
        return Err(cause.to_string());
    }
    let choices: Vec<String> = flag.get_possible_values().iter().map(|choice| choice.get_name().to_owned()).collect();
    if choices.is_empty() {
        return Err("it may not be empty".into());
    }
    Err(format!("write one of: {}", choices.join(", ")))
}

fn standard_output(text: &str) -> Result<(), &'static str> {
    if text == "-" {
        return Ok(());
    }
    Err("records are kept in pages.jsonl, in the folder that --state names; for a copy, write `--output - > FILE`")
}

/// Start a crawl, or go on with one under the settings given now
#[derive(Args)]
#[command(after_help = EXAMPLES, mut_args = allow_false)]
pub(super) struct RunArgs {
    /// Where to start
    #[arg(value_name = "URL")]
    pub urls: Vec<String>,
    /// A file of URLs, one a line, or a .csv or .tsv table; - is standard input
    #[arg(long, value_name = "FILE")]
    pub seeds: Vec<PathBuf>,
    /// The table's column that holds the seeds, by heading or by number from 1
    #[arg(long, value_name = "COLUMN")]
    pub seeds_column: Option<String>,
    #[command(flatten)]
    place: StateArgs,
    /// Start again, and move the folder's old crawl aside, to DIR.old-1
    #[arg(long)]
    pub fresh: bool,

    /// The most requests in flight
    #[arg(long, value_name = "N", default_value = "256", value_parser = count::<u32>, help_heading = "Pace")]
    concurrency: u32,
    /// The most requests in flight to one host
    #[arg(long, value_name = "N", default_value = "2", value_parser = count::<u32>, help_heading = "Pace")]
    per_host: u32,
    /// The least time between the starts of two requests to one host
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = duration, help_heading = "Pace")]
    delay: Duration,
    /// The least time between the starts of two requests to one IP address [default: a tenth of --delay]
    #[arg(long, value_name = "TIME", value_parser = duration, help_heading = "Pace")]
    address_delay: Option<Duration>,
    /// Disregard robots.txt and nofollow, for a site of your own
    #[arg(long, help_heading = "Pace")]
    ignore_robots: bool,

    /// How far from its seeds the crawl may go
    #[arg(long, default_value = "host", help_heading = "Reach")]
    scope: Named<Scope>,
    /// Follow only links that match one of these regular expressions
    #[arg(long, value_name = "REGEX", help_heading = "Reach")]
    include: Vec<String>,
    /// Fetch no URL that matches one of these regular expressions
    #[arg(long, value_name = "REGEX", help_heading = "Reach")]
    exclude: Vec<String>,
    /// Follow only links in elements that match this selector
    #[arg(long, value_name = "CSS", help_heading = "Reach")]
    link_selector: Option<String>,
    /// Leave out links with rel=nofollow, which often guard log-out and add-to-cart
    #[arg(long, help_heading = "Reach")]
    obey_nofollow: bool,
    /// With a login, also follow the links that may end it or act on the site: log-out, data-method and rel=nofollow
    #[arg(long, help_heading = "Reach")]
    follow_actions: bool,
    /// The most links between a seed and a page
    #[arg(long, value_name = "N", value_parser = count::<u32>, help_heading = "Reach")]
    max_depth: Option<u32>,
    /// End this run after so many pages
    #[arg(long, value_name = "N", value_parser = count::<u64>, help_heading = "Reach")]
    max_pages: Option<u64>,
    /// End this run after so long
    #[arg(long, value_name = "TIME", value_parser = duration, help_heading = "Reach")]
    max_time: Option<Duration>,
    /// The most pages from one host, over all runs; the rest stay pending
    #[arg(long, value_name = "N", value_parser = count::<u64>, help_heading = "Reach")]
    max_pages_per_host: Option<u64>,
    /// Also read sitemaps, from robots.txt and /sitemap.xml
    #[arg(long, help_heading = "Reach")]
    sitemaps: bool,
    /// Also fetch images, scripts, style sheets, fonts and media, wherever they lie
    #[arg(long, help_heading = "Reach")]
    assets: bool,
    /// Let hosts other than the seeds' have loopback, private or link-local addresses
    #[arg(long, help_heading = "Reach")]
    allow_private: bool,

    /// Run pages' scripts in a browser; auto finds out which pages need that
    #[arg(long, value_name = "MODE", default_value = "off", help_heading = "JavaScript")]
    render: Named<Render>,
    /// The Chromium or Chrome that does so, by name or path [default: the first on PATH]
    #[arg(long, value_name = "PROGRAM", help_heading = "JavaScript")]
    browser: Option<String>,
    /// Run it without its sandbox, where that cannot start; only for sites that you trust
    #[arg(long, help_heading = "JavaScript")]
    no_browser_sandbox: bool,

    /// Fetch the URLs that match one of these regular expressions before their host's others
    #[arg(long, value_name = "REGEX", help_heading = "Order")]
    prefer: Vec<String>,
    /// Fetch the URLs that match one of these regular expressions after their host's others, even if preferred
    #[arg(long, value_name = "REGEX", help_heading = "Order")]
    defer: Vec<String>,

    /// Also fetch again the pages that are older than this; with auto, each at the pace at which it changes
    #[arg(long, value_name = "AGE|auto|off", default_value = "off", value_parser = refresh, help_heading = "Refreshing")]
    refresh: Refresh,
    /// The shortest interval of --refresh auto
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = duration, help_heading = "Refreshing")]
    refresh_min: Duration,
    /// The longest interval of --refresh auto
    #[arg(long, value_name = "TIME", default_value = "30d", value_parser = duration, help_heading = "Refreshing")]
    refresh_max: Duration,
    /// Stay running, and fetch each page again whenever it is due
    #[arg(long, help_heading = "Refreshing")]
    continuous: bool,

    /// The time allowed for a whole response
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = duration, help_heading = "Requests")]
    timeout: Duration,
    /// How often to try again after a timeout, a reset, 408, 429 or 5xx
    #[arg(long, value_name = "N", default_value = "2", value_parser = count::<u32>, help_heading = "Requests")]
    retries: u32,
    /// How long to wait for hosts that have stopped answering, when they are all that is left
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = duration, help_heading = "Requests")]
    patience: Duration,
    /// Queue the failures of earlier runs again, and the pages that got 401 or 403 or were rendered in part
    #[arg(long, help_heading = "Requests")]
    retry_failed: bool,
    /// The most bytes of a body to receive, and to decompress
    #[arg(long, value_name = "SIZE", default_value = "16MiB", value_parser = size, help_heading = "Requests")]
    max_body: u64,
    /// The User-Agent header; its first word selects the rules in robots.txt
    #[arg(long, value_name = "TEXT", default_value = USER_AGENT, help_heading = "Requests")]
    user_agent: String,
    /// A header for the seeds' hosts only; it is never stored or shown
    #[arg(long, value_name = "NAME: VALUE", hide_default_value = true, help_heading = "Requests")]
    header: Vec<String>,
    /// A cookies.txt from a browser or curl, for the seeds' sites only; its cookies are never stored or shown
    #[arg(long, value_name = "FILE", hide_default_value = true, help_heading = "Requests")]
    cookies: Option<PathBuf>,
    /// Send all requests through this http, https or socks5 proxy
    #[arg(long, value_name = "URL", hide_default_value = true, help_heading = "Requests")]
    proxy: Option<String>,
    /// Also trust the certificate authorities, or a server's own certificate, in this PEM file
    #[arg(long, value_name = "FILE", help_heading = "Requests")]
    ca_cert: Vec<PathBuf>,
    /// Take any certificate, for a server whose chain is broken; others can then read and change the traffic
    #[arg(long, help_heading = "Requests")]
    insecure: bool,

    /// With -, also print each record on standard output as it comes
    #[arg(short, long, value_name = "-", value_parser = standard_output, help_heading = "Output")]
    pub output: Option<()>,
    /// Print a line for each request: its status, the time until that came, and its URL
    #[arg(short, long, help_heading = "Output")]
    verbose: bool,
    /// Add a field to each record: NAME=CSS for text, NAME=CSS@attribute, NAME[]=CSS for every match, NAME.COLUMN=CSS within each
    #[arg(long, value_name = "NAME=CSS", help_heading = "Output")]
    extract: Vec<String>,
    /// Add each page's main content to its record, as Markdown
    #[arg(long, help_heading = "Output")]
    text: bool,
    /// As --text, without images and the targets of links
    #[arg(long, help_heading = "Output")]
    plain_text: bool,
    /// Keep the link graph, for `export links`, and so that `export broken` has every page that links to a URL
    #[arg(long, help_heading = "Output")]
    links: bool,
    /// Serve the live report, /stats.json and /metrics at this address, such as 127.0.0.1:9090
    #[arg(long, value_name = "ADDRESS", help_heading = "Output")]
    pub listen: Option<String>,
    /// Keep requests and responses in WARC files, in the state folder
    #[arg(long, help_heading = "Output")]
    warc: bool,
    /// The size at which the next WARC file is begun
    #[arg(long, value_name = "SIZE", default_value = "1GiB", value_parser = size, help_heading = "Output")]
    warc_size: u64,

    /// The most that the seen filter may take new URLs for duplicates [default: the crawl's, at first 1e-7]
    #[arg(long, value_name = "RATE", value_parser = rate, help_heading = "Deduplication")]
    error_rate: Option<f64>,
    /// The URLs that the filter is first sized for; it grows past that [default: the crawl's, at first 1000000]
    #[arg(long, value_name = "N", value_parser = count::<u64>, help_heading = "Deduplication")]
    capacity: Option<u64>,
    /// Use a filter that is smaller and faster, and stops the crawl when it is full [default: the crawl's]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", hide_possible_values = true, help_heading = "Deduplication")]
    fixed: Option<bool>,
    /// With exact, a set on disk confirms each duplicate, and no URL is lost [default: the crawl's, at first bloom]
    #[arg(long, value_name = "MODE", help_heading = "Deduplication")]
    dedup: Option<Named<Dedup>>,
    /// Skip the domains and URLs in this text file or filter file
    #[arg(long, value_name = "FILE", help_heading = "Deduplication")]
    blocklist: Option<PathBuf>,
    /// The most time between snapshots, which shorten a resume
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = duration, help_heading = "Deduplication")]
    snapshot_every: Duration,
    /// What to do with URLs that are learned to repeat a page: send them to the back, set them aside, or nothing
    #[arg(long, value_name = "MODE", default_value = "order", help_heading = "Deduplication")]
    learn: Named<Learn>,
    /// Tell pages apart only by the elements that match this selector, and keep only those for --text
    #[arg(long, value_name = "CSS", help_heading = "Deduplication")]
    content: Option<String>,
    /// Apply changed --drop-params, --tracking-params or --merge to a crawl that has begun, and merge what is pending
    #[arg(long, help_heading = "Deduplication")]
    rekey: bool,
    #[command(flatten, next_help_heading = "Deduplication")]
    keys: KeyArgs,

    #[command(flatten)]
    job: JobArgs,
    /// How long a worker keeps its hosts after it was last heard from
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = duration, help_heading = "Several machines")]
    lease: Duration,
}

impl RunArgs {
    pub fn state(&self) -> &Path {
        &self.place.state
    }

    /// `hosts` are the host tables, which have no flag.
    pub fn into_settings(self, hosts: BTreeMap<String, HostSettings>) -> Settings {
        let mut settings = Settings {
            state: self.place.state,
            concurrency: self.concurrency,
            per_host: self.per_host,
            delay: self.delay,
            address_delay: self.address_delay,
            hosts,
            timeout: self.timeout,
            retries: self.retries,
            patience: self.patience,
            retry_failed: self.retry_failed,
            user_agent: self.user_agent,
            headers: self.header.into_iter().map(Secret::from).collect(),
            cookies: self.cookies,
            proxy: self.proxy.filter(|url| !url.is_empty()).map(Secret::from),
            ca_certs: self.ca_cert,
            insecure: self.insecure,
            max_body: self.max_body,
            error_rate: self.error_rate,
            capacity: self.capacity,
            filter_kind: self.fixed.map(|fixed| if fixed { FilterKind::Fixed } else { FilterKind::Scalable }),
            dedup: self.dedup.map(|dedup| dedup.0),
            blocklist: self.blocklist,
            snapshot_every: self.snapshot_every,
            keys: self.keys.rules(),
            rekey: self.rekey,
            learn: self.learn.0,
            content: self.content.filter(|selector| !selector.is_empty()),
            text: self.text,
            plain_text: self.plain_text,
            refresh: self.refresh,
            refresh_min: self.refresh_min,
            refresh_max: self.refresh_max,
            continuous: self.continuous,
            scope: self.scope.0,
            include: self.include,
            exclude: self.exclude,
            prefer: self.prefer,
            defer: self.defer,
            max_depth: self.max_depth,
            max_pages: self.max_pages,
            max_time: self.max_time,
            max_pages_per_host: self.max_pages_per_host,
            ignore_robots: self.ignore_robots,
            obey_nofollow: self.obey_nofollow,
            follow_actions: self.follow_actions,
            allow_private: self.allow_private,
            sitemaps: self.sitemaps,
            assets: self.assets,
            render: self.render.0,
            browser: self.browser.filter(|name| !name.is_empty()),
            no_browser_sandbox: self.no_browser_sandbox,
            warc: self.warc,
            warc_size: self.warc_size,
            links: self.links,
            link_selector: self.link_selector,
            extract: self.extract,
            lease: self.lease,
            ..Settings::default()
        };
        self.job.apply_to(&mut settings);
        settings
    }
}
