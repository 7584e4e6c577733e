//! Undoing `Content-Encoding`, within a limit.

use std::io::{self, Read};

use bytes::Bytes;
use flate2::read::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};

use super::{ErrorKind, Failure};

pub(super) const ACCEPT_ENCODING: &str = "gzip, deflate, br, zstd";
const MAX_CODINGS: usize = 4;
/// RFC 9659 allows a zstd window of 8 MiB in HTTP.
const ZSTD_WINDOW_LOG: u32 = 23;

/// A body in memory, decoded or not.
#[derive(Clone, Default)]
pub(crate) struct Payload {
    pub bytes: Bytes,
    /// Whether this is all of the content.
    pub complete: bool,
}

/// Decodes `body` by the comma-separated `codings`, to at most `limit` bytes.
pub(crate) fn decode(mut body: Payload, codings: &str, limit: usize) -> Result<Payload, Failure> {
    let failure = |cause: String| Failure::new(ErrorKind::Decode, cause);
    for (count, coding) in codings.rsplit(',').map(|coding| coding.trim().to_ascii_lowercase()).enumerate() {
        if count == MAX_CODINGS {
            return Err(failure(format!("more than {MAX_CODINGS} content codings")));
        }
        let mut bytes = Vec::new();
        let read = match decoder(&coding, &body.bytes) {
            Ok(Some(decoder)) => decoder.take(limit as u64 + 1).read_to_end(&mut bytes),
            Ok(None) => continue,
            Err(error) => Err(error),
        };
        // A cut stream gives what it has, and browsers also accept one with a bad end.
        if let (Err(error), true) = (&read, bytes.is_empty() && body.complete) {
            return Err(failure(format!("the body is not valid {coding}: {error}")));
        }
        let complete = body.complete && read.is_ok() && bytes.len() <= limit;
        bytes.truncate(limit);
        body = Payload { bytes: bytes.into(), complete };
    }
    Ok(body)
}

/// `None` for `identity`, and for the names of charsets and the like that servers put here.
fn decoder<'a>(coding: &str, bytes: &'a [u8]) -> io::Result<Option<Box<dyn Read + 'a>>> {
    Ok(Some(match (coding, bytes) {
        (_, []) => return Ok(None),
        ("gzip" | "x-gzip", _) => Box::new(MultiGzDecoder::new(bytes)),
        // `deflate` means the zlib format, but some servers leave its header out.
        ("deflate", &[method, flags, ..]) if method & 15 == 8 && u16::from_be_bytes([method, flags]) % 31 == 0 => {
            Box::new(ZlibDecoder::new(bytes))
        }
        ("deflate", _) => Box::new(DeflateDecoder::new(bytes)),
        ("br", _) => Box::new(brotli_decompressor::Decompressor::new(bytes, 8192)),
        ("zstd", _) => {
            let mut decoder = zstd::Decoder::with_buffer(bytes)?;
            decoder.window_log_max(ZSTD_WINDOW_LOG)?;
            Box::new(decoder)
        }
        _ => return Ok(None),
    }))
}

#[cfg(test)]
mod tests {
    use flate2::Compression;
    use flate2::read::{DeflateEncoder, GzEncoder, ZlibEncoder};

    use super::*;

    fn all(mut reader: impl Read) -> Vec<u8> {
        let mut bytes = Vec::new();
        reader.read_to_end(&mut bytes).unwrap();
        bytes
    }

    fn whole(bytes: Vec<u8>) -> Payload {
        Payload { bytes: bytes.into(), complete: true }
    }

    #[test]
    fn each_coding_decodes_and_stops_at_the_limit() {
        let (text, level) = (&b"0123456789".repeat(1000)[..], Compression::fast());
        let gzip = all(GzEncoder::new(text, level));
        // An uncompressed brotli block of 10,000 bytes, then the last, empty one.
        let brotli = [&(9999u32 << 4 | 1 << 20).to_le_bytes()[..3], text, &[3]].concat();
        for (coding, bytes) in [
            ("GZIP", gzip.clone()),
            ("deflate", all(ZlibEncoder::new(text, level))),
            ("deflate", all(DeflateEncoder::new(text, level))),
            ("br", brotli),
            ("gzip, identity, zstd", zstd::encode_all(&gzip[..], 1).unwrap()),
        ] {
            for limit in [10_000, 9_999] {
                let decoded = decode(whole(bytes.clone()), coding, limit).unwrap();
                assert_eq!((&decoded.bytes[..], decoded.complete), (&text[..limit], limit == 10_000), "{coding}");
            }
        }
        assert_eq!(decode(whole(text.to_vec()), "gzip", 10).err().unwrap().kind, ErrorKind::Decode);
    }

    #[test]
    #[ignore = "needs ../shared"]
    fn shared_bodies_from_scrapy() {
        for (name, codings) in [
            ("br", "br"),
            ("gzip", "gzip"),
            ("gzip-deflate", "gzip, deflate"),
            ("gzip-deflate-gzip", "gzip, deflate, gzip"),
            ("rawdeflate", "deflate"),
            ("zlibdeflate", "deflate"),
            ("zstd-static-content-size", "zstd"),
            ("zstd-static-no-content-size", "zstd"),
            ("zstd-streaming-no-content-size", "zstd"),
        ] {
            let bytes = std::fs::read(crate::testing::shared(&format!("content-encoding/html-{name}.bin"))).unwrap();
            let decoded = decode(whole(bytes), codings, 1 << 20).unwrap();
            assert!(decoded.complete && decoded.bytes.starts_with(b"<!DOCTYPE"), "{name}");
        }
    }
}
