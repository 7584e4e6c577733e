//! Turning what happened into frames. This is where URLs meet the seen filter.

use super::Local;
use super::frame::{Admitted, Event, Frame};
use crate::error::Result;
use crate::filter::Spec;
use crate::frontier::{Entry, Found, HostId, Link, Outcome, Refusal, Time};
use crate::output::Page;
use crate::output::volumes::Series;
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
                self.commit()?;
            }
        }
        Ok(())
    }

    /// Every run reads robots.txt again, so here too only what is new is counted.
    pub fn admit_sitemaps(&mut self, robots_url: &str, found: &Found, now: Time) -> Result<()> {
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
            return self.commit().and(Err(Error::FilterFull { capacity }));
        }
        counts.admit(via, urls);
        Ok(())
    }

    fn sift<'a>(&mut self, found: &'a Found, counts: &mut Counts) -> Result<Vec<Admitted<'a>>> {
        let (mut admitted, mut checked) = (Vec::new(), 0);
        for link @ &Link { fingerprint, depth, role, occurrences, rewrites, .. } in &found.links {
            checked += i64::from(occurrences);
            // Only links count as repeats, since robots.txt names its sitemaps again in every run.
            let repeats = if found.via == Via::Link { occurrences } else { 0 };
            rewrites.iter().for_each(|rule| counts.add(Counter::Rewritten(rule), repeats.into()));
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

    pub fn finish(
        &mut self,
        entry: Entry,
        outcome: Outcome,
        now: Time,
        on_page: &mut dyn FnMut(&Page, &[u8]),
    ) -> Result<()> {
        let Outcome { mut page, body, content, mut found, warc, graph, .. } = outcome;
        let mut counts = std::mem::take(&mut found.counts);
        let is_redirect = found.via == Via::Redirect;
        let admitted =
            if is_redirect { self.follow(&entry, &found, &mut counts) } else { self.sift(&found, &mut counts) }?;
        page.new_links = if is_redirect { 0 } else { admitted.len() as u64 };
        let content = content.map(|hash| hash.bits() as u64);
        let reaches_seed = entry.ticket.role == Role::Seed && !page.is_dead() && (!is_redirect || admitted.is_empty());
        counts.add(Counter::Pending, -1);
        counts.add(Counter::SeedsReached, reaches_seed.into());
        counts.add(Counter::DuplicateBodies, content.is_some_and(|hash| self.contents.contains(hash)).into());
        page.count(&mut counts);

        let mut extents = [None; 2];
        for ((extent, volumes), records) in extents.iter_mut().zip(&mut self.volumes).zip([warc, graph]) {
            *extent = records.map(|records| volumes.append(&records)).transpose()?;
        }
        (page.warc_file, page.warc_offset) =
            extents[0].map(|extent| (Series::Warc.file_name(extent.start), extent.start.offset)).unzip();
        on_page(&page, &body);
        let line = page.line();
        let event = Event::Page { ticket: entry.ticket, line: &line, content, extents };
        self.record(&Frame { admitted, ..Frame::new(&entry.url, now, event, counts) })?;
        self.pages.push(&line)
    }

    pub fn retry(&mut self, Entry { url, ticket }: Entry, not_before: Time, now: Time) -> Result<()> {
        self.record(&Frame::new(&url, now, Event::Retry { ticket, not_before }, [(Counter::Retries, 1)].into()))
    }

    pub fn refuse(&mut self, Entry { url, ticket }: Entry, why: Refusal, rule: &str, now: Time) -> Result<()> {
        let counter = if why == Refusal::Robots { Counter::Blocked } else { Counter::SetAside };
        self.record(&Frame::new(
            &url,
            now,
            Event::Refused { ticket, why, rule },
            [(counter, 1), (Counter::Pending, -1)].into(),
        ))
    }

    pub fn pause(&mut self, host: HostId, until: Time, now: Time) -> Result<()> {
        let name = self.name(host).to_owned();
        self.record(&Frame::new(&name, now, Event::Pause { until }, Counts::default()))
    }
}
