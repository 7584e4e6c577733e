//! WARC 1.1 (ISO 28500) records, each a gzip member of its own, and the files that they go into.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::SystemTime;

use flate2::Compression;
use flate2::write::GzEncoder;
use reqwest::Version;
use reqwest::header::{CONTENT_LENGTH, HeaderMap, HeaderName, TRANSFER_ENCODING};
use serde::{Deserialize, Serialize};
use sha1::{Digest, Sha1};

use crate::disk;
use crate::error::{IoContext, Result};
use crate::fetch::{Body, Response};
use crate::normalize::Parts;
use crate::settings::USER_AGENT;

const FOLDER: &str = "warc";

fn digest(parts: &[&[u8]]) -> String {
    let hash = parts.iter().fold(Sha1::new(), |hash, part| hash.chain_update(part));
    format!("sha1:{}", data_encoding::BASE32.encode(&hash.finalize()))
}

/// Appends a record to `out`, and returns its id. Each of `fields` is a whole header line.
fn record(out: &mut Vec<u8>, kind: &str, date: SystemTime, fields: &[String], block: &[&[u8]]) -> String {
    let id = format!("<{}>", uuid::Uuid::new_v4().urn());
    let head = format!(
        "WARC/1.1\r\nWARC-Type: {kind}\r\nWARC-Record-ID: {id}\r\nWARC-Date: {}\r\n{}\r\nWARC-Block-Digest: {}\r\nContent-Length: {}\r\n\r\n",
        humantime::format_rfc3339_millis(date),
        fields.join("\r\n"),
        digest(block),
        block.iter().map(|part| part.len()).sum::<usize>(),
    );
    let mut gzip = GzEncoder::new(out, Compression::new(3));
    let mut parts = [&[head.as_bytes()], block, &[b"\r\n\r\n"]].concat().into_iter();
    parts
        .try_for_each(|part| gzip.write_all(part))
        .and_then(|()| gzip.try_finish())
        .expect("writing to memory cannot fail");
    id
}

/// An HTTP head. A header that no longer describes the stored body is kept under another name.
fn http_head(first_line: String, headers: &HeaderMap, outdated: impl Fn(&HeaderName) -> bool) -> Vec<u8> {
    let mut head = first_line.into_bytes();
    for (name, value) in headers {
        let prefix = if outdated(name) { "\r\nx-crawler-" } else { "\r\n" };
        head.extend([prefix.as_bytes(), name.as_ref(), b": ", value.as_bytes()].concat());
    }
    head.extend(b"\r\n\r\n");
    head
}

/// The response record of a page, followed by its request record.
pub(crate) fn exchange(date: SystemTime, request_headers: &HeaderMap, response: &Response, body: &Body) -> Vec<u8> {
    let url = Parts::of(response.url().as_str());
    let target = format!("WARC-Target-URI: {}", url.sibling(url.target).replace(' ', "%20"));
    let reason = reqwest::StatusCode::from_u16(response.status()).ok().and_then(|status| status.canonical_reason());
    // Readers of WARC files know only the text form of HTTP.
    let version = if response.version() == Version::HTTP_10 { "1.0" } else { "1.1" };
    let status_line = format!("HTTP/{version} {} {}", response.status(), reason.unwrap_or_default());
    let head = http_head(status_line, response.headers(), |name| {
        name == TRANSFER_ENCODING || (name == CONTENT_LENGTH && !body.complete)
    });
    let mut fields = vec![
        target.clone(),
        "Content-Type: application/http; msgtype=response".into(),
        format!("WARC-Payload-Digest: {}", digest(&[&body.bytes])),
    ];
    fields.extend((!body.complete).then(|| "WARC-Truncated: length".into()));
    let mut out = Vec::new();
    let id = record(&mut out, "response", date, &fields, &[&head, &body.bytes]);

    let head = http_head(format!("GET {} HTTP/1.1\r\nhost: {}", url.target, url.host), request_headers, |_| false);
    let fields =
        [target, "Content-Type: application/http; msgtype=request".into(), format!("WARC-Concurrent-To: {id}")];
    record(&mut out, "request", date, &fields, &[&head]);
    out
}

/// A place in the series of WARC files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Place {
    file: u32,
    pub offset: u64,
}

impl Place {
    /// The file's path from the state folder.
    pub fn file_name(self) -> String {
        format!("{FOLDER}/{:05}.warc.gz", self.file)
    }
}

/// Where one page's records lie.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Extent {
    pub start: Place,
    length: u64,
    crc: u32,
}

impl Extent {
    pub fn end(self) -> Place {
        Place { offset: self.start.offset + self.length, ..self.start }
    }

    /// Whether the records reached the disk whole.
    pub fn is_stored(self, state: &Path) -> bool {
        let mut bytes = vec![0; self.length as usize];
        let file = File::open(state.join(self.start.file_name()));
        file.is_ok_and(|file| file.read_exact_at(&mut bytes, self.start.offset).is_ok())
            && crc32fast::hash(&bytes) == self.crc
    }
}

pub(crate) struct WarcFiles {
    state: PathBuf,
    roll_at: u64,
    end: Place,
    file: Option<File>,
    /// The first file that may have bytes which are not on the disk.
    unsynced: Arc<AtomicU32>,
}

impl WarcFiles {
    /// Cuts the files back to `end`, where the last journaled page's records end.
    pub fn open(state: &Path, mut end: Place, roll_at: u64) -> Result<Self> {
        let mut later = Place { file: end.file + u32::from(end.offset > 0), offset: 0 };
        while fs::remove_file(state.join(later.file_name())).is_ok() {
            later.file += 1;
        }
        let path = state.join(end.file_name());
        // A kill may have left the last second in any file.
        let unsynced = Arc::new(AtomicU32::new(0));
        match File::options().write(true).open(&path) {
            Ok(file) if file.metadata().is_ok_and(|about| about.len() >= end.offset) => {
                file.set_len(end.offset).or_cannot("write", &path)?;
            }
            // The user has taken the file away.
            _ if end.offset > 0 => end = Place { file: end.file + 1, offset: 0 },
            _ => {}
        }
        Ok(Self { state: state.to_owned(), roll_at, end, file: None, unsynced })
    }

    pub fn append(&mut self, records: &[u8]) -> Result<Extent> {
        if self.end.offset >= self.roll_at {
            (self.end, self.file) = (Place { file: self.end.file + 1, offset: 0 }, None);
        }
        if self.end.offset == 0 {
            let folder = self.state.join(FOLDER);
            fs::create_dir_all(&folder).or_cannot("create", &folder)?;
            let (mut info, about) = (Vec::new(), format!("software: {USER_AGENT}\r\nformat: WARC File Format 1.1\r\n"));
            let fields = [
                format!("WARC-Filename: {}", &self.end.file_name()[FOLDER.len() + 1..]),
                "Content-Type: application/warc-fields".into(),
            ];
            record(&mut info, "warcinfo", SystemTime::now(), &fields, &[about.as_bytes()]);
            self.write(&info)?;
        }
        let extent = Extent { start: self.end, length: records.len() as u64, crc: crc32fast::hash(records) };
        self.write(records).map(|()| extent)
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let path = self.state.join(self.end.file_name());
        let file = match &mut self.file {
            Some(file) => file,
            none => none
                .insert(File::options().write(true).create(true).truncate(false).open(&path).or_cannot("open", &path)?),
        };
        file.write_all_at(bytes, self.end.offset).or_cannot("write", &path)?;
        self.end.offset += bytes.len() as u64;
        Ok(())
    }

    /// A job that puts all records so far on the disk. It must end before the journal is synced.
    pub fn sync(&self) -> impl FnOnce() -> Result<()> + Send + use<> {
        let (state, end, unsynced) = (self.state.clone(), self.end, self.unsynced.clone());
        move || {
            if end == Place::default() {
                return Ok(());
            }
            let files = (unsynced.load(Ordering::Acquire)..=end.file)
                .map(|file| state.join(Place { file, offset: 0 }.file_name()));
            files.chain([state.join(FOLDER), state.clone()]).try_for_each(|path| disk::sync(&path))?;
            unsynced.fetch_max(end.file, Ordering::Release);
            Ok(())
        }
    }
}
