//! A frame as bytes. It is written in the present version of the format, and read in any.

use serde::Serialize;

use super::frame::{Frame, Head};
use super::version1;

/// A body starts with these bytes. One of version 1 starts with the length of a URL, which is never written as 0x80 0x00.
const VERSION_2: [u8; 3] = [0x80, 0x00, 2];

/// What is serialized as the body of `frame`.
pub(super) fn of(frame: &Frame) -> impl Serialize {
    (VERSION_2, frame)
}

pub(super) fn decode(body: &[u8]) -> Option<Frame<'_>> {
    match body.strip_prefix(&VERSION_2) {
        Some(rest) => postcard::from_bytes(rest).ok(),
        None => version1::decode(body),
    }
}

pub(super) fn decode_head(body: &[u8]) -> Option<Head<'_>> {
    match body.strip_prefix(&VERSION_2) {
        Some(rest) => postcard::from_bytes(rest).ok(),
        None => version1::decode_head(body),
    }
}

/// The subject of the frame whose body starts with `bytes`.
pub(super) fn subject(bytes: &[u8]) -> Option<&str> {
    postcard::from_bytes(bytes.strip_prefix(&VERSION_2).unwrap_or(bytes)).ok()
}
