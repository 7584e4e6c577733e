//! From finished pages to acknowledgements: first their links are admitted, then they are recorded.

use super::Shared;
use super::admit::{Admission, Candidate, Kind, URLS_PER_TRIP};
use super::entry::Queued;
use super::exchange::Round;
use super::requeue::list_for;
use super::wire::{Ended, Listing};
use crate::Seed;
use crate::error::Result;
use crate::frontier::spellings::{duplicate_counts, seed_marks};
use crate::frontier::store::OnPage;
use crate::frontier::{Class, Entry, Found, HostFacts, HostId, Link, Outcome, Time};
use crate::normalize::{Fingerprint, Parts};
use crate::policy::Role;
use crate::remote::json;
use crate::stats::{Counter, Counts, Via};

pub(super) struct Finished {
    pub host: HostId,
    pub queued: Queued,
    pub outcome: Outcome,
}

/// A provisional URL that robots.txt allows.
pub(super) struct Confirming {
    pub host: HostId,
    pub queued: Queued,
    pub key: Fingerprint,
}

fn candidate<'a>(
    found: &'a Found,
    link: &Link,
    referrer: &'a str,
    chain: &'a [Fingerprint],
    kind: Kind,
) -> Candidate<'a> {
    Candidate {
        url: found.url(link),
        key: link.fingerprint,
        referrer,
        depth: link.depth,
        class: found.class(link),
        chain,
        kind,
    }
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
                    Some(hold) if it.goes_first() => hold.has_more_loose = true,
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
            let candidate = |url| {
                let (key, provisional_mark) = seed_marks(url, &self.settings.keys, &self.settings);
                Candidate {
                    url,
                    key: provisional_mark.unwrap_or(key),
                    referrer: "",
                    depth: 0,
                    class: Class { role: Role::Seed, provisional: provisional_mark.map(|_| Via::Seed) },
                    chain: &[],
                    kind: Kind::OnlyIfNew(Via::Seed),
                }
            };
            self.admit(&seeds.iter().map(Seed::as_str).map(candidate).collect::<Vec<_>>())?;
            self.exchange(Round::Poll)?;
            self.keep_lease()?;
        }
        Ok(())
    }

    pub(super) fn admit_found(&mut self, referrer: &str, found: &Found) -> Result<()> {
        let candidates =
            found.links.iter().map(|link| candidate(found, link, referrer, &[], Kind::OnlyIfNew(found.via)));
        self.admit(&candidates.collect::<Vec<_>>()).map(drop)
    }

    /// As [`Self::admit`], for links that each have their number of repeats. Hot ones never reach Redis.
    fn admit_unless_hot(&mut self, links: Vec<(Candidate, u32)>) -> Result<Vec<bool>> {
        if std::mem::replace(&mut self.returns, self.job.connection.returns) < self.returns {
            self.repeats.forget();
        }
        let mut answers = vec![false; links.len()];
        let (mut candidates, mut sources) = (Vec::new(), Vec::new());
        for (place, (it, repeats)) in links.into_iter().enumerate() {
            if it.kind == Kind::Return || !self.repeats.count_known(it.key, repeats, || it.url) {
                candidates.push(it);
                sources.push((place, repeats));
            }
        }
        for ((it, is_new), (place, repeats)) in candidates.iter().zip(self.admit(&candidates)?).zip(sources) {
            answers[place] = is_new;
            let repeats = repeats.saturating_sub(is_new.into());
            if !self.repeats.count_known(it.key, repeats, || it.url) {
                self.repeats.count_first(it.key, repeats, it.url);
            }
        }
        Ok(answers)
    }

    pub(super) fn admit_early(&mut self, page: &Entry, found: &Found) -> Result<usize> {
        let with_repeats = |link| (candidate(found, link, &page.url, &[], Kind::InPortion), found.repeats(link));
        let answers = self.admit_unless_hot(found.links.iter().map(with_repeats).collect())?;
        Ok(answers.into_iter().filter(|&is_new| is_new).count())
    }

    /// Admits the links of `pages`, and tells how many of each page's were new.
    fn admit_links(&mut self, pages: &[Finished], counts: &mut [Counts]) -> Result<Vec<usize>> {
        let chain = |page: &Finished| match page.outcome.found.via {
            Via::Redirect => page.queued.entry.next_chain(&self.settings.keys),
            _ => Vec::new(),
        };
        let chains: Vec<Vec<Fingerprint>> = pages.iter().map(chain).collect();
        let mut links = Vec::new();
        for ((page, chain), counts) in pages.iter().zip(&chains).zip(counts) {
            let found = &page.outcome.found;
            // A redirect has one link.
            let is_return = found.links.first().is_some_and(|link| chain.contains(&link.fingerprint));
            let kind = if is_return { Kind::Return } else { Kind::OnPage(found.via) };
            if !is_return {
                found.count_as_duplicates(counts);
            }
            let referrer = &page.queued.entry.url;
            links.extend(
                found.links.iter().map(|link| (candidate(found, link, referrer, chain, kind), found.repeats(link))),
            );
        }
        let mut answers = self.admit_unless_hot(links)?.into_iter();
        let count_new =
            |page: &Finished| answers.by_ref().take(page.outcome.found.links.len()).filter(|&is_new| is_new).count();
        Ok(pages.iter().map(count_new).collect())
    }

    /// Admits provisional URLs again under their keys, and then acknowledges their old entries.
    pub(super) fn settle_confirming(&mut self) -> Result<()> {
        let confirming = std::mem::take(&mut self.confirming);
        let via = |it: &Confirming| it.queued.entry.ticket.class.provisional.unwrap_or(Via::Link);
        let candidates = confirming.iter().map(|it| Candidate {
            url: &it.queued.entry.url,
            key: it.key,
            referrer: &it.queued.referrer,
            depth: it.queued.entry.ticket.depth,
            class: it.queued.entry.ticket.class.role.into(),
            chain: &it.queued.entry.ticket.chain,
            kind: Kind::Confirmed(via(it)),
        });
        self.admit(&candidates.collect::<Vec<_>>())?;
        if self.fence.is_open() {
            for it in confirming {
                let counts = duplicate_counts(via(&it));
                self.acknowledge(it.host, it.queued, &counts, 0);
            }
        }
        Ok(())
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
        if let Some(list) = list_for(queued.entry.ticket.class.role, counts) {
            (queued.entry.ticket.tries, queued.entry.ticket.not_before) = (0, Time::ZERO);
            let counts =
                counts.iter().filter(|&(counter, _)| counter.is_outcome() || counter == Counter::Pending).collect();
            change.ended.push(Listing { list, name, item: json(&Ended { entry: queued.encode(), counts }) });
        }
    }
}
