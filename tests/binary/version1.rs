//! What format version 1 has stored opens whole.
//!
//! `tests/version1` has a folder, and a job with its worker's folder, of the same crawl of `http://a.test/`. Five pages
//! have records, of which `/failed` got a 503. `/blocked` is forbidden, `/aside` is set aside, and `/2` and `/3` are pending.

use std::collections::BTreeSet;

use crate::support::*;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/version1");

fn copy_of(folder: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.shell(&format!("cp -R '{FIXTURES}/{folder}' crawl")).exits(0);
    scratch
}

fn own_page(request: &Request) -> Reply {
    text("text/html", format!("<title>{}</title>", request.path))
}

/// The command that brings back all that the crawl has left, through `proxy`.
fn take_the_rest(proxy: &Site) -> String {
    format!(
        "run --proxy {} --delay 0s --per-host 1 --retry-failed --ignore-robots --prefer 3 --links --warc",
        proxy.url("")
    )
}

#[track_caller]
fn expect_whole(scratch: &Scratch, flags: &str) {
    let stats = scratch.run(&format!("stats --json {flags}")).exits(0).json();
    let counts = ["fetched", "failed", "blocked", "set_aside", "pending"].map(|name| &stats["pages"][name]);
    assert_eq!(counts, [9, 0, 0, 0, 0]);
    assert_eq!(scratch.run(&format!("export links {flags}")).exits(0).stdout.lines().count(), 8);
    assert_eq!(scratch.record("http://a.test/aside")["referrer"], "http://a.test/");
}

const THE_REST: &str = "http://a.test/3 http://a.test/2 http://a.test/aside http://a.test/failed http://a.test/blocked";

#[test]
fn a_folder_is_read_untouched_and_then_resumed() {
    let scratch = copy_of("folder");
    let before = scratch.files("crawl");
    assert_eq!(scratch.run("export pending").exits(0).stdout, "http://a.test/2\nhttp://a.test/3\n");
    let it = scratch.run("explain http://a.test/target --json").exits(0).json();
    assert_eq!(it["referrers"], serde_json::json!(["http://a.test/moved", "http://a.test/"]));
    assert!(scratch.files("crawl") == before);

    let proxy = Site::new(own_page);
    scratch.run(&take_the_rest(&proxy)).exits(0);
    assert_eq!(proxy.hits().join(" "), THE_REST);
    expect_whole(&scratch, "");
    assert_eq!((scratch.records().len(), scratch.read("crawl/format")), (9, b"crawler state 3\n".into()));
}

/// Each round kills the run one change of its folder later, until the run gets as far as its last request.
#[test]
fn an_upgrade_survives_a_kill_at_any_moment() {
    const LAST_PAGE: &str = "http://a.test/blocked";
    for changes_before_kill in 1.. {
        let scratch = copy_of("folder");
        let stalling_proxy =
            Site::new(|request| own_page(request).after(if request.path == LAST_PAGE { 600_000 } else { 0 }));
        let is_at_last_request = || stalling_proxy.hits().iter().any(|url| url == LAST_PAGE);
        let folder = scratch.path("crawl");
        let mut lengths = file_lengths(&folder);
        let killed = scratch.start(&take_the_rest(&stalling_proxy));
        for _ in 0..changes_before_kill {
            wait_until(|| file_lengths(&folder) != lengths || is_at_last_request());
            lengths = file_lengths(&folder);
        }
        drop(killed);

        scratch.run(&take_the_rest(&Site::new(own_page))).exits(0);
        expect_whole(&scratch, "");
        assert_eq!(scratch.records().len(), 9, "after {changes_before_kill} changes");
        if is_at_last_request() {
            break;
        }
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_job_and_its_worker_are_resumed() {
    let (redis, scratch, proxy) = (Redis::new(""), copy_of("worker"), Site::new(own_page));
    redis.load(&format!("{FIXTURES}/job.resp"));

    let job = format!("--redis {} --job j", redis.url());
    assert_eq!(scratch.run(&format!("export pending {job}")).exits(0).stdout, "http://a.test/2\nhttp://a.test/3\n");
    scratch.run(&format!("{} {job}", take_the_rest(&proxy))).exits(0);
    assert_eq!(proxy.hits().join(" "), THE_REST);
    expect_whole(&scratch, &job);
    assert!(redis.run::<String>("HGET crawler:job:{j} about").contains("\"version\":3"));
}

#[test]
fn a_folder_is_refreshed_and_claims_no_change_that_it_cannot_see() {
    let scratch = copy_of("folder");
    let proxy = Site::new(|request| match request.path.as_str() {
        "http://a.test/target" | "http://a.test/robots.txt" => status(404),
        "http://a.test/moved" => redirect("/target"),
        _ => text("text/html", format!("<title>{}</title>Visit {}", request.path, request.earlier)),
    });
    let refresh = || {
        scratch.run(&format!("run --proxy {} --delay 0s --per-host 1 --refresh 0s", proxy.url(""))).exits(0);
        let changes = scratch.run("export changes").exits(0).stdout.replace("http://a.test", "").replace('\t', " ");
        changes.lines().map(String::from).collect::<BTreeSet<_>>()
    };
    let first = ["/2 new", "/3 new", "/aside new", "/blocked new", "/failed new", "/target gone"];
    assert_eq!(refresh(), first.map(String::from).into());
    assert_eq!(scratch.stats()["refresh"]["not_compared"], 2);
    assert!(refresh().contains("/ changed"));
}
