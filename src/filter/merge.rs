//! Merging filters of one shape. A key has the same bits in each, so their union is the OR of their bits.
//!
//! That keeps the error rate only while the union fits in the capacity: a layer that is full in both would overflow.

use std::path::{Path, PathBuf};

use growable_bloom_filter::GrowableBloom;
use serde::{Deserialize, Serialize};

use super::handle::FilterStorage;
use super::{Bloom, Filter, FilterInfo, FilterSettings, Spec};
use crate::Error;
use crate::error::{IoContext, Result};

/// A count that is estimated from bits may be over by this factor.
pub(super) const TOLERANCE: f64 = 1.01;

/// Why two filters cannot be merged.
pub(super) enum MergeError {
    Differs(String),
    TooFull,
    Failed(Error),
}

impl MergeError {
    pub fn into_error(self, filter: impl ToString, other: impl ToString) -> Error {
        let problem = match self {
            Self::Differs(how) => format!("they differ in {how}"),
            Self::TooFull => "together they hold more keys than their --capacity".into(),
            Self::Failed(error) => return error,
        };
        Error::CannotMerge { filter: filter.to_string(), other: other.to_string(), problem }
    }
}

impl From<Error> for MergeError {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// Checks that two filters were made with the same settings.
pub(super) fn require_same(target: &FilterSettings, source: &FilterSettings) -> Result<(), MergeError> {
    match first_difference(target, source) {
        Some(difference) => Err(MergeError::Differs(difference)),
        None => Ok(()),
    }
}

/// The first setting in which two filters differ, in words for the user.
fn first_difference(target: &FilterSettings, source: &FilterSettings) -> Option<String> {
    if target.kind != source.kind {
        return Some("--fixed".into());
    }
    if target.capacity != source.capacity {
        return Some(format!("--capacity ({} and {})", source.capacity, target.capacity));
    }
    if target.error_rate != source.error_rate {
        return Some(format!("--error-rate ({:e} and {:e})", source.error_rate, target.error_rate));
    }
    match (&target.urls, &source.urls) {
        (None, None) => None,
        (Some(target_rules), Some(source_rules)) => {
            let differences = source_rules.differences(target_rules);
            if differences.is_empty() {
                return None;
            }
            Some(format!("their key rules ({})", differences.join(", ")))
        }
        _ => Some("--keys".into()),
    }
}

/// The number of keys in the union of filters that hold `one` and `other`, where its bits suggest `estimate`.
fn union_count(one: u64, other: u64, estimate: f64, room: u64) -> Result<u64, MergeError> {
    let count = (estimate.round() as u64).clamp(one.max(other), one + other);
    if count as f64 > room as f64 * TOLERANCE { Err(MergeError::TooFull) } else { Ok(count.min(room)) }
}

/// Estimates the number of keys in a layer of `bits` bits, of which `ones` are set.
fn keys_for(ones: f64, bits: f64, hashes: f64) -> f64 {
    -bits / hashes * (-ones / bits).ln_1p()
}

/// growable-bloom-filter's own serde form, which is the only way to its bits.
#[derive(Serialize, Deserialize)]
struct RawBloom {
    layers: Vec<RawLayer>,
    error_rate: f64,
    first_capacity: u64,
    held: u64,
    capacity: u64,
    growth: u64,
    tightening: f64,
}

#[derive(Serialize, Deserialize)]
struct RawLayer {
    #[serde(with = "serde_bytes")]
    bits: Vec<u8>,
    hashes: u64,
}

/// Converts between [`GrowableBloom`] and [`RawBloom`].
fn convert<T: serde::de::DeserializeOwned>(value: &impl Serialize) -> T {
    let bytes = postcard::to_stdvec(value).expect("writing to memory cannot fail");
    postcard::from_bytes(&bytes).expect("the two types have one serde form")
}

fn union(piece: &GrowableBloom, other: &GrowableBloom) -> Result<GrowableBloom, MergeError> {
    if piece.is_empty() {
        return Ok(other.clone());
    }
    if other.is_empty() {
        return Ok(piece.clone());
    }
    let mut piece: RawBloom = convert(piece);
    let other: RawBloom = convert(other);
    // A filter with a second layer has filled its first.
    let [layer] = &mut piece.layers[..] else { return Err(MergeError::TooFull) };
    let [other_layer] = &other.layers[..] else { return Err(MergeError::TooFull) };
    let mut ones = 0;
    for (byte, other_byte) in layer.bits.iter_mut().zip(&other_layer.bits) {
        *byte |= other_byte;
        ones += u64::from(byte.count_ones());
    }
    let estimate = keys_for(ones as f64, 8.0 * layer.bits.len() as f64, layer.hashes as f64);
    piece.held = union_count(piece.held, other.held, estimate, piece.capacity)?;
    Ok(convert(&piece))
}

impl Filter {
    /// Adds the keys of `others` to the file `path`, which is made like the first of them if it is missing.
    pub(crate) fn merge_files(path: &Path, others: &[PathBuf]) -> Result<FilterInfo> {
        let settings = Self::open(&others[0])?.settings();
        let created = Self::create(path, &settings);
        let is_new = created.is_ok();
        let mut filter = match created {
            Err(Error::FilterExists(_)) => Self::edit(path)?,
            created => created?,
        };
        if let Err(error) = filter.merge_all(path, others) {
            if is_new {
                std::fs::remove_file(path).or_cannot("remove", path)?;
            }
            return Err(error);
        }
        Ok(filter.info())
    }

    fn settings(&self) -> FilterSettings {
        let Spec { capacity, error_rate, kind } = self.metadata.spec;
        FilterSettings { capacity, error_rate, kind, urls: self.metadata.keys.clone() }
    }

    fn merge_all(&mut self, path: &Path, others: &[PathBuf]) -> Result<()> {
        for other in others {
            self.merge(&Self::open(other)?).map_err(|why| why.into_error(path.display(), other.display()))?;
            self.save_changes()?;
        }
        Ok(())
    }

    /// Adds the keys of `other`. After a failure the filter may be half merged, and must not be saved.
    fn merge(&mut self, other: &Self) -> Result<(), MergeError> {
        require_same(&self.settings(), &other.settings())?;
        if self.metadata.layout != other.metadata.layout {
            return Err(MergeError::Differs("their layout".into()));
        }
        let held = self.held;
        let room = self.metadata.spec.capacity;
        match (&mut self.storage, &other.storage) {
            (FilterStorage::Memory(Bloom::Scalable(filter)), FilterStorage::Memory(Bloom::Scalable(more))) => {
                for (piece, other_piece) in filter.pieces_mut().iter_mut().zip(more.pieces()) {
                    *piece = union(piece, other_piece)?;
                }
                self.held = filter.held().clamp(held.max(other.held), held + other.held);
            }
            (FilterStorage::Paged(paged), FilterStorage::Paged(more)) => {
                let estimate = paged.keys_in_union(more).map_err(super::file::unreadable(&other.path))?;
                self.held = union_count(held, other.held, estimate as f64, room)?;
                paged.add_all(more, held, self.held).or_cannot("write", &self.path)?;
            }
            _ => return Err(MergeError::Differs("--fixed".into())),
        }
        Ok(())
    }
}
