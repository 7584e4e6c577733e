//! A fixed filter in a file, read and written a page at a time.
//!
//! After the head comes a table with a checksum for each page, and then the pages. Saving marks
//! the changed pages in the table, writes them, and then writes their checksums, with a sync after
//! each step. Bits are only ever set, so a marked page has every earlier key in whatever state a
//! crash leaves it, and is taken as it is.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;
use std::time::Duration;

use super::file::KeyCount;
use super::fixed::Fixed;
use super::fixed_layout::{FilterPage, FixedLayout, PAGE_BYTES};
use crate::normalize::Fingerprint;
use crate::storage::block_file::damaged;

/// Stands in the table in place of the checksum of a page that is being written.
const BEING_WRITTEN: [u8; 4] = *b"WRIT";
/// Pages are read and written in runs of up to this many.
const RUN_PAGES: usize = 1024;
/// The length of a run in a merge, which is longer because each run costs two syncs.
const MERGE_PAGES: usize = 16 * RUN_PAGES;
/// A save is due when this many pages outside the loaded range have changed.
const MAX_CHANGED_PAGES: usize = 1 << 16;
/// How often a page with a wrong checksum is read, since a writer may be changing it at that moment.
const READ_TRIES: u32 = 4;

pub(super) struct Paged {
    file: File,
    layout: FixedLayout,
    offsets: FileOffsets,
    loaded: Option<LoadedPages>,
    /// The pages outside `loaded` that have unsaved changes, by number.
    changed_pages: BTreeMap<u64, Box<FilterPage>>,
}

/// A range of pages in memory.
struct LoadedPages {
    filter: Fixed,
    /// For each page of the range, whether it has unsaved changes.
    is_changed: Vec<bool>,
}

/// Consecutive pages.
#[derive(Clone, Copy)]
struct PageRun<'a> {
    first_page: u64,
    bytes: &'a [u8],
}

impl LoadedPages {
    /// Whether the page of every key is in the range.
    fn covers(&self, keys: &[Fingerprint]) -> bool {
        let Fixed { layout, range, .. } = &self.filter;
        *range == (0..layout.pages) || keys.iter().all(|&key| range.contains(&layout.page_of(key)))
    }

    fn insert_all(&mut self, keys: &[Fingerprint], new: &mut [bool]) {
        self.filter.insert_all(keys, new);
        let layout = self.filter.layout;
        let first_page = self.filter.range.start;
        for (&key, &is_new) in keys.iter().zip(new.iter()) {
            self.is_changed[(layout.page_of(key) - first_page) as usize] |= is_new;
        }
    }

    fn changed_runs(&self) -> impl Iterator<Item = PageRun<'_>> + Clone {
        let runs = self.is_changed.chunks(RUN_PAGES).flat_map(|flags| flags.chunk_by(|one, other| one == other));
        let mut end = 0;
        runs.filter_map(move |flags| {
            let start = end;
            end += flags.len();
            if !flags[0] {
                return None;
            }
            let bytes = &self.filter.bytes()[start * PAGE_BYTES..end * PAGE_BYTES];
            Some(PageRun { first_page: self.filter.range.start + start as u64, bytes })
        })
    }
}

/// A page's checksum. That of an empty page is 0, so that a new file can be left all zeros.
fn checksum(page: &[u8]) -> [u8; 4] {
    static OF_ZEROS: LazyLock<u32> = LazyLock::new(|| crc32fast::hash(&[0; PAGE_BYTES]));
    (crc32fast::hash(page) ^ *OF_ZEROS).to_le_bytes()
}

/// Where the parts of a file start, in bytes.
pub(super) struct FileOffsets {
    table: u64,
    pages: u64,
    /// The length of the file.
    pub end: u64,
}

impl FileOffsets {
    pub fn of(head_bytes: usize, layout: FixedLayout) -> Self {
        let table = head_bytes.next_multiple_of(PAGE_BYTES) as u64;
        let pages = table + (4 * layout.pages).next_multiple_of(PAGE_BYTES as u64);
        Self { table, pages, end: pages + layout.bytes() }
    }

    fn checksum(&self, page_number: u64) -> u64 {
        self.table + 4 * page_number
    }

    fn page(&self, page_number: u64) -> u64 {
        self.pages + page_number * PAGE_BYTES as u64
    }
}

pub(super) fn write_empty(mut file: &File, head: &[u8], layout: FixedLayout) -> io::Result<()> {
    let length = FileOffsets::of(head.len(), layout).end;
    file.write_all(head)?;
    file.set_len(length)?;
    #[cfg(target_os = "linux")]
    match rustix::fs::fallocate(file, rustix::fs::FallocateFlags::empty(), 0, length) {
        Err(rustix::io::Errno::OPNOTSUPP) => {}
        result => result?,
    }
    Ok(())
}

impl Paged {
    pub fn new(file: File, head_bytes: usize, layout: FixedLayout) -> io::Result<Self> {
        if !layout.is_valid() {
            return Err(damaged("its size is impossible"));
        }
        let offsets = FileOffsets::of(head_bytes, layout);
        let length = file.metadata()?.len();
        if length < offsets.end {
            return Err(damaged("it is cut short"));
        }
        if length > offsets.end {
            return Err(damaged("it has bytes after its end"));
        }
        Ok(Self { file, layout, offsets, loaded: None, changed_pages: BTreeMap::new() })
    }

    pub fn layout(&self) -> FixedLayout {
        self.layout
    }

    /// Reads and checks the pages from `first` on.
    fn read(&self, first: u64, bytes: &mut [u8]) -> io::Result<()> {
        let mut sums = vec![[0; 4]; bytes.len() / PAGE_BYTES];
        for attempt in 0..READ_TRIES {
            self.file.read_exact_at(bytes, self.offsets.page(first))?;
            self.file.read_exact_at(sums.as_flattened_mut(), self.offsets.checksum(first))?;
            if bytes.chunks(PAGE_BYTES).zip(&sums).all(|(page, &sum)| sum == BEING_WRITTEN || sum == checksum(page)) {
                return Ok(());
            }
            std::thread::sleep(Duration::from_millis(attempt.into()));
        }
        Err(damaged("a checksum does not match"))
    }

    fn read_page(&self, number: u64) -> io::Result<Box<FilterPage>> {
        let mut page = Box::new([[0; 8]; 64]);
        self.read(number, bytemuck::bytes_of_mut(&mut *page))?;
        Ok(page)
    }

    /// Checks the whole file, and estimates from its bits how many keys it holds.
    pub fn check(&self) -> io::Result<u64> {
        let mut words = vec![0u64; RUN_PAGES * PAGE_BYTES / 8];
        let mut ones = 0;
        for first in (0..self.layout.pages).step_by(RUN_PAGES) {
            let pages = (self.layout.pages - first).min(RUN_PAGES as u64) as usize;
            words.truncate(pages * PAGE_BYTES / 8);
            self.read(first, bytemuck::cast_slice_mut(&mut words))?;
            ones += words.iter().map(|word| u64::from(word.count_ones())).sum::<u64>();
        }
        Ok(self.layout.keys_for(ones))
    }

    /// Calls `visit` with each run of pages ORed with the same run of `other`, and with whether that set any new bit.
    fn for_each_union_run(
        &self,
        other: &Self,
        mut visit: impl FnMut(PageRun, bool) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut bytes = Vec::new();
        let mut other_bytes = Vec::new();
        for first_page in (0..self.layout.pages).step_by(MERGE_PAGES) {
            let length = (self.layout.pages - first_page).min(MERGE_PAGES as u64) as usize * PAGE_BYTES;
            bytes.resize(length, 0);
            self.read(first_page, &mut bytes)?;
            other_bytes.resize(length, 0);
            other.read(first_page, &mut other_bytes)?;
            let mut added = 0;
            for (byte, other_byte) in bytes.iter_mut().zip(&other_bytes) {
                added |= other_byte & !*byte;
                *byte |= other_byte;
            }
            visit(PageRun { first_page, bytes: &bytes }, added != 0)?;
        }
        Ok(())
    }

    /// Checks both files, which have one layout, and estimates how many keys they hold together.
    pub fn keys_in_union(&self, other: &Self) -> io::Result<u64> {
        let mut ones = 0;
        self.for_each_union_run(other, |run, _| {
            let (words, _) = run.bytes.as_chunks();
            for &word in words {
                ones += u64::from(u64::from_le_bytes(word).count_ones());
            }
            Ok(())
        })?;
        Ok(self.layout.keys_for(ones))
    }

    /// Sets the bits of `other` in the file, whose count goes from `held` to `union_count`.
    ///
    /// There must be no unsaved changes.
    pub fn add_all(&mut self, other: &Self, held: u64, union_count: u64) -> io::Result<()> {
        self.loaded = None;
        KeyCount { held, saving: union_count }.write(&self.file)?;
        self.for_each_union_run(other, |run, has_changed| {
            if has_changed {
                self.write_runs(std::iter::once(run))?;
            }
            Ok(())
        })?;
        KeyCount::settled(union_count).write(&self.file)?;
        self.file.sync_data()
    }

    pub fn is_loaded(&self) -> bool {
        self.loaded.is_some()
    }

    /// Reads `range` into memory. No pages may be loaded yet.
    pub fn load(&mut self, range: Range<u64>) -> io::Result<()> {
        let mut filter = Fixed::new(self.layout, range.clone())?;
        let mut is_changed = vec![false; (range.end - range.start) as usize];
        let buffers = filter.bytes_mut().chunks_mut(RUN_PAGES * PAGE_BYTES);
        for (first_page, buffer) in range.clone().step_by(RUN_PAGES).zip(buffers) {
            self.read(first_page, buffer)?;
        }
        for (number, page) in self.changed_pages.extract_if(range.clone(), |_, _| true) {
            let index = (number - range.start) as usize;
            filter.bytes_mut()[index * PAGE_BYTES..][..PAGE_BYTES].copy_from_slice(bytemuck::bytes_of(&*page));
            is_changed[index] = true;
        }
        self.loaded = Some(LoadedPages { filter, is_changed });
        Ok(())
    }

    pub fn contains_all(&self, keys: &[Fingerprint], found: &mut [bool]) -> io::Result<()> {
        if let Some(loaded) = &self.loaded
            && loaded.covers(keys)
        {
            loaded.filter.contains_all(keys, found);
            return Ok(());
        }
        for (&key, is_found) in keys.iter().zip(found) {
            *is_found = self.contains(key)?;
        }
        Ok(())
    }

    fn contains(&self, key: Fingerprint) -> io::Result<bool> {
        if let Some(loaded) = &self.loaded
            && loaded.covers(&[key])
        {
            let mut found = [false];
            loaded.filter.contains_all(&[key], &mut found);
            return Ok(found[0]);
        }
        let number = self.layout.page_of(key);
        if let Some(page) = self.changed_pages.get(&number) {
            return Ok(self.layout.contains(page, key));
        }
        let page = self.read_page(number)?;
        Ok(self.layout.contains(&page, key))
    }

    pub fn insert_all(&mut self, keys: &[Fingerprint], new: &mut [bool]) -> io::Result<()> {
        if let Some(loaded) = &mut self.loaded
            && loaded.covers(keys)
        {
            loaded.insert_all(keys, new);
            return Ok(());
        }
        for (&key, is_new) in keys.iter().zip(new) {
            *is_new = self.insert(key)?;
        }
        Ok(())
    }

    /// Marks `key`, and tells whether it was certainly absent before.
    fn insert(&mut self, key: Fingerprint) -> io::Result<bool> {
        if let Some(loaded) = &mut self.loaded
            && loaded.covers(&[key])
        {
            let mut new = [false];
            loaded.insert_all(&[key], &mut new);
            return Ok(new[0]);
        }
        let number = self.layout.page_of(key);
        if let Some(page) = self.changed_pages.get_mut(&number) {
            return Ok(self.layout.insert(page, key));
        }
        let mut page = self.read_page(number)?;
        let is_new = self.layout.insert(&mut page, key);
        if is_new {
            self.changed_pages.insert(number, page);
        }
        Ok(is_new)
    }

    pub fn needs_saving(&self) -> bool {
        self.changed_pages.len() >= MAX_CHANGED_PAGES
    }

    /// All pages with unsaved changes.
    fn changed_runs(&self) -> impl Iterator<Item = PageRun<'_>> + Clone {
        let loaded = self.loaded.iter().flat_map(LoadedPages::changed_runs);
        let others = self
            .changed_pages
            .iter()
            .map(|(&number, page)| PageRun { first_page: number, bytes: bytemuck::bytes_of(&**page) });
        loaded.chain(others)
    }

    /// Writes `runs` in the three steps that keep every earlier key through a crash. The caller makes the last sync.
    fn write_runs<'a>(&self, runs: impl Iterator<Item = PageRun<'a>> + Clone) -> io::Result<()> {
        for run in runs.clone() {
            let marks = BEING_WRITTEN.repeat(run.bytes.len() / PAGE_BYTES);
            self.file.write_all_at(&marks, self.offsets.checksum(run.first_page))?;
        }
        self.file.sync_data()?;
        for run in runs.clone() {
            self.file.write_all_at(run.bytes, self.offsets.page(run.first_page))?;
        }
        self.file.sync_data()?;
        for run in runs {
            let checksums: Vec<u8> = run.bytes.chunks(PAGE_BYTES).flat_map(checksum).collect();
            self.file.write_all_at(&checksums, self.offsets.checksum(run.first_page))?;
        }
        Ok(())
    }

    pub fn save(&mut self, count: KeyCount) -> io::Result<()> {
        count.write(&self.file)?;
        self.write_runs(self.changed_runs())?;
        KeyCount::settled(count.saving).write(&self.file)?;
        self.file.sync_data()?;
        self.changed_pages.clear();
        if let Some(loaded) = &mut self.loaded {
            loaded.is_changed.fill(false);
        }
        Ok(())
    }
}
