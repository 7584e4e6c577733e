//! Turning what happened into frames. This is where URLs meet the seen filter.

use super::Local;
use super::frame::{Admitted, Event, Frame};
use super::outputs::Written;
use crate::error::Result;
use crate::filter::Spec;
use crate::frontier::spellings::seed_marks;
use crate::frontier::store::OnPage;
use crate::frontier::{Class, Entry, Found, Link, Outcome, Time};
use crate::policy::{Role, SeedHosts};
use crate::stats::{Counter, Counts, Via};
use crate::{Error, FilterKind, Seed, Settings};

pub(super) const SEEDS_PER_FRAME: usize = 4096;

impl Local {
    /// Only new seeds are counted, so that giving the same seeds again changes nothing.
    pub fn admit_seeds(&mut self, seeds: &[Seed], settings: &Settings, seed_hosts: &mut SeedHosts) -> Result<()> {
        for seeds in seeds.chunks(SEEDS_PER_FRAME) {
            let (mut admitted, mut known, mut counts) = (Vec::new(), Vec::new(), Counts::default());
            for url in seeds.iter().map(Seed::as_str) {
                let widens_scope = seed_hosts.add(url);
                let (fingerprint, provisional) = match seed_marks(url, &self.keys, settings) {
                    (key, Some(mark)) if !self.seen.contains(key)? => (mark, Some(Via::Seed)),
                    (key, _) => (key, None),
                };
                if self.seen.insert(fingerprint, &mut counts)? {
                    let class = Class { role: Role::Seed, provisional };
                    admitted.push(Admitted { url, fingerprint, depth: 0, class, chain: Vec::new() });
                } else if widens_scope {
                    known.push(url);
                }
            }
            if !admitted.is_empty() || !known.is_empty() {
                self.check_capacity(admitted.len())?;
                counts.admit(Via::Seed, admitted.len());
                self.record(&Frame { admitted, ..Frame::new("", Time::now(), Event::Seeds { known }, counts) })?;
                self.write()?;
            }
        }
        Ok(())
    }

    /// Every run reads robots.txt again, so here too only what is new is counted.
    pub(super) fn record_sitemaps(&mut self, robots_url: &str, found: &Found, now: Time) -> Result<()> {
        let mut counts = Counts::default();
        let admitted = self.sift(found, &mut counts)?;
        if admitted.is_empty() {
            return Ok(());
        }
        counts.add(Counter::Duplicate(found.via), -counts.get(Counter::Duplicate(found.via)));
        self.record(&Frame { admitted, ..Frame::new(robots_url, now, Event::Sitemaps, counts) })
    }

    pub(super) fn record_portion(&mut self, page: &Entry, links: &Found, now: Time) -> Result<usize> {
        let mut counts = Counts::default();
        let admitted = self.mark(links, &mut counts)?;
        let new = admitted.len();
        if new > 0 {
            counts.add_all(&[(Counter::OtherMarks, new as i64), (Counter::Pending, new as i64)].into());
            let event = Event::Links { source: page.ticket.source };
            self.record(&Frame { admitted, ..Frame::new(&page.url, now, event, counts) })?;
        }
        Ok(new)
    }

    /// A full filter stops the crawl before the frame is written. What the filter has marked since the last
    /// frame is then never stored.
    pub(super) fn check_capacity(&mut self, new_marks: usize) -> Result<()> {
        let Spec { capacity, kind, .. } = self.ledger.spec;
        if kind == FilterKind::Fixed && new_marks > 0 && self.ledger.counters.admitted() + new_marks as u64 > capacity {
            return self.write().and(Err(Error::FilterFull { capacity }));
        }
        Ok(())
    }

    /// Tests and marks each link, and returns the new ones. What the exact set did is added to `counts`.
    fn mark<'a>(&mut self, found: &'a Found, counts: &mut Counts) -> Result<Vec<Admitted<'a>>> {
        let mut admitted = Vec::new();
        for link @ &Link { fingerprint, depth, .. } in &found.links {
            let repeats = found.repeats(link);
            if self.repeats.count_known(fingerprint, repeats, || found.url(link)) {
                continue;
            }
            let (url, is_new) = (found.url(link), self.seen.insert(fingerprint, counts)?);
            self.repeats.count_first(fingerprint, repeats.saturating_sub(is_new.into()), url);
            if is_new {
                admitted.push(Admitted { url, fingerprint, depth, class: found.class(link), chain: Vec::new() });
            }
        }
        self.check_capacity(admitted.len())?;
        Ok(admitted)
    }

    /// As [`Self::mark`], and counts each link as new or as a duplicate.
    fn sift<'a>(&mut self, found: &'a Found, counts: &mut Counts) -> Result<Vec<Admitted<'a>>> {
        let admitted = self.mark(found, counts)?;
        found.count_as_duplicates(counts);
        counts.add(Counter::Duplicate(found.via), -(admitted.len() as i64));
        counts.admit(found.via, admitted.len());
        Ok(admitted)
    }

    /// A redirect's target carries its chain along, and passes the filter by if it is in that chain.
    fn follow<'a>(&mut self, source: &Entry, found: &'a Found, counts: &mut Counts) -> Result<Vec<Admitted<'a>>> {
        let chain = source.next_chain(&self.keys);
        Ok(match found.links.first().filter(|link| chain.contains(&link.fingerprint)) {
            Some(link) => {
                counts.add(Counter::Returned, 1);
                counts.add(Counter::Pending, 1);
                vec![Admitted {
                    url: found.url(link),
                    fingerprint: link.fingerprint,
                    depth: link.depth,
                    class: found.class(link),
                    chain,
                }]
            }
            None => self
                .sift(found, counts)?
                .into_iter()
                .map(|target| Admitted { chain: chain.clone(), ..target })
                .collect(),
        })
    }

    pub(super) fn record_page(&mut self, entry: Entry, mut outcome: Outcome, now: Time, on_page: OnPage) -> Result<()> {
        let (mut counts, via) = (std::mem::take(&mut outcome.found.counts), outcome.found.via);
        let found = std::mem::replace(&mut outcome.found, Found::new(via));
        let admitted = if via == Via::Redirect {
            self.follow(&entry, &found, &mut counts)
        } else {
            self.sift(&found, &mut counts)
        }?;
        let is_copy = outcome.short_content().is_some_and(|hash| self.contents.contains(hash));
        outcome.conclude(entry.ticket.class.role, admitted.len(), is_copy, &mut counts);
        let written = Written::new(outcome, &mut self.volumes, on_page)?;
        self.record(&Frame { admitted, ..Frame::new(&entry.url, now, written.event(entry.ticket), counts) })?;
        self.pages.push(&written.line)
    }
}
