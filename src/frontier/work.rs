//! What passes between the frontier and the loop.

use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Fence, Time};
use crate::fetch::Failure;
use crate::normalize::{Fingerprint, Parts, Rewrites};
use crate::output::Page;
use crate::policy::{Robots, Role};
use crate::stats::{Counter, Counts, Via};

/// A host's number in this run.
pub(crate) type HostId = usize;

/// Everything about a pending URL but the URL.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ticket {
    /// Counts up in the order of admission.
    pub id: u64,
    /// Where in the journal the frame is that admitted it, and so names its referrer.
    pub source: u64,
    pub depth: u32,
    pub role: Role,
    /// The keys that redirected here, first to last.
    pub chain: Vec<Fingerprint>,
    /// The requests that have failed so far.
    pub tries: u32,
    pub not_before: Time,
}

/// A pending URL.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub url: String,
    pub ticket: Ticket,
}

/// The right to make one request.
pub(crate) struct Lease {
    pub host: HostId,
    /// If the host has a delay: how long after its connection the request is taken to have arrived.
    pub grace: Option<Duration>,
    pub job: Job,
    pub fence: Option<Fence>,
}

pub(crate) enum Job {
    Page { entry: Entry, referrer: Option<String> },
    Robots(Errand),
}

/// One request on the way to an origin's robots.txt.
pub(crate) struct Errand {
    pub url: String,
    /// The robots.txt that was first asked for.
    pub(super) asked: String,
    pub(super) hops: u8,
    pub(super) tries: u32,
}

pub(crate) enum RobotsAnswer {
    Rules {
        robots: Robots,
        sitemaps: Vec<String>,
    },
    Redirect(String),
    /// The request was dropped with its host's lease.
    Withdrawn,
    /// The address guard refused the request. Each page of that host will say so in its record.
    Private,
    Unavailable {
        problem: String,
        may_pass: bool,
        retry_after: Option<Duration>,
    },
}

/// How a request for a page ended.
pub(crate) struct Outcome {
    pub page: Page,
    /// Decompressed.
    pub body: Bytes,
    /// The hash of a successful page's body.
    pub content: Option<Fingerprint>,
    pub found: Found,
    pub warc: Option<Vec<u8>>,
    /// With `--links`, its record in the link graph.
    pub graph: Option<Vec<u8>>,
    pub retry_after: Option<Duration>,
}

impl Outcome {
    pub fn failed(mut page: Page, failure: Failure) -> Self {
        page.fail(failure);
        Self::of(page)
    }

    /// The part of its body's hash that is remembered.
    pub(super) fn short_content(&self) -> Option<u64> {
        self.content.map(|hash| hash.bits() as u64)
    }

    /// Completes the record of a page that has `admitted` so many URLs, and adds how it ended to `counts`.
    pub(super) fn conclude(&mut self, role: Role, admitted: usize, is_copy: bool, counts: &mut Counts) {
        let is_redirect = self.found.via == Via::Redirect;
        let reaches_seed = role == Role::Seed && !self.page.is_dead() && (!is_redirect || admitted == 0);
        self.page.new_links = if is_redirect { 0 } else { admitted as u64 };
        counts.add(Counter::Pending, -1);
        counts.add(Counter::SeedsReached, reaches_seed.into());
        counts.add(Counter::DuplicateBodies, is_copy.into());
        self.page.count(counts);
    }

    pub fn of(page: Page) -> Self {
        Self {
            page,
            body: Bytes::new(),
            content: None,
            found: Found::new(Via::Link),
            warc: None,
            graph: None,
            retry_after: None,
        }
    }
}

/// The URLs that a response leads to and that passed the policy.
pub(crate) struct Found {
    pub via: Via,
    /// All of the URLs, end to end.
    pub text: String,
    pub links: Vec<Link>,
    /// With `--links`, the URLs that did not pass the policy.
    pub skipped: Vec<Range<usize>>,
    /// The skipped URLs and the bytes received.
    pub counts: Counts,
}

pub(crate) struct Link {
    /// Where it is in the text.
    pub url: Range<usize>,
    pub fingerprint: Fingerprint,
    pub depth: u32,
    pub role: Role,
    /// How often the page has it.
    pub occurrences: u32,
    pub rewrites: Rewrites,
}

impl Found {
    pub fn new(via: Via) -> Self {
        Self { via, text: String::new(), links: Vec::new(), skipped: Vec::new(), counts: Counts::default() }
    }

    pub fn push(&mut self, url: &str, fingerprint: Fingerprint, depth: u32, role: Role) {
        let start = self.text.len();
        self.text.push_str(url);
        self.links.push(Link {
            url: start..self.text.len(),
            fingerprint,
            depth,
            role,
            occurrences: 1,
            rewrites: Rewrites::default(),
        });
    }

    pub fn url(&self, link: &Link) -> &str {
        &self.text[link.url.clone()]
    }

    /// Counts the rules that changed `link`, and returns how often it counts as a repeat. Only links on pages do,
    /// since robots.txt names its sitemaps again in every run.
    #[inline]
    pub(super) fn count_rewrites(&self, link: &Link, counts: &mut Counts) -> u32 {
        let repeats = if self.via == Via::Link { link.occurrences } else { 0 };
        link.rewrites.iter().for_each(|rule| counts.add(Counter::Rewritten(rule), repeats.into()));
        repeats
    }
}

/// Why a URL's turn passed without a request. The order of the variants is a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Refusal {
    Robots,
    /// This run's settings leave it out, or its scheme is out of reach on a host that has both.
    SetAside,
}

impl Refusal {
    pub(super) fn counts(self) -> Counts {
        [(if self == Self::Robots { Counter::Blocked } else { Counter::SetAside }, 1), (Counter::Pending, -1)].into()
    }
}

/// What a host's queue has next.
pub(super) enum Next {
    Entry(Entry),
    /// Only retries, the first of which is due then.
    At(Time),
    Nothing,
}

/// What is known of a host over all runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct HostFacts {
    pub admitted: u64,
    pub with_query: u64,
    pub pending: u64,
    /// Pages with a record.
    pub finished: u64,
    /// Those of them that failed or are not there.
    pub dead: u64,
    /// Of the links on its pages.
    pub checked: u64,
    pub duplicate: u64,
    pub deepest: u32,
    /// Whether it has had http URLs, and https ones.
    pub schemes: [bool; 2],
    pub paused_until: Time,
}

impl HostFacts {
    pub fn admit(&mut self, url: Parts, depth: u32) {
        self.admitted += 1;
        self.pending += 1;
        self.with_query += u64::from(url.query().is_some());
        self.deepest = self.deepest.max(depth);
        self.schemes[usize::from(url.secure)] = true;
    }

    /// One of its URLs has ended, with `counts`.
    pub fn conclude(&mut self, counts: &Counts) {
        self.pending -= 1;
        self.count(counts);
    }

    /// Takes in the `counts` of one of its URLs that has ended, or that no longer has.
    pub fn count(&mut self, counts: &Counts) {
        for (counter, change) in counts.iter() {
            match counter {
                Counter::Fetched | Counter::Failed => self.finished = self.finished.saturating_add_signed(change),
                Counter::New(Via::Link) => self.checked += change as u64,
                Counter::Duplicate(Via::Link) => {
                    (self.checked, self.duplicate) = (self.checked + change as u64, self.duplicate + change as u64)
                }
                _ => {}
            }
        }
        let dead = counts.iter().find(|(counter, _)| matches!(counter, Counter::Failed | Counter::Status(400..)));
        self.dead = self.dead.saturating_add_signed(dead.map_or(0, |(_, change)| change));
    }

    /// Whether the host has the look of a calendar or of faceted search: a long chain of pages
    /// with more to come, or a queue of query URLs that grows faster than it is fetched.
    pub fn looks_endless(&self) -> bool {
        let breeds = self.finished >= 100 && self.pending >= self.finished && self.with_query * 10 >= self.admitted * 9;
        self.pending > 0 && (self.deepest >= 30 || breeds)
    }
}
