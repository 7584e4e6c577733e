//! What a program puts into a [`Frontier`](super::Frontier), and what it gets out.

use std::time::{Duration, SystemTime};

use crate::frontier::schedule::FlightId;
use crate::frontier::{Entry, LinkOptions, MAX_METADATA_BYTES, Time};
use crate::{Band, Error, Seed};

/// A URL that is to be fetched, and how it waits for that. Parse one, or make one from a [`Seed`] with `into()`.
#[derive(Clone, Debug)]
pub struct Request {
    pub(super) url: Seed,
    options: LinkOptions,
}

impl Request {
    /// The longest metadata that a URL can have.
    pub const MAX_METADATA_BYTES: usize = MAX_METADATA_BYTES;

    /// Puts it in this band, whatever the patterns `prefer` and `defer` say, until those are changed.
    pub fn band(mut self, band: Band) -> Self {
        self.options.band = Some(band);
        self
    }

    /// It is not leased before `time`. It then goes to the back of its band.
    pub fn due(mut self, time: SystemTime) -> Self {
        self.options.due = Time::from_system(time);
        self
    }

    /// Bytes that its lease gives back as they are.
    pub fn metadata(mut self, metadata: impl Into<Vec<u8>>) -> Self {
        self.options.metadata = metadata.into();
        self
    }

    pub(super) fn take_options(&mut self) -> Result<LinkOptions, Error> {
        if self.options.metadata.len() > MAX_METADATA_BYTES {
            return Err(Error::MetadataTooLong(self.url.as_str().to_owned()));
        }
        Ok(std::mem::take(&mut self.options))
    }
}

impl From<Seed> for Request {
    /// A login in the URL is left out, since no secret is stored.
    fn from(mut url: Seed) -> Self {
        url.take_login();
        Self { url, options: LinkOptions::default() }
    }
}

impl std::str::FromStr for Request {
    type Err = crate::SeedError;

    fn from_str(url: &str) -> Result<Self, Self::Err> {
        url.parse::<Seed>().map(Self::from)
    }
}

/// The right to fetch one URL, until it is handed back to its frontier.
///
/// A lease that is never handed back keeps one of its host's slots. Its URL is leased again in the next run.
#[derive(Debug)]
#[must_use]
pub struct Lease {
    /// Tells its frontier from any other.
    pub(super) frontier: u64,
    pub(super) id: FlightId,
    pub(super) entry: Entry,
    pub(super) referrer: Option<String>,
}

impl Lease {
    /// The URL, in the spelling that was put first.
    pub fn url(&self) -> &str {
        &self.entry.url
    }

    /// The number of links between a URL that was put and this one.
    pub fn depth(&self) -> u32 {
        self.entry.ticket.depth
    }

    /// The URL whose lease was completed with this one among its links.
    pub fn referrer(&self) -> Option<&str> {
        self.referrer.as_deref()
    }

    /// The band that it has waited in.
    pub fn band(&self) -> Band {
        self.entry.ticket.band
    }

    /// As it was put, or last postponed.
    pub fn metadata(&self) -> &[u8] {
        &self.entry.ticket.metadata
    }
}

/// What [`Frontier::lease`](super::Frontier::lease) has.
#[derive(Debug)]
pub enum Next {
    /// A URL that may be fetched now.
    Ready(Lease),
    /// Nothing for now. Ask again after this time, or once a lease has been handed back or a URL put.
    Wait(Duration),
    /// No URL is leased, and none is pending that these settings would give.
    Done,
}
