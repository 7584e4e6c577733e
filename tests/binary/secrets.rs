//! Logins, headers and cookies: where they go, and where they never do.

use crate::support::*;

#[test]
fn a_seeds_login_serves_its_host_and_is_kept_and_shown_nowhere() {
    let other = Site::of([]);
    let links = format!("/a {}", other.url("/"));
    // `ann:hush/42`
    let site = Site::new(move |request| match request.header("authorization") {
        Some("Basic YW5uOmh1c2gvNDI=") => page(&links),
        _ => status(401),
    });
    let scratch = Scratch::new();
    let seed = format!("http://ann:hush%2F42@{}/", site.address);
    scratch.write("seeds.txt", "http://bob:hush@bad host/\nbob:hush@a.test\n".to_owned() + &seed);
    let ran = scratch.run("run --seeds seeds.txt --delay 0 --scope any --allow-private --links --warc").exits(0);
    assert!(scratch.records().len() == 3 && scratch.records().iter().all(|record| record["status"] == 200));
    assert!(other.log().iter().all(|request| request.header("authorization").is_none()));

    let mut texts = vec![ran.stderr, scratch.run("run 'http://bob:hush@bad host/'").exits(2).stderr];
    for command in ["export seen", "export links", "report -o -", &format!("explain {seed} --json")] {
        texts.push(scratch.run(command).exits(0).stdout);
    }
    texts.push(scratch.shell("zcat crawl/warc/*").stdout);
    texts.extend(scratch.files("crawl").values().map(|bytes| String::from_utf8_lossy(bytes).into_owned()));
    assert!(texts.iter().all(|text| !text.contains("hush") && !text.contains("YW5u")));
}

#[test]
fn given_and_received_cookies_go_in_one_header() {
    let site = Site::of([("/", page("/a").with("Set-Cookie", "sid=2").with("Set-Cookie", "lang=en"))]);
    Scratch::new().crawl(&site, "--header 'Cookie: sid=1; theme=dark' --header 'cookie: more=1'");
    let sent: Vec<_> = site.log().iter().map(|request| request.headers("cookie").join("|")).collect();
    assert_eq!(sent[1..], ["sid=1; theme=dark; more=1", "theme=dark; more=1; sid=2; lang=en"]);
}

#[test]
fn a_tables_header_goes_to_its_hosts_only_and_is_kept_and_shown_nowhere() {
    let proxy = Site::new(|_| page("http://b.test/ http://www.b.test/ http://www.b.test:8/ http://c.test/"));
    let scratch = Scratch::new();
    scratch.write(
        "config.toml",
        "[hosts.'A.test']\nheader = ['x-key: hush-a']\n\
         [hosts.'*.b.test']\nheader = ['X-Key: hush-b', 'X-Other: hush-b']\n\
         [hosts.'www.b.test:8']\nheader = ['X-Key: hush-8']",
    );
    let flags = "--delay 0 --scope any --warc --header 'X-Key: general' --header 'X-Other: general'";
    let ran = scratch.run(&format!("run http://a.test/ http://d.test/ {flags} --proxy {}", proxy.address)).exits(0);

    assert_eq!(scratch.records().len(), 6);
    for request in proxy.log() {
        let expected = match request.header("host").unwrap() {
            "a.test" => "hush-a general",
            "d.test" => "general general",
            "www.b.test" => "hush-b hush-b",
            "www.b.test:8" => "hush-8 hush-b",
            _ => "",
        };
        let sent = [request.headers("x-key"), request.headers("x-other")].concat();
        assert_eq!(sent.join(" "), expected, "{}", request.path);
    }
    let mut texts = vec![ran.stderr, scratch.shell("zcat crawl/warc/*").stdout];
    texts.extend(scratch.files("crawl").values().map(|bytes| String::from_utf8_lossy(bytes).into_owned()));
    assert!(texts.iter().all(|text| !text.contains("hush")));
}

#[test]
fn a_tables_cookies_replace_the_general_ones_and_give_way_to_the_sites() {
    let home = page("/a").with("Set-Cookie", "sid=2").with("Set-Cookie", "gone=; Max-Age=0");
    let site = Site::of([("/", home)]);
    let scratch = Scratch::new();
    scratch.write("config.toml", "[hosts.'127.0.0.1']\nheader = ['Cookie: sid=1; theme=dark', 'cookie: gone=1']");
    scratch.crawl(&site, "--header 'Cookie: general=1'");
    let sent: Vec<_> = site.log().iter().map(|request| request.headers("cookie").join("|")).collect();
    assert_eq!(sent[1..], ["sid=1; theme=dark; gone=1", "theme=dark; sid=2"]);
}

#[test]
fn a_tables_header_for_an_https_host_does_not_go_over_plain_http() {
    let proxy = Site::new(|_| page("http://a.test/ http://b.test/"));
    let scratch = Scratch::new();
    scratch
        .write("config.toml", "[hosts.'a.test']\nheader = ['X-Key: 1']\n[hosts.'b.test:443']\nheader = ['X-Key: 1']");
    // The https seed is excluded, since this proxy opens no tunnels. It is still its host's only seed.
    let flags = "--delay 0 --ignore-robots --scope any --exclude ^https";
    scratch.run(&format!("run https://a.test/ http://start.test/ {flags} --proxy {}", proxy.address)).exits(0);
    proxy.expect("http://start.test/ http://a.test/ http://b.test/");
    assert!(proxy.log().iter().all(|request| request.header("x-key").is_none()));
}

#[test]
fn the_summary_says_how_to_make_a_lapsed_login_good() {
    let site = Site::new(|request| match (&request.path[..], request.header("x-key")) {
        ("/a", None) => status(403),
        _ => page("/a"),
    });
    let scratch = Scratch::new();
    scratch.crawl(&site, "").says("--retry-failed");
    assert!(!scratch.crawl(&site, "--retry-failed --header 'X-Key: 1'").stderr.contains("--retry-failed"));
    assert_eq!(scratch.record(&site.url("/a"))["status"], 200);
}

#[test]
#[ignore = "needs redis-server"]
fn a_workers_header_goes_to_its_own_seeds_in_all_of_its_runs() {
    let redis = Redis::new("");
    let scratch = Scratch::new();
    let mine = Mesh::new(20);
    let theirs = Mesh::new(20);
    let job = format!("--redis {} --job j", redis.url());
    scratch.crawl(&theirs.site, &format!("{job} --state other --max-pages 0"));
    scratch.crawl(&mine.site, &format!("{job} --max-pages 0"));
    scratch.run(&format!("run {job} --state third --max-pages 0 --header 'X-Key: 1'")).exits(0).says("given none");
    scratch.run(&format!("run {job} --delay 0 --header 'X-Key: 1' --header 'Cookie: a=1'")).exits(0);
    let secrets = |request: &Request| request.headers("x-key").len() + request.headers("cookie").len();
    assert!(mine.site.requests() == 21 && mine.site.log().iter().all(|request| secrets(request) == 2));
    assert!(theirs.site.requests() == 21 && theirs.site.log().iter().all(|request| secrets(request) == 0));
}

#[test]
#[ignore = "needs redis-server"]
fn another_workers_seeds_leave_the_cookies_alone() {
    let redis = Redis::new("");
    let scratch = Scratch::new();
    let site = Site::of([("/", page("/slow").with("Set-Cookie", "sid=1")), ("/slow", page("/last").after(3000))]);
    let job = format!("--redis {} --job j", redis.url());
    let running = scratch.start_crawl(&site, &job);
    wait_until(|| site.hits().len() == 2);
    scratch.crawl(&Site::of([]), &format!("{job} --state b --max-pages 0"));
    running.wait().exits(0);
    assert_eq!(site.log().last().unwrap().header("cookie"), Some("sid=1"));
}
