//! A filter of the RedisBloom module, which other programs reach with its own commands.
//!
//! The module cannot tell a filter's error rate or what its items mean, so that metadata has a key of its own.
//! A filter without metadata was made by another program, and has raw keys.

use std::collections::HashMap;

use redis::{Value, cmd};
use serde::{Deserialize, Serialize};

use super::{Operation, RedisBackend};
use crate::error::Result;
use crate::filter::{FilterInfo, FilterSettings, FilterStatus};
use crate::remote::{Connection, json};
use crate::{Error, FilterKind, KeyRules};

const VERSION: u64 = 1;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct ModuleMetadata {
    version: u64,
    error_rate: Option<f64>,
    keys: Option<KeyRules>,
}

pub(super) struct ModuleFilter {
    name: String,
    metadata: ModuleMetadata,
}

fn metadata_key(name: &str) -> String {
    format!("crawler:redisbloom:{name}")
}

/// Whether `result` is an error from Redis that contains `words`.
fn failed_with<T>(result: &Result<T>, words: &str) -> bool {
    matches!(result, Err(Error::Redis { problem, .. }) if problem.contains(words))
}

impl ModuleFilter {
    pub fn open(connection: &mut Connection, name: &str) -> Result<Option<Self>> {
        let info = connection.ask::<()>(cmd("BF.INFO").arg(name));
        if failed_with(&info, "not found") {
            return Ok(None);
        } else if failed_with(&info, "WRONGTYPE") {
            return Err(Error::NotAFilter(name.into()));
        }
        info?;
        let stored: Option<Vec<u8>> = connection.ask(cmd("GET").arg(metadata_key(name)))?;
        let metadata = match stored {
            Some(json) => connection.parse(&json)?,
            None => ModuleMetadata::default(),
        };
        if metadata.version > VERSION {
            return Err(Error::NewerFormat(metadata_key(name).into()));
        }
        Ok(Some(Self { name: name.to_owned(), metadata }))
    }

    /// Makes the filter, or returns false if another program has made one of that name.
    ///
    /// The metadata is written first, so that nobody takes a filter of URLs for one of raw keys.
    pub fn create(connection: &mut Connection, name: &str, settings: &FilterSettings) -> Result<bool> {
        settings.spec().check_ranges()?;
        let metadata =
            ModuleMetadata { version: VERSION, error_rate: Some(settings.error_rate), keys: settings.urls.clone() };
        connection.ask::<()>(cmd("SET").arg(metadata_key(name)).arg(json(&metadata)))?;
        let mut reserve = cmd("BF.RESERVE");
        reserve.arg(name).arg(settings.error_rate).arg(settings.capacity);
        if settings.kind == FilterKind::Fixed {
            reserve.arg("NONSCALING");
        }
        let reserved = connection.ask::<()>(&mut reserve);
        if failed_with(&reserved, "exists") {
            return Ok(false);
        }
        if let Err(error) = reserved {
            connection.ask::<()>(cmd("DEL").arg(metadata_key(name)))?;
            return Err(error);
        }
        Ok(true)
    }

    /// Turns the module's "not found" into the error for a filter that has disappeared.
    fn or_missing<T>(&self, result: Result<T>) -> Result<T> {
        if failed_with(&result, "not found") { Err(Error::RedisKeyMissing(self.name.clone())) } else { result }
    }
}

impl RedisBackend for ModuleFilter {
    fn rules(&self) -> Option<&KeyRules> {
        self.metadata.keys.as_ref()
    }

    fn lock_key(&self) -> String {
        format!("crawler:redisbloom-lock:{}", self.name)
    }

    fn ask(&self, connection: &mut Connection, operation: Operation, keys: &[&[u8]]) -> Result<Vec<bool>> {
        if operation == Operation::Test {
            let answers = connection.ask(cmd("BF.MEXISTS").arg(&self.name).arg(keys))?;
            // The module answers for a missing filter as for an empty one, so check that it is still there.
            self.status(connection)?;
            return Ok(answers);
        }
        let answers = connection.ask(cmd("BF.INSERT").arg(&self.name).arg(&["NOCREATE", "ITEMS"]).arg(keys));
        if failed_with(&answers, "is full") {
            return Err(Error::FilterFull { capacity: self.status(connection)?.info.capacity });
        }
        self.or_missing(answers)
    }

    /// Figures that the module does not report are NaN.
    fn status(&self, connection: &mut Connection) -> Result<FilterStatus> {
        let fields: HashMap<String, Value> = self.or_missing(connection.ask(cmd("BF.INFO").arg(&self.name)))?;
        let number = |name| if let Some(&Value::Int(number)) = fields.get(name) { number as u64 } else { 0 };
        let info = FilterInfo {
            kind: if number("Expansion rate") == 0 { FilterKind::Fixed } else { FilterKind::Scalable },
            keys: if self.rules().is_some() { "url" } else { "raw" },
            count: number("Number of items inserted"),
            capacity: number("Capacity"),
            bytes: number("Size"),
            error_rate: self.metadata.error_rate.unwrap_or(f64::NAN),
            false_positive_rate: f64::NAN,
        };
        Ok(FilterStatus { info, expected_loss: f64::NAN })
    }
}
