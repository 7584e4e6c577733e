//! Series of numbered files that pages' records are appended to. Each page's frame says where its records lie.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use serde::{Deserialize, Serialize};

use super::warc;
use crate::disk;
use crate::error::{IoContext, Result};
use crate::sealed::damaged;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Series {
    Warc,
    Links,
}

/// A place in a series.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Place {
    file: u32,
    pub offset: u64,
}

/// Where one page's records lie.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Extent {
    pub start: Place,
    length: u64,
    crc: u32,
}

impl Place {
    /// Moves the `ends` of both series past a page's `extents`.
    pub fn advance(ends: &mut [Self; 2], extents: [Option<Extent>; 2]) {
        ends.iter_mut().zip(extents).for_each(|(end, extent)| *end = extent.map_or(*end, Extent::end));
    }
}

impl Extent {
    fn end(self) -> Place {
        Place { offset: self.start.offset + self.length, ..self.start }
    }
}

impl Series {
    /// In the order in which a frame names their extents.
    pub const ALL: [Self; 2] = [Self::Warc, Self::Links];

    /// The path from the state folder of the file that `place` is in.
    pub fn file_name(self, place: Place) -> String {
        match self {
            Self::Warc => format!("warc/{:05}.warc.gz", place.file),
            Self::Links => format!("links/{:05}.zst", place.file),
        }
    }

    /// The records, if they are on the disk whole.
    pub fn read(self, state: &Path, extent: Extent) -> Result<Vec<u8>> {
        let (path, mut bytes) = (state.join(self.file_name(extent.start)), vec![0; extent.length as usize]);
        let read = || -> io::Result<_> {
            File::open(&path)?.read_exact_at(&mut bytes, extent.start.offset)?;
            if crc32fast::hash(&bytes) == extent.crc { Ok(bytes) } else { Err(damaged("a checksum does not match")) }
        };
        read().or_cannot("read", &path)
    }
}

pub(crate) struct Volumes {
    state: PathBuf,
    series: Series,
    roll_at: u64,
    end: Place,
    file: Option<File>,
    /// The first file that may have bytes which are not on the disk. After a kill, that can be any.
    unsynced: Arc<AtomicU32>,
}

impl Volumes {
    /// Cuts the files back to `end`, where the last journaled page's records end.
    pub fn open(state: &Path, series: Series, mut end: Place, roll_at: u64) -> Result<Self> {
        let mut later = Place { file: end.file + u32::from(end.offset > 0), offset: 0 };
        while fs::remove_file(state.join(series.file_name(later))).is_ok() {
            later.file += 1;
        }
        let path = state.join(series.file_name(end));
        match File::options().write(true).open(&path) {
            Ok(file) if file.metadata().is_ok_and(|about| about.len() >= end.offset) => {
                file.set_len(end.offset).or_cannot("write", &path)?
            }
            // The user has taken the file away.
            _ if end.offset > 0 => end = Place { file: end.file + 1, offset: 0 },
            _ => {}
        }
        Ok(Self { state: state.to_owned(), series, roll_at, end, file: None, unsynced: Arc::default() })
    }

    fn path(&self) -> PathBuf {
        self.state.join(self.series.file_name(self.end))
    }

    pub fn append(&mut self, records: &[u8]) -> Result<Extent> {
        if self.end.offset >= self.roll_at {
            (self.end, self.file) = (Place { file: self.end.file + 1, offset: 0 }, None);
        }
        if self.end.offset == 0 {
            let path = self.path();
            fs::create_dir_all(disk::folder_of(&path)).or_cannot("create", &path)?;
            if self.series == Series::Warc {
                self.write(&warc::info(&path.file_name().unwrap_or_default().to_string_lossy()))?;
            }
        }
        let extent = Extent { start: self.end, length: records.len() as u64, crc: crc32fast::hash(records) };
        self.write(records).map(|()| extent)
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

    /// A job that puts all records so far on the disk. It must end before the journal is synced.
    pub fn sync(&self) -> impl FnOnce() -> Result<()> + Send + use<> {
        let (state, series, end, unsynced) = (self.state.clone(), self.series, self.end, self.unsynced.clone());
        move || {
            if end == Place::default() {
                return Ok(());
            }
            let path = |file| state.join(series.file_name(Place { file, offset: 0 }));
            let folders = [disk::folder_of(&path(0)).to_owned(), state.clone()];
            (unsynced.load(Ordering::Acquire)..=end.file)
                .map(path)
                .chain(folders)
                .try_for_each(|path| disk::sync(&path))?;
            unsynced.fetch_max(end.file, Ordering::Release);
            Ok(())
        }
    }
}
