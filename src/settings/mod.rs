//! Everything that a user can set about a crawl.

mod check;
mod header;
mod host_pattern;
mod hosts;
mod intake;
mod refresh;
mod render;
mod scope;

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub(crate) use self::check::Check;
pub(crate) use self::header::{HEADER_FORM, header_has_name, header_name, parse_header};
pub(crate) use self::host_pattern::HostPattern;
pub use self::hosts::HostSettings;
pub(crate) use self::hosts::{HostTables, InvalidValue};
pub(crate) use self::refresh::Intervals;
pub use self::refresh::Refresh;
pub use self::render::Render;
pub use self::scope::Scope;
use crate::error::Result;
use crate::filter::Spec;
use crate::{Error, FilterKind, KeyRules};
pub(crate) use intake::{Hashing, Intake, RenderModes, field_name};

pub(crate) const USER_AGENT: &str = concat!("crawler/", env!("CARGO_PKG_VERSION"));
/// The longest duration that can be set, so that adding it to a clock cannot overflow.
pub(crate) const MAX_DURATION: Duration = Duration::from_secs(100 * 366 * 24 * 3600);
const TOO_LONG: &str = "it must be at most 100 years";
pub(crate) const MAX_BODY: u64 = 1 << 30;

/// The settings of a crawl. Each is the flag of `crawler run` with the same name and default.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Settings {
    /// The folder that holds the crawl.
    pub state: PathBuf,
    /// The most requests in flight.
    pub concurrency: u32,
    /// The most requests in flight to one host.
    pub per_host: u32,
    /// The least time between the starts of two requests to one host.
    pub delay: Duration,
    /// The least time between the starts of two requests to one IP address. `None` is a tenth of [`Self::delay`],
    /// or of a host's own delay if that is shorter.
    pub address_delay: Option<Duration>,
    /// Settings for some hosts, by `name`, `name:port` or `*.domain`. They win over the general ones.
    /// `*.domain` covers the subdomains at any depth, and not the domain itself.
    pub hosts: BTreeMap<String, HostSettings>,
    /// The time allowed for a whole response.
    pub timeout: Duration,
    /// How often a URL is tried again after a transient failure.
    pub retries: u32,
    /// How long a run waits for hosts that have stopped answering, when they are all that is left.
    pub patience: Duration,
    /// Whether to queue the failures of earlier runs again, and the pages that were refused with 401 or 403.
    pub retry_failed: bool,
    /// The `User-Agent` header. Its product name selects the rules in robots.txt.
    pub user_agent: String,
    /// Extra request headers as `Name: value`, for the seeds' hosts only.
    pub headers: Vec<Secret>,
    /// A cookies.txt in the Netscape format, as curl and browsers' extensions save it. Only the seeds' sites get theirs.
    pub cookies: Option<PathBuf>,
    /// The URL of an HTTP, HTTPS or SOCKS5 proxy. The proxy resolves all names.
    pub proxy: Option<Secret>,
    /// PEM files of certificate authorities, or of servers' own certificates, to trust besides the system's.
    pub ca_certs: Vec<PathBuf>,
    /// Whether to take any certificate from a server, unchecked.
    pub insecure: bool,
    /// The most bytes of a body that are received, and the most that are decoded. A sitemap may always have 50 MiB.
    pub max_body: u64,
    /// The bound on the seen filter's false-positive rate. `None` keeps the crawl's, at first 1e-7.
    pub error_rate: Option<f64>,
    /// The number of URLs that the seen filter is first sized for. `None` keeps the crawl's, at first a million.
    pub capacity: Option<u64>,
    /// Whether the seen filter grows. `None` keeps the crawl's, at first scalable. The flag is `--fixed`.
    pub filter_kind: Option<FilterKind>,
    /// What decides that a URL is a duplicate. `None` keeps the crawl's, at first [`Dedup::Bloom`].
    pub dedup: Option<Dedup>,
    /// A filter file of URLs that are not to be fetched, unless they are seeds or sitemaps.
    pub blocklist: Option<PathBuf>,
    /// The most time between snapshots.
    pub snapshot_every: Duration,
    /// What makes two URLs the same page. Once a crawl has begun, it changes only with [`Self::rekey`].
    pub keys: KeyRules,
    /// Whether [`Self::keys`] replace the rules that the crawl has, if they differ. Pending URLs are then merged.
    pub rekey: bool,
    /// What is done with the URLs that are likely to repeat a page.
    pub learn: Learn,
    /// A CSS selector for the part of a page whose text tells it from others. Without a match, the whole page does.
    pub content: Option<String>,
    /// Which pages of earlier runs are fetched again.
    pub refresh: Refresh,
    /// The shortest interval of [`Refresh::Auto`], which sitemaps and feeds always have.
    pub refresh_min: Duration,
    /// The longest interval of [`Refresh::Auto`].
    pub refresh_max: Duration,
    /// Whether the run waits for pages to come due again, in place of ending. It needs [`Self::refresh`].
    pub continuous: bool,
    /// How far from its seeds the crawl may go.
    pub scope: Scope,
    /// Regular expressions, one of which a link's URL must match.
    pub include: Vec<String>,
    /// Regular expressions, none of which a URL may match.
    pub exclude: Vec<String>,
    /// Regular expressions for the URLs that go before a host's others.
    pub prefer: Vec<String>,
    /// Regular expressions for the URLs that go after a host's others, even if they are also preferred.
    pub defer: Vec<String>,
    /// The most links between a seed and a page.
    pub max_depth: Option<u32>,
    /// The most pages to finish in this run.
    pub max_pages: Option<u64>,
    /// The time after which this run starts no more requests.
    pub max_time: Option<Duration>,
    /// The most pages to finish on one host, over all runs. The rest stay pending.
    pub max_pages_per_host: Option<u64>,
    /// Whether to disregard robots.txt and `nofollow`.
    pub ignore_robots: bool,
    /// Whether to leave out the links that have `rel="nofollow"`.
    pub obey_nofollow: bool,
    /// Whether to follow, on a host that has a login, the links that may end it or act on the site.
    pub follow_actions: bool,
    /// Whether hosts other than the seeds' may have private addresses.
    pub allow_private: bool,
    /// Whether to read sitemaps.
    pub sitemaps: bool,
    /// Whether to fetch what pages need to be shown, wherever it lies: images, scripts, style sheets, fonts and media.
    pub assets: bool,
    /// Which pages are read after a browser has run their scripts.
    pub render: Render,
    /// That browser's name on `PATH`, or its path. `None` looks for Chromium and Chrome.
    pub browser: Option<String>,
    /// Whether the browser runs without its sandbox, so that a fault in it opens this machine to a site.
    pub no_browser_sandbox: bool,
    /// Whether to keep requests and responses in WARC files.
    pub warc: bool,
    /// The size at which a WARC file is closed and the next begun.
    pub warc_size: u64,
    /// Whether to keep the link graph.
    pub links: bool,
    /// A CSS selector. Only links in matching elements are followed.
    pub link_selector: Option<String>,
    /// Fields for each page's record, as `NAME=CSS`, `NAME=CSS@attribute`, `NAME[]=CSS` or `NAME.COLUMN=CSS`.
    pub extract: Vec<String>,
    /// Whether to add each page's main content to its record, as Markdown. It needs the Cargo feature `text`.
    pub text: bool,
    /// As [`Self::text`], without images and the targets of links.
    pub plain_text: bool,
    /// The URL of a Redis server or cluster that holds the frontier. [`Self::state`] then holds this worker's pages.
    pub redis: Option<Secret>,
    /// A PEM file of the certificate authorities to trust for `rediss://`, in place of the system's.
    pub redis_ca_cert: Option<PathBuf>,
    /// The name that the workers of one crawl share in Redis.
    pub job: Option<String>,
    /// How long a worker keeps its hosts after it was last heard from.
    pub lease: Duration,
    pub(crate) check: Option<Check>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            state: "crawl".into(),
            concurrency: 256,
            per_host: 2,
            delay: Duration::from_secs(1),
            address_delay: None,
            hosts: BTreeMap::new(),
            timeout: Duration::from_secs(30),
            retries: 2,
            patience: Duration::from_secs(600),
            retry_failed: false,
            user_agent: USER_AGENT.into(),
            headers: Vec::new(),
            cookies: None,
            proxy: None,
            ca_certs: Vec::new(),
            insecure: false,
            max_body: 16 << 20,
            error_rate: None,
            capacity: None,
            filter_kind: None,
            dedup: None,
            blocklist: None,
            snapshot_every: Duration::from_secs(30),
            keys: KeyRules::default(),
            rekey: false,
            learn: Learn::Order,
            content: None,
            refresh: Refresh::Off,
            refresh_min: Duration::from_secs(3600),
            refresh_max: Duration::from_secs(30 * 24 * 3600),
            continuous: false,
            scope: Scope::Host,
            include: Vec::new(),
            exclude: Vec::new(),
            prefer: Vec::new(),
            defer: Vec::new(),
            max_depth: None,
            max_pages: None,
            max_time: None,
            max_pages_per_host: None,
            ignore_robots: false,
            obey_nofollow: false,
            follow_actions: false,
            allow_private: false,
            sitemaps: false,
            assets: false,
            render: Render::Off,
            browser: None,
            no_browser_sandbox: false,
            warc: false,
            warc_size: 1 << 30,
            links: false,
            link_selector: None,
            extract: Vec::new(),
            text: false,
            plain_text: false,
            redis: None,
            redis_ca_cert: None,
            job: None,
            lease: Duration::from_secs(30),
            check: None,
        }
    }
}

impl Settings {
    /// The filter that these settings ask for. What they leave unset is taken from `stored`.
    pub(crate) fn filter_spec(&self, stored: Spec) -> Spec {
        Spec {
            capacity: self.capacity.unwrap_or(stored.capacity),
            error_rate: self.error_rate.unwrap_or(stored.error_rate),
            kind: self.filter_kind.unwrap_or(stored.kind),
        }
    }

    pub(crate) fn keeps_text(&self) -> bool {
        self.text || self.plain_text
    }

    /// Whether any host's pages may be rendered.
    pub(crate) fn may_render(&self) -> bool {
        self.hosts.values().filter_map(|table| table.render).chain([self.render]).any(|mode| mode != Render::Off)
    }

    /// Whether each page needs its tree, which takes several times as long as finding its links.
    pub(crate) fn builds_trees(&self) -> bool {
        self.keeps_text() || self.content.is_some() || self.link_selector.is_some() || !self.extract.is_empty()
    }

    /// Checks the ranges. The filter, patterns, selectors, headers and host tables are checked where they are built.
    pub(crate) fn check_ranges(&self) -> Result<()> {
        require(!self.state.as_os_str().is_empty(), "state", "name a folder")?;
        require(self.concurrency > 0, "concurrency", "it must be at least 1")?;
        require(self.per_host > 0, "per-host", "it must be at least 1")?;
        require(!self.timeout.is_zero(), "timeout", "it must be more than 0s")?;
        require(!self.snapshot_every.is_zero(), "snapshot-every", "it must be more than 0s")?;
        require((1..=MAX_BODY).contains(&self.max_body), "max-body", "it must be from 1 byte to 1GiB")?;
        require(self.warc_size > 0, "warc-size", "it must be at least 1 byte")?;
        require(self.lease >= Duration::from_secs(1), "lease", "it must be at least 1s")?;
        require(!self.keeps_text() || cfg!(feature = "text"), "text", "build with the Cargo feature `text`")?;
        require(!self.may_render() || cfg!(feature = "render"), "render", "build with the Cargo feature `render`")?;
        require(
            !self.continuous || self.refresh != Refresh::Off,
            "continuous",
            "also give --refresh, as a time or auto",
        )?;
        if self.refresh == Refresh::Auto {
            require(!self.refresh_min.is_zero(), "refresh-min", "it must be more than 0s")?;
            require(self.refresh_min <= self.refresh_max, "refresh-max", "it must be at least --refresh-min")?;
        }
        let durations = [
            ("refresh-max", self.refresh_max),
            ("refresh", self.intervals().map_or(Duration::ZERO, |intervals| intervals.shortest)),
            ("lease", self.lease),
            ("delay", self.delay),
            ("address-delay", self.address_delay.unwrap_or_default()),
            ("patience", self.patience),
            ("timeout", self.timeout),
            ("snapshot-every", self.snapshot_every),
            ("max-time", self.max_time.unwrap_or_default()),
        ];
        for (name, duration) in durations {
            require(duration <= MAX_DURATION, name, TOO_LONG)?;
        }
        Ok(())
    }
}

/// Reports the `problem` with the setting `name`, unless it `is_valid`.
fn require(is_valid: bool, name: &'static str, problem: &str) -> Result<()> {
    if is_valid { Ok(()) } else { Err(Error::setting(name, problem)) }
}

/// What decides that a URL is a duplicate.
// The order of the variants is a stored format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Dedup {
    /// The seen filter, which takes new URLs for duplicates at its error rate.
    #[default]
    Bloom,
    /// A set of fingerprints on disk, which is asked only when the filter has perhaps seen a URL.
    Exact,
}

/// What a crawl does with the URLs that it has learned are likely to repeat a page.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Learn {
    /// They go after all others of their host.
    #[default]
    Order,
    /// They are set aside, until a run has another mode or their rule is withdrawn.
    Skip,
    /// They keep their turn.
    Off,
}

/// Text that may hold a password, and so is left out of `Debug` output. Make one with `into()`.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    pub(crate) fn expose(&self) -> &str {
        &self.0
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl From<&str> for Secret {
    fn from(text: &str) -> Self {
        Self(text.to_owned())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}
