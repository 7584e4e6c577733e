//! Text files and standard input, as people save them: gzipped or not, with any BOM and any line ending.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;

use crate::normalize::without_login;

/// The longest line of a list. The rest of a longer line is skipped.
pub(super) const MAX_LINE_BYTES: usize = 64 << 10;
const BUFFER_BYTES: usize = 256 << 10;
const SHOWN_LETTERS: usize = 200;

/// `path` for a message.
pub(super) fn name_of(path: &Path) -> &Path {
    if path == Path::new("-") { Path::new("standard input") } else { path }
}

/// As much of a line as a message quotes.
pub(super) fn shown(line: &str) -> String {
    without_login(line.trim()).chars().take(SHOWN_LETTERS).collect()
}

/// Whether the name, without any `.gz`, has one of `endings`, in any letter case.
pub(super) fn has_ending(path: &Path, endings: &[&str]) -> bool {
    let name = path.to_string_lossy().to_lowercase();
    endings.iter().any(|ending| name.trim_end_matches(".gz").ends_with(ending))
}

/// Opens a file, or standard input for `-`. It is decompressed if it is gzipped, and decoded if it has a BOM.
pub(super) fn open(path: &Path) -> io::Result<BufReader<Box<dyn Read + Send>>> {
    let source: Box<dyn Read + Send> =
        if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut bytes = BufReader::new(source);
    let bytes: Box<dyn Read + Send> = match bytes.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(MultiGzDecoder::new(bytes)),
        // The decoder would wait for three bytes to see a BOM, and the first line may be shorter.
        [..0x80, ..] => return Ok(BufReader::with_capacity(BUFFER_BYTES, Box::new(bytes))),
        _ => Box::new(bytes),
    };
    let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);
    Ok(BufReader::with_capacity(BUFFER_BYTES, Box::new(text)))
}

pub(super) const JSON_FIX: &str = "pipe in one URL a line, as `jq -r '.[].url'` prints them for an array of objects";

/// The ways in which a file that should be a list turns out to be JSON.
#[derive(Debug, PartialEq)]
pub(super) enum Json {
    /// An object on each line.
    Lines,
    /// An array, or an object that spans lines.
    Document,
}

impl Json {
    /// Judges by `start`, the first bytes of a file. An IPv6 address and a log's date also begin with a bracket.
    pub fn of(start: &[u8]) -> Option<Self> {
        let (opening, rest) = start.trim_ascii_start().split_first()?;
        let inside = rest.trim_ascii_start();
        let has_line_break = rest[..rest.len() - inside.len()].contains(&b'\n');
        match (opening, inside.first()?) {
            (b'[', b'"' | b'{' | b'[' | b']') => Some(Self::Document),
            (b'{', b'"') if has_line_break => Some(Self::Document),
            (b'{', b'"') => Some(Self::Lines),
            _ => None,
        }
    }
}

/// Whether `buffered` holds the end of a further line. A line ending at its very start may be the rest of a CRLF.
#[inline]
pub(super) fn has_whole_line(buffered: &[u8]) -> bool {
    memchr::memrchr2(b'\n', b'\r', buffered).is_some_and(|end| end > 0)
}

/// Reads lines that end in LF, CR or CRLF.
pub(super) struct Lines<R> {
    source: R,
    line: Vec<u8>,
    max_bytes: usize,
    /// The number of the last line that was read.
    number: u64,
    /// Whether the last line ended in CR, so that an LF which comes next belongs to it.
    after_return: bool,
    may_wait: bool,
}

impl<R: BufRead> Lines<R> {
    pub fn new(source: R, max_bytes: usize) -> Self {
        Self { source, line: Vec::new(), max_bytes, number: 0, after_return: false, may_wait: true }
    }

    /// Whether [`Self::next`] may have to wait for its source.
    pub fn may_wait(&self) -> bool {
        self.may_wait
    }

    /// The next line and its number. One that is too long is cut a byte after the limit.
    pub fn next(&mut self) -> io::Result<Option<(u64, &[u8])>> {
        self.line.clear();
        loop {
            let bytes = self.source.fill_buf()?;
            let start = if self.after_return && bytes.starts_with(b"\n") { 1 } else { 0 };
            let end = memchr::memchr2(b'\n', b'\r', &bytes[start..]).map(|end| start + end);
            let piece = &bytes[start..end.unwrap_or(bytes.len())];
            let room = self.max_bytes + 1 - self.line.len();
            self.line.extend_from_slice(&piece[..piece.len().min(room)]);
            self.after_return = end.is_some_and(|end| bytes[end] == b'\r');
            let used = end.map_or(bytes.len(), |end| end + 1);
            self.may_wait = !has_whole_line(&bytes[used..]);
            self.source.consume(used);
            let is_at_end = used == 0;
            if is_at_end && self.line.is_empty() {
                return Ok(None);
            }
            if is_at_end || end.is_some() {
                self.number += 1;
                return Ok(Some((self.number, &self.line)));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_ending_ends_a_line_wherever_the_buffer_does() {
        for buffer in 1..8 {
            let mut lines = Lines::new(BufReader::with_capacity(buffer, &b"a\r\nbc\r\rd\n\ne"[..]), 9);
            let all: Vec<_> = std::iter::from_fn(|| {
                lines.next().unwrap().map(|(number, line)| format!("{number}{}", line.escape_ascii()))
            })
            .collect();
            assert_eq!(all, ["1a", "2bc", "3", "4d", "5", "6e"]);
        }
    }
}
