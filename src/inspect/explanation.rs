//! What `crawler explain` tells of a URL.

use serde::Serialize;
use serde_json::Value;

use crate::Page;
use crate::frontier::Time;
use crate::policy::Band;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Fate {
    Fetched,
    /// Another spelling of its key was admitted.
    Duplicate,
    Pending,
    Refused,
    /// The filter claims it, and the journal lacks it.
    FalsePositive,
    /// A job's filter has it, and its record is not at hand.
    Seen,
    #[default]
    NeverAdmitted,
}

/// Serialized, it is the output of `crawler explain --json`.
#[derive(Default, Serialize)]
pub(crate) struct Explanation {
    pub url: String,
    pub key: String,
    /// The rules by which the key differs from the URL as typed.
    pub rules: Vec<&'static str>,
    pub fate: Fate,
    /// For a duplicate: the spelling that was admitted, and its fate. The fields below are then that spelling's.
    pub duplicate_of: Option<String>,
    pub original_fate: Option<Fate>,
    /// For a refusal: its name, and the rule in words. For a pending URL, `reason` tells of its host's last outage,
    /// and for a page whose record another worker has, of what went wrong.
    pub refused_by: Option<&'static str>,
    pub reason: Option<String>,
    /// If it is pending or is refreshed, and its host was found down or walled: what that has answered.
    pub host_problem: Option<String>,
    pub depth: Option<u32>,
    /// Requests that have failed so far, if it is pending.
    pub failed_tries: u32,
    /// If it is pending: its band, and the time before which it is not fetched, if that has not passed.
    pub band: Option<Band>,
    pub due: Option<String>,
    /// The page that it has repeated, or is taken to repeat, and for the latter the learned rule that says so.
    pub repeats: Option<String>,
    pub learned_rule: Option<String>,
    /// As in `pages.jsonl`.
    pub record: Option<Value>,
    /// Each of its records that is at hand, the first one first.
    pub history: Vec<HistoryEntry>,
    /// For a page that has been fetched: how often it was fetched again, and how often it had changed by then.
    pub revisits: u32,
    pub changes: u32,
    /// When it was last looked at, if that was by a refresh, and when the last run's settings make it due.
    pub last_visit: Option<String>,
    pub next_due: Option<String>,
    /// The settings of the last run that ask for more than its last visit took, so that it is to be asked again.
    pub asked_again_for: Vec<&'static str>,
    /// Whether it is due, and waits for a run whose patterns or depth let it in.
    pub left_out: bool,
    /// The page that led to it, the one that led there, and so on back to a seed.
    pub referrers: Vec<String>,
    /// Only for a catalog: the key's item in each crawl, as `export` has it. The fields above are the first one's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub items: Option<Vec<Value>>,
}

#[derive(Serialize)]
pub(crate) struct HistoryEntry {
    pub fetched_at: String,
    pub status: Option<u16>,
    /// `new`, `changed` or `gone`, or `settings` if it was made because they asked for more.
    pub change: String,
}

impl HistoryEntry {
    /// `place` is that of `record` among its page's.
    pub(super) fn of((place, record): (usize, &Vec<u8>)) -> Option<Self> {
        let page: Page = serde_json::from_slice(record).ok()?;
        Some(Self {
            fetched_at: Time::from_system(page.fetched_at).to_string(),
            status: page.status,
            change: page.change().unwrap_or(if place == 0 { "new" } else { "settings" }).to_owned(),
        })
    }
}
