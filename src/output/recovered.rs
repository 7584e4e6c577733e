//! The folder `recovered/`, which takes whatever was fetched and the journal cannot vouch for.
//!
//! A crawl never reads it and never deletes from it.

use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use crate::error::{IoContext, Result};
use crate::storage::durable;

pub(super) const RECOVERED: &str = "recovered";

/// A path in `recovered/` that is not taken. `label` goes before the ending of `name`.
fn free_path(state: &Path, name: &str, label: &str) -> Result<PathBuf> {
    let (stem, ending) = name.split_once('.').unwrap_or((name, ""));
    let mut path = state.join(RECOVERED).join(format!("{stem}{label}.{ending}"));
    fs::create_dir_all(durable::folder_of(&path)).or_cannot("create", &path)?;
    let mut copy = 1;
    while path.exists() {
        copy += 1;
        path = state.join(RECOVERED).join(format!("{stem}{label}.{copy}.{ending}"));
    }
    Ok(path)
}

/// Moves the bytes from `offset` on out of the file `name` in the state folder. Returns how many they were.
pub(super) fn move_aside(state: &Path, name: &str, offset: u64) -> Result<u64> {
    let path = state.join(name);
    let mut file = File::options().read(true).write(true).open(&path).or_cannot("open", &path)?;
    let length = file.metadata().or_cannot("read", &path)?.len();
    let label = if offset == 0 { String::new() } else { format!(".from-{offset}") };
    let target = free_path(state, name, &label)?;
    // `warc/` may be a link to another disk, where renaming fails.
    if offset == 0 && fs::rename(&path, &target).is_ok() {
        return Ok(length);
    }
    let mut copy = File::create(durable::draft_of(&target)).or_cannot("create", &target)?;
    file.seek(SeekFrom::Start(offset)).or_cannot("read", &path)?;
    io::copy(&mut file, &mut copy).or_cannot("write", &target)?;
    durable::publish(&target)?;
    let removed = if offset == 0 { fs::remove_file(&path) } else { file.set_len(offset) };
    removed.or_cannot("write", &path)?;
    Ok(length - offset)
}
