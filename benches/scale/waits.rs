//! Two times at which a user waits: after a kill, and while pages of very many links are admitted.

use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::process::Scratch;
use crate::web::{Shape, Web};
use crate::{OPEN_FILES, POLL, until_first_page};

/// Kills a crawl that finds new URLs as fast as it can: when ten million are pending, and then at other moments.
pub fn restart() {
    const FAN: u64 = 100;
    let mut web = Web::start(Shape { pages_per_host: u64::MAX, fan: FAN, ..Shape::default() });
    let scratch = Scratch::new(&web.seeds(10_000));
    let started = Instant::now();
    let mut crawler = scratch.start(OPEN_FILES, "--delay 0s");
    while web.peek().pages < 10_000_000 / (FAN - 1) {
        assert!(crawler.is_running(), "{}", scratch.log());
        sleep(POLL);
    }
    let filling = started.elapsed();
    println!("filling has taken {filling:.1?}");
    for milliseconds in [0, 700, 1500, 2300, 3100, 4300, 5900] {
        sleep(Duration::from_millis(milliseconds));
        drop(crawler);
        let pending = scratch.stats().pages.pending;
        web.take();
        crawler = scratch.start(OPEN_FILES, "--delay 0s");
        let first = until_first_page(&mut web, &mut crawler, &scratch);
        println!(
            "  with {pending} pending, fetching again after {first:.2?}: 1/{:.0}",
            filling.div_duration_f64(first)
        );
    }
}

/// Crawls one host until its pages have given a million links.
pub fn long_pages() {
    let time_with = |fan: u64| {
        let web = Web::start(Shape { pages_per_host: u64::MAX, fan, ..Shape::default() });
        let scratch = Scratch::new(&web.seeds(1));
        scratch.time(&["run", "--seeds", "seeds.txt", "--delay", "0s", "--max-pages", &(1_000_000 / fan).to_string()])
    };
    for _ in 0..3 {
        let [long, usual] = [50_000, 4000].map(time_with);
        println!("pages of 50,000 take {long:.2?}, and of 4,000 {usual:.2?}: {:.2}", long.div_duration_f64(usual));
    }
}
