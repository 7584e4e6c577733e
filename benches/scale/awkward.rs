//! Healthy hosts beside hosts that send too much or too slowly, against the same healthy hosts alone.

use std::io::Read;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use indicatif::HumanBytes;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::process::Scratch;
use crate::web::{Shape, Web, listen};
use crate::{OPEN_FILES, POLL};

const HEALTHY_HOSTS: u32 = 100;
const HOSTS_OF_A_KIND: u8 = 100;
const FLAGS: &str = "--delay 100ms --timeout 10s";
const DURATION: Duration = Duration::from_secs(30);

/// The third byte of a host's address is its kind's place here.
const KINDS: [Kind; 6] = [Kind::Stall, Kind::Drip, Kind::Bomb, Kind::LongLinks, Kind::ManyLinks, Kind::Wildcards];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    /// Sends 12 MiB of each page, and then nothing.
    Stall,
    /// Sends a byte of each page every second.
    Drip,
    /// 16 kB of gzip that hold 16 MB of page.
    Bomb,
    /// 38 kB of gzip that hold 16,000 new links of 4 kB each.
    LongLinks,
    /// A million new links on each page.
    ManyLinks,
    /// 22,000 rules with wildcards in robots.txt, and long URLs.
    Wildcards,
}

/// What is made once, so that serving costs little.
struct Bodies {
    spaces: Vec<u8>,
    bomb: Vec<u8>,
    long_links: Vec<u8>,
    many_links: Vec<u8>,
    wildcards: Vec<u8>,
}

fn gzip(text: &str) -> Vec<u8> {
    let mut packed = Vec::new();
    flate2::read::GzEncoder::new(text.as_bytes(), flate2::Compression::default()).read_to_end(&mut packed).unwrap();
    packed
}

/// Links to folders below the page, so that they are new on each page.
fn links(count: u32) -> String {
    (0..count).map(|number| format!("<a href={number}/>")).collect()
}

impl Bodies {
    fn new() -> Self {
        let rules: String = (0..22_000).map(|number| format!("Disallow: /*a*b{number}\n")).collect();
        Self {
            spaces: vec![b' '; 12 << 20],
            bomb: gzip(&(links(20) + &" ".repeat(16_000_000))),
            long_links: gzip(&format!("<base href={}/>{}", "x".repeat(3900), links(16_000))),
            many_links: gzip(&links(1_000_000)),
            wildcards: gzip(&format!("User-agent: *\n{rules}")),
        }
    }
}

async fn send(stream: &mut TcpStream, coding: &str, body: &[u8]) -> std::io::Result<()> {
    let length = body.len();
    let head = format!(
        "HTTP/1.1 200 OK\r\nContent-Type: text/html\r\nContent-Encoding: {coding}\r\nContent-Length: {length}\r\n\r\n"
    );
    stream.write_all(&[head.as_bytes(), body].concat()).await
}

async fn answer(mut stream: TcpStream, bodies: Arc<Bodies>) -> std::io::Result<()> {
    const ENDLESS: &[u8] = b"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\n\r\n";
    let IpAddr::V4(address) = stream.local_addr()?.ip() else { return Ok(()) };
    let (kind, mut request) = (KINDS[usize::from(address.octets()[2])], [0; 8192]);
    loop {
        let length = stream.read(&mut request).await?;
        let Some(path) = request[..length].split(|&byte| byte == b' ').nth(1) else { return Ok(()) };
        match (kind, path) {
            (Kind::Wildcards, b"/robots.txt") => send(&mut stream, "gzip", &bodies.wildcards).await?,
            (_, b"/robots.txt") => send(&mut stream, "identity", b"").await?,
            (_, b"/") => send(&mut stream, "identity", links(50).as_bytes()).await?,
            (Kind::Stall, _) => {
                stream.write_all(ENDLESS).await?;
                stream.write_all(&bodies.spaces).await?;
            }
            (Kind::Drip, _) => {
                stream.write_all(ENDLESS).await?;
                loop {
                    stream.write_all(b" ").await?;
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
            }
            (Kind::Bomb, _) => send(&mut stream, "gzip", &bodies.bomb).await?,
            (Kind::LongLinks, _) => send(&mut stream, "gzip", &bodies.long_links).await?,
            (Kind::ManyLinks, _) => send(&mut stream, "gzip", &bodies.many_links).await?,
            (Kind::Wildcards, _) => {
                let page = format!("<base href={}/>{}", "a".repeat(1000), links(20));
                send(&mut stream, "identity", page.as_bytes()).await?
            }
        }
    }
}

/// Crawls the healthy hosts beside those of `kinds`, and returns how many pages the healthy ones gave.
fn crawl(port: u16, kinds: &[Kind], flags: &str, alone: Option<u64>) -> u64 {
    let latency = Duration::from_millis(10);
    let mut web = Web::start(Shape { pages_per_host: 1000, fan: 10, padding: 50_000, latency, ..Shape::default() });
    let mut seeds = String::new();
    for (place, _) in KINDS.iter().enumerate().filter(|(_, kind)| kinds.contains(kind)) {
        let address = |host| Ipv4Addr::new(127, 2, place as u8, host);
        seeds.extend((1..=HOSTS_OF_A_KIND).map(|host| format!("http://{}:{port}/\n", address(host))));
    }
    let scratch = Scratch::new(&(seeds + &web.seeds(HEALTHY_HOSTS)));
    web.take();
    let mut crawler = scratch.start(OPEN_FILES, &format!("{FLAGS} {flags}"));
    sleep(DURATION);
    let (pages, mut peak, told) = (web.take().pages, 0, Instant::now());
    crawler.terminate();
    while crawler.is_running() {
        peak = peak.max(crawler.peak());
        sleep(POLL / 10);
    }
    scratch.show_warnings();
    println!(
        "beside {kinds:?}: {} healthy pages a second, {:.1}% of their rate alone; peak memory {}; ended {:.1?} after SIGTERM",
        pages / DURATION.as_secs(),
        100.0 * pages as f64 / alone.unwrap_or(pages) as f64,
        HumanBytes(peak),
        told.elapsed()
    );
    pages
}

/// With `each`, every kind also has a run of its own.
pub fn compare(each: bool, flags: impl Fn(usize) -> String) {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    let (_inside, bodies) = (runtime.enter(), Arc::new(Bodies::new()));
    let listener = listen();
    let port = listener.local_addr().unwrap().port();
    runtime.spawn(async move {
        loop {
            tokio::spawn(answer(listener.accept().await.unwrap().0, bodies.clone()));
        }
    });
    let alone = crawl(port, &[], &flags(0), None);
    let singles = KINDS.chunks(1).filter(|_| each);
    for (run, kinds) in singles.chain([&KINDS[..]]).enumerate() {
        crawl(port, kinds, &flags(run + 1), Some(alone));
    }
}
