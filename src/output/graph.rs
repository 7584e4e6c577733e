//! A page's record in the link graph: its distinct links, one a line, as a zstd frame.

use std::io;

/// `None` for a page without links.
pub(crate) fn record<'a>(urls: impl Iterator<Item = &'a str>) -> Option<Vec<u8>> {
    let mut known = foldhash::HashSet::default();
    let text: String = urls.filter(|url| known.insert(*url)).flat_map(|url| [url, "\n"]).collect();
    (!text.is_empty()).then(|| zstd::bulk::compress(text.as_bytes(), 1).expect("compressing in memory cannot fail"))
}

/// The lines of a record.
pub(crate) fn links(record: &[u8]) -> io::Result<String> {
    io::read_to_string(zstd::Decoder::with_buffer(record)?)
}
