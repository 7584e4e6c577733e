//! Telling a *wall*, which is what a site gives in place of all its pages for a while, from the pages themselves.
//!
//! No answer is recorded while it may be a wall's. It is [held](super::held), and its URL stays leased, so a kill leaves
//! that pending. Alike answers in a row call for a *probe*: a request for a page that the host gave well. If the probe
//! gets its page, the answers were true. If it gets their answer too, the host is [parked](super::parked), and their URLs
//! are given back with no try counted.

use std::time::Duration;

use foldhash::HashMap;

use super::answer::Answer;
use super::good_pages::{self, GoodPage, GoodPages, label_of_good_page};
use super::held::{Held, Need};
use super::origins::Verdict;
use super::{Dispatcher, Purpose, RobotsRequest, TaskKind, revisits};
use crate::crawl::likeness::Likeness;
use crate::crawl::outcome::Outcome;
use crate::error::Result;
use crate::frontier::schedule::FlightId;
use crate::frontier::{Entry, QueueId, Ticket, Time};
use crate::normalize::Parts;
use crate::policy::Role;
use crate::stats::Via;

/// What the held answers of all hosts may take. As that fills, only smaller pages are held, and a wall's are small.
const MAX_HELD_BYTES: usize = 16 << 20;
const MAX_SHARE_OF_FREE_BYTES: usize = 32;
/// A page may be what brings its host down, or be rate-limited for good. So its answer counts after this many have not.
const MAX_EXCUSES: u8 = 4;
/// The most time that matching a probe's URL against robots.txt may take.
const MAX_MATCHING: Duration = Duration::from_millis(5);
/// A probe follows a wall's redirect this far.
const MAX_HOPS: u8 = 4;

/// What a probe asks for.
pub(super) enum Question {
    GoodPage(GoodPage),
    /// For a host without a good page.
    RobotsTxt,
    LastUrl(String),
    /// Where a wall redirects to, after so many hops. It may only want to set a cookie, and then lets all pages through.
    Target(String, u8),
}

struct Probe {
    question: Question,
    /// That of the answers which it is about.
    likeness: Likeness,
    /// Whether those cannot wait for further ones.
    is_urgent: bool,
    is_sent: bool,
}

/// What is known of a host's answers, for as long as it has pending URLs.
#[derive(Default)]
struct Watch {
    held: Held,
    good_pages: GoodPages,
    /// The page that the last wall has covered. One that the host gave since may lie outside that wall.
    walled_page: Option<(Likeness, GoodPage)>,
    probe: Option<Probe>,
    /// How often a URL's answer has not counted, by its ticket's id.
    excuses: HashMap<u64, u8>,
}

#[derive(Default)]
pub(super) struct Walls {
    watches: HashMap<QueueId, Box<Watch>>,
    /// The sums over the held answers of all hosts.
    answers: u64,
    bytes: usize,
}

impl Walls {
    fn watch(&mut self, host: QueueId) -> &mut Watch {
        self.watches.entry(host).or_default()
    }

    fn hold(&mut self, host: QueueId, answer: Answer) {
        self.answers += 1;
        self.bytes += answer.bytes;
        self.watch(host).held.push(answer);
    }

    fn take(&mut self, host: QueueId, take: impl FnOnce(&mut Held) -> Vec<Answer>) -> Vec<Answer> {
        let answers = self.watches.get_mut(&host).map(|watch| take(&mut watch.held)).unwrap_or_default();
        self.answers -= answers.len() as u64;
        self.bytes -= answers.iter().map(|answer| answer.bytes).sum::<usize>();
        answers
    }

    /// Whether the answer for `entry` may still go uncounted. It uses up one excuse.
    fn excuse(&mut self, host: QueueId, entry: &Entry) -> bool {
        let excuses = self.watch(host).excuses.entry(entry.ticket.id).or_default();
        *excuses = excuses.saturating_add(1);
        *excuses <= MAX_EXCUSES
    }

    pub fn all_held(&self) -> u64 {
        self.answers
    }

    pub fn held(&self, host: QueueId) -> usize {
        self.watches.get(&host).map_or(0, |watch| watch.held.len())
    }

    pub fn is_probing(&self, host: QueueId) -> bool {
        self.watches.get(&host).is_some_and(|watch| watch.probe.is_some())
    }

    pub fn has_probe_to_send(&self, host: QueueId) -> bool {
        self.watches.get(&host).is_some_and(|watch| watch.probe.as_ref().is_some_and(|probe| !probe.is_sent))
    }

    pub fn plan_probe(&mut self, host: QueueId, question: Question, likeness: Likeness, is_urgent: bool) {
        self.watch(host).probe = Some(Probe { question, likeness, is_urgent, is_sent: false });
    }

    /// The host's probe was broken off, and is to be sent again.
    pub fn withdraw_probe(&mut self, host: QueueId) {
        if let Some(probe) = &mut self.watch(host).probe {
            probe.is_sent = false;
        }
    }

    pub fn has_good_page(&self, host: QueueId) -> bool {
        self.watches.get(&host).is_some_and(|watch| !watch.good_pages.is_empty())
    }

    /// The host has no pending URL left.
    pub fn forget(&mut self, host: QueueId) {
        if self.held(host) == 0 && !self.is_probing(host) {
            self.watches.remove(&host);
        }
    }
}

impl Dispatcher {
    /// Holds `answer`, or records it if it cannot be a wall's. It may show that earlier answers were true.
    pub(super) fn take_answer(&mut self, host: QueueId, answer: Answer, now: Time) -> Result<()> {
        let is_unchanged = !answer.likeness.is_failure()
            && revisits::is_unchanged(&answer.entry.ticket, &answer.outcome, self.settings.content.as_deref());
        if let Some(parked) = self.parked.get(host) {
            let is_walled = answer.likeness.is_failure() || parked.wall.is_some_and(|it| it.is_like(&answer.likeness));
            if is_walled && !(is_unchanged && answer.likeness.is_success()) {
                self.page_probe_has_failed(host, &answer, now);
                return Ok(());
            } else if parked.since > answer.asked_at || answer.is_file() && parked.good_page.is_some() {
                return self.accept(host, vec![answer], now);
            }
            self.unpark(host, now)?;
        }
        let true_answers = self.walls.take(host, |held| held.take_contradicted_by(&answer));
        self.accept(host, true_answers, now)?;

        let free_bytes = MAX_HELD_BYTES.saturating_sub(self.walls.bytes);
        let held = &mut self.walls.watch(host).held;
        let is_true_page = held.continues_true_pages(&answer.likeness, now);
        let is_too_large = answer.bytes > free_bytes / MAX_SHARE_OF_FREE_BYTES;
        let is_plain_page = answer.likeness.is_success() && !held.has_answer_like(&answer.likeness);
        let is_true = is_unchanged
            || matches!(answer.likeness, Likeness::Unread)
            || answer.outcome.links.via == Via::Sitemap
            || answer.redirects_to_own_path()
            || is_true_page
            || (is_plain_page && is_too_large);
        if is_true {
            self.accept(host, vec![answer], now)?;
        } else {
            self.walls.hold(host, answer);
        }
        self.look_at_held(host, now)
    }

    /// Records `answers`, which are their pages' own, or counts their tries.
    fn accept(&mut self, host: QueueId, answers: Vec<Answer>, now: Time) -> Result<()> {
        for mut answer in answers {
            // The host's pace has slowed, and will let it through.
            if answer.is_rate_limit() && self.walls.excuse(host, &answer.entry) {
                self.core.give_back(host, &answer.entry);
                continue;
            }
            if good_pages::may_serve_as_probe(&answer) {
                if !answer.is_file()
                    && answer.url().target != "/"
                    && !self.walls.watch(host).good_pages.has_inner_page()
                {
                    answer.outcome.labels.push(label_of_good_page(answer.url().host));
                }
                self.walls.watch(host).good_pages.add(&answer, self.settings.content.as_deref());
            }
            self.record_or_retry(host, answer.entry, answer.outcome, now)?;
        }
        Ok(())
    }

    /// Whether the host is about to be asked for another page.
    fn has_next_page(&self, host: QueueId, now: Time) -> bool {
        self.wants_pages(host) && self.core.has_url_for(host, now)
    }

    /// Does what the host's held answers call for. Call it whenever it has answered, or has found no URL for its turn.
    pub(super) fn look_at_held(&mut self, host: QueueId, now: Time) -> Result<()> {
        if self.walls.held(host) == 0 || self.walls.is_probing(host) {
            return Ok(());
        }
        let mut is_urgent = self.walls.bytes > 2 * MAX_HELD_BYTES;
        if !self.has_next_page(host, now) {
            // Only the links of a held page can give the host more to do, and so bring a later answer.
            let mut leading_on = Vec::new();
            for page in self.walls.watch(host).held.lone_pages() {
                if self.core.has_new_url_for(page.url().host, &page.outcome.links)? {
                    leading_on.push(page.number);
                }
            }
            let pages = self.walls.take(host, |held| held.take_numbers(&leading_on));
            is_urgent |= pages.is_empty() && self.core.schedule.in_flight_to(host) == 0;
            self.accept(host, pages, now)?;
        }
        let held = &self.walls.watch(host).held;
        let (need, Some(suspect)) = (held.need(is_urgent, now), held.suspect()) else { return Ok(()) };
        let likeness = suspect.likeness;
        let question = match need {
            Need::Nothing => return Ok(()),
            Need::Parking => {
                let (secure, problem) = (suspect.url().secure, suspect.in_words());
                return self.park_for_wall(host, likeness, None, secure, problem, now);
            }
            Need::ProbeLastUrl => Question::LastUrl(suspect.entry.url.clone()),
            Need::ProbeGoodPage => match self.good_page(host, now)? {
                Some(page) => Question::GoodPage(page),
                None if likeness.is_failure() => Question::RobotsTxt,
                None => {
                    let answers = self.walls.take(host, |held| held.take_true(likeness, now, is_urgent));
                    return self.accept(host, answers, now);
                }
            },
        };
        self.walls.plan_probe(host, question, likeness, is_urgent);
        Ok(())
    }

    /// Records the held pages of all hosts that are like no other answer, since no further answer will come.
    pub(super) fn accept_lone_pages(&mut self, now: Time) -> Result<()> {
        let holds_answers = |(&host, watch): (&QueueId, &Box<Watch>)| (!watch.held.is_empty()).then_some(host);
        for host in Vec::from_iter(self.walls.watches.iter().filter_map(holds_answers)) {
            let numbers: Vec<_> = self.walls.watch(host).held.lone_pages().map(|page| page.number).collect();
            let pages = self.walls.take(host, |held| held.take_numbers(&numbers));
            self.accept(host, pages, now)?;
            self.wake(host);
        }
        Ok(())
    }

    /// A page that the host gave well, that is not like its suspected answers, and that may be asked for.
    fn good_page(&mut self, host: QueueId, now: Time) -> Result<Option<GoodPage>> {
        let watch = self.walls.watch(host);
        let Some(suspect) = watch.held.suspect() else { return Ok(None) };
        let walled_page = watch.walled_page.as_ref().filter(|(wall, _)| wall.is_like(&suspect.likeness));
        if let Some(page) = walled_page.map(|(_, page)| page).or_else(|| watch.good_pages.best_for(suspect)) {
            return Ok(Some(page.clone()));
        }
        let page = good_pages::from_earlier_runs(&mut self.core, suspect, &watch.held)?;
        Ok(page.filter(|page| self.may_probe(host, &page.url, now)))
    }

    /// Whether this run may ask `host` for `url`, which is not pending.
    fn may_probe(&self, host: QueueId, url: &str, now: Time) -> bool {
        let mut allowance = MAX_MATCHING;
        let verdict = self.origins.verdict(host, Parts::of(url), &mut allowance, now);
        let is_allowed = self.settings.ignore_robots || matches!(verdict, Verdict::Allowed);
        let is_wanted = self.policy.check(url, 0, Role::Seed).is_ok() && self.action_of(url, &[]).is_none();
        Parts::of(url).host == self.core.queue_name(host) && is_allowed && is_wanted
    }

    /// The task for the host's probe, if one is to be sent.
    pub(super) fn send_probe(&mut self, host: QueueId, now: Time) -> Option<TaskKind> {
        let watch = self.walls.watches.get_mut(&host)?;
        let probe = watch.probe.as_mut().filter(|probe| !probe.is_sent)?;
        probe.is_sent = true;
        match &probe.question {
            Question::GoodPage(GoodPage { url, .. }) | Question::LastUrl(url) | Question::Target(url, _) => {
                // No leased URL has this id, so none of its links is admitted.
                let ticket = Ticket { id: u64::MAX, ..Ticket::new(Role::Page.into()) };
                Some(TaskKind::Probe(Entry { url: url.clone(), ticket }))
            }
            Question::RobotsTxt => {
                let failed_securely = watch.held.suspect().is_some_and(|answer| answer.url().secure);
                let origin = self.origin(host, self.parked.answered_securely(host).unwrap_or(failed_securely));
                // A host that has never answered is not waited for, so it gets its retries now.
                let retries = if self.has_answered(host) { 0 } else { self.settings.retries };
                Some(TaskKind::Robots(RobotsRequest::new(Parts::of(&origin), Purpose::ProbeHost, retries, now)))
            }
        }
    }

    /// Ends the assignment of a [`TaskKind::Probe`].
    pub fn probed(&mut self, lease: FlightId, entry: Entry, outcome: Outcome, now: Time) -> Result<()> {
        let (host, answer) = self.end_flight(lease, entry, outcome, now)?;
        let Some(Probe { question, likeness, is_urgent, .. }) = self.walls.watch(host).probe.take() else {
            return Ok(());
        };
        let is_alike = answer.likeness.is_like(&likeness);
        match question {
            Question::GoodPage(page) => {
                let is_like_others = is_alike || self.walls.watch(host).held.has_answer_like(&answer.likeness);
                if answer.likeness.is_failure() || (is_like_others && !page.may_be(&answer)) {
                    self.probe_has_met_wall(host, page, &answer, now)?;
                } else if self.parked.get(host).is_some() {
                    self.unpark(host, now)?;
                } else {
                    let answers = self.walls.take(host, |held| held.take_true(likeness, answer.asked_at, is_urgent));
                    self.accept(host, answers, now)?;
                }
            }
            Question::LastUrl(_) => {
                let answers = self.walls.take(host, |held| held.take_like(&likeness));
                if is_alike {
                    self.accept(host, answers, now)?
                } else {
                    self.give_back_all(host, answers, likeness, now)?
                }
            }
            Question::Target(_, hops) => self.follow_redirect(host, &answer, hops + 1, now),
            Question::RobotsTxt => {}
        }
        self.look_at_held(host, now)?;
        self.wake(host);
        Ok(())
    }

    fn probe_has_met_wall(&mut self, host: QueueId, page: GoodPage, answer: &Answer, now: Time) -> Result<()> {
        if self.parked.get(host).is_some() {
            self.probe_has_failed(host, answer.url().secure, answer.asked_at, now);
            return Ok(());
        }
        self.park_for_wall(host, answer.likeness, Some(page), answer.url().secure, answer.in_words(), now)?;
        self.follow_redirect(host, answer, 0, now);
        Ok(())
    }

    fn follow_redirect(&mut self, host: QueueId, answer: &Answer, hops: u8, now: Time) {
        let links = &answer.outcome.links;
        if let (Likeness::Redirect(_), [target]) = (answer.likeness, &links.links[..])
            && hops < MAX_HOPS
            && self.may_probe(host, links.url(target), now)
        {
            self.walls.plan_probe(host, Question::Target(links.url(target).to_owned(), hops), answer.likeness, false);
        }
    }

    /// The probe for robots.txt has been answered, or has failed with a `problem`.
    pub(super) fn robots_probed(
        &mut self,
        host: QueueId,
        request: &RobotsRequest,
        problem: Option<String>,
        now: Time,
    ) -> Result<()> {
        let Some(Probe { likeness, is_urgent, .. }) = self.walls.watch(host).probe.take() else { return Ok(()) };
        if let Some(problem) = problem {
            return self.park_for_wall(host, likeness, None, Parts::of(&request.asked).secure, problem, now);
        }
        let answers = self.walls.take(host, |held| held.take_true(likeness, request.asked_at, is_urgent));
        self.accept(host, answers, now)?;
        self.look_at_held(host, now)
    }

    /// Parks the host for a wall of this `likeness`, and gives back the URLs of its held answers.
    fn park_for_wall(
        &mut self,
        host: QueueId,
        likeness: Likeness,
        good_page: Option<GoodPage>,
        secure: bool,
        problem: String,
        now: Time,
    ) -> Result<()> {
        if let Some(page) = &good_page {
            self.walls.watch(host).walled_page = Some((likeness, page.clone()));
        }
        self.note_outage(host, secure, &problem, now)?;
        self.park(host, secure, problem, Some(likeness), good_page, now);
        let answers = self.walls.take(host, |held| held.take_for_wall(likeness));
        self.give_back_all(host, answers, likeness, now)
    }

    /// Gives back the URLs of `answers`, with no try counted. The first to have met the `wall` may be its cause.
    fn give_back_all(&mut self, host: QueueId, mut answers: Vec<Answer>, wall: Likeness, now: Time) -> Result<()> {
        answers.sort_by_key(|answer| answer.asked_at);
        let first = answers.iter().position(|answer| answer.likeness.is_like(&wall) && !answer.is_rate_limit());
        for (place, answer) in answers.into_iter().enumerate() {
            if Some(place) == first && !self.walls.excuse(host, &answer.entry) {
                self.record_or_retry(host, answer.entry, answer.outcome, now)?;
            } else {
                self.give_back_walled(host, &answer.entry);
            }
        }
        Ok(())
    }
}
