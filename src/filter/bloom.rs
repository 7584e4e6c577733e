//! Either kind of filter, in memory.

use std::io;

use serde::{Deserialize, Serialize};
use serde_bytes::{ByteBuf, Bytes};

use super::fixed::Fixed;
use super::fixed_layout::FixedLayout;
use super::scalable::Scalable;
use super::scalable_layout::ScalableLayout;
use super::{FilterKind, Spec, memory};
use crate::error::Result;
use crate::normalize::Fingerprint;
use crate::storage::block_file::{Blocks, damaged, push_block};

/// The size of the pieces in which a fixed filter is stored.
const PIECE_BYTES: usize = 1 << 20;

/// How a filter's bits are arranged. It is stored with them, so a later release may size filters differently.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Layout {
    Scalable(ScalableLayout),
    Fixed(FixedLayout),
}

impl Layout {
    pub fn of(spec: Spec) -> Self {
        match spec.kind {
            FilterKind::Scalable => Self::Scalable(ScalableLayout::of(spec)),
            FilterKind::Fixed => Self::Fixed(FixedLayout::of(spec)),
        }
    }

    pub fn bytes(&self, held: u64) -> u64 {
        match self {
            Self::Scalable(layout) => layout.bytes(held),
            Self::Fixed(layout) => layout.bytes(),
        }
    }

    /// Checks that a stored filter of `held` keys can be read into memory.
    pub fn check_loading(&self, held: u64) -> Result<()> {
        match self {
            Self::Scalable(layout) => memory::check_growth(0, layout.bytes(held)),
            Self::Fixed(_) => Ok(()),
        }
    }

    /// The chance that a filter of `held` keys gives a false positive.
    pub fn error_rate(&self, held: u64) -> f64 {
        match self {
            Self::Scalable(layout) => layout.error_rate(held),
            Self::Fixed(layout) => layout.error_rate(held),
        }
    }

    /// Whether marking `other` can change the answer for `key`.
    pub fn are_neighbours(&self, key: Fingerprint, other: Fingerprint) -> bool {
        match self {
            Self::Scalable(layout) => layout.shard_of(key) == layout.shard_of(other),
            Self::Fixed(layout) => layout.page_of(key) == layout.page_of(other),
        }
    }

    /// The expected number of new keys taken for duplicates while the filter grew from `from` to `to` keys.
    pub fn expected_loss(&self, from: u64, to: u64) -> f64 {
        const STEPS: u32 = 400;
        let step = to.saturating_sub(from) as f64 / f64::from(STEPS);
        // Integrates by the midpoint rule. For each key that gets in, `rate / (1 - rate)` others were lost.
        let rates = (0..STEPS).map(|at| self.error_rate(from + (step * (f64::from(at) + 0.5)) as u64));
        rates.map(|rate| step * rate / (1.0 - rate)).sum()
    }
}

/// A filter's bits in memory. It takes fingerprints, and keeps no count.
pub(crate) enum Bloom {
    Scalable(Scalable),
    Fixed(Fixed),
}

impl Bloom {
    pub fn new(layout: Layout) -> io::Result<Self> {
        Ok(match layout {
            Layout::Scalable(layout) => Self::Scalable(Scalable::new(layout)),
            Layout::Fixed(layout) => Self::Fixed(Fixed::new(layout, 0..layout.pages)?),
        })
    }

    pub fn layout(&self) -> Layout {
        match self {
            Self::Scalable(filter) => Layout::Scalable(filter.layout()),
            Self::Fixed(filter) => Layout::Fixed(filter.layout),
        }
    }

    /// Checks that there is memory for inserting `keys`.
    pub fn make_room(&mut self, keys: &[Fingerprint]) -> Result<()> {
        match self {
            Self::Scalable(filter) => filter.make_room(keys),
            Self::Fixed(_) => Ok(()),
        }
    }

    pub fn contains(&self, key: Fingerprint) -> bool {
        let mut found = [false];
        self.contains_all(&[key], &mut found);
        found[0]
    }

    /// Marks `key`, and tells whether it was certainly absent before.
    pub fn insert(&mut self, key: Fingerprint) -> bool {
        let mut new = [false];
        self.insert_all(&[key], &mut new);
        new[0]
    }

    pub fn insert_all(&mut self, keys: &[Fingerprint], new: &mut [bool]) {
        match self {
            Self::Scalable(filter) => filter.insert_all(keys, new),
            Self::Fixed(filter) => filter.insert_all(keys, new),
        }
    }

    pub fn contains_all(&self, keys: &[Fingerprint], found: &mut [bool]) {
        match self {
            Self::Scalable(filter) => {
                for (&key, is_found) in keys.iter().zip(found) {
                    *is_found = filter.contains(key);
                }
            }
            Self::Fixed(filter) => filter.contains_all(keys, found),
        }
    }

    /// The number of pieces in which the filter is stored, so that it need not be copied whole.
    pub fn pieces(&self) -> usize {
        match self {
            Self::Scalable(filter) => filter.pieces().len(),
            Self::Fixed(filter) => filter.bytes().len().div_ceil(PIECE_BYTES),
        }
    }

    /// Appends the piece with this index to `blocks`.
    pub fn push_piece(&self, piece: usize, blocks: &mut Vec<u8>) {
        match self {
            Self::Scalable(filter) => push_block(blocks, &filter.pieces()[piece]),
            Self::Fixed(filter) => {
                let bytes = filter.bytes().chunks(PIECE_BYTES).nth(piece).unwrap_or_default();
                push_block(blocks, &Bytes::new(bytes));
            }
        }
    }

    pub fn read(layout: Layout, blocks: &mut Blocks) -> io::Result<Self> {
        match layout {
            Layout::Scalable(layout) => Scalable::from_pieces(layout, || blocks.next()).map(Self::Scalable),
            Layout::Fixed(layout) => {
                let mut filter = Fixed::new(layout, 0..layout.pages)?;
                for piece in filter.bytes_mut().chunks_mut(PIECE_BYTES) {
                    let bytes: ByteBuf = blocks.next()?;
                    if bytes.len() != piece.len() {
                        return Err(damaged("a block has the wrong length"));
                    }
                    piece.copy_from_slice(&bytes);
                }
                Ok(Self::Fixed(filter))
            }
        }
    }
}
