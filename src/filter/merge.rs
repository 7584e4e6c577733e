//! Merging filters of one shape. A key has the same bits in each, so their union is the OR of their bits.
//!
//! That keeps the error rate only while the union fits in the capacity: a layer that is full in both would overflow.

use std::path::{Path, PathBuf};

use growable_bloom_filter::GrowableBloom;
use serde::{Deserialize, Serialize};

use super::handle::Bits;
use super::{Bloom, Filter, FilterInfo, FilterSettings, Spec};
use crate::error::{IoContext, Result};
use crate::{Error, KeyRules};

/// A count that is estimated from bits may be over by this factor.
pub(super) const TOLERANCE: f64 = 1.01;

/// Why two filters cannot be merged.
pub(super) enum Obstacle {
    Differs(String),
    TooFull,
    Failed(Error),
}

impl Obstacle {
    pub fn into_error(self, filter: impl ToString, other: impl ToString) -> Error {
        let problem = match self {
            Self::Differs(how) => format!("they differ in {how}"),
            Self::TooFull => "together they hold more keys than their --capacity".into(),
            Self::Failed(error) => return error,
        };
        Error::CannotMerge { filter: filter.to_string(), other: other.to_string(), problem }
    }
}

impl From<Error> for Obstacle {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

pub(super) fn require_same(one: (Spec, Option<&KeyRules>), other: (Spec, Option<&KeyRules>)) -> Result<(), Obstacle> {
    let ((spec, rules), (other_spec, other_rules)) = (one, other);
    let how = match (rules, other_rules) {
        _ if spec.kind != other_spec.kind => "--fixed".into(),
        _ if spec.capacity != other_spec.capacity => {
            format!("--capacity ({} and {})", other_spec.capacity, spec.capacity)
        }
        _ if spec.error_rate != other_spec.error_rate => {
            format!("--error-rate ({:e} and {:e})", other_spec.error_rate, spec.error_rate)
        }
        (Some(rules), Some(others)) if rules.differences(others).is_empty() => return Ok(()),
        (Some(rules), Some(others)) => format!("their key rules ({})", others.differences(rules).join(", ")),
        (None, None) => return Ok(()),
        _ => "--keys".into(),
    };
    Err(Obstacle::Differs(how))
}

/// The number of keys in the union of filters that hold `one` and `other`, where its bits suggest `estimate`.
fn union_count(one: u64, other: u64, estimate: f64, room: u64) -> Result<u64, Obstacle> {
    let count = (estimate.round() as u64).clamp(one.max(other), one + other);
    if count as f64 > room as f64 * TOLERANCE { Err(Obstacle::TooFull) } else { Ok(count.min(room)) }
}

/// The number of keys that set `ones` of `bits`, with `hashes` each, by expectation.
fn keys_for(ones: f64, bits: f64, hashes: f64) -> f64 {
    -bits / hashes * (-ones / bits).ln_1p()
}

/// growable-bloom-filter's own serde form, which is the only way to its bits.
#[derive(Serialize, Deserialize)]
struct Piece {
    layers: Vec<Layer>,
    error_rate: f64,
    first_capacity: u64,
    held: u64,
    capacity: u64,
    growth: u64,
    tightening: f64,
}

#[derive(Serialize, Deserialize)]
struct Layer {
    #[serde(with = "serde_bytes")]
    bits: Vec<u8>,
    hashes: u64,
}

fn convert<T: serde::de::DeserializeOwned>(value: &impl Serialize) -> T {
    let bytes = postcard::to_stdvec(value).expect("writing to memory cannot fail");
    postcard::from_bytes(&bytes).expect("the two types have one serde form")
}

fn unite(piece: &GrowableBloom, other: &GrowableBloom) -> Result<GrowableBloom, Obstacle> {
    if piece.is_empty() || other.is_empty() {
        return Ok(if piece.is_empty() { other } else { piece }.clone());
    }
    let (mut piece, other): (Piece, Piece) = (convert(piece), convert(other));
    let ([layer], [other_layer]) = (&mut piece.layers[..], &other.layers[..]) else { return Err(Obstacle::TooFull) };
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
        let first = Self::open(&others[0])?;
        let Spec { capacity, error_rate, kind } = first.about.spec;
        let settings = FilterSettings { capacity, error_rate, kind, urls: first.about.keys.clone() };
        drop(first);
        let (mut filter, is_new) = match Self::create(path, &settings) {
            Err(Error::FilterExists(_)) => (Self::edit(path)?, false),
            made => (made?, true),
        };
        let merged = filter.merge_all(path, others);
        if merged.is_err() && is_new {
            std::fs::remove_file(path).or_cannot("remove", path)?;
        }
        merged.map(|()| filter.info())
    }

    fn merge_all(&mut self, path: &Path, others: &[PathBuf]) -> Result<()> {
        for other in others {
            self.merge(&Self::open(other)?).map_err(|why| why.into_error(path.display(), other.display()))?;
            self.save_changes()?;
        }
        Ok(())
    }

    /// After a failure, it must not be saved.
    fn merge(&mut self, other: &Self) -> Result<(), Obstacle> {
        require_same((self.about.spec, self.rules()), (other.about.spec, other.rules()))?;
        let (held, room) = (self.held, self.about.spec.capacity);
        match (&mut self.bits, &other.bits) {
            _ if self.about.layout != other.about.layout => return Err(Obstacle::Differs("their layout".into())),
            (Bits::Memory(Bloom::Scalable(filter)), Bits::Memory(Bloom::Scalable(more))) => {
                for (piece, other_piece) in filter.pieces_mut().iter_mut().zip(more.pieces()) {
                    *piece = unite(piece, other_piece)?;
                }
                self.held = filter.held().clamp(held.max(other.held), held + other.held);
            }
            (Bits::Paged(paged), Bits::Paged(more)) => {
                let estimate = paged.keys_in_union(more).map_err(super::file::unreadable(&other.path))?;
                self.held = union_count(held, other.held, estimate as f64, room)?;
                paged.add_all(more, held, self.held).or_cannot("write", &self.path)?;
            }
            _ => return Err(Obstacle::Differs("--fixed".into())),
        }
        Ok(())
    }
}
