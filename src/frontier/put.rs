//! Putting: which URLs are new, and where each of those waits.

use super::Core;
use super::batch::{Batch, Link};
use super::entry::{Entry, Refusal, Ticket, Wait, queue_name};
use super::step::{Action, Candidate, CandidateReferrer, Cause, Step, superseded_counts};
use super::time::Time;
use crate::error::Result;
use crate::normalize::Fingerprint;
use crate::policy::SeedHosts;
use crate::stats::{Counts, Via};

/// The most that one question about a batch may take.
const MAX_ROUND_TRIPS: usize = 32;

/// A batch, and where it comes from.
pub(super) struct Offer<'a> {
    pub batch: &'a Batch,
    pub referrer: &'a str,
    /// For the target of a redirect, the keys that led to it.
    pub chain: Vec<Fingerprint>,
    pub cause: Cause,
}

/// The URLs of an offer that were new.
#[derive(Default)]
pub(super) struct Admitted<'a> {
    pub candidates: Vec<Candidate<'a>>,
    /// The place of each among its batch's links.
    pub places: Vec<usize>,
}

impl<'a> Offer<'a> {
    fn new(batch: &'a Batch, referrer: &'a str, cause: Cause) -> Self {
        Self { batch, referrer, chain: Vec::new(), cause }
    }
}

/// Adds `urls` to `hosts`, and returns those that have widened it.
fn widen<'a>(hosts: &SeedHosts, urls: &[&'a str]) -> Vec<&'a str> {
    urls.iter().copied().filter(|url| hosts.add(url)).collect()
}

impl Core {
    /// True only if `key` has been seen. Where that cannot be told at once, it is false.
    pub fn is_known_seen(&mut self, key: Fingerprint) -> Result<bool> {
        Ok(self.store.repeats().contains(key) || self.store.has_marked(key)?)
    }

    /// Up to `most` of the URLs that putting `batch` would give the queue of this `name`. A job may overlook some.
    pub fn first_new_urls<'a>(&mut self, name: &str, batch: &'a Batch, most: usize) -> Result<Vec<&'a str>> {
        let (mut new, mut round_trips) = (Vec::new(), 0);
        for link in &batch.links {
            let url = batch.url(link);
            if new.len() == most || round_trips == MAX_ROUND_TRIPS {
                break;
            } else if queue_name(url) != name || self.is_known_seen(link.mark)? {
                continue;
            }
            if let Some(job) = self.store.ownership_mut() {
                round_trips += 1;
                if job.filter_claims(url, link.mark)? {
                    continue;
                }
            }
            new.push(url);
        }
        Ok(new)
    }

    fn candidate<'a>(&self, offer: &Offer<'a>, link: &Link, now: Time) -> Candidate<'a> {
        let url = offer.batch.url(link);
        let options = link.options.as_deref().cloned().unwrap_or_default();
        let is_hop_on_one_host = !offer.chain.is_empty() && queue_name(offer.referrer) == queue_name(url);
        let (wait, due) = if options.due > now {
            (Wait::InCalendar, options.due)
        } else if is_hop_on_one_host {
            (Wait::AtFront, Time::ZERO)
        } else {
            (Wait::InBand, Time::ZERO)
        };
        let ticket = Ticket {
            depth: link.depth,
            band: options.band.unwrap_or_else(|| self.order.band_of(url)),
            chain: offer.chain.clone(),
            due,
            metadata: options.metadata,
            generation: self.store.keys().generation(),
            ..Ticket::new(offer.batch.class(link))
        };
        let referrer = CandidateReferrer::Subject(offer.referrer);
        Candidate { url, mark: link.mark, referrer, ticket, wait, cause: offer.cause }
    }

    /// Tests and marks the URLs of all `offers` at once. The new ones of each must then be applied in a step.
    ///
    /// Most links are a site's navigation. The table of repeats knows those, so they never reach the store.
    pub(super) fn mark<'a>(&mut self, offers: &[Offer<'a>], now: Time) -> Result<Vec<Admitted<'a>>> {
        // For each candidate, the number of its offer and its place in that.
        let mut origins = Vec::new();
        let repeats = self.store.repeats();
        for (number, Offer { batch, cause, .. }) in offers.iter().enumerate() {
            for (place, link) in batch.links.iter().enumerate() {
                if *cause == Cause::Return || !repeats.count_known(link.mark, batch.repeats(link), || batch.url(link)) {
                    origins.push((number, place));
                }
            }
        }
        let mut candidates = Vec::with_capacity(origins.len());
        for &(number, place) in &origins {
            candidates.push(self.candidate(&offers[number], &offers[number].batch.links[place], now));
        }
        let answers = self.store.mark(&candidates)?;

        let mut admitted: Vec<_> = offers.iter().map(|_| Admitted::default()).collect();
        let repeats = self.store.repeats();
        for ((candidate, is_new), (number, place)) in candidates.into_iter().zip(answers).zip(origins) {
            let batch = offers[number].batch;
            let duplicates = batch.repeats(&batch.links[place]).saturating_sub(is_new.into());
            repeats.count(candidate.mark, duplicates, candidate.url);
            if is_new {
                admitted[number].candidates.push(candidate);
                admitted[number].places.push(place);
            }
        }
        Ok(admitted)
    }

    /// Marks the URLs of one offer, and applies a step with the new ones. Returns their places in the batch.
    pub(super) fn put_offer(
        &mut self,
        offer: Offer,
        page: Option<&Ticket>,
        counts: Counts,
        now: Time,
    ) -> Result<Vec<usize>> {
        let action = Action::Put { referrer: offer.referrer, page };
        let admitted = self.mark(&[offer], now)?.remove(0);
        if !admitted.places.is_empty() || !counts.is_empty() {
            self.store.apply(Step { action, admitted: admitted.candidates, counts, time: now })?;
        }
        Ok(admitted.places)
    }

    /// Puts URLs that were found on no leased page. Returns the places of the new ones in the batch.
    pub fn put(&mut self, batch: &Batch, now: Time) -> Result<Vec<usize>> {
        let mut counts = Counts::default();
        batch.count_as_duplicates(&mut counts);
        self.put_offer(Offer::new(batch, "", Cause::Found(batch.via)), None, counts, now)
    }

    /// Puts URLs that `referrer` lists again in every run, so only new ones are counted.
    pub fn put_listed(&mut self, referrer: &str, batch: &Batch, now: Time) -> Result<()> {
        self.put_offer(Offer::new(batch, referrer, Cause::Listed(batch.via)), None, Counts::default(), now)?;
        Ok(())
    }

    /// Puts some links of the leased `page`, and tells how many were new. Whoever completes the page counts them.
    pub fn put_portion(&mut self, page: &Entry, batch: &Batch, now: Time) -> Result<usize> {
        let offer = Offer::new(batch, &page.url, Cause::InPortion);
        Ok(self.put_offer(offer, Some(&page.ticket), Counts::default(), now)?.len())
    }

    /// Puts seeds, and widens the scope by them. Only new ones are counted, so giving the same seeds again changes nothing.
    pub fn put_seeds(&mut self, batch: &Batch, now: Time) -> Result<()> {
        let urls: Vec<_> = batch.links.iter().map(|link| batch.url(link)).collect();
        let mut widening = widen(&self.seeds, &urls);
        if let (Some(job), Some(own_seeds)) = (self.store.ownership_mut(), &self.own_seeds) {
            job.widen_scope(&widening, &widen(own_seeds, &urls))?;
        }
        let admitted = self.mark(&[Offer::new(batch, "", Cause::Listed(Via::Seed))], now)?.remove(0).candidates;
        let new: foldhash::HashSet<_> = admitted.iter().map(|candidate| candidate.url).collect();
        widening.retain(|url| !new.contains(url));
        if admitted.is_empty() && widening.is_empty() {
            return Ok(());
        }
        let action = Action::PutSeeds { known: widening };
        self.store.apply(Step { action, admitted, counts: Counts::default(), time: now })
    }

    /// Ends the leases of provisional URLs. Each whose key is new marks it, and then waits as is said beside it.
    pub fn confirm(&mut self, mut entries: Vec<(Entry, Wait)>, now: Time) -> Result<()> {
        entries.retain(|(entry, _)| self.is_leased(entry));
        let via_of = |entry: &Entry| entry.ticket.class.provisional.unwrap_or(Via::Link);
        let generation = self.store.keys().generation();
        let candidates: Vec<_> = entries
            .iter()
            .map(|(entry, wait)| Candidate {
                url: &entry.url,
                mark: self.keys().fingerprint(&entry.url),
                referrer: CandidateReferrer::Kept,
                ticket: Ticket {
                    class: entry.ticket.class.role.into(),
                    due: Time::ZERO,
                    generation,
                    ..entry.ticket.clone()
                },
                wait: *wait,
                cause: Cause::Confirmed(via_of(entry)),
            })
            .collect();
        let answers = self.store.mark(&candidates)?;
        for (((entry, _), candidate), is_new) in entries.iter().zip(candidates).zip(answers) {
            if !self.is_leased(entry) {
                continue;
            }
            let mut counts = superseded_counts(via_of(entry));
            counts.add_pending(entry.ticket.band, -1);
            let action = Action::Refuse { entry, why: Refusal::Superseded, rule: "" };
            let admitted = if is_new { vec![candidate] } else { Vec::new() };
            self.store.apply(Step { action, admitted, counts, time: now })?;
        }
        Ok(())
    }

    /// The URL that led to `entry`, if one did.
    pub fn referrer_of(&mut self, entry: &Entry) -> Result<Option<String>> {
        let url = self.store.referrer(&entry.ticket)?;
        Ok(if url.is_empty() { None } else { Some(url) })
    }
}
