//! Many hosts, each a port on loopback, that keep one log.
//!
//! Page `n` of a host links to its pages `4n + 1` to `4n + 4`, and to page `n + 1` of the next host.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{self, Runtime};
use tokio::sync::watch;

#[derive(Clone, Default)]
pub struct Log {
    /// Requests by host and page, without probes.
    pub pages: HashMap<(usize, usize), usize>,
    /// The shortest time between two requests to one host, robots.txt included.
    pub shortest_gap: Option<Duration>,
    last: HashMap<usize, Instant>,
}

struct Shared {
    ports: Vec<u16>,
    pages_per_host: usize,
    log: Mutex<Log>,
    is_open: watch::Sender<bool>,
    unanswered: AtomicUsize,
}

pub struct Web {
    shared: Arc<Shared>,
    _runtime: Runtime,
}

impl Shared {
    fn url(&self, host: usize, page: usize) -> String {
        format!("http://127.0.0.1:{}/{page}", self.ports[host % self.ports.len()])
    }

    async fn serve(self: Arc<Self>, host: usize, mut stream: TcpStream) -> std::io::Result<()> {
        let mut request = [0; 1024];
        loop {
            let length = stream.read(&mut request).await?;
            let head = str::from_utf8(&request[..length]).unwrap();
            let Some(path) = head.split(' ').nth(1) else { return Ok(()) };
            let (page, now) = (path[1..].parse::<usize>().ok(), Instant::now());
            {
                let mut log = self.log.lock().unwrap();
                let gap = log.last.insert(host, now).map(|before| now - before);
                log.shortest_gap = log.shortest_gap.into_iter().chain(gap).min();
                if let Some(page) = page.filter(|_| !head.contains("no-cache")) {
                    *log.pages.entry((host, page)).or_default() += 1;
                }
            }
            self.unanswered.fetch_add(1, Ordering::SeqCst);
            _ = self.is_open.subscribe().wait_for(|is_open| *is_open).await;
            self.unanswered.fetch_sub(1, Ordering::SeqCst);
            let links = page
                .into_iter()
                .flat_map(|n| (1..=4).map(move |child| (host, 4 * n + child)).chain([(host + 1, n + 1)]));
            let links = links.filter(|&(_, page)| page < self.pages_per_host);
            let body: String = links.map(|(host, page)| format!("<a href={}>x</a>", self.url(host, page))).collect();
            let head = format!("HTTP/1.1 200 OK\r\nContent-Type: text/html\r\nContent-Length: {}\r\n\r\n", body.len());
            stream.write_all((head + &body).as_bytes()).await?;
        }
    }
}

impl Web {
    pub fn new(hosts: usize, pages_per_host: usize) -> Self {
        let limit = getrlimit(Resource::Nofile);
        _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
        let runtime = runtime::Builder::new_multi_thread().worker_threads(1).enable_io().build().unwrap();
        let listeners: Vec<_> =
            (0..hosts).map(|_| runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap()).collect();
        let ports = listeners.iter().map(|listener| listener.local_addr().unwrap().port()).collect();
        let (log, unanswered) = Default::default();
        let shared = Arc::new(Shared { ports, pages_per_host, log, is_open: watch::Sender::new(true), unanswered });
        for (host, listener) in listeners.into_iter().enumerate() {
            let shared = shared.clone();
            runtime.spawn(async move {
                loop {
                    tokio::spawn(shared.clone().serve(host, listener.accept().await.unwrap().0));
                }
            });
        }
        Self { shared, _runtime: runtime }
    }

    pub fn seeds(&self) -> String {
        (0..self.shared.ports.len()).map(|host| self.shared.url(host, 0) + "\n").collect()
    }

    pub fn urls(&self) -> Vec<String> {
        let pages = |host| (0..self.shared.pages_per_host).map(move |page| self.shared.url(host, page));
        (0..self.shared.ports.len()).flat_map(pages).collect()
    }

    /// On all of its pages.
    pub fn links(&self) -> usize {
        self.shared.ports.len() * 2 * (self.shared.pages_per_host - 1)
    }

    pub fn log(&self) -> Log {
        self.shared.log.lock().unwrap().clone()
    }

    pub fn pages_asked(&self) -> usize {
        self.shared.log.lock().unwrap().pages.len()
    }

    /// Runs `act` when so many `requests` wait for their answers.
    pub fn holding(&self, requests: usize, act: impl FnOnce()) {
        self.shared.is_open.send_replace(false);
        super::wait_until(|| self.shared.unanswered.load(Ordering::SeqCst) >= requests);
        act();
        self.shared.is_open.send_replace(true);
    }
}
