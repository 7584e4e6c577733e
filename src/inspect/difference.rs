//! The pages that are new, changed or gone, and how they differ from their last records.

use std::time::Duration;

use foldhash::HashMap;
use indexmap::IndexSet;
use serde_json::{Map, Value, json};
use similar::{ChangeTag, TextDiff};

use crate::frontier::Time;
use crate::frontier::view::{Records, StoredRecord, VisitError, VisitResult};
use crate::normalize::Fingerprint;
use crate::stats::{Counter, Finding};
use crate::{Error, Page};

/// After this, a page's difference is still right, and may be longer than it need be.
const DIFF_TIME: Duration = Duration::from_secs(1);

/// A stored record as a row.
pub(super) fn parse_record(line: &[u8]) -> Value {
    serde_json::from_slice(line).unwrap_or_default()
}

/// The records of the last run, unless `since` is given.
pub(super) fn visit_changes(
    records: &Records,
    since: Option<Time>,
    mut visit: impl FnMut(StoredRecord, Finding) -> VisitResult,
) -> VisitResult {
    let start = if since.is_some() { 0 } else { records.last_run_start };
    records.visit_all_from(start, |record| {
        let is_counted = |finding: &Finding| record.counts.get(Counter::Refreshed(*finding)) > 0;
        let finding = [Finding::New, Finding::Changed, Finding::Gone].into_iter().find(is_counted);
        // A later record without a change has only what the settings have come to ask for.
        match finding.or(record.is_first.then_some(Finding::New)) {
            Some(finding) if since.is_none_or(|since| record.time >= since) => visit(record, finding),
            _ => Ok(()),
        }
    })
}

pub(super) fn row_of(page: &Value, url: &str, finding: Finding) -> Value {
    json!({"url": url, "change": finding.change(), "status": page["status"], "title": page["title"], "fetched_at": page["fetched_at"]})
}

/// By the position of a change's record, that of its page's record before it.
pub(super) fn earlier_records(records: &Records, since: Option<Time>) -> Result<HashMap<u64, u64>, VisitError> {
    let mut last_records = HashMap::default();
    visit_changes(records, since, |record, _| {
        if !record.is_first {
            last_records.insert(Fingerprint::of(record.url.as_bytes()), None);
        }
        Ok(())
    })?;
    let mut earlier = HashMap::default();
    records.visit_all_from(0, |record| {
        if let Some(last) = last_records.get_mut(&Fingerprint::of(record.url.as_bytes())) {
            earlier.extend(last.replace(record.position).map(|before| (record.position, before)));
        }
        Ok::<_, Error>(())
    })?;
    Ok(earlier)
}

/// A field as lines, with one for each value of a list.
fn push_field(lines: &mut String, name: &str, value: &Value) {
    match value {
        Value::Null => {}
        Value::Array(values) => values.iter().for_each(|value| push_field(lines, name, value)),
        Value::String(text) => lines.extend([name, ": ", text, "\n"]),
        other => lines.extend([name, ": ", &other.to_string(), "\n"]),
    }
}

/// Gives `row` its `diff`, and the lines and fields that differ.
pub(super) fn add_difference(row: &mut Value, old: &Value, new: &Value, fields: &IndexSet<&str>, keeps_text: bool) {
    let own_fields = ["status", "redirect_to", "title"].into_iter();
    // One that a record lacks was not asked for then.
    let is_in_both = |name: &&str| old.is_null() || (old.get(name).is_some() && new.get(name).is_some());
    let differing: Vec<_> =
        own_fields.chain(fields.iter().copied()).filter(|name| is_in_both(name) && old[name] != new[name]).collect();
    let as_lines = |page: &Value| {
        let mut lines = String::new();
        differing.iter().for_each(|name| push_field(&mut lines, name, &page[name]));
        lines
    };
    let as_text = |page: &Value| {
        page[Page::TEXT].as_str().filter(|_| keeps_text).map(|text| format!("{text}\n")).unwrap_or_default()
    };
    let (old_text, new_text) = (as_text(old), as_text(new));
    let (old_lines, new_lines) = (as_lines(old) + &old_text, as_lines(new) + &new_text);

    let mut config = TextDiff::configure();
    config.timeout(DIFF_TIME);
    let label = |page: &Value| match page["fetched_at"].as_str() {
        Some(time) => format!("{} {time}", row["url"].as_str().unwrap_or_default()),
        None => "/dev/null".into(),
    };
    let unified = config.diff_lines(&old_lines, &new_lines).unified_diff().header(&label(old), &label(new)).to_string();
    let of_text = config.diff_lines(&old_text, &new_text);
    let lines_that_are = |tag| {
        let lines =
            of_text.iter_all_changes().filter(|change| change.tag() == tag).map(|change| change.value().trim_end());
        Value::from_iter(lines.filter(|line| !line.is_empty()))
    };
    row["diff"] = unified.into();
    row["removed"] = lines_that_are(ChangeTag::Delete);
    row["added"] = lines_that_are(ChangeTag::Insert);
    row["fields"] =
        Map::from_iter(differing.iter().map(|&name| (name.to_owned(), json!({"old": old[name], "new": new[name]}))))
            .into();
}
