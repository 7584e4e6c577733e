//! A small HTTP/1.1 server that logs what it is asked and can misbehave.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

#[derive(Clone)]
pub struct Request {
    pub path: String,
    head: String,
    pub body: Vec<u8>,
    pub at: Instant,
    /// How often this path was asked for before.
    pub earlier: usize,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers(name).first().copied()
    }

    /// Whether it only asks whether the site has a wall.
    pub fn is_probe(&self) -> bool {
        self.header("cache-control") == Some("no-cache")
    }

    pub fn headers(&self, name: &str) -> Vec<&str> {
        let all = self.head.lines().filter_map(|line| line.split_once(": "));
        all.filter(|(found, _)| found.eq_ignore_ascii_case(name)).map(|(_, value)| value).collect()
    }
}

type Raw = Arc<dyn Fn(&mut TcpStream) -> io::Result<()> + Send + Sync>;

#[derive(Clone, Default)]
pub struct Reply {
    status: u16,
    headers: Vec<u8>,
    body: Vec<u8>,
    wait: Duration,
    raw: Option<Raw>,
}

pub fn status(status: u16) -> Reply {
    Reply { status, ..Reply::default() }
}

pub fn text(kind: &str, body: impl Into<Vec<u8>>) -> Reply {
    Reply { body: body.into(), ..status(200) }.with("Content-Type", kind)
}

/// A page that links to each of the words in `hrefs`.
pub fn page(hrefs: &str) -> Reply {
    text("text/html", hrefs.split_whitespace().map(|href| format!("<a href=\"{href}\">x</a>\n")).collect::<String>())
}

pub fn redirect(target: &str) -> Reply {
    status(302).with("Location", target)
}

impl Reply {
    pub fn with(mut self, name: &str, value: impl AsRef<[u8]>) -> Self {
        self.headers.extend([name.as_bytes(), b": ", value.as_ref(), b"\r\n"].concat());
        self
    }

    pub fn after(self, millis: u64) -> Self {
        Self { wait: Duration::from_millis(millis), ..self }
    }

    /// Whatever `write` writes, and then the connection is closed.
    pub fn raw(write: impl Fn(&mut TcpStream) -> io::Result<()> + Send + Sync + 'static) -> Self {
        Self { raw: Some(Arc::new(write)), ..Self::default() }
    }
}

#[derive(Default)]
struct Log {
    requests: Vec<Request>,
    counts: std::collections::HashMap<String, usize>,
    connections: usize,
}

pub struct Site {
    pub address: SocketAddr,
    log: Arc<Mutex<Log>>,
}

fn serve(mut stream: TcpStream, log: &Mutex<Log>, answer: &dyn Fn(&Request) -> Reply) -> io::Result<()> {
    log.lock().unwrap().connections += 1;
    stream.set_nodelay(true)?;
    let mut reader = BufReader::new(stream.try_clone()?);
    if reader.fill_buf()?.first().is_some_and(|first| !first.is_ascii_uppercase()) {
        return stream.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n");
    }
    loop {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if reader.read_line(&mut head)? == 0 {
                return Ok(());
            }
        }
        let (path, at) = (head.split(' ').nth(1).unwrap().to_owned(), Instant::now());
        let mut request = Request { path, head, body: Vec::new(), at, earlier: 0 };
        let length = request.header("content-length").map_or(0, |length| length.parse().unwrap());
        reader.by_ref().take(length).read_to_end(&mut request.body)?;
        let mut log = log.lock().unwrap();
        let count = log.counts.entry(request.path.clone()).or_default();
        request.earlier = std::mem::replace(count, *count + 1);
        log.requests.push(request.clone());
        drop(log);
        let reply = answer(&request);
        thread::sleep(reply.wait);
        if let Some(write) = reply.raw {
            return write(&mut stream);
        }
        let start = format!("HTTP/1.1 {} X\r\nContent-Length: {}\r\n", reply.status, reply.body.len());
        stream.write_all(&[start.as_bytes(), &reply.headers, b"\r\n", &reply.body].concat())?;
    }
}

impl Site {
    pub fn new(answer: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (site, answer) = (Self { address: listener.local_addr().unwrap(), log: Arc::default() }, Arc::new(answer));
        let log = site.log.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (log, answer) = (log.clone(), answer.clone());
                thread::spawn(move || serve(stream, &log, &*answer));
            }
        });
        site
    }

    /// Every other path is an empty page.
    pub fn of<const N: usize>(routes: [(&'static str, Reply); N]) -> Self {
        Self::new(move |request| {
            routes.iter().find(|(path, _)| *path == request.path).map_or_else(|| page(""), |(_, reply)| reply.clone())
        })
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    pub fn log(&self) -> Vec<Request> {
        self.log.lock().unwrap().requests.clone()
    }

    /// The requests that are not probes.
    pub fn log_without_probes(&self) -> Vec<Request> {
        self.log().into_iter().filter(|request| !request.is_probe()).collect()
    }

    pub fn requests(&self) -> usize {
        self.log.lock().unwrap().requests.len()
    }

    pub fn connections(&self) -> usize {
        self.log.lock().unwrap().connections
    }

    /// The paths asked for, in order, but for robots.txt and probes.
    pub fn hits(&self) -> Vec<String> {
        let pages = self.log_without_probes().into_iter().filter(|request| request.path != "/robots.txt");
        pages.map(|request| request.path).collect()
    }

    /// Exactly the paths in `expected` were asked for, in any order.
    #[track_caller]
    pub fn expect(&self, expected: &str) {
        let (mut hits, mut expected) = (self.hits(), expected.split_whitespace().collect::<Vec<_>>());
        hits.sort();
        expected.sort();
        assert_eq!(hits, expected);
    }

    /// The time from each request to the next.
    pub fn gaps(&self) -> Vec<Duration> {
        self.log().windows(2).map(|pair| pair[1].at - pair[0].at).collect()
    }
}

/// A site on which page `n` links to pages `2n + 1` and `2n + 2`, and to six others.
pub struct Mesh {
    pub site: Site,
    pub pages: usize,
}

impl Mesh {
    pub fn new(pages: usize) -> Self {
        Self::spoiled(pages, |_, reply| reply.after(1))
    }

    pub fn spoiled(pages: usize, spoil: impl Fn(&Request, Reply) -> Reply + Send + Sync + 'static) -> Self {
        let answer = move |request: &Request| {
            let number = if request.path == "/" { Ok(0) } else { request.path[1..].parse::<usize>() };
            let Ok(number) = number else { return status(404) };
            let mut rng = fastrand::Rng::with_seed(number as u64);
            let links = (2 * number + 1..pages).take(2).chain((0..6).map(|_| rng.usize(..pages)));
            spoil(request, page(&links.map(Self::path).collect::<Vec<_>>().join(" ")))
        };
        Self { site: Site::new(answer), pages }
    }

    pub fn path(number: usize) -> String {
        if number == 0 { "/".into() } else { format!("/{number}") }
    }

    pub fn links(&self) -> usize {
        7 * self.pages - 1
    }
}
