//! Servers that fail.

use std::io::{Read, Write};
use std::time::{Duration, SystemTime};

use serde_json::json;

use crate::support::*;

fn cut_short() -> Reply {
    Reply::raw(|stream| {
        stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\nContent-Length: 99\r\n\r\n<a href=/half>")
    })
}

#[test]
fn passing_faults_are_retried_and_one_record_has_the_last_outcome() {
    let site = Site::new(|request| match (&request.path[1..], request.earlier) {
        ("", _) => page("/408 /1 /503 /2 /reset /3 /cut /4 /slow /404 /always"),
        ("always", _) => status(500),
        ("reset", 0) => Reply::raw(|_| Ok(())),
        ("cut", 0) => cut_short(),
        ("slow", 0) => page("").after(5000),
        (code, 0) if code.len() == 3 => status(code.parse().unwrap()),
        _ => page(&request.path),
    });
    let scratch = Scratch::new();
    scratch.crawl(&site, "--timeout 1s --per-host 1");
    for (paths, expected) in [
        ("/408 /503 /reset /cut /slow", json!([200, null, 2])),
        ("/404", json!([404, null, 1])),
        ("/always", json!([500, null, 3])),
    ] {
        for record in paths.split(' ').map(|path| scratch.record(&site.url(path))) {
            assert_eq!(json!([record["status"], record["error"], record["tries"]]), expected, "{record}");
        }
    }
    let tries: Vec<_> = site.log().into_iter().filter(|request| request.path == "/always").collect();
    assert!(
        tries[1].at - tries[0].at >= Duration::from_millis(750)
            && tries[2].at - tries[1].at >= Duration::from_millis(1500)
    );
    let pages = &scratch.stats()["pages"];
    assert_eq!([&pages["fetched"], &pages["failed"], &pages["retries"]], [11, 1, 7]);
}

#[test]
fn tries_count_across_a_kill_and_retry_failed_replaces_the_record() {
    let site = Site::new(|request| if request.path == "/a" && request.earlier < 3 { status(503) } else { page("/a") });
    let scratch = Scratch::new();
    let running = scratch.start_crawl(&site, "");
    wait_until(|| crawler::Stats::read(scratch.path("crawl")).is_ok_and(|stats| stats.pages.retries == 2));
    drop(running);
    scratch.crawl(&site, "");
    scratch.crawl(&site, "");
    site.expect("/ /a /a /a");
    assert_eq!(scratch.record(&site.url("/a"))["tries"], 3);
    scratch.crawl(&site, "--retry-failed");
    assert_eq!(scratch.record(&site.url("/a"))["status"], 200);
    let stats = scratch.stats();
    assert_eq!(json!([stats["pages"]["failed"], stats["statuses"]]), json!([0, {"200": 2}]));
}

#[test]
fn a_seed_that_fails_is_an_error_and_is_tried_again_by_the_next_run() {
    let site = Site::new(|request| if request.earlier == 0 { status(404) } else { page("") });
    let scratch = Scratch::new();
    scratch.start_crawl(&site, "").wait().exits(1).says("no seed could be fetched").says("404");
    scratch.crawl(&site, "");
    assert_eq!(scratch.record(&site.url("/"))["status"], 200);
}

#[test]
fn retry_after_pauses_the_whole_host_even_across_a_restart() {
    let in_three_seconds = || httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(3));
    for as_date in [false, true] {
        let site = Site::new(move |request| match (&request.path[..], request.earlier) {
            ("/a", 0) => status(429).with("Retry-After", if as_date { in_three_seconds() } else { "2".into() }),
            _ => page("/a /b"),
        });
        let scratch = Scratch::new();
        let running = scratch.start_crawl(&site, "--per-host 1");
        wait_until(|| site.requests() == 3);
        running.signal(rustix::process::Signal::TERM);
        running.wait();
        scratch.crawl(&site, "--per-host 1");
        assert!(site.gaps()[2] >= Duration::from_millis(1900), "{:?}", site.gaps());
    }
}

#[test]
fn each_error_has_its_kind() {
    let drip = Reply::raw(|stream| {
        stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\n\r\n")?;
        loop {
            stream.write_all(b" ")?;
            std::thread::sleep(Duration::from_millis(50));
        }
    });
    let site = Site::of([
        ("/", page("/timeout /reset /protocol /decode /redirect")),
        ("/timeout", drip),
        ("/reset", Reply::raw(|_| Ok(()))),
        ("/protocol", Reply::raw(|stream| stream.write_all(b"SSH-2.0\r\n\r\n"))),
        ("/decode", page("/x").with("Content-Encoding", "gzip")),
        ("/redirect", status(301)),
    ]);
    let scratch = Scratch::new();
    // A socket that is bound and does not listen refuses connections, and keeps its port ours.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let refusing = format!("run {} --state a --delay 0 --ignore-robots", closed.local_addr().unwrap());
    scratch.run(&refusing).exits(1).says("connect: ");
    scratch.run(&format!("run https://{} --state b", site.address)).exits(1).says("tls: ");
    scratch.crawl(&site, "--retries 0 --timeout 1s");
    let failed: Vec<_> = scratch.records().into_iter().filter(|record| record["url"] != site.url("/")).collect();
    assert_eq!(failed.len(), 5);
    for record in failed {
        let kind = record["url"].as_str().unwrap().rsplit('/').next().unwrap();
        assert!(record["error_kind"] == kind && record["error"].as_str().unwrap().len() > kind.len() + 10, "{record}");
    }
}

#[test]
fn a_body_is_used_up_to_the_limit_both_as_received_and_as_decoded() {
    let long = format!("<a href=/early>{}<a href=/late>", " ".repeat(100_000));
    let mut bomb = Vec::new();
    flate2::read::GzEncoder::new(long.replace("early", "inner").as_bytes(), flate2::Compression::best())
        .read_to_end(&mut bomb)
        .unwrap();
    let site = Site::of([
        ("/", page("/long /bomb")),
        ("/long", text("text/html", long)),
        ("/bomb", text("text/html", bomb).with("Content-Encoding", "gzip")),
    ]);
    let scratch = Scratch::new();
    scratch.crawl(&site, "--max-body 50KB");
    site.expect("/ /long /bomb /early /inner");
    for record in ["/long", "/bomb"].map(|path| scratch.record(&site.url(path))) {
        assert_eq!(json!([record["bytes"], record["truncated"], record["error"]]), json!([50_000, true, null]));
    }
}

#[test]
fn what_came_of_a_short_body_is_used_after_the_last_try_and_a_redirect_needs_none() {
    let broken_redirect =
        Reply::raw(|stream| stream.write_all(b"HTTP/1.1 302 X\r\nLocation: /to\r\nContent-Length: 99\r\n\r\n"));
    let site = Site::of([("/", page("/cut /moved")), ("/cut", cut_short()), ("/moved", broken_redirect)]);
    let scratch = Scratch::new();
    scratch.crawl(&site, "--retries 1 --warc").says("2 truncated");
    site.expect("/ /cut /cut /half /moved /to");
    let record = scratch.record(&site.url("/cut"));
    assert_eq!(
        json!([record["truncated"], record["error"], record["tries"], record["bytes"]]),
        json!([true, null, 2, 14])
    );
    assert_eq!(scratch.shell("zcat crawl/warc/* | grep -ac 'WARC-Truncated: disconnect'").stdout, "2\n");
}
