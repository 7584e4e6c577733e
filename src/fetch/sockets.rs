//! Sharing out the open-file limit between requests in flight and idle connections.

use std::time::Duration;

use rustix::process::{Resource, getrlimit};

/// How long an idle connection is kept.
pub(super) const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
/// The most idle connections, over all hosts. Each keeps its buffers, so this bounds memory too.
const MAX_IDLE: u64 = 8192;
/// The open files that are reserved for the state folder, the runtime and the standard streams.
const OTHER_FILES: u64 = 40;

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

    /// How many hosts can keep their connections, if each has `per_host` of them.
    pub fn kept_hosts(&self, per_host: u32) -> usize {
        (self.idle / per_host).max(1) as usize
    }
}
