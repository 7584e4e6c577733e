//! What was fetched outlives damage to the journal, and what is derived from the journal is mended.

use std::fs;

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
