//! Reading a job, which may be running.
//!
//! Redis has the pending URLs, and those that have ended without a good page. The other pages are in the workers'
//! folders, of which a view can have one.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use redis::cmd;

use super::catalog::JobTable;
use super::entry::referrer_of;
use super::job::{self, Job, JobAddress};
use super::job_stats::{self, FOUND_BEFORE, History, LAST_RUN, OUTAGES, StoredOutage};
use super::lists::Listed;
use super::worker_journal::Membership;
use crate::Error;
use crate::error::Result;
use crate::filter::bitmaps::Load;
use crate::frontier::catalog::CatalogReader;
use crate::frontier::entry::{Entry, Refusal, Ticket, queue_name};
use crate::frontier::facts::QueueFacts;
use crate::frontier::journal::frame::Event;
use crate::frontier::run_rules::RunRules;
use crate::frontier::time::Time;
use crate::frontier::view::{
    Admission, DeadUrl, Evidence, FilterRate, Highlights, JournalView, ListedUrl, Outage, Turn, UrlState, Urls, View,
    VisitResult,
};
use crate::frontier::waiting::{Ending, List};
use crate::normalize::{Fingerprint, KeyRules};
use crate::policy::{Role, SeedHosts};
use crate::stats::{Counter, Counters, RefreshStats, Stats, Timeline, ratio};

/// How many URLs of each list are read for some dead ones.
const SOME_DEAD: usize = 5000;

pub(crate) struct JobView {
    job: Job,
    load: Load,
    counters: Counters,
    worker_folder: std::path::PathBuf,
    /// It is read when it is first needed.
    worker_journal: Option<JournalView>,
}

fn admission(Entry { url, ticket }: &Entry, state: UrlState) -> Admission {
    let referrers = Some(referrer_of(ticket)).filter(|url| !url.is_empty()).map(String::from).into_iter().collect();
    Admission {
        url: url.clone(),
        depth: ticket.depth,
        is_provisional: ticket.class.provisional.is_some(),
        state,
        referrers,
        metadata: ticket.metadata.clone(),
        known: ticket.known.as_deref().cloned(),
        earlier_records: Vec::new(),
    }
}

/// Tells the admission of a known `page` what Redis has of it, or adds one.
fn add_known(all: &mut Vec<Admission>, page: &Entry) {
    let from_redis = admission(page, UrlState::CompletedElsewhere { problem: String::new() });
    match all.iter_mut().rfind(|earlier| earlier.url == page.url) {
        Some(earlier) => earlier.known = from_redis.known,
        None => all.push(from_redis),
    }
}

fn listed(entry: &Entry) -> ListedUrl<'_> {
    ListedUrl { url: &entry.url, depth: entry.ticket.depth, referrer: referrer_of(&entry.ticket) }
}

fn as_dead(Listed { url: ended, problem, .. }: &Listed) -> Option<DeadUrl<'_>> {
    if !ended.outcome.is_of_dead_page() {
        return None;
    }
    let evidence = Evidence::Summary { problem, referrer: referrer_of(&ended.entry.ticket) };
    Some(DeadUrl { url: &ended.entry.url, counts: &ended.outcome, evidence })
}

impl JobView {
    pub fn open(address: &JobAddress, worker_folder: &Path) -> Result<Self> {
        let mut job = Job::open(address)?;
        job.check_partitions()?;
        let partitions = job.partitions()?;
        Ok(Self {
            job,
            load: Load::of(&partitions),
            counters: job::counters(&partitions),
            worker_folder: worker_folder.to_owned(),
            worker_journal: None,
        })
    }

    /// Visits the pending URLs of those hosts in `partition` that are wanted.
    fn visit_pending<E: From<Error>>(
        &mut self,
        partition: usize,
        is_wanted: impl Fn(&str) -> bool,
        mut visit: impl FnMut(Entry) -> Result<(), E>,
    ) -> Result<(), E> {
        let hosts = self.job.hosts_in(partition)?.into_iter();
        let names = hosts.filter(|(name, facts)| facts.pending > 0 && is_wanted(name)).map(|(name, _)| name).collect();
        self.job.visit_queued(partition, names, &mut visit)?;
        self.job.visit_calendar(partition, &mut visit)
    }

    fn visit_ended<E: From<Error>>(
        &mut self,
        partition: usize,
        mut visit: impl FnMut(Listed) -> Result<(), E>,
    ) -> Result<(), E> {
        for ending in Ending::ALL {
            let mut cursor = Some(0);
            while let Some(page) = self.job.read_list(partition, List::Ended(ending), &mut cursor)? {
                page.into_iter().try_for_each(&mut visit)?;
            }
        }
        Ok(())
    }

    /// Visits the pages in the worker's folder, each with its record. Their tickets have no referrers.
    fn visit_own_pages<E: From<Error>>(
        &mut self,
        mut visit: impl FnMut(Entry, &[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let Some(journal) = self.journal()? else { return Ok(()) };
        journal.scan(|raw| {
            let head = raw.head()?;
            match head.event {
                Event::Completed { ticket, record, .. } => visit(Entry { url: head.url.to_owned(), ticket }, record),
                _ => Ok(()),
            }
        })
    }
}

impl View for JobView {
    fn knows_every_url(&self) -> bool {
        false
    }

    fn is_running(&mut self) -> Result<bool> {
        self.job.is_running()
    }

    fn keys(&self) -> &KeyRules {
        &self.job.about.rules.keys.current
    }

    fn counters(&self) -> &Counters {
        &self.counters
    }

    fn stats(&mut self) -> Result<Stats> {
        job_stats::read_stats(&mut self.job)
    }

    fn last_run(&mut self) -> Result<RunRules> {
        let mut rules: RunRules = self.job.read_json(LAST_RUN)?.unwrap_or_default();
        rules.intake.scope = self.job.about.rules.scope;
        Ok(rules)
    }

    fn found_by_last_run(&mut self) -> Result<RefreshStats> {
        Ok(RefreshStats::new(&self.counters).since(&self.job.read_json(FOUND_BEFORE)?.unwrap_or_default()))
    }

    fn seeds(&mut self) -> Result<SeedHosts> {
        Ok(self.job.seeds()?.0)
    }

    fn queues(&mut self) -> Result<Vec<(Box<str>, QueueFacts)>> {
        let mut all = Vec::new();
        for partition in 0..self.job.about.shards {
            let hosts = self.job.hosts_in(partition)?.into_iter();
            all.extend(hosts.filter(|(_, facts)| facts.admitted > 0).map(|(name, facts)| (name.into(), facts)));
        }
        Ok(all)
    }

    fn timeline(&mut self) -> Result<(Timeline, Time)> {
        let History { timeline, changed } = History::read(&mut self.job)?;
        Ok((timeline, Time::ZERO + Duration::from_millis(changed)))
    }

    fn filter_rate(&self, _: Duration, urls: u64) -> Option<FilterRate> {
        let rate = self.load.error_rate(ratio(urls, self.counters.admitted()));
        Some(FilterRate { rate, bound: self.job.about.spec.error_rate })
    }

    fn highlights(&mut self) -> Result<Vec<Highlights<Vec<u8>>>> {
        let summaries = job_stats::read_summaries(&mut self.job)?;
        summaries.iter().map(|summary| summary.highlights.try_map(|record| Ok(record.clone().into_bytes()))).collect()
    }

    fn filter_claims(&mut self, url: &str, key: Fingerprint) -> Result<bool> {
        self.job.filter_claims(url, key)
    }

    fn admissions(&mut self, url: &str, key: Fingerprint) -> Result<Vec<Admission>> {
        let keys = self.keys().clone();
        let has_key = |entry: &Entry| keys.fingerprint(&entry.url) == key;
        let mut all = Vec::<Admission>::new();
        self.visit_own_pages(|entry, record| {
            match all.iter_mut().rfind(|earlier| earlier.url == entry.url && entry.ticket.known.is_some()) {
                Some(earlier) => earlier.complete(record),
                None if has_key(&entry) => all.push(admission(&entry, UrlState::Completed { record: record.to_vec() })),
                None => {}
            }
            Ok::<_, Error>(())
        })?;

        let partition = self.job.partition_of(queue_name(url));
        self.visit_ended(partition, |Listed { url: ended, problem, .. }| {
            if has_key(&ended.entry) {
                let state = if ended.outcome.get(Counter::Blocked) > 0 {
                    UrlState::Refused { why: Refusal::Blocked, rule: problem }
                } else if ended.outcome.get(Counter::SetAside) > 0 {
                    UrlState::Refused { why: Refusal::SetAside, rule: problem }
                } else {
                    UrlState::CompletedElsewhere { problem }
                };
                // The worker's record of a dead page tells more.
                if !matches!(state, UrlState::CompletedElsewhere { .. })
                    || all.iter().all(|known| known.url != ended.entry.url)
                {
                    all.push(admission(&ended.entry, state));
                }
            }
            Ok::<_, Error>(())
        })?;

        for group in self.job.groups_in(partition)? {
            let mut cursor = Some(0);
            while let Some(pages) = self.job.read_list(partition, List::Known(group), &mut cursor)? {
                pages
                    .iter()
                    .map(|page| &page.url.entry)
                    .filter(|page| has_key(page))
                    .for_each(|page| add_known(&mut all, page));
            }
        }

        let site = queue_name(url).trim_start_matches("www.");
        self.visit_pending(
            partition,
            |host| host.trim_start_matches("www.") == site,
            |entry| {
                if has_key(&entry) && entry.ticket.known.is_some() {
                    add_known(&mut all, &entry);
                } else if has_key(&entry) {
                    let Ticket { band, due, tries, .. } = entry.ticket;
                    all.push(admission(&entry, UrlState::Pending { band, due, tries }));
                }
                Ok::<_, Error>(())
            },
        )?;
        Ok(all)
    }

    fn last_outage(&mut self, origin: &str) -> Result<Option<Outage>> {
        let stored: Option<Vec<u8>> = self.job.connection.ask(cmd("HGET").arg(self.job.key(OUTAGES)).arg(origin))?;
        let Some(stored) = stored else { return Ok(None) };
        let StoredOutage { time, problem, .. } = self.job.connection.parse(&stored)?;
        Ok(Some(Outage { time, problem }))
    }

    fn unreachable_origins(&mut self) -> Result<HashMap<String, String>> {
        let key = self.job.key(OUTAGES);
        let mut origins = HashMap::default();
        let mut cursor = Some(0);
        while let Some(page) = self.job.connection.scan::<Vec<(String, Vec<u8>)>>("HSCAN", &key, &mut cursor)? {
            for (origin, stored) in page {
                let outage: StoredOutage = self.job.connection.parse(&stored)?;
                if self.job.facts_of(queue_name(&origin))?.finished <= outage.finished {
                    origins.insert(origin, outage.problem);
                }
            }
        }
        Ok(origins)
    }

    fn visit_urls(&mut self, urls: Urls, visit: &mut dyn FnMut(ListedUrl) -> VisitResult) -> VisitResult {
        // A page of this worker may also be on a list, or pending again.
        let mut listed_urls = HashSet::default();
        let mut list_once = |entry: &Entry| {
            let is_new = urls == Urls::Pending || listed_urls.insert(Fingerprint::of(entry.url.as_bytes()));
            if is_new { visit(listed(entry)) } else { Ok(()) }
        };
        for partition in 0..self.job.about.shards {
            if urls == Urls::Seen {
                self.visit_ended(partition, |it| list_once(&it.url.entry))?;
            }
            self.visit_pending(partition, |_| true, |entry| list_once(&entry))?;
        }
        if urls == Urls::Seen { self.visit_own_pages(|entry, _| list_once(&entry)) } else { Ok(()) }
    }

    fn visit_seeds(&mut self, visit: &mut dyn FnMut(&str) -> VisitResult) -> VisitResult {
        let mut seeds = BTreeSet::from_iter(self.job.seed_urls()?);
        let mut add = |entry: Entry| {
            if entry.ticket.class.role == Role::Seed && entry.ticket.chain.is_empty() {
                seeds.insert(entry.url);
            }
            Ok::<_, Error>(())
        };
        for partition in 0..self.job.about.shards {
            self.visit_ended(partition, |listed| add(listed.url.entry))?;
            self.visit_pending(partition, |_| true, &mut add)?;
        }
        self.visit_own_pages(|entry, _| add(entry))?;
        seeds.iter().try_for_each(|seed| visit(seed))
    }

    fn visit_turns(&mut self, visit: &mut dyn FnMut(&str, Role, Turn)) -> Result<()> {
        let mut tell = |entry: &Entry, turn: Turn| {
            visit(&entry.url, entry.ticket.class.role, turn);
            Ok::<_, Error>(())
        };
        self.visit_own_pages(
            |entry, record| if record.is_empty() { Ok(()) } else { tell(&entry, Turn::Recorded(record)) },
        )?;
        for partition in 0..self.job.about.shards {
            self.visit_ended(partition, |Listed { url: ended, problem, .. }| {
                let is_refused = ended.outcome.get(Counter::Blocked) + ended.outcome.get(Counter::SetAside) > 0;
                let listed = Turn::Listed { counts: &ended.outcome, problem: &problem };
                tell(&ended.entry, if is_refused { Turn::Refused { rule: &problem } } else { listed })
            })?;
            self.visit_pending(
                partition,
                |_| true,
                |entry| if entry.ticket.known.is_some() { Ok(()) } else { tell(&entry, Turn::Pending) },
            )?;
        }
        Ok(())
    }

    fn visit_dead(&mut self, visit: &mut dyn FnMut(DeadUrl) -> VisitResult) -> VisitResult {
        for partition in 0..self.job.about.shards {
            self.visit_ended(partition, |listed| as_dead(&listed).map_or(Ok(()), &mut *visit))?;
        }
        Ok(())
    }

    fn visit_some_dead(&mut self, visit: &mut dyn FnMut(DeadUrl)) -> Result<()> {
        for ending in [Ending::DeadSeed, Ending::Failed, Ending::Missing] {
            let mut visited = 0;
            for partition in 0..self.job.about.shards {
                let mut cursor = Some(0);
                while visited < SOME_DEAD
                    && let Some(page) = self.job.read_list(partition, List::Ended(ending), &mut cursor)?
                {
                    visited += page.len();
                    page.iter().filter_map(as_dead).for_each(&mut *visit);
                }
            }
        }
        Ok(())
    }

    fn catalog(&mut self) -> Result<Option<CatalogReader<'_>>> {
        if !self.counters.is_of_catalog() {
            return Ok(None);
        }
        let rules = self.keys().clone();
        CatalogReader::new(Box::new(JobTable(&mut self.job)), rules).map(Some)
    }

    fn journal(&mut self) -> Result<Option<&JournalView>> {
        let is_member = |member: Membership| member.id == self.job.about.id;
        if self.worker_journal.is_none() && Membership::read(&self.worker_folder).ok().flatten().is_some_and(is_member)
        {
            self.worker_journal = Some(JournalView::of_worker(&self.worker_folder)?);
        }
        Ok(self.worker_journal.as_ref())
    }
}
