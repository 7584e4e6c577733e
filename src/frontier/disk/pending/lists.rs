//! The waiting lists of a folder, in one table. A row's key is its list, its time and its id.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::Error;
use crate::error::Result;
use crate::frontier::entry::{Entry, Group};
use crate::frontier::journal::folder::CHUNKS;
use crate::frontier::time::Time;
use crate::frontier::waiting::{List, Waiting};
use crate::stats::Counts;
use crate::storage::table::{RunFolder, RunId, Save, Table, Tuning};

/// Lists are read in order, and a refresh deletes every row of theirs.
const TUNING: Tuning = Tuning {
    memory_bytes: if cfg!(test) { 1000 } else { 8 << 20 },
    block_bytes: if cfg!(test) { 200 } else { 16 << 10 },
    compresses: true,
    merge_ratio: 1.0,
    most_dead_share: None,
};

/// A time and an id.
type Place = (Time, u64);
pub(crate) type Key = (List, Place);

const FIRST_PLACE: Place = (Time::ZERO, 0);

pub(in crate::frontier::disk) struct Lists {
    pub table: Table<Key>,
    /// For each list that may have URLs, a place that none is before. It spares passing over the rows that were deleted.
    starts: BTreeMap<List, Place>,
    folder: RunFolder,
}

/// What a checkpoint says of them.
#[derive(Serialize, Deserialize)]
pub(super) struct SavedLists {
    runs: Vec<RunId>,
    starts: BTreeMap<List, Place>,
}

impl Lists {
    pub fn empty(state: &Path) -> Self {
        let path = state.join(CHUNKS).with_file_name("lists");
        let folder = RunFolder { path, prefix: "rows-", tuning: TUNING, damaged: Error::QueueDamaged };
        Self { table: Table::empty(folder.clone()), starts: BTreeMap::new(), folder }
    }

    pub(super) fn save(&mut self) -> Result<(SavedLists, Save<Key>)> {
        let rows = self.table.save()?;
        Ok((SavedLists { runs: rows.runs.clone(), starts: self.starts.clone() }, rows))
    }

    pub(super) fn load(&mut self, saved: SavedLists) -> io::Result<()> {
        self.starts = saved.starts;
        self.table = Table::open(self.folder.clone(), &saved.runs)?;
        self.table.forget_earlier_saves();
        Ok(())
    }

    pub fn groups(&self) -> Vec<Group> {
        self.starts.keys().filter_map(|list| if let List::Known(group) = list { Some(*group) } else { None }).collect()
    }

    /// No URL of `list` has an earlier time.
    pub fn first_time(&self, list: List) -> Option<Time> {
        self.starts.get(&list).map(|&(time, _)| time)
    }

    pub fn add(&mut self, mut url: Waiting) -> Result<()> {
        let place = (url.time, url.id);
        let start = self.starts.entry(url.list).or_insert(place);
        *start = place.min(*start);
        if url.list == List::Calendar {
            // The key has both.
            (url.entry.ticket.due, url.entry.ticket.id) = FIRST_PLACE;
        }
        let value = postcard::to_stdvec(&(&url.entry, &url.outcome)).expect("writing to memory cannot fail");
        self.table.set((url.list, place), Some(&value));
        self.table.make_room()
    }

    pub fn remove(&mut self, list: List, place: Place) -> Result<()> {
        self.table.set((list, place), None);
        self.table.make_room()
    }

    /// The first `most` URLs of `list` from the place `first` on whose times are no later than `last`.
    pub fn read(&mut self, list: List, first: Place, last: Time, most: usize) -> Result<Vec<Waiting>> {
        let Some(&start) = self.starts.get(&list).filter(|(time, _)| *time <= last) else { return Ok(Vec::new()) };
        let mut urls = Vec::new();
        let mut first_found = None;
        for row in self.table.rows((list, first.max(start)), (list, (Time::NEVER, u64::MAX))) {
            let ((_, (time, id)), value) = row?;
            first_found.get_or_insert((time, id));
            if time > last || urls.len() == most {
                break;
            }
            let (mut entry, outcome): (Entry, Counts) =
                postcard::from_bytes(&value).map_err(|_| Error::QueueDamaged(self.folder.path.clone()))?;
            if list == List::Calendar {
                (entry.ticket.due, entry.ticket.id) = (time, id);
            }
            urls.push(Waiting { list, time, id, entry, outcome });
        }
        if first <= start {
            match first_found {
                Some(place) => self.starts.insert(list, place),
                None => self.starts.remove(&list),
            };
        }
        Ok(urls)
    }

    /// Takes the first `most` URLs off `list` whose times are no later than `last`.
    pub fn take_first(&mut self, list: List, last: Time, most: usize) -> Result<Vec<Waiting>> {
        let urls = self.read(list, FIRST_PLACE, last, most)?;
        for url in &urls {
            self.remove(list, (url.time, url.id))?;
        }
        if let Some(url) = urls.last() {
            self.starts.insert(list, (url.time, url.id));
            // This finds the list's new start.
            self.read(list, FIRST_PLACE, Time::NEVER, 0)?;
        }
        Ok(urls)
    }
}
