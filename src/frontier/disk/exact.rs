//! The exact set of admitted fingerprints, behind the filter.
//!
//! New ones wait in memory, where the journal covers them. A snapshot sorts them into a *run*, a
//! file that never changes, and merges it with the runs that are not much larger. So there are few
//! runs, and a look-up is one read in each.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use foldhash::HashSet;
use serde_bytes::{ByteBuf, Bytes};

use crate::error::{IoContext, Result};
use crate::normalize::Fingerprint;
use crate::storage::block_file::{Blocks, Draft, damaged, open_block, push_block};

const TAG: &[u8] = b"crawler exact 1\n";
const PREFIX: &str = "exact-";
/// With its head, a block is just under 4 KiB. The last one of a run is empty.
const BLOCK_KEYS: usize = if cfg!(test) { 4 } else { 255 };
/// The most fingerprints that wait in memory while the set is rebuilt.
const MAX_WAITING: usize = if cfg!(test) { 20 } else { 3_500_000 };

type Key = [u8; 16];

struct Run {
    id: u64,
    path: PathBuf,
    file: File,
    /// Each block's first key and where the block starts and ends.
    blocks: Vec<(Key, u64, u64)>,
}

fn path_of(folder: &Path, id: u64) -> PathBuf {
    folder.join(format!("{PREFIX}{id:016x}"))
}

impl Run {
    /// Reads and checks all of it.
    fn open(folder: &Path, id: u64) -> io::Result<Self> {
        let path = path_of(folder, id);
        let (mut reader, mut blocks) = (Blocks::open(&path, TAG)?, Vec::new());
        while let (start, Some(&first)) = (reader.position(), reader.next::<ByteBuf>()?.first_chunk()) {
            blocks.push((first, start, reader.position()));
        }
        Ok(Self { id, file: File::open(&path)?, path, blocks })
    }

    fn write(folder: &Path, id: u64, mut keys: impl Iterator<Item = Result<Key>>) -> Result<Self> {
        let path = path_of(folder, id);
        let (mut draft, mut bytes) = (Draft::create(path.clone(), TAG)?, Vec::new());
        loop {
            let block: Vec<Key> = keys.by_ref().take(BLOCK_KEYS).collect::<Result<_>>()?;
            push_block(&mut bytes, &Bytes::new(block.as_flattened()));
            if block.is_empty() || bytes.len() > 1 << 20 {
                draft.write(&std::mem::take(&mut bytes))?;
            }
            if block.is_empty() {
                return draft.publish().and_then(|()| Self::open(folder, id).or_cannot("read", &path));
            }
        }
    }

    fn with_block<T>(&self, at: usize, work: impl FnOnce(&[Key]) -> T) -> Result<T> {
        let (_, start, end) = self.blocks[at];
        let mut bytes = vec![0; (end - start) as usize];
        self.file.read_exact_at(&mut bytes, start).or_cannot("read", &self.path)?;
        let keys: Option<&Bytes> = open_block(&bytes);
        keys.map(|keys| work(keys.as_chunks().0))
            .ok_or_else(|| damaged("it is damaged; run again to rebuild it"))
            .or_cannot("read", &self.path)
    }

    fn contains(&self, key: Key) -> Result<bool> {
        let block = self.blocks.partition_point(|(first, ..)| *first <= key).checked_sub(1);
        block.map_or(Ok(false), |at| self.with_block(at, |keys| keys.binary_search(&key).is_ok()))
    }

    fn keys(&self) -> impl Iterator<Item = Result<Key>> {
        (0..self.blocks.len()).flat_map(|at| {
            self.with_block(at, |keys| keys.iter().copied().map(Ok).collect()).unwrap_or_else(|error| vec![Err(error)])
        })
    }
}

/// Two sorted series as one, without repeats.
fn merge(
    one: impl Iterator<Item = Result<Key>>,
    other: impl Iterator<Item = Result<Key>>,
) -> impl Iterator<Item = Result<Key>> {
    let (mut one, mut other) = (one.peekable(), other.peekable());
    std::iter::from_fn(move || match (one.peek(), other.peek()) {
        (Some(Ok(left)), Some(Ok(right))) if left == right => other.next().and(one.next()),
        (Some(Ok(left)), Some(Ok(right))) if left < right => one.next(),
        (Some(Err(_)), _) | (_, None) => one.next(),
        _ => other.next(),
    })
}

/// Fingerprints that another thread is making into a run.
struct Sorting {
    keys: HashSet<Fingerprint>,
    /// The runs that will replace all present ones.
    result: OnceLock<Vec<Arc<Run>>>,
}

pub(super) struct Exact {
    folder: PathBuf,
    waiting: HashSet<Fingerprint>,
    sorting: Option<Arc<Sorting>>,
    /// The largest first.
    runs: Vec<Arc<Run>>,
}

impl Exact {
    pub fn open(folder: &Path, runs: &[u64]) -> io::Result<Self> {
        let runs = runs.iter().map(|&id| Run::open(folder, id).map(Arc::new)).collect::<io::Result<_>>()?;
        Ok(Self { folder: folder.to_owned(), waiting: HashSet::default(), sorting: None, runs })
    }

    pub fn contains(&self, key: Fingerprint) -> Result<bool> {
        let in_memory =
            self.waiting.contains(&key) || self.sorting.as_ref().is_some_and(|sorting| sorting.keys.contains(&key));
        self.runs.iter().try_fold(in_memory, |found, run| Ok(found || run.contains(key.bits().to_le_bytes())?))
    }

    pub fn insert(&mut self, key: Fingerprint) {
        self.waiting.insert(key);
    }

    /// For recovery, where no snapshot bounds the memory.
    pub fn sort_if_full(&mut self) -> Result<()> {
        if self.waiting.len() >= MAX_WAITING {
            self.begin_sorting().1()?;
            self.end_sorting();
        }
        Ok(())
    }

    /// The runs that will hold every fingerprint so far, and the job that makes them.
    pub fn begin_sorting(&mut self) -> (Vec<u64>, impl FnOnce() -> Result<()> + Send + use<>) {
        // The keys of a job that was given up are sorted with the next.
        self.waiting.extend(self.sorting.take().iter().flat_map(|sorting| &sorting.keys));
        let sorting = Arc::new(Sorting { keys: std::mem::take(&mut self.waiting), result: OnceLock::new() });
        self.sorting = Some(sorting.clone());
        let (mut kept, mut merged, mut blocks) =
            (self.runs.clone(), Vec::new(), sorting.keys.len().div_ceil(BLOCK_KEYS));
        while let Some(run) = kept.pop_if(|run| run.blocks.len() <= 4 * blocks) {
            blocks += run.blocks.len();
            merged.push(run);
        }
        let (folder, id) = (self.folder.clone(), fastrand::u64(..));
        let ids = kept.iter().map(|run| run.id).chain([id]).collect();
        (ids, move || {
            let mut keys: Vec<Key> = sorting.keys.iter().map(|key| key.bits().to_le_bytes()).collect();
            keys.sort_unstable();
            let new: Box<dyn Iterator<Item = _>> = Box::new(keys.into_iter().map(Ok));
            kept.push(Arc::new(Run::write(
                &folder,
                id,
                merged.iter().fold(new, |keys, run| Box::new(merge(keys, run.keys()))),
            )?));
            _ = sorting.result.set(kept);
            Ok(())
        })
    }

    /// Takes over the job's runs, if it is done.
    pub fn end_sorting(&mut self) {
        if let Some(runs) = self.sorting.as_ref().and_then(|sorting| sorting.result.get()) {
            (self.runs, self.sorting) = (runs.clone(), None);
        }
    }
}

/// Removes the runs in `folder` that are not `wanted`, and their drafts.
pub(super) fn sweep(folder: &Path, wanted: &[u64]) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with(PREFIX)
            && wanted.iter().all(|&id| path_of(folder, id) != entry.path())
        {
            _ = fs::remove_file(entry.path());
        }
    }
}
