//! Telling a *wall*, which is what a site gives in place of all its pages for a while, from the pages themselves.
//!
//! No answer is recorded while it may be a wall's. It is [held](super::held), and its URL stays leased, so a kill leaves
//! that pending. Alike answers in a row call for a [probe](super::probes): a request for a page that the host gave well. If the probe
//! gets its page, the answers were true. If it gets their answer too, the host is [parked](super::parked), and their URLs
//! are given back with no try counted. Such a URL is *excused*, which only a few times may be for its own sake.

use super::answer::Answer;
use super::good_pages::{self, GoodPage, folder_of, label_of_good_page};
use super::held::Need;
use super::watches::Question;
use super::{Dispatcher, revisits};
use crate::crawl::likeness::Likeness;
use crate::crawl::paging;
use crate::error::Result;
use crate::frontier::{Core, QueueId, Time};
use crate::stats::Via;

/// What the held answers of all hosts may take. As that fills, only smaller pages are held, and a wall's are small.
const MAX_HELD_BYTES: usize = 16 << 20;
const MAX_SHARE_OF_FREE_BYTES: usize = 32;

/// A notice may have a few links that are new to the crawl, as to a status page, but not this many.
const MANY_NEW_LINKS: usize = 5;

/// Whether the links of `page` give its host more to do, and are not those of a notice.
fn leads_on(core: &mut Core, page: &Answer) -> Result<bool> {
    let (url, links) = (page.entry.url.as_str(), &page.outcome.links);
    let new = core.first_new_urls(page.url().host, links, MANY_NEW_LINKS)?;
    let is_neighbour = |link: &str| {
        paging::is_numbered_like(url, link) || (folder_of(url) != "/" && folder_of(link) == folder_of(url))
    };
    Ok(new.len() == MANY_NEW_LINKS || new.into_iter().any(is_neighbour))
}

impl Dispatcher {
    /// Holds `answer`, or records it if it cannot be a wall's. It may show that earlier answers were true.
    pub(super) fn take_answer(&mut self, host: QueueId, answer: Answer, now: Time) -> Result<()> {
        // A page that was gone gives the same answer behind a wall of 404s.
        let is_unchanged = !matches!(answer.likeness, Likeness::Failure | Likeness::Status(_))
            && revisits::is_unchanged(&answer.entry.ticket, &answer.outcome, self.settings.content.as_deref());
        if let Some(parked) = self.parked.get(host) {
            let is_walled = answer.likeness.is_failure() || parked.wall.is_some_and(|it| it.is_like(&answer.likeness));
            if is_walled && !(is_unchanged && answer.likeness.is_success()) {
                self.page_probe_has_failed(host, &answer, now);
                return Ok(());
            } else if parked.since > answer.asked_at {
                return self.accept(host, vec![answer], now);
            }
            match (parked.wall, parked.good_page.clone()) {
                // A public page may lie outside a login, and a file outside an application.
                (Some(wall), Some(page)) if !wall.is_failure() || answer.is_file() => {
                    self.watches.plan_probe(host, Question::GoodPage(page), wall, false);
                }
                _ => self.unpark(host, now)?,
            }
        }
        let true_answers = self.watches.take(host, |held| held.take_contradicted_by(&answer));
        self.accept(host, true_answers, now)?;

        let free_bytes = MAX_HELD_BYTES.saturating_sub(self.watches.held_bytes());
        let held = &mut self.watches.of(host).held;
        let is_true_page = held.continues_true_pages(&answer.likeness, now);
        let is_too_large = answer.bytes > free_bytes / MAX_SHARE_OF_FREE_BYTES;
        let is_plain_page = answer.likeness.is_success() && !held.has_answer_like(&answer.likeness);
        let is_true = is_unchanged
            || matches!(answer.likeness, Likeness::Unread)
            || answer.outcome.links.via == Via::Sitemap
            || answer.has_moved_with_its_path()
            || is_true_page
            || (is_plain_page && is_too_large);
        if is_true {
            self.accept(host, vec![answer], now)?;
        } else {
            self.watches.hold(host, answer);
        }
        self.look_at_held(host, now)
    }

    /// Records `answers`, which are their pages' own, or counts their tries.
    pub(super) fn accept(&mut self, host: QueueId, answers: Vec<Answer>, now: Time) -> Result<()> {
        for mut answer in answers {
            // The host's pace has slowed, and will let it through.
            if answer.is_rate_limit() && self.watches.excuse(host, &answer.entry) {
                self.core.give_back(host, &answer.entry);
                continue;
            }
            self.look_for_rate_limit_by_503(host, &answer);
            if good_pages::may_serve_as_probe(&answer) {
                if !answer.is_file() && answer.url().target != "/" && !self.watches.of(host).good_pages.has_inner_page()
                {
                    answer.outcome.labels.push(label_of_good_page(answer.url().host));
                }
                self.watches.of(host).good_pages.add(&answer, self.settings.content.as_deref());
            }
            self.record_or_retry(host, answer.entry, answer.outcome, now)?;
        }
        Ok(())
    }

    /// Some servers, such as nginx, answer 503 to a request that comes too soon. That shows when its retry succeeds.
    fn look_for_rate_limit_by_503(&mut self, host: QueueId, answer: &Answer) {
        let unavailable = &mut self.watches.of(host).unavailable;
        if answer.outcome.page.status == Some(503) {
            unavailable.insert(answer.entry.ticket.id, answer.delay);
        } else if let Some(delay) = unavailable.remove(&answer.entry.ticket.id) {
            self.core.slow_down(host, delay);
        }
    }

    /// Whether the host is about to be asked for another page.
    fn has_next_page(&self, host: QueueId, now: Time) -> bool {
        self.wants_pages(host) && self.core.has_url_for(host, now)
    }

    /// Does what the host's held answers call for. Call it whenever it has answered, or has found no URL for its turn.
    pub(super) fn look_at_held(&mut self, host: QueueId, now: Time) -> Result<()> {
        if self.watches.held(host) == 0 || self.watches.is_probing(host) {
            return Ok(());
        }
        let mut is_urgent = self.watches.held_bytes() > 2 * MAX_HELD_BYTES;
        if !self.has_next_page(host, now) {
            // Only the links of a held page can give the host more to do, and so bring a later answer.
            let mut leading_on = Vec::new();
            for page in self.watches.of(host).held.lone_pages() {
                if leads_on(&mut self.core, page)? {
                    leading_on.push(page.number);
                }
            }
            let pages = self.watches.take(host, |held| held.take_numbers(&leading_on));
            is_urgent |= pages.is_empty() && self.core.schedule().in_flight_to(host) == 0;
            self.accept(host, pages, now)?;
        }
        let held = &self.watches.of(host).held;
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
                    let answers = self.watches.take(host, |held| held.take_after_probe(likeness, now, is_urgent));
                    return self.accept(host, answers, now);
                }
            },
        };
        self.watches.plan_probe(host, question, likeness, is_urgent);
        Ok(())
    }

    /// Records the held pages of all hosts that are like no other answer, since no further request will be sent.
    pub(super) fn accept_lone_pages(&mut self, now: Time) -> Result<()> {
        for host in self.watches.hosts_with_held_answers() {
            let numbers: Vec<_> = self.watches.of(host).held.lone_pages().map(|page| page.number).collect();
            let pages = self.watches.take(host, |held| held.take_numbers(&numbers));
            self.accept(host, pages, now)?;
        }
        Ok(())
    }

    /// Parks the host for a wall of this `likeness`, and gives back the URLs of its held answers.
    pub(super) fn park_for_wall(
        &mut self,
        host: QueueId,
        likeness: Likeness,
        good_page: Option<GoodPage>,
        secure: bool,
        problem: String,
        now: Time,
    ) -> Result<()> {
        // A wall that comes back may be the site's way to ask for a slower pace.
        if self.watches.of(host).held.is_like_last_wall(&likeness) {
            let delay = self.core.schedule().delay(host);
            self.core.slow_down(host, delay);
        }
        self.note_outage(host, secure, &problem, now)?;
        self.park(host, secure, problem, Some(likeness), good_page, now);
        let answers = self.watches.take(host, |held| held.take_for_wall(likeness));
        self.give_back_all(host, answers, likeness, now)
    }

    /// Gives back the URLs of `answers`, with no try counted. The first to have met the `wall` may be its cause,
    /// and one that is unlike the wall may be true, so those use up an excuse.
    pub(super) fn give_back_all(
        &mut self,
        host: QueueId,
        mut answers: Vec<Answer>,
        wall: Likeness,
        now: Time,
    ) -> Result<()> {
        answers.sort_by_key(|answer| answer.asked_at);
        let first = answers.iter().position(|answer| answer.likeness.is_like(&wall) && !answer.is_rate_limit());
        for (place, answer) in answers.into_iter().enumerate() {
            let needs_excuse = Some(place) == first || !answer.likeness.is_like(&wall);
            if needs_excuse && !self.watches.excuse(host, &answer.entry) {
                self.record_or_retry(host, answer.entry, answer.outcome, now)?;
            } else {
                self.give_back_walled(host, &answer.entry);
            }
        }
        Ok(())
    }
}
