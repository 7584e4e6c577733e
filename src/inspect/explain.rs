//! Why a URL was or was not fetched.

use std::path::Path;

use serde::Serialize;
use serde_json::Value;

use crate::error::Result;
use crate::frontier::Refusal;
use crate::frontier::blocklist::Blocklist;
use crate::frontier::local::View;
use crate::frontier::local::frame::{Event, Head};
use crate::normalize::{Fingerprint, Parts};
use crate::policy::{Policy, Role, Selection, Skip};
use crate::stats::Counter;
use crate::{Dedup, Seed, Settings};

/// A longer chain of referrers is cut.
const MAX_REFERRERS: usize = 10_000;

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
    /// For a refusal: its name, and the rule in words. For a pending URL, `reason` tells of its host's last outage.
    pub refused_by: Option<&'static str>,
    pub reason: Option<String>,
    pub depth: Option<u32>,
    /// Requests that have failed so far, if it is pending.
    pub failed_tries: u32,
    /// As in `pages.jsonl`.
    pub record: Option<Value>,
    /// The page that led to it, the one that led there, and so on back to a seed.
    pub referrers: Vec<String>,
}

/// One admission of the key. There are several only if redirects came back to it, or some were provisional.
struct Admission {
    holds_key: bool,
    url: String,
    source: u64,
    explanation: Explanation,
}

fn admissions(view: &View, key: Fingerprint) -> Result<Vec<Admission>> {
    let mut all = Vec::<Admission>::new();
    view.scan_around(key, |position, frame| {
        let source = frame.head.event.ticket().map(|ticket| ticket.source);
        if let Some(at) = all.iter().position(|it| Some(it.source) == source && it.url == frame.head.url) {
            let it = &mut all[at].explanation;
            match frame.head.event {
                Event::Page { line, .. } => {
                    it.fate = Fate::Fetched;
                    it.record = serde_json::from_slice(line).ok();
                    it.failed_tries = 0;
                }
                Event::Refused { why: Refusal::Duplicate, .. } => _ = all.remove(at),
                Event::Refused { why, rule, .. } => {
                    it.fate = Fate::Refused;
                    it.refused_by = Some(if why == Refusal::Robots { "robots" } else { "set_aside" });
                    it.reason = Some(rule.to_owned());
                }
                Event::Retry { .. } => it.failed_tries += 1,
                Event::Confirmed { .. } => all[at].holds_key = true,
                _ => *it = Explanation { fate: Fate::Pending, depth: it.depth, ..Explanation::default() },
            }
        }
        all.extend(frame.admitted.iter().filter(|new| new.key(&view.ledger.keys) == key).map(|new| Admission {
            holds_key: new.class.provisional.is_none(),
            url: new.url.to_owned(),
            source: position,
            explanation: Explanation { fate: Fate::Pending, depth: Some(new.depth), ..Explanation::default() },
        }));
    })?;
    Ok(all)
}

fn last_outage(view: &View, url: &str) -> Result<Option<String>> {
    let (origin, mut outage) = (Parts::of(url).sibling("/"), None);
    if view.ledger.counters.get(Counter::Outages) > 0 {
        view.scan_around(view.ledger.keys.fingerprint(&origin), |_, frame| {
            if let Event::Outage { problem } = frame.head.event
                && frame.head.url == origin
            {
                let time = humantime::format_rfc3339_seconds(frame.head.time.to_system());
                outage = Some(format!("its host was last found down at {time}: {problem}"));
            }
        })?;
    }
    Ok(outage)
}

fn referrers(view: &View, source: u64) -> Result<Vec<String>> {
    let (mut reader, mut referrers, mut next) = (view.reader()?, Vec::new(), Some(source));
    while let Some(position) = next.filter(|_| referrers.len() < MAX_REFERRERS) {
        let head: Head = reader.frame_at(position)?.decode()?;
        referrers.extend((!head.url.is_empty()).then(|| head.url.to_owned()));
        next = head.event.source();
    }
    Ok(referrers)
}

/// The rule of the last run that a link to `url` would break. Links that are skipped leave no trace but a count.
fn refusal(view: &View, url: &str) -> Result<Option<(Skip, String)>> {
    let (rules, keys) = (&view.ledger.rules, &view.ledger.keys);
    let selection = Selection::new(&Settings {
        include: rules.include.clone(),
        exclude: rules.exclude.clone(),
        ..Settings::default()
    })?;
    let policy = Policy {
        keys: keys.clone(),
        seeds: view.seed_hosts()?,
        own_seeds: None,
        selection,
        allow_private: rules.allow_private,
    };
    let (why, detail) = match (policy.check(url, 0, Role::Page), &rules.blocklist) {
        (Err(Skip::Scope), _) => (Skip::Scope, rules.scope.name()),
        (Err(Skip::Excluded), _) => (Skip::Excluded, policy.selection.excluded_by(url).unwrap_or_default()),
        (Err(why), _) => (why, ""),
        (Ok(()), Some(path)) => {
            match Blocklist::open(Path::new(path)).and_then(|mut list| list.blocks(url, Role::Page, keys)) {
                Ok(true) => (Skip::Blocklist, path.as_str()),
                Ok(false) => return Ok(None),
                Err(error) => {
                    tracing::warn!("the blocklist was not asked: {error}");
                    return Ok(None);
                }
            }
        }
        (Ok(()), None) => return Ok(None),
    };
    Ok(Some((why, format!("{} {detail}", why.rule()).trim_end().to_owned())))
}

/// `url` is `typed` in WHATWG form.
pub(crate) fn explain(view: &View, typed: &str, url: &str) -> Result<Explanation> {
    let (key, rewrites) = view.ledger.keys.explain(url);
    let fingerprint = Fingerprint::of(key.as_bytes());
    let mut all = admissions(view, fingerprint)?;
    let is_typed = |spelling: &str| spelling == url || spelling == Parts::of(url).sibling(Parts::of(url).target);
    let chosen = all.iter().rposition(|admission| is_typed(&admission.url)).or_else(|| {
        all.iter().rposition(|admission| admission.holds_key || admission.explanation.fate == Fate::Pending)
    });
    let mut it = Explanation::default();
    if let Some(Admission { url: spelling, source, explanation, .. }) = chosen.map(|at| all.swap_remove(at)) {
        it = Explanation { referrers: referrers(view, source)?, ..explanation };
        if it.fate == Fate::Pending {
            it.reason = last_outage(view, &spelling)?;
        }
        if !is_typed(&spelling) {
            (it.duplicate_of, it.original_fate, it.fate) = (Some(spelling), Some(it.fate), Fate::Duplicate);
        }
    } else if let Some((why, reason)) = refusal(view, url)? {
        (it.fate, it.refused_by, it.reason) = (Fate::Refused, Some(why.name()), Some(reason));
    } else if view.ledger.dedup == Dedup::Bloom && view.filter_claims(fingerprint)? {
        it.fate = Fate::FalsePositive;
    }
    let rules = rewrites.with_parsing(typed, url).iter().map(|rule| rule.name()).collect();
    let url = Parts::of(url);
    Ok(Explanation { url: url.sibling(url.target), key, rules, ..it })
}

/// As a seed is parsed, but a URL that is too long is explained and not refused.
pub(crate) fn parse(typed: &str) -> Result<String, crate::SeedError> {
    let too_long = |error| {
        url::Url::parse(typed)
            .ok()
            .filter(|url| url.scheme().starts_with("http"))
            .map(|url| url[..url::Position::AfterQuery].to_owned())
            .ok_or(error)
    };
    match typed.parse::<Seed>() {
        Err(error @ crate::SeedError::TooLong) => too_long(error),
        seed => seed.map(|seed| seed.as_str().to_owned()),
    }
}
