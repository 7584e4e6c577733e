//! Hosts that are down, and pages that fail on hosts that are up.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

/// A site of 21 pages that goes down at its fifth page, and then answers everything with `failure`.
fn going_down(failure: Reply) -> (Site, Arc<AtomicBool>) {
    let is_down = Arc::new(AtomicBool::new(false));
    let links: String = (0..20).map(|number| format!("/p{number} ")).collect();
    let switch = is_down.clone();
    let site = Site::new(move |request| {
        if request.path == "/p4" && request.earlier == 0 {
            switch.store(true, Ordering::SeqCst);
        }
        if switch.load(Ordering::SeqCst) { failure.clone() } else { page(&links) }
    });
    (site, is_down)
}

fn hang_up() -> Reply {
    Reply::raw(|_| Ok(()))
}

fn probes(site: &Site) -> usize {
    site.requests() - site.hits().len()
}

#[test]
fn the_run_waits_for_a_host_and_its_tries_do_not_count() {
    for (failure, flags) in [(hang_up(), ""), (status(503), "--ignore-robots"), (status(407), "")] {
        let (scratch, (site, is_down)) = (Scratch::new(), going_down(failure));
        let running = scratch.start_crawl(&site, &format!("--retries 0 {flags}"));
        wait_until(|| probes(&site) >= 3);
        is_down.store(false, Ordering::SeqCst);
        running.wait().exits(0).says("waiting up to 10m (--patience)").says("Done");
        let records = scratch.records();
        assert!(records.len() == 21 && records.iter().all(|record| record["status"] == 200 && record["tries"] == 1));
        assert_eq!(scratch.stats()["pages"]["outages"], 1);
    }
}

#[test]
fn after_the_patience_the_urls_are_pending_explained_and_listed_as_broken() {
    let (scratch, (site, is_down)) = (Scratch::new(), going_down(status(502)));
    scratch.crawl(&site, "--patience 1s --per-host 1 --links").says("parked").says("502");
    let pages = &scratch.stats()["pages"];
    assert_eq!(json!([pages["fetched"], pages["failed"], pages["pending"], pages["retries"]]), json!([5, 0, 16, 0]));
    let explained = scratch.run(&format!("explain {}", site.url("/p9"))).stdout;
    assert!(explained.contains("pending; its host was last found down"), "{explained}");
    let broken = scratch.run("export broken --format jsonl").exits(0).stdout;
    assert!(broken.lines().count() == 16 && broken.contains("could not be reached"), "{broken}");

    is_down.store(false, Ordering::SeqCst);
    scratch.crawl(&site, "--links").says("Done");
    assert_eq!(scratch.run("export broken").exits(0).stdout, "");
}

#[test]
fn pages_that_fail_on_a_host_that_is_up_get_their_records() {
    let links: String = (0..60).map(|number| format!("/p{number} ")).collect();
    let site = Site::new(move |request| if request.path.starts_with("/p") { status(503) } else { page(&links) });
    let scratch = Scratch::new();
    scratch.crawl(&site, "--retries 1 --per-host 1").says("60 pages failed").says("--retry-failed");
    let pages = &scratch.stats()["pages"];
    assert_eq!(json!([pages["failed"], pages["pending"], pages["outages"]]), json!([60, 0, 0]));
    assert!(site.hits().len() == 121 && probes(&site) < 50, "{} probes", probes(&site));
}

#[test]
fn a_host_that_never_answered_does_not_hold_the_run() {
    let dead = Site::new(|_| hang_up());
    let (scratch, site) = (Scratch::new(), Site::of([("/", page(&dead.url("/x")))]));
    let ran = scratch.crawl(&site, "--scope any --allow-private --links").says("parked");
    assert!(!ran.stderr.contains("--patience") || !ran.stderr.contains("warning"), "{ran:?}");
    assert!(scratch.run("export broken").stdout.starts_with(&format!("{}\t\t{}\t", dead.url("/x"), site.url("/"))));
}

#[test]
fn when_nothing_answers_any_more_even_new_hosts_are_waited_for() {
    let is_away = Arc::new(AtomicBool::new(false));
    let (first_switch, second_switch) = (is_away.clone(), is_away.clone());
    let later = Site::new(move |_| if second_switch.load(Ordering::SeqCst) { hang_up() } else { page("") });
    let link = later.url("/x");
    let first = Site::new(move |request| match first_switch.fetch_or(request.path == "/", Ordering::SeqCst) {
        true => hang_up(),
        false => page(&link),
    });
    let scratch = Scratch::new();
    let running = scratch.start_crawl(&first, "--scope any --allow-private");
    wait_until(|| probes(&first) >= 3);
    is_away.store(false, Ordering::SeqCst);
    running.wait().exits(0).says("no host answers any more").says("Done");
    later.expect("/x");
}

#[test]
fn a_proxy_that_wants_a_login_gives_no_page() {
    let (scratch, proxy) = (Scratch::new(), Site::new(|_| status(407)));
    for seed in ["http://a.test/", "https://a.test/"] {
        scratch.run(&format!("run {seed} --proxy {}", proxy.address)).exits(1).says("proxy: it answered 407");
    }
    let proxy = Site::of([("http://a.test/", page("/a")), ("http://a.test/a", status(407))]);
    scratch
        .run(&format!("run http://a.test/ --state b --delay 0 --proxy {}", proxy.address))
        .exits(0)
        .says("1 page failed");
    assert_eq!(scratch.records_in("b")[1]["error_kind"], "proxy");
}

#[test]
#[ignore = "needs redis-server"]
fn a_worker_waits_for_a_host_too() {
    for flags in ["", "--ignore-robots"] {
        let (redis, scratch, (site, is_down)) = (Redis::new(""), Scratch::new(), going_down(hang_up()));
        let running = scratch.start_crawl(&site, &format!("--retries 0 --redis {} --job j {flags}", redis.url()));
        wait_until(|| probes(&site) >= 4);
        is_down.store(false, Ordering::SeqCst);
        running.wait().exits(0).says("--patience").says("Done");
        assert_eq!(scratch.records().iter().filter(|record| record["status"] == 200).count(), 21);
    }
}

#[test]
fn broken_pages_do_not_hide_that_a_host_is_up() {
    let links: String = (0..30).map(|number| format!("/p{number} ")).collect();
    let site = Site::new(move |request| match request.path.strip_prefix("/p").map(str::parse::<u32>) {
        Some(Ok(0..11)) => status(500),
        None if request.path != "/" => status(500),
        _ => page(&links),
    });
    let scratch = Scratch::new();
    scratch.crawl(&site, "--ignore-robots --retries 0 --per-host 1").says("Done");
    assert_eq!(scratch.records().iter().filter(|record| record["status"] == 200).count(), 20);
}

#[test]
fn a_seed_has_its_retries_where_a_failing_robots_txt_is_ignored() {
    let site = Site::new(|request| if request.path == "/" && request.earlier > 0 { page("") } else { status(503) });
    let scratch = Scratch::new();
    scratch.crawl(&site, "--ignore-robots").says("Done");
    assert_eq!(scratch.records()[0]["status"], 200);
}

#[test]
fn a_host_is_waited_for_while_its_budget_has_a_page_left() {
    let (scratch, (site, is_down)) = (Scratch::new(), going_down(status(503).after(250)));
    let running = scratch.start_crawl(&site, "--per-host 1 --max-pages-per-host 6");
    wait_until(|| probes(&site) >= 4);
    is_down.store(false, Ordering::SeqCst);
    running.wait().exits(0);
    assert_eq!(scratch.records().len(), 6);
}

#[test]
#[ignore = "needs redis-server"]
fn hosts_parked_by_a_worker_that_leaves_go_to_the_others() {
    let (redis, scratch, (site, is_down)) = (Redis::new(""), Scratch::new(), going_down(hang_up()));
    let job = format!("--delay 0 --redis {} --job j", redis.url());
    let is_held = Arc::new(AtomicBool::new(true));
    let gate = is_held.clone();
    let busy = Site::new(move |request| {
        wait_until(|| request.path != "/" || !gate.load(Ordering::SeqCst));
        page("")
    });
    let staying = scratch.start(&format!("run {} --state staying --concurrency 1 {job}", busy.url("/")));
    wait_until(|| busy.hits().len() == 1);
    let leaving = scratch.start(&format!("run {} --state leaving {job}", site.url("/")));
    wait_until(|| probes(&site) >= 3);
    leaving.signal(Signal::TERM);
    leaving.wait();
    is_down.store(false, Ordering::SeqCst);
    is_held.store(false, Ordering::SeqCst);
    staying.wait().exits(0).says("Done");
    assert_eq!(scratch.records_in("staying").len() + scratch.records_in("leaving").len(), 22);
}
