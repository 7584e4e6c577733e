//! What is fetched, in what order, and how it is counted.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde_json::json;

use crate::support::*;

#[test]
fn each_page_is_fetched_once_and_the_counters_are_exact() {
    let (scratch, mesh) = (Scratch::new(), Mesh::new(600));
    scratch.crawl(&mesh.site, "--per-host 8").says("Done: 600 pages");
    scratch.expect_whole(&mesh, 0);
    let stats = scratch.stats();
    scratch.crawl(&mesh.site, "").says("already complete");
    assert_eq!((scratch.stats(), mesh.site.hits().len()), (stats, 600));
}

#[test]
fn a_host_is_crawled_breadth_first_and_a_record_tells_where_it_came_from() {
    let html = "<title> A &amp;\n B </title><a href=a></a><area href=b><a href=a#x></a>";
    let (root, root_bytes) = (text("text/html", html), html.len());
    let (scratch, site) = (Scratch::new(), Site::of([("/", root), ("/a", page("/c")), ("/b", page("/c /d"))]));
    scratch.crawl(&site, "--per-host 1");
    assert_eq!(site.hits(), ["/", "/a", "/b", "/c", "/d"]);
    let root = scratch.record(&site.url("/"));
    let fields =
        ["status", "error", "depth", "referrer", "content_type", "bytes", "truncated", "title", "links", "new_links"];
    assert_eq!(
        json!(fields.map(|name| &root[name])),
        json!([200, null, 0, null, "text/html", root_bytes, false, "A & B", 3, 2])
    );
    assert!(humantime::parse_rfc3339(root["fetched_at"].as_str().unwrap()).is_ok());
    let last = scratch.record(&site.url("/d"));
    assert_eq!((&last["depth"], &last["referrer"]), (&json!(2), &json!(site.url("/b"))));
}

#[test]
fn the_key_decides_what_is_a_duplicate_and_the_first_spelling_is_requested() {
    let links = "/s?z=1&amp;a=2 /s?a=2&amp;z=1&amp;utm_source=x /%7Eb /~b /x/../~b# /d /d/ /D /p?sort=1 /p?sort=2";
    let (scratch, site) = (Scratch::new(), Site::of([("/", page(links))]));
    scratch.crawl(&site, "");
    site.expect("/ /s?z=1&a=2 /%7Eb /d /d/ /D /p?sort=1 /p?sort=2");
    let site = Site::of([("/", page(links))]);
    scratch.crawl(&site, "--state other --merge trailing-slash,path-case --drop-params sort");
    site.expect("/ /s?z=1&a=2 /%7Eb /d /p?sort=1");
}

#[test]
fn each_reason_to_skip_a_link_has_its_counter() {
    let other = Site::of([]);
    let links = format!(
        "/in /in #top /in.pdf /out mailto:a@b http://[ {} /in/a/a/a/a /in{}",
        other.url("/in"),
        "x".repeat(4096)
    );
    let (scratch, site) = (Scratch::new(), Site::of([("/", page(&links)), ("/in", page("/in2"))]));
    scratch.crawl(&site, r"--include /in --exclude \.pdf$ --max-depth 1");
    site.expect("/ /in");
    assert_eq!(other.requests(), 0);
    let links = &scratch.stats()["links"];
    assert_eq!(json!([links["found"], links["checked"], links["new"], links["hit_rate"]]), json!([11, 2, 1, 0.5]));
    let skipped = ["excluded", "not_included", "scheme", "invalid", "scope", "repeating_path", "too_long", "depth"];
    assert_eq!(json!(skipped.map(|why| &links["skipped"][why])), json!([1, 2, 1, 1, 1, 1, 1, 1]));
}

#[test]
fn a_url_refused_for_its_depth_is_fetched_when_a_shorter_path_is_found() {
    let site = Site::of([
        ("/", page("/slow /a")),
        ("/slow", page("/goal").after(500)),
        ("/a", page("/b")),
        ("/b", page("/goal")),
    ]);
    Scratch::new().crawl(&site, "--max-depth 2");
    site.expect("/ /slow /a /b /goal");
}

#[test]
fn redirects_go_through_scope_robots_and_the_filter_at_their_sources_depth() {
    let other = Site::of([]);
    let site = Site::of([
        ("/robots.txt", text("text/plain", "User-agent: *\nDisallow: /no")),
        ("/", page("/1 /2 /3 /4 /a?z=1&b=2")),
        ("/1", redirect("/new")),
        ("/2", redirect("new#part")),
        ("/3", redirect("/no")),
        ("/4", redirect(&other.url("/"))),
        ("/a?z=1&b=2", redirect("/a?b=2&z=1")),
    ]);
    let scratch = Scratch::new();
    scratch.crawl(&site, "--max-depth 1");
    site.expect("/ /1 /2 /3 /4 /new /a?z=1&b=2 /a?b=2&z=1");
    assert_eq!((other.requests(), &scratch.record(&site.url("/new"))["depth"]), (0, &json!(1)));
    assert_eq!(scratch.record(&site.url("/2"))["redirect_to"], site.url("/new"));
    let stats = scratch.stats();
    assert_eq!(
        json!([stats["links"]["checked"], stats["redirects"]["duplicate"], stats["pages"]["blocked"]]),
        json!([5, 1, 1])
    );
}

#[test]
fn a_redirect_loop_ends_after_ten_hops() {
    let (scratch, site) =
        (Scratch::new(), Site::of([("/", page("/a")), ("/a", redirect("/b")), ("/b", redirect("/a"))]));
    scratch.crawl(&site, "");
    let records = scratch.records();
    assert_eq!((site.hits().len(), records.len(), &records[11]["error_kind"]), (12, 12, &json!("redirect")));
}

#[test]
fn a_seed_that_redirects_out_of_scope_gets_a_warning() {
    let other = Site::of([]);
    Scratch::new().crawl(&Site::of([("/", redirect(&other.url("/")))]), "").says("redirects out of scope");
}

#[test]
fn the_prefix_scope_stays_below_the_seeds_folder() {
    let site = Site::of([("/docs/", page("a ../blog/ /docs2 sub/b"))]);
    Scratch::new().run(&format!("run {} --delay 0 --scope prefix", site.url("/docs/"))).exits(0);
    site.expect("/docs/ /docs/a /docs/sub/b");
}

#[test]
fn no_request_is_early_not_even_after_a_restart_and_hosts_do_not_take_turns() {
    let sites = [(); 3].map(|()| Site::of([("/", page("/a /r")), ("/r", redirect("/b"))]));
    let (scratch, seeds) = (Scratch::new(), sites.each_ref().map(|site| site.url("/")).join(" "));
    scratch.run(&format!("run {seeds} --delay 300ms --max-pages 6")).exits(0);
    scratch.run("run --delay 300ms").exits(0);
    for site in &sites {
        site.expect("/ /a /r /b");
        assert!(site.gaps().iter().all(|gap| *gap >= Duration::from_millis(240)), "{:?}", site.gaps());
        assert!(sites.iter().all(|other| site.log()[0].at < other.log()[2].at));
    }
}

#[test]
fn a_host_never_has_more_than_its_requests_in_flight() {
    static MAY_ANSWER: AtomicBool = AtomicBool::new(false);
    let slow = Arc::new(Site::new(|request| {
        if request.path.starts_with("/held") {
            wait_until(|| MAY_ANSWER.load(Ordering::SeqCst));
        }
        page("/held1 /held2 /held3 /held4 /held5 /held6")
    }));
    let held = {
        let slow = slow.clone();
        move || slow.hits().iter().filter(|path| path.starts_with("/held")).count()
    };
    // Each page of this site leads to the next, so the crawler has twenty more chances to ask the slow one too much.
    let chain = Site::new({
        let held = held.clone();
        move |request| {
            wait_until(|| held() >= 3);
            let number: usize = request.path[1..].parse().unwrap_or(0);
            page(&format!("/{}", 20.min(number + 1)))
        }
    });

    let scratch = Scratch::new();
    let running = scratch.start_crawl(&slow, &format!("{} --per-host 3", chain.url("/")));
    wait_until(|| chain.hits().contains(&"/20".to_owned()));
    assert_eq!(held(), 3);
    MAY_ANSWER.store(true, Ordering::SeqCst);
    running.wait().exits(0);
    assert_eq!(held(), 6);
}

#[test]
fn limits_end_a_run_and_the_next_goes_on() {
    let (scratch, mesh) = (Scratch::new(), Mesh::new(100));
    scratch.crawl(&mesh.site, "--per-host 8 --max-pages 30").says("Reached --max-pages");
    scratch.crawl(&mesh.site, "--per-host 8 --max-pages 30");
    assert_eq!(mesh.site.hits().len(), 60);
    scratch.crawl(&mesh.site, "--per-host 8 --max-pages-per-host 70").says("at --max-pages-per-host");
    scratch.crawl(&mesh.site, "--delay 1h --max-time 100ms").says("Reached --max-time");
    assert_eq!(mesh.site.hits().len(), 70);
    scratch.crawl(&mesh.site, "");
    scratch.expect_whole(&mesh, 0);
}

#[test]
fn the_summary_points_out_a_calendar() {
    let site = Site::new(|request| {
        page(&format!("/?day={}", request.path.trim_start_matches("/?day=").parse().unwrap_or(0) + 1))
    });
    Scratch::new().crawl(&site, "--max-pages 40").says("may be endless");
}

#[test]
fn a_low_limit_on_open_files_lowers_the_concurrency() {
    let (scratch, mesh) = (Scratch::new(), Mesh::new(600));
    scratch
        .shell(&format!("ulimit -n 80 && $CRAWLER run {} --delay 0 --per-host 200", mesh.site.url("/")))
        .exits(0)
        .says("ulimit -n");
    scratch.expect_whole(&mesh, 0);
}

#[tokio::test]
async fn the_library_hands_over_each_page_with_its_body() {
    let (scratch, site) = (Scratch::new(), Site::of([("/", page("/a")), ("/a", text("text/plain", "hello"))]));
    let mut settings = crawler::Settings::default();
    (settings.state, settings.delay) = (scratch.path("crawl"), Duration::ZERO);
    let (sender, pages) = std::sync::mpsc::channel();
    let crawl = crawler::Crawl::new(settings).seeds([site.url("/").parse().unwrap()]);
    let crawl = crawl.on_page(move |page, body| sender.send((page.url.clone(), body.to_vec())).unwrap());
    let summary = tokio::spawn(crawl.run(std::future::pending())).await.unwrap().unwrap();
    assert_eq!(pages.iter().last(), Some((site.url("/a"), b"hello".to_vec())));
    assert_eq!(
        (summary.end, summary.stats),
        (crawler::End::Drained, crawler::Stats::read(scratch.path("crawl")).unwrap())
    );
}
