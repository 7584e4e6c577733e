//! Uses the frontier alone, with a fetcher of its own: a made-up API whose items each name two others.
//!
//! `cargo run --example own_fetcher`

use std::time::{Duration, SystemTime};

use crawler::{Band, Frontier, Next, Request, Settings};

const ITEMS: u32 = 12;

enum Answer {
    Related(Vec<u32>),
    Busy,
}

/// Stands in for an HTTP client. Item 5 is busy until it is asked a second time.
fn fetch(url: &str, is_retry: bool) -> Answer {
    let item: u32 = url.rsplit('/').next().and_then(|number| number.parse().ok()).unwrap_or(0);
    if item == 5 && !is_retry {
        return Answer::Busy;
    }
    Answer::Related(vec![(item + 1) % ITEMS, item * 5 % ITEMS])
}

fn request_for(item: u32) -> Request {
    let request: Request = format!("https://api.example/items/{item}").parse().expect("the URL is valid");
    if item.is_multiple_of(2) { request.band(Band::Preferred) } else { request }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let mut settings = Settings::default();
    settings.state = folder.path().join("frontier");
    settings.delay = Duration::from_millis(20);

    let mut frontier = Frontier::open(&settings)?;
    frontier.put([request_for(1)])?;
    loop {
        let lease = match frontier.lease()? {
            Next::Ready(lease) => lease,
            Next::Wait(time) => {
                std::thread::sleep(time);
                continue;
            }
            Next::Done => break,
        };
        match fetch(lease.url(), lease.metadata() == b"retry") {
            Answer::Related(items) => {
                println!("got {}", lease.url());
                frontier.complete(lease, items.into_iter().map(request_for))?;
            }
            Answer::Busy => {
                println!("{} is busy", lease.url());
                frontier.postpone(lease, SystemTime::now() + Duration::from_millis(200), "retry")?;
            }
        }
    }

    let stats = frontier.close()?;
    println!("{} items, and {} duplicates left out", stats.pages.fetched, stats.links.duplicate);
    assert_eq!(stats.pages.fetched, u64::from(ITEMS));
    Ok(())
}
