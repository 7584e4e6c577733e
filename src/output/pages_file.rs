//! `pages.jsonl`. The journal holds every line, so the file can always be made to agree with it.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use indicatif::HumanBytes;
use serde::{Deserialize, Serialize};

use super::recovered::{RECOVERED, move_aside};
use crate::error::{IoContext, Result};
use crate::frontier::sink::{RecordHistory, Since};
use crate::storage::durable;

pub(crate) const PAGES_FILE: &str = "pages.jsonl";
const BUFFER_BYTES: usize = 64 << 10;
/// A longer file is not checked whole at each resume, which would then take ever longer.
const CHECKED_WHOLE_UP_TO: u64 = 256 << 20;
/// A run writes the file at most this long after the journal. A later change is somebody else's.
const MAX_LAG: Duration = Duration::from_secs(5);

/// Where the file ends at some point of the journal, and what it holds up to there.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct PagesEnd {
    length: u64,
    crc: u32,
    last_line_length: u32,
    last_line_crc: u32,
}

pub(super) struct PagesFile {
    path: PathBuf,
    file: File,
    /// With the lines that are not written yet.
    end: PagesEnd,
    unwritten: Vec<u8>,
}

fn open_file(path: &Path) -> Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).open(path).or_cannot("open", path)
}

/// The CRC-32 of `length` bytes from `start` on, or of as many as the file has.
fn crc_of(mut file: &File, start: u64, length: u64) -> io::Result<u32> {
    file.seek(SeekFrom::Start(start))?;
    let mut reader = BufReader::with_capacity(BUFFER_BYTES, file.take(length));
    let mut hasher = crc32fast::Hasher::new();
    while let bytes @ [_, ..] = reader.fill_buf()? {
        hasher.update(bytes);
        let count = bytes.len();
        reader.consume(count);
    }
    Ok(hasher.finalize())
}

/// The last whole line of what the file has from `first` on.
fn last_line(file: &File, first: u64) -> io::Result<Option<Vec<u8>>> {
    let length = file.metadata()?.len();
    let mut window = 4096;
    loop {
        let start = length.saturating_sub(window).max(first);
        let mut bytes = vec![0; length.saturating_sub(start) as usize];
        file.read_exact_at(&mut bytes, start)?;
        let mut ends = memchr::memrchr_iter(b'\n', &bytes);
        match (ends.next(), ends.next()) {
            (Some(end), Some(before)) => return Ok(Some(bytes[before + 1..=end].to_vec())),
            (end, _) if start == first => return Ok(end.map(|end| bytes[..=end].to_vec())),
            _ => window *= 4,
        }
    }
}

impl PagesEnd {
    fn advance(&mut self, line: &[u8]) {
        let mut hasher = crc32fast::Hasher::new_with_initial(self.crc);
        hasher.update(line);
        self.crc = hasher.finalize();
        self.length += line.len() as u64;
        self.last_line_length = line.len() as u32;
        self.last_line_crc = crc32fast::hash(line);
    }

    /// Whether `file` starts with the lines up to here.
    fn is_in(&self, file: &File, history: &dyn RecordHistory) -> io::Result<bool> {
        let about = file.metadata()?;
        let modified = about.modified()?;
        let was_edited = history.modified().is_none_or(|journal| modified > journal + MAX_LAG);
        if about.len() < self.length {
            Ok(false)
        } else if self.length <= CHECKED_WHOLE_UP_TO || was_edited {
            Ok(crc_of(file, 0, self.length)? == self.crc)
        } else {
            let line_length = u64::from(self.last_line_length);
            Ok(crc_of(file, self.length - line_length, line_length)? == self.last_line_crc)
        }
    }
}

impl PagesFile {
    /// Opens the file, and makes it agree with `history`. The lines that agree already are left alone.
    pub fn resume(state: &Path, history: &dyn RecordHistory) -> Result<Self> {
        let path = state.join(PAGES_FILE);
        let mut pages = Self { file: open_file(&path)?, path, end: PagesEnd::default(), unwritten: Vec::new() };
        let mut since = Since::Beginning;
        if let Some(end) = history.bookmark().and_then(|bytes| postcard::from_bytes::<PagesEnd>(bytes).ok())
            && end.is_in(&pages.file, history).or_cannot("read", &pages.path)?
        {
            pages.end = end;
            since = Since::Bookmark;
        }

        let mut old_file = File::open(&pages.path).or_cannot("open", &pages.path)?;
        old_file.seek(SeekFrom::Start(pages.end.length)).or_cannot("read", &pages.path)?;
        // `None` once they have differed.
        let mut old_lines = Some(BufReader::new(old_file));
        history.visit(since, &mut |line| {
            if let Some(reader) = &mut old_lines {
                let mut old = Vec::with_capacity(line.len());
                reader.take(line.len() as u64).read_to_end(&mut old).or_cannot("read", &pages.path)?;
                if old == line {
                    pages.end.advance(line);
                    return Ok(());
                }
                old_lines = None;
                let was_ahead = pages.cut(history, since)?;
                if !line.starts_with(&old) && !was_ahead && !history.has_undone_records() {
                    let (path, from) = (pages.path.display(), pages.end.length);
                    tracing::warn!("{path} differs from the journal after byte {from}; writing it again from there");
                }
            }
            pages.push(line);
            pages.write_some()
        })?;
        if old_lines.is_some() {
            pages.cut(history, since)?;
        }
        pages.write()?;
        Ok(pages)
    }

    /// Cuts off what follows the lines that have agreed. If it ends with a line that the journal lacks, it is moved
    /// aside, and the result is true.
    fn cut(&mut self, history: &dyn RecordHistory, since: Since) -> Result<bool> {
        let is_ahead = match last_line(&self.file, self.end.length).or_cannot("read", &self.path)? {
            Some(line) => !history.contains(since, &line)?,
            None => false,
        };
        if is_ahead {
            let state = durable::folder_of(&self.path);
            let moved = HumanBytes(move_aside(state, PAGES_FILE, self.end.length)?);
            let folder = state.join(RECOVERED);
            tracing::warn!(
                "the last {moved} of {PAGES_FILE} are not in the journal, and were moved to {}",
                folder.display()
            );
            self.file = open_file(&self.path)?;
        }
        if self.file.metadata().or_cannot("read", &self.path)?.len() != self.end.length {
            self.file.set_len(self.end.length).or_cannot("write", &self.path)?;
        }
        Ok(is_ahead)
    }

    pub fn push(&mut self, line: &[u8]) {
        self.unwritten.extend_from_slice(line);
        self.end.advance(line);
    }

    /// Writes the lines that wait, if there are enough to be worth it. The journal must have them.
    pub fn write_some(&mut self) -> Result<()> {
        if self.unwritten.len() >= BUFFER_BYTES { self.write() } else { Ok(()) }
    }

    /// Writes the lines that wait. The journal must have them.
    pub fn write(&mut self) -> Result<()> {
        let offset = self.end.length - self.unwritten.len() as u64;
        self.file.write_all_at(&self.unwritten, offset).or_cannot("write", &self.path)?;
        self.unwritten.clear();
        Ok(())
    }

    pub fn bookmark(&self) -> Vec<u8> {
        postcard::to_stdvec(&self.end).expect("writing to memory cannot fail")
    }
}
