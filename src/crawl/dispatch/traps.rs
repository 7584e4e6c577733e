//! Testing whether a suspected folder answers every path, by asking it once for a path that is made up.

use std::time::Duration;

use foldhash::HashMap;

use super::origins::Verdict;
use super::{Dispatcher, TaskKind, TrapAnswer, TrapProbe};
use crate::frontier::schedule::FlightId;
use crate::frontier::{QueueId, Time};
use crate::normalize::Parts;
use crate::policy::catch_all::folder_of;

const MADE_UP_FOLDER: &str = "no-such-folder-7f3a";
/// The most time that matching the made-up path against robots.txt may take.
const MAX_MATCHING: Duration = Duration::from_millis(5);

/// The folders that have been tested in this run, and whether each has turned out to answer every path.
#[derive(Default)]
pub(super) struct Traps(HashMap<QueueId, HashMap<Box<str>, bool>>);

impl Traps {
    /// Whether `url` lies in a folder that answers every path.
    pub fn holds(&self, host: QueueId, url: &str) -> bool {
        let Some(folders) = self.0.get(&host) else { return false };
        url.match_indices('/').any(|(at, _)| folders.get(&url[..=at]) == Some(&true))
    }
}

/// The folder of `url`, moved into a made-up one. Its last name stays, since a server may go by that.
fn made_up_beside(url: Parts) -> String {
    let folder = folder_of(url.path());
    let parent = folder_of(folder.strip_suffix('/').unwrap_or(folder));
    url.sibling(&format!("{parent}{MADE_UP_FOLDER}/{}", &folder[parent.len()..]))
}

impl Dispatcher {
    /// The page at `url` suggests that the folder `root` answers every path.
    pub(super) fn test_for_trap(&mut self, host: QueueId, url: Parts, root: &str, now: Time) {
        let (root, made_up) = (url.sibling(root), made_up_beside(url));
        let folders = self.traps.0.entry(host).or_default();
        if folders.contains_key(root.as_str()) {
            return;
        }
        folders.insert(root.as_str().into(), false);
        let mut time_left = MAX_MATCHING;
        let verdict = self.origins.verdict(host, Parts::of(&made_up), &mut time_left, now);
        if self.settings.ignore_robots || matches!(verdict, Verdict::Allowed) {
            self.own_requests.add(host, TaskKind::TrapProbe(TrapProbe { url: made_up, folder: root }));
        }
    }

    /// Ends the assignment of a [`TaskKind::TrapProbe`].
    pub fn trap_probed(&mut self, lease: FlightId, probe: TrapProbe, answer: TrapAnswer, now: Time) {
        let host = self.core.end_flight(lease, now);
        let folders = self.traps.0.entry(host).or_default();
        match answer {
            TrapAnswer::Trap => _ = folders.insert(probe.folder.into(), true),
            TrapAnswer::NoTrap => {}
            // The next suspected page brings another probe.
            TrapAnswer::TryAgain => _ = folders.remove(probe.folder.as_str()),
        }
        self.line_up(host);
    }
}
