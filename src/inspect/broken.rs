//! `export broken`: the URLs that are dead, or whose host is down, with the pages that link to them.
//!
//! It holds eight bytes for each link to such a URL, and reads the rest again when it is printed.

use std::io::Write;

use foldhash::{HashMap, HashSet};
use indexmap::IndexMap;
use serde_json::{Value, json};

use super::export::{Hindsight, Result, record};
use super::{Format, Table};
use crate::frontier::local::View;
use crate::frontier::local::frame::{Event, Head};
use crate::frontier::local::journal::FrameUrls;
use crate::normalize::{Fingerprint, Parts};
use crate::stats::Counter;

struct Broken {
    url: String,
    status: Value,
    error: Value,
    /// Where the frames are of the pages that link to it.
    sources: Vec<u64>,
}

fn origin_of(url: &str) -> String {
    Parts::of(url).sibling("/")
}

/// The origins that have not answered since they were last found down, each with what went wrong.
fn unreachable_origins(view: &View) -> Result<HashMap<String, String>> {
    let mut origins = HashMap::default();
    if view.ledger.counters.get(Counter::Outages) > 0 {
        view.scan(|raw| {
            let head: Head = raw.decode()?;
            let has_answered = head.counts.get(Counter::Fetched) > 0 || head.counts.get(Counter::Blocked) > 0;
            match head.event {
                Event::Outage { problem } => _ = origins.insert(head.url.to_owned(), problem.to_owned()),
                _ if has_answered && !origins.is_empty() => _ = origins.remove(&origin_of(head.url)),
                _ => {}
            }
            Result::Ok(())
        })?;
    }
    Ok(origins)
}

/// Returns how many pages' links cannot be read.
pub(super) fn export(view: &View, hindsight: &Hindsight, table: &mut Table<impl Write>) -> Result<u64> {
    let (keys, unreachable) = (&view.ledger.keys, unreachable_origins(view)?);
    let problem_of = |url: &str| if unreachable.is_empty() { None } else { unreachable.get(&origin_of(url)) };
    let mut broken = IndexMap::<Fingerprint, Broken>::new();
    let mut fetched_in_time = HashSet::default();
    hindsight.pages(view, |_, head, line, _| {
        if head.counts.is_of_dead_page() {
            let mut page = record(line);
            let (status, error) = (page["status"].take(), page["error"].take());
            broken.insert(
                keys.fingerprint(head.url),
                Broken { url: head.url.into(), status, error, sources: Vec::new() },
            );
        } else if problem_of(head.url).is_some() {
            fetched_in_time.insert(keys.fingerprint(head.url));
        }
        Ok(())
    })?;
    let unreadable = hindsight.links(view, |position, _, target| {
        let key = keys.fingerprint(target);
        if let Some(problem) = problem_of(target).filter(|_| !fetched_in_time.contains(&key)) {
            let error = format!("its host could not be reached: {problem}").into();
            broken.entry(key).or_insert(Broken { url: target.into(), status: Value::Null, error, sources: Vec::new() });
        }
        if let Some(Broken { sources, .. }) = broken.get_mut(&key)
            && sources.last() != Some(&position)
        {
            sources.push(position);
        }
        Ok(())
    })?;
    table.begin(&["url", "status", "linked_from", "error"], 4)?;
    for it in broken.values() {
        write_rows(view, it, table)?;
    }
    Ok(unreadable)
}

fn write_rows(view: &View, it: &Broken, table: &mut Table<impl Write>) -> Result {
    let (mut sources, mut urls) = (Vec::new(), FrameUrls::default());
    for &position in &it.sources {
        sources.push(Value::from(view.url_at(position, &mut urls)?));
    }
    // The hops of a redirect loop have one URL.
    sources.dedup();
    let row = |from: Value| json!({"url": it.url, "status": it.status, "linked_from": from, "error": it.error});
    if table.format() == Format::Jsonl {
        table.row(&row(sources.into()))?;
    } else if sources.is_empty() {
        table.row(&row(Value::Null))?;
    } else {
        sources.into_iter().try_for_each(|source| table.row(&row(source)))?;
    }
    Ok(())
}
