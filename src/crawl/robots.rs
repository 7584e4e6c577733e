//! Requests on the way to a robots.txt, judged by RFC 9309, section 2.3.1. Also matching costly rules.

use std::time::SystemTime;

use encoding_rs::UTF_8;

use super::dispatch::{Purpose, RobotsAnswer, RobotsRequest, Rules};
use super::lanes;
use super::visit::Visitor;
use crate::error::Result;
use crate::fetch::{Arrival, Body, ErrorKind, Failure, ReachedBy, Response, decode, is_transient_status};
use crate::normalize::{MAX_URL_BYTES, Parts, Resolver};
use crate::output::{Attachments, Exchange};
use crate::policy::{MAX_ROBOTS_BYTES, Policy, Robots};

/// Further `Sitemap` lines are left out, since the frontier admits them all in one step.
const MAX_SITEMAPS: usize = 10_000;

impl From<Failure> for RobotsAnswer {
    fn from(failure: Failure) -> Self {
        match failure.kind {
            ErrorKind::PrivateAddress => Self::Private,
            kind => Self::Unavailable {
                problem: failure.to_string(),
                is_transient: kind.is_transient(),
                has_status: false,
                retry_after: None,
            },
        }
    }
}

fn resolve(resolver: &Resolver, href: &str) -> Option<String> {
    resolver.resolve(href).ok().filter(|url| url.len() <= MAX_URL_BYTES)
}

/// The answer of a response whose body does not matter.
fn by_status(response: &Response) -> RobotsAnswer {
    let (status, resolver) = (response.status(), Resolver::new(response.url().clone(), UTF_8));
    let location = response.location().filter(|_| response.is_redirect());
    match location.and_then(|href| resolve(&resolver, &href)) {
        Some(target) => RobotsAnswer::Redirect(target),
        None if status == 407 => Failure::proxy_login().into(),
        None if is_transient_status(status) => RobotsAnswer::Unavailable {
            problem: format!("the server answered {status}"),
            is_transient: true,
            has_status: true,
            retry_after: response.retry_after(),
        },
        None => RobotsAnswer::Rules { robots: Robots::default(), sitemaps: Vec::new() },
    }
}

impl Visitor {
    /// Also gives the attachments of the response. The error is this machine's, and stops the crawl.
    pub async fn ask_robots(
        &self,
        request: &RobotsRequest,
        policy: &Policy,
        arrival: Option<Arrival<impl FnOnce()>>,
    ) -> Result<(RobotsAnswer, Attachments)> {
        if request.purpose == Purpose::ProbeNetwork
            && let Err(failure) = self.fetcher.check_name(&request.url).await
        {
            return Ok((failure.into(), Attachments::default()));
        }
        let asked_at = SystemTime::now();
        let mut response =
            match self.fetcher.get(&request.url, ReachedBy::Seed, &Default::default(), policy, arrival).await {
                Ok(response) => response,
                Err(failure) => return Ok((failure.into(), Attachments::default())),
            };
        let has_rules = (200..300).contains(&response.status()) && request.purpose == Purpose::Rules;
        let body = if has_rules {
            self.fetcher.receive(&mut response, MAX_ROBOTS_BYTES).await?
        } else {
            self.fetcher.drain(&mut response, MAX_ROBOTS_BYTES).await
        };
        let answer = match &body.failure {
            Some(failure) if !body.is_all_there_is(request.is_last_try()) => failure.clone().into(),
            _ if has_rules => self.read_robots(&response, &body)?,
            _ => by_status(&response),
        };
        let mut attachments = Attachments::default();
        if request.purpose == Purpose::Rules && !matches!(answer, RobotsAnswer::Unavailable { .. }) {
            let exchange = Exchange {
                started_at: asked_at,
                request_headers: self.fetcher.common_headers(),
                response: &response,
                body: &body.load()?,
                failure: body.failure.as_ref(),
            };
            self.attacher.attach(&exchange, &mut attachments);
        }
        Ok((answer, attachments))
    }

    fn read_robots(&self, response: &Response, body: &Body) -> Result<RobotsAnswer> {
        let text = match decode(body.load()?, &response.codings(), MAX_ROBOTS_BYTES) {
            Ok(text) => text,
            Err(failure) => return Ok(failure.into()),
        };
        if let Some(failure) = &body.failure {
            tracing::warn!("{} broke off ({failure}), so only the rules that came are obeyed", response.url());
        }
        // A rule that is cut short would say something else.
        let end =
            if text.complete { text.bytes.len() } else { memchr::memrchr2(b'\n', b'\r', &text.bytes).unwrap_or(0) };
        let (robots, sitemaps) = Robots::parse(&text.bytes[..end], &self.reader.token);
        let resolver = Resolver::new(response.url().clone(), UTF_8);
        if sitemaps.len() > MAX_SITEMAPS {
            tracing::warn!(
                "{} names {} sitemaps, and only the first {MAX_SITEMAPS} are used; give the others as seeds",
                response.url(),
                sitemaps.len()
            );
        }
        let sitemaps = sitemaps.iter().take(MAX_SITEMAPS).filter_map(|href| resolve(&resolver, href)).collect();
        Ok(RobotsAnswer::Rules { robots, sitemaps })
    }

    /// The rule that forbids `url`, found in the slow lane.
    pub async fn check_rules(&self, rules: Rules, url: String) -> Result<Option<String>> {
        let work = move || Ok(rules.load()?.forbids(Parts::of(&url).request_target()));
        match lanes::run_in(lanes::enter(&self.lanes.slow).await, work).await {
            Ok((rule, _turn)) => rule,
            Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            // The runtime is shutting down, and drops this task too.
            Err(_) => std::future::pending().await,
        }
    }
}
