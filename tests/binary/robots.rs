//! robots.txt, its failures, and sitemaps.

use std::io::Read;
use std::time::Duration;

use crate::support::*;

fn rules(lines: &str) -> Reply {
    text("text/plain", format!("User-agent: *\n{lines}"))
}

#[test]
fn a_forbidden_seed_is_not_fetched_until_the_rules_are_ignored() {
    let (scratch, site) = (Scratch::new(), Site::of([("/robots.txt", rules("Disallow: /")), ("/", page("/a"))]));
    scratch.start_crawl(&site, "").wait().exits(1).says("robots.txt forbids it");
    assert_eq!((scratch.records().len(), &scratch.stats()["pages"]["blocked"]), (0, &1.into()));
    scratch.crawl(&site, "--ignore-robots");
    site.expect("/ /a");
    assert_eq!(scratch.stats()["pages"]["blocked"], 0);
}

#[test]
fn the_user_agent_selects_its_group() {
    let site = Site::of([("/robots.txt", rules("Disallow: /a\nUser-agent: mine\nDisallow: /b")), ("/", page("/a /b"))]);
    Scratch::new().crawl(&site, "--user-agent Mine/2");
    site.expect("/ /a");
    assert_eq!(site.log()[0].header("user-agent"), Some("Mine/2"));
}

#[test]
fn redirects_are_followed_and_a_missing_or_looping_file_allows_all() {
    let moved = Site::of([("/r", redirect("/rules")), ("/rules", rules("Disallow: /no"))]);
    for (robots, expected) in
        [(redirect(&moved.url("/r")), "/"), (status(403), "/ /no"), (redirect("/robots.txt"), "/ /no")]
    {
        let site = Site::of([("/robots.txt", robots), ("/", page("/no"))]);
        Scratch::new().crawl(&site, "--allow-private");
        site.expect(expected);
    }
}

#[test]
fn only_whole_rules_in_the_first_500_kib_count() {
    let padding = "#".repeat(500 * 1024 - "User-agent: *\n\nDisallow: /a\nDisallow: /".len());
    let site =
        Site::of([("/robots.txt", rules(&format!("{padding}\nDisallow: /a\nDisallow: /b"))), ("/", page("/a /b"))]);
    Scratch::new().crawl(&site, "");
    site.expect("/ /b");
}

#[test]
fn a_failing_robots_txt_holds_the_host_until_it_answers() {
    let site = Site::new(|request| match &request.path[..] {
        "/robots.txt" if request.earlier < 4 => status(503),
        "/robots.txt" => rules("Disallow: /no"),
        _ => page("/no /yes"),
    });
    let scratch = Scratch::new();
    scratch.start_crawl(&site, "").wait().exits(1).says("no seed could be fetched").says("503");
    site.expect("");
    scratch.crawl(&site, "");
    site.expect("/ /yes");
}

#[test]
fn a_scheme_that_is_out_of_reach_does_not_hold_up_the_other() {
    let site = Site::new(|request| page(&format!("https://{}/secure /plain", request.header("host").unwrap())));
    let scratch = Scratch::new();
    scratch.crawl(&site, "");
    site.expect("/ /plain");
    assert_eq!(scratch.stats()["pages"]["set_aside"], 1);
}

#[test]
fn crawl_delay_raises_the_delay() {
    let site = Site::of([("/robots.txt", rules("Crawl-delay: 0.3")), ("/", page("/a /b"))]);
    Scratch::new().crawl(&site, "");
    assert!(
        site.hits().len() == 3 && site.gaps().iter().all(|gap| *gap >= Duration::from_millis(240)),
        "{:?}",
        site.gaps()
    );
}

#[test]
fn nofollow_is_obeyed_and_noindex_recorded() {
    let site = Site::of([
        ("/", page("/meta /header /other")),
        ("/meta", text("text/html", "<a href=/1></a><meta name=ROBOTS content='noindex, NoFollow'>")),
        ("/header", page("/2").with("X-Robots-Tag", "crawler: none")),
        ("/other", page("/3").with("X-Robots-Tag", "otherbot: none")),
    ]);
    let scratch = Scratch::new();
    scratch.crawl(&site, "");
    site.expect("/ /meta /header /other /3");
    assert_eq!(
        ["/meta", "/header", "/other"].map(|path| scratch.record(&site.url(path))["noindex"] == true),
        [true, true, false]
    );
    assert_eq!(scratch.stats()["links"]["skipped"]["nofollow"], 2);
}

#[test]
fn sitemaps_of_every_form_are_read_within_scope_and_rules() {
    let other = Site::of([]);
    let away = other.url("/away");
    let site = Site::new(move |request| {
        let origin = format!("http://{}", request.header("host").unwrap());
        let mut gzip = Vec::new();
        let urls = format!(
            "<urlset><url><loc>{origin}/a?x&amp;y</loc></url><url><loc>{origin}/no</loc></url><url><loc>{away}</loc></url></urlset>"
        );
        flate2::read::GzEncoder::new(urls.as_bytes(), flate2::Compression::fast()).read_to_end(&mut gzip).unwrap();
        match &request.path[..] {
            "/robots.txt" => rules(&format!("Disallow: /no\nSitemap: /index\nSitemap: {away}")),
            "/index" => text(
                "text/xml",
                format!(
                    "<sitemapindex><sitemap><loc>{origin}/1.gz</loc></sitemap><sitemap><loc>{origin}/index</loc></sitemap></sitemapindex>"
                ),
            ),
            "/1.gz" => text("application/octet-stream", gzip),
            "/sitemap.xml" => text("text/plain", format!("{origin}/b\r\n")),
            _ => page(""),
        }
    });
    Scratch::new().crawl(&site, "--sitemaps");
    site.expect("/ /index /1.gz /sitemap.xml /a?x&y /b");
    assert_eq!(other.requests(), 0);
}

#[test]
fn a_forbidden_spelling_hides_no_allowed_one_wherever_it_is_found() {
    let site = Site::of([
        ("/robots.txt", rules("Disallow: /*?utm")),
        ("/", page("/link?utm_id=1 /hop /later /ok?gclid=1")),
        ("/hop", redirect("/target?utm_id=1")),
        ("/later", page("/link /target /seed /ok").after(300)),
    ]);
    let scratch = Scratch::new();
    scratch.crawl(&site, &format!("{} {}", site.url("/seed?utm_id=1"), site.url("/?gclid=1")));
    site.expect("/ /hop /later /link /target /seed /ok?gclid=1");
    let fate = |path| scratch.run(&format!("explain {} --json", site.url(path))).json()["fate"].clone();
    assert_eq!(
        ["/link?utm_id=1", "/link", "/link?utm_id=2", "/ok"].map(fate),
        ["refused", "fetched", "duplicate", "duplicate"]
    );
}

#[test]
fn a_page_that_was_asked_for_as_a_sitemap_is_read_as_a_page() {
    let site = Site::of([
        ("/robots.txt", rules("Sitemap: /map.html")),
        ("/map.html", page("/listed")),
        ("/sitemap.xml", redirect("/home")),
        ("/home", text("text/html", "Home\n<a href=/next>")),
    ]);
    Scratch::new().crawl(&site, "--sitemaps");
    site.expect("/ /map.html /listed /sitemap.xml /home /next");
}
