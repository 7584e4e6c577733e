//! The report as a page that keeps itself up to date.

use maud::html;

use super::document;
use super::status::{State, Status};
use crate::inspect::Overview;
use crate::inspect::figures::inert;

pub(crate) const SCRIPT: &str = include_str!("live.js");

/// What the server knows of its own run.
#[derive(Clone)]
pub(crate) enum RunState {
    Starting,
    /// The present rate and what holds it back, as a sentence.
    Running(String),
    /// It should have told of itself by now.
    Frozen,
    /// How it has ended, as a sentence.
    Ended(String),
}

/// The page for a crawl that has been read, or for the reason why it could not be.
pub(crate) fn page(overview: Result<&Overview, &str>, run: &RunState) -> String {
    let head = html! {
        meta http-equiv="Content-Security-Policy"
            content="default-src 'none'; style-src 'unsafe-inline'; script-src 'self'; connect-src 'self'";
        script src="live.js" defer {}
        noscript { meta http-equiv="refresh" content="5"; }
    };
    let activity = match run {
        RunState::Starting => "The run is starting.".into(),
        RunState::Frozen => {
            "The crawl has stopped telling of itself: its disk, or the reader of its output, may be stuck.".into()
        }
        RunState::Running(words) | RunState::Ended(words) => inert(words),
    };
    let without_figures =
        |state, words| document("Crawl", &Status { state, words }, head.clone(), html! { header { h1 { "Crawl" } } });
    match (overview, run) {
        (Ok(overview), _) => {
            let mut status = Status::of(overview);
            status.words = format!("{activity} {}", status.words);
            if matches!(run, RunState::Frozen) {
                status.state = State::Frozen;
            }
            super::page(overview, &status, head)
        }
        (Err(_), RunState::Starting) => without_figures(State::Starting, activity),
        (Err(problem), _) => {
            without_figures(State::Unknown, format!("{activity} The figures cannot be read: {}", inert(problem)))
        }
    }
}
