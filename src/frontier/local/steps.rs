//! Turning what happened into frames. This is where URLs meet the seen filter.

use super::Local;
use super::frame::{Admitted, Event, Frame};
use super::outputs::Written;
use crate::error::Result;
use crate::filter::Spec;
use crate::frontier::store::OnPage;
use crate::frontier::{Entry, Found, Link, Outcome, Time};
use crate::policy::{Role, SeedHosts};
use crate::stats::{Counter, Counts, Via};
use crate::{Error, FilterKind, Seed};

const SEEDS_PER_FRAME: usize = 4096;

impl Local {
    /// Only new seeds are counted, so that giving the same seeds again changes nothing.
    pub fn admit_seeds(&mut self, seeds: &[Seed], seed_hosts: &mut SeedHosts) -> Result<()> {
        for seeds in seeds.chunks(SEEDS_PER_FRAME) {
            let (mut admitted, mut known, mut counts) = (Vec::new(), Vec::new(), Counts::default());
            for url in seeds.iter().map(Seed::as_str) {
                let (widens_scope, fingerprint) = (seed_hosts.add(url), self.keys.fingerprint(url));
                if self.seen.insert(fingerprint, &mut counts)? {
                    admitted.push(Admitted { url, fingerprint, depth: 0, role: Role::Seed, chain: Vec::new() });
                } else if widens_scope {
                    known.push(url);
                }
            }
            if !admitted.is_empty() || !known.is_empty() {
                self.count_new(Via::Seed, admitted.len(), &mut counts)?;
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

    /// A full filter stops the crawl before the frame is written. What the filter has marked since the last
    /// frame is then never stored.
    fn count_new(&mut self, via: Via, urls: usize, counts: &mut Counts) -> Result<()> {
        let Spec { capacity, kind, .. } = self.ledger.spec;
        if kind == FilterKind::Fixed && urls > 0 && self.ledger.counters.admitted() + urls as u64 > capacity {
            return self.write().and(Err(Error::FilterFull { capacity }));
        }
        counts.admit(via, urls);
        Ok(())
    }

    fn sift<'a>(&mut self, found: &'a Found, counts: &mut Counts) -> Result<Vec<Admitted<'a>>> {
        let (mut admitted, mut checked) = (Vec::new(), 0);
        for link @ &Link { fingerprint, depth, role, occurrences, .. } in &found.links {
            checked += i64::from(occurrences);
            let repeats = found.count_rewrites(link, counts);
            if self.repeats.count_known(fingerprint, repeats, || found.url(link)) {
                continue;
            }
            let is_new = self.seen.insert(fingerprint, counts)?;
            self.repeats.count_first(fingerprint, repeats.saturating_sub(is_new.into()), found.url(link));
            if is_new {
                admitted.push(Admitted { url: found.url(link), fingerprint, depth, role, chain: Vec::new() });
            }
        }
        counts.add(Counter::Duplicate(found.via), checked - admitted.len() as i64);
        self.count_new(found.via, admitted.len(), counts).map(|()| admitted)
    }

    /// A redirect's target carries its chain along, and passes the filter by if it is in that chain.
    fn follow<'a>(&mut self, source: &Entry, found: &'a Found, counts: &mut Counts) -> Result<Vec<Admitted<'a>>> {
        let chain = [&source.ticket.chain[..], &[self.keys.fingerprint(&source.url)]].concat();
        Ok(match found.links.first().filter(|link| chain.contains(&link.fingerprint)) {
            Some(link) => {
                counts.add(Counter::Returned, 1);
                counts.add(Counter::Pending, 1);
                vec![Admitted {
                    url: found.url(link),
                    fingerprint: link.fingerprint,
                    depth: link.depth,
                    role: link.role,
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
        outcome.conclude(entry.ticket.role, admitted.len(), is_copy, &mut counts);
        let written = Written::new(outcome, &mut self.volumes, on_page)?;
        self.record(&Frame { admitted, ..Frame::new(&entry.url, now, written.event(entry.ticket), counts) })?;
        self.pages.push(&written.line)
    }
}
