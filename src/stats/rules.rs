//! The learned rules, as users see them.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use crate::learn::{RulesOfHost, UsedRule};

/// A rule that the crawl has learned about which URLs of a host repeat a page.
///
/// Its evidence is *pairs*: two fetched URLs that the rule takes for one page. Once it holds, the pairs are its samples.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LearnedRule {
    /// The host, with its port unless that is the default.
    pub host: String,
    /// What it claims, in words.
    pub rule: String,
    /// Whether a sample has been a new page, so that the rule no longer applies.
    pub withdrawn: bool,
    /// The pairs that were the same page.
    pub same: u64,
    /// The pairs whose second page repeated some third one.
    pub other_duplicates: u64,
    /// The pairs whose second page was new.
    pub new_pages: u64,
    /// The URLs that wait at the back, or are set aside, because of it.
    pub requests_saved: u64,
    /// How many new pages those URLs are estimated to hold, from the pairs.
    pub pages_maybe_lost: f64,
}

impl LearnedRule {
    /// The rules of all `hosts`, those that have saved the most first. Each host has its rules beside it, as JSON.
    pub(crate) fn list<'a>(hosts: impl Iterator<Item = (&'a str, &'a str)>) -> Vec<Self> {
        let mut list = Vec::new();
        for RulesOfHost { host, rules } in hosts.map(|(host, rules)| RulesOfHost::from_json(host, rules)) {
            for UsedRule { rule, evidence } in &rules {
                list.push(Self {
                    host: host.clone(),
                    rule: rule.to_string(),
                    withdrawn: !evidence.proves(rule),
                    same: evidence.same,
                    other_duplicates: evidence.other,
                    new_pages: evidence.new,
                    requests_saved: evidence.saved,
                    pages_maybe_lost: evidence.expected_loss(),
                });
            }
        }
        list.sort_by_key(|rule| Reverse((rule.requests_saved, rule.same)));
        list
    }
}
