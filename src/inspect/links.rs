//! Reading the links that runs with `--links` have kept.

use crate::Error;
use crate::frontier::view::{Records, StoredRecord, VisitResult};
use crate::output::{Series, graph};

/// Whether any run has kept links. It warns if the last one has not, since a run with `--links` gets those of all pages.
pub(super) fn keeps_links(records: &Records) -> bool {
    let has_any = records.runs.iter().any(|run| run.intake.keeps_links);
    if has_any && records.runs.last().is_some_and(|run| !run.intake.keeps_links) {
        tracing::warn!(
            "the last run had no --links, so the links on its pages are missing; resume with --links to get them"
        );
    }
    has_any
}

/// The error for pages whose links could not be read. It is to come after all rows that could.
#[derive(Default)]
#[must_use]
pub(super) struct UnreadableLinks(Option<Error>);

impl UnreadableLinks {
    pub fn into_result(self) -> VisitResult {
        match self.0 {
            Some(error) => Err(error.into()),
            None => Ok(()),
        }
    }
}

/// Visits each link's page and target.
pub(super) fn visit_links(
    records: &Records,
    mut visit: impl FnMut(&StoredRecord, &str) -> VisitResult,
) -> VisitResult<UnreadableLinks> {
    let state = &records.journal.state;
    let mut pages = 0;
    records.visit(|page| {
        let Some(attachment) = Series::Links.find_in(page.attachments) else { return Ok(()) };
        match Series::Links.read(state, attachment).ok().and_then(|record| graph::links(&record).ok()) {
            Some(links) => links.lines().try_for_each(|target| visit(&page, target))?,
            None => pages += 1,
        }
        VisitResult::Ok(())
    })?;
    Ok(UnreadableLinks((pages > 0).then(|| Error::LinksDamaged { state: state.clone(), pages })))
}
