//! `crawler check`, `export seeds`, and the page that `export broken` names.

use serde_json::Value;

use crate::support::*;

/// Every other path is a 404.
fn site<const N: usize>(routes: [(&'static str, Reply); N]) -> Site {
    Site::new(move |request| {
        routes.iter().find(|(path, _)| *path == request.path).map_or(status(404), |it| it.1.clone())
    })
}

fn html(markup: &str) -> Reply {
    text("text/html", markup)
}

fn moved(target: &str) -> Reply {
    status(301).with("Location", target)
}

fn rows(ran: &Ran) -> Vec<Value> {
    ran.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Each finding as `level page url`, without the site's origin, and sorted.
#[track_caller]
fn check(site: &Site, flags: &str) -> (Vec<String>, Ran) {
    let ran = Scratch::new().run(&format!("check {} --format jsonl --retries 0 {flags}", site.url("/")));
    let line = |row: &Value| ["level", "page", "url"].map(|name| row[name].as_str().unwrap()).join(" ");
    let mut lines: Vec<_> = rows(&ran).iter().map(|row| line(row).replace(&site.url(""), "")).collect();
    lines.sort();
    let has_errors = lines.iter().any(|line| line.starts_with("error"));
    (lines, ran.exits(has_errors.into()))
}

#[test]
fn dead_pages_assets_and_what_css_names_are_errors_of_the_page_to_edit() {
    let site = site([
        ("/", html("<link rel=stylesheet href=a.css><img srcset='ok.png, big.png 2x'><a href=b></a><a href=old></a>")),
        ("/a.css", text("text/css", "p { background: url(lost.png) }")),
        ("/ok.png", text("image/png", "x")),
        ("/b", page("old loop http://[bad mailto:a@b.test down")),
        ("/old", redirect("/gone")),
        ("/loop", redirect("/loop2")),
        ("/loop2", redirect("/loop")),
        ("/down", status(500)),
    ]);
    let expected = ["/ /big.png", "/ /old", "/a.css /lost.png", "/b /down", "/b /loop", "/b /old", "/b http://[bad"];
    assert_eq!(check(&site, "").0, expected.map(|line| format!("error {line}")));
}

#[test]
fn an_anchor_is_looked_for_in_pages_only_and_behind_redirects() {
    let fine =
        "# #top #own a#there a#caf%C3%A9 a#:~:text=x a#/route old#there aimed#any stub#there f.pdf#page=2 f.pdf#x";
    let site = site([
        (
            "/",
            html(&format!(
                "<p id=own>{}",
                fine.split(' ')
                    .chain(["#no", "a#no", "old#no", "stub#no", "astray"])
                    .map(|href| format!("<a href='{href}'>x</a>"))
                    .collect::<String>()
            )),
        ),
        ("/a", html("<meta charset=utf-8><h2 id=there>Here</h2><a name=café></a><input name=no><!-- <p id=no> -->")),
        ("/old", redirect("/a")),
        ("/astray", redirect("/a#no")),
        ("/aimed", redirect("/a#there")),
        ("/stub", html("<meta http-equiv=refresh content='0; url=/a'>")),
        ("/f.pdf", text("application/pdf", "x")),
    ]);
    assert_eq!(
        check(&site, "").0,
        ["/#no", "/a#no", "/astray", "/old#no", "/stub#no"].map(|url| format!("error / {url}"))
    );
}

#[test]
fn what_cannot_be_told_is_a_notice() {
    let site = site([
        ("/robots.txt", text("text/plain", "User-agent: *\nDisallow: /private\nCrawl-delay: 600")),
        ("/", page("401 403 bots private old http://127.0.0.1:1/")),
        ("/401", status(401)),
        ("/403", status(403)),
        ("/bots", status(403).with("cf-mitigated", "challenge")),
        ("/old", moved("/")),
    ]);
    let expected = ["/401", "/403", "/bots", "/old", "/private", "http://127.0.0.1:1/"];
    assert_eq!(check(&site, "").0, expected.map(|url| format!("notice / {url}")));
}

#[test]
fn another_host_is_asked_once_for_each_link_by_its_own_rules_and_nothing_is_followed() {
    let other = site([
        ("/robots.txt", text("text/plain", "User-agent: *\nDisallow: /private")),
        ("/alive", html("<a href=/never></a><img src=/never.png>")),
        ("/a.css", text("text/css", "@import '/never.css';")),
        ("/busy", status(503)),
    ]);
    let down = format!("http://127.0.0.1:{}/", free_port());
    let links =
        ["/alive#any", "/a.css", "/busy", "/private", "/1", "/2", "/3", "/4"].map(|path| other.url(path)).join(" ");
    let site = site([("/", page(&format!("{links} b {down}"))), ("/b", page(&other.url("/1")))]);

    let (_, offline) = check(&site, "--offline --allow-private");
    assert!(offline.stdout.is_empty() && other.requests() == 0, "{}", offline.stdout);

    let (found, _) = check(&site, "--allow-private --delay 0s --ignore-robots --header X-Key:secret");
    let mut expected =
        ["error / /1", "error / /2", "error / /3", "error / /4", "error /b /1", "notice / /busy", "notice / /private"]
            .to_vec();
    let down = format!("error / {down}");
    expected.push(&down);
    let mut found: Vec<_> = found.iter().map(|line| line.replace(&other.url(""), "")).collect();
    found.sort();
    expected.sort_unstable();
    assert_eq!(found, expected);
    other.expect("/alive /a.css /busy /1 /2 /3 /4");
    assert!(other.log().iter().all(|request| !request.is_probe() && request.header("x-key").is_none()));
}

#[test]
fn another_host_that_wants_a_long_wait_is_asked_no_more() {
    let others = [
        Site::new(
            |request| if request.path == "/robots.txt" { status(404) } else { status(429).with("Retry-After", "3600") },
        ),
        Site::new(|request| status(if request.path == "/robots.txt" { 404 } else { 429 })),
        site([("/robots.txt", text("text/plain", "User-agent: *\nCrawl-delay: 600"))]),
        site([("/robots.txt", status(503).with("Retry-After", "3600"))]),
    ];
    let links = others.each_ref().map(|other| ["/1 ", "/2 ", "/3 "].map(|path| other.url(path)).concat());
    let (found, _) = check(&site([("/", page(&links.concat()))]), "--allow-private --delay 0s --per-host 1");
    assert!(found.len() == 12 && found.iter().all(|line| line.starts_with("notice / ")), "{found:?}");
    assert_eq!(others.map(|other| other.hits().len()), [1, 1, 0, 0]);
}

fn document(title: &str, content: &str) -> Reply {
    html(&format!("<title>{title}</title><nav><a href=/>Home</a> and the rest of a menu of many words</nav>{content}"))
}

#[test]
fn a_page_that_is_like_that_of_a_made_up_path_is_not_found() {
    let echo = Site::new(|request| match &*request.path {
        "/" => page("real old"),
        "/real" => document("Shop", "Kettles of steel, and teapots"),
        path => document("Shop", &format!("Sorry, {path} is nowhere. Reference {}. <img src=/lost.png>", path.len())),
    });
    assert_eq!(check(&echo, "--include real|old").0, ["error / /old"]);

    let by_redirect = Site::new(|request| match &*request.path {
        "/" => page("old"),
        "/404.html" => document("Not found", ""),
        _ => redirect("/404.html"),
    });
    assert_eq!(check(&by_redirect, "").0, ["error / /old"]);
}

#[test]
fn the_home_page_or_a_login_in_place_of_a_page_is_a_notice() {
    let home = Site::new(|_| document("Shop", "<a href=/index.html>a</a><a href=/old>b</a>"));
    assert_eq!(check(&home, "").0, ["notice / /old", "notice /index.html /old", "notice /old /old"]);

    let to_home = Site::new(|request| match &*request.path {
        "/" => document("Shop", "<a href=/index.html>a</a><a href=/old>b</a><img src=/lost.png>"),
        _ => redirect("/"),
    });
    assert_eq!(check(&to_home, "").0, ["error / /lost.png", "notice / /old"]);

    let lapsed = site([("/", page("a login")), ("/a", redirect("/login")), ("/login", html("<input type=password>"))]);
    assert_eq!(check(&lapsed, "").0, ["notice / /a"]);

    let login = Site::new(|request| match &*request.path {
        "/" => page("members"),
        path if path.starts_with("/login") => document("Log in", "<input type=password>"),
        path => redirect(&format!("/login?next={path}")),
    });
    assert_eq!(check(&login, "").0, ["notice / /members"]);
}

#[test]
fn a_site_that_could_not_be_checked_never_passes() {
    let elsewhere = site([("/", page(""))]);
    let cases = [
        (site([]), "", "404"),
        (site([("/", status(403))]), "", "403"),
        (site([("/robots.txt", text("text/plain", "User-agent: *\nDisallow: /"))]), "", "--ignore-robots"),
        (site([("/", redirect(&elsewhere.url("/")))]), "--allow-private", "outside --scope"),
        (site([("/", redirect("/login")), ("/login", html("<input type=password>"))]), "", "asks for a login"),
        (site([("/", html("<div id=app></div><script src=data:,></script>"))]), "", "--render auto"),
        (
            site([("/", page("a b")), ("/a", page("/")), ("/b", page("a"))]),
            "--max-pages 1",
            "2 URLs could not be checked",
        ),
        (site([("/", html("<meta name=robots content=nofollow><a href=gone></a>"))]), "", "404"),
    ];
    for (site, flags, words) in cases {
        let (_, ran) = check(&site, flags);
        assert!(ran.code == Some(1) && ran.stdout.contains(words), "no `{words}` in {}", ran.stdout);
    }
    Scratch::new().run(&format!("check {} --link-selector .typo", elsewhere.url("/"))).exits(2).says("matched nothing");
    let walled = Site::new(|request| match (&*request.path, request.is_probe()) {
        ("/", false) => page("1 2 3 4 5 6 7 8"),
        ("/robots.txt", _) => status(404),
        _ => status(429),
    });
    assert!(check(&walled, "--patience 0s").1.exits(1).stdout.contains("could not be checked"));
    let ran = Scratch::new().run(&format!("check 127.0.0.1:{} --retries 0", free_port())).exits(1);
    assert!(ran.stdout.contains("Connection refused"), "{}", ran.stdout);
}

#[test]
fn the_text_is_grouped_by_page_and_a_check_leaves_nothing_behind() {
    let site = site([("/", page("old b gone\x1b")), ("/b", page("old")), ("/old", moved("/b"))]);
    let scratch = Scratch::new();
    scratch.write("config.toml", "warc = true\nstate = 'mine'\nredis = 'redis://127.0.0.1:1'\njob = 'j'");
    let ran = scratch.shell(&format!("mkdir tmp; TMPDIR=tmp $CRAWLER check {}", site.url("/"))).exits(1);
    assert_eq!(
        ran.says("Failed: 1 error and 2 notices on 2 pages").stdout.replace(&site.url(""), ""),
        "/\n  error   /gone: 404 Not Found\n  notice  /old: it has moved for good to /b\n\n"
    );
    assert_eq!(scratch.shell("find . | sort").stdout, ".\n./config.toml\n./tmp\n");
    scratch.run(&format!("check {} --warc", site.url("/"))).exits(2).says("takes no --warc");
    let closed = format!("($CRAWLER check {}; echo $? > code) | true; cat code", site.url("/"));
    assert_eq!(scratch.shell(&closed).stdout, "1\n");
}

#[test]
#[ignore = "needs chromium"]
fn with_a_browser_the_links_and_anchors_that_scripts_make_are_checked() {
    let script = |markup: &str| html(&format!("<body><script>document.body.innerHTML = '{markup}'</script>"));
    let site = site([
        ("/", script("<a href=/a#made>a</a><a href=/a#no>b</a><a href=/gone>c</a>")),
        ("/a", script("<p id=made>Here")),
    ]);
    assert_eq!(check(&site, "--render auto").0, ["error / /a#no", "error / /gone"]);
}

on_both_stores! {
    each_seed_has_a_fate_and_a_cause
    export_broken_names_the_page_before_a_redirect
    a_seed_has_the_fate_of_its_other_spelling
}

fn each_seed_has_a_fate_and_a_cause(scratch: &Scratch) {
    let sites = [
        site([("/", redirect("/en")), ("/en", page("a")), ("/a", page(""))]),
        site([("/robots.txt", text("text/plain", "User-agent: *\nDisallow: /"))]),
        site([("/", redirect("/out")), ("/out", redirect("http://elsewhere.test/"))]),
        site([("/robots.txt", status(500))]),
        site([("/", status(403))]),
        site([]),
    ];
    let seeds = sites.each_ref().map(|site| site.url("/")).join(" ");
    let fates = |flags: &str| {
        let rows = rows(&scratch.run(&format!("export seeds --format jsonl {flags}")).exits(0));
        assert_eq!(rows.len(), sites.len());
        sites.each_ref().map(|site| rows.iter().find(|row| row["url"] == site.url("/")).unwrap().clone())
    };
    scratch.run(&format!("run {seeds} --max-pages 0")).exits(0);
    assert!(fates("").iter().all(|row| row["fate"] == "pending"));

    scratch.run(&format!("run {seeds} --delay 0s --patience 0s")).exits(0);
    let expected = [
        ("fetched", "/en", 3),
        ("blocked", "robots.txt", 0),
        ("redirected", "http://elsewhere.test/", 2),
        ("unreachable", "500", 0),
        ("blocked", "403", 0),
        ("unreachable", "404", 0),
    ];
    // A job's figures need no worker's folder.
    let is_job = scratch.path("config.toml").exists();
    for (row, (fate, cause, pages)) in fates(if is_job { "--state none" } else { "" }).iter().zip(expected) {
        assert!(
            row["fate"] == fate && row["host_pages"] == pages && row["cause"].as_str().unwrap().contains(cause),
            "{row}"
        );
    }
}

fn export_broken_names_the_page_before_a_redirect(scratch: &Scratch) {
    let site = site([
        ("/", page("a")),
        ("/a", page("old b")),
        ("/b", page("old")),
        ("/old", redirect("/older")),
        ("/older", redirect("/gone")),
    ]);
    let broken =
        |flags: &str| scratch.run(&format!("export broken {flags}")).exits(0).stdout.replace(&site.url(""), "");
    scratch.crawl(&site, "");
    assert_eq!(broken(""), "/gone\t404\t/a\t\t/old\n");
    scratch.crawl(&site, "--links");
    assert_eq!(broken(&format!("--host {}", site.address)), "/gone\t404\t/a\t\t/old\n/gone\t404\t/b\t\t/old\n");
    assert_eq!(broken("--host other.test"), "");
}

fn a_seed_has_the_fate_of_its_other_spelling(scratch: &Scratch) {
    let site = site([("/", page(""))]);
    scratch.crawl(&site, &site.url("/?utm_source=x"));
    let rows = rows(&scratch.run("export seeds --format jsonl").exits(0));
    assert!(!rows.is_empty() && rows.iter().all(|row| row["fate"] == "fetched"), "{rows:?}");
}
