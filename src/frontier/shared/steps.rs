//! From finished pages to acknowledgements: first their links are admitted, then they are recorded.

use super::Shared;
use super::admit::{Admission, Candidate, Kind, URLS_PER_TRIP};
use super::entry::Queued;
use super::exchange::Round;
use super::requeue::list_for;
use super::wire::{Ended, Listing};
use crate::Seed;
use crate::error::Result;
use crate::frontier::store::OnPage;
use crate::frontier::{Entry, Found, HostFacts, HostId, Outcome, Time};
use crate::normalize::{Fingerprint, Parts};
use crate::policy::Role;
use crate::remote::json;
use crate::stats::{Counter, Counts, Via};

pub(super) struct Finished {
    pub host: HostId,
    pub queued: Queued,
    pub outcome: Outcome,
}

impl Shared {
    /// Tells for each of `urls` whether it was new. The lease is renewed between round trips.
    fn admit(&mut self, urls: &[Candidate]) -> Result<Vec<bool>> {
        let mut is_new = Vec::new();
        for urls in urls.chunks(URLS_PER_TRIP) {
            if !is_new.is_empty() {
                self.exchange(Round::Renew)?;
            }
            let admission = Admission::new(&self.job, self.seeds, urls);
            let answers = admission.send(&mut self.job.connection)?;
            for it in urls.iter().zip(&answers).filter_map(|(it, is_new)| is_new.then_some(it)) {
                let host = Parts::of(it.url).host;
                match self.hosts.touch(host) {
                    Some(hold) if it.is_hop() => hold.has_more_loose = true,
                    Some(hold) => hold.has_more = true,
                    None => self.partitions[self.job.partition_of(host)].is_stale = true,
                }
                self.hosts.count_admitted(host);
                self.board.parameters.add(it.url);
                self.is_drained = false;
            }
            is_new.extend(answers);
            self.admissions.push(admission);
        }
        Ok(is_new)
    }

    pub(super) fn admit_seeds(&mut self, seeds: &[Seed]) -> Result<()> {
        for seeds in seeds.chunks(URLS_PER_TRIP) {
            let candidate = |url| Candidate {
                url,
                key: self.settings.keys.fingerprint(url),
                referrer: "",
                depth: 0,
                role: Role::Seed,
                chain: &[],
                kind: Kind::OnlyIfNew(Via::Seed),
            };
            self.admit(&seeds.iter().map(Seed::as_str).map(candidate).collect::<Vec<_>>())?;
            self.exchange(Round::Poll)?;
            self.keep_lease()?;
        }
        Ok(())
    }

    pub(super) fn admit_found(&mut self, referrer: &str, found: &Found) -> Result<()> {
        let candidates = found.links.iter().map(|link| Candidate {
            url: found.url(link),
            key: link.fingerprint,
            referrer,
            depth: link.depth,
            role: link.role,
            chain: &[],
            kind: Kind::OnlyIfNew(found.via),
        });
        self.admit(&candidates.collect::<Vec<_>>()).map(drop)
    }

    /// Admits the links of `pages`, and tells how many of each page's were new.
    fn admit_links(&mut self, pages: &[Finished], counts: &mut [Counts]) -> Result<Vec<usize>> {
        let chain = |Finished { queued: Queued { entry, .. }, outcome, .. }: &Finished| match outcome.found.via {
            Via::Redirect => [&entry.ticket.chain[..], &[self.settings.keys.fingerprint(&entry.url)]].concat(),
            _ => Vec::new(),
        };
        let chains: Vec<Vec<Fingerprint>> = pages.iter().map(chain).collect();
        if std::mem::replace(&mut self.returns, self.job.connection.returns) < self.returns {
            self.repeats.forget();
        }
        let (mut candidates, mut sources) = (Vec::new(), Vec::new());
        for (page, (Finished { queued, outcome: Outcome { found, .. }, .. }, chain)) in
            pages.iter().zip(&chains).enumerate()
        {
            for link in &found.links {
                let kind = if chain.contains(&link.fingerprint) { Kind::Return } else { Kind::OnPage(found.via) };
                let repeats = found.count_rewrites(link, &mut counts[page]);
                if kind != Kind::Return {
                    counts[page].add(Counter::Duplicate(found.via), link.occurrences.into());
                }
                if kind == Kind::Return || !self.repeats.count_known(link.fingerprint, repeats, || found.url(link)) {
                    let (url, key, referrer) = (found.url(link), link.fingerprint, &queued.entry.url[..]);
                    candidates.push(Candidate { url, key, referrer, depth: link.depth, role: link.role, chain, kind });
                    sources.push((page, repeats));
                }
            }
        }
        let mut admitted = vec![0; pages.len()];
        for ((it, is_new), (page, repeats)) in candidates.iter().zip(self.admit(&candidates)?).zip(sources) {
            admitted[page] += usize::from(is_new);
            let repeats = repeats.saturating_sub(is_new.into());
            if !self.repeats.count_known(it.key, repeats, || it.url) {
                self.repeats.count_first(it.key, repeats, it.url);
            }
        }
        Ok(admitted)
    }

    /// Takes the finished pages as far as their acknowledgements, which the next turn sends.
    pub(super) fn settle(&mut self, on_page: OnPage) -> Result<()> {
        let mut pages = std::mem::take(&mut self.finished);
        if pages.is_empty() {
            return Ok(());
        }
        let mut counts: Vec<_> = pages.iter_mut().map(|page| std::mem::take(&mut page.outcome.found.counts)).collect();
        let admitted = self.admit_links(&pages, &mut counts)?;
        if !self.fence.is_open() {
            return Ok(());
        }
        for ((Finished { host, queued, outcome }, mut counts), admitted) in pages.into_iter().zip(counts).zip(admitted)
        {
            let new_links = if outcome.found.via == Via::Link { admitted as u64 } else { 0 };
            if let Some(line) = self.records.add(&queued.entry, outcome, admitted, &mut counts, on_page)? {
                self.board.note_page(line, counts.is_of_dead_page());
            }
            self.acknowledge(host, queued, &counts, new_links);
        }
        self.records.sync()
    }

    /// The host of `entry` and its whole entry, if its lease stands. The lease ends.
    pub(super) fn end_lease(&mut self, entry: &Entry) -> Option<(HostId, Queued)> {
        let host = self.hosts.id(Parts::of(&entry.url).host);
        Some((host, self.hosts.hold(host)?.out.remove(&entry.ticket.id)?))
    }

    pub(super) fn count(&mut self, host: HostId, counts: &Counts) {
        let partition = &mut self.partitions[self.job.partition_of(self.hosts.name(host))];
        counts.iter().for_each(|(counter, change)| partition.counts.add(counter, change));
        self.has_acknowledgements = true;
    }

    pub(super) fn acknowledge(&mut self, host: HostId, mut queued: Queued, counts: &Counts, new_links: u64) {
        self.count(host, counts);
        let (mut facts, name) = (HostFacts::default(), format!("{} {}", queued.entry.ticket.id, self.hosts.name(host)));
        facts.count(counts);
        let pending = &mut self.hosts.lines[host].facts.pending;
        *pending = pending.saturating_sub(1);
        let change = self.hosts.changes.entry(host).or_default();
        change.done.push(queued.entry.ticket.id);
        (change.finished, change.dead) = (change.finished + facts.finished, change.dead + facts.dead);
        change.checked += facts.checked;
        change.duplicate += facts.duplicate.saturating_sub(new_links);
        if let Some(list) = list_for(queued.entry.ticket.role, counts) {
            (queued.entry.ticket.tries, queued.entry.ticket.not_before) = (0, Time::ZERO);
            let counts =
                counts.iter().filter(|&(counter, _)| counter.is_outcome() || counter == Counter::Pending).collect();
            change.ended.push(Listing { list, name, item: json(&Ended { entry: queued.encode(), counts }) });
        }
    }
}
