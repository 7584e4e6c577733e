//! Finding and reading the settings file: TOML with a key for each flag of `crawler run`, and `[hosts."NAME"]` tables.
//!
//! A mistake is reported with its line and its fix. No message quotes a value, which may be a password.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use clap::{Arg, ArgAction, ArgMatches, ValueEnum};
use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue};

use super::Failure;
use super::config::{Config, Origin, Setting, innermost};
use super::run_args::{check_value, run_flags};
use super::values::{Named, count, duration};
use crate::error::IoContext;
use crate::settings::{HostPattern, InvalidValue};
use crate::{HostSettings, Secret};

const DEFAULT_FILE: &str = "config.toml";
const MAX_BYTES: u64 = 1 << 20;
const HOSTS: &str = "hosts";
/// The settings of a host table. Each is written as the flag of the same name is.
const HOST_KEYS: [&str; 5] = ["delay", "per_host", "header", "max_pages", "render"];
const HOST_TABLE_FORM: &str = r#"write [hosts."example.com"] on a line, and that host's settings below it"#;
/// How alike two names must be, from 0 to 1, for one to be suggested in place of the other.
const MIN_LIKENESS: f64 = 0.8;

#[derive(Debug)]
pub(super) struct Mistake {
    pub line: usize,
    pub problem: String,
}

/// One `name = value`, or one table with its name.
struct Entry<'a> {
    name: &'a str,
    value: &'a DeValue<'a>,
    line: usize,
}

impl Entry<'_> {
    /// The id of the flag with this name. A name may have dashes or underscores.
    fn id(&self) -> String {
        self.name.replace('-', "_")
    }

    fn mistake(&self, problem: impl Into<String>) -> Mistake {
        Mistake { line: self.line, problem: problem.into() }
    }

    fn invalid(&self, problem: &str) -> Mistake {
        self.mistake(format!("invalid `{}`: {problem}", self.name))
    }
}

/// The line on which each name of one table was set. TOML itself refuses only a name that is spelled the same twice.
#[derive(Default)]
struct LinesByName(BTreeMap<String, usize>);

impl LinesByName {
    fn add(&mut self, normalized_name: String, entry: &Entry) -> Result<(), Mistake> {
        match self.0.insert(normalized_name, entry.line) {
            Some(other) => {
                Err(entry.mistake(format!("`{}` is also set on line {other}; remove one of them", entry.name)))
            }
            None => Ok(()),
        }
    }
}

struct Parser<'a> {
    text: &'a str,
    flags: Vec<Arg>,
}

/// Reads the file that the command names, or else the one in the working folder, if the command takes settings at all.
pub(super) fn read_for_command(matches: &ArgMatches) -> Result<Config, Failure> {
    match innermost(matches).try_get_one::<PathBuf>("config") {
        Ok(Some(path)) => parse_file(path, &read(path)?),
        Ok(None) if Path::new(DEFAULT_FILE).is_file() => match read(Path::new(DEFAULT_FILE))? {
            text if is_of_another_program(&text) => Ok(Config::default()),
            text => parse_file(Path::new(DEFAULT_FILE), &text),
        },
        _ => Ok(Config::default()),
    }
}

/// Hugo, Zola and many others call their files `config.toml` too. One of ours, even with a mistake, has one of our names
/// at its top, or only misspellings of them. Or it has a section with nothing but ours.
fn is_of_another_program(text: &str) -> bool {
    let flags = run_flags();
    let ids = || flags.iter().map(|flag| flag.get_id().as_str());
    let is_ours = |name: &str| ids().any(|id| id == name.replace('-', "_"));
    let is_of_ours = |(key, value): (&Spanned<DeString>, &Spanned<DeValue>)| match (&**key.get_ref(), value.get_ref()) {
        (HOSTS, DeValue::Table(_)) => true,
        (_, DeValue::Table(section)) => !section.is_empty() && section.iter().all(|(key, _)| is_ours(key.get_ref())),
        (name, _) => is_ours(name),
    };
    let is_misspelled = |(key, _): (&Spanned<DeString>, _)| most_alike(key.get_ref(), ids()).is_some();
    match DeTable::parse(text) {
        // Hugo has a `timeout` too.
        Ok(document) if document.get_ref().iter().any(|(key, _)| key.get_ref().eq_ignore_ascii_case("baseURL")) => true,
        Ok(document) => !document.get_ref().iter().any(is_of_ours) && !document.get_ref().iter().all(is_misspelled),
        Err(_) => {
            !text.lines().filter_map(|line| line.split(['=', ':']).next()).any(|name| is_ours(name.trim()))
                && !text.contains("[hosts")
                && !text.contains('\0')
        }
    }
}

fn read(path: &Path) -> Result<String, Failure> {
    let mut bytes = Vec::new();
    let file = File::open(path).or_cannot("read", path)?;
    file.take(MAX_BYTES + 1).read_to_end(&mut bytes).or_cannot("read", path)?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(Failure::Usage(format!(
            "{} is over 1 MiB, so it is not a settings file; name another with --config",
            path.display()
        )));
    }
    let (text, _encoding, _had_errors) = encoding_rs::UTF_8.decode(&bytes);
    Ok(text.into_owned())
}

fn parse_file(path: &Path, text: &str) -> Result<Config, Failure> {
    match parse(text) {
        Ok(config) => Ok(Config { path: path.to_owned(), ..config }),
        Err(Mistake { line, problem }) => Err(Failure::Usage(format!("{}, line {line}: {problem}", path.display()))),
    }
}

pub(super) fn parse(text: &str) -> Result<Config, Mistake> {
    let parser = Parser { text, flags: run_flags() };
    parser.check_encoding()?;
    let document = DeTable::parse(text).map_err(|error| parser.syntax_mistake(&error))?;

    let mut config = Config::default();
    let mut lines = LinesByName::default();
    for (key, value) in document.get_ref() {
        let entry = parser.entry(key, value);
        if entry.name == HOSTS {
            config.hosts = parser.host_tables(&entry)?;
            continue;
        }
        let Some(flag) = parser.flag(&entry.id()) else { return Err(parser.unknown_setting(&entry)) };
        lines.add(entry.id(), &entry)?;
        let values = flag_values(flag, &entry)?.into_iter().map(OsString::from).collect();
        config.settings.insert(entry.id(), Setting { values, origin: Origin::File { line: entry.line } });
    }
    Ok(config)
}

impl Parser<'_> {
    fn line_at(&self, offset: usize) -> usize {
        self.text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1
    }

    fn entry<'a>(&self, key: &'a Spanned<DeString<'a>>, value: &'a Spanned<DeValue<'a>>) -> Entry<'a> {
        Entry { name: key.get_ref(), value: value.get_ref(), line: self.line_at(key.span().start) }
    }

    fn flag(&self, id: &str) -> Option<&Arg> {
        self.flags.iter().find(|flag| flag.get_id() == id)
    }

    /// Bytes that were not UTF-8 have been replaced by now. In a comment they do no harm.
    fn check_encoding(&self) -> Result<(), Mistake> {
        for (index, line) in self.text.lines().enumerate() {
            let before_comment = line.split('#').next().unwrap_or_default();
            if before_comment.contains([char::REPLACEMENT_CHARACTER, '\0']) {
                return Err(Mistake {
                    line: index + 1,
                    problem: "this is not UTF-8 text; save the file as UTF-8".into(),
                });
            }
        }
        Ok(())
    }

    fn syntax_mistake(&self, error: &toml::de::Error) -> Mistake {
        let line = self.line_at(error.span().unwrap_or_default().start);
        let text_of_line = self.text.lines().nth(line - 1).unwrap_or_default();
        let fix = if text_of_line.trim_start().starts_with("[hosts") {
            r#"write each host's table once, with its name in straight quotes: [hosts."*.example.com"]"#
        } else {
            r#"write each setting once, as `name = value`, with text and times in straight quotes: delay = "1s", exclude = ['\.pdf$']"#
        };
        Mistake { line, problem: format!("{}; {fix}", error.message()) }
    }

    fn unknown_setting(&self, entry: &Entry) -> Mistake {
        let name = entry.name;
        if entry.value.is_table() {
            return entry.mistake(format!(r#"settings have no sections but [hosts."NAME"]; remove `[{name}]`"#));
        }
        if name == "fresh" {
            return entry.mistake("`fresh` would make every run start again; remove it, and give --fresh to one run");
        }
        let ids = self.flags.iter().map(|flag| flag.get_id().as_str());
        entry.mistake(match most_alike(name, ids) {
            Some(id) => format!("unknown setting `{name}`; did you mean `{id}`?"),
            None => format!("unknown setting `{name}`; remove it, or use a name from `crawler run --help`"),
        })
    }

    /// The tables in `hosts`, by their normalized names.
    fn host_tables(&self, hosts: &Entry) -> Result<BTreeMap<String, HostSettings>, Mistake> {
        let DeValue::Table(tables) = hosts.value else { return Err(hosts.invalid(HOST_TABLE_FORM)) };
        let mut all = BTreeMap::new();
        let mut lines = LinesByName::default();
        for (key, value) in tables {
            let host = self.entry(key, value);
            let DeValue::Table(table) = host.value else {
                return Err(host.mistake(format!("`hosts` holds only tables; {HOST_TABLE_FORM}")));
            };
            self.check_name_is_quoted(&host, table)?;
            let pattern: HostPattern = host.name.parse().map_err(|problem: String| host.mistake(problem))?;
            lines.add(pattern.to_string(), &host)?;
            all.insert(pattern.to_string(), self.host_settings(table)?);
        }
        Ok(all)
    }

    /// TOML reads `[hosts.example.com]` as a table `com` inside a table `example`.
    fn check_name_is_quoted(&self, host: &Entry, table: &DeTable) -> Result<(), Mistake> {
        let mut labels = vec![host.name];
        let mut line = host.line;
        let mut table = table;
        while let Some((key, inner)) = inner_table(table) {
            labels.push(key.get_ref());
            line = self.line_at(key.span().start);
            table = inner;
        }
        if labels.len() == 1 {
            return Ok(());
        }
        let fix = match labels.join(".").parse::<HostPattern>() {
            Ok(pattern) => format!(r#"write [hosts."{pattern}"]"#),
            Err(problem) => problem,
        };
        Err(Mistake { line, problem: format!("a host's name must be in quotes as a whole; {fix}") })
    }

    fn host_settings(&self, table: &DeTable) -> Result<HostSettings, Mistake> {
        let mut settings = HostSettings::default();
        let mut lines = LinesByName::default();
        for (key, value) in table {
            let entry = self.entry(key, value);
            let id = entry.id();
            let flag = match self.flag(&id) {
                Some(flag) if HOST_KEYS.contains(&id.as_str()) => flag,
                _ => return Err(self.unknown_host_setting(&entry)),
            };
            for text in flag_values(flag, &entry)? {
                set_host_value(&mut settings, &id, text).map_err(|problem| entry.invalid(&problem))?;
            }
            // The earlier entries have passed this check, so a problem is this entry's.
            if let Err(InvalidValue { problem, .. }) = settings.check() {
                return Err(entry.invalid(problem));
            }
            lines.add(id, &entry)?;
        }
        Ok(settings)
    }

    fn unknown_host_setting(&self, entry: &Entry) -> Mistake {
        let name = entry.name;
        let id = entry.id();
        let accepted = format!("a host's table takes only {}", HOST_KEYS.join(", "));
        entry.mistake(if id == "max_pages_per_host" {
            format!("in a host's table, write `max_pages` for `{name}`")
        } else if self.flag(&id).is_some() {
            format!("{accepted}; to set `{name}` for all hosts, move it above the first table")
        } else if let Some(key) = most_alike(name, HOST_KEYS) {
            format!("unknown setting `{name}`; did you mean `{key}`?")
        } else {
            format!("unknown setting `{name}`; {accepted}")
        })
    }
}

/// The first table in `table` that is not under a setting's name, with its key.
fn inner_table<'a, 'text>(table: &'a DeTable<'text>) -> Option<(&'a Spanned<DeString<'text>>, &'a DeTable<'text>)> {
    for (key, value) in table {
        if let DeValue::Table(inner) = value.get_ref()
            && !HOST_KEYS.contains(&key.get_ref().as_ref())
        {
            return Some((key, inner));
        }
    }
    None
}

/// `id` is one of [`HOST_KEYS`].
fn set_host_value(settings: &mut HostSettings, id: &str, text: String) -> Result<(), String> {
    match id {
        "delay" => settings.delay = Some(duration(&text)?),
        "per_host" => settings.per_host = Some(count(&text)?),
        "max_pages" => settings.max_pages = Some(count(&text)?),
        "render" => settings.render = Some(Named::from_str(&text, false)?.0),
        "header" => settings.headers.push(Secret::from(text)),
        _ => unreachable!("`{id}` is not a setting of a host"),
    }
    Ok(())
}

/// The one of `known` that `name` is most likely a misspelling of.
fn most_alike<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = name.to_lowercase();
    let likeness = |candidate: &str| strsim::jaro_winkler(&name, candidate);
    let best = known.into_iter().max_by(|one, other| likeness(one).total_cmp(&likeness(other)))?;
    if likeness(best) > MIN_LIKENESS { Some(best) } else { None }
}

/// The value of `entry` as it would be typed after `flag`, once for each item of a list.
fn flag_values(flag: &Arg, entry: &Entry) -> Result<Vec<String>, Mistake> {
    let takes_list = matches!(flag.get_action(), ArgAction::Append);
    let items = match entry.value {
        DeValue::Array(items) if takes_list => items.iter().map(|item| item.get_ref()).collect(),
        value => vec![value],
    };
    let mut texts = Vec::new();
    for item in items {
        let text = match item {
            DeValue::String(text) => text.to_string(),
            DeValue::Integer(number) => number.to_string(),
            DeValue::Float(number) => number.to_string(),
            DeValue::Boolean(switch) => switch.to_string(),
            _ if takes_list => return Err(entry.invalid(r#"write a list of texts, such as ["a", "b"]"#)),
            _ => return Err(entry.invalid("it takes a single value")),
        };
        check_value(flag, text.as_ref()).map_err(|problem| entry.invalid(&problem))?;
        texts.push(text);
    }
    Ok(texts)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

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
            ("state = 'caf\u{fffd}'", "not UTF-8"),
        ] {
            let Mistake { line, problem } = parse(&format!("per_host = 1\n\n{mistake}")).err().unwrap();
            assert!(problem.contains(fix), "{mistake}: {problem}");
            assert!(line == 3 || problem.contains("line 3"), "{mistake}: line {line}");
        }
    }

    #[test]
    fn a_mistake_in_a_host_table_gets_its_line_and_its_fix_and_no_header_is_quoted() {
        for (text, expected_line, fix) in [
            ("hosts = ['a.test']", 1, r#"write [hosts."example.com"]"#),
            ("[hosts]\ndelay = '1s'", 2, "holds only tables"),
            ("\n[hosts.www.a.test]\ndelay = '1s'", 2, r#"write [hosts."www.a.test"]"#),
            ("[hosts.127.0.0.1]", 1, r#"write [hosts."127.0.0.1"]"#),
            ("[hosts.*.a.test]", 1, "its name in straight quotes"),
            ("[hosts.localhost:8000]", 1, "its name in straight quotes"),
            ("[hosts.'https://a.test/']", 1, r#"write [hosts."a.test"]"#),
            ("[hosts.'https://ann:hush@a.test/']", 1, "not by a URL"),
            ("[hosts.'*']", 1, "outside any table"),
            ("[hosts.'A.test']\n[hosts.'a.test.']", 2, "also set on line 1"),
            ("[hosts.'a.test']\ndelay = '1s'\nper_host = 0", 3, "at least 1"),
            ("[hosts.'a.test']\ndelay = 1", 2, "such as 500ms"),
            ("[hosts.'a.test']\ndelay = '999y'", 2, "at most 100 years"),
            ("[hosts.'a.test']\nheader = ['hush']", 2, "Name: value"),
            ("[hosts.'a.test']\nheader = { Cookie = 'hush' }", 2, "list of texts"),
            ("[hosts.'a.test']\nheaders = ['A: hush']", 2, "did you mean `header`"),
            ("[hosts.'a.test']\ncookie = 'hush'", 2, "takes only delay, per_host, header, max_pages"),
            ("[hosts.'a.test']\nmax_pages_per_host = 1", 2, "write `max_pages`"),
            ("[hosts.'a.test']\nwarc = true", 2, "above the first table"),
        ] {
            let Mistake { line, problem } = parse(text).err().unwrap();
            assert!(problem.contains(fix) && !problem.contains("hush"), "{text}: {problem}");
            assert_eq!(line, expected_line, "{text}: {problem}");
        }
    }

    #[test]
    fn a_host_table_is_written_as_the_flags_are() {
        let config =
            parse("[hosts.'A.test']\ndelay = '2s'\nper-host = 3\nmax_pages = '1k'\nheader = 'A: 1'\nrender = 'auto'")
                .unwrap();
        let expected = HostSettings {
            delay: Some(Duration::from_secs(2)),
            per_host: Some(3),
            headers: vec!["A: 1".into()],
            max_pages: Some(1000),
            render: Some(crate::Render::Auto),
        };
        assert_eq!(config.hosts, BTreeMap::from([("a.test".to_owned(), expected)]));
    }
}
