//! The groups of pages that have the same content.

use std::io::Write;

use serde_json::json;

use super::Table;
use crate::frontier::view::{Records, VisitResult};

/// Writes a row for each page that repeats another. The rows of one original follow each other.
pub(super) fn export(records: &Records, table: &mut Table<impl Write>) -> VisitResult {
    // The positions of an original's record and of a duplicate's.
    let mut pairs = Vec::new();
    records.visit(|record| {
        pairs.extend(record.original.map(|original| (original, record.position)));
        VisitResult::Ok(())
    })?;
    pairs.sort_unstable();

    table.begin(&["duplicate_of", "url", "group_size"], 2)?;
    let mut urls = records.journal.subjects();
    for group in pairs.chunk_by(|(one, _), (next, _)| one == next) {
        let original = urls.at(group[0].0)?.to_owned();
        for &(_, duplicate) in group {
            table.row(&json!({"duplicate_of": original, "url": urls.at(duplicate)?, "group_size": group.len() + 1}))?;
        }
    }
    Ok(())
}
