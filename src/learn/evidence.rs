//! The pairs for and against one rule, and what follows from them.

use serde::{Deserialize, Serialize};

use super::Rule;
use super::link_kind::LinkKind;

/// A rule that has missed `n` new pages holds again after this many times `n²` further pairs. A page that is edited
/// between two requests then does no lasting harm, and a rule that goes on missing pages stays withdrawn.
const PAIRS_PER_MISS: u64 = 100;
/// At least one pair in this many must have been the same page, and not a repeat of some third one.
const PAIRS_PER_SAME: u64 = 3;
/// Pages that may be shells count once for each text, until they have shown this many texts.
const SHELL_TEXTS_NEEDED: u32 = 8;
const FEW_VALUES: u32 = 20;
/// Once a rule's pairs have come by this many kinds of link, a further kind is nothing special.
const MAX_LINK_KINDS: usize = 24;
/// The gap between samples starts at this many URLs, and grows by as many with each pair.
const GAP_STEP: u64 = 6;
const MAX_GAP: u64 = 32;

/// What the second page of a pair was.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Outcome {
    SameAsTwin,
    /// A repeat of some other page, so skipping it would have lost nothing.
    OtherRepeat,
    New,
}

#[derive(Clone, Copy)]
pub(super) struct Pair {
    pub outcome: Outcome,
    /// The page names its twin as canonical.
    pub is_hinted: bool,
    /// A hash of what makes this case differ from others of the rule.
    pub case: u64,
    /// A hash of the value that the rule leaves out, if it leaves out any value.
    pub value: Option<u64>,
    /// For a page that may be a shell, a hash of its text.
    pub shell_text: Option<u64>,
    pub link_kind: LinkKind,
}

/// It is stored as JSON, so no field can be renamed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Evidence {
    /// The pairs, by their outcome.
    pub same: u64,
    pub other: u64,
    pub new: u64,
    /// Those of `same` that `rel=canonical` had announced. They count twice.
    hinted: u64,
    /// The URLs that wait at the back, or are set aside, because of the rule.
    pub saved: u64,
    since_sample: u64,
    cases: Variety,
    values: Variety,
    shell_texts: Variety,
    link_kinds: Vec<LinkKind>,
}

/// Roughly how many different hashes have been added, for small numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Variety(u64);

impl Variety {
    fn add(&mut self, hash: u64) {
        self.0 |= 1 << (hash % 64);
    }

    fn may_have(self, hash: u64) -> bool {
        self.0 >> (hash % 64) & 1 == 1
    }

    fn count(self) -> u32 {
        self.0.count_ones()
    }
}

impl Evidence {
    /// False if the pair has told nothing.
    pub(super) fn add(&mut self, pair: Pair) -> bool {
        if let Some(text) = pair.shell_text
            && pair.outcome != Outcome::New
        {
            let texts_before = self.shell_texts.count();
            self.shell_texts.add(text);
            if self.shell_texts.count() == texts_before && texts_before < SHELL_TEXTS_NEEDED {
                return false;
            }
        }
        if let Some(value) = pair.value {
            self.values.add(value);
        }
        if self.lacks_link_kind(pair.link_kind) {
            self.link_kinds.push(pair.link_kind);
        }
        match pair.outcome {
            Outcome::SameAsTwin => {
                self.same += 1;
                self.hinted += u64::from(pair.is_hinted);
                self.cases.add(pair.case);
            }
            Outcome::OtherRepeat => self.other += 1,
            Outcome::New => self.new += 1,
        }
        true
    }

    pub fn pairs(&self) -> u64 {
        self.same + self.other + self.new
    }

    /// How many pairs `rule` has beyond those that it needs. It is negative while it lacks some.
    pub(super) fn surplus(&self, rule: &Rule) -> i64 {
        let needed = self.new.saturating_pow(2).saturating_mul(PAIRS_PER_MISS).saturating_add(rule.pairs_needed());
        ((self.same + self.other + self.hinted) as i64).saturating_sub_unsigned(needed)
    }

    pub fn proves(&self, rule: &Rule) -> bool {
        self.surplus(rule) >= 0
            && self.same * PAIRS_PER_SAME >= self.pairs().max(rule.pairs_needed())
            && self.cases.count() >= rule.cases_needed()
    }

    /// Whether the pairs keep having the same few values, and `value` is not among them. A page size of 100 may be
    /// idle where one of 3 is not. With a session, every value is new, and none is special.
    pub(super) fn lacks_value(&self, value: u64) -> bool {
        let values = self.values.count();
        values <= FEW_VALUES && u64::from(values) * 4 <= self.pairs() * 3 && !self.values.may_have(value)
    }

    /// Whether no pair has come by a link of this `kind`.
    pub(super) fn lacks_link_kind(&self, kind: LinkKind) -> bool {
        self.link_kinds.len() < MAX_LINK_KINDS && !self.link_kinds.contains(&kind)
    }

    /// Counts a URL that `rule` calls a repeat, and tells whether it is to be fetched all the same.
    ///
    /// The URL's hash varies the gap, so that the samples do not fall in step with a list of links.
    pub(super) fn takes_sample(&mut self, rule: &Rule, url_hash: u64) -> bool {
        let gap = (GAP_STEP * (self.surplus(rule).max(0) as u64 + 1)).min(MAX_GAP);
        let is_sample = self.since_sample >= gap / 2 + url_hash % gap;
        self.since_sample = if is_sample { 0 } else { self.since_sample + 1 };
        is_sample
    }

    /// How many new pages the saved requests are expected to have held. Half a miss is added to those that were seen
    /// (Jeffreys' prior), since samples that all agree do not prove that the rest would.
    pub fn expected_loss(&self) -> f64 {
        self.saved as f64 * (self.new as f64 + 0.5) / (self.pairs() as f64 + 1.0)
    }
}
