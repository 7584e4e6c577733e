//! The URLs that are due at a later time, in the order of that time.
//!
//! New ones gather in memory. When they are many they are stored as one sorted *run*, of which only the first URL stays
//! in memory. The calendar's first URL is then the earliest of those in memory.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::chunk_store::{ChunkStore, SaveState};
use super::list::UrlList;
use crate::error::Result;
use crate::frontier::entry::{Entry, Ticket};
use crate::frontier::time::Time;

/// The memory in which URLs gather.
const GATHERING_BYTES: usize = if cfg!(test) { 1000 } else { 8 << 20 };
/// About what an entry takes besides its URL and its metadata. Checkpoints hold a sum of these.
const BYTES_BESIDE_TEXT: usize = 160;
/// A checkpoint saves the calendar first.
const SAVE_STATE: SaveState = SaveState::Saved;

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
}

fn place_of(entry: &Entry) -> Place {
    (entry.ticket.due, entry.ticket.id)
}

fn bytes_of(entry: &Entry) -> usize {
    BYTES_BESIDE_TEXT + entry.url.len() + entry.ticket.metadata.len()
}

impl Calendar {
    pub fn next_due(&self) -> Option<Time> {
        let firsts = [self.gathered.keys().next(), self.runs.keys().next()];
        firsts.into_iter().flatten().map(|(due, _)| *due).min()
    }

    pub fn push(&mut self, entry: Entry, store: &mut ChunkStore) -> Result<()> {
        self.gathered_bytes += bytes_of(&entry);
        self.gathered.insert(place_of(&entry), entry);
        if self.gathered_bytes < GATHERING_BYTES {
            return Ok(());
        }
        let mut run = UrlList::default();
        for Entry { url, ticket } in std::mem::take(&mut self.gathered).into_values() {
            run.push(&url, &ticket, store, SAVE_STATE)?;
        }
        self.gathered_bytes = 0;
        run.store_open_chunk(store, SAVE_STATE)?;
        self.keep_run(run, store)
    }

    fn keep_run(&mut self, mut rest: UrlList<Ticket>, store: &mut ChunkStore) -> Result<()> {
        if let Some((url, ticket)) = rest.pop(store, SAVE_STATE)? {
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
        let first_gathered = self.gathered.keys().next();
        if let Some(run) = self.runs.first_entry()
            && first_gathered.is_none_or(|gathered| run.key() < gathered)
        {
            let Run { first, rest } = run.remove();
            self.keep_run(rest, store)?;
            return Ok(Some(first));
        }
        let Some((_, entry)) = self.gathered.pop_first() else { return Ok(None) };
        self.gathered_bytes -= bytes_of(&entry);
        Ok(Some(entry))
    }
}
