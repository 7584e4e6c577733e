//! Fetching pages again: what is due, what has changed, and what that costs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use serde_json::json;

use crate::support::*;

/// A site whose pages can be edited. A path without a page gets 404, and one that matches `If-None-Match` gets 304.
struct Wiki {
    site: Site,
    pages: Arc<Mutex<BTreeMap<String, (String, Reply)>>>,
}

impl Wiki {
    /// The root links to `paths`, each of which has a page.
    fn new(paths: &str) -> Self {
        let pages = Arc::<Mutex<BTreeMap<String, (String, Reply)>>>::default();
        let served = pages.clone();
        let site = Site::new(move |request| match served.lock().unwrap().get(&request.path) {
            Some((etag, _)) if request.header("if-none-match") == Some(etag) => status(304),
            Some((_, reply)) => reply.clone(),
            None => status(404),
        });
        let wiki = Self { site, pages };
        wiki.set("/", page(paths));
        paths.split_whitespace().for_each(|path| wiki.write(path, path));
        wiki
    }

    fn set(&self, path: &str, reply: Reply) {
        self.pages.lock().unwrap().insert(path.into(), (String::new(), reply));
    }

    /// A page with an `ETag`.
    fn write(&self, path: &str, html: &str) {
        let etag = format!("\"{}\"", crc32fast::hash(html.as_bytes()));
        let reply = text("text/html", html).with("ETag", &etag);
        self.pages.lock().unwrap().insert(path.into(), (etag, reply));
    }

    /// The paths that one run asks for, in order.
    #[track_caller]
    fn crawl(&self, scratch: &Scratch, flags: &str) -> String {
        let before = self.site.hits().len();
        scratch.crawl(&self.site, &format!("--per-host 1 {flags}"));
        self.site.hits()[before..].join(" ")
    }

    fn changes(&self, scratch: &Scratch, flags: &str) -> String {
        let rows = scratch.run(&format!("export changes {flags}")).exits(0).stdout.replace(&self.site.url(""), "");
        let rows: BTreeSet<_> = rows.lines().map(|row| row.replace('\t', " ")).collect();
        Vec::from_iter(rows).join(", ")
    }

    fn visits(&self, path: &str) -> usize {
        self.site.hits().iter().filter(|hit| *hit == path).count()
    }
}

fn numbered(count: usize) -> String {
    (0..count).map(|number| format!("/{number} ")).collect()
}

fn sorted(paths: String) -> String {
    let mut paths: Vec<_> = paths.split(' ').collect();
    paths.sort();
    paths.join(" ")
}

on_both_stores! {
    each_kind_of_change_gets_one_line_and_is_counted
    a_failure_changes_nothing_and_can_be_retried
    patterns_order_the_due_pages_and_leave_some_for_later
    a_hosts_budget_does_not_hold_back_its_known_pages
    kills_lose_no_change_and_repeat_no_line
    a_continuous_run_follows_changes_and_robots_txt
    auto_visits_a_page_that_changes_more_often
    lastmod_brings_pages_forward_only_where_it_is_true
    an_unchanged_page_gets_a_revisit_record
    redirects_for_cookies_and_loops_are_no_changes
    a_wider_reach_is_not_hidden_by_304
}

fn each_kind_of_change_gets_one_line_and_is_counted(scratch: &Scratch) {
    let wiki = Wiki::new("/same /clock /edited /gone /moved /back /file");
    let clock = |second| text("text/html", format!("Posted {second} minutes ago<footer>10:00:0{second}</footer>"));
    wiki.set("/clock", clock(1));
    wiki.set("/back", status(404));
    wiki.set("/file", text("application/pdf", vec![1; 100_000]).with("ETag", "\"1\""));
    wiki.crawl(scratch, "--links");
    assert!(scratch.record(&wiki.site.url("/same"))["etag"].is_string());
    assert_eq!(wiki.crawl(scratch, "--refresh 1h"), "");
    assert_eq!(wiki.changes(scratch, ""), "");

    wiki.set("/clock", clock(2));
    wiki.write("/edited", "Now with <a href=/added>more</a>");
    wiki.write("/added", "Added");
    wiki.set("/gone", status(410));
    wiki.set("/moved", redirect("/same"));
    wiki.write("/back", "Back");
    wiki.set("/file", text("application/pdf", vec![2; 100_000]).with("ETag", "\"2\""));
    assert_eq!(
        sorted(wiki.crawl(scratch, "--refresh 0s --links")),
        "/ /added /back /clock /edited /file /gone /moved /same"
    );
    let changes = "/added new, /back new, /edited changed, /file changed, /gone gone, /moved changed";
    assert_eq!(wiki.changes(scratch, ""), changes);
    assert_eq!(scratch.records().len(), 8 + 6);
    let stats = scratch.stats();
    assert_eq!(stats["statuses"], json!({"200": 7, "302": 1, "410": 1}));
    let expected = json!({"due": 0, "new": 2, "changed": 3, "gone": 1, "unchanged": 3, "not_modified": 1,
        "not_compared": 0, "failed": 0, "blocked": 0, "bytes_saved": 5});
    assert_eq!((&stats["refresh"], &stats["pages"]["fetched"]), (&expected, &json!(9)));
    assert_eq!(scratch.run("export pages").exits(0).stdout.lines().count(), 9);
    let broken = scratch.run("export broken").exits(0).stdout;
    assert!(broken.contains("/gone") && !broken.contains("/back"), "{broken}");

    assert_eq!(wiki.crawl(scratch, "--refresh 0s").split(' ').count(), 9);
    assert_eq!((wiki.changes(scratch, ""), scratch.records().len()), (String::new(), 14));
    assert!(wiki.changes(scratch, "--since 1h").contains("/edited changed, /edited new"));
    assert_eq!(wiki.changes(scratch, "--since 2999-01-01"), "");
    let it = explain(scratch, &wiki.site.url("/edited"));
    assert_eq!(
        [&it["revisits"], &it["changes"], &it["history"][1]["change"]],
        [&json!(2), &json!(1), &json!("changed")]
    );
    assert!(it["next_due"].is_string() && it["fate"] == "fetched", "{it}");
    assert!(scratch.run("report -o -").exits(0).stdout.contains("What the last run has found"));
}

fn a_failure_changes_nothing_and_can_be_retried(scratch: &Scratch) {
    let wiki = Wiki::new("/flaky /late /fine");
    wiki.set("/late", status(503));
    wiki.crawl(scratch, "--retries 0");
    wiki.set("/flaky", status(503));
    wiki.crawl(scratch, "--retries 0 --refresh 0s");
    assert_eq!((wiki.changes(scratch, ""), &scratch.stats()["refresh"]["failed"]), (String::new(), &json!(2)));

    wiki.write("/flaky", "/flaky");
    wiki.write("/late", "At last");
    assert_eq!(sorted(wiki.crawl(scratch, "--retry-failed")), "/flaky /late");
    assert_eq!((wiki.changes(scratch, ""), &scratch.stats()["pages"]["failed"]), ("/late new".into(), &json!(0)));
    assert_eq!(sorted(wiki.crawl(scratch, "--refresh 0s --retry-failed")), "/ /fine /flaky /late");

    wiki.set("/robots.txt", status(503));
    let visits = wiki.site.hits().len();
    scratch.start_crawl(&wiki.site, "--refresh 0s --patience 0s").wait().exits(3).says("robots.txt");
    assert_eq!(wiki.site.hits().len(), visits);
    assert_eq!((wiki.changes(scratch, ""), &scratch.stats()["refresh"]["due"]), (String::new(), &json!(4)));
}

fn patterns_order_the_due_pages_and_leave_some_for_later(scratch: &Scratch) {
    let wiki = Wiki::new("/a /b /c /d");
    wiki.crawl(scratch, "");
    assert_eq!(wiki.crawl(scratch, "--refresh 0s --prefer /c --exclude /b"), "/c / /a /d");
    assert_eq!(explain(scratch, &wiki.site.url("/b"))["left_out"], true);
    assert_eq!(wiki.crawl(scratch, "--refresh 1h"), "");
    assert_eq!(wiki.crawl(scratch, "--refresh 0s --max-pages 2"), "/b /c");
    assert_eq!(
        sorted(scratch.run("export pending").stdout.replace(&wiki.site.url(""), "").trim().replace('\n', " ")),
        "/ /a /d"
    );
    assert_eq!(wiki.crawl(scratch, ""), "");
    assert_eq!(scratch.stats()["pages"]["pending"], 0);
    assert_eq!(wiki.crawl(scratch, "--refresh 0s"), "/ /a /d /b /c");

    wiki.set("/robots.txt", text("text/plain", "User-agent: *\nDisallow: /a"));
    assert_eq!(wiki.crawl(scratch, "--refresh 0s"), "/ /d /b /c");
    assert_eq!((wiki.changes(scratch, ""), &scratch.stats()["refresh"]["blocked"]), (String::new(), &json!(1)));
}

fn a_hosts_budget_does_not_hold_back_its_known_pages(scratch: &Scratch) {
    let wiki = Wiki::new("/a /b /c /d");
    assert_eq!(wiki.crawl(scratch, "--max-pages-per-host 3 --prefer /[a-d]"), "/ /a /b");
    assert_eq!(wiki.crawl(scratch, "--max-pages-per-host 3 --prefer /[a-d] --refresh 0s"), "/ /a /b");
    assert_eq!(wiki.crawl(scratch, ""), "/c /d");
}

fn kills_lose_no_change_and_repeat_no_line(scratch: &Scratch) {
    const PAGES: usize = 400;
    let wiki = Wiki::new(&numbered(PAGES));
    wiki.crawl(scratch, "");
    for number in (0..PAGES).step_by(2) {
        wiki.set(&format!("/{number}"), text("text/html", format!("<title>{number}</title>Edited")).after(2));
    }
    for round in 0..8 {
        let before = wiki.site.requests();
        let killed = scratch.start_crawl(&wiki.site, "--refresh 0s --snapshot-every 10ms");
        wait_until(|| wiki.site.requests() > before + 40);
        if round == 0 {
            killed.signal(rustix::process::Signal::TERM);
            killed.wait().exits(143);
        }
    }
    wiki.crawl(scratch, "--refresh 0s");
    assert_eq!(wiki.changes(scratch, "").matches("changed").count(), PAGES / 2);
    assert_eq!(scratch.records().len(), 1 + PAGES + PAGES / 2);
    assert_eq!(sorted(wiki.crawl(scratch, "--refresh 0s")), sorted(numbered(PAGES) + "/"));
    let stats = scratch.stats();
    assert_eq!([&stats["pages"]["pending"], &stats["refresh"]["due"], &stats["pages"]["fetched"]], [0, 0, 1 + PAGES]);
}

fn a_continuous_run_follows_changes_and_robots_txt(scratch: &Scratch) {
    let wiki = Wiki::new("/a /b");
    wiki.set("/robots.txt", text("text/plain", "User-agent: *\nDisallow: /b"));
    let run = scratch.start_crawl(&wiki.site, "--refresh 200ms --continuous");
    wait_until(|| wiki.visits("/a") >= 3);
    assert_eq!(wiki.visits("/b"), 0);
    wiki.set("/robots.txt", text("text/plain", "User-agent: *\nDisallow: /a"));
    wait_until(|| wiki.visits("/b") >= 2);
    let visits = wiki.visits("/a");
    wiki.write("/b", "Edited");
    let edited_at = wiki.visits("/b");
    wait_until(|| wiki.visits("/b") >= edited_at + 2);
    run.signal(rustix::process::Signal::INT);
    run.wait().exits(130).says("1 changed");
    assert_eq!(wiki.visits("/a"), visits);
    let times: Vec<_> =
        wiki.site.log_without_probes().into_iter().filter(|it| it.path == "/").map(|it| it.at).collect();
    assert!(times.array_windows().all(|[one, next]| *next - *one >= Duration::from_millis(200)));
}

fn auto_visits_a_page_that_changes_more_often(scratch: &Scratch) {
    let site = Site::new(|request| match request.path.as_str() {
        "/" => page("/busy"),
        _ => text("text/html", format!("News {}", request.earlier)),
    });
    let visits = |path| site.hits().iter().filter(|hit| *hit == path).count();
    let _run = scratch.start_crawl(&site, "--refresh auto --refresh-min 200ms --continuous");
    wait_until(|| visits("/busy") >= 24);
    assert!((3..12).contains(&visits("/")), "{}", visits("/"));
}

fn lastmod_brings_pages_forward_only_where_it_is_true(scratch: &Scratch) {
    const FLAGS: &str = "--sitemaps --refresh auto --refresh-min 1s";
    let paths = numbered(12);
    let [honest, lying] = [Wiki::new(&paths), Wiki::new(&paths)];
    let announce = |wiki: &Wiki, paths: &str| {
        let now = humantime::format_rfc3339_millis(SystemTime::now());
        let entry = |path| format!("<url><loc>{}</loc><lastmod>{now}</lastmod></url>", wiki.site.url(path));
        let entries: String = paths.split_whitespace().map(entry).collect();
        wiki.set("/sitemap.xml", text("application/xml", format!("<urlset>{entries}</urlset>")));
    };
    let crawl = |flags: &str| honest.crawl(scratch, &format!("{} {flags}", lying.site.url("/")));
    announce(&honest, &paths);
    announce(&lying, &paths);
    crawl(FLAGS);
    // The pages get an interval of about 5 seconds, which begins now. The sitemaps are due.
    std::thread::sleep(Duration::from_millis(3500));
    crawl("--refresh 0s --exclude sitemap");

    let edited = "/0 /1 /2 /3 /4 /5 /6 /7";
    edited.split(' ').for_each(|path| honest.write(path, &format!("<title>{path}</title>Edited")));
    announce(&honest, edited);
    announce(&lying, &paths);
    let before = lying.site.hits().len();
    assert_eq!(sorted(crawl(FLAGS)), format!("{edited} /sitemap.xml"));
    assert_eq!(lying.site.hits().len() - before, 1 + 3);
}

fn an_unchanged_page_gets_a_revisit_record(scratch: &Scratch) {
    let wiki = Wiki::new("/tagged /clock /edited");
    let clock = |second| text("text/html", format!("Text<footer>10:00:0{second}</footer>"));
    wiki.set("/clock", clock(1));
    wiki.crawl(scratch, "");
    // No archive has the pages yet.
    wiki.crawl(scratch, "--refresh 0s --warc");
    wiki.set("/clock", clock(2));
    wiki.write("/edited", "Edited");
    wiki.crawl(scratch, "--refresh 0s --warc");

    let archive = scratch.shell("zcat crawl/warc/*.warc.gz").exits(0).stdout;
    let field = |record: &str, name: &str| Some(record.split_once(name)?.1.lines().next()?.to_owned());
    let records: Vec<_> = archive.split("WARC/1.1\r\n").collect();
    let mut profiles = Vec::new();
    for revisit in records.iter().filter(|record| record.starts_with("WARC-Type: revisit")) {
        let is_original = |record: &&&str| {
            record.starts_with("WARC-Type: response")
                && field(record, "WARC-Target-URI: ") == field(revisit, "WARC-Refers-To-Target-URI: ")
                && field(record, "WARC-Date: ") == field(revisit, "WARC-Refers-To-Date: ")
        };
        let original = records.iter().find(is_original).unwrap();
        assert_eq!(field(original, "WARC-Payload-Digest: "), field(revisit, "WARC-Payload-Digest: "));
        profiles.push(field(revisit, "revisit/").or(field(revisit, "revisit:")).unwrap());
    }
    assert_eq!(profiles, ["identical-payload-digest", "server-not-modified", "same-content"]);
}

fn redirects_for_cookies_and_loops_are_no_changes(scratch: &Scratch) {
    let site = Site::new(|request| match request.path.as_str() {
        "/robots.txt" => status(404),
        path if request.header("cookie").is_none() => redirect(path).with("Set-Cookie", "in=1"),
        "/loop" => redirect("/loop"),
        "/tracked" => redirect(&format!("/a?utm_source={}", request.earlier)),
        _ => page("/a /loop /tracked"),
    });
    scratch.crawl(&site, "--per-host 1");
    // The end of the loop had an error, and is now a plain redirect.
    scratch.crawl(&site, "--per-host 1 --refresh 0s").says("0 new, 1 changed, 0 gone, 3 unchanged");
    for flags in ["", "--prefer /a"] {
        scratch
            .crawl(&site, &format!("--per-host 1 --refresh 0s {flags}"))
            .says("0 new, 0 changed, 0 gone, 4 unchanged");
    }
}

fn a_wider_reach_is_not_hidden_by_304(scratch: &Scratch) {
    let wiki = Wiki::new("/plain /deep /illustrated");
    wiki.write("/deep", "<a href=/deeper>on</a>");
    wiki.write("/illustrated", "<img src=/image.png>");
    wiki.crawl(scratch, "--max-depth 1");
    wiki.crawl(scratch, "--refresh 0s");
    assert_eq!(
        (wiki.changes(scratch, ""), &scratch.stats()["refresh"]["not_modified"]),
        ("/deeper new".into(), &json!(2))
    );
    wiki.crawl(scratch, "--refresh 0s --assets");
    assert_eq!(wiki.changes(scratch, ""), "/image.png new");
}

#[test]
fn an_unchanged_page_adds_little_to_the_journal() {
    let (scratch, wiki) = (Scratch::new(), Wiki::new(&numbered(200)));
    let journal_bytes = || scratch.read("crawl/journal/frames").len();
    wiki.write("/", &(0..200).map(|number| format!("<a href=/{number}>x</a>")).collect::<String>());
    wiki.crawl(&scratch, "");
    wiki.crawl(&scratch, "--refresh 0s");
    let before = journal_bytes();
    wiki.crawl(&scratch, "--refresh 0s");
    assert_eq!(scratch.stats()["refresh"]["unchanged"], 2 * 201);
    assert!(journal_bytes() - before < 200 * 80, "{}", journal_bytes() - before);
}

#[test]
fn the_queue_gives_back_its_space_and_stays_whole() {
    let paths: String = (0..1200).map(|number| format!("/{number}-{} ", "x".repeat(2000))).collect();
    let (scratch, wiki) = (Scratch::new(), Wiki::new(&paths));
    for _ in 0..4 {
        assert!(!scratch.crawl(&wiki.site, "--refresh 0s --per-host 8").stderr.contains("rebuilding"));
    }
    assert_eq!(scratch.stats()["refresh"]["unchanged"], 3 * 1201);
    assert!(scratch.read("crawl/queue/chunks/db").len() < 1 << 20);
}

#[test]
fn a_new_selector_causes_no_change() {
    let (scratch, wiki) = (Scratch::new(), Wiki::new(""));
    let home = |advert| text("text/html", format!("<main>Text</main><p>Advert {advert}"));
    wiki.set("/", home(1));
    wiki.crawl(&scratch, "");
    for (advert, flags) in [(2, ""), (3, "--content main"), (4, "--content main")] {
        wiki.set("/", home(advert));
        wiki.crawl(&scratch, &format!("--refresh 0s {flags}"));
    }
    let stats = scratch.stats();
    assert_eq!([&stats["refresh"]["not_compared"], &stats["refresh"]["unchanged"]], [1, 1]);
}

#[test]
fn wrong_settings_are_refused_with_their_fix() {
    let scratch = Scratch::new();
    scratch.run("run http://localhost:1/ --continuous").exits(2).says("also give --refresh");
    scratch.run("run http://localhost:1/ --refresh 5").exits(2).says("an age such as");
    scratch.run("run http://localhost:1/ --refresh auto --refresh-max 1m").exits(2).says("at least --refresh-min");
    scratch.run("export pages --since 1h").exits(2).says("export changes");
}

#[test]
#[ignore = "needs redis-server"]
fn any_worker_refreshes_the_pages_of_a_job_and_each_once() {
    let (redis, scratch, wiki) = (Redis::new(""), Scratch::new(), Wiki::new(&numbered(50)));
    scratch.write("config.toml", format!("redis = '{}'\njob = 'j'", redis.url()));
    wiki.crawl(&scratch, "--state first --max-pages 20");
    wiki.crawl(&scratch, "--state second --refresh 1h");
    assert_eq!(wiki.crawl(&scratch, "--state first --refresh 1h"), "");
    // A server that has lost the cursors has the pages offered again.
    redis.run::<()>("DEL crawler:job:{j}:cursors");
    assert_eq!(wiki.crawl(&scratch, "--state first --refresh 1h"), "");

    wiki.write("/3", "Edited");
    assert_eq!(sorted(wiki.crawl(&scratch, "--state third --refresh 0s")), sorted(numbered(50) + "/"));
    assert_eq!(wiki.changes(&scratch, "--state third"), "/3 changed");
    assert_eq!(scratch.records_in("third")[0]["referrer"], wiki.site.url("/"));
}
