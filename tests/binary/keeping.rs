//! WARC files and assets.

use std::io::{Read, Write};
use std::sync::atomic::{AtomicUsize, Ordering};

use flate2::read::{GzDecoder, GzEncoder, MultiGzDecoder};

use crate::support::*;

/// A crawl into small WARC files that was killed three times.
fn archived() -> (Scratch, Mesh) {
    let (scratch, mesh, flags) =
        (Scratch::new(), Mesh::new(800), "--per-host 8 --warc --warc-size 100KB --snapshot-every 50ms");
    for kill in 1..=3 {
        let _running = scratch.start_crawl(&mesh.site, flags);
        wait_until(|| mesh.site.requests() > kill * 150);
    }
    scratch.crawl(&mesh.site, flags);
    (scratch, mesh)
}

/// The WARC record that a page's record points at.
fn response_of(scratch: &Scratch, record: &serde_json::Value) -> Vec<u8> {
    let (file, mut response) = (scratch.read(&format!("crawl/{}", record["warc_file"].as_str().unwrap())), Vec::new());
    GzDecoder::new(&file[record["warc_offset"].as_u64().unwrap() as usize..]).read_to_end(&mut response).unwrap();
    response
}

#[test]
fn after_kills_each_page_is_in_the_warc_files_once_and_where_its_record_says() {
    let (scratch, mesh) = archived();
    scratch.expect_whole(&mesh, 3 * repeats_per_kill(8));
    let files = scratch.files("crawl/warc");
    let all: String =
        files.values().map(|file| std::io::read_to_string(MultiGzDecoder::new(&file[..])).unwrap()).collect();
    let count = |kind| all.matches(&format!("WARC-Type: {kind}\r\n")).count();
    assert!(files.len() > 3);
    let robots = all.matches("GET /robots.txt ").count();
    assert!((1..=4).contains(&robots) && all.matches("WARC-IP-Address: 127.0.0.1\r\n").count() == 800 + robots);
    assert_eq!([count("response"), count("request"), count("warcinfo")], [800 + robots, 800 + robots, files.len()]);
    assert_eq!(mesh.site.log()[0].header("accept-encoding"), Some("gzip, deflate"));
    for record in scratch.records() {
        let response = String::from_utf8(response_of(&scratch, &record)).unwrap();
        assert!(response.starts_with("WARC/1.1\r\nWARC-Type: response\r\n"));
        assert!(response.contains(&format!("WARC-Target-URI: {}\r\n", record["url"].as_str().unwrap())));
    }
}

/// A crawl of a gzipped, a chunked, a truncated and a missing page.
fn odd_bodies() -> (Scratch, Site, Vec<u8>) {
    let mut gzip = Vec::new();
    GzEncoder::new(&b"<a href=/chunked></a><a href=/long></a><a href=/gone>"[..], flate2::Compression::fast())
        .read_to_end(&mut gzip)
        .unwrap();
    let site = Site::of([
        ("/", text("text/html", gzip.clone()).with("Content-Encoding", "gzip")),
        (
            "/chunked",
            Reply::raw(|stream| {
                stream.write_all(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nConnection: close\r\n\r\n2\r\nab\r\n1\r\nc\r\n0\r\n\r\n")
            }),
        ),
        ("/long", text("image/png", vec![7; 5000])),
        ("/gone", status(404)),
    ]);
    let scratch = Scratch::new();
    scratch.crawl(&site, "--warc --max-body 1000");
    (scratch, site, gzip)
}

#[test]
fn bodies_stay_as_they_were_received() {
    let (scratch, site, gzip) = odd_bodies();
    for (path, body) in [("/", &gzip[..]), ("/chunked", b"abc"), ("/long", &[7; 1000])] {
        let response = response_of(&scratch, &scratch.record(&site.url(path)));
        assert!(response.ends_with(&[b"\r\n\r\n", body, b"\r\n\r\n"].concat()), "{path}");
        assert_eq!(String::from_utf8_lossy(&response).contains("WARC-Truncated: length"), path == "/long");
    }
}

#[test]
#[ignore = "needs warcio"]
fn warcio_accepts_the_files() {
    for (scratch, records) in [(archived().0, 1600), (odd_bodies().0, 8)] {
        let report = scratch.shell("warcio check -v crawl/warc/*.warc.gz").exits(0).stdout;
        assert!(report.matches("digest pass").count() >= records && !report.contains("fail"), "{report}");
    }
}

#[test]
fn assets_are_fetched_only_when_asked_for() {
    let html = "<img src=a.png srcset='b.png 2x'><script src=c.js></script><link rel=stylesheet href=d.css><link rel=prev href=e>";
    let site = Site::of([("/", text("text/html", html)), ("/a.png", text("image/png", vec![0; 100_000]))]);
    let scratch = Scratch::new();
    scratch.crawl(&site, "--assets --max-depth 0");
    site.expect("/ /a.png /b.png /c.js /d.css");
    assert_eq!(scratch.record(&site.url("/a.png"))["bytes"], 100_000);
}

#[test]
fn a_body_that_nobody_wants_is_not_downloaded() {
    static SENT: AtomicUsize = AtomicUsize::new(0);
    let film = Reply::raw(|stream| {
        stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Type: video/mp4\r\n\r\n")?;
        (0..500).try_for_each(|_| stream.write_all(&vec![0; 1 << 20]).map(|()| _ = SENT.fetch_add(1, Ordering::SeqCst)))
    });
    let (scratch, site) = (Scratch::new(), Site::of([("/", page("/film")), ("/film", film)]));
    scratch.crawl(&site, "--max-body 1GiB");
    assert!(SENT.load(Ordering::SeqCst) < 50);
    assert_eq!(scratch.record(&site.url("/film"))["status"], 200);
}

#[test]
fn assets_are_followed_through_style_sheets_and_to_other_hosts_under_their_rules() {
    let cdn = Site::of([
        ("/robots.txt", text("text/plain", "User-agent: *\nDisallow: /no\nSitemap: /map")),
        ("/css/a.css", text("text/css", "@import 'b.css'; a { b: url(/no.png), url(/html.png), url(/s.svg) }")),
        ("/css/b.css", text("text/css", "@font-face { src: url(../f.woff2) }")),
        ("/s.svg", text("image/svg+xml", "<svg><image href='in.png'/><a href='/page'/></svg>")),
        ("/html.png", text("text/html", "<a href=/page></a><img src=/further.png>")),
    ]);
    let html = format!("<link rel=stylesheet href={}><p style='b: url(/up.png)'><a href=/up>", cdn.url("/css/a.css"));
    let (scratch, site) = (Scratch::new(), Site::of([("/docs/", text("text/html", html))]));
    let line = format!("run {} --delay 0 --assets --sitemaps --scope prefix --max-depth 0", site.url("/docs/"));
    scratch.run(&format!("{line} --state guarded")).exits(0).says("private address: 1");
    assert_eq!(cdn.requests(), 0);
    scratch.run(&format!("{line} --allow-private")).exits(0);
    cdn.expect("/css/a.css /css/b.css /f.woff2 /html.png /s.svg /in.png");
    site.expect(&"/docs/ /sitemap.xml /up.png ".repeat(2));
}
