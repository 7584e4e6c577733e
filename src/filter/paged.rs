//! A fixed filter in a file, read and written a page at a time.
//!
//! After the head comes a table with a checksum for each page, and then the pages. Saving marks
//! the changed pages in the table, writes them, and then writes their checksums, with a sync after
//! each step. Bits are only ever set, so a marked page has every earlier key in whatever state a
//! crash leaves it, and is taken as it is.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;
use std::time::Duration;

use super::file::Count;
use super::fixed::Fixed;
use super::fixed_layout::{FixedLayout, PAGE_BYTES, Page};
use crate::normalize::Fingerprint;
use crate::sealed::damaged;

const BEING_WRITTEN: [u8; 4] = *b"WRIT";
/// Pages are read and written in runs of up to this many.
const RUN_PAGES: usize = 1024;
/// Each run of a merge costs two syncs, so they are longer.
const MERGE_PAGES: usize = 16 * RUN_PAGES;
/// The most changed pages that are held one by one.
const MAX_LOOSE_PAGES: usize = 1 << 16;
/// A reader may meet a page while a writer is changing it.
const READ_TRIES: u32 = 4;

pub(super) struct Paged {
    file: File,
    layout: FixedLayout,
    /// Where the table and the pages start.
    table: u64,
    pages: u64,
    /// The pages in memory, each with whether it has changed.
    loaded: Option<(Fixed, Vec<bool>)>,
    /// Changed pages outside those.
    loose: BTreeMap<u64, Box<Page>>,
}

/// It is 0 for an empty page, so that a new file needs no writing.
fn checksum(page: &[u8]) -> [u8; 4] {
    static OF_ZEROS: LazyLock<u32> = LazyLock::new(|| crc32fast::hash(&[0; PAGE_BYTES]));
    (crc32fast::hash(page) ^ *OF_ZEROS).to_le_bytes()
}

/// Where the table starts, where the pages do, and where the file ends.
pub(super) fn offsets(head_bytes: usize, layout: FixedLayout) -> [u64; 3] {
    let table = head_bytes.next_multiple_of(PAGE_BYTES) as u64;
    let pages = table + (4 * layout.pages).next_multiple_of(PAGE_BYTES as u64);
    [table, pages, pages + layout.bytes()]
}

pub(super) fn write_empty(mut file: &File, head: &[u8], layout: FixedLayout) -> io::Result<()> {
    let [.., length] = offsets(head.len(), layout);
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
        let [table, pages, length] =
            layout.is_valid().then(|| offsets(head_bytes, layout)).ok_or_else(|| damaged("its size is impossible"))?;
        match file.metadata()?.len() {
            found if found < length => Err(damaged("it is cut short")),
            found if found > length => Err(damaged("it has bytes after its end")),
            _ => Ok(Self { file, layout, table, pages, loaded: None, loose: BTreeMap::new() }),
        }
    }

    pub fn layout(&self) -> FixedLayout {
        self.layout
    }

    /// Reads and checks the pages from `first` on.
    fn read(&self, first: u64, bytes: &mut [u8]) -> io::Result<()> {
        let mut sums = vec![[0; 4]; bytes.len() / PAGE_BYTES];
        for attempt in 0..READ_TRIES {
            self.file.read_exact_at(bytes, self.pages + first * PAGE_BYTES as u64)?;
            self.file.read_exact_at(sums.as_flattened_mut(), self.table + 4 * first)?;
            if bytes.chunks(PAGE_BYTES).zip(&sums).all(|(page, &sum)| sum == BEING_WRITTEN || sum == checksum(page)) {
                return Ok(());
            }
            std::thread::sleep(Duration::from_millis(attempt.into()));
        }
        Err(damaged("a checksum does not match"))
    }

    fn read_page(&self, number: u64) -> io::Result<Box<Page>> {
        let mut page = Box::new([[0; 8]; 64]);
        self.read(number, bytemuck::bytes_of_mut(&mut *page)).map(|()| page)
    }

    /// Checks the whole file, and estimates from its bits how many keys it holds.
    pub fn check(&self) -> io::Result<u64> {
        let (mut words, mut ones) = (vec![0u64; RUN_PAGES * PAGE_BYTES / 8], 0);
        for first in (0..self.layout.pages).step_by(RUN_PAGES) {
            words.truncate((self.layout.pages - first).min(RUN_PAGES as u64) as usize * PAGE_BYTES / 8);
            self.read(first, bytemuck::cast_slice_mut(&mut words))?;
            ones += words.iter().map(|word| u64::from(word.count_ones())).sum::<u64>();
        }
        Ok(self.layout.keys_for(ones))
    }

    /// Calls `visit` with each run of pages of this file and `other` together, and with whether `other` adds to it.
    fn each_united(&self, other: &Self, mut visit: impl FnMut(u64, &[u8], bool) -> io::Result<()>) -> io::Result<()> {
        let (mut bytes, mut more) = (Vec::new(), Vec::new());
        for first in (0..self.layout.pages).step_by(MERGE_PAGES) {
            let length = (self.layout.pages - first).min(MERGE_PAGES as u64) as usize * PAGE_BYTES;
            for (file, buffer) in [(self, &mut bytes), (other, &mut more)] {
                buffer.resize(length, 0);
                file.read(first, buffer)?;
            }
            let mut added = 0;
            for (byte, other_byte) in bytes.iter_mut().zip(&more) {
                added |= other_byte & !*byte;
                *byte |= other_byte;
            }
            visit(first, &bytes, added != 0)?;
        }
        Ok(())
    }

    /// Checks both files, which have one layout, and estimates how many keys they hold together.
    pub fn keys_in_union(&self, other: &Self) -> io::Result<u64> {
        let mut ones = 0;
        self.each_united(other, |_, bytes, _| {
            ones +=
                bytes.as_chunks().0.iter().map(|&word| u64::from(u64::from_le_bytes(word).count_ones())).sum::<u64>();
            Ok(())
        })?;
        Ok(self.layout.keys_for(ones))
    }

    /// Sets the bits of `other` in the file, whose count thereby goes from `held` to `united`. Nothing may be unsaved.
    pub fn add_all(&mut self, other: &Self, held: u64, united: u64) -> io::Result<()> {
        self.loaded = None;
        Count { held, saving: united }.write(&self.file)?;
        self.each_united(
            other,
            |first, bytes, has_changed| {
                if has_changed { self.write_pages(|| [(first, bytes)].into_iter()) } else { Ok(()) }
            },
        )?;
        Count::settled(united).write(&self.file)?;
        self.file.sync_data()
    }

    pub fn is_loaded(&self) -> bool {
        self.loaded.is_some()
    }

    /// Reads `range` into memory. No pages may be loaded yet.
    pub fn load(&mut self, range: Range<u64>) -> io::Result<()> {
        let (mut fixed, mut changed) =
            (Fixed::new(self.layout, range.clone())?, vec![false; (range.end - range.start) as usize]);
        let mut runs = range.clone().step_by(RUN_PAGES).zip(fixed.bytes_mut().chunks_mut(RUN_PAGES * PAGE_BYTES));
        runs.try_for_each(|(first, bytes)| self.read(first, bytes))?;
        for (number, page) in self.loose.extract_if(range.clone(), |_, _| true) {
            let at = (number - range.start) as usize;
            fixed.bytes_mut()[at * PAGE_BYTES..][..PAGE_BYTES].copy_from_slice(bytemuck::bytes_of(&*page));
            changed[at] = true;
        }
        self.loaded = Some((fixed, changed));
        Ok(())
    }

    fn has_all(fixed: &Fixed, keys: &[Fingerprint]) -> bool {
        fixed.range == (0..fixed.layout.pages)
            || keys.iter().all(|&key| fixed.range.contains(&fixed.layout.page_of(key)))
    }

    pub fn contains_all(&self, keys: &[Fingerprint], found: &mut [bool]) -> io::Result<()> {
        match (&self.loaded, keys) {
            (Some((fixed, _)), _) if Self::has_all(fixed, keys) => fixed.contains_all(keys, found),
            (_, &[key]) => {
                let number = self.layout.page_of(key);
                found[0] = match self.loose.get(&number) {
                    Some(page) => self.layout.contains(page, key),
                    None => self.layout.contains(&*self.read_page(number)?, key),
                };
            }
            _ => keys.chunks(1).zip(found.chunks_mut(1)).try_for_each(|(key, found)| self.contains_all(key, found))?,
        }
        Ok(())
    }

    pub fn insert_all(&mut self, keys: &[Fingerprint], new: &mut [bool]) -> io::Result<()> {
        let layout = self.layout;
        match (&mut self.loaded, keys) {
            (Some((fixed, changed)), _) if Self::has_all(fixed, keys) => {
                fixed.insert_all(keys, new);
                keys.iter()
                    .zip(new)
                    .for_each(|(&key, new)| changed[(layout.page_of(key) - fixed.range.start) as usize] |= *new);
            }
            (_, &[key]) => {
                let number = layout.page_of(key);
                let unchanged = (!self.loose.contains_key(&number)).then(|| self.read_page(number)).transpose()?;
                new[0] = match (self.loose.entry(number), unchanged) {
                    (Entry::Occupied(mut page), _) => layout.insert(page.get_mut(), key),
                    (Entry::Vacant(place), Some(page)) if !layout.contains(&page, key) => {
                        layout.insert(place.insert(page), key)
                    }
                    (Entry::Vacant(_), _) => false,
                };
            }
            _ => keys.chunks(1).zip(new.chunks_mut(1)).try_for_each(|(key, new)| self.insert_all(key, new))?,
        }
        Ok(())
    }

    pub fn needs_saving(&self) -> bool {
        self.loose.len() >= MAX_LOOSE_PAGES
    }

    /// The changed pages in runs, each with the number of its first page.
    fn changed(&self) -> impl Iterator<Item = (u64, &[u8])> {
        let loaded = self.loaded.iter().flat_map(|(fixed, changed)| {
            let runs = changed.chunks(RUN_PAGES).flat_map(|pages| pages.chunk_by(|one, other| one == other));
            let placed = runs.scan(0, |next, run| Some((std::mem::replace(next, *next + run.len()), run)));
            placed.filter(|(_, run)| run[0]).map(|(at, run)| {
                (fixed.range.start + at as u64, &fixed.bytes()[at * PAGE_BYTES..][..run.len() * PAGE_BYTES])
            })
        });
        loaded.chain(self.loose.iter().map(|(&number, page)| (number, bytemuck::bytes_of(&**page))))
    }

    /// Writes `runs` of pages, each with the number of its first, so that a crash leaves every earlier key.
    fn write_pages<'a, I: Iterator<Item = (u64, &'a [u8])>>(&self, runs: impl Fn() -> I) -> io::Result<()> {
        let write_table = |sum: fn(&[u8]) -> [u8; 4]| {
            runs().try_for_each(|(first, bytes)| {
                self.file
                    .write_all_at(&bytes.chunks(PAGE_BYTES).flat_map(sum).collect::<Vec<_>>(), self.table + 4 * first)
            })
        };
        write_table(|_| BEING_WRITTEN)?;
        self.file.sync_data()?;
        runs().try_for_each(|(first, bytes)| self.file.write_all_at(bytes, self.pages + first * PAGE_BYTES as u64))?;
        self.file.sync_data()?;
        write_table(checksum)
    }

    pub fn save(&mut self, count: Count) -> io::Result<()> {
        count.write(&self.file)?;
        self.write_pages(|| self.changed())?;
        Count::settled(count.saving).write(&self.file)?;
        self.file.sync_data()?;
        self.loose.clear();
        self.loaded.iter_mut().for_each(|(_, changed)| changed.fill(false));
        Ok(())
    }
}
