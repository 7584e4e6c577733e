//! What the journal's frames hold.
//!
//! The order of all fields and variants is frozen. To store something new, add a variant at the end of [`Event`], and
//! raise the folder's version so that earlier releases refuse it.

use serde::{Deserialize, Serialize};

use super::summary::Summary;
use crate::Dedup;
use crate::filter::Spec;
use crate::frontier::adoption::{AdoptedPage, Cursor};
use crate::frontier::catalog::table::Write;
use crate::frontier::entry::{Entry, Group, Known, Refusal, Ticket, Wait, queue_name, spelling_mark};
use crate::frontier::facts::FactsChange;
use crate::frontier::run_rules::RunRules;
use crate::frontier::sink::{Attachment, Record};
use crate::frontier::step::HostRules;
use crate::frontier::time::Time;
use crate::memory::Findings;
use crate::normalize::{Fingerprint, KeyHistory, KeyRules, Parts};
use crate::policy::{Band, OrderPatterns, SeedHosts};
use crate::stats::Counts;

/// One step of a crawl. It counts whole or not at all.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Frame<'a> {
    #[serde(borrow)]
    pub head: Head<'a>,
    /// The URLs that join their queues. Each takes the next ticket id.
    #[serde(borrow)]
    pub admitted: Vec<Admitted<'a>>,
}

/// The start of a frame, which can be read without the rest.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Head<'a> {
    /// The frame's *subject*: the URL that it is about, and the referrer of what it admits.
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
    /// The first frame of a run that does anything.
    Start(#[serde(with = "as_json")] RunRules),
    /// The admitted URLs are seeds. So are the `known` ones, which were seen before but widen the scope.
    Seeds {
        #[serde(borrow)]
        known: Vec<&'a str>,
    },
    /// The frame only admits URLs. If its subject is a leased page, the frame at `page_referrer` led to that.
    Put { page_referrer: Option<u64> },
    /// The URL is finished. An empty record is none. If the ticket is a known page's, that joins the group which it names.
    Completed {
        ticket: Ticket,
        #[serde(with = "serde_bytes")]
        record: &'a [u8],
        digest: Option<u64>,
        findings: Findings,
        attachments: Vec<Attachment>,
    },
    /// `rule` says what refused it, in words.
    Refused { ticket: Ticket, why: Refusal, rule: &'a str },
    /// The URL waits again, under the `new` ticket.
    Rescheduled { old: Ticket, new: Ticket, wait: Wait },
    /// The frame at `undoes` no longer counts, and its URL is pending again under the next ticket id.
    Requeued { ticket: Ticket, undoes: u64, had_record: bool },
    /// The queue that is named in place of a URL gives no lease for a time.
    Paused { until: Time },
    /// How often the most repeated URLs have been duplicates so far.
    Repeats(#[serde(borrow)] Vec<(&'a str, u64)>),
    /// The origin whose root is named in place of a URL gives no pages.
    Outage { problem: &'a str },
    /// The response for the URL completes nothing, and has these attachments.
    Attached(Vec<Attachment>),
    /// URLs of the queue that is named in place of a URL go from the head of a band to the back of one.
    Moved(Vec<Moved>),
    /// All URLs in bands have the bands that these patterns give them.
    Ordered(OrderPatterns),
    /// The first URLs of the calendar that are due by `until` join their bands, up to `most` of them.
    Due { until: Time, most: u32 },
    /// The learned rules of these hosts, in place of those that they had.
    Learned(#[serde(with = "as_json")] Vec<HostRules>),
    /// The key rules of the next generation.
    Rekeyed(KeyRules),
    /// New keys of pages that were fetched under earlier rules.
    Marked(Vec<Fingerprint>),
    /// All pages so far have marked the keys that they have in this generation.
    AllMarked { generation: u32 },
    /// The pages that were first completed before `cursor` are known. These are the last of them.
    Adopted { cursor: Cursor, pages: Vec<AdoptedPage> },
    /// The first pages of some groups join their bands. `gains` tells how many that makes for each queue.
    Released {
        pages: Vec<Released>,
        #[serde(borrow)]
        gains: Vec<(&'a str, u32)>,
    },
    /// These pages leave their groups from wherever they are, and join their bands.
    BroughtForward(Vec<Entry>),
    /// The short form of `Completed`, for a known page that has no new record and no new links. The name of its
    /// queue stands in place of its URL.
    Unchanged(Unchanged),
    /// A page of the host that is named in place of a URL was fetched early, because of its `lastmod`.
    LastmodTried { was_true: bool },
    /// The last frame of a run that has refreshed, and was not killed or interrupted.
    End,
    /// What one turn has written to the catalog's table.
    Table(Vec<Write>),
    /// As `Rekeyed`, for a generation that begins a new era of marks.
    RekeyedInNewEra(KeyRules),
    /// The origin whose root is named in place of a URL gives pages again.
    Returned,
    /// What the caller notes about the known pages.
    Noted(#[serde(with = "serde_bytes")] &'a [u8]),
    /// It begins a segment of a catalog's journal, and stands for all frames before it. They ended at the position `follows`.
    Summary {
        follows: u64,
        #[serde(with = "as_json")]
        summary: Box<Summary>,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Released {
    pub id: u64,
    pub group: Group,
    pub band: Band,
}

/// Most visits change nothing but a few numbers, so only the difference from the page's pending ticket is stored.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Unchanged {
    /// These three find that ticket.
    pub id: u64,
    pub band: Band,
    pub due: Time,
    group: Group,
    /// `None` is the frame's time.
    visited_at: Option<Time>,
    /// How many bytes of the old memo stay, and what follows them.
    kept_bytes: usize,
    #[serde(with = "serde_bytes")]
    memo_end: Vec<u8>,
    attachments: Vec<Attachment>,
    /// The page's key, where that is at hand. It follows from the ticket's URL, so it is not stored.
    #[serde(skip)]
    pub key: Option<Fingerprint>,
}

impl Unchanged {
    /// The change from `before` to `after` for the page of `ticket`, in a frame of the time `now`.
    pub fn new(ticket: &Ticket, before: &Known, after: &Known, attachments: &[Attachment], now: Time) -> Self {
        let kept_bytes = before.memo.iter().zip(&after.memo).take_while(|(old, new)| old == new).count();
        Self {
            id: ticket.id,
            band: ticket.band,
            due: ticket.due,
            group: after.group,
            visited_at: Some(after.visited_at).filter(|&time| time != now),
            kept_bytes,
            memo_end: after.memo[kept_bytes..].to_vec(),
            attachments: attachments.to_vec(),
            key: None,
        }
    }

    /// `now` is the time of its frame.
    pub fn apply_to(&self, known: &mut Known, now: Time) {
        known.group = self.group;
        known.visited_at = self.visited_at.unwrap_or(now);
        known.memo.truncate(self.kept_bytes);
        known.memo.extend_from_slice(&self.memo_end);
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Moved {
    pub id: u64,
    pub from: Band,
    pub to: Band,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Admitted<'a> {
    pub url: &'a str,
    /// Its id is not stored. Its referrer is, if that is not this frame.
    pub ticket: Ticket,
    pub wait: Wait,
    /// What it has marked in the filter, where that is at hand. It follows from the URL, so it is not stored.
    #[serde(skip)]
    pub known_mark: Option<Fingerprint>,
}

/// For a value that gains fields from release to release.
pub(super) mod as_json {
    use serde::de::{DeserializeOwned, Error as _};
    use serde::ser::Error as _;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(value: &impl Serialize, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&serde_json::to_string(value).map_err(S::Error::custom)?)
    }

    pub fn deserialize<'de, T: DeserializeOwned, D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
        serde_json::from_str(<&str>::deserialize(deserializer)?).map_err(D::Error::custom)
    }
}

impl<'a> Event<'a> {
    pub fn completed(ticket: &Ticket, record: &'a Record) -> Self {
        Self::Completed {
            ticket: ticket.clone(),
            record: &record.bytes,
            digest: record.digest,
            findings: record.findings.clone(),
            attachments: record.attachments.clone(),
        }
    }

    /// Whether it happens while a run gives leases, and not while one is being opened.
    pub fn is_in_run(&self) -> bool {
        !matches!(
            self,
            Self::Begin(_)
                | Self::Filter(..)
                | Self::Start(_)
                | Self::Requeued { .. }
                | Self::Moved(_)
                | Self::Ordered(_)
                | Self::Rekeyed(_)
                | Self::RekeyedInNewEra(_)
                | Self::Marked(_)
                | Self::Noted(_)
                | Self::Summary { .. }
                | Self::AllMarked { .. }
        )
    }

    /// The ticket of the URL that the event is about.
    pub fn ticket(&self) -> Option<&Ticket> {
        match self {
            Self::Completed { ticket, .. }
            | Self::Refused { ticket, .. }
            | Self::Rescheduled { old: ticket, .. }
            | Self::Requeued { ticket, .. } => Some(ticket),
            _ => None,
        }
    }

    pub fn attachments(&self) -> &[Attachment] {
        match self {
            Self::Completed { attachments, .. } | Self::Attached(attachments) => attachments,
            Self::Unchanged(page) => &page.attachments,
            _ => &[],
        }
    }

    /// Where the frame is that led to the event's subject.
    pub fn referrer_frame(&self) -> Option<u64> {
        match self {
            Self::Put { page_referrer } => *page_referrer,
            _ => self.ticket()?.referrer.frame(),
        }
    }

    /// Where the frame is whose record this event takes back.
    pub fn undone_record(&self) -> Option<u64> {
        match self {
            Self::Requeued { undoes, had_record: true, .. } => Some(*undoes),
            _ => None,
        }
    }
}

impl Admitted<'_> {
    /// What it has marked in the filter.
    pub fn mark(&self, keys: &KeyHistory) -> Fingerprint {
        match self.known_mark {
            Some(mark) => mark,
            None if self.ticket.class.provisional.is_some() => spelling_mark(self.url),
            None => keys.of_generation(self.ticket.generation).fingerprint(self.url),
        }
    }

    /// The fingerprint of its present key. A provisional URL has marked another, and so may one of an earlier generation.
    pub fn key(&self, keys: &KeyHistory) -> Fingerprint {
        let has_marked_it = self.ticket.class.provisional.is_none() && self.ticket.generation == keys.generation();
        if has_marked_it { self.mark(keys) } else { keys.current.fingerprint(self.url) }
    }

    /// Whether it is a redirect back into its own chain, and so not a new key.
    pub fn is_return(&self, keys: &KeyHistory) -> bool {
        !self.ticket.chain.is_empty() && self.ticket.chain.contains(&self.mark(keys))
    }

    /// Where the frame is that names its referrer, if the frame at `position` has admitted it.
    pub fn referrer_frame(&self, position: u64) -> u64 {
        self.ticket.referrer.frame().unwrap_or(position)
    }
}

impl<'a> Frame<'a> {
    pub fn new(url: &'a str, time: Time, event: Event<'a>, counts: Counts) -> Self {
        Self { head: Head { url, time, event, counts }, admitted: Vec::new() }
    }

    /// What the frame has marked in the filter.
    pub fn marks(&self, keys: &KeyHistory) -> Vec<Fingerprint> {
        match &self.head.event {
            Event::Marked(marks) => marks.clone(),
            _ => self.admitted.iter().map(|new| keys.in_filter_of(new.ticket.generation, new.mark(keys))).collect(),
        }
    }

    pub fn seeds(&self) -> impl Iterator<Item = &'a str> {
        let (admitted, known) = match &self.head.event {
            Event::Seeds { known } => (&self.admitted[..], &known[..]),
            _ => Default::default(),
        };
        admitted.iter().map(|seed| seed.url).chain(known.iter().copied())
    }

    pub fn add_seeds(&self, hosts: &SeedHosts) {
        for seed in self.seeds() {
            hosts.add(seed);
        }
    }

    /// How the frame's event changes the facts of queues, each of which is named.
    pub fn event_changes(&self) -> impl Iterator<Item = (&str, FactsChange)> {
        let Head { url, event, counts, .. } = &self.head;
        let of_subject = match event {
            Event::Completed { .. } | Event::Refused { .. } => Some((queue_name(url), FactsChange::ended(counts))),
            Event::Unchanged(_) => Some((*url, FactsChange::ended(counts))),
            Event::Requeued { .. } => Some((queue_name(url), FactsChange::woken(counts))),
            _ => None,
        };
        let gain = |pending| FactsChange { pending, ..FactsChange::default() };
        let of_others = match event {
            Event::Released { gains, .. } => gains.iter().map(|&(name, pages)| (name, gain(pages.into()))).collect(),
            Event::BroughtForward(pages) => pages.iter().map(|page| (queue_name(&page.url), gain(1))).collect(),
            _ => Vec::new(),
        };
        of_subject.into_iter().chain(of_others)
    }

    /// All changes that the frame makes to the facts of queues, each with its queue's name.
    pub fn facts_changes(&self) -> impl Iterator<Item = (&str, FactsChange)> {
        let admitted = self.admitted.iter().map(|new| {
            let url = Parts::of(new.url);
            (url.host, FactsChange::admitted(url, new.ticket.depth))
        });
        self.event_changes().chain(admitted)
    }
}
