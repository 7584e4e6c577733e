//! Why a URL is taken to repeat a page. The URL carries it as its metadata while it waits.

use serde::{Deserialize, Serialize};

use super::Rule;

/// What tells a verdict from the metadata of another program, and its format's version.
const TAG: &[u8] = b"\xffverdict 1";

/// The order of the fields is a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Verdict {
    /// The rules that lead from the URL to its twin, one after the other. The saved request counts for the first.
    pub rules: Vec<Rule>,
    /// The URL of the page that it is taken to repeat.
    pub original: String,
}

impl Verdict {
    pub fn to_metadata(&self) -> Vec<u8> {
        postcard::to_extend(self, TAG.to_vec()).expect("writing to memory cannot fail")
    }

    pub fn from_metadata(metadata: &[u8]) -> Option<Self> {
        postcard::from_bytes(metadata.strip_prefix(TAG)?).ok()
    }

    pub fn rules_in_words(&self) -> String {
        self.rules.iter().map(Rule::to_string).collect::<Vec<_>>().join("; ")
    }
}
