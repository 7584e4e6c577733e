//! What every store must do behind [`Frontier`]. Each case runs on a folder, on Redis and on a cluster.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::*;
use crate::Band;
use crate::testing::on_every_store;
use crate::testing::redis_server::Redis;

const NO_LINKS: [Request; 0] = [];

struct Rig {
    settings: Settings,
    _servers: Vec<Redis>,
    _folder: tempfile::TempDir,
}

impl Rig {
    fn new(servers: Vec<Redis>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let settings = Settings {
            state: folder.path().join("frontier"),
            delay: Duration::ZERO,
            capacity: Some(1000),
            redis: servers.first().map(|server| server.url().into()),
            job: servers.first().map(|_| "job".into()),
            ..Settings::default()
        };
        Self { settings, _servers: servers, _folder: folder }
    }

    fn open(&self) -> Frontier {
        Frontier::open(&self.settings).unwrap()
    }

    fn reopen_after_kill(&self, frontier: Frontier) -> Frontier {
        drop(frontier);
        self.open()
    }
}

fn request(path: &str) -> Request {
    format!("http://a.test{path}").parse().unwrap()
}

/// `None` when the frontier is done.
fn next(frontier: &mut Frontier) -> Option<Lease> {
    let started = Instant::now();
    loop {
        match frontier.lease().unwrap() {
            Next::Ready(lease) => return Some(lease),
            Next::Wait(time) => std::thread::sleep(time),
            Next::Done => return None,
        }
        assert!(started.elapsed() < Duration::from_secs(60), "no lease has come");
    }
}

/// Completes all that is left, and returns the paths.
fn drain(frontier: &mut Frontier) -> Vec<String> {
    let mut paths = Vec::new();
    while let Some(lease) = next(frontier) {
        paths.push(lease.url().replace("http://a.test", ""));
        frontier.complete(lease, NO_LINKS).unwrap();
    }
    paths
}

fn bands_go_in_order_with_their_metadata_after_a_kill(rig: Rig) {
    let mut frontier = rig.open();
    let bands = [Band::Last, Band::Deferred, Band::Normal, Band::Preferred];
    let longest = vec![b' '; Request::MAX_METADATA_BYTES];
    let requests =
        (0..8).map(|number| request(&format!("/{number}")).band(bands[number % 4]).metadata(&longest[number..]));
    assert_eq!(frontier.put(requests).unwrap(), [true; 8]);
    assert_eq!(frontier.put([request("/1#again"), request("/8")]).unwrap(), [false, true]);
    let mut frontier = rig.reopen_after_kill(frontier);
    let first = next(&mut frontier).unwrap();
    assert!(first.band() == Band::Preferred && first.metadata() == &longest[3..]);
    frontier.release(first).unwrap();
    assert_eq!(drain(&mut frontier), ["/3", "/7", "/2", "/6", "/8", "/1", "/5", "/0", "/4"]);
}

fn urls_come_when_they_are_due_and_in_that_order(rig: Rig) {
    let mut frontier = rig.open();
    let start = SystemTime::now() + Duration::from_millis(300);
    let due = |number: u32| start + Duration::from_millis(20) * (number * 7 % 40);
    frontier.put((0..40).map(|number| request(&format!("/{number}")).due(due(number)))).unwrap();
    let mut frontier = rig.reopen_after_kill(frontier);
    assert_eq!(frontier.stats().unwrap().pages.pending, 40);
    let mut dues = Vec::new();
    while let Some(lease) = next(&mut frontier) {
        let due = due(lease.url().rsplit('/').next().unwrap().parse().unwrap());
        // Redis counts in whole milliseconds.
        assert!(SystemTime::now() + Duration::from_millis(1) >= due, "{}", lease.url());
        dues.push(due);
        frontier.complete(lease, NO_LINKS).unwrap();
    }
    assert!(dues.len() == 40 && dues.is_sorted());
}

fn a_url_that_is_due_in_a_year_stays_pending_and_holds_up_no_other(rig: Rig) {
    let mut frontier = rig.open();
    let year = SystemTime::now() + Duration::from_secs(365 * 24 * 3600);
    frontier.put([request("/later").due(year), request("/now")]).unwrap();
    let lease = next(&mut frontier).unwrap();
    assert_eq!(lease.url(), "http://a.test/now");
    frontier.postpone(lease, year, "").unwrap();
    frontier.close().unwrap();
    let mut frontier = rig.open();
    for _ in 0..5 {
        assert!(matches!(frontier.lease().unwrap(), Next::Wait(_)));
    }
    assert_eq!(frontier.close().unwrap().pages.pending, 2);
}

fn a_postponed_url_goes_to_the_back_with_new_metadata(rig: Rig) {
    let mut frontier = rig.open();
    frontier.put([request("/1").metadata("old"), request("/2")]).unwrap();
    let lease = next(&mut frontier).unwrap();
    frontier.postpone(lease, SystemTime::UNIX_EPOCH, "new").unwrap();
    let mut frontier = rig.reopen_after_kill(frontier);
    let second = next(&mut frontier).unwrap();
    assert_eq!(frontier.complete(second, [request("/3"), request("/1")]).unwrap(), [true, false]);
    let [first, third] = [(); 2].map(|()| next(&mut frontier).unwrap());
    assert_eq!((first.url(), first.metadata()), ("http://a.test/1", &b"new"[..]));
    assert_eq!((third.referrer(), third.depth()), (Some("http://a.test/2"), 1));
}

fn a_refused_call_loses_no_url(rig: Rig) {
    let mut frontier = rig.open();
    let too_long = || request("/big").metadata(vec![0; Request::MAX_METADATA_BYTES + 1]);
    assert!(matches!(frontier.put([request("/1"), too_long()]), Err(Error::MetadataTooLong(_))));
    assert_eq!(frontier.put([request("/1")]).unwrap(), [true]);
    let lease = next(&mut frontier).unwrap();
    assert!(matches!(frontier.complete(lease, [too_long()]), Err(Error::MetadataTooLong(_))));
    let lease = next(&mut frontier).unwrap();
    let mut frontier = rig.reopen_after_kill(frontier);
    assert!(matches!(frontier.complete(lease, NO_LINKS), Err(Error::LeaseLost(_))));
    assert_eq!(drain(&mut frontier), ["/1"]);
}

fn a_host_keeps_its_delay(mut rig: Rig) {
    rig.settings.delay = Duration::from_millis(100);
    let mut frontier = rig.open();
    let before = Instant::now();
    frontier.put(["/1", "/2", "/3"].map(request)).unwrap();
    assert!(drain(&mut frontier).len() == 3 && before.elapsed() >= 2 * rig.settings.delay);
}

fn seeded_calls_with_kills_end_as_the_model_says(mut rig: Rig) {
    rig.settings.per_host = 4;
    let mut rng = fastrand::Rng::with_seed(3);
    let mut frontier = rig.open();
    // Each URL's metadata, for as long as it is pending.
    let mut model = BTreeMap::<String, Option<u8>>::new();
    let mut leases = Vec::new();
    for _ in 0..1500 {
        let due = SystemTime::now() + Duration::from_millis(rng.u64(..2) * rng.u64(..50));
        let metadata = rng.u8(..);
        match rng.u8(..100) {
            0 => {
                leases.clear();
                frontier = rig.reopen_after_kill(frontier);
            }
            1..25 => {
                let url = format!("http://h{}.test/{}", rng.u8(..3), rng.u8(..120));
                let request =
                    url.parse::<Request>().unwrap().band(Band::ALL[rng.usize(..4)]).due(due).metadata([metadata]);
                assert_eq!(frontier.put([request]).unwrap(), [!model.contains_key(&url)]);
                model.entry(url).or_insert(Some(metadata));
            }
            25..55 if !leases.is_empty() => {
                let lease: Lease = leases.swap_remove(rng.usize(..leases.len()));
                let url = lease.url().to_owned();
                if rng.bool() {
                    frontier.postpone(lease, due, [metadata]).unwrap();
                    model.insert(url, Some(metadata));
                } else {
                    frontier.complete(lease, NO_LINKS).unwrap();
                    model.insert(url, None);
                }
            }
            _ => {
                let Next::Ready(lease) = frontier.lease().unwrap() else { continue };
                assert_eq!(model[lease.url()], Some(lease.metadata()[0]), "{}", lease.url());
                assert!(leases.iter().all(|other| other.url() != lease.url()));
                leases.push(lease);
            }
        }
    }
    let mut frontier = rig.reopen_after_kill(frontier);
    let mut left = drain(&mut frontier);
    left.sort();
    assert!(left.iter().eq(model.iter().filter(|(_, metadata)| metadata.is_some()).map(|(url, _)| url)));
    let pages = frontier.close().unwrap().pages;
    assert_eq!([pages.fetched, pages.pending, pages.preferred, pages.deferred], [model.len() as u64, 0, 0, 0]);
}

on_every_store! {
    bands_go_in_order_with_their_metadata_after_a_kill
    urls_come_when_they_are_due_and_in_that_order
    a_url_that_is_due_in_a_year_stays_pending_and_holds_up_no_other
    a_postponed_url_goes_to_the_back_with_new_metadata
    a_refused_call_loses_no_url
    a_host_keeps_its_delay
    seeded_calls_with_kills_end_as_the_model_says
}

#[test]
fn a_put_that_fails_marks_nothing_for_good() {
    let mut rig = Rig::new(Vec::new());
    rig.settings.filter_kind = Some(crate::FilterKind::Fixed);
    rig.settings.capacity = Some(5);
    let requests = |count| (0..count).map(|number| request(&format!("/{number}")));
    let mut frontier = rig.open();
    assert!(matches!(frontier.put(requests(10)), Err(Error::FilterFull { .. })));
    assert!(matches!(frontier.put(requests(5)), Err(Error::FrontierEnded)));
    assert!(matches!(frontier.close(), Err(Error::FrontierEnded)));
    assert_eq!(rig.open().put(requests(5)).unwrap(), [true; 5]);
}

/// In tests a segment is small, so this journal is longer than one.
#[test]
fn a_long_journal_of_version_1_is_split_and_compressed() {
    let rig = Rig::new(Vec::new());
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/version1/folder");
    assert!(
        std::process::Command::new("cp").args(["-R", fixture]).arg(&rig.settings.state).status().unwrap().success()
    );
    let pages_file = rig.settings.state.join("pages.jsonl");
    let records = std::fs::read(&pages_file).unwrap();
    for run in 0..2 {
        let mut frontier = rig.open();
        frontier.put((0..100).map(|number| request(&format!("/{run}/{number}")))).unwrap();
        frontier.close().unwrap();
    }
    assert!(!rig.settings.state.join("journal/frames").exists());

    std::fs::remove_file(&pages_file).unwrap();
    std::fs::remove_dir_all(rig.settings.state.join("queue")).unwrap();
    let mut frontier = rig.open();
    let first = next(&mut frontier).unwrap();
    assert_eq!((first.url(), first.referrer()), ("http://a.test/2", Some("http://a.test/")));
    frontier.release(first).unwrap();
    assert_eq!(drain(&mut frontier).len(), 203);
    assert!(std::fs::read(&pages_file).unwrap() == records);
}
