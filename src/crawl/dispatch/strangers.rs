//! In a check, another site that wants a long wait is asked no more. Its links are then notices.

use std::time::Duration;

use super::Dispatcher;
use crate::frontier::QueueId;
use crate::normalize::Parts;

impl Dispatcher {
    /// Gives `host` up if it is another site's, and `wait` is longer than `--patience`. Tells whether it has.
    pub(super) fn gives_up_rather_than_wait(&mut self, host: QueueId, wait: Duration) -> bool {
        let is_too_long = wait > self.settings.patience && self.policy.is_stranger(Parts::of(&self.origin(host, true)));
        if is_too_long {
            self.given_up_strangers.insert(host);
        }
        is_too_long
    }
}
