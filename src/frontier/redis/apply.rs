//! Applying steps. One that ends a lease becomes a change that the next turn sends, and its new URLs are in Redis already.

use super::job::ORDER;
use super::wire::{Rescheduled, band_number, millis, wait_name};
use super::{RedisStore, entry, lists};
use crate::error::Result;
use crate::frontier::entry::{Entry, QueueId, Ticket, Wait, queue_name};
use crate::frontier::facts::FactsChange;
use crate::frontier::step::{Action, Step};
use crate::frontier::time::Time;
use crate::frontier::waiting::Waiting;
use crate::stats::Counts;

impl RedisStore {
    pub(super) fn apply_step(&mut self, step: Step) -> Result<()> {
        let subject = match &step.action {
            Action::Complete { entry, record, problem } => {
                let all_counts = step.all_counts();
                if let Some(record) = record.as_ref().filter(|record| record.bytes.is_empty()) {
                    // Nothing is lost if a URL without a record is completed twice, so it need not wait for the disk.
                    if !record.attachments.is_empty() {
                        self.journal.attach(&entry.url, record, step.time);
                    }
                } else if let Some(record) = record {
                    self.journal.add_record(entry, record, all_counts.clone(), step.time);
                    self.stats.parameters.trials.add(&entry.url, &record.findings.trials);
                    self.stats.note_record(&record.bytes);
                }
                self.acknowledge(entry, &all_counts, problem);
                queue_name(&entry.url)
            }
            Action::Refuse { entry, rule, .. } => {
                self.acknowledge(entry, &step.counts, rule);
                queue_name(&entry.url)
            }
            Action::Reschedule { entry, ticket, wait } => {
                self.reschedule(entry, ticket, *wait, step.time);
                queue_name(&entry.url)
            }
            Action::Attach { url, record } => {
                self.journal.attach(url, record, step.time);
                ""
            }
            Action::NoteOutage { origin, problem } => {
                let queue = self.queues.id(queue_name(origin));
                self.stats.note_outage(origin, problem, self.queues.all.facts_mut(queue).finished, step.time);
                queue_name(origin)
            }
            Action::NoteReturn { origin } => {
                self.stats.note_return(origin);
                queue_name(origin)
            }
            Action::Pause { queue, .. } => {
                self.tell_pause(queue);
                queue
            }
            Action::Wake { urls, .. } => return self.wake(urls),
            Action::Adopt { pages, cursor } => {
                self.job.adopt(&self.journal.name(), pages, *cursor)?;
                return self.renew_if_due();
            }
            Action::Note(note) => return self.job.write_note(&self.journal.name(), note),
            Action::Learn(hosts) => return self.job.write_rules(hosts),
            Action::Order(patterns) => return self.job.write_json(ORDER, patterns),
            Action::MarkFetched(urls) => {
                self.stats.note_marks(self.job.mark(urls)?);
                return self.renew_if_due();
            }
            // Any partition can take their counts.
            Action::PutSeeds { .. } | Action::Put { .. } => "",
        };
        if !step.counts.is_empty() {
            self.partitions.each[self.job.partition_of(subject)].counts.add_all(&step.counts);
            self.partitions.has_news = true;
        }
        Ok(())
    }

    fn wake(&mut self, urls: &[Waiting]) -> Result<()> {
        self.job.wake(urls)?;
        for Waiting { entry, .. } in urls {
            self.expect_url(queue_name(&entry.url), entry.ticket.band, Wait::InBand);
            self.queues.count_admitted(queue_name(&entry.url));
        }
        Ok(())
    }

    /// Ends the lease of `entry`, and has Redis take it from its place.
    fn take_out(&mut self, Entry { url, ticket }: &Entry) -> QueueId {
        let queue = self.queues.id(queue_name(url));
        self.queues.all.front.remove(queue, ticket.id, ticket.due);
        let change = self.queues.change(queue);
        change.taken_out.push(ticket.id);
        // It may have been leased again before Redis was told of its last lease.
        change.rescheduled.retain(|earlier| earlier.id != ticket.id);
        self.partitions.has_news = true;
        queue
    }

    /// `entry` has ended with `counts`, and if it has no good page, because of `problem`.
    fn acknowledge(&mut self, entry: &Entry, counts: &Counts, problem: &str) {
        let queue = self.take_out(entry);
        let facts = FactsChange::ended(counts);
        self.queues.all.facts_mut(queue).add(&facts);
        let change = self.queues.change(queue);
        change.facts += facts;
        lists::list_ended_lease(change, entry, counts, problem);
    }

    fn reschedule(&mut self, entry: &Entry, ticket: &Ticket, wait: Wait, now: Time) {
        let queue = self.take_out(entry);
        self.queues.change(queue).rescheduled.push(Rescheduled {
            id: ticket.id,
            wait: wait_name(wait),
            band: band_number(ticket.band),
            due_in: millis(ticket.due.since(now)),
            entry: entry::encode_pending(&entry.url, ticket),
        });
        if wait == Wait::AtFront {
            self.queues.all.front.push(queue, Entry { url: entry.url.clone(), ticket: ticket.clone() });
        } else {
            self.expect_url(queue_name(&entry.url), ticket.band, wait);
        }
    }

    /// The pause is in the queue's pace, which goes with the next turn. A queue that was lost is asked back for that.
    fn tell_pause(&mut self, name: &str) {
        if self.queues.touch(name).is_some() {
            self.partitions.has_news = true;
        } else {
            let queue = self.queues.id(name);
            self.queues.needed.insert(queue);
            self.partitions.next_poll = Time::ZERO;
        }
    }
}
