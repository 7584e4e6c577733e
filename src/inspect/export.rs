//! Lists of a crawl's URLs, records and links, written as they are read.

use std::io::Write;

use indexmap::IndexSet;
use serde_json::{Value, json};

use super::links::{keeps_links, visit_links};
use super::{Table, broken, duplicates};
use crate::frontier::view::{JournalView, ListedUrl, Records, Urls, View, VisitResult};
use crate::frontier::{Location, Time};
use crate::normalize::Fingerprint;
use crate::stats::{Counter, Finding};
use crate::{Error, Page};

const URL_COLUMNS: &[&str] = &["url", "depth", "referrer"];

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum List {
    /// Every URL that was admitted, in order
    Seen,
    /// The URLs that wait or are in flight
    Pending,
    /// The records of the pages that failed
    Failed,
    /// Each page's latest record
    Pages,
    /// The pages that the last run has found to be new, changed or gone
    Changes,
    /// Each link, as its page and its target (needs a crawl with --links)
    Links,
    /// Each URL that is dead or whose host is down, with the first page that links to it, or after --links all
    Broken,
    /// Each page that repeats another, after the first URL of its group
    Duplicates,
}

/// `since` is for [`List::Changes`].
pub(crate) fn export(
    location: &Location,
    list: List,
    since: Option<Time>,
    table: &mut Table<impl Write>,
) -> VisitResult {
    let is_catalog = || location.view().is_ok_and(|view| view.counters().is_of_catalog());
    if !matches!(list, List::Seen | List::Pending) && is_catalog() {
        tracing::warn!("the pages of a served frontier are with its clients; `export seen` has each URL's state");
        return Ok(table.begin(&["url"], 1)?);
    }
    match list {
        List::Seen => export_urls(&mut *location.view()?, Urls::Seen, table),
        List::Pending => export_urls(&mut *location.view()?, Urls::Pending, table),
        List::Broken => broken::export(&mut *location.view()?, table),
        List::Pages | List::Failed => export_records(&journal_of(location)?.records()?, list == List::Failed, table),
        List::Changes => export_changes(&journal_of(location)?.records()?, since, table),
        List::Duplicates => duplicates::export(&journal_of(location)?.records()?, table),
        List::Links => export_links(&journal_of(location)?.records()?, table),
    }
}

/// The journal that has the records. Of a job, that is one worker's.
fn journal_of(location: &Location) -> Result<JournalView, Error> {
    let (Location::Folder(state) | Location::Job { worker_folder: state, .. }) = location;
    if matches!(location, Location::Folder(_)) {
        match JournalView::of_crawl(state) {
            Err(Error::WorkerFolder(_)) => {}
            result => return result,
        }
    }
    let journal = JournalView::of_worker(state).map_err(|error| match error {
        Error::NoCrawl(_) => Error::setting("state", "a job's pages are in its workers' folders; name one"),
        error => error,
    })?;
    tracing::warn!("{} holds the pages of one worker; export each worker's folder for all", state.display());
    Ok(journal)
}

fn export_urls(view: &mut dyn View, urls: Urls, table: &mut Table<impl Write>) -> VisitResult {
    if let Some(mut catalog) = view.catalog()? {
        return super::catalog::export(&mut catalog, urls, table);
    }
    if urls == Urls::Seen && !view.knows_every_url() {
        let fetched_pages = match view.journal()? {
            Some(journal) => format!("only those in {} are listed", journal.state.display()),
            None => "none is listed".into(),
        };
        tracing::warn!(
            "Redis keeps no list of the pages that were fetched, so {fetched_pages}; `export pages` lists those of each worker's folder"
        );
    }
    table.begin(URL_COLUMNS, 1)?;
    view.visit_urls(urls, &mut |ListedUrl { url, depth, referrer }| {
        let referrer = Some(referrer).filter(|referrer| !referrer.is_empty());
        Ok(table.url_row(url, || json!({"url": url, "depth": depth, "referrer": referrer}))?)
    })
}

pub(super) fn parse_record(line: &[u8]) -> Value {
    serde_json::from_slice(line).unwrap_or_default()
}

fn export_records(records: &Records, only_failed: bool, table: &mut Table<impl Write>) -> VisitResult {
    let extracted = records.runs.iter().flat_map(|run| run.intake.field_names());
    let columns: IndexSet<_> = Page::FIELDS.iter().copied().chain(extracted).chain([Page::TEXT]).collect();
    table.begin(&Vec::from_iter(columns), 1)?;
    records.visit(|record| {
        if !only_failed || record.counts.get(Counter::Failed) > 0 {
            table.url_row(record.url, || parse_record(record.bytes))?;
        }
        Ok(())
    })
}

/// Those of the last run, unless `since` is given.
fn export_changes(records: &Records, since: Option<Time>, table: &mut Table<impl Write>) -> VisitResult {
    table.begin(&["url", "change", "status", "title", "fetched_at"], 2)?;
    let start = if since.is_some() { 0 } else { records.last_run_start };
    records.visit_all_from(start, |record| {
        if since.is_some_and(|since| record.time < since) {
            return Ok(());
        }
        let is_counted = |finding: &Finding| record.counts.get(Counter::Refreshed(*finding)) > 0;
        let finding = [Finding::New, Finding::Changed, Finding::Gone].into_iter().find(is_counted);
        // A later record without a change has only what the settings have come to ask for.
        let Some(finding) = finding.or(record.is_first.then_some(Finding::New)) else { return Ok(()) };
        let page = parse_record(record.bytes);
        Ok(table.row(&json!({
            "url": record.url,
            "change": finding.change(),
            "status": page["status"],
            "title": page["title"],
            "fetched_at": page["fetched_at"],
        }))?)
    })
}

fn export_links(records: &Records, table: &mut Table<impl Write>) -> VisitResult {
    if !keeps_links(records) {
        return Err(Error::NoLinks(records.journal.state.clone()).into());
    }
    table.begin(&["from", "to"], 2)?;
    // A loop of redirects has several records of each of its URLs.
    let has_loops = records.journal.counters().get(Counter::Returned) > 0;
    let mut redirects = foldhash::HashSet::default();
    let unreadable = visit_links(records, |page, target| {
        let is_redirect = || page.counts.iter().any(|(counter, _)| matches!(counter, Counter::Status(300..400)));
        if has_loops && is_redirect() && !redirects.insert(Fingerprint::of(format!("{} {target}", page.url).as_bytes()))
        {
            return Ok(());
        }
        Ok(table.row(&json!({"from": page.url, "to": target}))?)
    })?;
    unreadable.into_result()
}
