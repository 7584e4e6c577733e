//! Serves a generated site on loopback, crawls part of it, stops, resumes, and prints what deduplication did.

use std::error::Error;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crawler::{Crawl, Settings};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;

const PAGES: usize = 5000;

/// How often each page was asked for, by the site's own count.
type Hits = Arc<Mutex<Vec<u32>>>;

/// A page links to two new pages, to the first page, and to five others in spellings that differ.
fn page(number: usize) -> String {
    let mut rng = fastrand::Rng::with_seed(number as u64);
    let new = (2 * number + 1..PAGES).take(2).map(|child| format!("/page/{child}"));
    let others = ["/page/@", "@#comments", "./@?utm_source=demo", "../page/@?", "/%70age/@"]
        .map(|form| form.replace('@', &rng.usize(..=number).to_string()));
    let links: String =
        new.chain(["/page/0".into()]).chain(others).map(|href| format!("<a href=\"{href}\">link</a>\n")).collect();
    format!("<title>Page {number}</title>\n{links}")
}

async fn answer(stream: TcpStream, hits: Hits) -> std::io::Result<()> {
    let mut lines = BufReader::new(stream).lines();
    while let Some(request) = lines.next_line().await? {
        while lines.next_line().await?.is_some_and(|header| !header.is_empty()) {}
        let number = request
            .split([' ', '/', '?'])
            .nth(3)
            .and_then(|number| number.parse().ok())
            .filter(|&number| number < PAGES);
        number.inspect(|&number: &usize| hits.lock().unwrap()[number] += 1);
        let (status, body) = number.map_or(("404 Not Found", String::new()), |number| ("200 OK", page(number)));
        let response =
            format!("HTTP/1.1 {status}\r\nContent-Type: text/html\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        lines.get_mut().write_all(response.as_bytes()).await?;
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let seed = format!("http://{}/page/0", listener.local_addr()?);
    let hits = Hits::new(Mutex::new(vec![0; PAGES]));
    let counted = hits.clone();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(answer(stream, counted.clone()));
        }
    });
    println!("Serving {PAGES} pages from {seed}");

    let folder = tempfile::tempdir()?;
    let mut settings = Settings::default();
    settings.state = folder.path().to_owned();
    settings.delay = Duration::ZERO;
    settings.per_host = 8;
    settings.capacity = Some(PAGES as u64);

    let stop = Arc::new(Notify::new());
    let (stopper, mut pages) = (stop.clone(), 0);
    let first_run = Crawl::new(settings.clone()).seeds([seed.parse()?]).on_page(move |_, _| {
        pages += 1;
        if pages == PAGES / 4 {
            stopper.notify_one();
        }
    });
    let stats = first_run.run(stop.notified()).await?.stats;
    println!("Stopped with {} pages fetched and {} pending", stats.pages.fetched, stats.pages.pending);

    let stats = Crawl::new(settings).run(std::future::pending()).await?.stats;
    println!("Resumed, and ended with {} pages fetched and {} pending\n", stats.pages.fetched, stats.pages.pending);
    println!("Links checked  {}: {} new, {} duplicate", stats.links.checked, stats.links.new, stats.links.duplicate);
    println!("Hit rate       {:.1}%", stats.links.hit_rate * 100.0);
    println!("Seen filter    {} URLs at {:.1} bytes each", stats.filter.urls, stats.filter.bytes_per_url);
    let hits = hits.lock().unwrap();
    let [missed, repeated] =
        [|count: &&u32| **count == 0, |count: &&u32| **count > 1].map(|test| hits.iter().filter(test).count());
    println!("The site's log {missed} pages missed, {repeated} fetched twice");
    if missed + repeated == 0 { Ok(()) } else { Err("the crawl was not whole".into()) }
}
