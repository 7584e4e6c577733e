//! A job in Redis: how fast URLs are admitted beside bare `SADD`, and how workers add up.

#[path = "../../tests/binary/support/redis.rs"]
mod server;

use std::thread::sleep;
use std::time::{Duration, Instant};

use self::server::Redis;
use crate::process::Scratch;
use crate::web::{Shape, Web};
use crate::{OPEN_FILES, POLL};

const URLS: u64 = 10_000_000;

fn number(redis: &Redis, section: &str, name: &str) -> u64 {
    let info: String = redis.run(&format!("INFO {section}"));
    let digits = |rest: &str| rest.split(|letter: char| !letter.is_ascii_digit()).next()?.parse().ok();
    info.lines().find_map(|line| digits(line.strip_prefix(name)?)).unwrap()
}

/// Commands of one fingerprint each, a thousand in a pipeline, with the next pipeline sent before the answers are read.
fn bare_rate(redis: &Redis) -> f64 {
    const PIPELINE: u64 = 1000;
    let (mut connection, started) = (redis.connect(), Instant::now());
    for batch in 0..=URLS / PIPELINE {
        let mut pipeline = redis::pipe();
        for key in (batch * PIPELINE..URLS).take(PIPELINE as usize) {
            pipeline.sadd("set", &twox_hash::XxHash3_128::oneshot(&key.to_le_bytes()).to_le_bytes()[..]);
        }
        if !pipeline.is_empty() {
            connection.send_packed_command(&pipeline.get_packed_pipeline()).unwrap();
        }
        (0..if batch == 0 { 0 } else { PIPELINE }).for_each(|_| _ = connection.recv_response().unwrap());
    }
    let rate = URLS as f64 / started.elapsed().as_secs_f64();
    println!("bare SADD: {rate:.0} a second, and {} bytes each", number(redis, "memory", "used_memory:") / URLS);
    redis.run::<()>("FLUSHALL");
    rate
}

/// One worker crawls pages of 100 new links each, on 1,000 hosts, until the job has ten million URLs.
pub fn admission() {
    const FAN: u64 = 100;
    let redis = Redis::new("");
    let bare = bare_rate(&redis);
    let web = Web::start(Shape { pages_per_host: u64::MAX, fan: FAN, ..Shape::default() });
    let (scratch, pages) = (Scratch::new(&web.seeds(1000)), (URLS - 1000) / FAN);
    redis.run::<()>("CONFIG RESETSTAT");
    let flags = format!("--redis {} --job bench --capacity 10M --delay 0s --max-pages {pages}", redis.url());
    let (started, mut crawler) = (Instant::now(), scratch.start(OPEN_FILES, &flags));
    while crawler.is_running() {
        sleep(POLL);
    }
    let (elapsed, urls) = (started.elapsed(), redis.run::<u64>("HGET crawler:job:{bench/0} held"));
    let rate = urls as f64 / elapsed.as_secs_f64();
    scratch.show_warnings();
    println!("{urls} URLs admitted and queued in {elapsed:.0?}: {rate:.0} a second, {:.3} of SADD's rate", rate / bare);
    let bitmaps: Vec<String> = redis.run("KEYS *:bits:*");
    let filter: u64 = bitmaps.iter().map(|key| redis.run::<u64>(&format!("MEMORY USAGE {key}"))).sum();
    let rest = number(&redis, "memory", "used_memory:") - filter;
    println!(
        "  a URL takes {:.2} bytes in the filter, and {} while it is pending",
        filter as f64 / urls as f64,
        rest / urls
    );
    let (calls, writes) =
        (number(&redis, "commandstats", "cmdstat_evalsha:calls="), number(&redis, "stats", "total_writes_processed:"));
    println!("  {pages} pages took {calls} calls of a script, and the server answered {writes} times");
}

/// Each worker has 32 requests in flight, on 1,000 hosts that answer after 100 ms.
pub fn workers() {
    let [one, three] = [1, 3].map(|workers| {
        let redis = Redis::new("--appendonly yes");
        let shape = Shape { pages_per_host: 50, fan: 10, latency: Duration::from_millis(100), ..Shape::default() };
        let mut web = Web::start(shape);
        let scratches: Vec<_> = (0..workers).map(|_| Scratch::new(&web.seeds(1000))).collect();
        let flags = format!("--redis {} --job bench --delay 0s --concurrency 32", redis.url());
        let started = Instant::now();
        let mut crawlers: Vec<_> = scratches.iter().map(|scratch| scratch.start(OPEN_FILES, &flags)).collect();
        while crawlers.iter_mut().any(|crawler| crawler.is_running()) {
            sleep(POLL);
        }
        let (elapsed, pages) = (started.elapsed(), web.take().pages);
        scratches.iter().for_each(Scratch::show_warnings);
        println!("{workers} at once: {pages} pages in {elapsed:.1?}");
        pages as f64 / elapsed.as_secs_f64()
    });
    println!("three workers reach {:.2} times the rate of one", three / one);
}

/// The awkward hosts, with the frontier in Redis.
pub fn awkward() {
    let redis = Redis::new("");
    crate::awkward::compare(false, |run| format!("--redis {} --job run{run}", redis.url()));
}
