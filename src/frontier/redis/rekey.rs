//! A job's part in changing its key rules.

use serde::Serialize;

use super::job::{Job, Rules};
use super::wire::{MARK, named};
use crate::error::Result;
use crate::filter::bitmaps::{About, KEYS_PER_CALL, push_key};
use crate::frontier::entry::queue_name;
use crate::remote::{Call, json};
use crate::stats::{Counter, Counts};
use crate::{Error, KeyRules};

#[derive(Serialize)]
struct MarkRequest<'a> {
    job: &'a str,
    counts: Vec<(String, i64)>,
}

impl Job {
    /// Fails if another worker has changed the key rules since they were read.
    pub fn check_key_rules(&mut self) -> Result<()> {
        let stored = About::<Rules>::open(&mut self.connection, &self.name)?;
        if stored.is_some_and(|stored| stored.rules.keys != self.about.rules.keys) {
            let differences = vec!["another worker has just changed the key rules".into()];
            return Err(Error::JobDiffers { job: self.name.given.clone(), differences });
        }
        Ok(())
    }

    /// Call it only once this worker is known to be the only one.
    pub fn rekey(&mut self, keys: KeyRules) -> Result<()> {
        let history = &mut self.about.rules.keys;
        let begins_era = history.needs_new_era(&keys);
        history.advance(keys, begins_era);
        self.about.write(&mut self.connection, &self.name)
    }

    /// Marks the keys of `urls`, and tells how many were new.
    pub fn mark(&mut self, urls: &[String]) -> Result<u64> {
        let history = &self.about.rules.keys;
        let mut by_partition = vec![Vec::new(); self.about.shards];
        for url in urls {
            by_partition[self.partition_of(queue_name(url))].push(history.in_filter(history.current.fingerprint(url)));
        }
        let request = MarkRequest { job: &self.about.id, counts: named(&Counts::from([(Counter::OtherMarks, 1)])) };
        let mut calls = Vec::new();
        for (partition, keys) in by_partition.iter().enumerate() {
            for keys in keys.chunks(KEYS_PER_CALL) {
                let mut blob = Vec::new();
                keys.iter().for_each(|&key| push_key(&mut blob, key));
                let mut call = MARK.key(self.name.shard(partition));
                call.arg(json(&request)).arg(blob);
                calls.push(Call::Script(call));
            }
        }
        Ok(self.connection.ask_all::<u64>(&calls)?.into_iter().sum())
    }
}
