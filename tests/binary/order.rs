//! Who goes next: patterns, host tables, addresses, and seeds that come while a run goes on.

use std::io::Write;
use std::time::Duration;

use crate::support::*;

#[test]
fn patterns_reorder_what_is_pending_and_show_in_stats_and_explain() {
    let (scratch, site) = (Scratch::new(), Site::of([("/", page("tag/1 news/1 shop/1 tag/2 news/2 shop/2"))]));
    scratch.crawl(&site, "--max-pages 1");
    scratch.crawl(&site, "--max-pages 1 --per-host 1 --prefer shop --defer tag");
    let pages = &scratch.stats()["pages"];
    assert_eq!([&pages["pending"], &pages["preferred"], &pages["deferred"]], [5, 1, 2]);
    assert!(scratch.run(&format!("explain {}", site.url("/tag/2"))).stdout.contains("pending, and deferred"));
    scratch.run("resume").exits(0);
    assert_eq!(site.hits(), ["/", "/shop/1", "/shop/2", "/news/1", "/news/2", "/tag/1", "/tag/2"]);
}

#[test]
fn without_the_patterns_the_order_is_breadth_first_again() {
    let (scratch, site) = (Scratch::new(), Site::of([("/", page("a1 b1")), ("/b1", page("a2 b2"))]));
    scratch.crawl(&site, "--max-pages 2 --per-host 1 --prefer b");
    scratch.crawl(&site, "--per-host 1");
    assert_eq!(site.hits()[..3], ["/", "/b1", "/a1"]);
}

#[test]
fn names_of_one_address_share_its_delay_but_not_behind_a_proxy() {
    let (scratch, site) = (Scratch::new(), Site::new(|_| page("")));
    let by_name = site.url("/").replace("127.0.0.1", "localhost");
    scratch.run(&format!("run {} {by_name} --delay 0s --address-delay 400ms", site.url("/"))).exits(0);
    assert!(site.requests() == 4 && site.gaps().iter().sum::<Duration>() >= Duration::from_millis(1000));

    let proxy = Site::new(|_| page(""));
    let flags = format!("--delay 0s --address-delay 1h --proxy {} --state proxied", proxy.url(""));
    scratch.run(&format!("run http://a.test/ http://b.test/ {flags}")).exits(0).says("Done: 2 pages");
}

#[test]
fn a_tables_delay_wins_over_the_flag() {
    let (scratch, site) = (Scratch::new(), Site::of([("/", page("1 2"))]));
    scratch.write("config.toml", format!("[hosts.\"{}\"]\ndelay = \"10ms\"\nmax_pages = 2", site.address));
    scratch.run(&format!("run {} --delay 1h", site.url("/"))).exits(0).says("max_pages");
    site.expect("/ /1");
}

#[test]
fn piped_seeds_are_fetched_before_their_input_ends() {
    let (scratch, first, second) = (Scratch::new(), Site::of([("/", page("1"))]), Site::of([("/", page("2"))]));
    let mut running = scratch.start("run --seeds - --delay 0s");
    let mut input = running.0.as_mut().unwrap().stdin.take().unwrap();
    writeln!(input, "{}", first.url("/")).unwrap();
    wait_until(|| first.hits().len() == 2);
    writeln!(input, "not a url\n{}", second.url("/").replace("://", "://ann:1@")).unwrap();
    wait_until(|| second.hits().len() == 2);
    assert!(!running.has_ended());
    drop(input);
    running.wait().exits(0).says("line 2: skipped").says("Done: 4 pages");
    assert_eq!(second.log()[1].header("authorization"), Some("Basic YW5uOjE="));
    scratch.run("resume").exits(2).says(&format!("the login of {}", second.address));
}

#[test]
fn other_seeds_do_not_wait_for_a_silent_pipe() {
    let (scratch, site) = (Scratch::new(), Site::of([("/", page("1"))]));
    scratch.write("seeds.txt", site.url("/"));
    let mut running = scratch.start("run --seeds - --seeds seeds.txt --delay 0s");
    wait_until(|| site.hits().len() == 2);
    writeln!(running.0.as_mut().unwrap().stdin.take().unwrap(), "{}", site.url("/2")).unwrap();
    running.wait().exits(0).says("Done: 3 pages");
}

#[test]
fn a_run_that_ends_before_its_input_says_so() {
    let (scratch, site) = (Scratch::new(), Site::of([("/", page("1"))]));
    let mut running = scratch.start("run --seeds - --delay 0s --max-pages 1");
    let mut input = running.0.as_mut().unwrap().stdin.take().unwrap();
    writeln!(input, "{}", site.url("/")).unwrap();
    running.wait().exits(0).says("ended before its input");
}

#[test]
fn seeds_that_never_stop_do_not_outlast_max_time() {
    let (scratch, site) = (Scratch::new(), Site::new(|_| page("")));
    let feed = format!("while echo {}; do sleep 0.02; done", site.url("/"));
    let ran = scratch.shell(&format!("{feed} | $CRAWLER run --seeds - --max-time 200ms --timeout 1s"));
    ran.exits(0).says("Reached --max-time");
}

#[test]
fn seeds_of_another_site_join_with_a_warning() {
    let (scratch, proxy) = (Scratch::new(), Site::new(|_| page("")));
    let run = |seed| scratch.run(&format!("run {seed} --delay 0s --proxy {}", proxy.url(""))).exits(0);
    for seed in ["http://a.test/", "http://www.a.test/x", "http://docs.a.test/"] {
        assert!(!run(seed).stderr.contains("another site"), "{seed}");
    }
    run("http://b.test/").says("http://b.test/ is on another site");
}
