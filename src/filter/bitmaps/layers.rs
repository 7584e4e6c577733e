//! The sizes of the bitmaps in one shard of a filter in Redis.
//!
//! Layer `i` may give false positives at `1 / ((i + 1)(i + 2))` of the filter's error rate, and those shares add up to
//! less than 1. Each bit that is set costs the server far more than its memory does, so a layer has the fewest
//! hashes that keep it within 1.3 times the textbook size: 11 in place of 25 at the default rate.

use std::f64::consts::LN_2;

const LAYERS: u32 = 64;
const MIN_KEYS: u64 = 1000;
/// The longest string that Redis keeps.
const MAX_BYTES: u64 = 1 << 29;
/// Room for the header that Redis puts before a string.
const HEADER_BYTES: u64 = 32;

#[derive(Clone, Copy, Debug, PartialEq)]
struct BitmapLayer {
    bits: f64,
    hashes: f64,
    /// The capacity of this layer and all earlier ones together.
    limit: f64,
}

impl BitmapLayer {
    fn error_rate(self, keys: f64) -> f64 {
        (-(-self.hashes * keys / self.bits).exp_m1()).powf(self.hashes)
    }
}

/// The bits for each key that give the false-positive `rate` with this many `hashes`.
fn bits_per_key(rate: f64, hashes: f64) -> f64 {
    -hashes / (-rate.powf(1.0 / hashes)).ln_1p()
}

/// The fewest hashes that keep a layer within 1.3 times the textbook size.
fn fewest_hashes(rate: f64) -> f64 {
    let max_bits_per_key = 1.3 * -rate.ln() / (LN_2 * LN_2);
    (1..64).map(f64::from).find(|&hashes| bits_per_key(rate, hashes) <= max_bits_per_key).unwrap_or(1.0)
}

/// The length of the longest string that costs the server as much memory as one of `wanted` bytes.
///
/// The server's allocator rounds up to one of four sizes in each doubling.
fn allocated_bytes(wanted: u64) -> u64 {
    let with_header = (wanted + HEADER_BYTES).min(MAX_BYTES);
    let size_step = 1 << (with_header.ilog2() - 2);
    with_header.next_multiple_of(size_step) - HEADER_BYTES
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Layers(Vec<BitmapLayer>);

impl Layers {
    pub fn new(capacity: u64, error_rate: f64) -> Self {
        let mut layers = Vec::new();
        let mut wanted_keys = capacity.max(MIN_KEYS) as f64;
        let mut limit = 0.0;
        for index in 0..LAYERS {
            let rate = error_rate / f64::from((index + 1) * (index + 2));
            let hashes = fewest_hashes(rate);
            let key_bits = bits_per_key(rate, hashes);
            let bits = 8.0 * allocated_bytes((wanted_keys * key_bits / 8.0).ceil() as u64) as f64;
            let keys = (bits / key_bits).floor();
            limit += keys;
            layers.push(BitmapLayer { bits, hashes, limit });
            wanted_keys = 2.0 * keys;
        }
        Self(layers)
    }

    /// Three little-endian doubles for each layer, as `bloom.lua` reads them.
    pub fn to_bytes(&self) -> Vec<u8> {
        self.0.iter().flat_map(|layer| [layer.bits, layer.hashes, layer.limit]).flat_map(f64::to_le_bytes).collect()
    }

    pub fn from_bytes(bytes: &[u8]) -> Self {
        let numbers: Vec<_> = bytes.as_chunks().0.iter().copied().map(f64::from_le_bytes).collect();
        Self(numbers.as_chunks().0.iter().map(|&[bits, hashes, limit]| BitmapLayer { bits, hashes, limit }).collect())
    }

    /// The layers that exist at `held` keys, each with its keys.
    fn filled(&self, held: f64) -> impl Iterator<Item = (BitmapLayer, f64)> {
        let starts = [0.0].into_iter().chain(self.0.iter().map(|layer| layer.limit));
        let existing = self.0.iter().zip(starts).take_while(move |&(_, start)| start == 0.0 || start < held);
        existing.map(move |(&layer, start)| (layer, held.min(layer.limit) - start))
    }

    pub fn bytes(&self, held: u64) -> u64 {
        self.filled(held as f64).map(|(layer, _)| layer.bits as u64 / 8).sum()
    }

    pub fn error_rate(&self, held: u64) -> f64 {
        self.filled(held as f64).map(|(layer, keys)| layer.error_rate(keys)).sum()
    }

    /// The error rate, summed over the first `held` keys.
    pub fn expected_loss(&self, held: u64) -> f64 {
        const STEPS: u32 = 200;
        let mut rate_of_full_layers = 0.0;
        let mut loss = 0.0;
        for (layer, keys) in self.filled(held as f64) {
            let step = keys / f64::from(STEPS);
            loss += (0..STEPS)
                .map(|at| (rate_of_full_layers + layer.error_rate((f64::from(at) + 0.5) * step)) * step)
                .sum::<f64>();
            rate_of_full_layers += layer.error_rate(keys);
        }
        loss
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_layers_together_stay_within_the_rate_and_each_fits_a_string() {
        for (capacity, rate) in [(1, 0.99), (1000, 1e-15), (10_000_000, 1e-7), (1 << 40, 1e-4)] {
            let layers = Layers::new(capacity, rate);
            assert!(layers.error_rate(u64::MAX) <= rate && layers.0.iter().all(|layer| layer.bits < 2f64.powi(32)));
            assert_eq!(Layers::from_bytes(&layers.to_bytes()), layers);
        }
    }

    #[test]
    fn ten_million_urls_take_under_six_bytes_each() {
        let layers = Layers::new(10_000_000, 1e-7);
        assert_eq!((layers.bytes(10_000_000), layers.0[0].hashes), (58_720_224, 11.0));
    }
}
