//! Lists of a crawl's URLs, streamed from the journal.

use std::io::{self, Write};
use std::path::Path;

use foldhash::HashSet;
use serde_json::{Value, json};

use super::{Source, Table, broken};
use crate::error::IoContext;
use crate::frontier::Refusal;
use crate::frontier::local::View;
use crate::frontier::local::frame::{Event, Frame, Head};
use crate::frontier::local::journal::FrameUrls;
use crate::frontier::shared::JobView;
use crate::output::graph;
use crate::output::volumes::{Extent, Series};
use crate::stats::Counter;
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
    /// All records
    Pages,
    /// Each link, as its page and its target (needs a crawl with --links)
    Links,
    /// Each URL that is dead or whose host is down, with the pages that link to it (needs a crawl with --links)
    Broken,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum ExportError {
    #[error(transparent)]
    Read(#[from] Error),
    #[error(transparent)]
    Write(#[from] io::Error),
}

pub(super) type Result<T = ()> = std::result::Result<T, ExportError>;

/// What only the end of the journal can tell about its start.
#[derive(Default)]
pub(super) struct Hindsight {
    /// A bit for each ticket id that the list leaves out.
    left_out: Vec<u64>,
    undone: HashSet<u64>,
    fields: Vec<String>,
    /// Whether some run kept links, and some did not.
    keeps_links: [bool; 2],
}

impl Hindsight {
    /// Only the lists of URLs need the ids, and a worker's are not dense.
    fn of(view: &View, list: List) -> Result<Self> {
        let mut it = Self::default();
        view.scan(|raw| {
            match raw.decode::<Head>()?.event {
                Event::Page { ticket, .. } | Event::Refused { ticket, .. } if list == List::Pending => {
                    it.leave_out(ticket.id)
                }
                Event::Refused { ticket, why: Refusal::Duplicate, .. } if list == List::Seen => it.leave_out(ticket.id),
                Event::Requeue { undoes, had_record: true, .. } => _ = it.undone.insert(undoes),
                Event::Start(rules) => {
                    it.keeps_links[usize::from(rules.keeps_links)] = true;
                    let new: Vec<_> = rules.fields.into_iter().filter(|name| !it.fields.contains(name)).collect();
                    it.fields.extend(new);
                }
                _ => {}
            }
            Result::Ok(())
        })?;
        Ok(it)
    }

    fn leave_out(&mut self, id: u64) {
        let word = (id / 64) as usize;
        self.left_out.resize(self.left_out.len().max(word + 1), 0);
        self.left_out[word] |= 1 << (id % 64);
    }

    fn leaves_out(&self, id: u64) -> bool {
        self.left_out.get((id / 64) as usize).is_some_and(|word| word >> (id % 64) & 1 == 1)
    }

    /// Visits the pages whose records count, each with its position, its line and where its links are.
    pub fn pages(&self, view: &View, mut visit: impl FnMut(u64, &Head, &[u8], Option<Extent>) -> Result) -> Result {
        view.scan(|raw| match &raw.decode()? {
            head @ Head { event: Event::Page { line, extents, .. }, .. } if !self.undone.contains(&raw.position) => {
                visit(raw.position, head, line, extents[1])
            }
            _ => Ok(()),
        })
    }

    /// Visits each link, with the position and the head of its page. Returns how many pages' links cannot be read.
    pub fn links(&self, view: &View, mut visit: impl FnMut(u64, &Head, &str) -> Result) -> Result<u64> {
        let mut unreadable = 0;
        self.pages(view, |position, head, _, extent| {
            let Some(extent) = extent else { return Ok(()) };
            let record = Series::Links.read(&view.state, extent);
            match record.and_then(|record| graph::links(&record).or_cannot("read the links in", &view.state)) {
                Ok(links) => links.lines().try_for_each(|target| visit(position, head, target))?,
                Err(_) => unreadable += 1,
            }
            Ok(())
        })?;
        Ok(unreadable)
    }
}

/// The error comes after all rows that could be read.
fn require_links(view: &View, unreadable_pages: u64) -> Result {
    if unreadable_pages > 0 {
        return Err(Error::LinksDamaged { state: view.state.clone(), pages: unreadable_pages }.into());
    }
    Ok(())
}

pub(super) fn record(line: &[u8]) -> Value {
    serde_json::from_slice(line).unwrap_or_default()
}

fn url_row(url: &str, depth: u32, referrer: &str) -> Value {
    json!({"url": url, "depth": depth, "referrer": (!referrer.is_empty()).then_some(referrer)})
}

/// Of a job, Redis has the pending URLs, and the folder `state` the pages of one worker.
pub(crate) fn export(source: &Source, state: &Path, list: List, table: &mut Table<impl Write>) -> Result {
    let is_of_pages = matches!(list, List::Pages | List::Failed | List::Links);
    let of_worker = |table| {
        let view = View::of_worker(state).map_err(|error| match error {
            Error::NoCrawl(_) => Error::setting("state", "a job's pages are in its workers' folders; name one"),
            error => error,
        })?;
        tracing::warn!("{} holds the pages of one worker; export each worker's folder for all", state.display());
        from_journal(&view, list, table)
    };
    match source {
        Source::Folder(_) => match View::open(state) {
            Err(Error::WorkerFolder(_)) if is_of_pages => of_worker(table),
            view => from_journal(&view?, list, table),
        },
        Source::Job(address) if list == List::Pending => {
            let mut view = JobView::open(address)?;
            table.begin(URL_COLUMNS, 1)?;
            view.pending(|it| {
                Ok(table.url_row(&it.entry.url, || url_row(&it.entry.url, it.entry.ticket.depth, &it.referrer))?)
            })
        }
        Source::Job(_) if is_of_pages => of_worker(table),
        Source::Job(_) => {
            let problem = "a job keeps no list of seen or broken URLs; use `export pending`, and `export pages` or `export links` on each worker's folder";
            Err(Error::setting("redis", problem).into())
        }
    }
}

fn from_journal(view: &View, list: List, table: &mut Table<impl Write>) -> Result {
    let has_only_keys = view.ledger.counters.get(Counter::OtherMarks) == 0;
    let hindsight = if list == List::Seen && has_only_keys { Hindsight::default() } else { Hindsight::of(view, list)? };
    match (list, hindsight.keeps_links) {
        (List::Links | List::Broken, [_, false]) => return Err(Error::NoLinks(view.state.clone()).into()),
        (List::Links | List::Broken, [true, true]) => {
            tracing::warn!("some runs had no --links, so the links on their pages are missing")
        }
        _ => {}
    }
    match list {
        List::Seen | List::Pending => urls(view, list, &hindsight, table),
        List::Failed | List::Pages => {
            table.begin(
                &Page::FIELDS.iter().copied().chain(hindsight.fields.iter().map(String::as_str)).collect::<Vec<_>>(),
                1,
            )?;
            hindsight.pages(view, |_, head, line, _| {
                match list == List::Pages || head.counts.get(Counter::Failed) > 0 {
                    true => Ok(table.url_row(head.url, || record(line))?),
                    false => Ok(()),
                }
            })
        }
        List::Links => {
            table.begin(&["from", "to"], 2)?;
            let row = |_, head: &Head, target: &str| Ok(table.row(&json!({"from": head.url, "to": target}))?);
            require_links(view, hindsight.links(view, row)?)
        }
        List::Broken => require_links(view, broken::export(view, &hindsight, table)?),
    }
}

/// The URLs that were admitted, or those that are pending.
fn urls(view: &View, list: List, hindsight: &Hindsight, table: &mut Table<impl Write>) -> Result {
    table.begin(URL_COLUMNS, 1)?;
    let mut referrers = FrameUrls::default();
    let mut next_id = 0;
    let mut next_is_listed = || {
        next_id += 1;
        !hindsight.leaves_out(next_id - 1)
    };
    view.scan(|raw| {
        let Frame { head, admitted } = raw.decode()?;
        if let Event::Requeue { ticket, .. } = &head.event
            && next_is_listed()
            && list == List::Pending
        {
            let referrer = view.url_at(ticket.source, &mut referrers)?;
            table.url_row(head.url, || url_row(head.url, ticket.depth, referrer))?;
        }
        for new in &admitted {
            if next_is_listed() && (list == List::Pending || !new.is_return()) {
                table.url_row(new.url, || url_row(new.url, new.depth, head.url))?;
            }
        }
        Ok(())
    })
}
