//! The state folder: what is where, its format version and its lock.

use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use crate::Error;
use crate::error::{IoContext, Result};
use crate::storage::durable;
use crate::storage::segments::Segments;
use crate::storage::spool;

pub(crate) const JOURNAL: &str = "journal/frames";
pub(crate) const INDEX: &str = "journal/index";
pub(crate) const QUEUE: &str = "queue";
pub(crate) const CHUNKS: &str = "queue/chunks";
pub(crate) const CHECKPOINT: &str = "queue/hosts";
pub(crate) const SNAPSHOTS: &str = "snapshots";
pub(crate) const SNAPSHOT: &str = "snapshots/filter";
pub(crate) const PREVIOUS_SNAPSHOT: &str = "snapshots/filter.previous";
pub(crate) const TABLE: &str = "catalog";
pub(crate) const TABLE_RUNS: &str = "catalog/runs";
pub(crate) const MEMBERSHIP: &str = "job";
const FORMAT: &str = "format";
const LOCK: &str = "lock";
/// How long a run waits for the lock, which [`is_claimed`] may be holding.
const LOCK_PATIENCE: Duration = Duration::from_millis(200);

/// Each version has added kinds of frames and counters, and reads the frames of earlier ones where they are.
const VERSION: u32 = 3;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum FolderKind {
    Crawl,
    /// The pages of one worker of a job in Redis.
    Worker,
}

impl FolderKind {
    fn format_name(self) -> &'static str {
        match self {
            Self::Crawl => "crawler state ",
            Self::Worker => "crawler worker ",
        }
    }
}

pub(crate) fn journal_segments(state: &Path) -> Segments {
    Segments::new(state.join(JOURNAL))
}

/// The kind and the version that the text of a `format` file names.
fn parse_format(text: &str) -> Option<(FolderKind, u64)> {
    for kind in [FolderKind::Crawl, FolderKind::Worker] {
        if let Some(version) = text.strip_prefix(kind.format_name()) {
            return Some((kind, version.trim().parse().ok()?));
        }
    }
    None
}

/// The error for a folder that has files, but no `format` that can be read.
fn not_a_crawl(state: &Path) -> Error {
    if !journal_segments(state).exists() {
        return Error::ForeignFolder(state.to_owned());
    }
    let kind = if state.join(MEMBERSHIP).exists() { FolderKind::Worker } else { FolderKind::Crawl };
    Error::FormatMissing { path: state.join(FORMAT), line: format!("{}{VERSION}", kind.format_name()) }
}

/// Whether `state` is a folder of this `kind`. If not, it is missing or as good as empty.
pub(crate) fn holds(state: &Path, kind: FolderKind) -> Result<bool> {
    let foreign = || not_a_crawl(state);
    let mut names = match fs::read_dir(state) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
        Err(error) if error.kind() == ErrorKind::NotADirectory => return Err(foreign()),
        entries => entries.or_cannot("read", state)?.flatten().map(|entry| entry.file_name()),
    };
    // What a kill leaves before the format is written, and what a file system keeps at its root.
    let is_empty = names.all(|name| [LOCK, "format.draft", "lost+found"].iter().any(|harmless| name == *harmless));
    let path = state.join(FORMAT);
    if !fs::metadata(&path).is_ok_and(|about| about.is_file() && about.len() < 64) {
        return if is_empty { Ok(false) } else { Err(foreign()) };
    }
    let format = fs::read(&path).or_cannot("read", &path)?;
    match parse_format(&String::from_utf8_lossy(&format)) {
        Some((_, version)) if version > VERSION.into() => Err(Error::NewerFormat(state.to_owned())),
        Some((found, _)) if found == kind => Ok(true),
        Some((FolderKind::Crawl, _)) => Err(Error::NotAWorkerFolder(state.to_owned())),
        Some((FolderKind::Worker, _)) => Err(Error::WorkerFolder(state.to_owned())),
        None => Err(foreign()),
    }
}

/// Makes `state` a folder of this `kind` if it is not one, and locks it for as long as the result lives.
pub(crate) fn claim(state: &Path, kind: FolderKind) -> Result<File> {
    holds(state, kind)?;
    fs::create_dir_all(state).or_cannot("create", state)?;
    let path = state.join(LOCK);
    let lock = File::options().append(true).create(true).open(&path).or_cannot("create", &path)?;
    let deadline = Instant::now() + LOCK_PATIENCE;
    loop {
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) if Instant::now() < deadline => std::thread::sleep(LOCK_PATIENCE / 20),
            Err(TryLockError::WouldBlock) => return Err(Error::Locked(state.to_owned())),
            result => break result.or_cannot("lock", &path)?,
        }
    }
    // While this process waited, a run with `--fresh` may have moved the folder aside and begun another in its place.
    if !is_at(&lock, &path) {
        return Err(Error::Locked(state.to_owned()));
    }
    if !holds(state, kind)? {
        write_format(state, kind)?;
        durable::sync(durable::folder_of(state))?;
    }
    Ok(lock)
}

/// Whether `path` still leads to the open `file`.
fn is_at(file: &File, path: &Path) -> bool {
    match (file.metadata(), fs::metadata(path)) {
        (Ok(open), Ok(named)) => (open.dev(), open.ino()) == (named.dev(), named.ino()),
        _ => false,
    }
}

/// Whether some process has claimed `state`. The only way to tell is to hold the lock for an instant.
pub(crate) fn is_claimed(state: &Path) -> bool {
    File::open(state.join(LOCK)).is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

/// Writes the file `format`, unless it names the present version.
fn write_format(state: &Path, kind: FolderKind) -> Result<()> {
    let path = state.join(FORMAT);
    let format = format!("{}{VERSION}\n", kind.format_name());
    if fs::read_to_string(&path).is_ok_and(|stored| stored == format) {
        return Ok(());
    }
    fs::write(durable::draft_of(&path), format).or_cannot("write", &path)?;
    durable::publish(&path)
}

/// Makes a claimed folder ready for a run: it gets the present version, and loses an earlier run's temporary files.
pub(crate) fn prepare(state: &Path, kind: FolderKind) -> Result<()> {
    spool::clear(state);
    write_format(state, kind)
}

/// Makes the folder that `file` lies in.
pub(crate) fn create_parent(state: &Path, file: &str) -> Result<()> {
    let path = state.join(file);
    fs::create_dir_all(durable::folder_of(&path)).or_cannot("create", durable::folder_of(&path))
}
