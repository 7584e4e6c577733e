//! URLs in the order of their due times.
//!
//! New ones gather in memory. When they are many they are stored as one sorted *run*, of which only the first URL stays
//! in memory. The calendar's first URL is then the earliest of those in memory.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::chunk_store::{ChunkStore, SaveState};
use super::list::UrlList;
use crate::error::Result;
use crate::frontier::entry::{Entry, Ticket};
use crate::frontier::time::Time;

/// The memory in which URLs gather.
const GATHERING_BYTES: usize = if cfg!(test) { 1000 } else { 8 << 20 };
/// There are many groups of known pages, and each is a calendar.
const GROUP_GATHERING_BYTES: usize = GATHERING_BYTES / 4;
/// About what an entry takes besides its URL and its metadata. Checkpoints hold a sum of these.
const BYTES_BESIDE_TEXT: usize = 160;

/// What a calendar holds.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
enum Contents {
    #[default]
    PendingUrls,
    KnownPages,
}

/// A due time and a ticket id.
type Place = (Time, u64);

#[derive(Serialize, Deserialize)]
struct Run {
    first: Entry,
    rest: UrlList<Ticket>,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Calendar {
    gathered: BTreeMap<Place, Entry>,
    gathered_bytes: usize,
    /// By the place of their first URL.
    runs: BTreeMap<Place, Run>,
    /// Those that have been taken out of the middle of a run. None of them is the calendar's first.
    removed: BTreeSet<Place>,
    contents: Contents,
}

fn place_of(entry: &Entry) -> Place {
    (entry.ticket.due, entry.ticket.id)
}

fn bytes_of(entry: &Entry) -> usize {
    let memo_bytes = entry.ticket.known.as_ref().map_or(0, |known| known.memo.len());
    BYTES_BESIDE_TEXT + entry.url.len() + entry.ticket.metadata.len() + memo_bytes
}

impl Calendar {
    pub fn of_known_pages() -> Self {
        Self { contents: Contents::KnownPages, ..Self::default() }
    }

    /// A checkpoint saves the pending URLs' calendar first, and the known pages last.
    fn save_state(&self) -> SaveState {
        if self.contents == Contents::PendingUrls { SaveState::Saved } else { SaveState::NotSaved }
    }

    fn first_place(&self) -> Option<Place> {
        [self.gathered.keys().next(), self.runs.keys().next()].into_iter().flatten().min().copied()
    }

    pub fn next_due(&self) -> Option<Time> {
        self.first_place().map(|(due, _)| due)
    }

    pub fn push(&mut self, entry: Entry, store: &mut ChunkStore) -> Result<()> {
        // It has come back unchanged, and its run still has it.
        if self.removed.remove(&place_of(&entry)) {
            return Ok(());
        }
        self.gathered_bytes += bytes_of(&entry);
        self.gathered.insert(place_of(&entry), entry);
        let limit = if self.contents == Contents::PendingUrls { GATHERING_BYTES } else { GROUP_GATHERING_BYTES };
        if self.gathered_bytes < limit {
            return Ok(());
        }
        let mut run = UrlList::default();
        for Entry { url, ticket } in std::mem::take(&mut self.gathered).into_values() {
            run.push(&url, &ticket, store, self.save_state())?;
        }
        self.gathered_bytes = 0;
        run.store_open_chunk(store, self.save_state())?;
        self.keep_run(run, store)
    }

    fn keep_run(&mut self, mut rest: UrlList<Ticket>, store: &mut ChunkStore) -> Result<()> {
        if let Some((url, ticket)) = rest.pop(store, self.save_state())? {
            let first = Entry { url, ticket };
            self.runs.insert(place_of(&first), Run { first, rest });
        }
        Ok(())
    }

    /// Takes the first URL, if it is due by `until`.
    pub fn pop(&mut self, until: Time, store: &mut ChunkStore) -> Result<Option<Entry>> {
        if self.next_due().is_none_or(|due| due > until) {
            return Ok(None);
        }
        let first = self.pop_first(store)?;
        self.drop_removed_firsts(store)?;
        Ok(first)
    }

    fn pop_first(&mut self, store: &mut ChunkStore) -> Result<Option<Entry>> {
        let Some(place) = self.first_place() else { return Ok(None) };
        let Some(Run { first, rest }) = self.runs.remove(&place) else { return Ok(self.take_gathered(place)) };
        self.keep_run(rest, store)?;
        Ok(Some(first))
    }

    fn take_gathered(&mut self, place: Place) -> Option<Entry> {
        let entry = self.gathered.remove(&place)?;
        self.gathered_bytes -= bytes_of(&entry);
        Some(entry)
    }

    fn drop_removed_firsts(&mut self, store: &mut ChunkStore) -> Result<()> {
        while self.first_place().is_some_and(|place| self.removed.remove(&place)) {
            self.pop_first(store)?;
        }
        Ok(())
    }

    /// Takes out the URL with this due time and id, which it has.
    pub fn remove(&mut self, due: Time, id: u64, store: &mut ChunkStore) -> Result<()> {
        if self.take_gathered((due, id)).is_none() {
            self.removed.insert((due, id));
        }
        self.drop_removed_firsts(store)
    }

    /// Shows `visit` all URLs, in no order.
    pub fn visit(&self, store: &ChunkStore, visit: &mut dyn FnMut(Entry)) -> Result<()> {
        let mut show = |entry: Entry| {
            if !self.removed.contains(&place_of(&entry)) {
                visit(entry);
            }
        };
        self.gathered.values().cloned().for_each(&mut show);
        for Run { first, rest } in self.runs.values() {
            show(first.clone());
            for chunk in 0..rest.chunks() {
                rest.read_chunk(chunk, store)?.into_iter().for_each(|(url, ticket)| show(Entry { url, ticket }));
            }
        }
        Ok(())
    }
}
