//! Settings that change between runs.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use fastrand::Rng;
use serde_json::{Value, json};

use crate::support::*;

fn html(body: &str) -> Reply {
    text("text/html", body)
}

/// The paths that `site` is asked for while `work` runs, in order.
fn asked(site: &Site, work: impl FnOnce()) -> String {
    let before = site.hits().len();
    work();
    site.hits()[before..].join(" ")
}

/// Each page's latest record, by its URL.
fn latest(scratch: &Scratch) -> BTreeMap<String, Value> {
    let lines = scratch.run("export pages --format jsonl").exits(0).stdout;
    let records = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    records.map(|record| (record["url"].as_str().unwrap().to_owned(), record)).collect()
}

fn only_the_pages_that_left_links_out_are_asked_again(scratch: &Scratch) {
    let site = Site::of([
        ("/", page("/a /b /c")),
        ("/a", page("/secret")),
        ("/b", page("/b2")),
        ("/c", html("<img src=/c.png>")),
        ("/c.png", text("image/png", "picture")),
    ]);
    let crawl = |flags: &str| asked(&site, || _ = scratch.crawl(&site, &format!("--per-host 1 {flags}")));
    assert_eq!(crawl("--exclude secret --max-depth 1"), "/ /a /b /c");
    assert_eq!(crawl("--exclude secret --exclude c --max-depth 0 --link-selector p --max-body 1MiB"), "");
    scratch
        .crawl(&site, "--max-depth 1 --max-pages 0")
        .says("1 page again, since the settings now ask for more: 1 for fewer --exclude patterns");
    assert_eq!(explain(scratch, &site.url("/a"))["asked_again_for"], json!(["fewer --exclude patterns"]));
    assert_eq!(scratch.stats()["refresh"]["due"], 1);
    assert_eq!(crawl("--exclude secret"), "/b /b2");
    assert_eq!(crawl(""), "/a /secret");
    assert_eq!(crawl("--assets"), "/c /c.png");
    assert_eq!(crawl("--assets"), "");

    let stats = scratch.stats();
    assert_eq!((&stats["pages"]["fetched"], scratch.records().len()), (&json!(7), 7));
    assert_eq!(stats["links"]["found"], stats["links"]["checked"], "no link is skipped any more");
}

fn pages_are_asked_again_after_the_pending_ones_and_past_a_budget(scratch: &Scratch) {
    let site = Site::of([("/", page("/a /b /c"))]);
    let crawl = |flags: &str| asked(&site, || _ = scratch.crawl(&site, &format!("--per-host 1 {flags}")));
    assert_eq!(crawl("--max-pages 1"), "/");
    assert_eq!(crawl("--extract first=a --max-pages 1"), "/a");
    assert_eq!(crawl("--extract first=a"), "/b /c /");
    assert_eq!(crawl("--links --max-pages-per-host 2"), "/");
    assert_eq!(scratch.run("export links").exits(0).stdout.lines().filter(|line| line.starts_with("http")).count(), 3);
}

fn a_new_seed_has_the_pages_asked_again_that_link_to_its_host(scratch: &Scratch) {
    let (other, unwanted) = (Site::of([]), Site::of([]));
    let site = Site::of([("/", page("/a /b")), ("/a", page(&other.url("/deep"))), ("/b", page(&unwanted.url("/")))]);
    let mut run = scratch.start_crawl(&site, "--seeds -");
    wait_until(|| scratch.run("export pages").stdout.contains("/a"));
    let mut pipe = run.0.as_mut().unwrap().stdin.take().unwrap();
    writeln!(pipe, "{}", other.url("/")).unwrap();
    drop(pipe);
    run.wait().exits(0);
    site.expect("/ /a /b /a");
    other.expect("/ /deep");
    assert_eq!(asked(&site, || _ = scratch.crawl(&site, &unwanted.url("/x"))), "/b");
    unwanted.expect("/x /");
}

fn a_change_that_is_met_on_the_way_is_left_to_the_next_refresh(scratch: &Scratch) {
    let has_changed = Arc::new(AtomicBool::new(false));
    let site = Site::new({
        let has_changed = has_changed.clone();
        move |request| match (&*request.path, has_changed.load(Ordering::Relaxed)) {
            ("/", _) => page("/edited /gone"),
            ("/edited", true) => html("<h1>New</h1>"),
            ("/gone", true) => status(404),
            _ => html(&format!("<h1>Old</h1>{}", request.path)),
        }
    });
    let changes = || scratch.run("export changes").exits(0).stdout.replace(&site.url(""), "");
    scratch.crawl(&site, "");
    has_changed.store(true, Ordering::Relaxed);
    scratch.crawl(&site, "--extract heading=h1").says("1 page could not be had again");
    let pages = latest(scratch);
    assert_eq!(
        (&pages[&site.url("/edited")]["heading"], &pages[&site.url("/gone")]["status"]),
        (&json!("New"), &json!(200))
    );
    assert!(!changes().contains('/'), "{}", changes());
    scratch.crawl(&site, "--extract heading=h1 --refresh 0s --patience 0s");
    assert!(changes().contains("/edited\tchanged") && changes().contains("/gone\tgone"), "{}", changes());
}

fn the_depth_counts_from_a_shorter_way(scratch: &Scratch) {
    let site = Site::new(|request| match &*request.path {
        "/" => page("/1 /shortcut"),
        "/shortcut" => page("/2 /5"),
        path => page(&format!("/{}", path[1..].parse::<u32>().unwrap_or(0) + 1)).with("ETag", "1"),
    });
    let crawl = |flags: &str| asked(&site, || _ = scratch.crawl(&site, &format!("--per-host 1 {flags}")));
    assert_eq!(crawl("--max-depth 2 --exclude shortcut"), "/ /1 /2");
    let with_seed = format!("{} --exclude shortcut --max-depth 2", site.url("/1"));
    assert_eq!(crawl(&with_seed), "/1 /2 /3");
    assert_eq!(crawl(&with_seed), "");
    assert_eq!(crawl("--max-depth 4 --exclude shortcut"), "/3 /4 /5");
    assert_eq!(crawl("--max-depth 4"), "/ /shortcut /5 /6 /7");
    assert_eq!(crawl("--max-depth 4"), "");
    assert_eq!((&scratch.stats()["pages"]["fetched"], scratch.records().len()), (&json!(9), 9));
}

fn a_shorter_way_counts_that_was_found_without_a_limit(scratch: &Scratch) {
    let site =
        Site::of([("/", page("/a /shortcut")), ("/a", page("/b")), ("/b", page("/c")), ("/shortcut", page("/c"))]);
    let crawl = |flags: &str| asked(&site, || _ = scratch.crawl(&site, &format!("--per-host 1 {flags}")));
    assert_eq!(crawl("--exclude shortcut"), "/ /a /b /c");
    assert_eq!([crawl(""), crawl("--max-depth 2")], ["/ /shortcut", ""]);
    assert!(crawl("--max-depth 2 --warc").contains("/c"));
    assert_eq!(crawl("--max-depth 2 --warc"), "");
}

fn a_page_whose_only_links_are_assets_joins_the_graph(scratch: &Scratch) {
    let site = Site::of([("/", html("<img src=/logo.png>"))]);
    scratch.crawl(&site, "");
    scratch.crawl(&site, "--assets --links");
    assert!(scratch.run("export links").exits(0).stdout.contains("/logo.png"));
}

fn a_forbidden_page_that_is_asked_again_and_comes_gets_its_record(scratch: &Scratch) {
    let site = Site::new(|request| match &*request.path {
        "/members" if request.earlier == 0 => status(403),
        "/members" => page("/inside"),
        "/" => page("/members /open"),
        path => html(path),
    });
    scratch.crawl(&site, "--per-host 1");
    scratch.crawl(&site, "--per-host 1 --warc");
    let pages = latest(scratch);
    assert_eq!([&pages[&site.url("/members")]["status"], &pages[&site.url("/inside")]["status"]], [200, 200]);
}

fn a_line_that_is_taken_off_the_blocklist_is_fetched(scratch: &Scratch) {
    let site = Site::of([("/", page("/a /b /c"))]);
    let crawl = || asked(&site, || _ = scratch.crawl(&site, "--per-host 1 --blocklist blocked.txt"));
    scratch.write("blocked.txt", [site.url("/a"), site.url("/b")].join("\n"));
    assert_eq!([crawl(), crawl()], ["/ /c", ""]);
    scratch.write("blocked.txt", site.url("/b"));
    assert_eq!([crawl(), crawl()], ["/ /a", ""]);
}

fn sitemaps_are_found_later_on_a_host_that_is_no_seed(scratch: &Scratch) {
    let other = Site::new(|request| match &*request.path {
        "/sitemap.txt" => text("text/plain", format!("http://{}/listed", request.header("host").unwrap())),
        "/robots.txt" => text("text/plain", format!("Sitemap: http://{}/sitemap.txt", request.header("host").unwrap())),
        path => html(path),
    });
    let site = Site::of([("/", page(&other.url("/linked")))]);
    let has_listed_page = |flags: &str| {
        scratch.crawl(&site, &format!("--scope any --allow-private {flags}"));
        other.hits().contains(&"/listed".to_owned())
    };
    assert!(!has_listed_page("") && !has_listed_page("--sitemaps --exclude txt") && has_listed_page("--sitemaps"));
}

/// Two sites of 30 pages in four layers. Most links lead to the next layer, and some to the one after.
fn layered_site(other: Option<String>) -> Site {
    Site::new(move |request| {
        let Some(number) = request.path.rsplit('/').next().and_then(|last| last.parse::<u64>().ok()) else {
            return if request.path.ends_with(".png") { text("image/png", "picture") } else { status(404) };
        };
        let (depth, mut rng) = (number / 10, Rng::with_seed(number));
        let mut body = format!("<title>{number}</title><h1>Page {number}</h1><h2>At {}</h2>", request.path);
        for _ in 0..if depth < 3 { 3 } else { 0 } {
            let target = 10 * (depth + 1 + u64::from(rng.u8(..4) == 0)).min(3) + rng.u64(..5);
            let host = other.as_deref().filter(|_| rng.u8(..5) == 0).unwrap_or_default();
            let part = ["main", "nav"][rng.usize(..2)];
            body += &format!("<{part}><a href='{host}/{}/{target}'>on</a></{part}>", ["docs", "blog"][rng.usize(..2)]);
        }
        body += &format!(
            "{}<p>{}</p>",
            if rng.bool() { "<img src=/logo.png>" } else { "" },
            "word ".repeat(rng.usize(..500))
        );
        html(&body).after(1)
    })
}

fn random_flags(rng: &mut Rng) -> String {
    let choices: [&[&str]; 12] = [
        &["", "--scope prefix", "--scope any --allow-private"],
        &["", "--max-depth 1", "--max-depth 2"],
        &["", "", "--include docs", "--include docs --include 1"],
        &["", "--exclude 2$", "--exclude 2$ --exclude 3$"],
        &["", "", "--link-selector main"],
        &["", "--assets"],
        &["", "--extract heading=h1", "--extract heading=h2", "--extract heading=h1 --extract place=h2"],
        &["", "--text"],
        &["", "", "--content h2"],
        &["", "--links"],
        &["", "--warc"],
        &["", "--max-body 1KiB"],
    ];
    choices.map(|flags| flags[rng.usize(..flags.len())]).join(" ")
}

fn any_settings_with_kills_end_with_all_that_the_last_ones_get(scratch: &Scratch) {
    let other = layered_site(None);
    let site = layered_site(Some(other.url("")));
    let rounds = std::env::var("CRAWLER_TEST_SEEDS").map_or(6, |seeds| seeds.parse().unwrap());
    let is_job = scratch.path("config.toml").exists();
    for seed in 0..rounds {
        let mut rng = Rng::with_seed(seed);
        let place = format!("--state {seed}{}", if is_job { format!(" --job {seed}") } else { String::new() });
        let mut command = format!("run {} --delay 0s --patience 0s -v", site.url("/docs/0"));
        let mut flags = String::new();
        for _ in 0..4 {
            if rng.u8(..4) == 0 {
                command += &format!(" {}", other.url("/blog/1"));
            }
            if rng.u8(..4) == 0 {
                command += &format!(" {}", site.url(&format!("/docs/{}", rng.u8(10..15))));
            }
            flags = random_flags(&mut rng);
            let kill_at = site.requests() + rng.usize(1..40);
            let mut run = scratch.start(&format!("{command} {place} {flags}"));
            wait_until(|| run.has_ended() || site.requests() >= kill_at);
            if run.has_ended() {
                run.wait().exits(0);
            }
        }
        scratch.run(&format!("{command} {place} {flags}")).exits(0);
        let again = asked(&site, || _ = scratch.run(&format!("{command} {place} {flags}")).exits(0));
        assert_eq!(again, "", "seed {seed}: {flags}");

        let reference = Scratch::new();
        reference.run(&format!("{command} {flags}")).exits(0);
        let got: BTreeMap<_, _> =
            scratch.records_in(&seed.to_string()).into_iter().map(|it| (it["url"].to_string(), it)).collect();
        for expected in reference.records() {
            let record =
                got.get(&expected["url"].to_string()).unwrap_or_else(|| panic!("seed {seed}, {flags}: no {expected}"));
            let is_whole = expected["truncated"] == false;
            for name in ["status", "heading", "place", "text", "truncated"].into_iter().filter(|_| is_whole) {
                assert!(
                    expected[name].is_null() || record[name] == expected[name],
                    "seed {seed}, {flags}: {name} of {record}"
                );
            }
            assert!(expected["warc_file"].is_null() || record["warc_file"].is_string(), "seed {seed}: {record}");
            assert!(record["change"].is_null(), "seed {seed}: {record}");
        }
        if flags.contains("--links") {
            let links = scratch.run(&format!("export links {place}")).exits(0).stdout;
            let expected = reference.run("export links").exits(0).stdout;
            assert_eq!(expected.lines().find(|link| !links.contains(link)), None, "seed {seed}: {flags}");
        }
        let fetched = got.values().filter(|record| record["error"].is_null()).count();
        assert_eq!(scratch.run(&format!("stats --json {place}")).json()["pages"]["fetched"], fetched, "seed {seed}");
    }
}

on_both_stores! {
    only_the_pages_that_left_links_out_are_asked_again
    pages_are_asked_again_after_the_pending_ones_and_past_a_budget
    a_new_seed_has_the_pages_asked_again_that_link_to_its_host
    a_change_that_is_met_on_the_way_is_left_to_the_next_refresh
    the_depth_counts_from_a_shorter_way
    a_shorter_way_counts_that_was_found_without_a_limit
    a_page_whose_only_links_are_assets_joins_the_graph
    a_forbidden_page_that_is_asked_again_and_comes_gets_its_record
    a_line_that_is_taken_off_the_blocklist_is_fetched
    sitemaps_are_found_later_on_a_host_that_is_no_seed
    any_settings_with_kills_end_with_all_that_the_last_ones_get
}

#[test]
fn a_copy_is_not_asked_for_the_links_that_its_original_gives() {
    let site = Site::of([("/", page("/p?a /p?b /q/p")), ("/p?a", page("x")), ("/p?b", page("x")), ("/q/p", page("x"))]);
    let scratch = Scratch::new();
    scratch.crawl(&site, "--per-host 1 --max-depth 1");
    scratch.crawl(&site, "");
    site.expect("/ /p?a /p?b /q/p /p?a /q/p /x /q/x");
}
