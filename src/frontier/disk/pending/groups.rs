//! The known pages that are not pending, in their groups. Each group is a calendar, in which a page is "due" at its last visit.
//!
//! The frames that move a page between its group and its queue do not hold the page, so replay takes it from the one and
//! gives it to the other. That needs the giver to be as it was before the frame. So a checkpoint saves the groups last,
//! and no page is released while one is being written.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use super::calendar::Calendar;
use super::chunk_store::ChunkStore;
use crate::error::Result;
use crate::frontier::entry::{Entry, Group, Ticket};
use crate::frontier::time::Time;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Groups {
    /// None is empty.
    groups: BTreeMap<Group, Calendar>,
    /// The journal's end when they were saved. They already reflect the frames before that.
    #[serde(skip)]
    pub saved_at: u64,
    /// The pages that [`Self::stage`] has taken, until their frame is applied.
    #[serde(skip)]
    staged: VecDeque<Entry>,
}

fn without_due(Entry { url, ticket }: Entry) -> Entry {
    Entry { url, ticket: ticket.between_visits() }
}

impl Groups {
    pub fn list(&self) -> Vec<Group> {
        self.groups.keys().copied().collect()
    }

    /// Adds `page` for the frame at `position`, if it is known.
    pub fn push(&mut self, Entry { url, ticket }: Entry, position: u64, store: &mut ChunkStore) -> Result<()> {
        let Some(known) = ticket.known.as_ref().filter(|_| self.saved_at <= position) else { return Ok(()) };
        let calendar = self.groups.entry(known.group).or_insert_with(Calendar::of_known_pages);
        calendar.push(Entry { url, ticket: Ticket { due: known.visited_at, ..ticket.between_visits() } }, store)
    }

    fn change<T>(&mut self, group: Group, work: impl FnOnce(&mut Calendar) -> Result<T>) -> Result<Option<T>> {
        let Some(calendar) = self.groups.get_mut(&group) else { return Ok(None) };
        let result = work(calendar)?;
        if calendar.next_due().is_none() {
            self.groups.remove(&group);
        }
        Ok(Some(result))
    }

    fn pop_first(&mut self, group: Group, store: &mut ChunkStore) -> Result<Option<Entry>> {
        Ok(self.change(group, |calendar| calendar.pop(Time::NEVER, store))?.flatten().map(without_due))
    }

    /// Takes the pages that are longest overdue, and keeps them for [`Self::pop`].
    pub fn stage(&mut self, until: &[(Group, Time)], most: usize, store: &mut ChunkStore) -> Result<Vec<Entry>> {
        while self.staged.len() < most {
            let overdue = |&(group, until): &(Group, Time)| {
                let visited_at = self.groups.get(&group)?.next_due().filter(|&time| time <= until)?;
                Some((until.since(visited_at), group))
            };
            let Some((_, group)) = until.iter().filter_map(overdue).max() else { break };
            let page = self.pop_first(group, store)?;
            self.staged.extend(page);
        }
        Ok(self.staged.iter().cloned().collect())
    }

    /// The first page of `group`. If pages are staged, it is the first of those.
    pub fn pop(&mut self, group: Group, store: &mut ChunkStore) -> Result<Option<Entry>> {
        match self.staged.pop_front() {
            Some(page) => Ok(Some(page)),
            None => self.pop_first(group, store),
        }
    }

    pub fn remove(&mut self, ticket: &Ticket, store: &mut ChunkStore) -> Result<()> {
        if let Some(known) = &ticket.known {
            self.change(known.group, |calendar| calendar.remove(known.visited_at, ticket.id, store))?;
        }
        Ok(())
    }

    pub fn visit(&self, store: &ChunkStore, visit: &mut dyn FnMut(Entry)) -> Result<()> {
        self.groups.values().try_for_each(|calendar| calendar.visit(store, &mut |page| visit(without_due(page))))
    }
}
