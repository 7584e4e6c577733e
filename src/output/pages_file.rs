//! `pages.jsonl`. The journal holds every line, so the file can always be made to agree with it.

use std::fs::File;
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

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
}

impl PagesFile {
    /// Opens the file at its start, for recovery.
    pub fn open(state: &Path) -> Result<Self> {
        let path = state.join(PAGES_FILE);
        let file =
            File::options().read(true).write(true).create(true).truncate(false).open(&path).or_cannot("open", &path)?;
        let old_lines = Some(BufReader::new(file.try_clone().or_cannot("open", &path)?));
        Ok(Self { path, file, end: PagesEnd::default(), unwritten: Vec::new(), old_lines })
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
        let is_there = self.old_lines.as_mut().is_some_and(|old_lines| {
            let mut old = vec![0; line.len()];
            old_lines.read_exact(&mut old).is_ok() && old == line
        });
        if !is_there {
            self.cut()?;
            self.unwritten.extend_from_slice(line);
        }
        let length = self.end.length + line.len() as u64;
        self.end = PagesEnd { length, last_line_length: line.len() as u32, last_line_crc: crc32fast::hash(line) };
        Ok(())
    }

    /// Ends recovery: what the file has beyond the lines pushed so far is cut off.
    pub fn cut(&mut self) -> Result<()> {
        match self.old_lines.take() {
            Some(_) => self.file.set_len(self.end.length).or_cannot("write", &self.path),
            None => Ok(()),
        }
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
