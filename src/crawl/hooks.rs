//! What a program can have a crawl call: for each page, and for each link.

use std::io;
use std::path::Path;

use super::outcome::Outcome;
use super::pages::{FetchedPage, PageSender};
use crate::Page;
use crate::error::{IoContext, Result};
use crate::frontier::Batch;
use crate::output::graph;
use crate::policy::Skip;
use crate::stats::Counter;

pub(super) type OnPage = Box<dyn FnMut(&Page, &[u8]) + Send>;
pub(super) type LinkFilter = Box<dyn FnMut(&FoundLink) -> bool + Send>;

/// Who gets each page before it is recorded.
pub(super) enum Receiver {
    Nobody,
    Callback(OnPage),
    Stream(PageSender),
}

impl Receiver {
    pub fn is_gone(&self) -> bool {
        matches!(self, Self::Stream(sender) if sender.is_closed())
    }

    /// The links in a `record` of the link graph, if the receiver wants them.
    pub fn links_in(&self, record: &[u8]) -> Vec<String> {
        let Self::Stream(_) = self else { return Vec::new() };
        graph::links(record).expect("the record was made in memory").lines().map(String::from).collect()
    }

    /// Returns once the receiver is done with the page. An error means that it has not got it.
    pub fn receive(&mut self, outcome: &mut Outcome, links: Vec<String>) -> Result<()> {
        match self {
            Self::Nobody => {}
            Self::Callback(on_page) => on_page(&outcome.page, &outcome.body),
            Self::Stream(sender) => {
                let headers = std::mem::take(&mut outcome.headers);
                let body = std::mem::take(&mut outcome.body).into();
                if !sender.send(FetchedPage { page: outcome.page.clone(), headers, body, links }) {
                    return Err(io::ErrorKind::BrokenPipe).or_cannot("hand over", Path::new(&outcome.page.url));
                }
            }
        }
        Ok(())
    }
}

/// A link that has passed the crawl's scope and patterns, and has not been tested for being a duplicate.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct FoundLink<'a> {
    /// Its target, resolved and without a fragment.
    pub url: &'a str,
    /// The page, the redirect or the sitemap that has it.
    pub found_on: &'a str,
    /// The depth that its target would have.
    pub depth: u32,
}

/// Takes the links that `filter` refuses out of `batch`, and counts them.
pub(super) fn filter_links(filter: &mut LinkFilter, found_on: &str, batch: &mut Batch) {
    let Batch { via, text, links, counts } = batch;
    links.retain(|link| {
        let is_kept = filter(&FoundLink { url: &text[link.url.clone()], found_on, depth: link.depth });
        if !is_kept {
            counts.add(Counter::Skipped(*via, Skip::LinkFilter), link.occurrences.into());
        }
        is_kept
    });
}
