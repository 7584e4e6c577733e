//! The report as a file: what it says of crawls that go wrong, and how a real browser shows it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;

use crate::support::*;

const TITLE: &str = "</q><script>document.title='run'</script><img src=/leak onerror=alert(1)> & more";

pub fn hostile_site() -> Site {
    let long = format!("/{}", "long".repeat(100));
    let html = format!(
        "<title>{}</title><a href='/?<b>=1'></a><a href='/?<b>=2'></a><a href={long}></a><a href=/></a><a href=/gone></a><a href=/slow></a>",
        TITLE.replace('&', "&amp;")
    );
    Site::of([("/", text("text/html", html)), ("/gone", status(404)), ("/slow", page("").after(600_000))])
}

/// The report's words, without its markup.
fn report(scratch: &Scratch) -> String {
    let html = scraper::Html::parse_document(&scratch.run("report -o -").exits(0).stdout);
    let body = html.select(&scraper::Selector::parse("body").unwrap()).next().unwrap();
    body.text().flat_map(str::split_whitespace).collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn expect_words(report: &str, present: &[&str], absent: &[&str]) {
    for words in present {
        assert!(report.contains(words), "no `{words}` in:\n{report}");
    }
    for words in absent {
        assert!(!report.contains(words), "`{words}` in:\n{report}");
    }
}

on_both_stores! {
    a_refresh_shows_its_own_figures_and_names_its_pages
    a_seed_that_redirects_out_of_scope_is_explained
    a_parameter_has_the_trials_of_its_own_host
    the_worst_host_and_each_cause_are_shown
    seeds_that_gave_nothing_are_named_with_the_cause
    pages_that_stay_dead_after_a_retry_are_still_shown
    a_small_crawl_gets_sentences_and_says_whether_it_is_done
}

fn a_refresh_shows_its_own_figures_and_names_its_pages(scratch: &Scratch) {
    let site = Site::new(|request| {
        let article = |words: &str| text("text/html", format!("<title>{}</title><p>{words}</p>", request.path));
        match (&*request.path, request.earlier) {
            ("/robots.txt", _) => status(404),
            ("/", 0 | 1) => page("/early /late /gone /flaky /1 /2 /3"),
            ("/", _) => page("/early /late /gone /flaky /1 /2 /3 /new"),
            ("/early", 1..) | ("/late", 2..) => article("It costs <b>12</b> euros"),
            ("/gone", 2..) => status(404),
            ("/flaky", 2..) => status(500),
            _ => article("It costs ten euros"),
        }
    });
    for flags in ["", "--refresh 0s", "--refresh 0s"] {
        scratch.crawl(&site, &format!("--text --retries 0 {flags}"));
    }
    let late = format!("{} -It costs ten euros +It costs **12** euros", site.url("/late"));
    let [gone, new] = [("Gone", "/gone"), ("New", "/new")]
        .map(|(kind, path)| format!("{kind} pages {}{}", if kind == "New" { "/new " } else { "" }, site.url(path)));
    let present = ["Partial 1 known page could not be had", "Changed 2 in text", "Failed 1 keep", &late, &gone, &new];
    expect_words(&report(scratch), &present, &["Done", &format!("{} -It", site.url("/early"))]);
}

fn a_seed_that_redirects_out_of_scope_is_explained(scratch: &Scratch) {
    scratch.crawl(&Site::of([("/", redirect("http://elsewhere.test/"))]), "");
    let present =
        ["Failed No seed", "it redirects to http://elsewhere.test/, which is outside --scope", "give that as a seed"];
    expect_words(&report(scratch), &present, &["Done"]);
    assert!(scratch.run("report -o -").stdout.contains("<title>Failed: Crawl of"));
}

fn a_parameter_has_the_trials_of_its_own_host(scratch: &Scratch) {
    let [idle, busy] = [false, true].map(|does_matter| {
        Site::new(move |request| match &*request.path {
            "/" => page(&(0..4).map(|number| format!("/a?v={number} ")).collect::<String>()),
            path => text("text/html", format!("<p>The article {}", if does_matter { path } else { "" })),
        })
    });
    scratch.crawl(&idle, &format!("{} --per-host 1", busy.url("/")));
    let present = [
        format!("v on {}: did not change the page in 3 pairs", idle.address),
        format!("v on {}: changed the page in 3 of 3", busy.address),
    ];
    expect_words(&report(scratch), &present.each_ref().map(String::as_str), &[]);
}

fn the_worst_host_and_each_cause_are_shown(scratch: &Scratch) {
    let large = || Site::of([("/", page("/1 /2 /3 /4 /5 /6 /7 /8 /9 /gone")), ("/gone", status(404))]);
    let mut sites: Vec<_> = (0..19).map(|_| large()).collect();
    sites.push(Site::new(|request| match request.path.as_str() {
        "/" | "/robots.txt" => page("/a /b /c /d /e /f /g"),
        _ => status(500),
    }));
    let seeds: String = sites.iter().map(|site| site.url("/ ")).collect();
    scratch.run(&format!("run {seeds} --delay 0 --retries 0")).exits(0).says("26 dead pages");
    let worst = format!("Worst hosts {} 7 of 8 pages dead {}", sites[19].address, sites[19].url("/"));
    let present = [
        "Dead pages 26 7 failed, 19 missing or refused",
        "404 Not Found 19 pages",
        "And 14 more: crawler export broken",
        &format!("500 Internal Server Error 7 pages {}", sites[19].url("/")),
        &worst,
        "And 10 more: crawler stats --by-host --sort errors",
    ];
    let report = report(scratch);
    expect_words(&report, &present, &[]);
    for path in ["/a", "/b", "/c", "/d", "/e", "/f", "/g"] {
        expect_words(&report, &[&format!("{} 500 Internal Server Error found on", sites[19].url(path))], &[]);
    }
}

fn seeds_that_gave_nothing_are_named_with_the_cause(scratch: &Scratch) {
    let refused = format!("http://127.0.0.1:{}/start", free_port());
    let forbidden = Site::of([("/robots.txt", text("text/plain", "User-agent: *\nDisallow: /"))]);
    let missing = Site::of([("/", status(404))]);
    let seeds = format!("{refused} {} {}", forbidden.url("/"), missing.url("/"));
    scratch.run(&format!("run {seeds} --delay 0 --retries 0 --patience 0")).exits(1);
    let present = [
        "Failed No seed has given a page. 1 host down.",
        &format!("{refused} "),
        "Connection refused",
        &format!("{} robots.txt forbids it", forbidden.url("/")),
        &format!("{} the server answered 404", missing.url("/")),
    ];
    expect_words(&report(scratch), &present, &["0.0% of 0", "NaN", "0.0ns"]);
    let hosts = scratch.run("stats --by-host --sort errors --json").json()["hosts"].take();
    assert!(hosts[0]["errors"] == 1 && hosts[0]["down"].as_str().unwrap().contains("refused"), "{hosts}");
    assert!(scratch.run("stats --by-host").stdout.contains(" is down: "));
    assert!(scratch.run("export broken --fail").exits(1).stdout.contains(&refused));
}

fn pages_that_stay_dead_after_a_retry_are_still_shown(scratch: &Scratch) {
    let is_mended = Arc::new(AtomicBool::new(false));
    let flag = is_mended.clone();
    let links: String = (0..5).map(|n| format!("/gone{n} ")).chain((0..12).map(|n| format!("/bad{n} "))).collect();
    let site = Site::new(move |request| match request.path.as_str() {
        path if path.starts_with("/gone") => status(404),
        path if path.starts_with("/bad") && !flag.load(Ordering::Relaxed) => status(500),
        _ => page(&links),
    });
    scratch.crawl(&site, "--retries 0 --per-host 1");
    is_mended.store(true, Ordering::Relaxed);
    scratch.crawl(&site, "--retry-failed");
    let report = report(scratch);
    let problems = &report[..report.find("Worst hosts").unwrap()];
    expect_words(problems, &["0 failed, 5 missing", "/gone0", "/gone4"], &["/bad", "500 Internal", "more:"]);
}

fn a_small_crawl_gets_sentences_and_says_whether_it_is_done(scratch: &Scratch) {
    let site = Site::of([]);
    let nonsense = ["0.0% of 0", "NaN", "inf%", "0.0ns", "e-", "went wrong"];
    scratch.crawl(&site, "--max-pages 0");
    expect_words(&report(scratch), &["Stopped 1 URL pending, for the next run. No page has ended yet."], &nonsense);
    scratch.crawl(&site, "");
    expect_words(&report(scratch), &["Done Nothing is pending.", "no charts for fewer than 10 pages"], &nonsense);
}

#[test]
fn an_exact_crawl_shows_no_risk_and_there_is_one_hit_rate() {
    let scratch = Scratch::new();
    let mesh = Mesh::spoiled(30, |request, reply| match request.path.as_str() {
        "/29" => page("mailto:a@b.test mailto:c@d.test http://elsewhere.test/"),
        _ => reply,
    });
    scratch.crawl(&mesh.site, "--dedup exact");
    let hit_rate = format!("The hit rate, {:.1}%,", 100.0 * scratch.stats()["links"]["hit_rate"].as_f64().unwrap());
    expect_words(
        &report(&scratch),
        &["No false positives", "; none wrongly skipped", &hit_rate],
        &["false-positive rate"],
    );
}

#[test]
fn a_page_that_a_refresh_finds_alive_is_no_longer_dead() {
    let scratch = Scratch::new();
    let site = Site::new(|request| match request.path.as_str() {
        "/back" if request.earlier == 0 => status(404),
        "/gone" => status(404),
        _ => page("/back /gone"),
    });
    scratch.crawl(&site, "");
    scratch.crawl(&site, "--refresh 0s");
    let report = report(&scratch);
    expect_words(&report[..report.find("Worst hosts").unwrap()], &["404 Not Found 1 page", "/gone"], &["/back"]);
}

const PROBE: &str = "({
    title: document.querySelector('.start q').textContent.split(' and on')[0],
    active: document.querySelectorAll('script, img, a, iframe, link').length,
    charts: [...document.querySelectorAll('.chart')].map(chart => chart.querySelector('polyline.area').getBBox().width > 0),
    restarts: document.querySelectorAll('svg .restart').length,
    overflows: document.documentElement.scrollWidth > document.documentElement.clientWidth,
    hasTallRow: [...document.querySelectorAll('tr, li')].some(row => row.offsetHeight > 260),
    startsWithFigures: document.querySelector('.figure').getBoundingClientRect().bottom < innerHeight,
    loaded: performance.getEntriesByType('resource').filter(it => !it.name.endsWith('favicon.ico')).length,
    isDark: parseInt(getComputedStyle(document.body).backgroundColor.slice(4)) < 100,
})";

fn show_awkward_text_on_a_phone(scratch: &Scratch) {
    let long = format!("/{}", "long".repeat(975));
    let links: String = ["/", "/Мир", &long, "/1", "/2", "/3", "/4", "/5", "/6", "/7", "/8"]
        .map(|path| format!("<a href='{path}'>x</a>"))
        .concat();
    let title = TITLE.replace('&', "&amp;") + &" and on".repeat(200);
    let html = text("text/html; charset=utf-8", format!("<title>{title}</title>{links}"));
    let site = Site::new(move |request| if request.path.len() > 20 { status(404) } else { html.clone() });
    scratch.crawl(&site, "--max-pages 5 --delay 20ms");
    scratch.crawl(&site, "--delay 20ms");
    scratch.run("report").exits(0).says("report.html");

    let server = Site::of([("/", text("text/html", scratch.read("report.html")))]);
    let mut browser = Browser::new(scratch);
    for scheme in ["light", "dark"] {
        let media = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        browser.call("Emulation.setEmulatedMedia", media);
        browser.open(&server.url("/"));
        let expected = json!({
            "title": TITLE, "active": 0, "charts": [true, true, true, true], "restarts": 4, "overflows": false,
            "hasTallRow": false, "startsWithFigures": true, "loaded": 0, "isDark": scheme == "dark",
        });
        assert_eq!(browser.value(PROBE), expected);
    }
    assert!(browser.text("#state") == "Done" && browser.text(".url").contains("/Мир"));
    assert!(server.hits().iter().all(|path| ["/", "/favicon.ico"].contains(&path.as_str())));
}

#[test]
#[ignore = "needs chromium"]
fn a_browser_shows_awkward_text_as_text_on_a_phone_in_light_and_dark() {
    show_awkward_text_on_a_phone(&Scratch::new());
}

#[test]
#[ignore = "needs chromium and redis-server"]
fn a_browser_shows_the_report_of_a_job() {
    let redis = Redis::new("");
    let scratch = Scratch::new();
    scratch.write("config.toml", format!("redis = '{}'\njob = 'j'", redis.url()));
    show_awkward_text_on_a_phone(&scratch);
}
