//! A filter of the RedisBloom module, which other programs reach with its own commands.
//!
//! The module cannot tell a filter's error rate or what its items mean, so those are noted under a key of ours.
//! A filter without a note is somebody else's, and has raw keys.

use std::collections::HashMap;

use redis::{Value, cmd};
use serde::{Deserialize, Serialize};

use super::{Facts, Kind, Operation};
use crate::error::Result;
use crate::filter::{FilterInfo, FilterSettings};
use crate::remote::{Connection, json};
use crate::{Error, FilterKind, KeyRules};

const VERSION: u64 = 1;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Note {
    version: u64,
    error_rate: Option<f64>,
    keys: Option<KeyRules>,
}

pub(super) struct Module {
    name: String,
    note: Note,
}

fn note_key(name: &str) -> String {
    format!("crawler:redisbloom:{name}")
}

/// Whether the module refused with these words.
fn says<T>(result: &Result<T>, words: &str) -> bool {
    matches!(result, Err(Error::Redis { problem, .. }) if problem.contains(words))
}

impl Module {
    pub fn open(connection: &mut Connection, name: &str) -> Result<Option<Self>> {
        let info = connection.ask::<()>(cmd("BF.INFO").arg(name));
        if says(&info, "not found") {
            return Ok(None);
        } else if says(&info, "WRONGTYPE") {
            return Err(Error::NotAFilter(name.into()));
        }
        let note = info.and_then(|()| connection.ask::<Option<Vec<u8>>>(cmd("GET").arg(note_key(name))))?;
        match note.map(|note| connection.parse::<Note>(&note)).transpose()?.unwrap_or_default() {
            note if note.version > VERSION => Err(Error::NewerFormat(note_key(name).into())),
            note => Ok(Some(Self { name: name.to_owned(), note })),
        }
    }

    /// False if somebody else has made one of that name. The note comes first, so that nobody takes it for raw.
    pub fn create(connection: &mut Connection, name: &str, settings: &FilterSettings) -> Result<bool> {
        settings.spec().check_ranges()?;
        let note = Note { version: VERSION, error_rate: Some(settings.error_rate), keys: settings.urls.clone() };
        connection.ask::<()>(cmd("SET").arg(note_key(name)).arg(json(&note)))?;
        let scaling = (settings.kind == FilterKind::Fixed).then_some("NONSCALING");
        let made = connection
            .ask::<()>(cmd("BF.RESERVE").arg(name).arg(settings.error_rate).arg(settings.capacity).arg(scaling));
        match made {
            made if says(&made, "exists") => Ok(false),
            Err(error) => connection.ask::<()>(cmd("DEL").arg(note_key(name))).and(Err(error)),
            Ok(()) => Ok(true),
        }
    }

    fn or_missing<T>(&self, result: Result<T>) -> Result<T> {
        if says(&result, "not found") { Err(Error::RedisKeyMissing(self.name.clone())) } else { result }
    }
}

impl Kind for Module {
    fn rules(&self) -> Option<&KeyRules> {
        self.note.keys.as_ref()
    }

    fn lock_key(&self) -> String {
        format!("crawler:redisbloom-lock:{}", self.name)
    }

    fn ask(&self, connection: &mut Connection, operation: Operation, keys: &[&[u8]]) -> Result<Vec<bool>> {
        if operation == Operation::Test {
            let answers = connection.ask(cmd("BF.MEXISTS").arg(&self.name).arg(keys))?;
            // It answers for a missing filter as for an empty one.
            return self.facts(connection).map(|_| answers);
        }
        match connection.ask(cmd("BF.INSERT").arg(&self.name).arg(&["NOCREATE", "ITEMS"]).arg(keys)) {
            full if says(&full, "is full") => {
                Err(Error::FilterFull { capacity: self.facts(connection)?.info.capacity })
            }
            answers => self.or_missing(answers),
        }
    }

    /// What the module does not tell is not a number.
    fn facts(&self, connection: &mut Connection) -> Result<Facts> {
        let fields: HashMap<String, Value> = self.or_missing(connection.ask(cmd("BF.INFO").arg(&self.name)))?;
        let number = |name| if let Some(&Value::Int(number)) = fields.get(name) { number as u64 } else { 0 };
        let info = FilterInfo {
            kind: if number("Expansion rate") == 0 { FilterKind::Fixed } else { FilterKind::Scalable },
            keys: self.rules().map_or("raw", |_| "url"),
            count: number("Number of items inserted"),
            capacity: number("Capacity"),
            bytes: number("Size"),
            error_rate: self.note.error_rate.unwrap_or(f64::NAN),
            false_positive_rate: f64::NAN,
        };
        Ok(Facts { info, expected_loss: f64::NAN })
    }
}
