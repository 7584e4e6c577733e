//! The settings file. Its values become the defaults of the flags with the same names, so both
//! are read by one parser and a flag always wins.

use std::io::Read;
use std::path::{Path, PathBuf};

use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Args, Command};
use toml::de::{DeTable, DeValue};

use super::Failure;
use super::run_args::RunArgs;
use crate::error::IoContext;

const DEFAULT_FILE: &str = "config.toml";
const MAX_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub(super) struct Config {
    path: PathBuf,
    settings: Vec<Setting>,
}

struct Setting {
    /// The flag's id, which is its name with underscores.
    id: String,
    line: usize,
    values: Vec<String>,
}

/// The flags that a file may set.
fn flags() -> Vec<Arg> {
    let run = RunArgs::augment_args(Command::new("run"));
    run.get_arguments().filter(|arg| arg.get_long().is_some_and(|name| name != "config")).cloned().collect()
}

fn innermost(matches: &ArgMatches) -> &ArgMatches {
    matches.subcommand().map_or(matches, |(_, inner)| innermost(inner))
}

impl Config {
    /// The file that the command names, or else the one in the working folder, if the command takes settings at all.
    pub fn for_command(matches: &ArgMatches) -> Result<Self, Failure> {
        let path = match innermost(matches).try_get_one::<PathBuf>("config") {
            Ok(Some(path)) => path,
            Ok(None) if Path::new(DEFAULT_FILE).is_file() => Path::new(DEFAULT_FILE),
            _ => return Ok(Self::default()),
        };
        let mut bytes = Vec::new();
        std::fs::File::open(path)
            .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
            .or_cannot("read", path)?;
        if bytes.len() as u64 > MAX_BYTES {
            return Err(Failure::Usage(format!(
                "{} is over 1 MiB, so it is not a settings file; name another with --config",
                path.display()
            )));
        }
        let settings = parse(&encoding_rs::UTF_8.decode(&bytes).0);
        let settings = settings
            .map_err(|(line, problem)| Failure::Usage(format!("{}, line {line}: {problem}", path.display())))?;
        Ok(Self { path: path.to_owned(), settings })
    }

    /// Commands other than `run` take only the settings that say where a crawl is and what a key is.
    pub fn apply(&self, command: Command) -> Command {
        let is_run = command.get_name() == "run";
        let is_shared = |id: &str| {
            ["state", "redis", "job", "redis_ca_cert", "drop_params", "tracking_params", "merge"].contains(&id)
        };
        command.mut_subcommands(|inner| self.apply(inner)).mut_args(|arg| match self.find(arg.get_id().as_str()) {
            Some(setting) if is_run || is_shared(&setting.id) => arg.default_values(setting.values.clone()),
            _ => arg,
        })
    }

    fn find(&self, id: &str) -> Option<&Setting> {
        self.settings.iter().find(|setting| setting.id == id)
    }

    /// Says where the setting `name`, which has a `problem`, was given.
    pub fn blame(&self, matches: &ArgMatches, name: &str, problem: &str) -> String {
        let is_default = |id: &str| {
            innermost(matches).try_contains_id(id).is_ok()
                && innermost(matches).value_source(id) == Some(ValueSource::DefaultValue)
        };
        match self.find(&name.replace('-', "_")).filter(|setting| is_default(&setting.id)) {
            Some(Setting { id, line, .. }) => {
                format!("{}, line {line}: invalid `{id}`: {problem}", self.path.display())
            }
            None => format!("invalid --{name}: {problem}"),
        }
    }
}

/// An error comes with its line. It never quotes a value, which may be a password.
fn parse(text: &str) -> Result<Vec<Setting>, (usize, String)> {
    let line_at =
        |offset: usize| text.as_bytes()[..offset.min(text.len())].iter().filter(|&&byte| byte == b'\n').count() + 1;
    if let Some(offset) = text
        .find(['\u{fffd}', '\0'])
        .filter(|&offset| !text[..offset].rsplit('\n').next().unwrap_or_default().contains('#'))
    {
        return Err((line_at(offset), "this is not UTF-8 text; save the file as UTF-8".into()));
    }
    let table = DeTable::parse(text).map_err(|error| {
        let problem = format!("{}; write each setting once, as `name = value`, with text and times in straight quotes: delay = \"1s\", exclude = ['\\.pdf$']", error.message());
        (line_at(error.span().map_or(0, |span| span.start)), problem)
    })?;
    let (flags, mut settings) = (flags(), Vec::<Setting>::new());
    for (key, value) in table.get_ref() {
        let (line, name) = (line_at(key.span().start), key.get_ref());
        let id = name.replace('-', "_");
        let Some(flag) = flags.iter().find(|flag| flag.get_id() == id.as_str()) else {
            return Err((line, unknown(name, value.get_ref(), &flags)));
        };
        if let Some(earlier) = settings.iter().find(|setting| setting.id == id) {
            return Err((line, format!("`{name}` is also set on line {}; remove one of them", earlier.line)));
        }
        let values =
            values_for(flag, value.get_ref()).map_err(|problem| (line, format!("invalid `{name}`: {problem}")))?;
        settings.push(Setting { id, line, values });
    }
    Ok(settings)
}

fn unknown(name: &str, value: &DeValue, flags: &[Arg]) -> String {
    let likeness = |flag: &Arg| strsim::jaro_winkler(&name.to_lowercase(), flag.get_id().as_str());
    match flags
        .iter()
        .max_by(|one, other| likeness(one).total_cmp(&likeness(other)))
        .filter(|flag| likeness(flag) > 0.8)
    {
        _ if value.is_table() => format!("settings have no sections; remove `[{name}]`"),
        Some(flag) => format!("unknown setting `{name}`; did you mean `{}`?", flag.get_id()),
        None => format!("unknown setting `{name}`; remove it, or use a name from `crawler run --help`"),
    }
}

/// `value` as it would be typed after `flag`, once for each item of a list.
fn values_for(flag: &Arg, value: &DeValue) -> Result<Vec<String>, String> {
    let is_list = matches!(flag.get_action(), ArgAction::Append);
    let items = match value {
        DeValue::Array(items) if is_list => items.iter().map(|item| item.get_ref()).collect(),
        value => vec![value],
    };
    let typed = |item: &DeValue| {
        let text = match item {
            DeValue::String(text) => text.to_string(),
            DeValue::Integer(number) => number.to_string(),
            DeValue::Float(number) => number.to_string(),
            DeValue::Boolean(switch) => switch.to_string(),
            _ => {
                return Err(if is_list {
                    "write a list of texts, such as [\"a\", \"b\"]"
                } else {
                    "it takes a single value"
                }
                .to_owned());
            }
        };
        let trial = Command::new("").no_binary_name(true).arg(flag.clone());
        let Err(error) = trial.try_get_matches_from([format!("--{}={text}", flag.get_long().unwrap_or_default())])
        else {
            return Ok(text);
        };
        let choices: Vec<_> = flag.get_possible_values().iter().map(|choice| choice.get_name().to_owned()).collect();
        Err(match std::error::Error::source(&error) {
            Some(cause) => cause.to_string(),
            None if choices.is_empty() => "it may not be empty".into(),
            None => format!("write one of: {}", choices.join(", ")),
        })
    };
    items.into_iter().map(typed).collect()
}

#[cfg(test)]
mod tests {
    use clap::FromArgMatches;

    use super::*;
    use crate::Settings;

    fn settings(file: &str, flags: &[&str]) -> Settings {
        let config = Config { path: PathBuf::new(), settings: parse(file).unwrap() };
        let command = config.apply(RunArgs::augment_args(Command::new("run").no_binary_name(true)));
        RunArgs::from_arg_matches(&command.get_matches_from(flags)).unwrap().into_settings()
    }

    #[test]
    fn the_flags_and_the_shipped_file_give_the_librarys_defaults() {
        assert_eq!(settings("", &[]), Settings::default());
        assert_eq!(settings(include_str!("../../config.toml"), &[]), Settings::default());
    }

    #[test]
    fn the_shipped_file_shows_every_setting_with_a_valid_value() {
        let is_example = |line: &&str| line.split_once(" = ").is_some_and(|(name, _)| !name.contains(' '));
        let lines = include_str!("../../config.toml")
            .lines()
            .map(|line| line.strip_prefix("# ").filter(is_example).unwrap_or(line));
        let shown = parse(&lines.collect::<Vec<_>>().join("\n")).unwrap();
        for flag in flags() {
            assert!(shown.iter().any(|setting| flag.get_id() == setting.id.as_str()), "{flag}");
        }
    }

    #[test]
    fn flags_win_over_the_file() {
        let file =
            "per-host = 5\nconcurrency = 1_000\nwarc = true\nassets = true\nexclude = ['a,b']\ntracking_params = []";
        let settings = settings(file, &["--per-host", "7", "--warc=false"]);
        assert_eq!((settings.per_host, settings.concurrency, settings.warc, settings.assets), (7, 1000, false, true));
        assert_eq!((settings.exclude, settings.keys.drop_params), (vec!["a,b".to_owned()], vec![]));
    }

    #[test]
    fn a_mistake_gets_its_line_and_its_fix() {
        for (mistake, fix) in [
            ("concurency = 2", "did you mean `concurrency`"),
            ("delay = 2", "such as 500ms"),
            ("delay = 2s", "in straight quotes"),
            ("scope = 'site'", "host, prefix, domain, any"),
            ("warc = 'yes'", "true, false"),
            ("timeout = ['1s']", "single value"),
            ("[crawl]", "no sections"),
            ("per-host = 1", "also set on line"),
        ] {
            let (line, problem) = parse(&format!("per_host = 1\n\n{mistake}")).err().unwrap();
            assert!(
                problem.contains(fix) && (line == 3 || problem.contains("line 3")),
                "{mistake}: line {line}: {problem}"
            );
        }
    }
}
