//! Refreshing a site that does not change.

use std::thread::sleep;
use std::time::{Duration, Instant};

use indicatif::HumanBytes;

use crate::process::Scratch;
use crate::web::{Shape, Web};
use crate::{OPEN_FILES, POLL};

/// Runs the crawler to its end, and gives the time and its peak memory.
fn run(scratch: &Scratch, flags: &str) -> (Duration, HumanBytes) {
    let (started, mut crawler) = (Instant::now(), scratch.start(OPEN_FILES, &format!("--delay 0s {flags}")));
    let mut peak = 0;
    while crawler.is_running() {
        peak = peak.max(crawler.peak());
        sleep(POLL);
    }
    scratch.show_warnings();
    (started.elapsed(), HumanBytes(peak))
}

/// Crawls `pages` on 10,000 hosts, and then times runs with nothing due, and one with everything due.
pub fn known(pages: u64) {
    let web = Web::start(Shape { pages_per_host: pages / 10_000, fan: 10, ..Shape::default() });
    let scratch = Scratch::new(&web.seeds(10_000));
    for flags in [
        "",
        "--exclude nothing",
        "--refresh 7d",
        "--refresh auto --refresh-min 7d",
        "--refresh auto --refresh-min 7d",
        "--refresh 0s --max-time 120s",
    ] {
        let (time, peak) = run(&scratch, flags);
        let stats = scratch.stats();
        println!(
            "run {flags}: {time:.1?}, peak memory {peak}; {} pages, {} refreshed, {} due; {} of disk",
            stats.pages.fetched,
            stats.refresh.unchanged,
            stats.refresh.due,
            HumanBytes(scratch.disk_bytes())
        );
    }
}

/// How much the folder grows in 20 refreshes.
pub fn growth() {
    for pages in [1_000, 10_000, 100_000] {
        let web = Web::start(Shape { pages_per_host: pages, fan: 10, ..Shape::default() });
        let scratch = Scratch::new(&web.seeds(1));
        run(&scratch, "--per-host 32");
        let first = scratch.disk_bytes();
        for _ in 0..20 {
            run(&scratch, "--per-host 32 --refresh 0s");
        }
        assert_eq!(scratch.stats().refresh.unchanged, 20 * pages);
        let last = scratch.disk_bytes();
        println!(
            "{pages} pages: from {} to {}, {:.2} times",
            HumanBytes(first),
            HumanBytes(last),
            last as f64 / first as f64
        );
        println!("  bytes for each page: {}", scratch.disk_shares(pages));
    }
}
