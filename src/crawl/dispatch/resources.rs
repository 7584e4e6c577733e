//! The requests that pages make while they are rendered. Each waits for its host's turn, and goes before that host's pages.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};

use super::origins::Verdict;
use super::work::{Missing, ResourceAnswer, WantedResource};
use super::{Dispatcher, TaskKind};
use crate::error::Result;
use crate::frontier::schedule::FlightId;
use crate::frontier::{QueueId, Time};
use crate::normalize::Parts;
use crate::policy::{Role, Skip};

/// The most time that matching a request against robots.txt may take on the frontier's thread.
const MAX_MATCHING: Duration = Duration::from_millis(1);
/// A host that has no pages, and whose robots.txt could not be had, is left alone for this long.
const SILENCE: Duration = Duration::from_secs(600);
const NO_RULES: &str = "its host's robots.txt could not be fetched";

#[derive(Default)]
pub(super) struct Resources {
    /// The oldest first.
    waiting: HashMap<QueueId, VecDeque<Arc<WantedResource>>>,
    /// The hosts whose robots.txt was last asked for on behalf of a resource.
    asked_for_rules: HashSet<QueueId>,
    silent_until: HashMap<QueueId, Time>,
}

impl Resources {
    pub fn add(&mut self, host: QueueId, wanted: Arc<WantedResource>) {
        self.waiting.entry(host).or_default().push_back(wanted);
    }

    pub fn first(&self, host: QueueId) -> Option<&Arc<WantedResource>> {
        self.waiting.get(&host)?.front()
    }

    fn remove_first(&mut self, host: QueueId) {
        if self.waiting.get_mut(&host).is_some_and(|waiting| waiting.pop_front().is_none() || waiting.is_empty()) {
            self.waiting.remove(&host);
        }
    }
}

impl Dispatcher {
    pub fn want_resource(&mut self, wanted: WantedResource) -> Result<()> {
        if let Some(rule) = self.rule_against(&wanted)? {
            wanted.end(Err(Missing::refused(rule)));
            return Ok(());
        }
        let host = self.core.queue_id(Parts::of(&wanted.request.url).host);
        self.resources.add(host, wanted.into());
        self.line_up(host);
        Ok(())
    }

    /// The rule of this run that `wanted` would break, in words. Like an asset, it may lie outside the scope.
    fn rule_against(&mut self, wanted: &WantedResource) -> Result<Option<String>> {
        let url = wanted.request.url.as_str();
        let is_blocked = match &mut self.blocklist {
            Some(blocklist) => blocklist.blocks(url, Role::Asset, &self.policy.keys)?,
            None => false,
        };
        let may_use_login = || (self.has_login)(url, &self.policy);
        Ok(if is_blocked {
            Some(Skip::Blocklist.rule().into())
        } else if self.policy.forbids_host(Parts::of(url)) {
            Some(Skip::PrivateAddress.rule().into())
        } else if self.policy.is_offline_for(Parts::of(url)) {
            Some("it is on another host, and there was --offline".into())
        } else if self.policy.selection.excluded_by(url).is_some() {
            Some(Skip::Excluded.rule().into())
        } else if !wanted.is_of_own_site && !wanted.request.is_code && may_use_login() {
            Some("it would use your login for another site".into())
        } else {
            self.action_of(url, &[]).map(|action| action.rule())
        })
    }

    /// Whether a resource can use the next turn of `host`.
    pub(super) fn has_resource_to_ask_for(&self, host: QueueId) -> bool {
        let first = self.resources.first(host);
        first.is_some_and(|wanted| !self.origins.is_asked(host, Parts::of(&wanted.request.url).secure))
    }

    /// The request for the host's next resource, or for the rules that it waits for.
    pub(super) fn next_resource(&mut self, host: QueueId, now: Time) -> Option<TaskKind> {
        while let Some(wanted) = self.resources.first(host).cloned() {
            let url = Parts::of(&wanted.request.url);
            let mut time_left = MAX_MATCHING;
            let verdict = match self.ignores_robots(url) {
                true => Verdict::Allowed,
                false => self.origins.verdict(host, url, &mut time_left, now),
            };
            let is_silent = self.resources.silent_until.get(&host).is_some_and(|&until| now < until);
            let rules_to_match = match verdict {
                _ if wanted.is_abandoned() => Err(String::new()),
                Verdict::Allowed => Ok(None),
                Verdict::Costly(rules) => Ok(Some(rules)),
                Verdict::Forbidden(rule) => Err(format!("robots.txt forbids it, on {rule}")),
                Verdict::Asked => return None,
                Verdict::Unknown if !is_silent => {
                    self.resources.asked_for_rules.insert(host);
                    return Some(TaskKind::Robots(self.origins.ask(host, url, self.settings.retries.max(2), now)));
                }
                Verdict::Unknown | Verdict::Unreachable => Err(NO_RULES.into()),
            };
            self.resources.remove_first(host);
            match rules_to_match {
                Ok(rules) => return Some(TaskKind::Resource { wanted, rules }),
                Err(rule) => wanted.end(Err(Missing::refused(rule))),
            }
            self.line_up(host);
        }
        None
    }

    /// The robots.txt of `host` could not be had. True if only resources have needed it, so that the host is not parked.
    pub(super) fn give_up_resources(&mut self, host: QueueId, now: Time) -> bool {
        let has_only_resources = self.resources.asked_for_rules.remove(&host) && self.core.facts(host).pending == 0;
        if has_only_resources {
            self.resources.silent_until.insert(host, now + SILENCE);
            self.origins.reopen(host);
        }
        has_only_resources
    }

    /// Ends the assignment of a [`TaskKind::Resource`].
    pub fn resource_fetched(&mut self, lease: FlightId, url: &str, answer: ResourceAnswer, now: Time) -> Result<()> {
        let flight = self.core.end_request(lease, None, now);
        self.attach(url, answer.attachments, now)?;
        self.obey_retry_after(flight.queue, answer.retry_after, now)?;
        match answer.status {
            Some(429) if answer.retry_after.is_none() => self.core.slow_down(flight.queue, flight.delay),
            Some(..400) => self.core.note_good_answer(&flight, now),
            _ => {}
        }
        self.line_up(flight.queue);
        Ok(())
    }

    /// The pages that must make way in a job, where two workers may each wait for a host that the other's page holds.
    ///
    /// Only a page that waits for an earlier name than its own host's does, so one side of every such circle goes on.
    pub(super) fn pages_in_deadlock(&self) -> Vec<FlightId> {
        let mut pages = Vec::new();
        for (&host, waiting) in self.resources.waiting.iter().filter(|(host, _)| !self.core.owns(**host)) {
            let must_go = |page: &FlightId| {
                let own_host = self.core.schedule().flights().get(*page).map(|flight| flight.queue);
                own_host.is_some_and(|own| {
                    self.core.is_handing_over(own) && self.core.queue_name(host) < self.core.queue_name(own)
                })
            };
            pages.extend(waiting.iter().map(|wanted| wanted.page).filter(must_go));
        }
        pages
    }
}
