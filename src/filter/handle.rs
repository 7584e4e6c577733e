//! A filter as its users see it: either kind, in memory or in a file, with keys as text.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use foldhash::HashSet;
use serde::Serialize;

use super::file::{self, FilterMetadata, KeyCount, unreadable};
use super::fixed_layout::FixedLayout;
use super::paged::{self, FileOffsets, Paged};
use super::{Bloom, FilterKind, Layout, Spec, memory};
use crate::error::{IoContext, Result};
use crate::normalize::Fingerprint;
use crate::storage::block_file::{Blocks, damaged};
use crate::{Error, KeyRules};

/// Keys are inserted in batches of this many.
const BATCH: usize = 1024;
/// A fixed filter up to this size is loaded when it is opened, which also checks every page.
const SMALL_FILE_BYTES: u64 = 1 << 20;

/// The settings of a new [`Filter`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct FilterSettings {
    /// The number of keys that the filter is sized for.
    pub capacity: u64,
    /// The highest acceptable false-positive rate.
    pub error_rate: f64,
    /// Whether the filter grows past its capacity.
    pub kind: FilterKind,
    /// The rules by which keys are normalized as URLs, or `None` to take their bytes as they are.
    pub urls: Option<KeyRules>,
}

impl FilterSettings {
    /// A scalable filter of URLs, normalized as in a crawl.
    pub fn new(capacity: u64, error_rate: f64) -> Self {
        Self { capacity, error_rate, kind: FilterKind::Scalable, urls: Some(KeyRules::default()) }
    }

    pub(crate) fn spec(&self) -> Spec {
        Spec { capacity: self.capacity, error_rate: self.error_rate, kind: self.kind }
    }

    fn metadata(&self) -> Result<FilterMetadata> {
        self.spec().check_ranges()?;
        Ok(FilterMetadata { spec: self.spec(), layout: Layout::of(self.spec()), keys: self.urls.clone() })
    }
}

/// What a filter holds, costs and risks. Serialized, it is the output of `crawler filter info --json`.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct FilterInfo {
    /// Scalable or fixed.
    pub kind: FilterKind,
    /// `"url"` or `"raw"`.
    pub keys: &'static str,
    /// The number of keys that were new when they were added.
    pub count: u64,
    /// The number of keys that the filter was sized for.
    pub capacity: u64,
    /// The size of the filter's bit arrays.
    pub bytes: u64,
    /// The bound on `false_positive_rate`.
    pub error_rate: f64,
    /// The chance, at the present count, that a key which was never added is reported as present.
    pub false_positive_rate: f64,
}

/// A filter's figures at one moment, for a filter in a file or in Redis.
#[derive(Clone)]
pub(crate) struct FilterStatus {
    pub info: FilterInfo,
    /// The expected number of new keys that were taken for duplicates so far.
    pub expected_loss: f64,
}

/// Whether a command opens an existing filter or makes a new one.
pub(crate) enum OpenMode<'a> {
    /// The filter must exist.
    Existing,
    /// The filter must not exist yet.
    New(&'a FilterSettings),
    /// The filter is made if it is missing.
    ExistingOrNew(&'a FilterSettings),
}

/// One of `of` equal parts of the space of keys, counted from 0.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Part {
    pub index: u32,
    pub of: u32,
}

impl Part {
    pub const WHOLE: Self = Self { index: 0, of: 1 };

    pub fn has(self, key: Fingerprint) -> bool {
        ((key.bits() >> 64) * u128::from(self.of)) >> 64 == self.index.into()
    }

    /// The pages that this part's keys can fall in, when the filter has `pages` of them.
    fn pages(self, pages: u64) -> Range<u64> {
        let pages = u128::from(pages);
        let parts = u128::from(self.of);
        let start = pages * u128::from(self.index) / parts;
        let end = (pages * u128::from(self.index + 1)).div_ceil(parts);
        start as u64..end as u64
    }
}

/// Where a filter's bits are.
pub(super) enum FilterStorage {
    Memory(Bloom),
    Paged(Paged),
}

impl FilterStorage {
    /// Reads a whole filter from the `blocks` that follow its file's head.
    fn read_whole(layout: Layout, blocks: &mut Blocks) -> io::Result<Self> {
        let bloom = Bloom::read(layout, blocks)?;
        if !blocks.is_at_end() {
            return Err(damaged("it has bytes after its end"));
        }
        Ok(Self::Memory(bloom))
    }
}

/// Opens the pages of a fixed filter's file, and tells how many keys they hold.
fn open_pages(
    file: File,
    head_bytes: usize,
    layout: FixedLayout,
    count: KeyCount,
    is_writer: bool,
) -> io::Result<(Paged, u64)> {
    let mut paged = Paged::new(file, head_bytes, layout)?;
    let mut held = count.held;
    // The last writer was stopped while it saved, with some of its keys written.
    if is_writer && count.saving > count.held {
        held = paged.check()?.clamp(count.held, count.saving);
    }
    if layout.bytes() <= SMALL_FILE_BYTES {
        paged.load(0..layout.pages)?;
    }
    Ok((paged, held))
}

/// A Bloom filter: a set of keys with no false negatives, and with false positives within its error rate.
///
/// ```
/// use crawler::{Filter, FilterSettings};
/// let mut seen = Filter::new(&FilterSettings::new(1000, 1e-6))?;
/// assert!(seen.insert("https://example.com/a")?);
/// assert!(!seen.insert("HTTPS://example.com/a#top")?);
/// assert!(!seen.contains("https://example.com/b")?);
/// # Ok::<(), crawler::Error>(())
/// ```
pub struct Filter {
    pub(super) metadata: FilterMetadata,
    pub(super) storage: FilterStorage,
    /// The number of keys in the filter.
    pub(super) held: u64,
    /// The number of keys at the last save.
    saved: u64,
    /// Empty for a filter that is only in memory.
    pub(super) path: PathBuf,
    /// The locked file, if this is its writer.
    lock: Option<File>,
    part: Part,
    /// How many keys have been looked for in the file, one read each.
    reads: u64,
}

impl Filter {
    /// An empty filter that is only in memory.
    pub fn new(settings: &FilterSettings) -> Result<Self> {
        settings.spec().check_memory()?;
        let metadata = settings.metadata()?;
        let bloom = Bloom::new(metadata.layout).or_cannot("find memory for", Path::new("the filter"))?;
        let storage = FilterStorage::Memory(bloom);
        Ok(Self { metadata, storage, held: 0, saved: 0, path: PathBuf::new(), lock: None, part: Part::WHOLE, reads: 0 })
    }

    /// Makes an empty filter in a new file, and opens it as [`Self::edit`] does.
    pub fn create(path: impl AsRef<Path>, settings: &FilterSettings) -> Result<Self> {
        let path = path.as_ref();
        let metadata = settings.metadata()?;
        if path.symlink_metadata().is_ok() {
            return Err(Error::FilterExists(path.to_owned()));
        }
        let head = file::head(KeyCount::default(), &metadata);
        let lock = match metadata.layout {
            Layout::Fixed(layout) => {
                let file_bytes = FileOffsets::of(head.len(), layout).end;
                metadata.spec.check_room(file_bytes, file::free_disk(path)?, "free disk")?;
                file::create(path, |file| paged::write_empty(file, &head, layout))?
            }
            layout => {
                metadata.spec.check_memory()?;
                file::create(path, |file| file::write_whole(file, 0, &metadata, &Bloom::new(layout)?))?
            }
        };
        Self::read(path, file::open(path, true)?, Some(lock))
    }

    /// Opens a file for reading. It takes no lock, and keys that are inserted stay in memory.
    ///
    /// A scalable filter is read whole. A fixed one is read a page for each key, until [`Self::load`].
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::read(path.as_ref(), file::open(path.as_ref(), false)?, None)
    }

    /// Opens a file for adding keys, after waiting for any other writer. New keys are stored by [`Self::save`].
    pub fn edit(path: impl AsRef<Path>) -> Result<Self> {
        let lock = file::open_locked(path.as_ref())?;
        Self::read(path.as_ref(), lock.try_clone().or_cannot("open", path.as_ref())?, Some(lock))
    }

    fn read(path: &Path, file: File, lock: Option<File>) -> Result<Self> {
        let file::FileHead { count, metadata, mut blocks } = file::read_head(&file, path)?;
        metadata.layout.check_loading(count.held)?;
        let mut held = count.held;
        let storage = match metadata.layout {
            Layout::Fixed(layout) => {
                let head_bytes = file::head(count, &metadata).len();
                let (paged, keys_in_pages) =
                    open_pages(file, head_bytes, layout, count, lock.is_some()).map_err(unreadable(path))?;
                held = keys_in_pages;
                FilterStorage::Paged(paged)
            }
            layout => FilterStorage::read_whole(layout, &mut blocks).map_err(unreadable(path))?,
        };
        Ok(Self {
            metadata,
            storage,
            held,
            saved: count.held,
            path: path.to_owned(),
            lock,
            part: Part::WHOLE,
            reads: 0,
        })
    }

    /// Reads a fixed filter's file into memory, which makes look-ups much quicker.
    ///
    /// It does nothing if the filter would take more than two thirds of the memory.
    pub fn load(&mut self) -> Result<()> {
        let FilterStorage::Paged(paged) = &mut self.storage else { return Ok(()) };
        let pages = self.part.pages(paged.layout().pages);
        let bytes = paged.layout().bytes() / u64::from(self.part.of);
        if paged.is_loaded() || bytes > memory::limit() / 3 * 2 {
            return Ok(());
        }
        paged.load(pages).map_err(unreadable(&self.path))
    }

    /// Says that only keys of `part` will come, so that only their pages are loaded.
    pub(crate) fn narrow(&mut self, part: Part) {
        self.part = part;
    }

    /// Counts `keys` coming look-ups, and loads the file once reading page by page has cost about as much as loading.
    pub(crate) fn prepare_lookups(&mut self, keys: usize) -> Result<()> {
        let Layout::Fixed(layout) = self.metadata.layout else { return Ok(()) };
        let load_threshold = (layout.pages / u64::from(self.part.of) / 16).clamp(1000, 50_000);
        let reads_before = self.reads;
        self.reads += keys as u64;
        if reads_before < load_threshold && self.reads >= load_threshold {
            self.load()?;
        }
        Ok(())
    }

    /// Checks every page of a fixed filter's file. A scalable filter was checked when it was read.
    pub(crate) fn check(&self) -> Result<()> {
        if let FilterStorage::Paged(paged) = &self.storage {
            paged.check().map_err(unreadable(&self.path))?;
        }
        Ok(())
    }

    pub(crate) fn rules(&self) -> Option<&KeyRules> {
        self.metadata.keys.as_ref()
    }

    /// The fingerprint of `key`, or `None` if the filter is for URLs and `key` is not one.
    #[inline]
    fn fingerprint(&self, key: &[u8]) -> Option<Fingerprint> {
        match self.rules() {
            Some(rules) => rules.fingerprint_text(str::from_utf8(key).ok()?),
            None => Some(Fingerprint::of(key)),
        }
    }

    /// Adds `key`, and tells whether it was certainly new.
    ///
    /// It fails if a fixed filter is full, or if the filter is for URLs and `key` is not one.
    pub fn insert(&mut self, key: impl AsRef<[u8]>) -> Result<bool> {
        Ok(self.insert_all([key])?[0])
    }

    /// As [`Self::insert`] for each key in turn, and several times quicker for a fixed filter.
    ///
    /// If it fails, none of the keys has been added. For that it holds 16 bytes for each key until it returns.
    pub fn insert_all(&mut self, keys: impl IntoIterator<Item: AsRef<[u8]>>) -> Result<Vec<bool>> {
        let mut fingerprints = Vec::new();
        for key in keys {
            let key = key.as_ref();
            let Some(fingerprint) = self.fingerprint(key) else {
                return Err(Error::NotAUrl(String::from_utf8_lossy(key).chars().take(200).collect()));
            };
            fingerprints.push(fingerprint);
        }
        self.prepare_insert(&fingerprints)?;
        self.check_insert(&fingerprints)?;
        let mut new = Vec::with_capacity(fingerprints.len());
        for batch in fingerprints.chunks(BATCH) {
            // If this save fails, its pages stay in memory, and the next call fails before it adds anything.
            let _ = self.save_if_many_pages_changed();
            self.mark(batch, &mut new)?;
        }
        Ok(new)
    }

    fn prepare_insert(&mut self, keys: &[Fingerprint]) -> Result<()> {
        self.prepare_lookups(keys.len())?;
        self.save_if_many_pages_changed()?;
        match &mut self.storage {
            FilterStorage::Memory(bloom) => bloom.make_room(keys),
            FilterStorage::Paged(_) => Ok(()),
        }
    }

    fn save_if_many_pages_changed(&mut self) -> Result<()> {
        match &self.storage {
            FilterStorage::Paged(paged) if paged.needs_saving() => self.save(),
            _ => Ok(()),
        }
    }

    /// Fails if a fixed filter would fail part of the way through `keys`: at a damaged page, or by being full.
    fn check_insert(&self, keys: &[Fingerprint]) -> Result<()> {
        let Spec { capacity, kind, .. } = self.metadata.spec;
        let room = capacity.saturating_sub(self.held);
        let may_overflow = kind == FilterKind::Fixed && keys.len() as u64 > room;
        let reads_pages = matches!(&self.storage, FilterStorage::Paged(paged) if !paged.is_loaded());
        if keys.len() == 1 || !(may_overflow || reads_pages) {
            return Ok(());
        }
        let found = self.contains_fingerprints(keys)?;
        if may_overflow {
            let absent: HashSet<_> = keys.iter().zip(found).filter(|(_, found)| !found).map(|(key, _)| key).collect();
            if absent.len() as u64 > room {
                return Err(Error::FilterFull { capacity });
            }
        }
        Ok(())
    }

    /// Adds `keys`, and appends to `new` whether each was new. After a failure, `new` covers the keys before it.
    pub(crate) fn insert_fingerprints(&mut self, keys: &[Fingerprint], new: &mut Vec<bool>) -> Result<()> {
        self.prepare_insert(keys)?;
        self.mark(keys, new)
    }

    /// Sets the bits of `keys` while there is room. A full filter still accepts keys that it already holds.
    fn mark(&mut self, mut keys: &[Fingerprint], new: &mut Vec<bool>) -> Result<()> {
        let limit = match self.metadata.spec.kind {
            FilterKind::Fixed => self.metadata.spec.capacity,
            FilterKind::Scalable => u64::MAX,
        };
        while !keys.is_empty() && self.held < limit {
            let room = (limit - self.held).min(keys.len() as u64) as usize;
            let (fitting, rest) = keys.split_at(room);
            keys = rest;
            let start = new.len();
            new.resize(start + fitting.len(), false);
            let result = match &mut self.storage {
                FilterStorage::Memory(bloom) => {
                    bloom.insert_all(fitting, &mut new[start..]);
                    Ok(())
                }
                FilterStorage::Paged(paged) => paged.insert_all(fitting, &mut new[start..]),
            };
            self.held += new[start..].iter().filter(|&&is_new| is_new).count() as u64;
            result.map_err(unreadable(&self.path))?;
        }
        let already_held = self.contains_fingerprints(keys)?.into_iter().take_while(|&found| found).count();
        new.resize(new.len() + already_held, false);
        if already_held < keys.len() {
            return Err(Error::FilterFull { capacity: limit });
        }
        Ok(())
    }

    /// Whether `key` may have been added. `false` is certain.
    pub fn contains(&self, key: impl AsRef<[u8]>) -> Result<bool> {
        Ok(self.contains_all([key])?[0])
    }

    /// As [`Self::contains`] for each key, and several times quicker for a fixed filter in memory.
    pub fn contains_all(&self, keys: impl IntoIterator<Item: AsRef<[u8]>>) -> Result<Vec<bool>> {
        let keys: Vec<_> = keys.into_iter().map(|key| self.fingerprint(key.as_ref())).collect();
        let valid_keys: Vec<_> = keys.iter().flatten().copied().collect();
        let mut found = self.contains_fingerprints(&valid_keys)?.into_iter();
        // A key that is not a URL cannot have been added.
        Ok(keys.iter().map(|key| key.is_some() && found.next() == Some(true)).collect())
    }

    pub(crate) fn contains_fingerprints(&self, keys: &[Fingerprint]) -> Result<Vec<bool>> {
        let mut found = vec![false; keys.len()];
        match &self.storage {
            FilterStorage::Memory(bloom) => bloom.contains_all(keys, &mut found),
            FilterStorage::Paged(paged) => paged.contains_all(keys, &mut found).map_err(unreadable(&self.path))?,
        }
        Ok(found)
    }

    /// Stores the new keys of a filter from [`Self::create`] or [`Self::edit`], and does nothing for any other.
    ///
    /// If it is interrupted, the file still has every key of earlier saves. A fixed filter that is not in
    /// memory also saves by itself, before an insert, when 256 MiB of it have changed.
    pub fn save(&mut self) -> Result<()> {
        if self.held > self.saved { self.save_changes() } else { Ok(()) }
    }

    /// As [`Self::save`], even if the count has not grown.
    pub(super) fn save_changes(&mut self) -> Result<()> {
        let Some(lock) = &mut self.lock else { return Ok(()) };
        match &mut self.storage {
            FilterStorage::Paged(paged) => {
                paged.save(KeyCount { held: self.saved, saving: self.held }).or_cannot("write", &self.path)?
            }
            FilterStorage::Memory(bloom) => {
                *lock =
                    file::replace(&self.path, lock, |file| file::write_whole(file, self.held, &self.metadata, bloom))?
            }
        }
        self.saved = self.held;
        Ok(())
    }

    /// What the filter holds, costs and risks.
    pub fn info(&self) -> FilterInfo {
        let FilterMetadata { spec, layout, keys } = &self.metadata;
        FilterInfo {
            kind: spec.kind,
            keys: if keys.is_some() { "url" } else { "raw" },
            count: self.held,
            capacity: spec.capacity,
            bytes: layout.bytes(self.held),
            error_rate: spec.error_rate,
            false_positive_rate: layout.error_rate(self.held),
        }
    }

    /// The expected number of new keys that were taken for duplicates since the filter held `count` keys.
    pub(crate) fn expected_loss_since(&self, count: u64) -> f64 {
        self.metadata.layout.expected_loss(count, self.held)
    }
}

impl std::fmt::Debug for Filter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Filter").field(&self.path).field(&self.info()).finish()
    }
}
