//! A broad crawl as users have it: named hosts over HTTPS, and the default settings.
//!
//! The names need a resolver of their own, so the benchmark starts itself again in a private network. That takes
//! `unshare`, `mount` and `ip`, and a kernel that allows user namespaces.

use std::net::UdpSocket;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use indicatif::HumanBytes;

use crate::POLL;
use crate::process::Scratch;
use crate::web::{FIRST_HOST, Shape, Web};

/// Host number `n` is `hn.web.test`.
pub const DOMAIN: &str = "web.test";
/// The first argument of this program once it is in its own network.
pub const INSIDE: &str = "--in-own-network";

const OPEN_FILES: u32 = 20_000;
const PAGES_PER_HOST: u64 = 20;

pub fn run() {
    let resolver_file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&resolver_file, "nameserver 127.0.0.1\n").unwrap();
    let script = r#"PATH=$PATH:/usr/sbin; ip link set lo up && mount --bind "$0" /etc/resolv.conf && exec "$@""#;
    let mut unshare = Command::new("unshare");
    unshare.args(["--map-root-user", "--net", "--mount", "sh", "-c", script]);
    unshare.arg(resolver_file.path()).arg(std::env::current_exe().unwrap()).arg(INSIDE);
    assert!(unshare.status().unwrap().success());
}

pub fn run_inside() {
    let socket = UdpSocket::bind("127.0.0.1:53").unwrap();
    std::thread::spawn(move || {
        let mut query = [0; 512];
        while let Ok((length, client)) = socket.recv_from(&mut query) {
            if let Some(answer) = dns_answer(&query[..length]) {
                _ = socket.send_to(&answer, client);
            }
        }
    });
    for (hosts, is_https) in [(2000, false), (2000, true), (20_000, true)] {
        crawl(hosts, is_https);
    }
}

/// The host's address for a query of type A, and no record for any other (RFC 1035, section 4.1).
fn dns_answer(query: &[u8]) -> Option<Vec<u8>> {
    const HEADER_BYTES: usize = 12;
    let question = query.get(HEADER_BYTES..)?;
    let first_label = question.get(1..=usize::from(*question.first()?))?;
    let number: u32 = str::from_utf8(first_label).ok()?.strip_prefix('h')?.parse().ok()?;
    let name_bytes = question.iter().position(|&byte| byte == 0)? + 1;
    let question = question.get(..name_bytes + 4)?;
    let wants_address = question[name_bytes..] == [0, 1, 0, 1];

    let flags_and_counts = [0x81, 0x80, 0, 1, 0, u8::from(wants_address), 0, 0, 0, 0];
    let mut answer = [&query[..2], &flags_and_counts, question].concat();
    if wants_address {
        // The question's name, type A, class IN, a minute to live, and four bytes of data.
        answer.extend([0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4]);
        answer.extend((FIRST_HOST + number).to_be_bytes());
    }
    Some(answer)
}

fn crawl(hosts: u32, is_https: bool) {
    let latency = Duration::from_millis(50);
    let shape =
        Shape { pages_per_host: PAGES_PER_HOST, fan: 10, paragraphs: 150, latency, is_https, ..Shape::default() };
    let mut web = Web::start(shape);
    let scheme = if is_https { "https" } else { "http" };
    let seeds: String = (0..hosts).map(|host| format!("{scheme}://h{host}.{DOMAIN}:{}/\n", web.port)).collect();
    let scratch = Scratch::new(&seeds);
    scratch.write("cert.pem", &web.certificate);

    let started = Instant::now();
    let mut crawler = scratch.start(OPEN_FILES, "--ca-cert cert.pem");
    let mut cpu = Duration::ZERO;
    let mut peak = 0;
    while crawler.is_running() {
        cpu = crawler.cpu();
        peak = peak.max(crawler.peak());
        sleep(POLL);
    }
    let report = web.take();
    scratch.show_warnings();
    assert_eq!(report.pages, u64::from(hosts) * PAGES_PER_HOST, "{}", scratch.log());
    println!(
        "{hosts} hosts over {scheme} in {:.0?}: {:.0} pages a second for each core, {:.2} connections a host, {}",
        started.elapsed(),
        report.pages as f64 / cpu.as_secs_f64(),
        report.connections as f64 / f64::from(hosts),
        HumanBytes(peak)
    );
}
