//! What is kept of each host in order to tell its walls: its held answers, its good pages and its probe.

use std::time::Duration;

use foldhash::HashMap;

use super::answer::Answer;
use super::good_pages::{GoodPage, GoodPages};
use super::held::Held;
use crate::crawl::likeness::Likeness;
use crate::frontier::{Entry, QueueId};

/// A page may be what brings its host down, or be rate-limited for good. So its answer counts after this many have not.
const MAX_EXCUSES: u8 = 4;

/// What a probe asks for.
pub(super) enum Question {
    GoodPage(GoodPage),
    /// Another, since the first may have gone by itself.
    SecondGoodPage(GoodPage),
    /// For a host without a good page.
    RobotsTxt,
    LastUrl(String),
    /// Where a wall redirects to, after so many hops. It may only want to set a cookie, and then lets all pages through.
    Target(String, u8),
}

pub(super) struct Probe {
    pub question: Question,
    /// That of the answers which it is about.
    pub likeness: Likeness,
    /// Whether those cannot wait for further ones.
    pub is_urgent: bool,
    pub is_sent: bool,
}

/// What is known of a host's answers, for as long as it has pending URLs. A broad crawl has one for each host, so
/// what few hosts need is boxed.
#[derive(Default)]
pub(super) struct Watch {
    pub held: Held,
    pub good_pages: GoodPages,
    /// The last good page that has turned out to be gone or broken.
    pub lost_page: Option<String>,
    pub probe: Option<Box<Probe>>,
    /// The URLs whose answers have not counted, by their tickets' ids, and how many excuses each has used up.
    excuses: HashMap<u64, u8>,
    /// Whether an excused URL has got its page since, so that refusals are not their URLs' own.
    pub has_relented: bool,
    /// The URLs that have got a 503 of their own, each with the host's delay at the time.
    pub unavailable: HashMap<u64, Duration>,
}

#[derive(Default)]
pub(super) struct Watches {
    watches: HashMap<QueueId, Box<Watch>>,
    /// The sums over the held answers of all hosts.
    answers: u64,
    pages: u64,
    bytes: usize,
}

impl Watches {
    pub fn of(&mut self, host: QueueId) -> &mut Watch {
        self.watches.entry(host).or_default()
    }

    /// Call it when no request to `host` is in flight.
    pub fn rest(&mut self, host: QueueId) {
        if let Some(watch) = self.watches.get_mut(&host).filter(|watch| watch.held.is_empty()) {
            watch.held.rest();
        }
    }

    pub fn hold(&mut self, host: QueueId, answer: Answer) {
        self.answers += 1;
        self.pages += u64::from(answer.likeness.is_success());
        self.bytes += answer.bytes;
        self.of(host).held.push(answer);
    }

    pub fn take(&mut self, host: QueueId, take: impl FnOnce(&mut Held) -> Vec<Answer>) -> Vec<Answer> {
        let answers = self.watches.get_mut(&host).map(|watch| take(&mut watch.held)).unwrap_or_default();
        self.answers -= answers.len() as u64;
        self.pages -= answers.iter().filter(|answer| answer.likeness.is_success()).count() as u64;
        self.bytes -= answers.iter().map(|answer| answer.bytes).sum::<usize>();
        answers
    }

    /// Whether the answer for `entry` may still go uncounted. It uses up one excuse.
    pub fn excuse(&mut self, host: QueueId, entry: &Entry) -> bool {
        let excuses = self.of(host).excuses.entry(entry.ticket.id).or_default();
        *excuses = excuses.saturating_add(1);
        *excuses <= MAX_EXCUSES
    }

    /// The answer for `entry` does not count, and uses up no excuse.
    pub fn excuse_freely(&mut self, host: QueueId, entry: &Entry) {
        self.of(host).excuses.entry(entry.ticket.id).or_default();
    }

    pub fn was_excused(&self, host: QueueId, entry: &Entry) -> bool {
        self.get(host).is_some_and(|watch| watch.excuses.contains_key(&entry.ticket.id))
    }

    /// The held answers that are successes.
    pub fn held_pages(&self) -> u64 {
        self.pages
    }

    pub fn get(&self, host: QueueId) -> Option<&Watch> {
        self.watches.get(&host).map(Box::as_ref)
    }

    pub fn hosts_with_held_answers(&self) -> Vec<QueueId> {
        self.watches.iter().filter(|(_, watch)| !watch.held.is_empty()).map(|(&host, _)| host).collect()
    }

    pub fn held_bytes(&self) -> usize {
        self.bytes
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
        self.of(host).probe = Some(Box::new(Probe { question, likeness, is_urgent, is_sent: false }));
    }

    /// The host's probe was broken off, and is to be sent again.
    pub fn withdraw_probe(&mut self, host: QueueId) {
        if let Some(probe) = self.watches.get_mut(&host).and_then(|watch| watch.probe.as_mut()) {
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
