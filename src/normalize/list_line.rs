//! A line of a list of URLs or domains, as people write it.

use super::{Fingerprint, Parts, Seed};

const QUOTES: [(char, char); 5] = [('"', '"'), ('\'', '\''), ('“', '”'), ('‘', '’'), ('<', '>')];

/// `line` without its comment, and without the blanks and quotes around it.
pub(crate) fn content_of_line(line: &str) -> &str {
    let is_blank = |letter: char| letter.is_whitespace() || matches!(letter, '\u{feff}' | '\u{200b}');
    let comment = line.match_indices('#').map(|(at, _)| at).find(|&at| at == 0 || line[..at].ends_with(is_blank));
    let text = line[..comment.unwrap_or(line.len())].trim_matches(is_blank);
    let item = text.trim_end_matches([',', ';']);
    let in_quotes = QUOTES.into_iter().find_map(|(open, close)| item.strip_prefix(open)?.strip_suffix(close));
    in_quotes.map_or(text, str::trim)
}

/// `None` for a blank line or a comment.
pub(crate) fn parse_line(line: &str) -> Option<Result<Seed, String>> {
    let text = content_of_line(line);
    let has_second_url =
        || text.match_indices("http").any(|(at, _)| text[..at].ends_with(' ') && text[at..].contains("://"));
    Some(match text {
        "" => return None,
        _ if text.contains(['\u{fffd}', '\0']) => Err("this is not UTF-8 text; save the file as UTF-8".into()),
        // The URL Standard would join the pieces in silence.
        _ if text.contains(['\t', '\n', '\r']) || has_second_url() => {
            Err("it holds more than a URL; write one a line, or name the column of a table".into())
        }
        _ => text.parse().map_err(|error| format!("{error}")),
    })
}

/// Stands in a blocklist for all URLs of a host and its subdomains. No key starts with a space, so it is no URL's mark.
/// The marks are a stored format.
pub(crate) struct DomainMark;

impl DomainMark {
    /// A list that has any domain has this too. Without it, no false positive can block a whole site.
    pub fn of_any() -> Fingerprint {
        Fingerprint::of(b" domains")
    }

    fn of(name: &str, port: Option<&str>) -> Fingerprint {
        Fingerprint::of(format!(" domain {} {}", name.trim_end_matches('.'), port.unwrap_or_default()).as_bytes())
    }

    /// The mark of a `line` that names a host with no scheme and no path, and perhaps with a port.
    pub fn of_line(line: &str) -> Option<Fingerprint> {
        let text = content_of_line(line);
        let host = text.strip_suffix('/').unwrap_or(text);
        if host.contains(['/', '\\', '?', '#']) {
            return None;
        }
        let url = parse_line(host)?.ok()?;
        let port = host.rsplit_once(':').map(|(_, port)| port).filter(|port| port.parse::<u16>().is_ok());
        Some(Self::of(Parts::of(url.as_str()).name(), port))
    }

    /// The marks of all lines that would cover `url`.
    pub fn all_for(url: Parts) -> Vec<Fingerprint> {
        let name = url.name();
        let default_port = if url.secure { "443" } else { "80" };
        let port = url.host[name.len()..].strip_prefix(':').unwrap_or(default_port);
        let mut domains = vec![name];
        if url.address().is_none() {
            domains.extend(name.match_indices('.').map(|(dot, _)| &name[dot + 1..]));
        }
        domains.into_iter().flat_map(|domain| [Self::of(domain, None), Self::of(domain, Some(port))]).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bare_domain_covers_its_subdomains_on_any_scheme_and_port() {
        for (line, url, is_covered) in [
            ("a.test", "http://a.test:8080/x?y", true),
            ("\"A.test.\" # note", "https://www.b.a.test/", true),
            ("a.test/", "https://a.test./x", true),
            ("bücher.test", "https://xn--bcher-kva.test/x", true),
            ("a.test:443", "https://a.test/x", true),
            ("[::1]", "http://[::1]:81/x", true),
            ("a.test:81", "http://a.test/", false),
            ("a.test", "https://ba.test/", false),
            ("www.a.test", "https://a.test/", false),
            ("https://a.test/", "https://a.test/x", false),
            ("a.test/x", "https://a.test/y", false),
        ] {
            let marks = DomainMark::all_for(Parts::of(url));
            assert_eq!(DomainMark::of_line(line).is_some_and(|mark| marks.contains(&mark)), is_covered, "{line} {url}");
        }
    }
}
