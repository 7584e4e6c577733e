//! A crawl as a program runs it.

use std::future::pending;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crawler::{Crawl, End, Page, Settings, Stats};

use crate::support::*;

fn settings(scratch: &Scratch) -> Settings {
    let mut settings = Settings::default();
    settings.state = scratch.path("crawl");
    settings.delay = Duration::ZERO;
    settings
}

fn crawl(scratch: &Scratch, site: &Site) -> Crawl {
    Crawl::new(settings(scratch)).seeds([site.url("/").parse().unwrap()])
}

#[tokio::test]
async fn the_stream_has_each_page_with_its_headers_and_links() {
    let (scratch, site) = (Scratch::new(), Site::of([("/", page("/a /a#x http://other.test/").with("ETag", "7"))]));
    let mut pages = crawl(&scratch, &site).pages();
    let first = pages.next().await.unwrap().unwrap();
    assert_eq!((first.header("Etag"), first.page.new_links), (Some("7"), 1));
    assert_eq!(first.links, [site.url("/a"), "http://other.test/".into()]);
    assert!(first.body.starts_with(b"<a href"));
    assert_eq!(pages.next().await.unwrap().unwrap().page.url, site.url("/a"));
    assert!(pages.next().await.is_none());
    assert_eq!(pages.summary().unwrap().end, End::Drained);
    assert!(!scratch.path("crawl/links").exists());
}

#[tokio::test]
async fn a_stream_that_is_closed_misses_no_page_and_repeats_none() {
    let (scratch, mesh) = (Scratch::new(), Mesh::new(60));
    let mut urls = Vec::new();
    while urls.len() < mesh.pages {
        let mut pages = crawl(&scratch, &mesh.site).pages();
        for _ in 0..6 {
            urls.push(pages.next().await.unwrap().unwrap().page.url);
        }
        pages.close();
    }
    let recorded: Vec<_> = scratch.records().iter().map(|record| record["url"].as_str().unwrap().to_owned()).collect();
    assert_eq!(urls, recorded);
    scratch.expect_whole(&mesh, 30);
}

#[tokio::test]
async fn the_page_in_hand_comes_again_if_the_stream_is_dropped() {
    let (scratch, site) = (Scratch::new(), Site::of([("/", page("/a")), ("/a", page("/b"))]));
    for expected in [["/", "/a"], ["/a", "/b"]] {
        let mut pages = crawl(&scratch, &site).pages();
        for path in expected {
            assert_eq!(pages.next().await.unwrap().unwrap().page.url, site.url(path));
        }
    }
    assert_eq!(scratch.records().len(), 2);
}

#[tokio::test]
async fn dropping_the_future_frees_the_folder_while_a_request_hangs() {
    let site =
        Site::new(|request| page("").after(if request.path == "/" && request.earlier == 0 { 600_000 } else { 0 }));
    let scratch = Scratch::new();
    let is_asked = async {
        while site.hits().is_empty() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::select! {
        _ = crawl(&scratch, &site).run(pending()) => panic!("the request has ended"),
        () = is_asked => {}
    }
    assert_eq!(crawl(&scratch, &site).run(pending()).await.unwrap().stats.pages.fetched, 1);
}

#[tokio::test]
async fn a_filtered_link_is_counted_and_not_marked_as_seen() {
    let (scratch, site) = (Scratch::new(), Site::of([("/", page("/a /b /c")), ("/a", page("/b"))]));
    let root = site.url("/");
    let last_progress = Arc::new(Mutex::new(None));
    let shown = last_progress.clone();
    let crawl = crawl(&scratch, &site)
        .link_filter(move |link| link.found_on != root || link.url.ends_with("/a"))
        .on_progress(move |progress| *shown.lock().unwrap() = Some(progress.clone()));
    let stats = crawl.run(pending()).await.unwrap().stats;
    site.expect("/ /a /b");
    assert_eq!(stats.links.skipped["link_filter"], 2);
    let progress = last_progress.lock().unwrap().take().unwrap();
    assert_eq!([progress.pages_this_run, progress.pages, progress.pending], [3, 3, 0]);
}

#[test]
fn what_the_command_prints_is_read_back() {
    let (scratch, site) = (Scratch::new(), Site::of([("/", page("/a /a?utm_source=x /gone")), ("/gone", status(404))]));
    scratch.crawl(&site, "--extract first=a");
    let stats: Stats = serde_json::from_value(scratch.stats()).unwrap();
    assert_eq!(
        (stats.links, stats.rewrites),
        Stats::read(scratch.path("crawl")).map(|it| (it.links, it.rewrites)).unwrap()
    );
    let first: Page = serde_json::from_value(scratch.record(&site.url("/"))).unwrap();
    assert_eq!((first.status, &first.fields["first"]), (Some(200), &"x".into()));
    assert!(crawler::report(&settings(&scratch)).unwrap().contains(&site.url("/gone")));
}
