//! Reading a catalog from outside. It takes no turn, and changes nothing.

use std::time::Duration;

use super::identity::Identity;
use super::listing::{Listing, Page};
use super::put::read_items;
use super::queues::Queues;
use super::rows::{ItemId, QueueNumber};
use super::table::Table;
use super::types::{Item, Keys, QueueName};
use crate::error::Result;
use crate::frontier::view::VisitResult;
use crate::frontier::{QueueFacts, Time};
use crate::normalize::KeyRules;

const ITEMS_PER_READ: usize = 1024;

pub(crate) struct CatalogReader<'a> {
    table: Box<dyn Table + 'a>,
    queues: Queues,
    rules: KeyRules,
}

/// An item, and what holds its queue back.
pub(crate) struct Found {
    pub item: Item,
    pub blocked_until: Time,
    pub is_at_limit: bool,
}

impl<'a> CatalogReader<'a> {
    pub(in crate::frontier) fn new(mut table: Box<dyn Table + 'a>, rules: KeyRules) -> Result<Self> {
        Ok(Self { queues: Queues::load(&mut *table, Duration::ZERO)?, table, rules })
    }

    pub fn keys(&self) -> Keys {
        self.queues.settings.keys
    }

    /// Every queue that has had a URL.
    pub fn facts(&self) -> impl Iterator<Item = (&QueueName, QueueFacts)> {
        self.queues.iter().filter(|(_, queue)| queue.row.has_had_urls).map(|(_, queue)| {
            let (pending, finished) = (queue.row.pending, queue.row.completed);
            (&queue.row.name, QueueFacts { admitted: queue.items(), pending, finished, ..QueueFacts::default() })
        })
    }

    /// The items that have the very text of `url`, or else its key: those in the queues that are named after its host,
    /// or else those in any.
    pub fn find(&mut self, url: &str) -> Result<Vec<Found>> {
        let identities = [Keys::Raw, self.keys()].map(|keys| Identity::of(url, keys, &self.rules));
        for is_in_any in [false, true] {
            for identity in identities.iter().flatten() {
                let queues = if is_in_any {
                    self.queues.iter().map(|(number, _)| number).collect()
                } else {
                    self.queues.with_key(&identity.host).collect()
                };
                let found = self.find_in(queues, identity)?;
                if !found.is_empty() {
                    return Ok(found);
                }
            }
        }
        Ok(Vec::new())
    }

    fn find_in(&mut self, mut queues: Vec<QueueNumber>, identity: &Identity) -> Result<Vec<Found>> {
        queues.sort_unstable();
        let mut found = Vec::new();
        for some in queues.chunks(ITEMS_PER_READ) {
            let ids: Vec<_> = some.iter().map(|&queue| ItemId::new(queue, identity.fingerprint)).collect();
            for (id, row) in ids.iter().zip(read_items(&mut *self.table, &ids)?) {
                let Some(row) = row else { continue };
                let queue = &self.queues.get(id.queue).row;
                let is_at_limit = queue.limit.is_some_and(|limit| queue.completed >= limit);
                found.push(Found { item: row.into_item(&queue.name), blocked_until: queue.blocked_until, is_at_limit });
            }
        }
        Ok(found)
    }

    pub fn visit(&mut self, mut visit: impl FnMut(Item) -> VisitResult) -> VisitResult {
        for crawl in self.queues.crawls.keys() {
            let mut listing = Listing::of(QueueName::new(crawl, ""));
            while !listing.has_ended() {
                let page = Page::read(&mut *self.table, &self.queues, &listing)?;
                listing = page.rest.clone();
                page.into_items(&self.queues).into_iter().try_for_each(&mut visit)?;
            }
        }
        Ok(())
    }
}
