//! Lists of a crawl's URLs, streamed from the journal.

use std::io::{self, Write};
use std::path::Path;

use foldhash::HashSet;
use indexmap::IndexMap;
use serde_json::{Value, json};

use super::{Format, Source, Table};
use crate::error::IoContext;
use crate::frontier::local::View;
use crate::frontier::local::frame::{Event, Frame, Head};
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
    /// Each dead URL with the pages that link to it (needs a crawl with --links)
    Broken,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum ExportError {
    #[error(transparent)]
    Read(#[from] Error),
    #[error(transparent)]
    Write(#[from] io::Error),
}

type Result<T = ()> = std::result::Result<T, ExportError>;

/// What only the end of the journal can tell about its start.
#[derive(Default)]
struct Hindsight {
    /// A bit for each ticket id.
    ended: Vec<u64>,
    undone: HashSet<u64>,
    fields: Vec<String>,
    /// Whether some run kept links, and some did not.
    keeps_links: [bool; 2],
}

impl Hindsight {
    /// Only a list of pending URLs needs the ids, and a worker's are not dense.
    fn of(view: &View, list: List) -> Result<Self> {
        let mut it = Self::default();
        view.scan(|raw| {
            match raw.decode::<Head>()?.event {
                Event::Page { ticket, .. } | Event::Refused { ticket, .. } if list == List::Pending => {
                    let word = (ticket.id / 64) as usize;
                    it.ended.resize(it.ended.len().max(word + 1), 0);
                    it.ended[word] |= 1 << (ticket.id % 64);
                }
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

    fn has_ended(&self, id: u64) -> bool {
        self.ended.get((id / 64) as usize).is_some_and(|word| word >> (id % 64) & 1 == 1)
    }

    /// Visits the pages whose records count, each with its position, its line and where its links are.
    fn pages(&self, view: &View, mut visit: impl FnMut(u64, &Head, &[u8], Option<Extent>) -> Result) -> Result {
        view.scan(|raw| match &raw.decode()? {
            head @ Head { event: Event::Page { line, extents, .. }, .. } if !self.undone.contains(&raw.position) => {
                visit(raw.position, head, line, extents[1])
            }
            _ => Ok(()),
        })
    }

    /// Visits each link, with the position and the head of its page.
    fn links(&self, view: &View, mut visit: impl FnMut(u64, &Head, &str) -> Result) -> Result {
        self.pages(view, |position, head, _, extent| {
            let Some(extent) = extent else { return Ok(()) };
            let links =
                graph::links(&Series::Links.read(&view.state, extent)?).or_cannot("read the links in", &view.state)?;
            links.lines().try_for_each(|target| visit(position, head, target))
        })
    }
}

fn record(line: &[u8]) -> Value {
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
    let hindsight = if list == List::Seen { Hindsight::default() } else { Hindsight::of(view, list)? };
    match (list, hindsight.keeps_links) {
        (List::Links | List::Broken, [_, false]) => return Err(Error::NoLinks(view.state.clone()).into()),
        (List::Links | List::Broken, [true, true]) => {
            tracing::warn!("some runs had no --links, so the links on their pages are missing")
        }
        _ => {}
    }
    match list {
        List::Seen | List::Pending => urls(view, (list == List::Pending).then_some(&hindsight), table),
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
            hindsight.links(view, |_, head, target| Ok(table.row(&json!({"from": head.url, "to": target}))?))
        }
        List::Broken => broken(view, &hindsight, table),
    }
}

/// The admitted URLs, or with `pending` those that have not ended.
fn urls(view: &View, pending: Option<&Hindsight>, table: &mut Table<impl Write>) -> Result {
    table.begin(URL_COLUMNS, 1)?;
    let (mut ids, mut sources) = (0.., view.reader()?);
    let mut is_pending = || ids.next().zip(pending).map(|(id, hindsight)| !hindsight.has_ended(id));
    view.scan(|raw| {
        let Frame { head, admitted } = raw.decode()?;
        if let Event::Requeue { ticket, .. } = &head.event
            && is_pending() == Some(true)
        {
            let referrer: &str = sources.frame_at(ticket.source)?.decode()?;
            table.url_row(head.url, || url_row(head.url, ticket.depth, referrer))?;
        }
        for new in admitted.iter().filter(|new| is_pending().unwrap_or(!new.is_return())) {
            table.url_row(new.url, || url_row(new.url, new.depth, head.url))?;
        }
        Ok(())
    })
}

/// It holds eight bytes for each link to a dead URL, and reads the rest again when it is printed.
fn broken(view: &View, hindsight: &Hindsight, table: &mut Table<impl Write>) -> Result {
    let (keys, mut dead) = (&view.ledger.keys, IndexMap::new());
    hindsight.pages(view, |position, head, _, _| {
        dead.extend(head.counts.is_of_dead_page().then(|| (keys.fingerprint(head.url), (position, Vec::new()))));
        Ok(())
    })?;
    hindsight.links(view, |position, _, target| {
        let sources = dead.get_mut(&keys.fingerprint(target)).map(|(_, sources)| sources);
        sources
            .filter(|sources| sources.last() != Some(&position))
            .into_iter()
            .for_each(|sources| sources.push(position));
        Ok(())
    })?;
    table.begin(&["url", "status", "linked_from", "error"], 4)?;
    let mut reader = view.reader()?;
    for (position, sources) in dead.into_values() {
        let Event::Page { line, .. } = reader.frame_at(position)?.decode::<Head>()?.event else { continue };
        let page = record(line);
        let row = |from: Value| json!({"url": page["url"], "status": page["status"], "linked_from": from, "error": page["error"]});
        let sources = sources.into_iter().map(|source| reader.frame_at(source)?.decode::<&str>().map(Value::from));
        let mut sources = sources.collect::<std::result::Result<Vec<_>, _>>()?;
        // The hops of a redirect loop have one URL.
        sources.dedup();
        match sources {
            sources if table.format() == Format::Jsonl => table.row(&row(sources.into()))?,
            sources if sources.is_empty() => table.row(&row(Value::Null))?,
            sources => sources.into_iter().try_for_each(|source| table.row(&row(source)))?,
        }
    }
    Ok(())
}
