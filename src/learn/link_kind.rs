//! Where in a site a link stands.
//!
//! URLs of one form can name different sorts of thing: `/view/ID` may repeat `/info/ID` for every file, and for no
//! commit. The URLs do not tell, and random samples miss the rarer sort. But an application links to each sort from its
//! own places, so a rule is tried once on each kind of link before it holds back URLs of that kind.

use serde::{Deserialize, Serialize};

use super::split_key::{SplitKey, hash, place_of};
use super::{Memory, PageId};

/// A hash of the sort of page that has the link, and of whether that page is the twin of the link's URL.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct LinkKind(u32);

impl LinkKind {
    /// For a link on the page at `referrer`, to a URL that is taken to repeat `twin`.
    pub fn of(referrer: Option<&SplitKey>, twin: PageId, memory: &dyn Memory) -> Self {
        let Some(referrer) = referrer else { return Self(0) };
        // A segment with a digit is taken for an id, which says nothing of the page's sort.
        let segments = place_of(&referrer.path).split('/');
        let words: Vec<_> = segments.filter(|segment| !segment.bytes().any(|byte| byte.is_ascii_digit())).collect();
        let is_on_twin = memory.find(referrer.label()) == Some(twin);
        Self(hash(&format!("{} {is_on_twin}", words.join("/"))) as u32)
    }
}
