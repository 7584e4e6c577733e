//! What the journal's frames hold. The order of all fields and variants is a stored format.

use serde::{Deserialize, Serialize};

use crate::filter::Spec;
use crate::frontier::{Class, Refusal, Ticket, Time};
use crate::normalize::{Fingerprint, KeyRules};
use crate::output::volumes::Extent;
use crate::policy::SeedHosts;
use crate::stats::Counts;
use crate::{Dedup, Scope, Settings};

/// One step of a crawl. It counts whole or not at all.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Frame<'a> {
    #[serde(borrow)]
    pub head: Head<'a>,
    /// The URLs that join the queue. Each takes the next ticket id.
    #[serde(borrow)]
    pub admitted: Vec<Admitted<'a>>,
}

/// The start of a frame, which can be read without the rest.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Head<'a> {
    /// What the frame is about, and the referrer of what it admits. It comes first, so that it can be read alone.
    pub url: &'a str,
    pub time: Time,
    #[serde(borrow)]
    pub event: Event<'a>,
    pub counts: Counts,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Event<'a> {
    /// The first frame.
    Begin(KeyRules),
    /// The filter's settings from here on.
    Filter(Spec, Dedup),
    /// The admitted URLs are seeds. So are the `known` ones, which were seen before but widen the scope.
    Seeds {
        #[serde(borrow)]
        known: Vec<&'a str>,
    },
    /// The admitted URLs are the sitemaps of a robots.txt.
    Sitemaps,
    /// The URL is finished, with `line` as its record.
    Page {
        ticket: Ticket,
        #[serde(with = "serde_bytes")]
        line: &'a [u8],
        content: Option<u64>,
        /// Where its WARC records and its links are.
        extents: [Option<Extent>; 2],
    },
    /// `rule` says what refused it, in words.
    Refused { ticket: Ticket, why: Refusal, rule: &'a str },
    /// The request failed, and the URL waits for another.
    Retry { ticket: Ticket, not_before: Time },
    /// The frame at `undoes` no longer counts, and its URL is pending again under the next ticket id.
    Requeue { ticket: Ticket, undoes: u64, had_record: bool },
    /// The host named in place of a URL asked for a pause.
    Pause { until: Time },
    /// The first frame of a run that does anything.
    Start(RunRules),
    /// How often the most repeated URLs have been duplicates so far.
    Repeats(#[serde(borrow)] Vec<(&'a str, u64)>),
    /// The admitted URLs are some of the links of a page that is not finished. `source` is its ticket's.
    Links { source: u64 },
    /// The provisional URL has marked `key`, and stays pending.
    Confirmed { ticket: Ticket, key: Fingerprint },
    /// The origin whose root is named in place of a URL could not be reached.
    Outage { problem: &'a str },
    /// The response for a robots.txt is in the WARC files.
    Archived(Extent),
}

/// The settings of a run that tell why it left a URL out, and what its records hold.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct RunRules {
    pub scope: Scope,
    pub include: Vec<String>,
    pub exclude: Vec<String>,
    pub max_depth: Option<u32>,
    pub allow_private: bool,
    pub blocklist: Option<String>,
    pub fields: Vec<String>,
    pub keeps_links: bool,
}

impl RunRules {
    pub fn of(settings: &Settings) -> Self {
        let blocklist = settings.blocklist.as_ref().and_then(|path| path.canonicalize().ok());
        Self {
            scope: settings.scope,
            include: settings.include.clone(),
            exclude: settings.exclude.clone(),
            max_depth: settings.max_depth,
            allow_private: settings.allow_private,
            blocklist: blocklist.map(|path| path.display().to_string()),
            fields: settings
                .extract
                .iter()
                .filter_map(|spec| Some(spec.split_once('=')?.0.trim().trim_end_matches("[]").to_owned()))
                .collect(),
            keeps_links: settings.links,
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Admitted<'a> {
    pub url: &'a str,
    pub fingerprint: Fingerprint,
    pub depth: u32,
    pub class: Class,
    pub chain: Vec<Fingerprint>,
}

impl Event<'_> {
    /// The ticket of the URL that the event is about.
    pub fn ticket(&self) -> Option<&Ticket> {
        match self {
            Self::Page { ticket, .. }
            | Self::Refused { ticket, .. }
            | Self::Retry { ticket, .. }
            | Self::Confirmed { ticket, .. }
            | Self::Requeue { ticket, .. } => Some(ticket),
            _ => None,
        }
    }

    /// Where the event's WARC records and links are.
    pub fn extents(&self) -> [Option<Extent>; 2] {
        match *self {
            Self::Page { extents, .. } => extents,
            Self::Archived(extent) => [Some(extent), None],
            _ => [None; 2],
        }
    }

    /// Where the frame is that admitted the URL that the event is about.
    pub fn source(&self) -> Option<u64> {
        match self {
            Self::Links { source } => Some(*source),
            _ => self.ticket().map(|ticket| ticket.source),
        }
    }
}

impl Admitted<'_> {
    /// The fingerprint of its key. A provisional URL is admitted under another.
    pub fn key(&self, keys: &KeyRules) -> Fingerprint {
        if self.class.provisional.is_some() { keys.fingerprint(self.url) } else { self.fingerprint }
    }

    /// Whether it is a redirect back into its own chain, and so not a new key.
    pub fn is_return(&self) -> bool {
        self.chain.contains(&self.fingerprint)
    }
}

impl<'a> Frame<'a> {
    pub fn new(url: &'a str, time: Time, event: Event<'a>, counts: Counts) -> Self {
        Self { head: Head { url, time, event, counts }, admitted: Vec::new() }
    }

    /// The fingerprints that the frame has put into the filter.
    pub fn marks(&self) -> impl Iterator<Item = Fingerprint> {
        let confirmed = if let Event::Confirmed { key, .. } = self.head.event { Some(key) } else { None };
        self.admitted.iter().map(|new| new.fingerprint).chain(confirmed)
    }

    pub fn add_seeds(&self, hosts: &mut SeedHosts) {
        if let Event::Seeds { known } = &self.head.event {
            self.admitted.iter().map(|seed| &seed.url).chain(known).for_each(|seed| _ = hosts.add(seed));
        }
    }
}
