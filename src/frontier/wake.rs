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

/// Tells whether a URL is to be woken. It may give it other metadata.
type IsWanted<'a> = dyn FnMut(&mut Waiting) -> bool + 'a;

impl Core {
    /// The groups of known pages. Some may be empty.
    pub fn groups(&mut self) -> Result<Vec<Group>> {
        self.store.groups()
    }

    /// Reads all of `list`, and wakes the URLs that are wanted. In a job, `is_wanted` may be shown a URL twice.
    /// Without a `band`, they join those that `--prefer` and `--defer` give them.
    pub fn wake_where(&mut self, list: List, band: Option<Band>, is_wanted: &mut IsWanted) -> Result<()> {
        let mut cursor = Some(ListCursor::default());
        while let Some(start) = cursor {
            let mut page = self.store.read_list(list, start)?;
            page.urls.retain_mut(|url| is_wanted(url));
            self.wake(page.urls, band, false)?;
            cursor = page.next;
        }
        Ok(())
    }

    /// As [`Self::wake_where`], for the known pages of all groups.
    pub fn wake_known_where(&mut self, band: Option<Band>, is_wanted: &mut IsWanted) -> Result<()> {
        for group in self.groups()? {
            self.wake_where(List::Known(group), band, is_wanted)?;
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
        self.wake(urls, None, stretches.iter().all(|stretch| stretch.first == Time::ZERO))?;
        Ok(has_urls)
    }

    fn wake(&mut self, mut urls: Vec<Waiting>, band: Option<Band>, are_first: bool) -> Result<()> {
        if urls.is_empty() {
            return Ok(());
        }
        for url in &mut urls {
            url.entry.ticket.band = self.band_on_waking(url, band);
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
