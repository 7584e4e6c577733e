//! From final outcomes to completed leases: each page's links are put, it is shown to the caller, and it gets its record.

use foldhash::HashMap;

use super::catching_up::CatchingUp;
use super::revisits;
use crate::Settings;
use crate::crawl::hooks::Receiver;
use crate::crawl::outcome::Outcome;
use crate::error::Result;
use crate::frontier::sink::Record;
use crate::frontier::{Batch, Core, Entry, Finished, QueueId, Time};
use crate::learn::{Findings, Learner, Memory, Verdict};
use crate::normalize::Fingerprint;
use crate::output::{Attachments, Outputs, REDIRECTS_TO, Series};
use crate::policy::Role;
use crate::stats::{Counter, Counters, Counts, Finding, Via};

/// A pending URL, by its host and its ticket's id.
pub(super) type UrlId = (QueueId, u64);

/// What the portions of a page's links have come to, before the page is finished.
#[derive(Default)]
struct Portions {
    /// Their links, all counted as duplicates. It starts again with each request for the page.
    counts: Counts,
    admitted: usize,
}

/// What is kept of a visit.
enum Kept {
    Record(Box<Outcome>),
    /// The page's last record stands.
    OnlyAttachments(Attachments),
}

pub(super) struct Recorder {
    pub outputs: Outputs,
    receiver: Receiver,
    is_refresh: bool,
    keeps_links: bool,
    portions: HashMap<UrlId, Portions>,
    /// The pages that wait for [`Self::record_waiting`], and what is left of the outcome of each.
    waiting: Vec<Finished>,
    outcomes: Vec<Kept>,
    /// In this run.
    pub pages_finished: u64,
    pub findings: Counters,
}

impl Recorder {
    pub fn new(outputs: Outputs, receiver: Receiver, settings: &Settings) -> Self {
        Self {
            outputs,
            receiver,
            is_refresh: settings.intervals().is_some(),
            keeps_links: settings.links || settings.check.is_some(),
            portions: HashMap::default(),
            waiting: Vec::new(),
            outcomes: Vec::new(),
            pages_finished: 0,
            findings: Counters::default(),
        }
    }

    /// Whether the caller has stopped taking pages.
    pub fn is_abandoned(&self) -> bool {
        self.receiver.is_gone()
    }

    /// Whether pages may wait to be recorded together. A stream that ends between two of them would get only some.
    pub fn may_gather(&self) -> bool {
        !matches!(self.receiver, Receiver::Stream(_))
    }

    /// `admitted` of the `links` of `page` were new.
    pub fn add_portion(&mut self, page: UrlId, links: &Batch, admitted: usize) {
        let portions = self.portions.entry(page).or_default();
        portions.admitted += admitted;
        portions.counts.add_all(&links.counts);
        links.count_as_duplicates(&mut portions.counts);
    }

    /// `page` is requested again, and will give all of its portions again.
    pub fn restart_portions(&mut self, page: UrlId) {
        if let Some(portions) = self.portions.get_mut(&page) {
            portions.counts = Counts::default();
        }
    }

    /// Tells what a refresh has found at the page, if it is part of one.
    pub fn add_page(
        &mut self,
        host: QueueId,
        mut entry: Entry,
        mut outcome: Box<Outcome>,
        run: &CatchingUp,
        now: Time,
    ) -> Option<Finding> {
        self.count_portions((host, entry.ticket.id), &mut outcome);
        outcome.page.count(&mut outcome.links.counts);
        let judgement = revisits::compare(&mut entry.ticket, &mut outcome, run, now);
        if judgement.is_none() {
            entry.ticket.visit_note =
                postcard::to_stdvec(&run.gaps_of(&outcome)).expect("writing to memory cannot fail");
        }
        let finding = judgement.map(|it| it.finding).or(self.is_refresh.then_some(Finding::New));
        if let Some(finding) = finding.filter(|&finding| !outcome.owed.ignores_changes || finding == Finding::Failed) {
            outcome.links.counts.add(Counter::Refreshed(finding), 1);
            self.findings.apply(&[(Counter::Refreshed(finding), 1)].into());
        }
        outcome.page.change = finding.and_then(Finding::change).map(String::from);
        let is_unchanged = finding.is_some_and(|finding| finding.change().is_none());
        let problem = match &outcome.page.redirect_to {
            _ if outcome.page.is_dead() => outcome.page.problem(),
            Some(target) if entry.ticket.class.role == Role::Seed => format!("{REDIRECTS_TO}{target}"),
            _ => String::new(),
        };
        let digest = outcome.content.filter(|_| !is_unchanged).map(Fingerprint::short);
        let no_links = Batch::new(outcome.links.via);
        let links = std::mem::replace(&mut outcome.links, no_links);
        self.waiting.push(Finished { entry, links, digest, problem, is_unchanged });
        self.outcomes.push(if judgement.is_none_or(|it| it.gets_record) {
            Kept::Record(outcome)
        } else {
            Kept::OnlyAttachments(outcome.attachments)
        });
        self.pages_finished += 1;
        finding
    }

    /// Adds to `outcome` what the portions of the links of `page` have counted.
    fn count_portions(&mut self, page: UrlId, Outcome { page: record, links, .. }: &mut Outcome) {
        let Some(Portions { counts, admitted }) = self.portions.remove(&page) else { return };
        let via = links.via;
        let new = (admitted as i64).min(counts.get(Counter::Duplicate(via)));
        record.new_links += new as u64;
        links.counts.add_all(&counts);
        links
            .counts
            .add_all(&[(Counter::New(via), new), (Counter::Duplicate(via), -new), (Counter::OtherMarks, -new)].into());
    }

    /// Completes the pages that wait, and returns them.
    pub fn record_waiting(&mut self, core: &mut Core, learner: &mut Learner, now: Time) -> Result<Vec<Finished>> {
        let pages = std::mem::take(&mut self.waiting);
        let mut outcomes = std::mem::take(&mut self.outcomes);
        core.complete(&pages, now, |number, new_links, memory| match &mut outcomes[number] {
            Kept::OnlyAttachments(attachments) => self.outputs.attach(std::mem::take(attachments)),
            Kept::Record(outcome) => {
                let mut findings = learn_from(&pages[number].entry, outcome, learner, memory)?;
                findings.labels.append(&mut outcome.labels);
                Ok(Record { findings, ..self.record(outcome, new_links.len())? })
            }
        })?;
        Ok(pages)
    }

    fn record(&mut self, outcome: &mut Outcome, new_links: usize) -> Result<Record> {
        if outcome.links.via != Via::Redirect {
            outcome.page.new_links += new_links as u64;
        }
        let mut attachments = std::mem::take(&mut outcome.attachments);
        let links = self.receiver.links_in(attachments.get(Series::Links));
        if !self.keeps_links {
            attachments.take(Series::Links);
        }
        let record = self.outputs.attach_to(&mut outcome.page, attachments)?;
        self.receiver.receive(outcome, links)?;
        Ok(Record { bytes: self.outputs.add_page(&outcome.page), ..record })
    }
}

/// Shows a page to the learner, and tells its record which page it repeats.
fn learn_from(
    entry: &Entry,
    outcome: &mut Outcome,
    learner: &mut Learner,
    memory: &mut dyn Memory,
) -> Result<Findings> {
    if let Some(verdict) = Verdict::from_metadata(&entry.ticket.metadata) {
        learner.lift(&entry.url, &verdict);
    }
    let Some(page) = outcome.sighting() else { return Ok(Findings::default()) };
    let findings = if entry.ticket.known.is_some() {
        // Its twins were fetched before it changed, so it is no evidence. It may also have changed back.
        let mut findings = page.content.findings(memory);
        if findings.original.map(|original| memory.url(original)).transpose()?.as_ref() == Some(&entry.url) {
            findings.original = None;
        }
        findings
    } else {
        learner.observe(&page, memory)?
    };
    outcome.page.duplicate_of = findings.original.map(|original| memory.url(original)).transpose()?;
    Ok(findings)
}
