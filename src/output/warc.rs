//! WARC 1.1 (ISO 28500) records, each a gzip member of its own.

use std::cell::RefCell;
use std::io::{BufRead, BufReader, Read};
use std::time::SystemTime;

use flate2::read::GzDecoder;
use libdeflater::{CompressionLvl, Compressor};
use reqwest::Version;
use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, TRANSFER_ENCODING};
use serde::{Deserialize, Serialize};
use sha1::{Digest, Sha1};

use crate::fetch::{ErrorKind, Failure, Payload, Response};
use crate::normalize::Parts;
use crate::settings::USER_AGENT;

/// A response record, as later records refer to it. The order of the fields is a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Archived {
    pub date: SystemTime,
    /// The SHA-1 of its payload. It is unknown if its file was moved away before it was needed.
    pub digest: Option<[u8; 20]>,
}

/// How it is known that a page is as it was archived.
#[derive(Clone, Copy)]
pub(crate) enum Sameness {
    NotModified,
    SameBytes,
    SameText,
}

/// The payload digest of the record that `member` starts with.
pub(crate) fn payload_digest(member: impl Read) -> Option<[u8; 20]> {
    let lines = BufReader::with_capacity(512, GzDecoder::new(member)).lines().map_while(Result::ok);
    let mut head = lines.take_while(|line| !line.is_empty());
    let digits = head.find_map(|line| line.strip_prefix("WARC-Payload-Digest: sha1:").map(String::from))?;
    data_encoding::BASE32.decode(digits.as_bytes()).ok()?.try_into().ok()
}

/// A body as it was received.
#[cfg(feature = "cli")]
pub(crate) struct ArchivedBody {
    pub payload: Payload,
    /// Its `Content-Encoding`.
    pub codings: String,
}

/// The body in the record that `members` start with. `None` if that is no response.
#[cfg(feature = "cli")]
pub(crate) fn archived_body(members: &[u8]) -> std::io::Result<Option<ArchivedBody>> {
    let mut record = Vec::new();
    GzDecoder::new(members).read_to_end(&mut record)?;
    let record = bytes::Bytes::from(record);
    let mut head_ends = memchr::memmem::find_iter(&record, b"\r\n\r\n");
    let (Some(warc_end), Some(http_end)) = (head_ends.next(), head_ends.next()) else { return Ok(None) };
    let [warc_head, http_head] = [0..warc_end, warc_end..http_end].map(|head| String::from_utf8_lossy(&record[head]));
    if !warc_head.lines().any(|line| line == "WARC-Type: response") {
        return Ok(None);
    }
    let codings: Vec<_> = http_head.lines().filter_map(|line| line.strip_prefix("content-encoding: ")).collect();
    let complete = !warc_head.lines().any(|line| line.starts_with("WARC-Truncated: "));
    let bytes = record.slice(http_end + 4..(record.len() - 4).max(http_end + 4));
    Ok(Some(ArchivedBody { payload: Payload { bytes, complete }, codings: codings.join(",") }))
}

fn digest(parts: &[&[u8]]) -> String {
    let mut hash = Sha1::new();
    for part in parts {
        hash.update(part);
    }
    format!("sha1:{}", data_encoding::BASE32.encode(&hash.finalize()))
}

/// A [`Packer`] keeps its buffers for the next record, unless they are larger than this.
const KEPT_BUFFER_BYTES: usize = 512 << 10;

struct Packer {
    compressor: Compressor,
    /// It copies a record into gzip's frame. A request is too short to gain what its code tables would cost in time.
    storer: Compressor,
    /// libdeflate takes its input in one piece, and needs room for the worst case.
    record: Vec<u8>,
    member: Vec<u8>,
}

thread_local! {
    static PACKER: RefCell<Packer> = RefCell::new(Packer {
        // On pages, libdeflate's first level packs about as well as zlib's third, in far less time.
        compressor: Compressor::new(CompressionLvl::new(1).expect("it is a level")),
        storer: Compressor::new(CompressionLvl::new(0).expect("it is a level")),
        record: Vec::new(),
        member: Vec::new(),
    });
}

/// Appends a record's head and block to `out`, as one gzip member.
fn write_member(out: &mut Vec<u8>, head: &str, block: &[&[u8]], is_request: bool) {
    PACKER.with_borrow_mut(|Packer { compressor, storer, record, member }| {
        let compressor = if is_request { storer } else { compressor };
        let parts = [&[head.as_bytes()], block, &[b"\r\n\r\n"]].concat();
        record.clear();
        record.reserve(parts.iter().map(|part| part.len()).sum());
        parts.iter().for_each(|part| record.extend_from_slice(part));
        let room = compressor.gzip_compress_bound(record.len());
        if member.len() < room {
            *member = vec![0; room.max(KEPT_BUFFER_BYTES)];
        }
        let length = compressor.gzip_compress(record, member).expect("it has room for the worst case");
        out.extend_from_slice(&member[..length]);
        if room > KEPT_BUFFER_BYTES {
            (*record, *member) = Default::default();
        }
    });
}

/// Appends a record to `out`, and returns its id. Each of `fields` is a whole header line.
fn record(out: &mut Vec<u8>, kind: &str, date: SystemTime, fields: &[String], block: &[&[u8]]) -> String {
    let id = format!("<{}>", uuid::Uuid::new_v4().urn());
    // A response has the digest of its payload, which is nearly all of its block.
    let block_digest =
        if kind == "response" { String::new() } else { format!("WARC-Block-Digest: {}\r\n", digest(block)) };
    let head = format!(
        "WARC/1.1\r\nWARC-Type: {kind}\r\nWARC-Record-ID: {id}\r\nWARC-Date: {}\r\n{}\r\n{block_digest}Content-Length: {}\r\n\r\n",
        humantime::format_rfc3339_millis(date),
        fields.join("\r\n"),
        block.iter().map(|part| part.len()).sum::<usize>(),
    );
    write_member(out, &head, block, kind == "request");
    id
}

/// An HTTP head. A header that no longer describes the stored body is kept under another name.
fn http_head<'a>(
    first_line: String,
    headers: impl IntoIterator<Item = (&'a HeaderName, &'a HeaderValue)>,
    outdated: impl Fn(&HeaderName) -> bool,
) -> Vec<u8> {
    let mut head = first_line.into_bytes();
    for (name, value) in headers {
        let prefix = if outdated(name) { "\r\nx-crawler-" } else { "\r\n" };
        head.extend([prefix.as_bytes(), name.as_ref(), b": ", value.as_bytes()].concat());
    }
    head.extend(b"\r\n\r\n");
    head
}

fn status_line(response: &Response) -> String {
    let reason = reqwest::StatusCode::from_u16(response.status()).ok().and_then(|status| status.canonical_reason());
    // Readers of WARC files know only the text form of HTTP.
    let version = if response.version() == Version::HTTP_10 { "1.0" } else { "1.1" };
    format!("HTTP/{version} {} {}", response.status(), reason.unwrap_or_default())
}

/// The value of `WARC-Truncated`. A body that ended early without a failure was cut at the size limit.
fn truncation_reason(failure: Option<&Failure>) -> &'static str {
    match failure {
        None => "length",
        Some(failure) if failure.kind == ErrorKind::Timeout => "time",
        Some(_) => "disconnect",
    }
}

/// The response record of a page, followed by its request record. `failure` is why the body broke off.
pub(crate) fn exchange(
    date: SystemTime,
    request_headers: &HeaderMap,
    response: &Response,
    body: &Payload,
    failure: Option<&Failure>,
) -> Vec<u8> {
    let head = http_head(status_line(response), response.storable_headers(), |name| {
        name == TRANSFER_ENCODING || (name == CONTENT_LENGTH && !body.complete)
    });
    let mut fields = vec![
        format!("WARC-Target-URI: {}", target_uri(response)),
        "Content-Type: application/http; msgtype=response".into(),
        format!("WARC-Payload-Digest: {}", digest(&[&body.bytes])),
    ];
    if let Some(address) = response.server_address {
        fields.push(format!("WARC-IP-Address: {address}"));
    }
    if !body.complete {
        fields.push(format!("WARC-Truncated: {}", truncation_reason(failure)));
    }
    let mut out = Vec::new();
    let id = record(&mut out, "response", date, &fields, &[&head, &body.bytes]);
    request_record(&mut out, date, request_headers, response, &id);
    out
}

/// The revisit record of a page that is as in the record `original`, followed by its request record.
///
/// Its block is empty, so replay tools take the headers from the original too. Those of a 304 would not show the page.
pub(crate) fn revisit(
    date: SystemTime,
    request_headers: &HeaderMap,
    response: &Response,
    original: Archived,
    sameness: Sameness,
) -> Vec<u8> {
    let profile = match sameness {
        Sameness::NotModified => "http://netpreserve.org/warc/1.1/revisit/server-not-modified",
        Sameness::SameBytes if original.digest.is_some() => {
            "http://netpreserve.org/warc/1.1/revisit/identical-payload-digest"
        }
        // The standard has no profile for this, and lets writers name their own.
        Sameness::SameBytes | Sameness::SameText => "urn:x-crawler:revisit:same-content",
    };
    let mut fields = vec![
        format!("WARC-Target-URI: {}", target_uri(response)),
        format!("WARC-Profile: {profile}"),
        format!("WARC-Refers-To-Target-URI: {}", target_uri(response)),
        format!("WARC-Refers-To-Date: {}", humantime::format_rfc3339_millis(original.date)),
    ];
    if let Some(digest) = original.digest {
        fields.push(format!("WARC-Payload-Digest: sha1:{}", data_encoding::BASE32.encode(&digest)));
    }
    let mut out = Vec::new();
    let id = record(&mut out, "revisit", date, &fields, &[]);
    request_record(&mut out, date, request_headers, response, &id);
    out
}

fn target_uri(response: &Response) -> String {
    let url = Parts::of(response.url().as_str());
    url.sibling(url.target).replace(' ', "%20")
}

/// `answer_id` is that of the record for its `response`.
fn request_record(out: &mut Vec<u8>, date: SystemTime, headers: &HeaderMap, response: &Response, answer_id: &str) {
    let url = Parts::of(response.url().as_str());
    let mut start = format!("{} {} HTTP/1.1\r\nhost: {}", response.method(), url.target, url.host);
    // A replay tells the answers to POST apart by what was sent.
    let (body, content_type) = response.request_body();
    if !body.is_empty() {
        start += &format!("\r\ncontent-length: {}", body.len());
    }
    let type_name = CONTENT_TYPE;
    let head = http_head(start, headers.iter().chain(content_type.map(|value| (&type_name, value))), |_| false);
    let fields = [
        format!("WARC-Target-URI: {}", target_uri(response)),
        "Content-Type: application/http; msgtype=request".into(),
        format!("WARC-Concurrent-To: {answer_id}"),
    ];
    record(out, "request", date, &fields, &[&head, body]);
}

/// The record that starts the file `name`.
pub(super) fn info(name: &str) -> Vec<u8> {
    let mut out = Vec::new();
    let about = format!("software: {USER_AGENT}\r\nformat: WARC File Format 1.1\r\n");
    let fields = [format!("WARC-Filename: {name}"), "Content-Type: application/warc-fields".into()];
    record(&mut out, "warcinfo", SystemTime::now(), &fields, &[about.as_bytes()]);
    out
}

#[test]
fn members_of_any_size_read_back_and_pages_are_compressed() {
    for (repeats, is_request) in [(100_000, false), (1000, false), (10, true), (100_000, true)] {
        let (body, mut out, mut read) = ("<p>Some words</p>".repeat(repeats), Vec::new(), String::new());
        write_member(&mut out, "head", &[body.as_bytes()], is_request);
        GzDecoder::new(&out[..]).read_to_string(&mut read).unwrap();
        assert!(read == format!("head{body}\r\n\r\n") && (out.len() < body.len() / 20) != is_request);
    }
}
