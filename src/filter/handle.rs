//! A filter as its users see it: either kind, in memory or in a file, with keys as text.

use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};

use foldhash::HashSet;
use serde::Serialize;

use super::file::{self, About, Count, unreadable};
use super::paged::{self, Paged};
use super::{Bloom, FilterKind, Layout, Spec, memory};
use crate::error::{IoContext, Result};
use crate::normalize::Fingerprint;
use crate::sealed::damaged;
use crate::{Error, KeyRules};

/// Keys are inserted in batches of this many.
const BATCH: usize = 1024;
/// A file this small is read, and so checked, whole.
const SMALL_FILE_BYTES: u64 = 1 << 20;

/// What a new [`Filter`] is to do.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct FilterSettings {
    /// The number of keys that it is sized for.
    pub capacity: u64,
    /// The most that it may claim keys which it does not hold.
    pub error_rate: f64,
    /// Whether it grows past its capacity.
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

    fn about(&self) -> Result<About> {
        self.spec().check_ranges()?;
        Ok(About { spec: self.spec(), layout: Layout::of(self.spec()), keys: self.urls.clone() })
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
    /// The number of keys that it was sized for.
    pub capacity: u64,
    /// The size of its bits.
    pub bytes: u64,
    /// The bound on `false_positive_rate`.
    pub error_rate: f64,
    /// The chance that it claims a key which it does not hold.
    pub false_positive_rate: f64,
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

    /// The pages that its keys can fall in.
    fn pages(self, pages: u64) -> Range<u64> {
        let [start, end] = [self.index, self.index + 1].map(|edge| u128::from(pages) * u128::from(edge));
        (start / u128::from(self.of)) as u64..end.div_ceil(self.of.into()) as u64
    }
}

pub(super) enum Bits {
    Memory(Bloom),
    Paged(Paged),
}

/// A Bloom filter: a set that never forgets a key, and claims others only at its error rate.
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
    pub(super) about: About,
    pub(super) bits: Bits,
    pub(super) held: u64,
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
        let about = settings.about()?;
        let bits = Bits::Memory(Bloom::new(about.layout).or_cannot("find memory for", Path::new("the filter"))?);
        Ok(Self { about, bits, held: 0, saved: 0, path: PathBuf::new(), lock: None, part: Part::WHOLE, reads: 0 })
    }

    /// Makes an empty filter in a new file, and opens it as [`Self::edit`] does.
    pub fn create(path: impl AsRef<Path>, settings: &FilterSettings) -> Result<Self> {
        let (path, about) = (path.as_ref(), settings.about()?);
        if path.symlink_metadata().is_ok() {
            return Err(Error::FilterExists(path.to_owned()));
        }
        let head = file::head(Count::default(), &about);
        let lock = match about.layout {
            Layout::Fixed(layout) => {
                about.spec.check_room(paged::offsets(head.len(), layout)[2], file::free_disk(path)?, "free disk")?;
                file::create(path, |file| paged::write_empty(file, &head, layout))?
            }
            layout => {
                about.spec.check_memory()?;
                file::create(path, |file| file::write_whole(file, 0, &about, &Bloom::new(layout)?))?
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
        let (count, about, mut blocks) = file::read_head(&file, path)?;
        let mut held = count.held;
        about.layout.check_loading(held)?;
        let read = || match about.layout {
            Layout::Fixed(layout) => {
                let mut paged = Paged::new(file, file::head(count, &about).len(), layout)?;
                // The last writer was stopped while it saved, with some of its keys written.
                if lock.is_some() && count.saving > count.held {
                    held = paged.check()?.clamp(count.held, count.saving);
                }
                if layout.bytes() <= SMALL_FILE_BYTES {
                    paged.load(0..layout.pages)?;
                }
                Ok(Bits::Paged(paged))
            }
            layout => {
                let bloom = Bloom::read(layout, &mut blocks)?;
                if blocks.is_at_end() { Ok(Bits::Memory(bloom)) } else { Err(damaged("it has bytes after its end")) }
            }
        };
        let bits = { read }().map_err(unreadable(path))?;
        Ok(Self { about, bits, held, saved: count.held, path: path.to_owned(), lock, part: Part::WHOLE, reads: 0 })
    }

    /// Reads a fixed filter's file into memory if it fits in two thirds of that, which makes many look-ups much quicker.
    pub fn load(&mut self) -> Result<()> {
        let Bits::Paged(paged) = &mut self.bits else { return Ok(()) };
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

    /// Says that `keys` more look-ups are coming. The file is loaded once reading page by page has cost about as much.
    pub(crate) fn expect(&mut self, keys: usize) -> Result<()> {
        let Layout::Fixed(layout) = self.about.layout else { return Ok(()) };
        let enough = (layout.pages / u64::from(self.part.of) / 16).clamp(1000, 50_000);
        let before = self.reads;
        self.reads += keys as u64;
        if before < enough && self.reads >= enough { self.load() } else { Ok(()) }
    }

    /// Reads all of the file, and checks it.
    pub(crate) fn check(&self) -> Result<()> {
        if let Bits::Paged(paged) = &self.bits {
            paged.check().map(drop).map_err(unreadable(&self.path))
        } else {
            Ok(())
        }
    }

    pub(crate) fn rules(&self) -> Option<&KeyRules> {
        self.about.keys.as_ref()
    }

    #[inline]
    fn fingerprint(&self, key: &[u8]) -> Option<Fingerprint> {
        self.rules()
            .map_or_else(|| Some(Fingerprint::of(key)), |rules| rules.fingerprint_text(str::from_utf8(key).ok()?))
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
            let not_a_url = || Error::NotAUrl(String::from_utf8_lossy(key.as_ref()).chars().take(200).collect());
            fingerprints.push(self.fingerprint(key.as_ref()).ok_or_else(not_a_url)?);
        }
        self.prepare_insert(&fingerprints)?;
        self.check_insert(&fingerprints)?;
        let mut new = Vec::with_capacity(fingerprints.len());
        for batch in fingerprints.chunks(BATCH) {
            // If this save fails, its pages stay in memory, and the next call fails before it adds anything.
            _ = self.save_if_crowded();
            self.mark(batch, &mut new)?;
        }
        Ok(new)
    }

    fn prepare_insert(&mut self, keys: &[Fingerprint]) -> Result<()> {
        self.expect(keys.len())?;
        self.save_if_crowded()?;
        match &mut self.bits {
            Bits::Memory(bloom) => bloom.make_room(keys),
            Bits::Paged(_) => Ok(()),
        }
    }

    fn save_if_crowded(&mut self) -> Result<()> {
        match &self.bits {
            Bits::Paged(paged) if paged.needs_saving() => self.save(),
            _ => Ok(()),
        }
    }

    /// Fails if a fixed filter would fail part of the way through `keys`: at a damaged page, or by being full.
    fn check_insert(&self, keys: &[Fingerprint]) -> Result<()> {
        let Spec { capacity, kind, .. } = self.about.spec;
        let room = capacity.saturating_sub(self.held);
        let may_overflow = kind == FilterKind::Fixed && keys.len() as u64 > room;
        let reads_pages = matches!(&self.bits, Bits::Paged(paged) if !paged.is_loaded());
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

    /// Appends to `new` an answer for each key, or for those before the one at which it fails.
    pub(crate) fn insert_fingerprints(&mut self, keys: &[Fingerprint], new: &mut Vec<bool>) -> Result<()> {
        self.prepare_insert(keys)?;
        self.mark(keys, new)
    }

    fn mark(&mut self, mut keys: &[Fingerprint], new: &mut Vec<bool>) -> Result<()> {
        let limit = if self.about.spec.kind == FilterKind::Fixed { self.about.spec.capacity } else { u64::MAX };
        while !keys.is_empty() && self.held < limit {
            let (fitting, start) =
                (keys.split_off(..(limit - self.held).min(keys.len() as u64) as usize).unwrap_or_default(), new.len());
            new.resize(start + fitting.len(), false);
            let result = match &mut self.bits {
                Bits::Memory(bloom) => {
                    bloom.insert_all(fitting, &mut new[start..]);
                    Ok(())
                }
                Bits::Paged(paged) => paged.insert_all(fitting, &mut new[start..]),
            };
            self.held += new[start..].iter().filter(|&&new| new).count() as u64;
            result.map_err(unreadable(&self.path))?;
        }
        let known = self.contains_fingerprints(keys)?.into_iter().take_while(|&found| found).count();
        new.resize(new.len() + known, false);
        if known == keys.len() { Ok(()) } else { Err(Error::FilterFull { capacity: limit }) }
    }

    /// Whether `key` may have been added. `false` is certain.
    pub fn contains(&self, key: impl AsRef<[u8]>) -> Result<bool> {
        Ok(self.contains_all([key])?[0])
    }

    /// As [`Self::contains`] for each key, and several times quicker for a fixed filter in memory.
    pub fn contains_all(&self, keys: impl IntoIterator<Item: AsRef<[u8]>>) -> Result<Vec<bool>> {
        let keys: Vec<_> = keys.into_iter().map(|key| self.fingerprint(key.as_ref())).collect();
        let mut found = self.contains_fingerprints(&keys.iter().flatten().copied().collect::<Vec<_>>())?.into_iter();
        Ok(keys.iter().map(|key| key.is_some() && found.next() == Some(true)).collect())
    }

    pub(crate) fn contains_fingerprints(&self, keys: &[Fingerprint]) -> Result<Vec<bool>> {
        let mut found = vec![false; keys.len()];
        match &self.bits {
            Bits::Memory(bloom) => bloom.contains_all(keys, &mut found),
            Bits::Paged(paged) => paged.contains_all(keys, &mut found).map_err(unreadable(&self.path))?,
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
        match &mut self.bits {
            Bits::Paged(paged) => {
                paged.save(Count { held: self.saved, saving: self.held }).or_cannot("write", &self.path)?
            }
            Bits::Memory(bloom) => {
                *lock = file::replace(&self.path, lock, |file| file::write_whole(file, self.held, &self.about, bloom))?
            }
        }
        self.saved = self.held;
        Ok(())
    }

    /// What it holds, costs and risks.
    pub fn info(&self) -> FilterInfo {
        let About { spec: Spec { capacity, error_rate, kind }, layout, ref keys } = self.about;
        let (bytes, false_positive_rate) = (layout.bytes(self.held), layout.error_rate(self.held));
        FilterInfo {
            kind,
            keys: if keys.is_some() { "url" } else { "raw" },
            count: self.held,
            capacity,
            bytes,
            error_rate,
            false_positive_rate,
        }
    }

    /// The expected number of new keys that it took for old ones, since it held `count`.
    pub(crate) fn expected_loss_since(&self, count: u64) -> f64 {
        self.about.layout.expected_loss(count, self.held)
    }
}

impl std::fmt::Debug for Filter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Filter").field(&self.path).field(&self.info()).finish()
    }
}
