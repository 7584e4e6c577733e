//! A run of URLs, each with a value, as bytes.
//!
//! Each URL leaves out the start that it shares with the chunk's first, and so can be read without those between.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct ShortUrl<'a> {
    shared: usize,
    #[serde(with = "serde_bytes")]
    rest: &'a [u8],
}

fn first_url(chunk: &[u8]) -> &[u8] {
    postcard::from_bytes::<ShortUrl>(chunk).map_or(&[], |url| url.rest)
}

pub(super) fn push(chunk: &mut Vec<u8>, url: &str, value: &impl Serialize) {
    let shared = first_url(chunk).iter().zip(url.bytes()).take_while(|(first, byte)| *first == byte).count();
    let room = url.len() - shared + 32;
    if chunk.capacity() - chunk.len() < room {
        // Doubling would waste a third of the memory of a hundred thousand open chunks.
        chunk.reserve_exact(room.max(chunk.len() / 4));
    }
    let url = ShortUrl { shared, rest: &url.as_bytes()[shared..] };
    postcard::to_io(&(url, value), chunk).expect("writing to memory cannot fail");
}

/// The URL and the value at `offset`, which is moved past them. `None` if they are damaged.
pub(super) fn read<T: DeserializeOwned>(chunk: &[u8], offset: &mut usize) -> Option<(String, T)> {
    let ((url, value), after): ((ShortUrl, T), _) = postcard::take_from_bytes(chunk.get(*offset..)?).ok()?;
    let url = String::from_utf8([first_url(chunk).get(..url.shared)?, url.rest].concat()).ok()?;
    *offset = chunk.len() - after.len();
    Some((url, value))
}
