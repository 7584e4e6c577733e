//! Some URLs of a band with their tickets, as bytes.
//!
//! Each URL leaves out the start that it shares with the chunk's first, and so can be read without those between.

use serde::{Deserialize, Serialize};

use crate::frontier::entry::{Entry, Ticket};

#[derive(Serialize, Deserialize)]
struct ShortUrl<'a> {
    shared: usize,
    #[serde(with = "serde_bytes")]
    rest: &'a [u8],
}

fn first_url(chunk: &[u8]) -> &[u8] {
    postcard::from_bytes::<ShortUrl>(chunk).map_or(&[], |url| url.rest)
}

pub(super) fn push(chunk: &mut Vec<u8>, url: &str, ticket: &Ticket) {
    let shared = first_url(chunk).iter().zip(url.bytes()).take_while(|(first, byte)| *first == byte).count();
    let room = url.len() - shared + 32;
    if chunk.capacity() - chunk.len() < room {
        // Doubling would waste a third of the memory of a hundred thousand open chunks.
        chunk.reserve_exact(room.max(chunk.len() / 4));
    }
    let url = ShortUrl { shared, rest: &url.as_bytes()[shared..] };
    postcard::to_io(&(url, ticket), chunk).expect("writing to memory cannot fail");
}

/// The entry at `offset`, which is moved past it. `None` if it is damaged.
pub(super) fn read(chunk: &[u8], offset: &mut usize) -> Option<Entry> {
    let ((url, ticket), after): ((ShortUrl, Ticket), _) = postcard::take_from_bytes(chunk.get(*offset..)?).ok()?;
    let url = String::from_utf8([first_url(chunk).get(..url.shared)?, url.rest].concat()).ok()?;
    *offset = chunk.len() - after.len();
    Some(Entry { url, ticket })
}
