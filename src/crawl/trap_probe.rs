//! The request for a made-up path, which shows whether a folder answers every path.

use super::dispatch::{TrapAnswer, TrapProbe};
use super::visit::Visitor;
use crate::error::Result;
use crate::extract::{Markup, Source, Wanted};
use crate::fetch::{Arrival, Body, Failure, ReachedBy, Response, decode, is_transient_status};
use crate::policy::{Policy, catch_all};

/// Only this much of the page is read.
const MAX_BYTES: usize = 500 * 1024;

impl From<&Failure> for TrapAnswer {
    fn from(failure: &Failure) -> Self {
        if failure.kind.is_transient() { Self::TryAgain } else { Self::NoTrap }
    }
}

/// Whether the start of the page in `body` has a link to a deeper folder.
fn leads_deeper(response: &Response, body: &Body) -> Result<bool> {
    let Ok(text) = decode(body.load()?, &response.codings(), MAX_BYTES) else { return Ok(false) };
    let source = Source::new(&text.bytes, "text/html", false);
    let links = Markup::scan(&source, Wanted::default()).links;
    Ok(links.iter().any(|(href, _)| catch_all::leads_deeper(href, response.url().path())))
}

impl Visitor {
    /// The error is this machine's, and stops the crawl.
    pub async fn probe_trap(
        &self,
        probe: &TrapProbe,
        policy: &Policy,
        arrival: Option<Arrival<impl FnOnce()>>,
    ) -> Result<TrapAnswer> {
        let mut response =
            match self.fetcher.get(&probe.url, ReachedBy::Seed, &Default::default(), policy, arrival).await {
                Ok(response) => response,
                Err(failure) => return Ok(TrapAnswer::from(&failure)),
            };
        let is_found = (200..300).contains(&response.status());
        let body = if is_found {
            self.fetcher.receive(&mut response, MAX_BYTES).await?
        } else {
            self.fetcher.drain(&mut response, MAX_BYTES).await
        };
        // A probe has no retries of its own.
        let is_last_try = true;
        Ok(match &body.failure {
            Some(failure) if !body.is_all_there_is(is_last_try) => TrapAnswer::from(failure),
            _ if is_found && leads_deeper(&response, &body)? => TrapAnswer::Trap,
            _ if is_transient_status(response.status()) => TrapAnswer::TryAgain,
            _ => TrapAnswer::NoTrap,
        })
    }
}
