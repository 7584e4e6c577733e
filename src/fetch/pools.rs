//! The connections that stay open between requests.
//!
//! reqwest bounds idle connections for each host but not over all hosts, and closes them only with their client. So a
//! host that keeps connections has a client of its own, and any other host's connection is closed after its response.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use indexmap::IndexSet;

use super::sockets::IDLE_TIMEOUT;

const SWEEP_EVERY: Duration = Duration::from_secs(1);

/// A pool `P` of connections for each of as many hosts as the budget allows.
pub(super) struct Pools<P> {
    hosts: HashMap<String, HostPool<P>>,
    /// The hosts that expect no further request. Their pools make way for those of other hosts.
    resting: IndexSet<String, foldhash::fast::RandomState>,
    /// The sum of the connections of `hosts`.
    connections: u64,
    max_connections: u64,
    next_sweep: Instant,
}

struct HostPool<P> {
    pool: P,
    /// The most connections that the host can leave idle.
    connections: u64,
    /// When its last connection will have timed out.
    unused_at: Instant,
}

impl<P> Pools<P> {
    pub fn new(max_connections: u32) -> Self {
        Self {
            hosts: HashMap::default(),
            resting: IndexSet::default(),
            connections: 0,
            max_connections: max_connections.into(),
            next_sweep: Instant::now(),
        }
    }

    /// The pool for a request to `host` that ends by `deadline`, or `None` if there is no room for one.
    ///
    /// A new pool comes from `make`, and holds at most `connections`.
    pub fn get(
        &mut self,
        host: &str,
        connections: u32,
        deadline: Instant,
        make: impl FnOnce() -> Option<P>,
    ) -> Option<&P> {
        self.resting.swap_remove(host);
        let unused_at = deadline + IDLE_TIMEOUT;
        if !self.hosts.contains_key(host) {
            let connections = u64::from(connections);
            if !self.make_room(connections) {
                return None;
            }
            self.hosts.insert(host.to_owned(), HostPool { pool: make()?, connections, unused_at });
            self.connections += connections;
        }
        let kept = self.hosts.get_mut(host)?;
        kept.unused_at = unused_at;
        Some(&kept.pool)
    }

    /// No further request to `host` is expected.
    pub fn rest(&mut self, host: &str) {
        if self.hosts.contains_key(host) {
            self.resting.insert(host.to_owned());
        }
    }

    pub fn close(&mut self, host: &str) {
        self.resting.swap_remove(host);
        if let Some(closed) = self.hosts.remove(host) {
            self.connections -= closed.connections;
        }
    }

    /// Closes pools until a further one of `connections` fits. False if it does not.
    fn make_room(&mut self, connections: u64) -> bool {
        self.close_unused();
        while self.connections + connections > self.max_connections
            && let Some(host) = self.resting.swap_remove_index(0)
        {
            self.close(&host);
        }
        // One host always has a pool, however small the budget is.
        self.hosts.is_empty() || self.connections + connections <= self.max_connections
    }

    fn close_unused(&mut self) {
        let now = Instant::now();
        if now < self.next_sweep {
            return;
        }
        self.next_sweep = now + SWEEP_EVERY;
        let unused = self.hosts.iter().filter(|(_, kept)| kept.unused_at <= now);
        for host in unused.map(|(host, _)| host.clone()).collect::<Vec<_>>() {
            self.close(&host);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn has_pool(pools: &mut Pools<()>, host: &str, connections: u32) -> bool {
        pools.get(host, connections, Instant::now(), || Some(())).is_some()
    }

    #[test]
    fn a_host_takes_as_much_of_the_budget_as_it_may_have_connections() {
        let mut pools = Pools::new(10);
        assert!(has_pool(&mut pools, "wide.test", 8));
        assert!(!has_pool(&mut pools, "other-wide.test", 8));
        assert!(has_pool(&mut pools, "a.test", 2));
        assert!(!has_pool(&mut pools, "b.test", 2));
        assert!(has_pool(&mut pools, "wide.test", 8));
    }

    #[test]
    fn a_resting_host_makes_way_unless_it_is_asked_again_first() {
        let mut pools = Pools::new(2);
        assert!(has_pool(&mut pools, "a.test", 2));
        pools.rest("a.test");
        assert!(has_pool(&mut pools, "a.test", 2));
        assert!(!has_pool(&mut pools, "b.test", 2));
        pools.rest("a.test");
        assert!(has_pool(&mut pools, "b.test", 2));
        assert!(!has_pool(&mut pools, "a.test", 2));
    }
}
