//! Which bytes a text has. A URL's parts are short, so even their ends are tested 16 bytes at a time.

use std::ops::RangeInclusive;

use wide::u8x16;

pub(super) struct ByteSet<const RANGES: usize> {
    /// The first byte of each range, and how far its last is from that.
    ranges: [(u8, u8); RANGES],
    table: [bool; 256],
}

impl<const RANGES: usize> ByteSet<RANGES> {
    pub const fn new(ranges: [RangeInclusive<u8>; RANGES]) -> Self {
        let mut set = Self { ranges: [(0, 0); RANGES], table: [false; 256] };
        let mut place = 0;
        while place < RANGES {
            let (first, last) = (*ranges[place].start(), *ranges[place].end());
            set.ranges[place] = (first, last - first);
            let mut byte = first as usize;
            while byte <= last as usize {
                set.table[byte] = true;
                byte += 1;
            }
            place += 1;
        }
        set
    }

    #[inline(always)]
    pub fn has_all_of(&self, text: &str) -> bool {
        let Some(last_block) = text.as_bytes().last_chunk() else {
            return text.bytes().fold(true, |has_all, byte| has_all & self.table[usize::from(byte)]);
        };
        let is_in_set = |block: &[u8; 16]| {
            let is_in_range = |&(first, width): &(u8, u8)| {
                let offset = u8x16::from_array(*block) - u8x16::splat(first);
                offset.min(u8x16::splat(width)).simd_eq(offset)
            };
            self.ranges.iter().map(is_in_range).fold(u8x16::splat(0), |any, more| any | more)
        };
        let (blocks, _) = text.as_bytes().as_chunks();
        blocks.iter().map(is_in_set).fold(is_in_set(last_block), |all, more| all & more).all()
    }
}

/// The first place in `text` that holds `one` or `other`. On a URL this is quicker than a call of `memchr`.
#[inline(always)]
pub(crate) fn find_either(text: &[u8], one: u8, other: u8) -> Option<usize> {
    let Some(last_block) = text.last_chunk() else {
        return text.iter().position(|&byte| byte == one || byte == other);
    };
    let find_in = |block: &[u8; 16]| {
        let bytes = u8x16::from_array(*block);
        let found = (bytes.simd_eq(u8x16::splat(one)) | bytes.simd_eq(u8x16::splat(other))).to_bitmask();
        (found != 0).then(|| found.trailing_zeros() as usize)
    };
    for (number, block) in text.as_chunks().0.iter().enumerate() {
        if let Some(place) = find_in(block) {
            return Some(16 * number + place);
        }
    }
    find_in(last_block).map(|place| text.len() - 16 + place)
}

#[inline(always)]
pub(crate) fn find_byte(text: &str, byte: u8) -> Option<usize> {
    find_either(text.as_bytes(), byte, byte)
}

#[test]
fn the_first_of_two_bytes_is_found_at_any_place_in_a_text_of_any_length() {
    for length in 0..50 {
        assert_eq!(find_byte(&"a".repeat(length), b'#'), None);
        for place in 0..=length {
            let text = format!("{}#{}", "a".repeat(place), "?".repeat(length - place));
            assert_eq!(find_either(text.as_bytes(), b'?', b'#'), Some(place), "{text}");
        }
    }
}

#[test]
fn one_byte_outside_is_found_at_any_place_in_a_text_of_any_length() {
    let set = ByteSet::new([b'!'..=b'!', b'a'..=b'z']);
    for length in 0..50 {
        for place in 0..=length {
            for letter in ('\0'..='\u{7f}').chain(['é']) {
                let text = format!("{}{letter}{}", "a".repeat(place), "z".repeat(length - place));
                assert_eq!(set.has_all_of(&text), matches!(letter, '!' | 'a'..='z'), "{text:?}");
            }
        }
    }
}
