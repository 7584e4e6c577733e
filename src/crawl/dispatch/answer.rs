//! An answer to the request for a page, before it is known whether it is that page's own or a wall's.

use std::time::Duration;

use crate::ErrorKind;
use crate::crawl::likeness::Likeness;
use crate::crawl::outcome::Outcome;
use crate::frontier::schedule::{Flight, FlightId};
use crate::frontier::{Entry, Time};
use crate::normalize::Parts;

/// The memory of an answer beyond what its outcome counts, roughly.
const OVERHEAD_BYTES: usize = 1024;

pub(super) struct Answer {
    pub entry: Entry,
    pub outcome: Box<Outcome>,
    pub likeness: Likeness,
    /// That of its request. Later requests have higher ones.
    pub number: FlightId,
    pub asked_at: Time,
    pub came_at: Time,
    /// The least time that lay between its request and the one before.
    pub delay: Duration,
    pub bytes: usize,
    /// Whether an earlier answer for its URL was put down to a wall or a rate limit.
    pub was_excused: bool,
}

impl Answer {
    pub fn new(entry: Entry, outcome: Box<Outcome>, number: FlightId, flight: &Flight, came_at: Time) -> Self {
        let (likeness, bytes) = (Likeness::of(&outcome), outcome.bytes() + OVERHEAD_BYTES);
        let Flight { started: asked_at, delay, .. } = *flight;
        Self { entry, outcome, likeness, number, asked_at, came_at, delay, bytes, was_excused: false }
    }

    pub fn url(&self) -> Parts<'_> {
        Parts::of(&self.entry.url)
    }

    /// Whether it is a success that is not HTML. A proxy often serves such files while the application behind it is down.
    pub fn is_file(&self) -> bool {
        let is_html = || self.outcome.page.content_type.as_deref().is_some_and(|kind| kind.contains("html"));
        self.likeness.is_success() && self.outcome.visible.is_none() && !is_html() && !self.is_not_modified()
    }

    pub fn is_not_modified(&self) -> bool {
        self.outcome.page.status == Some(304)
    }

    pub fn is_bot_check(&self) -> bool {
        self.outcome.page.error_kind == Some(ErrorKind::BotCheck)
    }

    pub fn is_rate_limit(&self) -> bool {
        self.outcome.page.status == Some(429)
    }

    /// Whether it says itself that its cause will pass. A page that says so again after a wall has passed is not believed.
    pub fn is_passing(&self) -> bool {
        !self.was_excused && (self.is_bot_check() || matches!(self.outcome.page.status, Some(429 | 502..=504)))
    }

    /// Whether it has moved for good to a URL that keeps its path, as to https or to a final slash. No wall says that.
    pub fn has_moved_with_its_path(&self) -> bool {
        let (page, own_path) = (&self.outcome.page, self.url().path().trim_end_matches('/'));
        let keeps_path = |target: Parts| target.path().contains(own_path) && target.query() == self.url().query();
        let is_permanent = matches!(page.status, Some(301 | 308));
        is_permanent && !own_path.is_empty() && page.redirect_to.as_deref().map(Parts::of).is_some_and(keeps_path)
    }

    /// What the host has answered, for a message.
    pub fn in_words(&self) -> String {
        let page = &self.outcome.page;
        let what = match (&page.redirect_to, &page.title) {
            _ if page.is_dead() => page.problem(),
            (Some(target), _) => format!("the server redirected it, like its other pages, to {target}"),
            (None, Some(title)) => format!("the server gave \"{}\" in place of its pages", clipped(title)),
            (None, None) if page.bytes == 0 => "the server gave an empty answer in place of its pages".into(),
            (None, None) => "the server gave one and the same answer in place of its pages".into(),
        };
        format!("{}: {what}", self.entry.url)
    }
}

fn clipped(title: &str) -> &str {
    &title[..title.floor_char_boundary(100)]
}
