//! A fixed filter's pages in memory, and the loops that work on batches of keys.
//!
//! A key costs one cache miss for each of its lines. Those of later keys are prefetched while
//! earlier ones are worked on, and huge pages keep the misses from also missing the TLB.

use std::io;
use std::ops::Range;

use memmap2::MmapMut;

use super::fixed_layout::{FixedLayout, Line, PAGE_BYTES, Page};
use crate::normalize::Fingerprint;

/// How many keys ahead lines are prefetched.
const AHEAD: usize = 16;

pub(crate) struct Fixed {
    pub(super) layout: FixedLayout,
    /// The pages that are here: all of them, or one part of a file's.
    pub(super) range: Range<u64>,
    memory: MmapMut,
}

#[inline(always)]
fn prefetch(line: &Line) {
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
            // SAFETY: as above.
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

    /// The page of every key must be here.
    pub fn insert_all(&mut self, keys: &[Fingerprint], new: &mut [bool]) {
        let (layout, first, pages) =
            (self.layout, self.range.start, bytemuck::cast_slice_mut::<u8, Page>(&mut self.memory));
        vectorized(
            #[inline(always)]
            || {
                let place = |key| (layout.page_of(key) - first) as usize;
                for at in 0..keys.len() + AHEAD.min(keys.len()) {
                    if let Some(&key) = keys.get(at) {
                        layout.lines_of(key).for_each(|(line, _)| prefetch(&pages[place(key)][line]));
                    }
                    if let Some(at) = at.checked_sub(AHEAD.min(keys.len())) {
                        new[at] = layout.insert(&mut pages[place(keys[at])], keys[at]);
                    }
                }
            },
        );
    }

    /// The page of every key must be here.
    pub fn contains_all(&self, keys: &[Fingerprint], found: &mut [bool]) {
        let (layout, first, pages) = (self.layout, self.range.start, bytemuck::cast_slice::<u8, Page>(&self.memory));
        vectorized(
            #[inline(always)]
            || {
                let page = |key| &pages[(layout.page_of(key) - first) as usize];
                for at in 0..keys.len() + AHEAD.min(keys.len()) {
                    if let Some(&key) = keys.get(at) {
                        layout.lines_of(key).for_each(|(line, _)| prefetch(&page(key)[line]));
                    }
                    if let Some(at) = at.checked_sub(AHEAD.min(keys.len())) {
                        found[at] = layout.contains(page(keys[at]), keys[at]);
                    }
                }
            },
        );
    }
}
