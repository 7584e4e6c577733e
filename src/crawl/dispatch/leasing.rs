//! Choosing the next request: whose turn it is, and whether its next URL may be fetched.

use std::net::IpAddr;
use std::time::Duration;

use super::depth_note::new_depth;
use super::origins::Verdict;
use super::refreshing::NotFetched;
use super::reviews::Reviewed;
use super::{Assignment, Dispatcher, TaskKind};
use crate::error::Result;
use crate::frontier::schedule::{FlightId, Work};
use crate::frontier::{Demand, Entry, NextUrl, QueueId, Refusal, Time, Wait};
use crate::normalize::Parts;
use crate::policy::{Action, Band, Role, Skip};

/// After refusing URLs for this long, [`Dispatcher::assign`] lets the loop do its other work.
const MAX_REFUSING: Duration = Duration::from_millis(5);
/// The most time that matching a URL against robots.txt may take on the frontier's thread.
const MAX_MATCHING: Duration = Duration::from_micros(100);

/// Why a URL has been leased.
#[derive(Clone, Copy, PartialEq)]
enum LeasedFor {
    Fetching,
    Review,
}

impl Dispatcher {
    /// Whether the host's budget is spent, or will be by the requests that have no outcome yet.
    pub(super) fn is_over_budget(&self, host: QueueId) -> bool {
        self.core.is_over_budget(host, self.watches.held(host))
    }

    /// Whether the host's budget lets none of its URLs be fetched. It does not count the visits to known pages.
    pub(super) fn is_held_by_budget(&self, host: QueueId) -> bool {
        let may_have_known_pages = (self.refreshing.timetable.is_active() || self.catching_up.has_pages)
            && self.core.has_front_or_preferred_urls(host);
        self.is_over_budget(host) && !(may_have_known_pages && self.core.has_spent_budget(host))
    }

    /// Whether `--max-pages` allows another page, besides those in flight.
    pub(super) fn has_room_for_page(&self) -> bool {
        self.has_room_beyond(0)
    }

    /// The pages that are being rendered need turns even when there is no room for another.
    pub(super) fn has_use_for_turns(&self) -> bool {
        self.has_room_for_page() || self.core.schedule().flights().rendering() > 0
    }

    /// Whether there is also room beside the pages that are held, and those that wait for the browser.
    pub(super) fn has_room_for_new_page(&self) -> bool {
        self.has_room_beyond(self.watches.held_pages()) && !self.are_all_ahead_of_browser()
    }

    fn has_room_beyond(&self, pages: u64) -> bool {
        let taken = self.pages_finished() + u64::from(self.core.schedule().flights().pages()) + pages;
        self.settings.max_pages.is_none_or(|most| taken < most)
    }

    /// Whether the host may be asked for a page, if it has one.
    pub(super) fn wants_pages(&self, host: QueueId) -> bool {
        let is_open = self.parked.get(host).is_none_or(|parked| parked.may_try_page);
        // Its held answers may be the last pages that --max-pages allows.
        let has_room = self.watches.held(host) == 0 || self.has_room_beyond(self.watches.all_held());
        let must_wait = self.watches.is_probing(host) || self.is_ahead_of_browser(host);
        is_open && has_room && !must_wait && !self.is_held_by_budget(host)
    }

    /// Something changed for `host`: it is in line if and only if it has work.
    pub(super) fn line_up(&mut self, host: QueueId) {
        let holds_answers = self.watches.held(host) > 0;
        if self.core.schedule().in_flight_to(host) == 0 {
            self.watches.rest(host);
        }
        let must_look_at_held =
            holds_answers && self.core.schedule().in_flight_to(host) == 0 && !self.watches.is_probing(host);
        let has_request = self.own_requests.has_any(host)
            || self.has_resource_to_ask_for(host)
            || self.watches.has_probe_to_send(host)
            || must_look_at_held;
        let has_resources = self.resources.first(host).is_some();
        let parked = self.parked.get(host);
        let tries_page = parked.is_some_and(|parked| parked.may_try_page);
        let demand = Demand {
            wants_urls: self.wants_pages(host),
            has_request,
            is_needed: has_request || has_resources || holds_answers || (tries_page && !self.core.owns(host)),
            is_given_up: (parked.is_some() && !tries_page) || self.is_held_by_budget(host),
        };
        self.core.line_up(host, demand);
    }

    /// Work that may start now. Call it only after [`Self::commit`].
    pub fn assign(&mut self, now: Time) -> Result<Option<Assignment>> {
        let until = Time::now() + MAX_REFUSING;
        if self.has_room_for_new_page() {
            std::mem::take(&mut self.waiting_for_room).into_iter().for_each(|host| self.line_up(host));
        }
        while self.has_use_for_turns()
            && let Some(host) = self.core.next_turn(now)
        {
            if let Some(kind) = self.next_task(host, now)? {
                return Ok(Some(self.start(host, kind, now)));
            } else if Time::now() >= until {
                break;
            }
        }
        Ok(None)
    }

    /// True if hosts have waited for a claim on their address. Call [`Self::assign`] at once for those.
    pub fn claim_addresses(&mut self) -> Result<bool> {
        self.core.claim_addresses()
    }

    fn start(&mut self, host: QueueId, kind: TaskKind, now: Time) -> Assignment {
        let work = match kind {
            TaskKind::Page { .. } => Work::Page,
            TaskKind::Robots(_) | TaskKind::Probe(_) | TaskKind::TrapProbe(_) | TaskKind::Resource { .. } => {
                Work::Robots
            }
            TaskKind::Check { .. } => Work::Check,
            TaskKind::Resolve(_) => Work::Resolve,
        };
        match self.parked.get_mut(host) {
            Some(parked) if work == Work::Page => parked.may_try_page = false,
            None if work == Work::Page => self.wait = None,
            _ => {}
        }
        let (id, grace) = self.core.start_flight(host, work, now);
        self.line_up(host);
        Assignment { id, host, grace, kind, fence: self.core.fence() }
    }

    /// The task that finds the host's address. There is none if its name is one.
    fn resolve(&mut self, host: QueueId) -> Option<TaskKind> {
        let origin = self.origin(host, false);
        let Some(address) = Parts::of(&origin).address() else { return Some(TaskKind::Resolve(origin)) };
        self.core.set_address(host, address.to_canonical());
        self.line_up(host);
        None
    }

    /// Ends the assignment of a [`TaskKind::Resolve`].
    pub fn resolved(&mut self, lease: FlightId, address: Option<IpAddr>, now: Time) {
        let host = self.core.end_lookup(lease, address, now);
        self.line_up(host);
    }

    /// What `host` does with its turn.
    fn next_task(&mut self, host: QueueId, now: Time) -> Result<Option<TaskKind>> {
        if !self.core.owns(host) {
            return Ok(None);
        } else if self.core.schedule().needs_address(host) {
            return Ok(self.resolve(host));
        } else if let Some(request) = self.own_requests.take_oldest(host) {
            return Ok(Some(request));
        } else if let Some(request) = self.next_resource(host, now) {
            return Ok(Some(request));
        } else if let Some(probe) = self.send_probe(host, now) {
            return Ok(Some(probe));
        }
        let mut has_page = self.wants_pages(host) && self.core.has_waiting(host);
        if has_page && !self.has_room_for_new_page() {
            self.waiting_for_room.push(host);
            has_page = false;
        }
        if has_page {
            match self.next_in_review(host)? {
                Reviewed::Leased(entry) => return self.check_leased_url(host, entry, LeasedFor::Review, now),
                Reviewed::Waiting => return Ok(None),
                Reviewed::Done => {}
            }
        }
        match if has_page { self.take_next(host, now)? } else { NextUrl::Nothing } {
            NextUrl::Leased(entry) => return self.check_leased_url(host, entry, LeasedFor::Fetching, now),
            NextUrl::DueAt(due) => self.core.line_up_for(host, due),
            NextUrl::Nothing => {}
        }
        let held = self.watches.held(host);
        self.look_at_held(host, now)?;
        if self.watches.held(host) < held || self.watches.has_probe_to_send(host) {
            self.line_up(host);
        }
        Ok(None)
    }

    /// Why this run's settings leave `entry` out, if they do.
    fn left_out(&mut self, Entry { url, ticket }: &Entry) -> Result<Option<Skip>> {
        if let Some(blocklist) = &mut self.blocklist
            && blocklist.blocks(url, ticket.class.role, &self.policy.keys)?
        {
            return Ok(Some(Skip::Blocklist));
        } else if self.policy.forbids_host(Parts::of(url)) {
            return Ok(Some(Skip::PrivateAddress));
        }
        Ok(self.policy.selection.check(url, ticket.depth, ticket.class.role).err())
    }

    /// What a request for `url`, which is pending with this `metadata`, may do with the user's login.
    pub(super) fn action_of(&self, url: &str, metadata: &[u8]) -> Option<Action> {
        let is_guarded = !self.settings.follow_actions && (self.has_login)(url, &self.policy);
        if is_guarded { Action::of(url, metadata) } else { None }
    }

    /// `--ignore-robots` is for a site of one's own, and not for those that a check finds links to.
    pub(super) fn ignores_robots(&self, url: Parts) -> bool {
        self.settings.ignore_robots && !self.policy.is_stranger(url)
    }

    fn verdict(&mut self, host: QueueId, entry: &Entry, now: Time) -> Verdict {
        let url = Parts::of(&entry.url);
        // Sitemaps are named in robots.txt, so it is read for them even where its rules are not.
        let reads_robots = !self.ignores_robots(url) || self.settings.sitemaps;
        if !reads_robots || self.allowed.remove(&(host, entry.ticket.id)) {
            return Verdict::Allowed;
        }
        // It counts from their first use, so that a host whose turns are far apart gets to its pages too.
        if let Some(life) = self.short_life_of_rules(host) {
            self.origins.expire_by(host, url.secure, now + life);
        }
        let mut time_left = MAX_MATCHING;
        self.origins.verdict(host, url, &mut time_left, now)
    }

    /// Ends the lease of `entry` if this run's settings do not want it fetched, and tells whether it has.
    fn ends_without_request(&mut self, host: QueueId, entry: &Entry, purpose: LeasedFor, now: Time) -> Result<bool> {
        let is_known = entry.ticket.known.is_some();
        let is_seed = entry.ticket.class.role == Role::Seed;
        match self.left_out(entry)? {
            _ if self.is_not_due(entry, now) => self.return_to_group(host, entry, NotFetched::NotDue, now)?,
            Some(why) if is_known && !matches!(why, Skip::Blocklist | Skip::PrivateAddress) => {
                self.return_to_group(host, entry, NotFetched::LeftOut, now)?
            }
            Some(why) => self.refuse(host, entry, Refusal::SetAside, why.rule(), now)?,
            None if self.given_up_strangers.contains(&host) => {
                self.refuse(host, entry, Refusal::SetAside, "its site wants a longer wait than --patience", now)?
            }
            // Its bare HTML would displace the record of what it shows.
            None if self.catching_up.lacks_browser_for(entry) => match is_known {
                true => self.return_to_group(host, entry, NotFetched::LeftOut, now)?,
                false => self.refuse(host, entry, Refusal::SetAside, "it is a route, which needs --render", now)?,
            },
            None if !is_seed && let Some(action) = self.action_of(&entry.url, &entry.ticket.metadata) => {
                self.notices.note_action(&entry.url);
                self.refuse(host, entry, Refusal::SetAside, &action.rule(), now)?;
            }
            // It makes way for the known pages behind it.
            None if !is_known && purpose == LeasedFor::Fetching && self.core.has_spent_budget(host) => {
                self.move_to(host, entry, entry.ticket.band.max(Band::Normal), entry.ticket.metadata.clone(), now)?;
            }
            None => return Ok(false),
        }
        Ok(true)
    }

    /// The work that the leased `entry` needs. Without any, it has been refused or given back.
    fn check_leased_url(
        &mut self,
        host: QueueId,
        mut entry: Entry,
        purpose: LeasedFor,
        now: Time,
    ) -> Result<Option<TaskKind>> {
        entry.ticket.depth = new_depth(&entry.ticket).unwrap_or(entry.ticket.depth);
        self.note_gaps_of_run()?;
        if self.ends_without_request(host, &entry, purpose, now)? {
            return Ok(None);
        }
        let secure = Parts::of(&entry.url).secure;
        match self.verdict(host, &entry, now) {
            Verdict::Allowed if entry.ticket.class.provisional.is_some() => {
                self.confirming.push((entry, if purpose == LeasedFor::Review { Wait::InBand } else { Wait::AtFront }));
                self.complete_unless_gathering()?;
                self.line_up(host);
            }
            Verdict::Allowed if purpose == LeasedFor::Review => self.put_back(host, &entry, now)?,
            Verdict::Allowed => {
                let referrer = self.core.referrer_of(&entry)?;
                if self.holds_back(host, &entry, referrer.as_deref(), now)? {
                    return Ok(None);
                }
                self.recorder.restart_portions((host, entry.ticket.id));
                let is_in_trap = self.traps.holds(host, &entry.url);
                let owed = self.owed_to(&entry);
                return Ok(Some(TaskKind::Page { entry, referrer, is_in_trap, owed }));
            }
            Verdict::Costly(rules) => return Ok(Some(TaskKind::Check { entry, rules })),
            Verdict::Forbidden(rule) => self.forbid(host, entry, &rule, now)?,
            Verdict::Unknown => return Ok(self.wait_for_rules(host, &entry, secure, now)),
            Verdict::Asked => self.core.give_back(host, &entry),
            // The other scheme tells whether the whole host is down.
            Verdict::Unreachable if !self.origins.is_known(host, !secure) => {
                return Ok(self.wait_for_rules(host, &entry, !secure, now));
            }
            Verdict::Unreachable => {
                self.refuse(host, &entry, Refusal::SetAside, "its robots.txt could not be fetched", now)?
            }
        }
        Ok(None)
    }

    /// Gives `entry` back, and asks for the host's robots.txt over one scheme, unless that is under way.
    fn wait_for_rules(&mut self, host: QueueId, entry: &Entry, secure: bool, now: Time) -> Option<TaskKind> {
        self.core.give_back(host, entry);
        if self.origins.is_asked(host, secure) {
            return None;
        }
        let origin = self.origin(host, secure);
        Some(TaskKind::Robots(self.origins.ask(host, Parts::of(&origin), self.settings.retries.max(2), now)))
    }

    fn forbid(&mut self, host: QueueId, entry: Entry, rule: &str, now: Time) -> Result<()> {
        self.refuse(host, &entry, Refusal::Blocked, &format!("robots.txt forbids it, on {rule}"), now)
    }

    pub(super) fn refuse(&mut self, host: QueueId, entry: &Entry, why: Refusal, rule: &str, now: Time) -> Result<()> {
        if entry.ticket.known.is_some() {
            return self.return_to_group(host, entry, NotFetched::Refused, now);
        } else if entry.ticket.class.role == Role::Seed {
            let fix = if why == Refusal::Blocked { " (on a site of your own, use --ignore-robots)" } else { "" };
            self.notices.note_seed_problem(format!("{}: {rule}{fix}", entry.url));
        }
        self.core.refuse(entry, why, rule, now)?;
        self.line_up(host);
        Ok(())
    }

    /// Ends the assignment of a [`TaskKind::Check`].
    pub fn checked(&mut self, lease: FlightId, entry: Entry, forbidding_rule: Option<String>, now: Time) -> Result<()> {
        let host = self.core.end_flight(lease, now);
        match forbidding_rule {
            _ if !self.core.is_leased(&entry) => {}
            Some(rule) => self.forbid(host, entry, &rule, now)?,
            None => {
                self.allowed.insert((host, entry.ticket.id));
                self.core.give_back(host, &entry);
            }
        }
        self.line_up(host);
        Ok(())
    }

    /// The response of `lease` has to wait for the slow lane.
    pub fn note_queued(&mut self, lease: FlightId) {
        self.core.note_queued(lease);
    }

    /// The leases that must make way for other hosts. Each is ended by [`Self::withdraw`], unless it ends first.
    pub fn withdraw_slow(&mut self, now: Time) -> Vec<FlightId> {
        let mut leases = self.pages_in_deadlock();
        if self.has_room_for_page() {
            leases.append(&mut self.core.withdraw_slow_flights(now));
        }
        leases
    }

    /// Ends a lease whose work was broken off. The work waits for its next turn, and no try is counted.
    pub fn withdraw(&mut self, lease: FlightId, kind: TaskKind, now: Time) {
        let host = self.core.end_flight(lease, now);
        match kind {
            TaskKind::Page { entry, .. } | TaskKind::Check { entry, .. } => self.core.give_back(host, &entry),
            TaskKind::Robots(_) | TaskKind::TrapProbe(_) => self.own_requests.add(host, kind),
            TaskKind::Resource { wanted, .. } => self.resources.add(host, wanted),
            TaskKind::Probe(_) => self.watches.withdraw_probe(host),
            TaskKind::Resolve(_) => {}
        }
        self.line_up(host);
    }

    /// Ends a lease that has no outcome. Its URL stays pending for the next run.
    pub fn abandon(&mut self, lease: FlightId, now: Time) {
        let flight = self.core.end_request(lease, None, now);
        if flight.work == Work::Robots {
            self.watches.withdraw_probe(flight.queue);
        }
        self.line_up(flight.queue);
    }

    /// The request that `host` last started has reached it.
    pub fn arrived(&mut self, host: QueueId, at: Time) {
        self.core.note_arrival(host, at);
        self.line_up(host);
    }
}
