//! The URLs of a band, first in, first out: full chunks in the database, and then an open chunk in memory.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::chunk;
use super::chunk_store::ChunkStore;
use crate::error::Result;
use crate::frontier::entry::{Entry, Ticket};

const CHUNK_URLS: u8 = if cfg!(test) { 4 } else { 64 };
const CHUNK_BYTES: usize = 8 << 10;
/// When all open chunks take more than this, each is stored as soon as it has [`SMALL_CHUNK_BYTES`].
const OPEN_BUDGET: usize = 96 << 20;
const SMALL_CHUNK_BYTES: usize = 256;
/// For copies of the chunks that are being read. Beyond it, each URL costs a look-up in sled.
const READING_BUDGET: usize = 32 << 20;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct BandUrls {
    length: u64,
    stored: VecDeque<u64>,
    #[serde(with = "serde_bytes")]
    open: Vec<u8>,
    open_urls: u8,
    /// Where the next URL is in the first chunk, be that stored or open.
    offset: u32,
    /// A copy of the first stored chunk.
    #[serde(skip)]
    reading: Option<Box<[u8]>>,
}

impl BandUrls {
    pub fn len(&self) -> u64 {
        self.length
    }

    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    pub fn chunks(&self) -> usize {
        self.stored.len() + usize::from(!self.open.is_empty())
    }

    pub fn open_bytes(&self) -> usize {
        self.open.len()
    }

    pub fn push(&mut self, url: &str, ticket: &Ticket, store: &mut ChunkStore) -> Result<()> {
        store.open_bytes -= self.open.len();
        chunk::push(&mut self.open, url, ticket);
        store.open_bytes += self.open.len();
        self.open_urls += 1;
        self.length += 1;
        let limit = if store.open_bytes > OPEN_BUDGET { SMALL_CHUNK_BYTES } else { CHUNK_BYTES };
        if self.open_urls >= CHUNK_URLS || self.open.len() >= limit {
            self.stored.push_back(store.store(&self.open)?);
            self.drop_open_chunk(store);
        }
        Ok(())
    }

    fn drop_open_chunk(&mut self, store: &mut ChunkStore) {
        store.open_bytes -= self.open.len();
        self.open = Vec::new();
        self.open_urls = 0;
    }

    pub fn pop(&mut self, store: &mut ChunkStore) -> Result<Option<Entry>> {
        if self.is_empty() {
            return Ok(None);
        }
        if let (Some(&key), None) = (self.stored.front(), &self.reading) {
            let copy = self.reading.insert(store.database.get(key)?.as_slice().into());
            store.reading_bytes += copy.len();
        }
        let bytes = self.reading.as_deref().unwrap_or(&self.open);
        let mut offset = self.offset as usize;
        let item = chunk::read(bytes, &mut offset).ok_or_else(|| store.database.damaged())?;
        let is_last_in_chunk = offset == bytes.len();
        self.length -= 1;
        self.offset = offset as u32;
        if is_last_in_chunk {
            self.offset = 0;
            match self.stored.pop_front() {
                Some(key) => store.retire(key),
                None => self.drop_open_chunk(store),
            }
        }
        if let Some(copy) = self.reading.take_if(|_| is_last_in_chunk || store.reading_bytes > READING_BUDGET) {
            store.reading_bytes -= copy.len();
        }
        Ok(Some(item))
    }

    /// What is left of the chunk `number`. They are counted from the head of the list.
    pub fn read_chunk(&self, number: usize, store: &ChunkStore) -> Result<Vec<Entry>> {
        let bytes = match self.stored.get(number) {
            Some(&key) => store.database.get(key)?,
            None if number == self.stored.len() => self.open.clone(),
            None => Vec::new(),
        };
        let mut offset = if number == 0 { self.offset as usize } else { 0 };
        let mut items = Vec::new();
        while offset < bytes.len() {
            items.push(chunk::read(&bytes, &mut offset).ok_or_else(|| store.database.damaged())?);
        }
        Ok(items)
    }
}
