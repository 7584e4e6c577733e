//! Lists of a crawl's URLs, records and links, written as they are read.

use std::io::Write;

use indexmap::IndexSet;
use serde_json::{Value, json};

use super::difference::parse_record;
use super::links::{keeps_links, visit_links};
use super::{Table, broken, changes, duplicates, seeds};
use crate::frontier::view::{JournalView, ListedUrl, Records, Urls, View, VisitResult};
use crate::frontier::{Location, Time};
use crate::normalize::Fingerprint;
use crate::settings::field_name;
use crate::stats::Counter;
use crate::{Error, Page};

const URL_COLUMNS: &[&str] = &["url", "depth", "referrer"];

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum List {
    /// Every URL that was admitted, in order
    Seen,
    /// Each seed, with what has become of it and how many pages its host has given
    Seeds,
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
    /// Each item of a listing, with its columns (needs --extract NAME[]=CSS and NAME.COLUMN=CSS)
    Items,
    /// No list, but a file for each page in the folder --to (needs --warc, or --text for --markdown)
    Files,
}

/// What only some lists take.
pub(crate) struct Choices<'a> {
    pub since: Option<Time>,
    pub shows_differences: bool,
    /// The columns. If it is empty, all.
    pub fields: &'a [String],
    pub host: Option<&'a str>,
}

pub(crate) fn export(
    location: &Location,
    list: List,
    Choices { since, shows_differences, fields, host }: Choices,
    table: &mut Table<impl Write>,
) -> VisitResult {
    let is_catalog = || location.view().is_ok_and(|view| view.counters().is_of_catalog());
    if !matches!(list, List::Seen | List::Pending) && is_catalog() {
        tracing::warn!("the pages of a served frontier are with its clients; `export seen` has each URL's state");
        return Ok(table.begin(&["url"], 1)?);
    }
    let resume = resume_command(location);
    match list {
        List::Seen => export_urls(&mut *location.view()?, Urls::Seen, table),
        List::Pending => export_urls(&mut *location.view()?, Urls::Pending, table),
        List::Seeds => export_seeds(&mut *location.view()?, table),
        List::Broken => broken::export(&mut *location.view()?, host, table),
        List::Pages | List::Failed => {
            export_records(&journal_of(location)?.records()?, list == List::Failed, fields, table)
        }
        List::Changes if shows_differences => {
            changes::export_with_differences(&journal_of(location)?.records()?, since, &resume, table)
        }
        List::Changes => changes::export(&journal_of(location)?.records()?, since, table),
        List::Items => export_items(&journal_of(location)?.records()?, fields, &resume, table),
        List::Files => Err(Error::setting("to", "name the folder for the files, such as `--to site`").into()),
        List::Duplicates => duplicates::export(&journal_of(location)?.records()?, table),
        List::Links => export_links(&journal_of(location)?.records()?, table),
    }
}

/// The command that goes on with the crawl whose records are exported. A worker's folder remembers its job.
pub(crate) fn resume_command(location: &Location) -> String {
    let (Location::Folder(state) | Location::Job { worker_folder: state, .. }) = location;
    format!("crawler resume{}", super::flags_for(&Location::Folder(state.clone())))
}

/// The journal that has the records. Of a job, that is one worker's.
pub(super) fn journal_of(location: &Location) -> Result<JournalView, Error> {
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

fn export_seeds(view: &mut dyn View, table: &mut Table<impl Write>) -> VisitResult {
    table.begin(&["url", "fate", "host_pages", "cause"], 4)?;
    seeds::visit(view, |seed| Ok(table.row(&json!(seed))?))
}

/// Begins `table` with the `chosen` columns among those that it could have, and shows them all in its text.
fn begin_with(table: &mut Table<impl Write>, all: &IndexSet<&str>, chosen: &[String]) -> VisitResult {
    if let Some(unknown) = chosen.iter().find(|name| !all.contains(name.as_str())) {
        let known = Vec::from_iter(all.iter().copied()).join(", ");
        return Err(Error::setting("fields", format!("there is no `{unknown}`; choose from {known}")).into());
    }
    Ok(table.begin(&Vec::from_iter(chosen.iter().map(String::as_str)), chosen.len())?)
}

fn only(row: &Value, fields: &[String]) -> Value {
    fields.iter().map(|name| (name.clone(), row[name].clone())).collect()
}

fn export_records(
    records: &Records,
    only_failed: bool,
    fields: &[String],
    table: &mut Table<impl Write>,
) -> VisitResult {
    let extracted = records.runs.iter().flat_map(|run| run.intake.field_names());
    let mut columns: IndexSet<_> = Page::FIELDS.iter().copied().chain(extracted).chain([Page::TEXT]).collect();
    if records.runs.iter().any(|run| run.intake.may_render()) {
        columns.extend([Page::RENDERED, Page::RENDERING]);
    }
    if fields.is_empty() {
        table.begin(&Vec::from_iter(columns), 1)?;
    } else {
        begin_with(table, &columns, fields)?;
    }
    records.visit(|record| {
        if only_failed && record.counts.get(Counter::Failed) <= 0 {
            Ok(())
        } else if fields.is_empty() {
            Ok(table.url_row(record.url, || parse_record(record.bytes))?)
        } else {
            Ok(table.row(&only(&parse_record(record.bytes), fields))?)
        }
    })
}

/// An item's row has its page, its columns, and if there are several listings, its listing's name.
fn export_items(records: &Records, fields: &[String], resume: &str, table: &mut Table<impl Write>) -> VisitResult {
    let specs = records.runs.iter().flat_map(|run| &run.intake.fields);
    let (listings, own_columns): (IndexSet<_>, IndexSet<_>) =
        specs.filter_map(|spec| field_name(spec).split_once('.')).unzip();
    if listings.is_empty() {
        let (flag, command) = ("a listing", format!("{resume} --extract 'NAME[]=CSS' --extract NAME.COLUMN=CSS"));
        return Err(Error::NotKept { flag, command }.into());
    }
    let columns: IndexSet<_> =
        ["page"].into_iter().chain((listings.len() > 1).then_some("listing")).chain(own_columns).collect();
    let fields =
        if fields.is_empty() { columns.iter().map(|&name| name.to_owned()).collect() } else { fields.to_vec() };
    begin_with(table, &columns, &fields)?;
    records.visit(|record| {
        let page = parse_record(record.bytes);
        for listing in &listings {
            for item in page[listing].as_array().into_iter().flatten().filter_map(Value::as_object) {
                let about = [("page".into(), record.url.into()), ("listing".into(), (*listing).into())];
                table.row(&only(&Value::Object(about.into_iter().chain(item.clone()).collect()), &fields))?;
            }
        }
        Ok(())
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
