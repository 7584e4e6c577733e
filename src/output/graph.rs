//! A page's record in the link graph: its distinct links, one a line, as one or more zstd frames.

use std::io;

use foldhash::HashSet;

use crate::normalize::Fingerprint;

/// The most URL text that one page may resolve to. Short links under a long base grow a thousandfold.
pub(crate) const MAX_LINK_TEXT_BYTES: usize = 64 << 20;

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

    /// Empty for a page without links.
    pub fn finish(self) -> Vec<u8> {
        self.frames
    }
}

/// The lines of a record.
pub(crate) fn links(record: &[u8]) -> io::Result<String> {
    if record.is_empty() {
        return Ok(String::new());
    }
    io::read_to_string(zstd::Decoder::with_buffer(record)?)
}
