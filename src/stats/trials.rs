//! How often each parameter has changed a page, and on which paths it is still untried.
//!
//! `--drop-params` holds for all hosts and paths, so a parameter is idle only if every path that has it has shown that.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::memory::Trial;
use crate::normalize::{Fingerprint, Parts, uniform};

/// A parameter with a longer name is not counted.
pub(super) const MAX_NAME_BYTES: usize = 100;
/// Further names are not counted, and so get no advice. Forgetting one could hide that it has made a difference.
const MAX_NAMES: usize = 2048;
/// A name with more paths than are kept, for itself or for all names together, gets no advice.
const MAX_PATHS_OF_NAME: usize = 4096;
const MAX_PATHS: usize = 16_384;
/// The pairs of further hosts count only in the sums.
const MAX_HOSTS_OF_NAME: usize = 1024;
/// A parameter is taken for idle only once this many pairs have agreed.
pub(super) const PAIRS_FOR_ADVICE: u64 = 10;

/// By the name in lower case. In a job it is stored as JSON.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Trials(BTreeMap<String, Tally>);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Tally {
    same: u64,
    different: u64,
    /// The same two for each host, by the checksum of its name. What an earlier release has stored lacks them.
    #[serde(default)]
    hosts: BTreeMap<u32, (u64, u64)>,
    /// For a hash of each host and path that has the parameter, whether a pair there was the same page.
    /// It is `None` once they are no longer kept, as in what an earlier release has stored.
    #[serde(default)]
    paths: Option<BTreeMap<u64, bool>>,
}

impl Tally {
    fn path_count(&self) -> usize {
        self.paths.as_ref().map_or(0, BTreeMap::len)
    }

    fn note_path(&mut self, path: u64, was_idle: bool) {
        if let Some(paths) = &mut self.paths {
            *paths.entry(path).or_default() |= was_idle;
        }
        if self.path_count() > MAX_PATHS_OF_NAME {
            self.paths = None;
        }
    }

    fn count(&mut self, host: u32, (same, different): (u64, u64)) {
        if self.hosts.len() < MAX_HOSTS_OF_NAME || self.hosts.contains_key(&host) {
            let pairs = self.hosts.entry(host).or_default();
            *pairs = (pairs.0 + same, pairs.1 + different);
        }
    }

    /// How many pairs on `host` were the same page, and how many were not.
    pub fn pairs_on(&self, host: &str) -> (u64, u64) {
        match self.hosts.get(&crc32fast::hash(host.as_bytes())) {
            None if self.hosts.is_empty() => (self.same, self.different),
            pairs => pairs.copied().unwrap_or_default(),
        }
    }

    pub fn is_idle_everywhere(&self) -> bool {
        let is_idle_on_all_paths = self.paths.as_ref().is_some_and(|paths| paths.values().all(|&was_idle| was_idle));
        self.different == 0 && self.same >= PAIRS_FOR_ADVICE && is_idle_on_all_paths
    }
}

fn path_hash(url: Parts) -> u64 {
    Fingerprint::of([url.host, url.path()].concat().as_bytes()).short()
}

impl Trials {
    /// Notes that the path of an admitted `url` has its parameters, wherever `--drop-params` would find them.
    pub fn note_url(&mut self, url: &str) {
        if memchr::memchr2(b'?', b';', url.as_bytes()).is_none() {
            return;
        }
        let url = Parts::of(url);
        let in_path = url.path().split('/').flat_map(|segment| segment.split(';').skip(1));
        let in_query = url.query().unwrap_or_default().split('&');
        let path = path_hash(url);
        for parameter in in_path.chain(in_query) {
            let name = parameter.split_once('=').map_or(parameter, |(name, _)| name);
            self.note_path(&uniform(name), path, false);
        }
    }

    /// Counts the `trials` that the page at `url` has made.
    pub fn add(&mut self, url: &str, trials: &[Trial]) {
        for Trial { parameter, was_idle } in trials {
            let Some(tally) = self.tally_mut(parameter) else { continue };
            tally.count(crc32fast::hash(Parts::of(url).host.as_bytes()), if *was_idle { (1, 0) } else { (0, 1) });
            if *was_idle {
                tally.same += 1;
                self.note_path(parameter, path_hash(Parts::of(url)), true);
            } else {
                tally.different += 1;
                tally.paths = None;
            }
        }
    }

    fn tally_mut(&mut self, name: &str) -> Option<&mut Tally> {
        let name = name.to_ascii_lowercase();
        let has_room = self.0.len() < MAX_NAMES && name.len() <= MAX_NAME_BYTES;
        if !has_room {
            return self.0.get_mut(&name);
        }
        Some(self.0.entry(name).or_insert(Tally { paths: Some(BTreeMap::new()), ..Tally::default() }))
    }

    fn note_path(&mut self, name: &str, path: u64, was_idle: bool) {
        let Some(tally) = self.tally_mut(name) else { return };
        let paths_before = tally.path_count();
        tally.note_path(path, was_idle);
        // Adding up all names takes time, so it is done when one of them has doubled.
        let has_doubled = tally.path_count() > paths_before && paths_before > 1 && paths_before.is_power_of_two();
        if has_doubled
            && self.0.values().map(Tally::path_count).sum::<usize>() > MAX_PATHS
            && let Some(largest) = self.0.values_mut().max_by_key(|tally| tally.path_count())
        {
            largest.paths = None;
        }
    }

    /// The sum of the trials of a job's `runs`.
    pub fn sum<'a>(runs: impl Iterator<Item = &'a Self> + Clone) -> Self {
        let mut sum = Self::default();
        for (name, more) in runs.clone().flat_map(|run| &run.0) {
            let Some(tally) = sum.tally_mut(name) else { continue };
            tally.same += more.same;
            tally.different += more.different;
            more.hosts.iter().for_each(|(&host, &pairs)| tally.count(host, pairs));
            match &more.paths {
                Some(paths) => paths.iter().for_each(|(&path, &was_idle)| tally.note_path(path, was_idle)),
                None => tally.paths = None,
            }
        }
        // A run that had no room for a name may have met it all the same.
        for full in runs.filter(|run| run.0.len() >= MAX_NAMES) {
            for (_, tally) in sum.0.iter_mut().filter(|(name, _)| !full.0.contains_key(*name)) {
                tally.paths = None;
            }
        }
        sum
    }

    /// For trials that are known to lack some URLs. No parameter is then idle everywhere.
    pub fn forget_paths(&mut self) {
        self.0.values_mut().for_each(|tally| tally.paths = None);
    }

    pub(super) fn of(&self, name: &str) -> Option<&Tally> {
        self.0.get(&uniform(name).to_ascii_lowercase())
    }
}
