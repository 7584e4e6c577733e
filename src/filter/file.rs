//! The head of a filter file, and making, locking and replacing such files.

use std::fs::{self, File, Permissions, TryLockError};
use std::io::{self, ErrorKind, Read, Seek, Write};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{Bloom, Layout, Spec};
use crate::Error;
use crate::error::{IoContext, Result};
use crate::normalize::KeyRules;
use crate::storage::block_file::{Blocks, push_block};
use crate::storage::durable;

const NAME: &str = "crawler filter ";
const TAG: &[u8] = b"crawler filter 1\n";

/// The part of a file's head that never changes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct FilterMetadata {
    pub spec: Spec,
    pub layout: Layout,
    /// `None` for raw keys.
    pub keys: Option<KeyRules>,
}

/// The number of keys in a file. Its block has a constant length and lies in the first sector, so it can be
/// overwritten atomically.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct KeyCount {
    #[serde(with = "postcard::fixint::le")]
    pub held: u64,
    /// The count once the save in progress has ended. It equals `held` when there is no such save.
    #[serde(with = "postcard::fixint::le")]
    pub saving: u64,
}

impl KeyCount {
    /// The count of a file with no save in progress.
    pub fn settled(held: u64) -> Self {
        Self { held, saving: held }
    }

    pub fn write(self, file: &File) -> io::Result<()> {
        let mut block = Vec::new();
        push_block(&mut block, &self);
        file.write_all_at(&block, TAG.len() as u64)
    }
}

/// The bytes that a filter file starts with.
pub(super) fn head(count: KeyCount, metadata: &FilterMetadata) -> Vec<u8> {
    let mut head = TAG.to_vec();
    push_block(&mut head, &count);
    push_block(&mut head, metadata);
    head
}

/// Turns a failed read of `path` into an error that tells a damaged file from other trouble.
pub(super) fn unreadable(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| match error.kind() {
        ErrorKind::InvalidData | ErrorKind::UnexpectedEof => {
            Error::FilterDamaged { path: path.to_owned(), problem: error.to_string() }
        }
        _ => Error::Io { action: "read", path: path.to_owned(), source: error },
    }
}

/// A file's head, as it was read.
pub(super) struct FileHead {
    pub count: KeyCount,
    pub metadata: FilterMetadata,
    /// The blocks after the head.
    pub blocks: Blocks,
}

pub(super) fn read_head(mut file: &File, path: &Path) -> Result<FileHead> {
    let mut start = Vec::new();
    file.take(32).read_to_end(&mut start).or_cannot("read", path)?;
    file.rewind().or_cannot("read", path)?;
    match format_version(&String::from_utf8_lossy(&start)) {
        Some(1) => read_head_blocks(file).map_err(unreadable(path)),
        Some(2..) => Err(Error::NewerFormat(path.to_owned())),
        _ => Err(Error::NotAFilter(path.to_owned())),
    }
}

/// The version in the first line of a filter file.
fn format_version(start: &str) -> Option<u64> {
    let (version, _) = start.strip_prefix(NAME)?.split_once('\n')?;
    version.parse().ok()
}

fn read_head_blocks(file: &File) -> io::Result<FileHead> {
    let mut blocks = Blocks::new(file.try_clone()?, TAG)?;
    let count = blocks.next()?;
    let metadata = blocks.next()?;
    Ok(FileHead { count, metadata, blocks })
}

pub(super) fn open(path: &Path, write: bool) -> Result<File> {
    if fs::metadata(path).is_ok_and(|metadata| !metadata.is_file()) {
        return Err(Error::NotAFilter(path.to_owned()));
    }
    match File::options().read(true).write(write).open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Err(Error::NoFilter(path.to_owned())),
        file => file.or_cannot("open", path),
    }
}

/// Opens and locks the file. If the writer that it waited for has replaced the file, it starts again with the new one.
pub(super) fn open_locked(path: &Path) -> Result<File> {
    let mut has_warned = false;
    loop {
        let file = open(path, true)?;
        let is_busy = matches!(file.try_lock(), Err(TryLockError::WouldBlock));
        if is_busy && !has_warned {
            has_warned = true;
            tracing::warn!("waiting for another process that is adding to {}", path.display());
        }
        file.lock().or_cannot("lock", path)?;
        let locked_inode = file.metadata().or_cannot("read", path)?.ino();
        let current_inode = fs::metadata(path).or_cannot("read", path)?.ino();
        if locked_inode == current_inode {
            return Ok(file);
        }
    }
}

pub(super) fn free_disk(path: &Path) -> Result<u64> {
    let space = rustix::fs::statvfs(durable::folder_of(path)).or_cannot("create", path)?;
    Ok(space.f_bavail.saturating_mul(space.f_frsize))
}

/// Makes a new file atomically, with what `fill` writes, and returns it locked. It fails if `path` exists.
pub(super) fn create(path: &Path, fill: impl FnOnce(&File) -> io::Result<()>) -> Result<File> {
    let folder = durable::folder_of(path);
    let draft = tempfile::Builder::new()
        .suffix(".draft")
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(folder)
        .or_cannot("create", path)?;
    let file = draft.as_file();
    file.lock().or_cannot("write", path)?;
    fill(file).or_cannot("write", path)?;
    file.sync_all().or_cannot("write", path)?;
    let file = match draft.persist_noclobber(path) {
        Err(failed) if failed.error.kind() == ErrorKind::AlreadyExists => {
            return Err(Error::FilterExists(path.to_owned()));
        }
        result => result.or_cannot("create", path)?,
    };
    durable::sync(folder)?;
    Ok(file)
}

/// Replaces the locked file `old` with one made by `fill`, which is returned locked.
pub(super) fn replace(path: &Path, old: &File, fill: impl FnOnce(&File) -> io::Result<()>) -> Result<File> {
    let path = &fs::canonicalize(path).or_cannot("open", path)?;
    let result = write_and_publish(path, old, fill);
    if result.is_err() {
        let _ = fs::remove_file(durable::draft_of(path));
    }
    result
}

fn write_and_publish(path: &Path, old: &File, fill: impl FnOnce(&File) -> io::Result<()>) -> Result<File> {
    let file = File::create(durable::draft_of(path)).or_cannot("write", path)?;
    file.lock().or_cannot("write", path)?;
    let permissions = old.metadata().or_cannot("write", path)?.permissions();
    file.set_permissions(permissions).or_cannot("write", path)?;
    fill(&file).or_cannot("write", path)?;
    durable::publish(path)?;
    Ok(file)
}

/// Writes the whole file of a scalable filter.
pub(super) fn write_whole(mut file: &File, held: u64, metadata: &FilterMetadata, bloom: &Bloom) -> io::Result<()> {
    let mut blocks = head(KeyCount::settled(held), metadata);
    for piece in 0..bloom.pieces() {
        bloom.push_piece(piece, &mut blocks);
        file.write_all(&blocks)?;
        blocks.clear();
    }
    Ok(())
}
