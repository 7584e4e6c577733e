//! The pending URLs in a checkpoint.
//!
//! The queues are saved a few at a time while the crawl goes on, each
//! *piece* with the journal position that it reflects. The waiting lists come last.

use std::io;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::{ByteBuf, Bytes};

use super::chunk_store::SavedChunks;
use super::queue::StoredQueue;
use super::{Database, Pending};
use crate::error::Result;
use crate::frontier::entry::Entry;
use crate::frontier::facts::QueueFacts;
use crate::frontier::journal::file::JournalMark;
use crate::storage::block_file::{Blocks, damaged, push_block};

#[derive(Serialize, Deserialize)]
struct Piece<Name, Q, E> {
    position: u64,
    /// Each with its facts, and the URLs at its front.
    queues: Vec<(Name, QueueFacts, Q, Vec<E>)>,
    is_last: bool,
}

type LoadedPiece = Piece<Box<str>, StoredQueue, Entry>;

/// A piece that has yet to be compressed, which another thread can do.
pub(crate) struct RawPiece {
    bytes: Vec<u8>,
    pub is_last: bool,
}

impl RawPiece {
    pub fn to_block(&self) -> Vec<u8> {
        let packed = zstd::bulk::compress(&self.bytes, 1).expect("compressing in memory cannot fail");
        let mut block = Vec::new();
        push_block(&mut block, &Bytes::new(&packed));
        block
    }
}

fn read_compressed<T: DeserializeOwned>(blocks: &mut Blocks) -> io::Result<T> {
    let bytes = zstd::decode_all(&blocks.next::<ByteBuf>()?[..])?;
    postcard::from_bytes(&bytes).map_err(|_| damaged("a block cannot be read"))
}

/// Reads a checkpoint from its first piece to its end. Gives its chunks, and the journal's mark when it was finished.
fn read_pieces(blocks: &mut Blocks, mut take: impl FnMut(LoadedPiece)) -> io::Result<(SavedChunks, JournalMark)> {
    loop {
        let piece: LoadedPiece = read_compressed(blocks)?;
        let is_last = piece.is_last;
        take(piece);
        if is_last {
            return blocks.next();
        }
    }
}

/// Shows `visit` each queue's name and facts, and the position that they reflect. Gives the checkpoint's last mark.
pub(crate) fn read_facts(
    blocks: &mut Blocks,
    mut visit: impl FnMut(Box<str>, QueueFacts, u64),
) -> io::Result<JournalMark> {
    blocks.skip()?;
    let (_, end) = read_pieces(blocks, |piece| {
        for (name, facts, ..) in piece.queues {
            visit(name, facts, piece.position);
        }
    })?;
    Ok(end)
}

impl Pending {
    pub fn database(&self) -> &Database {
        &self.chunks.database
    }

    pub fn database_mut(&mut self) -> &mut Database {
        &mut self.chunks.database
    }

    /// Appends the block before the queues.
    pub fn begin_saving(&mut self, blocks: &mut Vec<u8>) {
        push_block(blocks, &self.next_ticket);
        self.chunks.begin_saving();
        self.saved_queues = 0;
    }

    /// The next queues, about `bytes` of them, as they stand at `position`.
    pub fn save_piece(&mut self, position: u64, bytes: usize) -> RawPiece {
        let mut queues = Vec::new();
        let mut size = 0;
        while size < bytes
            && let Some(queue) = self.stored.get(self.saved_queues)
        {
            let (name, facts) = (self.queues.name(self.saved_queues), *self.queues.facts(self.saved_queues));
            size += name.len() + size_of::<(QueueFacts, StoredQueue)>();
            size += queue.bands().map(|list| list.open_bytes() + 4 * list.chunks()).sum::<usize>();
            queues.push((name, facts, queue, self.queues.front.all_in(self.saved_queues).collect()));
            self.saved_queues += 1;
        }
        let is_last = self.saved_queues == self.stored.len();
        let bytes = postcard::to_stdvec(&Piece { position, queues, is_last }).expect("writing to memory cannot fail");
        RawPiece { bytes, is_last }
    }

    /// Appends the block after the queues, which that of the lists must follow at once. Returns the chunks that can be removed once the checkpoint is published.
    pub fn end_saving(&mut self, end: JournalMark, blocks: &mut Vec<u8>) -> Result<Vec<u64>> {
        let (saved, retired) = self.chunks.end_saving()?;
        push_block(blocks, &(saved, end));
        Ok(retired)
    }

    /// `is_in_journal` tells whether the journal has a mark.
    pub fn load(
        database: Database,
        blocks: &mut Blocks,
        is_in_journal: impl Fn(JournalMark) -> bool,
    ) -> io::Result<Self> {
        let mut pending = Self::new(database);
        pending.next_ticket = blocks.next()?;
        let (saved, end) = read_pieces(blocks, |piece| pending.load_piece(piece))?;
        if !is_in_journal(end) {
            return Err(damaged("it is ahead of the journal"));
        }
        pending.lists.load(blocks, end.end)?;
        pending.chunks.load(saved).map_err(|_| damaged("its chunks cannot be read"))?;
        Ok(pending)
    }

    fn load_piece(&mut self, piece: LoadedPiece) {
        for (name, facts, mut queue, front) in piece.queues {
            self.chunks.open_bytes += queue.bands().map(|list| list.open_bytes()).sum::<usize>();
            queue.saved_at = piece.position;
            let id = self.queue_id(&name);
            self.stored[id] = queue;
            *self.queues.facts_mut(id) = facts;
            for entry in front {
                self.queues.front.push(id, entry);
            }
        }
    }
}
