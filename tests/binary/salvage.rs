//! What was fetched outlives damage to the journal, and what is derived from the journal is mended.

use std::fs;
use std::time::{Duration, SystemTime};

use crate::support::*;

const JOURNAL: &str = "crawl/journal/frames";
const FLAGS: &str = "--per-host 8 --warc --warc-size 20KiB --links";

fn finished() -> (Scratch, Mesh) {
    let (scratch, mesh) = (Scratch::new(), Mesh::new(300));
    scratch.crawl(&mesh.site, FLAGS);
    (scratch, mesh)
}

fn count(scratch: &Scratch, command: &str) -> usize {
    scratch.shell(command).exits(0).stdout.trim().parse().unwrap()
}

#[test]
fn what_a_cut_journal_cannot_vouch_for_is_moved_aside_and_its_names_are_not_used_again() {
    let (scratch, mesh) = finished();
    let journal = scratch.read(JOURNAL);
    scratch.write(JOURNAL, &journal[..journal.len() / 4]);
    scratch
        .crawl(&mesh.site, &format!("{FLAGS} --max-pages 0"))
        .says("WARC records")
        .says("pages.jsonl")
        .says("recovered");
    assert_eq!(count(&scratch, "zcat crawl/warc/* crawl/recovered/warc/* | grep -ac '^GET /[0-9]* '"), 300);
    assert_eq!(count(&scratch, "cat crawl/pages.jsonl crawl/recovered/pages* | wc -l"), 300);
    scratch.crawl(&mesh.site, FLAGS);
    scratch.expect_whole(&mesh, 300);
    assert_eq!(count(&scratch, "zcat crawl/warc/* | grep -ac '^GET /[0-9]* '"), 300);
    assert_eq!(count(&scratch, "(ls crawl/warc; ls crawl/recovered/warc) | sort | uniq -d | wc -l"), 0);
}

#[test]
fn archives_without_a_journal_are_left_alone() {
    let (scratch, mesh) = finished();
    scratch.shell("cd crawl && rm -r journal queue snapshots pages.jsonl").exits(0);
    let before = scratch.files("crawl");
    scratch.start_crawl(&mesh.site, FLAGS).wait().exits(1).says("cannot resume");
    assert!(scratch.files("crawl") == before);
}

/// Lets the crawl's journal grow into its third segment, with URLs that are never due.
fn lengthen_journal(scratch: &Scratch, site: &Site) {
    let mut settings = crawler::Settings::default();
    settings.state = scratch.path("crawl");
    let mut frontier = crawler::Frontier::open(&settings).unwrap();
    let in_a_year = SystemTime::now() + Duration::from_secs(365 * 24 * 3600);
    for number in 0..600 {
        let request: crawler::Request = site.url(&format!("/later/{number}")).parse().unwrap();
        frontier.put([request.due(in_a_year).metadata(vec![b'x'; 60_000])]).unwrap();
    }
    frontier.close().unwrap();
}

#[test]
fn a_missing_segment_of_the_journal_is_named_and_nothing_is_changed() {
    let (scratch, mesh) = finished();
    lengthen_journal(&scratch, &mesh.site);
    scratch.shell("rm crawl/journal/frames.000001* && test -e crawl/journal/frames.000002").exits(0);
    let run = format!("run {}", mesh.site.url("/"));
    let before = scratch.files("crawl");
    for command in [&run, "resume", "stats", "export pages"] {
        scratch.run(command).exits(1).says("crawl/journal/frames.000001.zst is missing").says("above 1");
    }
    assert!(scratch.files("crawl") == before);

    fs::remove_file(scratch.path("crawl/journal/frames.000002")).unwrap();
    scratch.run("resume --max-pages 0").exits(0);
    assert_eq!(scratch.records().len(), 300);
}

fn move_archives_between_kills(flags: &str) {
    let (scratch, mesh) = (Scratch::new(), Mesh::new(900));
    for kill in 1..=3 {
        let running = scratch.start_crawl(&mesh.site, flags);
        wait_until(|| mesh.site.requests() > kill * 200);
        drop(running);
        fs::rename(scratch.path("crawl/warc"), scratch.path(&format!("moved{kill}"))).unwrap();
    }
    scratch.crawl(&mesh.site, flags);
    assert!(scratch.records().len() == 900 && mesh.site.hits().len() <= 900 + 3 * 16, "{}", mesh.site.hits().len());
    assert_eq!(count(&scratch, "for folder in moved* crawl/warc; do ls $folder; done | sort | uniq -d | wc -l"), 0);
}

#[test]
fn archives_may_be_moved_after_a_kill() {
    move_archives_between_kills(FLAGS);
}

#[test]
#[ignore = "needs redis-server"]
fn a_workers_archives_may_be_moved_after_a_kill() {
    let redis = Redis::new("");
    move_archives_between_kills(&format!("{FLAGS} --redis {} --job j", redis.url()));
}

#[test]
fn damage_inside_the_records_is_mended() {
    let (scratch, mesh) = finished();
    let whole = scratch.read("crawl/pages.jsonl");
    let mut damaged = whole.clone();
    damaged[9000] ^= 1;
    scratch.write("crawl/pages.jsonl", damaged);
    scratch.crawl(&mesh.site, FLAGS).says("differs from the journal");
    assert!(scratch.read("crawl/pages.jsonl") == whole && !scratch.path("crawl/recovered").exists());
}

#[test]
fn damage_in_the_link_graph_costs_only_its_page() {
    let (scratch, _mesh) = finished();
    let whole = scratch.run("export links").exits(0).stdout.lines().count();
    let mut links = scratch.read("crawl/links/00000.zst");
    links[500] ^= 1;
    scratch.write("crawl/links/00000.zst", links);
    let left = scratch.run("export links").exits(1).says("the links of one page").stdout.lines().count();
    assert!((whole - 8..whole).contains(&left), "{left} of {whole}");
}
