//! Saving and loading the queue. Hosts are saved a few at a time while the crawl goes on, each with the journal
//! position that it reflects.

use serde::{Deserialize, Serialize};

use super::{Line, Queue, Shelf};
use crate::error::Result;
use crate::frontier::{Entry, HostFacts, HostId, Ticket};

/// What a checkpoint needs besides its hosts.
#[derive(Serialize, Deserialize)]
pub(crate) struct Closing {
    next_chunk: u64,
    witness: u64,
    /// Chunks that are on the shelf but not in this checkpoint.
    garbage: Vec<u64>,
}

/// Some hosts of a checkpoint, each with its out and loose URLs.
#[derive(Deserialize)]
pub(crate) struct Piece {
    position: u64,
    hosts: Vec<(Box<str>, Line, Vec<Entry>)>,
}

/// A checkpoint that is being written.
#[derive(Default)]
pub(super) struct Saving {
    pub hosts_done: usize,
    /// Read to their end before their host was saved. Nothing needs them once the checkpoint is published.
    pub retired: Vec<u64>,
    /// Shelved after their host was saved.
    pub unlisted: Vec<u64>,
}

impl Piece {
    /// Each host's name and facts, with the journal position that they reflect.
    pub fn facts(self) -> impl Iterator<Item = (Box<str>, (HostFacts, u64))> {
        self.hosts.into_iter().map(move |(name, line, _)| (name, (line.facts, self.position)))
    }
}

impl Queue {
    pub fn shelf(&self) -> &Shelf {
        &self.shelf
    }

    pub fn begin_saving(&mut self) {
        self.saving = Some(Saving { retired: std::mem::take(&mut self.spent), ..Saving::default() });
    }

    /// The next hosts, about `bytes` of them, in the form of a [`Piece`]. And whether they are the last.
    pub fn save_piece(&mut self, position: u64, bytes: usize) -> (impl Serialize, bool) {
        let saving = self.saving.get_or_insert_default();
        let (first, mut size) = (saving.hosts_done, 0);
        while let Some((name, line)) = self.lines.get_index(saving.hosts_done).filter(|_| size < bytes) {
            size += name.len() + line.open.len() + 4 * line.shelved.len() + size_of::<Line>();
            saving.hosts_done += 1;
        }
        let hosts: Vec<_> = (first..saving.hosts_done)
            .map(|host| {
                let out = self.out.range((host, 0)..(host + 1, 0)).map(|(_, entry)| entry);
                (self.name(host), &self.lines[host], out.chain(self.loose_of(host)).collect::<Vec<_>>())
            })
            .collect();
        let is_last = first + hosts.len() == self.lines.len();
        ((position, hosts), is_last)
    }

    /// Also returns the chunks that can be removed once the checkpoint is published.
    pub fn end_saving(&mut self) -> Result<(Closing, Vec<u64>)> {
        let Saving { retired, unlisted, .. } = self.saving.take().unwrap_or_default();
        let witness = self.shelf.new_witness()?;
        self.spent.push(witness);
        Ok((Closing { next_chunk: self.next_chunk, witness, garbage: [&retired[..], &unlisted].concat() }, retired))
    }

    pub fn load_piece(&mut self, piece: Piece) {
        for (name, line, entries) in piece.hosts {
            self.open_bytes += line.open.len();
            let (host, _) = self.lines.insert_full(name, Line { saved_at: piece.position, ..line });
            entries.into_iter().for_each(|entry| self.loosen(host, entry));
        }
    }

    /// Checks that the shelf is the checkpoint's, and clears it of what came later.
    pub fn end_loading(&mut self, closing: Closing) -> Result<()> {
        self.shelf.get(closing.witness)?;
        self.spent.push(closing.witness);
        self.next_chunk = closing.next_chunk;
        self.shelf.remove(closing.garbage)?;
        self.shelf.cut(closing.next_chunk)
    }

    /// Starts over on `shelf`. Hosts keep their numbers, and the URLs that were out are returned.
    pub fn clear(&mut self, shelf: Shelf) -> Vec<(HostId, Ticket)> {
        let old = std::mem::replace(self, Self::new(shelf));
        self.lines = old.lines.into_keys().map(|name| (name, Line::default())).collect();
        old.out.into_iter().map(|((host, _), entry)| (host, entry.ticket)).collect()
    }

    /// Marks a URL as leased again after [`Self::clear`].
    pub fn lease_again(&mut self, host: HostId, ticket: &Ticket) -> Result<()> {
        let entry = self.remove(host, ticket)?;
        self.out.insert((host, ticket.id), entry);
        Ok(())
    }
}
