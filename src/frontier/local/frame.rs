//! What the journal's frames hold. The order of all fields and variants is a stored format.

use serde::{Deserialize, Serialize};

use crate::Dedup;
use crate::filter::Spec;
use crate::frontier::{Refusal, Ticket, Time};
use crate::normalize::{Fingerprint, KeyRules};
use crate::output::warc::Extent;
use crate::policy::Role;
use crate::stats::Counts;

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
        warc: Option<Extent>,
    },
    Refused {
        ticket: Ticket,
        why: Refusal,
    },
    /// The request failed, and the URL waits for another.
    Retry {
        ticket: Ticket,
        not_before: Time,
    },
    /// The frame at `undoes` no longer counts, and its URL is pending again under the next ticket id.
    Requeue {
        ticket: Ticket,
        undoes: u64,
        had_record: bool,
    },
    /// The host named in place of a URL asked for a pause.
    Pause {
        until: Time,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Admitted<'a> {
    pub url: &'a str,
    pub fingerprint: Fingerprint,
    pub depth: u32,
    pub role: Role,
    pub chain: Vec<Fingerprint>,
}

impl<'a> Frame<'a> {
    pub fn new(url: &'a str, time: Time, event: Event<'a>, counts: Counts) -> Self {
        Self { head: Head { url, time, event, counts }, admitted: Vec::new() }
    }
}
