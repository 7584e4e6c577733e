//! Pages as they are.

use serde_json::json;

use crate::support::*;

#[test]
fn links_are_read_in_the_pages_own_encoding() {
    let utf16: Vec<u8> = "\u{feff}<a href=/ü?ü>".encode_utf16().flat_map(u16::to_be_bytes).collect();
    let site = Site::of([
        ("/", page("/latin /sjis /utf16 /xhtml /moved")),
        ("/latin", text("text/html", b"<meta charset=latin1><title>\xe9</title><a href='/\xe9?\xe9'>".as_slice())),
        ("/sjis", text("text/html; charset=Shift_JIS", b"<a href='/\x95\x5c?\x95\x5c'>".as_slice())),
        ("/utf16", text("text/html", utf16)),
        ("/xhtml", text("application/xhtml+xml", "<html><script src='s'/><a href='/after'/></html>")),
        ("/moved", redirect("/größe")),
    ]);
    let scratch = Scratch::new();
    scratch.crawl(&site, "");
    site.expect(
        r"/ /latin /sjis /utf16 /xhtml /moved /%C3%A9?%E9 /%E8%A1%A8?%95\ /%C3%BC?%C3%BC /after /gr%C3%B6%C3%9Fe",
    );
    assert_eq!(scratch.record(&site.url("/latin"))["title"], "é");
}

#[test]
fn refreshes_and_frames_are_followed_under_the_base_and_the_canonical_link_is_recorded() {
    let html = "<link rel=canonical href=main><base href=/d/><meta http-equiv=Refresh content='0; URL=next'><iframe src=inner></iframe><img src=i.png>";
    let site = Site::of([
        ("/", text("text/html", html).with("Refresh", "1;url=/header")),
        ("/d/inner", text("text/html", "<frameset><frame src=f>")),
    ]);
    let scratch = Scratch::new();
    scratch.crawl(&site, "");
    site.expect("/ /d/next /d/inner /d/f /header");
    assert_eq!(scratch.record(&site.url("/"))["canonical"], site.url("/d/main"));
}

#[test]
fn a_redirect_that_sets_a_cookie_and_comes_back_works() {
    let site = Site::new(|request| match (&request.path[..], request.header("cookie")) {
        ("/", Some("k=1")) => page("/in"),
        ("/", _) => redirect("/gate"),
        ("/gate", _) => redirect("/").with("Set-Cookie", "k=1; Path=/"),
        _ => page(""),
    });
    Scratch::new().crawl(&site, "");
    assert_eq!(site.hits(), ["/", "/gate", "/", "/in"]);
}

#[test]
fn bodies_seen_before_are_counted_across_runs() {
    let site = Site::of([("/", page("/a /b /c")), ("/a", page("/")), ("/b", page("/")), ("/c", page("/a"))]);
    let scratch = Scratch::new();
    scratch.crawl(&site, "--max-pages 2");
    scratch.crawl(&site, "");
    let [a, b, c] = ["/a", "/b", "/c"].map(|path| scratch.record(&site.url(path))["content_hash"].clone());
    assert!(a == b && b != c);
    assert_eq!(scratch.stats()["pages"]["duplicate_bodies"], 1);
}

#[test]
fn selectors_choose_links_and_add_fields_and_a_deep_page_is_only_an_error() {
    let html =
        "<h1> A <b>title</b></h1><nav><a href=/menu>m</a></nav><main><a href=/deep>1</a><a href=/text>2</a></main>";
    let site = Site::of([
        ("/", text("text/html", html)),
        ("/deep", text("text/html", "<div>".repeat(200_000))),
        ("/text", text("text/plain", "x")),
    ]);
    let scratch = Scratch::new();
    scratch.crawl(&site, "--link-selector main --extract heading=h1 --extract 'first=nav a@href' --extract all[]=a");
    site.expect("/ /deep /text");
    let fields = |path| {
        json!(
            ["heading", "first", "all", "error_kind"].map(|name| scratch
                .record(&site.url(path))
                .get(name)
                .cloned()
                .unwrap())
        )
    };
    assert_eq!(fields("/"), json!(["A title", site.url("/menu"), ["m", "1", "2"], null]));
    assert_eq!(
        [fields("/deep"), fields("/text")],
        [json!([null, null, null, "too_complex"]), json!([null, null, null, null])]
    );
}

#[test]
fn odd_types_and_many_headers_are_read_as_browsers_read_them() {
    let linking = |kind: &str, to: &str| text(kind, format!("<html><a href={to}>"));
    let site = Site::of([
        ("/", (0..500).fold(page("/1 /2 /3 /4 /5"), |reply, number| reply.with(&format!("X-{number}"), "1"))),
        ("/1", linking("text/html charset=utf-8", "/a")),
        ("/2", linking("*/*", "/b")),
        ("/3", linking("unknown/unknown", "/c")),
        ("/4", linking("text/html", "/d").with("Content-Type", "*/*")),
        ("/5", linking("text/plain", "/no")),
    ]);
    Scratch::new().crawl(&site, "");
    site.expect("/ /1 /2 /3 /4 /5 /a /b /c /d");
}

#[test]
fn the_next_page_is_followed_and_nofollow_links_are_left_out_if_asked() {
    let html =
        "<link rel=next href=/2><p><a rel='noopener NoFollow' href=/logout></a><a rel=nofollow href=/a></a><a href=/a>";
    for (flags, expected) in
        [("", "/ /2 /logout /a"), ("--obey-nofollow", "/ /2 /a"), ("--obey-nofollow --link-selector p", "/ /a")]
    {
        let site = Site::of([("/", text("text/html", html))]);
        Scratch::new().crawl(&site, flags);
        site.expect(expected);
    }
}

#[test]
fn traps_end_and_each_has_its_counter() {
    let site = Site::new(|request| match request.path.split_once('?').map_or(&request.path[..], |(path, _)| path) {
        "/" => page("/gone/ /signin /cdn-cgi/l/email-protection#1a"),
        "/signin" | "/join" => {
            let back = percent_encoding::utf8_percent_encode(&request.path, percent_encoding::NON_ALPHANUMERIC);
            page(&format!("/signin?back={back} /join?back={back}"))
        }
        _ => text("text/html", format!("{:?}<a href=shop/></a><a href=help/></a><a href=news/>", request.at)),
    });
    let scratch = Scratch::new();
    let ran = scratch.crawl(&site, "--per-host 1").says("answers every path");
    ran.says("catch all: 33, cdn cgi: 1, nested addresses: 8");
    // The first suspected page has its links followed, and brings the one request for a made-up path.
    assert_eq!(site.hits().len(), 1 + 13 + 3 + 1 + 7);
    assert!(site.hits().contains(&"/gone/shop/no-such-folder-7f3a/shop/".to_owned()));
    assert_eq!(scratch.run(&format!("explain {} --json", site.url("/cdn-cgi/x"))).json()["refused_by"], "cdn_cgi");
}

#[test]
fn real_folders_that_repeat_their_names_are_no_trap() {
    for unknown in [status(404), page("/ help"), redirect("/")] {
        let site = Site::new(move |request| match request.path.matches('/').count() {
            _ if request.path.contains("no-such-folder") => unknown.clone(),
            ..4 => page("01/ 02/"),
            _ => page(""),
        });
        let scratch = Scratch::new();
        scratch.crawl(&site, "");
        assert_eq!((scratch.records().len(), site.hits().len()), (15, 16));
    }
}

#[test]
fn a_made_up_path_is_not_asked_for_against_robots_txt() {
    let site = Site::new(|request| match &request.path[..] {
        "/robots.txt" => text("text/plain", "User-agent: *\nDisallow: /*-"),
        _ => page("a/ b/"),
    });
    Scratch::new().crawl(&site, "--max-pages 20");
    assert!(site.hits().len() == 20 && site.hits().iter().all(|path| !path.contains('-')));
}

#[test]
fn a_stored_crawl_or_filter_goes_on_without_the_newer_tracking_parameters() {
    let older: Vec<_> =
        crawler::KeyRules::default().drop_params.into_iter().take_while(|name| name != "srsltid").collect();
    let older = format!("--tracking-params {}", older.join(","));
    let (scratch, site) = (Scratch::new(), Site::of([("/", page("/a")), ("/a", page("/a?srsltid=1 /a?osCsid=1"))]));
    scratch.crawl(&site, &format!("{older} --max-pages 1"));
    scratch.start_crawl(&site, "--drop-params srsltid").wait().exits(1).says("`drop-params srsltid` was added");
    scratch.crawl(&site, "");
    site.expect("/ /a /a?srsltid=1 /a?osCsid=1");
    scratch.crawl(&site, "--state new");
    assert_eq!(scratch.records_in("new").len(), 2);

    scratch.run(&format!("filter reserve old {older}")).exits(0);
    let ran = scratch.pipe("dedup --filter old", "a.test/\na.test/?igsh=1\n").exits(0);
    assert!(ran.stdout.lines().count() == 2 && !ran.stderr.contains("warning"));
}

#[test]
fn a_long_list_is_whole_unless_its_record_says_that_it_is_cut() {
    let site = Site::of([
        ("/", text("text/html", "<a href=/nested></a>".to_owned() + &format!("<p>{}", "x".repeat(1000)).repeat(2000))),
        ("/nested", text("text/html", "<b>".repeat(400) + &"x".repeat(50_000))),
    ]);
    let scratch = Scratch::new();
    scratch.crawl(&site, "--extract 'all[]=p, b'").says("1 truncated");
    let [whole, nested] = ["/", "/nested"].map(|path| scratch.record(&site.url(path)));
    assert!(whole["all"].as_array().unwrap().len() == 2000 && whole["truncated"] == false);
    assert!((300..400).contains(&nested["all"].as_array().unwrap().len()) && nested["truncated"] == true);
}

#[test]
fn a_text_past_a_limit_has_its_start_and_is_counted() {
    let html = "<p>The first words.</p>".repeat(500) + &"<div>".repeat(2000) + "The last words.";
    let (scratch, site) = (Scratch::new(), Site::of([("/", text("text/html", html))]));
    scratch.crawl(&site, "--text");
    let record = scratch.record(&site.url("/"));
    assert!(record["text"].as_str().unwrap().starts_with("The first words.") && record["truncated"] == true);
    assert_eq!(scratch.stats()["pages"]["truncated"], 1);
}
