//! Settings that hold for some hosts only.
//!
//! Several tables can match one host. Each setting then comes from the most specific table that has it: the one for
//! the name and port, then the one for the name, then the wildcards from the longest to the shortest. Headers are
//! merged in the same way, name by name.

use std::collections::BTreeMap;
use std::time::Duration;

use foldhash::HashMap;

use super::host_pattern::{HostPattern, split_port};
use super::{HEADER_FORM, MAX_DURATION, Render, Secret, TOO_LONG, header_has_name, header_name, parse_header};
use crate::Error;
use crate::error::Result;

const HTTP_PORT: u16 = 80;
const HTTPS_PORT: u16 = 443;

/// A `[hosts."NAME"]` table of the settings file. Whatever it leaves out is as for any other host.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct HostSettings {
    /// In place of [`Settings::delay`](super::Settings::delay).
    pub delay: Option<Duration>,
    /// In place of [`Settings::per_host`](super::Settings::per_host).
    pub per_host: Option<u32>,
    /// Request headers as `Name: value`. Each replaces those of its name in [`Settings::headers`](super::Settings::headers).
    pub headers: Vec<Secret>,
    /// In place of [`Settings::max_pages_per_host`](super::Settings::max_pages_per_host).
    pub max_pages: Option<u64>,
    /// In place of [`Settings::render`](super::Settings::render).
    pub render: Option<Render>,
}

/// A value that a host table cannot have.
pub(crate) struct InvalidValue {
    /// The setting's name in the table.
    pub key: &'static str,
    pub problem: &'static str,
}

impl HostSettings {
    pub(crate) fn check(&self) -> Result<(), InvalidValue> {
        if self.delay.is_some_and(|delay| delay > MAX_DURATION) {
            return Err(InvalidValue { key: "delay", problem: TOO_LONG });
        }
        if self.per_host == Some(0) {
            return Err(InvalidValue { key: "per_host", problem: "it must be at least 1" });
        }
        if self.headers.iter().any(|header| parse_header(header).is_none()) {
            return Err(InvalidValue { key: "header", problem: HEADER_FORM });
        }
        Ok(())
    }

    /// Takes from `other`, a less specific table, whatever this one leaves out.
    fn fill_from(&mut self, other: &Self) {
        self.delay = self.delay.or(other.delay);
        self.per_host = self.per_host.or(other.per_host);
        self.max_pages = self.max_pages.or(other.max_pages);
        self.render = self.render.or(other.render);

        let mut inherited = other.headers.clone();
        for name in self.headers.iter().filter_map(header_name) {
            inherited.retain(|header| !header_has_name(header, name));
        }
        self.headers.append(&mut inherited);
    }
}

/// The tables of one name, by their port. `None` is the table for every port.
type TablesByPort = BTreeMap<Option<u16>, HostSettings>;

/// Finds the settings of a host.
#[derive(Clone, Default)]
pub(crate) struct HostTables {
    by_name: HashMap<String, TablesByPort>,
    /// The wildcards, by what follows their `*.`.
    by_parent_domain: HashMap<String, TablesByPort>,
}

impl HostTables {
    /// Checks the names and the values of `tables`, which are [`Settings::hosts`](super::Settings::hosts).
    pub fn new(tables: &BTreeMap<String, HostSettings>) -> Result<Self> {
        let mut all = Self::default();
        for (name, table) in tables {
            let pattern: HostPattern = name.parse().map_err(|problem| Error::setting("hosts", problem))?;
            if let Err(InvalidValue { key, problem }) = table.check() {
                return Err(Error::setting("hosts", format!("`{key}` of {pattern}: {problem}")));
            }
            let names = if pattern.is_wildcard { &mut all.by_parent_domain } else { &mut all.by_name };
            let ports = names.entry(pattern.name.clone()).or_default();
            if ports.insert(pattern.port, table.clone()).is_some() {
                return Err(Error::setting("hosts", format!("two tables are for {pattern}; make them one")));
            }
        }
        Ok(all)
    }

    pub fn is_empty(&self) -> bool {
        self.by_name.is_empty() && self.by_parent_domain.is_empty()
    }

    /// The settings of `host`, which is a name with its port unless that is the default.
    pub fn get(&self, host: &str) -> HostSettings {
        match port_of(host) {
            Some(port) => self.merged(host, &[Some(port), None]),
            None => self.merged(host, &[Some(HTTPS_PORT), Some(HTTP_PORT), None]),
        }
    }

    /// As [`Self::get`], for a request over plain http. A table for port 443 does not apply to a request to port 80,
    /// so that its headers are always encrypted.
    pub fn get_for_plain_http(&self, host: &str) -> HostSettings {
        self.merged(host, &[Some(port_of(host).unwrap_or(HTTP_PORT)), None])
    }

    /// As [`Self::get_for_plain_http`], from only the tables that name the port. Port 443 stands for https.
    pub fn get_naming_http_port(&self, host: &str) -> HostSettings {
        match port_of(host).unwrap_or(HTTP_PORT) {
            HTTPS_PORT => HostSettings::default(),
            port => self.merged(host, &[Some(port)]),
        }
    }

    /// Merges the tables for the name of `host` and these `ports`, in that order. `None` is the table for every port.
    fn merged(&self, host: &str, ports: &[Option<u16>]) -> HostSettings {
        let mut settings = HostSettings::default();
        if self.is_empty() {
            return settings;
        }
        let (name, _) = split_port(host);
        for tables in self.matching(name.strip_suffix('.').unwrap_or(name)) {
            for table in ports.iter().filter_map(|port| tables.get(port)) {
                settings.fill_from(table);
            }
        }
        settings
    }

    /// The tables for `name` itself, and then those of each wildcard that covers it, the longest first.
    fn matching(&self, name: &str) -> impl Iterator<Item = &TablesByPort> {
        let parent_domains = name.match_indices('.').map(|(dot, _)| &name[dot + 1..]);
        let wildcards = parent_domains.filter_map(|domain| self.by_parent_domain.get(domain));
        self.by_name.get(name).into_iter().chain(wildcards)
    }
}

fn port_of(host: &str) -> Option<u16> {
    let (_, port) = split_port(host);
    port?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tables<const N: usize>(tables: [(&str, HostSettings); N]) -> Result<HostTables> {
        HostTables::new(&tables.into_iter().map(|(name, table)| (name.to_owned(), table)).collect())
    }

    fn max_pages(pages: u64) -> HostSettings {
        HostSettings { max_pages: Some(pages), ..HostSettings::default() }
    }

    fn headers(headers: &[&str]) -> HostSettings {
        HostSettings { headers: headers.iter().map(|&header| header.into()).collect(), ..HostSettings::default() }
    }

    #[test]
    fn the_most_specific_table_wins() {
        let tables = tables([
            ("a.b.test:8", max_pages(1)),
            ("A.b.test", max_pages(2)),
            ("*.b.test:8", max_pages(3)),
            ("*.b.test", max_pages(4)),
            ("*.test", max_pages(5)),
            ("tls.test:443", max_pages(6)),
            ("plain.test:80", max_pages(7)),
            ("::1", max_pages(8)),
        ])
        .unwrap();
        for (host, expected) in [
            ("a.b.test:8", Some(1)),
            ("a.b.test:9", Some(2)),
            ("a.b.test.", Some(2)),
            ("x.b.test:8", Some(3)),
            ("x.a.b.test", Some(4)),
            ("b.test", Some(5)),
            ("ab.test", Some(5)),
            ("tls.test", Some(6)),
            ("tls.test:8", Some(5)),
            ("plain.test", Some(7)),
            ("[::1]", Some(8)),
            ("[::1]:8", Some(8)),
            ("test", None),
            ("a.b.test.example", None),
        ] {
            assert_eq!(tables.get(host).max_pages, expected, "{host}");
        }
        assert_eq!(tables.get_for_plain_http("tls.test").max_pages, Some(5));
    }

    #[test]
    fn tables_merge_setting_by_setting_and_header_by_header() {
        let wide = HostSettings { per_host: Some(9), ..headers(&["x-key: wide", "X-Team: 1", "X-Team: 2"]) };
        let merged = tables([("*.test", wide), ("a.test", headers(&["X-Key: own"]))]).unwrap().get("a.test");
        assert_eq!(merged, HostSettings { per_host: Some(9), ..headers(&["X-Key: own", "X-Team: 1", "X-Team: 2"]) });
    }

    #[test]
    fn bad_tables_are_refused_without_quoting_a_header() {
        let problem = |result: Result<HostTables>| result.err().unwrap().to_string();
        assert!(problem(tables([("a.test", max_pages(1)), ("A.test.", max_pages(2))])).contains("two tables"));
        assert_eq!(
            problem(tables([("a.test", headers(&["hush"]))])),
            format!("invalid `hosts`: `header` of a.test: {HEADER_FORM}")
        );
    }
}
