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
    let sent: Vec<_> = site.log_without_probes().iter().map(|request| request.headers("cookie").join("|")).collect();
    assert_eq!(sent[1..], ["sid=1; theme=dark; more=1", "theme=dark; more=1; sid=2; lang=en"]);
}

#[test]
fn a_tables_header_goes_to_its_hosts_only_and_is_kept_and_shown_nowhere() {
    let proxy = Site::new(|_| page("http://b.test/ http://www.b.test/ http://www.b.test:8/ http://c.test/"));
    let scratch = Scratch::new();
    scratch.write(
        "config.toml",
        "[hosts.'A.test']\nheader = ['x-key: hush-a']\n\
         [hosts.'*.b.test:80']\nheader = ['X-Key: hush-b', 'X-Other: hush-b']\n\
         [hosts.'*.b.test:8']\nheader = ['X-Key: hush-b', 'X-Other: hush-b']\n\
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
    let sent: Vec<_> = site.log_without_probes().iter().map(|request| request.headers("cookie").join("|")).collect();
    assert_eq!(sent[1..], ["sid=1; theme=dark; gone=1", "theme=dark; sid=2"]);
}

#[test]
fn a_tables_header_does_not_go_over_plain_http_without_an_http_seed_or_its_port() {
    let links = "http://a.test/ http://b.test/ http://b.test:443/ http://c.test/ http://www.c.test:8/";
    let proxy = Site::new(|_| page(links));
    let scratch = Scratch::new();
    let table = |name| format!("[hosts.'{name}']\nheader = ['X-Key: 1']\n");
    scratch.write("config.toml", ["a.test", "a.test:80", "b.test:443", "c.test", "*.c.test"].map(table).concat());
    // The https seed is excluded, since this proxy opens no tunnels. It is still its host's only seed.
    let flags = "--delay 0 --ignore-robots --scope any --exclude ^https";
    scratch.run(&format!("run https://a.test/ http://start.test/ {flags} --proxy {}", proxy.address)).exits(0);
    proxy.expect(&format!("http://start.test/ {links}"));
    assert!(proxy.log().iter().all(|request| request.header("x-key").is_none()));
}

/// A line of a cookies.txt.
fn cookie_line(domain: &str, path: &str, is_secure: bool, expiry: u64, name: &str) -> String {
    let switch = |is_on| if is_on { "TRUE" } else { "FALSE" };
    format!("{domain}\t{}\t{path}\t{}\t{expiry}\t{name}\thush\r\n", switch(domain.starts_with('.')), switch(is_secure))
}

#[test]
fn a_files_cookies_go_where_it_says_on_the_seeds_sites_and_are_kept_and_shown_nowhere() {
    let proxy = Site::new(|_| page("http://a.test/in/x http://www.a.test/ http://bank.test/"));
    let scratch = Scratch::new();
    let lines = [
        "\u{feff}# Netscape HTTP Cookie File\r\n#HttpOnly_".to_owned(),
        cookie_line("a.test", "/", false, 0, "host"),
        cookie_line(".a.test", "/", false, 4_102_444_800, "wide"),
        cookie_line("a.test", "/in", false, 0, "deep"),
        cookie_line("a.test", "/", true, 0, "secure"),
        cookie_line("a.test", "/", false, 1, "expired"),
        cookie_line("bank.test", "/", false, 0, "bank"),
    ];
    scratch.write("cookies.txt", lines.concat());
    let flags = "--delay 0 --ignore-robots --scope any --warc --cookies cookies.txt -v";
    let ran = scratch.run(&format!("run http://a.test/ {flags} --proxy {}", proxy.address)).exits(0);

    assert_eq!(proxy.requests(), 4);
    for request in proxy.log() {
        let expected = match request.path.as_str() {
            "http://a.test/" => Some("host=hush; wide=hush"),
            "http://a.test/in/x" => Some("deep=hush; host=hush; wide=hush"),
            "http://www.a.test/" => Some("wide=hush"),
            _ => None,
        };
        assert_eq!(request.header("cookie"), expected, "{}", request.path);
    }
    assert!(!ran.stderr.contains("warning"), "{ran:?}");
    let mut texts = vec![ran.stderr, scratch.shell("zcat crawl/warc/*").stdout];
    texts.extend(scratch.files("crawl").values().map(|bytes| String::from_utf8_lossy(bytes).into_owned()));
    assert!(texts.iter().all(|text| !text.contains("hush")));
}

#[test]
fn a_file_that_gives_no_login_gets_its_cause_and_is_never_quoted() {
    let (scratch, site) = (Scratch::new(), Site::of([]));
    for (content, code, cause) in [
        (r#" [{"name": "sid", "value": "hush"}]"#.to_owned(), 2, "is JSON; export the cookies in the Netscape format"),
        ("SQLite format 3\0hush".into(), 2, "a browser's own database"),
        ("# Cookies\nsid=hush".into(), 2, "line 2 is not seven fields"),
        (cookie_line("127.0.0.1", "/", false, 0, "sid") + "hush", 0, "line 2 is not a cookie's"),
        (cookie_line("127.0.0.1", "/", false, 1, "sid"), 0, "no cookie for a seed's host"),
        (cookie_line("other.test", "/", false, 0, "sid"), 0, "no cookie for a seed's host"),
    ] {
        scratch.write("file", content);
        let ran = scratch.start_crawl(&site, "--cookies file").wait().exits(code).says(cause);
        assert!(!ran.stderr.contains("hush"), "{ran:?}");
    }
    let ran = scratch.start_crawl(&site, "--cookies sid=hush").wait().exits(2).says("--header");
    assert!(!ran.stderr.contains("hush"), "{ran:?}");
}

#[test]
fn a_cookie_file_must_be_given_again() {
    let (scratch, mesh) = (Scratch::new(), Mesh::new(20));
    scratch.write("cookies.txt", cookie_line("127.0.0.1", "/", false, 0, "sid"));
    scratch.crawl(&mesh.site, "--cookies cookies.txt --max-pages 1");
    scratch.run("resume").exits(2).says("the cookie file: give it with --cookies");
    scratch.run("resume --cookies cookies.txt --max-pages 1").exits(0);
    scratch.write("config.toml", "cookies = 'cookies.txt'");
    scratch.run("resume --max-pages 1").exits(0);
    assert!(mesh.site.log().iter().all(|request| request.header("cookie") == Some("sid=hush")));

    scratch.write("config.toml", "");
    scratch.crawl(&mesh.site, "--max-pages 0").says("leaves out what the last run had: --cookies FILE");
    scratch.crawl(&mesh.site, "--cookies cookies.txt --max-pages 0");
    scratch.run("resume --without-missing-secrets --max-pages 0").exits(0);
    scratch.write("config.toml", "cookies = 'cookies.txt'");
    scratch.run("resume --max-pages 1").exits(0);
    assert_eq!(mesh.site.log().last().unwrap().header("cookie"), None);
}

#[test]
fn an_archive_has_the_cookies_only_of_hosts_without_a_login() {
    let site = Site::new(|_| page("").with("Set-Cookie", "sid=hush"));
    for (login, config, is_archived) in [
        ("", "", true),
        ("", "[hosts.'other.test']\nheader = ['X-Key: 1']", true),
        ("ann:1@", "", false),
        ("", "header = ['X-Key: 1']", false),
        ("", "[hosts.'127.0.0.1']\nheader = ['X-Key: 1']", false),
        ("", "cookies = 'cookies.txt'", false),
    ] {
        let scratch = Scratch::new();
        scratch.write("config.toml", config);
        scratch.write("cookies.txt", cookie_line("127.0.0.1", "/elsewhere", false, 0, "sid"));
        let run = format!("run http://{login}{}/ --delay 0 --warc", site.address);
        scratch.run(&run).exits(0);
        scratch.run(&format!("{run} --refresh 0s")).exits(0);
        let archive = scratch.shell("zcat crawl/warc/*").stdout;
        assert!(archive.contains("/robots.txt") && archive.contains("WARC-Type: revisit"));
        assert_eq!(archive.contains("hush"), is_archived, "{login}{config}");
    }
}

#[test]
fn a_cookie_that_a_link_chose_lasts_for_its_redirects_and_a_seeds_for_the_run() {
    let answer = |request: &Request| match request.path.as_str() {
        "/" => page("/set-language/de"),
        "/set-language/de" => {
            redirect("/next").with("Set-Cookie", "lang=de; Path=/").with("Set-Cookie", "id=7; Path=/")
        }
        "/next" => redirect("/end").with("Set-Cookie", "lang=de; Path=/"),
        _ => page("/later"),
    };
    for (seed, later) in [("/", "id=7"), ("/set-language/de", "lang=de; id=7")] {
        let site = Site::new(answer);
        Scratch::new().run(&format!("run {} --delay 0", site.url(seed))).exits(0);
        let sent = |path| site.log().iter().find(|it| it.path == path).unwrap().headers("cookie").concat();
        assert!(sent("/next").contains("lang=de") && sent("/end").contains("lang=de"));
        assert_eq!(sent("/later"), later);
    }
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
    assert!(mine.site.hits().len() == 20 && mine.site.log().iter().all(|request| secrets(request) == 2));
    assert!(theirs.site.hits().len() == 20 && theirs.site.log().iter().all(|request| secrets(request) == 0));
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
