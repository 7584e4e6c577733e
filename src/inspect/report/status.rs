//! The state of a crawl in a word and a sentence. It stands in the page's title, and in a bar that stays in view.

use std::time::Duration;

use maud::{Markup, html};

use crate::frontier::Time;
use crate::inspect::Overview;
use crate::inspect::figures::{counted, inert};
use crate::inspect::hosts::HostRow;

/// A run that has stored nothing for this long is not called running.
const QUIET_AFTER: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum State {
    #[cfg(feature = "cli")]
    Starting,
    Running,
    /// It runs, and a host that has given pages gives none.
    Walled,
    /// It runs, and has stored nothing of late.
    Quiet,
    #[cfg(feature = "cli")]
    Frozen,
    #[cfg(feature = "cli")]
    Unknown,
    Done,
    /// It has ended, and some known pages could not be had again.
    Partial,
    Stopped,
    Incomplete,
    Failed,
}

impl State {
    /// In lower case, it is also the badge's class.
    pub fn name(self) -> &'static str {
        match self {
            #[cfg(feature = "cli")]
            Self::Starting => "Starting",
            Self::Running => "Running",
            Self::Walled => "Walled",
            Self::Quiet => "Quiet",
            #[cfg(feature = "cli")]
            Self::Frozen => "Frozen",
            #[cfg(feature = "cli")]
            Self::Unknown => "Unknown",
            Self::Done => "Done",
            Self::Partial => "Partial",
            Self::Stopped => "Stopped",
            Self::Incomplete => "Incomplete",
            Self::Failed => "Failed",
        }
    }
}

pub(super) struct Status {
    pub state: State,
    pub words: String,
}

/// The first host that has stopped giving pages, as a sentence.
fn wall_in_words(overview: &Overview) -> Option<String> {
    let HostRow { host, down, .. } = overview.turning_away.first()?;
    let others = match overview.turning_away.len() {
        1 => String::new(),
        all => format!(" So did {}.", counted(all as u64 - 1, "other host")),
    };
    Some(format!("{host} stopped giving pages: {}.{others}", inert(down.as_deref()?)))
}

fn while_running(overview: &Overview, pending: &str) -> (State, String) {
    let silence = Duration::from_secs(Time::now().since(overview.last_time).as_secs());
    match wall_in_words(overview) {
        Some(wall) => (State::Walled, format!("{wall} The run goes on asking, with {pending} pending.")),
        None if silence >= QUIET_AFTER && overview.stats.catalog.is_none() => {
            let silence = humantime::format_duration(silence);
            (
                State::Quiet,
                format!("Nothing has been stored for {silence}, so the run waits or is frozen. {pending} pending."),
            )
        }
        None => (State::Running, format!("{pending} pending.")),
    }
}

fn after_end(overview: &Overview, pending: &str) -> (State, String) {
    let Overview { stats, flags, names, .. } = overview;
    let not_refreshed = names.refresh_run.as_ref().map_or(0, |run| run.figures.failed);
    if names.fruitless_seeds.are_all {
        (State::Failed, "No seed has given a page.".into())
    } else if let Some(wall) = wall_in_words(overview) {
        let retry = if stats.pages.pending == 0 { " --retry-failed" } else { "" };
        (State::Incomplete, format!("{wall} To go on, run crawler resume{flags}{retry}."))
    } else if stats.catalog.is_some() {
        (State::Stopped, format!("No server has it open. {pending} pending."))
    } else if stats.pages.pending > 0 {
        (State::Stopped, format!("{pending} pending, for the next run."))
    } else if not_refreshed > 0 {
        let pages = counted(not_refreshed, "known page");
        (
            State::Partial,
            format!("{pages} could not be had again. To try once more, run crawler resume{flags} --retry-failed."),
        )
    } else {
        (State::Done, "Nothing is pending.".into())
    }
}

impl Status {
    pub fn of(overview: &Overview) -> Self {
        let pages = &overview.stats.pages;
        let pending = counted(pages.pending, "URL");
        let (state, mut words) =
            if overview.is_running { while_running(overview, &pending) } else { after_end(overview, &pending) };
        let never_up = overview.hosts_down.saturating_sub(overview.turning_away.len());
        if never_up > 0 {
            words += &format!(" {} down.", counted(never_up as u64, "host"));
        }
        if pages.fetched + pages.failed == 0 && !overview.names.fruitless_seeds.are_all {
            words += " No page has ended yet.";
        }
        Self { state, words }
    }

    pub fn bar(&self) -> Markup {
        let name = self.state.name();
        html! { p #status { b #state class={ "badge " (name.to_lowercase()) } { (name) } " " span #words { (self.words) } } }
    }
}
