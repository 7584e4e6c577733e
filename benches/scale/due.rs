//! Ten million URLs that are due at scattered later times, through the library's `Frontier` in this process.

use std::time::{Duration, Instant, SystemTime};

use crawler::{Frontier, Next, Request, Settings};
use indicatif::HumanBytes;

use crate::process::{Scratch, memory_of};
use crate::web;

const URLS: u64 = 10_000_000;
const HOSTS: u64 = 100_000;
const URLS_PER_CALL: u64 = 1000;
const YEAR_SECONDS: u64 = 365 * 24 * 3600;
/// Every hundredth URL is due within this time of the start, and is leased at the end.
const SOON: Duration = Duration::from_secs(30);

pub fn run() {
    let scratch = Scratch::new("");
    let mut settings = Settings::default();
    settings.state = scratch.state();
    settings.delay = Duration::ZERO;
    let mut rng = fastrand::Rng::with_seed(1);
    let start = SystemTime::now();
    let mut request = |number: u64| {
        let url = format!("https://www.site-{}.example{}", rng.u64(..HOSTS), web::path(number + 1));
        let later = Duration::from_secs(3600 + rng.u64(..YEAR_SECONDS));
        let wait = if number.is_multiple_of(100) { SOON.mul_f64(rng.f64()) } else { later };
        url.parse::<Request>().unwrap().due(start + wait)
    };

    let mut frontier = Frontier::open(&settings).unwrap();
    for first in (0..URLS).step_by(URLS_PER_CALL as usize) {
        frontier.put((first..first + URLS_PER_CALL).map(&mut request)).unwrap();
    }
    let pending = frontier.stats().unwrap().pages.pending;
    println!(
        "{pending} URLs on {HOSTS} hosts, due within a year, put in {:.0?}: peak memory {}, {} bytes of disk a URL",
        start.elapsed().unwrap(),
        HumanBytes(memory_of("self", "VmHWM:")),
        scratch.disk_bytes() / pending
    );

    drop(frontier);
    let opening = Instant::now();
    let mut frontier = Frontier::open(&settings).unwrap();
    println!("  open again after {:.1?}, without having been closed", opening.elapsed());
    std::thread::sleep(SOON.saturating_sub(start.elapsed().unwrap()));
    let leasing = Instant::now();
    let mut leased = 0;
    while let Next::Ready(lease) = frontier.lease().unwrap() {
        frontier.complete(lease, []).unwrap();
        leased += 1;
    }
    let peak = HumanBytes(memory_of("self", "VmHWM:"));
    println!(
        "  the {leased} that were due leased and completed in {:.1?}; peak memory in all {peak}",
        leasing.elapsed()
    );
}
