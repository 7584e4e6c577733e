//! The URLs that a later run may bring back, so that it need not look for them in the journal.

use std::collections::BTreeMap;

use foldhash::HashSet;
use serde::{Deserialize, Serialize};

use super::chunk_store::{ChunkStore, SaveState};
use super::list::UrlList;
use crate::error::Result;
use crate::frontier::ended::{Ended, EndedList};
use crate::frontier::entry::{Entry, Ticket};
use crate::frontier::journal::frame::{Event, Head};
use crate::stats::Counts;

/// A checkpoint saves these lists first.
const SAVE_STATE: SaveState = SaveState::Saved;

/// How a URL has ended.
#[derive(Serialize, Deserialize)]
struct Ending {
    ticket: Ticket,
    outcome: Counts,
    frame: EndingFrame,
}

/// The frame that has ended a URL.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct EndingFrame {
    pub position: u64,
    pub has_record: bool,
}

#[derive(Default, Serialize, Deserialize)]
struct List {
    urls: UrlList<Ending>,
    /// The positions of the frames that have been undone or adopted. Their URLs are in `urls` until it is compacted.
    returned: HashSet<u64>,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct EndedLists(BTreeMap<EndedList, List>);

impl EndedLists {
    pub fn apply(&mut self, position: u64, head: &Head, store: &mut ChunkStore) -> Result<()> {
        match &head.event {
            // A known page returns through its group.
            Event::Completed { ticket, .. } | Event::Refused { ticket, .. } if ticket.known.is_none() => {
                let Some(list) = self.list_for(ticket, &head.counts) else { return Ok(()) };
                let ended = Ended::new(Entry { url: head.url.to_owned(), ticket: ticket.clone() }, &head.counts);
                let frame = EndingFrame { position, has_record: matches!(head.event, Event::Completed { .. }) };
                let ending = Ending { ticket: ended.entry.ticket, outcome: ended.outcome, frame };
                list.urls.push(head.url, &ending, store, SAVE_STATE)?;
            }
            Event::Requeued { ticket, undoes, .. } => {
                if let Some(list) = self.list_for(ticket, &head.counts.negated()) {
                    list.returned.insert(*undoes);
                }
            }
            Event::Adopted { pages, .. } => {
                for (list, position) in pages.iter().filter_map(|page| page.listed) {
                    self.0.entry(list).or_default().returned.insert(position);
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn list_for(&mut self, ticket: &Ticket, outcome: &Counts) -> Option<&mut List> {
        let list = EndedList::of(ticket.class.role, outcome).filter(|list| EndedList::RETURNING.contains(list))?;
        Some(self.0.entry(list).or_default())
    }

    pub fn open_bytes(&self) -> usize {
        self.0.values().map(|list| list.urls.open_bytes()).sum()
    }

    /// The URLs in one chunk of `list`. `None` past its last chunk.
    pub fn read(&self, list: EndedList, chunk: usize, store: &ChunkStore) -> Result<Option<Vec<(Ended, EndingFrame)>>> {
        let Some(list) = self.0.get(&list).filter(|list| chunk < list.urls.chunks()) else { return Ok(None) };
        let mut urls = Vec::new();
        for (url, Ending { ticket, outcome, frame }) in list.urls.read_chunk(chunk, store)? {
            if !list.returned.contains(&frame.position) {
                urls.push((Ended { entry: Entry { url, ticket }, outcome }, frame));
            }
        }
        Ok(Some(urls))
    }

    /// Takes the URLs that have returned out of `list`.
    pub fn compact(&mut self, list: EndedList, store: &mut ChunkStore) -> Result<()> {
        let Some(list) = self.0.get_mut(&list).filter(|list| !list.returned.is_empty()) else { return Ok(()) };
        let List { mut urls, returned } = std::mem::take(list);
        while let Some((url, ending)) = urls.pop(store, SAVE_STATE)? {
            if !returned.contains(&ending.frame.position) {
                list.urls.push(&url, &ending, store, SAVE_STATE)?;
            }
        }
        Ok(())
    }
}
