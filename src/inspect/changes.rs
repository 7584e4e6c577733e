//! `export changes`.

use std::io::Write;

use indexmap::IndexSet;

use super::difference::{add_difference, earlier_records, parse_record, row_of, visit_changes};
use super::{Format, Table};
use crate::Error;
use crate::frontier::Time;
use crate::frontier::view::{Records, VisitResult};

const COLUMNS: &[&str] = &["url", "change", "status", "title", "fetched_at"];

pub(super) fn export(records: &Records, since: Option<Time>, table: &mut Table<impl Write>) -> VisitResult {
    table.begin(COLUMNS, 2)?;
    visit_changes(records, since, |record, finding| {
        Ok(table.row(&row_of(&parse_record(record.bytes), record.url, finding))?)
    })
}

/// `resume` is the command that goes on with the crawl.
pub(super) fn export_with_differences(
    records: &Records,
    since: Option<Time>,
    resume: &str,
    table: &mut Table<impl Write>,
) -> VisitResult {
    let keeps_text = records.runs.iter().any(|run| run.intake.text);
    let fields: IndexSet<_> = records.runs.iter().flat_map(|run| run.intake.field_names()).collect();
    let advice = format!("the crawl has kept no text; add it with `{resume} --text`, and later changes can be shown");
    if !keeps_text && fields.is_empty() {
        return Err(Error::setting("diff", advice).into());
    } else if !keeps_text {
        tracing::warn!("only the fields are compared, since {advice}");
    }
    let earlier_records = earlier_records(records, since)?;
    let mut record_at = records.journal.record_reader()?;
    table.begin(&[COLUMNS, &["diff"]].concat(), 2)?;
    visit_changes(records, since, |record, finding| {
        let new = parse_record(record.bytes);
        let old = earlier_records.get(&record.position).map(|&position| record_at(position)).transpose()?;
        let old = old.map(|old| parse_record(&old)).unwrap_or_default();
        let mut row = row_of(&new, record.url, finding);
        add_difference(&mut row, &old, &new, &fields, keeps_text);
        table.row(&row)?;
        if table.format() == Format::Text {
            table.add_lines(row["diff"].as_str().unwrap_or_default())?;
        }
        Ok(())
    })
}
