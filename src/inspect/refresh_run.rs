//! What the last run has found by refreshing: its figures, and the first pages of each kind of change.

use indexmap::IndexSet;
use serde_json::Value;

use super::difference::{add_difference, earlier_records, parse_record, row_of, visit_changes};
use crate::RefreshStats;
use crate::frontier::view::{View, VisitResult};
use crate::stats::Finding;

/// Of each kind of change.
const PAGES_SHOWN: usize = 50;

pub(crate) struct RefreshRun {
    pub figures: RefreshStats,
    /// As rows of `export changes --diff`, each with what it is. Of a job, they are one worker's.
    pub pages: Vec<(Finding, Value)>,
    pub keeps_text: bool,
}

impl RefreshRun {
    /// `None` if the last run has not refreshed.
    pub fn read(view: &mut dyn View) -> VisitResult<Option<Self>> {
        if view.last_run()?.intervals.is_none() {
            return Ok(None);
        }
        let figures = view.found_by_last_run()?;
        let Some(journal) = view.journal()? else {
            return Ok(Some(Self { figures, pages: Vec::new(), keeps_text: false }));
        };
        let records = journal.records()?;
        let keeps_text = records.runs.iter().any(|run| run.intake.text);
        let fields: IndexSet<_> = records.runs.iter().flat_map(|run| run.intake.field_names()).collect();
        let earlier_records = earlier_records(&records, None)?;
        let mut record_at = journal.record_reader()?;
        let mut pages = Vec::new();
        visit_changes(&records, None, |record, finding| {
            if pages.iter().filter(|(kind, _)| *kind == finding).count() < PAGES_SHOWN {
                let new = parse_record(record.bytes);
                let mut row = row_of(&new, record.url, finding);
                if let (Finding::Changed, Some(&position)) = (finding, earlier_records.get(&record.position)) {
                    add_difference(&mut row, &parse_record(&record_at(position)?), &new, &fields, keeps_text);
                }
                pages.push((finding, row));
            }
            Ok(())
        })?;
        Ok(Some(Self { figures, pages, keeps_text }))
    }
}
