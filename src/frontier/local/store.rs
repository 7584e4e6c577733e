//! The folder, behind the frontier's calls.

use super::Local;
use super::frame::{Event, Frame};
use super::outputs::archived;
use crate::Error;
use crate::error::Result;
use crate::frontier::store::{OnPage, Store};
use crate::frontier::{Entry, Found, HostFacts, HostId, Next, Outcome, Refusal, Ticket, Time};
use crate::normalize::{Fingerprint, KeyRules};
use crate::stats::{Counter, Counters, Counts, Stats};

impl Store for Local {
    fn hosts(&self) -> usize {
        self.queue.hosts()
    }

    fn host_id(&mut self, name: &str) -> HostId {
        self.queue.host_id(name)
    }

    fn find_host(&self, name: &str) -> Option<HostId> {
        self.queue.find_host(name)
    }

    fn name(&self, host: HostId) -> &str {
        self.queue.name(host)
    }

    fn facts(&self, host: HostId) -> &HostFacts {
        self.queue.facts(host)
    }

    fn keys(&self) -> &KeyRules {
        &self.keys
    }

    fn counters(&self) -> &Counters {
        &self.ledger.counters
    }

    fn take_woken(&mut self) -> Vec<HostId> {
        self.queue.take_woken()
    }

    fn has_waiting(&self, host: HostId) -> bool {
        self.queue.has_waiting(host)
    }

    fn take(&mut self, host: HostId, now: Time) -> Result<Next> {
        match self.queue.take(host, now) {
            Err(Error::QueueDamaged(_)) => self.rebuild_queue().and_then(|()| self.queue.take(host, now)),
            next => next,
        }
    }

    fn give_back(&mut self, host: HostId, ticket: &Ticket) {
        self.queue.give_back(host, ticket);
    }

    fn referrer(&mut self, _: HostId, ticket: &Ticket) -> Result<Option<String>> {
        Ok(Some(self.journal.url_at(ticket.source)?).filter(|url| !url.is_empty()).map(String::from))
    }

    fn is_known_seen(&self, key: Fingerprint) -> Result<bool> {
        Ok(self.repeats.contains(key) || self.seen.contains(key)?)
    }

    fn admit_portion(&mut self, page: &Entry, links: &Found, now: Time) -> Result<usize> {
        self.record_portion(page, links, now)
    }

    fn confirm(&mut self, entry: Entry, key: Fingerprint, now: Time) -> Result<()> {
        let mut counts = Counts::from([(Counter::OtherMarks, 1)]);
        if !self.seen.insert(key, &mut counts)? {
            return self.refuse(entry, Refusal::Duplicate, "", now);
        }
        self.check_capacity(1)?;
        self.record(&Frame::new(&entry.url, now, Event::Confirmed { ticket: entry.ticket, key }, counts))
    }

    fn admit_sitemaps(&mut self, robots_url: &str, found: &Found, now: Time) -> Result<()> {
        self.record_sitemaps(robots_url, found, now)
    }

    fn finish(&mut self, entry: Entry, outcome: Outcome, now: Time, on_page: OnPage) -> Result<()> {
        self.record_page(entry, outcome, now, on_page)
    }

    fn retry(&mut self, Entry { url, ticket }: Entry, not_before: Time, now: Time) -> Result<()> {
        self.record(&Frame::new(&url, now, Event::Retry { ticket, not_before }, [(Counter::Retries, 1)].into()))
    }

    fn refuse(&mut self, Entry { url, ticket }: Entry, why: Refusal, rule: &str, now: Time) -> Result<()> {
        let counts = why.counts(ticket.class);
        self.record(&Frame::new(&url, now, Event::Refused { ticket, why, rule }, counts))
    }

    fn archive(&mut self, url: &str, records: &[u8], now: Time) -> Result<()> {
        let frame = archived(url, records, &mut self.volumes, now)?;
        self.record(&frame)
    }

    fn note_outage(&mut self, _: HostId, origin: &str, problem: &str, now: Time) -> Result<()> {
        self.record(&Frame::new(origin, now, Event::Outage { problem }, [(Counter::Outages, 1)].into()))
    }

    fn pause(&mut self, host: HostId, until: Time, now: Time) -> Result<()> {
        let name = self.name(host).to_owned();
        self.record(&Frame::new(&name, now, Event::Pause { until }, Counts::default()))
    }

    fn commit(&mut self, _: OnPage) -> Result<()> {
        self.write()
    }

    fn maintain(&mut self, now: Time) -> Result<Time> {
        self.sync_and_save(now)
    }

    fn close(mut self: Box<Self>) -> Result<Stats> {
        self.save_last().map(|()| self.ledger.stats())
    }
}
