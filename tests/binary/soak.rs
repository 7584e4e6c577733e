//! Faults and kills together.

use std::io::Write;
use std::time::Duration;

use crate::support::*;

/// A tenth of all responses are faulty, by a seeded choice. No page fails more than twice.
fn spoil(request: &Request, reply: Reply) -> Reply {
    let number: u64 = request.path[1..].parse().unwrap_or(0);
    let mut rng = fastrand::Rng::with_seed(number << 8 | request.earlier as u64);
    rng.u64(..);
    match rng.u8(..if request.earlier < 2 { 100 } else { 1 }) {
        1 | 2 => status(500),
        3 | 4 => status(503),
        5 => status(429),
        6 => status(408),
        7 | 8 => Reply::raw(|_| Ok(())),
        9 => Reply::raw(|stream| stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 500\r\n\r\n<a href=/lie>")),
        10 if number.is_multiple_of(20) => reply.after(6000),
        10 => Reply::raw(|stream| stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Ty")),
        _ => reply,
    }
}

fn soak(pages: usize, kills: usize) {
    let (scratch, mesh, mut rng) = (Scratch::new(), Mesh::spoiled(pages, spoil), fastrand::Rng::with_seed(7));
    let flags = "--per-host 16 --timeout 5s --snapshot-every 300ms --capacity 1000";
    let mut goals: Vec<_> = (0..kills).map(|_| rng.usize(..pages)).collect();
    goals.sort();
    for goal in goals {
        let mut running = scratch.start_crawl(&mesh.site, flags);
        std::thread::sleep(Duration::from_millis(rng.u64(..20)));
        wait_until(|| mesh.site.requests() >= goal || running.has_ended());
    }
    scratch.crawl(&mesh.site, flags);
    let stats = scratch.stats();
    let retries = stats["pages"]["retries"].as_u64().unwrap() as usize;
    assert!((pages / 16..pages / 7).contains(&retries) && stats["pages"]["failed"] == 0, "{stats}");
    // No try is counted for a 429, or for the failures that have come in a row.
    scratch.expect_whole(&mesh, retries + pages / 30 + kills * repeats_per_kill(16));
}

#[test]
fn every_page_is_recorded_once_through_faults_and_kills() {
    soak(3000, 8);
}

#[test]
#[ignore = "takes some minutes"]
fn a_hundred_thousand_pages_and_fifty_kills() {
    soak(100_000, 50);
}
