//! What a filter would take, by the textbook and in each of our two kinds.

use std::f64::consts::LN_2;

use serde::Serialize;

use super::{FilterKind, Layout, MAX_CAPACITY, MIN_ERROR_RATE, Spec};
use crate::Error;
use crate::error::Result;

/// Two of the three things that a filter's size relates.
#[derive(Clone, Copy)]
pub(crate) enum Given {
    CapacityAndRate(u64, f64),
    CapacityAndMemory(u64, u64),
    RateAndMemory(f64, u64),
}

/// One of ours is `None` if none of its kind fits in the memory.
#[derive(Serialize)]
pub(crate) struct Plan {
    pub classic: Classic,
    pub scalable: Option<Sized>,
    pub fixed: Option<Sized>,
}

#[derive(Serialize)]
pub(crate) struct Classic {
    pub bits: u64,
    pub hashes: u32,
    #[serde(flatten)]
    pub size: Sized,
}

#[derive(Serialize)]
pub(crate) struct Sized {
    pub capacity: u64,
    pub error_rate: f64,
    pub bytes: u64,
    pub bits_per_key: f64,
    /// The false-positive rate when it holds `capacity` keys.
    pub true_error_rate: f64,
}

fn classic_bits(spec: Spec) -> u64 {
    (-(spec.capacity as f64) * spec.error_rate.ln() / (LN_2 * LN_2)).ceil() as u64
}

fn sized(Spec { capacity, error_rate, .. }: Spec, bytes: u64, true_error_rate: f64) -> Sized {
    Sized { capacity, error_rate, bytes, bits_per_key: bytes as f64 * 8.0 / capacity as f64, true_error_rate }
}

/// The last number in `1..=most` that `fits`.
fn largest(most: u64, fits: impl Fn(u64) -> bool) -> Option<u64> {
    let (mut low, mut high) = (0, most + 1);
    while high - low > 1 {
        let middle = low.midpoint(high);
        *if fits(middle) { &mut low } else { &mut high } = middle;
    }
    (low > 0).then_some(low)
}

impl Given {
    /// The most keys, or the lowest rate, that the memory allows.
    fn solve(self, kind: FilterKind, bytes: impl Fn(Spec) -> u64) -> Option<Spec> {
        const STEPS: u64 = 1 << 20;
        let spec = |capacity, error_rate| Spec { capacity, error_rate, kind };
        let rate = |step| MIN_ERROR_RATE.powf(step as f64 / STEPS as f64);
        match self {
            Self::CapacityAndRate(capacity, rate) => Some(spec(capacity, rate)),
            Self::RateAndMemory(rate, memory) => {
                largest(MAX_CAPACITY, |keys| bytes(spec(keys, rate)) <= memory).map(|keys| spec(keys, rate))
            }
            Self::CapacityAndMemory(keys, memory) => {
                largest(STEPS, |step| bytes(spec(keys, rate(step))) <= memory).map(|step| spec(keys, rate(step)))
            }
        }
    }

    pub fn plan(self) -> Result<Plan> {
        match self {
            Self::CapacityAndRate(capacity, error_rate) => Spec { capacity, error_rate, ..Spec::default() },
            Self::CapacityAndMemory(capacity, _) => Spec { capacity, ..Spec::default() },
            Self::RateAndMemory(error_rate, _) => Spec { error_rate, ..Spec::default() },
        }
        .check_ranges()?;
        let spec = self.solve(FilterKind::Fixed, |spec| classic_bits(spec).div_ceil(8));
        let spec =
            spec.ok_or_else(|| Error::setting("memory", "no filter fits in so little; give a size such as 512MiB"))?;
        let (bits, keys) = (classic_bits(spec), spec.capacity as f64);
        let hashes = (LN_2 * bits as f64 / keys).ceil();
        let true_error_rate = (-(-hashes * keys / bits as f64).exp_m1()).powf(hashes);
        let [scalable, fixed] = [FilterKind::Scalable, FilterKind::Fixed].map(|kind| {
            let spec = self.solve(kind, |spec| Layout::of(spec).bytes(spec.capacity))?;
            let layout = Layout::of(spec);
            Some(sized(spec, layout.bytes(spec.capacity), layout.error_rate(spec.capacity)))
        });
        Ok(Plan {
            classic: Classic { bits, hashes: hashes as u32, size: sized(spec, bits.div_ceil(8), true_error_rate) },
            scalable,
            fixed,
        })
    }
}
