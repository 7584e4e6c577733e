//! The report in a real browser, and the live server.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};

use crate::support::*;

const TITLE: &str = "</q><script>document.title='run'</script><img src=/leak onerror=alert(1)> & more";

fn hostile_site() -> Site {
    let long = format!("/{}", "long".repeat(100));
    let html = format!(
        "<title>{}</title><a href='/?<b>=1'></a><a href='/?<b>=2'></a><a href={long}></a><a href=/></a><a href=/gone></a><a href=/slow></a>",
        TITLE.replace('&', "&amp;")
    );
    Site::of([("/", text("text/html", html)), ("/gone", status(404)), ("/slow", page("").after(600_000))])
}

/// A crawl that hangs on its last page, and the address of its live report.
fn listening(scratch: &Scratch, site: &Site, flags: &str) -> (Running, String) {
    let mut running = scratch.start_crawl(site, &format!("--listen 127.0.0.1:0 --per-host 1 --timeout 1h {flags}"));
    let first_line =
        BufReader::new(running.0.as_mut().unwrap().stderr.as_mut().unwrap()).lines().next().unwrap().unwrap();
    wait_until(|| site.hits().contains(&"/slow".to_owned()));
    (running, first_line.split('/').nth(2).unwrap().to_owned())
}

fn ask(address: &str, request: &str) -> (String, String) {
    let (mut stream, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
    write!(stream, "{request} HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\n\r\n").unwrap();
    stream.read_to_string(&mut answer).unwrap();
    answer.split_once("\r\n\r\n").map(|(head, body)| (head.to_owned(), body.to_owned())).unwrap()
}

#[test]
fn the_live_server_shows_a_running_crawl_and_only_reads() {
    let (scratch, site) = (Scratch::new(), hostile_site());
    let (_running, address) = listening(&scratch, &site, "");
    let stats: Value = serde_json::from_str(&ask(&address, "GET /stats.json").1).unwrap();
    assert_eq!((&stats["pages"], &stats["pages"]["pending"]), (&scratch.stats()["pages"], &json!(1)));
    let metrics = ask(&address, "GET /metrics").1;
    assert!(
        metrics.contains("crawler_pages_total{outcome=\"fetched\"} 5\n") && !metrics.contains("127.0.0.1"),
        "{metrics}"
    );
    let page = ask(&address, "GET /").1;
    assert!(page.contains("&lt;script&gt;") && !page.contains("<script") && page.contains("http-equiv=\"refresh\""));
    assert!(ask(&address, "POST /").0.contains(" 405 ") && ask(&address, "GET /../pages.jsonl").0.contains(" 404 "));
    scratch.start_crawl(&site, &format!("--state other --listen {address}")).wait().exits(1).says("cannot listen");
    scratch.start_crawl(&site, "--state other --listen 9090").wait().exits(2).says("127.0.0.1:9090");
}

#[test]
fn a_crawl_without_a_page_has_a_report_too() {
    let scratch = Scratch::new();
    scratch.crawl(&Site::of([]), "--max-pages 0");
    let page = scratch.run("report -o -").exits(0).stdout;
    assert!(page.contains("No page has ended yet") && !page.contains("NaN") && !page.contains("inf%"), "{page}");
}

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_the_metrics() {
    let (scratch, site) = (Scratch::new(), hostile_site());
    let (_running, address) = listening(&scratch, &site, "");
    scratch.write("metrics", ask(&address, "GET /metrics").1);
    scratch.shell("promtool check metrics < metrics").exits(0);
}

/// Loads the report in a frame as wide as a phone, and writes what it finds into its own page.
const PROBE: &str = r#"<iframe src=/report width=360 height=700 onload="
    const view = this.contentWindow, page = view.document, count = css => page.querySelectorAll(css).length;
    document.getElementById('found').textContent = JSON.stringify({
        title: page.querySelector('.start q').textContent,
        active: count('script, img, a, iframe, link'),
        charts: [...page.querySelectorAll('.chart')].map(chart => chart.querySelector('polyline.area').getBBox().width > 0),
        restarts: count('svg .restart'),
        overflow: page.documentElement.scrollWidth > page.documentElement.clientWidth,
        loaded: view.performance.getEntriesByType('resource').length,
        dark: parseInt(view.getComputedStyle(page.body).backgroundColor.slice(4)) < 100,
    })"></iframe><pre id=found></pre>"#;

#[test]
#[ignore = "needs chromium"]
fn a_browser_shows_markup_in_a_title_as_text_on_a_phone_in_light_and_dark() {
    let (scratch, site) = (Scratch::new(), hostile_site());
    (0..2).for_each(|_| _ = scratch.crawl(&site, "--exclude slow --max-pages 3 --delay 20ms"));
    scratch.run("report").exits(0).says("report.html");
    let server =
        Site::of([("/", text("text/html", PROBE)), ("/report", text("text/html", scratch.read("report.html")))]);
    for (scheme, dark) in [(1, false), (0, true)] {
        let quiet = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync";
        let sandbox = if rustix::process::geteuid().is_root() { "--no-sandbox" } else { "" };
        let browser = format!(
            "chromium --headless {quiet} {sandbox} --user-data-dir=profile --blink-settings=preferredColorScheme={scheme}"
        );
        let dom = scratch.shell(&format!("{browser} --dump-dom {}", server.url("/"))).exits(0).stdout;
        let found = scraper::Html::parse_document(&dom)
            .select(&scraper::Selector::parse("#found").unwrap())
            .flat_map(|it| it.text())
            .collect::<String>();
        let expected = json!({"title": TITLE, "active": 0, "charts": [true, true, true, true], "restarts": 4, "overflow": false, "loaded": 0, "dark": dark});
        assert_eq!(serde_json::from_str::<Value>(&found).unwrap(), expected);
    }
    assert!(server.hits().iter().all(|path| ["/", "/report", "/favicon.ico"].contains(&path.as_str())));
}

#[test]
#[ignore = "needs redis-server"]
fn the_live_server_of_a_redis_worker_shows_the_whole_job() {
    let (redis, scratch, site) = (Redis::new(""), Scratch::new(), hostile_site());
    let job = format!("--redis {} --job j", redis.url());
    scratch.crawl(&site, &format!("{job} --state earlier --max-pages 1"));
    let (_running, address) = listening(&scratch, &site, &job);
    assert!(ask(&address, "GET /metrics").1.contains("crawler_pages_total{outcome=\"fetched\"} 5\n"));
    let page = ask(&address, "GET /").1;
    assert!(scratch.records().len() == 4 && page.contains("&lt;script&gt;") && !page.contains("<script"));
}
