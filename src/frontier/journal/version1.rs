//! The frames of format version 1, and what each means today. Nothing here may change.

use serde::Deserialize;

use super::frame;
use crate::filter::Spec;
use crate::frontier::entry::{self, Class, Referrer, Refusal, Wait, queue_name};
use crate::frontier::run_rules;
use crate::frontier::sink::{Attachment, FilePlace};
use crate::frontier::time::Time;
use crate::normalize::{Fingerprint, KeyRules};
use crate::settings::Intake;
use crate::stats::Counts;
use crate::{Dedup, Scope};

#[derive(Deserialize)]
struct Head<'a> {
    url: &'a str,
    time: Time,
    #[serde(borrow)]
    event: Event<'a>,
    counts: Counts,
}

#[derive(Deserialize)]
enum Event<'a> {
    Begin(KeyRules),
    Filter(Spec, Dedup),
    Seeds(#[serde(borrow)] Vec<&'a str>),
    Sitemaps,
    Page {
        ticket: Ticket,
        #[serde(with = "serde_bytes")]
        line: &'a [u8],
        content: Option<u64>,
        warc: Option<Extent>,
        links: Option<Extent>,
    },
    Refused {
        ticket: Ticket,
        why: Refusal,
        rule: &'a str,
    },
    Retry {
        ticket: Ticket,
        not_before: Time,
    },
    Requeue {
        ticket: Ticket,
        undoes: u64,
        had_record: bool,
    },
    Pause(Time),
    Start(RunRules),
    Repeats(#[serde(borrow)] Vec<(&'a str, u64)>),
}

#[derive(Deserialize)]
struct Ticket {
    id: u64,
    source: u64,
    depth: u32,
    class: Class,
    chain: Vec<Fingerprint>,
    tries: u32,
    not_before: Time,
}

#[derive(Deserialize)]
struct Extent {
    start: FilePlace,
    length: u64,
    crc: u32,
}

#[derive(Deserialize)]
struct RunRules {
    scope: Scope,
    include: Vec<String>,
    exclude: Vec<String>,
    max_depth: Option<u32>,
    allow_private: bool,
    blocklist: Option<String>,
    fields: Vec<String>,
    keeps_links: bool,
}

#[derive(Deserialize)]
struct Admitted<'a> {
    url: &'a str,
    fingerprint: Fingerprint,
    depth: u32,
    class: Class,
    chain: Vec<Fingerprint>,
}

impl From<Ticket> for entry::Ticket {
    fn from(Ticket { id, source, depth, class, chain, tries, not_before }: Ticket) -> Self {
        Self { id, referrer: Referrer::Frame(source), depth, chain, tries, due: not_before, ..Self::new(class) }
    }
}

impl From<RunRules> for run_rules::RunRules {
    fn from(rules: RunRules) -> Self {
        let RunRules { scope, include, exclude, max_depth, allow_private, blocklist, fields, keeps_links } = rules;
        let intake = Intake {
            scope,
            include,
            exclude,
            max_depth,
            allow_private,
            blocklist,
            fields,
            keeps_links,
            ..Intake::default()
        };
        Self { intake, intervals: None }
    }
}

impl<'a> From<Event<'a>> for frame::Event<'a> {
    fn from(event: Event<'a>) -> Self {
        match event {
            Event::Begin(keys) => Self::Begin(keys),
            Event::Filter(spec, dedup) => Self::Filter(spec, dedup),
            Event::Seeds(known) => Self::Seeds { known },
            Event::Sitemaps => Self::Put { page_referrer: None },
            Event::Page { ticket, line, content, warc, links } => {
                let mut attachments = Vec::new();
                for (series, extent) in [(0, warc), (1, links)] {
                    if let Some(Extent { start, length, crc }) = extent {
                        attachments.push(Attachment { series, start, length, crc });
                    }
                }
                Self::Completed {
                    ticket: ticket.into(),
                    record: line,
                    digest: content,
                    findings: Default::default(),
                    attachments,
                }
            }
            Event::Refused { ticket, why, rule } => Self::Refused { ticket: ticket.into(), why, rule },
            Event::Retry { ticket, not_before } => {
                let old = entry::Ticket::from(ticket);
                let new = entry::Ticket { tries: old.tries + 1, due: not_before, ..old.clone() };
                Self::Rescheduled { old, new, wait: Wait::AtFront }
            }
            Event::Requeue { ticket, undoes, had_record } => {
                let ticket = Ticket { tries: 0, not_before: Time::ZERO, ..ticket }.into();
                Self::Requeued { ticket, undoes, had_record }
            }
            Event::Pause(until) => Self::Paused { until },
            Event::Start(rules) => Self::Start(rules.into()),
            Event::Repeats(counts) => Self::Repeats(counts),
        }
    }
}

impl<'a> From<Head<'a>> for frame::Head<'a> {
    fn from(Head { url, time, event, counts }: Head<'a>) -> Self {
        Self { url, time, event: event.into(), counts }
    }
}

pub(super) fn decode_head(body: &[u8]) -> Option<frame::Head<'_>> {
    Some(postcard::from_bytes::<Head>(body).ok()?.into())
}

pub(super) fn decode(body: &[u8]) -> Option<frame::Frame<'_>> {
    let (head, old_admitted): (Head, Vec<Admitted>) = postcard::from_bytes(body).ok()?;
    let mut admitted = Vec::with_capacity(old_admitted.len());
    for Admitted { url, fingerprint, depth, class, chain } in old_admitted {
        let is_hop_on_one_host = !chain.is_empty() && queue_name(head.url) == queue_name(url);
        let wait = if is_hop_on_one_host { Wait::AtFront } else { Wait::InBand };
        let ticket = entry::Ticket { depth, chain, ..entry::Ticket::new(class) };
        admitted.push(frame::Admitted { url, ticket, wait, known_mark: Some(fingerprint) });
    }
    Some(frame::Frame { head: head.into(), admitted })
}
