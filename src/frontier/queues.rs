//! What a run has in memory of its queues, whichever store holds their bands. Queues are numbered from 0.

use indexmap::IndexMap;

use super::entry::QueueId;
use super::facts::QueueFacts;
use super::front::Front;
use super::schedule::Pace;

#[derive(Default)]
pub(super) struct Queues {
    by_name: IndexMap<Box<str>, Queue, foldhash::fast::RandomState>,
    pub front: Front,
    /// Those that may have gained or lost their URLs, until the caller has been told.
    changed: Vec<QueueId>,
    /// Those that this run has taken over from an earlier run or from another worker, until the schedule has been told.
    pub taken_over: Vec<(QueueId, Pace)>,
}

#[derive(Default)]
struct Queue {
    facts: QueueFacts,
    has_changed: bool,
}

impl Queues {
    pub fn count(&self) -> usize {
        self.by_name.len()
    }

    pub fn find(&self, name: &str) -> Option<QueueId> {
        self.by_name.get_index_of(name)
    }

    /// Only a store calls it, since that has more to keep of a new queue.
    pub fn find_or_add(&mut self, name: &str) -> QueueId {
        self.find(name).unwrap_or_else(|| self.by_name.insert_full(name.into(), Queue::default()).0)
    }

    pub fn name(&self, queue: QueueId) -> &str {
        self.by_name.get_index(queue).map_or("", |(name, _)| name)
    }

    pub fn facts(&self, queue: QueueId) -> &QueueFacts {
        &self.by_name[queue].facts
    }

    pub fn facts_mut(&mut self, queue: QueueId) -> &mut QueueFacts {
        &mut self.by_name[queue].facts
    }

    pub fn note_change(&mut self, queue: QueueId) {
        if !std::mem::replace(&mut self.by_name[queue].has_changed, true) {
            self.changed.push(queue);
        }
    }

    pub fn take_changed(&mut self) -> Vec<QueueId> {
        for &queue in &self.changed {
            self.by_name[queue].has_changed = false;
        }
        std::mem::take(&mut self.changed)
    }
}
