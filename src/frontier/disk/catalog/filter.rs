//! The filter in front of a catalog's table, which spares a discovered URL the reading of its row.
//!
//! It is never saved. Another thread builds it from the table's keys: at the start, and again once it is mostly made of
//! items that have been deleted. Until then the table answers.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};

use crate::Dedup;
use crate::error::Result;
use crate::filter::Spec;
use crate::frontier::catalog::table::{FilterAnswer, Key, Space, Write};
use crate::frontier::disk::seen::Seen;
use crate::frontier::journal::folder::SNAPSHOTS;
use crate::normalize::Fingerprint;
use crate::stats::{Counter, Counters, Counts};
use crate::storage::background::Background;
use crate::storage::table::{KeysNow, Table};

const MARKS_AT_ONCE: usize = 4096;

pub(super) struct CatalogFilter {
    state: PathBuf,
    settings: (Spec, Dedup),
    /// `None` while it is being built.
    seen: Option<Seen>,
    /// It gives its inbox back, for the last of the new marks.
    builder: Background<Result<(Seen, Receiver<Fingerprint>)>>,
    /// The marks of the items that are added meanwhile.
    new_marks: Sender<Fingerprint>,
    is_cancelled: Arc<AtomicBool>,
    /// How many items had been deleted when it was built.
    forgotten_before: u64,
}

impl Drop for CatalogFilter {
    fn drop(&mut self) {
        self.is_cancelled.store(true, Ordering::Relaxed);
        self.builder.finish();
    }
}

fn mark_all(seen: &mut Seen, mut marks: impl Iterator<Item = Result<Fingerprint>>) -> Result<()> {
    loop {
        let some: Vec<_> = marks.by_ref().take(MARKS_AT_ONCE).collect::<Result<_>>()?;
        if some.is_empty() {
            return Ok(());
        }
        seen.replay(&some)?;
    }
}

impl CatalogFilter {
    /// Begins to build the filter of `table`.
    pub fn new(state: &Path, settings: (Spec, Dedup), table: &Table<Key>, counters: &Counters) -> Result<Self> {
        // The last exact set had its files there.
        _ = fs::remove_dir_all(state.join(SNAPSHOTS));
        let mut seen = Seen::nothing(state, settings)?;
        let items: KeysNow<Key> =
            table.keys_now(Key::new(Space::Item, 0, 0), Key::new(Space::Item, u32::MAX, u128::MAX));
        let (new_marks, inbox) = mpsc::channel();
        let is_cancelled = Arc::new(AtomicBool::new(false));
        let builder = Background::start({
            let is_cancelled = is_cancelled.clone();
            move || {
                let marks = items.iter().map(|key| key.map(Key::mark)).chain(inbox.try_iter().map(Ok));
                mark_all(&mut seen, marks.take_while(|_| !is_cancelled.load(Ordering::Relaxed)))?;
                Ok((seen, inbox))
            }
        });
        let forgotten_before = counters.get(Counter::Forgotten);
        Ok(Self { state: state.to_owned(), settings, seen: None, builder, new_marks, is_cancelled, forgotten_before })
    }

    pub fn test_and_mark(&mut self, items: &[Key]) -> Result<Vec<FilterAnswer>> {
        let Some(seen) = &mut self.seen else { return Ok(vec![FilterAnswer::Unknown; items.len()]) };
        let are_new = seen.insert_all(&Vec::from_iter(items.iter().map(|item| item.mark())))?;
        Ok(are_new.into_iter().map(|is_new| if is_new { FilterAnswer::New } else { FilterAnswer::Seen }).collect())
    }

    /// Takes note of a turn's `writes`, and tells what the exact set has done in it.
    pub fn end_turn(&mut self, writes: &[Write]) -> Counts {
        if let Some(seen) = &mut self.seen {
            return seen.take_counts();
        }
        for write in writes.iter().filter(|write| write.is_new && write.key.is_in(Space::Item)) {
            // The inbox is gone only if the builder has failed, which `maintain` will tell.
            _ = self.new_marks.send(write.key.mark());
        }
        Counts::default()
    }

    /// Takes over what other threads have finished, and builds it again if that is due. True if they have more to do.
    pub fn maintain(&mut self, table: &Table<Key>, counters: &Counters) -> Result<bool> {
        if self.builder.has_finished() {
            self.finish_building()?;
        }
        let Some(seen) = &mut self.seen else { return Ok(true) };
        let stale_marks = counters.get(Counter::Forgotten) - self.forgotten_before;
        // Within its first capacity it has room for them anyway.
        if stale_marks > counters.held().max(self.settings.0.capacity / 4) {
            self.seen = None;
            *self = Self::new(&self.state, self.settings, table, counters)?;
            return Ok(true);
        }
        seen.exact.as_mut().map_or(Ok(false), Table::maintain)
    }

    pub fn finish_building(&mut self) -> Result<()> {
        if let Some((mut seen, inbox)) = self.builder.finish().transpose()? {
            mark_all(&mut seen, inbox.try_iter().map(Ok))?;
            self.seen = Some(seen);
        }
        Ok(())
    }
}
