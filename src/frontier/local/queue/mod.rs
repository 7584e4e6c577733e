//! Each host's pending URLs, first in, first out.
//!
//! A host's URLs lie in full chunks on the shelf, then in an open chunk in memory. A URL that has
//! left that order is *out* (leased) or *loose* (given back, waiting for a retry, or the next hop
//! of a redirect). Only [`Queue::apply`] adds or removes a URL, live and in recovery alike.

pub(super) mod checkpoint;

use std::collections::{BTreeMap, VecDeque};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use self::checkpoint::Saving;
use super::chunk;
use super::frame::{Event, Frame};
use super::shelf::Shelf;
use crate::error::Result;
use crate::frontier::scheduler::MAX_PAUSE;
use crate::frontier::{Entry, HostFacts, HostId, Next, Ticket, Time};
use crate::normalize::Parts;

const CHUNK_URLS: u8 = if cfg!(test) { 4 } else { 64 };
const CHUNK_BYTES: usize = 8 << 10;
/// When all open chunks take more than this, each is shelved as soon as it has [`SMALL_CHUNK_BYTES`].
const OPEN_BUDGET: usize = 96 << 20;
const SMALL_CHUNK_BYTES: usize = 256;
/// For copies of the chunks that are being read. Beyond it, each URL costs a look-up in sled.
const READING_BUDGET: usize = 32 << 20;

#[derive(Default, Serialize, Deserialize)]
struct Line {
    facts: HostFacts,
    shelved: VecDeque<u64>,
    #[serde(with = "serde_bytes")]
    open: Vec<u8>,
    open_urls: u8,
    /// Where the next entry is in the first chunk, be that shelved or open.
    offset: u32,
    #[serde(skip)]
    reading: Option<Box<[u8]>>,
    /// The journal position at which it was saved. It already reflects the frames before that.
    #[serde(skip)]
    saved_at: u64,
    #[serde(skip)]
    woken: bool,
}

pub(super) struct Queue {
    shelf: Shelf,
    lines: IndexMap<Box<str>, Line, foldhash::fast::RandomState>,
    out: BTreeMap<(HostId, u64), Entry>,
    loose: BTreeMap<(HostId, Time, u64), Entry>,
    pub next_ticket: u64,
    next_chunk: u64,
    open_bytes: usize,
    reading_bytes: usize,
    /// No longer needed here, but perhaps by the last checkpoint.
    spent: Vec<u64>,
    saving: Option<Saving>,
    woken: Vec<HostId>,
}

impl Queue {
    pub fn new(shelf: Shelf) -> Self {
        let (lines, out, loose, spent, woken) = Default::default();
        Self {
            shelf,
            lines,
            out,
            loose,
            next_ticket: 0,
            next_chunk: 0,
            open_bytes: 0,
            reading_bytes: 0,
            spent,
            saving: None,
            woken,
        }
    }

    pub fn hosts(&self) -> usize {
        self.lines.len()
    }

    pub fn host_id(&mut self, name: &str) -> HostId {
        self.lines.get_index_of(name).unwrap_or_else(|| self.lines.insert_full(name.into(), Line::default()).0)
    }

    pub fn find_host(&self, name: &str) -> Option<HostId> {
        self.lines.get_index_of(name)
    }

    pub fn name(&self, host: HostId) -> &str {
        self.lines.get_index(host).map_or("", |(name, _)| name)
    }

    pub fn facts(&self, host: HostId) -> &HostFacts {
        &self.lines[host].facts
    }

    /// The hosts that have gained URLs since the last call.
    pub fn take_woken(&mut self) -> Vec<HostId> {
        self.woken.iter().for_each(|&host| self.lines[host].woken = false);
        std::mem::take(&mut self.woken)
    }

    fn loose_of(&self, host: HostId) -> impl Iterator<Item = &Entry> {
        self.loose.range((host, Time::ZERO, 0)..(host + 1, Time::ZERO, 0)).map(|(_, entry)| entry)
    }

    fn loosen(&mut self, host: HostId, entry: Entry) {
        self.loose.insert((host, entry.ticket.not_before, entry.ticket.id), entry);
    }

    pub fn has_waiting(&self, host: HostId) -> bool {
        let line = &self.lines[host];
        !line.open.is_empty() || !line.shelved.is_empty() || self.loose_of(host).next().is_some()
    }

    /// Leases the host's next URL. Loose ones that are due go first.
    pub fn take(&mut self, host: HostId, now: Time) -> Result<Next> {
        let first = self.loose_of(host).next().map(|entry| (host, entry.ticket.not_before, entry.ticket.id));
        // A time further off than any that is ever set is from before the clock was put back.
        let due =
            first.filter(|&(_, due, _)| due <= now || due > now + MAX_PAUSE).and_then(|key| self.loose.remove(&key));
        let Some(entry) = due.map_or_else(|| self.pop(host), |entry| Ok(Some(entry)))? else {
            return Ok(first.map_or(Next::Nothing, |(_, due, _)| Next::At(due)));
        };
        self.out.insert((host, entry.ticket.id), entry.clone());
        Ok(Next::Entry(entry))
    }

    pub fn give_back(&mut self, host: HostId, ticket: &Ticket) {
        if let Some(entry) = self.out.remove(&(host, ticket.id)) {
            self.loosen(host, entry);
        }
    }

    fn pop(&mut self, host: HostId) -> Result<Option<Entry>> {
        let line = &mut self.lines[host];
        let shelved = line.shelved.front().copied();
        let fetched = shelved.filter(|_| line.reading.is_none()).map(|key| self.shelf.get(key)).transpose()?;
        let bytes = fetched.as_deref().or(line.reading.as_deref()).unwrap_or(&line.open);
        if bytes.is_empty() {
            return Ok(None);
        }
        let (entry, next) = chunk::read(bytes, line.offset as usize).ok_or_else(|| self.shelf.damaged())?;
        line.offset = if next < bytes.len() { next as u32 } else { 0 };
        match (line.offset, shelved, fetched) {
            (0, Some(key), _) => {
                line.shelved.pop_front();
                self.reading_bytes -= line.reading.take().map_or(0, |bytes| bytes.len());
                match &mut self.saving {
                    Some(saving) if host >= saving.hosts_done => saving.retired.push(key),
                    _ => self.spent.push(key),
                }
            }
            (0, None, _) => {
                self.open_bytes -= std::mem::take(&mut line.open).len();
                line.open_urls = 0;
            }
            (_, _, Some(bytes)) if self.reading_bytes < READING_BUDGET => {
                self.reading_bytes += bytes.len();
                line.reading = Some(bytes[..].into());
            }
            _ => {}
        }
        Ok(Some(entry))
    }

    fn push(&mut self, host: HostId, url: &str, ticket: &Ticket) -> Result<()> {
        let line = &mut self.lines[host];
        self.open_bytes -= line.open.len();
        chunk::push(&mut line.open, url, ticket);
        line.open_urls += 1;
        let limit = if self.open_bytes > OPEN_BUDGET { SMALL_CHUNK_BYTES } else { CHUNK_BYTES };
        if line.open_urls >= CHUNK_URLS || line.open.len() >= limit {
            self.shelf.put(self.next_chunk, &std::mem::take(&mut line.open))?;
            line.shelved.push_back(self.next_chunk);
            line.open_urls = 0;
            if let Some(saving) = self.saving.as_mut().filter(|saving| host < saving.hosts_done) {
                saving.unlisted.push(self.next_chunk);
            }
            self.next_chunk += 1;
        }
        self.open_bytes += line.open.len();
        Ok(())
    }

    /// Takes a URL from wherever it is. In recovery, those before it were in flight and become loose.
    fn remove(&mut self, host: HostId, ticket: &Ticket) -> Result<Entry> {
        if let Some(entry) =
            self.out.remove(&(host, ticket.id)).or_else(|| self.loose.remove(&(host, ticket.not_before, ticket.id)))
        {
            return Ok(entry);
        }
        loop {
            match self.pop(host)?.ok_or_else(|| self.shelf.damaged())? {
                entry if entry.ticket.id == ticket.id => return Ok(entry),
                entry => self.loosen(host, entry),
            }
        }
    }

    /// The host of `name`, unless it already reflects the frame at `position`.
    fn behind(&mut self, name: &str, position: u64) -> Option<HostId> {
        Some(self.host_id(name)).filter(|&host| self.lines[host].saved_at <= position)
    }

    /// Makes `url` pending under the next ticket id. A `hop` from the same host goes before the host's other URLs.
    fn admit(
        &mut self,
        position: u64,
        url: &str,
        mut ticket: Ticket,
        hop_from: Option<&str>,
    ) -> Result<Option<HostId>> {
        ticket.id = self.next_ticket;
        self.next_ticket += 1;
        let parts = Parts::of(url);
        let Some(host) = self.behind(parts.host, position) else { return Ok(None) };
        let line = &mut self.lines[host];
        line.facts.admit(parts, ticket.depth);
        if !std::mem::replace(&mut line.woken, true) {
            self.woken.push(host);
        }
        if hop_from.is_some_and(|source| Parts::of(source).host == parts.host) {
            self.loosen(host, Entry { url: url.to_owned(), ticket });
        } else {
            self.push(host, url, &ticket)?;
        }
        Ok(Some(host))
    }

    pub fn apply(&mut self, position: u64, Frame { head, admitted }: &Frame) -> Result<()> {
        match &head.event {
            Event::Page { ticket, .. } | Event::Refused { ticket, .. } => {
                if let Some(host) = self.behind(Parts::of(head.url).host, position) {
                    self.remove(host, ticket)?;
                    self.lines[host].facts.conclude(&head.counts);
                }
            }
            Event::Retry { ticket, not_before } => {
                if let Some(host) = self.behind(Parts::of(head.url).host, position) {
                    let mut entry = self.remove(host, ticket)?;
                    (entry.ticket.tries, entry.ticket.not_before) = (ticket.tries + 1, *not_before);
                    self.loosen(host, entry);
                }
            }
            Event::Confirmed { ticket, .. } => {
                if let Some(host) = self.behind(Parts::of(head.url).host, position) {
                    let mut entry = self.remove(host, ticket)?;
                    entry.ticket.class.provisional = None;
                    self.loosen(host, entry);
                }
            }
            Event::Requeue { ticket, .. } => {
                let ticket = Ticket { tries: 0, not_before: Time::ZERO, ..ticket.clone() };
                if let Some(host) = self.admit(position, head.url, ticket, None)? {
                    self.lines[host].facts.count(&head.counts);
                }
            }
            Event::Pause { until } => {
                let host = self.host_id(head.url);
                let facts = &mut self.lines[host].facts;
                facts.paused_until = facts.paused_until.max(*until);
            }
            Event::Begin(_)
            | Event::Filter(..)
            | Event::Seeds { .. }
            | Event::Sitemaps
            | Event::Start(_)
            | Event::Links { .. }
            | Event::Archived(_)
            | Event::Outage { .. }
            | Event::Repeats(_) => {}
        }
        for new in admitted {
            let (depth, class, chain) = (new.depth, new.class, new.chain.clone());
            let ticket = Ticket { id: 0, source: position, depth, class, chain, tries: 0, not_before: Time::ZERO };
            self.admit(position, new.url, ticket, (!new.chain.is_empty()).then_some(head.url))?;
        }
        Ok(())
    }
}
