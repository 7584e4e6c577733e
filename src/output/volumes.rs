//! Series of numbered files that pages' records are appended to. Each page's frame says where its records lie.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use indicatif::HumanBytes;
use serde::{Deserialize, Serialize};

use super::recovered::{RECOVERED, move_aside};
use super::warc;
use crate::disk;
use crate::error::{IoContext, Result};
use crate::sealed::damaged;

/// Holds the number of the next WARC file. Users move finished files away, and a name must not come twice.
const NEXT_WARC: &str = "next-warc";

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
    fn start_of(file: u32) -> Self {
        Self { file, offset: 0 }
    }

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

    /// The numbers of the files that are there.
    pub fn files(self, state: &Path) -> Vec<u32> {
        let first = state.join(self.file_name(Place::default()));
        let paths = fs::read_dir(disk::folder_of(&first)).into_iter().flatten().flatten().map(|entry| entry.path());
        let number_of = |path: PathBuf| {
            let number = path.file_prefix()?.to_str()?.parse().ok()?;
            path.ends_with(self.file_name(Place::start_of(number))).then_some(number)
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
        fs::write(disk::draft_of(&path), format!("{next}\n")).or_cannot("write", &path)?;
        disk::publish(&path)
    }

    /// Whether a power cut has lost the records. A file is on the disk before any frame names it, so one that is
    /// missing has been moved away.
    pub fn has_lost(self, state: &Path, extent: Extent) -> bool {
        state.join(self.file_name(extent.start)).exists() && self.read(state, extent).is_err()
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
    /// Moves aside whatever follows `end`, where the last journaled page's records end.
    pub fn open(state: &Path, series: Series, mut end: Place, roll_at: u64) -> Result<Self> {
        let first_unknown = end.file + u32::from(end.offset > 0);
        let unknown: Vec<u32> = series.files(state).into_iter().filter(|&file| file >= first_unknown).collect();
        let mut next_file = first_unknown.max(series.stored_next(state));
        if let Some(last) = unknown.iter().max() {
            next_file = next_file.max(last.saturating_add(1));
            series.store_next(state, next_file)?;
        }
        let mut moved = 0;
        for file in unknown {
            moved += move_aside(state, &series.file_name(Place::start_of(file)), 0)?;
        }
        let length = fs::metadata(state.join(series.file_name(end))).map_or(0, |about| about.len());
        if length > end.offset {
            moved += move_aside(state, &series.file_name(end), end.offset)?;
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
            end = Place::start_of(next_file);
        }
        Ok(Self { state: state.to_owned(), series, roll_at, end, file: None, unsynced: Arc::default() })
    }

    fn path(&self) -> PathBuf {
        self.state.join(self.series.file_name(self.end))
    }

    pub fn append(&mut self, records: &[u8]) -> Result<Extent> {
        if self.end.offset >= self.roll_at {
            self.end = Place::start_of(self.end.file + 1);
        }
        if self.end.offset == 0 {
            self.begin_file()?;
        }
        let extent = Extent { start: self.end, length: records.len() as u64, crc: crc32fast::hash(records) };
        self.write(records).map(|()| extent)
    }

    fn begin_file(&mut self) -> Result<()> {
        let path = self.path();
        fs::create_dir_all(disk::folder_of(&path)).or_cannot("create", &path)?;
        self.series.store_next(&self.state, self.end.file + 1)?;
        self.file = Some(File::create_new(&path).or_cannot("create", &path)?);
        disk::sync(disk::folder_of(&path))?;
        disk::sync(&self.state)?;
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

    /// A job that puts all records so far on the disk. It must end before the journal is synced.
    pub fn sync(&self) -> impl FnOnce() -> Result<()> + Send + use<> {
        let (state, series, end, unsynced) = (self.state.clone(), self.series, self.end, self.unsynced.clone());
        move || {
            if end == Place::default() {
                return Ok(());
            }
            for file in unsynced.load(Ordering::Acquire)..=end.file {
                disk::sync(&state.join(series.file_name(Place::start_of(file))))?;
            }
            unsynced.fetch_max(end.file, Ordering::Release);
            Ok(())
        }
    }
}
