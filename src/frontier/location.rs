//! Which store has a crawl.

use std::path::PathBuf;

#[cfg(feature = "redis")]
use super::redis::JobAddress;
use crate::error::Result;
use crate::{Error, Settings};

#[derive(Clone)]
pub(crate) enum Location {
    Folder(PathBuf),
    /// `worker_folder` may hold the records of one of the job's workers.
    #[cfg(feature = "redis")]
    Job {
        address: Box<JobAddress>,
        worker_folder: PathBuf,
    },
}

impl Location {
    pub fn of(settings: &Settings) -> Result<Self> {
        match (&settings.redis, &settings.job) {
            (None, None) => Ok(Self::Folder(settings.state.clone())),
            (None, Some(_)) => Err(Error::setting("job", "a job is kept in Redis; name the server with --redis")),
            (Some(_), None) => Err(Error::setting("redis", "name the job too, with --job")),
            #[cfg(feature = "redis")]
            (Some(url), Some(job)) => {
                let address = JobAddress::new(url, settings.redis_ca_cert.as_deref(), job)?;
                Ok(Self::Job { address: address.into(), worker_folder: settings.state.clone() })
            }
            #[cfg(not(feature = "redis"))]
            (Some(_), Some(_)) => Err(Error::setting("redis", "build the crate with its feature `redis`")),
        }
    }
}
