//! Sharing out the open-file limit between requests in flight and idle connections.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use rustix::process::{Resource, getrlimit};

/// How long an idle connection is kept. The pool may take as long again to notice.
pub(super) const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_IDLE: u64 = 1024;
/// For the state folder, the runtime and the standard streams.
const OTHER_FILES: u64 = 40;

pub(crate) struct SocketBudget {
    pub open_file_limit: u64,
    pub in_flight: u32,
    pub(super) idle: u32,
}

impl SocketBudget {
    pub fn new(concurrency: u32) -> Self {
        let open_file_limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        // A quarter is for sockets that are closing, look-ups, and second tries over IPv4.
        let sockets = open_file_limit.saturating_sub(OTHER_FILES) / 4 * 3;
        let in_flight = u64::from(concurrency).min(sockets / 8 * 7).max(1);
        Self {
            open_file_limit,
            in_flight: in_flight as u32,
            idle: sockets.saturating_sub(in_flight).min(MAX_IDLE) as u32,
        }
    }
}

/// The hosts whose connections are kept open. reqwest bounds idle connections for each host but
/// not over all hosts, so any other host's connection is closed after its response.
pub(super) struct KeptHosts {
    /// When each host's last connection will have been closed.
    until: HashMap<String, Instant>,
    room: usize,
    next_sweep: Instant,
}

impl KeptHosts {
    pub fn new(budget: &SocketBudget, per_host: u32) -> Self {
        Self { until: HashMap::default(), room: (budget.idle / per_host).max(1) as usize, next_sweep: Instant::now() }
    }

    /// Whether to keep the connection of a request to `host` that may take up to `timeout`.
    pub fn keeps(&mut self, host: &str, timeout: Duration) -> bool {
        let now = Instant::now();
        let until = now + timeout + 2 * IDLE_TIMEOUT;
        if let Some(kept) = self.until.get_mut(host) {
            *kept = until;
            return true;
        }
        if now >= self.next_sweep {
            self.until.retain(|_, until| *until > now);
            self.next_sweep = now + Duration::from_secs(1);
        }
        let has_room = self.until.len() < self.room;
        if has_room {
            self.until.insert(host.to_owned(), until);
        }
        has_room
    }
}
