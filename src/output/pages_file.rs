//! `pages.jsonl`. The journal holds every line, so the file can always be made to agree with it.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use indicatif::HumanBytes;
use serde::{Deserialize, Serialize};

use super::recovered::{RECOVERED, move_aside};
use crate::disk;
use crate::error::{IoContext, Result};

pub(crate) const PAGES_FILE: &str = "pages.jsonl";
const BUFFER_BYTES: usize = 64 << 10;

/// Where the file ends at some point of the journal, and what its last line is there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct PagesEnd {
    length: u64,
    last_line_length: u32,
    last_line_crc: u32,
}

pub(crate) struct PagesFile {
    path: PathBuf,
    file: File,
    end: PagesEnd,
    unwritten: Vec<u8>,
    /// During recovery, the lines on disk that have agreed with the journal so far are left alone.
    old_lines: Option<BufReader<File>>,
    expected: Expected,
}

/// How the file is known to differ from the journal, before recovery compares them.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Expected {
    /// It may only lack lines at its end.
    Behind,
    /// It may also have lines that no longer count.
    Outdated,
    /// It ends with a line that the journal lacks.
    Ahead,
}

fn open_file(path: &Path) -> Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).open(path).or_cannot("open", path)
}

fn read_last_line(file: &File) -> io::Result<Option<Vec<u8>>> {
    let length = file.metadata()?.len();
    let mut window = 4096;
    loop {
        let start = length.saturating_sub(window);
        let mut bytes = vec![0; (length - start) as usize];
        file.read_exact_at(&mut bytes, start)?;
        let mut ends = memchr::memrchr_iter(b'\n', &bytes);
        match (ends.next(), ends.next()) {
            (Some(end), Some(before)) => return Ok(Some(bytes[before + 1..=end].to_vec())),
            (end, _) if start == 0 => return Ok(end.map(|end| bytes[..=end].to_vec())),
            _ => window *= 4,
        }
    }
}

impl PagesFile {
    /// The file's last whole line, if it has one.
    pub fn last_line(state: &Path) -> Result<Option<Vec<u8>>> {
        let path = state.join(PAGES_FILE);
        match File::open(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            file => read_last_line(&file.or_cannot("open", &path)?).or_cannot("read", &path),
        }
    }

    /// Opens the file at its start, for recovery.
    pub fn open(state: &Path) -> Result<Self> {
        let path = state.join(PAGES_FILE);
        let file = open_file(&path)?;
        let old_lines = Some(BufReader::new(file.try_clone().or_cannot("open", &path)?));
        Ok(Self { path, file, end: PagesEnd::default(), unwritten: Vec::new(), old_lines, expected: Expected::Behind })
    }

    pub fn expect(&mut self, expected: Expected) {
        self.expected = expected;
    }

    /// Skips to `end`, if the file has the expected line there.
    pub fn skip_to(&mut self, end: PagesEnd) -> bool {
        let mut line = vec![0; end.last_line_length as usize];
        let agrees = self.file.read_exact_at(&mut line, end.length - u64::from(end.last_line_length)).is_ok()
            && crc32fast::hash(&line) == end.last_line_crc
            && self.old_lines.as_mut().is_some_and(|old| old.seek(SeekFrom::Start(end.length)).is_ok());
        if agrees {
            self.end = end;
        }
        agrees
    }

    pub fn push(&mut self, line: &[u8]) -> Result<()> {
        if let Some(old_lines) = &mut self.old_lines {
            let mut old = Vec::with_capacity(line.len());
            old_lines.take(line.len() as u64).read_to_end(&mut old).or_cannot("read", &self.path)?;
            if !line.starts_with(&old) && self.expected == Expected::Behind {
                let (path, from) = (self.path.display(), self.end.length);
                tracing::warn!("{path} differs from the journal after byte {from}; writing it again from there");
            }
            if old != line {
                self.cut()?;
            }
        }
        if self.old_lines.is_none() {
            self.unwritten.extend_from_slice(line);
        }
        let length = self.end.length + line.len() as u64;
        self.end = PagesEnd { length, last_line_length: line.len() as u32, last_line_crc: crc32fast::hash(line) };
        Ok(())
    }

    /// Ends recovery: what the file has beyond the lines pushed so far is cut off.
    pub fn cut(&mut self) -> Result<()> {
        if self.old_lines.take().is_none() {
            return Ok(());
        }
        let length = self.file.metadata().or_cannot("read", &self.path)?.len();
        if self.expected == Expected::Ahead && length > self.end.length {
            let state = disk::folder_of(&self.path);
            let moved = HumanBytes(move_aside(state, PAGES_FILE, self.end.length)?);
            let folder = state.join(RECOVERED);
            tracing::warn!(
                "the last {moved} of {PAGES_FILE} are not in the journal, and were moved to {}",
                folder.display()
            );
            self.file = open_file(&self.path)?;
        }
        self.file.set_len(self.end.length).or_cannot("write", &self.path)
    }

    /// Writes the lines that wait, if there are enough to be worth it. The journal must have them.
    pub fn write_some(&mut self) -> Result<()> {
        if self.unwritten.len() >= BUFFER_BYTES { self.write() } else { Ok(()) }
    }

    /// Writes the lines that wait. The journal must have them.
    pub fn write(&mut self) -> Result<()> {
        self.file
            .write_all_at(&self.unwritten, self.end.length - self.unwritten.len() as u64)
            .or_cannot("write", &self.path)?;
        self.unwritten.clear();
        Ok(())
    }

    pub fn end(&self) -> PagesEnd {
        self.end
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}
