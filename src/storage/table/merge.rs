//! Reading several layers of a table as one, and merging runs.

use std::iter::Peekable;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::run::{Run, RunFolder, RunId, Version};
use super::{RowKey, Tuning};
use crate::Error;
use crate::error::Result;

const SAMPLES: u64 = 64;

/// What one layer has, in the order of the keys.
pub(super) type Versions<'a, K> = Box<dyn Iterator<Item = Result<Version<K>>> + 'a>;

/// Each key of `layers` in order, in the version of the first layer that has it.
pub(super) fn newest_versions<K: RowKey>(layers: Vec<Versions<K>>) -> impl Iterator<Item = Result<Version<K>>> {
    // An error has no key, and so sorts first.
    fn next_key<K: RowKey>(layer: &mut Peekable<Versions<K>>) -> Option<Option<K>> {
        layer.peek().map(|version| version.as_ref().ok().map(|(key, _)| *key))
    }
    let mut layers: Vec<_> = layers.into_iter().map(Iterator::peekable).collect();
    std::iter::from_fn(move || {
        let lowest = layers.iter_mut().filter_map(next_key).min()?;
        let mut newest = None;
        for layer in &mut layers {
            if next_key(layer) == Some(lowest) {
                let version = layer.next();
                newest = newest.or(version);
            }
        }
        newest
    })
}

/// The place of the oldest run that is to be merged with all newer ones. `runs` has the oldest first.
pub(super) fn first_to_merge<K: RowKey>(runs: &[Arc<Run<K>>], tuning: Tuning) -> Result<Option<usize>> {
    if let Some(most) = tuning.most_dead_share
        && dead_share(runs)? > most
    {
        return Ok(Some(0));
    }
    let bytes_after = |place: usize| runs[place + 1..].iter().map(|run| run.bytes).sum::<u64>();
    Ok((0..runs.len()).find(|&place| bytes_after(place) as f64 >= tuning.merge_ratio * runs[place].bytes as f64))
}

/// About what share of their bytes a merge of all `runs` would drop, judged by the rows at evenly spread bytes.
fn dead_share<K: RowKey>(runs: &[Arc<Run<K>>]) -> Result<f64> {
    let step = runs.iter().map(|run| run.bytes).sum::<u64>() / SAMPLES + 1;
    let mut dead_samples = 0;
    let mut offset = step / 2;
    for (place, run) in runs.iter().enumerate() {
        while offset < run.bytes {
            if let Some((key, value)) = run.version_at(offset)? {
                let is_replaced = runs[place + 1..].iter().any(|newer| newer.versions(key, key).next().is_some());
                dead_samples += u32::from(value.is_none() || is_replaced);
            }
            offset += step;
        }
        offset -= run.bytes;
    }
    Ok(f64::from(dead_samples) / SAMPLES as f64)
}

/// Writes the run `id` in place of `runs`. A deletion is kept for as long as an older run may have its row.
pub(super) fn merge<K: RowKey>(
    folder: &RunFolder,
    id: RunId,
    runs: &[Arc<Run<K>>],
    has_oldest_run: bool,
    is_cancelled: &AtomicBool,
) -> Result<Run<K>> {
    let layers = runs.iter().rev().map(|run| Box::new(run.all_versions()) as Versions<K>).collect();
    let until_cancelled = newest_versions(layers)
        .map(|version| if is_cancelled.load(Ordering::Relaxed) { Err(Error::FrontierEnded) } else { version });
    Run::write(folder, id, until_cancelled.filter(|version| !(has_oldest_run && matches!(version, Ok((_, None))))))
}
