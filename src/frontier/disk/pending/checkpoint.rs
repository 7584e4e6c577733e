//! The pending URLs in a checkpoint, all as they stood at one position of the journal.
//!
//! The queues are many, so they are saved a *piece* at a time while the crawl goes on. One that is about to change is
//! saved first.

use std::io;

use serde::{Deserialize, Serialize};
use serde_bytes::{ByteBuf, Bytes};

use super::chunk_store::SavedChunks;
use super::lists::{self, SavedLists};
use super::queue::StoredQueue;
use super::{Database, Pending};
use crate::error::Result;
use crate::frontier::entry::{Entry, QueueId};
use crate::frontier::facts::QueueFacts;
use crate::storage::block_file::{Blocks, damaged, push_block};
use crate::storage::table::Save;

/// The block before the pieces.
#[derive(Serialize, Deserialize)]
struct Head {
    next_ticket: u64,
    queue_count: usize,
    chunks: SavedChunks,
    lists: SavedLists,
}

/// A queue's name, its facts, its bands and the URLs at its front.
type SavedQueue = (Box<str>, QueueFacts, StoredQueue, Vec<Entry>);

/// Which queues the checkpoint in progress has yet to save.
#[derive(Default)]
pub(super) struct Unsaved {
    is_needed: Vec<bool>,
    /// No earlier queue is needed.
    first: QueueId,
    /// The queues that have been saved since the last piece was taken.
    piece: Vec<u8>,
}

/// A piece that has yet to be compressed, which another thread can do.
pub(crate) struct Piece(Vec<u8>);

impl Piece {
    pub fn to_block(&self) -> Vec<u8> {
        let packed = zstd::bulk::compress(&self.0, 1).expect("compressing in memory cannot fail");
        let mut block = Vec::new();
        push_block(&mut block, &Bytes::new(&packed));
        block
    }
}

/// Reads the head, and shows `visit` each queue.
fn read_queues(blocks: &mut Blocks, mut visit: impl FnMut(SavedQueue)) -> io::Result<Head> {
    let head: Head = blocks.next()?;
    let mut visited = 0;
    while visited < head.queue_count {
        let piece = zstd::decode_all(&blocks.next::<ByteBuf>()?[..])?;
        let mut rest = &piece[..];
        while !rest.is_empty() {
            let queue;
            (queue, rest) = postcard::take_from_bytes(rest).map_err(|_| damaged("a block cannot be read"))?;
            visit(queue);
            visited += 1;
        }
    }
    Ok(head)
}

/// Shows `visit` each queue's name and facts.
pub(crate) fn read_facts(blocks: &mut Blocks, mut visit: impl FnMut(Box<str>, QueueFacts)) -> io::Result<()> {
    read_queues(blocks, |(name, facts, ..)| visit(name, facts))?;
    Ok(())
}

impl Pending {
    /// Appends the block before the pieces. The lists that it gives must be written before the checkpoint is published.
    pub fn begin_saving(&mut self, blocks: &mut Vec<u8>) -> Result<Save<lists::Key>> {
        let (lists, rows) = self.lists.save()?;
        let chunks = self.chunks.begin_saving()?;
        push_block(blocks, &Head { next_ticket: self.next_ticket, queue_count: self.stored.len(), chunks, lists });
        self.unsaved = Unsaved { is_needed: vec![true; self.stored.len()], ..Unsaved::default() };
        Ok(rows)
    }

    /// Call it before `queue` changes.
    pub(super) fn save_if_needed(&mut self, queue: QueueId) {
        if self.unsaved.is_needed.get_mut(queue).is_some_and(std::mem::take) {
            let front: Vec<_> = self.queues.front.all_in(queue).collect();
            let saved = (self.queues.name(queue), self.queues.facts(queue), &self.stored[queue], front);
            postcard::to_io(&saved, &mut self.unsaved.piece).expect("writing to memory cannot fail");
        }
    }

    /// The next queues, about `bytes` of them. `None` once all have been taken.
    pub fn next_piece(&mut self, bytes: usize) -> Option<Piece> {
        while self.unsaved.piece.len() < bytes && self.unsaved.first < self.unsaved.is_needed.len() {
            self.save_if_needed(self.unsaved.first);
            self.unsaved.first += 1;
        }
        let piece = std::mem::take(&mut self.unsaved.piece);
        if piece.is_empty() { None } else { Some(Piece(piece)) }
    }

    pub fn load(database: Database, blocks: &mut Blocks) -> io::Result<Self> {
        let mut pending = Self::new(database);
        let head = read_queues(blocks, |queue| pending.load_queue(queue))?;
        pending.next_ticket = head.next_ticket;
        pending.lists.load(head.lists)?;
        pending.chunks.load(head.chunks).map_err(|_| damaged("its chunks cannot be read"))?;
        Ok(pending)
    }

    fn load_queue(&mut self, (name, facts, stored, front): SavedQueue) {
        self.chunks.open_bytes += stored.bands().map(|band| band.open_bytes()).sum::<usize>();
        let queue = self.queue_id(&name);
        self.stored[queue] = stored;
        *self.queues.facts_mut(queue) = facts;
        for entry in front {
            self.queues.front.push(queue, entry);
        }
    }
}
