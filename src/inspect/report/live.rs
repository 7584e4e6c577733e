//! The report as a page that keeps itself up to date.

use maud::{Markup, html};

use super::{body, document, status_line, title};
use crate::inspect::Overview;
use crate::inspect::figures::inert;

pub(crate) const SCRIPT: &str = include_str!("live.js");

/// What the server knows of its own run.
#[derive(Clone)]
pub(crate) enum RunState {
    Starting,
    /// The present rate and what holds it back, as a sentence.
    Running(String),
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
        RunState::Running(words) | RunState::Ended(words) => inert(words),
    };
    match (overview, run) {
        (Ok(overview), _) => document(&title(overview), head, body(overview, Some(&activity))),
        (Err(_), RunState::Starting) => document("Crawl", head, without_figures("Starting", &activity)),
        (Err(problem), _) => {
            let words = format!("{activity} The figures cannot be read: {}", inert(problem));
            document("Crawl", head, without_figures("Unknown", &words))
        }
    }
}

fn without_figures(state: &str, words: &str) -> Markup {
    html! { header { h1 { "Crawl" } (status_line(state, words)) } }
}
