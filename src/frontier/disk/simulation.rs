//! Crashes at every step of a seeded crawl, checked against a plain model.
//!
//! After each step the folder is copied as a crash would leave it. A kill keeps what was written. A
//! power cut keeps what was synced, and a random part of the rest. Each copy must open as the model
//! stood after some step that is no earlier than what was promised, and now and then the crawl goes
//! on from the copy. At each of them, every key in the filter has been got or is still owed.

mod known;

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use fastrand::Rng;

use super::*;
use crate::frontier::journal::folder::{CHUNKS, FolderKind, JOURNAL};
use crate::frontier::journal::scan::JournalScan;
use crate::frontier::sink::Record;
use crate::frontier::store::Store;
use crate::frontier::{Batch, Core, Entry, Finished, LinkOptions, NextUrl, Opening, Refusal};
use crate::output::{Attachments, Outputs, PAGES_FILE, Page, Series};
use crate::policy::{Band, Role, SeedHosts};
use crate::stats::{Counter, Via};
use crate::storage::durable;
use crate::storage::segments::SEGMENT_BYTES;
use crate::{Dedup, FilterKind, Settings, Stats};

const URLS: u64 = 120;
const SPELLING: &str = "?utm_source=x";
const SEED: &str = "http://h0.test/0";
const HOUR: Duration = Duration::from_secs(3600);

/// The crawl as sets and lists.
#[derive(Clone, Default)]
struct Model {
    /// Keys, and provisional spellings, which end in [`SPELLING`].
    seen: BTreeSet<String>,
    /// The keys that robots.txt forbids as they are.
    refused: BTreeSet<String>,
    /// The spellings that have not marked their key.
    provisional: BTreeSet<String>,
    pending: BTreeMap<String, PendingUrl>,
    /// They are pending again in the next run.
    set_aside: BTreeMap<String, PendingUrl>,
    records: Vec<String>,
    /// Of each page that has a record.
    referrers: BTreeMap<String, Option<String>>,
    /// Of each page that has been adopted. It is in a group unless it is pending.
    memos: BTreeMap<String, Vec<u8>>,
    duplicates: u64,
    warc: Vec<u8>,
}

#[derive(Clone, Debug)]
struct PendingUrl {
    referrer: Option<String>,
    tries: u32,
    options: LinkOptions,
}

struct Run {
    rng: Rng,
    settings: Settings,
    core: Core,
    outputs: Outputs,
    leases: Vec<Entry>,
    model: Model,
    /// The model as it stood at each end of the journal.
    history: BTreeMap<u64, Model>,
}

fn key_of(url: &str) -> &str {
    url.trim_end_matches(SPELLING)
}

fn open(settings: &Settings) -> (Core, Outputs) {
    let mut outputs = Outputs::new(settings);
    let opening = Opening { concurrency: 8, may_begin: true, stop: Default::default() };
    (Core::open(settings, opening, &mut outputs).unwrap(), outputs)
}

fn store_of(core: &mut Core) -> &mut DiskStore {
    (&mut *core.store as &mut dyn Any).downcast_mut().unwrap()
}

/// Copies `from` as a crash leaves it, and notes how much of each file had to survive.
pub(super) fn crash(
    from: &Path,
    to: &Path,
    power_cut: bool,
    rng: &mut Rng,
    promised: &mut BTreeMap<std::path::PathBuf, u64>,
) {
    fs::create_dir_all(to).unwrap();
    for path in fs::read_dir(from).unwrap().map(|entry| entry.unwrap().path()).collect::<BTreeSet<_>>() {
        let copy = to.join(path.file_name().unwrap());
        if path.is_dir() {
            crash(&path, &copy, power_cut, rng, promised);
            continue;
        }
        let mut bytes = fs::read(&path).unwrap();
        // sled holds back what it was not told to flush, so its files already lack that.
        let is_cut = power_cut && !path.to_string_lossy().contains(CHUNKS);
        let synced = durable::synced::lengths().get(&path).map_or(0, |&length| length as usize).min(bytes.len());
        let kept = if is_cut { synced } else { bytes.len() };
        bytes.truncate(if rng.bool() { kept } else { rng.usize(kept..=bytes.len()) });
        fs::write(&copy, &bytes).unwrap();
        durable::synced::lengths().insert(copy.clone(), kept.min(synced) as u64);
        promised.insert(copy, kept as u64);
    }
}

/// How much of the journal in `state` had to survive.
fn promised_journal(state: &Path, promised: &BTreeMap<std::path::PathBuf, u64>) -> u64 {
    let mut length = 0;
    for number in 0.. {
        let numbered = format!("{JOURNAL}.{number:06}");
        let plain = promised.get(&state.join(if number == 0 { JOURNAL } else { &numbered }));
        let bytes =
            if promised.contains_key(&state.join(numbered + ".zst")) { SEGMENT_BYTES } else { *plain.unwrap_or(&0) };
        length += bytes;
        if bytes < SEGMENT_BYTES {
            break;
        }
    }
    length
}

/// Copies `from` to the folder of `settings` as a kill or a power cut leaves it, and tells where its journal then ends.
fn crash_and_find_end(from: &Path, settings: &Settings, rng: &mut Rng) -> u64 {
    let mut promised = BTreeMap::new();
    crash(from, &settings.state, rng.bool(), rng, &mut promised);
    let seeds = SeedHosts::new(settings.scope);
    let (scan, _) = JournalScan::take(&settings.state, FolderKind::Crawl, &seeds, &Outputs::new(settings)).unwrap();
    let promised = promised_journal(&settings.state, &promised);
    assert!(scan.end.end >= promised, "the journal ends at {}, and {promised} bytes were promised", scan.end.end);
    scan.end.end
}

/// Writes the next piece of a checkpoint or a snapshot.
fn take_save_step(store: &mut DiskStore, outputs: &mut Outputs) {
    if !store.saver.is_saving() {
        store.saver.begin();
    }
    store.save_step(outputs).unwrap();
    while store.saver.is_busy() {
        std::thread::yield_now();
    }
}

pub(super) fn seed_count() -> u64 {
    std::env::var("CRAWLER_TEST_SEEDS").map_or(3, |seeds| seeds.parse().unwrap())
}

impl Run {
    fn journal_end(&mut self) -> u64 {
        store_of(&mut self.core).journal.file.end().end
    }

    fn lease(&mut self) {
        let queue = self.rng.usize(..self.core.queue_count());
        let NextUrl::Leased(entry) = self.core.lease(queue, Time::now()).unwrap() else { return };
        let expected = &self.model.pending[&entry.url];
        assert_eq!(self.core.referrer_of(&entry).unwrap(), expected.referrer, "{}", entry.url);
        assert_eq!((entry.ticket.tries, &entry.ticket.metadata), (expected.tries, &expected.options.metadata));
        assert_eq!(entry.ticket.known.as_ref().map(|known| &known.memo), self.model.memos.get(&entry.url));
        assert!(expected.options.due <= Time::now(), "{} is leased before it is due", entry.url);
        assert!(self.leases.iter().all(|other| other.url != entry.url), "{} is leased twice", entry.url);
        self.leases.push(entry);
    }

    /// A third are due in a moment, and a third long after the test.
    fn random_options(&mut self) -> LinkOptions {
        let wait = [Duration::ZERO, Duration::from_millis(20), HOUR + Duration::from_secs(self.rng.u64(..1000))];
        let band = if self.rng.bool() { Some(Band::Last) } else { None };
        LinkOptions { band, due: Time::now() + wait[self.rng.usize(..3)], metadata: vec![self.rng.u8(..)] }
    }

    /// Some links of `page`, and how many of them the model has seen.
    fn links(&mut self, page: &Entry, via: Via, count: usize) -> (Batch, u64) {
        let mut batch = Batch::new(via);
        let mut duplicates = 0;
        for _ in 0..count {
            let number = self.rng.u64(..URLS);
            let is_provisional = self.rng.u8(..4) == 0;
            let url = format!("http://h{}.test/{number}{}", number % 3, if is_provisional { SPELLING } else { "" });
            if key_of(&url) == key_of(&page.url) {
                continue;
            }
            let options = if self.rng.u8(..3) == 0 { self.random_options() } else { LinkOptions::default() };
            let link = batch.push(&url, &self.settings.keys, 1, Role::Page);
            link.options = Some(options.clone().into());
            if is_provisional {
                link.make_provisional(&url);
            }
            if self.model.seen.insert(url.clone()) {
                self.model.provisional.extend(is_provisional.then(|| url.clone()));
                self.model.pending.insert(url, PendingUrl { referrer: Some(page.url.clone()), tries: 0, options });
            } else {
                duplicates += 1;
            }
        }
        (batch, duplicates)
    }

    fn confirm(&mut self, entry: Entry) {
        self.model.provisional.remove(&entry.url);
        if !self.model.seen.insert(key_of(&entry.url).to_owned()) {
            self.model.pending.remove(&entry.url);
            self.model.duplicates += u64::from(entry.ticket.class.provisional == Some(Via::Link));
        }
        self.core.confirm(vec![(entry, crate::frontier::Wait::AtFront)], Time::now()).unwrap();
    }

    fn finish(&mut self, entry: Entry) {
        let redirects = self.rng.u8(..5) == 0 && entry.ticket.chain.is_empty() && entry.url != SEED;
        let (links, duplicates) =
            if redirects { self.links(&entry, Via::Redirect, 1) } else { self.links(&entry, Via::Link, 8) };
        self.model.duplicates += if redirects { 0 } else { duplicates };
        let warc = format!("<{}>", entry.url).into_bytes();
        self.model.warc.extend(&warc);
        let referrer = self.model.pending.remove(&entry.url).unwrap().referrer;
        self.model.referrers.insert(entry.url.clone(), referrer);
        self.model.records.push(entry.url.clone());
        let mut page = Page::new(entry.url.clone(), 0, None, 1);
        let make_record = |_, _: &[usize], _: &mut dyn crate::memory::Memory| {
            let mut attachments = Attachments::default();
            attachments.set(Series::Warc, warc.clone());
            let record = self.outputs.attach_to(&mut page, attachments)?;
            Ok(Record { bytes: self.outputs.add_page(&page), ..record })
        };
        self.core
            .complete(
                &[Finished { entry, links, digest: None, problem: String::new(), is_unchanged: false }],
                Time::now(),
                make_record,
            )
            .unwrap();
    }

    fn end_lease(&mut self) {
        let entry = self.leases.swap_remove(self.rng.usize(..self.leases.len()));
        let is_provisional = self.model.provisional.contains(&entry.url);
        assert_eq!(entry.ticket.class.provisional.is_some(), is_provisional, "{}", entry.url);
        let now = Time::now();
        match self.rng.u8(..14) {
            0 => {
                self.model.pending.get_mut(&entry.url).unwrap().tries += 1;
                self.core.retry(&entry, now, now).unwrap();
            }
            _ if entry.ticket.known.is_some() => self.revisit(entry),
            1 if entry.url != SEED => {
                self.model.pending.remove(&entry.url);
                self.model.refused.extend((!is_provisional).then(|| key_of(&entry.url).to_owned()));
                self.core.refuse(&entry, Refusal::Blocked, "", now).unwrap();
            }
            2 if entry.url != SEED => {
                self.model.set_aside.extend(self.model.pending.remove_entry(&entry.url));
                self.core.refuse(&entry, Refusal::SetAside, "", now).unwrap();
            }
            3 if entry.url != SEED => {
                let options = self.random_options();
                self.model.pending.get_mut(&entry.url).unwrap().options = options.clone();
                self.core.postpone(&entry, options, now).unwrap();
            }
            _ if is_provisional => self.confirm(entry),
            4 if entry.ticket.chain.is_empty() => {
                let (portion, _) = self.links(&entry, Via::Link, 4);
                self.core.put_portion(&entry, &portion, now).unwrap();
                self.leases.push(entry);
            }
            _ => self.finish(entry),
        }
    }

    fn step(&mut self) {
        let store = store_of(&mut self.core);
        match self.rng.u8(..24) {
            0 => {
                store.journal.sync(&self.outputs).unwrap();
                store.journal.compress_full_segments().unwrap();
                store.journal.finish_compressing().unwrap();
            }
            1..5 => take_save_step(store, &mut self.outputs),
            5..12 if !self.leases.is_empty() => self.end_lease(),
            20.. => self.refresh(),
            _ => {
                self.core.commit(&mut self.outputs).unwrap();
                self.lease();
            }
        }
        // The folder is about to be copied, so no other thread may be changing it.
        let store = store_of(&mut self.core);
        store.pending.lists.table.settle().unwrap();
        store.seen.exact.iter_mut().for_each(|exact| exact.settle().unwrap());
        let end = self.journal_end();
        self.history.insert(end, self.model.clone());
    }

    /// A run that goes on from a crash of this one, at times with other patterns for its order.
    fn crashed(&mut self, state: &Path) -> Self {
        let mut settings = Settings { state: state.to_owned(), ..self.settings.clone() };
        if self.rng.u8(..3) == 0 {
            settings.prefer = vec![format!("/{}", self.rng.u8(1..10))];
            settings.defer = vec![format!("{}$", self.rng.u8(..10))];
        }
        let end = crash_and_find_end(&self.settings.state, &settings, &mut self.rng);

        let mut history: BTreeMap<_, _> =
            self.history.range(..=end).map(|(&end, model)| (end, model.clone())).collect();
        let mut model = history.values().last().unwrap().clone();
        for (url, pending) in std::mem::take(&mut model.set_aside) {
            model.pending.insert(url, PendingUrl { tries: 0, ..pending });
        }
        let (mut core, outputs) = open(&settings);
        history.insert(store_of(&mut core).journal.file.end().end, model.clone());
        Self { rng: self.rng.fork(), settings, core, outputs, leases: Vec::new(), model, history }
    }

    /// Checks the outputs and the counters. It leaves the run as it is.
    fn check_outputs(&self) {
        let records = fs::read_to_string(self.settings.state.join(PAGES_FILE)).unwrap();
        let urls: Vec<_> = records.lines().map(|line| serde_json::from_str::<Page>(line).unwrap().url).collect();
        assert_eq!(urls, self.model.records);
        let files = fs::read_dir(self.settings.state.join("warc")).into_iter().flatten();
        let files: BTreeSet<_> = files.map(|file| file.unwrap().path()).collect();
        // Each file starts with its own record, and then has those of the model.
        let records_in = |file: Vec<u8>| file[memchr::memmem::find(&file, b"<http://").unwrap()..].to_vec();
        let warc: Vec<u8> = files.iter().flat_map(|file| records_in(fs::read(file).unwrap())).collect();
        assert!(warc == self.model.warc);
        let counters = self.core.counters();
        let counted =
            [counters.admitted(), counters.get(Counter::Pending), counters.get(Counter::Duplicate(Via::Link))];
        assert_eq!(counted, [self.model.seen.len() as u64, self.model.pending.len() as u64, self.model.duplicates]);
        assert_eq!(Stats::read(&self.settings.state).unwrap().pages.pending, counted[1]);
        let in_queues: u64 = (0..self.core.queue_count()).map(|queue| self.core.facts(queue).pending).sum();
        assert_eq!(in_queues, counted[1]);
    }

    /// Takes all pending URLs. Those that are due later must come last, in the order of their times.
    fn drain(&mut self) -> Vec<Entry> {
        let mut all = Vec::new();
        let mut last_due = Time::ZERO;
        loop {
            for queue in 0..self.core.queue_count() {
                let at_front = self.core.store.queues().front.waiting_in(queue).count();
                let first = all.len();
                while let NextUrl::Leased(entry) = self.core.lease(queue, Time::now()).unwrap() {
                    all.push(entry);
                }
                for entry in &all[first..] {
                    let LinkOptions { due, metadata, .. } = &self.model.pending[&entry.url].options;
                    assert!(last_due == *due || (last_due == Time::ZERO && *due <= Time::now()), "{}", entry.url);
                    assert_eq!(*metadata, entry.ticket.metadata);
                }
                let from_bands = &all[first + at_front..];
                assert!(from_bands.is_sorted_by_key(|entry| entry.ticket.band));
                for entry in from_bands.iter().filter(|entry| entry.ticket.metadata.is_empty()) {
                    assert_eq!(entry.ticket.band, self.core.order.band_of(&entry.url), "{}", entry.url);
                }
            }
            let Some(due) = self.core.next_in_calendar() else { return all };
            assert!(due >= last_due);
            last_due = due;
            store_of(&mut self.core).record_event("", Event::Due { until: due, most: 1 }, Counts::default()).unwrap();
        }
    }

    /// Checks the pending URLs and the filter, and uses them up.
    fn check_derived(mut self) {
        let entries = self.drain();
        self.check_known(&entries);
        for band in [Band::Preferred, Band::Deferred, Band::Last] {
            let in_band = entries.iter().filter(|entry| entry.ticket.band == band).count();
            assert_eq!(self.core.counters().get(Counter::PendingIn(band)), in_band as u64, "{band:?}");
        }
        let mut pending: Vec<_> = entries.into_iter().map(|entry| entry.url).collect();
        pending.sort();
        assert!(pending.iter().eq(self.model.pending.keys()), "{pending:?}");
        let owed = pending.iter().filter(|url| !self.model.provisional.contains(*url));
        let accounted: BTreeSet<_> =
            owed.chain(&self.model.records).chain(&self.model.refused).map(|url| key_of(url)).collect();
        for url in (0..URLS).map(|number| format!("http://h{}.test/{number}", number % 3)) {
            let is_marked = store_of(&mut self.core).has_marked(self.settings.keys.fingerprint(&url)).unwrap();
            assert_eq!(is_marked, self.model.seen.contains(&url), "{url}");
            assert_eq!(is_marked, accounted.contains(url.as_str()), "{url} is marked, and neither got nor owed");
        }
    }
}

fn simulate(seed: u64) {
    let folder = tempfile::tempdir().unwrap();
    let base = Settings { state: folder.path().join("start"), capacity: Some(20), ..Settings::default() };
    let settings = match seed % 3 {
        0 => base,
        1 => Settings { capacity: Some(400), filter_kind: Some(FilterKind::Fixed), ..base },
        _ => Settings { error_rate: Some(0.9), dedup: Some(Dedup::Exact), ..base },
    };
    let (mut core, outputs) = open(&settings);
    let mut seeds = Batch::new(Via::Seed);
    seeds.push(SEED, &settings.keys, 0, Role::Seed);
    core.put_seeds(&seeds, Time::now()).unwrap();
    store_of(&mut core).journal.sync(&outputs).unwrap();
    let pending = [(SEED.into(), PendingUrl { referrer: None, tries: 0, options: LinkOptions::default() })].into();
    let model = Model { seen: [SEED.into()].into(), pending, ..Model::default() };
    let history = [(store_of(&mut core).journal.file.end().end, model.clone())].into();
    let mut run = Run { rng: Rng::with_seed(seed), settings, core, outputs, leases: Vec::new(), model, history };
    for step in 0..300 {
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
    assert!(run.model.memos.values().any(|memo| memo != known::FIRST_MEMO), "no page has been fetched again");
}

#[test]
fn a_crash_after_any_step_resumes_as_the_model_says() {
    (0..seed_count()).for_each(simulate);
}
