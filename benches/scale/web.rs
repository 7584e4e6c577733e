//! A generated web on loopback. It runs as its own process, and keeps its own count of the requests.
//!
//! Every address of 127.0.0.0/8 is a host, and in a [named](crate::named) web each has a name. Page `n` of a host links to the pages `fan * n + 1` to
//! `fan * n + fan`, as far as the host has them, and back to its root.

use std::collections::HashMap;
use std::fmt::Write as _;
use std::io::{BufRead, BufReader, IoSliceMut, Write};
use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::AsRawFd;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg, setsockopt, sockopt};
use nix::sys::time::{TimeVal, TimeValLike};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio_rustls::TlsAcceptor;

/// The first argument of this program when it is the web.
pub const SERVE: &str = "--serve";
pub const FIRST_HOST: u32 = Ipv4Addr::new(127, 1, 0, 0).to_bits();

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Shape {
    pub pages_per_host: u64,
    pub fan: u64,
    pub latency: Duration,
    /// Every tenth host never answers a request for a page.
    pub stalls: bool,
    /// A page with no pages below it links to one new page, so that the number pending stays as it is.
    pub endless: bool,
    /// How many links a page has to random pages that were linked before.
    pub old_links: u64,
    /// How many spaces a page has besides its links.
    pub padding: usize,
    /// How many paragraphs of text a page has, each with some markup and a link to the host's root.
    pub paragraphs: usize,
    pub is_https: bool,
}

/// What the web saw since it was last asked.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Report {
    /// Requests for pages that were answered, without probes.
    pub pages: u64,
    pub connections: u64,
    /// When the first and the last of those came, counted from the last report.
    pub first: Option<Duration>,
    pub last: Duration,
    /// The longest time between two of those.
    pub longest_pause: Duration,
    /// The shortest time between two requests to one host, robots.txt included, by the kernel's time stamps.
    pub shortest_gap: Option<Duration>,
    /// The longest that a request lay in its socket before the web read it.
    pub longest_lag: Duration,
}

struct Log {
    since: Instant,
    report: Report,
    last_request: HashMap<IpAddr, SystemTime>,
}

pub struct Web {
    process: Child,
    answers: BufReader<ChildStdout>,
    pub port: u16,
    /// What an HTTPS web presents, as PEM.
    pub certificate: String,
}

fn read_json<T: serde::de::DeserializeOwned>(source: &mut impl BufRead) -> T {
    let mut line = String::new();
    source.read_line(&mut line).unwrap();
    serde_json::from_str(&line).unwrap()
}

impl Web {
    pub fn start(shape: Shape) -> Self {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args([SERVE, &serde_json::to_string(&shape).unwrap()]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = command.spawn().unwrap();
        let mut answers = BufReader::new(process.stdout.take().unwrap());
        let (port, certificate) = read_json(&mut answers);
        Self { process, answers, port, certificate }
    }

    fn ask(&mut self, question: &str) -> Report {
        writeln!(self.process.stdin.as_mut().unwrap(), "{question}").unwrap();
        read_json(&mut self.answers)
    }

    pub fn peek(&mut self) -> Report {
        self.ask("peek")
    }

    /// The report so far. The next one starts from nothing.
    pub fn take(&mut self) -> Report {
        self.ask("take")
    }

    /// The roots of the first `hosts` hosts, one a line.
    pub fn seeds(&self, hosts: u32) -> String {
        (0..hosts).map(|host| format!("http://{}:{}/\n", Ipv4Addr::from_bits(FIRST_HOST + host), self.port)).collect()
    }
}

impl Drop for Web {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

/// The slug differs from page to page, so that the queue cannot store the URLs for less than real ones.
pub fn path(page: u64) -> String {
    format!("/articles/{:016x}/read-more-{page}", page.wrapping_mul(0x9e37_79b9_7f4a_7c15))
}

fn page(shape: Shape, number: u64) -> String {
    let mut html = format!("<!doctype html><title>Page {number}</title><a href=\"/\">Home</a>");
    let below = shape.fan * number + 1..shape.pages_per_host;
    let next = (shape.endless && below.is_empty()).then_some(number + shape.pages_per_host);
    let old = (0..shape.old_links).map(|_| fastrand::u64(1..=shape.fan * number.max(1)));
    for child in below.take(shape.fan as usize).chain(next).chain(old) {
        _ = write!(html, "<li><a href=\"{}\">Read on</a>", path(child));
    }
    for paragraph in 0..shape.paragraphs {
        _ = writeln!(
            html,
            "<div class=\"block\"><p>Paragraph {paragraph} of page {number} says what pages say, at about the length \
            at which they say it, with <em>one phrase</em> set off and <a href=\"/\">a link</a> home.</p></div>"
        );
    }
    html + &" ".repeat(shape.padding)
}

/// Reads, and tells when the kernel got the bytes. The time of reading would make a request that
/// the web was late for look too close to the next.
fn receive(stream: &TcpStream, buffer: &mut [u8]) -> std::io::Result<(usize, Option<SystemTime>)> {
    let (mut buffers, mut control) = ([IoSliceMut::new(buffer)], nix::cmsg_space!(TimeVal));
    let message = recvmsg::<()>(stream.as_raw_fd(), &mut buffers, Some(&mut control), MsgFlags::empty())?;
    let arrival = message.cmsgs()?.find_map(|control| match control {
        ControlMessageOwned::ScmTimestamp(time) => {
            Some(SystemTime::UNIX_EPOCH + Duration::from_micros(time.num_microseconds() as u64))
        }
        _ => None,
    });
    Ok((message.bytes, arrival))
}

/// The response to `request`, which is empty if the host stalls. `None` at the end of a connection.
async fn respond(request: &[u8], host: IpAddr, arrival: SystemTime, shape: Shape, log: &Mutex<Log>) -> Option<String> {
    let head = str::from_utf8(request).ok()?;
    let path = head.split(' ').nth(1)?;
    let is_page = path != "/robots.txt";
    let stalls = shape.stalls && matches!(host, IpAddr::V4(host) if host.to_bits() % 10 == 0);
    log.lock().unwrap().note(host, arrival, is_page && !stalls && !head.contains("no-cache"));
    if is_page && stalls {
        return Some(String::new());
    }
    let body = if is_page { page(shape, path.rsplit('-').next()?.parse().unwrap_or(0)) } else { String::new() };
    if !shape.latency.is_zero() {
        tokio::time::sleep(shape.latency).await;
    }
    let length = body.len();
    Some(format!("HTTP/1.1 200 OK\r\nContent-Type: text/html; charset=utf-8\r\nContent-Length: {length}\r\n\r\n{body}"))
}

async fn answer(mut stream: TcpStream, shape: Shape, log: Arc<Mutex<Log>>) -> std::io::Result<()> {
    let host = stream.local_addr()?.ip();
    let mut request = [0; 1024];
    loop {
        let (length, arrival) = stream.async_io(Interest::READABLE, || receive(&stream, &mut request)).await?;
        if length == 0 {
            return Ok(());
        }
        let arrival = arrival.expect("a request has no time stamp");
        let Some(response) = respond(&request[..length], host, arrival, shape, &log).await else { return Ok(()) };
        stream.write_all(response.as_bytes()).await?;
    }
}

async fn answer_tls(stream: TcpStream, tls: TlsAcceptor, shape: Shape, log: Arc<Mutex<Log>>) -> std::io::Result<()> {
    let host = stream.local_addr()?.ip();
    stream.set_nodelay(true)?;
    let mut stream = tls.accept(stream).await?;
    let mut request = [0; 1024];
    loop {
        let length = stream.read(&mut request).await?;
        let Some(response) = respond(&request[..length], host, SystemTime::now(), shape, &log).await else {
            return Ok(());
        };
        stream.write_all(response.as_bytes()).await?;
        stream.flush().await?;
    }
}

/// A server for every host's name, and its certificate as PEM.
fn tls_server() -> (TlsAcceptor, String) {
    let made = rcgen::generate_simple_self_signed([format!("*.{}", crate::named::DOMAIN)]).unwrap();
    let key = rustls::pki_types::PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
    #[allow(deprecated, reason = "ring is the provider that the crawler uses")]
    let config = rustls::ServerConfig::builder().with_no_client_auth();
    let config = config.with_single_cert(vec![made.cert.der().clone()], key.into()).unwrap();
    (Arc::new(config).into(), made.cert.pem())
}

impl Log {
    fn note(&mut self, host: IpAddr, arrival: SystemTime, is_answered_page: bool) {
        let (now, report) = (Instant::now(), &mut self.report);
        let gap =
            self.last_request.insert(host, arrival).map(|before| arrival.duration_since(before).unwrap_or_default());
        report.longest_lag = report.longest_lag.max(arrival.elapsed().unwrap_or_default());
        report.shortest_gap = report.shortest_gap.into_iter().chain(gap).min();
        if is_answered_page {
            let at = now - self.since;
            report.longest_pause = report.longest_pause.max(report.first.map_or(Duration::ZERO, |_| at - report.last));
            (report.pages, report.first, report.last) = (report.pages + 1, report.first.or(Some(at)), at);
        }
    }
}

/// A port on every loopback address. Call it inside a runtime.
pub fn listen() -> TcpListener {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    _ = rustix::process::setrlimit(
        rustix::process::Resource::Nofile,
        rustix::process::Rlimit { current: limit.maximum, ..limit },
    );
    let socket = TcpSocket::new_v4().unwrap();
    // One socket takes all addresses, but only those of the loopback device.
    #[cfg(target_os = "linux")]
    socket.bind_device(Some(b"lo")).unwrap();
    socket
        .bind((if cfg!(target_os = "linux") { Ipv4Addr::UNSPECIFIED } else { Ipv4Addr::LOCALHOST }, 0).into())
        .unwrap();
    setsockopt(&socket, sockopt::ReceiveTimestamp, &true).unwrap();
    socket.listen(8192).unwrap()
}

/// Serves until standard input ends, and answers each line there with a report.
pub fn serve(shape: Shape) {
    let log =
        Arc::new(Mutex::new(Log { since: Instant::now(), report: Report::default(), last_request: HashMap::new() }));
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    let _inside = runtime.enter();
    let (listener, shared) = (listen(), log.clone());
    let (tls, certificate) = tls_server();
    println!("{}", serde_json::json!([listener.local_addr().unwrap().port(), certificate]));
    runtime.spawn(async move {
        loop {
            let (stream, _) = listener.accept().await.unwrap();
            shared.lock().unwrap().report.connections += 1;
            if shape.is_https {
                tokio::spawn(answer_tls(stream, tls.clone(), shape, shared.clone()));
            } else {
                tokio::spawn(answer(stream, shape, shared.clone()));
            }
        }
    });
    for question in std::io::stdin().lines().map_while(Result::ok) {
        let mut log = log.lock().unwrap();
        println!("{}", serde_json::to_string(&log.report).unwrap());
        if question == "take" {
            (log.since, log.report) = (Instant::now(), Report::default());
        }
    }
}
