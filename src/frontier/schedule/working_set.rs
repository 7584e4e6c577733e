//! Working through a set of hosts at a time, when there are more hosts than can keep a connection.
//!
//! Visiting them all in turn would cost a connection and a handshake for every page. So a further host begins only when
//! that holds up none of the *working* hosts, and a host that has had its *stint* of requests goes to the back.

use std::time::Duration;

use super::Schedule;
use super::host::Line;
use crate::frontier::entry::QueueId;
use crate::frontier::time::Time;

/// How many requests a host gets before it makes way for those that wait.
const STINT: u8 = 50;
/// How long a working host may wait for a slot. Many servers close a connection that is idle for five seconds.
const MAX_WAIT: Duration = Duration::from_secs(2);

impl Schedule {
    /// Says how many hosts can keep their connections. Without it, all hosts take turns.
    pub fn limit_working_set(&mut self, hosts: usize) {
        self.max_working = hosts;
    }

    fn is_crowded(&self) -> bool {
        self.counts.active > self.max_working
    }

    /// Whether the next slot must go to a working host, and not to a further one.
    pub(super) fn is_working_set_full(&mut self, now: Time) -> bool {
        if !self.is_crowded() {
            return false;
        }
        let first = [Line::Started, Line::Quick].into_iter().filter_map(|line| self.first_if_open(line)).min();
        match first {
            Some((due, _)) if due <= now => self.counts.working >= self.max_working || due + MAX_WAIT <= now,
            _ => false,
        }
    }

    /// Counts a request that starts towards the host's stint.
    pub(super) fn count_in_stint(&mut self, queue: QueueId) {
        let is_crowded = self.is_crowded();
        self.update(queue, |host| {
            host.has_started = true;
            host.requests_in_stint = host.requests_in_stint.saturating_add(1);
            if is_crowded && host.requests_in_stint >= STINT {
                host.requests_in_stint = 0;
            }
        });
    }

    /// Whether the host is in its stint, and has a request in flight or to come.
    pub fn is_working(&self, queue: QueueId) -> bool {
        self.hosts[queue].is_working()
    }
}
