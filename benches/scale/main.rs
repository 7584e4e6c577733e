//! The crawler at scale, against a generated web. It needs Linux.
//!
//! `cargo bench --bench scale -- https|polite|stalling|few-files|awkward|awkward-all|awkward-redis|10m|100m|restart|long-pages|due|hosts|exact|redis|workers|known|growth`

mod awkward;
mod due;
mod named;
mod process;
mod refresh;
mod shared;
mod waits;
mod web;

use std::thread::sleep;
use std::time::{Duration, Instant};

use indicatif::HumanBytes;
use process::{Crawler, Scratch};
use web::{Report, Shape, Web};

const POLL: Duration = Duration::from_millis(50);
const OPEN_FILES: u32 = 4096;

const HOSTS: u32 = 10_000;
const DELAY: Duration = Duration::from_secs(2);

/// Crawls 100 pages on each of 10,000 hosts, or for `limit`, and returns the rate on each host that answers.
fn polite(stalls: bool, open_files: u32, limit: Duration) -> f64 {
    let mut web = Web::start(Shape {
        pages_per_host: 100,
        fan: 10,
        latency: Duration::from_millis(50),
        stalls,
        ..Shape::default()
    });
    let (scratch, hosts) = (Scratch::new(&web.seeds(HOSTS)), if stalls { HOSTS / 10 * 9 } else { HOSTS });
    web.take();
    let (started, mut crawler) = (Instant::now(), scratch.start(open_files, "--delay 2s --concurrency 2048"));
    let mut peak = 0;
    while crawler.is_running() && web.peek().pages < u64::from(hosts) * 100 && started.elapsed() < limit {
        peak = peak.max(crawler.peak());
        sleep(POLL);
    }
    let Report { pages, last, shortest_gap, longest_lag, .. } = web.take();
    let rate = pages as f64 / last.as_secs_f64();
    let share = rate * DELAY.as_secs_f64() / f64::from(hosts);
    scratch.show_warnings();
    println!(
        "{pages} pages from {hosts} hosts in {last:.0?}: {rate:.0}/s, {:.1}% of what politeness allows",
        share * 100.0
    );
    println!(
        "  shortest gap on a host {:.4?}; the web lagged by up to {longest_lag:.0?}; peak memory {}; {} retries",
        shortest_gap.unwrap(),
        HumanBytes(peak),
        scratch.stats().pages.retries
    );
    share
}

fn until_first_page(web: &mut Web, crawler: &mut Crawler, scratch: &Scratch) -> Duration {
    loop {
        assert!(crawler.is_running(), "{}", scratch.log());
        match web.peek().first {
            Some(first) => return first,
            None => sleep(POLL),
        }
    }
}

/// Fills the frontier with `urls`, kills the crawler, resumes it, and watches it take snapshots.
fn pending(urls: u64, hosts: u32) -> f64 {
    const FAN: u64 = 100;
    let per_host = urls / u64::from(hosts);
    let mut web = Web::start(Shape {
        pages_per_host: per_host + per_host / FAN + 2,
        fan: FAN,
        endless: true,
        ..Shape::default()
    });
    let scratch = Scratch::new(&web.seeds(hosts));
    // Each host gives just the pages that have 100 links, so that the URLs spread over all hosts.
    let flags = format!("--delay 0s --seeds - --max-pages-per-host {}", per_host / FAN);
    let started = Instant::now();
    let mut crawler = scratch.start(OPEN_FILES, &flags);
    while web.peek().pages < urls / FAN || scratch.stats().pages.fetched < urls / FAN {
        assert!(crawler.is_running(), "{}", scratch.log());
        sleep(Duration::from_secs(1));
    }
    let (cpu, peak, elapsed) = (crawler.cpu(), crawler.peak(), started.elapsed());
    drop(crawler);
    let (pending, disk) = (scratch.stats().pages.pending, scratch.disk_bytes());
    let cost = cpu.as_secs_f64() * 1e6 / pending as f64;
    println!(
        "{pending} URLs pending on {hosts} hosts after {elapsed:.0?}: peak memory {}, {} bytes of disk and {cost:.2} µs of CPU a URL",
        HumanBytes(peak),
        disk / pending
    );
    println!("  of disk: {}", scratch.disk_shares(pending));
    println!("  longest pause in fetching while filling {:.0?}", web.take().longest_pause);

    let mut crawler = scratch.start(OPEN_FILES, "--delay 0s --snapshot-every 5s");
    let first = until_first_page(&mut web, &mut crawler, &scratch);
    println!("  fetching again {first:.1?} after kill -9, with a peak of {}", HumanBytes(crawler.peak()));
    let before = crawler.resident();
    crawler.reset_peak();
    web.take();
    sleep(Duration::from_secs(40));
    let report = web.take();
    println!(
        "  with a snapshot every 5s: {} pages/s, longest pause {:.0?}, memory from {} to at most {}",
        report.pages / 40,
        report.longest_pause,
        HumanBytes(before),
        HumanBytes(crawler.peak())
    );
    scratch.show_warnings();
    cost
}

/// Crawls until there are ten million URLs, with and without the exact set, and asks `explain` about some of them.
fn exact() {
    let web = Web::start(Shape { pages_per_host: u64::MAX, fan: 100, old_links: 100, ..Shape::default() });
    let [bloom, exact] = ["bloom", "exact"].map(|dedup| {
        let scratch = Scratch::new(&web.seeds(100));
        let (started, mut crawler) = (Instant::now(), scratch.start(OPEN_FILES, &format!("--delay 0s --max-pages 100000 --dedup {dedup}")));
        let (mut cpu, mut peak) = (Duration::ZERO, 0);
        while crawler.is_running() {
            (cpu, peak) = (crawler.cpu(), peak.max(crawler.peak()));
            sleep(POLL);
        }
        let (elapsed, stats) = (started.elapsed(), scratch.stats());
        println!(
            "--dedup {dedup}: {} URLs and {} duplicates in {elapsed:.0?}, with {cpu:.0?} of CPU, {} of memory and {} bytes of disk a URL",
            stats.filter.urls,
            stats.links.duplicate,
            HumanBytes(peak),
            scratch.disk_bytes() / stats.filter.urls
        );
        let seed = web.seeds(1);
        let paths = [web::path(1), web::path(500), web::path(90_000), "/never-linked".into()];
        let times = paths.map(|path| scratch.time(&["explain", &(seed.trim().trim_end_matches('/').to_owned() + &path)]));
        println!("  explain for an early, a late, a pending and an unknown URL: {times:.2?}");
        elapsed
    });
    println!("the exact set takes {:.2} times as long", exact.div_duration_f64(bloom));
}

fn seed_hosts() {
    let mut web = Web::start(Shape { pages_per_host: 1, ..Shape::default() });
    let [(_, few), (first, many)] = [10_000, 1_000_000].map(|hosts| {
        let scratch = Scratch::new(&web.seeds(hosts));
        web.take();
        let mut crawler = scratch.start(OPEN_FILES, "");
        (until_first_page(&mut web, &mut crawler, &scratch), crawler.peak())
    });
    println!(
        "1,000,000 seed hosts: first page after {first:.1?}; peak memory {}, {} bytes for each host",
        HumanBytes(many),
        (many - few) / 990_000
    );
}

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    match &arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [web::SERVE, shape] => web::serve(serde_json::from_str(shape).unwrap()),
        [named::INSIDE] => named::run_inside(),
        ["https"] => named::run(),
        ["polite"] => _ = polite(false, OPEN_FILES, Duration::MAX),
        ["stalling"] => {
            let [healthy, stalling] = [false, true].map(|stalls| polite(stalls, OPEN_FILES, Duration::MAX));
            println!("the hosts that answer keep {:.1}% of their rate", 100.0 * stalling / healthy);
        }
        ["few-files"] => _ = polite(false, 512, Duration::from_secs(30)),
        ["10m"] => _ = pending(10_000_000, 100_000),
        ["100m"] => {
            let [small, large] = [pending(10_000_000, 10_000), pending(100_000_000, 100_000)];
            println!("a URL costs {:.2} times as much CPU at 100 million as at 10 million", large / small);
        }
        ["restart"] => waits::restart(),
        ["long-pages"] => waits::long_pages(),
        ["known"] => refresh::known(10_000_000),
        ["known", pages] => refresh::known(pages.parse().unwrap()),
        ["growth"] => refresh::growth(),
        ["awkward"] => awkward::compare(true, |_| String::new()),
        ["awkward-all"] => awkward::compare(false, |_| String::new()),
        ["awkward-redis"] => shared::awkward(),
        ["due"] => due::run(),
        ["hosts"] => seed_hosts(),
        ["exact"] => exact(),
        ["redis"] => shared::admission(),
        ["workers"] => shared::workers(),
        _ => {
            println!(
                "usage: cargo bench --bench scale -- https|polite|stalling|few-files|awkward|awkward-all|awkward-redis|10m|100m|restart|long-pages|due|hosts|exact|redis|workers|known|growth"
            )
        }
    }
}
