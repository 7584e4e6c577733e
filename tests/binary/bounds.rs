//! Sites that send too much, or too slowly.

use std::io::{Read, Write};
use std::time::Duration;

use rustix::process::Signal;

use crate::support::*;

fn stall_after(bytes: usize) -> Reply {
    Reply::raw(move |stream| {
        stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\n\r\n")?;
        stream.write_all(&vec![b' '; bytes])?;
        stream.read(&mut [0]).map(drop)
    })
}

fn seeds(sites: &[Site]) -> String {
    sites.iter().map(|site| site.url("/ ")).collect()
}

/// With a timeout of an hour, the healthy page can come only if it does not wait for the others.
#[test]
fn large_bodies_that_stall_hold_up_no_other() {
    let stalling: Vec<_> = (0..12).map(|_| Site::of([("/", stall_after(8 << 20))])).collect();
    let large = text("text/html", " ".repeat(3 << 20) + "<a href=/last>");
    let (scratch, healthy) = (Scratch::new(), Site::of([("/", page("/large").after(1500)), ("/large", large)]));
    let _running = scratch.start_crawl(&healthy, &format!("{} --timeout 1h", seeds(&stalling)));
    wait_until(|| healthy.hits().len() == 3);
}

#[test]
fn hosts_that_drip_make_way_for_the_others() {
    let dripping: Vec<_> = (0..12).map(|_| Site::of([("/", stall_after(1))])).collect();
    let (scratch, healthy) = (Scratch::new(), Mesh::new(100));
    let line = format!("run {} {} --delay 0 --concurrency 8 --timeout 1h", seeds(&dripping), healthy.site.url("/"));
    let _running = scratch.start(&line);
    wait_until(|| healthy.site.hits().len() == 100);
    assert!(dripping.iter().all(|site| site.hits().len() <= 3));
    assert_eq!(scratch.stats()["pages"]["retries"], 0);
}

fn crawl_a_page_of_many_links(flags: &str) {
    let html: String =
        (0..30_000).map(|number| format!("<a href=/{}><a href=//away.test/{number}>", number % 20_000)).collect();
    let (scratch, site) = (Scratch::new(), Site::of([("/", text("text/html", html))]));
    scratch.crawl(&site, &format!("--max-pages 1 --links --warc --extract first=a@href {flags}"));
    let (record, stats) = (&scratch.records()[0], scratch.run(&format!("stats --json {flags}")).json());
    assert_eq!([&record["links"], &record["new_links"], &stats["pages"]["pending"]], [60_000, 20_000, 20_000]);
    let links = &stats["links"];
    assert_eq!([&links["new"], &links["duplicate"], &links["skipped"]["scope"]], [20_000, 10_000, 30_000]);
    assert!(record["first"] == site.url("/0") && record["warc_file"].is_string() && stats["filter"]["urls"] == 20_001);
    assert_eq!(scratch.run("export links").exits(0).stdout.lines().count(), 50_000);
    assert!(scratch.files("crawl/tmp").is_empty());
}

#[test]
fn a_page_of_many_links_is_admitted_in_portions_and_counts_as_one() {
    crawl_a_page_of_many_links("");
}

#[test]
#[ignore = "needs redis-server"]
fn a_worker_admits_a_page_of_many_links_in_portions() {
    let redis = Redis::new("");
    crawl_a_page_of_many_links(&format!("--redis {} --job j", redis.url()));
}

#[test]
fn costly_rules_are_obeyed_like_any() {
    let rules: String = (0..20_000).map(|number| format!("Disallow: /*x{number}y\n")).collect();
    let robots = text("text/plain", format!("User-agent: *\nDisallow: /*?\n{rules}"));
    let site = Site::of([("/robots.txt", robots), ("/", page("/ax7y /p?utm_source=x /ok /p"))]);
    let scratch = Scratch::new();
    scratch.crawl(&site, "");
    site.expect("/ /ok /p");
    assert_eq!(scratch.stats()["pages"]["blocked"], 2);
}

#[test]
fn a_hang_up_stops_the_run_unless_it_is_under_nohup() {
    let (scratch, mesh) = (Scratch::new(), Mesh::spoiled(300, |_, reply| reply.after(10)));
    for (wrapper, requests, code) in [("env", 20, 129), ("nohup", 100, 0)] {
        let running =
            scratch.spawn(std::process::Command::new(wrapper).args([BINARY, "run", &mesh.site.url("/"), "--delay=0"]));
        wait_until(|| mesh.site.requests() >= requests);
        running.signal(Signal::HUP);
        std::thread::sleep(Duration::from_millis(2));
        running.signal(Signal::HUP);
        running.wait().exits(code);
    }
    scratch.expect_whole(&mesh, 0);
}

#[test]
fn a_filter_that_finds_no_memory_is_an_error() {
    let (scratch, site) = (Scratch::new(), Site::of([]));
    for capacity in ["1e9", "3.7e8"] {
        for command in ["dedup".to_owned(), format!("run {} --state {capacity}", site.url("/"))] {
            let line = format!("ulimit -v 2000000; seq -f a.test/%g 999 | $CRAWLER {command} --capacity {capacity}");
            scratch.shell(&line).exits(1).says("memory");
        }
    }
}

on_both_stores!(more_hosts_than_sockets_are_worked_through_a_set_at_a_time);

/// 120 open files leave room for the connections of 26 hosts.
fn more_hosts_than_sockets_are_worked_through_a_set_at_a_time(scratch: &Scratch) {
    let sites: Vec<_> = (0..100).map(|_| Mesh::new(20).site).collect();
    let flags = "--delay 0s --concurrency 8";
    scratch.shell(&format!("ulimit -n 120 && $CRAWLER run {} {flags}", seeds(&sites))).exits(0);
    assert!(sites.iter().all(|site| site.hits().len() == 20));
    let connections: usize = sites.iter().map(Site::connections).sum();
    assert!(connections < 400, "{connections} connections for 2,100 requests");
}
