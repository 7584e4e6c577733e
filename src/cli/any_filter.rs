//! A filter for the commands, wherever it is: in memory, in a file or in Redis.

use std::path::{Path, PathBuf};

use clap::Args;

use super::Failure;
use super::key_reader::Batch;
use crate::error::Result;
use crate::filter::Part;
use crate::filter::remote::{Facts, Opening, RemoteFilter};
use crate::remote::Server;
use crate::stats::ratio;
use crate::{Error, Filter, FilterInfo, KeyRules};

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

enum Place {
    Here(Box<Filter>),
    Redis(Box<RemoteFilter>),
}

pub(super) struct AnyFilter {
    place: Place,
    /// As they were when it was opened.
    pub first_facts: Facts,
}

impl RemoteArgs {
    pub fn is_given(&self) -> bool {
        self.server.is_some()
    }

    /// Adds the keys of `others` to the filter `name`, and tells what that then holds.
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

    pub fn open(&self, name: &Path, opening: Opening, to_write: bool) -> Result<AnyFilter> {
        let Some(url) = &self.server else {
            let filter = match opening {
                Opening::Existing if to_write => Filter::edit(name),
                Opening::Existing => Filter::open(name),
                Opening::New(settings) => Filter::create(name, settings),
                Opening::Either(settings) => match Filter::create(name, settings) {
                    Err(Error::FilterExists(_)) => Filter::edit(name),
                    made => made,
                },
            };
            return filter.map(AnyFilter::from);
        };
        let server = Server::new(url, self.authorities.as_deref())?;
        let filter = RemoteFilter::open(&server, &name.to_string_lossy(), self.redisbloom, opening)?;
        Ok(AnyFilter { first_facts: filter.first_facts.clone(), place: Place::Redis(filter.into()) })
    }
}

impl From<Filter> for AnyFilter {
    fn from(filter: Filter) -> Self {
        Self { first_facts: Facts { info: filter.info(), expected_loss: 0.0 }, place: Place::Here(filter.into()) }
    }
}

impl AnyFilter {
    pub fn rules(&self) -> Option<&KeyRules> {
        match &self.place {
            Place::Here(filter) => filter.rules(),
            Place::Redis(filter) => filter.rules(),
        }
    }

    pub fn narrow(&mut self, part: Part) {
        if let Place::Here(filter) = &mut self.place {
            filter.narrow(part);
        }
    }

    /// One in Redis was checked when it was opened.
    pub fn check(&self) -> Result<()> {
        if let Place::Here(filter) = &self.place { filter.check() } else { Ok(()) }
    }

    pub fn save(&mut self) -> Result<()> {
        if let Place::Here(filter) = &mut self.place { filter.save() } else { Ok(()) }
    }

    pub fn contains(&mut self, batch: &Batch) -> Result<Vec<bool>> {
        match &mut self.place {
            Place::Here(filter) => {
                filter.expect(batch.keys.len()).and_then(|()| filter.contains_fingerprints(&batch.keys))
            }
            Place::Redis(filter) => {
                filter.contains(&batch.texts(filter.rules()).iter().map(Vec::as_slice).collect::<Vec<_>>())
            }
        }
    }

    /// Tells `announce` which keys are new. If that `must_succeed` first, a failure leaves them out of what is stored.
    pub fn insert(
        &mut self,
        batch: &Batch,
        must_succeed: bool,
        announce: impl FnOnce(&[bool]) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        match &mut self.place {
            Place::Here(filter) => {
                let mut new = Vec::with_capacity(batch.keys.len());
                let inserted = filter.insert_fingerprints(&batch.keys, &mut new);
                announce(&new).and(inserted.map_err(Failure::from))
            }
            Place::Redis(filter) => {
                let texts = batch.texts(filter.rules());
                let keys: Vec<_> = texts.iter().map(Vec::as_slice).collect();
                if must_succeed { filter.sift(&keys, announce) } else { filter.add(&keys, announce) }
            }
        }
    }

    /// How many new keys it is expected to have taken for old ones, while this program added `new`.
    pub fn expected_loss(&mut self, new: u64) -> Result<f64> {
        let before = &self.first_facts;
        match &mut self.place {
            Place::Here(filter) => Ok(filter.expected_loss_since(before.info.count)),
            Place::Redis(filter) => filter.facts().map(|now| {
                (now.expected_loss - before.expected_loss)
                    * ratio(new, now.info.count.saturating_sub(before.info.count))
            }),
        }
    }
}
