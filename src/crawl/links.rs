//! From links as written to URLs that passed the policy, each with its fingerprint.

use std::collections::hash_map::Entry;

use foldhash::{HashMap, HashMapExt};

use crate::frontier::{Found, Link};
use crate::normalize::Resolver;
use crate::policy::{Policy, Role, Skip};
use crate::stats::{Counter, Via};

/// The most URL text that one page may resolve to. Short links under a long base grow a thousandfold.
const MAX_TEXT_BYTES: usize = 64 << 20;

struct Sieve<'a> {
    policy: &'a Policy,
    resolver: &'a Resolver,
    depth: u32,
    keeps_skipped: bool,
}

pub(super) struct Links<'a> {
    sieve: Sieve<'a>,
    found: Found,
    /// What became of each `href`, without its fragment: its place in `found`, or why it has none.
    known: HashMap<(&'a str, bool), Result<usize, Skip>>,
}

impl<'a> Links<'a> {
    pub fn new(
        policy: &'a Policy,
        resolver: &'a Resolver,
        via: Via,
        depth: u32,
        keeps_skipped: bool,
        expected: usize,
    ) -> Self {
        let expected = expected.min(256);
        let found = Found {
            text: String::with_capacity(expected * 80),
            links: Vec::with_capacity(expected),
            ..Found::new(via)
        };
        Self { sieve: Sieve { policy, resolver, depth, keeps_skipped }, found, known: HashMap::with_capacity(expected) }
    }

    pub fn add(&mut self, href: &'a str, role: Role) -> Result<(), Skip> {
        // The `#` itself stays, because spaces before it count and spaces at the end do not.
        let href = memchr::memchr(b'#', href.as_bytes()).map_or(href, |hash| &href[..=hash]);
        let fate = match self.known.entry((href, role == Role::Asset)) {
            Entry::Occupied(known) => known.get().inspect(|&place| self.found.links[place].occurrences += 1),
            Entry::Vacant(unknown) => *unknown.insert(self.sieve.push(&mut self.found, href, role)),
        };
        fate.map(drop).inspect_err(|&why| self.skip(why))
    }

    pub fn skip(&mut self, why: Skip) {
        self.found.counts.add(Counter::Skipped(self.found.via, why), 1);
    }

    pub fn finish(self) -> Found {
        self.found
    }
}

impl Sieve<'_> {
    fn push(&self, found: &mut Found, href: &str, role: Role) -> Result<usize, Skip> {
        let start = found.text.len();
        if start > MAX_TEXT_BYTES {
            return Err(Skip::TooManyLinks);
        }
        self.resolver.push(href, &mut found.text)?;
        let (url, place) = (&found.text[start..], start..found.text.len());
        if let Err(why) = self.policy.check(url, self.depth, role) {
            if self.keeps_skipped && why != Skip::TooLong {
                found.skipped.push(place)
            } else {
                found.text.truncate(start)
            }
            return Err(why);
        }
        let (fingerprint, rewrites) = self.policy.keys.trace(url);
        let rewrites = rewrites.with_parsing(href, url);
        found.links.push(Link { url: place, fingerprint, depth: self.depth, role, occurrences: 1, rewrites });
        Ok(found.links.len() - 1)
    }
}
