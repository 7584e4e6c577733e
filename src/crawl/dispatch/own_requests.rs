//! The requests that the dispatcher makes of its own accord, while they wait for their hosts' turns.

use std::collections::BTreeMap;

use super::TaskKind;
use crate::frontier::QueueId;

/// A host is sent these before any of its pages.
#[derive(Default)]
pub(super) struct OwnRequests {
    /// By the host that is to be asked, oldest first.
    waiting: BTreeMap<(QueueId, u64), TaskKind>,
    added: u64,
}

impl OwnRequests {
    pub fn add(&mut self, host: QueueId, request: TaskKind) {
        self.added += 1;
        self.waiting.insert((host, self.added), request);
    }

    pub fn has_any(&self, host: QueueId) -> bool {
        self.oldest(host).is_some()
    }

    pub fn take_oldest(&mut self, host: QueueId) -> Option<TaskKind> {
        self.waiting.remove(&self.oldest(host)?)
    }

    fn oldest(&self, host: QueueId) -> Option<(QueueId, u64)> {
        self.waiting.range((host, 0)..(host + 1, 0)).next().map(|(&key, _)| key)
    }
}
