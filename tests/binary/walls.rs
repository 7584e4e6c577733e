//! Hosts that are down or walled, and pages that fail on hosts that are not.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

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
fn verbose_marks_each_probe_and_no_other_request() {
    for (failure, shown_status) in [(status(502), "502 "), (hang_up(), "--- ")] {
        let (scratch, (site, is_down)) = (Scratch::new(), going_down(failure));
        let running = scratch.start_crawl(&site, "-v --retries 0 --per-host 1");
        // The first probe has failed for certain once another request has followed it.
        wait_until(|| site.log().iter().skip_while(|request| !request.is_probe()).count() > 1);
        is_down.store(false, Ordering::SeqCst);
        let log = running.wait().exits(0).stderr;

        let marked: Vec<&str> = log.lines().filter(|line| line.contains("(probe: ")).collect();
        let sent: Vec<_> = site.log().into_iter().filter(|request| request.is_probe()).collect();
        assert_eq!(marked.len(), sent.len(), "{log}");
        for (line, probe) in marked.iter().zip(&sent) {
            assert!(line.contains(&format!(" ms  {}  (probe: ", site.url(&probe.path))), "{log}");
        }
        assert!(marked[0].starts_with(shown_status), "{log}");
    }
}

#[test]
fn after_the_patience_the_urls_are_pending_explained_and_listed_as_broken() {
    let (scratch, (site, is_down)) = (Scratch::new(), going_down(status(502)));
    let ran = scratch.start_crawl(&site, "--patience 1s --per-host 1 --links").wait().exits(3).says("Incomplete");
    assert!(!ran.says("502").stderr.contains("Done"));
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
    let site = Site::new(move |request| if request.path.starts_with("/p") { status(500) } else { page(&links) });
    let scratch = Scratch::new();
    scratch.crawl(&site, "--retries 1 --per-host 1").says("60 pages failed").says("--retry-failed");
    let pages = &scratch.stats()["pages"];
    assert_eq!(json!([pages["failed"], pages["pending"], pages["outages"]]), json!([60, 0, 0]));
    assert!(site.hits().len() == 121 && probes(&site) < 65, "{} probes", probes(&site));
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

const ITEMS: usize = 30;

/// A shop whose pages can be covered by a wall. Its robots.txt always answers.
struct Shop {
    site: Site,
    wall: Arc<Mutex<Option<Reply>>>,
}

fn titled(title: &str, html: &str) -> Reply {
    text("text/html", format!("<title>{title}</title><a href=/>Home</a>{html}"))
}

fn notice() -> Reply {
    titled("Back soon", "<p>We are moving the shelves.")
}

impl Shop {
    /// `wall` goes up when item `first_walled` is asked for.
    fn new(wall: Reply, first_walled: usize) -> Self {
        let standing = Arc::<Mutex<Option<Reply>>>::default();
        let shared = standing.clone();
        let site = Site::new(move |request| {
            let mut standing = shared.lock().unwrap();
            if request.path == format!("/item?id={first_walled}") && request.earlier == 0 {
                *standing = Some(wall.clone());
            }
            match (&*request.path, &*standing) {
                ("/robots.txt", _) => status(404),
                ("/login", _) => titled("Log in", "<form></form>"),
                (_, Some(wall)) => wall.clone(),
                ("/", None) => {
                    titled("/", &String::from_iter((0..ITEMS).map(|id| format!("<a href=/item?id={id}>x</a>"))))
                }
                (path, None) => titled(path, "<p>A kettle."),
            }
        });
        Self { site, wall: standing }
    }

    fn set_wall(&self, wall: Option<Reply>) {
        *self.wall.lock().unwrap() = wall;
    }

    /// Each page has one record, which is its own.
    #[track_caller]
    fn expect_whole(&self, scratch: &Scratch) {
        let records = scratch.records();
        let wrong: Vec<_> =
            records.iter().filter(|it| it["url"] != self.site.url(it["title"].as_str().unwrap_or("?"))).collect();
        assert!(wrong.is_empty() && records.len() == ITEMS + 1, "{} records; {wrong:?}", records.len());
    }
}

fn walls() -> [(Reply, &'static str); 5] {
    [
        (notice(), "\"Back soon\""),
        (status(403), "403"),
        (status(429), "429"),
        (redirect("/login"), "/login"),
        (status(403).with("cf-mitigated", "challenge"), "bot check"),
    ]
}

on_both_stores! {
    a_wall_that_stays_is_told_everywhere_and_the_next_run_gets_every_page
    a_wall_outlives_a_kill_and_covers_no_last_page
    a_refresh_behind_a_wall_changes_nothing_and_is_incomplete
    a_blank_page_is_a_change_only_if_it_lasts
    a_list_that_repeats_its_last_page_ends
}

fn a_wall_that_stays_is_told_everywhere_and_the_next_run_gets_every_page(scratch: &Scratch) {
    let shop = Shop::new(notice(), 5);
    let ran = scratch.start_crawl(&shop.site, "--per-host 1 --patience 0s --quiet").wait();
    ran.exits(3).says(&shop.site.address.to_string()).says("crawler resume");
    for (wall, words) in walls() {
        shop.set_wall(Some(wall));
        scratch.start_crawl(&shop.site, "--patience 0s --quiet").wait().exits(3).says(words);
        let told = [
            scratch.run("stats").stdout,
            scratch.run(&format!("explain {}", shop.site.url("/item?id=20"))).stdout,
            scratch.run("report -o -").stdout.replace("&quot;", "\""),
        ];
        assert!(told.iter().all(|text| text.contains(words)) && told[2].contains("Incomplete"), "{words}: {told:?}");
    }
    shop.set_wall(None);
    scratch.crawl(&shop.site, "").says("Done");
    shop.expect_whole(scratch);
    let stats = scratch.stats();
    assert_eq!(
        [&stats["turned_away_by"], &stats["pages"]["retries"], &stats["rules"]],
        [&json!([]), &json!(0), &json!([])]
    );
}

fn a_wall_outlives_a_kill_and_covers_no_last_page(scratch: &Scratch) {
    let shop = Shop::new(notice(), ITEMS - 1);
    let outages =
        || scratch.run("stats --json").stdout.parse::<serde_json::Value>().map(|it| it["pages"]["outages"].clone());
    for count in [1, 2] {
        let running = scratch.start_crawl(&shop.site, "--per-host 1 --lease 2s");
        wait_until(|| outages().is_ok_and(|outages| outages == count));
        if count == 2 {
            shop.set_wall(None);
            running.wait().exits(0).says("Done");
        }
    }
    shop.expect_whole(scratch);
}

fn a_refresh_behind_a_wall_changes_nothing_and_is_incomplete(scratch: &Scratch) {
    let shop = Shop::new(notice(), ITEMS);
    scratch.crawl(&shop.site, "--refresh 0s");
    for (wall, words) in walls().into_iter().chain([(status(404), "404"), (page(""), "empty answer")]) {
        shop.set_wall(Some(wall));
        scratch.start_crawl(&shop.site, "--refresh 0s --patience 0s").wait().exits(3).says(words);
        shop.expect_whole(scratch);
    }
    shop.set_wall(None);
    scratch.crawl(&shop.site, "--refresh 0s").says("31 unchanged");
    assert_eq!(scratch.stats()["turned_away_by"], json!([]));
}

fn a_blank_page_is_a_change_only_if_it_lasts(scratch: &Scratch) {
    let is_blank = Arc::new(AtomicBool::new(false));
    let switch = is_blank.clone();
    let site = Site::new(move |request| match &*request.path {
        "/a" if switch.load(Ordering::SeqCst) => page(""),
        path => titled(path, "<a href=/a>a</a><a href=/b>b</a>"),
    });
    let mut records = Vec::new();
    for blank in [false, true, false, true, true] {
        is_blank.store(blank, Ordering::SeqCst);
        scratch.crawl(&site, "--refresh 0s --per-host 1");
        records.push(scratch.records().len());
    }
    assert_eq!(records, [3, 3, 3, 3, 4]);
}

fn a_list_that_repeats_its_last_page_ends(scratch: &Scratch) {
    let site = Site::new(|request| {
        let numbered = |prefix| request.path.strip_prefix(prefix).and_then(|number: &str| number.parse::<u32>().ok());
        if let Some(number) = numbered("/jobs/") {
            let jobs: String =
                ["a", "b", "c"].map(|job| format!("<a href=/job-{job}-{}x>Job</a>", number.min(30))).concat();
            titled(&format!("Jobs, page {number}"), &format!("{jobs}<a href=/jobs/{}>Next</a>", number + 1))
        } else if let Some(number) = numbered("/news?page=") {
            titled("News", &format!("Nothing more here. <a href=?page={}>Next</a>", number + 1))
        } else if let Some(number) = numbered("/day/").filter(|&number| number < 70) {
            titled(&format!("Day {number}"), &format!("It has rained. <a href={}>Next</a>", number + 1))
        } else {
            titled(&request.path, "<a href=/jobs/1>Jobs</a> <a href=/news?page=1>News</a> <a href=/day/1>Days</a>")
        }
    });
    scratch.crawl(&site, "--max-pages 40");
    scratch.crawl(&site, "").says("only repeats the pages before it").says("Done");
    let count = |prefix| site.hits().iter().filter(|path| path.starts_with(prefix)).collect::<BTreeSet<_>>().len();
    assert_eq!([count("/jobs/"), count("/job-"), count("/news"), count("/day/")], [80, 90, 51, 70]);
    assert_eq!(scratch.stats()["links"]["skipped"]["repeating_list"], 2);
}

#[test]
fn a_refresh_in_which_most_visits_fail_is_incomplete_until_they_succeed() {
    let is_broken = Arc::new(AtomicBool::new(false));
    let switch = is_broken.clone();
    let site = Site::new(move |request| match &*request.path {
        "/b" | "/c" | "/d" if switch.load(Ordering::SeqCst) => status(500),
        path => titled(path, "<a href=/a>a</a><a href=/b>b</a><a href=/c>c</a><a href=/d>d</a>"),
    });
    let scratch = Scratch::new();
    scratch.crawl(&site, "--per-host 1");
    is_broken.store(true, Ordering::SeqCst);
    let ran = scratch.start_crawl(&site, "--refresh 0s --retries 0 --quiet").wait().exits(3);
    ran.says("failed for 3 of 5 pages").says("crawler resume --retry-failed");
    assert!(scratch.run("report -o -").stdout.contains("Incomplete"));
    is_broken.store(false, Ordering::SeqCst);
    scratch.run("resume --retry-failed").exits(0).says("Done");
    assert!(!scratch.run("report -o -").stdout.contains("Incomplete"));
}

#[test]
fn a_rate_limit_costs_no_page_and_no_try() {
    let last = Mutex::new(None::<Instant>);
    let links: String = (0..ITEMS).map(|number| format!("<a href=/{number}>x</a>")).collect();
    let site = Site::new(move |request| {
        let mut last = last.lock().unwrap();
        if request.path != "/" && last.is_some_and(|last| request.at < last + Duration::from_millis(50)) {
            return status(429);
        }
        *last = Some(request.at);
        titled(&request.path, &links)
    });
    let scratch = Scratch::new();
    scratch.crawl(&site, "--retries 0");
    assert_eq!(scratch.stats()["statuses"], json!({"200": ITEMS + 1}));
    assert!(site.hits().len() < 2 * ITEMS, "{} requests", site.hits().len());
}

#[test]
fn a_cache_in_front_of_a_dead_application_hides_nothing() {
    let is_down = Arc::new(AtomicBool::new(true));
    let switch = is_down.clone();
    let links: String = (0..ITEMS).map(|number| format!("/p{number} ")).collect();
    let site = Site::new(move |request| match &*request.path {
        "/" | "/robots.txt" => page(&links),
        _ if switch.load(Ordering::SeqCst) => status(502),
        path => titled(path, ""),
    });
    let scratch = Scratch::new();
    let running = scratch.start_crawl(&site, "--retries 0");
    wait_until(|| crawler::Stats::read(scratch.path("crawl")).is_ok_and(|stats| stats.pages.outages == 1));
    is_down.store(false, Ordering::SeqCst);
    running.wait().exits(0);
    assert_eq!(scratch.stats()["statuses"], json!({"200": ITEMS + 1}));
}

#[test]
fn a_gate_that_only_sets_a_cookie_is_passed_again_by_a_later_run() {
    let links: String = (0..ITEMS).map(|number| format!("<a href=/p{number}>x</a>")).collect();
    let site = Site::new(move |request| match &*request.path {
        "/gate" => redirect("/").with("Set-Cookie", "session=long-and-random-0815"),
        path if request.header("cookie").is_some() || path == "/robots.txt" => titled(path, &links),
        _ => redirect("/gate"),
    });
    let scratch = Scratch::new();
    scratch.crawl(&site, "--max-pages 8");
    scratch.crawl(&site, "");
    assert_eq!(scratch.stats()["statuses"], json!({"200": ITEMS + 1, "302": 2}));
}

#[test]
fn a_bot_check_on_one_page_is_that_pages_failure() {
    let anubis = titled("Checking", "<script id=\"anubis_challenge\">{}</script><a href=/pass>x</a>");
    let site = Site::of([("/", page("/search /a")), ("/search", anubis)]);
    let scratch = Scratch::new();
    scratch.crawl(&site, "--retries 0").says("1 page failed");
    assert_eq!(scratch.record(&site.url("/search"))["error_kind"], "bot_check");
    site.expect("/ /search /a");
}

#[test]
fn real_runs_of_refused_and_equal_pages_cost_a_few_probes() {
    let kinds = ["same", "staff", "moved", "gone"];
    let links: String = kinds.iter().flat_map(|kind| (0..50).map(move |number| format!("/{kind}/{number} "))).collect();
    let site = Site::new(move |request| match request.path.split('/').nth(1) {
        Some("same") => titled("Empty", "Nothing has been written here."),
        Some("staff") => status(403),
        Some("moved") => redirect("/"),
        Some("") => page(&links),
        _ => status(404),
    });
    let scratch = Scratch::new();
    scratch.crawl(&site, "");
    assert_eq!((site.hits().len(), scratch.records().len()), (201, 201));
    assert!(probes(&site) <= 24 && scratch.stats()["pages"]["outages"] == 0, "{} probes", probes(&site));
}

/// A site of [`ITEMS`] pages, whose answers `spoil` can replace.
fn spoiled(spoil: impl Fn(&Request) -> Option<Reply> + Send + Sync + 'static) -> Site {
    let links: String = (0..ITEMS).map(|number| format!("<a href=/p{number}>x</a>")).collect();
    Site::new(move |request| match &*request.path {
        "/robots.txt" => status(404),
        path => spoil(request).unwrap_or_else(|| titled(path, if path == "/" { &links } else { "" })),
    })
}

fn number_of(request: &Request) -> usize {
    request.path.trim_start_matches("/p").parse().unwrap_or(usize::MAX)
}

#[test]
fn answers_that_differ_in_a_reference_are_one_wall() {
    let walls: [fn(&Request, u32) -> Reply; 4] = [
        |_, reference| titled(&format!("Blocked, {reference:09}"), "Your request was blocked."),
        |_, reference| text("application/json", format!(r#"{{"error":"maintenance","id":"{reference:09}"}}"#)),
        |request, _| redirect(&format!("/maintenance{}", request.path)),
        |_, reference| redirect(&format!("/login/{reference:09}")),
    ];
    for wall in walls {
        let is_up = AtomicBool::new(false);
        let site = spoiled(move |request| {
            let was_up = is_up.fetch_or(number_of(request) == 5, Ordering::SeqCst);
            was_up.then(|| wall(request, fastrand::u32(..)))
        });
        let scratch = Scratch::new();
        scratch.start_crawl(&site, "--per-host 1 --patience 0s").wait().exits(3);
        assert!(scratch.records().iter().all(|it| it["url"] == site.url(it["title"].as_str().unwrap_or("?"))));
    }
}

#[test]
fn the_last_page_within_max_pages_is_no_walls() {
    let shop = Shop::new(notice(), 3);
    let scratch = Scratch::new();
    scratch.start_crawl(&shop.site, "--per-host 1 --max-pages 5 --patience 0s").wait().exits(3);
    shop.set_wall(None);
    scratch.crawl(&shop.site, "");
    shop.expect_whole(&scratch);
}

#[test]
fn a_notice_with_a_link_does_not_end_a_chain_of_pages() {
    let is_up = AtomicBool::new(false);
    let site = Site::new(move |request| match request.path.strip_prefix("/p").and_then(|it| it.parse::<u32>().ok()) {
        _ if is_up.fetch_or(request.path == "/p3", Ordering::SeqCst) || request.path == "/p3" => {
            titled("Back soon", "<a href=/status>x</a>")
        }
        number => titled(&request.path, &format!("<a href=/p{}>x</a>", number.unwrap_or(0) + 1)),
    });
    let scratch = Scratch::new();
    scratch.start_crawl(&site, "--patience 0s").wait().exits(3);
    assert_eq!(scratch.records().len(), 3);
}

#[test]
fn a_good_page_that_has_gone_makes_no_wall() {
    let is_gone = Arc::new(AtomicBool::new(false));
    let switch = is_gone.clone();
    let site = spoiled(move |request| (request.path != "/" && switch.load(Ordering::SeqCst)).then(|| status(404)));
    let scratch = Scratch::new();
    scratch.crawl(&site, "--per-host 1 --max-pages 3");
    is_gone.store(true, Ordering::SeqCst);
    scratch.crawl(&site, "--patience 0s").says("Done");
    assert_eq!(scratch.stats()["statuses"], json!({"200": 3, "404": ITEMS - 2}));
}

#[test]
fn pages_that_really_answer_503_hold_up_the_others_once() {
    let (scratch, site) =
        (Scratch::new(), spoiled(|request| (5..17).contains(&number_of(request)).then(|| status(503))));
    scratch.crawl(&site, "--retries 0 --per-host 1").says("12 pages failed");
    assert_eq!(scratch.stats()["pages"]["outages"], 1);
}

#[test]
fn public_pages_do_not_hide_a_lapsed_login() {
    let has_lapsed = AtomicBool::new(false);
    let site = spoiled(move |request| {
        let number = number_of(request);
        let has_lapsed =
            has_lapsed.fetch_or(number == 3, Ordering::SeqCst) && request.header("cookie") == Some("sid=old");
        (has_lapsed && !(7..20).contains(&number)).then(|| status(401))
    });
    let scratch = Scratch::new();
    scratch.start_crawl(&site, "--per-host 1 --patience 2s --header 'Cookie: sid=old'").wait().exits(3);
    assert!(scratch.records().len() > 15, "the public pages are fetched meanwhile");
    scratch.crawl(&site, "--header 'Cookie: sid=new'");
    assert_eq!(scratch.stats()["statuses"], json!({"200": ITEMS + 1}));
}

#[test]
fn a_rate_limit_by_503_slows_the_crawl_and_costs_no_page() {
    let last = Mutex::new(None::<Instant>);
    let site = spoiled(move |request| {
        let mut last = last.lock().unwrap();
        let is_too_soon = last.is_some_and(|last| request.at < last + Duration::from_millis(50));
        *last = if is_too_soon { *last } else { Some(request.at) };
        is_too_soon.then(|| status(503))
    });
    let scratch = Scratch::new();
    scratch.run(&format!("run {} --delay 30ms", site.url("/"))).exits(0);
    assert_eq!(scratch.stats()["statuses"], json!({"200": ITEMS + 1}));
}

#[test]
fn a_watched_page_that_is_rewritten_is_a_change_and_no_wall() {
    let site = Site::new(|request| match (&*request.path, request.earlier) {
        ("/prices", 0 | 1) => text("text/html", "<title>Prices</title>Ten"),
        ("/prices", _) => text("text/html", format!("<title>New prices</title>{}", "Twenty ".repeat(50))),
        _ => status(404),
    });
    let scratch = Scratch::new();
    let refresh =
        || scratch.run(&format!("run {} --delay 0s --patience 0s --refresh 0s", site.url("/prices"))).exits(0);
    for _ in 0..3 {
        refresh();
    }
    assert_eq!(scratch.stats()["refresh"]["changed"], 1);
}

#[test]
fn a_good_page_that_is_rewritten_while_another_has_gone_is_no_wall() {
    let site = Site::new(|request| match (&*request.path, request.header("cache-control"), request.earlier) {
        ("/", ..) => page("/edited /gone"),
        (path, _, 0) | (path @ "/gone", Some(_), _) => text("text/html", format!("<title>{path}</title>")),
        ("/edited", ..) => text("text/html", "<title>Rewritten</title>").after(100),
        _ => status(404).after(300),
    });
    let scratch = Scratch::new();
    scratch.crawl(&site, "--per-host 1");
    scratch.crawl(&site, "--per-host 4 --patience 0s --refresh 0s");
    let stats = scratch.stats();
    assert_eq!([&stats["refresh"]["gone"], &stats["pages"]["outages"]], [1, 0]);
}

#[test]
fn static_files_that_differ_by_a_word_call_for_no_more_probes_with_text_than_without() {
    let probes = |flags: &str| {
        let site = Site::new(|request| match request.path[1..].parse::<usize>() {
            Ok(number) => {
                let words = "The same long description of a function. ".repeat(100);
                text("text/html", format!("<title>Function {}</title><p>{words} {number}</p>", number / 10))
                    .with("ETag", format!("\"{number}\""))
                    .with("Last-Modified", "Sun, 01 Mar 2026 10:00:00 GMT")
            }
            Err(_) => page(&(0..60).map(|number| format!("/{number} ")).collect::<String>()),
        });
        Scratch::new().crawl(&site, &format!("--per-host 1 {flags}"));
        site.log().iter().filter(|request| request.is_probe()).count()
    };
    assert_eq!(probes("--text"), probes(""));
}
