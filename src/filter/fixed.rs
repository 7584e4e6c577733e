//! A fixed filter's pages in memory, and the loops that work on batches of keys.
//!
//! A key costs one cache miss for each of its lines. Those of later keys are prefetched while
//! earlier ones are worked on, and huge pages keep the misses from also missing the TLB.

use std::io;
use std::ops::Range;

use memmap2::MmapMut;

use super::fixed_layout::{CacheLine, FilterPage, FixedLayout, PAGE_BYTES};
use crate::normalize::Fingerprint;

/// How many keys ahead lines are prefetched.
const AHEAD: usize = 16;

pub(crate) struct Fixed {
    pub(super) layout: FixedLayout,
    /// The numbers of the pages in `memory`: all pages of the filter, or those of one part.
    pub(super) range: Range<u64>,
    memory: MmapMut,
}

#[inline(always)]
fn prefetch(line: &CacheLine) {
    #[cfg(target_arch = "x86_64")]
    safe_arch::prefetch_t0(line);
    #[cfg(not(target_arch = "x86_64"))]
    std::hint::black_box(line[0]);
}

/// Runs `work`, compiled for the widest vectors that this CPU has.
#[inline(always)]
#[allow(unsafe_code, reason = "without a variable shift for vectors, the eight bits of a line are set one by one")]
fn vectorized(work: impl FnOnce()) {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx512f,avx512vl,bmi2")]
        fn with_avx512(work: impl FnOnce()) {
            work();
        }
        #[target_feature(enable = "avx2,bmi2")]
        fn with_avx2(work: impl FnOnce()) {
            work();
        }
        if is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512vl")
            && is_x86_feature_detected!("bmi2")
        {
            // SAFETY: the CPU has the features that the function is compiled for.
            return unsafe { with_avx512(work) };
        } else if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("bmi2") {
            // SAFETY: the CPU has the features that the function is compiled for.
            return unsafe { with_avx2(work) };
        }
    }
    work();
}

impl Fixed {
    pub fn new(layout: FixedLayout, range: Range<u64>) -> io::Result<Self> {
        let memory = MmapMut::map_anon((range.end - range.start) as usize * PAGE_BYTES)?;
        #[cfg(target_os = "linux")]
        let _ = memory.advise(memmap2::Advice::HugePage);
        Ok(Self { layout, range, memory })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.memory
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.memory
    }

    /// Marks `keys`, and sets in `new` whether each was absent before. The page of every key must be in `range`.
    pub fn insert_all(&mut self, keys: &[Fingerprint], new: &mut [bool]) {
        let layout = self.layout;
        let first_page = self.range.start;
        let pages: &mut [FilterPage] = bytemuck::cast_slice_mut(&mut self.memory);
        vectorized(
            #[inline(always)]
            || {
                let page_index = |key| (layout.page_of(key) - first_page) as usize;
                let lag = AHEAD.min(keys.len());
                for at in 0..keys.len() + lag {
                    if let Some(&key) = keys.get(at) {
                        for (line, _) in layout.lines_of(key) {
                            prefetch(&pages[page_index(key)][line]);
                        }
                    }
                    if let Some(earlier) = at.checked_sub(lag) {
                        new[earlier] = layout.insert(&mut pages[page_index(keys[earlier])], keys[earlier]);
                    }
                }
            },
        );
    }

    /// Sets in `found` whether each of `keys` may be present. The page of every key must be in `range`.
    pub fn contains_all(&self, keys: &[Fingerprint], found: &mut [bool]) {
        let layout = self.layout;
        let first_page = self.range.start;
        let pages: &[FilterPage] = bytemuck::cast_slice(&self.memory);
        vectorized(
            #[inline(always)]
            || {
                let page = |key| &pages[(layout.page_of(key) - first_page) as usize];
                let lag = AHEAD.min(keys.len());
                for at in 0..keys.len() + lag {
                    if let Some(&key) = keys.get(at) {
                        for (line, _) in layout.lines_of(key) {
                            prefetch(&page(key)[line]);
                        }
                    }
                    if let Some(earlier) = at.checked_sub(lag) {
                        found[earlier] = layout.contains(page(keys[earlier]), keys[earlier]);
                    }
                }
            },
        );
    }
}
