//! A run of one host's pending URLs, as bytes.
//!
//! Each entry leaves out the start that it shares with the chunk's first URL, and so can be read
//! without those between.

use serde::{Deserialize, Serialize};

use crate::frontier::{Entry, Ticket};

#[derive(Serialize, Deserialize)]
struct Url<'a> {
    shared: usize,
    #[serde(with = "serde_bytes")]
    rest: &'a [u8],
}

fn first_url(chunk: &[u8]) -> &[u8] {
    postcard::from_bytes::<Url>(chunk).map_or(&[], |url| url.rest)
}

pub(super) fn push(chunk: &mut Vec<u8>, url: &str, ticket: &Ticket) {
    let shared = first_url(chunk).iter().zip(url.bytes()).take_while(|(first, byte)| *first == byte).count();
    let room = url.len() - shared + 32;
    if chunk.capacity() - chunk.len() < room {
        // Doubling would waste a third of the memory of a hundred thousand open chunks.
        chunk.reserve_exact(room.max(chunk.len() / 4));
    }
    postcard::to_io(&(Url { shared, rest: &url.as_bytes()[shared..] }, ticket), chunk)
        .expect("writing to memory cannot fail");
}

/// The entry at `offset`, and where the next one starts.
pub(super) fn read(chunk: &[u8], offset: usize) -> Option<(Entry, usize)> {
    let ((url, ticket), after): ((Url, Ticket), _) = postcard::take_from_bytes(chunk.get(offset..)?).ok()?;
    let url = String::from_utf8([first_url(chunk).get(..url.shared)?, url.rest].concat()).ok()?;
    Some((Entry { url, ticket }, chunk.len() - after.len()))
}
