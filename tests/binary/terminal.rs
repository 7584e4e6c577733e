//! What a run prints, and how its flags change that.

use std::io::{BufRead, BufReader};

use serde_json::Value;

use crate::support::*;

fn site_with_dead_links() -> Site {
    Site::of([("/", page("/a /gone /a /bad")), ("/a", page("/gone")), ("/gone", status(404)), ("/bad", status(500))])
}

#[test]
fn a_summary_says_what_came_what_went_wrong_and_what_to_run() {
    let summary = Scratch::new().crawl(&site_with_dead_links(), "--retries 0 --state s").stderr;
    let expected = [
        "In all: 3 fetched, 1 failed.",
        "Hit rate: 40.0% of 5 links led to a URL that was known already.",
        "2 dead pages:",
        "  404 Not Found: 1",
        "  500 Internal Server Error: 1",
        "To list the dead pages, run `crawler export broken --state s`.",
        "1 page failed. To try again, run `crawler resume --state s --retry-failed`.",
        "For more, run `crawler stats --state s` or `crawler report --state s`.",
    ];
    assert_eq!(summary.lines().skip_while(|line| !line.starts_with("In all")).collect::<Vec<_>>(), expected);
}

#[test]
fn quiet_prints_nothing_and_verbose_each_request_and_neither_sticks() {
    let scratch = Scratch::new();
    let site = site_with_dead_links();
    assert_eq!(scratch.crawl(&site, "-q --max-pages 1 --retries 1").stderr, "");
    let lines = scratch.run("resume -qv").exits(0).stderr;
    assert_eq!(lines.lines().count(), site.requests() - 2, "{lines}");
    assert!(lines.lines().any(|line| line.starts_with("404 ") && line.ends_with(&site.url("/gone"))), "{lines}");
    assert!(!scratch.run("resume --retry-failed --retries 0").says("Done").stderr.contains(" ms "));
}

on_both_stores!(records_come_on_standard_output_as_they_are_stored broken_links_need_no_link_graph);

fn records_come_on_standard_output_as_they_are_stored(scratch: &Scratch) {
    let printed = scratch.crawl(&site_with_dead_links(), "--retries 0 --output - --warc").stdout;
    assert_eq!(printed.as_bytes(), scratch.read("crawl/pages.jsonl"));
    assert_eq!(scratch.run("resume --retry-failed").exits(0).stdout, "");
}

#[test]
fn a_record_comes_before_the_run_ends_and_a_closed_pipe_stops_it_quietly() {
    let scratch = Scratch::new();
    let mesh = Mesh::new(100_000);
    let mut running = scratch.start_crawl(&mesh.site, "-o -");
    let stdout = running.0.as_mut().unwrap().stdout.take().unwrap();
    let first: Value = serde_json::from_str(&BufReader::new(stdout).lines().next().unwrap().unwrap()).unwrap();
    assert_eq!(first["url"], mesh.site.url("/"));
    assert!(!running.wait().exits(0).says("Stopped").stderr.contains("error"));
    scratch.shell("$CRAWLER resume -o - >/dev/full").exits(1).says("cannot write to standard output");
    scratch.run("resume --output pages.json").exits(2).says("--output - > FILE");
}

fn broken_links_need_no_link_graph(scratch: &Scratch) {
    let site = site_with_dead_links();
    scratch.crawl(&site, "--max-pages 1 --retries 0");
    scratch.run("export broken --fail").exits(0);
    scratch.run("resume").exits(0);
    let mut rows: Vec<_> = scratch.run("export broken --fail").exits(1).stdout.lines().map(String::from).collect();
    rows.sort();
    let row = |path, status| format!("{}\t{status}\t{}\t", site.url(path), site.url("/"));
    assert_eq!(rows, [row("/bad", 500), row("/gone", 404)]);
    scratch.run("export broken").exits(0);
}

#[test]
fn a_redirect_loop_has_each_of_its_links_once() {
    let scratch = Scratch::new();
    let site = Site::of([("/", page("/a")), ("/a", redirect("/b")), ("/b", redirect("/a"))]);
    scratch.crawl(&site, "--links");
    let links = scratch.run("export links").exits(0).stdout.replace(&site.url(""), "");
    assert_eq!(links, "/\t/a\n/a\t/b\n/b\t/a\n");
}

#[test]
fn another_tools_flag_gets_ours() {
    Scratch::new().run("run http://127.0.0.1:1/ --depth=2").exits(2).says("use '--max-depth'");
}

#[test]
fn accents_in_headers_are_sent_as_utf8() {
    let site = Site::of([]);
    Scratch::new().crawl(&site, "--user-agent 'Müller-bot/1.0' --header 'X-Who: José' --header 'Cookie: a=é'");
    let request = site.log().pop().unwrap();
    let sent = ["user-agent", "x-who", "cookie"].map(|name| request.header(name).unwrap());
    assert_eq!(sent, ["Müller-bot/1.0", "José", "a=é"]);
}

#[test]
fn a_missing_format_file_is_named_with_what_it_held() {
    let scratch = Scratch::new();
    scratch.crawl(&Site::of([]), "");
    let format = String::from_utf8(scratch.read("crawl/format")).unwrap();
    std::fs::remove_file(scratch.path("crawl/format")).unwrap();
    for command in ["stats", "resume"] {
        scratch.run(command).exits(1).says("crawl/format is missing").says(&format!("`{}`", format.trim()));
    }
}
