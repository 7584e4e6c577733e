//! The name of a host table: `example.com`, `example.com:8080` or `*.example.com`.

use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;

use url::{Host, Url};

const ACCEPTED_FORMS: &str = r#"write a name such as "example.com", "example.com:8080" or "*.example.com""#;

/// The hosts that a table is for. Two spellings of the same hosts give equal patterns.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct HostPattern {
    /// As a URL has it: in lower case and Punycode, and an IPv6 address in brackets. It has no final dot.
    pub(super) name: String,
    /// `None` matches every port.
    pub(super) port: Option<u16>,
    /// Whether the pattern matches the subdomains of `name`, in place of `name` itself.
    pub(super) is_wildcard: bool,
}

impl FromStr for HostPattern {
    /// The problem and its fix. It never quotes a text that could hold a login.
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if text.contains(['/', '@', '?', '#']) {
            return Err(problem_with_url(text));
        }
        if text == "*" {
            return Err("`*` would be every host; for that, write the settings outside any table".into());
        }
        let (is_wildcard, host) = match text.strip_prefix("*.") {
            Some(domain) => (true, domain),
            None => (false, text),
        };
        if host.contains('*') {
            return Err(r#"a `*` can only stand for the subdomains of a name, as in "*.example.com""#.into());
        }
        if let Ok(address) = host.parse::<Ipv6Addr>() {
            let pattern = if is_wildcard { format!("*.[{address}]") } else { format!("[{address}]") };
            return pattern.parse();
        }

        let (name, port) = split_port(host);
        let port = port.map(parse_port).transpose()?;
        let name = match Host::parse(name.strip_suffix('.').unwrap_or(name)) {
            Ok(Host::Domain(domain)) if domain.split('.').all(is_label) => domain,
            Ok(Host::Domain(_)) | Err(_) => return Err(format!("`{name}` is not a host name; {ACCEPTED_FORMS}")),
            Ok(_) if is_wildcard => return Err("an IP address has no subdomains; write it without `*.`".into()),
            Ok(address) => address.to_string(),
        };
        Ok(Self { name, port, is_wildcard })
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_wildcard {
            f.write_str("*.")?;
        }
        f.write_str(&self.name)?;
        if let Some(port) = self.port {
            write!(f, ":{port}")?;
        }
        Ok(())
    }
}

/// The name and the port of `host`. An IPv6 address keeps its brackets.
pub(super) fn split_port(host: &str) -> (&str, Option<&str>) {
    match host.rsplit_once(':') {
        Some((name, port)) if !port.ends_with(']') => (name, Some(port)),
        _ => (host, None),
    }
}

fn parse_port(text: &str) -> Result<u16, String> {
    match text.parse() {
        Ok(port) if port > 0 => Ok(port),
        _ => Err(r#"a port is a number from 1 to 65535, as in "example.com:8080""#.into()),
    }
}

/// The URL Standard lets through commas, quotes and more, which no resolver accepts.
fn is_label(label: &str) -> bool {
    !label.is_empty() && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_'))
}

fn problem_with_url(text: &str) -> String {
    let problem = "a table is named by a host, not by a URL";
    let with_scheme = if text.contains("://") { text.to_owned() } else { format!("http://{text}") };
    match Url::parse(&with_scheme) {
        // A mistyped login can be taken for the host.
        Ok(url) if url.has_host() && !text.contains('@') => {
            let host = &url[url::Position::BeforeHost..url::Position::AfterPort];
            format!(r#"{problem}; write [hosts."{host}"]"#)
        }
        _ => format!("{problem}; {ACCEPTED_FORMS}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_has_one_spelling() {
        for (written, normal) in [
            ("Example.COM.", "example.com"),
            ("bücher.test:08080", "xn--bcher-kva.test:8080"),
            ("*.Bücher.test.:443", "*.xn--bcher-kva.test:443"),
            ("0:0::1", "[::1]"),
            ("[0:0::1]:81", "[::1]:81"),
            ("127.0.0.1", "127.0.0.1"),
        ] {
            assert_eq!(written.parse::<HostPattern>().unwrap().to_string(), normal);
        }
    }

    #[test]
    fn a_bad_name_gets_its_fix_and_no_login_is_quoted() {
        for (written, fix) in [
            ("https://a.test:8/x", r#"write [hosts."a.test:8"]"#),
            ("a.test/docs", r#"write [hosts."a.test"]"#),
            ("ann:hush@a.test", "not by a URL"),
            ("*", "outside any table"),
            ("a*.test", "subdomains of a name"),
            ("*.*.test", "subdomains of a name"),
            ("*.127.0.0.1", "no subdomains"),
            ("a.test:0", "1 to 65535"),
            ("a.test:", "1 to 65535"),
            ("", "not a host name"),
            (".a.test", "not a host name"),
            ("a.test,b.test", "not a host name"),
        ] {
            let problem = written.parse::<HostPattern>().unwrap_err();
            assert!(problem.contains(fix) && !problem.contains("hush"), "{written}: {problem}");
        }
    }
}
