//! From a link as written to its key, the form that decides what is a duplicate.
//!
//! Normalizing a key again does not change it.
//! The key is never requested: servers get the URL as it was first found.

mod anchor;
mod byte_set;
mod escapes;
mod history;
#[cfg(feature = "cli")]
mod list_keys;
mod list_line;
mod parts;
mod query;
mod resolve;
mod rewrites;
mod route;
mod rules;
mod seed;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

pub(crate) use anchor::Anchors;
pub(crate) use byte_set::{find_byte, find_either};
pub(crate) use escapes::{push_uniform, uniform};
pub(crate) use history::KeyHistory;
#[cfg(feature = "cli")]
pub(crate) use list_keys::ListKeys;
pub(crate) use list_line::{DomainMark, content_of_line, parse_line};
pub(crate) use parts::Parts;
pub(crate) use resolve::{Resolver, Unresolved, is_canonical};
pub(crate) use rewrites::{Rewrite, Rewrites};
pub(crate) use route::Routes;
pub use rules::{KeyRules, Merge};
pub(crate) use seed::{MAX_URL_BYTES, without_login};
pub use seed::{Seed, SeedError};

/// The 128-bit hash of a key: XXH3, little-endian.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Fingerprint([u8; 16]);

impl Fingerprint {
    pub fn of(key: &[u8]) -> Self {
        Self(twox_hash::XxHash3_128::oneshot(key).to_le_bytes())
    }

    pub fn from_bytes(bytes: [u8; 16]) -> Self {
        Self(bytes)
    }

    pub fn bits(self) -> u128 {
        u128::from_le_bytes(self.0)
    }

    /// Its lower half, for where a rare collision does no harm.
    pub fn short(self) -> u64 {
        self.bits() as u64
    }
}
