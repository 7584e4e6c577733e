//! All that is remembered of a known page between visits.

use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Reach;
use super::timetable::Cadence;
use super::version::{TextHash, Version};
use crate::Page;
use crate::fetch::Validators;
use crate::frontier::{FirstRecord, Group, Known, Ticket};
use crate::learn::{ChangeHistory, Period};
use crate::output::{Archived, Sameness, Series, payload_digest};
use crate::policy::{Role, Skip};
use crate::stats::{Counter, Counts, Finding, Via};

/// The version of a memo's format.
const FORMAT: u8 = 1;

/// The order of the fields is a stored format. Those that change at every visit come last, since the journal keeps only
/// a memo's end, from the first byte that has changed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Memo {
    version: Version,
    /// What has counted its last record.
    pub outcome: Counts,
    /// The size of its body, as it was received.
    pub bytes: u64,
    /// It is a sitemap or a feed.
    is_list: bool,
    /// What its links were last read with, and whether the selection in that left some out.
    reach: Reach,
    has_skipped_links: bool,
    pub archived: Option<Archived>,
    pub changes: u32,
    validators: Validators,
    last_visit: LastVisit,
    /// Those after the first.
    pub visits: u32,
    history: ChangeHistory,
    /// The seconds before the last try that `history` lacks, because the tries in them have failed.
    unobserved: u64,
}

/// The order of the variants is a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum LastVisit {
    Good,
    Failed,
    /// It has failed by giving a blank page.
    Blank,
}

/// What a visit has shown.
pub(crate) struct Visited {
    pub version: Version,
    pub validators: Validators,
    /// All that it has counted.
    pub counts: Counts,
    pub is_list: bool,
    pub reach: Reach,
    /// Its response record, if it has got one.
    pub archived: Option<Archived>,
}

impl Visited {
    fn bytes(&self) -> u64 {
        self.counts.get(Counter::BytesReceived).max(0) as u64
    }

    fn has_skipped_links(&self) -> bool {
        let is_by_selection =
            |counter| matches!(counter, Counter::Skipped(_, Skip::Excluded | Skip::NotIncluded | Skip::Depth));
        self.counts.iter().any(|(counter, _)| is_by_selection(counter))
    }
}

impl Memo {
    fn new(visit: Visited) -> Self {
        Self {
            outcome: visit.counts.outcome(),
            bytes: visit.bytes(),
            is_list: visit.is_list,
            reach: visit.reach,
            has_skipped_links: visit.has_skipped_links(),
            archived: visit.archived,
            changes: 0,
            validators: visit.validators,
            last_visit: if visit.version.has_failed() { LastVisit::Failed } else { LastVisit::Good },
            visits: 0,
            history: ChangeHistory::default(),
            unobserved: 0,
            version: visit.version,
        }
    }

    /// The memo of a page that has only been fetched once, in the folder `state`. `page` is its `record`, parsed.
    pub fn of_first_record(page: &Page, record: &FirstRecord, state: &Path) -> Self {
        // In a record of version 2, a field of the user's may have taken the place of ours.
        let ours = |name: &str, value: Option<&str>| {
            value.filter(|_| record.run.fields.iter().all(|field| field != name)).map(String::from)
        };
        let selector = record.run.content.as_deref();
        let text = ours("text_hash", page.text_hash()).and_then(|digits| TextHash::parse(&digits, selector));
        let digest_of = |attachment| payload_digest(Series::Warc.open_at(state, attachment).ok()?);
        let listed = [Counter::New(Via::Sitemap), Counter::Duplicate(Via::Sitemap)];
        Self::new(Visited {
            version: Version::of(page, text),
            validators: Validators {
                etag: ours("etag", page.etag()),
                last_modified: ours("last_modified", page.last_modified()),
            },
            counts: record.counts.clone(),
            is_list: listed.iter().any(|&counter| record.counts.get(counter) > 0),
            reach: Reach::of(record.run),
            archived: Series::Warc
                .find_in(record.attachments)
                .map(|attachment| Archived { date: page.fetched_at, digest: digest_of(attachment) }),
        })
    }

    pub fn of(known: &Known) -> Option<Self> {
        postcard::from_bytes(known.memo.strip_prefix(&[FORMAT])?).ok()
    }

    /// `None` unless the ticket is a known page's.
    pub fn in_ticket(ticket: &Ticket) -> Option<Self> {
        Self::of(ticket.known.as_ref()?)
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        postcard::to_extend(self, vec![FORMAT]).expect("writing to memory cannot fail")
    }

    /// The group that the page waits in, unless a run has left it out.
    pub fn group(&self, role: Role) -> Group {
        let period = if self.is_list { Period::SHORTEST } else { self.history.period() };
        let is_dead_seed = role == Role::Seed && self.outcome.is_of_dead_page();
        if self.last_visit != LastVisit::Good || self.outcome.is_worth_retrying() || is_dead_seed {
            Cadence::Failed(period).group()
        } else {
            Cadence::Usual(period).group()
        }
    }

    /// What lets the server answer 304. `None` if a run with this `reach`, or one that `archives`, needs the page itself.
    pub fn validators(&self, reach: Reach, archives: bool) -> Option<&Validators> {
        let may_have_more_links = (self.has_skipped_links && reach.selection != self.reach.selection)
            || (reach.assets && !self.reach.assets)
            || (reach.sitemaps && !self.reach.sitemaps && !self.version.is_html());
        let needs_body = may_have_more_links || (archives && self.archived.is_none());
        if self.version.is_success() && !needs_body { Some(&self.validators) } else { None }
    }

    /// Whether its last record is of a page, and not of a redirect or an error.
    pub fn is_success(&self) -> bool {
        self.version.is_success()
    }

    pub fn compare(&self, version: &Version, validators: &Validators) -> Finding {
        let finding = self.version.compare(&self.validators, version, validators);
        // An application that fails may send 200 and nothing else. So a page has become blank only if it stays so.
        let is_newly_blank = version.is_blank() && self.is_success() && self.last_visit != LastVisit::Blank;
        if is_newly_blank && finding != Finding::Unchanged { Finding::Failed } else { finding }
    }

    /// For an unchanged page that has come with a body.
    pub fn sameness(&self, version: &Version) -> Sameness {
        if self.version.has_bytes_of(version) { Sameness::SameBytes } else { Sameness::SameText }
    }

    /// The memo after a `visit` with this `finding`, which came `gap` after the last try.
    pub fn after(mut self, visit: Visited, finding: Finding, gap: Duration) -> Self {
        let has_changed = finding.change().is_some();
        let bytes = visit.bytes();
        let gap = gap.saturating_add(Duration::from_secs(std::mem::take(&mut self.unobserved)));
        match finding {
            // Only a page that has never been had is tried less and less often.
            Finding::Failed if !self.version.has_failed() => self.unobserved = gap.as_secs(),
            Finding::NotCompared => {}
            _ => self.history.add(gap, has_changed),
        }
        self.visits = self.visits.saturating_add(1);
        self.last_visit = match finding {
            Finding::Failed if visit.version.is_blank() => LastVisit::Blank,
            Finding::Failed => LastVisit::Failed,
            _ => LastVisit::Good,
        };
        if has_changed {
            return Self {
                changes: self.changes.saturating_add(1),
                visits: self.visits,
                history: self.history,
                ..Self::new(visit)
            };
        } else if finding == Finding::Failed {
            return self;
        }
        if visit.archived.is_some() || finding == Finding::NotCompared {
            self.archived = visit.archived;
        }
        if visit.version.is_success() {
            self.reach = visit.reach;
            self.has_skipped_links = visit.has_skipped_links();
            self.validators = visit.validators;
            self.is_list = visit.is_list;
        }
        if self.version.tells_less_than(&visit.version) || finding == Finding::NotCompared {
            self.bytes = bytes;
            self.version = visit.version;
        }
        self
    }
}

#[test]
fn a_memo_keeps_its_bytes() {
    let page = Page { status: Some(200), content_hash: Some("7".into()), ..Page::new(String::new(), 0, None, 1) };
    let memo = Memo::new(Visited {
        version: Version::of(&page, TextHash::parse("8", None)),
        validators: Validators { etag: Some("e".into()), last_modified: None },
        counts: [(Counter::Fetched, 1), (Counter::BytesReceived, 9)].into(),
        is_list: false,
        reach: Reach::default(),
        archived: None,
    });
    let bytes =
        [FORMAT, 1, 200, 1, 1, 0, 1, 0, 8, 1, 7, 1, 5, 2, 9, 0, 0, 0, 0, 0, 0, 0, 1, 1, b'e', 0, 0, 0, 0, 0, 0, 0];
    assert_eq!(memo.to_bytes(), bytes);
}
