//! URLs and domains that are not to be fetched, from a filter file or a text file.

use std::net::IpAddr;
use std::path::Path;

use foldhash::{HashMap, HashSet};

use crate::error::{IoContext, Result};
use crate::frontier::Batch;
use crate::normalize::{DomainMark, Fingerprint, Parts, content_of_line, parse_line};
use crate::policy::{Role, Skip};
use crate::stats::Counter;
use crate::{Error, Filter, KeyRules, Seed};

/// Further bad lines of a text file are only counted.
const MAX_REPORTS: usize = 5;
/// Files whose lines would be taken for URLs that they are not.
const NOT_PLAIN_LISTS: [&str; 6] = ["csv", "tsv", "json", "jsonl", "ndjson", "gz"];
const MAKE_A_FILTER: &str = "make a filter of it, with `crawler filter reserve` and `crawler filter add --file`";

pub(crate) struct Blocklist {
    marks: Marks,
    /// A filter's key rules, if they are not the crawl's.
    rules: Option<KeyRules>,
    has_domains: bool,
}

enum Marks {
    InFilter(Box<Filter>),
    InText(TextList),
}

#[derive(Default)]
struct TextList {
    marks: HashSet<Fingerprint>,
    /// They become marks once the crawl's key rules are known.
    urls: Vec<Seed>,
}

/// Seeds and sitemaps are how new pages are found, even when an earlier crawl has put them on the list.
/// A domain is on it by intent, so nothing is exempt from that.
fn is_exempt(role: Role) -> bool {
    matches!(role, Role::Seed | Role::Sitemap)
}

/// The entries of a line, which has several only in the form of a hosts file: `0.0.0.0 a.example b.example`.
fn entries_of(line: &str) -> Vec<&str> {
    let text = content_of_line(line);
    match text.split_once(char::is_whitespace) {
        // Such a file also names the machine itself, in words without a dot.
        Some((address, names)) if address.parse::<IpAddr>().is_ok() => {
            names.split_whitespace().filter(|name| name.contains('.')).collect()
        }
        _ => vec![text.strip_prefix("*.").or_else(|| text.strip_prefix('.')).unwrap_or(text)],
    }
}

impl TextList {
    fn read(path: &Path) -> Result<Self> {
        let name = path.display();
        if path.extension().is_some_and(|ending| NOT_PLAIN_LISTS.iter().any(|it| ending.eq_ignore_ascii_case(it))) {
            return Err(Error::setting("blocklist", format!("{name} is not a plain list; {MAKE_A_FILTER}")));
        }
        let bytes = std::fs::read(path).or_cannot("read", path)?;
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        let no_list = || {
            let fix = "write a domain or a URL on each line, and save it as UTF-8";
            Error::setting("blocklist", format!("{name} is neither a filter nor a list; {fix}"))
        };
        if text.contains('\0') {
            return Err(no_list());
        }
        let mut list = Self::default();
        let mut bad_lines = 0;
        for (number, line) in (1u64..).zip(text.lines().flat_map(|line| line.split('\r'))) {
            if let Err(problem) = entries_of(line).into_iter().try_for_each(|entry| list.add(entry)) {
                bad_lines += 1;
                if bad_lines <= MAX_REPORTS {
                    tracing::warn!("{name}, line {number} blocks nothing: {problem}");
                }
            }
        }
        let is_empty = list.marks.is_empty() && list.urls.is_empty();
        if is_empty && bad_lines > 0 {
            return Err(no_list());
        } else if is_empty {
            tracing::warn!("the blocklist {name} is empty");
        } else if bad_lines > MAX_REPORTS {
            tracing::warn!("{name}: {bad_lines} lines block nothing in all");
        }
        Ok(list)
    }

    fn add(&mut self, entry: &str) -> Result<(), String> {
        match DomainMark::of_line(entry) {
            Some(mark) => self.marks.extend([mark, DomainMark::of_any()]),
            None => self.urls.extend(parse_line(entry).transpose()?),
        }
        Ok(())
    }
}

impl Blocklist {
    pub fn open(path: &Path) -> Result<Self> {
        let raw =
            || Error::setting("blocklist", format!("{} holds raw keys; reserve it with --keys url", path.display()));
        let (rules, marks) = match Filter::open(path) {
            Ok(filter) => (Some(filter.rules().ok_or_else(raw)?.clone()), Marks::InFilter(filter.into())),
            Err(Error::NotAFilter(_)) => (None, Marks::InText(TextList::read(path)?)),
            Err(error) => return Err(error),
        };
        let mut list = Self { marks, rules, has_domains: false };
        list.has_domains = list.holds(&[DomainMark::of_any()])?[0];
        Ok(list)
    }

    /// If the crawl has the filter's key rules, its links need not be hashed again.
    pub fn for_crawl(mut self, crawl_rules: &KeyRules) -> Self {
        self.rules.take_if(|rules| rules.differences(crawl_rules).is_empty());
        self.mark_listed_urls(crawl_rules);
        self
    }

    fn mark_listed_urls(&mut self, crawl_rules: &KeyRules) {
        if let Marks::InText(TextList { marks, urls }) = &mut self.marks {
            marks.extend(std::mem::take(urls).iter().map(|url| crawl_rules.fingerprint(url.as_str())));
        }
    }

    fn holds(&mut self, keys: &[Fingerprint]) -> Result<Vec<bool>> {
        match &mut self.marks {
            Marks::InFilter(filter) => {
                filter.prepare_lookups(keys.len())?;
                filter.contains_fingerprints(keys)
            }
            Marks::InText(list) => Ok(keys.iter().map(|key| list.marks.contains(key)).collect()),
        }
    }

    fn holds_domain_of(&mut self, url: Parts) -> Result<bool> {
        Ok(self.has_domains && self.holds(&DomainMark::all_for(url))?.contains(&true))
    }

    pub fn blocks(&mut self, url: &str, role: Role, crawl_rules: &KeyRules) -> Result<bool> {
        self.mark_listed_urls(crawl_rules);
        let key = self.rules.as_ref().unwrap_or(crawl_rules).fingerprint(url);
        Ok(self.holds_domain_of(Parts::of(url))? || (!is_exempt(role) && self.holds(&[key])?[0]))
    }

    /// For each link of `batch`, whether its domain is listed. Each origin is looked up once.
    fn holds_domains_of(&mut self, batch: &Batch) -> Result<Vec<bool>> {
        if !self.has_domains {
            return Ok(vec![false; batch.links.len()]);
        }
        let mut by_origin = HashMap::default();
        let mut answers = Vec::new();
        for link in &batch.links {
            let url = Parts::of(batch.url(link));
            let is_held = match by_origin.get(&(url.secure, url.host)) {
                Some(&is_held) => is_held,
                None => self.holds_domain_of(url)?,
            };
            by_origin.insert((url.secure, url.host), is_held);
            answers.push(is_held);
        }
        Ok(answers)
    }

    /// Takes the URLs that it blocks out of `batch`, and counts them.
    pub fn sift(&mut self, batch: &mut Batch) -> Result<()> {
        let key = |link| self.rules.as_ref().map(|rules| rules.fingerprint(batch.url(link)));
        let keys: Vec<_> = batch.links.iter().map(|link| key(link).unwrap_or(link.mark)).collect();
        let mut answers = self.holds(&keys)?.into_iter().zip(self.holds_domains_of(batch)?);
        let mut is_blocked = |role| answers.next().is_some_and(|(url, domain)| domain || (url && !is_exempt(role)));
        for link in batch.links.extract_if(.., |link| is_blocked(link.role)) {
            batch.counts.add(Counter::Skipped(batch.via, Skip::Blocklist), link.occurrences.into());
        }
        Ok(())
    }
}
