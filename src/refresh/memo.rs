//! All that is remembered of a known page between visits.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::gaps::{Gap, Owed};
use super::timetable::Cadence;
use super::version::Version;
use crate::fetch::Validators;
use crate::frontier::Group;
use crate::learn::{ChangeHistory, Period};
use crate::output::{Archived, Sameness};
use crate::policy::Role;
use crate::stats::{Counter, Counts, Finding, RenderReason};

/// The version of a memo's format. That byte is followed by the hash of the fields, and then by the rest.
pub(super) const FORMAT: u8 = 3;

/// The order of the fields is a stored format. Those that change at every visit come last, since the journal keeps only
/// a memo's end, from the first byte that has changed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Memo {
    pub(super) version: Version,
    /// The counts that its last record added, and those of the links that it skipped.
    pub outcome: Counts,
    pub skipped: Counts,
    /// The size of its body, as it was received.
    pub bytes: u64,
    /// It is a sitemap or a feed.
    pub(super) is_list: bool,
    /// `None` if an earlier release has visited it last.
    pub gaps: Option<Vec<Gap>>,
    pub archived: Option<Archived>,
    pub changes: u32,
    pub(super) validators: Validators,
    pub(super) last_visit: LastVisit,
    /// Those after the first.
    pub visits: u32,
    pub(super) history: ChangeHistory,
    /// The seconds before the last try that `history` lacks, because the tries in them have failed.
    pub(super) unobserved: u64,
}

/// The order of the variants is a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum LastVisit {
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
    pub gaps: Vec<Gap>,
    /// Its response record, if it has got one.
    pub archived: Option<Archived>,
}

impl Visited {
    fn bytes(&self) -> u64 {
        self.counts.get(Counter::BytesReceived).max(0) as u64
    }
}

/// What becomes of a visit to a known page.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Judgement {
    pub finding: Finding,
    /// A page that has not changed gets one if its last record lacks something.
    pub gets_record: bool,
    /// The page has changed, and the next refresh is to find that.
    keeps_old_version: bool,
    was_owed_links: bool,
}

impl Memo {
    pub(super) fn new(visit: Visited) -> Self {
        Self {
            outcome: visit.counts.outcome(),
            bytes: visit.bytes(),
            is_list: visit.is_list,
            skipped: visit.counts.skipped(),
            gaps: Some(visit.gaps),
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

    pub fn to_bytes(&self) -> Vec<u8> {
        postcard::to_extend(&(self.version.fields, self), vec![FORMAT]).expect("writing to memory cannot fail")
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

    /// What lets the server answer 304. `None` if a visit that is `owed` this, or one that `archives`, needs the page itself.
    pub fn validators(&self, owed: Owed, archives: bool) -> Option<&Validators> {
        let needs_body = owed.is_anything() || (archives && self.archived.is_none());
        if self.version.is_success() && !needs_body { Some(&self.validators) } else { None }
    }

    /// `selector` is that of `--content`.
    pub fn has_text_by_version_2(&self, selector: Option<&str>) -> bool {
        self.version.has_text_by_version_2(selector)
    }

    /// Whether its last record is of a page, and not of a redirect or an error.
    pub fn is_success(&self) -> bool {
        self.version.is_success()
    }

    /// Whether its last record is of what a browser has made. A sample to which that has added nothing is not.
    pub fn is_rendered(&self) -> bool {
        self.outcome.iter().any(|(counter, _)| match counter {
            Counter::Rendered(reason) => reason != RenderReason::Sample,
            _ => matches!(counter, Counter::RenderGained | Counter::RenderedInPart),
        })
    }

    pub fn compare(&self, version: &Version, validators: &Validators) -> Finding {
        let finding = self.version.compare(&self.validators, version, validators);
        // An application that fails may send 200 and nothing else. So a page has become blank only if it stays so.
        let is_newly_blank = version.is_blank() && self.is_success() && self.last_visit != LastVisit::Blank;
        if is_newly_blank && finding != Finding::Unchanged { Finding::Failed } else { finding }
    }

    /// As [`Self::compare`], for a visit that is `owed` something.
    pub fn judge(&self, version: &Version, validators: &Validators, owed: Owed) -> Judgement {
        let is_newly_rendered = owed.first_rendering && version.is_success() && self.is_success();
        let answers_alike = version.answers_like(&self.version) || is_newly_rendered;
        let is_back = self.version.is_dead() && !version.is_dead();
        let compared = self.compare(version, validators);
        let finding = match compared {
            Finding::Changed if answers_alike && (owed.more_body || owed.ignores_changes) => Finding::NotCompared,
            // Its last record stands until a refresh replaces it, unless that is of an error and the page is back.
            Finding::Changed | Finding::Gone if owed.ignores_changes && !is_back => Finding::Failed,
            finding => finding,
        };
        let has_got_same_answer = answers_alike && finding != Finding::Failed;
        let lacks_something = owed.record || self.version.may_have_other_fields(version);
        Judgement {
            finding,
            gets_record: finding.change().is_some() || (lacks_something && has_got_same_answer && !version.is_dead()),
            keeps_old_version: compared == Finding::Changed && finding == Finding::NotCompared && !owed.more_body,
            was_owed_links: owed.links,
        }
    }

    /// For an unchanged page that has come with a body.
    pub fn sameness(&self, version: &Version) -> Sameness {
        if self.version.has_bytes_of(version) && !self.is_rendered() { Sameness::SameBytes } else { Sameness::SameText }
    }

    /// The memo after a `visit` that came `interval` after the last try. `old_gaps` are those that it has had.
    pub fn after(mut self, visit: Visited, judgement: Judgement, old_gaps: Vec<Gap>, interval: Duration) -> Self {
        let Judgement { finding, gets_record, keeps_old_version, was_owed_links } = judgement;
        let has_changed = finding.change().is_some();
        let bytes = visit.bytes();
        let interval = interval.saturating_add(Duration::from_secs(std::mem::take(&mut self.unobserved)));
        match finding {
            // Only a page that has never been had is tried less and less often.
            Finding::Failed if !self.version.has_failed() => self.unobserved = interval.as_secs(),
            Finding::NotCompared => {}
            _ => self.history.add(interval, has_changed),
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
        } else if finding == Finding::Failed || visit.version.is_not_modified() {
            return self;
        }
        // An error page is archived without a new record, which also closes its gap.
        let has_new_record_gaps = gets_record || (visit.version.is_dead() && self.archived.is_none());
        // What narrower settings leave out of the same bytes has been taken before.
        let has_new_link_gaps = was_owed_links || self.gaps.is_none() || !self.version.has_bytes_of(&visit.version);
        let is_new = |gap: &Gap| if gap.is_in_record() { has_new_record_gaps } else { has_new_link_gaps };
        let kept_gaps = old_gaps.into_iter().filter(|gap| !is_new(gap));
        self.gaps = Some(visit.gaps.iter().filter(|gap| is_new(gap)).cloned().chain(kept_gaps).collect());
        if gets_record {
            self.outcome = visit.counts.outcome();
        }
        if visit.archived.is_some() || finding == Finding::NotCompared {
            self.archived = visit.archived;
        }
        if keeps_old_version {
            return self;
        }
        if visit.version.is_success() {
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
    use super::version::TextHash;
    use crate::Page;

    let page = Page { status: Some(200), content_hash: Some("7".into()), ..Page::new(String::new(), 0, None, 1) };
    let memo = Memo::new(Visited {
        version: Version::of(&page, TextHash::parse("8", None, Default::default())),
        validators: Validators { etag: Some("e".into()), last_modified: None },
        counts: [(Counter::Fetched, 1), (Counter::BytesReceived, 9)].into(),
        is_list: false,
        gaps: vec![Gap::Archive],
        archived: None,
    });
    let bytes =
        [FORMAT, 0, 1, 200, 1, 1, 0, 1, 0, 8, 1, 7, 1, 5, 2, 0, 9, 0, 1, 1, 15, 0, 0, 1, 1, b'e', 0, 0, 0, 0, 0, 0, 0];
    assert_eq!(memo.to_bytes(), bytes);
}
