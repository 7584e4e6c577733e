//! A filter for the commands, wherever it is: in memory, in a file or in Redis.

use std::path::{Path, PathBuf};

use clap::Args;

use super::Failure;
use super::key_reader::Batch;
use crate::error::Result;
use crate::filter::remote::RemoteFilter;
use crate::filter::{FilterStatus, OpenMode, Part};
use crate::remote::Server;
use crate::stats::ratio;
use crate::{Error, Filter, FilterInfo, FilterKind, KeyRules};

// The ids differ from those of a crawl's flags, so that the settings file does not move every filter to Redis.
#[derive(Args)]
pub(super) struct RemoteArgs {
    /// The filter is in this Redis server or cluster, as redis://HOST or rediss://HOST
    #[arg(long = "redis", value_name = "URL", help_heading = "Redis")]
    server: Option<String>,
    /// Use the RedisBloom module's commands, and share the filter with programs that do
    #[arg(long, requires = "server", help_heading = "Redis")]
    redisbloom: bool,
    /// For rediss://, trust the certificate authorities in this PEM file
    #[arg(long = "redis-ca-cert", value_name = "FILE", requires = "server", help_heading = "Redis")]
    authorities: Option<PathBuf>,
}

enum FilterLocation {
    Local(Box<Filter>),
    Redis(Box<RemoteFilter>),
}

pub(super) struct AnyFilter {
    location: FilterLocation,
    pub status_at_open: FilterStatus,
}

fn open_file(path: &Path, mode: OpenMode, to_write: bool) -> Result<Filter> {
    match mode {
        OpenMode::Existing if to_write => Filter::edit(path),
        OpenMode::Existing => Filter::open(path),
        OpenMode::New(settings) => Filter::create(path, settings),
        OpenMode::ExistingOrNew(settings) => match Filter::create(path, settings) {
            Err(Error::FilterExists(_)) => Filter::edit(path),
            created => created,
        },
    }
}

impl RemoteArgs {
    pub fn is_given(&self) -> bool {
        self.server.is_some()
    }

    /// Adds the keys of `others` to the filter `name`, and tells what it holds afterwards.
    pub fn merge(&self, name: &Path, others: &[PathBuf]) -> Result<FilterInfo> {
        match &self.server {
            None => Filter::merge_files(name, others),
            Some(_) if self.redisbloom => Err(Error::setting("redisbloom", "the module cannot merge its filters")),
            Some(url) => {
                let others: Vec<_> = others.iter().map(|other| other.to_string_lossy().into_owned()).collect();
                RemoteFilter::merge(&Server::new(url, self.authorities.as_deref())?, &name.to_string_lossy(), &others)
            }
        }
    }

    pub fn open(&self, name: &Path, mode: OpenMode, to_write: bool) -> Result<AnyFilter> {
        let Some(url) = &self.server else { return open_file(name, mode, to_write).map(AnyFilter::from) };
        let server = Server::new(url, self.authorities.as_deref())?;
        let filter = RemoteFilter::open(&server, &name.to_string_lossy(), self.redisbloom, mode)?;
        Ok(AnyFilter { status_at_open: filter.status_at_open.clone(), location: FilterLocation::Redis(filter.into()) })
    }
}

impl From<Filter> for AnyFilter {
    fn from(filter: Filter) -> Self {
        Self {
            status_at_open: FilterStatus { info: filter.info(), expected_loss: 0.0 },
            location: FilterLocation::Local(filter.into()),
        }
    }
}

impl AnyFilter {
    pub fn rules(&self) -> Option<&KeyRules> {
        match &self.location {
            FilterLocation::Local(filter) => filter.rules(),
            FilterLocation::Redis(filter) => filter.rules(),
        }
    }

    /// A scalable filter in memory takes many keys at once much faster than few.
    pub fn wants_large_batches(&self) -> bool {
        matches!(&self.location, FilterLocation::Local(filter) if filter.info().kind == FilterKind::Scalable)
    }

    pub fn narrow(&mut self, part: Part) {
        if let FilterLocation::Local(filter) = &mut self.location {
            filter.narrow(part);
        }
    }

    /// Checks a filter's file for damage. A filter in Redis was checked when it was opened.
    pub fn check(&self) -> Result<()> {
        if let FilterLocation::Local(filter) = &self.location { filter.check() } else { Ok(()) }
    }

    pub fn save(&mut self) -> Result<()> {
        if let FilterLocation::Local(filter) = &mut self.location { filter.save() } else { Ok(()) }
    }

    pub fn contains(&mut self, batch: &Batch) -> Result<Vec<bool>> {
        match &mut self.location {
            FilterLocation::Local(filter) => {
                filter.prepare_lookups(batch.keys.len())?;
                filter.contains_fingerprints(&batch.keys)
            }
            FilterLocation::Redis(filter) => {
                let texts = batch.texts(filter.rules());
                let keys: Vec<_> = texts.iter().map(Vec::as_slice).collect();
                filter.contains(&keys)
            }
        }
    }

    /// Adds the batch's keys, and tells `announce` which were new.
    ///
    /// With `announce_first`, Redis stores the keys only once `announce` has succeeded. A file stores them only
    /// at [`Self::save`].
    pub fn insert(
        &mut self,
        batch: &Batch,
        announce_first: bool,
        announce: impl FnOnce(&[bool]) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        match &mut self.location {
            FilterLocation::Local(filter) => {
                let mut new = Vec::with_capacity(batch.keys.len());
                let inserted = filter.insert_fingerprints(&batch.keys, &mut new);
                // The keys before a failure were added, so they are announced too.
                announce(&new)?;
                inserted?;
                Ok(filter.insert_fingerprints(&batch.domain_marks, &mut Vec::new())?)
            }
            FilterLocation::Redis(filter) => {
                let texts = batch.texts(filter.rules());
                let keys: Vec<_> = texts.iter().map(Vec::as_slice).collect();
                if announce_first { filter.announce_then_add(&keys, announce) } else { filter.add(&keys, announce) }
            }
        }
    }

    /// The expected number of new keys that were taken for duplicates, while this program added `new` keys.
    pub fn expected_loss(&mut self, new: u64) -> Result<f64> {
        let before = &self.status_at_open;
        match &mut self.location {
            FilterLocation::Local(filter) => Ok(filter.expected_loss_since(before.info.count)),
            FilterLocation::Redis(filter) => {
                // Other programs may have added keys meanwhile, and have their share of the loss.
                let now = filter.status()?;
                let our_share = ratio(new, now.info.count.saturating_sub(before.info.count));
                Ok((now.expected_loss - before.expected_loss) * our_share)
            }
        }
    }
}
