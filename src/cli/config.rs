//! The values that flags have when they are not typed. They come from the settings file or, for `crawler resume`,
//! from the last run. They become the defaults of the flags with the same names, so all are read by one parser, and
//! a flag always wins.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

use clap::parser::ValueSource;
use clap::{ArgMatches, Command};

use super::Failure;
use super::run_args::run_flags;
use crate::{Error, HostSettings};

/// The commands that work a frontier, and so take every setting that they have a flag for.
const CRAWLING_COMMANDS: [&str; 3] = ["run", "resume", "serve"];
/// The settings that the other commands take too: where a crawl is, and what a key is.
const SHARED_SETTINGS: [&str; 7] =
    ["state", "redis", "job", "redis_ca_cert", "drop_params", "tracking_params", "merge"];

/// The settings that `crawler check` takes: what to reach, and how to ask for it.
#[rustfmt::skip]
pub(super) const CHECK_SETTINGS: &[&str] = &[
    "seeds", "seeds_column",
    "concurrency", "per_host", "delay", "address_delay", "ignore_robots",
    "scope", "include", "exclude", "link_selector", "obey_nofollow", "follow_actions", "max_depth", "max_pages",
    "max_time", "max_pages_per_host", "sitemaps", "allow_private", "blocklist", "drop_params", "tracking_params",
    "render", "browser", "no_browser_sandbox",
    "timeout", "retries", "patience", "max_body", "user_agent", "header", "cookies", "proxy", "ca_cert", "insecure",
];

/// The values of flags as they would be typed, by the flag's id, which is its name with underscores.
pub(super) type FlagValues = BTreeMap<String, Vec<OsString>>;

#[derive(Default)]
pub(super) struct Config {
    /// The settings file. It is empty if there is none.
    pub path: PathBuf,
    /// By the flag's id.
    pub settings: BTreeMap<String, Setting>,
    /// The host tables, by their normalized names. They have no flag.
    pub hosts: BTreeMap<String, HostSettings>,
}

#[derive(Clone)]
pub(super) struct Setting {
    pub values: Vec<OsString>,
    pub origin: Origin,
}

/// Where a setting was given.
#[derive(Clone, Copy)]
pub(super) enum Origin {
    File { line: usize },
    LastRun,
}

impl Config {
    /// Makes the settings the defaults of the flags of `command` and its subcommands.
    pub fn apply(&self, command: Command) -> Command {
        let takes_all = CRAWLING_COMMANDS.contains(&command.get_name());
        let taken = if command.get_name() == "check" { CHECK_SETTINGS } else { &SHARED_SETTINGS };
        command.mut_subcommands(|inner| self.apply(inner)).mut_args(|flag| {
            let id = flag.get_id().as_str();
            match self.settings.get(id) {
                Some(setting) if takes_all || taken.contains(&id) => flag.default_values(setting.values.clone()),
                _ => flag,
            }
        })
    }

    /// The values of the setting `id`. There are none if it is not set.
    pub fn values(&self, id: &str) -> &[OsString] {
        match self.settings.get(id) {
            Some(setting) => &setting.values,
            None => &[],
        }
    }

    /// The flags of a crawl that were typed or are set here. The others have their built-in defaults.
    pub fn given_values(&self, matches: &ArgMatches) -> FlagValues {
        let mut given = FlagValues::new();
        for flag in run_flags() {
            let id = flag.get_id().as_str();
            if is_typed(matches, id) {
                let typed = innermost(matches).get_raw(id).unwrap_or_default();
                given.insert(id.to_owned(), typed.map(OsString::from).collect());
            } else if let Some(setting) = self.settings.get(id) {
                given.insert(id.to_owned(), setting.values.clone());
            }
        }
        given
    }

    /// Turns the library's complaint about a setting into a usage error that says where the setting was given.
    pub fn locate_error(&self, matches: &ArgMatches, failure: Failure) -> Failure {
        let Failure::Library(Error::Setting { name, problem }) = failure else { return failure };
        let id = name.replace('-', "_");
        let is_untyped_flag = innermost(matches).try_contains_id(&id).is_ok() && !is_typed(matches, &id);
        Failure::Usage(match self.settings.get(&id) {
            Some(setting) if is_untyped_flag => match setting.origin {
                Origin::File { line } => format!("{}, line {line}: invalid `{id}`: {problem}", self.path.display()),
                Origin::LastRun => format!("invalid --{name}, as the last run had it: {problem}"),
            },
            _ => format!("invalid --{name}: {problem}"),
        })
    }
}

/// Whether the flag `id`, which the command must have, is on the command line.
pub(super) fn is_typed(matches: &ArgMatches, id: &str) -> bool {
    innermost(matches).value_source(id) == Some(ValueSource::CommandLine)
}

/// The flags of the subcommand that is run.
pub(super) fn innermost(matches: &ArgMatches) -> &ArgMatches {
    match matches.subcommand() {
        Some((_, inner)) => innermost(inner),
        None => matches,
    }
}

#[cfg(test)]
mod tests {
    use clap::{Args, FromArgMatches};

    use super::*;
    use crate::Settings;
    use crate::cli::run_args::RunArgs;
    use crate::cli::settings_file;

    const SHIPPED_FILE: &str = include_str!("../../config.toml");

    fn settings(file: &str, flags: &[&str]) -> Settings {
        let config = settings_file::parse(file).unwrap();
        let command = config.apply(RunArgs::augment_args(Command::new("run").no_binary_name(true)));
        RunArgs::from_arg_matches(&command.get_matches_from(flags)).unwrap().into_settings(config.hosts)
    }

    /// `line` without its `#`, if it is a setting or a table's heading that is commented out.
    fn uncomment_example(line: &str) -> &str {
        let Some(comment) = line.strip_prefix("# ") else { return line };
        let is_setting = comment.split_once(" = ").is_some_and(|(name, _)| !name.contains(' '));
        if is_setting || comment.starts_with("[hosts.") { comment } else { line }
    }

    #[test]
    fn the_flags_and_the_shipped_file_give_the_librarys_defaults() {
        assert_eq!(settings("", &[]), Settings::default());
        assert_eq!(settings(SHIPPED_FILE, &[]), Settings::default());
    }

    #[test]
    fn the_shipped_file_shows_every_setting_with_a_valid_value() {
        let lines: Vec<&str> = SHIPPED_FILE.lines().map(uncomment_example).collect();
        let shown = settings_file::parse(&lines.join("\n")).unwrap();
        for flag in run_flags() {
            assert!(shown.settings.contains_key(flag.get_id().as_str()), "{flag}");
        }
        assert!(!shown.hosts.is_empty());
    }

    #[test]
    fn flags_win_over_the_file() {
        let file =
            "per-host = 5\nconcurrency = 1_000\nwarc = true\nassets = true\nexclude = ['a,b']\ntracking_params = []";
        let settings = settings(file, &["--per-host", "7", "--warc=false"]);
        assert_eq!(settings.per_host, 7);
        assert_eq!(settings.concurrency, 1000);
        assert!(!settings.warc && settings.assets);
        assert_eq!(settings.exclude, ["a,b"]);
        assert!(settings.keys.drop_params.is_empty());
    }

    #[test]
    fn the_order_and_the_address_delay_reach_the_settings() {
        let settings = settings("defer = ['/tag/']", &["--prefer", "a", "--prefer", "b", "--address-delay", "2s"]);
        assert_eq!(settings.prefer, ["a", "b"]);
        assert_eq!(settings.defer, ["/tag/"]);
        assert_eq!(settings.address_delay, Some(std::time::Duration::from_secs(2)));
    }
}
