//! A page's record in the link graph: its distinct links, one a line, as one or more zstd frames.

use std::io;

use foldhash::HashSet;

use crate::normalize::Fingerprint;

/// A record that is being made.
#[derive(Default)]
pub(crate) struct Record {
    known: HashSet<Fingerprint>,
    frames: Vec<u8>,
}

impl Record {
    pub fn add<'a>(&mut self, urls: impl Iterator<Item = &'a str>) {
        let new = urls.filter(|url| self.known.insert(Fingerprint::of(url.as_bytes())));
        let text: String = new.flat_map(|url| [url, "\n"]).collect();
        if !text.is_empty() {
            self.frames.extend(zstd::bulk::compress(text.as_bytes(), 1).expect("compressing in memory cannot fail"));
        }
    }

    /// `None` for a page without links.
    pub fn finish(self) -> Option<Vec<u8>> {
        Some(self.frames).filter(|frames| !frames.is_empty())
    }
}

/// The lines of a record.
pub(crate) fn links(record: &[u8]) -> io::Result<String> {
    io::read_to_string(zstd::Decoder::with_buffer(record)?)
}
