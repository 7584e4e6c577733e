//! Making known pages pending as they come due, and passing over those that this run does not fetch after all.

use std::time::Duration;

use foldhash::HashMap;

use super::Dispatcher;
use super::origins::Verdict;
use crate::error::Result;
use crate::frontier::{Adoption, Ending, Entry, FirstRecord, List, QueueId, Stretch, Time, Waiting, queue_name};
use crate::normalize::Parts;
use crate::refresh::{Claim, Claims, Memo, Timetable};
use crate::stats::{Counter, Counts, Finding};
use crate::{Page, Refresh};

/// How often a run looks for pages that have come due, once it has found all so far.
const LOOK_EVERY: Duration = Duration::from_millis(250);
/// A pass over all known or all blocked URLs is followed by a pause of this many times what it took.
const PAUSE_FACTOR: u32 = 20;
/// The most time for matching one blocked URL against new rules.
const MAX_MATCHING: Duration = Duration::from_millis(5);
/// The metadata of a page that its `lastmod` has brought forward.
const BROUGHT_FORWARD: &[u8] = b"\xfflastmod 1";

pub(super) struct Refreshing {
    pub timetable: Timetable,
    next_look: Time,
    /// Whether the last look has left pages to adopt, and pages to wake.
    is_adopting: bool,
    is_waking: bool,
    /// Once in a run is enough, and more could have workers with different clocks fetch a page without end.
    has_woken_future: bool,
    claims: Claims,
    /// The hosts whose robots.txt has been read since the blocked URLs were last looked at.
    with_new_rules: HashMap<Box<str>, QueueId>,
    next_pass: Time,
    /// The run was told to stop, and the next one will finish its work.
    is_interrupted: bool,
}

/// Why a known page gets no request.
#[derive(Clone, Copy)]
pub(super) enum NotFetched {
    /// It keeps its place in its group.
    NotDue,
    /// It is due again as soon as a run has another selection.
    LeftOut,
    /// It is due again after its interval.
    Refused,
}

impl Refreshing {
    pub fn new(timetable: Timetable) -> Self {
        Self {
            next_look: if timetable.is_active() { Time::ZERO } else { Time::NEVER },
            is_adopting: timetable.intervals.is_some(),
            is_waking: timetable.is_active(),
            timetable,
            has_woken_future: false,
            claims: Claims::default(),
            with_new_rules: HashMap::default(),
            next_pass: Time::ZERO,
            is_interrupted: false,
        }
    }

    /// Whether more URLs may become pending without any request.
    pub fn has_work(&self) -> bool {
        self.is_adopting || self.is_waking || self.needs_pass()
    }

    fn needs_pass(&self) -> bool {
        self.claims.has_news || !self.with_new_rules.is_empty()
    }

    pub fn next_look(&self) -> Time {
        self.next_look
    }
}

impl Dispatcher {
    /// Whether the run goes on when nothing is left. One whose seeds have all failed does not.
    pub fn stays_alive(&self) -> bool {
        self.settings.continuous && self.seed_problem().is_none()
    }

    /// The run was told to stop. That is how a continuous one ends.
    pub fn note_stop(&mut self) {
        self.refreshing.is_interrupted = !self.settings.continuous;
    }

    /// Call it after each commit of the frontier.
    pub(super) fn keep_up_refreshing(&mut self, now: Time) -> Result<()> {
        if now < self.refreshing.next_look {
            return Ok(());
        }
        // The oldest pages may be the last to be adopted, so none is woken before.
        self.refreshing.is_adopting = match self.settings.refresh {
            Refresh::Off => false,
            // The journal is in the order of time, so the younger pages can stay there.
            Refresh::After(age) if !self.core.is_shared() => {
                self.adopt_some(self.refreshing.timetable.cutoff(age, now))?
            }
            // Other workers may take them, and a sitemap may bring them forward.
            Refresh::After(_) | Refresh::Auto => self.adopt_some(Time::NEVER)?,
        };
        let mut pause = Duration::ZERO;
        if self.refreshing.is_adopting {
            self.refreshing.is_waking = true;
        } else {
            if self.refreshing.is_waking || self.settings.continuous {
                self.refreshing.is_waking = self.wake_some_due(now)?;
            }
            if !self.refreshing.is_waking {
                self.make_passes_if_due(now)?;
                pause = LOOK_EVERY;
            }
        }
        self.refreshing.next_look = now + pause;
        self.commit_frontier()
    }

    /// Adopts pages that were recorded by `until`. True if more are left.
    pub(super) fn adopt_some(&mut self, until: Time) -> Result<bool> {
        self.core.adopt(until, |record: &FirstRecord| {
            let page: Page = serde_json::from_slice(record.bytes).ok()?;
            // A redirect to its own key is only the way to the page, which has the next record.
            let key_of = |url: &str| self.policy.keys.fingerprint_text(url);
            if record.counts.get(Counter::Returned) > 0
                && page.redirect_to.as_deref().and_then(key_of) == key_of(&page.url)
            {
                return None;
            }
            let mut memo = Memo::of_first_record(&page, record, &self.settings.state, self.catching_up.earlier());
            self.catching_up.leave_links_to_original(&mut memo, &page, record, &self.policy);
            Some(Adoption {
                group: memo.group(record.ticket.class.role),
                memo: memo.to_bytes(),
                referrer: page.referrer,
            })
        })
    }

    /// True if any page was due.
    fn wake_some_due(&mut self, now: Time) -> Result<bool> {
        let timetable = &self.refreshing.timetable;
        let mut due = Vec::new();
        for group in self.core.groups()? {
            let last = timetable.due_until(group, now);
            due.extend(last.map(|last| Stretch { list: List::Known(group), first: Time::ZERO, last }));
        }
        if !self.refreshing.has_woken_future {
            // A visit that is dated in the future can be of any age.
            let first = timetable.first_future_time(now);
            let future: Vec<_> = due.iter().map(|&stretch| Stretch { first, last: Time::NEVER, ..stretch }).collect();
            if self.core.wake_some(&future)? {
                return Ok(true);
            }
            self.refreshing.has_woken_future = true;
        }
        self.core.wake_some(&due)
    }

    fn make_passes_if_due(&mut self, now: Time) -> Result<()> {
        if !self.refreshing.needs_pass() || (now < self.refreshing.next_pass && !self.has_only_passes_left()) {
            return Ok(());
        }
        if self.refreshing.claims.has_news {
            let claims = &mut self.refreshing.claims;
            self.core.wake_known_where(None, &mut |page| {
                page.entry.ticket.metadata = BROUGHT_FORWARD.to_vec();
                claims.take(&page.entry.url, page.time, &self.policy.keys)
            })?;
            claims.end_pass();
        }
        let hosts = std::mem::take(&mut self.refreshing.with_new_rules);
        if !hosts.is_empty() {
            let mut is_allowed = |blocked: &mut Waiting| {
                let url = Parts::of(&blocked.entry.url);
                let Some(&host) = hosts.get(url.host) else { return false };
                let mut time_left = MAX_MATCHING;
                blocked.outcome.get(Counter::Blocked) > 0
                    && matches!(self.origins.last_verdict(host, url, &mut time_left), Verdict::Allowed)
            };
            for ending in [Ending::DeadSeed, Ending::Blocked] {
                self.core.wake_where(List::Ended(ending), None, &mut is_allowed)?;
            }
        }
        self.refreshing.next_pass = Time::now() + Time::now().since(now) * PAUSE_FACTOR;
        Ok(())
    }

    fn has_only_passes_left(&self) -> bool {
        self.core.schedule().is_drained() && !self.settings.continuous
    }

    /// The robots.txt of `host` has been read. It may allow URLs that it has blocked before.
    pub(super) fn note_new_rules(&mut self, host: QueueId) {
        if self.settings.refresh != Refresh::Off && self.counters().get(Counter::Blocked) > 0 {
            self.refreshing.with_new_rules.insert(self.core.queue_name(host).into(), host);
        }
    }

    /// How long the rules of `host` are used before robots.txt is read again, if that is less than usual.
    pub(super) fn short_life_of_rules(&self, host: QueueId) -> Option<Duration> {
        let intervals = self.refreshing.timetable.intervals.filter(|_| self.settings.continuous)?;
        Some(intervals.shortest.max(self.core.schedule().delay(host) * 4).max(Duration::from_secs(1)))
    }

    pub(super) fn take_claims(&mut self, claims: &[Claim]) {
        self.refreshing.claims.add(claims, &self.policy.keys, |host| self.core.lastmod_trust(host));
    }

    /// Whether `entry` was brought forward, so that its finding is a test of its sitemap.
    pub(super) fn is_brought_forward(entry: &Entry) -> bool {
        entry.ticket.metadata == BROUGHT_FORWARD
    }

    pub(super) fn note_test_of_lastmod(&mut self, url: &str, finding: Finding, now: Time) {
        let is_inconclusive = self.refreshing.claims.take_inconclusive(url, &self.policy.keys);
        if matches!(finding, Finding::Failed | Finding::NotCompared)
            || (is_inconclusive && finding == Finding::Unchanged)
        {
            return;
        }
        let host = queue_name(url);
        self.core.note_lastmod(host, finding != Finding::Unchanged, now);
        self.refreshing.claims.note_trust(host, self.core.lastmod_trust(host));
    }

    /// Whether `entry` is a known page that neither this run's intervals nor its other settings call for.
    pub(super) fn is_not_due(&self, entry: &Entry, now: Time) -> bool {
        let (Some(known), Some(memo)) = (&entry.ticket.known, Memo::in_ticket(&entry.ticket)) else { return false };
        let is_claimed = Self::is_brought_forward(entry) && self.settings.refresh == Refresh::Auto;
        !is_claimed
            && !self.owed_to(entry).is_anything()
            && !self.refreshing.timetable.is_due(memo.group(entry.ticket.class.role), known.visited_at, now)
    }

    /// Ends the lease of a known page without a request.
    pub(super) fn return_to_group(&mut self, host: QueueId, entry: &Entry, why: NotFetched, now: Time) -> Result<()> {
        let mut entry = entry.clone();
        let counts = match why {
            NotFetched::Refused => Counts::from([(Counter::Refreshed(Finding::Blocked), 1)]),
            NotFetched::NotDue | NotFetched::LeftOut => Counts::default(),
        };
        self.recorder.findings.apply(&counts);
        if let (Some(memo), Some(known)) = (Memo::in_ticket(&entry.ticket), &mut entry.ticket.known) {
            known.group = memo.group(entry.ticket.class.role);
            match why {
                NotFetched::NotDue => {}
                NotFetched::LeftOut => known.group = self.refreshing.timetable.left_out,
                NotFetched::Refused => known.visited_at = now,
            }
        }
        self.core.return_to_group(&entry, counts, now)?;
        self.line_up(host);
        Ok(())
    }

    /// Call it when all leases have ended. In a job, the other workers get this one's last pages.
    pub(super) fn end_refreshing(&mut self) -> Result<()> {
        if self.settings.refresh == Refresh::Off {
            return Ok(());
        }
        if self.core.is_shared() && !self.refreshing.is_adopting {
            self.commit_frontier()?;
            while self.adopt_some(Time::NEVER)? {}
        }
        if !self.refreshing.is_interrupted {
            self.core.note_end_of_run(Time::now());
        }
        Ok(())
    }
}
