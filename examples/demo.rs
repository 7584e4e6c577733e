//! Serves a generated site on loopback, crawls part of it, stops, resumes, and prints what deduplication did.

use std::error::Error;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crawler::{Crawl, Settings};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;

const PAGES: usize = 5000;

/// The site's own count of its requests.
struct Log {
    /// How often each page was asked for.
    hits: Vec<u32>,
    /// A probe asks for a known page again, to see that the site still gives its pages.
    probes: u32,
}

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

async fn answer(stream: TcpStream, log: Arc<Mutex<Log>>) -> std::io::Result<()> {
    let mut lines = BufReader::new(stream).lines();
    while let Some(request) = lines.next_line().await? {
        let mut is_probe = false;
        while let Some(header) = lines.next_line().await?.filter(|header| !header.is_empty()) {
            is_probe |= header.eq_ignore_ascii_case("cache-control: no-cache");
        }
        let number = request
            .split([' ', '/', '?'])
            .nth(3)
            .and_then(|number| number.parse::<usize>().ok())
            .filter(|&number| number < PAGES);
        if is_probe {
            log.lock().unwrap().probes += 1;
        } else if let Some(number) = number {
            log.lock().unwrap().hits[number] += 1;
        }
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
    let log = Arc::new(Mutex::new(Log { hits: vec![0; PAGES], probes: 0 }));
    let counted = log.clone();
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
    let log = log.lock().unwrap();
    let missed = log.hits.iter().filter(|&&count| count == 0).count();
    let repeated = log.hits.iter().filter(|&&count| count > 1).count();
    println!("The site's log {missed} pages missed, {repeated} fetched twice, probes: {}", log.probes);
    if missed + repeated == 0 { Ok(()) } else { Err("the crawl was not whole".into()) }
}
