//! The state folder: what is where, its format version and its lock.

use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::path::Path;

use crate::error::{IoContext, Result};
use crate::{Error, disk};

pub(crate) const JOURNAL: &str = "journal/frames";
pub(super) const INDEX: &str = "journal/index";
pub(super) const CHUNKS: &str = "queue/chunks";
pub(super) const CHECKPOINT: &str = "queue/hosts";
pub(super) const SNAPSHOTS: &str = "snapshots";
pub(super) const SNAPSHOT: &str = "snapshots/filter";
pub(super) const PREVIOUS_SNAPSHOT: &str = "snapshots/filter.previous";
const FORMAT: &str = "format";
const LOCK: &str = "lock";

const FORMAT_NAME: &str = "crawler state ";
const VERSION: u32 = 1;

/// Whether `state` holds a crawl. If not, it is missing or as good as empty.
pub(crate) fn holds_crawl(state: &Path) -> Result<bool> {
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
    match String::from_utf8_lossy(&format)
        .strip_prefix(FORMAT_NAME)
        .and_then(|version| version.trim().parse::<u64>().ok())
    {
        Some(version) if version > VERSION.into() => Err(Error::NewerFormat(state.to_owned())),
        Some(_) => Ok(true),
        None => Err(foreign()),
    }
}

/// Makes `state` a crawl's folder if it is not one, and locks it for as long as the result lives.
pub(super) fn claim(state: &Path) -> Result<File> {
    holds_crawl(state)?;
    fs::create_dir_all(state).or_cannot("create", state)?;
    let path = state.join(LOCK);
    let lock = File::options().append(true).create(true).open(&path).or_cannot("create", &path)?;
    match lock.try_lock() {
        Err(TryLockError::WouldBlock) => return Err(Error::Locked(state.to_owned())),
        result => result.or_cannot("lock", &path)?,
    }
    if !holds_crawl(state)? {
        let format = state.join(FORMAT);
        fs::write(disk::draft_of(&format), format!("{FORMAT_NAME}{VERSION}\n")).or_cannot("write", &format)?;
        disk::publish(&format)?;
        disk::sync(disk::folder_of(state))?;
    }
    Ok(lock)
}

/// Makes the folder that `file` lies in.
pub(super) fn make_room(state: &Path, file: &str) -> Result<()> {
    let path = state.join(file);
    fs::create_dir_all(disk::folder_of(&path)).or_cannot("create", disk::folder_of(&path))
}
