//! Searches in markup that compare many bytes at once (SIMD).

use wide::u8x32;

const BLOCK_BYTES: usize = 64;

/// The first position from `at` that holds `one` or `other`.
///
/// A match is mostly a few bytes away, so the first 32 bytes are compared inline before `memchr` is called.
#[inline(always)]
pub(super) fn find(html: &[u8], at: usize, one: u8, other: u8) -> Option<usize> {
    let rest = html.get(at..)?;
    if let Some(&near) = rest.first_chunk() {
        let found = (equals(u8x32::from_array(near), one) | equals(u8x32::from_array(near), other)).to_bitmask();
        if found != 0 {
            return Some(at + found.trailing_zeros() as usize);
        }
    }
    memchr::memchr2(one, other, rest).map(|found| at + found)
}

#[inline(always)]
fn equals(bytes: u8x32, byte: u8) -> u8x32 {
    bytes.simd_eq(u8x32::splat(byte))
}

/// One bit for each byte of a block.
#[derive(Default)]
struct BlockMasks {
    /// `<`, unless `/` follows.
    starts: u64,
    /// `>`.
    ends: u64,
    /// `"`.
    quotes: u64,
    /// `"` and `'` after `=` or white space, which is where a quoted value can begin.
    opening_quotes: u64,
}

impl BlockMasks {
    /// `window` has one byte before the block and two after it.
    #[inline(always)]
    fn of(window: &[u8; BLOCK_BYTES + 3]) -> Self {
        let mut masks = Self::default();
        for half in [0, 32] {
            let load = |shift: usize| u8x32::from_array(window[half + shift..].as_chunks().0[0]);
            let before = load(0);
            let here = load(1);
            let after = load(2);
            let bits = |vector: u8x32| u64::from(vector.to_bitmask()) << half;
            let may_open = equals(before, b'=') | before.min(u8x32::splat(b' ')).simd_eq(before);
            masks.starts |= bits(equals(here, b'<') & !equals(after, b'/'));
            masks.ends |= bits(equals(here, b'>'));
            masks.quotes |= bits(equals(here, b'"'));
            masks.opening_quotes |= bits((equals(here, b'"') | equals(here, b'\'')) & may_open);
        }
        masks
    }
}

/// Passes over tags from `from`, which is outside any, without reading them. It returns a later
/// place that is outside any tag, and before the next `<` whose two following bytes are `wanted`.
///
/// A `>` ends a tag unless it is in a quoted value. So every `>` is a safe place, up to the first
/// that follows a possible opening quote with no closing one between. No more than one tag lies
/// between the result and the place where the search stopped, so reading that tag next keeps the time linear.
#[inline]
pub(super) fn skip_tags(html: &[u8], from: usize, wanted: impl Fn(u8, u8) -> bool) -> usize {
    let mut safe = from;
    let mut at = from;
    // Whether the previous block ended inside a quoted value.
    let mut in_value = false;
    while let Some(window) = at.checked_sub(1).and_then(|before| html[before..].first_chunk()) {
        let BlockMasks { mut starts, ends, quotes, opening_quotes } = BlockMasks::of(window);
        // Adding a bit to a run of ones carries it to the run's end: from an opening quote to the next `"` or `>`.
        let opening = opening_quotes & quotes;
        let stops = quotes | ends;
        let (reached, carry) = (!stops).overflowing_add(opening << 1 | u64::from(in_value));
        in_value = carry || opening >> 63 == 1;
        // Skipping stops at a `>` that may be inside a value, at a value in single quotes, and at a wanted tag.
        let mut must_stop = (reached & ends) | (opening_quotes & !quotes);
        while starts != 0 {
            let start = starts.trailing_zeros() as usize;
            must_stop |= u64::from(wanted(window[start + 2], window[start + 3])) << start;
            starts &= starts - 1;
        }
        // Each `>` before the lowest bit of `must_stop`.
        let safe_ends = ends & !must_stop & must_stop.wrapping_sub(1);
        if safe_ends != 0 {
            safe = at + BLOCK_BYTES - safe_ends.leading_zeros() as usize;
        }
        if must_stop != 0 {
            break;
        }
        at += BLOCK_BYTES;
    }
    safe
}
