//! Waking: which URLs leave their waiting lists, and which bands they join.

use std::cmp::Reverse;

use super::Core;
use super::adoption::PAGES_PER_STEP;
use super::entry::{Group, queue_name};
use super::step::{Action, Step};
use super::time::Time;
use super::waiting::{List, ListCursor, Stretch, Waiting};
use crate::error::Result;
use crate::policy::Band;
use crate::stats::Counts;

/// How woken URLs wait for their turn.
#[derive(Clone, Copy, Default)]
pub(crate) struct Waking<'a> {
    /// `None` leaves it to `--prefer` and `--defer`.
    pub band: Option<Band>,
    /// `None` leaves each URL its own.
    pub metadata: Option<&'a [u8]>,
}

impl Core {
    /// The groups of known pages. Some may be empty.
    pub fn groups(&mut self) -> Result<Vec<Group>> {
        self.store.groups()
    }

    /// Reads all of `list`, and wakes the URLs that are wanted. In a job, `is_wanted` may be shown a URL twice.
    pub fn wake_where(&mut self, list: List, how: Waking, is_wanted: &mut impl FnMut(&Waiting) -> bool) -> Result<()> {
        let mut cursor = Some(ListCursor::default());
        while let Some(start) = cursor {
            let mut page = self.store.read_list(list, start)?;
            page.urls.retain(|url| is_wanted(url));
            self.wake(page.urls, how, false)?;
            cursor = page.next;
        }
        Ok(())
    }

    /// As [`Self::wake_where`], for the known pages of all groups.
    pub fn wake_known_where(&mut self, how: Waking, is_wanted: &mut impl FnMut(&Waiting) -> bool) -> Result<()> {
        for group in self.groups()? {
            self.wake_where(List::Known(group), how, is_wanted)?;
        }
        Ok(())
    }

    /// Wakes some of the URLs in `stretches`, those first that are furthest from the end of their stretch.
    /// False if there were none.
    pub fn wake_some(&mut self, stretches: &[Stretch]) -> Result<bool> {
        let overdue = |url: &Waiting| stretches.iter().find(|it| it.list == url.list).map(|it| it.last.since(url.time));
        let mut urls = self.store.first_waiting(stretches, PAGES_PER_STEP)?;
        urls.sort_by_cached_key(|url| Reverse(overdue(url)));
        urls.truncate(PAGES_PER_STEP);
        let has_urls = !urls.is_empty();
        self.wake(urls, Waking::default(), stretches.iter().all(|stretch| stretch.first == Time::ZERO))?;
        Ok(has_urls)
    }

    fn wake(&mut self, mut urls: Vec<Waiting>, how: Waking, are_first: bool) -> Result<()> {
        if urls.is_empty() {
            return Ok(());
        }
        for url in &mut urls {
            url.entry.ticket.band = self.band_on_waking(url, how.band);
            if let Some(metadata) = how.metadata {
                url.entry.ticket.metadata = metadata.to_vec();
            }
        }
        self.store.apply(Step::new(Action::Wake { urls: &urls, are_first }, Counts::default(), Time::now()))
    }

    fn band_on_waking(&mut self, Waiting { entry, .. }: &Waiting, chosen: Option<Band>) -> Band {
        let queue = self.queue_id(queue_name(&entry.url));
        // A host's budget counts only first visits. Its known pages go first, so that they pass the URLs which it holds back.
        if entry.ticket.known.is_some() && self.schedule.max_pages(queue).is_some() {
            return Band::Preferred;
        }
        match chosen {
            Some(band) => band,
            None if entry.ticket.band == Band::Last => Band::Last,
            None => self.band_of(&entry.url),
        }
    }
}
