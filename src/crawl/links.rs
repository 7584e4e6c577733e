//! From links as written to URLs that passed the policy, each with its fingerprint.
//!
//! They are gathered in *portions*, which bound both the memory that a page's links take and the time for which
//! the frontier is busy with them. Nearly every page has one portion. Earlier ones wait in a temporary file.

use std::collections::hash_map::Entry;
use std::ops::Range;

use foldhash::{HashMap, HashMapExt};

use super::lanes::{Lane, Unread};
use super::outcome::Outcome;
use crate::frontier::{Batch, Link, LinkOptions};
use crate::normalize::{Parts, Resolver, find_byte};
use crate::output::{Series, graph};
use crate::policy::{Action, OutsideHost, Policy, Role, SeedCount, Skip};
use crate::stats::{Counter, Via};

const PORTION_LINKS: usize = 4096;
const PORTION_BYTES: usize = 512 << 10;
/// Of a page that links to more hosts outside the scope, none is kept.
const MAX_OUTSIDE_HOSTS: usize = 1024;

struct Sieve<'a> {
    policy: &'a Policy,
    resolver: &'a Resolver,
    depth: u32,
    keeps_skipped: bool,
    /// For the link graph, where the URLs that did not pass the policy are in the batch's text.
    skipped: Vec<Range<usize>>,
    /// The length of all URLs so far, skipped ones included.
    resolved_bytes: usize,
    /// The seeds before the first link was checked.
    seeds: SeedCount,
    outside_hosts: Vec<OutsideHost>,
}

pub(super) struct Links<'a> {
    sieve: Sieve<'a>,
    batch: Batch,
    /// What became of each `href` of this portion, without its anchor: its place in `batch`, or why it has none.
    known: HashMap<(&'a str, bool), Result<usize, Skip>>,
    /// The sieve's `resolved_bytes` when this portion began.
    portion_start: usize,
    graph: Option<graph::Record>,
}

impl<'a> Links<'a> {
    pub fn new(
        policy: &'a Policy,
        resolver: &'a Resolver,
        via: Via,
        depth: u32,
        keeps_graph: bool,
        expected: usize,
    ) -> Self {
        let expected = expected.min(256);
        Self {
            sieve: Sieve {
                policy,
                resolver,
                depth,
                keeps_skipped: keeps_graph,
                skipped: Vec::new(),
                resolved_bytes: 0,
                seeds: policy.seeds.count(),
                outside_hosts: Vec::new(),
            },
            batch: Batch {
                text: String::with_capacity(expected * 80),
                links: Vec::with_capacity(expected),
                ..Batch::new(via)
            },
            known: HashMap::with_capacity(expected),
            portion_start: 0,
            graph: keeps_graph.then(graph::Record::default),
        }
    }

    /// Adds one of many links. A full portion goes to `lane` first. Returns the link's place, unless it is skipped.
    #[inline]
    pub fn push(&mut self, href: &'a str, role: Role, lane: &mut Lane) -> Result<Option<usize>, Unread> {
        if self.known.len() >= PORTION_LINKS || self.sieve.resolved_bytes - self.portion_start >= PORTION_BYTES {
            self.end_portion(lane)?;
        }
        Ok(self.add(href, role).ok())
    }

    /// As [`Self::push`], for a link to a page that may act on the site. The URL keeps its `action` while it is pending.
    pub fn push_acting(&mut self, href: &'a str, action: Action, lane: &mut Lane) -> Result<(), Unread> {
        let Some(place) = self.push(href, Role::Page, lane)? else { return Ok(()) };
        let link = &mut self.batch.links[place];
        link.options = Some(Box::new(LinkOptions { metadata: action.to_metadata(), ..LinkOptions::default() }));
        // Another page may have a plain link to the same URL, which must then be new.
        if action != Action::LogOut {
            link.make_provisional(&self.batch.text[link.url.clone()]);
        }
        Ok(())
    }

    /// Returns the link's place in the portion.
    pub fn add(&mut self, href: &'a str, role: Role) -> Result<usize, Skip> {
        // The `#` itself stays, because spaces before it count and spaces at the end do not.
        let anchor = find_byte(href, b'#').filter(|&hash| !self.sieve.resolver.may_keep(&href[hash + 1..]));
        let href = anchor.map_or(href, |hash| &href[..=hash]);
        let fate = match self.known.entry((href, role == Role::Asset)) {
            Entry::Occupied(known) => known.get().inspect(|&place| self.batch.links[place].occurrences += 1),
            Entry::Vacant(unknown) => *unknown.insert(self.sieve.push(&mut self.batch, href, role)),
        };
        fate.inspect_err(|&why| self.skip(why, 1))
    }

    pub fn skip(&mut self, why: Skip, links: u64) {
        self.batch.counts.add(Counter::Skipped(self.batch.via, why), links as i64);
    }

    fn end_portion(&mut self, lane: &mut Lane) -> Result<(), Unread> {
        lane.keep_portion(&self.batch)?;
        self.add_to_graph();
        self.batch.text.clear();
        self.batch.links.clear();
        self.sieve.skipped.clear();
        self.known.clear();
        self.portion_start = self.sieve.resolved_bytes;
        Ok(())
    }

    fn add_to_graph(&mut self) {
        if let Some(graph) = &mut self.graph {
            let places = self.batch.links.iter().map(|link| &link.url).chain(&self.sieve.skipped);
            graph.add(places.map(|place| &self.batch.text[place.clone()]));
        }
    }

    /// Gives `outcome` the last portion, and the page's record in the link graph.
    pub fn finish(mut self, outcome: &mut Outcome) {
        self.add_to_graph();
        if let Some(graph) = self.graph {
            outcome.attachments.set(Series::Links, graph.finish());
        }
        let Sieve { policy, seeds, mut outside_hosts, .. } = self.sieve;
        if policy.seeds.count() != seeds {
            // A folder may have joined the scope between the check of a link and the count of its host's folders.
            outside_hosts = outside_hosts.into_iter().map(OutsideHost::without_folders).collect();
        }
        outcome.left_out.seeds = Some(seeds);
        outcome.left_out.outside_hosts = Some(outside_hosts).filter(|hosts| hosts.len() <= MAX_OUTSIDE_HOSTS);
        // An outcome may be held for long, and only what it uses counts against the budgets.
        self.batch.text.shrink_to_fit();
        self.batch.links.shrink_to_fit();
        outcome.links = self.batch;
    }
}

impl Sieve<'_> {
    fn push(&mut self, batch: &mut Batch, href: &str, role: Role) -> Result<usize, Skip> {
        if self.resolved_bytes > graph::MAX_LINK_TEXT_BYTES {
            return Err(Skip::TooManyLinks);
        }
        let start = batch.text.len();
        self.resolver.push(href, &mut batch.text)?;
        let (url, place) = (&batch.text[start..], start..batch.text.len());
        self.resolved_bytes += url.len();
        if let Err(why) = self.policy.check(url, self.depth, role) {
            if why == Skip::Scope && self.outside_hosts.len() <= MAX_OUTSIDE_HOSTS {
                self.policy.seeds.add_outside_host(Parts::of(url), &mut self.outside_hosts);
            }
            if self.keeps_skipped && why != Skip::TooLong {
                self.skipped.push(place)
            } else {
                batch.text.truncate(start)
            }
            return Err(why);
        }
        let mut link = Link::new(&batch.text, place, &self.policy.keys, self.depth, role);
        link.rewrites = link.rewrites.with_parsing(href, url);
        batch.links.push(link);
        Ok(batch.links.len() - 1)
    }
}
