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
    assert_eq!(fields("/"), json!(["A title", "/menu", ["m", "1", "2"], null]));
    assert_eq!(
        [fields("/deep"), fields("/text")],
        [json!([null, null, null, "too_complex"]), json!([null, null, null, null])]
    );
}
