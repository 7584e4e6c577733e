//! The sled database that holds the queue's full chunks, each under a number that only counts up.
//!
//! sled is trusted only as far as it has been seen to deserve: it is never dropped after an I/O
//! error, because that can hang, and what it does with a damaged file is caught.

use std::cell::RefCell;
use std::fs;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::Error;
use crate::error::{IoContext, Result};
use crate::frontier::entry::MAX_METADATA_BYTES;
use crate::frontier::journal::folder::{CHECKPOINT, CHUNKS};
use crate::storage::durable;

/// Keys from here up are witnesses: random numbers that tie a checkpoint to this database.
const FIRST_WITNESS: u64 = 1 << 63;
const CACHE_BYTES: u64 = 8 << 20;
/// With smaller segments, a full disk can leave a write half done.
const SEGMENT_BYTES: usize = 8 << 20;

/// A chunk is stored at 8 KiB, so this is room for its last URL and more.
const MAX_CHUNK_BYTES: usize = (16 << 10) + MAX_METADATA_BYTES;

thread_local! {
    // A chunk shrinks to about half, and making a context costs more than using it.
    static COMPRESSOR: RefCell<zstd::bulk::Compressor<'static>> = RefCell::default();
    static DECOMPRESSOR: RefCell<zstd::bulk::Decompressor<'static>> = RefCell::default();
}

#[derive(Clone)]
pub(crate) struct Database(Arc<Inner>);

struct Inner {
    db: sled::Db,
    state: PathBuf,
    failed: AtomicBool,
}

impl Drop for Inner {
    fn drop(&mut self) {
        if *self.failed.get_mut() {
            std::mem::forget(self.db.clone());
        }
    }
}

/// Runs `call` on sled, and turns its failure into ours.
fn guarded<T>(state: &Path, call: impl FnOnce() -> sled::Result<T>) -> Result<T> {
    match catch_unwind(AssertUnwindSafe(call)) {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(sled::Error::Io(error))) if error.kind() != std::io::ErrorKind::UnexpectedEof => {
            // sled passes an error from thread to thread as its `Debug` text, which is not for users.
            let error = if error.raw_os_error().is_some() { error } else { error.kind().into() };
            Err(error).or_cannot("write", &state.join(CHUNKS))
        }
        Ok(Err(_)) | Err(_) => Err(Error::QueueDamaged(state.to_owned())),
    }
}

impl Database {
    pub fn open(state: &Path) -> Result<Self> {
        let path = state.join(CHUNKS);
        // A kill during an earlier open leaves a file that would make this one fail.
        for entry in fs::read_dir(&path).into_iter().flatten().flatten() {
            if entry.path().extension().is_some_and(|extension| extension == "generating") {
                fs::remove_file(entry.path()).or_cannot("remove", &entry.path())?;
            }
        }
        Self::open_at(&path, state)
    }

    fn open_at(path: &Path, state: &Path) -> Result<Self> {
        let config =
            sled::Config::new().path(path).cache_capacity(CACHE_BYTES).segment_size(SEGMENT_BYTES).flush_every_ms(None);
        let db = guarded(state, || config.open())?;
        Ok(Self(Arc::new(Inner { db, state: state.to_owned(), failed: AtomicBool::new(false) })))
    }

    /// An empty database in place of whatever was there.
    pub fn create(state: &Path) -> Result<Self> {
        let folder = state.join(CHUNKS).with_file_name("");
        if folder.exists() {
            fs::remove_dir_all(&folder).or_cannot("remove", &folder)?;
        }
        Self::open(state)
    }

    /// After a failure the checkpoint is removed, so that the next run does not trust the database.
    fn with<T>(&self, call: impl FnOnce(&sled::Db) -> sled::Result<T>) -> Result<T> {
        guarded(&self.0.state, || call(&self.0.db)).inspect_err(|_| {
            self.0.failed.store(true, Ordering::Relaxed);
            _ = fs::remove_file(self.0.state.join(CHECKPOINT));
        })
    }

    pub fn state(&self) -> &Path {
        &self.0.state
    }

    pub fn damaged(&self) -> Error {
        Error::QueueDamaged(self.0.state.clone())
    }

    pub fn put(&self, key: u64, chunk: &[u8]) -> Result<()> {
        self.with(|db| db.insert(key.to_be_bytes(), COMPRESSOR.with_borrow_mut(|zstd| zstd.compress(chunk))?).map(drop))
    }

    /// Gives `keys` empty values. sled writes a leaf anew whenever it splits it, and is slow to reuse the old space.
    /// Leaves that have split while their values were empty make the database a third smaller.
    pub fn reserve(&self, keys: Range<u64>) -> Result<()> {
        self.with(|db| keys.into_iter().try_for_each(|key| db.insert(key.to_be_bytes(), &[]).map(drop)))
    }

    pub fn get(&self, key: u64) -> Result<Vec<u8>> {
        let packed = self.with(|db| db.get(key.to_be_bytes()))?;
        let unpack =
            |packed: sled::IVec| DECOMPRESSOR.with_borrow_mut(|zstd| zstd.decompress(&packed, MAX_CHUNK_BYTES)).ok();
        packed.and_then(unpack).ok_or_else(|| self.damaged())
    }

    pub fn new_witness(&self) -> Result<u64> {
        let key = fastrand::u64(FIRST_WITNESS..);
        self.put(key, &[])?;
        Ok(key)
    }

    pub fn remove(&self, keys: impl IntoIterator<Item = u64>) -> Result<()> {
        self.with(|db| keys.into_iter().try_for_each(|key| db.remove(key.to_be_bytes()).map(drop)))
    }

    /// Removes the chunks from `first` on.
    pub fn cut(&self, first: u64) -> Result<()> {
        self.with(|db| {
            db.range(first.to_be_bytes()..FIRST_WITNESS.to_be_bytes())
                .keys()
                .try_for_each(|key| db.remove(key?).map(drop))
        })
    }

    pub fn flush(&self) -> Result<()> {
        self.with(|db| db.flush().map(drop))
    }

    pub fn file_bytes(&self) -> Result<u64> {
        self.with(sled::Db::size_on_disk)
    }

    /// sled never gives space back. So if the chunks take under a third of it, they are copied to a new database, which
    /// takes its place and is not to be written to. After a crash in between, the queue is rebuilt from the journal.
    pub fn shrink(&mut self) -> Result<()> {
        let most_bytes = self.file_bytes()? / 3;
        let (mut keys, mut bytes) = (Vec::new(), 0);
        let mut items = self.0.db.iter();
        while let Some((key, value)) = self.with(|_| items.next().transpose())? {
            bytes += value.len() as u64;
            keys.push(key);
            if bytes > most_bytes {
                return Ok(());
            }
        }
        drop(items);
        let path = self.0.state.join(CHUNKS);
        let draft = durable::draft_of(&path);
        _ = fs::remove_dir_all(&draft);
        let copy = Self::open_at(&draft, &self.0.state)?;
        // Empty values come first, as in `reserve`.
        copy.with(|db| keys.iter().try_for_each(|key| db.insert(key, &[]).map(drop)))?;
        for key in keys {
            let value = self.with(|db| db.get(&key))?.unwrap_or_default();
            copy.with(|db| db.insert(key, value))?;
        }
        copy.flush()?;
        *self = copy;
        fs::remove_dir_all(&path).or_cannot("remove", &path)?;
        fs::rename(&draft, &path).or_cannot("write", &path)
    }
}
