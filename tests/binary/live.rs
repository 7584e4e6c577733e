//! The live server, and its page in a real browser.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::report::hostile_site;
use crate::support::*;

/// A crawl that hangs on its last page, and the address of its live report.
fn listening(scratch: &Scratch, site: &Site, flags: &str) -> (Running, String) {
    let mut running = scratch.start_crawl(site, &format!("--listen 127.0.0.1:0 --per-host 1 --timeout 1h {flags}"));
    let first_line =
        BufReader::new(running.0.as_mut().unwrap().stderr.as_mut().unwrap()).lines().next().unwrap().unwrap();
    wait_until(|| site.hits().contains(&"/slow".to_owned()));
    (running, first_line.split('/').nth(2).unwrap().to_owned())
}

fn ask(address: &str, request: &str) -> (String, String) {
    let (mut stream, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
    write!(stream, "{request} HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\n\r\n").unwrap();
    stream.read_to_string(&mut answer).unwrap();
    answer.split_once("\r\n\r\n").map(|(head, body)| (head.to_owned(), body.to_owned())).unwrap()
}

#[test]
fn the_live_server_shows_a_running_crawl_and_only_reads() {
    let (scratch, site) = (Scratch::new(), hostile_site());
    let (_running, address) = listening(&scratch, &site, "");
    let stats: Value = serde_json::from_str(&ask(&address, "GET /stats.json").1).unwrap();
    assert_eq!((&stats["pages"], &stats["pages"]["pending"]), (&scratch.stats()["pages"], &json!(2)));
    let metrics = ask(&address, "GET /metrics").1;
    assert!(metrics.contains("crawler_pages{outcome=\"fetched\"} 4\n") && !metrics.contains("127.0.0.1"), "{metrics}");
    let page = ask(&address, "GET /").1;
    assert!(page.contains("&lt;script&gt;") && page.matches("<script").count() == 1 && page.contains(">Running<"));
    assert!(ask(&address, "POST /").0.contains(" 405 ") && ask(&address, "GET /../pages.jsonl").0.contains(" 404 "));
    scratch.start_crawl(&site, &format!("--state other --listen {address}")).wait().exits(1).says("cannot listen");
    scratch.start_crawl(&site, "--state other --listen 9090").wait().exits(2).says("127.0.0.1:9090");
}

/// Each sample in `metrics`, by its name and labels.
fn samples(metrics: &str) -> BTreeMap<&str, f64> {
    let samples = metrics.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.rsplit_once(' '));
    samples.map(|(series, value)| (series, value.parse().unwrap())).collect()
}

#[test]
fn no_counter_falls_when_failed_pages_are_queued_again() {
    let site = Site::new(|request| match (&*request.path, request.earlier) {
        ("/", _) => page("/forbidden /1 /2 /slow"),
        ("/1" | "/2", _) => page(&request.path),
        ("/forbidden", 0) => status(403),
        ("/robots.txt", _) => status(404),
        _ => page("").after(3_600_000),
    });
    let scratch = Scratch::new();
    let (running, address) = listening(&scratch, &site, "--retries 0 --per-host 1");
    wait_until(|| ask(&address, "GET /metrics").1.contains("crawler_responses{code=\"403\"} 1\n"));
    let before = ask(&address, "GET /metrics").1;
    drop(running);
    let requests = site.hits().len();
    let (_running, address) = listening(&scratch, &site, "--retry-failed");
    wait_until(|| site.hits().len() > requests);
    let after = ask(&address, "GET /metrics").1;

    let after = samples(&after);
    let mut fallen = samples(&before);
    fallen.retain(|series, value| after.get(series).copied().unwrap_or(0.0) < *value);
    assert!(fallen.contains_key("crawler_responses{code=\"403\"}"), "{fallen:?}");
    for series in fallen.keys() {
        let name = series.split('{').next().unwrap();
        assert!(before.contains(&format!("# TYPE {name} gauge\n")), "{series}");
    }
}

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_the_metrics() {
    let (scratch, site) = (Scratch::new(), hostile_site());
    let (_running, address) = listening(&scratch, &site, "");
    scratch.write("metrics", ask(&address, "GET /metrics").1);
    scratch.shell("promtool check metrics < metrics").exits(0);
}

#[test]
#[ignore = "needs redis-server and promtool"]
fn a_worker_shows_the_whole_job_and_has_series_of_its_own() {
    let (redis, scratch, site) = (Redis::new(""), Scratch::new(), hostile_site());
    let job = format!("--redis {} --job j", redis.url());
    scratch.crawl(&site, &format!("{job} --state earlier --max-pages 1"));
    let (_running, address) = listening(&scratch, &site, &job);
    wait_until(|| ask(&address, "GET /metrics").1.contains("crawler_worker_pages{outcome=\"fetched\"} 3\n"));
    let metrics = ask(&address, "GET /metrics").1;
    assert!(metrics.contains("crawler_pages{outcome=\"fetched\"} 4\n"), "{metrics}");
    assert!(metrics.contains("crawler_worker_responses{code=\"200\"} 3\n"), "{metrics}");
    scratch.write("metrics", metrics);
    scratch.shell("promtool check metrics < metrics").exits(0);
    let page = ask(&address, "GET /").1;
    assert!(page.contains("&lt;script&gt;") && page.contains(">Running<"), "{page}");
}

/// The worker cannot open its job, since the server that it takes for Redis never answers.
#[test]
fn a_run_that_is_still_starting_has_a_page_that_will_update() {
    let scratch = Scratch::new();
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("127.0.0.1:{}", free_port());
    let job = format!("--redis redis://{} --job j", silent.local_addr().unwrap());
    let _running = scratch.start(&format!("run http://127.0.0.1:1/ {job} --listen {address}"));
    let _workers_connection = silent.accept().unwrap();
    drop(silent);
    let (head, page) = ask(&address, "GET /");
    assert!(head.contains(" 200 ") && page.contains(">Starting<") && page.contains("live.js"), "{head}\n{page}");
}

/// A site of 40 pages, whose page 30 hangs until the flag is raised.
fn held_mesh() -> (Mesh, Arc<AtomicBool>) {
    let is_open = Arc::new(AtomicBool::new(false));
    let flag = is_open.clone();
    let mesh = Mesh::spoiled(40, move |request, reply| {
        while request.path == "/30" && !flag.load(Ordering::Relaxed) {
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
        reply
    });
    (mesh, is_open)
}

const PAGES: &str = "document.querySelector('.figure').innerText";

#[test]
#[ignore = "needs chromium"]
fn an_open_page_follows_a_crawl_through_a_kill_a_stop_and_its_end() {
    let scratch = Scratch::new();
    let (mesh, is_open) = held_mesh();
    let address = format!("127.0.0.1:{}", free_port());
    let mut browser = Browser::new(&scratch);
    let running = scratch.start_crawl(&mesh.site, &format!("--listen {address} --timeout 1h"));
    wait_until(|| mesh.site.hits().len() == 40);
    browser.open(&format!("http://{address}/"));
    browser.wait_for_status("Running Now 0.0 pages a second; waiting for answers");
    browser.value(
        "window.isSamePage = true; getSelection().selectAllChildren(document.querySelector('h1')); scrollTo(0, 500)",
    );
    let place = "document.querySelector('.chart').getBoundingClientRect().top";
    let first_place = browser.value(place).as_f64().unwrap();

    let pages = browser.value(PAGES);
    drop(running);
    browser.wait_for_status("Disconnected The run was killed");
    assert!(browser.value(PAGES) == pages && pages.as_str().unwrap().starts_with('3'), "{pages}");

    let running = scratch.start("resume --timeout 4s --retries 20");
    browser.wait_for_status("Running");
    running.signal(Signal::TERM);
    running.wait().exits(143);
    browser.wait_for_status("Stopped This run has ended (stopped). 1 URL pending");

    is_open.store(true, Ordering::Relaxed);
    let mut running = scratch.start("resume --seeds -");
    let mut more_seeds = running.0.as_mut().unwrap().stdin.take().unwrap();
    writeln!(more_seeds, "{}", mesh.site.url("/")).unwrap();
    browser.wait_for_status("waiting for seeds");
    drop(more_seeds);
    running.wait().exits(0);
    browser.wait_for_status("Done This run has ended (done)");
    // By now the page has failed to connect again.
    std::thread::sleep(std::time::Duration::from_millis(1500));
    assert_eq!([browser.text("#state"), browser.value(PAGES).as_str().unwrap().into()], ["Done", "40"]);
    let kept = browser.value("[isSamePage, getSelection().toString()]");
    assert_eq!(kept, json!([true, format!("Crawl of {}", mesh.site.address)]));
    assert!((browser.value(place).as_f64().unwrap() - first_place).abs() < 2.0);
}

#[test]
#[ignore = "needs chromium"]
fn the_title_and_a_bar_in_view_tell_of_a_frozen_process_and_an_unfolded_host_stays_so() {
    let scratch = Scratch::new();
    let site = Site::of([
        ("/", page("/gone /1 /slow")),
        ("/gone", status(404)),
        ("/1", page("/")),
        ("/slow", page("").after(600_000)),
    ]);
    let mut browser = Browser::new(&scratch);
    let (running, address) = listening(&scratch, &site, "");
    browser.open(&format!("http://{address}/"));
    browser.wait_for("document.title.startsWith('Running: ') && !!document.querySelector('details')");
    browser.value("document.querySelector('summary').click(); scrollTo(0, 600)");
    running.signal(Signal::STOP);
    browser.wait_for("document.title.startsWith('Frozen: ')");
    assert_eq!(
        browser.value("[scrollY > 0, document.getElementById('status').getBoundingClientRect().top]"),
        json!([true, 0])
    );
    running.signal(Signal::CONT);
    browser.wait_for("document.title.startsWith('Running: ')");
    assert!(browser.text("details").contains("404 Not Found"));
}

#[test]
fn the_page_tells_of_a_wall() {
    let scratch = Scratch::new();
    let site = Site::new(|request| match (&*request.path, request.earlier) {
        ("/" | "/robots.txt", 0) => page("/slow /1 /2 /3 /4 /5 /6"),
        _ => status(403),
    });
    let (_running, address) = listening(&scratch, &site, "");
    wait_until(|| ask(&address, "GET /").1.contains("<title>Walled: "));
}

#[test]
fn the_page_tells_of_a_retry_after() {
    let scratch = Scratch::new();
    let site = Site::of([("/", page("/slow")), ("/slow", status(429).with("Retry-After", "300"))]);
    let (_running, address) = listening(&scratch, &site, "");
    wait_until(|| ask(&address, "GET /").1.contains("Retry-After"));
}
