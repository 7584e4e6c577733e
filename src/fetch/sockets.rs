//! Sharing out the open-file limit between requests in flight and idle connections.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use rustix::process::{Resource, getrlimit};

/// How long an idle connection is kept. The pool may take as long again to notice.
pub(super) const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
/// The most idle connections, over all hosts. Each keeps its buffers, so this bounds memory too.
const MAX_IDLE: u64 = 8192;
/// The open files that are reserved for the state folder, the runtime and the standard streams.
const OTHER_FILES: u64 = 40;
const SWEEP_EVERY: Duration = Duration::from_secs(1);

/// How many sockets a run may use, and for what.
pub(crate) struct SocketBudget {
    pub open_file_limit: u64,
    /// The most requests in flight.
    pub in_flight: u32,
    /// The most connections that are kept open between requests.
    pub(super) idle: u32,
}

impl SocketBudget {
    pub fn new(concurrency: u32) -> Self {
        let open_file_limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        // A quarter is for sockets that are closing, look-ups, and second tries over IPv4.
        let sockets = open_file_limit.saturating_sub(OTHER_FILES) / 4 * 3;
        // At least an eighth of the rest is for idle connections.
        let in_flight = u64::from(concurrency).min(sockets / 8 * 7).max(1);
        let idle = sockets.saturating_sub(in_flight).min(MAX_IDLE);
        Self { open_file_limit, in_flight: in_flight as u32, idle: idle as u32 }
    }
}

/// The hosts whose connections are kept open. reqwest bounds idle connections for each host but
/// not over all hosts, so any other host's connection is closed after its response.
pub(super) struct KeptHosts {
    hosts: HashMap<String, KeptHost>,
    /// The sum of the connections of `hosts`.
    connections: u64,
    max_connections: u64,
    next_sweep: Instant,
}

struct KeptHost {
    /// The most connections that the host can leave idle.
    connections: u64,
    /// When its last connection will have been closed.
    closed_at: Instant,
}

impl KeptHosts {
    pub fn new(budget: &SocketBudget) -> Self {
        Self {
            hosts: HashMap::default(),
            connections: 0,
            max_connections: budget.idle.into(),
            next_sweep: Instant::now(),
        }
    }

    /// Whether to keep the connection of a request to `host`. The request may take up to `timeout`, and the host may
    /// have `connections` at once.
    pub fn keeps(&mut self, host: &str, connections: u32, timeout: Duration) -> bool {
        let now = Instant::now();
        let closed_at = now + timeout + 2 * IDLE_TIMEOUT;
        if let Some(kept) = self.hosts.get_mut(host) {
            kept.closed_at = closed_at;
            return true;
        }
        if now >= self.next_sweep {
            self.forget_closed(now);
        }
        let connections = u64::from(connections);
        // One host is always kept, however small the budget is.
        if !self.hosts.is_empty() && self.connections + connections > self.max_connections {
            return false;
        }
        self.hosts.insert(host.to_owned(), KeptHost { connections, closed_at });
        self.connections += connections;
        true
    }

    fn forget_closed(&mut self, now: Instant) {
        self.hosts.retain(|_, host| host.closed_at > now);
        self.connections = self.hosts.values().map(|host| host.connections).sum();
        self.next_sweep = now + SWEEP_EVERY;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_takes_as_much_of_the_budget_as_it_may_have_connections() {
        let mut kept = KeptHosts::new(&SocketBudget { open_file_limit: 100, in_flight: 10, idle: 10 });
        let mut keeps = |host, connections| kept.keeps(host, connections, Duration::from_secs(1));
        assert!(keeps("wide.test", 8));
        assert!(!keeps("other-wide.test", 8));
        assert!(keeps("a.test", 2));
        assert!(!keeps("b.test", 2));
        assert!(keeps("wide.test", 8));
    }
}
