//! Crashes at every step of a seeded catalog, checked against a map.

use super::*;
use crate::frontier::catalog::{Change, Listing, Put, QueueName};

/// By URL: its metadata, and whether it is pending.
type Items = BTreeMap<String, (Vec<u8>, bool)>;

struct Server {
    settings: Settings,
    core: Core,
    outputs: Outputs,
}

impl Server {
    fn open(settings: Settings) -> Self {
        let mut outputs = Outputs::new(&settings);
        let opening = Opening { concurrency: 8, may_begin: true, is_catalog: true, stop: Default::default() };
        Self { core: Core::open(&settings, opening, &mut outputs).unwrap(), settings, outputs }
    }

    fn journal_end(&mut self) -> u64 {
        store_of(&mut self.core).journal.file.end().end
    }

    fn items(&mut self) -> Items {
        let mut items = Items::new();
        let mut listing = Listing::of(QueueName::default());
        while !listing.has_ended() {
            let page;
            (page, listing) = self.core.in_turn(Duration::ZERO, |turn| turn.list(&listing)).unwrap();
            items.extend(page.into_iter().map(|item| (item.url, (item.metadata, item.date.is_some()))));
        }
        items
    }

    /// Makes one turn, and the same change to `model`.
    fn change(&mut self, model: &mut Items, rng: &mut Rng) {
        if rng.u8(..12) == 0 {
            let listing = Listing::of(QueueName::new("", format!("h{}.test", rng.u8(..3))));
            let (deleted, _) = self.core.in_turn(Duration::ZERO, |turn| turn.list(&listing)).unwrap();
            self.core.in_turn(Duration::ZERO, |turn| turn.delete(&listing)).unwrap();
            model.retain(|url, _| deleted.iter().all(|item| item.url != *url));
            return;
        }
        let number = rng.u64(..URLS);
        let url = format!("http://h{}.test/{number}", number % 3);
        let change = [Change::Discover, Change::Schedule(rng.u64(..1000)), Change::Complete][rng.usize(..3)];
        let mut put = Put::new(QueueName::default(), &url, change);
        put.metadata = vec![rng.u8(..); rng.usize(..40)];
        if change != Change::Discover || !model.contains_key(&url) {
            model.insert(url, (put.metadata.clone(), change != Change::Complete));
        }
        self.core.in_turn(Duration::ZERO, |turn| turn.put(std::slice::from_ref(&put))).unwrap();
    }

    /// Does some of what keeps it safe, and waits until no other thread is changing the folder.
    fn keep_safe(&mut self, rng: &mut Rng) {
        let store = store_of(&mut self.core);
        match rng.u8(..8) {
            0 => store.begin_saving_catalog(&self.outputs).unwrap(),
            1 => store.catalog.finish_saving().unwrap(),
            2 => store.journal.sync(&self.outputs).unwrap(),
            3 => take_save_step(store, &mut self.outputs),
            _ => store.commit(&mut self.outputs).unwrap(),
        }
        while store.catalog.is_saving() {
            std::thread::yield_now();
        }
        store.catalog.rows.table.settle().unwrap();
    }
}

fn simulate(seed: u64) {
    let (folder, mut rng) = (tempfile::tempdir().unwrap(), Rng::with_seed(seed));
    let settings = Settings { state: folder.path().join("start"), capacity: Some(500), ..Settings::default() };
    let mut server = Server::open(settings);
    let mut model = server.items();
    store_of(&mut server.core).journal.sync(&server.outputs).unwrap();
    let mut history = BTreeMap::from([(server.journal_end(), model.clone())]);
    let mut most_runs = 0;
    for step in 0..250 {
        server.change(&mut model, &mut rng);
        history.insert(server.journal_end(), model.clone());
        server.keep_safe(&mut rng);

        let settings = Settings { state: folder.path().join(step.to_string()), ..server.settings.clone() };
        let end = crash_and_find_end(&server.settings.state, &settings, &mut rng);
        most_runs = most_runs.max(fs::read_dir(settings.state.join(TABLE)).into_iter().flatten().count());
        let mut resumed = Server::open(settings);
        store_of(&mut resumed.core).catalog.rows.table.settle().unwrap();
        let expected = history.range(..=end).last().unwrap().1.clone();
        assert_eq!(resumed.items(), expected, "seed {seed}, step {step}");
        let pending = expected.values().filter(|(_, is_pending)| *is_pending).count();
        assert_eq!(resumed.core.counters().get(Counter::Pending), pending as u64);
        if rng.u8(..30) == 0 {
            history.retain(|&position, _| position <= end);
            (server, model) = (resumed, expected);
        }
    }
    assert!(model.len() > 20 && most_runs > 3, "{} items, {most_runs} runs", model.len());
}

#[test]
fn a_crash_after_any_turn_leaves_the_catalog_as_the_model_says() {
    (0..seed_count()).for_each(simulate);
}
