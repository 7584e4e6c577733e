//! `crawler resume`, the stored settings that it goes on with, and the warnings of `crawler run` about them.

use std::fs;

use crate::support::*;

const FILE: &str = "crawl/last-run.json";

/// A chain of pages with a title each: `/`, `/1`, `/2` and so on. Each also links to `/trap`.
fn chain(pages: usize) -> Site {
    Site::new(move |request| {
        let number: usize = request.path[1..].parse().unwrap_or(0);
        let next = (number + 1).min(pages - 1);
        text("text/html", format!("<title>Page {number}</title><a href=/trap></a><a href=/{next}></a>"))
    })
}

fn last_request(site: &Site) -> Request {
    site.log().pop().unwrap()
}

#[track_caller]
fn assert_nowhere_in_folder(scratch: &Scratch, secret: &str) {
    for (path, bytes) in scratch.files("crawl") {
        assert!(!String::from_utf8_lossy(&bytes).contains(secret), "{} holds {secret}", path.display());
    }
}

#[test]
fn resume_keeps_the_settings_but_not_the_limits_or_the_seed_files() {
    let scratch = Scratch::new();
    let site = chain(4);
    scratch.write("seeds.txt", site.url("/"));
    let flags = "--delay 0 --exclude /trap --extract name=title --drop-params ref --listen 127.0.0.1:0";
    scratch
        .run(&format!("run --seeds seeds.txt --max-pages 1 --max-time 1h {flags}"))
        .exits(0)
        .says("To resume, run `crawler resume`.");
    fs::remove_file(scratch.path("seeds.txt")).unwrap();

    let ran = scratch.run("resume").exits(0).says("Done").says("The live report is at");
    assert!(!ran.stderr.contains("warning"), "{ran:?}");
    site.expect("/ /1 /2 /3");
    assert_eq!(scratch.record(&site.url("/3"))["name"], "Page 3");
    assert!(!String::from_utf8_lossy(&scratch.read(FILE)).contains("max_time"));
    assert!(!scratch.run("resume --listen ''").exits(0).stderr.contains("live report"));
}

#[test]
fn a_flag_overrides_the_last_run_from_then_on_and_the_settings_file_does_not() {
    let scratch = Scratch::new();
    let site = chain(4);
    scratch.write("config.toml", "state = 'elsewhere'\nexclude = ['/trap']\ntracking_params = []\nmax_pages = 1");
    scratch.crawl(&site, "--user-agent first");
    scratch.write("config.toml", "state = 'elsewhere'\nuser_agent = 'file'\nheader = ['X-New: 1']\nmax_pages = 0");

    scratch.run("resume --max-pages 1").exits(0);
    assert_eq!(last_request(&site).header("user-agent"), Some("first"));
    scratch.run("resume --max-pages 1 --user-agent second").exits(0);
    scratch.run("resume").exits(0);
    assert_eq!(last_request(&site).header("user-agent"), Some("second"));
    assert_eq!(last_request(&site).header("x-new"), None);
    site.expect("/ /1 /2 /3");
}

#[test]
fn a_run_that_is_refused_does_not_become_the_last_run() {
    let scratch = Scratch::new();
    scratch.crawl(&chain(2), "--max-pages 1");
    let before = scratch.read(FILE);
    scratch.run("resume --exclude (").exits(2).says("invalid --exclude");
    scratch.run("resume --merge www").exits(1).says("key rules differ");
    assert_eq!(scratch.read(FILE), before);
}

#[test]
fn the_settings_are_stored_before_the_first_request() {
    let scratch = Scratch::new();
    let site = Site::new(|request| match request.earlier {
        0 if request.path == "/robots.txt" => page("").after(600_000),
        _ => page("/a /trap"),
    });
    let killed = scratch.start_crawl(&site, "--exclude /trap");
    wait_until(|| site.requests() == 1);
    drop(killed);
    scratch.run("resume").exits(0);
    site.expect("/ /a");
}

#[test]
fn the_advice_names_the_folder_and_paths_are_found_from_anywhere() {
    let scratch = Scratch::new();
    let site = chain(3);
    scratch.run("filter reserve blocked").exits(0);
    scratch.pipe("filter add blocked", site.url("/trap")).exits(0);
    scratch
        .crawl(&site, "--state 'my crawl' --blocklist blocked --max-pages 1")
        .says("`crawler resume --state 'my crawl'`");

    scratch.shell("mkdir other && cd other && $CRAWLER resume --state '../my crawl'").exits(0);
    site.expect("/ /1 /2");
    scratch.write("mine.toml", "state = 'second'");
    scratch.crawl(&site, "--config mine.toml --max-pages 1").says("`crawler resume --config mine.toml`");
}

#[test]
fn resume_sends_nothing_until_every_secret_is_given_again() {
    let scratch = Scratch::new();
    // The site is its own proxy.
    let proxy = Site::new(|_| page("/a /b /c"));
    let proxy_url = format!("http://ann:hush1@{}", proxy.address);
    let seed = "http://bob:hush2@a.test/";
    let table = "[hosts.'*.test']\nheader = ['X-Table: hush3']";
    scratch.write("secrets.toml", format!("proxy = '{proxy_url}'\nheader = ['X-File: hush4']\n{table}"));
    let headers = "--header 'X-File: hush4' --header 'X-Flag: hush5'";
    scratch.run(&format!("run {seed} --delay 0 --max-pages 1 --config secrets.toml {headers}")).exits(0);
    assert_nowhere_in_folder(&scratch, "hush");

    let requests_before = proxy.requests();
    let files_before = scratch.files("crawl");
    scratch
        .run("resume")
        .exits(2)
        .says(&format!("the login of the proxy at {}", proxy.address))
        .says("--proxy ''")
        .says("--header 'X-File: VALUE'")
        .says("--header 'X-Flag: VALUE'")
        .says("the header X-Table for *.test")
        .says("the login of a.test")
        .says("--without-missing-secrets");
    let ran = scratch.run(&format!("resume {seed} --config secrets.toml")).exits(2).says("X-Flag");
    assert_eq!(ran.stderr.lines().filter(|line| line.starts_with("  the ")).count(), 1, "{ran:?}");
    // A proxy is never dropped unasked, and one at another address does not stand in for it.
    scratch.write("other.toml", "proxy = 'http://ann:hush1@127.0.0.1:1'");
    scratch.run("resume --without-missing-secrets --config other.toml").exits(2).says("the login of the proxy");
    assert_eq!(proxy.requests(), requests_before);
    assert!(scratch.files("crawl") == files_before);

    scratch.run(&format!("resume {seed} --config secrets.toml --header 'x-flag: new' --max-pages 1")).exits(0);
    let request = last_request(&proxy);
    assert_eq!(request.header("x-table"), Some("hush3"));
    assert_eq!(request.header("x-file"), Some("hush4"));
    assert_eq!(request.header("x-flag"), Some("new"));
    assert!(request.header("authorization").is_some() && request.header("proxy-authorization").is_some());
    assert_nowhere_in_folder(&scratch, "hush");

    // What is dropped is not asked for again, and a proxy without a login is stored.
    scratch.run(&format!("resume --without-missing-secrets --proxy {} --max-pages 1", proxy.address)).exits(0);
    scratch.run("resume").exits(0).says("Done");
    assert_eq!(scratch.records().len(), 4);
    assert_eq!(last_request(&proxy).header("x-table"), None);
}

#[test]
fn host_tables_are_kept() {
    let scratch = Scratch::new();
    scratch.write("mine.toml", "[hosts.'A.test']\ndelay = '1.5s'\nper_host = 3\nmax_pages = 7");
    scratch.crawl(&chain(2), "--config mine.toml --max-pages 1");
    scratch.run("resume --retries 1").exits(0);
    let stored: serde_json::Value = serde_json::from_slice(&scratch.read(FILE)).unwrap();
    assert_eq!(stored["hosts"], serde_json::json!({"a.test": {"delay": "1s 500ms", "per_host": 3, "max_pages": 7}}));
}

#[test]
fn missing_or_damaged_settings_need_one_run() {
    let scratch = Scratch::new();
    let site = chain(2);
    scratch.run("resume").exits(1).says("no crawl in crawl");
    assert!(!scratch.path("crawl").exists());

    scratch.crawl(&site, "");
    let whole = String::from_utf8(scratch.read(FILE)).unwrap();
    fs::remove_file(scratch.path(FILE)).unwrap();
    scratch.run("resume").exits(1).says("no stored settings").says("`crawler run` once");
    for damaged in ["", &whole[..whole.len() / 2], "[]", &whole.replace("\"0s\"", "\"soon\"")] {
        scratch.write(FILE, damaged);
        scratch.run("resume").exits(1).says("last-run.json is damaged").says("`crawler run` once");
    }
    scratch.crawl(&site, "");
    scratch.run("resume").exits(0);
}

#[test]
fn the_settings_of_a_later_release_are_refused_untouched() {
    let scratch = Scratch::new();
    let site = chain(2);
    scratch.crawl(&site, "--max-pages 1");
    let with_unknown_flag = String::from_utf8(scratch.read(FILE)).unwrap().replace("\"delay\"", "\"later_flag\"");
    for newer in [r#"{"version": 2}"#, &with_unknown_flag] {
        scratch.write(FILE, newer);
        let before = scratch.files("crawl");
        scratch.run("resume").exits(1).says("newer format");
        scratch.start_crawl(&site, "").wait().exits(1).says("newer format");
        assert!(scratch.files("crawl") == before);
    }
}

#[test]
fn run_warns_of_what_it_leaves_out_and_its_advice_works() {
    let scratch = Scratch::new();
    let site = chain(4);
    let forgotten = "--warc --links --assets --extract name=title --include . --exclude '/trap$' --prefer /1 \
        --defer /2 --link-selector body";
    scratch.write("mine.toml", "[hosts.'a.test']\nheader = ['X-Table: hush']");
    let everything = format!("{forgotten} --config mine.toml --header 'X-Key: hush' --max-pages 0");
    scratch.crawl(&site, &everything);
    // Another pace, another selector for a field and another value for a header leave nothing out.
    let changed = everything.replace("X-Key: hush", "x-key: new").replace("=title", "=h1");
    assert!(!scratch.crawl(&site, &format!("{changed} --per-host 5")).stderr.contains("warning"));
    scratch.crawl(&site, &everything);

    let ran = scratch
        .crawl(&site, "--max-pages 0")
        .says(&format!("leaves out what the last run had: --header 'X-Key: VALUE' {forgotten}. "))
        .says("the header X-Table that the last run had in [hosts.\"a.test\"]")
        .says("`crawler resume`");
    assert!(!ran.stderr.contains("hush"));

    let advice = ran.stderr.split('`').nth(1).unwrap().strip_prefix("crawler ").unwrap();
    scratch.run(&format!("{advice} --max-pages 1")).exits(0);
    scratch.run("resume --header 'X-Key: 1'").exits(0);
    site.expect("/ /1 /2 /3");
    assert_eq!(scratch.record(&site.url("/3"))["name"], "Page 3");
}

#[test]
fn the_advice_for_a_list_keeps_what_this_run_has_in_it() {
    let scratch = Scratch::new();
    let site = chain(2);
    scratch.crawl(&site, "--exclude /a --exclude /b --warc");
    scratch
        .crawl(&site, "--exclude /a --warc")
        .says("had: --exclude /b. ")
        .says("`crawler resume --exclude /b --exclude /a`");
    scratch
        .run("resume --exclude /c --warc=false")
        .exits(0)
        .says("had: --exclude /a. ")
        .says("--exclude /a --exclude /c`");
}

#[test]
#[ignore = "needs redis-server"]
fn a_worker_resumes_its_job_and_asks_for_the_password_of_redis() {
    let redis = Redis::new("");
    let scratch = Scratch::new();
    let site = chain(4);
    scratch.crawl(&site, &format!("--redis {} --job j --exclude /trap --max-pages 1", redis.url()));
    scratch.run("resume --max-pages 1").exits(0);

    redis.run::<()>("CONFIG SET requirepass hush");
    let server = format!("127.0.0.1:{}", redis.port);
    scratch.run(&format!("resume --redis redis://:hush@{server} --max-pages 1")).exits(0);
    assert_nowhere_in_folder(&scratch, "hush");
    scratch.run("resume").exits(2).says(&format!("the login of Redis at {server}"));
    scratch.write("config.toml", format!("redis = 'redis://:hush@{server}'"));
    scratch.run("resume").exits(0);
    site.expect("/ /1 /2 /3");
}
