//! A Bloom filter that grows: shards of growable-bloom-filter, sized by a [`ScalableLayout`].

use std::hint::black_box;
use std::ops::Range;

use growable_bloom_filter::GrowableBloom;
use rayon::prelude::*;

use super::memory;
use super::scalable_layout::ScalableLayout;
use crate::error::Result;
use crate::normalize::Fingerprint;

/// Fewer keys than this are not worth sorting by shard.
const MANY_KEYS: usize = 8192;
/// Reading this much of a shard in order takes less time than one key's waits for memory.
const PRELOAD_BYTES_PER_KEY: u64 = 1024;

pub(crate) struct Scalable {
    layout: ScalableLayout,
    /// Every subfilter of the first shard, then of the second, and so on.
    pieces: Vec<GrowableBloom>,
    /// There is memory for this many keys in each piece.
    checked_capacity: usize,
    /// This many more keys stay within `checked_capacity`, even if they all fall in one shard.
    spare: usize,
}

/// What stands for `key` in each subfilter. An integer keeps stored filters independent of how `std` hashes strings.
fn items(key: Fingerprint) -> impl Iterator<Item = u128> {
    (0..).map(move |subfilter| key.bits() ^ subfilter)
}

fn insert(shard: &mut [GrowableBloom], key: Fingerprint) -> bool {
    let mut is_new = false;
    for (subfilter, item) in shard.iter_mut().zip(items(key)) {
        is_new |= subfilter.insert(item);
    }
    is_new
}

/// Brings `shard` into the processor's cache. growable-bloom-filter hides its bytes, but a comparison reads them all.
fn preload(shard: &[GrowableBloom]) {
    black_box(black_box(shard) == shard);
}

impl Scalable {
    pub fn new(layout: ScalableLayout) -> Self {
        Self::of_pieces(layout, vec![layout.new_subfilter(); layout.shards * layout.subfilters])
    }

    fn of_pieces(layout: ScalableLayout, pieces: Vec<GrowableBloom>) -> Self {
        Self { layout, pieces, checked_capacity: 0, spare: 0 }
    }

    /// Checks that there is memory for the layers that inserting `keys` may add.
    pub fn make_room(&mut self, keys: &[Fingerprint]) -> Result<()> {
        if keys.len() <= self.spare {
            self.spare -= keys.len();
            return Ok(());
        }
        let mut coming = vec![0; self.layout.shards];
        for &key in keys {
            coming[self.layout.shard_of(key)] += 1;
        }
        let loads = self.pieces.iter().enumerate().map(|(at, piece)| piece.len() + coming[at / self.layout.subfilters]);
        let fullest = loads.max().unwrap_or(0);
        if fullest > self.checked_capacity {
            // The other pieces are about as full, so they will all grow soon.
            let needed = self.layout.subfilter_bytes(fullest as f64).saturating_mul(self.pieces.len() as u64);
            let present = self.pieces.iter().map(|piece| self.layout.subfilter_bytes(piece.len() as f64)).sum();
            memory::check_growth(present, needed)?;
            self.checked_capacity = self.layout.subfilter_capacity(fullest);
        }
        self.spare = self.checked_capacity - fullest;
        Ok(())
    }

    /// Marks `key`, and tells whether it was certainly absent before.
    pub fn insert(&mut self, key: Fingerprint) -> bool {
        let shard = self.shard_of(key);
        insert(&mut self.pieces[shard], key)
    }

    /// As [`Self::insert`] for each key in turn. Many keys go in shard by shard, so that the shard stays in the
    /// processor's cache, and on all cores.
    pub fn insert_all(&mut self, keys: &[Fingerprint], new: &mut [bool]) {
        if keys.len() < MANY_KEYS {
            for (&key, is_new) in keys.iter().zip(new) {
                *is_new = self.insert(key);
            }
            return;
        }
        let mut by_shard: Vec<_> =
            (0..self.layout.shards).map(|_| Vec::with_capacity(keys.len() / self.layout.shards * 9 / 8)).collect();
        for &key in keys {
            by_shard[self.layout.shard_of(key)].push(key);
        }
        let is_worth_preloading = self.layout.bytes(self.held()) <= keys.len() as u64 * PRELOAD_BYTES_PER_KEY;
        let shards = self.pieces.par_chunks_mut(self.layout.subfilters).zip(by_shard);
        let insert_into = |(shard, keys): (&mut [_], Vec<_>)| {
            if is_worth_preloading {
                preload(shard);
            }
            Vec::from_iter(keys.into_iter().map(|key| insert(shard, key))).into_iter()
        };
        let mut answers: Vec<_> = shards.map(insert_into).collect();
        for (&key, is_new) in keys.iter().zip(new) {
            *is_new = answers[self.layout.shard_of(key)].next().expect("each key has an answer");
        }
    }

    pub fn contains(&self, key: Fingerprint) -> bool {
        self.pieces[self.shard_of(key)].iter().zip(items(key)).all(|(subfilter, item)| subfilter.contains(item))
    }

    /// Where the subfilters of the key's shard are in `pieces`.
    fn shard_of(&self, key: Fingerprint) -> Range<usize> {
        let first = self.layout.shard_of(key) * self.layout.subfilters;
        first..first + self.layout.subfilters
    }

    pub fn layout(&self) -> ScalableLayout {
        self.layout
    }

    /// The filter in parts that can be stored one at a time.
    pub fn pieces(&self) -> &[GrowableBloom] {
        &self.pieces
    }

    pub fn pieces_mut(&mut self) -> &mut [GrowableBloom] {
        self.spare = 0;
        &mut self.pieces
    }

    /// The number of keys. Each subfilter counts all keys of its shard, except its own false positives.
    pub fn held(&self) -> u64 {
        let fullest =
            |subfilters: &[GrowableBloom]| subfilters.iter().map(GrowableBloom::len).max().unwrap_or(0) as u64;
        self.pieces.chunks(self.layout.subfilters).map(fullest).sum()
    }

    pub fn from_pieces<E>(
        layout: ScalableLayout,
        mut next: impl FnMut() -> Result<GrowableBloom, E>,
    ) -> Result<Self, E> {
        let pieces = (0..layout.shards * layout.subfilters).map(|_| next()).collect::<Result<_, E>>()?;
        Ok(Self::of_pieces(layout, pieces))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::filter::{Layout, MIN_ERROR_RATE, Spec};

    fn key(number: u64) -> Fingerprint {
        Fingerprint::of(&number.to_le_bytes())
    }

    fn filter(capacity: u64, error_rate: f64) -> Scalable {
        Scalable::new(ScalableLayout::of(Spec { capacity, error_rate, ..Spec::default() }))
    }

    #[test]
    fn the_rate_bounds_all_layers_and_the_loss_is_as_predicted() {
        const KEYS: u64 = 200_000;
        for (capacity, error_rate) in [(100, 0.05), (200, 1e-3), (20_000, 1e-2)] {
            let mut filter = filter(capacity, error_rate);
            let lost = (0..KEYS).filter(|&number| !filter.insert(key(number))).count() as f64;
            let expected = Layout::Scalable(filter.layout).expected_loss(0, KEYS - lost as u64);
            assert!(lost <= error_rate * KEYS as f64, "{lost} lost at {error_rate}");
            assert!(
                (lost - expected).abs() < 0.2 * expected + 3.0 * expected.sqrt(),
                "{lost} lost, {expected} expected"
            );
            assert!((0..KEYS).step_by(7).all(|number| !filter.insert(key(number))), "a key was forgotten");
        }
    }

    #[test]
    fn many_keys_at_once_give_the_same_answers_and_bits_as_one_by_one() {
        let keys: Vec<_> = (0..3 * MANY_KEYS as u64).map(|number| key(number * number % 20_011)).collect();
        let [mut at_once, mut one_by_one] = [filter(9000, 0.1), filter(9000, 0.1)];
        let mut new = vec![false; keys.len()];
        at_once.insert_all(&keys, &mut new);
        assert!(keys.iter().map(|&key| one_by_one.insert(key)).eq(new) && at_once.pieces == one_by_one.pieces);
    }

    /// One filter of this size, however many bits it had, would lose about ten of these keys.
    #[test]
    fn a_small_filter_meets_a_low_rate() {
        let mut filter = filter(64, 1e-8);
        assert_eq!((0..300_000).filter(|&number| !filter.insert(key(number))).count(), 0);
    }

    #[test]
    fn every_allowed_rate_has_a_layout() {
        for capacity in [1, 1000, 1_000_000, 10_000_000_000] {
            for error_rate in [0.5, 1e-4, 1e-7, MIN_ERROR_RATE] {
                let layout = ScalableLayout::of(Spec { capacity, error_rate, ..Spec::default() });
                assert!(layout.error_rate(capacity * 1_000_000) <= error_rate, "{layout:?}");
            }
        }
    }

    #[test]
    fn the_reported_size_is_the_real_one() {
        let mut filter = filter(10_000, 1e-7);
        for number in 0..100_000 {
            filter.insert(key(number));
        }
        let stored = postcard::to_stdvec(filter.pieces()).unwrap().len() as u64;
        let reported = filter.layout.bytes(100_000);
        assert!((0..400).contains(&(stored - reported)), "{stored} stored, {reported} reported");
    }
}
