//! Stopping in every way, and damage to the state folder.

use std::fs;
use std::time::Duration;

use rustix::process::Signal;

use crate::support::*;

const JOURNAL: &str = "crawl/journal/frames";

/// A crawl of 1,500 pages that has ended after 500.
fn begun() -> (Scratch, Mesh) {
    let (scratch, mesh) = (Scratch::new(), Mesh::new(1500));
    scratch.crawl(&mesh.site, "--per-host 8 --max-pages 500");
    (scratch, mesh)
}

#[test]
fn kills_at_any_moment_lose_nothing_and_repeat_only_what_was_in_flight() {
    let (scratch, mesh, mut rng) = (Scratch::new(), Mesh::new(3000), fastrand::Rng::with_seed(1));
    for kill in 0..24 {
        let (_running, goal) = (
            scratch.start_crawl(&mesh.site, "--per-host 4 --snapshot-every 10ms"),
            mesh.site.requests() + rng.usize(1..200),
        );
        // The first kills, and every other one, fall into the start-up.
        match kill < 6 || kill % 2 == 0 {
            true => std::thread::sleep(Duration::from_micros(rng.u64(..60_000))),
            false => wait_until(|| mesh.site.requests() >= goal),
        }
    }
    scratch.crawl(&mesh.site, "--per-host 4");
    scratch.expect_whole(&mesh, 24 * repeats_per_kill(4));
}

#[test]
fn a_signal_repeats_nothing() {
    let (scratch, mesh) = (Scratch::new(), Mesh::spoiled(900, |_, reply| reply.after(10)));
    for (signal, code, requests) in [(Signal::INT, 130, 100), (Signal::TERM, 143, 300)] {
        let running = scratch.start_crawl(&mesh.site, "--per-host 8");
        wait_until(|| mesh.site.requests() >= requests);
        running.signal(signal);
        running.wait().exits(code).says("To resume");
    }
    assert!(!scratch.crawl(&mesh.site, "--per-host 16").stderr.contains("warning"));
    scratch.expect_whole(&mesh, 0);
}

#[test]
fn a_second_signal_does_not_wait_for_a_slow_page() {
    let (scratch, site) = (Scratch::new(), Site::of([("/", page("").after(600_000))]));
    let mut running = scratch.start_crawl(&site, "--timeout 1h");
    wait_until(|| site.hits().len() == 1);
    wait_until(|| running.has_ended() || (running.signal(Signal::INT), false).1);
    running.wait().exits(130);
    assert_eq!(scratch.stats()["pages"]["pending"], 1);
}

#[test]
fn whatever_is_derived_is_rebuilt_when_it_is_missing_cut_or_overwritten() {
    type Harm = fn(Vec<u8>) -> Option<Vec<u8>>;
    let harms: [Harm; 3] = [
        |_| None,
        |bytes| Some(bytes[..bytes.len() / 3].to_vec()),
        |bytes| Some([&bytes[..bytes.len() / 2], &vec![0; bytes.len().div_ceil(2)]].concat()),
    ];
    let (scratch, mesh) = (Scratch::new(), Mesh::new(3000));
    scratch.crawl(&mesh.site, "--per-host 8 --max-pages 300");
    for part in ["snapshots", "queue/hosts", "queue/chunks", "pages.jsonl"] {
        for harm in harms {
            for (path, bytes) in scratch
                .files("crawl")
                .into_iter()
                .filter(|(path, _)| path.starts_with(scratch.path("crawl").join(part)))
            {
                harm(bytes).map_or_else(|| fs::remove_file(&path), |bytes| fs::write(&path, bytes)).unwrap();
            }
            let ran = scratch.crawl(&mesh.site, "--per-host 8 --max-pages 100");
            assert_eq!(ran.stderr.contains("rebuilding it from the journal"), part != "pages.jsonl", "{part}: {ran:?}");
        }
    }
    scratch.crawl(&mesh.site, "--per-host 8");
    scratch.expect_whole(&mesh, 0);
}

#[test]
fn a_torn_tail_is_cut_and_snapshots_ahead_of_it_are_not_trusted() {
    let (scratch, mesh) = begun();
    let journal = scratch.read(JOURNAL);
    scratch.write(JOURNAL, [&journal[..journal.len() * 9 / 10], b"torn"].concat());
    scratch.crawl(&mesh.site, "--per-host 8").says("ahead of the journal");
    scratch.expect_whole(&mesh, 100);
}

#[test]
fn damage_before_the_tail_changes_nothing_and_its_advice_works() {
    let (scratch, mesh) = begun();
    let mut journal = scratch.read(JOURNAL);
    let middle = journal.len() / 2;
    journal[middle] ^= 1;
    scratch.write(JOURNAL, journal);
    let before = scratch.files("crawl");
    let ran = scratch.start_crawl(&mesh.site, "").wait().exits(1).says("is damaged at byte");
    assert!(scratch.files("crawl") == before);
    scratch.shell(ran.stderr.split('`').nth(1).unwrap()).exits(0);
    scratch.crawl(&mesh.site, "--per-host 8");
    scratch.expect_whole(&mesh, 400);
}

#[test]
fn a_missing_journal_does_not_cost_the_records() {
    let (scratch, mesh) = begun();
    fs::remove_file(scratch.path(JOURNAL)).unwrap();
    scratch.start_crawl(&mesh.site, "").wait().exits(1).says("cannot resume");
    assert_eq!(scratch.records().len(), 500);
}

#[test]
fn a_full_disk_stops_the_crawl_and_it_resumes_once_there_is_room() {
    let (scratch, mesh) = (Scratch::new(), Mesh::new(1500));
    for blocks in [0, 1, 100, 101, 700] {
        let run = format!(
            "ulimit -f {blocks} && $CRAWLER run {} --delay 0 --per-host 8 --snapshot-every 20ms",
            mesh.site.url("/")
        );
        scratch.shell(&run).exits(1).says("make room on the disk");
    }
    scratch.crawl(&mesh.site, "--per-host 8");
    scratch.expect_whole(&mesh, 5 * repeats_per_kill(8));
}

#[test]
fn new_seeds_join_and_old_ones_keep_their_scope() {
    let ((scratch, mesh), other) = (begun(), Site::of([("/", page("/a"))]));
    scratch.crawl(&other, "--per-host 8");
    other.expect("/ /a");
    assert_eq!((mesh.site.hits().len(), &scratch.stats()["seeds"]["new"]), (1500, &2.into()));
}

#[test]
fn filter_settings_are_remembered_and_new_ones_rebuild_it() {
    let (scratch, mesh) = begun();
    scratch.crawl(&mesh.site, "--per-host 8 --max-pages 200 --capacity 100 --error-rate 1e-9");
    scratch.crawl(&mesh.site, "--per-host 8");
    scratch.expect_whole(&mesh, 0);
    let filter = &scratch.stats()["filter"];
    assert_eq!((&filter["capacity"], &filter["error_rate"]), (&100.into(), &1e-9.into()));
    assert!((1e-30..1e-9).contains(&filter["false_positive_rate"].as_f64().unwrap()), "{filter}");
}

#[test]
fn urls_that_a_run_leaves_out_return_when_the_settings_allow() {
    let (scratch, site) = (Scratch::new(), Site::of([("/", page("/a /b"))]));
    scratch.crawl(&site, "--max-pages 1");
    scratch.crawl(&site, "--exclude /b");
    site.expect("/ /a");
    assert_eq!(scratch.stats()["pages"]["set_aside"], 1);
    scratch.crawl(&site, "");
    assert_eq!(scratch.record(&site.url("/b"))["referrer"], site.url("/"));
}

#[test]
fn changed_key_rules_and_newer_formats_are_refused_untouched() {
    let (scratch, mesh) = begun();
    let before = scratch.files("crawl");
    scratch
        .start_crawl(&mesh.site, "--merge www --drop-params ref")
        .wait()
        .exits(1)
        .says("`merge www` was added")
        .says("drop-params ref");
    assert!(scratch.files("crawl") == before);
    scratch.write("crawl/format", "crawler state 999\n");
    let before = scratch.files("crawl");
    scratch.start_crawl(&mesh.site, "").wait().exits(1).says("newer format");
    scratch.run("stats").exits(1).says("newer format");
    assert!(scratch.files("crawl") == before);
}

#[test]
fn a_folder_that_holds_something_else_is_left_alone() {
    let (scratch, site) = (Scratch::new(), Site::of([]));
    fs::create_dir(scratch.path("crawl")).unwrap();
    scratch.write("crawl/pages.jsonl", "mine");
    for flags in ["", "--state crawl/pages.jsonl"] {
        scratch.start_crawl(&site, flags).wait().exits(1).says("something other than a crawl");
    }
    assert_eq!(scratch.files("crawl").into_values().collect::<Vec<_>>(), [b"mine"]);
}

#[test]
fn stats_work_during_a_crawl_and_a_second_run_is_refused() {
    let (scratch, site) = (Scratch::new(), Site::of([("/", page("/a /slow")), ("/slow", page("").after(600_000))]));
    scratch.run("stats").exits(1).says("no crawl in");
    let mut running = scratch.start_crawl(&site, "--per-host 1 --timeout 1h");
    wait_until(|| site.hits().len() == 3);
    let pages = &scratch.stats()["pages"];
    // The answer for /a is held until the next.
    assert_eq!([&pages["fetched"], &pages["pending"]], [1, 2]);
    scratch.start_crawl(&site, "").wait().exits(1).says("another crawler is running");
    assert!(!running.has_ended());
}
