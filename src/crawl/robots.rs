//! One request on the way to a robots.txt, judged by RFC 9309, section 2.3.1.

use encoding_rs::UTF_8;

use super::visit::Visitor;
use crate::fetch::{Arrival, Decoded, ErrorKind, Failure, decode, status_may_pass};
use crate::frontier::RobotsAnswer;
use crate::normalize::{MAX_URL_BYTES, Resolver};
use crate::policy::{MAX_ROBOTS_BYTES, Robots};

impl Visitor {
    pub async fn ask_robots(&self, url: &str, arrival: Option<Arrival<impl FnOnce()>>) -> RobotsAnswer {
        self.try_robots(url, arrival).await.unwrap_or_else(|failure| match failure.kind {
            ErrorKind::PrivateAddress => RobotsAnswer::Private,
            kind => {
                RobotsAnswer::Unavailable { problem: failure.to_string(), may_pass: kind.may_pass(), retry_after: None }
            }
        })
    }

    async fn try_robots(&self, url: &str, arrival: Option<Arrival<impl FnOnce()>>) -> Result<RobotsAnswer, Failure> {
        let mut response = self.fetcher.get(url, arrival).await?;
        let (status, resolver) = (response.status(), Resolver::new(response.url().clone(), UTF_8));
        let resolve = |href: &str| resolver.resolve(href).ok().filter(|url| url.len() <= MAX_URL_BYTES);
        if !(200..300).contains(&status) {
            self.fetcher.drain(&mut response, MAX_ROBOTS_BYTES).await;
            return Ok(match response.location().filter(|_| response.is_redirect()).as_deref().and_then(resolve) {
                Some(target) => RobotsAnswer::Redirect(target),
                None if status_may_pass(status) => RobotsAnswer::Unavailable {
                    problem: format!("the server answered {status}"),
                    may_pass: true,
                    retry_after: response.retry_after(),
                },
                None => RobotsAnswer::Rules { robots: Robots::default(), sitemaps: Vec::new() },
            });
        }
        let body = self.fetcher.receive(&mut response, MAX_ROBOTS_BYTES).await?;
        let text =
            decode(Decoded { bytes: body.bytes, complete: body.complete }, &response.codings(), MAX_ROBOTS_BYTES)?;
        // A rule that is cut short would say something else.
        let end =
            if text.complete { text.bytes.len() } else { memchr::memrchr2(b'\n', b'\r', &text.bytes).unwrap_or(0) };
        let (robots, sitemaps) = Robots::parse(&text.bytes[..end], &self.reader.token);
        Ok(RobotsAnswer::Rules { robots, sitemaps: sitemaps.iter().filter_map(|href| resolve(href)).collect() })
    }
}
