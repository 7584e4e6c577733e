//! The frontier on its own, for programs that bring their own fetcher.

pub mod catalog;
#[cfg(test)]
mod catalog_contract;
#[cfg(test)]
mod contract;
mod request;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, SystemTime};

use self::catalog::Catalog;
pub use self::request::{Lease, Next, Request};
use crate::error::Result;
use crate::frontier::schedule::Work;
use crate::frontier::sink::Record;
use crate::frontier::{Batch, Core, Demand, Entry, Finished, LinkOptions, NextUrl, Opening, QueueId, Time, Wait};
use crate::output::Outputs;
use crate::policy::Role;
use crate::stats::{Counter, Via};
use crate::{Error, Settings, Stats};

/// The longest wait that [`Frontier::lease`] advises.
const MAX_WAIT: Duration = Duration::from_secs(1);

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
    core: Core,
    /// A folder may be a crawl's too, whose files must stay in step with the journal.
    outputs: Outputs,
    id: u64,
    /// A catalog's default for its queues.
    delay: Duration,
    /// When the store next has work of its own.
    next_maintenance: Time,
    /// After the store has failed, its memory may be ahead of what it has stored.
    has_failed: bool,
}

impl Frontier {
    /// Opens the frontier in [`Settings::state`] or in a Redis job, or begins one there.
    pub fn open(settings: &Settings) -> Result<Self> {
        Self::open_until(settings, Arc::default())
    }

    /// Once `stop` is raised, no call waits for Redis any more.
    pub(crate) fn open_until(settings: &Settings, stop: Arc<AtomicBool>) -> Result<Self> {
        settings.check_ranges()?;
        let mut outputs = Outputs::new(settings);
        // A catalog's rows are filed under their keys.
        let takes_catalog = !settings.rekey;
        let opening = Opening { concurrency: settings.concurrency, may_begin: true, takes_catalog, stop };
        let core = Core::open(settings, opening, &mut outputs)?;
        let mut frontier = Self {
            core,
            outputs,
            id: fastrand::u64(..),
            delay: settings.delay,
            next_maintenance: Time::ZERO,
            has_failed: false,
        };
        frontier.commit()?;
        Ok(frontier)
    }

    /// The calls for URLs that are addressed by name. A frontier has either those, or [`Self::put`] and its like.
    pub fn catalog(&mut self) -> Catalog<'_> {
        Catalog { frontier: self }
    }

    /// Queues the URLs whose keys have not been seen. Tells for each whether it was new.
    pub fn put(&mut self, requests: impl IntoIterator<Item = Request>) -> Result<Vec<bool>> {
        if self.core.has_catalog() {
            return Err(Error::IsACatalog);
        }
        let batch = self.batch(requests, 0)?;
        self.unless_failed(|this| {
            let new = this.core.put(&batch, Time::now())?;
            this.commit()?;
            Ok(answers(&batch, &new))
        })
    }

    /// Gives the next URL whose host may be sent a request. The host's delay counts from this call.
    pub fn lease(&mut self) -> Result<Next> {
        self.unless_failed(Self::next)
    }

    fn next(&mut self) -> Result<Next> {
        self.commit()?;
        let now = Time::now();
        while let Some(queue) = self.core.next_turn(now) {
            if !self.core.owns(queue) || self.is_over_budget(queue) || !self.core.has_waiting(queue) {
                continue;
            }
            match self.core.lease(queue, now)? {
                NextUrl::Leased(entry) if entry.ticket.class.provisional.is_some() => {
                    // A crawl has left it, and its key has yet to be tested.
                    self.core.confirm(vec![(entry, Wait::AtFront)], now)?;
                    self.commit()?;
                    self.line_up(queue);
                }
                NextUrl::Leased(entry) => return self.start(queue, entry, now).map(Next::Ready),
                NextUrl::DueAt(due) => self.core.schedule.line_up(queue, due),
                NextUrl::Nothing => {}
            }
        }
        if self.core.schedule.is_drained() && !self.core.has_work_elsewhere() && self.core.next_in_calendar().is_none()
        {
            return Ok(Next::Done);
        }
        let next = self.core.schedule.next_due().unwrap_or(Time::NEVER).min(self.next_maintenance);
        Ok(Next::Wait(next.since(Time::now()).min(MAX_WAIT)))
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
                new = Some(answers(&page[0].links, places));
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
        self.core.stats()
    }

    /// Saves the frontier so that it opens quickly, or leaves its job. Dropping it instead is as safe as a kill.
    pub fn close(mut self) -> Result<Stats> {
        if self.has_failed { Err(Error::FrontierEnded) } else { self.core.close(&mut self.outputs) }
    }

    /// Runs `work`. If the store fails in it, every later call is refused.
    fn unless_failed<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.has_failed {
            return Err(Error::FrontierEnded);
        }
        let result = work(self);
        self.has_failed =
            result.as_ref().is_err_and(|error| !matches!(error, Error::LeaseLost(_) | Error::MetadataTooLong(_)));
        result
    }

    fn batch(&self, requests: impl IntoIterator<Item = Request>, depth: u32) -> Result<Batch> {
        let mut batch = Batch::new(Via::Link);
        for mut request in requests {
            let options = request.take_options()?;
            let link = batch.push(request.url.as_str(), self.core.keys(), depth, Role::Page);
            if options != LinkOptions::default() {
                link.options = Some(options.into());
            }
        }
        Ok(batch)
    }

    fn start(&mut self, queue: QueueId, entry: Entry, now: Time) -> Result<Lease> {
        let referrer = self.core.referrer_of(&entry)?;
        let (id, _) = self.core.schedule.start(queue, Work::Page, now);
        self.core.schedule.arrived(queue, now);
        self.line_up(queue);
        Ok(Lease { frontier: self.id, id, entry, referrer })
    }

    /// Frees the slot of `lease`, and runs `work`. The URL is given back unless that has ended its lease.
    fn end<T>(&mut self, lease: Lease, work: impl FnOnce(&mut Core, &Entry) -> Result<T>) -> Result<T> {
        let Lease { frontier, id, entry, .. } = lease;
        if frontier != self.id {
            return Err(Error::LeaseLost(entry.url));
        }
        let queue = self.core.schedule.end(id, Time::now()).queue;
        let result = self.unless_failed(|this| {
            if this.core.is_leased(&entry) {
                work(&mut this.core, &entry)
            } else {
                Err(Error::LeaseLost(entry.url.clone()))
            }
        });
        if !self.has_failed {
            self.core.give_back(queue, &entry);
            self.line_up(queue);
            self.unless_failed(Self::commit)?;
        }
        result
    }

    fn is_over_budget(&self, queue: QueueId) -> bool {
        let taken = self.core.facts(queue).finished + u64::from(self.core.schedule.in_flight_to(queue));
        self.core.schedule.max_pages(queue).is_some_and(|budget| taken >= budget)
    }

    fn line_up(&mut self, queue: QueueId) {
        let is_over_budget = self.is_over_budget(queue);
        self.core
            .line_up(queue, Demand { wants_urls: !is_over_budget, is_given_up: is_over_budget, ..Demand::default() });
    }

    fn commit(&mut self) -> Result<()> {
        for queue in self.core.commit(&mut self.outputs)? {
            self.line_up(queue);
        }
        self.next_maintenance = self.core.maintain(&mut self.outputs, Time::now())?;
        Ok(())
    }
}

/// For each link of `batch`, whether its place is among `new`.
fn answers(batch: &Batch, new: &[usize]) -> Vec<bool> {
    let mut answers = vec![false; batch.links.len()];
    for &place in new {
        answers[place] = true;
    }
    answers
}
