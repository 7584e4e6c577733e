//! From links as written to URLs that passed the policy, each with its fingerprint.

use std::collections::hash_map::Entry;

use foldhash::{HashMap, HashMapExt};

use crate::frontier::{Found, Link};
use crate::normalize::Resolver;
use crate::policy::{Policy, Role, Skip};
use crate::stats::{Counter, Via};

/// The most URL text that one page may resolve to. Short links under a long base grow a thousandfold.
const MAX_TEXT_BYTES: usize = 64 << 20;

pub(super) struct Links<'a> {
    policy: &'a Policy,
    resolver: &'a Resolver,
    depth: u32,
    found: Found,
    /// What became of each `href`, without its fragment: its place in `found`, or why it has none.
    known: HashMap<(&'a str, bool), Result<usize, Skip>>,
}

impl<'a> Links<'a> {
    pub fn new(policy: &'a Policy, resolver: &'a Resolver, via: Via, depth: u32, expected: usize) -> Self {
        let expected = expected.min(256);
        let found = Found {
            text: String::with_capacity(expected * 80),
            links: Vec::with_capacity(expected),
            ..Found::new(via)
        };
        Self { policy, resolver, depth, found, known: HashMap::with_capacity(expected) }
    }

    pub fn add(&mut self, href: &'a str, role: Role) -> Result<(), Skip> {
        // The `#` itself stays, because spaces before it count and spaces at the end do not.
        let href = memchr::memchr(b'#', href.as_bytes()).map_or(href, |hash| &href[..=hash]);
        let fate = match self.known.entry((href, role == Role::Asset)) {
            Entry::Occupied(known) => known.get().inspect(|&place| self.found.links[place].occurrences += 1),
            Entry::Vacant(unknown) => {
                *unknown.insert(push(&mut self.found, self.policy, self.resolver, href, self.depth, role))
            }
        };
        fate.map(drop).inspect_err(|&why| self.skip(why, 1))
    }

    pub fn skip(&mut self, why: Skip, count: i64) {
        self.found.counts.add(Counter::Skipped(self.found.via, why), count);
    }

    pub fn finish(self) -> Found {
        self.found
    }
}

fn push(
    found: &mut Found,
    policy: &Policy,
    resolver: &Resolver,
    href: &str,
    depth: u32,
    role: Role,
) -> Result<usize, Skip> {
    let start = found.text.len();
    if start > MAX_TEXT_BYTES {
        return Err(Skip::TooManyLinks);
    }
    resolver.push(href, &mut found.text)?;
    let url = &found.text[start..];
    if let Err(why) = policy.check(url, depth, role) {
        found.text.truncate(start);
        return Err(why);
    }
    found.links.push(Link {
        url: start..found.text.len(),
        fingerprint: policy.keys.fingerprint(url),
        depth,
        role,
        occurrences: 1,
    });
    Ok(found.links.len() - 1)
}
