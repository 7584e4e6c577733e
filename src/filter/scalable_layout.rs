//! Sizing a scalable filter so that the requested rate bounds all of its layers together.
//!
//! growable-bloom-filter derives a key's `k` bits from two hashes. Two keys whose hashes agree
//! modulo the slice length share all their bits far more often than chance would have it, which
//! puts a floor of about `3 / (k² n)` under a layer of `n` keys however many bits it has: asked for
//! 1e-8, a layer of 4,000 keys measures 7e-7. So where that is cheaper than a larger layer, a
//! shard holds several independently hashed *subfilters*. Each has every key, so their rates multiply.

use std::f64::consts::LN_2;

use growable_bloom_filter::{GrowableBloom, GrowableBloomBuilder};
use serde::{Deserialize, Serialize};

use super::Spec;
use crate::normalize::Fingerprint;

/// Each layer has twice the capacity of the one before, and this fraction of its error rate.
const TIGHTENING: f64 = 0.8;
/// The numerator of the error floor described above, rounded up from the 1.5 to 3 measured for 7 to 40 hashes.
const FLOOR: f64 = 3.5;
const MAX_SHARDS: u64 = 64;
const MAX_SUBFILTERS: usize = 8;
const MAX_HASHES: u32 = 60;
const MIN_LAYER_KEYS: f64 = 64.0;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ScalableLayout {
    /// Shards keep each allocation, and each step of a snapshot, short.
    pub(super) shards: usize,
    pub(super) subfilters: usize,
    /// The capacity and the hash count of each subfilter's first layer.
    keys: u64,
    hashes: u32,
}

struct LayerShape {
    capacity: f64,
    hashes: f64,
}

impl LayerShape {
    /// A layer has one slice of this many bits for each hash.
    fn slice_bits(&self) -> f64 {
        (self.capacity / LN_2).ceil()
    }

    fn error_rate(&self, keys: f64) -> f64 {
        let fill = -(keys * (-1.0 / self.slice_bits()).ln_1p()).exp_m1();
        fill.powf(self.hashes) + FLOOR * keys / (self.hashes * self.capacity).powi(2)
    }
}

impl ScalableLayout {
    /// The smallest layout that stays within `spec` however far it grows.
    pub fn of(spec: Spec) -> Self {
        let shards = (spec.capacity / 4096).clamp(1, MAX_SHARDS);
        let share = spec.capacity as f64 / shards as f64;
        // Sized exactly, half of the shards would overflow into a second layer.
        let headroom = if shards > 1 { 4.0 * share.sqrt() } else { 0.0 };
        let keys = (share + headroom).max(MIN_LAYER_KEYS).ceil() as u64;
        let layout_with = |subfilters, hashes| Self { shards: shards as usize, subfilters, keys, hashes };
        let meets_rate = |layout: &Self| layout.error_rate(u64::MAX) <= spec.error_rate;
        let with_fewest_hashes =
            |subfilters| (2..=MAX_HASHES).map(|hashes| layout_with(subfilters, hashes)).find(meets_rate);
        (1..=MAX_SUBFILTERS)
            .filter_map(with_fewest_hashes)
            .min_by_key(|layout| layout.subfilters as u32 * layout.hashes)
            .unwrap_or(layout_with(MAX_SUBFILTERS, MAX_HASHES))
    }

    pub(super) fn shard_of(&self, key: Fingerprint) -> usize {
        (((key.bits() >> 64) * self.shards as u128) >> 64) as usize
    }

    /// The error rate of the first layer. growable-bloom-filter rounds its hash count up, so this is slightly more than
    /// the power of two.
    fn first_rate(&self) -> f64 {
        1.001 * 0.5f64.powi(self.hashes as i32)
    }

    pub(super) fn new_subfilter(&self) -> GrowableBloom {
        GrowableBloomBuilder::new()
            .estimated_insertions(self.keys as usize)
            .desired_error_ratio(self.first_rate())
            .growth_factor(2)
            .tightening_ratio(TIGHTENING)
            .build()
    }

    /// The layers of a subfilter that holds `keys`, each with the number of keys in it.
    fn layers(&self, keys: f64) -> impl Iterator<Item = (LayerShape, f64)> {
        (0..).scan(keys, move |left, index| {
            let rate = self.first_rate() * TIGHTENING.powi(index);
            let layer =
                LayerShape { capacity: self.keys as f64 * 2f64.powi(index), hashes: (1.0 / rate).log2().ceil() };
            let held = left.min(layer.capacity);
            *left -= held;
            if held > 0.0 { Some((layer, held)) } else { None }
        })
    }

    /// The chance that a filter of `held` keys gives a false positive.
    pub fn error_rate(&self, held: u64) -> f64 {
        let layers = self.layers(held as f64 / self.shards as f64);
        let subfilter_rate = layers.fold(0.0, |sum, (layer, keys)| sum + layer.error_rate(keys));
        subfilter_rate.min(1.0).powi(self.subfilters as i32)
    }

    /// How many keys a subfilter has room for, once it has grown to hold `keys`.
    pub(super) fn subfilter_capacity(&self, keys: usize) -> usize {
        self.layers(keys as f64).map(|(layer, _)| layer.capacity as usize).sum()
    }

    pub(super) fn subfilter_bytes(&self, keys: f64) -> u64 {
        self.layers(keys).map(|(layer, _)| (layer.slice_bits() * layer.hashes / 8.0).ceil()).sum::<f64>() as u64
    }

    /// The size of a filter whose `held` keys are spread evenly over its shards.
    pub fn bytes(&self, held: u64) -> u64 {
        self.subfilter_bytes(held as f64 / self.shards as f64).saturating_mul((self.shards * self.subfilters) as u64)
    }
}
