//! `export broken`: the URLs that are dead, or whose host is down, with the pages that link to them.
//!
//! It holds eight bytes for each link to such a URL, and reads the rest again when it is printed.

use std::io::Write;

use foldhash::{HashMap, HashSet};
use indexmap::{IndexMap, IndexSet};
use serde_json::{Value, json};

use super::links::{UnreadableLinks, keeps_links, visit_links};
use super::troubles::{DeadPage, unless_empty};
use super::{Format, Table};
use crate::frontier::view::{Records, Urls, View, VisitResult};
use crate::normalize::{Fingerprint, KeyRules, Parts};

struct Broken {
    page: DeadPage,
    /// The positions of the records of the pages that link to it.
    sources: Vec<u64>,
}

struct BrokenUrls {
    keys: KeyRules,
    /// By the URL of their root.
    unreachable: HashMap<String, String>,
    urls: IndexMap<Fingerprint, Broken>,
}

impl BrokenUrls {
    fn outage_of(&self, url: &str) -> Option<&String> {
        if self.unreachable.is_empty() { None } else { self.unreachable.get(&Parts::of(url).sibling("/")) }
    }

    /// Lists `url` if its host is down, and it is not listed already.
    fn add_if_unreachable(&mut self, url: &str, referrer: &str) {
        if let Some(problem) = self.outage_of(url) {
            let error = Some(format!("its host could not be reached: {problem}"));
            let page = DeadPage { url: url.to_owned(), status: None, error, referrer: unless_empty(referrer) };
            self.urls.entry(self.keys.fingerprint(url)).or_insert(Broken { page, sources: Vec::new() });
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
        let key = broken.keys.fingerprint(dead.url);
        broken.urls.insert(key, Broken { page: DeadPage::new(dead), sources: Vec::new() });
        Ok(())
    })?;
    if !broken.unreachable.is_empty() {
        view.visit_urls(Urls::Pending, &mut |pending| {
            broken.add_if_unreachable(pending.url, pending.referrer);
            Ok(())
        })?;
    }

    let has_every_page = view.knows_every_url();
    let journal = view.journal()?;
    let records = journal.map(|journal| journal.records()).transpose()?.filter(keeps_links);
    let mut unreadable = UnreadableLinks::default();
    if let Some(records) = &records {
        unreadable = broken.add_link_graph(records, has_every_page)?;
    }
    if !has_every_page && !broken.urls.is_empty() {
        tracing::warn!(
            "of the pages that link to a URL, Redis keeps the first; a worker's folder with --links adds its own"
        );
    }

    table.begin(&["url", "status", "linked_from", "error"], 4)?;
    let mut subjects = journal.map(|journal| journal.subjects());
    for Broken { page, sources } in broken.urls.values() {
        // The hops of a redirect loop have one URL.
        let mut linked_from = IndexSet::<String>::new();
        if let Some(subjects) = &mut subjects {
            for &position in sources {
                linked_from.insert(subjects.at(position)?.to_owned());
            }
        }
        linked_from.extend(page.referrer.clone());
        write_rows(page, linked_from.into_iter().collect(), table)?;
    }
    unreadable.into_result()
}

fn write_rows(page: &DeadPage, sources: Vec<String>, table: &mut Table<impl Write>) -> std::io::Result<()> {
    let row = |from: Value| json!({"url": page.url, "status": page.status, "linked_from": from, "error": page.error});
    if table.format() == Format::Jsonl {
        table.row(&row(sources.into()))
    } else if sources.is_empty() {
        table.row(&row(Value::Null))
    } else {
        sources.into_iter().try_for_each(|source| table.row(&row(source.into())))
    }
}
