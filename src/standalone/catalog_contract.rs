//! What a catalog promises, tried on every store.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::catalog::{Catalog, Change, Item, Keys, LeaseLimits, Listing, Miss, Put, PutOutcome, QueueName, Rejection};
use crate::frontier::catalog::test_clock;
use crate::testing::redis_server::Redis;
use crate::testing::{on_every_store, pick};
use crate::{Dedup, Error, Frontier, Settings};

const FAR_FUTURE: u64 = 1 << 40;
const DAY: i64 = 24 * 60 * 60;

struct Rig {
    servers: Vec<Redis>,
    folder: tempfile::TempDir,
}

impl Rig {
    fn new(servers: Vec<Redis>) -> Self {
        Self { servers, folder: tempfile::tempdir().unwrap() }
    }

    fn is_shared(&self) -> bool {
        !self.servers.is_empty()
    }

    fn settings(&self, folder: usize) -> Settings {
        let state = self.folder.path().join(folder.to_string());
        let mut settings = Settings { state, delay: Duration::ZERO, capacity: Some(1000), ..Settings::default() };
        if let Some(server) = self.servers.first() {
            settings.redis = Some(server.url().into());
            settings.job = Some("job".into());
        }
        settings
    }

    fn open(&self, folder: usize) -> Catalog {
        Catalog::open(&self.settings(folder)).unwrap()
    }
}

fn put(catalog: &mut Catalog, url: &str, change: Change) -> PutOutcome {
    catalog.put(&[Put::new(QueueName::default(), url, change)]).unwrap()[0]
}

fn lease(catalog: &mut Catalog, limits: LeaseLimits) -> Vec<String> {
    catalog.lease(&limits).unwrap().into_iter().map(|item| item.url).collect()
}

fn list(catalog: &mut Catalog, queue: &QueueName) -> Vec<Item> {
    let mut listing = Listing::of(queue.clone());
    let mut items = Vec::new();
    while !listing.has_ended() {
        items.extend(catalog.list(&mut listing).unwrap());
    }
    items
}

#[derive(Debug)]
struct Modelled {
    /// Its date, and how many puts came before it.
    place: Option<(u64, usize)>,
    metadata: Vec<u8>,
    is_leased: bool,
}

/// One queue, as plainly as it can be said.
#[derive(Default)]
struct Model {
    items: BTreeMap<String, Modelled>,
    puts: usize,
}

impl Model {
    fn put(&mut self, put: &Put) -> PutOutcome {
        self.puts += 1;
        let date = match put.change {
            Change::DiscoverFor(_) if self.items.contains_key(&put.url) => return PutOutcome::Duplicate,
            Change::DiscoverFor(date) | Change::Schedule(date) => Some(date),
            Change::Discover | Change::Complete => None,
        };
        let place = date.map(|date| (date, self.puts));
        self.items.insert(put.url.clone(), Modelled { place, metadata: put.metadata.clone(), is_leased: false });
        PutOutcome::Stored
    }

    fn leased(&self) -> usize {
        self.items.values().filter(|item| item.is_leased).count()
    }

    /// Leases that do not `last` have run out by the next call.
    fn lease(&mut self, most: usize, last: bool) -> Vec<String> {
        if self.leased() >= most {
            return Vec::new();
        }
        let is_due = |item: &Modelled| !item.is_leased && item.place.is_some_and(|(date, _)| date < FAR_FUTURE);
        let mut due: Vec<_> = self.items.iter_mut().filter(|(_, item)| is_due(item)).collect();
        due.sort_by_key(|(_, item)| item.place);
        due.truncate(most);
        due.iter_mut().for_each(|(_, item)| item.is_leased = last);
        due.into_iter().map(|(url, _)| url.clone()).collect()
    }

    fn check(&self, catalog: &mut Catalog, queue: &QueueName) {
        let mut listed: Vec<_> = list(catalog, queue).into_iter().map(|it| (it.url, it.date, it.metadata)).collect();
        listed.sort();
        let as_listed =
            |(url, it): (&String, &Modelled)| (url.clone(), it.place.map(|(date, _)| date), it.metadata.clone());
        assert_eq!(listed, Vec::from_iter(self.items.iter().map(as_listed)));
        let counts = catalog.counts(queue).unwrap();
        let pending = self.items.values().filter(|item| item.place.is_some()).count();
        let counted = [counts.pending, counts.completed, counts.leased].map(|count| count as usize);
        assert_eq!(counted, [pending, self.items.len() - pending, self.leased()]);
    }
}

fn random_put(rng: &mut fastrand::Rng, queue: &QueueName) -> Put {
    let date = pick(rng, &[1, 2, 3, 4, 5, FAR_FUTURE, u64::MAX]);
    let change =
        pick(rng, &[Change::DiscoverFor(date), Change::DiscoverFor(date), Change::Schedule(date), Change::Complete]);
    let mut put = Put::new(queue.clone(), format!("http://a.test/{}", rng.usize(..40)), change);
    put.metadata = vec![rng.u8(..); rng.usize(..3)];
    put
}

/// In a job, each call goes to either of two servers.
fn random_calls_kills_and_clock_jumps_leave_what_a_plain_model_has(rig: Rig) {
    let mut rng = fastrand::Rng::with_seed(17);
    let queues = [QueueName::new("", "a"), QueueName::new("", "b"), QueueName::new("other", "a")];
    let mut models = queues.each_ref().map(|_| Model::default());
    let mut catalogs: Vec<_> = (0..1 + usize::from(rig.is_shared())).map(|folder| rig.open(folder)).collect();
    for _ in 0..1500 {
        if rng.usize(..20) == 0 {
            test_clock::jump(rng.i64(-DAY..DAY));
        }
        let (server, which) = (rng.usize(..catalogs.len()), rng.usize(..queues.len()));
        let (catalog, queue, model) = (&mut catalogs[server], &queues[which], &mut models[which]);
        match rng.usize(..100) {
            0..50 => {
                let puts: Vec<_> = (0..rng.usize(1..8)).map(|_| random_put(&mut rng, queue)).collect();
                let expected: Vec<_> = puts.iter().map(|put| model.put(put)).collect();
                assert_eq!(catalog.put(&puts).unwrap(), expected);
            }
            50..85 => {
                let (most, last) = (rng.usize(1..12), rng.bool());
                let limits = LeaseLimits {
                    crawl: Some(queue.crawl.clone()),
                    key: Some(queue.key.clone()),
                    urls_per_queue: most,
                    duration: if last { Duration::MAX } else { Duration::ZERO },
                    ..LeaseLimits::default()
                };
                assert_eq!(lease(catalog, limits), model.lease(most, last));
            }
            85..95 => model.check(catalog, queue),
            95..97 => {
                let (mut listing, is_purge) = (Listing::of(queue.clone()), rng.bool());
                let mut deleted = 0;
                while !listing.has_ended() {
                    deleted +=
                        if is_purge { catalog.purge(&mut listing, u64::MAX) } else { catalog.delete(&mut listing) }
                            .unwrap();
                }
                assert_eq!(deleted, std::mem::take(model).items.len() as u64);
            }
            _ => {
                let ending = catalogs.remove(server);
                if rng.bool() {
                    _ = ending.close().unwrap()
                } else {
                    drop(ending)
                }
                catalogs.insert(server, rig.open(server));
                for item in models.iter_mut().flat_map(|model| model.items.values_mut()) {
                    item.is_leased &= rig.is_shared();
                }
            }
        }
    }
    let pending = models.iter().flat_map(|model| model.items.values()).filter(|item| item.place.is_some()).count();
    assert_eq!(catalogs[0].stats().unwrap().pages.pending, pending as u64);
}

fn queues_take_turns_and_share_a_total(rig: Rig) {
    let mut catalog = rig.open(0);
    for url in ["a", "b", "c"].iter().flat_map(|host| (0..4).map(move |page| format!("http://{host}.test/{page}"))) {
        put(&mut catalog, &url, Change::DiscoverFor(1));
    }
    let one = || LeaseLimits { urls: 1, ..LeaseLimits::default() };
    let firsts = [(); 3].map(|()| lease(&mut catalog, one()).concat());
    assert_eq!(firsts, ["http://a.test/0", "http://b.test/0", "http://c.test/0"]);
    let leased = lease(&mut catalog, LeaseLimits { urls: 4, queues: 2, ..LeaseLimits::default() });
    assert_eq!(leased, ["http://a.test/1", "http://a.test/2", "http://b.test/1", "http://b.test/2"]);
}

fn a_call_gets_all_that_it_asks_for_however_uneven_the_queues_are(rig: Rig) {
    let mut catalog = rig.open(0);
    for (host, pages) in [("a", 1), ("b", 300), ("c", 2), ("d", 300)] {
        let found = |page| Put::new(QueueName::default(), format!("http://{host}/{page}"), Change::Discover);
        catalog.put(&Vec::from_iter((0..pages).map(found))).unwrap();
    }
    // A large call takes several turns, in which its queues' delays have begun.
    catalog.set_default_delay(None, Duration::from_secs(100)).unwrap();
    let mut lease_by_host = |limits| {
        test_clock::pass(100);
        let leased = lease(&mut catalog, LeaseLimits { duration: Duration::MAX, ..limits });
        ["a", "b", "c", "d"].map(|host| leased.iter().filter(|url| url.contains(host)).count())
    };
    assert_eq!(lease_by_host(LeaseLimits { urls: 33, ..LeaseLimits::default() }), [1, 15, 2, 15]);
    let urls_by_key = [("b".into(), 3)].into();
    assert_eq!(lease_by_host(LeaseLimits { urls: 32, urls_by_key, ..LeaseLimits::default() }), [0, 3, 0, 29]);
    let urls_by_key = [("d".into(), 0)].into();
    assert_eq!(lease_by_host(LeaseLimits { urls_by_key, ..LeaseLimits::default() }), [0, 282, 0, 0]);
}

fn the_delay_of_a_crawl_reaches_other_servers_and_goes_with_the_crawl(rig: Rig) {
    let mut catalog = rig.open(0);
    catalog.set_default_delay(Some("slow"), Duration::from_secs(1000)).unwrap();
    let mut other = rig.is_shared().then(|| rig.open(1));
    drop(catalog);
    let mut catalog = rig.open(0);
    for leases in [1, 2] {
        let found = |page| Put::new(QueueName::new("slow", ""), format!("http://a.test/{page}"), Change::Discover);
        catalog.put(&[found(1), found(2)]).unwrap();
        let one = || LeaseLimits { urls: 1, ..LeaseLimits::default() };
        let leasing = other.as_mut().unwrap_or(&mut catalog);
        assert_eq!(lease(leasing, one()).len() + lease(leasing, one()).len(), leases);
        delete_crawl(&mut catalog, "slow");
    }
}

/// Leases and completes all that is due, as a client would that gets these `misses`. Gives what was asked for.
fn fetch_all(catalog: &mut Catalog, misses: impl Fn(&str) -> Option<Miss>) -> Vec<String> {
    let mut asked = Vec::new();
    while let Some(item) = catalog.lease(&LeaseLimits::default()).unwrap().pop() {
        let completion = Put { miss: misses(&item.url), ..Put::new(item.queue, &item.url, Change::Complete) };
        // A client sends again what it thinks was not acknowledged.
        catalog.put(&[completion.clone(), completion]).unwrap();
        asked.push(item.url.replace("http://a.test", ""));
    }
    asked
}

fn a_page_that_is_missed_under_one_spelling_is_tried_under_the_others(rig: Rig) {
    let mut catalog = rig.open(0);
    let mut case = |spellings: &[&str], misses: &dyn Fn(&str) -> Option<Miss>| {
        for spelling in spellings {
            put(&mut catalog, &format!("http://a.test{spelling}"), Change::Discover);
        }
        fetch_all(&mut catalog, misses)
    };
    let forbid_queries = |url: &str| url.contains('?').then_some(Miss::Forbidden);
    assert_eq!(case(&["/1?gclid=1", "/1"], &forbid_queries), ["/1?gclid=1", "/1"]);
    assert!(case(&["/1?gclid=2"], &forbid_queries).is_empty());

    let allow_only_fbclid = |url: &str| (!url.contains("fbclid")).then_some(Miss::Forbidden);
    assert_eq!(case(&["/2", "/2?gclid=1", "/2?fbclid=1"], &allow_only_fbclid), ["/2", "/2?gclid=1", "/2?fbclid=1"]);
    assert_eq!(case(&["/3"], &allow_only_fbclid), ["/3"]);
    assert_eq!(case(&["/3", "/3?fbclid=1"], &allow_only_fbclid), ["/3?fbclid=1"]);

    let redirect_to =
        |target: &'static str| move |url: &str| (!url.ends_with(target)).then(|| Miss::Redirected(target.into()));
    assert_eq!(case(&["/4?a=1&b=2"], &redirect_to("?b=2&a=1")), ["/4?a=1&b=2", "/4?b=2&a=1"]);
    assert_eq!(case(&["/5?gclid=1"], &redirect_to("/elsewhere")), ["/5?gclid=1"]);
    let redirect_without_end = |url: &str| Some(Miss::Redirected(format!("{url}1")));
    assert_eq!(case(&["/6?gclid=1"], &redirect_without_end).len(), 8);
}

fn the_key_that_is_discovered_during_the_lease_of_another_spelling_is_fetched_too(rig: Rig) {
    let mut catalog = rig.open(0);
    for (first, second, is_fetched) in
        [("/1?gclid=1", "/1", true), ("/2", "/2?gclid=1", false), ("/3", "/3#top", false)]
    {
        let [first, second] = [first, second].map(|path| format!("http://a.test{path}"));
        put(&mut catalog, &first, Change::Discover);
        assert_eq!(lease_all(&mut catalog), [&*first]);
        assert_eq!(put(&mut catalog, &second, Change::Discover), PutOutcome::Duplicate);
        put(&mut catalog, &first, Change::Complete);
        assert_eq!(fetch_all(&mut catalog, |_| None).len(), usize::from(is_fetched), "{second}");
    }
}

fn an_exact_url_is_a_duplicate_only_of_its_very_text(rig: Rig) {
    let mut catalog = rig.open(0);
    let exact = |url: &str, change| Put { is_exact: true, ..Put::new(QueueName::default(), url, change) };
    put(&mut catalog, "http://a.test/", Change::Complete);
    let puts =
        ["http://a.test/", "http://a.test/?gclid=1", "http://a.test/?gclid=1"].map(|url| exact(url, Change::Discover));
    assert_eq!(catalog.put(&puts).unwrap(), [PutOutcome::Duplicate, PutOutcome::Stored, PutOutcome::Duplicate]);
    let leased = catalog.lease(&LeaseLimits::default()).unwrap().remove(0);
    assert_eq!(catalog.find(&leased.queue, "http://a.test/?gclid=1").unwrap(), Some(leased.clone()));
    assert!(leased.is_exact);
    catalog.put(&[exact(&leased.url, Change::Complete)]).unwrap();
    assert_eq!(catalog.counts(&leased.queue).unwrap().completed, 2);
}

fn too_much_metadata_does_not_keep_a_lease_from_ending(rig: Rig) {
    let mut catalog = rig.open(0);
    let with = |metadata, change| Put { metadata, ..Put::new(QueueName::default(), "http://a.test/", change) };
    catalog.put(&[with(vec![1], Change::Discover)]).unwrap();
    lease_all(&mut catalog);
    assert_eq!(catalog.put(&[with(vec![0; 65_537], Change::Complete)]).unwrap(), [PutOutcome::StoredWithoutMetadata]);
    let item = list(&mut catalog, &QueueName::default()).remove(0);
    assert_eq!((item.date, item.metadata), (None, vec![1]));
}

fn rules_hold_for_a_queue_that_comes_later_and_survive_a_kill(rig: Rig) {
    let [delayed, blocked, limited] = ["delayed", "blocked", "limited"].map(|key| QueueName::new("", key));
    let mut catalog = rig.open(0);
    catalog.set_delay(&delayed, Duration::from_secs(1000)).unwrap();
    catalog.block(&blocked, u64::MAX).unwrap();
    catalog.set_limit(&limited, Some(1)).unwrap();
    assert!(catalog.crawls().unwrap().is_empty());
    for url in ["http://delayed/1", "http://blocked/1", "http://limited/1", "http://limited/2"] {
        put(&mut catalog, url, Change::Discover);
    }
    assert_eq!(lease(&mut catalog, LeaseLimits::default()), ["http://delayed/1", "http://limited/1"]);
    put(&mut catalog, "http://limited/1", Change::Complete);
    put(&mut catalog, "http://delayed/2", Change::Discover);
    drop(catalog);

    let mut catalog = rig.open(0);
    assert!(lease(&mut catalog, LeaseLimits::default()).is_empty());
    assert_eq!(catalog.active_queues("", 0, 9).unwrap(), ["delayed", "limited"]);
    catalog.block(&blocked, 0).unwrap();
    catalog.set_limit(&limited, None).unwrap();
    assert_eq!(lease(&mut catalog, LeaseLimits::default()), ["http://blocked/1", "http://limited/2"]);
}

fn lease_all(catalog: &mut Catalog) -> Vec<String> {
    lease(catalog, LeaseLimits::default())
}

fn dates_follow_the_wall_clock_when_it_jumps(rig: Rig) {
    let mut catalog = rig.open(0);
    let start = test_clock::date();
    put(&mut catalog, "http://a.test/soon", Change::Schedule(start + 100));
    put(&mut catalog, "http://a.test/later", Change::Schedule(start + 1000));
    put(&mut catalog, "http://b.test/blocked", Change::DiscoverFor(1));
    catalog.block(&QueueName::new("", "b.test"), start + 2000).unwrap();
    assert!(lease_all(&mut catalog).is_empty());
    test_clock::pass(100);
    assert_eq!(lease_all(&mut catalog), ["http://a.test/soon"]);
    test_clock::jump(DAY);
    assert_eq!(lease_all(&mut catalog), ["http://b.test/blocked", "http://a.test/later"]);

    // Their leases run out while their dates are in the future again.
    test_clock::jump(-DAY);
    test_clock::pass(30);
    assert_eq!(lease_all(&mut catalog), ["http://a.test/soon"]);
}

fn delays_leases_and_listed_servers_keep_their_length_when_the_clock_jumps(rig: Rig) {
    let mut catalog = rig.open(0);
    catalog.set_delay(&QueueName::new("", "slow.test"), Duration::from_secs(200)).unwrap();
    put(&mut catalog, "http://quick.test/", Change::Discover);
    put(&mut catalog, "http://slow.test/", Change::Discover);
    let lease_for_100s = |catalog: &mut Catalog| {
        let mut urls = lease(catalog, LeaseLimits { duration: Duration::from_secs(100), ..LeaseLimits::default() });
        urls.sort();
        urls
    };
    for jump in [-DAY, 3 * DAY, -5 * DAY] {
        assert_eq!(lease_for_100s(&mut catalog), ["http://quick.test/", "http://slow.test/"]);
        catalog.announce_server("one", Duration::from_secs(100)).unwrap();
        test_clock::jump(jump);
        test_clock::pass(50);
        assert!(lease_for_100s(&mut catalog).is_empty(), "after a jump of {jump} s");
        assert_eq!(catalog.servers().unwrap(), ["one"]);
        test_clock::pass(50);
        assert_eq!(lease_for_100s(&mut catalog), ["http://quick.test/"], "after a jump of {jump} s");
        assert!(catalog.servers().unwrap().is_empty());
        test_clock::pass(100);
    }
}

fn waits_that_were_stored_by_a_clock_that_was_ahead_last_no_longer_than_their_length(rig: Rig) {
    let mut catalog = rig.open(0);
    catalog.set_default_delay(None, Duration::from_secs(100)).unwrap();
    catalog.announce_server("killed", Duration::from_secs(100)).unwrap();
    put(&mut catalog, "http://a.test/", Change::DiscoverFor(1));
    assert_eq!(lease_all(&mut catalog), ["http://a.test/"]);
    drop(catalog);

    test_clock::jump(-DAY);
    let mut catalog = rig.open(0);
    assert!(lease_all(&mut catalog).is_empty());
    test_clock::pass(100);
    assert_eq!(lease_all(&mut catalog), ["http://a.test/"]);
    assert!(catalog.servers().unwrap().is_empty());
}

fn discovered_urls_stay_due_and_in_order_when_the_clock_goes_back_but_dated_ones_wait(rig: Rig) {
    let mut catalog = rig.open(0);
    for restarts in [true, false] {
        let url = |page: usize| format!("http://{restarts}.test/{page}");
        let a_minute_ago = test_clock::date() - 60;
        for page in 0..40 {
            put(&mut catalog, &url(page), Change::Discover);
            put(&mut catalog, &url(100 + page), Change::DiscoverFor(a_minute_ago));
        }
        test_clock::jump(-DAY);
        if restarts {
            drop(catalog);
            catalog = rig.open(0);
        }
        // Each call redates only some.
        let for_good = || LeaseLimits { duration: Duration::MAX, ..LeaseLimits::default() };
        let leased: Vec<_> = (0..20).flat_map(|_| lease(&mut catalog, for_good())).collect();
        assert_eq!(leased, Vec::from_iter((0..40).map(url)));
        test_clock::jump(DAY);
        assert_eq!(lease(&mut catalog, for_good()), Vec::from_iter((100..140).map(url)));
    }
    assert_eq!(catalog.close().unwrap().pages.pending, 160);
}

fn what_cannot_be_taken_is_rejected_and_the_rest_is_stored(rig: Rig) {
    let mut catalog = rig.open(0);
    let found = |key: &str, url: &str| Put::new(QueueName::new("", key), url, Change::Discover);
    let heavy = Put { metadata: vec![0; 65_537], ..found("", "http://a.test/") };
    let cases = [
        (found("key", "words"), PutOutcome::Rejected(Rejection::NotAUrl)),
        (found("", "data:,a"), PutOutcome::Rejected(Rejection::NoQueue)),
        (found("", &format!("http://a.test/{}", "a".repeat(4096))), PutOutcome::Rejected(Rejection::UrlTooLong)),
        (found(&"k".repeat(256), "http://a.test/"), PutOutcome::Rejected(Rejection::NameTooLong)),
        (heavy, PutOutcome::Rejected(Rejection::MetadataTooLong)),
        (found("key", "data:,a"), PutOutcome::Stored),
        (found("", "HTTP://A.test:8080?b=1&a=2#c"), PutOutcome::Stored),
        (found("", "http://a.test:8080/?a=2&b=1&utm_source=x"), PutOutcome::Duplicate),
    ];
    let (puts, outcomes): (Vec<_>, Vec<_>) = cases.into_iter().unzip();
    assert_eq!(catalog.put(&puts).unwrap(), outcomes);
    let item = catalog.find(&QueueName::new("", "a.test"), "http://a.test:8080/?a=2&b=1").unwrap();
    assert_eq!(item.unwrap().url, "HTTP://A.test:8080?b=1&a=2#c");
    assert!(matches!(catalog.choose_keys(Keys::Raw), Err(Error::Setting { .. })));
    assert_eq!(catalog.close().unwrap().catalog.unwrap().rejected, 5);
}

fn a_frontier_with_urls_does_not_open_as_a_catalog(rig: Rig) {
    let settings = rig.settings(0);
    let mut frontier = Frontier::open(&settings).unwrap();
    frontier.put(["http://a.test/".parse().unwrap()]).unwrap();
    frontier.close().unwrap();
    let journal = || fs::read(settings.state.join("journal/frames")).unwrap();
    let journal_before = journal();

    assert!(matches!(Catalog::open(&settings), Err(Error::NotACatalog)));
    assert!(journal() == journal_before);
    assert_eq!(Frontier::open(&settings).unwrap().close().unwrap().pages.pending, 1);
}

fn a_catalog_does_not_open_as_a_frontier_even_while_it_is_empty(rig: Rig) {
    let settings = rig.settings(0);
    Frontier::open(&settings).unwrap().close().unwrap();
    drop(rig.open(0));
    assert!(matches!(Frontier::open(&settings), Err(Error::IsACatalog)));
    assert!(matches!(Catalog::open(&Settings { rekey: true, ..settings }), Err(Error::Setting { name: "rekey", .. })));
    assert_eq!(put(&mut rig.open(0), "http://a.test/", Change::Discover), PutOutcome::Stored);
}

on_every_store! {
    random_calls_kills_and_clock_jumps_leave_what_a_plain_model_has
    queues_take_turns_and_share_a_total
    a_call_gets_all_that_it_asks_for_however_uneven_the_queues_are
    the_delay_of_a_crawl_reaches_other_servers_and_goes_with_the_crawl
    a_page_that_is_missed_under_one_spelling_is_tried_under_the_others
    the_key_that_is_discovered_during_the_lease_of_another_spelling_is_fetched_too
    an_exact_url_is_a_duplicate_only_of_its_very_text
    too_much_metadata_does_not_keep_a_lease_from_ending
    rules_hold_for_a_queue_that_comes_later_and_survive_a_kill
    dates_follow_the_wall_clock_when_it_jumps
    delays_leases_and_listed_servers_keep_their_length_when_the_clock_jumps
    waits_that_were_stored_by_a_clock_that_was_ahead_last_no_longer_than_their_length
    discovered_urls_stay_due_and_in_order_when_the_clock_goes_back_but_dated_ones_wait
    what_cannot_be_taken_is_rejected_and_the_rest_is_stored
    a_frontier_with_urls_does_not_open_as_a_catalog
    a_catalog_does_not_open_as_a_frontier_even_while_it_is_empty
}

fn discover_pages(catalog: &mut Catalog, crawl: &str, pages: usize) {
    for page in 0..pages {
        catalog.put(&[Put::new(QueueName::new(crawl, ""), format!("http://a.test/{page}"), Change::Discover)]).unwrap();
    }
}

fn delete_crawl(catalog: &mut Catalog, crawl: &str) {
    let mut listing = Listing::of(QueueName::new(crawl, ""));
    while !listing.has_ended() {
        catalog.delete(&mut listing).unwrap();
    }
}

/// The contents of all files in `folder`.
fn files_in(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut files = BTreeMap::new();
    for path in fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path()) {
        files.append(&mut files_in(&path));
        files.extend(fs::read(&path).map(|bytes| (path, bytes)));
    }
    files
}

#[test]
fn a_folder_follows_what_is_stored_and_not_its_history() {
    let rig = Rig::new(Vec::new());
    let settings = Settings { snapshot_every: Duration::from_millis(1), dedup: Some(Dedup::Exact), ..rig.settings(0) };
    let bytes_in = |part| files_in(&settings.state.join(part)).values().map(Vec::len).sum::<usize>();
    let wait_until = |catalog: &mut Catalog, holds: &dyn Fn() -> bool| {
        let deadline = Instant::now() + Duration::from_secs(60);
        while !holds() {
            assert!(Instant::now() < deadline, "{:?}", files_in(&settings.state).keys());
            std::thread::sleep(catalog.maintain().unwrap());
        }
    };
    let mut catalog = Catalog::open(&settings).unwrap();
    discover_pages(&mut catalog, "", 500);
    catalog.close().unwrap();
    let at_first = bytes_in("catalog");

    let mut catalog = Catalog::open(&settings).unwrap();
    for date in 1..=20 {
        let schedule = |page| Put::new(QueueName::default(), format!("http://a.test/{page}"), Change::Schedule(date));
        catalog.put(&Vec::from_iter((0..500).map(schedule))).unwrap();
    }
    let has_one_summary = || files_in(&settings.state.join("journal")).keys().count() < 40;
    wait_until(&mut catalog, &|| bytes_in("catalog") < 3 * at_first / 2 && has_one_summary());
    wait_until(&mut catalog, &|| bytes_in("snapshots") >= 500 * 16);
    delete_crawl(&mut catalog, "");
    wait_until(&mut catalog, &|| bytes_in("catalog") < 500 && bytes_in("snapshots") < 500 * 16);

    assert_eq!(put(&mut catalog, "http://a.test/1", Change::Discover), PutOutcome::Stored);
    drop(catalog);
    let stats = Catalog::open(&rig.settings(0)).unwrap().close().unwrap();
    assert_eq!((stats.filter.urls, stats.filter.dedup, stats.catalog.unwrap().rescheduled), (1, Dedup::Exact, 10_000));
}

#[test]
fn a_folder_that_has_lost_a_part_is_refused_and_left_alone() {
    let rig = Rig::new(Vec::new());
    for (folder, lost) in ["catalog/runs", "catalog/rows-", "catalog/", "journal/"].into_iter().enumerate() {
        let mut catalog = rig.open(folder);
        discover_pages(&mut catalog, "", 100);
        catalog.close().unwrap();
        let settings = rig.settings(folder);
        for path in files_in(&settings.state).into_keys().filter(|path| path.to_string_lossy().contains(lost)) {
            fs::remove_file(path).unwrap();
        }
        let before = files_in(&settings.state);
        assert!(matches!(Catalog::open(&settings), Err(Error::CatalogDamaged(_))), "without {lost}");
        assert!(Frontier::open(&settings).is_err() && files_in(&settings.state) == before, "without {lost}");
    }
}

#[test]
#[ignore = "needs redis-server"]
fn redis_that_is_full_refuses_new_urls_and_can_be_freed() {
    let rig = Rig::new(vec![Redis::new("--maxmemory 6mb")]);
    let mut catalog = rig.open(0);
    let heavy = |page| Put {
        metadata: vec![0; 60_000],
        ..Put::new(QueueName::default(), format!("http://a.test/{page}"), Change::Discover)
    };
    let stored = (0..1000).take_while(|&page| catalog.put(&[heavy(page)]).is_ok()).count();
    // Redis is now too full for anything, even with the buffers of that call freed.
    rig.servers[0].run::<()>("CONFIG SET maxmemory 4mb");
    catalog.close().unwrap();

    let mut catalog = rig.open(0);
    assert!(matches!(catalog.put(&[heavy(stored)]), Err(Error::CatalogFull)));
    let first = lease(&mut catalog, LeaseLimits { urls: 1, ..LeaseLimits::default() }).concat();
    assert_eq!(put(&mut catalog, &first, Change::Complete), PutOutcome::Stored);
    assert_eq!(catalog.counts(&QueueName::default()).unwrap().pending as usize, stored - 1);
    delete_crawl(&mut catalog, "");
    assert_eq!(catalog.put(&[heavy(stored)]).unwrap(), [PutOutcome::Stored]);
}

#[test]
#[ignore = "needs redis-server"]
fn redis_servers_need_not_agree_on_a_filter_and_keep_no_folder() {
    let rig = Rig::new(vec![Redis::new("")]);
    // This makes the job with a Bloom filter, as the library's version 2 did for a catalog too.
    Frontier::open(&rig.settings(0)).unwrap().close().unwrap();
    discover_pages(&mut rig.open(1), "", 1);
    let mut exact =
        Catalog::open(&Settings { dedup: Some(Dedup::Exact), capacity: Some(5), ..rig.settings(2) }).unwrap();
    assert_eq!(lease_all(&mut exact), ["http://a.test/0"]);
    assert!(!rig.settings(2).state.exists());
}

#[test]
#[ignore = "needs redis-server"]
fn redis_servers_that_lease_at_once_never_get_the_same_url() {
    let rig = Rig::new(vec![Redis::new("")]);
    let mut idle = rig.open(0);
    let mut expected: Vec<_> = (0..600).map(|page| format!("http://{}.test/{page}", page % 3)).collect();
    let puts: Vec<_> = expected.iter().map(|url| Put::new(QueueName::default(), url, Change::Discover)).collect();
    idle.put(&puts).unwrap();
    let drain = |mut catalog: Catalog| {
        let one = || LeaseLimits { urls: 1, duration: Duration::MAX, ..LeaseLimits::default() };
        Vec::from_iter(std::iter::from_fn(|| lease(&mut catalog, one()).pop()))
    };
    let threads = [1, 2, 3].map(|folder| rig.open(folder)).map(|catalog| std::thread::spawn(move || drain(catalog)));
    let mut leased = threads.map(|thread| thread.join().unwrap()).concat();
    leased.sort();
    expected.sort();
    assert_eq!(leased, expected);
    // It has missed more turns than Redis keeps news of.
    assert_eq!(idle.counts(&QueueName::default()).unwrap().leased, 600);
}

#[test]
#[ignore = "needs redis-server"]
fn redis_puts_of_a_server_whose_clock_is_ahead_do_not_restart_the_delay_of_another() {
    let rig = Rig::new(vec![Redis::new("")]);
    let (mut ahead, mut right) = (rig.open(0), rig.open(1));
    right.set_default_delay(None, Duration::from_secs(100)).unwrap();
    let mut discover_and_lease_a_day_ahead = |url| {
        test_clock::jump(DAY);
        put(&mut ahead, url, Change::Discover);
        let leased = lease(&mut ahead, LeaseLimits { duration: Duration::MAX, ..LeaseLimits::default() });
        test_clock::jump(-DAY);
        leased
    };
    assert_eq!(discover_and_lease_a_day_ahead("http://a.test/1"), ["http://a.test/1"]);
    assert!(lease_all(&mut right).is_empty());
    test_clock::pass(50);
    assert!(discover_and_lease_a_day_ahead("http://a.test/2").is_empty());
    assert!(lease_all(&mut right).is_empty());
    test_clock::pass(50);
    assert_eq!(lease_all(&mut right), ["http://a.test/2"]);
}
