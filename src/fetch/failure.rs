//! Why a URL gave no usable page.

use std::error::Error as StdError;
use std::io;

use serde::{Deserialize, Serialize};

use super::dns::DnsError;
use super::tls;

/// The kind of a page's error. In JSON it is the name in snake case.
// The order of the variants is a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// The host's name has no address.
    Dns,
    /// No connection could be made.
    Connect,
    /// The TLS handshake failed, or the certificate is not trusted.
    Tls,
    /// The response was not complete in time.
    Timeout,
    /// The connection ended before the response did.
    Reset,
    /// The answer is not valid HTTP, or the URL cannot be put in a request.
    Protocol,
    /// The body is not in the `Content-Encoding` that it claims, or a sitemap cannot be read.
    Decode,
    /// The host has a private address and is not a seed's.
    PrivateAddress,
    /// The redirect has no usable target, or is the eleventh in a row.
    Redirect,
    /// The page is too deep or too large for CSS selectors.
    TooComplex,
    /// The proxy wants a login, or does not take the one that it was given.
    Proxy,
    /// The site has sent a check for bots in place of the page.
    BotCheck,
}

impl ErrorKind {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Dns => "dns",
            Self::Connect => "connect",
            Self::Tls => "tls",
            Self::Timeout => "timeout",
            Self::Reset => "reset",
            Self::Protocol => "protocol",
            Self::Decode => "decode",
            Self::PrivateAddress => "private_address",
            Self::Redirect => "redirect",
            Self::TooComplex => "too_complex",
            Self::Proxy => "proxy",
            Self::BotCheck => "bot_check",
        }
    }

    /// Whether trying again soon may help.
    pub(crate) fn is_transient(self) -> bool {
        matches!(self, Self::Dns | Self::Connect | Self::Timeout | Self::Reset | Self::BotCheck)
    }

    /// Whether the error may be the whole host's, and so say nothing about the page.
    pub(crate) fn may_be_outage(self) -> bool {
        self.is_transient() || matches!(self, Self::Tls | Self::Protocol | Self::Proxy)
    }
}

/// Whether a response with `status` asks to be tried again.
pub(crate) fn is_transient_status(status: u16) -> bool {
    matches!(status, 408 | 429 | 500..600)
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{}: {cause}", kind.name())]
pub(crate) struct Failure {
    pub kind: ErrorKind,
    pub cause: String,
}

impl Failure {
    pub fn new(kind: ErrorKind, cause: impl ToString) -> Self {
        Self { kind, cause: cause.to_string() }
    }

    pub fn proxy_login() -> Self {
        Self::new(ErrorKind::Proxy, "it answered 407, and wants a login; give one as --proxy http://USER:PASSWORD@HOST")
    }

    pub fn private_address() -> Self {
        Self::new(ErrorKind::PrivateAddress, DnsError::Private)
    }
}

/// The next error in a chain. An `io::Error` needs care, since its `source` skips the error that it wraps.
fn cause_of<'a>(&error: &&'a (dyn StdError + 'static)) -> Option<&'a (dyn StdError + 'static)> {
    match error.downcast_ref::<io::Error>().and_then(io::Error::get_ref) {
        Some(inner) => Some(inner),
        None => error.source(),
    }
}

/// `error` and each of its causes, the root cause last.
fn causes(error: &reqwest::Error) -> impl Iterator<Item = &(dyn StdError + 'static)> {
    std::iter::successors(Some(error as &(dyn StdError + 'static)), cause_of)
}

/// The first error of type `E` in the chain of causes.
fn find_cause<E: StdError + 'static>(error: &reqwest::Error) -> Option<&E> {
    causes(error).find_map(|cause| cause.downcast_ref())
}

fn is_invalid_http(error: &reqwest::Error) -> bool {
    causes(error).any(|cause| cause.downcast_ref().is_some_and(hyper::Error::is_parse))
}

/// How HTTP/2 has ended a request that is worth sending again at once (RFC 9113, sections 7 and 8.7).
#[derive(PartialEq)]
pub(super) enum TurnedAway {
    /// The server is closing the connection, as nginx does after so many requests, or has too many streams.
    ForNow,
    NeedsHttp1,
    /// h2 has ended the connection, because the server sent more tiny or empty frames than it takes.
    TooManyFrames,
}

impl TurnedAway {
    pub fn of(error: &reqwest::Error) -> Option<Self> {
        let error = find_cause::<h2::Error>(error)?;
        if error.is_library() && error.is_go_away() && error.reason() == Some(h2::Reason::ENHANCE_YOUR_CALM) {
            return Some(Self::TooManyFrames);
        }
        if !error.is_remote() {
            return None;
        }
        match error.reason()? {
            h2::Reason::NO_ERROR if error.is_go_away() => Some(Self::ForNow),
            h2::Reason::REFUSED_STREAM => Some(Self::ForNow),
            h2::Reason::HTTP_1_1_REQUIRED => Some(Self::NeedsHttp1),
            _ => None,
        }
    }
}

/// Whether the server closed its socket without ending TLS first.
pub(super) fn lacks_close_notify(error: &reqwest::Error) -> bool {
    causes(error)
        .filter_map(|error| error.downcast_ref::<io::Error>())
        .any(|error| error.kind() == io::ErrorKind::UnexpectedEof)
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        let error = error.without_url();
        let root_cause = causes(&error).last().map(ToString::to_string).unwrap_or_default();
        if let Some(dns_error) = find_cause::<DnsError>(&error) {
            let kind = if matches!(dns_error, DnsError::Private) { ErrorKind::PrivateAddress } else { ErrorKind::Dns };
            return Self::new(kind, dns_error);
        }
        if let Some(tls_error) = find_cause::<rustls::Error>(&error) {
            return Self::new(ErrorKind::Tls, tls::in_words(tls_error));
        }
        // hyper-util does not export the error of a tunnel, so only its text tells.
        if root_cause.contains("proxy authorization required") {
            return Self::proxy_login();
        }
        let kind = if error.is_timeout() {
            ErrorKind::Timeout
        } else if error.is_connect() {
            ErrorKind::Connect
        } else if error.is_builder() || is_invalid_http(&error) {
            ErrorKind::Protocol
        } else {
            ErrorKind::Reset
        };
        Self::new(kind, root_cause)
    }
}
