//! Series of numbered files that attachments are appended to. Each page's frame says where its attachments lie.

use std::fs::{self, File};
use std::io::{Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use indicatif::HumanBytes;

use super::recovered::{RECOVERED, move_aside};
use super::warc;
use crate::error::{IoContext, Result};
use crate::frontier::sink::{Attachment, FilePlace};
use crate::storage::block_file::damaged;
use crate::storage::durable;

/// Holds the number of the next WARC file. Users move finished files away, and a name must not come twice.
const NEXT_WARC: &str = "next-warc";

/// Their numbers are a stored format.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Series {
    Warc = 0,
    Links = 1,
}

fn start_of(file: u32) -> FilePlace {
    FilePlace { file, offset: 0 }
}

impl Series {
    /// In the order of their numbers.
    pub const ALL: [Self; 2] = [Self::Warc, Self::Links];

    /// The path of a file from the state folder.
    pub(super) fn file_name(self, file: u32) -> String {
        match self {
            Self::Warc => format!("warc/{file:05}.warc.gz"),
            Self::Links => format!("links/{file:05}.zst"),
        }
    }

    pub fn find_in(self, attachments: &[Attachment]) -> Option<Attachment> {
        attachments.iter().copied().find(|attachment| attachment.series == self as u8)
    }

    /// Its file, ready to be read from the attachment's start on.
    pub fn open_at(self, state: &Path, attachment: Attachment) -> std::io::Result<File> {
        let mut file = File::open(state.join(self.file_name(attachment.start.file)))?;
        file.seek(SeekFrom::Start(attachment.start.offset))?;
        Ok(file)
    }

    /// The numbers of the files that are there.
    pub(super) fn files(self, state: &Path) -> Vec<u32> {
        let first = state.join(self.file_name(0));
        let paths = fs::read_dir(durable::folder_of(&first)).into_iter().flatten().flatten().map(|entry| entry.path());
        let number_of = |path: PathBuf| {
            let number = path.file_prefix()?.to_str()?.parse().ok()?;
            path.ends_with(self.file_name(number)).then_some(number)
        };
        paths.filter_map(number_of).collect()
    }

    /// The lowest number that no file is known to have had.
    fn stored_next(self, state: &Path) -> u32 {
        match self {
            Self::Warc => fs::read_to_string(state.join(NEXT_WARC)).unwrap_or_default().trim().parse().unwrap_or(0),
            Self::Links => 0,
        }
    }

    fn store_next(self, state: &Path, next: u32) -> Result<()> {
        if self == Self::Links {
            return Ok(());
        }
        let path = state.join(NEXT_WARC);
        fs::write(durable::draft_of(&path), format!("{next}\n")).or_cannot("write", &path)?;
        durable::publish(&path)
    }

    /// Whether a power cut has lost the attachment. A file is on the disk before any frame names it, so one that is
    /// missing has been moved away.
    pub(super) fn has_lost(self, state: &Path, attachment: Attachment) -> bool {
        state.join(self.file_name(attachment.start.file)).exists() && self.read(state, attachment).is_err()
    }

    /// Its bytes, if they are on the disk whole.
    pub fn read(self, state: &Path, attachment: Attachment) -> Result<Vec<u8>> {
        let path = state.join(self.file_name(attachment.start.file));
        let mut bytes = vec![0; attachment.length as usize];
        let file = File::open(&path).or_cannot("read", &path)?;
        file.read_exact_at(&mut bytes, attachment.start.offset).or_cannot("read", &path)?;
        if crc32fast::hash(&bytes) != attachment.crc {
            return Err(damaged("a checksum does not match")).or_cannot("read", &path);
        }
        Ok(bytes)
    }
}

pub(super) struct Volumes {
    state: PathBuf,
    series: Series,
    roll_at: u64,
    end: FilePlace,
    file: Option<File>,
    /// The first file that may have bytes which are not on the disk. After a kill, that can be any.
    unsynced: Arc<AtomicU32>,
}

impl Volumes {
    /// Moves aside whatever follows `end`, where the last journaled page's attachment ends.
    pub fn open(state: &Path, series: Series, mut end: FilePlace, roll_at: u64) -> Result<Self> {
        let first_unknown = end.file + u32::from(end.offset > 0);
        let unknown: Vec<u32> = series.files(state).into_iter().filter(|&file| file >= first_unknown).collect();
        let mut next_file = first_unknown.max(series.stored_next(state));
        if let Some(last) = unknown.iter().max() {
            next_file = next_file.max(last.saturating_add(1));
            series.store_next(state, next_file)?;
        }
        let mut moved = 0;
        for file in unknown {
            moved += move_aside(state, &series.file_name(file), 0)?;
        }
        let length = fs::metadata(state.join(series.file_name(end.file))).map_or(0, |about| about.len());
        if length > end.offset {
            moved += move_aside(state, &series.file_name(end.file), end.offset)?;
        }
        if moved > 0 {
            tracing::warn!(
                "{} of {} belong to pages that the journal does not have, and were moved to {}",
                HumanBytes(moved),
                if series == Series::Warc { "WARC records" } else { "links" },
                state.join(RECOVERED).display()
            );
        }
        let can_continue = end.offset > 0 && length >= end.offset && next_file == end.file + 1;
        if !can_continue {
            end = start_of(next_file);
        }
        Ok(Self { state: state.to_owned(), series, roll_at, end, file: None, unsynced: Arc::default() })
    }

    fn path(&self) -> PathBuf {
        self.state.join(self.series.file_name(self.end.file))
    }

    pub fn append(&mut self, bytes: &[u8]) -> Result<Attachment> {
        if self.end.offset >= self.roll_at {
            self.end = start_of(self.end.file + 1);
        }
        if self.end.offset == 0 {
            self.begin_file()?;
        }
        let start = self.end;
        self.write(bytes)?;
        Ok(Attachment { series: self.series as u8, start, length: bytes.len() as u64, crc: crc32fast::hash(bytes) })
    }

    fn begin_file(&mut self) -> Result<()> {
        let path = self.path();
        fs::create_dir_all(durable::folder_of(&path)).or_cannot("create", &path)?;
        self.series.store_next(&self.state, self.end.file + 1)?;
        self.file = Some(File::create_new(&path).or_cannot("create", &path)?);
        durable::sync(durable::folder_of(&path))?;
        durable::sync(&self.state)?;
        if self.series == Series::Warc {
            self.write(&warc::info(&path.file_name().unwrap_or_default().to_string_lossy()))?;
        }
        Ok(())
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let path = self.path();
        let file = match &mut self.file {
            Some(file) => file,
            none => none
                .insert(File::options().write(true).create(true).truncate(false).open(&path).or_cannot("open", &path)?),
        };
        file.write_all_at(bytes, self.end.offset).or_cannot("write", &path)?;
        self.end.offset += bytes.len() as u64;
        Ok(())
    }

    /// A job that puts all attachments so far on the disk. It must end before the journal is synced.
    pub fn sync(&self) -> impl FnOnce() -> Result<()> + Send + use<> {
        let Self { series, end, .. } = *self;
        let state = self.state.clone();
        let unsynced = self.unsynced.clone();
        move || {
            if end == FilePlace::default() {
                return Ok(());
            }
            for file in unsynced.load(Ordering::Acquire)..=end.file {
                durable::sync(&state.join(series.file_name(file)))?;
            }
            unsynced.fetch_max(end.file, Ordering::Release);
            Ok(())
        }
    }
}
