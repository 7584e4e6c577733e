//! `export broken`: the URLs that are dead, or whose host is down, with the pages that link to them.
//!
//! It holds the redirects, and a few bytes for each link to such a URL, and reads the rest again when it is printed.

use std::io::Write;

use foldhash::{HashMap, HashSet};
use indexmap::{IndexMap, IndexSet};
use serde_json::{Value, json};

use super::difference::parse_record;
use super::links::{UnreadableLinks, keeps_links, visit_links};
use super::troubles::{DeadPage, MAX_HOPS, unless_empty};
use super::{Format, Table};
use crate::frontier::view::{Records, Urls, View, VisitResult};
use crate::normalize::{Fingerprint, KeyRules, Parts};

struct Broken {
    page: DeadPage,
    /// The pages that link to it.
    sources: Vec<Source>,
}

#[derive(Clone, Copy, PartialEq)]
struct Source {
    /// That of the page's record.
    position: u64,
    /// The place of the redirect that the page links to, if it does not link to the URL itself.
    redirect: Option<u32>,
}

struct Redirect {
    url: String,
    target: Fingerprint,
    referrer: Option<String>,
}

struct BrokenUrls {
    keys: KeyRules,
    /// By the URL of their root.
    unreachable: HashMap<String, String>,
    urls: IndexMap<Fingerprint, Broken>,
    /// By the hash of their URL. Nobody can edit a redirect's links, so the pages before it are named.
    redirects: IndexMap<Fingerprint, Redirect>,
    /// By the key of a redirect, the key at which it ends, and its place.
    ends: HashMap<Fingerprint, (Fingerprint, u32)>,
}

fn hash(url: &str) -> Fingerprint {
    Fingerprint::of(url.as_bytes())
}

impl BrokenUrls {
    fn add_redirects(&mut self, records: &Records) -> VisitResult {
        let no_redirect = memchr::memmem::Finder::new(r#""redirect_to":null"#);
        records.visit(|record| {
            // Most records are spared the parser.
            if no_redirect.find(record.bytes).is_none() {
                let page = parse_record(record.bytes);
                if let Some(target) = page["redirect_to"].as_str() {
                    let referrer = page["referrer"].as_str().map(String::from);
                    let redirect =
                        Redirect { url: record.url.to_owned(), target: self.keys.fingerprint(target), referrer };
                    // The first record in a loop has the page that led into it.
                    self.redirects.entry(hash(record.url)).or_insert(redirect);
                }
            }
            VisitResult::Ok(())
        })?;
        let keyed = || self.redirects.values().map(|redirect| (self.keys.fingerprint(&redirect.url), redirect.target));
        let targets: HashMap<_, _> = keyed().filter(|(key, target)| key != target).collect();
        for (place, (key, target)) in (0..).zip(keyed()) {
            let way = std::iter::successors(Some(target), |key| {
                targets.get(key).copied().filter(|_| !self.urls.contains_key(key))
            });
            self.ends.entry(key).or_insert((way.take(MAX_HOPS).last().unwrap_or(target), place));
        }
        Ok(())
    }

    /// The page that first led to `dead`, and the URL that it links to.
    fn first_link<'a>(&'a self, dead: &'a DeadPage) -> (Option<&'a str>, &'a str) {
        let (mut page, mut url) = (dead.referrer.as_deref(), dead.url.as_str());
        for _ in 0..MAX_HOPS {
            let Some(redirect) = page.and_then(|page| self.redirects.get(&hash(page))) else { break };
            (page, url) = (redirect.referrer.as_deref(), &redirect.url);
        }
        (page, url)
    }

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
            let (key, redirect) = match self.ends.get(&key) {
                Some(&(end, place)) if !self.urls.contains_key(&key) => (end, Some(place)),
                _ => (key, None),
            };
            let source = Source { position: page.position, redirect };
            if let Some(Broken { sources, .. }) = self.urls.get_mut(&key)
                && sources.last() != Some(&source)
                && !self.redirects.contains_key(&hash(page.url))
            {
                sources.push(source);
            }
            Ok(())
        })
    }
}

/// With a `host`, only its URLs are listed.
pub(super) fn export(view: &mut dyn View, host: Option<&str>, table: &mut Table<impl Write>) -> VisitResult {
    let mut broken = BrokenUrls {
        keys: view.keys().clone(),
        unreachable: view.unreachable_origins()?,
        urls: IndexMap::new(),
        redirects: IndexMap::new(),
        ends: HashMap::default(),
    };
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
    let mut unreadable = UnreadableLinks::default();
    if let Some(records) = journal.map(|journal| journal.records()).transpose()? {
        broken.add_redirects(&records)?;
        if keeps_links(&records) {
            unreadable = broken.add_link_graph(&records, has_every_page)?;
        }
    }
    if !has_every_page && !broken.urls.is_empty() {
        tracing::warn!(
            "of the pages that link to a URL, Redis keeps the first; a worker's folder with --links adds its own"
        );
    }

    table.begin(&["url", "status", "linked_from", "error", "linked_as"], 5)?;
    let mut subjects = journal.map(|journal| journal.subjects());
    let is_wanted = |it: &&Broken| host.is_none_or(|host| Parts::of(&it.page.url).host.eq_ignore_ascii_case(host));
    for Broken { page, sources } in broken.urls.values().filter(is_wanted) {
        // By the page to edit, the redirect that it links to.
        let mut links = IndexMap::<String, Option<&str>>::new();
        if let Some(subjects) = &mut subjects {
            for Source { position, redirect } in sources {
                let linked_as = redirect.map(|place| broken.redirects[place as usize].url.as_str());
                links.entry(subjects.at(*position)?.to_owned()).or_insert(linked_as);
            }
        }
        if let (Some(first_page), url) = broken.first_link(page) {
            links.entry(first_page.to_owned()).or_insert(Some(url).filter(|url| *url != page.url));
        }
        write_rows(page, &links, table)?;
    }
    unreadable.into_result()
}

fn write_rows(
    page: &DeadPage,
    links: &IndexMap<String, Option<&str>>,
    table: &mut Table<impl Write>,
) -> std::io::Result<()> {
    let row = |from: Value, linked_as: Option<Value>| {
        let mut row = json!({"url": page.url, "status": page.status, "linked_from": from, "error": page.error});
        if let Some(linked_as) = linked_as {
            row["linked_as"] = linked_as;
        }
        row
    };
    if table.format() == Format::Jsonl {
        let redirects: IndexSet<_> = links.values().flatten().copied().collect();
        let linked_as = (!redirects.is_empty()).then(|| redirects.into_iter().collect());
        table.row(&row(links.keys().cloned().collect(), linked_as))
    } else if links.is_empty() {
        table.row(&row(Value::Null, None))
    } else {
        links.iter().try_for_each(|(from, linked_as)| table.row(&row(from.as_str().into(), linked_as.map(Value::from))))
    }
}
