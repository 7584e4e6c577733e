//! A real Redis on loopback, for the tests and benchmarks. `CRAWLER_TEST_REDIS_SERVER` names another program.
#![allow(dead_code, reason = "each of its three users needs a part")]

use std::io::{Read, Write};
use std::ops::Range;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use redis::FromRedisValue;

pub struct Redis {
    pub port: u16,
    flags: Vec<String>,
    folder: tempfile::TempDir,
    process: Option<Child>,
}

/// A port that no other test of this process is given, so that it stays free until its server starts, and while that
/// is down. It is below those that the system hands out.
pub fn free_port() -> u16 {
    const PORTS: Range<u16> = 15_000..30_000;
    static NEXT: LazyLock<AtomicUsize> = LazyLock::new(|| AtomicUsize::new(fastrand::usize(..PORTS.len())));
    let in_turn = || PORTS.start + (NEXT.fetch_add(1, Ordering::Relaxed) % PORTS.len()) as u16;
    std::iter::repeat_with(in_turn).find(|&port| can_bind(port)).unwrap()
}

/// The socket does not listen: a process that another test is just starting has a copy of it for a moment, and a
/// listening copy would keep the port from its server.
fn can_bind(port: u16) -> bool {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind(([127, 0, 0, 1], port).into()).is_ok()
}

fn wait_until(mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < Duration::from_secs(60), "waited for Redis in vain");
        std::thread::sleep(Duration::from_millis(10));
    }
}

impl Redis {
    pub fn new(flags: &str) -> Self {
        let flags = flags.split_whitespace().map(String::from).collect();
        let mut redis = Self { port: free_port(), flags, folder: tempfile::tempdir().unwrap(), process: None };
        redis.start();
        redis
    }

    /// Primaries that share the slots evenly.
    pub fn cluster(nodes: usize) -> Vec<Self> {
        let buses: Vec<_> = (0..nodes).map(|_| free_port()).collect();
        let all: Vec<_> =
            buses.iter().map(|bus| Self::new(&format!("--cluster-enabled yes --cluster-port {bus}"))).collect();
        for (index, node) in all.iter().enumerate() {
            node.run::<()>(&format!(
                "CLUSTER ADDSLOTSRANGE {} {}",
                16384 * index / nodes,
                16384 * (index + 1) / nodes - 1
            ));
            node.run::<()>(&format!("CLUSTER MEET 127.0.0.1 {} {}", all[0].port, buses[0]));
        }
        wait_until(|| all.iter().all(|node| node.run::<String>("CLUSTER INFO").contains("cluster_state:ok")));
        all
    }

    pub fn start(&mut self) {
        let mut command = Command::new(std::env::var("CRAWLER_TEST_REDIS_SERVER").unwrap_or("redis-server".into()));
        command.args(["--bind", "127.0.0.1", "--port", &self.port.to_string(), "--save", "", "--logfile", "log"]);
        self.process =
            Some(command.args(&self.flags).current_dir(self.folder.path()).stdin(Stdio::null()).spawn().unwrap());
        let log = self.folder.path().join("log");
        wait_until(|| {
            let said = std::fs::read_to_string(&log).unwrap_or_default();
            assert!(self.process.as_mut().unwrap().try_wait().unwrap().is_none(), "{said}");
            said.to_lowercase().contains("ready to accept")
        });
        std::fs::remove_file(log).unwrap();
    }

    /// Sends it the commands in `file`, which has them in Redis's own protocol.
    pub fn load(&self, file: &str) {
        let mut server = std::net::TcpStream::connect(("127.0.0.1", self.port)).unwrap();
        server.write_all(&[&std::fs::read(file).unwrap()[..], b"QUIT\r\n"].concat()).unwrap();
        server.read_to_end(&mut Vec::new()).unwrap();
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            _ = process.kill();
            _ = process.wait();
        }
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub fn connect(&self) -> redis::Connection {
        redis::Client::open(self.url()).unwrap().get_connection().unwrap()
    }

    #[track_caller]
    pub fn run<T: FromRedisValue>(&self, line: &str) -> T {
        redis::Cmd::new().arg(line.split(' ').collect::<Vec<_>>()).query(&mut self.connect()).unwrap()
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        self.kill();
    }
}
