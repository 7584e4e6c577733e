//! Crashes at every step of a seeded crawl, checked against a plain model.
//!
//! After each step the folder is copied as a crash would leave it. A kill keeps what was written. A
//! power cut keeps what was synced, and a random part of the rest. Each copy must open as the model
//! stood after some step that is no earlier than what was promised, and now and then the crawl goes
//! on from the copy. At each of them, every key in the filter has been got or is still owed.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use fastrand::Rng;

use super::folder::{CHUNKS, JOURNAL};
use super::*;
use crate::Stats;
use crate::frontier::store::Store;
use crate::frontier::{Entry, Found, Next, Outcome, Refusal};
use crate::normalize::Fingerprint;
use crate::output::{PAGES_FILE, Page};
use crate::policy::{Role, SeedHosts, Selection};
use crate::stats::{Counter, Via};
use crate::{Dedup, FilterKind, Settings};

const URLS: u64 = 90;
const SPELLING: &str = "?utm_source=x";
const SEED: &str = "http://h0.test/0";

/// The crawl as sets and lists.
#[derive(Clone, Default)]
struct Model {
    /// Keys, and provisional spellings, which end in [`SPELLING`].
    seen: BTreeSet<String>,
    /// The keys that robots.txt forbids as they are.
    refused: BTreeSet<String>,
    /// The pending spellings that have not marked their key.
    provisional: BTreeSet<String>,
    /// With its referrer and its failed tries.
    pending: BTreeMap<String, (Option<String>, u32)>,
    records: Vec<String>,
    duplicates: u64,
    warc: Vec<u8>,
}

struct Run {
    rng: Rng,
    settings: Settings,
    local: Local,
    leases: Vec<Entry>,
    model: Model,
    /// The model as it stood at each end of the journal.
    history: BTreeMap<u64, Model>,
}

fn key_of(url: &str) -> &str {
    url.trim_end_matches(SPELLING)
}

fn open(state: &Path, like: &Settings) -> (Settings, Local) {
    let settings = Settings { state: state.to_owned(), ..like.clone() };
    let local = Local::open(&settings, &Selection::new(&settings).unwrap(), &mut SeedHosts::new(settings.scope), true);
    (settings, local.unwrap())
}

/// Copies `from` as a crash leaves it, and returns how much of the journal had to survive.
fn crash(from: &Path, to: &Path, power_cut: bool, rng: &mut Rng) -> u64 {
    fs::create_dir_all(to).unwrap();
    let mut promised = 0;
    for path in fs::read_dir(from).unwrap().map(|entry| entry.unwrap().path()).collect::<BTreeSet<_>>() {
        let copy = to.join(path.file_name().unwrap());
        if path.is_dir() {
            promised += crash(&path, &copy, power_cut, rng);
            continue;
        }
        let mut bytes = fs::read(&path).unwrap();
        // sled holds back what it was not told to flush, so its files already lack that.
        let is_cut = power_cut && !path.to_string_lossy().contains(CHUNKS);
        let synced = disk::synced::lengths().get(&path).map_or(0, |&length| length as usize).min(bytes.len());
        let kept = if is_cut { synced } else { bytes.len() };
        bytes.truncate(if rng.bool() { kept } else { rng.usize(kept..=bytes.len()) });
        fs::write(&copy, &bytes).unwrap();
        disk::synced::lengths().insert(copy, kept.min(synced) as u64);
        promised += if path.ends_with(JOURNAL) { kept as u64 } else { 0 };
    }
    promised
}

impl Run {
    fn lease(&mut self) {
        let host = self.rng.usize(..self.local.hosts());
        if let Next::Entry(entry) = self.local.take(host, Time::now()).unwrap() {
            let found = (self.local.referrer(host, &entry.ticket).unwrap(), entry.ticket.tries);
            assert_eq!(self.model.pending.get(&entry.url), Some(&found), "{}", entry.url);
            assert!(self.leases.iter().all(|other| other.url != entry.url), "{} is leased twice", entry.url);
            self.leases.push(entry);
        }
    }

    /// Some links of `page`, and how many of them the model has seen.
    fn links(&mut self, page: &Entry, via: Via, count: usize) -> (Found, u64) {
        let (mut found, mut duplicates) = (Found::new(via), 0);
        for _ in 0..count {
            let number = self.rng.u64(..URLS);
            let is_provisional = self.rng.u8(..4) == 0;
            let url = format!("http://h{}.test/{number}{}", number % 3, if is_provisional { SPELLING } else { "" });
            if key_of(&url) == key_of(&page.url) {
                continue;
            }
            found.push(&url, &self.settings.keys, 1, Role::Page);
            if let Some(link) = found.links.last_mut().filter(|_| is_provisional) {
                link.fingerprint = Fingerprint::of(url.as_bytes());
                link.is_provisional = true;
            }
            if self.model.seen.insert(url.clone()) {
                self.model.provisional.extend(is_provisional.then(|| url.clone()));
                self.model.pending.insert(url, (Some(page.url.clone()), 0));
            } else {
                duplicates += 1;
            }
        }
        (found, duplicates)
    }

    fn confirm(&mut self, entry: Entry) {
        let via = entry.ticket.class.provisional.unwrap();
        self.model.provisional.remove(&entry.url);
        if !self.model.seen.insert(key_of(&entry.url).to_owned()) {
            self.model.pending.remove(&entry.url);
            self.model.duplicates += u64::from(via == Via::Link);
        }
        let key = self.settings.keys.fingerprint(&entry.url);
        self.local.confirm(entry, key, Time::now()).unwrap();
    }

    fn finish(&mut self, entry: Entry) {
        let mut outcome = Outcome::of(Page::new(entry.url.clone(), 0, None, 1));
        if self.rng.u8(..5) == 0 && entry.ticket.chain.is_empty() && entry.url != SEED {
            outcome.found = self.links(&entry, Via::Redirect, 1).0;
        } else {
            let (found, duplicates) = self.links(&entry, Via::Link, 8);
            outcome.found = found;
            self.model.duplicates += duplicates;
        }
        outcome.warc = Some(format!("<{}>", entry.url).into_bytes());
        self.model.warc.extend(outcome.warc.iter().flatten());
        self.model.pending.remove(&entry.url);
        self.model.records.push(entry.url.clone());
        self.local.finish(entry, outcome, Time::now(), &mut |_, _| ()).unwrap();
    }

    fn complete(&mut self) {
        let entry = self.leases.swap_remove(self.rng.usize(..self.leases.len()));
        let is_provisional = self.model.provisional.contains(&entry.url);
        assert_eq!(entry.ticket.class.provisional.is_some(), is_provisional, "{}", entry.url);
        match self.rng.u8(..10) {
            2.. if is_provisional => self.confirm(entry),
            2 if entry.ticket.chain.is_empty() => {
                let (portion, _) = self.links(&entry, Via::Link, 4);
                self.local.admit_portion(&entry, &portion, Time::now()).unwrap();
                self.leases.push(entry);
            }
            0 => {
                self.model.pending.get_mut(&entry.url).unwrap().1 += 1;
                self.local.retry(entry, Time::now(), Time::now()).unwrap();
            }
            1 if entry.url != SEED => {
                self.model.pending.remove(&entry.url);
                self.model.refused.extend((!is_provisional).then(|| key_of(&entry.url).to_owned()));
                self.local.refuse(entry, Refusal::Robots, "", Time::now()).unwrap();
            }
            _ => self.finish(entry),
        }
    }

    fn step(&mut self) {
        match self.rng.u8(..20) {
            0 => {
                _ = self
                    .local
                    .write()
                    .and_then(|()| self.local.journal_sync()())
                    .map(|end| self.local.journal.set_synced(end))
            }
            1..5 => {
                if !self.local.saver.is_saving() {
                    self.local.saver.begin();
                }
                self.local.save_step().unwrap();
                while self.local.saver.is_busy() {
                    std::thread::yield_now();
                }
            }
            5..12 if !self.leases.is_empty() => self.complete(),
            _ => {
                self.local.write().unwrap();
                self.lease();
            }
        }
        self.history.insert(self.local.journal.end().end, self.model.clone());
    }

    /// A run that goes on from a crash of this one.
    fn crashed(&mut self, state: &Path) -> Self {
        let promised = crash(&self.settings.state, state, self.rng.bool(), &mut self.rng);
        let (settings, local) = open(state, &self.settings);
        let end = local.journal.end().end;
        assert!(end >= promised, "the journal ends at {end}, and {promised} bytes were promised");
        let history: BTreeMap<_, _> = self.history.range(..=end).map(|(&end, model)| (end, model.clone())).collect();
        Self {
            rng: self.rng.fork(),
            settings,
            local,
            leases: Vec::new(),
            model: history.values().last().unwrap().clone(),
            history,
        }
    }

    /// Checks the outputs and the counters. It leaves the run as it is.
    fn check_outputs(&self) {
        let records = fs::read_to_string(self.settings.state.join(PAGES_FILE)).unwrap();
        let urls = records
            .lines()
            .map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap()["url"].as_str().unwrap().to_owned());
        assert_eq!(urls.collect::<Vec<_>>(), self.model.records);
        let files = fs::read_dir(self.settings.state.join("warc")).into_iter().flatten();
        let files: BTreeSet<_> = files.map(|file| file.unwrap().path()).collect();
        // Each file starts with its own record, and then has those of the model.
        let records_in = |file: Vec<u8>| file[memchr::memmem::find(&file, b"<http://").unwrap()..].to_vec();
        let warc: Vec<u8> = files.iter().flat_map(|file| records_in(fs::read(file).unwrap())).collect();
        assert!(warc == self.model.warc);
        let counters = self.local.counters();
        let counted =
            [counters.admitted(), counters.get(Counter::Pending), counters.get(Counter::Duplicate(Via::Link))];
        assert_eq!(counted, [self.model.seen.len() as u64, self.model.pending.len() as u64, self.model.duplicates]);
        assert_eq!(Stats::read(&self.settings.state).unwrap().pages.pending, counted[1]);
    }

    /// Checks the queue and the filter, and uses them up.
    fn check_derived(mut self) {
        let mut pending = Vec::new();
        for host in 0..self.local.hosts() {
            while let Next::Entry(entry) = self.local.take(host, Time::now()).unwrap() {
                pending.push(entry.url);
            }
        }
        pending.sort();
        assert!(pending.iter().eq(self.model.pending.keys()), "{pending:?}");
        let owed = pending.iter().filter(|url| !self.model.provisional.contains(*url));
        let accounted: BTreeSet<_> =
            owed.chain(&self.model.records).chain(&self.model.refused).map(|url| key_of(url)).collect();
        for url in (0..URLS).map(|number| format!("http://h{}.test/{number}", number % 3)) {
            let is_marked = self.local.seen.contains(self.settings.keys.fingerprint(&url)).unwrap();
            assert_eq!(is_marked, self.model.seen.contains(&url), "{url}");
            assert_eq!(is_marked, accounted.contains(url.as_str()), "{url} is marked, and neither got nor owed");
        }
    }
}

fn simulate(seed: u64) {
    let folder = tempfile::tempdir().unwrap();
    let like = match seed % 3 {
        0 => Settings { capacity: Some(20), ..Settings::default() },
        1 => Settings { capacity: Some(400), filter_kind: Some(FilterKind::Fixed), ..Settings::default() },
        _ => Settings { capacity: Some(20), error_rate: Some(0.9), dedup: Some(Dedup::Exact), ..Settings::default() },
    };
    let (settings, mut local) = open(&folder.path().join("start"), &like);
    local.admit_seeds(&[SEED.parse().unwrap()], &settings, &mut SeedHosts::new(settings.scope)).unwrap();
    local.journal_sync()().unwrap();
    let model = Model { seen: [SEED.into()].into(), pending: [(SEED.into(), (None, 0))].into(), ..Model::default() };
    let history = [(local.journal.end().end, model.clone())].into();
    let mut run = Run { rng: Rng::with_seed(seed), settings, local, leases: Vec::new(), model, history };
    for step in 0..200 {
        run.step();
        let state = folder.path().join(step.to_string());
        let resumed = run.crashed(&state);
        resumed.check_outputs();
        if run.rng.u8(..30) == 0 {
            run = resumed;
        } else {
            resumed.check_derived();
            fs::remove_dir_all(state).unwrap();
        }
    }
    assert!(run.model.records.len() > 10, "{}", run.model.records.len());
}

#[test]
fn a_crash_after_any_step_resumes_as_the_model_says() {
    let seeds = std::env::var("CRAWLER_TEST_SEEDS").map_or(3, |seeds| seeds.parse().unwrap());
    (0..seeds).for_each(simulate);
}
