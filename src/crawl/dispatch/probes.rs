//! Choosing and sending a host's probe, and acting on its answer.

use std::time::Duration;

use super::answer::Answer;
use super::good_pages::{self, GoodPage};
use super::held::Held;
use super::origins::Verdict;
use super::watches::{Probe, Question};
use super::{Dispatcher, Purpose, RobotsRequest, TaskKind};
use crate::Render;
use crate::crawl::likeness::Likeness;
use crate::crawl::outcome::Outcome;
use crate::error::Result;
use crate::frontier::schedule::FlightId;
use crate::frontier::{Entry, QueueId, Ticket, Time};
use crate::normalize::Parts;
use crate::policy::Role;
use crate::stats::Counter;

/// The most time that matching a probe's URL against robots.txt may take.
const MAX_MATCHING: Duration = Duration::from_millis(5);
/// A probe follows a wall's redirect this far.
const MAX_HOPS: u8 = 4;

fn probe_of(url: &str, role: Role) -> TaskKind {
    // No leased URL has this id, so none of its links is admitted.
    TaskKind::Probe(Entry { url: url.to_owned(), ticket: Ticket { id: u64::MAX, ..Ticket::new(role.into()) } })
}

impl Dispatcher {
    /// A page that the host gave well, that is not like its suspected answers, and that may be asked for.
    pub(super) fn good_page(&mut self, host: QueueId, now: Time) -> Result<Option<GoodPage>> {
        let Some(watch) = self.watches.get(host) else { return Ok(None) };
        let Some(suspect) = watch.held.suspect() else { return Ok(None) };
        let is_lost = |page: &GoodPage| watch.lost_page.as_ref() == Some(&page.url);
        let of_this_run = watch.good_pages.best_for(suspect).cloned();
        // What earlier runs have seen with a browser says nothing of the pages without one.
        let has_given_up_browser = self.catching_up.render_modes.of(suspect.url().host) == Render::Off
            && self.core.counters().get(Counter::RenderGained) > 0;
        if has_given_up_browser || of_this_run.as_ref().is_some_and(GoodPage::is_inner_page) {
            return Ok(of_this_run);
        }
        let recorded = good_pages::recorded(&mut self.core, suspect)?;
        // If the only page in doubt is the good page, asking for it again cannot tell a wall from an edit.
        let is_in_doubt = |page: &GoodPage| page.url == suspect.entry.url && watch.held.is_lone_page(suspect);
        let is_usable = |page: &GoodPage| {
            !is_lost(page) && !is_in_doubt(page) && !page.may_be(suspect) && self.may_probe(host, &page.url, now)
        };
        Ok(recorded.filter(is_usable).or(of_this_run).or_else(|| good_pages::referrer(suspect).filter(is_usable)))
    }

    /// Whether this run may ask `host` for `url`, which is not pending.
    fn may_probe(&self, host: QueueId, url: &str, now: Time) -> bool {
        let mut allowance = MAX_MATCHING;
        let verdict = self.origins.verdict(host, Parts::of(url), &mut allowance, now);
        let is_allowed = self.ignores_robots(Parts::of(url)) || matches!(verdict, Verdict::Allowed);
        let is_wanted = self.policy.check(url, 0, Role::Seed).is_ok() && self.action_of(url, &[]).is_none();
        Parts::of(url).host == self.core.queue_name(host) && is_allowed && is_wanted
    }

    /// The task for the host's probe, if one is to be sent.
    pub(super) fn send_probe(&mut self, host: QueueId, now: Time) -> Option<TaskKind> {
        if !self.watches.has_probe_to_send(host) {
            return None;
        }
        let watch = self.watches.of(host);
        let probe = watch.probe.as_mut()?;
        probe.is_sent = true;
        match &probe.question {
            // The page that has led to another may be a sitemap, and shows that link only if it is read as one.
            Question::GoodPage(page) | Question::SecondGoodPage(page)
                if page.is_referrer() && self.settings.sitemaps =>
            {
                Some(probe_of(&page.url, Role::Sitemap))
            }
            Question::GoodPage(GoodPage { url, .. })
            | Question::SecondGoodPage(GoodPage { url, .. })
            | Question::LastUrl(url)
            | Question::Target(url, _) => Some(probe_of(url, Role::Page)),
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
    pub fn probed(&mut self, lease: FlightId, entry: Entry, outcome: Box<Outcome>, now: Time) -> Result<()> {
        let (host, answer) = self.end_request(lease, entry, outcome, now)?;
        let Some(Probe { question, likeness, is_urgent, .. }) = self.watches.of(host).probe.take().map(|probe| *probe)
        else {
            return Ok(());
        };
        let is_alike = answer.likeness.is_like(&likeness);
        match question {
            Question::GoodPage(page)
                if let Some(other) = self.second_good_page(host, &page, &answer, likeness, now)? =>
            {
                self.watches.plan_probe(host, Question::SecondGoodPage(other), likeness, is_urgent);
            }
            Question::GoodPage(page) | Question::SecondGoodPage(page) => {
                let is_like_others = is_alike || self.watches.of(host).held.has_other_url_like(&answer);
                if answer.likeness.is_failure() || (is_like_others && !page.may_be(&answer)) {
                    self.probe_has_met_wall(host, page, &answer, now)?;
                } else if self.parked.get(host).is_some() {
                    self.unpark(host, now)?;
                } else {
                    let answers =
                        self.watches.take(host, |held| held.take_after_probe(likeness, answer.asked_at, is_urgent));
                    if !answer.likeness.is_success() {
                        self.watches.of(host).held.beware_of(answer.likeness);
                    }
                    self.accept(host, answers, now)?;
                }
            }
            Question::LastUrl(_) => {
                let answers = self.watches.take(host, |held| held.take_like(&likeness));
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
        self.line_up(host);
        Ok(())
    }

    /// Another good page, if by its `answer` the `first` may have gone or broken by itself. `suspected` answers are held.
    fn second_good_page(
        &mut self,
        host: QueueId,
        first: &GoodPage,
        answer: &Answer,
        suspected: Likeness,
        now: Time,
    ) -> Result<Option<GoodPage>> {
        let is_gone = matches!(answer.likeness, Likeness::Status(404 | 410));
        let is_broken = answer.outcome.page.status == Some(500) && !suspected.is_failure();
        if !(is_gone || is_broken) || self.parked.get(host).is_some() {
            return Ok(None);
        }
        let watch = self.watches.of(host);
        watch.good_pages.remove(&first.url);
        watch.lost_page = Some(first.url.clone());
        self.good_page(host, now)
    }

    fn probe_has_met_wall(&mut self, host: QueueId, page: GoodPage, answer: &Answer, now: Time) -> Result<()> {
        // If the probe is like a held answer, the wall of a parked host has only changed its kind.
        if self.parked.get(host).is_some() && !self.watches.of(host).held.has_answer_like(&answer.likeness) {
            self.probe_has_failed(host, answer.url().secure, answer.asked_at, now);
            let outside_wall = self.watches.take(host, Held::take_all);
            if !outside_wall.is_empty() {
                self.note_gap_in_wall(host, now);
            }
            return self.accept(host, outside_wall, now);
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
            self.watches.plan_probe(host, Question::Target(links.url(target).to_owned(), hops), answer.likeness, false);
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
        let Some(Probe { likeness, is_urgent, .. }) = self.watches.of(host).probe.take().map(|probe| *probe) else {
            return Ok(());
        };
        if let Some(problem) = problem {
            return self.park_for_wall(host, likeness, None, Parts::of(&request.asked).secure, problem, now);
        }
        let answers = self.watches.take(host, |held| held.take_after_probe(likeness, request.asked_at, is_urgent));
        self.accept(host, answers, now)?;
        self.look_at_held(host, now)
    }
}
