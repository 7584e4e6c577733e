//! The pace of each IP address, which all hosts on it share.
//!
//! A host that is due while its address is not waits at the address, first in, first out. Each time the address is free,
//! one host is released into its line again. In a job an address is also *claimed* from Redis before each request.

use std::collections::{BTreeSet, VecDeque};
use std::net::IpAddr;
use std::time::Duration;

use indexmap::IndexMap;

use crate::frontier::entry::QueueId;
use crate::frontier::time::Time;

/// A claim that has not been used within this time is void, since the other workers count from when it was made.
const CLAIM_LIFETIME: Duration = Duration::from_millis(10);

pub(super) type AddressId = u32;

#[derive(Default)]
struct Address {
    allowed_at: Time,
    claimed_until: Time,
    waiting: VecDeque<QueueId>,
    /// When the next waiting host is released. `None` while none waits, or a claim has not been answered.
    next_release: Option<Time>,
}

pub(super) struct Addresses {
    addresses: IndexMap<IpAddr, Address, foldhash::fast::RandomState>,
    releases: BTreeSet<(Time, AddressId)>,
    needs_claims: bool,
    /// Each with the time for which it is claimed.
    unanswered_claims: Vec<(IpAddr, Duration)>,
}

impl Addresses {
    pub fn new(needs_claims: bool) -> Self {
        Self { addresses: IndexMap::default(), releases: BTreeSet::new(), needs_claims, unanswered_claims: Vec::new() }
    }

    pub fn id(&mut self, address: IpAddr) -> AddressId {
        let entry = self.addresses.entry(address);
        let id = entry.index() as AddressId;
        entry.or_default();
        id
    }

    fn plan_release(&mut self, id: AddressId, time: Option<Time>) {
        let address = &mut self.addresses[id as usize];
        if let Some(planned) = address.next_release {
            self.releases.remove(&(planned, id));
        }
        address.next_release = time.filter(|_| !address.waiting.is_empty());
        self.releases.extend(address.next_release.map(|time| (time, id)));
    }

    /// Whether `queue` may send a request now, `delay` before the next. If not, it waits at the address.
    pub fn admit(&mut self, id: AddressId, queue: QueueId, has_waited: bool, delay: Duration, now: Time) -> bool {
        let (&ip, address) = self.addresses.get_index_mut(id as usize).expect("no address is removed");
        let has_turn = address.allowed_at <= now && (has_waited || address.waiting.is_empty());
        if has_turn && (!self.needs_claims || now < address.claimed_until) {
            return true;
        }
        let is_first = address.waiting.is_empty();
        if has_waited {
            address.waiting.push_front(queue);
        } else {
            address.waiting.push_back(queue);
        }
        let allowed_at = address.allowed_at;
        if has_turn {
            // Until the answer, it is allowed to no other host either.
            address.allowed_at = Time::NEVER;
            self.unanswered_claims.push((ip, delay));
            self.plan_release(id, None);
        } else if is_first || has_waited {
            self.plan_release(id, Some(allowed_at).filter(|&time| time != Time::NEVER));
        }
        false
    }

    /// A request has started, and the next may start `delay` later.
    pub fn note_start(&mut self, id: AddressId, delay: Duration, now: Time) {
        let address = &mut self.addresses[id as usize];
        address.allowed_at = now + delay;
        address.claimed_until = Time::ZERO;
        self.plan_release(id, Some(now + delay));
    }

    pub fn next_release(&self) -> Option<Time> {
        self.releases.first().map(|(time, _)| *time)
    }

    /// Takes a host that may go into its line again. Should it send nothing, the next follows after its `delay_of`.
    pub fn release(&mut self, now: Time, delay_of: impl Fn(QueueId) -> Duration) -> Option<QueueId> {
        let &(_, id) = self.releases.first().filter(|(time, _)| *time <= now)?;
        let queue =
            self.addresses[id as usize].waiting.pop_front().expect("a release is planned only for a waiting host");
        self.plan_release(id, Some(now + delay_of(queue)));
        Some(queue)
    }

    pub fn leave(&mut self, id: AddressId, queue: QueueId) {
        let address = &mut self.addresses[id as usize];
        address.waiting.retain(|&waiting| waiting != queue);
        let planned = address.next_release;
        self.plan_release(id, planned);
    }

    pub fn unanswered_claims(&self) -> usize {
        self.unanswered_claims.len()
    }

    pub fn take_claims(&mut self) -> Vec<(IpAddr, Duration)> {
        std::mem::take(&mut self.unanswered_claims)
    }

    /// The claim was granted if `wait` is zero, and the host that may use it is returned. Otherwise another worker has
    /// the address for that long.
    pub fn answer_claim(&mut self, ip: IpAddr, wait: Duration, now: Time) -> Option<QueueId> {
        let id = self.id(ip);
        let address = &mut self.addresses[id as usize];
        address.allowed_at = now + wait;
        if !wait.is_zero() {
            self.plan_release(id, Some(now + wait));
            return None;
        }
        address.claimed_until = now + CLAIM_LIFETIME;
        let first = address.waiting.pop_front();
        self.plan_release(id, Some(now + CLAIM_LIFETIME));
        first
    }
}
