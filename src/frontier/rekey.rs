//! Changing the key rules of a crawl that has begun.
//!
//! The filter cannot forget, so the old keys stay, and two things are added. The pages that were fetched mark their new
//! keys. A waiting URL whose key has changed becomes provisional when it is leased, so it is confirmed like any other
//! such URL: it marks its new key if robots.txt allows it, and is merged away if that key has been seen.
//!
//! The new rules are stored first, and that the pages have been marked is stored last. A run that is killed between
//! the two leaves the marking to the next.

use super::Core;
use super::ended::EndedList;
use super::entry::Entry;
use super::journal::frame::Event;
use crate::error::Result;
use crate::policy::Role;
use crate::stats::{Counter, Via};

const MARKS_PER_STEP: usize = 4096;

impl Core {
    /// In a job, each worker does this for the pages in its own folder.
    pub(super) fn mark_new_keys(&mut self) -> Result<()> {
        let keys = self.store.keys().clone();
        if self.store.journal().totals.marked_generation == keys.generation() {
            return Ok(());
        }
        let mut reader = self.store.journal().reader()?;
        let mut urls = Vec::new();
        while let Some(raw) = reader.next()? {
            let head = raw.head()?;
            let Event::Completed { ticket, .. } = &head.event else { continue };
            // A page that can be queued again would find its own mark, and be merged away.
            let may_return =
                EndedList::of(ticket.class.role, &head.counts).is_some_and(|list| EndedList::RETURNING.contains(&list));
            // The page is at the end of a redirect, perhaps under the same new key.
            let is_redirect = head.counts.iter().any(|(counter, _)| matches!(counter, Counter::Status(300..400)));
            if (!may_return || ticket.known.is_some())
                && !is_redirect
                && keys.has_changed_key(head.url, ticket.generation)
            {
                urls.push(head.url.to_owned());
            }
            if urls.len() == MARKS_PER_STEP {
                self.store.mark_fetched(&std::mem::take(&mut urls))?;
            }
        }
        self.store.mark_fetched(&urls)?;
        self.store.end_marking()
    }

    /// Whether this run has changed the key rules.
    pub fn has_rekeyed(&self) -> bool {
        self.store.has_rekeyed()
    }

    /// A URL that has been leased must be confirmed first, if its key has changed since it was admitted.
    /// The target of a redirect is not, since its new key may be that of the URL that led to it. Nor is a known
    /// page, which has marked its new key itself.
    pub(super) fn doubt_old_key(&self, Entry { url, ticket }: &mut Entry) {
        let may_be_merged = ticket.class.provisional.is_none() && ticket.chain.is_empty() && ticket.known.is_none();
        if may_be_merged && self.store.keys().has_changed_key(url, ticket.generation) {
            ticket.class.provisional = Some(if ticket.class.role == Role::Seed { Via::Seed } else { Via::Link });
        }
    }
}
