//! A table of rows, sorted by their keys, that can be far larger than the memory.
//!
//! Writes gather in memory, and are then *spilled* into a *run*, a file that never changes. Another thread merges small
//! runs into larger ones. The newest version of a row counts.
//!
//! The table has no log, and no file that says which runs count. Its owner *saves* it, and keeps the ids of the runs in a
//! file of its own, beside the journal position that they reflect. So a table is always as it was at some frame, and
//! another process can open it without a lock.

mod merge;
mod run;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::{fs, io};

use serde::Serialize;
use serde::de::DeserializeOwned;

use self::merge::{Versions, newest_versions};
use self::run::Run;
pub(crate) use self::run::{RunFolder, RunId};
use super::background::Background;
use crate::error::Result;

/// About what a row takes in memory besides its value.
const BYTES_BESIDE_VALUE: usize = 80;

pub(crate) trait RowKey: Copy + Ord + Serialize + DeserializeOwned + Send + Sync + 'static {}

impl<K: Copy + Ord + Serialize + DeserializeOwned + Send + Sync + 'static> RowKey for K {}

/// How a table trades memory, disk and time, which depends on how it is read.
#[derive(Clone, Copy)]
pub(crate) struct Tuning {
    /// How much gathers before it is spilled. As much again can be on its way to the disk.
    pub memory_bytes: usize,
    /// A run is read in blocks of this size.
    pub block_bytes: usize,
    /// This is a stored format.
    pub compresses: bool,
    /// A run is merged with the newer ones once they are this many times its size.
    pub merge_ratio: f64,
    /// All runs are merged once more than this share of their bytes is of rows that have been replaced or deleted.
    pub most_dead_share: Option<f64>,
}

/// `None` for a row that has been deleted.
type Writes<K> = BTreeMap<K, Option<Box<[u8]>>>;

pub(crate) struct Table<K: RowKey> {
    folder: RunFolder,
    recent: Writes<K>,
    recent_bytes: usize,
    spill: Option<Arc<Spill<K>>>,
    spiller: Background<Result<()>>,
    /// The oldest first.
    runs: Vec<Arc<Run<K>>>,
    merging: Option<Merging>,
    merger: Background<Result<Run<K>>>,
    is_cancelled: Arc<AtomicBool>,
    /// The runs of the last save, and of the earlier ones that the owner's file may still name.
    last_save: Vec<RunId>,
    earlier_saves: Vec<RunId>,
}

/// Earlier writes that are to become a run. Whichever thread needs that run first writes it.
struct Spill<K> {
    folder: RunFolder,
    id: RunId,
    writes: Writes<K>,
    run: Mutex<Option<Arc<Run<K>>>>,
}

/// The run `id` will stand for the runs at `places`.
struct Merging {
    id: RunId,
    places: std::ops::Range<usize>,
}

/// A table as it stood at one moment.
pub(crate) struct Save<K> {
    pub runs: Vec<RunId>,
    spill: Option<Arc<Spill<K>>>,
}

impl<K: RowKey> Save<K> {
    /// Puts all of its runs on the disk. Only then may a file name them.
    pub fn write(self) -> Result<()> {
        self.spill.map_or(Ok(()), |spill| spill.run().map(drop))
    }
}

/// The keys that a table had at one moment.
pub(crate) struct KeysNow<K> {
    in_memory: Vec<K>,
    runs: Vec<Arc<Run<K>>>,
    first: K,
    last: K,
}

impl<K: RowKey> KeysNow<K> {
    /// They come in no order. Some may come twice, and some that were deleted only lately are among them.
    pub fn iter(&self) -> impl Iterator<Item = Result<K>> {
        let layers = self.runs.iter().rev().map(|run| Box::new(run.versions(self.first, self.last)) as Versions<K>);
        let in_runs = newest_versions(layers.collect()).filter(|version| !matches!(version, Ok((_, None))));
        self.in_memory.iter().copied().map(Ok).chain(in_runs.map(|version| version.map(|(key, _)| key)))
    }
}

impl<K: RowKey> Spill<K> {
    fn run(&self) -> Result<Arc<Run<K>>> {
        let mut written = self.run.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(run) = &*written {
            return Ok(run.clone());
        }
        let run = Run::write(&self.folder, self.id, versions_in(self.writes.iter()))?;
        Ok(written.insert(Arc::new(run)).clone())
    }

    fn is_written(&self) -> bool {
        self.run.try_lock().is_ok_and(|run| run.is_some())
    }
}

fn versions_in<'a, K: RowKey>(writes: impl Iterator<Item = (&'a K, &'a Option<Box<[u8]>>)> + 'a) -> Versions<'a, K> {
    Box::new(writes.map(|(&key, value)| Ok((key, value.as_deref().map(Vec::from)))))
}

impl<K: RowKey> Drop for Table<K> {
    fn drop(&mut self) {
        self.stop();
    }
}

impl<K: RowKey> Table<K> {
    pub fn empty(folder: RunFolder) -> Self {
        Self {
            folder,
            recent: Writes::new(),
            recent_bytes: 0,
            spill: None,
            spiller: Background::Idle,
            runs: Vec::new(),
            merging: None,
            merger: Background::Idle,
            is_cancelled: Arc::default(),
            last_save: Vec::new(),
            earlier_saves: Vec::new(),
        }
    }

    /// The table as it was saved with these runs. Opening changes no file.
    pub fn open(folder: RunFolder, ids: &[RunId]) -> io::Result<Self> {
        let runs = ids.iter().map(|&id| Run::open(&folder, id).map(Arc::new)).collect::<io::Result<_>>()?;
        let mut table = Self::empty(folder);
        table.runs = runs;
        table.last_save = ids.to_vec();
        Ok(table)
    }

    /// Reads every block of its runs, to find damage now and not later.
    pub fn check(&self) -> Result<()> {
        self.runs.iter().try_for_each(|run| run.check())
    }

    // Rows.

    /// `None` deletes the row. Call [`Self::make_room`] now and then.
    pub fn set(&mut self, key: K, value: Option<&[u8]>) {
        self.recent_bytes += BYTES_BESIDE_VALUE + value.map_or(0, <[u8]>::len);
        self.recent.insert(key, value.map(Box::from));
    }

    /// The newest first.
    fn in_memory(&self) -> impl Iterator<Item = &Writes<K>> {
        std::iter::once(&self.recent).chain(self.spill.as_ref().map(|spill| &spill.writes))
    }

    pub fn get(&self, key: K) -> Result<Option<Vec<u8>>> {
        if let Some(value) = self.in_memory().find_map(|writes| writes.get(&key)) {
            return Ok(value.as_deref().map(Vec::from));
        }
        for run in self.runs.iter().rev() {
            if let Some((_, value)) = run.versions(key, key).next().transpose()? {
                return Ok(value);
            }
        }
        Ok(None)
    }

    /// For a table from which nothing is deleted. It is quicker than [`Self::get`], since it asks the largest run first.
    pub fn has_ever_had(&self, key: K) -> Result<bool> {
        let is_in = |run: &Run<K>| run.versions(key, key).next().transpose().map(|version| version.is_some());
        let mut runs = self.runs.iter();
        let mut is_found = runs.next().map_or(Ok(false), |largest| is_in(largest))?;
        is_found = is_found || self.in_memory().any(|writes| writes.contains_key(&key));
        for run in runs {
            is_found = is_found || is_in(run)?;
        }
        Ok(is_found)
    }

    /// The rows from the key `first` to the key `last`, which must not be before it.
    pub fn rows(&self, first: K, last: K) -> impl Iterator<Item = Result<(K, Vec<u8>)>> {
        let in_memory = self.in_memory().map(|writes| versions_in(writes.range(first..=last)));
        let in_runs = self.runs.iter().rev().map(|run| Box::new(run.versions(first, last)) as Versions<K>);
        newest_versions(in_memory.chain(in_runs).collect()).filter_map(|version| match version {
            Ok((key, value)) => value.map(|value| Ok((key, value))),
            Err(error) => Some(Err(error)),
        })
    }

    /// The keys from the key `first` to the key `last`, for another thread to go through while the table changes.
    pub fn keys_now(&self, first: K, last: K) -> KeysNow<K> {
        let in_memory = self.in_memory().flat_map(|writes| writes.range(first..=last));
        let in_memory = in_memory.filter(|(_, value)| value.is_some()).map(|(&key, _)| key).collect();
        KeysNow { in_memory, runs: self.runs.clone(), first, last }
    }

    // Spilling and merging.

    pub fn is_full(&self) -> bool {
        self.recent_bytes >= self.folder.tuning.memory_bytes
    }

    /// Has the recent writes spilled by another thread, if they are many. It may wait for the last spill.
    pub fn make_room(&mut self) -> Result<()> {
        if self.is_full() {
            self.begin_spill()?;
            let spill = self.spill.clone();
            self.spiller = Background::start(move || spill.map_or(Ok(()), |spill| spill.run().map(drop)));
        }
        Ok(())
    }

    fn begin_spill(&mut self) -> Result<()> {
        self.finish_spill()?;
        if !self.recent.is_empty() {
            self.recent_bytes = 0;
            let writes = std::mem::take(&mut self.recent);
            let spill = Spill { folder: self.folder.clone(), id: fastrand::u64(..), writes, run: Mutex::default() };
            self.spill = Some(Arc::new(spill));
        }
        Ok(())
    }

    fn finish_spill(&mut self) -> Result<()> {
        self.spiller.finish().transpose()?;
        let Some(spill) = &self.spill else { return Ok(()) };
        self.runs.push(spill.run()?);
        self.spill = None;
        self.maintain_merges()
    }

    /// Begins a merge if one is due, and none is under way.
    pub fn maintain_merges(&mut self) -> Result<()> {
        if self.merger.is_busy() { Ok(()) } else { self.finish_merge() }
    }

    /// Waits for the merge that is under way, if there is one, and begins the next if that is due.
    fn finish_merge(&mut self) -> Result<()> {
        if let Some(Merging { places, .. }) = self.merging.take()
            && let Some(run) = self.merger.finish()
        {
            self.runs.splice(places, [Arc::new(run?)]);
            self.remove_unused_files();
        }
        let Some(first) = merge::first_to_merge(&self.runs, self.folder.tuning)? else { return Ok(()) };
        let id = fastrand::u64(..);
        let runs = self.runs[first..].to_vec();
        let (folder, is_cancelled) = (self.folder.clone(), self.is_cancelled.clone());
        self.merging = Some(Merging { id, places: first..self.runs.len() });
        self.merger = Background::start(move || merge::merge(&folder, id, &runs, first == 0, &is_cancelled));
        Ok(())
    }

    /// Takes over what the other threads have finished. True if they have more to do.
    pub fn maintain(&mut self) -> Result<bool> {
        if self.spill.as_ref().is_some_and(|spill| spill.is_written()) || self.spiller.has_finished() {
            self.finish_spill()?;
        }
        if self.merger.has_finished() {
            self.finish_merge()?;
        }
        Ok(self.spill.is_some() || self.merging.is_some())
    }

    /// Waits until no other thread has anything to do.
    pub fn settle(&mut self) -> Result<()> {
        self.finish_spill()?;
        while self.merging.is_some() {
            self.finish_merge()?;
        }
        Ok(())
    }

    /// Spills all writes, and makes the merges that are then due.
    pub fn compact(&mut self) -> Result<()> {
        self.begin_spill()?;
        self.settle()
    }

    pub fn file_bytes(&self) -> u64 {
        self.runs.iter().map(|run| run.bytes).sum()
    }

    /// From here on no other thread writes to its folder.
    pub fn stop(&mut self) {
        self.is_cancelled.store(true, Ordering::Relaxed);
        self.spiller.finish();
        self.merger.finish();
    }

    // Saving.

    fn run_ids(&self) -> Vec<RunId> {
        self.runs.iter().map(|run| run.id).chain(self.spill.as_ref().map(|spill| spill.id)).collect()
    }

    pub fn is_saved(&self) -> bool {
        self.recent.is_empty() && self.run_ids() == self.last_save
    }

    /// Whether the oldest run of the last save has been merged away, so that another save would free much disk.
    pub fn has_outgrown_its_save(&self) -> bool {
        self.last_save.first() != self.run_ids().first()
    }

    /// The files of the save stay until [`Self::forget_earlier_saves`] lets them go.
    pub fn save(&mut self) -> Result<Save<K>> {
        self.begin_spill()?;
        self.earlier_saves.append(&mut self.last_save);
        self.last_save = self.run_ids();
        Ok(Save { runs: self.run_ids(), spill: self.spill.clone() })
    }

    /// The owner's file names the last save. All that neither that nor the table needs is removed.
    pub fn forget_earlier_saves(&mut self) {
        self.earlier_saves.clear();
        self.remove_unused_files();
    }

    fn remove_unused_files(&self) {
        let mut used = self.run_ids();
        used.extend(self.merging.as_ref().map(|merging| merging.id));
        used.extend(self.last_save.iter().chain(&self.earlier_saves));
        for path in self.folder.files_other_than(&used) {
            // One that stays is tried again next time.
            _ = fs::remove_file(path);
        }
    }
}
