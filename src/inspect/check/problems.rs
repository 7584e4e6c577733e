//! Which answers surely are broken, and which only leave a doubt.

use serde::Serialize;

use crate::inspect::troubles::{outage_in_words, status_in_words};
use crate::{ErrorKind, Page};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Level {
    Error,
    Notice,
}

#[derive(Clone)]
pub(super) struct Problem {
    pub level: Level,
    pub words: String,
}

/// Whether `words`, which may have a failure's text in them, say that there is no server, or none that browsers take.
fn is_surely_down(words: &str) -> bool {
    let has = |kind: ErrorKind| words.contains(&format!("{}: ", kind.name()));
    // The system's words for a name server or a network that is away, which may be ours.
    let may_be_ours = ["Temporary failure", "Try again", "unreachable"].iter().any(|sign| words.contains(sign));
    [ErrorKind::Dns, ErrorKind::Connect, ErrorKind::Tls].into_iter().any(has) && !may_be_ours
}

impl Problem {
    pub fn error(words: impl Into<String>) -> Self {
        Self { level: Level::Error, words: words.into() }
    }

    pub fn notice(words: impl Into<String>) -> Self {
        Self { level: Level::Notice, words: words.into() }
    }

    fn error_if(is_sure: bool, words: String) -> Self {
        if is_sure { Self::error(words) } else { Self::notice(words) }
    }

    /// `outage` is why its host's robots.txt, or all of its pages, could not be had.
    pub fn of_outage(outage: &str) -> Self {
        Self::error_if(is_surely_down(outage), format!("its host is out of reach, since {}", outage_in_words(outage)))
    }

    /// `None` unless `page` is dead. Another site may well be slow or away for a moment, or only for a crawler.
    pub fn of_page(page: &Page, is_own: bool) -> Option<Self> {
        if let Some((kind, error)) = page.error_kind.zip(page.error.clone()) {
            let is_sure = match kind {
                ErrorKind::BotCheck => return Some(Self::notice("its site has sent a check for bots")),
                ErrorKind::PrivateAddress | ErrorKind::Proxy | ErrorKind::TooComplex => false,
                ErrorKind::Redirect => true,
                _ => is_own || is_surely_down(&error),
            };
            return Some(Self::error_if(is_sure, error));
        }
        let status = page.status.filter(|&status| status >= 400)?;
        let is_sure = match status {
            404 | 410 => true,
            400 | 414 | 503 => is_own,
            _ => (500..600).contains(&status),
        };
        Some(Self::error_if(is_sure, status_in_words(status)))
    }
}

#[test]
fn a_name_that_does_not_exist_is_an_error_and_a_name_server_that_is_away_is_not() {
    let level = |failure: &str| Problem::of_outage(&format!("https://a.test/robots.txt: {failure}")).level;
    assert_eq!(level("dns: failed to lookup address information: Name or service not known"), Level::Error);
    assert_eq!(level("dns: failed to lookup address information: Temporary failure in name resolution"), Level::Notice);
    assert_eq!(level("connect: Network is unreachable (os error 101)"), Level::Notice);
    assert_eq!(level("timeout: no complete response within 30s"), Level::Notice);
    assert_eq!(level("the server answered 500"), Level::Notice);
}
