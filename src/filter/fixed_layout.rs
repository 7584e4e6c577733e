//! Where a key's bits are in a fixed filter, and how large the filter must be.
//!
//! A key belongs to one 4 KiB page, so that a look-up in a file is one read. The page's 64 cache
//! lines are divided into sections. In each section the key has one line, and one bit in each of
//! that line's eight 64-bit words.

use serde::{Deserialize, Serialize};

use super::Spec;
use crate::normalize::Fingerprint;

pub(super) const PAGE_BYTES: usize = 4096;
const PAGE_LINES: u64 = 64;
const MAX_SECTIONS: u64 = 8;
/// A full filter's expected rate is this much of the requested one, so that a measured rate is below it too.
const MARGIN: f64 = 0.9;

pub(super) type CacheLine = [u64; 8];
pub(super) type FilterPage = [CacheLine; PAGE_LINES as usize];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct FixedLayout {
    pub(super) pages: u64,
    pub(super) sections: u64,
}

/// The first line of `section`.
#[inline(always)]
fn section_start(section: u64, sections: u64) -> u64 {
    // Indexed by the number of sections and then by the section, so that a look-up needs no division.
    const STARTS: [[u8; 16]; 16] = {
        let mut starts = [[0; 16]; 16];
        let mut sections = 1;
        while sections < 16 {
            let mut section = 0;
            while section < 16 {
                starts[sections][section] = (section * PAGE_LINES as usize / sections) as u8;
                section += 1;
            }
            sections += 1;
        }
        starts
    };
    STARTS[sections as usize % 16][section as usize % 16].into()
}

/// The chance that all eight bits of an absent key are set in a section of `lines`, when the page holds `keys`.
///
/// It is the mean of `(1 - (63/64)^j)^8` over the binomial number `j` of keys in the line, by inclusion and exclusion.
fn section_rate(lines: u64, keys: f64) -> f64 {
    const SIGNED_BINOMIALS: [f64; 9] = [1.0, -8.0, 28.0, -56.0, 70.0, -56.0, 28.0, -8.0, 1.0];
    let all_clear = |words: i32| (keys * (-(1.0 - (63.0f64 / 64.0).powi(words)) / lines as f64).ln_1p()).exp();
    (0..).zip(SIGNED_BINOMIALS).map(|(words, factor)| factor * all_clear(words)).sum::<f64>().max(0.0)
}

/// The false-positive rate when pages hold `load` keys on average: the mean over a Poisson number of keys in a page.
fn rate_at(sections: u64, load: f64) -> f64 {
    let page_rate = |keys: f64| {
        (0..sections)
            .map(|at| section_rate(section_start(at + 1, sections) - section_start(at, sections), keys))
            .product::<f64>()
    };
    let spread = load.sqrt();
    let first = (load - 7.0 * spread).max(0.0) as u64;
    let last = (load + 9.0 * spread) as u64 + 12;
    let step = (spread as u64 / 2).max(1);
    // The Poisson probability of `keys`, relative to that of `first`.
    let mut weight = 1.0;
    let mut weights = 0.0;
    let mut rate = 0.0;
    for keys in first..=last {
        if keys.is_multiple_of(step) {
            weights += weight;
            rate += weight * page_rate(keys as f64);
        }
        weight *= load / (keys + 1) as f64;
    }
    rate / weights
}

impl FixedLayout {
    /// The smallest layout that meets `spec` when full.
    ///
    /// Each further section costs time, so it must save 1% of the size.
    pub fn of(spec: Spec) -> Self {
        let mut best = Self::with_sections(spec, 1);
        for sections in 2..=MAX_SECTIONS {
            let candidate = Self::with_sections(spec, sections);
            if (candidate.pages as f64) < 0.99 * best.pages as f64 {
                best = candidate;
            }
        }
        best
    }

    /// The layout with the fewest pages that meets `spec`, found by bisecting the number of keys in a page.
    fn with_sections(spec: Spec, sections: u64) -> Self {
        let mut low: f64 = 1.0;
        let mut high = 50_000.0;
        for _ in 0..22 {
            let load = (low * high).sqrt();
            if rate_at(sections, load) <= spec.error_rate * MARGIN {
                low = load;
            } else {
                high = load;
            }
        }
        Self { pages: (spec.capacity as f64 / low).ceil() as u64, sections }
    }

    pub fn is_valid(&self) -> bool {
        (1..1 << 48).contains(&self.pages) && (1..=MAX_SECTIONS).contains(&self.sections)
    }

    pub fn bytes(&self) -> u64 {
        self.pages * PAGE_BYTES as u64
    }

    pub fn error_rate(&self, held: u64) -> f64 {
        rate_at(self.sections, held as f64 / self.pages as f64)
    }

    /// Estimates the number of keys in a filter in which `ones` bits are set.
    pub(super) fn keys_for(&self, ones: u64) -> u64 {
        let bits = self.bytes() as f64 * 8.0;
        (-bits * (-(ones as f64) / bits).ln_1p() / (8 * self.sections) as f64) as u64
    }

    #[inline(always)]
    pub(super) fn page_of(&self, key: Fingerprint) -> u64 {
        (((key.bits() >> 64) * u128::from(self.pages)) >> 64) as u64
    }

    /// Each of the key's lines in its page, with 48 bits that choose the bit in each word.
    #[inline(always)]
    pub(super) fn lines_of(&self, key: Fingerprint) -> impl Iterator<Item = (usize, u64)> + use<> {
        let sections = self.sections;
        (0..sections).map(move |section| {
            // SplitMix64, with the fingerprint's lower half as its seed.
            let hash = key.short().wrapping_add(section.wrapping_mul(0x9e37_79b9_7f4a_7c15));
            let hash = (hash ^ hash >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
            let hash = (hash ^ hash >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
            let hash = hash ^ hash >> 31;
            // The top 16 bits choose the line within the section.
            let start = section_start(section, sections);
            let lines = section_start(section + 1, sections) - start;
            let line = start + (((hash >> 48) * lines) >> 16);
            ((line % PAGE_LINES) as usize, hash)
        })
    }

    /// Marks `key` in its page, and tells whether it was certainly absent before.
    #[inline(always)]
    pub(super) fn insert(&self, page: &mut FilterPage, key: Fingerprint) -> bool {
        let mut missing = 0;
        for (line, hash) in self.lines_of(key) {
            let mask = mask(hash);
            let line = &mut page[line];
            missing |= missing_bits(&mask, line);
            *line = std::array::from_fn(|word| line[word] | mask[word]);
        }
        missing != 0
    }

    #[inline(always)]
    pub(super) fn contains(&self, page: &FilterPage, key: Fingerprint) -> bool {
        let mut missing = 0;
        for (line, hash) in self.lines_of(key) {
            let mask = mask(hash);
            let line = &page[line];
            missing |= missing_bits(&mask, line);
        }
        missing == 0
    }
}

/// Zero if `line` has every bit of `mask`. It has no branch, so that it compiles to vector instructions.
#[inline(always)]
fn missing_bits(mask: &CacheLine, line: &CacheLine) -> u64 {
    (0..8).fold(0, |missing, word| missing | (mask[word] & !line[word]))
}

/// One bit in each word of a line, chosen by six bits of `hash`.
///
/// Words are little-endian, so that a file is the same on every CPU.
#[inline(always)]
fn mask(hash: u64) -> CacheLine {
    const SHIFTS: CacheLine = [0, 6, 12, 18, 24, 30, 36, 42];
    let mut mask = [0; 8];
    for (word, shift) in mask.iter_mut().zip(SHIFTS) {
        *word = (1u64 << (hash >> shift & 63)).to_le();
    }
    mask
}
