//! `export broken`: the URLs that are dead, or whose host is down, with the pages that link to them.
//!
//! It holds eight bytes for each link to such a URL, and reads the rest again when it is printed.

use std::io::Write;

use foldhash::{HashMap, HashSet};
use indexmap::IndexMap;
use serde_json::{Value, json};

use super::export::{UnreadableLinks, parse_record, require_link_graph, visit_links};
use super::{Format, Table};
use crate::frontier::view::{DeadUrl, Evidence, Records, Urls, View, VisitResult};
use crate::normalize::{Fingerprint, KeyRules, Parts};
use crate::stats::Counter;

#[derive(Default)]
struct Broken {
    url: String,
    status: Value,
    error: Value,
    /// The first page that linked to it, where the store keeps only that.
    referrer: Option<String>,
    /// The positions of the records of the pages that link to it.
    sources: Vec<u64>,
}

struct BrokenUrls {
    keys: KeyRules,
    /// By the URL of their root.
    unreachable: HashMap<String, String>,
    urls: IndexMap<Fingerprint, Broken>,
}

fn unless_empty(text: &str) -> Option<String> {
    if text.is_empty() { None } else { Some(text.to_owned()) }
}

impl Broken {
    fn dead(DeadUrl { url, counts, evidence }: DeadUrl) -> Self {
        let mut broken = Self { url: url.to_owned(), ..Self::default() };
        match evidence {
            Evidence::Record(record) => {
                let mut page = parse_record(record);
                broken.status = page["status"].take();
                broken.error = page["error"].take();
            }
            Evidence::Summary { problem, referrer } => {
                broken.referrer = unless_empty(referrer);
                for (counter, _) in counts.iter() {
                    match counter {
                        Counter::Status(status) => broken.status = status.into(),
                        Counter::Error(_) => broken.error = unless_empty(problem).into(),
                        _ => {}
                    }
                }
            }
        }
        broken
    }
}

impl BrokenUrls {
    fn outage_of(&self, url: &str) -> Option<&String> {
        if self.unreachable.is_empty() { None } else { self.unreachable.get(&Parts::of(url).sibling("/")) }
    }

    /// Lists `url` if its host is down, and it is not listed already.
    fn add_if_unreachable(&mut self, url: &str, referrer: &str) {
        if let Some(problem) = self.outage_of(url) {
            let error = format!("its host could not be reached: {problem}").into();
            let broken = Broken { url: url.to_owned(), error, referrer: unless_empty(referrer), ..Broken::default() };
            self.urls.entry(self.keys.fingerprint(url)).or_insert(broken);
        }
    }

    /// Finds the pages that link to each URL, and the links to hosts that are down.
    fn add_link_graph(&mut self, records: &Records, lists_unreachable: bool) -> VisitResult<UnreadableLinks> {
        let mut fetched_in_time = HashSet::default();
        if !self.unreachable.is_empty() {
            records.visit(|page| {
                if self.outage_of(page.url).is_some() {
                    fetched_in_time.insert(self.keys.fingerprint(page.url));
                }
                VisitResult::Ok(())
            })?;
        }
        visit_links(records, |page, target| {
            let key = self.keys.fingerprint(target);
            if lists_unreachable && !fetched_in_time.contains(&key) {
                self.add_if_unreachable(target, "");
            }
            if let Some(Broken { sources, .. }) = self.urls.get_mut(&key)
                && sources.last() != Some(&page.position)
            {
                sources.push(page.position);
            }
            Ok(())
        })
    }
}

pub(super) fn export(view: &mut dyn View, table: &mut Table<impl Write>) -> VisitResult {
    let mut broken =
        BrokenUrls { keys: view.keys().clone(), unreachable: view.unreachable_origins()?, urls: IndexMap::new() };
    view.visit_dead(&mut |dead| {
        broken.urls.insert(broken.keys.fingerprint(dead.url), Broken::dead(dead));
        Ok(())
    })?;
    let has_every_page = view.knows_every_url();
    if !has_every_page {
        tracing::warn!(
            "of the pages that link to a URL, Redis keeps the first; a worker's folder with --links adds its own"
        );
        if !broken.unreachable.is_empty() {
            view.visit_urls(Urls::Pending, &mut |pending| {
                broken.add_if_unreachable(pending.url, pending.referrer);
                Ok(())
            })?;
        }
    }

    let journal = view.journal()?;
    let mut unreadable = UnreadableLinks::default();
    if let Some(journal) = journal {
        let records = journal.records()?;
        if has_every_page {
            require_link_graph(&records)?;
        }
        unreadable = broken.add_link_graph(&records, has_every_page)?;
    }

    table.begin(&["url", "status", "linked_from", "error"], 4)?;
    let mut subjects = journal.map(|journal| journal.subjects());
    for it in broken.urls.values() {
        let mut sources = Vec::from_iter(it.referrer.clone());
        if let Some(subjects) = &mut subjects {
            for &position in &it.sources {
                let source = subjects.at(position)?;
                if it.referrer.as_deref() != Some(source) {
                    sources.push(source.to_owned());
                }
            }
        }
        // The hops of a redirect loop have one URL.
        sources.dedup();
        write_rows(it, sources, table)?;
    }
    unreadable.into_result()
}

fn write_rows(it: &Broken, sources: Vec<String>, table: &mut Table<impl Write>) -> std::io::Result<()> {
    let row = |from: Value| json!({"url": it.url, "status": it.status, "linked_from": from, "error": it.error});
    if table.format() == Format::Jsonl {
        table.row(&row(sources.into()))
    } else if sources.is_empty() {
        table.row(&row(Value::Null))
    } else {
        sources.into_iter().try_for_each(|source| table.row(&row(source.into())))
    }
}
