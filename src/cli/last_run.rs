//! `STATE/last-run.json`: the settings of the last run, which `crawler resume` goes on with.
//!
//! The file never holds a secret. Of a header it has the name, and of a URL with a login the host.
//!
//! Settings are stored as they would be typed, so a new flag needs no change here. A flag that was left at its
//! built-in default is not stored. A file with a higher version, or with a flag that this release does not have, is
//! from a later release, and is neither used nor overwritten.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use clap::{ArgAction, CommandFactory, FromArgMatches, ValueHint};
use serde::{Deserialize, Serialize};
use url::{Position, Url};

use super::Cli;
use super::config::{Config, FlagValues, Origin, Setting, innermost};
use super::run_args::{RunArgs, check_value, run_flags};
use super::values::duration;
use crate::error::{IoContext, Result};
use crate::normalize::Parts;
use crate::settings::{HostTables, Intake, header_name};
use crate::storage::durable;
use crate::{Error, HostSettings, Render, Secret, Seed, Settings};

const FILE_NAME: &str = "last-run.json";
const VERSION: u64 = 1;
/// The flags that are never stored: the folder itself, what is meant for one run, the headers and the cookie file.
const UNSTORED_FLAGS: [&str; 8] =
    ["state", "max_pages", "max_time", "seeds", "seeds_column", "rekey", "header", "cookies"];
/// The flags whose value is a URL that may hold a login.
const SERVER_FLAGS: [&str; 2] = ["proxy", "redis"];

#[derive(Serialize, Deserialize)]
pub(super) struct LastRun {
    version: u64,
    /// By the flag's id.
    flags: BTreeMap<String, Vec<StoredValue>>,
    /// The host tables without their headers, by name.
    hosts: BTreeMap<String, StoredHostTable>,
    pub secrets: SecretNames,
}

/// What is known of the secrets that a run had.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct SecretNames {
    /// The names of the general headers.
    pub headers: BTreeSet<String>,
    /// The names of the host tables' headers, by the table's name.
    pub host_headers: BTreeMap<String, BTreeSet<String>>,
    /// For `proxy` and `redis`, if the URL held a login: its host and port, or nothing if those were not clear.
    pub servers: BTreeMap<String, String>,
    /// The hosts whose seeds held a login.
    pub login_hosts: BTreeSet<String>,
    /// Whether there was a cookie file.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cookies: bool,
}

/// A flag's value. Only a path can be other than UTF-8.
#[derive(Clone, Serialize, Deserialize)]
#[serde(untagged)]
enum StoredValue {
    Text(String),
    Bytes(Vec<u8>),
}

#[derive(Serialize, Deserialize)]
struct StoredHostTable {
    /// As it would be typed.
    #[serde(skip_serializing_if = "Option::is_none")]
    delay: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    per_host: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_pages: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    render: Option<Render>,
}

/// The one field that every version of the file has.
#[derive(Deserialize)]
struct FileVersion {
    version: u64,
}

/// Why a folder gives no last run.
pub(super) enum ReadError {
    Missing,
    Damaged,
    /// A later release wrote the file.
    Newer,
    Unreadable(Error),
}

pub(super) fn path_in(state: &Path) -> PathBuf {
    state.join(FILE_NAME)
}

impl LastRun {
    /// What is to be stored of a run with these `settings`, which were made from the `given` flags.
    pub fn of(given: &FlagValues, settings: &Settings, seeds: &[Seed]) -> Self {
        let mut secrets = SecretNames { headers: header_names(&settings.headers), ..SecretNames::default() };
        secrets.login_hosts = seeds.iter().filter_map(host_with_login).collect();
        secrets.cookies = settings.cookies.is_some();

        let mut flags = BTreeMap::new();
        for flag in run_flags() {
            let id = flag.get_id().as_str();
            let Some(values) = given.get(id) else { continue };
            if UNSTORED_FLAGS.contains(&id) {
                continue;
            }
            if SERVER_FLAGS.contains(&id)
                && let Some(server) = values.iter().find_map(|url| server_with_login(&url.to_string_lossy()))
            {
                secrets.servers.insert(id.to_owned(), server);
                continue;
            }
            let is_path = flag.get_value_hint() == ValueHint::AnyPath;
            let values = values.iter().map(|value| if is_path { absolute(value) } else { value.clone() });
            flags.insert(id.to_owned(), values.map(StoredValue::from).collect());
        }

        let mut hosts = BTreeMap::new();
        for (name, table) in &settings.hosts {
            let delay = table.delay.map(|delay| humantime::format_duration(delay).to_string());
            let &HostSettings { per_host, max_pages, render, .. } = table;
            hosts.insert(name.clone(), StoredHostTable { delay, per_host, max_pages, render });
            if !table.headers.is_empty() {
                secrets.host_headers.insert(name.clone(), header_names(&table.headers));
            }
        }
        Self { version: VERSION, flags, hosts, secrets }
    }

    /// Reads the last run of the folder `state`. Its flags and host tables are checked, so they can be used as they are.
    pub fn read(state: &Path) -> Result<Self, ReadError> {
        let path = path_in(state);
        let bytes = match fs::read(&path) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                return Err(ReadError::Missing);
            }
            result => result.or_cannot("read", &path).map_err(ReadError::Unreadable)?,
        };
        let FileVersion { version } = serde_json::from_slice(&bytes).map_err(|_| ReadError::Damaged)?;
        if version > VERSION {
            return Err(ReadError::Newer);
        }
        let last_run: Self = serde_json::from_slice(&bytes).map_err(|_| ReadError::Damaged)?;
        last_run.check_flags()?;
        last_run.check_hosts_and_servers()?;
        Ok(last_run)
    }

    fn check_flags(&self) -> Result<(), ReadError> {
        let known_flags = run_flags();
        for (id, values) in self.flag_values() {
            let Some(flag) = known_flags.iter().find(|flag| flag.get_id() == id.as_str()) else {
                return Err(ReadError::Newer);
            };
            let takes_list = matches!(flag.get_action(), ArgAction::Append);
            let are_valid = values.iter().all(|value| check_value(flag, value).is_ok());
            if UNSTORED_FLAGS.contains(&id.as_str()) || !are_valid || (!takes_list && values.len() != 1) {
                return Err(ReadError::Damaged);
            }
        }
        Ok(())
    }

    fn check_hosts_and_servers(&self) -> Result<(), ReadError> {
        let mut delays = self.hosts.values().filter_map(|table| table.delay.as_deref());
        let is_valid = delays.all(|delay| duration(delay).is_ok())
            && HostTables::new(&self.host_tables()).is_ok()
            && self.secrets.host_headers.keys().all(|name| self.hosts.contains_key(name))
            && self.secrets.servers.keys().all(|id| SERVER_FLAGS.contains(&id.as_str()));
        if is_valid { Ok(()) } else { Err(ReadError::Damaged) }
    }

    /// Notes the hosts of those `seeds` that have a login, and writes the file again if one is new.
    pub fn add_logins(&mut self, seeds: &[Seed], state: &Path) -> Result<()> {
        let known = self.secrets.login_hosts.len();
        self.secrets.login_hosts.extend(seeds.iter().filter_map(host_with_login));
        if self.secrets.login_hosts.len() > known { self.write(state) } else { Ok(()) }
    }

    /// Replaces the file in `state`, whole or not at all. The caller holds the folder's lock.
    pub fn write(&self, state: &Path) -> Result<()> {
        let path = path_in(state);
        let mut json = serde_json::to_vec_pretty(self).or_cannot("write", &path)?;
        json.push(b'\n');
        if fs::read(&path).is_ok_and(|stored| stored == json) {
            return Ok(());
        }
        fs::write(durable::draft_of(&path), json).or_cannot("write", &path)?;
        durable::publish(&path)
    }

    pub fn flag_values(&self) -> FlagValues {
        let mut all = FlagValues::new();
        for (id, values) in &self.flags {
            all.insert(id.clone(), values.iter().cloned().map(OsString::from).collect());
        }
        all
    }

    /// What its visits took from pages.
    pub fn intake(&self) -> Option<Intake> {
        let as_default = |(id, values)| (id, Setting { values, origin: Origin::LastRun });
        let config = Config { settings: self.flag_values().into_iter().map(as_default).collect(), ..Config::default() };
        let matches = config.apply(Cli::command()).try_get_matches_from(["crawler", "run"]).ok()?;
        let args = RunArgs::from_arg_matches(innermost(&matches)).ok()?;
        Some(Intake::of(&args.into_settings(BTreeMap::new())))
    }

    /// The values of the flag `id`, for comparing and showing. There are none if it was not given.
    pub fn texts(&self, id: &str) -> Vec<String> {
        let values = self.flags.get(id).into_iter().flatten();
        values.map(|value| OsString::from(value.clone()).to_string_lossy().into_owned()).collect()
    }

    /// The host tables, without their headers.
    pub fn host_tables(&self) -> BTreeMap<String, HostSettings> {
        let mut tables = BTreeMap::new();
        for (name, stored) in &self.hosts {
            let table = HostSettings {
                delay: stored.delay.as_deref().and_then(|delay| duration(delay).ok()),
                per_host: stored.per_host,
                max_pages: stored.max_pages,
                render: stored.render,
                headers: Vec::new(),
            };
            tables.insert(name.clone(), table);
        }
        tables
    }
}

impl From<OsString> for StoredValue {
    fn from(value: OsString) -> Self {
        match value.into_string() {
            Ok(text) => Self::Text(text),
            Err(value) => Self::Bytes(value.into_vec()),
        }
    }
}

impl From<StoredValue> for OsString {
    fn from(value: StoredValue) -> Self {
        match value {
            StoredValue::Text(text) => text.into(),
            StoredValue::Bytes(bytes) => Self::from_vec(bytes),
        }
    }
}

/// `path` as it is found from any working folder.
fn absolute(path: &OsString) -> OsString {
    match std::path::absolute(path) {
        Ok(absolute) => absolute.into_os_string(),
        // The working folder is gone, and the run will say that it cannot read the file.
        Err(_) => path.clone(),
    }
}

fn header_names(headers: &[Secret]) -> BTreeSet<String> {
    headers.iter().filter_map(header_name).map(String::from).collect()
}

/// The host of `seed`, if the seed holds a login.
pub(super) fn host_with_login(seed: &Seed) -> Option<String> {
    // This spares a copy of each of the millions of seeds that have none.
    if !seed.as_str().contains('@') {
        return None;
    }
    let mut seed = seed.clone();
    seed.take_login()?;
    Some(Parts::of(seed.as_str()).host.to_owned())
}

/// The host and port of a proxy's or a Redis server's `url`, if it may hold a login: before an `@`, or in a query.
pub(super) fn server_with_login(url: &str) -> Option<String> {
    if !url.contains(['@', '?']) {
        return None;
    }
    let url = url.trim();
    let with_scheme = if url.contains("://") { url.to_owned() } else { format!("none://{url}") };
    match Url::parse(&with_scheme) {
        // A password with a raw `/` or `#` is cut there, and its start is taken for the host.
        Ok(url) if !url[Position::BeforePath..].contains('@') => {
            Some(url[Position::BeforeHost..Position::AfterPort].to_owned())
        }
        _ => Some(String::new()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_part_of_a_servers_login_is_kept() {
        for (url, expected) in [
            ("http://proxy.test:3128", None),
            ("http://ann:hush@proxy.test:3128/", Some("proxy.test:3128")),
            ("ann:hush@proxy.test:3128", Some("proxy.test:3128")),
            ("rediss://:hush@db.test/2", Some("db.test")),
            ("redis+unix:///socket?pass=hush", Some("")),
            ("http://ann:1234#5@proxy.test", Some("")),
        ] {
            assert_eq!(server_with_login(url).as_deref(), expected, "{url}");
        }
    }

    #[test]
    fn a_path_that_is_not_utf8_comes_back_as_it_was() {
        let folder = tempfile::tempdir().unwrap();
        let given = FlagValues::from([("ca_cert".to_owned(), vec![OsString::from_vec(b"/caf\xe9.pem".to_vec())])]);
        LastRun::of(&given, &Settings::default(), &[]).write(folder.path()).unwrap();
        assert_eq!(LastRun::read(folder.path()).ok().unwrap().flag_values(), given);
    }
}
