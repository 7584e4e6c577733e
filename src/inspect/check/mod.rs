//! `crawler check`: the findings in a crawl that has run as a [`Check`].
//!
//! One pass over its records learns what each URL has answered, and a second one judges each page's links by that.

mod answer;
mod judge;
mod not_found;
mod problems;
mod targets;

use std::path::Path;

use serde::Serialize;

use self::judge::Judge;
pub(crate) use self::problems::Level;
use self::problems::Problem;
use self::targets::{Targets, notes_of};
use super::figures::counted;
use crate::Error;
use crate::error::{IoContext, Result};
use crate::frontier::Location;
use crate::frontier::view::{JournalView, StoredRecord};
use crate::settings::Check;

#[derive(Serialize)]
pub(crate) struct Finding {
    /// The page to edit. For a seed, and for a page that could not be checked, it is the same as `url`.
    pub page: String,
    /// As the page links to it.
    pub url: String,
    pub problem: String,
    pub level: Level,
}

impl Finding {
    fn new(page: &str, url: String, Problem { level, words }: Problem) -> Self {
        Self { page: page.to_owned(), url, problem: words, level }
    }
}

/// How much was checked.
#[derive(Default)]
pub(crate) struct Checked {
    pub pages: u64,
    pub urls: u64,
}

/// Calls `found` with the findings of each page that has some.
pub(crate) fn visit_findings(state: &Path, check: &Check, mut found: impl FnMut(Vec<Finding>)) -> Result<Checked> {
    let mut view = Location::Folder(state.to_owned()).view()?;
    let journal = JournalView::of_crawl(state)?;
    let records = journal.records()?;
    let targets = Targets::read(&mut *view, &records, check)?;
    let judge = Judge::new(&targets);
    let mut checked = Checked { pages: 0, urls: targets.asked };

    for seed in &targets.seeds {
        if let Some(words) = judge.why_unchecked(seed) {
            let problem = Problem::error(format!("the site could not be checked: {words}"));
            found(vec![Finding::new(seed, seed.clone(), problem)]);
        }
    }
    records.visit(|record| {
        let findings = findings_of(&record, state, &judge, &mut checked)?;
        if !findings.is_empty() {
            found(findings);
        }
        Ok::<_, Error>(())
    })?;
    for (origin, (urls, cause)) in &targets.left_pending {
        let problem = Problem::error(format!("{} could not be checked: {cause}", counted(*urls, "URL")));
        found(vec![Finding::new(origin, origin.clone(), problem)]);
    }
    Ok(checked)
}

fn findings_of(record: &StoredRecord, state: &Path, judge: &Judge, checked: &mut Checked) -> Result<Vec<Finding>> {
    let page = record.url;
    let Some(own) = judge.source(page) else { return Ok(Vec::new()) };
    let notes = notes_of(record, state)?;
    checked.pages += u64::from(own.is_page());
    let mut findings = Vec::from_iter(own.gap().map(|problem| Finding::new(page, page.to_owned(), problem)));
    let mut named = foldhash::HashSet::default();
    notes
        .each_link(|link| {
            if let Some(problem) = judge.problem_of_link(&link)
                && named.insert([link.url, link.fragment].concat())
            {
                findings.push(Finding::new(page, [link.url, link.fragment].concat(), problem));
            }
        })
        .or_cannot("read", state)?;
    let invalid = notes.invalid_links.into_iter();
    findings.extend(invalid.map(|href| Finding::new(page, href, Problem::error("it is not a valid URL"))));
    Ok(findings)
}
