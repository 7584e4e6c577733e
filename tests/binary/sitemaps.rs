//! Sitemaps as the protocol has them, and as sites really serve them.

use std::io::Read;

use crate::support::*;

fn gzip(text: &str) -> Vec<u8> {
    let mut packed = Vec::new();
    flate2::read::GzEncoder::new(text.as_bytes(), flate2::Compression::fast()).read_to_end(&mut packed).unwrap();
    packed
}

fn origin(request: &Request) -> String {
    format!("http://{}", request.header("host").unwrap())
}

#[test]
fn lists_and_feeds_may_be_seeds_and_are_not_held_to_max_body() {
    let site = Site::new(|request| match &request.path[..] {
        "/list" => text("text/plain", format!("{}{}/1\n", "\n".repeat(2 << 20), origin(request))),
        "/packed" => text("application/gzip", gzip(&format!("{}{}/2", "\n".repeat(2 << 20), origin(request)))),
        "/feed" => text("application/rss+xml", "<rss><channel><item><link>/3</link></item></channel></rss>"),
        "/map.php" => text("text/html", "<b>Warning</b><urlset><url><loc>/4</loc></url></urlset>"),
        "/untyped" => Reply::raw(|stream| {
            std::io::Write::write_all(
                stream,
                format!("HTTP/1.1 200 OK\r\n\r\n<a href=/5>{}<a href=/no>", " ".repeat(2000)).as_bytes(),
            )
        }),
        _ => page(""),
    });
    let seeds = ["/list ", "/packed ", "/feed ", "/map.php ", "/untyped"].map(|path| site.url(path)).concat();
    let ran = Scratch::new().crawl(&site, &format!("{seeds} --sitemaps --max-body 1000"));
    site.expect("/ /sitemap.xml /list /packed /feed /map.php /untyped /1 /2 /3 /4 /5");
    assert!(!ran.stderr.contains("warning"), "{ran:?}");
}

#[test]
fn robots_txt_may_name_an_index_on_another_host_for_its_own_pages() {
    let home = std::sync::Arc::new(std::sync::OnceLock::<String>::new());
    let listed = home.clone();
    let other = Site::new(move |request| match &request.path[..] {
        "/robots.txt" => text("text/plain", "Sitemap: /its-own"),
        "/index" => text("text/xml", "<sitemapindex><sitemap><loc>/part</loc></sitemap></sitemapindex>"),
        _ => text("text/plain", format!("{}\n{}/foreign", listed.wait(), origin(request))),
    });
    let site = Site::of([("/robots.txt", text("text/plain", format!("Sitemap: {}", other.url("/index"))))]);
    home.set(site.url("/listed")).unwrap();
    Scratch::new().crawl(&site, "--sitemaps --allow-private");
    site.expect("/ /sitemap.xml /listed");
    other.expect("/index /part");
}

#[test]
fn one_that_is_cut_or_unreadable_is_reported_and_gives_what_it_can() {
    let site = Site::of([
        ("/robots.txt", text("text/plain", "Sitemap: /cut\nSitemap: /wrong\nSitemap: /json\nSitemap: /gone")),
        ("/cut", text("text/xml", "<urlset><url><loc>/1</loc></url><url><loc>/ha")),
        ("/wrong", text("text/xml", "<urlset><url><loc>/2</loc></url></other>")),
        ("/json", text("application/json", "{}")),
        ("/gone", status(404)),
        ("/sitemap.xml", status(404)),
    ]);
    let scratch = Scratch::new();
    let ran = scratch.crawl(&site, "--sitemaps").says("/cut is cut short").says("/json could not be read");
    assert_eq!(ran.stderr.matches("warning: the sitemap").count(), 4, "{ran:?}");
    site.expect("/ /sitemap.xml /cut /wrong /json /gone /1 /2");
    assert!(
        scratch.record(&site.url("/cut"))["truncated"] == true
            && scratch.record(&site.url("/wrong"))["error_kind"] == "decode"
    );
}

#[test]
fn one_whose_urls_are_all_left_out_is_reported_with_an_example() {
    let inner = Site::of([]);
    let listed = format!("<url><loc>{}</loc></url>", inner.url("/p"));
    let site = Site::of([
        ("/robots.txt", text("text/plain", "Sitemap: /mixed")),
        ("/mixed", text("text/xml", format!("<urlset>{listed}<url><loc>/own</loc></url></urlset>"))),
        ("/sitemap.xml", text("text/xml", format!("<urlset>{listed}</urlset>"))),
    ]);
    for (scope, fix) in [("host", "widen --scope"), ("any", "add --allow-private")] {
        let ran = Scratch::new().crawl(&site, &format!("--sitemaps --scope {scope}"));
        let ran = ran.says(&format!("/sitemap.xml are left out, such as {}", inner.url("/p"))).says(fix);
        assert_eq!(ran.stderr.matches("warning").count(), 1, "{ran:?}");
    }
    assert_eq!(inner.requests(), 0);
}

#[test]
fn a_site_with_neither_robots_txt_nor_a_sitemap_has_no_wall() {
    let site = Site::new(|request| if request.path == "/" { page("").after(300) } else { status(404) });
    Scratch::new().crawl(&site, "--sitemaps --patience 0s").says("Done");
}

#[test]
fn blank_pages_from_a_short_list_are_no_wall() {
    let site = Site::new(|request| match &*request.path {
        "/robots.txt" => status(404),
        "/sitemap.xml" => text("text/plain", format!("http://{}/listed", request.header("host").unwrap())),
        "/" => page("").after(100),
        _ => page("").after(300),
    });
    Scratch::new().crawl(&site, "--sitemaps --patience 0s").says("Done");
}
