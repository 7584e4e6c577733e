//! `crawler resume`: a run whose defaults are the last run's settings.
//!
//! The settings file supplies only the state folder and the secrets that the last run had. While one of those secrets
//! is missing, nothing is sent: pages that are fetched without their login would be recorded as refused.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use clap::{Arg, ArgMatches, Args, CommandFactory, FromArgMatches};

use super::config::{Config, Origin, Setting, innermost, is_typed};
use super::last_run::{self, LastRun, ReadError, SecretNames, host_with_login, server_with_login};
use super::run::Run;
use super::run_args::RunArgs;
use super::terminal::say;
use super::{Cli, Failure, left_out};
use crate::settings::header_has_name;
use crate::{Error, Secret};

const EXAMPLES: &str = "\
Examples:
  crawler resume
  crawler resume --state news --max-pages 1000
  crawler resume --delay 2s

It takes the flags of `crawler run`. A flag replaces the last run's value, also for later runs. --max-pages, \
--max-time and --seeds hold for one run only. Headers, cookies and logins are never stored, so give them again; the \
settings file supplies only those and `state`.";

const WITHOUT_IT: &str = "to go on without it, add --without-missing-secrets";

/// Go on with a crawl, with the settings of its last run
#[derive(Args)]
#[command(after_help = EXAMPLES, mut_args = hide_built_in_default, mut_arg("fresh", |flag| flag.hide(true)))]
pub(super) struct ResumeArgs {
    #[command(flatten)]
    run: RunArgs,
    /// Go on without the last run's headers, cookie file and seeds' logins that are not given again
    #[arg(long, help_heading = "Requests")]
    without_missing_secrets: bool,
}

/// The help must not show a default that the last run's value replaces.
fn hide_built_in_default(flag: Arg) -> Arg {
    if flag.get_id() == "state" || !flag.get_action().takes_values() {
        return flag;
    }
    flag.hide_default_value(true)
}

/// `args` were parsed with the defaults of the settings `file`, and serve only to find the folder.
pub(super) fn run(args: &ResumeArgs, file: &Config) -> Result<ExitCode, Failure> {
    if args.run.fresh {
        return Err(Failure::Usage(
            "`crawler resume` goes on with a crawl; to start again, give --fresh to `crawler run`, with the seeds"
                .into(),
        ));
    }
    let last_run = read_last_run(args.run.state())?;
    let mut config = config_of(&last_run, file);
    let mut matches = config.apply(Cli::command()).get_matches();
    // The last run's `--plain-text` is a form of `--text`, and so gives way to that.
    if is_typed(&matches, "text") && config.settings.remove("plain_text").is_some() {
        matches = config.apply(Cli::command()).get_matches();
    }
    resume(&last_run, file, &config, &matches).map_err(|failure| config.locate_error(&matches, failure))
}

/// `matches` were parsed with the defaults of `config`, which are the last run's.
fn resume(last_run: &LastRun, file: &Config, config: &Config, matches: &ArgMatches) -> Result<ExitCode, Failure> {
    let args = ResumeArgs::from_arg_matches(innermost(matches)).unwrap_or_else(|error| error.exit());
    let mut run = Run::new(args.run, config, matches)?;
    let secrets = &last_run.secrets;
    add_headers_from_file(&mut run, secrets, file);

    let mut missing = Vec::new();
    for (id, server) in &secrets.servers {
        if !is_typed(matches, id) && !config.settings.contains_key(id) {
            missing.push(missing_server(id, server));
        }
    }
    if !args.without_missing_secrets {
        missing.extend(missing_headers_and_logins(&run, secrets));
    }
    if !missing.is_empty() {
        return Err(refuse(&missing));
    }
    run.warnings = left_out::warnings_for_resume(last_run, &run.to_last_run(), &run.resume_command);
    run.last_intake = last_run.intake();
    run.start()
}

fn read_last_run(state: &Path) -> Result<LastRun, Failure> {
    let path = last_run::path_in(state);
    let fix = "use `crawler run` once, with the crawl's flags, and `crawler resume` works from then on";
    LastRun::read(state).map_err(|error| match error {
        ReadError::Missing if !state.is_dir() => Error::NoCrawl(state.to_owned()).into(),
        ReadError::Missing => Failure::Input(format!(
            "{} has no stored settings, as after a run of an earlier release or of the library; {fix}",
            state.display()
        )),
        ReadError::Damaged => {
            Failure::Input(format!("{} is damaged, so the last run's settings are unknown; {fix}", path.display()))
        }
        ReadError::Newer => Error::NewerFormat(path).into(),
        ReadError::Unreadable(error) => error.into(),
    })
}

/// The defaults of a resumed run: the last run's flags and host tables, and what the settings `file` may supply.
fn config_of(last_run: &LastRun, file: &Config) -> Config {
    let mut config = Config { path: file.path.clone(), hosts: last_run.host_tables(), ..Config::default() };
    for (id, values) in last_run.flag_values() {
        config.settings.insert(id, Setting { values, origin: Origin::LastRun });
    }
    if let Some(state) = file.settings.get("state") {
        config.settings.insert("state".into(), state.clone());
    }
    if last_run.secrets.cookies
        && let Some(cookies) = file.settings.get("cookies")
    {
        config.settings.insert("cookies".into(), cookies.clone());
    }
    for (id, server) in &last_run.secrets.servers {
        // The file may be another crawl's, so its URL counts only if it is a login for the same server.
        let is_same_server = |url: &OsString| server_with_login(&url.to_string_lossy()).as_ref() == Some(server);
        if let Some(setting) = file.settings.get(id)
            && setting.values.iter().any(is_same_server)
        {
            config.settings.insert(id.clone(), setting.clone());
        }
    }
    config
}

/// Gives `run` the headers of the settings `file` that the last run had, unless a flag gives one of that name.
fn add_headers_from_file(run: &mut Run, secrets: &SecretNames, file: &Config) {
    let in_file: Vec<Secret> =
        file.values("header").iter().map(|header| header.to_string_lossy().as_ref().into()).collect();
    add_headers(&mut run.settings.headers, &secrets.headers, &in_file);

    for (host, names) in &secrets.host_headers {
        if let Some(table) = run.settings.hosts.get_mut(host)
            && let Some(table_in_file) = file.hosts.get(host)
        {
            add_headers(&mut table.headers, names, &table_in_file.headers);
        }
    }
}

/// For each of `names` that `headers` lack, adds those of that name from `available`.
fn add_headers(headers: &mut Vec<Secret>, names: &BTreeSet<String>, available: &[Secret]) {
    for name in names {
        if !has_header(headers, name) {
            headers.extend(available.iter().filter(|header| header_has_name(header, name)).cloned());
        }
    }
}

fn has_header(headers: &[Secret], name: &str) -> bool {
    headers.iter().any(|header| header_has_name(header, name))
}

/// A line that names the missing login of the proxy or of Redis, and says what to do.
fn missing_server(id: &str, server: &str) -> String {
    let at_server = if server.is_empty() { String::new() } else { format!(" at {server}") };
    if id == "proxy" {
        format!(
            "the login of the proxy{at_server}: give its URL with --proxy or in the settings file; \
             to go on without a proxy, add --proxy ''"
        )
    } else {
        format!(
            "the login of Redis{at_server}: give its URL with --redis or in the settings file; \
             if it needs none, or CRAWLER_REDIS_PASSWORD is set, give --redis without the login"
        )
    }
}

/// A line for each header, cookie file and seed's login that the last run had and `run` has not, which says what to do.
fn missing_headers_and_logins(run: &Run, secrets: &SecretNames) -> Vec<String> {
    let mut missing = Vec::new();
    for name in &secrets.headers {
        if !has_header(&run.settings.headers, name) {
            missing.push(format!(
                "the header {name}: give it with --header '{name}: VALUE' or in the settings file; {WITHOUT_IT}"
            ));
        }
    }
    for (host, names) in &secrets.host_headers {
        for name in names {
            if !run.settings.hosts.get(host).is_some_and(|table| has_header(&table.headers, name)) {
                missing.push(format!(
                    "the header {name} for {host}: give it under [hosts.\"{host}\"] in ./config.toml or in the file \
                     of --config; {WITHOUT_IT}"
                ));
            }
        }
    }
    if secrets.cookies && run.settings.cookies.is_none() {
        missing.push(format!("the cookie file: give it with --cookies FILE or in the settings file; {WITHOUT_IT}"));
    }
    let login_hosts: BTreeSet<String> = run.seeds.iter().filter_map(host_with_login).collect();
    for host in secrets.login_hosts.difference(&login_hosts) {
        missing.push(format!(
            "the login of {host}: give its seed again with USER:PASSWORD@, as a URL or with --seeds; {WITHOUT_IT}"
        ));
    }
    missing
}

/// Prints the `missing` secrets, and returns the failure that ends the command.
fn refuse(missing: &[String]) -> Failure {
    say("Secrets are never stored, and these of the last run are missing:");
    for line in missing {
        say(format_args!("  {line}"));
    }
    Failure::Usage("the crawl was not resumed, and nothing was sent".into())
}
