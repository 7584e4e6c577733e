//! What passes between the frontier and the loop.

use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Errand, Fence, Rules, Time};
use crate::fetch::Failure;
use crate::normalize::{Fingerprint, KeyRules, Parts, Rewrites};
use crate::output::Page;
use crate::policy::{Robots, Role};
use crate::stats::{Counter, Counts, Via};

/// A host's number in this run.
pub(crate) type HostId = usize;

/// A lease's number in this run.
pub(crate) type LeaseId = u64;

/// What a pending URL is to the crawl. It is stored as one number, which for a URL that is not provisional is its role's.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "u8", try_from = "u8")]
pub(crate) struct Class {
    pub role: Role,
    /// How it was found, for as long as it has not marked its key. The module `spellings` has the reason.
    pub provisional: Option<Via>,
}

const STORED_ROLES: [Role; 4] = [Role::Seed, Role::Page, Role::Asset, Role::Sitemap];
const STORED_SOURCES: [Option<Via>; 5] =
    [None, Some(Via::Seed), Some(Via::Link), Some(Via::Redirect), Some(Via::Sitemap)];

impl From<Role> for Class {
    fn from(role: Role) -> Self {
        Self { role, provisional: None }
    }
}

impl From<Class> for u8 {
    fn from(class: Class) -> Self {
        class.role as u8 + STORED_ROLES.len() as u8 * class.provisional.map_or(0, |via| via as u8 + 1)
    }
}

impl TryFrom<u8> for Class {
    type Error = &'static str;

    fn try_from(number: u8) -> Result<Self, Self::Error> {
        let (source, role) = (usize::from(number) / STORED_ROLES.len(), usize::from(number) % STORED_ROLES.len());
        Ok(Self { role: STORED_ROLES[role], provisional: *STORED_SOURCES.get(source).ok_or("no such class")? })
    }
}

/// Everything about a pending URL but the URL.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ticket {
    /// Counts up in the order of admission.
    pub id: u64,
    /// Where in the journal the frame is that admitted it, and so names its referrer.
    pub source: u64,
    pub depth: u32,
    pub class: Class,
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

impl Entry {
    /// The chain of the URL that this one redirects to.
    pub fn next_chain(&self, keys: &KeyRules) -> Vec<Fingerprint> {
        [&self.ticket.chain[..], &[keys.fingerprint(&self.url)]].concat()
    }
}

/// The right to do one job.
pub(crate) struct Lease {
    pub id: LeaseId,
    pub host: HostId,
    /// If the host has a delay: how long after its connection the request is taken to have arrived.
    pub grace: Option<Duration>,
    pub job: Job,
    pub fence: Option<Fence>,
}

pub(crate) enum Job {
    Page {
        entry: Entry,
        referrer: Option<String>,
        /// It lies in a folder that is known to answer every path.
        is_in_trap: bool,
    },
    Robots(Errand),
    /// Matching the URL against rules that would hold up the frontier.
    Check {
        entry: Entry,
        rules: Rules,
    },
}

pub(crate) enum RobotsAnswer {
    Rules {
        robots: Robots,
        sitemaps: Vec<String>,
    },
    Redirect(String),
    /// A made-up path has given a page with links to deeper folders.
    LeadsDeeper,
    /// The address guard refused the request. Each page of that host will say so in its record.
    Private,
    Unavailable {
        problem: String,
        may_pass: bool,
        /// Whether a response came at all.
        has_status: bool,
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
    /// The page is what came of a body before its connection failed.
    pub broke_off: bool,
    /// The path of a folder that, by the look of this page, may answer every path.
    pub suspected_trap: Option<String>,
    /// When the response had come, which may be long before it was read.
    pub received_at: Time,
}

impl Outcome {
    pub fn failed(mut page: Page, failure: Failure) -> Self {
        page.fail(failure);
        Self::of(page)
    }

    /// Roughly the memory that it holds.
    pub fn bytes(&self) -> usize {
        let records = [&self.warc, &self.graph].into_iter().flatten().map(Vec::len).sum::<usize>();
        let fields = self.page.fields.values().map(|value| value.to_string().len()).sum::<usize>();
        self.body.len() + records + fields + self.found.text.len() + self.found.links.len() * size_of::<Link>()
    }

    /// Adds the page's earlier portions of links: `counts` has them all as duplicates, and `admitted` were new.
    pub(super) fn add_portions(&mut self, counts: &Counts, admitted: u64) {
        let via = self.found.via;
        let new = (admitted as i64).min(counts.get(Counter::Duplicate(via)));
        self.page.new_links += new as u64;
        self.found.counts.add_all(counts);
        self.found
            .counts
            .add_all(&[(Counter::New(via), new), (Counter::Duplicate(via), -new), (Counter::OtherMarks, -new)].into());
    }

    /// The part of its body's hash that is remembered.
    pub(super) fn short_content(&self) -> Option<u64> {
        self.content.map(|hash| hash.bits() as u64)
    }

    /// Completes the record of a page that has `admitted` so many URLs, and adds how it ended to `counts`.
    pub(super) fn conclude(&mut self, role: Role, admitted: usize, is_copy: bool, counts: &mut Counts) {
        let is_redirect = self.found.via == Via::Redirect;
        let reaches_seed = role == Role::Seed && !self.page.is_dead() && (!is_redirect || admitted == 0);
        self.page.new_links += if is_redirect { 0 } else { admitted as u64 };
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
            broke_off: false,
            suspected_trap: None,
            received_at: Time::ZERO,
        }
    }
}

/// The URLs that a response leads to and that passed the policy.
#[derive(Serialize, Deserialize)]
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

#[derive(Serialize, Deserialize)]
pub(crate) struct Link {
    /// Where it is in the text.
    pub url: Range<usize>,
    pub fingerprint: Fingerprint,
    pub depth: u32,
    pub role: Role,
    /// How often the page has it.
    pub occurrences: u32,
    pub rewrites: Rewrites,
    /// Whether `fingerprint` is that of its spelling, and not of its key.
    pub is_provisional: bool,
}

impl Found {
    pub fn new(via: Via) -> Self {
        Self { via, text: String::new(), links: Vec::new(), skipped: Vec::new(), counts: Counts::default() }
    }

    pub fn push(&mut self, url: &str, keys: &KeyRules, depth: u32, role: Role) {
        let (fingerprint, rewrites) = keys.trace(url);
        let place = self.text.len()..self.text.len() + url.len();
        self.text.push_str(url);
        self.links.push(Link { url: place, fingerprint, depth, role, occurrences: 1, rewrites, is_provisional: false });
    }

    pub(super) fn class(&self, link: &Link) -> Class {
        Class { role: link.role, provisional: link.is_provisional.then_some(self.via) }
    }

    pub fn url(&self, link: &Link) -> &str {
        &self.text[link.url.clone()]
    }

    /// How often `link` counts as a repeat. Only links on pages do, since robots.txt names its sitemaps again in every run.
    #[inline]
    pub(super) fn repeats(&self, link: &Link) -> u32 {
        if self.via == Via::Link { link.occurrences } else { 0 }
    }

    /// Counts every link as a duplicate, and the rules that changed it. The caller takes back those that were new.
    pub(super) fn count_as_duplicates(&self, counts: &mut Counts) {
        let mut occurrences = 0;
        for link in &self.links {
            occurrences += i64::from(link.occurrences);
            link.rewrites.iter().for_each(|rule| counts.add(Counter::Rewritten(rule), self.repeats(link).into()));
        }
        counts.add(Counter::Duplicate(self.via), occurrences);
    }
}

/// Why a URL's turn passed without a request. The order of the variants is a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Refusal {
    Robots,
    /// This run's settings leave it out, or its scheme is out of reach on a host that has both.
    SetAside,
    /// It was provisional, and another spelling has its key.
    Duplicate,
}

impl Refusal {
    pub(super) fn counts(self, class: Class) -> Counts {
        match self {
            Self::Robots => [(Counter::Blocked, 1), (Counter::Pending, -1)].into(),
            Self::SetAside => [(Counter::SetAside, 1), (Counter::Pending, -1)].into(),
            Self::Duplicate => super::spellings::duplicate_counts(class.provisional.unwrap_or(Via::Link)),
        }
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
        let finished = counts.get(Counter::Fetched) + counts.get(Counter::Failed);
        self.finished = self.finished.saturating_add_signed(finished);
        if finished > 0 {
            let duplicate = counts.get(Counter::Duplicate(Via::Link));
            self.checked = self.checked.saturating_add_signed(counts.get(Counter::New(Via::Link)) + duplicate);
            self.duplicate = self.duplicate.saturating_add_signed(duplicate);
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
