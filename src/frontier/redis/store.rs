//! The job, behind the calls of [`Store`].

use std::collections::BTreeSet;

use super::exchange::Round;
use super::job::ORDER;
use super::{RedisStore, entry, job_stats};
use crate::error::Result;
use crate::frontier::adoption::Cursor;
use crate::frontier::entry::{Entry, Group, QueueId, Ticket};
use crate::frontier::journal::Journal;
use crate::frontier::queues::Queues;
use crate::frontier::repeats::Repeats;
use crate::frontier::sink::Sink;
use crate::frontier::step::{Candidate, HostRules, Move, Step};
use crate::frontier::store::{BandPage, BandState, Ownership, Store};
use crate::frontier::time::Time;
use crate::frontier::waiting::{List, ListCursor, ListPage, Stretch, Waiting};
use crate::normalize::{Fingerprint, KeyHistory};
use crate::policy::{Band, OrderPatterns};
use crate::stats::{Counters, Stats};

impl Store for RedisStore {
    fn keys(&self) -> &KeyHistory {
        &self.job.about.rules.keys
    }

    fn journal(&mut self) -> &mut Journal {
        &mut self.journal.journal
    }

    fn counters(&self) -> &Counters {
        &self.stats.counters
    }

    fn ownership(&self) -> Option<&dyn Ownership> {
        Some(self)
    }

    fn ownership_mut(&mut self) -> Option<&mut dyn Ownership> {
        Some(self)
    }

    fn queues(&self) -> &Queues {
        &self.queues.all
    }

    fn queues_mut(&mut self) -> &mut Queues {
        &mut self.queues.all
    }

    fn queue_id(&mut self, name: &str) -> QueueId {
        self.queues.id(name)
    }

    fn repeats(&mut self) -> &mut Repeats {
        // A server that has come back may have lost keys.
        if self.server_returns < self.job.connection.returns {
            self.server_returns = self.job.connection.returns;
            self.repeats.forget();
        }
        &mut self.repeats
    }

    fn has_marked(&self, _: Fingerprint) -> Result<bool> {
        Ok(false)
    }

    fn mark(&mut self, candidates: &[Candidate]) -> Result<Vec<bool>> {
        self.admit(candidates)
    }

    fn apply(&mut self, step: Step) -> Result<()> {
        self.apply_step(step)
    }

    fn take_stored_rules(&mut self) -> Result<Vec<HostRules>> {
        match self.unread_rules.replace(Vec::new()) {
            None => self.job.read_all_rules(),
            Some(hosts) if hosts.is_empty() => Ok(Vec::new()),
            Some(hosts) => self.job.read_rules(&hosts),
        }
    }

    fn cursor(&mut self) -> Result<Cursor> {
        let cursor = self.job.read_cursor(&self.journal.name())?;
        // The folder may be an older copy.
        Ok(if cursor.position <= self.journal.journal.file.end().end { cursor } else { Cursor::default() })
    }

    fn note(&mut self) -> Result<Option<Vec<u8>>> {
        self.job.read_note(&self.journal.name())
    }

    fn groups(&mut self) -> Result<Vec<Group>> {
        let mut groups = BTreeSet::new();
        for partition in 0..self.job.about.shards {
            groups.extend(self.job.groups_in(partition)?);
        }
        Ok(groups.into_iter().collect())
    }

    fn read_list(&mut self, list: List, ListCursor(partition, place): ListCursor) -> Result<ListPage> {
        self.renew_if_due()?;
        let mut place = Some(place);
        let listed = self.job.read_list(partition as usize, list, &mut place)?;
        let next = match place.filter(|_| listed.is_some()) {
            Some(place) => Some(ListCursor(partition, place)),
            None => Some(ListCursor(partition + 1, 0)).filter(|_| partition + 1 < self.job.about.shards as u64),
        };
        Ok(ListPage { urls: listed.into_iter().flatten().map(|it| it.url).collect(), next })
    }

    fn first_waiting(&mut self, stretches: &[Stretch], most: usize) -> Result<Vec<Waiting>> {
        self.renew_if_due()?;
        self.job.first_waiting(stretches, most)
    }

    fn band_state(&self, queue: QueueId, band: Band) -> BandState {
        self.queues.owned(queue).map_or(BandState::Empty, |owned| owned.band_state(band))
    }

    fn pop(&mut self, queue: QueueId, band: Band) -> Result<Option<Entry>> {
        let entry = self.queues.owned_mut(queue).and_then(|owned| owned.pop(band));
        if self.band_state(queue, band) == BandState::Unread {
            self.queues.change(queue);
            self.partitions.has_news = true;
        }
        Ok(entry)
    }

    fn referrer(&mut self, ticket: &Ticket) -> Result<String> {
        Ok(entry::referrer_of(ticket).to_owned())
    }

    fn next_in_calendar(&self) -> Option<Time> {
        self.partitions.next_in_calendar()
    }

    fn order(&mut self) -> Result<OrderPatterns> {
        Ok(self.job.read_json(ORDER)?.unwrap_or_default())
    }

    fn queues_with_urls(&mut self) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for partition in 0..self.job.about.shards {
            let hosts = self.job.hosts_in(partition)?.into_iter();
            names.extend(hosts.filter(|(_, facts)| facts.pending > 0).map(|(name, _)| name));
            self.renew_if_due()?;
        }
        Ok(names)
    }

    fn read_band(&mut self, queue: &str, band: Band, cursor: u64) -> Result<BandPage> {
        self.renew_if_due()?;
        self.job.read_band(queue, band, cursor)
    }

    fn move_urls(&mut self, queue: &str, moves: Vec<Move>) -> Result<bool> {
        self.job.move_urls(queue, moves)
    }

    fn start(&mut self, sink: &mut dyn Sink) -> Result<()> {
        self.journal.resume_records(sink)?;
        self.worker.takes_hosts = true;
        self.partitions.note_work();
        self.partitions.next_poll = Time::ZERO;
        Ok(())
    }

    fn commit(&mut self, sink: &mut dyn Sink) -> Result<()> {
        self.journal.sync(sink)?;
        self.rejoin_if_lease_lost()?;
        self.stats.publish_outages(&mut self.job)?;
        let now = Time::now();
        for partition in &mut self.partitions.each {
            partition.is_stale |= partition.next_in_calendar.is_some_and(|due| due <= now);
        }
        if now >= self.partitions.next_poll {
            self.exchange(Round::Poll)?;
        } else if self.has_news() {
            self.exchange(Round::News)?;
        }
        self.rejoin_if_lease_lost()?;
        if self.partitions.is_drained { self.stats.read_counters(&mut self.job) } else { Ok(()) }
    }

    fn maintain(&mut self, sink: &mut dyn Sink, now: Time) -> Result<Time> {
        self.stats.publish_if_due(&mut self.job, &self.repeats, self.partitions.server_time, now)?;
        self.journal.maintain(sink)?;
        Ok(if self.has_news() { now } else { self.partitions.next_poll })
    }

    fn stats(&mut self) -> Result<Stats> {
        job_stats::read_stats(&mut self.job)
    }

    fn close(&mut self, sink: &mut dyn Sink) -> Result<()> {
        for queue in self.queues.owned.clone() {
            self.queues.change(queue);
        }
        self.journal.sync(sink)?;
        self.exchange(Round::Leave)?;
        self.stats.publish_last(&mut self.job, &self.repeats, self.partitions.server_time)?;
        self.journal.close(sink)
    }
}
