//! The state folder: what is where, its format version and its lock.

use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::path::Path;

use crate::error::{IoContext, Result};
use crate::{Error, disk, spool};

pub(crate) const JOURNAL: &str = "journal/frames";
pub(super) const INDEX: &str = "journal/index";
pub(super) const CHUNKS: &str = "queue/chunks";
pub(super) const CHECKPOINT: &str = "queue/hosts";
pub(super) const SNAPSHOTS: &str = "snapshots";
pub(super) const SNAPSHOT: &str = "snapshots/filter";
pub(super) const PREVIOUS_SNAPSHOT: &str = "snapshots/filter.previous";
pub(super) const MEMBERSHIP: &str = "job";
const FORMAT: &str = "format";
const LOCK: &str = "lock";

/// Version 2 has more kinds of frames and counters. Whatever version 1 wrote is valid in it.
const VERSION: u32 = 2;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Crawl,
    /// The pages of one worker of a job in Redis.
    Worker,
}

impl Kind {
    fn format_name(self) -> &'static str {
        match self {
            Self::Crawl => "crawler state ",
            Self::Worker => "crawler worker ",
        }
    }
}

/// Whether `state` is a folder of this `kind`. If not, it is missing or as good as empty.
pub(super) fn holds(state: &Path, kind: Kind) -> Result<bool> {
    let foreign = || Error::ForeignFolder(state.to_owned());
    let names = match fs::read_dir(state) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
        Err(error) if error.kind() == ErrorKind::NotADirectory => return Err(foreign()),
        entries => entries.or_cannot("read", state)?.flatten().map(|entry| entry.file_name()),
    };
    // What a kill leaves before the format is written, and what a file system keeps at its root.
    let is_empty = { names }.all(|name| [LOCK, "format.draft", "lost+found"].iter().any(|harmless| name == *harmless));
    let path = state.join(FORMAT);
    if !fs::metadata(&path).is_ok_and(|about| about.is_file() && about.len() < 64) {
        return if is_empty { Ok(false) } else { Err(foreign()) };
    }
    let format = fs::read(&path).or_cannot("read", &path)?;
    let format = String::from_utf8_lossy(&format);
    let version = |kind: Kind| Some((kind, format.strip_prefix(kind.format_name())?.trim().parse::<u64>().ok()?));
    match version(Kind::Crawl).or(version(Kind::Worker)) {
        Some((_, version)) if version > VERSION.into() => Err(Error::NewerFormat(state.to_owned())),
        Some((found, _)) if found == kind => Ok(true),
        Some((Kind::Crawl, _)) => Err(Error::NotAWorkerFolder(state.to_owned())),
        Some((Kind::Worker, _)) => Err(Error::WorkerFolder(state.to_owned())),
        None => Err(foreign()),
    }
}

/// Makes `state` a folder of this `kind` if it is not one, and locks it for as long as the result lives.
pub(super) fn claim(state: &Path, kind: Kind) -> Result<File> {
    holds(state, kind)?;
    fs::create_dir_all(state).or_cannot("create", state)?;
    let path = state.join(LOCK);
    let lock = File::options().append(true).create(true).open(&path).or_cannot("create", &path)?;
    match lock.try_lock() {
        Err(TryLockError::WouldBlock) => return Err(Error::Locked(state.to_owned())),
        result => result.or_cannot("lock", &path)?,
    }
    if !holds(state, kind)? {
        write_format(state, kind)?;
        disk::sync(disk::folder_of(state))?;
    }
    Ok(lock)
}

/// Writes the file `format`, unless it names the present version.
fn write_format(state: &Path, kind: Kind) -> Result<()> {
    let path = state.join(FORMAT);
    let format = format!("{}{VERSION}\n", kind.format_name());
    if fs::read_to_string(&path).is_ok_and(|stored| stored == format) {
        return Ok(());
    }
    fs::write(disk::draft_of(&path), format).or_cannot("write", &path)?;
    disk::publish(&path)
}

/// Makes a claimed folder ready for a run: it gets the present version, and loses an earlier run's temporary files.
pub(super) fn prepare(state: &Path, kind: Kind) -> Result<()> {
    spool::clear(state);
    write_format(state, kind)
}

/// Makes the folder that `file` lies in.
pub(super) fn make_room(state: &Path, file: &str) -> Result<()> {
    let path = state.join(file);
    fs::create_dir_all(disk::folder_of(&path)).or_cannot("create", disk::folder_of(&path))
}
