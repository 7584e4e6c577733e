//! What a worker knows of the job's partitions.

use super::wire::Census;
use crate::frontier::time::Time;
use crate::stats::Counts;

#[derive(Clone, Default)]
pub(super) struct Partition {
    /// The number of this worker's last turn with it.
    pub turn: u64,
    pub census: Census,
    /// When its calendar has its first URL.
    pub next_in_calendar: Option<Time>,
    /// What Redis has not been told yet.
    pub counts: Counts,
    /// It may have a host or a due URL that its census does not show.
    pub is_stale: bool,
}

#[derive(Default)]
pub(super) struct Partitions {
    pub each: Vec<Partition>,
    /// Whether the next commit has something to tell, or to read.
    pub has_news: bool,
    pub next_poll: Time,
    /// The server's time at the last answer.
    pub server_time: u64,
    /// The sum of all wakings at the last poll, if that found no active host.
    quiet_at: Option<u64>,
    pub is_drained: bool,
}

impl Partitions {
    pub fn new(count: usize) -> Self {
        Self { each: vec![Partition::default(); count], ..Self::default() }
    }

    fn censuses(&self) -> impl Iterator<Item = &Census> {
        self.each.iter().map(|partition| &partition.census)
    }

    pub fn workers(&self) -> usize {
        self.censuses().map(|census| census.workers).fold(1, usize::max)
    }

    pub fn active_hosts(&self) -> usize {
        self.censuses().map(|census| census.active).sum()
    }

    pub fn has_due_hosts(&self) -> bool {
        self.censuses().any(|census| census.due > 0)
    }

    pub fn next_in_calendar(&self) -> Option<Time> {
        self.each.iter().filter_map(|partition| partition.next_in_calendar).min()
    }

    /// The job has gained URLs.
    pub fn note_work(&mut self) {
        self.has_news = true;
        self.is_drained = false;
        self.quiet_at = None;
    }

    /// Partitions answer one after another, and work can move behind the question. So the job is drained only when
    /// two polls in a row find no active host, and none has become ready between them.
    pub fn note_poll(&mut self, was_heard: bool) {
        let is_quiet = was_heard && self.active_hosts() == 0;
        let quiet_at = is_quiet.then(|| self.censuses().map(|census| census.wakings).sum());
        self.is_drained = is_quiet && self.quiet_at == quiet_at;
        if is_quiet && !self.is_drained {
            self.next_poll = Time::ZERO;
        }
        self.quiet_at = quiet_at;
    }
}
