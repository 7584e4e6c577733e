//! Acting on what has been learned: a URL that is likely to repeat a page goes to its host's last band, with its verdict.
//!
//! There it is judged once more, when the host has nothing else left and so the most is known. `--learn skip` then sets
//! it aside, and the other modes fetch it. When a rule is withdrawn, its URLs come back from both places.

use std::time::Duration;

use foldhash::HashSet;

use super::Dispatcher;
use crate::Learn;
use crate::error::Result;
use crate::frontier::{
    Ending, Entry, HostRules, LinkOptions, List, QueueId, Refusal, Ticket, Time, Waiting, queue_name,
};
use crate::learn::{Learner, RulesOfHost, Verdict, Visit};
use crate::normalize::KeyRules;
use crate::policy::{Band, Role};
use crate::stats::Counter;

/// Rules are stored after this long, and later by [`PAUSE_PER_HOST`] for each host that the last time had.
const STORE_EVERY: Duration = Duration::from_millis(250);
const PAUSE_PER_HOST: Duration = Duration::from_millis(50);
/// Looking through the URLs that are set aside is followed by a pause of this many times what it took.
const REQUEUE_PAUSE: u32 = 20;

const REPEATS: List = List::Ended(Ending::Repeat);
const SKIPPED: &str = "--learn skip has set it aside as a likely duplicate; a run with --learn order fetches it";

pub(super) struct Learning {
    pub learner: Learner,
    next_store: Time,
    /// In a job the counter of such URLs lags behind.
    has_set_aside: bool,
    /// The hosts that have had a rule withdrawn, and may have URLs set aside by it.
    owed_hosts: HashSet<Box<str>>,
    next_requeue: Time,
}

impl Learning {
    pub fn new(keys: KeyRules) -> Self {
        Self {
            learner: Learner::new(keys),
            next_store: Time::ZERO,
            has_set_aside: false,
            owed_hosts: HashSet::default(),
            next_requeue: Time::ZERO,
        }
    }

    pub fn owes_urls(&self) -> bool {
        !self.owed_hosts.is_empty()
    }

    fn upholds_verdict_on(&self, entry: &Entry) -> bool {
        Verdict::from_metadata(&entry.ticket.metadata).is_some_and(|verdict| self.learner.upholds(&entry.url, &verdict))
    }
}

impl Dispatcher {
    /// Loads the rules, and brings back the URLs that this run does not skip.
    pub(super) fn resume_learning(&mut self) -> Result<()> {
        self.restore_rules()?;
        let skips = self.settings.learn == Learn::Skip;
        let mut is_wanted = |url: &mut Waiting| !(skips && self.learning.upholds_verdict_on(&url.entry));
        self.core.wake_where(REPEATS, Some(Band::Last), &mut is_wanted)
    }

    fn restore_rules(&mut self) -> Result<()> {
        for HostRules { host, rules } in self.core.take_stored_rules()? {
            self.learning.learner.restore(RulesOfHost::from_json(&host, rules.get()));
        }
        Ok(())
    }

    /// Call it after each commit of the frontier.
    pub(super) fn keep_up_learning(&mut self, now: Time) -> Result<()> {
        self.restore_rules()?;
        for name in self.learning.learner.take_withdrawn() {
            if let Some(host) = self.core.find_queue(&name) {
                self.reviews.plan(host, Band::Last);
            }
            if self.learning.has_set_aside || self.counters().get(Counter::SetAsideAsRepeat) > 0 {
                self.learning.owed_hosts.insert(name);
            }
            self.learning.next_store = now;
        }
        if now >= self.learning.next_store {
            self.store_rules(now)?;
        }
        if self.learning.owes_urls() && (now >= self.learning.next_requeue || self.core.schedule().is_drained()) {
            let hosts = std::mem::take(&mut self.learning.owed_hosts);
            let mut is_owed = |Waiting { entry, .. }: &mut Waiting| {
                hosts.contains(queue_name(&entry.url)) && !self.learning.upholds_verdict_on(entry)
            };
            self.core.wake_where(REPEATS, Some(Band::Last), &mut is_owed)?;
            self.learning.next_requeue = Time::now() + Time::now().since(now) * REQUEUE_PAUSE;
            self.commit_frontier()?;
        }
        Ok(())
    }

    pub(super) fn store_rules(&mut self, now: Time) -> Result<()> {
        let changed = self.learning.learner.take_changed();
        if changed.is_empty() {
            return Ok(());
        }
        self.learning.next_store = now + STORE_EVERY + PAUSE_PER_HOST * changed.len() as u32;
        let as_stored = |RulesOfHost { host, rules }| HostRules {
            host,
            rules: serde_json::value::to_raw_value(&rules).expect("rules have only strings as keys"),
        };
        self.core.store_rules(changed.into_iter().map(as_stored).collect())
    }

    /// Whether learning may change the turn of a URL with this ticket.
    fn may_postpone(&self, ticket: &Ticket) -> bool {
        // Links take their depth from the page that is fetched first, so another order could put some beyond the limit.
        let may_change_depths = self.settings.max_depth.is_some_and(|most| ticket.depth < most);
        let is_wanted = match self.settings.learn {
            // What the user prefers goes before what is guessed.
            Learn::Order => !may_change_depths && ticket.band != Band::Preferred,
            Learn::Skip => true,
            Learn::Off => false,
        };
        let is_first_request = ticket.chain.is_empty() && ticket.tries == 0 && ticket.known.is_none();
        is_wanted && ticket.class.role == Role::Page && is_first_request
    }

    /// Ends the lease of `entry` if it is likely to repeat a page, and tells whether it has.
    pub(super) fn holds_back(
        &mut self,
        host: QueueId,
        entry: &Entry,
        referrer: Option<&str>,
        now: Time,
    ) -> Result<bool> {
        if !self.may_postpone(&entry.ticket) || !self.learning.learner.may_judge(&entry.url) {
            return Ok(false);
        }
        let earlier = Verdict::from_metadata(&entry.ticket.metadata);
        match &earlier {
            // Another program has given it its metadata.
            None if !entry.ticket.metadata.is_empty() => return Ok(false),
            Some(_) if self.settings.learn != Learn::Skip => return Ok(false),
            Some(verdict) if self.learning.learner.upholds(&entry.url, verdict) => {
                self.learning.has_set_aside = true;
                self.refuse(host, entry, Refusal::Repeat, SKIPPED, now)?;
                return Ok(true);
            }
            _ => {}
        }
        let visit = Visit { url: &entry.url, referrer };
        let Some(verdict) = self.learning.learner.judge(visit, self.core.memory())? else { return Ok(false) };
        if let Some(earlier) = earlier {
            self.learning.learner.lift(&entry.url, &earlier);
        }
        self.move_to(host, entry, Band::Last, verdict.to_metadata(), now)?;
        Ok(true)
    }

    /// Ends the lease of a URL under review. If its verdict has fallen, it returns to the band that it came from.
    pub(super) fn put_back(&mut self, host: QueueId, entry: &Entry, now: Time) -> Result<()> {
        match Verdict::from_metadata(&entry.ticket.metadata) {
            Some(verdict) if !self.learning.learner.upholds(&entry.url, &verdict) => {
                self.learning.learner.lift(&entry.url, &verdict);
                self.move_to(host, entry, self.core.band_of(&entry.url), Vec::new(), now)
            }
            _ => self.move_to(host, entry, entry.ticket.band, entry.ticket.metadata.clone(), now),
        }
    }

    pub(super) fn move_to(
        &mut self,
        host: QueueId,
        entry: &Entry,
        band: Band,
        metadata: Vec<u8>,
        now: Time,
    ) -> Result<()> {
        self.core.postpone(entry, LinkOptions { band: Some(band), due: Time::ZERO, metadata }, now)?;
        self.line_up(host);
        Ok(())
    }
}
