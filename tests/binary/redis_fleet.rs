//! Three workers crawl 100,000 pages on 1,000 hosts while something goes wrong. The site's log is the judge.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rustix::process::Signal;

use crate::support::*;

const DELAY: Duration = Duration::from_millis(400);
const IN_FLIGHT: usize = 16;
/// A worker that is lost has had about a third of the hosts, and has held the last answers of each.
const HELD: usize = 600;

struct Fleet {
    web: Web,
    scratch: Scratch,
    job: String,
    workers: Vec<Running>,
    /// Two of these at once would keep the site from noting its requests in time.
    _alone: MutexGuard<'static, ()>,
}

impl Fleet {
    /// Returns when a fifth of the pages have been asked for. The last worker has a short lease.
    fn start(redis: &Redis) -> Self {
        static ALONE: Mutex<()> = Mutex::new(());
        let alone = ALONE.lock().unwrap_or_else(PoisonError::into_inner);
        let (web, scratch, job) = (Web::new(1000, 100), Scratch::new(), format!("--redis {} --job fleet", redis.url()));
        scratch.write("seeds", web.seeds());
        // All of the hosts have one address.
        let pace = format!("--delay {DELAY:?} --address-delay 0s --concurrency {IN_FLIGHT}");
        let flags = format!("--seeds seeds {job} {pace} --capacity 50000");
        let workers = [30, 30, 5]
            .iter()
            .enumerate()
            .map(|(at, lease)| scratch.start(&format!("run {flags} --state {at} --lease {lease}s")));
        let workers = workers.collect();
        wait_until(|| web.pages_asked() >= 20_000);
        Self { web, scratch, job, workers, _alone: alone }
    }

    /// At most so many pages were asked for twice, and recorded twice. Returns what the workers said.
    fn expect_whole(self, asked_twice: usize, recorded_twice: usize) -> Vec<Ran> {
        let ran = self.workers.into_iter().map(|worker| worker.wait().exits(0)).collect();
        let (log, mut urls) = (self.web.log(), self.web.urls());
        assert!(log.shortest_gap.unwrap() >= DELAY, "{:?}", log.shortest_gap);
        let requests: usize = log.pages.values().sum();
        assert!(
            log.pages.len() == urls.len() && requests <= urls.len() + asked_twice,
            "{requests} for {}",
            log.pages.len()
        );

        let shares = ["0", "1", "2"].map(|state| self.scratch.records_in(state));
        assert!(shares.iter().all(|share| share.len() > 1000), "{:?}", shares.each_ref().map(Vec::len));
        let mut recorded: Vec<_> = shares.iter().flatten().map(|record| record["url"].as_str().unwrap()).collect();
        assert!(recorded.len() <= urls.len() + recorded_twice, "{}", recorded.len());
        recorded.sort();
        recorded.dedup();
        urls.sort();
        assert!(recorded == urls, "{} are recorded", recorded.len());

        let stats = self.scratch.run(&format!("stats --json {}", self.job)).exits(0).json();
        let counted = ["/pages/fetched", "/pages/pending", "/links/checked", "/links/new"]
            .map(|name| stats.pointer(name).unwrap());
        assert_eq!(counted, [100_000, 0, self.web.links(), 99_000]);
        ran
    }
}

#[test]
#[ignore = "needs redis-server, and takes a minute"]
fn a_worker_is_killed() {
    let redis = Redis::new("");
    let mut fleet = Fleet::start(&redis);
    fleet.workers.pop();
    fleet.expect_whole(IN_FLIGHT + HELD, IN_FLIGHT);
}

#[test]
#[ignore = "needs redis-server, and takes a minute"]
fn a_worker_is_frozen_past_its_lease() {
    let redis = Redis::new("");
    let fleet = Fleet::start(&redis);
    // It is stopped with every slot waiting for an answer, since no program can take back a write that it has begun.
    fleet.web.holding(3 * IN_FLIGHT, || fleet.workers[2].signal(Signal::STOP));
    wait_until(|| redis.run::<u8>("ZCARD crawler:job:{fleet/0}:workers") == 2);
    std::thread::sleep(3 * DELAY);
    fleet.workers[2].signal(Signal::CONT);
    fleet.expect_whole(IN_FLIGHT + HELD, 0).remove(2).says("the lease has run out");
}

#[test]
#[ignore = "needs redis-server, and takes a minute"]
fn redis_is_killed_and_started_again() {
    let mut redis = Redis::new("--appendonly yes");
    let fleet = Fleet::start(&redis);
    redis.kill();
    std::thread::sleep(Duration::from_secs(6));
    redis.start();
    // By default Redis may hold back two seconds of writes, in which each host is asked five times.
    fleet.expect_whole(5000, 5000).remove(0).says("is away").says("is back");
}

#[test]
#[ignore = "needs redis-server, and takes a minute"]
fn the_job_is_in_a_cluster_of_three() {
    let nodes = Redis::cluster(3);
    Fleet::start(&nodes[0]).expect_whole(0, 0);
    assert!(nodes.iter().all(|node| node.run::<usize>("DBSIZE") > 3));
}
