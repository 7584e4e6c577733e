//! Making writes durable. Every sync goes through here, so that tests can tell written bytes from synced ones.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use crate::error::{IoContext, Result};

/// Waits until the file or folder at `path` is on the disk. One that the user has taken away needs no waiting for.
pub(crate) fn sync(path: &Path) -> Result<()> {
    let file = match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        file => file.or_cannot("open", path)?,
    };
    #[cfg(test)]
    let length = file.metadata().unwrap().len();
    file.sync_all().or_cannot("write", path)?;
    #[cfg(test)]
    synced::lengths().insert(path.to_owned(), length);
    Ok(())
}

/// Where the next version of `path` is written.
pub(crate) fn draft_of(path: &Path) -> PathBuf {
    path.with_added_extension("draft")
}

/// Replaces `path` with its draft, whole or not at all.
pub(crate) fn publish(path: &Path) -> Result<()> {
    let draft = draft_of(path);
    sync(&draft)?;
    fs::rename(&draft, path).or_cannot("write", path)?;
    #[cfg(test)]
    synced::renamed(&draft, path);
    sync(folder_of(path))
}

pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// The length that each file had when it was last synced.
#[cfg(test)]
pub(crate) mod synced {
    use std::collections::BTreeMap;
    use std::path::{Path, PathBuf};
    use std::sync::{Mutex, MutexGuard};

    pub fn lengths() -> MutexGuard<'static, BTreeMap<PathBuf, u64>> {
        static LENGTHS: Mutex<BTreeMap<PathBuf, u64>> = Mutex::new(BTreeMap::new());
        LENGTHS.lock().unwrap()
    }

    pub fn renamed(from: &Path, to: &Path) {
        let mut lengths = lengths();
        let length = lengths.remove(from).unwrap_or(0);
        lengths.insert(to.to_owned(), length);
    }
}
