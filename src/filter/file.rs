//! The head of a filter file, and making, locking and replacing such files.

use std::fs::{self, File, Permissions, TryLockError};
use std::io::{self, ErrorKind, Read, Seek, Write};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{Bloom, Layout, Spec};
use crate::error::{IoContext, Result};
use crate::normalize::KeyRules;
use crate::sealed::{Blocks, push_block};
use crate::{Error, disk};

const NAME: &str = "crawler filter ";
const TAG: &[u8] = b"crawler filter 1\n";

/// What never changes in a file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct About {
    pub spec: Spec,
    pub layout: Layout,
    /// `None` for raw keys.
    pub keys: Option<KeyRules>,
}

/// What does. It has a constant length and lies in the first sector, so it can be overwritten whole.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Count {
    #[serde(with = "postcard::fixint::le")]
    pub held: u64,
    /// While pages are being written, what `held` will be afterwards. Otherwise it is `held`.
    #[serde(with = "postcard::fixint::le")]
    pub saving: u64,
}

impl Count {
    pub fn settled(held: u64) -> Self {
        Self { held, saving: held }
    }

    pub fn write(self, file: &File) -> io::Result<()> {
        let mut block = Vec::new();
        push_block(&mut block, &self);
        file.write_all_at(&block, TAG.len() as u64)
    }
}

pub(super) fn head(count: Count, about: &About) -> Vec<u8> {
    let mut head = TAG.to_vec();
    push_block(&mut head, &count);
    push_block(&mut head, about);
    head
}

/// Tells damage from other trouble with reading.
pub(super) fn unreadable(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| match error.kind() {
        ErrorKind::InvalidData | ErrorKind::UnexpectedEof => {
            Error::FilterDamaged { path: path.to_owned(), problem: error.to_string() }
        }
        _ => Error::Io { action: "read", path: path.to_owned(), source: error },
    }
}

/// The head, and the blocks after it.
pub(super) fn read_head(mut file: &File, path: &Path) -> Result<(Count, About, Blocks)> {
    let mut start = Vec::new();
    file.take(32).read_to_end(&mut start).and_then(|_| file.rewind()).or_cannot("read", path)?;
    let version = String::from_utf8_lossy(&start)
        .strip_prefix(NAME)
        .and_then(|rest| rest.split_once('\n')?.0.parse::<u64>().ok());
    match version {
        Some(1) => {}
        Some(2..) => return Err(Error::NewerFormat(path.to_owned())),
        _ => return Err(Error::NotAFilter(path.to_owned())),
    }
    let read = || {
        let mut blocks = Blocks::new(file.try_clone()?, TAG)?;
        Ok((blocks.next()?, blocks.next()?, blocks))
    };
    read().map_err(unreadable(path))
}

pub(super) fn open(path: &Path, write: bool) -> Result<File> {
    if fs::metadata(path).is_ok_and(|about| !about.is_file()) {
        return Err(Error::NotAFilter(path.to_owned()));
    }
    match File::options().read(true).write(write).open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Err(Error::NoFilter(path.to_owned())),
        file => file.or_cannot("open", path),
    }
}

/// Waits for any other writer, which may have replaced the file by the time it is done.
pub(super) fn open_locked(path: &Path) -> Result<File> {
    let mut has_warned = false;
    loop {
        let file = open(path, true)?;
        if matches!(file.try_lock(), Err(TryLockError::WouldBlock)) && !std::mem::replace(&mut has_warned, true) {
            tracing::warn!("waiting for another process that is adding to {}", path.display());
        }
        file.lock().or_cannot("lock", path)?;
        if file.metadata().or_cannot("read", path)?.ino() == fs::metadata(path).or_cannot("read", path)?.ino() {
            return Ok(file);
        }
    }
}

pub(super) fn free_disk(path: &Path) -> Result<u64> {
    let space = rustix::fs::statvfs(disk::folder_of(path)).or_cannot("create", path)?;
    Ok(space.f_bavail.saturating_mul(space.f_frsize))
}

/// Makes the file with `fill`, whole or not at all, unless there is one. It is returned locked.
pub(super) fn create(path: &Path, fill: impl FnOnce(&File) -> io::Result<()>) -> Result<File> {
    let folder = disk::folder_of(path);
    let draft = tempfile::Builder::new()
        .suffix(".draft")
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(folder)
        .or_cannot("create", path)?;
    let file = draft.as_file();
    file.lock().and_then(|()| fill(file)).and_then(|()| file.sync_all()).or_cannot("write", path)?;
    match draft.persist_noclobber(path) {
        Err(failed) if failed.error.kind() == ErrorKind::AlreadyExists => Err(Error::FilterExists(path.to_owned())),
        file => file.or_cannot("create", path).and_then(|file| disk::sync(folder).map(|()| file)),
    }
}

/// Replaces the locked file `old` with one made by `fill`, which is returned locked.
pub(super) fn replace(path: &Path, old: &File, fill: impl FnOnce(&File) -> io::Result<()>) -> Result<File> {
    let path = &fs::canonicalize(path).or_cannot("open", path)?;
    let write = || {
        let file = File::create(disk::draft_of(path))?;
        file.lock()?;
        file.set_permissions(old.metadata()?.permissions())?;
        fill(&file).map(|()| file)
    };
    let file = write().or_cannot("write", path).and_then(|file| disk::publish(path).map(|()| file));
    file.inspect_err(|_| _ = fs::remove_file(disk::draft_of(path)))
}

/// The whole file of a scalable filter.
pub(super) fn write_whole(mut file: &File, held: u64, about: &About, bloom: &Bloom) -> io::Result<()> {
    let mut blocks = head(Count::settled(held), about);
    for piece in 0..bloom.pieces() {
        bloom.push_piece(piece, &mut blocks);
        file.write_all(&blocks)?;
        blocks.clear();
    }
    Ok(())
}
