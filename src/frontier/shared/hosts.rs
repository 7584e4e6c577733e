//! The hosts that a worker has met, and its copy of the first URLs of those that it holds.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use foldhash::{HashMap, HashSet};
use indexmap::{IndexMap, IndexSet};

use super::entry::Queued;
use super::wire::{Change, HostPart};
use crate::frontier::store::{Pace, Standing};
use crate::frontier::{HostFacts, HostId, Next, Time};

type Hasher = foldhash::fast::RandomState;

#[derive(Default)]
pub(super) struct Line {
    pub facts: HostFacts,
    pub standing: Standing,
    pub hold: Option<Box<Hold>>,
}

/// Every URL in it is also in Redis, until it is acknowledged.
#[derive(Default)]
pub(super) struct Hold {
    pub queued: VecDeque<Queued>,
    loose: BTreeMap<(Time, u64), Queued>,
    pub out: HashMap<u64, Queued>,
    /// The id of the first queued entry that has not been read.
    pub next: u64,
    /// Whether Redis is known to have more queued entries, or more loose ones.
    pub has_more: bool,
    pub has_more_loose: bool,
    /// It starts no more pages, and is given up when its requests have ended.
    pub is_leaving: bool,
    pub taken: u32,
}

impl Hold {
    pub fn has_waiting(&self) -> bool {
        !self.is_leaving && (!self.queued.is_empty() || !self.loose.is_empty())
    }

    pub fn is_spent(&self) -> bool {
        self.queued.is_empty() && self.loose.is_empty() && !self.has_more && !self.has_more_loose
    }

    /// Loose URLs that are due go first.
    pub fn take(&mut self, now: Time) -> Next {
        let due = self.loose.first_entry().filter(|first| first.key().0 <= now).map(|first| first.remove());
        let Some(queued) = due.or_else(|| self.queued.pop_front()) else {
            return self.loose.first_key_value().map_or(Next::Nothing, |(&(due, _), _)| Next::At(due));
        };
        let entry = queued.entry.clone();
        self.taken = self.taken.saturating_add(1);
        self.out.insert(entry.ticket.id, queued);
        Next::Entry(entry)
    }

    pub fn loosen(&mut self, queued: Queued) {
        self.loose.insert((queued.entry.ticket.not_before, queued.entry.ticket.id), queued);
    }

    /// `None` if an entry is damaged.
    fn read(&mut self, part: &HostPart, here: impl Fn(u64) -> Time) -> Option<()> {
        for (id, text) in (part.first..).zip(&part.queued) {
            self.queued.push_back(Queued::decode(&part.name, id, text)?);
        }
        self.next = part.first + part.queued.len() as u64;
        (self.has_more, self.has_more_loose) = (self.next < part.record.pushed, false);
        let mut known = None::<HashSet<u64>>;
        for loose in part.loose() {
            let (id, due, text) = loose?;
            let all = || self.queued.iter().chain(self.loose.values()).chain(self.out.values());
            if !known.get_or_insert_with(|| all().map(|queued| queued.entry.ticket.id).collect()).contains(&id) {
                let mut queued = Queued::decode(&part.name, id, text)?;
                queued.entry.ticket.not_before = here(due);
                self.loosen(queued);
            }
        }
        Some(())
    }
}

#[derive(Default)]
pub(super) struct Hosts {
    pub lines: IndexMap<Box<str>, Line, Hasher>,
    /// Roughly in the order in which they were taken.
    pub held: IndexSet<HostId, Hasher>,
    /// Not held, and needed for a robots.txt or to pass on a pause.
    pub needed: BTreeSet<HostId>,
    /// What Redis has not been told yet, of hosts that are held.
    pub changes: BTreeMap<HostId, Change>,
    pub woken: Vec<HostId>,
    pub adopted: Vec<(HostId, Pace)>,
}

impl Hosts {
    pub fn id(&mut self, name: &str) -> HostId {
        self.lines.get_index_of(name).unwrap_or_else(|| self.lines.insert_full(name.into(), Line::default()).0)
    }

    pub fn name(&self, host: HostId) -> &str {
        self.lines.get_index(host).map_or("", |(name, _)| name)
    }

    pub fn hold(&mut self, host: HostId) -> Option<&mut Hold> {
        self.lines[host].hold.as_deref_mut()
    }

    /// The hold of `name`, if there is one. The host is then in the next turn.
    pub fn touch(&mut self, name: &str) -> Option<&mut Hold> {
        let (host, _, line) = self.lines.get_full_mut(name)?;
        line.hold.as_deref_mut().inspect(|_| _ = self.changes.entry(host).or_default())
    }

    /// Keeps the count of a host that is held or parked right until Redis tells it again.
    pub fn count_admitted(&mut self, name: &str) {
        let line = self.lines.get_mut(name).filter(|line| line.hold.is_some() || line.facts.pending > 0);
        line.into_iter().for_each(|line| line.facts.pending += 1);
    }

    pub fn adopt(&mut self, part: &HostPart, here: impl Fn(u64) -> Time) -> Option<()> {
        let host = self.id(&part.name);
        if !self.held.insert(host) {
            return Some(());
        }
        self.lines[host].hold = Some(Box::default());
        if self.needed.remove(&host) {
            self.changes.entry(host).or_default();
        }
        self.adopted.push((host, part.record.pace(&here)));
        self.woken.push(host);
        self.refill(part, here)
    }

    pub fn refill(&mut self, part: &HostPart, here: impl Fn(u64) -> Time) -> Option<()> {
        let (host, _, line) = self.lines.get_full_mut(&*part.name)?;
        line.facts = part.record.facts();
        let hold = line.hold.as_mut()?;
        hold.read(part, here)?;
        self.woken.extend(hold.has_waiting().then_some(host));
        if hold.is_spent() {
            self.changes.entry(host).or_default();
        }
        Some(())
    }

    /// Only a host that is parked keeps its count of pending URLs, since the others' will change elsewhere.
    pub fn let_go(&mut self, host: HostId, is_parked: bool) {
        let line = &mut self.lines[host];
        (line.hold, line.facts.pending) = (None, if is_parked { line.facts.pending } else { 0 });
        self.held.swap_remove(&host);
        self.changes.remove(&host);
        self.woken.push(host);
    }
}
