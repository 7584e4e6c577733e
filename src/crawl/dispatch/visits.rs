//! Which hosts have failed most of a run's visits to their known pages. Such a refresh says nothing of them.

use foldhash::HashMap;

use crate::frontier::QueueId;
use crate::refresh::FAILED_REFRESH;

#[derive(Clone, Copy, Default)]
struct Tally {
    visits: u32,
    failed: u32,
}

#[derive(Default)]
pub(super) struct Visits {
    /// By host.
    tallies: Vec<Tally>,
    /// The last page of each host that has failed, and how.
    failures: HashMap<QueueId, (String, String)>,
}

impl Visits {
    /// A page that has a good record has been visited again. `failure` is its URL and what went wrong.
    pub fn count(&mut self, host: QueueId, failure: Option<(String, String)>) {
        if host >= self.tallies.len() {
            self.tallies.resize(host + 1, Tally::default());
        }
        let tally = &mut self.tallies[host];
        tally.visits = tally.visits.saturating_add(1);
        if let Some(failure) = failure {
            tally.failed = tally.failed.saturating_add(1);
            self.failures.insert(host, failure);
        }
    }

    pub fn hosts(&self) -> impl Iterator<Item = QueueId> {
        (0..self.tallies.len()).filter(|&host| self.tallies[host].visits > 0)
    }

    /// If most visits to `host` have failed: the URL of the last of those, and the whole in words.
    pub fn problem(&self, host: QueueId) -> Option<(&str, String)> {
        let Tally { visits, failed } = *self.tallies.get(host)?;
        let (url, problem) = self.failures.get(&host).filter(|_| failed > visits / 2)?;
        Some((url, format!("{FAILED_REFRESH} for {failed} of {visits} pages, such as {url}: {problem}")))
    }
}
