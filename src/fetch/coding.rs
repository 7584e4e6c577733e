//! Undoing `Content-Encoding`, within a limit.

use std::io::{self, Read};

use bytes::Bytes;
use flate2::bufread::{DeflateDecoder, GzDecoder, ZlibDecoder};

use super::{ErrorKind, Failure};

/// An `Accept-Encoding` with every coding that is decoded here.
pub(super) const ALL: &str = "gzip, deflate, br, zstd";
/// An `Accept-Encoding` with the codings that pywb and warcio decode without optional packages.
pub(super) const REPLAYABLE: &str = "gzip, deflate";
const MAX_CODINGS: usize = 4;
/// The most gzip members or zstd frames in a body. Each needs a new decoder, however little it holds.
const MAX_MEMBERS: usize = 2048;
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
        let Some(read) = decode_one(&coding, &body.bytes, limit + 1, &mut bytes) else { continue };
        // A cut stream gives what it has, and browsers also accept one with a bad end.
        if let Err(error) = &read
            && bytes.is_empty()
            && body.complete
        {
            return Err(failure(format!("the body is not valid {coding}: {error}")));
        }
        let complete = body.complete && read.is_ok() && bytes.len() <= limit;
        bytes.truncate(limit);
        body = Payload { bytes: bytes.into(), complete };
    }
    Ok(body)
}

/// Appends what `decoder` gives to `out`, until that has `limit` bytes.
fn decode_into(decoder: impl Read, limit: usize, out: &mut Vec<u8>) -> io::Result<()> {
    decoder.take((limit - out.len()) as u64).read_to_end(out)?;
    Ok(())
}

/// Decodes gzip members or zstd frames for as long as they follow each other. Any other bytes after one are ignored.
fn decode_members(
    mut bytes: &[u8],
    limit: usize,
    out: &mut Vec<u8>,
    starts_with_member: fn(&[u8]) -> bool,
    decode_member: fn(&mut &[u8], usize, &mut Vec<u8>) -> io::Result<()>,
) -> io::Result<()> {
    for _ in 0..MAX_MEMBERS {
        decode_member(&mut bytes, limit, out)?;
        if out.len() == limit || !starts_with_member(bytes) {
            return Ok(());
        }
    }
    Err(io::Error::other("it has too many parts"))
}

fn decode_gzip_member(bytes: &mut &[u8], limit: usize, out: &mut Vec<u8>) -> io::Result<()> {
    decode_into(GzDecoder::new(bytes), limit, out)
}

fn decode_zstd_frame(bytes: &mut &[u8], limit: usize, out: &mut Vec<u8>) -> io::Result<()> {
    let mut decoder = zstd::Decoder::with_buffer(bytes)?.single_frame();
    decoder.window_log_max(ZSTD_WINDOW_LOG)?;
    decode_into(decoder, limit, out)
}

pub(crate) fn is_gzip(bytes: &[u8]) -> bool {
    bytes.starts_with(b"\x1f\x8b")
}

/// Whether `bytes` starts with a zstd frame, of data or skippable.
fn is_zstd(bytes: &[u8]) -> bool {
    matches!(bytes, [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..])
}

/// Whether `bytes` starts with a zlib header (RFC 1950): the deflate method, and a valid check value.
fn is_zlib(bytes: &[u8]) -> bool {
    let &[method, flags, ..] = bytes else { return false };
    method & 15 == 8 && u16::from_be_bytes([method, flags]) % 31 == 0
}

/// Undoes one coding, or gives `None` if there is nothing to undo.
///
/// That is so for an empty body, for `identity`, and for the names of charsets and the like that servers put here.
fn decode_one(coding: &str, bytes: &[u8], limit: usize, out: &mut Vec<u8>) -> Option<io::Result<()>> {
    if bytes.is_empty() {
        return None;
    }
    let result = match coding {
        "gzip" | "x-gzip" => decode_members(bytes, limit, out, is_gzip, decode_gzip_member),
        // `deflate` means the zlib format, but some servers leave its header out.
        "deflate" if is_zlib(bytes) => decode_into(ZlibDecoder::new(bytes), limit, out),
        "deflate" => decode_into(DeflateDecoder::new(bytes), limit, out),
        "br" => decode_into(brotli_decompressor::Decompressor::new(bytes, 8192), limit, out),
        "zstd" => decode_members(bytes, limit, out, is_zstd, decode_zstd_frame),
        _ => return None,
    };
    Some(result)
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
    fn each_coding_decodes_stops_at_the_limit_and_ignores_what_follows() {
        let text = &b"0123456789".repeat(1000)[..];
        let level = Compression::fast();
        let gzip = all(GzEncoder::new(text, level));
        // An uncompressed brotli block of 10,000 bytes, then the last, empty one.
        let brotli = [&(9999u32 << 4 | 1 << 20).to_le_bytes()[..3], text, &[3]].concat();
        for (coding, bytes) in [
            ("GZIP", gzip.clone()),
            ("deflate", all(ZlibEncoder::new(text, level))),
            ("deflate", all(DeflateEncoder::new(text, level))),
            ("br", brotli),
            ("gzip", [&text[..10], &text[10..]].map(|part| all(GzEncoder::new(part, level))).concat()),
            ("zstd", [&text[..10], &text[10..]].map(|part| zstd::encode_all(part, 1).unwrap()).concat()),
            ("gzip, identity, zstd", zstd::encode_all(&gzip[..], 1).unwrap()),
        ] {
            for (limit, stray) in [(10_000, ""), (9_999, ""), (10_000, "\n<!-- cached -->")] {
                let decoded = decode(whole([&bytes, stray.as_bytes()].concat()), coding, limit).unwrap();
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
