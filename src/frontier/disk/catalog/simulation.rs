//! Crashes at every step of a seeded catalog, checked against a map.

use std::any::Any;
use std::collections::BTreeMap;

use fastrand::Rng;

use super::*;
use crate::Dedup;
use crate::frontier::catalog::{CatalogCore, Change, Listing, Put, PutOutcome, QueueName};
use crate::frontier::disk::simulation::{crash, seed_count};
use crate::frontier::journal::folder::TABLE;
use crate::frontier::open_catalog;

const URLS: u64 = 120;

/// By URL: its metadata, and whether it is pending.
type Items = BTreeMap<String, (Vec<u8>, bool)>;

struct Server {
    settings: Settings,
    core: CatalogCore,
}

impl Server {
    fn open(settings: Settings) -> Self {
        Self { core: open_catalog(&settings, Default::default()).unwrap(), settings }
    }

    fn store(&mut self) -> &mut FolderCatalog {
        (self.core.store() as &mut dyn Any).downcast_mut().unwrap()
    }

    fn journal_end(&mut self) -> u64 {
        self.store().journal.end().end
    }

    fn items(&mut self) -> Items {
        let mut items = Items::new();
        let mut listing = Listing::of(QueueName::default());
        while !listing.has_ended() {
            let page;
            (page, listing) = self.core.in_turn(|turn| turn.list(&listing)).unwrap();
            items.extend(page.into_iter().map(|item| (item.url, (item.metadata, item.date.is_some()))));
        }
        items
    }

    /// Makes one turn, and the same change to `model`.
    fn change(&mut self, model: &mut Items, rng: &mut Rng) {
        if rng.u8(..12) == 0 {
            let listing = Listing::of(QueueName::new("", format!("h{}.test", rng.u8(..3))));
            let (deleted, _) = self.core.in_turn(|turn| turn.list(&listing)).unwrap();
            self.core.in_turn(|turn| turn.delete(&listing)).unwrap();
            model.retain(|url, _| deleted.iter().all(|item| item.url != *url));
            return;
        }
        let number = rng.u64(..URLS);
        let url = format!("http://h{}.test/{number}", number % 3);
        let change = [Change::Discover, Change::Schedule(rng.u64(..1000)), Change::Complete][rng.usize(..3)];
        let mut put = Put::new(QueueName::default(), &url, change);
        put.metadata = vec![rng.u8(..); rng.usize(..40)];
        let is_duplicate = change == Change::Discover && model.contains_key(&url);
        if !is_duplicate {
            model.insert(url, (put.metadata.clone(), change != Change::Complete));
        }
        let outcomes = self.core.in_turn(|turn| turn.put(std::slice::from_ref(&put))).unwrap();
        assert_eq!(outcomes == [PutOutcome::Duplicate], is_duplicate);
    }

    /// Does some of what keeps it safe, and waits until no other thread is changing the folder. True if all is on the disk.
    fn keep_safe(&mut self, rng: &mut Rng) -> bool {
        let store = self.store();
        let choice = rng.u8(..10);
        match choice {
            0 => store.begin_saving().unwrap(),
            1 => _ = store.sync_job()().unwrap(),
            // As if a crash had kept the save from doing more.
            2 => store.record_summary().unwrap(),
            3 => store.finish_saving().unwrap(),
            4 => store.filter.finish_building().unwrap(),
            _ => {}
        }
        self.settle();
        choice <= 1
    }

    fn settle(&mut self) {
        let store = self.store();
        while store.saver.is_busy() {
            std::thread::yield_now();
        }
        store.rows.table.settle().unwrap();
    }
}

fn simulate(seed: u64) {
    let (folder, mut rng) = (tempfile::tempdir().unwrap(), Rng::with_seed(seed));
    let state = folder.path().join("start");
    let mut server =
        Server::open(Settings { state, capacity: Some(500), dedup: Some(Dedup::Bloom), ..Settings::default() });
    let mut model = server.items();
    let mut promised = server.store().sync_job()().unwrap();
    let mut history = BTreeMap::from([(server.journal_end(), model.clone())]);
    let mut most_runs = 0;
    for step in 0..250 {
        server.change(&mut model, &mut rng);
        history.insert(server.journal_end(), model.clone());
        if server.keep_safe(&mut rng) {
            promised = server.journal_end();
        }

        let settings = Settings { state: folder.path().join(step.to_string()), ..server.settings.clone() };
        let is_power_cut = rng.bool();
        crash(&server.settings.state, &settings.state, is_power_cut, &mut rng, &mut BTreeMap::new());
        let end = replay_catalog(&settings.state, |_| Ok(()), |(), _| Ok(())).unwrap().end.end;
        assert!(end >= if is_power_cut { promised } else { server.journal_end() }, "seed {seed}, step {step}");
        most_runs = most_runs.max(fs::read_dir(settings.state.join(TABLE)).into_iter().flatten().count());
        let mut resumed = Server::open(settings);
        resumed.settle();
        let expected = history.range(..=end).last().unwrap().1.clone();
        assert_eq!(resumed.items(), expected, "seed {seed}, step {step}");
        let pending = expected.values().filter(|(_, is_pending)| *is_pending).count();
        let counters = resumed.store().counters();
        assert_eq!((counters.get(Counter::Pending), counters.held()), (pending as u64, expected.len() as u64));
        if rng.u8(..30) == 0 {
            history.retain(|&position, _| position <= end);
            (server, model) = (resumed, expected);
        }
    }
    assert!(model.len() > 20 && most_runs > 2, "{} items, {most_runs} runs", model.len());
    assert!(!server.store().journal.segments().has_start());
}

#[test]
fn a_crash_after_any_turn_leaves_the_catalog_as_the_model_says() {
    (0..seed_count()).for_each(simulate);
}
