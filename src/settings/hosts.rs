//! Settings that hold for some hosts only.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Secret;
use crate::error::Result;

/// A `[hosts."NAME"]` table of the settings file. Whatever it leaves out is as for any other host.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct HostSettings {
    /// In place of [`Settings::delay`](super::Settings::delay).
    pub delay: Option<Duration>,
    /// In place of [`Settings::per_host`](super::Settings::per_host).
    pub per_host: Option<u32>,
    /// Request headers as `Name: value`.
    pub headers: Vec<Secret>,
    /// In place of [`Settings::max_pages_per_host`](super::Settings::max_pages_per_host).
    pub max_pages: Option<u64>,
}

/// Finds the settings of a host.
#[derive(Clone, Default)]
pub(crate) struct HostTables(BTreeMap<String, HostSettings>);

impl HostTables {
    pub fn new(tables: &BTreeMap<String, HostSettings>) -> Result<Self> {
        Ok(Self(tables.clone()))
    }

    /// The settings of `host`, which is a name with its port unless that is the default.
    pub fn get(&self, host: &str) -> HostSettings {
        let name = host.rsplit_once(':').map_or(host, |(name, _)| name);
        self.0.get(host).or_else(|| self.0.get(name)).cloned().unwrap_or_default()
    }
}
