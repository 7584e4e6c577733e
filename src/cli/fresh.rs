//! `crawler run --fresh`: moving the old crawl aside, so that a new one can begin in its place.
//!
//! The whole folder is renamed under its lock, so a kill leaves the old crawl complete, under one name or the other.
//! Only opening a crawl shows whether all of its settings can be used. So the move is undone unless the new crawl opens.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::Failure;
use super::terminal::inform;
use crate::error::IoContext;
use crate::frontier::Location;
use crate::frontier::journal::folder::{self, FolderKind};
use crate::storage::durable;
use crate::{Error, Seed, Settings};

const OTHER_FOLDER: &str = "choose a new folder with --state";

/// A crawl that has been moved aside. Dropping it moves it back, unless [`Self::leave_aside`] was called.
pub(super) struct OldCrawl {
    /// Where it was, without symbolic links.
    home: PathBuf,
    aside: PathBuf,
    stays_aside: bool,
    _lock: File,
}

impl OldCrawl {
    /// Leaves an empty folder in the place of [`Settings::state`]. `None` if that holds no crawl.
    pub fn move_aside(settings: &Settings, seeds: &[Seed]) -> Result<Option<Self>, Failure> {
        let state = &settings.state;
        if settings.job.is_some() {
            return Err(Failure::Usage(
                "--fresh cannot move a job in Redis aside; to start again, choose a new --job and --state".into(),
            ));
        }
        if seeds.is_empty() {
            return Err(Error::NoSeeds.into());
        }
        settings.check_ranges()?;
        if !folder::holds(state, FolderKind::Crawl)? {
            return Ok(None);
        }
        let lock = folder::claim(state, FolderKind::Crawl)?;
        // A crawl that is too damaged to be read is moved like any other.
        if Location::Folder(state.clone()).view().is_ok_and(|view| view.counters().is_of_catalog()) {
            return Err(Error::IsACatalog.into());
        }
        // A symbolic link stays, and will lead to the new crawl.
        let home = state.canonicalize().or_cannot("find", state)?;
        check_nothing_needed_is_in(&home, settings)?;

        let permissions = fs::metadata(&home).or_cannot("read", &home)?.permissions();
        let aside = free_name_beside(&home);
        fs::rename(&home, &aside).map_err(|error| {
            let cause = match error.kind() {
                ErrorKind::ResourceBusy | ErrorKind::CrossesDevices => "it is a mount point".to_owned(),
                _ => error.to_string(),
            };
            Failure::Input(format!("--fresh cannot move {} aside: {cause}; {OTHER_FOLDER}", home.display()))
        })?;
        let old_crawl = Self { home: home.clone(), aside, stays_aside: false, _lock: lock };
        fs::create_dir(&home).or_cannot("create", &home)?;
        fs::set_permissions(&home, permissions).or_cannot("create", &home)?;
        durable::sync(durable::folder_of(&home))?;
        Ok(Some(old_crawl))
    }

    /// Call it once the new crawl is open.
    pub fn leave_aside(mut self) {
        self.stays_aside = true;
        inform(format_args!("The old crawl was moved to {}", self.aside.display()));
    }
}

impl Drop for OldCrawl {
    fn drop(&mut self) {
        // Renaming replaces only a folder that is empty, so a new crawl that has begun to write is safe.
        if !self.stays_aside && fs::rename(&self.aside, &self.home).is_err() {
            tracing::warn!("the old crawl was moved to {}", self.aside.display());
        }
    }
}

/// The new run could not find what has been moved with the old crawl.
fn check_nothing_needed_is_in(home: &Path, settings: &Settings) -> Result<(), Failure> {
    let is_inside = |path: &Path| path.canonicalize().is_ok_and(|path| path.starts_with(home));
    let home = home.display();
    if is_inside(Path::new(".")) {
        return Err(Failure::Usage(format!(
            "--fresh would move {home} aside, and you are working in it; run the command from outside that folder, or \
             {OTHER_FOLDER}"
        )));
    }
    let mut files = settings.ca_certs.iter().chain(&settings.cookies).chain(&settings.blocklist);
    match files.find(|file| is_inside(file)) {
        Some(file) => Err(Failure::Usage(format!(
            "--fresh would move {} aside with the old crawl, and this run needs it; keep it outside {home}",
            file.display()
        ))),
        None => Ok(()),
    }
}

/// For `crawl`, the first of `crawl.old-1`, `crawl.old-2` and so on that does not exist.
fn free_name_beside(folder: &Path) -> PathBuf {
    let mut number = 1u64;
    loop {
        let name = folder.with_added_extension(format!("old-{number}"));
        if name.symlink_metadata().is_err() {
            return name;
        }
        number += 1;
    }
}
