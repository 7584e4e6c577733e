//! The frontier on its own, for programs that bring their own fetcher.

pub mod catalog;
#[cfg(test)]
mod catalog_contract;
#[cfg(test)]
mod contract;
mod request;
mod store;

use std::time::SystemTime;

pub use self::request::{Lease, Next, Request};
use self::store::OpenStore;
use crate::error::Result;
use crate::frontier::sink::Record;
use crate::frontier::{Batch, Core, Demand, Entry, Finished, LinkOptions, NextUrl, QueueId, Time, Wait};
use crate::policy::Role;
use crate::stats::{Counter, Via};
use crate::{Error, Settings, Stats};

/// A queue for each host that gives each URL once, at a polite pace, and survives a kill.
///
/// ```
/// use crawler::{Frontier, Next, Settings};
///
/// # let folder = tempfile::tempdir()?;
/// let mut settings = Settings::default();
/// settings.state = folder.path().join("frontier");
/// let mut frontier = Frontier::open(&settings)?;
/// let urls = ["https://example.com/", "https://EXAMPLE.com/?utm_source=feed"];
/// assert_eq!(frontier.put([urls[0].parse()?, urls[1].parse()?])?, [true, false]);
///
/// let Next::Ready(lease) = frontier.lease()? else { unreachable!() };
/// assert_eq!(lease.url(), "https://example.com/");
/// frontier.complete(lease, ["https://example.com/about".parse()?])?;
/// assert_eq!(frontier.close()?.pages.pending, 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// It uses the settings for the store, the filter, the key rules, the order and the pace of each host. Scope, patterns,
/// robots.txt and the pace of addresses are left to its caller, since it sends no request.
///
/// What a call has done survives a kill once it has returned. Calls block, so in async code make them on a thread of
/// their own. In a Redis job, call [`Self::lease`] at least once within [`Settings::lease`].
///
/// After any error but [`Error::LeaseLost`] and [`Error::MetadataTooLong`], open the frontier again.
pub struct Frontier {
    store: OpenStore,
    /// Tells its leases from those of any other frontier.
    id: u64,
}

impl Frontier {
    /// Opens the frontier in [`Settings::state`] or in a Redis job, or begins one there.
    ///
    /// It fails with [`Error::IsACatalog`] if that place holds a [`Catalog`](catalog::Catalog).
    pub fn open(settings: &Settings) -> Result<Self> {
        let mut store = OpenStore::open(settings)?;
        commit(&mut store)?;
        Ok(Self { store, id: fastrand::u64(..) })
    }

    /// Queues the URLs whose keys have not been seen. Tells for each whether it was new.
    pub fn put(&mut self, requests: impl IntoIterator<Item = Request>) -> Result<Vec<bool>> {
        self.check_is_no_catalog()?;
        let batch = self.batch(requests, 0)?;
        self.store.unless_failed(|store| {
            let new = store.core.put(&batch, Time::now())?;
            commit(store)?;
            Ok(which_are_new(&batch, &new))
        })
    }

    /// Gives the next URL whose host may be sent a request. The host's delay counts from this call.
    pub fn lease(&mut self) -> Result<Next> {
        self.check_is_no_catalog()?;
        self.store.unless_failed(|store| lease_next(store, self.id))
    }

    /// Ends the URL of `lease` for good, and puts `links` in the same step. Tells for each link whether it was new.
    ///
    /// If a link is refused, nothing is done, and the URL is next in its queue.
    pub fn complete(&mut self, lease: Lease, links: impl IntoIterator<Item = Request>) -> Result<Vec<bool>> {
        let links = self.batch(links, lease.depth().saturating_add(1));
        self.end(lease, |core, entry| {
            let mut links = links?;
            links.counts.add(Counter::Fetched, 1);
            let page =
                [Finished { entry: entry.clone(), links, digest: None, problem: String::new(), is_unchanged: false }];
            let mut new = None;
            core.complete(&page, Time::now(), |_, places, _| {
                new = Some(which_are_new(&page[0].links, places));
                Ok(Record::default())
            })?;
            new.ok_or_else(|| Error::LeaseLost(entry.url.clone()))
        })
    }

    /// Lets the URL of `lease` wait again, until `due` and with new `metadata`. It then goes to the back of its band.
    pub fn postpone(&mut self, lease: Lease, due: SystemTime, metadata: impl Into<Vec<u8>>) -> Result<()> {
        let options = LinkOptions { band: None, due: Time::from_system(due), metadata: metadata.into() };
        self.end(lease, |core, entry| {
            if options.metadata.len() > Request::MAX_METADATA_BYTES {
                return Err(Error::MetadataTooLong(entry.url.clone()));
            }
            core.postpone(entry, options, Time::now())
        })
    }

    /// Hands `lease` back unused. Its URL is next in its queue.
    pub fn release(&mut self, lease: Lease) -> Result<()> {
        self.end(lease, |_, _| Ok(()))
    }

    /// The figures of all runs. Completed URLs count as fetched pages, and all URLs as links.
    pub fn stats(&mut self) -> Result<Stats> {
        self.store.core.stats()
    }

    /// Saves the frontier so that it opens quickly, or leaves its job. Dropping it instead is as safe as a kill.
    pub fn close(self) -> Result<Stats> {
        self.store.close()
    }

    /// Another process can make a catalog of a job that was empty when this frontier was opened.
    fn check_is_no_catalog(&self) -> Result<()> {
        if self.store.core.counters().is_of_catalog() { Err(Error::IsACatalog) } else { Ok(()) }
    }

    fn batch(&self, requests: impl IntoIterator<Item = Request>, depth: u32) -> Result<Batch> {
        let mut batch = Batch::new(Via::Link);
        for mut request in requests {
            let options = request.take_options()?;
            let link = batch.push(request.url.as_str(), self.store.core.keys(), depth, Role::Page);
            if options != LinkOptions::default() {
                link.options = Some(options.into());
            }
        }
        Ok(batch)
    }

    /// Frees the slot of `lease`, and runs `work`. The URL is given back unless that has ended its lease.
    fn end<T>(&mut self, lease: Lease, work: impl FnOnce(&mut Core, &Entry) -> Result<T>) -> Result<T> {
        let Lease { frontier, id, entry, .. } = lease;
        if frontier != self.id {
            return Err(Error::LeaseLost(entry.url));
        }
        let queue = self.store.core.end_flight(id, Time::now());
        let result = self.store.unless_failed(|store| {
            if store.core.is_leased(&entry) {
                work(&mut store.core, &entry)
            } else {
                Err(Error::LeaseLost(entry.url.clone()))
            }
        });
        if !self.store.has_failed() {
            self.store.core.give_back(queue, &entry);
            line_up(&mut self.store.core, queue);
            self.store.unless_failed(commit)?;
        }
        result
    }
}

/// `frontier` is the id that the lease is to carry.
fn lease_next(store: &mut OpenStore, frontier: u64) -> Result<Next> {
    commit(store)?;
    let now = Time::now();
    while let Some(queue) = store.core.next_turn(now) {
        let core = &mut store.core;
        if !core.owns(queue) || core.is_over_budget(queue, 0) || !core.has_waiting(queue) {
            continue;
        }
        match core.lease(queue, now)? {
            NextUrl::Leased(entry) if entry.ticket.class.provisional.is_some() => {
                // A crawl has left this URL, and its key has yet to be tested.
                core.confirm(vec![(entry, Wait::AtFront)], now)?;
                commit(store)?;
                line_up(&mut store.core, queue);
            }
            NextUrl::Leased(entry) => {
                let referrer = core.referrer_of(&entry)?;
                let id = core.start_unwatched_flight(queue, now);
                line_up(core, queue);
                return Ok(Next::Ready(Lease { frontier, id, entry, referrer }));
            }
            NextUrl::DueAt(due) => core.line_up_for(queue, due),
            NextUrl::Nothing => {}
        }
    }
    let core = &mut store.core;
    if core.schedule().is_drained() && !core.has_work_elsewhere() && core.next_in_calendar().is_none() {
        return Ok(Next::Done);
    }
    let until_next_url = core.next_turn_at().unwrap_or(Time::NEVER).since(Time::now());
    Ok(Next::Wait(until_next_url.min(store.longest_wait())))
}

fn line_up(core: &mut Core, queue: QueueId) {
    let is_over_budget = core.is_over_budget(queue, 0);
    core.line_up(queue, Demand { wants_urls: !is_over_budget, is_given_up: is_over_budget, ..Demand::default() });
}

/// Commits, and lines up the queues that have gained URLs.
fn commit(store: &mut OpenStore) -> Result<()> {
    for queue in store.commit()? {
        line_up(&mut store.core, queue);
    }
    Ok(())
}

/// For each link of `batch`, whether its place is among `new_places`.
fn which_are_new(batch: &Batch, new_places: &[usize]) -> Vec<bool> {
    let mut are_new = vec![false; batch.links.len()];
    for &place in new_places {
        are_new[place] = true;
    }
    are_new
}
