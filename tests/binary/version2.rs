//! What format version 2 has stored opens whole.
//!
//! `tests/version2` has a folder, and a job with its worker's folder, of the same crawl of `http://a.test/` with
//! `--extract heading=h1`. `/`, `/1` and `/2` have the ETag `"1"`, `/failed` got a 500, `/blocked` is forbidden and
//! `/aside` is set aside. All were refreshed once, and a second refresh was stopped after one page.
//! It also has a catalog, whose server was killed after its last put.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crawler::Settings;
use crawler::catalog::{Catalog, Change, LeaseLimits, Put, PutOutcome, QueueName};

use crate::support::*;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/version2");

fn copy_of(folder: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.shell(&format!("cp -R '{FIXTURES}/{folder}' crawl")).exits(0);
    scratch
}

fn own_page(request: &Request) -> Reply {
    if request.header("if-none-match") == Some("\"1\"") {
        return status(304);
    }
    let path = request.path.trim_start_matches("http://a.test");
    let targets = ["1", "2", "failed", "blocked", "aside"].iter().filter(|_| path == "/");
    let links: String = targets.map(|target| format!("<a href=/{target}>x</a>")).collect();
    text("text/html", format!("<title>{path}</title><h1>{path}</h1>{links}"))
}

fn refresh_all(proxy: &Site, job: &str) -> String {
    format!(
        "run --proxy {} --delay 0s --per-host 1 --extract heading=h1 --ignore-robots --refresh 0s {job}",
        proxy.url("")
    )
}

#[track_caller]
fn expect_whole(scratch: &Scratch, job: &str) {
    let stats = scratch.run(&format!("stats --json {job}")).exits(0).json();
    let counts = ["fetched", "failed", "blocked", "set_aside", "pending"].map(|name| &stats["pages"][name]);
    assert_eq!(counts, [6, 0, 0, 0, 0]);
    // The three good pages are known as they were.
    assert_eq!((scratch.records().len(), &stats["refresh"]["changed"]), (4 + 3, &0.into()));
    assert!(stats["refresh"]["unchanged"].as_u64().unwrap() >= 4 + 3, "{stats}");
}

/// Each round kills a first run after more changes, until that gets as far as its first page.
fn upgrade_with_kills(prepare: impl Fn() -> (Scratch, Option<Redis>)) {
    for changes_before_kill in 0.. {
        let (scratch, redis) = prepare();
        let job = redis.as_ref().map(|redis| format!("--redis {} --job j", redis.url())).unwrap_or_default();
        let is_upgraded = Arc::new(AtomicBool::new(false));
        let stalling_proxy = Site::new({
            let is_upgraded = is_upgraded.clone();
            move |request| {
                is_upgraded.store(true, Ordering::Relaxed);
                own_page(request).after(600_000)
            }
        });
        let stored = || (file_lengths(&scratch.path("crawl")), redis.as_ref().map(|redis| redis.run::<u64>("DBSIZE")));
        let killed = scratch.start(&refresh_all(&stalling_proxy, &job));
        for _ in 0..changes_before_kill {
            let before = stored();
            wait_until(|| stored() != before || is_upgraded.load(Ordering::Relaxed));
        }
        drop(killed);

        scratch.run(&refresh_all(&Site::new(own_page), &job)).exits(0);
        expect_whole(&scratch, &job);
        if is_upgraded.load(Ordering::Relaxed) {
            break;
        }
    }
}

#[test]
fn a_folder_is_upgraded_whenever_it_is_killed() {
    upgrade_with_kills(|| (copy_of("folder"), None));
}

#[test]
#[ignore = "needs redis-server"]
fn a_job_is_upgraded_whenever_it_is_killed() {
    upgrade_with_kills(|| {
        let redis = Redis::new("");
        redis.load(&format!("{FIXTURES}/job.resp"));
        (copy_of("worker"), Some(redis))
    });
}

#[test]
fn a_folder_is_resumed_with_its_last_settings_and_gets_a_further_field() {
    let (scratch, proxy) = (copy_of("folder"), Site::new(own_page));
    let resume = |flags: &str| scratch.run(&format!("resume --proxy {} {flags}", proxy.url(""))).exits(0);
    resume("");
    assert_eq!(scratch.stats()["refresh"]["not_modified"], 4 + 3);
    resume("--refresh off --extract heading=h1 --extract name=title").says("5 for --extract");
    assert_eq!(scratch.records().iter().filter(|record| record["name"].is_string()).count(), 5);
}

#[test]
fn a_catalog_keeps_its_urls_with_their_dates_and_metadata() {
    let scratch = copy_of("catalog");
    let mut settings = Settings::default();
    settings.state = scratch.path("crawl");
    for _ in 0..2 {
        let mut catalog = Catalog::open(&settings).unwrap();
        let mut date_of = |url| catalog.find(&QueueName::default(), url).unwrap().unwrap().date;
        assert_eq!([date_of("http://a.test/done"), date_of("http://a.test/later")], [None, Some(4_102_444_800)]);
        let again = Put::new(QueueName::default(), "http://a.test/done", Change::Discover);
        assert_eq!(catalog.put(&[again]).unwrap(), [PutOutcome::Duplicate]);
        let due = catalog.find(&QueueName::default(), "http://a.test/due").unwrap().unwrap();
        assert_eq!(due.metadata, br#"{"depth":["1"]}"#);
        catalog.close().unwrap();
    }
    let leased = Catalog::open(&settings).unwrap().lease(&LeaseLimits::default()).unwrap();
    assert_eq!(Vec::from_iter(leased.iter().map(|item| &item.url)), ["http://a.test/due"]);
}
