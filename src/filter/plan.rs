//! What a filter would take, by the textbook and in each of our two kinds.

use std::f64::consts::LN_2;

use serde::Serialize;

use super::{FilterKind, Layout, MAX_CAPACITY, MIN_ERROR_RATE, Spec};
use crate::Error;
use crate::error::Result;

/// Two of capacity, error rate and memory, from which the third follows.
#[derive(Clone, Copy)]
pub(crate) enum PlanInput {
    CapacityAndRate { capacity: u64, error_rate: f64 },
    CapacityAndMemory { capacity: u64, memory: u64 },
    RateAndMemory { error_rate: f64, memory: u64 },
}

/// The size of each kind of filter. `scalable` or `fixed` is `None` if no filter of that kind fits in the memory.
#[derive(Serialize)]
pub(crate) struct Plan {
    pub classic: ClassicFilter,
    pub scalable: Option<FilterSize>,
    pub fixed: Option<FilterSize>,
}

#[derive(Serialize)]
pub(crate) struct ClassicFilter {
    pub bits: u64,
    pub hashes: u32,
    #[serde(flatten)]
    pub size: FilterSize,
}

#[derive(Serialize)]
pub(crate) struct FilterSize {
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

impl FilterSize {
    fn new(spec: Spec, bytes: u64, true_error_rate: f64) -> Self {
        let bits_per_key = bytes as f64 * 8.0 / spec.capacity as f64;
        Self { capacity: spec.capacity, error_rate: spec.error_rate, bytes, bits_per_key, true_error_rate }
    }
}

impl ClassicFilter {
    /// The textbook filter for `spec`.
    fn of(spec: Spec) -> Self {
        let bits = classic_bits(spec);
        let keys = spec.capacity as f64;
        let hashes = (LN_2 * bits as f64 / keys).ceil();
        let share_of_ones = -(-hashes * keys / bits as f64).exp_m1();
        let size = FilterSize::new(spec, bits.div_ceil(8), share_of_ones.powf(hashes));
        Self { bits, hashes: hashes as u32, size }
    }
}

/// The last number in `1..=most` that `fits`.
fn largest(most: u64, fits: impl Fn(u64) -> bool) -> Option<u64> {
    let mut low = 0;
    let mut high = most + 1;
    while high - low > 1 {
        let middle = low.midpoint(high);
        if fits(middle) {
            low = middle;
        } else {
            high = middle;
        }
    }
    if low > 0 { Some(low) } else { None }
}

impl PlanInput {
    /// Completes the input with the most keys, or the lowest rate, that the memory allows. `bytes` sizes a filter.
    fn solve(self, kind: FilterKind, bytes: impl Fn(Spec) -> u64) -> Option<Spec> {
        match self {
            Self::CapacityAndRate { capacity, error_rate } => Some(Spec { capacity, error_rate, kind }),
            Self::RateAndMemory { error_rate, memory } => {
                let capacity = largest(MAX_CAPACITY, |capacity| bytes(Spec { capacity, error_rate, kind }) <= memory)?;
                Some(Spec { capacity, error_rate, kind })
            }
            Self::CapacityAndMemory { capacity, memory } => {
                // The rates from 1 down to the lowest, on a logarithmic scale.
                const STEPS: u64 = 1 << 20;
                let spec_at =
                    |step| Spec { capacity, error_rate: MIN_ERROR_RATE.powf(step as f64 / STEPS as f64), kind };
                let step = largest(STEPS, |step| bytes(spec_at(step)) <= memory)?;
                Some(spec_at(step))
            }
        }
    }

    fn size_of(self, kind: FilterKind) -> Option<FilterSize> {
        let spec = self.solve(kind, |spec| Layout::of(spec).bytes(spec.capacity))?;
        let layout = Layout::of(spec);
        Some(FilterSize::new(spec, layout.bytes(spec.capacity), layout.error_rate(spec.capacity)))
    }

    pub fn plan(self) -> Result<Plan> {
        let given = match self {
            Self::CapacityAndRate { capacity, error_rate } => Spec { capacity, error_rate, ..Spec::default() },
            Self::CapacityAndMemory { capacity, .. } => Spec { capacity, ..Spec::default() },
            Self::RateAndMemory { error_rate, .. } => Spec { error_rate, ..Spec::default() },
        };
        given.check_ranges()?;
        let Some(classic) = self.solve(FilterKind::Fixed, |spec| classic_bits(spec).div_ceil(8)) else {
            return Err(Error::setting("memory", "no filter fits in so little; give a size such as 512MiB"));
        };
        Ok(Plan {
            classic: ClassicFilter::of(classic),
            scalable: self.size_of(FilterKind::Scalable),
            fixed: self.size_of(FilterKind::Fixed),
        })
    }
}
